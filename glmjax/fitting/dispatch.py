"""The engine's entrance: cut a batch into chunks, and send each down the path that suits it."""

import numpy as np

from ..problem.curve import Curve
from ..problem.problem import Problem
from ..runtime.schedule import LOCAL, Schedule
from . import first_order, symmetric
from .curves import solve_curve
from .diagnosis import drop_absent_levels, mark_silent
from .linear import solve_linear
from .records import join, put
from .reparameterisation import linear_form
from .solution import Solution, Status
from .strategy import chunk_breadth, sizes

_CHUNK_OBSERVATIONS = 2**22  # the most that are held in float64 before pooling
_MERGED = 4  # a core's chunks in one of an accelerator's, where a small one is no quicker


def solve(problem: Problem, schedule: Schedule = LOCAL) -> Solution:
    """Fit every member."""
    return join(list(schedule.map(_solve_chunk, problem, chunks(problem, schedule))))


def chunks(problem: Problem, schedule: Schedule = LOCAL) -> list[slice]:
    if first_order.applies(problem):
        return first_order.chunks(problem)
    if problem.n_members == 1:
        return [slice(0, 1)]
    form = linear_form(problem)
    plain = problem if form is None else form.problem
    pools = problem.is_worth_pooling and plain.can_pool
    n_rows = plain.predictor.pooled[1].n_rows if pools else None  # type: ignore[index]
    wide = chunk_breadth(schedule)
    most = sizes(plain, n_rows, wide).members
    if pools:
        held = min(wide, _MERGED) * _CHUNK_OBSERVATIONS // problem.n_rows
        most, least = max(2, min(most, held)), 64
    else:
        least = max(min(most, 8), 2**12 // problem.n_rows)
    if wide > 1:
        least = _MERGED * sizes(plain, n_rows, 1).members
    return schedule.split(problem.n_members, most, least)


def _solve_chunk(batch: Problem, members: slice) -> Solution:
    problem = batch if batch.n_members == 1 else batch.take(members)
    if symmetric.applies(problem):
        return symmetric.solve_with(solve, problem)
    if first_order.applies(problem):
        return first_order.solve_chunk(problem)
    has_data = problem.observations.used.any(1)
    if has_data.all():
        return _solve_observed(problem, batch)
    solution = Solution.empty(problem.n_members, problem.parameters.size, Status.NO_DATA)
    if (form := linear_form(problem)) is not None and form.keeps_coefficients:
        solution = solution._replace(working=solution.theta.copy())
    if has_data.any():
        put(solution, has_data, _solve_observed(problem.take(np.flatnonzero(has_data)), batch))
    return solution


def _solve_observed(problem: Problem, batch: Problem) -> Solution:
    if (form := linear_form(problem)) is not None:
        solution = form.convert(solve_linear(_pooled(form.problem, batch)))
    elif isinstance(problem.predictor, Curve):
        solution = solve_curve(_pooled(problem, batch))
        drop_absent_levels(problem, solution)
    else:
        solution = solve_linear(_pooled(problem, batch))
    mark_silent(problem, solution)
    return solution


def _pooled(problem: Problem, batch: Problem) -> Problem:
    return problem.pooled() if batch.is_worth_pooling and problem.can_pool else problem
