"""Each member's penalty strength, chosen by cross-validation along a warm-started path."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ._types import NDArray
from .arguments import Response
from .families import Multinomial
from .fitting import Status, first_order, solve, symmetric
from .fitting.matrix_free import MatrixFreeSolver
from .fitting.starts import filled, plain_start
from .inference import measures
from .inference.estimable import undetermined_rows
from .problem.folds import Folds, read_folds, train_and_test
from .problem.penalty import Path, Tuned, read_penalty
from .problem.problem import Problem
from .runtime.schedule import Schedule

_N_STRENGTHS = 30
_CHUNK_OBSERVATIONS = 2**22


def penalised(
    problem: Problem, penalty: Any, response: Response, cov: Any, schedule: Schedule
) -> Problem:
    """The problem under the user's `penalty`, with every strength settled."""
    layout, predictor = problem.parameters.layout, problem.predictor
    default = np.arange(problem.n_auxiliary, problem.parameters.size)
    if predictor.has_intercept:
        default = np.setdiff1d(default, layout.groups["intercept"])
    if predictor.terms:
        firsts = problem.n_auxiliary + predictor.width * np.arange(predictor.n_predictors)[:, None]
        terms = {term: firsts + index for term, index in predictor.terms.items()}
        layout = replace(layout, groups={**layout.groups, **terms})
    is_multinomial = isinstance(problem.family, Multinomial) and predictor.is_linear
    names = (
        problem.design.columns.names * predictor.n_predictors if is_multinomial else layout.names
    )
    headings = np.array(names, object)
    for name, labels in response.axes.headings.items():
        if labels is not None and name in layout.groups and layout.groups[name].ndim:
            headings[layout.groups[name]] = list(labels)
    n_contrasts = predictor.n_predictors * is_multinomial
    whole, tuned = read_penalty(penalty, layout, default, response.batch, headings, n_contrasts)
    problem = replace(problem, penalty=whole)
    folds = {k: read_folds("penalty: folds", part.folds, problem, cov) for k, part in tuned.items()}
    return _choose_strengths(problem, tuned, folds, schedule) if tuned else problem


