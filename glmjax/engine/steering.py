"""Cheap passes that bring a large linear fit so close that one exact pass can end it.

The information costs most of a pass, so it comes from a sample of the rows and is kept while it
serves. Nothing here is reported: the loop starts where these passes end, and a poor end only
costs it more passes.
"""

from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..problem.problem import Problem
from .blocked import Blocked
from .information import diagonal
from .solver import Solver
from .strategy import is_worth_steering
from .walk import Walk

_COARSE, _FINE = 150, 4000  # rows for each parameter in a sample
_LEAST_WORK = 2**20  # lanes x rows x parameters; a smaller pass takes no less time
_MOST_STRIDE = 32
_MOST_PASSES = 15
_CHEAP = 12  # parameters; up to here the information costs less than the gradient
_CLOSE = 8 * np.finfo(float).eps  # a decrement that ends the loop, relative to the loss's size


class Approach(NamedTuple):
    theta: NDArray
    steps: NDArray
    peak: NDArray  # the most information about each parameter that the path met


def approach(solver: Solver, start: NDArray) -> Approach:
    problem, objective, lanes = solver.problem, solver.objective, solver.sizes.lanes
    if not isinstance(objective, Blocked) or not is_worth_steering(problem, lanes):
        return Approach(start, np.zeros(len(start), int), np.zeros(start.shape))
    parameters, size = problem.parameters, problem.parameters.size
    sample = max(_COARSE * size, _LEAST_WORK // (lanes * size), 3 * objective.block)
    stride = min(max(problem.n_rows // sample, 1), _MOST_STRIDE)
    start = np.clip(start, parameters.lower, parameters.upper)
    walk = _after_sample(solver, start, stride) if stride > 2 else Walk(solver, start, 1, stride)
    _close_in(walk, problem)
    return Approach(walk.end(problem.dispersion_guess), walk.steps, walk.peak)


def _after_sample(solver: Solver, start: NDArray, stride: int) -> Walk:
    """A walk on all rows, from the fit of a sample where that is nearer than the start."""
    error = solver.problem.parameters.size * stride * solver.problem.dispersion_guess
    sample = Walk(solver, start, stride, spacing=1)
    distance = sample.decrement.copy()
    going = np.flatnonzero(distance > 2 * error)
    for _ in range(_MOST_PASSES):
        if not len(going):
            break
        sample.advance(going, spacing=1)
        going = going[sample.decrement[going] > error[going]]
    is_moved = (distance > 2 * error) & (sample.decrement <= error)
    nearer = np.where(is_moved[:, None], sample.end(error), start)
    walk = Walk(solver, nearer, 1, stride)
    # A sample of a smooth recording may say next to nothing of some columns.
    is_astray = is_moved & ~(walk.decrement < np.maximum(distance, 10 * error))
    if is_astray.any():
        return Walk(solver, np.where(is_astray[:, None], start, nearer), 1, spacing=1)
    return walk


def _close_in(walk: Walk, problem: Problem) -> None:
    """With coarse information while far off, then with fine information that is seldom renewed."""
    size, unit, spacing = problem.parameters.size, problem.dispersion_guess, walk.spacing
    fine = min(max(problem.n_rows // (_FINE * size), 1), spacing)
    going, is_stale = np.flatnonzero(walk.decrement > _CLOSE * walk.loss_size), True
    for _ in range(_MOST_PASSES):
        if not len(going):
            break
        before, was_whole, used = walk.decrement[going], spacing == 1, spacing
        if spacing > 1 and _is_misled(walk, going):
            spacing, is_stale = 1, True
            walk.trial = np.where(walk.length[:, None] < 1, walk.point.theta, walk.trial)
        elif is_stale and (size <= _CHEAP or (before < size * unit[going]).all()):
            spacing = fine if spacing > fine else spacing if size <= _CHEAP else 1
        walk.advance(going, spacing if is_stale else None)

        after, goal = walk.decrement[going], _CLOSE * walk.loss_size[going]
        rate = np.clip(after / before, 1e-5, 0.9)
        passes_left = np.log(goal / (2 * after)) / np.log(rate)
        # Rounding has stopped it, or it is running away.
        is_lost = is_stale & was_whole & (rate > 0.2) & (after < unit[going])
        goes_on = (passes_left > 1) & (after > goal) & ~is_lost
        is_slow = spacing == used and (passes_left[goes_on] > 2 + size / _CHEAP).any()
        is_stale = bool(is_slow) or spacing > fine or size <= _CHEAP
        going = going[goes_on]


def _is_misled(walk: Walk, members: NDArray) -> bool:
    """Whether a step has failed, or the sample lacks a column, as it may a rare indicator."""
    is_unseen = (diagonal(walk.point.matrix) == 0) & (walk.point.gradient != 0)
    return bool((walk.length[members] < 1).any() or is_unseen[members].any())
