"""Chunks on a Dask cluster or a `concurrent.futures` executor, which does the scheduling.

What all chunks share travels as one parcel, which a worker fetches and opens once.
"""

import hashlib
import sys
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from ..forking import SPAWN_INSTEAD, refuse_if_forked
from .serialisation import pack, unpack

Run = Callable[[list[object]], list[Any]]  # the results of a bundle of jobs

_DASK_WINDOW = 4096  # wide, since an adaptive cluster grows with the work that it can see
_MOST_OPENED = 2  # each holds a job's data; two let a pair of jobs take turns

_opened: dict[str, Run] = {}  # on a worker: the latest parcels
_opening = threading.Lock()


def _cancel_each(futures: list[Future]) -> None:
    for future in futures:
        future.cancel()


class Workers(NamedTuple):
    submit: Callable[..., Future]  # takes a bundle of jobs
    window: int  # how many bundles may be under way or waiting to be handed on
    release: Callable[[], None]
    cancel: Callable[[list[Future]], None] = _cancel_each


class MissingData(Exception):
    """The worker cannot reach the parcel, so its jobs must be sent again with a copy."""


def _is_dask(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def leaves_process(executor: object) -> bool:
    return executor is not None and not isinstance(executor, ThreadPoolExecutor)


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor) and not _is_dask(executor):
        raise ValueError(
            "executor: expected a dask.distributed.Client or a concurrent.futures executor, "
            f"got {executor!r}"
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(f"executor: JAX hangs in a forked process; {SPAWN_INSTEAD}")


def n_workers(executor: Any) -> int:
    """How many chunks can run at once; 0 where that is not known."""
    if _is_dask(executor):
        return sum(executor.nthreads().values())
    return getattr(executor, "_max_workers", 0)


def workers(executor: Any, run: Run, count: int) -> Workers:
    """Have `count` workers in other processes call `run(jobs)`."""
    parcel = pack(run)
    key = hashlib.sha256(parcel).hexdigest()
    if _is_dask(executor):
        # A task, unlike scattered data, outlives the workers that hold it and can wait for some.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            held = executor.submit(bytes, parcel, key=f"glmjax_data-{uuid.uuid4().hex}")

        def submit_to_dask(jobs: list[object]) -> Future:
            name = f"glmjax_chunk-{uuid.uuid4().hex}"
            return executor.submit(_run_jobs, key, held, pack(jobs), key=name)

        return Workers(submit_to_dask, _DASK_WINDOW, held.release, executor.cancel)

    # An executor cannot address its workers one by one, so they fetch the parcel from a file.
    folder = tempfile.TemporaryDirectory(prefix="glmjax-", ignore_cleanup_errors=True)
    path = Path(folder.name, "parcel")
    path.write_bytes(parcel)

    def submit(jobs: list[object], with_data: bool = False) -> Future:
        return executor.submit(_run_jobs, key, path.read_bytes() if with_data else path, pack(jobs))

    return Workers(submit, 4 * count, folder.cleanup)


def _run_jobs(key: str, parcel: bytes | Path, jobs: bytes) -> list[Any]:
    refuse_if_forked()
    with _opening:
        if key not in _opened:
            if len(_opened) >= _MOST_OPENED:
                del _opened[next(iter(_opened))]
            _opened[key] = unpack(_read(parcel, key) if isinstance(parcel, Path) else parcel)
        run = _opened[key]
    return run(unpack(jobs))


def _read(path: Path, key: str) -> bytes:
    """On another machine the path may hold nothing, or somebody else's file."""
    try:
        parcel = path.read_bytes()
    except OSError:
        raise MissingData from None
    if hashlib.sha256(parcel).hexdigest() != key:
        raise MissingData
    return parcel
