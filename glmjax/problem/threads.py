"""Work on one long array, shared among the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

N_THREADS = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
_PIECE = 2**17  # values, which stay in the cache
_LEAST_ROWS = 256  # in a piece, so that a transposed copy writes long runs
_LEAST_PIECES = 4  # that are worth a thread


def over_pieces(work: Callable[[slice], Result], n_rows: int, n_values: int) -> list[Result]:
    """`work` on each of some slices that cover the rows of an array of `n_values`."""
    if n_values <= _PIECE:
        return [work(slice(n_rows))]
    step = max(_LEAST_ROWS, _PIECE * n_rows // max(n_values, 1))
    pieces = [slice(row, row + step) for row in range(0, n_rows, step)]
    parts = over_shares(
        lambda share: [work(piece) for piece in pieces[share]],
        len(pieces),
        len(pieces) // _LEAST_PIECES,
    )
    return [result for part in parts for result in part]


def over_shares(work: Callable[[slice], Result], count: int, most: int) -> list[Result]:
    """`work` on equal shares of `count` items, one for each core but `most` at most."""
    n_shares = min(N_THREADS, most)
    if n_shares < 2:
        return [work(slice(0, count))]
    shares = [slice(count * i // n_shares, count * (i + 1) // n_shares) for i in range(n_shares)]
    with ThreadPoolExecutor(n_shares, "glmjax") as pool:
        return list(pool.map(work, shares))
