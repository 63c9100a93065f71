"""One damped Newton step within bounds.

Lanes are on the last axis of every array, where the processor works on several at once: a
vector is (parameters, lanes) and a matrix (parameters, parameters, lanes).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array
from ..compiling import current_device
from ..problem.parameters import POSITIVE
from .objectives import QuadraticModel

RIDGE = 1e-14  # on a unit diagonal: keeps a singular system solvable
_MOST_ELIMINATED = 32  # beyond this many parameters LAPACK is quicker
_MOST_PINNING_ROUNDS = 6


class Limits(NamedTuple):
    lower: Array
    upper: Array
    l1: Array | None


class Proposal(NamedTuple):
    trial: Array
    polished: Array  # the undamped step's end
    decrement: Array  # twice the drop that the undamped step promises
    scoring: Array  # the undamped step by the information alone
    is_definite: Array  # the Hessian, over the parameters that are free
    active: Array
    predicted: Array  # the drop in the loss: by the Hessian, the information, and the matrix used
    curvature: Array  # along the step, in the units of the damping


def diagonal(matrix: Array) -> Array:
    return matrix.reshape(-1, *matrix.shape[2:])[:: len(matrix) + 1]


def _identity(matrix: Array) -> np.ndarray:
    return np.eye(len(matrix), dtype=bool).reshape(*matrix.shape[:2], *[1] * (matrix.ndim - 2))


def _by_cholesky(matrix: Array, rhs: Array) -> Array:
    def one(system: tuple[Array, Array]) -> Array:
        factor = jax.lax.linalg.cholesky(system[0], symmetrize_input=False)
        return jax.scipy.linalg.cho_solve((factor, True), system[1])

    size = len(rhs)
    rhs = jnp.broadcast_to(rhs, matrix.shape[1:])
    systems = (jnp.moveaxis(matrix.reshape(size, size, -1), -1, 0), rhs.reshape(size, -1).T)
    # A batched LAPACK call waits on XLA's thread pool, so a chunk on every core can deadlock it.
    is_cpu = current_device().platform == "cpu"
    return (jax.lax.map(one, systems) if is_cpu else jax.vmap(one)(systems)).T.reshape(rhs.shape)


def solve(matrix: Array, rhs: Array, free: Array) -> Array:
    """The solution in the `free` entries; NaN unless the matrix is positive definite there."""
    size = len(rhs)
    scale = jnp.where(free, jax.lax.rsqrt(diagonal(matrix)), 0.0)
    unit = jnp.where(_identity(matrix), 1 + RIDGE, matrix * scale * scale[:, None])
    rhs = (rhs * scale).astype(unit.dtype)
    if size > _MOST_ELIMINATED:
        return _by_cholesky(unit, rhs) * scale

    def eliminate(j: Array, table: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(table, j, 0, allow_negative_indices=False)
        column = jax.lax.dynamic_index_in_dim(table, j, 1, allow_negative_indices=False)
        pivot = jax.lax.dynamic_index_in_dim(row, j, 1, allow_negative_indices=False)
        row = row * jnp.where(pivot > 0, 1 / pivot, jnp.nan)
        return jnp.where(
            jax.lax.broadcasted_iota(j.dtype, table.shape, 0) == j, row, table - column * row
        )

    table = jnp.concatenate([unit, rhs[:, None]], axis=1)
    return jax.lax.fori_loop(0, size, eliminate, table)[:, size] * scale  # Gauss-Jordan


def times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(1)


def penalised(local: QuadraticModel, theta: Any, l1: Any, l2: Any, matrix: Any) -> QuadraticModel:
    """With the penalty added, all but the lasso's slope. The arrays may be NumPy's."""
    value = (l1 * abs(theta)).sum(0)
    if matrix is None:
        return local._replace(loss=local.loss + value, size=local.size + value)
    root = l2**0.5
    quadratic = matrix[:, :, None] * root * root[:, None]
    pull = times(quadratic, theta)
    value += (pull * theta).sum(0) / 2
    return QuadraticModel(
        local.loss + value,
        local.size + value,
        local.gradient + pull,
        local.hessian + quadratic,
        local.fisher + quadratic,
    )


def smooth_face(theta: Array, gradient: Array, limits: Limits) -> tuple[Array, Array, Array, Array]:
    """The slope and bounds where the loss is smooth, and what the slope holds on those bounds."""
    lower, upper, l1 = limits
    if l1 is not None:  # within one orthant a lasso is linear
        pull = l1 * jnp.where(theta == 0, jnp.where(gradient > 0, -1.0, 1.0), jnp.sign(theta))
        gradient += pull
        lower = jnp.where(pull > 0, jnp.maximum(lower, 0.0), lower)
        upper = jnp.where(pull < 0, jnp.minimum(upper, 0.0), upper)
    active = ((theta <= lower) & (gradient >= 0)) | ((theta >= upper) & (gradient <= 0))
    return gradient, lower, upper, active


def _within_bounds(
    matrix: Array,
    gradient: Array,
    theta: Array,
    free: Array,
    lower: Array,
    upper: Array,
    first: tuple[Array, Array],
) -> Array:
    """Solve; hold what that pushes out of bounds on its bound; solve again for the rest.

    `first` is a point to go on from, and the number of rounds that it stands for.
    """

    def pin_and_solve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        target, rounds, moving = state
        inside = jnp.clip(target, lower, upper)
        moving &= inside == target
        step = solve(
            matrix, -gradient - times(matrix, jnp.where(moving, 0.0, inside - theta)), moving
        )
        return jnp.where(moving, theta + step, inside), rounds + 1, moving

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        target, rounds, _ = state
        is_outside = ((target < lower) | (target > upper)).any()
        return (rounds == 0) | (is_outside & (rounds < _MOST_PINNING_ROUNDS))

    return jnp.clip(jax.lax.while_loop(goes_on, pin_and_solve, (*first, free))[0], lower, upper)


def propose(
    theta: Array,
    local: QuadraticModel,
    limits: Limits | None,
    damping: Array,
    scale: Array,
    prefers_hessian: Array | None,
    rounding: Array,
) -> Proposal:
    """Minimise the quadratic model plus `damping · Σ scale · step²/2` within the limits.

    `prefers_hessian` is None where the Hessian is the information.
    """
    gradient, information = local.gradient, diagonal(local.fisher)
    active = jnp.zeros(theta.shape, bool)
    if limits is not None:
        gradient, lower, upper, active = smooth_face(theta, gradient, limits)
        is_open = (lower == POSITIVE) & (lower > 0)  # in float32 it is a plain bound at zero
        active |= is_open & (gradient * theta <= rounding) & (gradient > information * theta)
        lower = jnp.where(is_open, theta / 10, lower)
    free = ~active & (information > 0)

    matrix, ridge = local.fisher, _identity(local.fisher) * (damping * scale)
    if prefers_hessian is not None:
        # The Hessian where it is definite; else as much of it as the information can bear.
        shares = np.array([[1.0], [0.8], [0.0]])
        blends = shares * local.hessian[:, :, None] + (1 - shares) * local.fisher[:, :, None]
        steps = solve(blends, -gradient[:, None], free[:, None])
        is_definite, is_bearable = ~jnp.isnan(steps[0, :2])
        newton = jnp.where(
            is_definite, steps[:, 0], jnp.where(is_bearable, steps[:, 1], steps[:, 2])
        )
        scoring = steps[:, 2]
        share = jnp.where(prefers_hessian, jnp.where(is_definite, 1.0, 0.8 * is_bearable), 0.0)
        matrix = share * local.hessian + (1 - share) * local.fisher
    elif limits is not None:
        scoring = newton = solve(matrix, -gradient, free)
        is_definite = ~jnp.isnan(newton[0])
    else:  # the undamped and the damped step in one sweep
        both = solve(
            matrix[:, :, None] + ridge[:, :, None] * np.array([[0.0], [1.0]]),
            -gradient[:, None],
            free[:, None],
        )
        scoring = newton = both[:, 0]
        is_definite = ~jnp.isnan(newton[0])
    if limits is not None:
        is_solved = prefers_hessian is None and (damping == 0).all()
        first = jnp.where(is_solved, theta + newton, theta), jnp.array(is_solved, int)
        trial = _within_bounds(matrix + ridge, gradient, theta, free, lower, upper, first)
    else:
        trial = theta + (
            both[:, 1] if prefers_hessian is None else solve(matrix + ridge, -gradient, free)
        )

    step, polished = trial - theta, theta + newton
    if limits is not None:  # merely clipping a step along a ridge would leave the ridge
        polished = jnp.where(((polished < lower) | (polished > upper)).any(0), trial, polished)
    if prefers_hessian is None:
        bends = jnp.stack([times(matrix, step)] * 3, axis=1)
    else:
        bends = times(jnp.stack([local.hessian, local.fisher, matrix], axis=2), step[:, None])
    # Where the information has underflowed, the slope alone shows that there is more to gain.
    unseen = jnp.where(free | active, 0.0, jnp.abs(gradient * theta))
    sums = jnp.stack([gradient * newton - unseen, gradient * step, scale * step**2], axis=1)
    sums = jnp.concatenate([sums, bends * step[:, None]], axis=1).sum(0)
    return Proposal(
        trial=trial,
        polished=polished,
        decrement=-sums[0],
        scoring=scoring,
        is_definite=is_definite,
        active=active,
        predicted=-sums[1] - sums[3:] / 2,
        curvature=sums[5] / sums[2],
    )
