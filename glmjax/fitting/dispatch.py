"""The engine's entrance: cut a batch into chunks, and send each down the path that suits it."""

from dataclasses import replace

import numpy as np

from ..problem.problem import Problem
from ..runtime.schedule import LOCAL, Schedule
from . import first_order, symmetric
from .curves import fit_curve
from .diagnosis import Evidence, diagnose
from .evidence import with_silence
from .linear import fit_linear
from .pilots import with_pilots
from .records import join, updated
from .reparameterisation import linear_form
from .solution import Solution, Status
from .solver import is_stationary
from .strategy import chunk_breadth, sizes
from .switching import in_standard_form

_CHUNK_OBSERVATIONS = 2**22  # the most that are held in float64 before pooling
_LEAST_OBSERVATIONS, _LEAST_MEMBERS, _LEAST_POOLED = 2**12, 8, 64  # that are worth a thread
_MERGED = 4  # a core's chunks in one of an accelerator's, where a small one is no quicker


def solve(problem: Problem, schedule: Schedule = LOCAL) -> Solution:
    """Fit every member."""
    return join(list(schedule.map(_solve_chunk, problem, chunks(problem, schedule))))


def chunks(problem: Problem, schedule: Schedule = LOCAL) -> list[slice]:
    if first_order.applies(problem):
        return first_order.chunks(problem)
    if problem.n_members == 1:
        return [slice(0, 1)]
    form, wide = linear_form(problem), chunk_breadth(schedule)
    plain = problem if form is None else form.problem
    pooled = plain.predictor.pooled if problem.is_worth_pooling and plain.can_pool else None
    n_rows = None if pooled is None else pooled[1].n_rows
    most = sizes(plain, n_rows, wide).members
    if pooled is None:
        least = max(min(most, _LEAST_MEMBERS), _LEAST_OBSERVATIONS // problem.n_rows)
    else:
        held = min(wide, _MERGED) * _CHUNK_OBSERVATIONS // problem.n_rows
        most, least = max(2, min(most, held)), _LEAST_POOLED
    if wide > 1:
        least = _MERGED * sizes(plain, n_rows, 1).members
    return schedule.split(problem.n_members, most, least)


def _solve_chunk(batch: Problem, members: slice) -> Solution:
    problem = batch if batch.n_members == 1 else batch.take(members)
    if symmetric.applies(problem):
        return symmetric.solve_with(solve, problem)
    has_data = problem.observations.used.any(1)
    if has_data.all():
        return _solve_observed(problem, batch.is_worth_pooling)
    has_root = not first_order.is_large(problem)
    solution = Solution.empty(problem.n_members, problem.parameters.size, Status.NO_DATA, has_root)
    if has_root and (form := linear_form(problem)) is not None and form.keeps_coefficients:
        solution = solution._replace(working=solution.theta)
    if not has_data.any():
        return solution
    observed = _solve_observed(problem.take(np.flatnonzero(has_data)), batch.is_worth_pooling)
    return updated(solution, np.flatnonzero(has_data), observed)


def _solve_observed(problem: Problem, pools: bool) -> Solution:
    if first_order.is_large(problem):
        evidence = first_order.fit_large(problem)
    elif problem.optimizer is not None:
        evidence = _after_optimizer(problem, pools)
    else:
        evidence = _by_newton(problem, pools)
    return in_standard_form(problem, diagnose(with_silence(problem, evidence)))


def _by_newton(problem: Problem, pools: bool) -> Evidence:
    form = linear_form(problem)
    plain = problem if form is None else form.problem
    plain = plain.pooled() if pools and plain.can_pool else plain
    evidence = with_pilots(fit_linear if plain.predictor.is_linear else fit_curve, plain)
    return evidence if form is None else form.convert(evidence)


def _after_optimizer(problem: Problem, pools: bool) -> Evidence:
    """Newton's method gives the last digits where the optimiser came near, and only there."""
    run = first_order.by_optimizer(problem)
    problem, goes_on = replace(problem, optimizer=None, warm_start=run.theta), is_stationary(run)
    if not problem.predictor.is_linear and problem.search is not False:  # a search is still due
        goes_on |= np.isnan(problem.parameters.start[:, problem.n_auxiliary :]).any(1)
    evidence = _by_newton(replace(problem, max_steps=0, search=False), pools)
    if goes_on.any():
        evidence = updated(
            evidence, goes_on, _by_newton(problem.take(np.flatnonzero(goes_on)), pools)
        )
    return evidence._replace(steps=evidence.steps + run.steps)
