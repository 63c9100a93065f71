"""One fit as a pure JAX function, differentiated at its optimum.

The loop finds θ with g(θ, a) = 0, for the gradient g and anything a that the loss reads. By the
implicit function theorem dθ/da = -H⁻¹ ∂g/∂a, so no derivative passes through the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array
from .likelihood import Rows
from .loop import Exit, Run, Settings, Task, minimise, unpack
from .objectives import Data, Dense, Objective, QuadraticModel
from .step import Limits, penalised, smooth_face

_MOST_ERROR = 0.01  # relative, of a variance


class Criterion(NamedTuple):
    """`local(θ)` + l1·|θ| + θᵀ ridge θ / 2, between `lower` and `upper`."""

    local: Callable[[Array], QuadraticModel]
    lower: Array
    upper: Array
    l1: Array | None
    ridge: Array | None

    def smooth(self, theta: Array) -> QuadraticModel:
        """With the ridge, but without the lasso."""
        lanes = jax.tree.map(lambda array: array[..., None], self.local(theta))
        ones = jnp.ones((len(theta), 1))
        lanes = penalised(lanes, theta[:, None], 0 * ones, ones, self.ridge)
        return jax.tree.map(lambda array: array[..., 0], lanes)

    def active_set(self, theta: Array, gradient: Array) -> tuple[Array, Array]:
        """The gradient with the lasso's, and what it holds on a bound or at zero."""
        slope, _, _, is_held = smooth_face(theta, gradient, Limits(self.lower, self.upper, self.l1))
        return slope, is_held | (self.lower == self.upper)


@dataclass(frozen=True)
class _Given(Objective):
    """An objective that holds its own data."""

    at: Callable[[Array], QuadraticModel]

    def __call__(self, data: Data, theta: Array, members: Array, barrier: Array) -> QuadraticModel:
        return jax.vmap(self.at)(theta)


def optimum(
    criterion: Criterion, likelihood: Any, start: Array, max_steps: Any
) -> tuple[Array, Run]:
    """The minimiser, which has derivatives, and the run that found it, which has none."""

    def stationarity(theta: Array) -> Array:
        slope, is_held = criterion.active_set(theta, criterion.smooth(theta).gradient)
        is_low, is_high = theta <= criterion.lower, theta >= criterion.upper
        rest = jnp.where(is_low, criterion.lower, jnp.where(is_high, criterion.upper, 0.0))
        return jnp.where(is_held, theta - rest, slope)

    def descend(_: Any, start: Array) -> tuple[Array, Run]:
        size, has_l1, zero = len(start), criterion.l1 is not None, jnp.zeros_like(start)
        settings = Settings(_Given(likelihood, criterion.smooth), size, 1, True, has_l1, False)
        start = jnp.clip(start, criterion.lower, criterion.upper)
        rules = jnp.array([0, 0, 0, 0, 1e-3, max_steps], float)  # the first damping is a curve's
        limits = (criterion.lower, criterion.upper, criterion.l1 if has_l1 else zero, zero)
        task = jnp.hstack(Task._make([*rules, start, *limits]))
        table = minimise.__wrapped__(settings, Data(None, None), task[None], 1)  # type: ignore[attr-defined, arg-type]
        run = jax.tree.map(lambda array: array[0], unpack(Run, table, size))
        theta = jnp.where(run.exit == Exit.MINIMUM, run.polished, run.theta)
        return jnp.where(run.exit == Exit.INVALID, jnp.nan, theta), run

    def solve_tangent(times: Callable[[Array], Array], rhs: Array) -> Array:
        return inverse(jax.jacfwd(times)(rhs)) @ rhs

    return jax.lax.custom_root(stationarity, start, descend, solve_tangent, has_aux=True)


def is_regular(run: Run) -> Array:
    """At a minimum whose Hessian rounding has not swamped, as it does that of uncentred columns."""
    is_free = run.active == 0
    hessian = jnp.where(is_free & is_free[:, None], run.hessian, jnp.eye(len(is_free)))
    inflation = jnp.diag(inverse(hessian)) * jnp.diag(hessian)
    error = inflation * jnp.finfo(hessian.dtype).eps
    return (run.exit == Exit.MINIMUM) & ((error > 0) & (error < _MOST_ERROR)).all()


