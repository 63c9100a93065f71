"""Members times replicates as one stream of jobs, with draws that do not depend on the jobs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from .._types import NDArray
from ..fitting.strategy import chunk_breadth
from ..problem.problem import Problem
from ..runtime.schedule import Schedule

_JOB_VALUES = 2**21  # the numbers that a job's data or covariances may hold
_JOB_REPLICATES = 2**13  # larger jobs are no faster, and share out badly
_FEWEST_SHARING, _FEWEST_OWN = 16, 2  # in a job; members that share x gain most from a batch
_MOST_JOB_BREADTH = 2  # such a job fills an accelerator's largest chunk
_BLOCK_VALUES, _BLOCK_REPLICATES = 2**17, 256  # changing these changes what a seed draws


class Stream(IntEnum):
    """What random numbers are for, so that one seed never serves two purposes."""

    RESPONSES = 0
    ROWS = 1
    SIMULATION = 2
    JITTER = 3


def generator(seed: int, stream: Stream, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *key)))


class Job(NamedTuple):
    """Replicates `first` to `last` of some members. Each block has a generator of its own."""

    members: NDArray
    first: int
    last: int
    block: int

    @property
    def n(self) -> int:
        return self.last - self.first

    def draw(self, sample: Callable[[np.random.Generator, int], NDArray], seed: int) -> NDArray:
        """`sample(rng, count)` for every block, the same for all members."""
        return np.concatenate([sample(rng, count) for rng, count in self.blocks(seed)])

    def blocks(
        self, seed: int, member: int | None = None
    ) -> Iterator[tuple[np.random.Generator, int]]:
        for first in range(self.first, self.last, self.block):
            rng = (
                generator(seed, Stream.ROWS, first)
                if member is None
                else generator(seed, Stream.RESPONSES, member, first)
            )
            yield rng, min(self.block, self.last - first)

    def repeated(self, part: Problem, **observations: NDArray) -> Problem:
        """`part`, which holds this job's members, once for each replicate."""
        stubs = dict.fromkeys(observations, np.empty((part.n_members, 0)))  # not worth repeating
        part = replace(part, observations=replace(part.observations, **stubs))
        batch = part.take(np.repeat(np.arange(len(self.members)), self.n))
        return replace(batch, observations=replace(batch.observations, **observations))


def members_per_job(problem: Problem, n_rows: int) -> int:
    width = 1 + problem.predictor.own_width
    values = max(n_rows * width, problem.parameters.size**2)
    return int(
        np.clip(
            _JOB_VALUES // values, _FEWEST_SHARING if width == 1 else _FEWEST_OWN, _JOB_REPLICATES
        )
    )


class Replicable(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def is_pooled(self) -> bool:
        """Whether a replicate is drawn with its equal rows merged."""


def run_replicates[Shared: Replicable](
    work: Callable[[Shared, Job], tuple[NDArray, ...]],
    shared: Shared,
    results: tuple[NDArray, ...],
    members: NDArray,
    schedule: Schedule,
    name: str,
) -> None:
    """Fill `results`, which are (members, replicates, ...), from `work(shared, job)`."""
    if not len(members):
        return
    n, problem = results[0].shape[1], shared.problem
    n_rows = pooled(problem.take(members[:1])).n_rows if shared.is_pooled else problem.n_rows
    usual, wide = members_per_job(problem, n_rows), chunk_breadth(schedule)
    most = usual * min(wide, _MOST_JOB_BREADTH)
    block = int(np.clip(_BLOCK_VALUES // n_rows, 1, _BLOCK_REPLICATES))
    least = block if wide == 1 else max(usual, block)  # jobs take turns on an accelerator
    ranges = [(0, n)]
    if n > most or len(members) == 1:
        parts = schedule.split(-(-n // block), max(most // block, 1), least // block)
        ranges = [(part.start * block, min(part.stop * block, n)) for part in parts]
    groups = schedule.split(len(members), max(most // n, 1), max(least // n, 1))
    jobs = [Job(members[group], *ends, block) for group in groups for ends in ranges]
    for job, arrays in zip(jobs, schedule.map(work, shared, jobs, name), strict=True):
        for result, array in zip(results, arrays, strict=True):
            result[job.members, job.first : job.last] = array.reshape(-1, job.n, *array.shape[1:])


def pooled(problem: Problem) -> Problem:
    """With equal rows merged where that keeps the estimates and differences of deviance."""
    return problem.pooled() if problem.can_pool else problem


def occurrences(count: NDArray) -> tuple[NDArray, NDArray]:
    """The rows of the table that (members or 1, rows) counts stand for, and which members have."""
    if (count != np.round(count)).any():
        raise ValueError("freq: this needs the expanded table, so freq must be whole numbers")
    most = count.max(0).astype(int)
    rows = np.repeat(np.arange(len(most)), most)
    return rows, np.arange(len(rows)) - (np.cumsum(most) - most)[rows] < count[:, rows]


def expanded(problem: Problem) -> tuple[Problem, NDArray]:
    """With each row written out `freq` times; and the row that each new one came from."""
    observations = problem.observations
    if observations.freq is None:
        return problem, np.arange(problem.n_rows)
    rows, is_present = occurrences(np.nan_to_num(np.maximum(observations.freq, 0), posinf=0))
    table = problem.take_rows(rows)
    where = is_present if observations.where is None else is_present & observations.where[:, rows]
    return replace(table, observations=replace(table.observations, freq=None, where=where)), rows
