"""Variable projection (Golub and Pereyra 1973): candidate curves scored against many members.

With the other parameters at a candidate's values, those that enter linearly are solved for by
weighted least squares on the working response. Every sum over rows is then a matrix product.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._types import Array
from ...compiling import compiled
from ...core.derivatives import jacobian
from ...core.linalg import diagonal, solve
from ...problem.function import Function

_MOST_UNROLLED = 4  # linear parameters, whose elimination XLA fuses with the scores when unrolled
_COLLINEAR = 1e-10  # of a column's square: what is left of it after the others, where it is dropped
_BATCH_VALUES = 2**21  # candidates x rows that are evaluated at once
WORST = 1e300  # the score of a candidate that cannot be evaluated


@compiled(2)
def basis_of(
    function: Function, linear: tuple[int, ...], thetas: Array, inputs: Any, rows: Array
) -> Array:
    """(1 + linear, candidates, rows): each curve with its linear entries at 0, and their slopes."""

    firsts = np.cumsum([0, *function.sizes[:-1]])
    named = [i for i, first in enumerate(firsts) if first in linear]

    def one(theta: Array) -> Array:
        values = function.split(theta)

        def curve(linear_values: Any) -> Array:
            given = dict(zip(named, linear_values, strict=True))
            return function([given.get(i, value) for i, value in enumerate(values)], inputs)

        zeros = [jnp.zeros_like(values[i]) for i in named]
        columns = jnp.concatenate(
            [curve(zeros)[:, None], *([jacobian(curve, zeros)] if named else [])], axis=1
        )
        return columns.swapaxes(0, 1).reshape(1 + len(linear), -1)[:, rows]

    basis = jax.lax.map(one, thetas, batch_size=max(1, _BATCH_VALUES // len(inputs[0])))
    # A row that no candidate can evaluate is one that the members leave out.
    return jnp.where(jnp.isfinite(basis.sum(1)).any(0), basis, 0.0).swapaxes(0, 1)


def _bounded_solve(gram: Any, rhs: list[Array], lower: Any, upper: Any) -> list[Array]:
    """Least squares within bounds, nearly: solve, clip, then relax one entry at a time.

    The system is given entry by entry, each an array over members and candidates. The core's
    `solve` would store them all, which makes a batch of tuning curves half as slow again.
    """
    size = len(rhs)
    if size > _MOST_UNROLLED:
        matrix = jnp.array(gram) * (1 + _COLLINEAR * np.eye(size)[:, :, None, None])
        matrix = jnp.broadcast_to(matrix, (size, size, *rhs[0].shape))
        solved = solve(matrix, jnp.stack(rhs), diagonal(matrix) > 0)
        return list(solved if lower is None else jnp.clip(solved, lower, upper))
    rows = [[*gram[j], rhs[j]] for j in range(size)]
    for j in range(size):
        pivot = jnp.where(rows[j][j] > _COLLINEAR * gram[j][j], 1 / rows[j][j], 0.0)
        top = [entry * pivot for entry in rows[j]]
        rows = [
            top if i == j else [a - row[j] * b for a, b in zip(row, top, strict=True)]
            for i, row in enumerate(rows)
        ]
    beta = [row[-1] for row in rows]
    if lower is None:
        return beta
    beta = [jnp.clip(beta[j], lower[j], upper[j]) for j in range(size)]
    ease = [jnp.where(gram[j][j] > 0, 1 / gram[j][j], 0.0) for j in range(size)]
    for j in [*range(size), *range(size - 1)] if size > 1 else []:
        rest = rhs[j] - sum(gram[j][k] * beta[k] for k in range(size) if k != j)
        beta[j] = jnp.clip(rest * ease[j], lower[j], upper[j])
    return beta


def least_squares(
    has_constant: bool, basis: Any, weight: Array, response: Array, bounds: Any
) -> tuple[Array, list[Array]]:
    """Half the weighted sum of squares, and the linear parameters, as (members, candidates).

    `weight` and each of the `bounds` have one row for all members, or one for each.
    """
    size, weighted = len(basis) - 1, weight * response

    def products(a: int, b: int) -> Array:
        return weight @ (basis[a] * basis[b]).T

    half = {(j, k): products(j + 1, k + 1) for j in range(size) for k in range(j + 1)}
    gram = [[half[max(j, k), min(j, k)] for k in range(size)] for j in range(size)]
    rhs = [
        weighted @ basis[j].T - (products(j, 0) if has_constant else 0) for j in range(1, size + 1)
    ]
    beta = _bounded_solve(gram, rhs, *[b if b is None else b.T[..., None] for b in bounds])
    score = (weighted * response).sum(-1, keepdims=True) / 2
    if has_constant or not size:
        score += products(0, 0) / 2 - weighted @ basis[0].T
    for j in range(size):
        score += beta[j] * (sum(gram[j][k] * beta[k] for k in range(size)) / 2 - rhs[j])
    return jnp.where(jnp.isfinite(score), jnp.abs(score), WORST), beta


@compiled(2)
def best_of_families(
    function: Function,
    linear: tuple[int, ...],
    thetas: Array,
    is_wanted: Array,
    inputs: Any,
    rows: Array,
    weight: Array,
    response: Array,
    bounds: Any,
) -> Array:
    """From one member's (families, candidates, parameters), the best of each family."""
    flat = thetas.reshape(-1, thetas.shape[-1])
    score, beta = least_squares(
        True, basis_of(function, linear, flat, inputs, rows), weight, response, bounds
    )
    for entry, values in zip(linear, beta, strict=True):
        flat = flat.at[:, entry].set(values[0])
    best = jnp.where(is_wanted, score.reshape(is_wanted.shape), WORST).argmin(1)
    return flat.reshape(thetas.shape)[np.arange(len(best)), best]
