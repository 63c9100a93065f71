"""The loss of a linear predictor: all lanes at once, in blocks of rows that stay in the cache."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array
from .objectives import Data, Local, Objective

_MOST_PAIRED_COLUMNS = 80


class Shared(NamedTuple):
    columns: Array  # (rows, shared columns)
    order: Array  # where each parameter lies among the shapes, shared columns and own columns
    n_blocks: Array  # that hold data
    stride: Array  # a rough pass reads every so many blocks
    is_precise: Array  # otherwise the Hessian is float32, which is enough to steer by


class _Segment(NamedTuple):
    """Columns that multiply some of a row's channels: (columns, rows), or with lanes first."""

    channels: slice
    columns: Array


@dataclass(frozen=True)
class Blocked(Objective):
    block: int
    has_rough_passes: bool

    @property
    def is_linear(self) -> bool:
        return True

    def __call__(self, data: Data, theta: Array, members: Array, barrier: Array) -> Local:
        shared = data.shared
        inner = theta[:, jnp.argsort(shared.order)] if data.inputs is not None else theta

        def of_block(index: Array | int) -> Local:
            return self._block(data, inner, members, barrier, index * self.block)

        if len(shared.columns) == self.block:
            local = of_block(0)
        else:
            lanes, size = theta.shape
            shapes = [(lanes,), (lanes,), (lanes, size), (lanes, size, size), (lanes, size, size)]
            count = -(-shared.n_blocks // shared.stride)
            local = jax.lax.fori_loop(
                0,
                count,
                lambda i, total: jax.tree.map(jnp.add, total, of_block(i * shared.stride)),
                Local(*map(jnp.zeros, shapes)),
            )
            local = jax.tree.map(lambda total: total * (shared.n_blocks / count), local)
        if data.inputs is None:
            return local
        matrices = [m[:, shared.order][:, :, shared.order] for m in (local.hessian, local.fisher)]
        return Local(local.loss, local.size, local.gradient[:, shared.order], *matrices)

    def _block(
        self, data: Data, theta: Array, members: Array, barrier: Array, row: Array | int
    ) -> Local:
        def of_lanes(array: Array) -> Array:
            def cut(member: Array) -> Array:
                starts = [member, *[0] * (array.ndim - 2), row]
                return jax.lax.dynamic_slice(array, starts, (1, *array.shape[1:-1], self.block))[0]

            if len(array) == 1:
                return jnp.broadcast_to(
                    cut(members[0] * 0), (len(members), *array.shape[1:-1], self.block)
                )
            return jax.vmap(cut)(members)

        split, n_predictors = self.n_shapes, self.noise.family.n_predictors
        columns = [jax.lax.dynamic_slice_in_dim(data.shared.columns, row, self.block).T]
        if data.inputs is not None:
            columns.append(of_lanes(data.inputs).astype(float))
        eta, first = 0.0, split
        for matrix in columns:
            last = first + n_predictors * matrix.shape[-2]
            coef = theta[:, first:last].reshape(len(theta), n_predictors, matrix.shape[-2])
            eta, first = eta + coef @ matrix, last
        rows = jax.tree.map(of_lanes, data.rows)
        terms = jax.vmap(self.noise.terms)(rows, theta[:, :split], eta, barrier)

        segments = [_Segment(slice(split), jnp.ones((1, self.block)))] if split else []
        segments += [_Segment(slice(split, None), matrix) for matrix in columns]
        slopes = [terms.score[:, s.channels] @ s.columns.swapaxes(-1, -2) for s in segments]
        gradient = jnp.concatenate([part.reshape(len(theta), -1) for part in slopes], axis=1)
        weights = terms.information[:, None]
        if not self.noise.is_canonical:
            weights = jnp.stack([terms.hessian, terms.information], axis=1)
        if self.has_rough_passes:
            matrices = jax.lax.cond(
                data.shared.is_precise,
                lambda: _gram(weights, segments, float),
                lambda: _gram(weights, segments, jnp.float32).astype(float),
            )
        else:
            matrices = _gram(weights, segments, float)
        return Local(
            terms.loss.sum(1), terms.size.sum(1), gradient, matrices[:, 0], matrices[:, -1]
        )


def _gram(weights: Array, segments: list[_Segment], dtype: type) -> Array:
    """Σ weight · column · columnᵀ, from weights (lanes, matrices, channels, channels, rows)."""
    weights = weights.astype(dtype)
    segments = [segment._replace(columns=segment.columns.astype(dtype)) for segment in segments]
    blocks: dict[tuple[int, int], Array] = {}
    for i, a in enumerate(segments):
        for j, b in enumerate(segments[: i + 1]):
            part = weights[:, :, a.channels, b.channels]
            sums = _products(part, a.columns, b.columns, i == j).swapaxes(3, 4)
            height, width = sums.shape[2] * sums.shape[3], sums.shape[4] * sums.shape[5]
            blocks[i, j] = sums.reshape(*sums.shape[:2], height, width)
            blocks[j, i] = blocks[i, j].swapaxes(2, 3)
    return jnp.block([[blocks[i, j] for j in range(len(segments))] for i in range(len(segments))])


def _products(weights: Array, a: Array, b: Array, is_square: bool) -> Array:
    """(lanes, matrices, channels, channels, columns of a, columns of b)."""
    width = a.shape[-2]
    if is_square and a.ndim == 2 and weights[..., 0].size >= 4 and width <= _MOST_PAIRED_COLUMNS:
        # The products of column pairs serve every lane, in one matrix product.
        first, second = np.triu_indices(width)
        place = np.zeros((width, width), int)
        place[first, second] = place[second, first] = np.arange(len(first))
        return jnp.einsum("...n,pn->...p", weights, a[first] * a[second], precision="highest")[
            ..., place
        ]
    weighted = weights[..., None, :] * (a if a.ndim == 2 else a[:, None, None, None])
    subscripts = "lmcdan,bn->lmcdab" if b.ndim == 2 else "lmcdan,lbn->lmcdab"
    return jnp.einsum(subscripts, weighted, b, precision="highest")