def inverse(matrix: Array) -> Array:
    """On a unit diagonal, so that the parameters' units do not matter."""
    scale = jax.lax.stop_gradient(jax.lax.rsqrt(jnp.abs(jnp.diag(matrix))))
    return jnp.linalg.inv(matrix * scale * scale[:, None]) * scale * scale[:, None]


class Member(NamedTuple):
    """One member's objective with its data."""

    objective: Dense
    rows: Rows
    inputs: Any

    def local(self, theta: Array) -> QuadraticModel:
        return self.objective.local(theta, self.rows, self.inputs, 0.0)  # type: ignore[arg-type]

    def totals(self, theta: Array) -> tuple[Array, Array]:
        """The deviance and Pearson's statistic."""
        likelihood, split, (y, weight) = (
            self.objective.likelihood,
            self.objective.n_auxiliary,
            self.rows[:2],
        )
        function, values = self.objective.predictor(theta[split:], self.inputs)
        family, mean, shapes = (
            likelihood.family,
            likelihood.mean(self.rows, function(values)),
            theta[:split, None],
        )
        deviance = jnp.where(weight > 0, weight * family.deviance(y, mean, shapes), 0.0).sum()
        if not family.estimates_dispersion:
            return deviance, jnp.zeros(())
        squares = (y - mean.value) ** 2 / family.variance(mean, shapes)
        return deviance, jnp.where(weight > 0, weight * squares, 0.0).sum()

    def posterior(self, log_prior: Callable[[Array], Array], theta: Array) -> QuadraticModel:
        """Less the log prior. An estimated dispersion φ is profiled out, as deviance/n, which
        makes the loss n log(φ)/2."""
        local = self.local(theta)
        if self.objective.likelihood.family.estimates_dispersion:
            n = (self.rows.weight > 0).sum()
            dispersion = self.totals(theta)[0] / n
            loss, gradient = n * jnp.log(dispersion) / 2, local.gradient / dispersion
            hessian = local.hessian / dispersion - 2 / n * jnp.outer(gradient, gradient)
            size = jnp.abs(loss) + local.size / dispersion
            local = QuadraticModel(loss, size, gradient, hessian, local.fisher / dispersion)
        (value, slope), curvature = (
            jax.value_and_grad(log_prior)(theta),
            -jax.hessian(log_prior)(theta),
        )
        # The information must stay definite where a prior with long tails bends the wrong way.
        is_convex = jnp.linalg.eigvalsh(jax.lax.stop_gradient(curvature))[0] >= 0
        bend = jnp.where(is_convex, curvature, jnp.diag(jnp.abs(jnp.diag(curvature))))
        return QuadraticModel(
            local.loss - value,
            local.size + jnp.abs(value),
            local.gradient - slope,
            local.hessian + curvature,
            local.fisher + bend,
        )

    def covariance(self, criterion: Criterion, theta: Array, log_prior: Any) -> tuple[Array, Array]:
        """φ (I + S)⁻¹ for the curvature S of any penalty or prior, as if no bound held; and the
        deviance. φ is Pearson's, on n - tr((I + S)⁻¹ I) degrees of freedom."""
        family, local, n = (
            self.objective.likelihood.family,
            self.local(theta),
            (self.rows.weight > 0).sum(),
        )
        information = local.fisher if family.has_expected_information else local.hessian
        (deviance, pearson), total = self.totals(theta), information
        if criterion.ridge is not None:
            total += criterion.ridge
        if log_prior is not None:
            total -= jax.hessian(log_prior)(theta) * (
                deviance / n if family.estimates_dispersion else 1
            )
        is_free = criterion.lower < criterion.upper
        both = is_free & is_free[:, None]
        cov = both * inverse(jnp.where(both, total, jnp.eye(len(theta))))
        if family.estimates_dispersion:
            cov *= pearson / (n - (cov * information).sum())
        return cov, deviance
