"""How many threads glmjax uses, and work on one long array shared among them."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from numbers import Integral
from typing import TypeVar

from .limits import count_in, usable_cores

Result = TypeVar("Result")

_PIECE = 2**17  # values, which stay in the cache
_LEAST_ROWS = 256  # in a piece, so that a transposed copy writes long runs
_LEAST_PIECES = 4  # that are worth a thread

_chosen: int | None = None


def set_threads(n: int | None) -> None:
    """Run later work in this process on `n` threads. `None` restores the default.

    The default is `GLMJAX_NUM_THREADS` if that is set. Otherwise it is the number of cores that
    the process's affinity, cgroup and SLURM job allow, and `OMP_NUM_THREADS` at most.
    """
    global _chosen
    if n is not None and (isinstance(n, bool) or not isinstance(n, Integral) or n < 1):
        raise ValueError(f"n: expected a number of threads, 1 or more, or None, got {n!r}")
    _chosen = None if n is None else int(n)


def get_threads() -> int:
    """The number of threads on which work runs; see `set_threads`."""
    if _chosen is not None:
        return _chosen
    if text := os.environ.get("GLMJAX_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"GLMJAX_NUM_THREADS: expected a number, 1 or more, got {text!r}")
        return int(text)
    cores = usable_cores()
    return min(cores, count_in("OMP_NUM_THREADS") or cores)


@lru_cache(maxsize=1)
def shared_pool(n_threads: int) -> ThreadPoolExecutor:
    """The threads of a pool that is replaced end once their jobs are done."""
    return ThreadPoolExecutor(n_threads, "glmjax")


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=shared_pool.cache_clear)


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
    """`work` on equal shares of `count` items, one for each thread but `most` at most."""
    n_shares = min(get_threads(), most) if most > 1 else 1
    if n_shares < 2:
        return [work(slice(0, count))]
    shares = [slice(count * i // n_shares, count * (i + 1) // n_shares) for i in range(n_shares)]
    with ThreadPoolExecutor(n_shares, "glmjax") as pool:
        return list(pool.map(work, shares))
