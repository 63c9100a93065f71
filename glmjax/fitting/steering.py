"""Cheap passes that bring a large linear fit so close that one exact pass can end it.

The information costs most of a pass, so it comes from a sample of the rows and is kept while it
serves. Nothing here is reported: the loop starts where these passes end, and a poor end only
costs it more passes.
"""

from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..core.blocked import Blocked
from ..core.loop import EPSILON
from ..problem.problem import Problem
from .rough import rough_objective
from .solver import Solver
from .strategy import is_worth_steering
from .walk import Walk

_COARSE, _FINE = 150, 4000  # rows for each parameter in a sample
_LEAST_WORK = 2**20  # lanes x rows x parameters, where reading counts as 8 lanes
_MOST_STRIDE = 32
_MOST_PASSES = 15
_CHEAP = 12  # parameters; up to here the information costs less than the gradient
_CLOSE = 8 * EPSILON  # a decrement that ends the loop, relative to the loss's size


class Approach(NamedTuple):
    theta: NDArray
    steps: NDArray
    peak: NDArray  # the most information about each parameter that the path met


def approach(solver: Solver, start: NDArray) -> Approach:
    problem, objective, lanes = solver.problem, solver.objective, solver.sizes.lanes
    if not isinstance(objective, Blocked) or not is_worth_steering(problem, lanes):
        return Approach(start, np.zeros(len(start), int), np.zeros(start.shape))
    parameters, size = problem.parameters, problem.parameters.size
    sample = max(
        _COARSE * size, _LEAST_WORK // ((lanes + 8) * size), 3 * rough_objective(solver).block
    )
    stride = min(max(problem.n_rows // sample, 1), _MOST_STRIDE)
    # Information from fewer rows still serves while the estimate is far off.
    spacing = 1 if size <= _CHEAP else max(stride, min(3 * problem.n_rows // sample, 3))
    start = np.clip(start, parameters.lower, parameters.upper)
    if stride > 2:
        walk = _after_sample(solver, start, stride, spacing)
    else:
        walk = Walk(solver, start, 1, spacing)
    if size <= _CHEAP:  # exact passes are cheap too, and a Newton step squares what is left
        _newton(walk, 2e-7 * problem.n_rows * problem.dispersion_guess)
    else:
        _close_in(walk, problem)
    peak = np.nan_to_num(walk.peak, posinf=0)  # float32 may have overflowed
    return Approach(walk.end(problem.dispersion_guess), walk.steps, peak)


def _newton(walk: Walk, tolerance: NDArray) -> None:
    for _ in range(_MOST_PASSES):
        if not len(going := np.flatnonzero(walk.decrement > tolerance)):
            return
        walk.advance(going, spacing=1)


def _after_sample(solver: Solver, start: NDArray, stride: int, spacing: int) -> Walk:
    """A walk on all rows, from the fit of a sample where that is nearer than the start."""
    error = solver.problem.parameters.size * stride * solver.problem.dispersion_guess
    sample = Walk(solver, start, stride, spacing=1)
    distance = sample.decrement.copy()
    is_far = distance > 2 * error
    _newton(sample, np.where(is_far, error, np.inf))
    is_moved = is_far & (sample.decrement <= error)
    nearer = np.where(is_moved[:, None], sample.end(error), start)
    walk = Walk(solver, nearer, 1, spacing)
    # A sample of a smooth recording may say next to nothing of some columns.
    is_astray = is_moved & ~(walk.decrement < np.maximum(distance, 10 * error))
    if is_astray.any():
        return Walk(solver, np.where(is_astray[:, None], start, nearer), 1, spacing=1)
    return walk


def _close_in(walk: Walk, problem: Problem) -> None:
    """With coarse information while far off, then with fine information that is seldom renewed."""
    size, unit = problem.parameters.size, problem.dispersion_guess
    spacing = int(walk.spacing.max())
    fine = min(max(problem.n_rows // (_FINE * size), 1), spacing)
    going, is_stale = np.flatnonzero(walk.decrement > _CLOSE * walk.loss_size), True
    for _ in range(_MOST_PASSES):
        if not len(going):
            return
        before, old_spacing = walk.decrement[going], spacing
        if walk.is_misled[going].any():
            walk.withdraw_failed_steps()
            spacing, is_stale = 1, True
        elif is_stale and (before < size * unit[going]).all():
            spacing = fine if spacing > fine else 1
        walk.advance(going, spacing if is_stale else None)

        after, goal = walk.decrement[going], _CLOSE * walk.loss_size[going]
        rate = np.clip(after / before, 1e-5, 0.9)
        steps_left = np.log(goal / (2 * after)) / np.log(rate)
        # If the best steps do so little, rounding has stopped them or the estimate is running away.
        is_lost = (is_stale and old_spacing == 1) & (rate > 0.2) & (after < unit[going])
        goes_on = (steps_left > 1) & (after > goal) & ~is_lost
        # New information costs a pass for every so many parameters.
        is_slow = (steps_left[goes_on] > 2 + size / _CHEAP).any()
        is_stale = spacing > fine or (spacing == old_spacing and bool(is_slow))
        going = going[goes_on]
