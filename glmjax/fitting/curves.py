"""Fits of a nonlinear predictor: follow the start, or search for one."""

import numpy as np

from .._types import NDArray
from ..problem.arrays import pick
from ..problem.problem import Problem
from .diagnosis import Evidence, status_of
from .information import is_unknown
from .log_scale import with_factors_in_logs
from .probing import examine
from .records import improved, join, take, updated
from .search import search
from .search.roles import find_roles
from .solution import Status
from .solver import Run, Solver, is_better, is_stationary
from .starts import filled, suggested_start, warm_or_plain_start


def fit_curve(problem: Problem) -> Evidence:
    solver, members = Solver(problem), np.arange(problem.n_members)
    is_complete = ~np.isnan(problem.parameters.start[:, problem.n_auxiliary :]).any(1)
    follows = np.full(len(members), is_complete if problem.search is None else not problem.search)
    ways = [(_search, members[~follows]), (_follow, members[follows])]
    evidence = join([way(solver, chosen) for way, chosen in ways if len(chosen)])
    if 0 < follows.sum() < len(members):
        evidence = take(evidence, np.argsort(np.argsort(follows, kind="stable")))
    return _with_absent_rows(problem, with_factors_in_logs(problem, evidence))


def _search(solver: Solver, members: NDArray) -> Evidence:
    problem, parameters = solver.problem, solver.problem.parameters
    starts = [] if problem.warm_start is None else [problem.warm_start]
    suggested = suggested_start(problem, members)
    starts += [suggested] if (~np.isnan(suggested) & ~parameters.is_fixed).any() else []
    run = search(
        solver, members, unsearched(problem) if problem.search else parameters.start, starts
    )
    return examine(solver, members, _unmirrored(solver, members, _signs(problem, members), run))


def _follow(solver: Solver, members: NDArray) -> Evidence:
    """Unless the user has forbidden it, the search steps in where that does not converge."""
    problem = solver.problem
    start = warm_or_plain_start(problem, members)
    run = _unmirrored(solver, members, start, solver.run(members, start, may_stop_early=True))
    evidence = examine(solver, members, run)
    lost = np.flatnonzero(status_of(evidence) > Status.BOUNDARY)
    if problem.search is not None or not len(lost):
        return evidence
    found = search(solver, members[lost], unsearched(problem), [])
    if not (wins := is_better(found, take(run, lost))).any():
        return evidence
    return updated(evidence, lost[wins], examine(solver, members[lost[wins]], take(found, wins)))


def unsearched(problem: Problem) -> NDArray:
    """The starts that even a forced search keeps, and NaN for the rest: fixed values, and a user's
    array parameters, for which no candidates would be better than theirs."""
    parameters, varying = problem.parameters, problem.curve.model.varying
    is_array = np.zeros(parameters.size, bool)
    for name, index in parameters.layout.groups.items():
        is_array[index] = index.ndim > 0 and name not in varying
    return np.where(parameters.is_fixed | is_array, parameters.start, np.nan)


def _signs(problem: Problem, members: NDArray) -> NDArray:
    """For a parameter that only enters squared, that of its start, or else plus. 0 for the rest."""
    function = problem.curve.function
    roles = find_roles(function)
    is_even = np.repeat([role.is_even for role in roles], function.sizes)
    known = problem.parameters.start if problem.warm_start is None else problem.warm_start
    return np.pad(is_even, (problem.n_auxiliary, 0)) * filled(pick(known, members), 1.0)


def _unmirrored(solver: Solver, members: NDArray, signs: NDArray, run: Run) -> Run:
    """A long step can land on a mirror image, such as a negative width. Keep the given signs."""
    is_flipped = (run.theta * signs < 0) & (solver.problem.parameters.period == 0)
    if not len(flipped := np.flatnonzero(is_flipped.any(1) & is_stationary(run))):
        return run
    mirrored = np.where(is_flipped, -run.theta, run.theta)[flipped]
    image = solver.run(members[flipped], mirrored, max_steps=0, may_stop_early=True)
    is_same = is_stationary(image) & ~is_better(take(run, flipped), image)
    return improved(run, flipped, image._replace(steps=run.steps[flipped]), is_same)


def _with_absent_rows(problem: Problem, evidence: Evidence) -> Evidence:
    """A parameter that acts only on rows that a member lacks, as a level's may, has no value."""
    curve, used, split = problem.curve, problem.observations.used, problem.n_auxiliary
    if used.all() and not curve.model.varying:
        return evidence
    dropped = evidence.dropped.copy()
    if curve.model.varying:
        level = curve.inputs[-1].reshape(-1, curve.n_rows)
        is_absent = [~(used & (level == k)).any(1) for k in range(len(curve.reading.levels))]
        for name in curve.model.varying:
            dropped[:, problem.parameters.layout.groups[name]] = np.column_stack(is_absent)
    is_idle = evidence.undetermined & ~evidence.runaway & is_unknown(evidence.root)
    if len(members := np.flatnonzero(is_idle.any(1) & ~used.all(1))):
        jacobian = curve.take(members).jacobian(evidence.theta[members, split:])
        acts = np.any(np.abs(jacobian) > 0, axis=1)
        in_use = (acts & pick(used, members)[:, None]).any(2)
        dropped[members, split:] |= is_idle[members, split:] & acts.any(2) & ~in_use
    return evidence._replace(dropped=dropped & ~problem.parameters.is_fixed)
