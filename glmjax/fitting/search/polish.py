"""From several starts for each member to its best run."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._types import NDArray
from ...core.loop import Exit
from ...core.tolerances import EQUAL
from ...problem.problem import Problem
from ..evidence import loss_unit
from ..records import improved, take, updated
from ..solver import Run, Solver, is_better, is_stationary

_TRIAL_STEPS = 40  # after these, only starts that could still win go on
_HOPE = 5  # decrements that a run may yet gain, since it has not reached a quadratic bowl
_RETREATS = (0.3, 0.7, 0.98)  # shares of the way from an invalid start to a feasible point
_LATE = 100  # steps, by which a run to a regular optimum has long come to rest
_LITTLE, _VERY_LITTLE = 0.3, 0.01  # deviance left to gain; the second for a member's best run
_NEW_OPTIMUM = 1e8  # rounding errors; a smaller gain is the same optimum, further polished


class Starts(NamedTuple):
    member: NDArray
    theta: NDArray
    feasible: NDArray  # a point inside the domain, towards which a start outside it is drawn


def is_crawling(
    problem: Problem, members: NDArray, run: Run, little: NDArray | float = _LITTLE
) -> NDArray:
    """Runs that have not come to rest, though they have long had `little` deviance to gain."""
    if not (is_late := ~is_stationary(run) & (run.steps >= _LATE)).any():
        return is_late
    return is_late & (run.decrement < little * loss_unit(problem, members, run))


def polish(solver: Solver, starts: Starts, may_stop_early: bool = False) -> Run:
    """The best run for each member among `starts`, in the order of the members' numbers."""
    run = _runs(solver, starts, may_stop_early)
    return take(run, _winners(starts.member, run)[0])


def _runs(solver: Solver, starts: Starts, may_stop_early: bool = False) -> Run:
    """From every start, for as long as it could be its member's best."""
    limit = solver.problem.max_steps
    try_out = partial(solver.run, max_steps=min(_TRIAL_STEPS, limit), may_stop_early=may_stop_early)
    run = try_out(starts.member, starts.theta)
    for share in _RETREATS:
        if len(lost := np.flatnonzero(run.exit == Exit.INVALID)):
            theta = starts.theta[lost] + share * (starts.feasible[lost] - starts.theta[lost])
            run = updated(run, lost, try_out(starts.member[lost], theta))
    winners, owner = _winners(starts.member, run)
    for reach in (min(3 * _TRIAL_STEPS, limit), limit):
        could_win = run.loss - _HOPE * run.decrement <= run.loss[winners][owner]
        if reach == limit:
            little = np.where(np.arange(len(owner)) == winners[owner], _VERY_LITTLE, _LITTLE)
            could_win &= ~is_crawling(solver.problem, starts.member, run, little)
        if len(going := np.flatnonzero(could_win & (run.exit == Exit.LIMIT) & (run.steps < reach))):
            run = updated(run, going, solver.resume(starts.member[going], take(run, going), reach))
            winners = _winners(starts.member, run)[0]
    return run


def _winners(member: NDArray, run: Run) -> tuple[NDArray, NDArray]:
    """Each member's first run that is as good as its best, and each run's member's place."""
    owner = np.cumsum(np.bincount(member) > 0)[member] - 1

    def least(values: NDArray) -> NDArray:
        lowest = np.full(owner.max() + 1, np.inf)
        np.minimum.at(lowest, owner, values)
        return lowest

    is_best = run.loss - EQUAL * run.rounding <= least(run.loss)[owner]
    rank = 2 * ~is_best + (run.exit != Exit.MINIMUM)
    return least(rank * float(len(owner)) + np.arange(len(owner))).astype(int) % len(owner), owner


class Improved(NamedTuple):
    best: Run
    has_gained: NDArray  # a new optimum
    is_confirmed: NDArray  # every start has led back to the old one


def improve(solver: Solver, members: NDArray, best: Run, starts: Starts) -> Improved:
    """The best runs after more starts."""
    runs, owner = _runs(solver, starts), np.searchsorted(members, starts.member)
    run, places = take(runs, _winners(starts.member, runs)[0]), np.unique(owner)
    old, has_gained = take(best, places), np.zeros(len(members), bool)
    wins = is_better(run, old)
    has_gained[places] = wins & ~(old.loss - run.loss <= _NEW_OPTIMUM * run.rounding)
    is_back = np.abs(runs.loss - best.loss[owner]) <= _NEW_OPTIMUM * runs.rounding
    is_confirmed = (np.bincount(owner, ~is_back, len(members)) == 0) & (best.exit == Exit.MINIMUM)
    return Improved(improved(best, places, run, wins), has_gained, is_confirmed)
