"""One damped Newton step within bounds, for one member."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array
from ..problem.parameters import POSITIVE
from .objectives import Local

RIDGE = 1e-14  # on a unit diagonal: keeps a singular system solvable
_MOST_ELIMINATED = 12  # beyond this many parameters LAPACK is quicker
_MOST_PINNING_ROUNDS = 6


class Proposal(NamedTuple):
    trial: Array
    polished: Array  # the undamped step's end
    decrement: Array  # twice the drop that the undamped step promises
    is_definite: Array  # the Hessian, over the parameters that are free
    pinned: Array
    predicted: Array  # the drop in the loss, by the Hessian and by the information
    curvature: Array  # along the step, in the units of the damping


def solve(matrix: Array, rhs: Array, free: Array) -> tuple[Array, Array]:
    """The solution in the `free` entries, and whether the matrix is positive definite there."""
    size, diagonal = len(rhs), jnp.diag(matrix)
    scale = jnp.where(free, jax.lax.rsqrt(diagonal), 0.0)
    unit = jnp.where(jnp.eye(size, dtype=bool), 1 + RIDGE, matrix * scale * scale[:, None])
    if size > _MOST_ELIMINATED:
        factor = jax.lax.linalg.cholesky(unit, symmetrize_input=False)
        solution = jax.scipy.linalg.cho_solve((factor, True), rhs * scale) * scale
    else:
        table = jnp.concatenate([unit, (rhs * scale)[:, None]], axis=1)
        for j in range(size):  # Gauss-Jordan, which drops each column once it is eliminated
            row = table[j, 1:] / jnp.where(table[j, 0] > 0, table[j, 0], jnp.nan)
            table = jnp.where(
                jnp.arange(size)[:, None] == j, row, table[:, 1:] - table[:, :1] * row
            )
        solution = table[:, 0] * scale
    return solution, jnp.isfinite(solution).all()


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(-1)


def propose(
    theta: Array,
    local: Local,
    lower: Array,
    upper: Array,
    l1: Array | None,
    damping: Array,
    scale: Array,
    prefers_hessian: Array,
    noise: Array,
    has_one_matrix: bool,
    is_constrained: bool,
) -> Proposal:
    """Minimise the quadratic model plus `damping · Σ scale · step²/2` within the bounds."""
    gradient, diagonal = local.gradient, jnp.diag(local.fisher)
    if l1 is not None:  # within one orthant a lasso is linear
        sign = jnp.where(theta == 0, jnp.where(gradient > 0, -1.0, 1.0), jnp.sign(theta))
        gradient += l1 * sign
        lower = jnp.where(l1 * sign > 0, jnp.maximum(lower, 0.0), lower)
        upper = jnp.where(l1 * sign < 0, jnp.minimum(upper, 0.0), upper)
    is_open = lower == POSITIVE
    is_spent = is_open & (gradient * theta <= noise) & (gradient > diagonal * theta)
    pinned = (lower == upper) | ((theta <= lower) & (gradient >= 0)) | is_spent
    pinned |= (theta >= upper) & (gradient <= 0)
    lower = jnp.where(is_open, theta / 10, lower)
    free = ~pinned & (diagonal > 0)

    # The Hessian where it is definite; else as much of it as the information can bear.
    shares = jnp.array([1.0] if has_one_matrix else [1.0, 0.8, 0.0])[:, None, None]
    blends = shares * local.hessian + (1 - shares) * local.fisher
    steps, are_definite = jax.vmap(solve, (0, None, None))(blends, -gradient, free)
    newton, matrix = steps[-1], blends[-1]
    for k in reversed(range(len(shares) - 1)):
        newton = jnp.where(are_definite[k], steps[k], newton)
        matrix = jnp.where(are_definite[k] & prefers_hessian, blends[k], matrix)
    damped = matrix + jnp.diag(damping * scale)

    def pin_and_solve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Hold what the last round pushed out of bounds on its bound, and solve for the rest."""
        target, moving, rounds = state
        inside = jnp.clip(target, lower, upper)
        moving &= inside == target
        held = jnp.where(moving, 0.0, inside - theta)
        step = solve(damped, -gradient - _times(damped, held), moving)[0]
        return jnp.where(moving, theta + step, inside), moving, rounds + 1

    def is_outside(state: tuple[Array, Array, Array]) -> Array:
        target, _, rounds = state
        return (rounds == 0) | (
            ((target < lower) | (target > upper)).any() & (rounds < _MOST_PINNING_ROUNDS)
        )

    state = (theta, free, jnp.array(0))
    target = (
        jax.lax.while_loop(is_outside, pin_and_solve, state)
        if is_constrained
        else pin_and_solve(state)
    )[0]
    trial = jnp.clip(target, lower, upper)
    step = trial - theta
    forms = (_times(jnp.stack([local.hessian, local.fisher, matrix]), step) * step).sum(-1)
    return Proposal(
        trial=trial,
        polished=jnp.clip(theta + newton, lower, upper),
        decrement=-(gradient * newton).sum(),
        is_definite=are_definite[0],
        pinned=pinned,
        predicted=-(gradient * step).sum() - forms / 2,
        curvature=forms[2] / (scale * step**2).sum(),
    )
