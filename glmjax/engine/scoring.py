"""Scores candidate curves against many members at once, by weighted least squares.

The loss is taken as quadratic around each member's own responses. The parameters that enter
linearly are then solved for, and every sum over rows is a matrix product.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..derivatives import jacobian
from ..problem.function import Function
from .step import solve

_MOST_UNROLLED = 4


class Ranking(NamedTuple):
    """The best few local minima among the candidates: (members, picks, ...)."""

    index: Any
    score: Any
    promise: Any  # a score that polishing might reach
    linear: Any
    level: Any  # the linear parameters that would make the curve constant


@partial(jax.jit, static_argnums=(0, 1))
def basis_of(function: Function, linear: tuple[int, ...], thetas: Array, inputs: Any) -> Array:
    """(candidates, 1 + linear, rows): each curve with its linear entries at 0, and their slopes."""

    def one(theta: Array) -> Array:
        def curve(values: Any) -> Array:
            return function(function.split(theta.at[np.array(linear, int)].set(values[0])), inputs)

        zeros = [jnp.zeros(len(linear))]
        columns = jnp.concatenate([curve(zeros)[:, None], jacobian(curve, zeros)], axis=1)
        return columns.swapaxes(0, 1).reshape(1 + len(linear), -1)

    return jax.lax.map(one, thetas, batch_size=max(1, 2**18 // len(inputs[0])))


def _bounded_solve(gram: Any, rhs: list[Array], lower: Array, upper: Array) -> list[Array]:
    """Least squares within bounds, nearly: solve, clip, then relax one entry at a time.

    The system is given entry by entry, each an array over candidates and members.
    """
    size = len(rhs)
    if size > _MOST_UNROLLED:
        matrix = jnp.moveaxis(jnp.array(gram), (0, 1), (-2, -1)) * (1 + 1e-10 * jnp.eye(size))
        free = jnp.diagonal(matrix, axis1=-2, axis2=-1) > 0
        solved = jnp.vectorize(solve, signature="(q,q),(q),(q)->(q),()")(
            matrix, jnp.stack(rhs, -1), free
        )
        return [jnp.clip(solved[0][..., j], lower[j], upper[j]) for j in range(size)]
    rows = [[*gram[j], rhs[j]] for j in range(size)]
    for j in range(size):
        pivot = jnp.where(rows[j][j] > 1e-10 * gram[j][j], 1 / rows[j][j], 0.0)
        top = [entry * pivot for entry in rows[j]]
        rows = [
            top if i == j else [a - row[j] * b for a, b in zip(row, top, strict=True)]
            for i, row in enumerate(rows)
        ]
    beta = [row[-1] for row in rows]
    if lower is None:
        return beta
    beta = [jnp.clip(beta[j], lower[j], upper[j]) for j in range(size)]
    for j in [*range(size), *range(size - 1)] if size > 1 else []:
        rest = rhs[j] - sum(gram[j][k] * beta[k] for k in range(size) if k != j)
        beta[j] = jnp.clip(jnp.where(gram[j][j] > 0, rest / gram[j][j], 0.0), lower[j], upper[j])
    return beta


def _fit(products: Any, size: int, has_constant: bool, bounds: Any) -> tuple[list[Array], Array]:
    """The linear parameters and the loss, less a constant.

    `products(a, b)` sums weight · column a · column b; column 0 is the constant part of the
    curve, and column -1 the response.
    """
    half = {(j, k): products(j + 1, k + 1) for j in range(size) for k in range(j + 1)}
    gram = [[half[max(j, k), min(j, k)] for k in range(size)] for j in range(size)]
    rhs = [products(j + 1, -1) - (products(j + 1, 0) if has_constant else 0) for j in range(size)]
    if bounds[0] is None and size > _MOST_UNROLLED:
        bounds = ([-jnp.inf] * size, [jnp.inf] * size)
    beta = _bounded_solve(gram, rhs, *bounds)
    loss: Any = products(0, 0) / 2 - products(0, -1) if has_constant or not size else 0.0
    for j in range(size):
        loss += beta[j] * (sum(gram[j][k] * beta[k] for k in range(size)) / 2 - rhs[j])
    return beta, loss


@partial(jax.jit, static_argnums=(0, 1))
def rank(
    n_picks: int,
    has_constant: bool,
    basis: Array,
    neighbours: NDArray,
    weight: Array,
    response: Array,
    level: Array,
    bounds: Any,
) -> Ranking:
    """`weight` is (members or 1, rows), `response` (members, rows); `bounds` (linear, members)."""
    size, weighted = basis.shape[1] - 1, weight * response

    def for_all(a: int, b: int) -> Array:
        return basis[:, a] @ weighted.T if b < 0 else (basis[:, a] * basis[:, b]) @ weight.T

    score = _fit(for_all, size, has_constant, bounds)[1]
    score = jax.lax.optimization_barrier(jnp.where(jnp.isfinite(score), score, jnp.inf))
    lowest = score
    for k in range(neighbours.shape[1]):
        lowest = jnp.minimum(lowest, score[neighbours[:, k]])
    minima, members = jnp.where(score == lowest, score, jnp.inf), jnp.arange(score.shape[1])
    indices, scores, floor = [], [], jnp.full(len(members), -jnp.inf)
    for _ in range(n_picks):  # equal scores are taken for the same curve
        remaining = jnp.where(minima > floor, minima, jnp.inf)
        best = remaining.min(0)
        indices.append(jnp.where(remaining == best, jnp.arange(len(score))[:, None], -1).max(0))
        scores.append(best)
        floor = best + 1e-12 * jnp.abs(best)
    index, best = jnp.stack(indices), jnp.stack(scores)
    rises = score[neighbours[index], members[:, None]] - best[..., None]
    promise = best - jnp.where(jnp.isfinite(rises), rises, 0.0).mean(-1)

    def solved(target: Array) -> Array:
        def for_picks(a: int, b: int) -> Array:
            return (weight * basis[index, a] * (target if b < 0 else basis[index, b])).sum(-1)

        beta = _fit(for_picks, size, has_constant, bounds)[0]
        return jnp.stack(beta, -1).swapaxes(0, 1) if size else jnp.zeros((*index.T.shape, 0))

    total = (weighted * response).sum(-1) / 2
    return Ranking(index.T, (best + total).T, (promise + total).T, solved(response), solved(level))
