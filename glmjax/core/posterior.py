"""The loss less a log prior, whose minimum is the posterior's mode."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from .._types import Array, PyTree
from .likelihood import Rows
from .objectives import Dense, QuadraticModel

LogPrior = Callable[[Array], Array]  # of θ

_ROUNDING = 1e3  # float roundings, by which a semi-definite matrix may seem indefinite


def deviance(objective: Dense, theta: Array, rows: Rows[Array], inputs: PyTree) -> Array:
    likelihood, function = objective.likelihood, objective.function
    split = likelihood.n_auxiliary
    mean = likelihood.mean(rows, function(function.split(theta[split:]), inputs))
    terms = likelihood.family.deviance(rows.y, mean, theta[:split, None])
    return jnp.where(rows.weight > 0, rows.weight * terms, 0.0).sum()


def prior_curvature(log_prior: LogPrior, theta: Array, dispersion: Array | float = 1.0) -> Array:
    """-φ d²log prior/dθ²: what the prior adds to the information at unit dispersion."""
    return -dispersion * jax.hessian(log_prior)(theta)


@dataclass(frozen=True)
class Posterior(Dense):
    """An estimated dispersion φ is profiled out, as deviance/n, which makes the loss n log(φ)/2.

    Its inputs are the predictor's, and the number n of observations.
    """

    log_prior: LogPrior | None = None

    def at(
        self, theta: Array, rows: Rows[Array], inputs: PyTree, barrier: Array | float = 0.0
    ) -> QuadraticModel:
        assert self.log_prior is not None
        inputs, n = inputs
        model = super().at(theta, rows, inputs, barrier)
        if self.likelihood.family.estimates_dispersion:
            dispersion = deviance(self, theta, rows, inputs) / n
            loss, gradient = n * jnp.log(dispersion) / 2, model.gradient / dispersion
            hessian = model.hessian / dispersion - 2 / n * jnp.outer(gradient, gradient)
            magnitude = jnp.abs(loss) + model.magnitude / dispersion
            model = QuadraticModel(loss, magnitude, gradient, hessian, model.fisher / dispersion)
        value, gradient = jax.value_and_grad(self.log_prior)(theta)
        hessian = prior_curvature(self.log_prior, theta)
        # The information must stay definite where a prior with long tails bends the wrong way.
        steering = jnp.where(_is_convex(hessian), hessian, jnp.diag(jnp.abs(jnp.diag(hessian))))
        return QuadraticModel(
            model.loss - value,
            model.magnitude + jnp.abs(value),
            model.gradient - gradient,
            model.hessian + hessian,
            model.fisher + steering,
        )


def _is_convex(hessian: Array) -> Array:
    """To within rounding, since a prior on differences is flat along their sum."""
    hessian = jax.lax.stop_gradient(hessian)
    size = jnp.abs(jnp.diag(hessian))
    slack = jnp.where(size > 0, _ROUNDING * jnp.finfo(hessian.dtype).eps * size, 0.0)
    is_idle = (hessian == 0).all(0)
    return jnp.isfinite(
        jnp.linalg.cholesky(hessian + jnp.diag(slack + is_idle.astype(size.dtype)))
    ).all()
