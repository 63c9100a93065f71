"""A start so near a large linear fit's optimum that one or two exact passes end it.

The loop takes `Subsampled` steps, first on a sample of the rows and then on all of them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..core.blocked import Blocked
from ..core.subsampled import CHEAP, Subsampled
from ..families.exponential import Gaussian
from .solver import Run, Solver, is_stationary
from .strategy import breadth

_WORTH_WARMING = 2**20  # lanes x rows x parameters, from which it pays for a program of its own
_COARSE, _FINE = 150, 4000  # rows for each parameter, whose information is within 10% and 2%
_READING = 8  # lanes that cost as much as reading the rows does
_LARGEST_BLOCK = 512  # rows; short blocks make a fairer sample
_MOST_STRIDE = 32
_MOST_PASSES = 20
_LEAST_STEPS = 50  # a user who allows fewer is counting them


class WarmStart(NamedTuple):
    theta: NDArray
    steps: NDArray
    peak: NDArray  # the most information about each parameter that the path met


def is_worth_warming(solver: Solver) -> bool:
    problem = solver.problem
    is_quadratic = isinstance(problem.family, Gaussian) and problem.link.name == "identity"
    if problem.max_steps < _LEAST_STEPS or (is_quadratic and problem.penalty is None):
        return False
    work = solver.sizes.lanes * problem.predictor.padded_rows * problem.parameters.size
    return work >= _WORTH_WARMING


def warm_up(solver: Solver, start: NDArray) -> WarmStart:
    problem, objective, members = solver.problem, solver.objective, np.arange(len(start))
    if not isinstance(objective, Blocked) or not is_worth_warming(solver):
        return WarmStart(start, np.zeros(len(start)), np.zeros(start.shape))
    if objective.block % (block := breadth() * _LARGEST_BLOCK) == 0:
        objective = replace(objective, block=block)
    size, unit = problem.parameters.size, problem.dispersion_guess
    least = _WORTH_WARMING // ((solver.sizes.lanes + _READING) * size)
    sample = max(_COARSE * size, least, 3 * objective.block)
    stride = min(max(problem.n_rows // sample, 1), _MOST_STRIDE)
    coarse = 1 if size <= CHEAP else max(stride, min(3 * problem.n_rows // sample, 3))
    fine = min(max(problem.n_rows // (_FINE * size), 1), coarse)

    def on(*sampling: int) -> Solver:
        return solver.approximate(Subsampled(objective), np.array(sampling))

    steps, peak = np.ones(len(start)), np.zeros(start.shape)
    if stride > 2:
        error = size * stride * unit  # the decrement that a sample's own optimum leaves
        start, peak, is_astray = _from_sample(on(stride, 1, 1), on(1, coarse, fine), start, error)
        steps, (coarse, fine) = steps + 1, (1, 1) if is_astray else (coarse, fine)
    run = on(1, coarse, fine).run(members, start, max_steps=_MOST_PASSES, unit=unit)
    peak = np.nan_to_num(np.fmax(peak, run.peak), posinf=0)  # float32 may have overflowed
    return WarmStart(_end(run, unit), steps + run.steps, peak)


def _from_sample(
    sample: Solver, whole: Solver, start: NDArray, error: NDArray
) -> tuple[NDArray, NDArray, bool]:
    """One step on all rows from a sample's fit, where that is nearer than the start.

    Also the information at the start, and whether the sample has led any member astray: one of a
    smooth recording may say next to nothing of some columns.
    """
    members = np.arange(len(start))
    first = sample.evaluate(members, start)
    if not len(far := np.flatnonzero(first.decrement > 2 * error)):
        return start, first.peak, False
    run = sample.run(far, start[far], tolerance=error[far], max_steps=_MOST_PASSES)
    moved, nearer = far[is_stationary(run)], start.copy()
    tested = whole.evaluate(moved, run.polished[is_stationary(run)])
    # It is infinite where the sampled information only needs a second look.
    is_near = tested.decrement < np.maximum(first.decrement, 10 * error)[moved]
    is_near |= np.isinf(tested.decrement) & np.isfinite(tested.loss)
    nearer[moved[is_near]] = tested.polished[is_near]
    return nearer, first.peak, not is_near.all()


def _end(run: Run, unit: NDArray) -> NDArray:
    """The best point, or one untried step further where that is short."""
    return np.where((run.decrement <= unit)[:, None], run.polished, run.theta)
