"""The hull of the values that a profile likelihood accepts.

A walk follows one branch of a curve's likelihood, and stops at its first crossing. The best fit
with the parameter anywhere beyond that limit says whether another branch or a separate stretch is
accepted. If so the walk resumes from there.
"""

from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..fitting import first_order, solve
from ..fitting.curves import unsearched
from ..fitting.reparameterisation import linear_form
from ..fitting.search.grid import grid_starts
from ..fitting.search.space import SearchSpace
from ..fitting.switching import symmetries
from ..problem.parameters import nearest_turn
from ..problem.problem import Problem
from .matching import matched
from .measures import TINY
from .walks import Walks

_MOST_ROUNDS = 8  # a limit that gives way more often is taken to be open
_PAST = 10  # times a walk's resolution is beyond its limit
_CLEARLY = 1e-3  # below the quantile, a root is no error of the walk's
_QUADRATIC = 0.2  # the log of a limit's distance over Wald's, up to which a profile is regular
_SAME_CURVE, _ROUNDING = 1e-3, 1e-6  # of a curve's range: no other curve, and too few digits
_SAME_OPTIMUM = 3  # decimals of the root of the rise, to which two rivals must agree to be one
_LAST_BITS = 1e-15  # a relative change of a few units in the last place
_FLAT = 1e-6  # of a curve's height: the least range that is more than rounding error


def outermost_limits(walks: Walks) -> NDArray:
    """The distance to each walk's limit."""
    every, problem = np.arange(len(walks.entry)), walks.problem
    limit = walks.find_limits(every, np.zeros(len(every)))
    if problem.predictor.is_linear:
        return limit
    space = SearchSpace(problem, unsearched(problem))
    may_search = _may_search(space)
    owner, rivals, _ = rival_optima(walks)
    # A search of two free peaks is slow, and would only find them exchanged.
    may_search &= all(len(symmetry.turning) for symmetry in symmetries(problem))
    # A search costs far more than a walk, and a quadratic profile with no rival has one branch.
    is_quadratic = np.abs(np.log(limit / (walks.quantile * walks.scale))) < _QUADRATIC
    doubtful = np.union1d(owner, _nonquadratic(walks, space))
    going = every[~(is_quadratic & walks.is_regular) | np.isin(walks.member, doubtful)]
    searched, reach = going, np.where(np.isinf(walks.room), np.inf, walks.far)
    for _ in range(_MOST_ROUNDS):
        if not len(going := going[(limit[going] < walks.far[going]) & (walks.scale[going] > 0)]):
            break
        past = np.minimum(limit + _PAST * walks.resolution(every, limit), walks.far)
        near, anywhere = (
            walks.best_between(going, past[going], end[going], walks.theta[going], may_search)
            for end in (past, np.maximum(reach, past))
        )
        # A mirror image, such as a negative width, is the estimate under another name.
        is_image = _is_same_curve(walks, going, anywhere[1])
        reach[going[is_image]], anywhere[0][is_image] = 0.0, np.nan
        # Further starts: each rival, and the end of the opposite walk.
        place, rival = np.nonzero(walks.member[going, None] == owner)
        w = np.append(going[place], going)
        warm_starts = np.vstack([rivals[rival], walks.theta[going ^ 1]])
        led = walks.best_between(w, past[w], np.maximum(reach, past)[w], warm_starts)
        found = zip((going, *near), (going, *anywhere), (w, *led), strict=True)
        going, root = _resume(walks, limit, *map(np.concatenate, found))
        limit[going] = walks.find_limits(going, root)
    # A limit that keeps giving way, or that only rounding errors set, is none.
    is_open = np.isin(every, going)
    is_remote = np.isinf(walks.room) & (limit > walks.far / 2)
    if len(odd := searched[((walks.has_jumped | is_remote) & (limit < walks.far))[searched]]):
        is_open[odd] |= _has_lost_digits(walks, odd)
    return np.where(is_open, walks.room, limit)


def n_trials(problem: Problem) -> float:
    """Roughly how many unlike curves the search tries on the first member."""
    space = SearchSpace(problem, unsearched(problem))
    return space.n_unlike if _may_search(space) and linear_form(problem) is None else 1.0


def _may_search(space: SearchSpace) -> bool:
    """A complete start stands in for a search only where one would be long and unsure."""
    problem = space.problem
    if problem.search is not None or first_order.is_large(problem):
        return bool(problem.search)
    is_given = not np.isnan(problem.parameters.start[:, problem.n_auxiliary :]).any()
    return not (is_given and space.is_wide)


