"""Profile likelihoods: hold one parameter, refit the rest, and find where the loss has risen.

Every member, parameter and side is a walk away from the estimate, and each step of all the
walks is one batch.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from .. import measures
from .._types import NDArray
from ..engine import Schedule, Solution, Status, solve
from ..engine.information import diagonal
from ..engine.records import take
from ..problem.curve import Curve
from ..problem.parameters import POSITIVE
from ..problem.problem import Problem
from .arguments import Scheduling, read_count, read_schedule
from .limits import clipped, limits, nearest_turn, within_bounds
from .record import Record
from .replicates import members_per_job, pooled

if TYPE_CHECKING:
    from ..result import Fit

_TOLERANCE = 1e-6  # on the root of the rise in deviance
_MOST_STEPS = 60
_OPEN, _OPEN_LOG = 1e4, 14.0  # a walk this many standard errors long, or e-folds, met no limit


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Record):
    """Traces of the profile likelihood.

    Attributes:
        names: The entries that were profiled.
        values: By name, the values that each was held at, `(*batch, points)`.
        statistic: By name, the rise there in the deviance over the dispersion.
    """

    fit: "Fit"
    names: tuple[str, ...]
    values: Mapping[str, NDArray]
    statistic: Mapping[str, NDArray]

    def cutoff(self, level: float = 0.95) -> NDArray:
        """The rise that marks the ends of an interval, `(*batch,)`."""
        return self.fit.shaped(self.fit.quantile(level) ** 2)


class _Plan(NamedTuple):
    problem: Problem
    solution: Solution
    dispersion: NDArray
    quantile: NDArray
    n_points: int  # of a trace on each side


class _Walks:
    """Distances are from the estimate; for a positive parameter, on the log scale."""

    def __init__(self, plan: _Plan, member: NDArray, entry: NDArray) -> None:
        """Two walks, down and up, for each `member` and `entry`."""
        members, self.member = np.unique(np.repeat(member, 2), return_inverse=True)
        self.entry, self.side = np.repeat(entry, 2), np.tile([-1.0, 1.0], len(entry))
        problem, solution = pooled(plan.problem.take(members)), take(plan.solution, members)
        theta = within_bounds(problem.parameters, solution.theta)
        cov = measures.unit_cov(plan.problem.take(members), solution)
        parameters = problem.parameters
        if solution.dropped.any():  # or each would take the place of the column that it repeats
            parameters = parameters.holding(solution.dropped, np.zeros(()))
        self.problem = replace(problem, parameters=parameters, max_steps=100, optimizer=None)
        self.dispersion = plan.dispersion[members][self.member]
        self.quantile = plan.quantile[members][self.member]
        # The fit's own loss may differ from that of pooled rows by a constant.
        self.least = solve(replace(self.problem, hint=theta, search=False)).loss[self.member]

        own, count = (self.member, self.entry), len(self.entry)
        self.estimate, self.origin = theta[own], theta[self.member]
        self.is_log = np.broadcast_to(parameters.lower == POSITIVE, theta.shape)[self.member]
        is_log, is_loose = self.is_log[range(count), self.entry], solution.undetermined[own]
        bound = limits(parameters, theta)[(*own, (self.side > 0).astype(int))]
        self.room = np.abs(np.where(is_log, np.log(bound / self.estimate), bound - self.estimate))

        slope = np.where(is_log, self.estimate, 1.0)
        self.scale = np.sqrt(diagonal(cov)[own] * self.dispersion) / slope
        size = np.where(is_log, np.log(self.estimate), self.estimate)
        guess = np.where(size == 0, 1.0, np.abs(size) / 8)
        is_loose = is_loose | ~np.isfinite(self.scale)
        self.scale = np.where(is_loose, np.where(is_log, guess + 0.25, guess), self.scale)
        self.scale = np.minimum(self.scale, np.where(is_log, np.inf, self.room / 4))
        self.scale = np.where(is_log & ~is_loose, np.minimum(self.scale, 0.5), self.scale)
        far = np.where(is_log, _OPEN_LOG + is_loose * np.abs(size), _OPEN * self.scale)
        self.far = np.where(np.isfinite(self.room), self.room, far)

        ratio = cov[own] / diagonal(cov)[own][:, None]
        drift = ratio * (self.side * slope)[:, None] / np.where(self.is_log, self.origin, 1.0)
        self.is_regular = solution.status[self.member] == Status.CONVERGED
        self.drift = np.where(self.is_regular[:, None], np.nan_to_num(drift), 0.0)
        # The furthest point known to be inside, from which the next refit starts.
        self.inner, self.theta = np.zeros(count), self.origin.copy()

    def value(self, walks: NDArray, distance: NDArray) -> NDArray:
        estimate, move = self.estimate[walks], self.side[walks] * distance
        is_log = self.is_log[walks, self.entry[walks]]
        return np.where(is_log, estimate * np.exp(move), estimate + move)

    def refit(self, walks: NDArray, distance: NDArray, search: bool) -> tuple[NDArray, NDArray]:
        """The root of the rise in scaled deviance, NaN where no fit was found; and the fit."""
        part, theta = self.problem.take(self.member[walks]), self.theta[walks]
        is_held = np.arange(theta.shape[1]) == self.entry[walks, None]
        value = self.value(walks, distance)[:, None]
        is_bounded = part.parameters.period == 0
        value = np.where(
            is_bounded, value.clip(part.parameters.lower, part.parameters.upper), value
        )
        move = self.drift[walks] * (distance - self.inner[walks])[:, None]
        hint = np.where(self.is_log[walks], theta * np.exp(move), theta + move)
        held = replace(
            part,
            parameters=part.parameters.holding(is_held, value),
            hint=np.where(is_held, value, hint),
            search=search,
        )
        found = solve(held)
        rise = 2 * (found.loss - self.least[walks]) / self.dispersion[walks]
        root = np.where(found.status < Status.FAILED, np.sqrt(np.maximum(rise, 0)), np.nan)
        return root, nearest_turn(found.theta, held.hint, part.parameters.period)

    def advance(self, walks: NDArray, distance: NDArray, theta: NDArray) -> None:
        old = self.theta[walks]
        change = np.where(self.is_log[walks], np.log(theta / old), theta - old)
        drift = change / (distance - self.inner[walks])[:, None]
        self.drift[walks] = np.nan_to_num(drift, posinf=0.0, neginf=0.0)
        self.inner[walks], self.theta[walks] = distance, theta

    def find_limits(self, walks: NDArray, root: NDArray) -> NDArray:
        """Secant steps from `inner`, where the rise has this `root`, kept within a bracket."""
        limit, target = self.inner[walks], self.quantile[walks]
        outer, width = np.full((2, len(walks)), np.inf)
        last, last_root = limit.copy(), root.copy()
        trial = limit + (target - root) * self.scale[walks]
        going = np.flatnonzero((self.far[walks] > limit) & (self.scale[walks] > 0))
        for _ in range(_MOST_STEPS):
            if not len(going):
                break
            w, goal = walks[going], target[going]
            here = np.minimum(trial[going], self.far[w])
            root, theta = self.refit(w, here, search=False)
            is_inside, is_lost = root < goal, np.isnan(root)
            self.advance(w[is_inside], here[is_inside], theta[is_inside])
            self.drift[w[is_lost]] = 0.0
            outer[going] = np.where(root >= goal, here, outer[going])
            low, high = self.inner[w], outer[going]

            secant = here + (goal - root) * (here - last[going]) / (root - last_root[going])
            is_slow = (np.abs(goal - root) > np.abs(goal - last_root[going]) / 2) & (
                high - low > width[going] / 2
            )
            between = np.where(
                (secant > low) & (secant < high) & ~is_slow, secant, (low + high) / 2
            )
            beyond = np.where(secant > low, np.minimum(secant, 4 * low), 4 * low)
            step = np.where(np.isfinite(high), between, beyond)
            trial[going] = np.where(is_lost, (low + here) / 2, step)
            last[going] = np.where(is_lost, last[going], here)
            last_root[going] = np.where(is_lost, last_root[going], root)
            width[going] = high - low

            is_met, is_open = np.abs(root - goal) < _TOLERANCE, is_inside & (here == self.far[w])
            is_wall = np.where(is_lost, here, high) - low < _TOLERANCE * np.minimum(
                here, self.far[w]
            )
            limit[going] = np.where(is_open, self.room[w], np.where(is_met, here, trial[going]))
            going = going[~(is_met | is_open | is_wall)]
        return limit

    def limits(self) -> NDArray:
        """The distance to each limit. A curve's are checked for a better branch, and resumed."""
        walks, curve = np.arange(len(self.entry)), self.problem.predictor
        limit = self.find_limits(walks, np.zeros(len(walks)))
        if not isinstance(curve, Curve):
            return limit
        parameters = self.problem.parameters
        is_given = not np.isnan(parameters.start[:, self.problem.n_shapes :]).any()
        search = not is_given if self.problem.search is None else self.problem.search
        # A search costs far more than a walk, and a nearly quadratic profile has one branch.
        is_quadratic = np.abs(np.log(limit / (self.quantile * self.scale))) < 0.2
        walks = walks[~(is_quadratic & self.is_regular)]
        for _ in range(3):
            if not len(walks := walks[(limit[walks] < self.far[walks]) & (limit[walks] > 0)]):
                break
            self.drift[walks], past = 0.0, limit[walks] * (1 + 1e-5)
            # A search would find the same curve with its peaks exchanged.
            root, theta = self.refit(walks, past, search and not curve.model.exchangeable)
            is_better = root < self.quantile[walks] - 1e-3
            walks, root = walks[is_better], root[is_better]
            self.inner[walks], self.theta[walks] = past[is_better], theta[is_better]
            limit[walks] = self.find_limits(walks, root)
        return limit


