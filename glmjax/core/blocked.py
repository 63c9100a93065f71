"""The objective of a linear predictor: XᵀWX for all lanes at once, in blocks of rows.

A block stays in the cache while every lane uses it. In the subscripts below, l is a lane, n a row,
c and d are channels, a and b columns, and m tells the Hessian from the Fisher information.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array, PyTree
from .likelihood import Terms
from .objectives import Data, Objective, QuadraticModel
from .predictor import Linear

_einsum = partial(jnp.einsum, precision="highest")  # or a GPU would round float32 further

Products = dict[tuple[int, int], Array]  # by the pair of segments


class Sample(NamedTuple):
    """Every `stride`th block. One in `spacing` of those adds to the matrix; none if that is 0."""

    stride: Array
    spacing: Array


class _Segment(NamedTuple):
    """Columns that multiply some of a row's channels."""

    channels: slice
    columns: Array  # (rows, columns) if shared, (lanes, columns, rows) if own

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def axes(self, letter: str) -> str:
        return f"n{letter}" if self.columns.ndim == 2 else f"l{letter}n"

    def sums(self, values: Array) -> Array:
        """Σ value · column, from (lanes, channels, rows)."""
        if values.shape[:2] == (1, 1) and self.columns.ndim == 2:  # quicker than XLA's product
            return (values[0, 0, :, None] * self.columns).sum(0)[None, None]
        return _einsum(f"lcn,{self.axes('a')}->lca", values, self.columns)

    def products(self, weights: Array, other: _Segment) -> Array:
        """Σ weight · column · other column, from (lanes, matrices, channels, channels, rows)."""
        weighted = _einsum(f"lmcdn,{self.axes('a')}->lmcdan", weights, self.columns)
        return _einsum(f"lmcdan,{other.axes('b')}->lmcdab", weighted, other.columns)


