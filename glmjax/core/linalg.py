"""Symmetric positive definite systems, one for each lane.

A system is first scaled to a unit diagonal, so that the parameters' units do not matter (van der
Sluis 1969). One that is not definite gives NaN in its own lane, which is how callers test for that.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._types import Array
from .tolerances import JITTER

_MOST_ELIMINATED = 32  # parameters; beyond this LAPACK is quicker, though it takes lanes in turn


def diagonal(matrix: Array) -> Array:
    return matrix.reshape(-1, *matrix.shape[2:])[:: len(matrix) + 1]


def identity(like: Array) -> Array:
    return jnp.eye(len(like), dtype=bool).reshape(*like.shape[:2], *[1] * (like.ndim - 2))


def times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(1)


def solve(matrix: Array, rhs: Array, free: Array) -> Array:
    """matrix⁻¹ rhs over the `free` entries, and zero in the others."""
    unit, scale = _unit_diagonal(matrix, free)
    rhs = jnp.broadcast_to(rhs * scale, unit.shape[1:]).astype(unit.dtype)
    if len(rhs) > _MOST_ELIMINATED:
        return scale * _by_cholesky(
            lambda L, b: jax.scipy.linalg.cho_solve((L, True), b), unit, rhs
        )
    return scale * _eliminated(jnp.concatenate([unit, rhs[:, None]], axis=1), True)[:, -1]


def inverse_root(matrix: Array, free: Array) -> Array:
    """R with R Rᵀ = matrix⁻¹ over the `free` entries: L⁻ᵀ, for the Cholesky factor L."""
    unit, scale = _unit_diagonal(matrix, free)
    ones = jnp.broadcast_to(identity(unit), unit.shape).astype(unit.dtype)
    if len(unit) > _MOST_ELIMINATED:
        inverse = _by_cholesky(
            lambda L, b: jax.scipy.linalg.solve_triangular(L, b, lower=True), unit, ones
        )
    else:
        inverse = _eliminated(jnp.concatenate([unit, ones], axis=1), False)[:, len(unit) :]
    return scale[:, None] * inverse.swapaxes(0, 1)


def _unit_diagonal(matrix: Array, free: Array) -> tuple[Array, Array]:
    scale = jnp.where(free, jax.lax.rsqrt(diagonal(matrix)), 0.0)
    return jnp.where(identity(matrix), 1 + JITTER, matrix * scale * scale[:, None]), scale


def _eliminated(table: Array, is_full: bool) -> Array:
    """Gaussian elimination, which needs no pivoting in a definite matrix.

    In full (Gauss-Jordan) it turns [A | B] into [I | A⁻¹B], and otherwise into [Lᵀ | L⁻¹B].
    """

    def pivot_on(j: Array, table: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(table, j, 0, allow_negative_indices=False)
        column = jax.lax.dynamic_index_in_dim(table, j, 1, allow_negative_indices=False)
        pivot = jax.lax.dynamic_index_in_dim(row, j, 1, allow_negative_indices=False)
        place = jax.lax.broadcasted_iota(j.dtype, table.shape, 0)
        if is_full:
            row *= jnp.where(pivot > 0, 1 / pivot, jnp.nan)
            return jnp.where(place == j, row, table - column * row)
        factor = jax.lax.rsqrt(pivot)
        return jnp.where(place == j, row * factor, table - (place > j) * column * row * factor**2)

    return jax.lax.fori_loop(0, len(table), pivot_on, table)


def _by_cholesky(use: Callable[[Array, Array], Array], matrix: Array, rhs: Array) -> Array:
    """`use(L, rhs)` in each lane."""

    def of_lane(system: tuple[Array, Array]) -> Array:
        return use(jax.lax.linalg.cholesky(system[0], symmetrize_input=False), system[1])

    def lanes_first(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(*array.shape[: array.ndim - matrix.ndim + 2], -1), -1, 0)

    # A batched LAPACK call waits on XLA's thread pool, so a chunk on every core can deadlock it.
    results = jax.lax.platform_dependent(
        (lanes_first(matrix), lanes_first(rhs)),
        cpu=lambda systems: jax.lax.map(of_lane, systems),
        default=jax.vmap(of_lane),
    )
    return jnp.moveaxis(results, 0, -1).reshape(rhs.shape)
