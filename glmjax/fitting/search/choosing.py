"""Which of a grid's candidates are worth polishing, chosen for blocks of members on the device."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..._types import Array, NDArray
from ...compiling import ONE_THREAD, QUICK_COMPILING, WIDE_VECTORS, compiled
from .projection import WORST, least_squares


class Grid(NamedTuple):
    basis: NDArray  # (1 + linear, candidates, rows)
    neighbours: NDArray
    depth: NDArray | None  # in a plane of candidates, each one's place along the coarser axis


class Choice(NamedTuple):
    """What selects a compiled program, with the shapes of the data."""

    has_constant: bool  # a part of the curve that no linear parameter multiplies
    n_minima: int
    block: int  # members

    @property
    def compiler_options(self) -> dict[str, Any]:
        return QUICK_COMPILING | WIDE_VECTORS | ONE_THREAD


@compiled(1)
def choose(choice: Choice, grid: Grid, arrays: Any, n_blocks: Array) -> Array:
    """(members, picks, 1 + linear): each pick's candidate, or -1, and its linear parameters.

    `arrays` are the margins, then the weight, response and bounds of `least_squares`. They are
    filled for `n_blocks` blocks of members.
    """

    n_picks = choice.n_minima + (0 if grid.depth is None else 2)

    def picks_from(first: Array) -> Array:
        def cut(array: Array) -> Array:
            if len(array) == 1:
                return array
            return jax.lax.dynamic_slice_in_dim(
                array, first, choice.block, allow_negative_indices=False
            )

        margin, *data = jax.tree.map(cut, arrays)
        score, linear = least_squares(choice.has_constant, grid.basis, *data)
        # A branch makes XLA store the scores, which jax 0.10 would work out again for each use.
        picks = jax.lax.cond(
            first < n_blocks * choice.block,
            partial(_picks, choice, grid, margin),
            lambda _: jnp.zeros((choice.block, n_picks), int),
            _numbered(score),  # so that a plateau has one minimum
        )
        values = [jnp.take_along_axis(beta, picks, 1, mode="clip") for beta in linear]
        return jnp.stack([picks.astype(float), *values], axis=-1)

    def add_block(i: Array, table: Array) -> Array:
        first = i * choice.block
        return jax.lax.dynamic_update_slice_in_dim(
            table, picks_from(first), first, 0, allow_negative_indices=False
        )

    table = jnp.zeros((len(arrays[0]), n_picks, len(grid.basis)))
    return jax.lax.fori_loop(0, n_blocks, add_block, table)


def _picks(choice: Choice, grid: Grid, margin: Array, score: Array) -> Array:
    """The best few local minima, then the ends of any long valley.

    A minimum counts if its neighbours' rise suggests that polishing could bring it close to the
    best: within the error of taking the loss as quadratic, which `margin` gives as a factor
    and an addend.
    """
    around = [score.at[:, column].get(mode="promise_in_bounds") for column in grid.neighbours.T]
    promise = 2 * score - sum(jnp.where(a < WORST / 2, a, score) for a in around) / len(around)
    best = _least(score)
    close = margin[:, :1] * best + margin[:, 1:]
    is_worthy = (score <= reduce(jnp.minimum, around)) & (promise <= close + 0.1 * best)
    minima = jnp.where(is_worthy & (score < WORST / 2), score, jnp.inf)

    def next_best(last: Array, _: None) -> tuple[Array, Array]:
        """Equal scores are taken for the same curve."""
        return _least(jnp.where(minima > last * (1 + 1e-10), minima, jnp.inf)), last[:, 0]

    found = jax.lax.scan(next_best, best, length=choice.n_minima)[1].T
    picks = jnp.where(found < jnp.inf, _number_of(found), -1)
    if grid.depth is None:
        return picks
    # Along a flat valley the true loss may have minima that the quadratic one lacks.
    sides = jnp.stack([grid.depth, 1 - grid.depth]) + (score * (1e-4 / close))[:, None] + 1
    sides = jnp.where((score <= close)[:, None], _numbered(sides), jnp.inf)
    ends = _number_of(_least(sides))[..., 0]
    is_far = jnp.abs(grid.depth[ends] - grid.depth[picks[:, :1]]) > 0.15
    return jnp.concatenate([picks, jnp.where(is_far & (best < WORST / 2), ends, -1)], axis=1)


# XLA vectorises a minimum but not an argmin, so a value carries its place in its last 14 bits.
_PLACES = 2**14 - 1  # a grid has up to about 2**13 candidates


def _numbered(values: Array) -> Array:
    bits = jnp.maximum(values, 1e-300).view(int) & ~_PLACES
    return (bits | jnp.arange(values.shape[-1])).view(float)


def _number_of(values: Array) -> Array:
    return values.view(int) & _PLACES


def _least(values: Array) -> Array:
    """Positive numbers are in the order of their bits."""
    return values.view(int).min(-1, keepdims=True).view(float)
