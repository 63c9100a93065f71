"""Fits of a linear predictor: starts, exact passes, separation and collinearity."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..core.loop import Exit, Run
from ..problem.arrays import pick
from ..problem.design import Design
from ..problem.problem import Problem
from .conditioning import are_alike, condition
from .diagnosis import estimated, first_verdict, information, is_stationary, mark, unsettled
from .edge import can_cross_edge, mark_edge, settle_on_edge
from .information import ILL_CONDITIONED, SINGULAR, inflation, inverse_root, spread, variances
from .records import put, take
from .solution import Solution, Status
from .solver import Solver, continued
from .starts import constant_predictor, filled, initial_auxiliary, mean_offset, to_predictor
from .steering import approach

_RUNAWAY = 1e4  # times the variance under a constant mean


class _Roots(NamedTuple):
    """Square roots of covariances, which change coordinates without cancellation."""

    final: NDArray
    neutral: NDArray  # under a constant mean
    growth: NDArray  # of the total variance, from the one to the other
    is_diverged: NDArray


def solve_linear(problem: Problem) -> Solution:
    return _solve(problem, attempt=0)[0]


def _solve(problem: Problem, attempt: int) -> tuple[Solution, _Roots | None]:
    """Attempt 0 takes the design as it is, 1 has it conditioned for all, 2 for this member."""
    solver, members = Solver(problem), np.arange(problem.n_members)
    run = _descend(solver, _neutral_start(problem))
    on_edge = settle_on_edge(solver, members, run)
    solution, is_doubtful = first_verdict(problem, members, run)
    is_doubtful |= on_edge
    if problem.firth:  # collinear columns make its prior infinite
        is_doubtful |= run.exit == Exit.INVALID
    if problem.firth_entries is not None:  # a held column too can cost the prior its digits
        variance = variances(inverse_root(run.fisher, _in_play(problem, members, run)))
        is_doubtful |= (inflation(variance, run.fisher) > ILL_CONDITIONED).any(1)
    if not attempt and not is_doubtful.any():
        return solution, None
    doubtful = members if attempt else members[is_doubtful]
    part, roots = _examine(solver, doubtful, take(run, doubtful), take(solution, doubtful), attempt)
    if not attempt:
        _name_causes(part, roots)
    put(solution, doubtful, part)
    mark_edge(solution, run, on_edge, problem, members)
    return solution, roots


def _neutral_start(problem: Problem, is_needed: bool = False) -> NDArray:
    """A constant mean. With no intercept: zeros, or where those will not do, the nearest thing."""
    design = problem.predictor
    assert isinstance(design, Design)
    coef = np.zeros((problem.n_members, design.n_predictors, design.width))
    offset = mean_offset(problem.compact_rows, problem.link.name == "log")
    level = constant_predictor(problem) - offset
    is_needed = is_needed or can_cross_edge(problem) or problem.link.name.startswith("inverse")
    if design.has_intercept:
        coef[:, :, 0] = level
    elif design.width and is_needed:
        ones = np.array([_least_squares(m, np.ones(design.n_rows)) for m in design.matrices()])
        coef[:] = level[:, :, None] * ones[:, None]
    return np.concatenate([initial_auxiliary(problem), coef.reshape(len(coef), -1)], axis=1)


def _least_squares(columns: NDArray, target: NDArray) -> NDArray:
    lengths = np.maximum(np.linalg.norm(columns, axis=1), 1e-300)
    return np.linalg.lstsq(columns.T / lengths, target, rcond=1e-9)[0] / lengths


def _fitted_start(problem: Problem, member: int, neutral: NDArray) -> NDArray:
    """Least squares on the link scale, around what is fixed: for when other starts fail."""
    part, split = problem.take(np.array([member])), problem.n_auxiliary
    assert isinstance(part.predictor, Design)
    rows, is_fixed = part.rows, part.parameters.is_fixed[0, split:]
    used, columns = rows.weight[0] > 0, part.predictor.matrices()[0]
    target = to_predictor(part, (rows.y + part.mean_response[:, None]) / 2)[0]
    target = target - (0 if rows.offset is None else rows.offset[0])
    coef = np.where(is_fixed, part.parameters.lower[0, split:], 0.0)
    coef[~is_fixed] = _least_squares(columns[~is_fixed][:, used], (target - coef @ columns)[used])
    return np.concatenate([neutral[:split], coef])


def _descend(solver: Solver, neutral: NDArray) -> Run:
    problem, members = solver.problem, np.arange(len(neutral))
    given = (
        problem.parameters.start
        if problem.warm_start is None
        else filled(problem.warm_start, problem.parameters.start)
    )
    start, steps, peak = approach(solver, filled(given, neutral))
    run = _finish(solver, start, steps)
    run.peak[:] = np.fmax(run.peak, peak)
    if is_stationary(run).all():
        return run
    was_moved = ~(np.isnan(given) | problem.parameters.is_fixed).all(1) | (steps > 0)
    for is_last in (False, True):
        lost = members[run.exit == Exit.INVALID if is_last else ~is_stationary(run) & was_moved]
        if not len(lost) or (is_last and problem.family.is_categorical):
            continue
        starts = [_fitted_start(problem, m, neutral[m]) for m in lost] if is_last else neutral[lost]
        again = solver.run(lost, np.asarray(starts))
        is_better = again.loss < run.loss[lost]
        put(run, lost[is_better], take(again, is_better))
    return run


def _finish(solver: Solver, start: NDArray, steps: NDArray) -> Run:
    """Run to the end. Where passes are dear, the last few members go on in fewer lanes."""
    problem, members = solver.problem, np.arange(len(start))
    is_wide = solver.sizes.lanes == solver.sizes.members > 16
    left = problem.max_steps - steps
    run = solver.run(members, start, max_steps=np.minimum(left, 3) if is_wide else left)
    run.steps[:] += steps
    if not is_wide:
        return run
    going = members[(run.exit == Exit.LIMIT) & (run.steps < problem.max_steps)]
    if len(going):
        rest = Solver(problem.take(going), lanes=8) if 2 * len(going) < len(members) else solver
        places = going if rest is solver else np.arange(len(going))
        more = rest.run(places, run.theta[going], max_steps=problem.max_steps - run.steps[going])
        put(run, going, continued(take(run, going), more))
    return run


def _information_at_rest(solver: Solver, members: NDArray) -> NDArray:
    """Under a constant mean, where it shows the design alone."""
    problem = solver.problem
    if (offset := problem.observations.offset) is not None:
        observations = replace(problem.observations, offset=np.zeros_like(offset))
        solver = Solver(replace(problem, observations=observations))
    start = _neutral_start(solver.problem, is_needed=problem.predictor.is_shared)
    return information(problem, solver.evaluate(members, start[members]))


def _in_play(problem: Problem, members: NDArray, run: Run) -> NDArray:
    free = estimated(problem, members, run)
    return free if problem.firth_entries is None else free | pick(problem.firth_entries, members)


def _examine(
    solver: Solver, members: NDArray, run: Run, solution: Solution, attempt: int
) -> tuple[Solution, _Roots]:
    """Tell a design that is collinear from estimates that run away, and mend the first."""
    problem = solver.problem
    free = _in_play(problem, members, run)
    at_rest = _information_at_rest(solver, members)
    loose = unsettled(solver, members, run)
    final, neutral = inverse_root(information(problem, run), free), inverse_root(at_rest, free)
    growth = spread(final, at_rest)
    roots = _Roots(final, neutral, growth, loose.any(1) & (growth > _RUNAWAY))
    solution.theta[is_stationary(run)] = run.theta[is_stationary(run)]
    inflated = inflation(variances(neutral), at_rest)
    solution.undetermined[:] = inflated > SINGULAR
    solution.status[is_stationary(run) & (loose & solution.undetermined).any(1)] = (
        Status.UNIDENTIFIED
    )

    ill = np.flatnonzero((inflated > ILL_CONDITIONED).any(1))
    if attempt < 2 and len(ill):
        is_one_group = not attempt and are_alike(problem.take(members[ill]))
        groups = [ill] if is_one_group else np.split(ill, len(ill))
        for group in groups:
            part, part_roots = _solve_conditioned(
                problem.take(members[group]), 2 if len(group) == 1 else 1
            )
            put(solution, group, part)
            put(roots, group, part_roots)
    return solution, roots


def _solve_conditioned(problem: Problem, attempt: int) -> tuple[Solution, _Roots]:
    conditioned, transform, dropped, rounding = condition(problem)
    solution, roots = _solve(conditioned, attempt)
    assert roots is not None
    if problem.firth:  # the determinant in its prior has the units of the columns
        solution.loss[:] += np.linalg.slogdet(transform)[1]
    solution = solution._replace(
        theta=solution.theta @ transform.T, dropped=solution.dropped | dropped
    )
    # The columns' rounding can halt a runaway just short of infinity.
    is_halted = problem.family.reaches_edge & (roots.growth > max(1e6, 1e-3 / rounding))
    final, neutral = transform @ roots.final, transform @ roots.neutral
    return solution, _Roots(final, neutral, roots.growth, roots.is_diverged | is_halted)


def _name_causes(solution: Solution, roots: _Roots) -> None:
    solution.root[:] = roots.final
    mark(
        solution,
        solution.dropped.any(1) & (solution.status <= Status.BOUNDARY),
        Status.UNIDENTIFIED,
        solution.dropped,
    )
    solution.undetermined[:] |= solution.dropped
    growth = np.nan_to_num(variances(roots.final) / variances(roots.neutral))
    runs_away = growth >= np.minimum(growth.max(1, keepdims=True), _RUNAWAY)
    mark(solution, roots.is_diverged, Status.DIVERGED, runs_away)
