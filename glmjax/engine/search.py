"""The search for a curve's global optimum: polish the survey's starts, then look further."""

import numpy as np

from .._types import NDArray
from ..problem.arrays import pick
from .candidates import Template, midpoints
from .loop import Exit, Run
from .solver import Solver, continued, join, put, take
from .starts import filled
from .survey import Starts, Survey
from .verdict import is_crawling

_TRIAL_STEPS = 40  # after these, only starts that could still win go on
_ROUNDS, _PATIENCE = 12, 3
_FAMILIES, _FAMILY_SIZE = 16, 64  # sets of candidates in a round, each redrawing a few parameters


def search(solver: Solver, members: NDArray, given: NDArray, hints: list[NDArray]) -> Run:
    """The best run of each member. `hints` are tried first; NaN in them is filled in."""
    survey = Survey(solver.problem, given)
    starts = survey.starts(members)
    first = np.unique(starts.member, return_index=True)[1]
    hinted = []
    for hint in hints:
        theta = filled(pick(hint, members), starts.theta[first])
        is_new = ~np.broadcast_to(np.isnan(pick(hint, members)).all(1), len(members))
        if hint is solver.problem.hint:  # a refit's estimate is usually found again
            is_new &= ~survey.are_neighbours(members, theta, starts.theta[first])
        hinted.append(take(Starts(members, theta, starts.theta[first]), is_new))
    best = _polish(solver, join([*hinted, starts]))
    _explore(solver, survey, members, best)
    _climb_change_points(solver, survey, members, best)
    return best


def is_better(new: Run, old: Run) -> NDArray:
    """By more than rounding, so that the first of two mirror images stays."""
    return new.loss < np.where(np.isfinite(old.loss), old.loss - 1e3 * old.noise, np.inf)


def _polish(solver: Solver, starts: Starts) -> Run:
    """The best run for each member among `starts`, in the order of the members' numbers."""
    limit = solver.problem.max_steps
    run = solver.run(starts.member, starts.theta, max_steps=min(_TRIAL_STEPS, limit))
    for share in (0.3, 0.7, 0.98):  # draw a start that is outside the domain towards a constant
        if len(lost := np.flatnonzero(run.exit == Exit.INVALID)):
            theta = starts.theta[lost] + share * (starts.level[lost] - starts.theta[lost])
            put(
                run,
                lost,
                solver.run(starts.member[lost], theta, max_steps=min(_TRIAL_STEPS, limit)),
            )
    winners, owner = _winners(starts.member, run)
    for reach in (min(3 * _TRIAL_STEPS, limit), limit):
        could_win = run.loss - 5 * run.decrement <= run.loss[winners][owner]
        if reach == limit:
            could_win &= (np.arange(len(owner)) == winners[owner]) | ~is_crawling(
                solver.problem, starts.member, run
            )
        if len(going := np.flatnonzero(could_win & (run.exit == Exit.LIMIT) & (run.steps < reach))):
            more = solver.run(
                starts.member[going], run.theta[going], max_steps=reach - run.steps[going]
            )
            put(run, going, continued(take(run, going), more))
            winners = _winners(starts.member, run)[0]
    return take(run, winners)


def _winners(member: NDArray, run: Run) -> tuple[NDArray, NDArray]:
    """Each member's first run that is as good as its best, and each run's member's place."""
    distinct, owner = np.unique(member, return_inverse=True)
    lowest = np.full(len(distinct), np.inf)
    np.minimum.at(lowest, owner, run.loss)
    excess = np.nan_to_num(run.loss - 1e3 * run.noise - lowest[owner], nan=np.inf)
    order = np.lexsort((run.exit != Exit.MINIMUM, excess > 0, owner))
    return order[np.unique(owner[order], return_index=True)[1]], owner


def _improve(solver: Solver, members: NDArray, best: Run, starts: Starts) -> NDArray:
    """Update `best` from more starts, and say which members gained."""
    run, places = _polish(solver, starts), np.searchsorted(members, np.unique(starts.member))
    old, gained = take(best, places), np.zeros(len(members), bool)
    wins = is_better(run, old)
    gained[places] = wins & ~(old.loss - run.loss <= 1e8 * run.noise)
    put(best, places[wins], take(run, wins))
    return gained