def _nonquadratic(walks: Walks, space: SearchSpace) -> NDArray:
    """Members with a nonlinear parameter whose profile is not quadratic.

    Their accepted region may bend back, and give any other parameter a second branch.
    """
    problem, members = walks.problem, np.unique(walks.member[walks.is_regular])
    entries = space.searched_entries + problem.n_auxiliary
    if not len(members) or not len(entries):
        return np.empty(0, int)
    pairs = np.repeat(walks.members[members], len(entries)), np.tile(entries, len(members))
    probes = Walks(walks.plan, *pairs)
    root = probes.refit(np.arange(len(probes.entry)), probes.quantile * probes.scale)[0]
    return members[probes.member[~(np.abs(np.log(root / probes.quantile)) < _QUADRATIC)]]


def rival_optima(walks: Walks) -> tuple[NDArray, NDArray, NDArray]:
    """Accepted local optima that are other curves than the estimate.

    Each has its member's place among those of the walks, its parameters, and the root of its rise.
    """
    problem, first = walks.problem, np.unique(walks.member, return_index=True)[1]
    space = SearchSpace(problem, unsearched(problem))
    if not _may_search(space) or not space.searched or linear_form(problem) is not None:
        return np.empty(0, int), np.empty((0, problem.parameters.size)), np.empty(0)
    # Candidates are scored roughly, so those a standard error further down are polished too.
    reach = ((walks.quantile + 1) ** 2 * walks.dispersion / 2)[first]
    starts = grid_starts(space, np.arange(problem.n_members), reach)
    found = solve(replace(problem.take(starts.member), warm_start=starts.theta, search=False))
    w = first[starts.member]
    root, theta = walks.root(w, found), _as_estimate(walks, w, found.theta)
    kept = np.flatnonzero((root < walks.quantile[w]) & ~_is_same_curve(walks, w, theta))
    kept = kept[np.unique(np.c_[w, root.round(_SAME_OPTIMUM)][kept], axis=0, return_index=True)[1]]
    return starts.member[kept], theta[kept], root[kept]


def _as_estimate(walks: Walks, which: NDArray, theta: NDArray) -> NDArray:
    """With the estimate's labels for its peaks, and angles within half a turn of it."""
    part = walks.problem.take(walks.member[which])
    theta = matched(part, theta, np.zeros(theta.shape, bool))[0]
    return nearest_turn(theta, walks.origin[which], part.parameters.period)


def _is_same_curve(walks: Walks, which: NDArray, theta: NDArray) -> NDArray:
    return _gap(walks, which, walks.origin[which], theta) <= _SAME_CURVE


def _has_lost_digits(walks: Walks, which: NDArray) -> NDArray:
    """Whether the last bits of the parameters move the curve where each walk ended."""
    theta = walks.theta[which]
    nudges = [1 + _LAST_BITS * np.cos(k * np.arange(1, theta.shape[1] + 1)) for k in (1, 2, 3)]
    return np.max([_gap(walks, which, theta, theta * n) for n in nudges], axis=0) > _ROUNDING


def _gap(walks: Walks, which: NDArray, first: NDArray, second: NDArray) -> NDArray:
    """The largest difference of two curves at the observations, over the range of the first."""
    part = walks.problem.take(walks.member[which])
    is_used = (part.rows.weight > 0)[:, None]
    own, other = (part.predictor.eta(theta[:, part.n_auxiliary :]) for theta in (first, second))
    gap, high, low = (
        np.where(is_used, values, -np.inf).max((1, 2)) for values in (abs(own - other), own, -own)
    )
    return gap / np.maximum(high + low, _FLAT * np.abs(high) + TINY)


def _resume(
    walks: Walks, limit: NDArray, tried: NDArray, root: NDArray, theta: NDArray
) -> tuple[NDArray, NDArray]:
    """Move each walk to the furthest of its accepted fits; return those that moved, and `root`."""
    theta = _as_estimate(walks, tried, theta)
    distance = walks.distance(tried, theta[range(len(tried)), walks.entry[tried]])
    period = walks.problem.parameters.period[walks.entry[tried]]
    is_opposite = np.isclose(distance, -period / 2, atol=0)  # which lies on both sides
    distance = np.where(is_opposite, -distance, distance)
    better = np.flatnonzero((root < walks.quantile[tried] - _CLEARLY) & (distance > limit[tried]))
    better = better[np.argsort(-distance[better], kind="stable")]
    moved, first = np.unique(tried[better], return_index=True)
    best = better[first]
    walks.inner[moved], walks.theta[moved], walks.drift[moved] = distance[best], theta[best], 0.0
    return moved, root[best]
