"""The posterior, deviance and covariance of one fit, as differentiable JAX functions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array, PyTree
from ..core.implicit import Criterion, inverse
from ..core.likelihood import Rows
from ..core.objectives import Dense, QuadraticModel

LogPrior = Callable[[Array], Array]


class Member(NamedTuple):
    """An objective with its data."""

    objective: Dense
    rows: Rows[Array]
    inputs: PyTree

    @property
    def n(self) -> Array:
        return (self.rows.weight > 0).sum()

    def model(self, theta: Array) -> QuadraticModel:
        return self.objective.at(theta, self.rows, self.inputs)

    def totals(self, theta: Array) -> tuple[Array, Array]:
        """The deviance and Pearson's statistic."""
        likelihood, function = self.objective.likelihood, self.objective.function
        family, split, (y, weight) = likelihood.family, likelihood.n_auxiliary, self.rows[:2]
        mean = likelihood.mean(self.rows, function(function.split(theta[split:]), self.inputs))
        auxiliary = theta[:split, None]
        deviance = jnp.where(weight > 0, weight * family.deviance(y, mean, auxiliary), 0.0).sum()
        if not family.estimates_dispersion:
            return deviance, jnp.zeros(())
        squares = (y - mean.value) ** 2 / family.variance(mean, auxiliary)
        return deviance, jnp.where(weight > 0, weight * squares, 0.0).sum()

    def posterior(self, log_prior: LogPrior, theta: Array) -> QuadraticModel:
        """The loss less the log prior.

        An estimated dispersion φ is profiled out, as deviance/n, which makes the loss n log(φ)/2.
        """
        model = self.model(theta)
        if self.objective.likelihood.family.estimates_dispersion:
            dispersion = self.totals(theta)[0] / self.n
            loss, gradient = self.n * jnp.log(dispersion) / 2, model.gradient / dispersion
            hessian = model.hessian / dispersion - 2 / self.n * jnp.outer(gradient, gradient)
            magnitude = jnp.abs(loss) + model.magnitude / dispersion
            model = QuadraticModel(loss, magnitude, gradient, hessian, model.fisher / dispersion)
        value, gradient = jax.value_and_grad(log_prior)(theta)
        hessian = -jax.hessian(log_prior)(theta)
        # The information must stay definite where a prior with long tails bends the wrong way.
        is_convex = jnp.linalg.eigvalsh(jax.lax.stop_gradient(hessian))[0] >= 0
        return QuadraticModel(
            model.loss - value,
            model.magnitude + jnp.abs(value),
            model.gradient - gradient,
            model.hessian + hessian,
            model.fisher + jnp.where(is_convex, hessian, jnp.diag(jnp.abs(jnp.diag(hessian)))),
        )

    def covariance(
        self, criterion: Criterion, theta: Array, log_prior: LogPrior | None
    ) -> tuple[Array, Array]:
        """φ (I + S)⁻¹ for the curvature S of any penalty or prior, as if no bound held; and the
        deviance. φ is Pearson's, on n - tr((I + S)⁻¹ I) degrees of freedom."""
        family, model = self.objective.likelihood.family, self.model(theta)
        information = model.fisher if family.has_expected_information else model.hessian
        (deviance, pearson), total = self.totals(theta), information + criterion.penalty.hessian()
        if log_prior is not None:
            dispersion = deviance / self.n if family.estimates_dispersion else 1
            total -= dispersion * jax.hessian(log_prior)(theta)
        is_free = criterion.lower < criterion.upper
        both = is_free & is_free[:, None]
        cov = both * inverse(jnp.where(both, total, jnp.eye(len(theta))))
        if family.estimates_dispersion:
            cov *= pearson / (self.n - (cov * information).sum())
        return cov, deviance
