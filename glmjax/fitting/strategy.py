"""Which objective a problem takes, and in how many lanes, members and rows at a time."""

from functools import cache
from typing import NamedTuple

import jax

from ..compiling import current_device
from ..core.objectives import Firth, Objective
from ..core.posterior import Posterior
from ..problem.arrays import padded_size, power_of_two
from ..problem.problem import Problem
from ..runtime.schedule import Schedule

# These follow a core's caches and a card's memory. They change a fit's time, not its result.
_CHUNK_ROWS, _CHUNK_MATRICES = (
    2**18,
    2**17,
)  # the values of a chunk's responses, and of its matrices
_MOST_MEMBERS, _MOST_LANES = 1024, 64
_JACOBIAN_VALUES = 2**14  # lanes x rows x parameters of a curve, which stay in the cache
_WORTH_WIDE_PASSES = 2**19  # rows x parameters², from which all members share each pass
_WIDE_BYTES, _WIDE_MATRICES = 2**28, 2**21  # the most that such a chunk holds
_MOST_BREADTH = 64  # that of 80 GB, the most that has been measured
_MOST_GROWTH = 16  # of a chunk; a larger one costs the host more than it saves the device
_PASS_VALUES = 2**18  # lanes x rows x parameters for each unit of breadth, at about 70 bytes each


class Sizes(NamedTuple):
    lanes: int
    members: int  # the most that a chunk holds
    tasks: int  # the most that one call takes


@cache
def _memory_of(device: jax.Device) -> int:
    return 0 if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit", 0)


def _device_bytes() -> int:
    """The memory of the accelerator in use; 0 on a CPU."""
    return _memory_of(current_device())


def breadth() -> int:
    """How many times more than suits a CPU core may be done at once."""
    return min(power_of_two(_device_bytes() // (2 * _WIDE_BYTES)), _MOST_BREADTH)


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
    fitting = min(_CHUNK_ROWS // n_rows, _CHUNK_MATRICES // size**2)
    room = widened(power_of_two(min(fitting, _MOST_MEMBERS)), count, wide)
    all_lanes = min(power_of_two(_rows_at_once(problem, wide) // n_rows), room)
    is_dense = problem.firth or problem.prior is not None
    if is_dense or not predictor.is_linear:  # a search has more tasks than members
        if wide > 1:
            return Sizes(all_lanes, room, 2 * room)
        lanes = power_of_two(min(_JACOBIAN_VALUES // (n_rows * size), _MOST_LANES))
        return Sizes(lanes, max(room, fitting), max(2 * room, lanes))
    if count == 1:
        return Sizes(1, 1, 1)
    if n_rows * size**2 < _WORTH_WIDE_PASSES:
        lanes = 16 if size <= 16 else 4  # an idle lane of a wide system is dear
        return Sizes(all_lanes if wide > 1 else min(lanes, room), max(room, 2), max(room, 2))
    # A pass over the shared columns costs much the same for many lanes as for a few.
    member_bytes = n_rows * (16 + predictor.own_bytes)  # with a response and a weight
    most = min(_WIDE_BYTES // member_bytes, _WIDE_MATRICES // size**2, _MOST_LANES)
    needed = 2 if count == 2 else padded_size(count)
    lanes = min(power_of_two(most) * max(wide // _MOST_GROWTH, 1), needed)
    return Sizes(lanes, lanes, lanes)


def choose_objective(problem: Problem, lanes: int, exact_hessian: bool = False) -> Objective:
    predictor, wide = problem.predictor, breadth()
    if problem.firth:
        return Firth(problem.likelihood, predictor.function)
    if problem.prior is not None:
        has_curvature = not predictor.is_linear
        return Posterior(problem.likelihood, predictor.function, has_curvature, problem.prior)
    least_block = power_of_two(_rows_at_once(problem, wide) // lanes) if wide > 1 else 0
    return predictor.objective(problem.likelihood, lanes, least_block, exact_hessian)
