"""A function of single rows, run over any number of them by one of three compiled programs."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from .._types import Array, NDArray
from ..compiling import compiled
from ..core.likelihood import Likelihood, Rows
from ..problem.arrays import aligned_zeros
from ..settings import own_settings

Tile = tuple[slice, slice]  # some members, and some of their rows

WHOLE = (slice(None), slice(None))

_BLOCKS = (2**9, 2**12, 2**15)


def in_numpy(
    function: Callable[..., Any],
    likelihood: Likelihood,
    rows: Rows,
    auxiliary: NDArray,
    eta: NDArray,
) -> Any:
    """`over_rows` with nothing compiled, for a function that NumPy can broadcast."""
    rows = Rows._make(None if array is None else np.asarray(array, float) for array in rows)
    with np.errstate(all="ignore"):
        return function(likelihood, rows, auxiliary.T[:, :, None], eta.swapaxes(0, 1))


def over_rows(
    function: Callable[..., Any],
    likelihood: Likelihood,
    rows: Rows,
    auxiliary: NDArray,
    eta: NDArray,
) -> Any:
    """`function(likelihood, rows, auxiliary, eta)` for every member and row.

    It gets flat rows, with `auxiliary` and `eta` as (count, rows), and returns arrays with rows
    last. They come back as (members, rows, ...).
    """
    size, whole = (len(eta), eta.shape[2]), None
    for tile, values in over_tiles(function, likelihood, rows, auxiliary, eta):
        parts, tree = jax.tree.flatten(values)
        whole = whole or [np.empty((*size, *part.shape[2:]), part.dtype) for part in parts]
        for target, part in zip(whole, parts, strict=True):
            target[tile] = part
    return jax.tree.unflatten(tree, whole or [])


def over_tiles(
    function: Callable[..., Any],
    likelihood: Likelihood,
    rows: Rows,
    auxiliary: NDArray,
    eta: NDArray,
) -> Iterator[tuple[Tile, Any]]:
    """`over_rows` in pieces that stay in the cache. Each holds until the next is asked for."""
    n_members, _, n_rows = eta.shape
    size = next((size for size in _BLOCKS if n_members * n_rows <= 2 * size), _BLOCKS[-1])
    sources, form = jax.tree.flatten((rows, auxiliary.T[:, :, None], eta.swapaxes(0, 1)))
    blocks = [aligned_zeros((*a.shape[:-2], size)) for a in sources]
    for tile, shape in _tiles(n_members, n_rows, size):
        for block, source in zip(blocks, sources, strict=True):
            if source.size:
                _folded(block, shape)[...] = on_tile(source, tile)
        with own_settings():
            values = _compiled(function, likelihood, *jax.tree.unflatten(form, blocks))
        flat, tree = jax.tree.flatten(values)
        yield tile, jax.tree.unflatten(tree, [_members_first(array, shape) for array in flat])


def on_tile(array: NDArray, tile: Tile) -> NDArray:
    """That part of an array whose last axes are (members or 1, rows or 1)."""
    members, rows = tile if array.shape[-2] > 1 else (slice(None), tile[1])
    return array[..., members, rows if array.shape[-1] > 1 else slice(None)]


def _tiles(n_members: int, n_rows: int, size: int) -> Iterator[tuple[Tile, tuple[int, int]]]:
    """Cut along the longer axis, so that the tiles fill their blocks."""
    short = min(max(min(n_members, n_rows), 1), size)
    height, width = (short, size // short) if n_members < n_rows else (size // short, short)
    for top in range(0, max(n_members, 1), height):
        for left in range(0, max(n_rows, 1), width):
            tile = slice(top, top + height), slice(left, left + width)
            yield tile, (min(height, n_members - top), min(width, n_rows - left))


def _folded(block: NDArray, shape: tuple[int, int]) -> NDArray:
    """A view of the start of a flat block as (..., members, rows)."""
    return block[..., : shape[0] * shape[1]].reshape(*block.shape[:-1], *shape)


def _members_first(block: Array, shape: tuple[int, int]) -> NDArray:
    return _folded(np.asarray(block), shape).transpose(-2, -1, *range(block.ndim - 1))


@compiled(2)
def _compiled(function: Callable[..., Any], likelihood: Likelihood, *arguments: Any) -> Any:
    return function(likelihood, *arguments)
