"""The one pool of threads, its size, and work on a long array shared among its threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from numbers import Integral

from .limits import count_in, usable_cores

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


def shared_pool() -> ThreadPoolExecutor:
    return _pool(get_threads())


@lru_cache(maxsize=1)
def _pool(n_threads: int) -> ThreadPoolExecutor:
    """The threads of a pool that is replaced end once their jobs are done."""
    return ThreadPoolExecutor(n_threads, "glmjax")


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def equal_slices(count: int, n_slices: int) -> list[slice]:
    ends = [count * i // n_slices for i in range(n_slices + 1)]
    return [slice(first, last) for first, last in pairwise(ends)]


def over_pieces[Result](
    work: Callable[[slice], Result], n_rows: int, n_values: int
) -> list[Result]:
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


def over_shares[Result](work: Callable[[slice], Result], count: int, most: int) -> list[Result]:
    """`work` on equal shares of `count` items, one for each thread but `most` at most.

    The caller takes back each share that no thread has begun. It waits only for work that is
    under way, so it may itself be a thread of the pool.
    """
    n_shares = min(get_threads(), most) if most > 1 else 1
    own, *others = equal_slices(count, n_shares)
    futures = [shared_pool().submit(work, share) for share in others]
    results = [work(own)]
    for share, future in zip(others, futures, strict=True):
        results.append(work(share) if future.cancel() else future.result())
    return results
