"""One fit as a pure JAX function, differentiated at its optimum.

The loop finds θ with g(θ, a) = 0, for the gradient g and anything a that the loss reads. By the
implicit function theorem dθ/da = -H⁻¹ ∂g/∂a, so no derivative passes through the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array
from .bounds import smooth_face
from .direction import Task
from .likelihood import Rows
from .linalg import diagonal, inverse_root
from .loop import Exit, Program, Run, minimise
from .newton import FIRST_DAMPING, Newton
from .objectives import Data, Objective, QuadraticModel
from .penalty import Penalty
from .tables import from_rows
from .tolerances import DISTINCT

_MOST_ERROR = 0.01  # relative, of a variance


@dataclass(frozen=True)
class Closed(Objective):
    """An objective that holds its own data."""

    model: Callable[[Array], QuadraticModel]

    def __call__(self, data: Data, theta: Array, members: Array, barrier: Array) -> QuadraticModel:
        return jax.vmap(self.model)(theta)


class Criterion(NamedTuple):
    """What is minimised, and within which bounds."""

    objective: Closed
    penalty: Penalty
    lower: Array
    upper: Array


def optimum(criterion: Criterion, start: Array, max_steps: int) -> tuple[Array, Run[Array]]:
    """The minimiser, which has derivatives, and the run that found it, which has none."""
    objective, penalty, lower, upper = criterion

    def stationarity(theta: Array) -> Array:
        """Zero at the optimum: the gradient, or an active parameter's distance from its bound."""
        gradient = objective.model(theta).gradient + penalty.times(theta)
        face = smooth_face(theta, gradient, lower, upper, penalty.l1)
        bound = jnp.where(theta <= lower, lower, jnp.where(theta >= upper, upper, 0.0))
        return jnp.where(face.active | (lower == upper), theta - bound, face.gradient)

    def descend(_: object, start: Array) -> tuple[Array, Run[Array]]:
        has_l1, has_l2 = penalty.l1 is not None, penalty.l2 is not None
        program = Program(Newton(objective), len(start), 1, True, has_l1, has_l2, False)
        task = Task._make([0.0] * len(Task._fields))._replace(
            max_steps=jnp.array(max_steps, float),
            damping=jnp.array(FIRST_DAMPING),
            start=jnp.clip(start, lower, upper),
            information=jnp.zeros_like(start),
            lower=lower,
            upper=upper,
            l1=penalty.l1,
            l2=penalty.l2,
        )
        data = Data(Rows(start, start), None, penalty.matrix)  # the objective has its own rows
        table = minimise(program, data, jnp.hstack(jax.tree.leaves(task))[None], 1)
        run = jax.tree.map(lambda array: array[0], from_rows(program.run_shapes, table))
        theta = jnp.where(run.exit == Exit.MINIMUM, run.polished, run.theta)
        return jnp.where(run.exit == Exit.INVALID, jnp.nan, theta), run

    def solve_tangent(times: Callable[[Array], Array], rhs: Array) -> Array:
        return inverse(jax.jacfwd(times)(rhs)) @ rhs

    return jax.lax.custom_root(stationarity, start, descend, solve_tangent, has_aux=True)


def can_be_trusted(run: Run[Array]) -> Array:
    """At a finite minimum, whose Hessian has digits enough to differentiate through.

    Nothing here can take a closer look at a doubtful end, so this is more lenient than `check`.
    """
    free, epsilon = run.active == 0, jnp.finfo(run.theta.dtype).eps
    variance = (inverse_root(run.hessian, free) ** 2).sum(1)
    has_digits = variance * diagonal(run.hessian) * epsilon < _MOST_ERROR
    has_faded = diagonal(run.fisher) < jnp.sqrt(epsilon) * run.peak
    has_run_away = has_faded & (run.theta**2 < DISTINCT * run.rounding * variance)
    return (run.exit == Exit.MINIMUM) & ((has_digits & ~has_run_away) | ~free).all()


def inverse(matrix: Array) -> Array:
    """Of any regular matrix, on a unit diagonal so that the parameters' units do not matter."""
    scale = jax.lax.stop_gradient(jax.lax.rsqrt(jnp.abs(jnp.diag(matrix))))
    return jnp.linalg.inv(matrix * scale * scale[:, None]) * scale * scale[:, None]
