"""From several starts for each member to its best run."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._types import NDArray
from ...core.loop import Exit, Run
from ..diagnosis import is_crawling
from ..records import put, take
from ..solver import Solver, continued

_TRIAL_STEPS = 40  # after these, only starts that could still win go on


class Starts(NamedTuple):
    member: NDArray
    theta: NDArray
    feasible: NDArray  # a point inside the domain, towards which a start outside it is drawn


def is_better(new: Run, old: Run) -> NDArray:
    """By more than rounding, so that the first of two mirror images stays."""
    return new.loss < np.where(np.isfinite(old.loss), old.loss - 1e3 * old.rounding, np.inf)


def polish(solver: Solver, starts: Starts, takes_leeway: bool = False) -> Run:
    """The best run for each member among `starts`, in the order of the members' numbers."""
    limit = solver.problem.max_steps
    try_out = partial(solver.run, max_steps=min(_TRIAL_STEPS, limit), takes_leeway=takes_leeway)
    run = try_out(starts.member, starts.theta)
    for share in (0.3, 0.7, 0.98):
        if len(lost := np.flatnonzero(run.exit == Exit.INVALID)):
            theta = starts.theta[lost] + share * (starts.feasible[lost] - starts.theta[lost])
            put(run, lost, try_out(starts.member[lost], theta))
    winners, owner = _winners(starts.member, run)
    for reach in (min(3 * _TRIAL_STEPS, limit), limit):
        could_win = run.loss - 5 * run.decrement <= run.loss[winners][owner]
        if reach == limit:
            little = np.where(np.arange(len(owner)) == winners[owner], 0.01, 0.3)
            could_win &= ~is_crawling(solver.problem, starts.member, run, little)
        if len(going := np.flatnonzero(could_win & (run.exit == Exit.LIMIT) & (run.steps < reach))):
            more = solver.run(
                starts.member[going], run.theta[going], max_steps=reach - run.steps[going]
            )
            put(run, going, continued(take(run, going), more))
            winners = _winners(starts.member, run)[0]
    return take(run, winners)


def _winners(member: NDArray, run: Run) -> tuple[NDArray, NDArray]:
    """Each member's first run that is as good as its best, and each run's member's place."""
    owner = np.cumsum(np.bincount(member) > 0)[member] - 1

    def least(values: NDArray) -> NDArray:
        lowest = np.full(owner.max() + 1, np.inf)
        np.minimum.at(lowest, owner, values)
        return lowest

    is_best = run.loss - 1e3 * run.rounding <= least(run.loss)[owner]
    rank = 2 * ~is_best + (run.exit != Exit.MINIMUM)
    return least(rank * float(len(owner)) + np.arange(len(owner))).astype(int) % len(owner), owner


def improve(solver: Solver, members: NDArray, best: Run, starts: Starts) -> NDArray:
    """Update `best` from more starts, and say which members gained."""
    run, places = polish(solver, starts), np.searchsorted(members, np.unique(starts.member))
    old, gained = take(best, places), np.zeros(len(members), bool)
    wins = is_better(run, old)
    gained[places] = wins & ~(old.loss - run.loss <= 1e8 * run.rounding)
    put(best, places[wins], take(run, wins))
    return gained
