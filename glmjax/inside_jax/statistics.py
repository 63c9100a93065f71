"""The posterior, deviance and covariance of one fit, as differentiable JAX functions."""

from typing import NamedTuple

import jax.numpy as jnp

from .._types import Array, PyTree
from ..core.implicit import Criterion, inverse
from ..core.likelihood import Rows
from ..core.objectives import Dense, QuadraticModel
from ..core.posterior import LogPrior, Posterior, deviance, prior_curvature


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
        total = deviance(self.objective, theta, self.rows, self.inputs)
        if not family.estimates_dispersion:
            return total, jnp.zeros(())
        squares = (y - mean.value) ** 2 / family.variance(mean, auxiliary)
        return total, jnp.where(weight > 0, weight * squares, 0.0).sum()

    def posterior(self, log_prior: LogPrior, theta: Array) -> QuadraticModel:
        """The loss less the log prior."""
        plain = self.objective
        objective = Posterior(plain.likelihood, plain.function, plain.has_curvature, log_prior)
        return objective.at(theta, self.rows, (self.inputs, self.n))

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
            total += prior_curvature(log_prior, theta, dispersion)
        is_free = criterion.lower < criterion.upper
        both = is_free & is_free[:, None]
        cov = both * inverse(jnp.where(both, total, jnp.eye(len(theta))))
        if family.estimates_dispersion:
            cov *= pearson / (self.n - (cov * information).sum())
        return cov, deviance
