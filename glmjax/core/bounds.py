"""Bounds and the lasso, by an active set.

A parameter is *active* where it lies on a bound and the gradient pushes it outwards; steps move the
others (Bertsekas 1982). Within one orthant a lasso is linear, so it is a constant in the gradient
and a bound at zero (Andrew and Gao 2007).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array
from .linalg import solve, times

_MOST_ROUNDS = 6  # of holding parameters and solving again; the next step goes on from there


class Face(NamedTuple):
    """The box around a point within which the loss is smooth."""

    gradient: Array  # with the lasso's
    lower: Array
    upper: Array
    active: Array


def smooth_face(
    theta: Array, gradient: Array, lower: Array | None, upper: Array | None, l1: Array | None
) -> Face:
    if lower is None or upper is None:
        return Face(gradient, jnp.array(-jnp.inf), jnp.array(jnp.inf), jnp.zeros(theta.shape, bool))
    if l1 is not None:  # from zero, the orthant is the one that the gradient points into
        lasso = l1 * jnp.where(theta == 0, jnp.where(gradient > 0, -1.0, 1.0), jnp.sign(theta))
        gradient += lasso
        lower = jnp.where(lasso > 0, jnp.maximum(lower, 0.0), lower)
        upper = jnp.where(lasso < 0, jnp.minimum(upper, 0.0), upper)
    active = ((theta <= lower) & (gradient >= 0)) | ((theta >= upper) & (gradient <= 0))
    return Face(gradient, lower, upper, active)


def minimum_within(
    face: Face, matrix: Array, theta: Array, free: Array, guess: Array, is_solved: Array | bool
) -> Array:
    """Of a quadratic, nearly: solve, hold on its bound what that pushes out, and solve again.

    Where `is_solved`, `guess` is the minimum without bounds, which saves the first round.
    """

    def hold_and_solve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        target, rounds, moving = state
        inside = jnp.clip(target, face.lower, face.upper)
        moving &= inside == target
        gradient = face.gradient + times(matrix, jnp.where(moving, 0.0, inside - theta))
        target = jnp.where(moving, theta + solve(matrix, -gradient, moving), inside)
        return target, rounds + 1, moving

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        target, rounds, _ = state
        is_outside = ((target < face.lower) | (target > face.upper)).any()
        return (rounds == 0) | (is_outside & (rounds < _MOST_ROUNDS))

    first = (jnp.where(is_solved, guess, theta), jnp.array(is_solved, int), free)
    return jnp.clip(jax.lax.while_loop(goes_on, hold_and_solve, first)[0], face.lower, face.upper)