@dataclass(frozen=True)
class Blocked(Objective):
    function: Linear
    block: int  # rows
    pairs_columns: bool  # their products then serve every lane, in one matrix product

    is_linear = True

    def __call__(
        self, data: Data, theta: Array, members: Array, barrier: Array, sample: Sample | None = None
    ) -> QuadraticModel:
        """Each block is worked in the type of `theta`.

        Sums over a `sample` are scaled up to all rows, and Fisher's matrix stands for the Hessian.
        """
        order = self._parameter_order()
        if order is not None:
            theta = theta[:, jnp.array(order)]
        # Each is traced once.
        sums_of = jax.jit(partial(self._sums, data, theta, members, barrier))
        products_of = jax.jit(partial(self._products, sample is None))

        def add_block(i: Array, totals: tuple[PyTree, Products]) -> tuple[PyTree, Products]:
            sums, *block = sums_of((i if sample is None else i * sample.stride) * self.block)

            def add_products(total: Products) -> Products:
                return _added(total, products_of(*block))

            if sample is None:
                return _added(totals[0], sums), add_products(totals[1])
            is_chosen = (sample.spacing > 0) & (jax.lax.rem(i, sample.spacing) == 0)
            products = jax.lax.cond(is_chosen, add_products, lambda total: total, totals[1])
            return _added(totals[0], sums), products

        n_blocks = count = _divided_up(data.inputs.n_rows[0], self.block)
        if sample is not None:
            count = _divided_up(n_blocks, sample.stride)
        if data.inputs.shared.shape[1] == self.block:
            sums, *block = sums_of(0)
            products = products_of(*block)
        else:
            sums, *block = jax.eval_shape(sums_of, 0)
            shapes = sums, jax.eval_shape(products_of, *block)
            zeros = jax.tree.map(lambda like: jnp.zeros(like.shape), shapes)
            sums, products = jax.lax.fori_loop(0, count, add_block, zeros)
        loss, magnitude, gradient, matrices = (
            array.astype(float) for array in (*sums, _assembled(products))
        )
        if sample is not None:
            loss, magnitude, gradient = (
                a * (n_blocks / count) for a in (loss, magnitude, gradient)
            )
            matrices *= n_blocks / _divided_up(count, jnp.maximum(sample.spacing, 1))
        if order is not None:
            back = jnp.array(sorted(range(len(order)), key=order.__getitem__))
            gradient, matrices = gradient[:, back], matrices[:, :, back][..., back]
        hessian, fisher = matrices[:, 0], matrices[:, -1]
        return QuadraticModel(loss.sum(1), magnitude.sum(1), gradient, hessian, fisher)

    def _parameter_order(self) -> list[int] | None:
        """Where the segments' parameters lie in θ; None if they are in that order already."""
        if self.function.order is None:
            return None
        split, width = self.likelihood.n_auxiliary, sum(map(len, self.function.order))
        firsts = range(split, split + self.function.n_predictors * width, width)
        places = [first + j for part in self.function.order for first in firsts for j in part]
        return [*range(split), *places]

    def _segments(self, shared: Array, own: Array | None) -> list[_Segment]:
        """The auxiliary parameters as a column of ones, the shared columns, and the lanes' own."""
        split = self.likelihood.n_auxiliary
        ones = [_Segment(slice(split), jnp.ones((self.block, 1), shared.dtype))] if split else []
        return ones + [_Segment(slice(split, None), c) for c in (shared, own) if c is not None]

    def _sums(
        self, data: Data, theta: Array, members: Array, barrier: Array, row: Array | int
    ) -> tuple[tuple[Array, ...], Terms, Array, Array | None]:
        """For the block that begins at `row`: what to add up, its terms and its columns."""

        def block_of(array: Array, member: Array | int, axis: int = -1) -> Array:
            starts, sizes = [member, *[0] * (array.ndim - 1)], [1, *array.shape[1:]]
            starts[axis], sizes[axis] = row, self.block
            part = jax.lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False)
            return part[0].astype(theta.dtype)

        def of_lanes(array: Array) -> Array:
            if len(array) > 1:
                return jax.vmap(partial(block_of, array))(members)
            return jnp.broadcast_to(
                block_of(array, 0), (len(theta), *array.shape[1:-1], self.block)
            )

        split, n_predictors = self.likelihood.n_auxiliary, self.function.n_predictors
        shared = block_of(data.inputs.shared, 0, axis=1)
        rows, own = jax.tree.map(of_lanes, (data.rows, data.inputs.own))
        segments = self._segments(shared, own)
        eta, first = jnp.zeros((), theta.dtype), split
        for segment in segments[bool(split) :]:
            last = first + n_predictors * segment.width
            coef = theta[:, first:last].reshape(len(theta), n_predictors, segment.width)
            eta, first = eta + _einsum(f"lca,{segment.axes('a')}->lcn", coef, segment.columns), last
        terms = jax.vmap(self.likelihood.terms)(rows, theta[:, :split], eta, barrier)
        parts = [segment.sums(terms.score[:, segment.channels]) for segment in segments]
        gradient = jnp.concatenate([part.reshape(len(theta), -1) for part in parts], axis=1)
        return (terms.loss, terms.magnitude, gradient), terms, shared, own

    def _products(
        self, needs_hessian: bool, terms: Terms, shared: Array, own: Array | None
    ) -> Products:
        """Σ weight · column · column for each pair of segments."""
        weights = terms.fisher[:, None]
        if needs_hessian and not self.likelihood.is_canonical:
            weights = jnp.stack([terms.hessian, terms.fisher], axis=1)
        segments, products = self._segments(shared, own), {}
        for i, a in enumerate(segments):
            for j, b in enumerate(segments[: i + 1]):
                part = weights[:, :, a.channels, b.channels]
                if i == j and a.columns.ndim == 2 and self.pairs_columns:
                    products[i, j] = _einsum("lmcdn,pn->lmcdp", part, _paired(a.columns))
                else:
                    products[i, j] = a.products(part, b)
        return products


def _divided_up(total: Array, parts: Array | int) -> Array:
    """⌈total / parts⌉."""
    return jax.lax.div(total + parts - 1, parts)


def _added(totals: PyTree, parts: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, totals, parts)


def _pairs(width: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(width), 2))


def _paired(columns: Array) -> Array:
    """(pairs, rows): each column times itself and each later one."""
    first, second = (jnp.array(side, int) for side in zip(*_pairs(columns.shape[1]), strict=True))
    # The barrier makes XLA transpose them in memory, once, so that each product reads two runs.
    columns = jax.lax.optimization_barrier(columns.T.ravel()).reshape(columns.shape[::-1])
    return columns[first] * columns[second]


def _assembled(products: Products) -> Array:
    """(lanes, matrices, parameters, parameters)."""
    blocks = {}
    for (i, j), sums in products.items():
        if sums.ndim == 5:  # of pairs, which fill a triangle
            each = range(math.isqrt(2 * sums.shape[-1]))
            place = {pair: k for k, pair in enumerate(_pairs(len(each)))}
            sums = sums[..., jnp.array([[place[min(a, b), max(a, b)] for b in each] for a in each])]
        lanes, count, c, d, a, b = sums.shape
        blocks[i, j] = sums.swapaxes(3, 4).reshape(lanes, count, c * a, d * b)
        blocks[j, i] = blocks[i, j].swapaxes(2, 3) if i != j else blocks[i, j]
    size = range(max(products)[0] + 1)
    return jnp.block([[blocks[i, j] for j in size] for i in size])