def _explore(solver: Solver, survey: Survey, members: NDArray, best: Run) -> None:
    """Where one set of candidates cannot cover the space, redraw a few parameters at a time."""
    if not survey.searched:
        return
    dimension = sum(len(survey.groups[k]) for k in survey.searched)
    is_wide = dimension > 3 or (dimension == 3 and not _is_confined(survey))
    is_lost = (
        (best.exit > Exit.FLAT)
        & ~is_crawling(solver.problem, members, best)
        & (not _is_confined(survey))
    )
    patience = np.where(is_wide | (best.exit == Exit.INVALID), _PATIENCE, is_lost)
    patience[solver.problem.is_silent[members]] = 0
    for number in range(_ROUNDS):
        if not len(active := np.flatnonzero(patience > 0)):
            break
        starts = [_redrawn(survey, members[i], best.theta[i], number) for i in active]
        patience = np.where(_improve(solver, members, best, join(starts)), _PATIENCE, patience - 1)


def _is_confined(survey: Survey) -> bool:
    parameters = survey.problem.parameters
    is_confined = np.isfinite(parameters.upper - parameters.lower).all(0) | (parameters.period > 0)
    return all(
        is_confined[survey.groups[k] + survey.problem.n_shapes].all() for k in survey.searched
    )


def _redrawn(survey: Survey, member: int, theta: NDArray, number: int) -> Starts:
    rng, split = np.random.default_rng(number), survey.problem.n_shapes
    axes = dict(zip(survey.searched, survey.axes(member), strict=True))
    entries = [(entry, axis) for k, axis in axes.items() for entry in survey.groups[k]]
    # Parameters that belong together, such as a peak's width and place, are usually adjacent.
    count = rng.choice([1, 2, 2, 2, 3, len(entries)], (_FAMILIES, 1))
    first = rng.integers(len(entries), size=(_FAMILIES, 1))
    is_redrawn = (np.arange(len(entries)) - first) % len(entries) < count
    is_redrawn = np.repeat(is_redrawn | ~np.isfinite(theta).all(), _FAMILY_SIZE, axis=0)
    thetas = np.tile(theta[split:], (len(is_redrawn), 1))
    for (entry, axis), redrawn in zip(entries, is_redrawn.T, strict=True):
        values = axis(np.clip(rng.uniform(-0.05, 1.1, len(thetas)), 0, 1))
        if axis.resolution <= 2 and not _is_confined(survey):  # a size, which may lie far from what its units suggest
            values *= 10 ** (rng.uniform(-3, 3, len(values)) * (rng.random(len(values)) < 0.3))
        thetas[redrawn, entry] = values[redrawn]
    limits = survey.problem.parameters.take(np.array([member]))
    thetas = np.clip(thetas, limits.lower[:, split:], limits.upper[:, split:])
    family = np.arange(len(thetas), dtype=np.int32).reshape(_FAMILIES, _FAMILY_SIZE)
    template = Template(thetas, np.repeat(family, _FAMILY_SIZE, axis=0))
    return survey.best(
        np.array([member]), thetas, survey.basis(member, thetas), template, 8, is_choosy=False
    )


def _climb_change_points(solver: Solver, survey: Survey, members: NDArray, best: Run) -> None:
    """Try each change point in the gaps of x around it, for as long as that gains."""
    split = solver.problem.n_shapes
    for k in survey.searched:
        if not (
            survey.curve.function.change_points[survey.groups[k][0]]
            and survey.roles[k].shift == "sub"
        ):
            continue
        owners = members[:1] if survey.curve.is_shared else members
        gaps = [midpoints(survey.inputs_of(k, member)) for member in owners]
        reach = 2 ** np.arange(max(2, int(np.log2(max(map(len, gaps)) / 8 + 1))))
        moves = np.concatenate([[0], reach, -reach])
        for entry in survey.groups[k] + split:
            active = np.flatnonzero(np.isfinite(best.loss))
            for _ in range(30):
                if not len(active):
                    break
                theta = np.repeat(best.theta[active], len(moves), axis=0)
                theta[:, entry] = np.concatenate(
                    [_around(gaps[i % len(gaps)], best.theta[i, entry], moves) for i in active]
                )
                starts = Starts(np.repeat(members[active], len(moves)), theta, theta)
                active = np.flatnonzero(_improve(solver, members, best, starts))


def _around(gaps: NDArray, value: float, moves: NDArray) -> NDArray:
    return gaps[np.clip(np.abs(gaps - value).argmin() + moves, 0, len(gaps) - 1)]
