"""What the rows in use determine, where some columns are combinations of the others.

A combination of coefficients is estimable if it is orthogonal to the design's null space (Searle
1971). A cell with no data, or a level that a fold or a replicate lacks, gives rows that are not.
"""

from collections.abc import Iterator

import numpy as np

from .._types import NDArray
from ..families import Ordinal
from ..fitting import Solution, Status
from ..fitting.conditioning import independent
from ..problem.arrays import pick
from ..problem.predictor import Predictor
from ..problem.problem import Problem

_ROUNDING = 1e-7  # of the terms of a sum that should be zero


def undetermined_rows(fitted: Problem, solution: Solution, new: Predictor) -> NDArray | None:
    """(members, rows) of `new` at which the fit leaves the mean open; None if there are none."""
    found = None
    for member, null, size in _null_spaces(fitted, solution):
        rows = _columns(fitted, new, solution, member)
        is_open = np.abs(rows @ null) > _ROUNDING * (np.abs(rows) + size) @ np.abs(null)
        found = np.zeros((fitted.n_members, new.n_rows), bool) if found is None else found
        found[member] = is_open.any(1)
    return found


def undetermined_entries(fitted: Problem, solution: Solution, expected: NDArray) -> NDArray:
    """(members, size): coefficients that stand in for a dropped column, and so have changed their
    meaning. The columns that are `expected` to be dropped change none."""
    found, split = np.zeros(solution.dropped.shape, bool), fitted.n_auxiliary
    is_news = np.any(solution.dropped & ~expected, axis=1)
    for member, null, size in _null_spaces(fitted, solution, is_news):
        last = len(null) - 1 - (null != 0)[::-1].argmax(0)  # the column that each one drops
        implied = int(_implies_intercept(fitted))
        share = np.abs(null[:, ~expected[member, split + last - implied]]) * size[:, None]
        is_involved = (share > _ROUNDING * share.max(0)).any(1)
        found[member, :split] = implied and is_involved[0]
        found[member, split:] = np.resize(is_involved[implied:], fitted.parameters.size - split)
    return found


def lost_entries(fitted: Problem, solution: Solution) -> NDArray:
    """(members, size): what is dropped, and a formula's contrasts with an absent level."""
    design, dropped = fitted.predictor, solution.dropped
    if design.encode is None or not dropped.any():
        return dropped
    columns = _columns(fitted, design, solution, 0)
    columns = columns if design.blank is None else columns[~design.blank[0]]
    is_collinear = ~np.isin(np.arange(columns.shape[1]), independent(columns)[0])[-design.width :]
    expected = np.pad(np.tile(is_collinear, design.n_predictors), (fitted.n_auxiliary, 0))
    return dropped | undetermined_entries(
        fitted, solution, np.broadcast_to(expected, dropped.shape)
    )


def _null_spaces(
    problem: Problem, solution: Solution, among: NDArray | bool = True
) -> Iterator[tuple[int, NDArray, NDArray]]:
    """Each member that has one, a basis of it, (columns, k), and the size of each column."""
    is_linear, split = problem.predictor.is_linear, problem.n_auxiliary
    is_open = solution.undetermined & ~solution.runaway if is_linear else solution.is_uninformed
    is_open = is_open | solution.dropped
    is_suspect = is_open.any(1) & (solution.status < Status.FAILED) & among
    is_held = problem.parameters.is_fixed
    if problem.penalty is not None:  # it chooses among the values that the data leave open
        is_held = is_held | ((problem.penalty.l1 + problem.penalty.l2 > 0) & ~solution.dropped)
    known: dict[bytes, tuple[NDArray, NDArray]] = {}
    for member in np.flatnonzero(is_suspect).tolist():
        used, held = (pick(a, np.array([member]))[0] for a in (problem.observations.used, is_held))
        if not is_linear:  # along a ridge of the others, the curve is the one reported
            held = ~is_open[member] & (held | solution.undetermined[member])
        key = np.packbits(np.concatenate([used, held])).tobytes()
        if key not in known or not (is_linear and problem.predictor.is_shared):
            columns = _columns(problem, problem.predictor, solution, member)[used]
            held = held[split:][: problem.predictor.width]
            known[key] = _null_space(columns, ~np.pad(held, (columns.shape[1] - len(held), 0)))
        if known[key][0].size:
            yield member, *known[key]


def _null_space(columns: NDArray, is_free: NDArray) -> tuple[NDArray, NDArray]:
    """Each dependent column, less its regression on the columns before it."""
    free, size = np.flatnonzero(is_free), np.sqrt((columns**2).mean(0))
    kept = free[independent(columns[:, free])[0]]
    dependent = np.setdiff1d(free, kept)
    null = np.eye(len(is_free))[:, dependent]
    scaled = np.linalg.lstsq(columns[:, kept] / size[kept], columns[:, dependent], rcond=0)[0]
    null[kept] = -scaled / size[kept, None] * (kept[:, None] < dependent)
    return null, size


def _columns(problem: Problem, predictor: Predictor, solution: Solution, member: int) -> NDArray:
    """(rows, columns): one member's design, or its curve's Jacobian."""
    theta = solution.theta[[member], problem.n_auxiliary :]
    columns = predictor.take(np.array([member])).matrices(theta)[0].T.astype(float)
    if _implies_intercept(problem):
        return np.column_stack([np.ones(len(columns)), columns])
    return columns


def _implies_intercept(problem: Problem) -> bool:
    """An ordinal GLM's cut points do the work of a constant column."""
    return isinstance(problem.family, Ordinal) and problem.predictor.is_linear
