"""The loss of a linear predictor: all lanes at once, in blocks of rows that stay in the cache."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array
from .objectives import Data, Local, Objective

_einsum = partial(jnp.einsum, precision="highest")


class Shared(NamedTuple):
    columns: Any  # (rows, shared columns)
    order: Any  # where each parameter lies among the shapes, shared columns and own columns
    pace: Any  # the blocks that hold data; the stride over them; 1 for a float64 Hessian


class _Segment(NamedTuple):
    """Columns that multiply some of a row's channels."""

    channels: slice
    columns: Array  # (rows, columns) if shared, (lanes, columns, rows) if own

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def axes(self, letter: str) -> str:
        return f"n{letter}" if self.columns.ndim == 2 else f"l{letter}n"


@dataclass(frozen=True)
class Blocked(Objective):
    block: int
    pairs_columns: bool  # their products then serve every lane, in one matrix product
    has_rough_passes: bool  # with a float32 Hessian, which is enough to steer by

    @property
    def is_linear(self) -> bool:
        return True

    def __call__(self, data: Data, theta: Array, members: Array, barrier: Array) -> Local:
        order, (n_blocks, stride, _) = data.shared.order, data.shared.pace
        inner = theta[:, jnp.argsort(order)] if data.inputs is not None else theta
        sums_of = jax.jit(partial(self._sums, data, inner, members, barrier))  # traced once
        if len(data.shared.columns) == self.block:
            sums = sums_of(0)
        else:
            count = -(-n_blocks // stride)
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sums_of, 0))

            def add_block(i: Array, total: Any) -> Any:
                return jax.tree.map(jnp.add, total, sums_of(i * stride * self.block))

            sums = jax.lax.fori_loop(0, count, add_block, zeros)
            sums = jax.tree.map(lambda total: total * (n_blocks / count), sums)
        totals, gradient, products = sums
        matrices = _assembled(products)
        if data.inputs is not None:
            gradient, matrices = gradient[:, order], matrices[:, :, order][..., order]
        return Local(totals[0], totals[1], gradient, matrices[:, 0], matrices[:, -1])

    def _sums(
        self, data: Data, theta: Array, members: Array, barrier: Array, row: Array | int
    ) -> tuple[Array, Array, dict[tuple[int, int], Array]]:
        """For the block that begins at `row`: the loss and its size, gradient and products."""

        def of_lanes(array: Array) -> Array:
            def cut(member: Array | int) -> Array:
                starts, shape = (
                    [member, *[0] * (array.ndim - 2), row],
                    (1, *array.shape[1:-1], self.block),
                )
                return jax.lax.dynamic_slice(array, starts, shape, allow_negative_indices=False)[
                    0
                ].astype(float)

            if len(array) == 1:
                return jnp.broadcast_to(cut(0), (len(members), *array.shape[1:-1], self.block))
            return jax.vmap(cut)(members)

        split, n_predictors = self.n_shapes, self.noise.family.n_predictors
        shared = jax.lax.dynamic_slice_in_dim(
            data.shared.columns, row, self.block, allow_negative_indices=False
        )
        segments = [_Segment(slice(split, None), shared)]
        if data.inputs is not None:
            segments.append(_Segment(slice(split, None), of_lanes(data.inputs)))
        eta, first = jnp.zeros(()), split
        for segment in segments:
            last = first + n_predictors * segment.width
            coef = theta[:, first:last].reshape(len(theta), n_predictors, segment.width)
            eta, first = eta + _einsum(f"lca,{segment.axes('a')}->lcn", coef, segment.columns), last
        rows = jax.tree.map(of_lanes, data.rows)
        terms = jax.vmap(self.noise.terms)(rows, theta[:, :split], eta, barrier)

        if split:
            segments.insert(0, _Segment(slice(split), jnp.ones((self.block, 1))))
        slopes = [
            _einsum(f"lcn,{s.axes('a')}->lca", terms.score[:, s.channels], s.columns)
            for s in segments
        ]
        gradient = jnp.concatenate([part.reshape(len(theta), -1) for part in slopes], axis=1)
        weights = terms.information[:, None]
        if not self.noise.is_canonical:
            weights = jnp.stack([terms.hessian, terms.information], axis=1)
        products_in = partial(self._products, weights, segments)
        if self.has_rough_passes:
            products = jax.lax.cond(
                data.shared.pace[2] > 0,
                partial(products_in, float),
                partial(products_in, jnp.float32),
            )
        else:
            products = products_in(float)
        return jnp.stack([terms.loss, terms.size]) @ np.ones(self.block), gradient, products

    def _products(
        self, weights: Array, segments: list[_Segment], dtype: type
    ) -> dict[tuple[int, int], Array]:
        """Σ weight · column · column for each pair of segments, from weights of shape
        (lanes, matrices, channels, channels, rows)."""
        weights = weights.astype(dtype)
        products = {}
        for i, a in enumerate(segments):
            for j, b in enumerate(segments[: i + 1]):
                part, left, right = (
                    weights[:, :, a.channels, b.channels],
                    a.columns.astype(dtype),
                    b.columns.astype(dtype),
                )
                if i == j and left.ndim == 2 and self.pairs_columns:
                    first, second = np.triu_indices(a.width)
                    sums = _einsum("pn,lmcdn->lmcdp", left.T[first] * left.T[second], part)
                else:
                    weighted = _einsum(f"lmcdn,{a.axes('a')}->lmcdan", part, left)
                    sums = _einsum(f"lmcdan,{b.axes('b')}->lmcdab", weighted, right)
                products[i, j] = sums.astype(float)
        return products


def _assembled(products: dict[tuple[int, int], Array]) -> Array:
    """(lanes, matrices, parameters, parameters)."""
    blocks = {}
    for (i, j), sums in products.items():
        if sums.ndim == 5:  # a triangle
            width = int(np.sqrt(2 * sums.shape[-1]))
            place = np.zeros((width, width), int)
            place[np.triu_indices(width)] = np.arange(sums.shape[-1])
            sums = sums[..., np.maximum(place, place.T)]
        lanes, count, c, d, a, b = sums.shape
        blocks[i, j] = sums.swapaxes(3, 4).reshape(lanes, count, c * a, d * b)
        blocks[j, i] = blocks[i, j].swapaxes(2, 3) if i != j else blocks[i, j]
    size = range(max(products)[0] + 1)
    return jnp.block([[blocks[i, j] for j in size] for i in size])
