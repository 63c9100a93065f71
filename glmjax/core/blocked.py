"""The loss of a linear predictor: all lanes at once, in blocks of rows that stay in the cache."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array
from .likelihood import Terms
from .objectives import Data, Objective, QuadraticModel

_einsum = partial(jnp.einsum, precision="highest")


class Shared(NamedTuple):
    columns: Any  # (rows, shared columns)
    order: Any  # where each parameter lies among the shapes, shared columns and own columns
    n_blocks: Any  # that hold data


class Sample(NamedTuple):
    """The blocks `i * stride`, for `i` from `first` up to `last`.

    Only those with `i % spacing == phase` add to the information, which stands in for the Hessian.
    """

    first: Any
    last: Any
    stride: Any
    spacing: Any
    phase: Any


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

    def products(self, weights: Array, other: "_Segment") -> Array:
        """Σ weight · column · other column, from (lanes, matrices, channels, channels, rows)."""
        weighted = _einsum(f"lmcdn,{self.axes('a')}->lmcdan", weights, self.columns)
        return _einsum(f"lmcdan,{other.axes('b')}->lmcdab", weighted, other.columns)


@dataclass(frozen=True)
class Blocked(Objective):
    block: int
    pairs_columns: bool  # their products then serve every lane, in one matrix product

    @property
    def is_linear(self) -> bool:
        return True

    def __call__(self, data: Data, theta: Array, members: Array, barrier: Array) -> QuadraticModel:
        return self.over_blocks(data, theta, members, barrier, None)

    def over_blocks(
        self, data: Data, theta: Array, members: Array, barrier: Array, sample: Sample | None
    ) -> QuadraticModel:
        """Sums over every block or a `sample`, each block worked in the type of `theta`."""
        order = data.shared.order
        inner = theta[:, jnp.argsort(order)] if data.inputs is not None else theta
        # Each is traced once.
        slopes_of = jax.jit(partial(self._slopes, data, inner, members, barrier))
        products_of = jax.jit(partial(self._products, sample is None))

        def add_block(i: Array, totals: tuple[Any, Any]) -> tuple[Any, Any]:
            slopes, *block = slopes_of((i if sample is None else i * sample.stride) * self.block)

            def add_products(total: Any) -> Any:
                return _added(total, products_of(*block))

            if sample is None:
                return _added(totals[0], slopes), add_products(totals[1])
            is_chosen = jax.lax.rem(i, sample.spacing) == sample.phase
            products = jax.lax.cond(is_chosen, add_products, lambda total: total, totals[1])
            return _added(totals[0], slopes), products

        if len(data.shared.columns) == self.block:
            slopes, *block = slopes_of(0)
            products = products_of(*block)
        else:
            slopes, *block = jax.eval_shape(slopes_of, 0)
            shapes = slopes, jax.eval_shape(products_of, *block)
            zeros = jax.tree.map(lambda like: jnp.zeros(like.shape), shapes)
            first, last = (0, data.shared.n_blocks) if sample is None else sample[:2]
            slopes, products = jax.lax.fori_loop(first, last, add_block, zeros)
        (loss, size, gradient), matrices = slopes, _assembled(products)
        if data.inputs is not None:
            gradient, matrices = gradient[:, order], matrices[:, :, order][..., order]
        return QuadraticModel(loss.sum(1), size.sum(1), gradient, matrices[:, 0], matrices[:, -1])

    def _segments(self, shared: Array, own: Array | None) -> list[_Segment]:
        """In the order of `Shared.order`."""
        split = self.n_auxiliary
        shapes = [_Segment(slice(split), jnp.ones((self.block, 1), shared.dtype))] if split else []
        return shapes + [_Segment(slice(split, None), c) for c in (shared, own) if c is not None]

    def _slopes(
        self, data: Data, theta: Array, members: Array, barrier: Array, row: Array | int
    ) -> tuple[tuple[Array, ...], Terms, Array, Array | None]:
        """For the block that begins at `row`: what to add up, its terms and its columns."""

        def of_lanes(array: Array) -> Array:
            shape = (*array.shape[1:-1], self.block)

            def cut(member: Array | int) -> Array:
                starts = [member, *[0] * (array.ndim - 2), row]
                part = jax.lax.dynamic_slice(
                    array, starts, (1, *shape), allow_negative_indices=False
                )
                return part[0].astype(theta.dtype)

            if len(array) == 1:
                return jnp.broadcast_to(cut(0), (len(members), *shape))
            return jax.vmap(cut)(members)

        split, n_predictors = self.n_auxiliary, self.likelihood.family.n_predictors
        shared = jax.lax.dynamic_slice_in_dim(
            data.shared.columns, row, self.block, allow_negative_indices=False
        ).astype(theta.dtype)
        rows, own = jax.tree.map(of_lanes, (data.rows, data.inputs))
        segments = self._segments(shared, own)
        eta, first = jnp.zeros((), theta.dtype), split
        for segment in segments[bool(split) :]:
            last = first + n_predictors * segment.width
            coef = theta[:, first:last].reshape(len(theta), n_predictors, segment.width)
            eta, first = eta + _einsum(f"lca,{segment.axes('a')}->lcn", coef, segment.columns), last
        terms = jax.vmap(self.likelihood.terms)(rows, theta[:, :split], eta, barrier)
        slopes = [s.sums(terms.score[:, s.channels]) for s in segments]
        gradient = jnp.concatenate([part.reshape(len(theta), -1) for part in slopes], axis=1)
        return (terms.loss, terms.size, gradient), terms, shared, own

    def _products(
        self, needs_hessian: bool, terms: Terms, shared: Array, own: Array | None
    ) -> dict[tuple[int, int], Array]:
        """Σ weight · column · column for each pair of segments."""
        weights = terms.information[:, None]  # (lanes, matrices, channels, channels, rows)
        if needs_hessian and not self.likelihood.is_canonical:
            weights = jnp.stack([terms.hessian, terms.information], axis=1)
        segments, products = self._segments(shared, own), {}
        for i, a in enumerate(segments):
            for j, b in enumerate(segments[: i + 1]):
                part = weights[:, :, a.channels, b.channels]
                if i == j and a.columns.ndim == 2 and self.pairs_columns:
                    products[i, j] = _einsum("lmcdn,pn->lmcdp", part, _pairs(a.columns))
                else:
                    products[i, j] = a.products(part, b)
        return products


def _added(totals: Any, parts: Any) -> Any:
    return jax.tree.map(jnp.add, totals, parts)


def _pairs(columns: Array) -> Array:
    """(pairs, rows): each column times itself and each later one."""
    first, second = np.triu_indices(columns.shape[1])
    # The barrier makes XLA transpose them in memory, once, so that each product reads two runs.
    columns = jax.lax.optimization_barrier(columns.T.ravel()).reshape(columns.shape[::-1])
    return columns[first] * columns[second]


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
