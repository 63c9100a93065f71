"""Profile likelihoods: hold one parameter, refit the rest, and find where the loss has risen.

Every member, parameter and side is a walk away from the estimate, and each step of all the
walks is one batch. The root of the rise in scaled deviance is Bates and Watts's (1988) profile t.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from .._types import NDArray
from ..runtime.schedule import Schedule
from .arguments import Scheduling, read_count, read_schedule
from .base import BaseFit
from .branches import outermost_limits
from .limits import clipped, limits
from .record import Record
from .replicates import members_per_job
from .robust import profile_dispersions
from .walks import Plan, Walks

_OPEN_REACH = 3  # Wald half-widths over which a profile with no limit is traced
_PAST_CUTOFF = 1.001  # a trace that ends this far above the cutoff has missed the limit's branch
_FEWEST_PROFILES, _MOST_PROFILES = 8, 1024  # in a job: enough to batch, few enough to share out


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Record):
    """Traces of the profile likelihood.

    Attributes:
        names: The entries that were profiled.
        values: By name, the values that each was held at, `(*batch, points)`.
        statistic: By name, the rise there in the deviance over the dispersion.
    """

    fit: BaseFit
    names: tuple[str, ...]
    values: Mapping[str, NDArray]
    statistic: Mapping[str, NDArray]

    def cutoff(self, level: float = 0.95) -> NDArray:
        """The rise that marks the ends of an interval, `(*batch,)`."""
        return self.fit.shaped(self.fit.quantile(level) ** 2)


def _work(plan: Plan, job: tuple[NDArray, NDArray]) -> tuple[NDArray, NDArray]:
    """For each member and entry the two limits; or a trace's values and rises."""
    walks = Walks(plan, *job)
    every, start = np.arange(len(walks.entry)), walks.drift.copy()
    limit = outermost_limits(walks)
    if not plan.n_points:
        moves = walks.value(every, limit) - walks.estimate
        return moves.reshape(-1, 2), np.empty((len(job[0]), 0))
    reach = np.where(np.isfinite(limit), limit, _OPEN_REACH * walks.quantile * walks.scale)
    distances = np.outer(np.minimum(reach, walks.far), np.linspace(0, 1, plan.n_points + 1))
    rises, outermost = np.zeros(distances.shape), walks.theta
    walks.inner[:], walks.theta, walks.drift = 0.0, walks.origin.copy(), start
    rises[:, 1:] = walks.trace(every, distances[:, 1:])
    # A limit that lies on another branch is traced inwards too.
    if len(other := every[np.isfinite(limit) & (rises[:, -1] > _PAST_CUTOFF * walks.quantile**2)]):
        walks.theta, walks.drift[:] = outermost, 0.0
        inwards = walks.trace(other, distances[other, :0:-1])
        rises[other, 1:] = np.fmin(rises[other, 1:], inwards[:, ::-1])
    moves = (walks.value(every, distances.T) - walks.estimate).T
    return np.hstack([moves[::2, :0:-1], moves[1::2]]), np.hstack([rises[::2, :0:-1], rises[1::2]])


def _run(
    fit: BaseFit,
    quantile: NDArray,
    entries: NDArray,
    n_points: int,
    schedule: Schedule,
    members: NDArray | None = None,
) -> tuple[NDArray, NDArray]:
    """(members, size, points): values and rises, NaN for what cannot be profiled."""
    problem, solution, dispersion = fit.problem, fit.solution, profile_dispersions(fit)
    if problem.penalty is not None and problem.penalty.l1.any():
        raise ValueError("method: a lasso has no profile likelihood; use fit.bootstrap")
    is_wanted = np.isin(np.arange(problem.parameters.size), entries) & ~np.isnan(fit.estimates)
    is_wanted &= fit.has_errors[:, None] & np.isfinite(quantile[:, None] * dispersion)
    if members is not None:
        is_wanted &= np.reshape(members, (-1, 1))
    is_still = problem.parameters.is_fixed | (dispersion == 0)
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
        most = max(min(members_per_job(problem, problem.n_rows) // 2, _MOST_PROFILES), 1)
        jobs = [
            (member[part], entry[part])
            for part in schedule.split(len(member), most, _FEWEST_PROFILES)
        ]
        plan = Plan(problem, solution, dispersion, quantile, n_points)
        for job, (move, rise) in zip(jobs, schedule.map(_work, plan, jobs, "profile"), strict=True):
            moves[job], rises[job] = move, rise
    return clipped(
        solution.theta[..., None] + moves, limits(problem.parameters, solution.theta)
    ), rises


def profile_limits(
    fit: BaseFit,
    quantile: NDArray,
    entries: NDArray,
    schedule: Schedule,
    members: NDArray | None = None,
) -> NDArray:
    """(members, size, 2): the outermost values where the root of the rise in scaled deviance is
    `quantile`. NaN outside `entries` and the boolean mask `members`."""
    return _run(fit, quantile, entries, 0, schedule, members)[0]


def profile(
    fit: BaseFit,
    params: str | Iterable[str] | None = None,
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
