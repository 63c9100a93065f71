"""Copies and checks of large inputs, shared among the cores."""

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
    step = max(_LEAST_ROWS, _PIECE * n_rows // max(n_values, 1))
    pieces = [slice(row, row + step) for row in range(0, n_rows, step)]
    n_threads = min(N_THREADS, len(pieces) // _LEAST_PIECES)
    if n_threads < 2:
        return [work(piece) for piece in pieces]

    def share(thread: int) -> list[Result]:
        first, last = (len(pieces) * i // n_threads for i in (thread, thread + 1))
        return [work(piece) for piece in pieces[first:last]]

    with ThreadPoolExecutor(n_threads, "glmjax") as pool:
        return [result for part in pool.map(share, range(n_threads)) for result in part]
