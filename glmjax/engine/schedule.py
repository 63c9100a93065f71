"""Where and how the chunks of a job run."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

Result = TypeVar("Result")

N_THREADS = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
_THREADS = ThreadPoolExecutor(N_THREADS, "glmjax")
_local = threading.local()


def split(count: int, most: int, least: int = 1) -> list[slice]:
    """Equal slices of at most `most` items: enough for every core, if each gets `least`."""
    n_slices = -(-count // most)
    n_slices = max(n_slices, min(-(-n_slices // N_THREADS) * N_THREADS, count // least))
    ends = [count * i // n_slices for i in range(n_slices + 1)]
    return [slice(first, last) for first, last in zip(ends, ends[1:], strict=False)]


def run_here(work: Callable[[Any, Any], Result], shared: Any, job: Any) -> Result:
    """JAX's and NumPy's settings belong to a thread, so each job sets its own."""
    was_busy, _local.is_busy = getattr(_local, "is_busy", False), True
    try:
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return work(shared, job)
    finally:
        _local.is_busy = was_busy


@dataclass(frozen=True, eq=False)
class Schedule:
    progress: bool | None = None
    devices: Any = None
    executor: Any = None
    checkpoint: Any = None

    def map(
        self, work: Callable[[Any, Any], Result], shared: Any, jobs: Sequence[Any]
    ) -> Iterator[Result]:
        """`work(shared, job)` for each job, in order. Jobs within a job run on its thread."""
        if len(jobs) == 1 or getattr(_local, "is_busy", False):
            yield from (run_here(work, shared, job) for job in jobs)
            return
        pending: deque[Future[Result]] = deque()
        try:
            for job in jobs:
                pending.append(_THREADS.submit(run_here, work, shared, job))
                if len(pending) > 2 * N_THREADS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


LOCAL = Schedule(progress=False)
