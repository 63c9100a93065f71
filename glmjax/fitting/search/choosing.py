"""Which of a grid's candidates are worth polishing, chosen for blocks of members on the device."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..._types import Array, NDArray
from ...compiling import ONE_THREAD, QUICK_COMPILING, WIDE_VECTORS, compiled
from .projection import WORST, least_squares

_DOUBT = 0.1  # of the best score: how far a minimum's promise may be off
_SAME = 1e-10  # relative difference of two scores, below which they are one curve's
_TILT = 2**-50  # a few roundings for each candidate, so that a plateau has one minimum
_LONG_VALLEY = 0.15  # of an axis; a nearer end polishes to the best candidate's optimum
_TIE_BREAK = 1e-4  # the score's weight beside the place along a valley, less than a grid's step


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
        # A branch makes XLA store the scores, and not work them out again for each use.
        picks = jax.lax.cond(
            first < n_blocks * choice.block,
            partial(_picks, choice, grid, margin),
            lambda _: jnp.zeros((choice.block, n_picks), int),
            score * (1 + _TILT * jnp.arange(score.shape[1], dtype=float)),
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
    best = score.min(1, keepdims=True)
    close = margin[:, :1] * best + margin[:, 1:]
    is_worthy = (score <= reduce(jnp.minimum, around)) & (promise <= close + _DOUBT * best)
    minima = jnp.where(is_worthy & (score < WORST / 2), score, jnp.inf)

    def next_best(last: Array, _: None) -> tuple[Array, Array]:
        """Equal scores are taken for the same curve."""
        following = jnp.where(minima > last * (1 + _SAME), minima, jnp.inf).min(1, keepdims=True)
        return following, jnp.where(last[:, 0] < jnp.inf, _place_of(last, score), -1)

    picks = jax.lax.scan(next_best, best, length=choice.n_minima)[1].T
    if grid.depth is None:
        return picks
    # Along a flat valley the true loss may have minima that the quadratic one lacks.
    sides = jnp.stack([grid.depth, 1 - grid.depth]) + (score * (_TIE_BREAK / close))[:, None]
    sides = jnp.where((score <= close)[:, None], sides, jnp.inf)
    ends = _place_of(sides.min(2, keepdims=True), sides)
    is_far = jnp.abs(grid.depth[ends] - grid.depth[picks[:, :1]]) > _LONG_VALLEY
    return jnp.concatenate([picks, jnp.where(is_far & (best < WORST / 2), ends, -1)], axis=1)


def _place_of(value: Array, values: Array) -> Array:
    """The first on the last axis. XLA vectorises a minimum, but not an argmin."""
    places = jnp.arange(values.shape[-1], dtype=jnp.int32)
    return jnp.where(values == value, places, len(places) - 1).min(-1).astype(int)
