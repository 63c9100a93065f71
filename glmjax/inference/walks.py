"""Walks along profile likelihoods: hold one parameter ever further out, and refit the rest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..core.tolerances import POSITIVE
from ..fitting import Solution, Status, solve
from ..fitting.information import diagonal
from ..fitting.records import take
from ..problem.parameters import nearest_turn
from ..problem.problem import Problem
from . import measures
from .limits import limits, within_bounds
from .matching import matched, within_lobes
from .replicates import pooled

_TOLERANCE = 1e-6  # on the root of the rise in deviance
_JUMP = 0.01  # in that root, between two values that the walk cannot tell apart
_VANISHED = 1e-8  # an estimate so small, as of a rate that is all but zero, suggests no step
_MOST_STEPS = 60  # enough to bisect down to the last bit
_PATIENCE = 3  # steps that stay well inside before the bracket's outer end is doubted
_REFIT_STEPS = 100  # a refit starts next to its optimum
_GROWTH = 4  # with no bracket yet, a step goes at most this many times as far out
# A walk's unit is a standard error. Where there is none it is a share of the estimate's size.
_SIZE_SHARE, _LEAST_LOG_UNIT = 1 / 8, 0.25
_ROOM_SHARE, _MOST_LOG_UNIT = 1 / 4, 0.5  # so that the first step stops short of a bound
_FINEST = 1e-8  # of the distance walked: with `_TOLERANCE`, about the rounding error of a value
_OPEN, _OPEN_LOG = 1e4, 14.0  # a walk this many standard errors long, or e-folds, met no limit


class Plan(NamedTuple):
    problem: Problem
    solution: Solution
    dispersion: NDArray  # (members, size)
    quantile: NDArray
    n_points: int  # of a trace on each side


class Walks:
    """Distances are from the estimate; for a positive parameter, on the log scale."""

    def __init__(self, plan: Plan, member: NDArray, entry: NDArray) -> None:
        """Two walks, down and up, for each `member` and `entry`."""
        members, self.member = np.unique(np.repeat(member, 2), return_inverse=True)
        self.plan, self.members = plan, members
        self.entry, self.side = np.repeat(entry, 2), np.tile([-1.0, 1.0], len(entry))
        problem, solution = pooled(plan.problem.take(members)), take(plan.solution, members)
        theta = within_bounds(problem.parameters, solution.theta)
        cov = measures.unit_cov(plan.problem.take(members), solution)
        parameters = problem.parameters
        if solution.dropped.any():  # or each would take the place of the column that it repeats
            parameters = parameters.holding(solution.dropped, np.zeros(()))
        # The prior stays the fit's, whichever parameter is held.
        entries = ~parameters.is_fixed if problem.firth else None
        problem = replace(problem, parameters=parameters, warm_start=theta, firth_entries=entries)
        self.problem = within_lobes(replace(problem, max_steps=_REFIT_STEPS, optimizer=None))
        self.dispersion = plan.dispersion[members[self.member], self.entry]
        self.quantile = plan.quantile[members][self.member]
        # The fit's own loss may differ from that of pooled rows by a constant.
        self.least = solve(replace(self.problem, search=False)).loss[self.member]
        self.totals = None
        if problem.profiles_dispersion:
            self.totals = take(measures.totals(problem, solution), self.member)

        own, count = (self.member, self.entry), len(self.entry)
        self.estimate, self.origin = theta[own], theta[self.member]
        self.is_log = np.broadcast_to(parameters.lower == POSITIVE, theta.shape)[self.member]
        is_log, is_loose = self.is_log[range(count), self.entry], solution.undetermined[own]
        every, end = np.arange(count), (*own, (self.side > 0).astype(int))
        self.room, lobe = (
            self.distance(every, limits(allowed, theta)[end])
            for allowed in (parameters, self.problem.parameters)
        )

        d_value = np.where(is_log, self.estimate, 1.0)
        self.scale = np.sqrt(diagonal(cov)[own] * self.dispersion) / d_value
        size = np.where(is_log, np.log(self.estimate), self.estimate)
        guess = np.where(np.abs(size) < _VANISHED, 1.0, np.abs(size) * _SIZE_SHARE)
        status = solution.status[self.member]
        # Where a mean has reached the edge of its domain, the information is all but infinite.
        is_faint = (np.abs(self.estimate) < _VANISHED) & (self.scale < 1 / _OPEN)
        is_on_edge = is_faint & (status != Status.CONVERGED) & ~is_log
        is_loose = is_loose | is_on_edge | ~np.isfinite(self.scale)
        self.scale = np.where(
            is_loose, np.where(is_log, guess + _LEAST_LOG_UNIT, guess), self.scale
        )
        self.scale = np.minimum(self.scale, np.where(is_log, np.inf, self.room * _ROOM_SHARE))
        self.scale = np.where(
            is_log & ~is_loose, np.minimum(self.scale, _MOST_LOG_UNIT), self.scale
        )
        far = np.where(is_log, _OPEN_LOG + is_loose * np.abs(size), _OPEN * self.scale)
        self.far = np.where(np.isfinite(lobe), lobe, far)

        ratio = cov[own] / diagonal(cov)[own][:, None]
        drift = ratio * (self.side * d_value)[:, None] / np.where(self.is_log, self.origin, 1.0)
        self.is_regular = status <= Status.BOUNDARY
        self.drift = np.where(status[:, None] == Status.CONVERGED, np.nan_to_num(drift), 0.0)
        # The furthest point known to be inside, from which the next refit starts.
        self.inner, self.theta = np.zeros(count), self.origin.copy()
        self.has_jumped = np.zeros(count, bool)  # the latest limit is no smooth crossing

    def value(self, walks: NDArray, distance: NDArray) -> NDArray:
        estimate, move = self.estimate[walks], self.side[walks] * distance
        is_log = self.is_log[walks, self.entry[walks]]
        return np.where(is_log, estimate * np.exp(move), estimate + move)

    def distance(self, walks: NDArray, value: NDArray) -> NDArray:
        """The inverse of `value`."""
        estimate, is_log = self.estimate[walks], self.is_log[walks, self.entry[walks]]
        return self.side[walks] * np.where(is_log, np.log(value / estimate), value - estimate)

    def resolution(self, walks: NDArray, distance: NDArray) -> NDArray:
        """The least move that counts: finer where a walk has come back from a vast estimate."""
        is_log = self.is_log[walks, self.entry[walks]]
        size = np.where(is_log, distance, np.abs(self.value(walks, distance)))
        return _TOLERANCE * size.clip(_FINEST * distance, distance)

    def refit(self, walks: NDArray, distance: NDArray) -> tuple[NDArray, NDArray]:
        """The fit that continues each walk to `distance`, as `best_between` gives it."""
        theta, move = self.theta[walks], self.drift[walks] * (distance - self.inner[walks])[:, None]
        warm_start = np.where(self.is_log[walks], theta * np.exp(move), theta + move)
        return self.best_between(walks, distance, distance, warm_start)

    def best_between(
        self, walks: NDArray, near: NDArray, far: NDArray, warm_start: NDArray, search: bool = False
    ) -> tuple[NDArray, NDArray]:
        """The best fits with each walk's parameter between two distances: `root`, and the fit."""
        part = self.problem.take(self.member[walks])
        parameters = part.parameters
        is_own = np.arange(warm_start.shape[1]) == self.entry[walks, None]
        ends = np.sort([self.value(walks, near), self.value(walks, far)], axis=0)[..., None]
        low, high = ends.clip(parameters.lower, parameters.upper)
        confined = replace(
            parameters,
            lower=np.where(is_own, low, parameters.lower),
            upper=np.where(is_own, high, parameters.upper),
            start=np.where(is_own & (low == high), low, parameters.start),
        )
        warm_start = np.where(is_own, warm_start.clip(low, high), warm_start)
        part = replace(part, parameters=confined, warm_start=warm_start, search=search)
        found = solve(part)
        theta = matched(part, found.theta, found.runaway)[0]
        return self.root(walks, found), nearest_turn(theta, warm_start, parameters.period)

    def root(self, walks: NDArray, found: Solution) -> NDArray:
        """The root of the rise in scaled deviance, NaN where no fit was found."""
        rise = 2 * (found.loss - self.least[walks])
        if self.totals is not None:  # from n log(deviance) back to the units of the deviance
            rise = self.totals.deviance[walks] * np.expm1(rise / self.totals.nobs[walks])
        rise = rise / self.dispersion[walks]
        return np.where(found.status < Status.FAILED, np.sqrt(np.maximum(rise, 0)), np.nan)

    def advance(self, walks: NDArray, distance: NDArray, theta: NDArray) -> None:
        old = self.theta[walks]
        change = np.where(self.is_log[walks], np.log(theta / old), theta - old)
        drift = change / (distance - self.inner[walks])[:, None]
        self.drift[walks] = np.nan_to_num(drift, posinf=0.0, neginf=0.0)
        self.inner[walks], self.theta[walks] = distance, theta

    def trace(self, walks: NDArray, distances: NDArray) -> NDArray:
        """The rise in scaled deviance at (walks, points) distances, taken in turn."""
        roots = np.empty(distances.shape)
        for point, distance in enumerate(distances.T):
            roots[:, point], theta = self.refit(walks, distance)
            found = np.isfinite(roots[:, point])
            self.advance(walks[found], distance[found], theta[found])
        return roots**2

    def find_limits(self, walks: NDArray, root: NDArray) -> NDArray:
        """The secant method, safeguarded by bisection, from `inner`, where the rise has `root`."""
        limit, target = self.inner[walks], self.quantile[walks]
        limit = np.where(limit < self.far[walks], limit, self.room[walks])
        outer, width = np.full((2, len(walks)), np.inf)
        last, last_root, inner_root = limit.copy(), root.copy(), root.copy()
        self.has_jumped[walks], streak = False, np.zeros(len(walks), int)
        trial = limit + (target - root) * self.scale[walks]
        going = np.flatnonzero((self.far[walks] > limit) & (self.scale[walks] > 0))
        for _ in range(_MOST_STEPS):
            if not len(going):
                break
            w, goal = walks[going], target[going]
            here = np.minimum(trial[going], self.far[w])
            root, theta = self.refit(w, here)
            is_inside, is_lost = root < goal, np.isnan(root)
            self.advance(w[is_inside], here[is_inside], theta[is_inside])
            self.drift[w[is_lost]], inner_root[going[is_inside]] = 0.0, root[is_inside]
            outer[going] = np.where(root >= goal, here, outer[going])
            low, high = self.inner[w], outer[going]

            secant = here + (goal - root) * (here - last[going]) / (root - last_root[going])
            is_slow = (np.abs(goal - root) > np.abs(goal - last_root[going]) / 2) & (
                high - low > width[going] / 2
            )
            between = np.where(
                (secant > low) & (secant < high) & ~is_slow, secant, (low + high) / 2
            )
            beyond = np.where(secant > low, np.minimum(secant, _GROWTH * low), _GROWTH * low)
            step = np.where(np.isfinite(high), between, beyond)
            trial[going] = np.where(is_lost, (low + here) / 2, step)
            last[going] = np.where(is_lost, last[going], here)
            last_root[going] = np.where(is_lost, last_root[going], root)
            width[going] = high - low

            # A long step can lose a narrow valley, so an end that is not neared is tried again.
            is_short = inner_root[going] < goal - _JUMP
            streak[going] = (streak[going] + 1) * (is_inside & is_short & np.isfinite(high))
            again = going[streak[going] == _PATIENCE]
            trial[again], outer[again], streak[again] = outer[again], np.inf, 0

            is_met, is_open = np.abs(root - goal) < _TOLERANCE, is_inside & (here == self.far[w])
            is_wall = np.where(is_lost, here, high) - low < self.resolution(w, here)
            limit[going] = np.where(is_open, self.room[w], np.where(is_met, here, trial[going]))
            self.has_jumped[w] = is_wall & ~is_lost & ~is_met & is_short
            going = going[~(is_met | is_open | is_wall)]
        limit[going], self.has_jumped[walks[going]] = self.inner[walks[going]], True
        return limit
