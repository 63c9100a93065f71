"""Which objective a problem takes, and in how many lanes, members and rows at a time."""

from functools import cache
from typing import Any, NamedTuple

import jax

from ..compiling import current_device
from ..core.blocked import Blocked
from ..core.likelihood import Likelihood
from ..core.objectives import Dense, Firth, Objective, Unrolled
from ..families.exponential import Gaussian
from ..problem.arrays import padded_size
from ..problem.curve import Curve
from ..problem.design import Design
from ..problem.problem import Problem
from ..runtime.schedule import Schedule

_MOST_UNROLLED = 8  # parameters
_MOST_CURVED = 40  # beyond this many parameters second derivatives cost more than they save
_WORTH_STEERING = 2**20  # lanes x rows x parameters
_WORTH_WIDE_PASSES = 2**19  # rows x parameters²
_WORTH_ALL_CORES = 2**30  # rows x parameters²
_CHUNK_BYTES = 2**28
_MOST_BREADTH = 64  # that of 80 GB, the most that has been measured
_MOST_GROWTH = 16  # of a chunk; a larger one costs the host more than it saves the device
_PASS_VALUES = 2**18  # lanes x rows x parameters for each unit of breadth, at about 70 bytes each


class Sizes(NamedTuple):
    lanes: int
    members: int  # the most that a chunk holds
    tasks: int  # the most that one call takes


def power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


@cache
def _memory_of(device: Any) -> int:
    return 0 if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit", 0)


def _device_bytes() -> int:
    """The memory of the accelerator in use; 0 on a CPU."""
    return _memory_of(current_device())


def breadth() -> int:
    """How many times more than suits a CPU core may be done at once."""
    return min(power_of_two(_device_bytes() // (2 * _CHUNK_BYTES)), _MOST_BREADTH)


def chunk_breadth(schedule: Schedule) -> int:
    """`breadth` for cutting up a job. A checkpoint's chunks must be the same on any device."""
    if schedule.checkpoint is not None:
        return 1
    if schedule.devices is None:
        return breadth()
    with jax.default_device(schedule.devices[0]):
        return breadth()


def widened(usual: int, needed: int, wide: int) -> int:
    """A CPU core's size, grown up to `wide` times as far as `needed`.

    It grows fourfold, since each size is a program to compile.
    """
    size, most = usual, min(wide, _MOST_GROWTH) * usual
    while size < min(needed, most):
        size *= 4
    return min(size, most)


def _rows_at_once(problem: Problem, wide: int) -> int:
    """Over all lanes: as many as leave room on an accelerator for a chunk from every thread."""
    channels = problem.n_auxiliary + problem.family.n_predictors
    return wide * _PASS_VALUES // max(problem.parameters.size, channels**2 // 2, 1)


def sizes(problem: Problem, n_rows: int | None = None, wide: int | None = None) -> Sizes:
    """Sizes that depend little on the batch, so that the next batch reuses the program."""
    predictor, size, count = problem.predictor, problem.parameters.size, problem.n_members
    n_rows, wide = padded_size(n_rows or problem.n_rows), wide or breadth()
    usual = power_of_two(min(2**18 // n_rows, 2**17 // size**2, 1024))
    room = widened(usual, count, wide)
    all_lanes = min(power_of_two(_rows_at_once(problem, wide) // n_rows), room)
    if isinstance(predictor, Curve) or problem.firth:
        if wide > 1:
            return Sizes(all_lanes, room, 2 * room)
        lanes = power_of_two(min(2**14 // (n_rows * size), 64))
        members = max(room, min(2**18 // n_rows, 2**17 // size**2))
        return Sizes(lanes, members, max(2 * room, lanes))
    if count == 1:
        return Sizes(1, 1, 1)
    if n_rows * size**2 < _WORTH_WIDE_PASSES:
        lanes = 16 if size <= 16 else 4  # an idle lane of a wide system is dear
        return Sizes(all_lanes if wide > 1 else min(lanes, room), max(room, 2), max(room, 2))
    # A pass over the shared columns costs much the same for many lanes as for a few.
    row_bytes = 16 + (0 if predictor.own is None else predictor.own[0, :, 0].nbytes)
    most = min(_CHUNK_BYTES // (n_rows * row_bytes), 2**21 // size**2, 64)
    needed = 2 if count == 2 else padded_size(count)
    lanes = min(power_of_two(most) * max(wide // 16, 1), needed)
    return Sizes(lanes, lanes, lanes)


def is_worth_steering(problem: Problem, lanes: int) -> bool:
    """Whether cheap passes save enough to pay for a program of their own."""
    is_quadratic = isinstance(problem.family, Gaussian) and problem.link.name == "identity"
    if problem.max_steps < 50 or (is_quadratic and problem.penalty is None):
        return False
    return lanes * padded_size(problem.n_rows) * problem.parameters.size >= _WORTH_STEERING


def choose_objective(problem: Problem, lanes: int, exact_hessian: bool = False) -> Objective:
    likelihood, predictor = Likelihood(problem.family, problem.link), problem.predictor
    if problem.firth:
        return Firth(likelihood, predictor.function if isinstance(predictor, Curve) else None)
    size = problem.parameters.size
    if isinstance(predictor, Design):
        return _blocked(likelihood, problem, predictor, lanes)
    if (
        size <= _MOST_UNROLLED
        and predictor.n_predictors == 1
        and not any(predictor.function.shapes)
    ):
        return Unrolled(likelihood, predictor.function)
    return Dense(likelihood, predictor.function, exact_hessian or size <= _MOST_CURVED)


def _blocked(likelihood: Likelihood, problem: Problem, design: Design, lanes: int) -> Blocked:
    (n_rows, width), size = design.padded.shape, problem.parameters.size
    pairs_columns = lanes * design.n_predictors**2 >= max(4, width / 4) and width <= 100
    # Small blocks stay in the cache, and XLA then leaves their products on this thread.
    most = min(2**13 // lanes if lanes > 16 else 2**14 // lanes, 2**13 // size)
    largest = max(power_of_two(most), 128)
    if (wide := breadth()) > 1:
        largest = max(largest, power_of_two(_rows_at_once(problem, wide) // lanes))
    if lanes == 1 and n_rows * size**2 > _WORTH_ALL_CORES:  # a lone fit has cores to spare
        largest = max(largest, 8192)
    block = n_rows if n_rows <= 2 * largest else min(largest, n_rows & -n_rows)
    return Blocked(likelihood, block, pairs_columns)