def _work(plan: _Plan, job: tuple[NDArray, NDArray]) -> tuple[NDArray, NDArray]:
    """For each member and entry the two limits; or a trace's values and rises."""
    walks = _Walks(plan, *job)
    every, start = np.arange(len(walks.entry)), walks.drift.copy()
    limit = walks.limits()
    if not plan.n_points:
        moves = walks.value(every, limit) - walks.estimate
        return moves.reshape(-1, 2), np.empty((len(job[0]), 0))
    reach = np.where(np.isfinite(limit), limit, 3 * walks.quantile * walks.scale)
    walks.inner[:], walks.theta, walks.drift = 0.0, walks.origin.copy(), start
    moves, rises = np.zeros((2, len(every), plan.n_points + 1))
    for point in range(1, plan.n_points + 1):
        distance = reach * point / plan.n_points
        root, theta = walks.refit(every, distance, search=False)
        found = np.isfinite(root)
        walks.advance(every[found], distance[found], theta[found])
        moves[:, point], rises[:, point] = walks.value(every, distance) - walks.estimate, root**2
    return np.hstack([moves[::2, :0:-1], moves[1::2]]), np.hstack([rises[::2, :0:-1], rises[1::2]])


def _run(
    fit: "Fit", quantile: NDArray, entries: NDArray, n_points: int, schedule: Schedule
) -> tuple[NDArray, NDArray]:
    """(members, size, points): values and rises, NaN for what cannot be profiled."""
    problem, solution, dispersion = fit.problem, fit.solution, fit.dispersion.reshape(-1)
    if problem.penalty is not None and problem.penalty.l1.any():
        raise ValueError("method: a lasso has no profile likelihood; use fit.bootstrap")
    is_wanted = np.isin(np.arange(problem.parameters.size), entries) & ~solution.dropped
    is_wanted &= (fit.has_errors & np.isfinite(quantile * dispersion))[:, None]
    is_still = problem.parameters.is_fixed | (dispersion == 0)[:, None]
    moves = np.full((*is_wanted.shape, 2 * n_points + 1 if n_points else 2), np.nan)
    moves[is_wanted & is_still] = 0.0
    rises = moves[..., : 2 * n_points + 1 if n_points else 0].copy()
    is_wanted &= ~is_still
    if solution.working is not None and not n_points:
        # A place field that is a ridge has parameters too large to refit from.
        moves[is_wanted & solution.runaway] = [-np.inf, np.inf]
        is_wanted &= ~solution.runaway
    member, entry = np.nonzero(is_wanted)
    if len(member):
        most = max(min(members_per_job(problem, problem.n_rows) // 2, 1024), 1)
        jobs = [(member[part], entry[part]) for part in schedule.split(len(member), most, 8)]
        plan = _Plan(problem, solution, dispersion, quantile, n_points)
        for job, (move, rise) in zip(jobs, schedule.map(_work, plan, jobs, "profile"), strict=True):
            moves[job], rises[job] = move, rise
    return clipped(
        solution.theta[..., None] + moves, limits(problem.parameters, solution.theta)
    ), rises


def profile_limits(fit: "Fit", quantile: NDArray, entries: NDArray, schedule: Schedule) -> NDArray:
    """(members, size, 2), where the root of the rise in scaled deviance is `quantile`."""
    return _run(fit, quantile, entries, 0, schedule)[0]


def profile(
    fit: "Fit",
    params: Any = None,
    level: float = 0.99,
    points: int = 21,
    **scheduling: Unpack[Scheduling],
) -> Profile:
    """Traces of the profile likelihood, to plot.

    Args:
        params: The names to profile; by default all.
        level: A trace spans the interval of this coverage.
        points: Along each trace, rounded up to an odd number. The middle one is the estimate.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`.
    """
    entries = fit.entries([params] if isinstance(params, str) else params)
    schedule, n_points = read_schedule(fit.schedule, scheduling), read_count("points", points, 2)
    with np.errstate(all="ignore"):
        traces = _run(fit, fit.quantile(level), entries, n_points // 2, schedule)
    names = {fit.problem.parameters.layout.names[entry]: entry for entry in entries}
    values, rises = ({n: fit.shaped(trace[:, e]) for n, e in names.items()} for trace in traces)
    return Profile(fit.batch, fit.labels, fit, tuple(names), values, rises)
