"""A function of single rows, run over any number of them by one of two compiled programs."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._types import Array, NDArray
from ..compiling import compiled
from ..problem.arrays import pad
from ..problem.problem import Rows
from .terms import Noise

_BLOCKS = (2**11, 2**15)


def over_rows(
    function: Callable[..., Any], noise: Noise, rows: Rows, shapes: NDArray, eta: NDArray
) -> Any:
    """`function(noise, rows, shapes, eta)` for every member and row, compiled for any size.

    It gets flat rows, with `shapes` and `eta` as (count, rows), and returns arrays with rows last.
    """
    n_members, _, n_rows = eta.shape

    def flat(array: NDArray) -> NDArray:
        return np.broadcast_to(array, (n_members, n_rows)).reshape(-1)

    def flat_channels(array: NDArray) -> NDArray:
        full = np.broadcast_to(array, (n_members, array.shape[1], n_rows))
        return full.swapaxes(0, 1).reshape(array.shape[1], n_members * n_rows)

    total = n_members * n_rows
    size = _BLOCKS[total > 8 * _BLOCKS[0]]
    arguments = (jax.tree.map(flat, rows), flat_channels(shapes[:, :, None]), flat_channels(eta))

    def block(first: int) -> Any:
        cut = jax.tree.map(
            lambda a: pad(a[..., first : first + size], *a.shape[:-1], size), arguments
        )
        return _compiled(function, noise, *cut)

    def gathered(*pieces: Array) -> NDArray:
        whole = np.concatenate(pieces, axis=-1)[..., :total]
        return np.moveaxis(whole.reshape(*whole.shape[:-1], n_members, n_rows), (-2, -1), (0, 1))

    with jax.enable_x64(True):
        return jax.tree.map(gathered, *[block(first) for first in range(0, max(total, 1), size)])


@compiled(2)
def _compiled(function: Callable[..., Any], noise: Noise, *arguments: Any) -> Any:
    return function(noise, *arguments)