def _choose_strengths(
    problem: Problem, tuned: Mapping[Any, Tuned], folds: Mapping[Any, Folds], schedule: Schedule
) -> Problem:
    """Several penalties are tuned one after another, twice round, from the middle of each list."""
    assert problem.penalty is not None
    most = max(
        1, min(_CHUNK_OBSERVATIONS // (5 * problem.n_rows), 2**22 // problem.parameters.size**2)
    )
    chunks = schedule.split(problem.n_members, max(most, first_order.is_large(problem) * 8), 4)
    parts = list(schedule.map(_tune, (problem, tuned, folds), chunks, name="penalty"))
    arrays = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
    paths = {name: Path(*[array[:, i] for array in arrays]) for i, name in enumerate(tuned)}
    penalty = problem.penalty
    for name, part in tuned.items():
        count = _N_STRENGTHS if part.strengths is None else len(part.strengths)
        strengths, deviance, strength = paths[name]
        paths[name] = Path(strengths[:, :count], deviance[:, :count], strength)
        penalty = penalty.with_strength(part.index, part.l1_ratio, strength)
    return replace(problem, penalty=replace(penalty, paths=paths))


def _with(problem: Problem, part: Tuned, strength: NDArray) -> Problem:
    assert problem.penalty is not None
    return replace(
        problem, penalty=problem.penalty.with_strength(part.index, part.l1_ratio, strength)
    )


def _tune(shared: tuple[Problem, Mapping[Any, Tuned], Mapping[Any, Any]], members: slice) -> Path:
    """Arrays of (members, penalties, ...), with NaN after the end of a shorter list."""
    problem, tuned, folds = shared[0].take(members), shared[1], shared[2]
    grids = [_strengths(problem, part, list(tuned.values())) for part in tuned.values()]
    shape = (problem.n_members, len(grids), max(grid.shape[1] for grid in grids))
    path = Path(np.full(shape, np.nan), np.full(shape, np.nan), np.empty(shape[:2]))
    for part, grid in zip(tuned.values(), grids, strict=True):
        problem = _with(problem, part, grid[:, grid.shape[1] // 2])
    for i, (name, part) in list(enumerate(tuned.items())) * min(len(tuned), 2):
        grid = grids[i]
        deviance = _held_out_deviance(problem, part, grid, folds[name])
        best = np.nan_to_num(deviance, nan=np.inf, posinf=np.inf).argmin(1)  # the strongest of ties
        path.strengths[:, i, : grid.shape[1]], path.deviance[:, i, : grid.shape[1]] = grid, deviance
        path.strength[:, i] = grid[np.arange(len(grid)), best]
        problem = _with(problem, part, path.strength[:, i])
    return path


def _held_out_deviance(problem: Problem, part: Tuned, grid: NDArray, folds: Folds) -> NDArray:
    """(members, strengths). All folds of all members are one batch at each strength."""
    count, n_folds = problem.n_members, folds.count
    members = np.repeat(np.arange(count), n_folds)
    held_out = np.broadcast_to(folds.held_out(problem), (count, n_folds, problem.n_rows))
    train, test = train_and_test(problem.take(members), held_out.reshape(len(members), -1))
    deviance = np.empty((len(members), grid.shape[1]))
    strengths = grid[members].T
    path: list[NDArray] = []
    for step, strength in enumerate(strengths):
        if step:
            train = replace(
                train, warm_start=_next_on_path(train, path[-2:], strengths[: step + 1])
            )
        solution = solve(_with(train, part, strength))
        path.append(np.where(solution.status[:, None] <= Status.BOUNDARY, solution.theta, np.nan))
        # Rows that no strength can predict say nothing of which is best.
        if not step and (lost := undetermined_rows(train, solution, test.predictor)) is not None:
            observations = replace(test.observations, where=test.observations.used & ~lost)
            test = replace(test, observations=observations)
        totals = measures.totals(test, solution)
        # Deviances under different shapes do not compare; likelihoods do.
        score = 2 * totals.loss if problem.n_auxiliary else totals.deviance
        deviance[:, step] = np.where(totals.nobs > 0, score, 0.0)
    return deviance.reshape(count, n_folds, -1).sum(1)


def _next_on_path(problem: Problem, path: list[NDArray], strengths: NDArray) -> NDArray:
    """A start for the last of `strengths`. A linear model's path is nearly straight in them."""
    if len(path) < 2 or not problem.predictor.is_linear:
        return path[-1]
    last_gap, gap = np.diff(strengths[-3:], axis=0)
    ahead = path[-1] + (path[-1] - path[-2]) * np.minimum(gap / last_gap, 1)[:, None]
    return np.where(ahead * path[-1] > 0, ahead, path[-1])


def _strengths(problem: Problem, part: Tuned, tuned: list[Tuned]) -> NDArray:
    """(members, strengths), from one that leaves nothing of the fit to one that does nothing."""
    if part.strengths is not None:
        return np.tile(part.strengths, (problem.n_members, 1))
    assert problem.penalty is not None
    score, curvature = (values[:, part.index] for values in _at_null(problem, tuned))
    top, bottom = 100 * curvature.max(1), 1e-4 * np.where(curvature > 0, curvature, np.inf).min(1)
    if problem.penalty.has_matrix:
        values = np.linalg.eigvalsh(problem.penalty.matrix[np.ix_(part.index, part.index)])
        top, bottom = top / values[values >= 1e-10 * values[-1]][0], bottom / values[-1]
    if part.l1_ratio:  # as in glmnet, from the weakest lasso that leaves only zeros
        zeros = 1.001 * np.abs(score).max(1) / part.l1_ratio
        top = np.where(zeros > 0, zeros, top)
        is_wide = problem.observations.used.sum(1) < 2 * len(part.index)
        bottom = np.minimum(
            top * np.where(is_wide, 1e-2, 1e-4), np.inf if part.l1_ratio == 1 else 100 * bottom
        )
    is_sound = np.isfinite(top + bottom) & (bottom > 0)  # a member with no data has no scale
    return np.geomspace(
        np.where(is_sound, top, 1.0), np.where(is_sound, bottom, 1e-4), _N_STRENGTHS, axis=1
    )


def _at_null(problem: Problem, tuned: list[Tuned]) -> tuple[NDArray, NDArray]:
    """The score and the information for each unit of weight, with what is tuned held at zero."""
    null, parameters = problem, problem.parameters
    if problem.predictor.is_linear:  # a curve may have no meaning there
        held = np.isin(np.arange(parameters.size), np.concatenate([part.index for part in tuned]))
        zero = np.clip(0.0, parameters.lower, parameters.upper)
        null = replace(problem, parameters=parameters.holding(held, zero))
        for part in tuned:  # this changes no estimate, and the final fit then reuses the program
            null = _with(null, part, np.ones(1))
    theta = filled(solve(null).theta, plain_start(problem, np.arange(problem.n_members)))

    def derivatives(members: slice) -> NDArray:
        solver = MatrixFreeSolver(replace(problem.take(members), penalty=None))
        point = solver.centred(theta[members])
        return np.stack([solver.gradient(point), solver.diagonal(point)])

    score, curvature = np.hstack([derivatives(members) for members in first_order.chunks(problem)])
    if not problem.predictor.is_linear:  # what the score would be at zero
        score = curvature * theta
    score, curvature = (values / problem.total_weight[:, None] for values in (score, curvature))
    if problem.penalty is None or problem.penalty.is_symmetric is None:
        return score, curvature
    # Nothing may depend on which class comes first: its slope balances the others'.
    k, by_class = problem.family.n_predictors, symmetric.by_class(problem, score)
    score = np.maximum(np.abs(score), np.tile(np.abs(by_class.sum(1)), k))
    curvature = np.tile(symmetric.column_variances(problem), k) * k / (k + 1) ** 2
    return score, np.broadcast_to(curvature, score.shape)
