"""Where and how the chunks of a job run."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import jax
import numpy as np

from .._types import NDArray
from ..compiling import Function, current_device
from ..forking import refuse_if_forked
from ..settings import own_settings
from . import remote
from .checkpoint import Checkpoint, read_folder
from .devices import Devices, read_devices, shard_tasks
from .progress import Progress, read_progress
from .threads import equal_slices, get_threads, shared_pool

type Work[Result] = Callable[[Any, Any], Result]  # of what all jobs share, and of one job

_LARGEST_BUNDLE = 16  # jobs; a worker that dies loses no more
_POLL = 0.2  # seconds between looks at the clock of the bar
_CHECKPOINT_WIDTH = 16  # stands for the number of workers, which may differ when a job resumes


class _Current(threading.local):
    """The job that this thread is running."""

    is_busy = False
    devices: Devices | None = None
    stop: threading.Event | None = None


_current = _Current()


def split(count: int, most: int, least: int = 1, width: int | None = None) -> list[slice]:
    """Equal slices of at most `most` items: enough for `width` workers, if each gets `least`."""
    width = 1 if _current.is_busy or count <= least else width or get_threads()
    n_slices = -(-count // most)
    return equal_slices(count, max(n_slices, min(-(-n_slices // width) * width, count // least)))


def run_here[Result](
    work: Work[Result],
    shared: object,
    job: object,
    devices: Devices | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """JAX's and NumPy's settings belong to a thread, so each job sets its own."""
    outer = _current.is_busy, _current.devices, _current.stop
    _current.is_busy, _current.devices, _current.stop = True, devices or outer[1], stop or outer[2]
    try:
        leave_if_stopped()
        placed = jax.default_device(devices[0]) if devices else nullcontext()
        with own_settings(), np.errstate(all="ignore"), placed:
            return work(shared, job)
    finally:
        _current.is_busy, _current.devices, _current.stop = outer


def _for_other_threads(devices: Devices | None) -> Devices | None:
    """`jax.default_device` belongs to a thread, so its choice is handed on."""
    is_chosen = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    return (current_device(),) if is_chosen and not devices else devices


def _run_all[Result](
    work: Work[Result], shared: object, jobs: list[object], **how: Any
) -> list[Result]:
    return [run_here(work, shared, job, **how) for job in jobs]


def launch(
    loop: Function, settings: Hashable, data: object, tasks: NDArray, n_tasks: NDArray
) -> Any:
    """Call a compiled loop over a table of tasks, on the devices of this thread's job."""
    refuse_if_forked()
    leave_if_stopped()
    if _current.devices is None or len(_current.devices) == 1:
        return loop(settings, data, tasks, n_tasks)
    return shard_tasks(loop, _current.devices, settings, data, tasks, n_tasks)


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do `work` on another thread, under the settings of this thread's job.

    The thread is not the pool's: that would put `work` behind the chunks that are waiting for it.
    """
    with ThreadPoolExecutor(1) as thread:
        devices = _for_other_threads(_current.devices)
        done = thread.submit(run_here, lambda *_: work(), None, None, devices)
        yield
        done.result()


def leave_if_stopped() -> None:
    """Ctrl-C reaches only the main thread, so the others look for it between steps."""
    if _current.stop is not None and _current.stop.is_set():
        raise CancelledError


@dataclass(frozen=True, eq=False)
class Schedule:
    """The user's keywords of the same names, checked."""

    progress: bool | None = None
    devices: Any = None
    executor: Any = None
    checkpoint: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "progress", read_progress(self.progress))
        object.__setattr__(self, "devices", read_devices(self.devices))
        object.__setattr__(self, "checkpoint", read_folder(self.checkpoint))
        remote.check_executor(self.executor)
        if self.devices is not None and remote.leaves_process(self.executor):
            raise ValueError(
                "devices: they belong to this process, and the executor's workers use their own; "
                "pass devices= or executor=, not both"
            )

    def next_call(
        self,
        progress: bool | None = None,
        devices: Any = None,
        executor: Any = None,
        checkpoint: Any = None,
    ) -> Schedule:
        """For later work on a fit, which inherits only `progress` and `devices`.

        The fit's executor may have closed since, and its folder holds another job.
        """
        if devices is None and executor is None:
            devices = self.devices
        progress = self.progress if progress is None else progress
        return Schedule(progress, devices, executor, checkpoint)

    @property
    def n_workers(self) -> int:
        return remote.n_workers(self.executor) or get_threads()

    def split(self, count: int, most: int, least: int = 1) -> list[slice]:
        """`split` for these workers. With a checkpoint the slices are the same on any machine."""
        width = self.n_workers if self.checkpoint is None else _CHECKPOINT_WIDTH
        return split(count, most, least, width)

    def map[Result](
        self,
        work: Work[Result],
        shared: object,
        jobs: Sequence[object],
        name: str = "fit",
    ) -> Iterator[Result]:
        """`work(shared, job)` for each job, in order. Jobs within a job run on its thread.

        `name` labels the bar and the checkpoint's files. A folder holds one job of each name.
        """
        if self is not LOCAL:  # which also shares out work in NumPy
            refuse_if_forked()
        is_plain = self.executor is None and self.checkpoint is None and not self.progress
        if _current.is_busy or (len(jobs) == 1 and is_plain):
            return (run_here(work, shared, job, self.devices) for job in jobs)
        saved = None
        if self.checkpoint is not None:
            saved = Checkpoint(self.checkpoint, name, (work, shared, list(jobs)))
        return self._run(work, shared, jobs, saved, Progress(self.progress, name, len(jobs)))

    def _workers[Result](self, work: Work[Result], shared: object) -> remote.Workers:
        if remote.leaves_process(self.executor):
            return remote.workers(self.executor, partial(_run_all, work, shared), self.n_workers)
        stop = threading.Event()
        run = partial(_run_all, work, shared, devices=_for_other_threads(self.devices), stop=stop)
        pool = shared_pool() if self.executor is None else self.executor
        return remote.Workers(partial(pool.submit, run), 2 * self.n_workers + 1, stop.set)

    def _bundles(self, n_jobs: int) -> list[range]:
        """Reaching another process costs milliseconds, so plentiful jobs travel together."""
        size = 1
        if remote.leaves_process(self.executor):
            size = min(max(n_jobs // (4 * self.n_workers), 1), _LARGEST_BUNDLE)
        return [range(n_jobs)[first : first + size] for first in range(0, n_jobs, size)]

    def _run[Result](
        self,
        work: Work[Result],
        shared: object,
        jobs: Sequence[object],
        saved: Checkpoint | None,
        bar: Progress,
    ) -> Iterator[Result]:
        """Results are saved as they finish, and handed on in order."""
        running: dict[tuple[int, ...], Future[list[Result]]] = {}
        results: dict[int, Result] = {}
        finished: SimpleQueue[tuple[int, ...]] = SimpleQueue()

        def start(indices: tuple[int, ...], **how: bool) -> None:
            running[indices] = workers.submit([jobs[index] for index in indices], **how)
            running[indices].add_done_callback(lambda _: finished.put(indices))

        def load_or_start(bundle: range) -> None:
            for index in bundle:
                if saved is not None and (result := saved.load(index)) is not None:
                    results[index] = result
                    bar.advance(1)
            if indices := tuple(index for index in bundle if index not in results):
                start(indices)

        def collect() -> None:
            try:
                indices = finished.get(timeout=_POLL)
            except Empty:
                return bar.advance(0)
            try:
                results.update(zip(indices, running.pop(indices).result(), strict=True))
            except remote.MissingData:
                return start(indices, with_data=True)
            if saved is not None:
                for index in indices:
                    saved.save(index, results[index])
            bar.advance(len(indices))

        bundles, workers = self._bundles(len(jobs)), self._workers(work, shared)
        waiting = iter(bundles)
        try:
            for bundle in islice(waiting, workers.window):
                load_or_start(bundle)
            for bundle in bundles:
                while not all(index in results for index in bundle):
                    collect()
                load_or_start(next(waiting, range(0)))
                yield from map(results.pop, bundle)
        finally:
            bar.close()
            workers.release()
            if running:
                workers.cancel(list(running.values()))


LOCAL = Schedule(progress=False)
