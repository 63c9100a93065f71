"""Fits of a nonlinear predictor: follow the start or search for one."""

from collections.abc import Mapping

import numpy as np

from .._types import NDArray
from ..core.loop import Run
from ..problem.arrays import pick
from ..problem.problem import Problem
from .curve_verdict import judge
from .diagnosis import is_stationary
from .records import put, take
from .search import search
from .search.polish import is_better
from .search.roles import find_roles
from .solution import Solution, Status
from .solver import Solver
from .starts import filled, initial_auxiliary
from .switching import in_standard_form


def solve_curve(problem: Problem) -> Solution:
    solver, members, parameters = Solver(problem), np.arange(problem.n_members), problem.parameters
    start = np.broadcast_to(parameters.start, (len(members), parameters.size))
    warm_starts = [] if problem.warm_start is None else [problem.warm_start]
    is_complete = ~np.isnan(start[:, problem.n_auxiliary :]).any(1)
    follows = is_complete if problem.search is None else np.full(len(members), not problem.search)
    solution = Solution.empty(len(members), parameters.size, Status.FAILED)
    free_start = unsearched(problem)

    if len(chosen := members[~follows]):
        given = free_start if problem.search else parameters.start
        run = search(solver, chosen, given, [*warm_starts, *_suggestions(problem, chosen)])
        _undo_mirroring(solver, chosen, _preferred_signs(problem, chosen), run)
        put(solution, chosen, judge(solver, chosen, run))
    if len(chosen := members[follows]):
        theta = np.hstack([initial_auxiliary(problem), start[:, problem.n_auxiliary :]])
        for warm_start in reversed(_suggestions(problem, chosen)):
            theta = filled(theta, warm_start)
        theta = (
            filled(theta, 1.0)
            if problem.warm_start is None
            else filled(problem.warm_start, filled(theta, 1.0))
        )
        run = solver.run(chosen, theta[chosen], takes_leeway=True)
        _undo_mirroring(solver, chosen, theta[chosen], run)
        put(solution, chosen, judge(solver, chosen, run))
        is_lost = solution.status[chosen] > Status.BOUNDARY
        if problem.search is None and is_lost.any():
            found = search(solver, chosen[is_lost], free_start, [])
            wins = is_better(found, take(run, is_lost))
            if wins.any():
                put(
                    solution,
                    chosen[is_lost][wins],
                    judge(solver, chosen[is_lost][wins], take(found, wins)),
                )
    return in_standard_form(problem, solution)


def _preferred_signs(problem: Problem, members: NDArray) -> NDArray:
    """For a parameter that only enters squared, that of its start, or else plus. 0 for the rest."""
    function = problem.curve.function
    roles = find_roles(function, problem.link.name == "identity")
    is_even = np.repeat([role.is_even for role in roles], function.sizes)
    known = problem.parameters.start if problem.warm_start is None else problem.warm_start
    return np.pad(is_even, (problem.n_auxiliary, 0)) * filled(pick(known, members), 1.0)


def _undo_mirroring(solver: Solver, members: NDArray, start: NDArray, run: Run) -> None:
    """A long step can land on a mirror image, such as a negative width. Keep the start's signs."""
    is_flipped = (run.theta * start < 0) & (solver.problem.parameters.period == 0)
    if len(flipped := np.flatnonzero(is_flipped.any(1) & is_stationary(run))):
        mirrored = np.where(is_flipped, -run.theta, run.theta)[flipped]
        image = solver.run(members[flipped], mirrored, max_steps=0, takes_leeway=True)
        is_same = is_stationary(image) & ~is_better(take(run, flipped), image)
        put(run, flipped[is_same], take(image._replace(steps=run.steps[flipped]), is_same))


def unsearched(problem: Problem) -> NDArray:
    """The starts that even a forced search keeps, and NaN for the rest: fixed values, and a user's
    array parameters, for which no candidates would be better than theirs."""
    parameters, varying = problem.parameters, problem.curve.model.varying
    is_array = np.zeros(parameters.size, bool)
    for name, index in parameters.layout.groups.items():
        is_array[index] = index.ndim > 0 and name not in varying
    return np.where(parameters.is_fixed | is_array, parameters.start, np.nan)


def _suggestions(problem: Problem, members: NDArray) -> list[NDArray]:
    """The model's own starts under the user's, NaN where neither has one."""
    curve, parameters = problem.curve, problem.parameters
    rule, suggested = curve.model.start, np.full((problem.n_members, parameters.size), np.nan)
    if isinstance(rule, Mapping):
        for name, value in rule.items():
            suggested[:, parameters.layout.find("start", name)] = value
    elif rule is not None:
        for member in members:
            for name, value in rule(*_data_of(problem, member)).items():
                suggested[member, parameters.layout.find("start", name)] = value
    suggested = filled(parameters.start, suggested)
    is_news = ~np.isnan(suggested) & ~parameters.is_fixed
    return [suggested] if is_news.any() else []


def _data_of(problem: Problem, member: int) -> tuple[object, NDArray]:
    """x as the function sees it, and y for each unit of exposure, in the rows that are used."""
    curve, rows = problem.curve.take(np.array([member])), problem.rows
    used = pick(rows.weight, np.array([member]))[0] > 0
    y = rows.y[member] / (
        1 if rows.exposure is None else pick(rows.exposure, np.array([member]))[0]
    )
    x = {
        k: v[0][used]
        for k, v in zip(curve.reading.keys, curve.inputs, strict=True)
        if k != curve.model.by or k is None
    }
    if not curve.reading.as_array:
        return x, y[used]
    columns = list(x.values())
    return columns[0] if len(columns) == 1 else np.column_stack(columns), y[used]
