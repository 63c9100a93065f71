"""A multinomial lasso that treats all classes alike, as glmnet's does.

It is fitted with coefficients for class 0 too, and reported as log odds against that class.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._types import NDArray
from ..problem.penalty import Penalty, identity
from ..problem.problem import Problem
from .information import square_root
from .solution import Solution

_FAINT_RIDGE = 1e-6  # of a column's variance


def applies(problem: Problem) -> bool:
    penalty = problem.penalty
    return penalty is not None and penalty.is_symmetric is not None and bool(penalty.l1.any())


def by_class(problem: Problem, values: NDArray) -> NDArray:
    """(members, classes, columns), with zeros for class 0."""
    values = values.reshape(len(values), problem.family.n_predictors, -1)
    return np.pad(values, [(0, 0), (1, 0), (0, 0)])


def repeats_a_class(problem: Problem, theta: NDArray) -> NDArray:
    """Where a lasso has set two classes' coefficients to zero, their log odds are one parameter."""
    if not applies(problem):
        return np.zeros(theta.shape, bool)
    coef = by_class(problem, theta)[:, 1:]
    is_earlier = np.tri(coef.shape[1], k=-1, dtype=bool)[:, :, None]
    return ((coef[:, :, None] == coef[:, None]) & is_earlier).any(2).reshape(theta.shape)


def column_variances(problem: Problem) -> NDArray:
    """(members or 1, columns)."""
    design = problem.design
    weight = problem.rows.weight[:, None]
    share = weight / np.maximum(weight.sum(-1, keepdims=True), 1e-300)
    columns = design.matrices()
    return np.stack(
        [
            np.vecdot((column - np.vecdot(column, share[:, 0])[:, None]) ** 2, share[:, 0])
            for column in columns.swapaxes(0, 1)
        ],
        axis=1,
    )


def solve_with(solve: Callable[[Problem], Solution], problem: Problem) -> Solution:
    """Adding a number to a column's coefficient in every class changes only the penalty.

    A pure lasso is least where the median coefficient is zero, and with an even number of classes
    that leaves a tie. So a faint ridge finds the median class, which is then held at zero.
    """
    whole, count = _with_all_classes(problem), problem.n_members
    assert whole.penalty is not None
    shape = (count, whole.family.n_predictors, -1)
    is_tied = ~whole.parameters.is_fixed & (whole.penalty.l2 == 0)
    is_tied = np.all(np.broadcast_to(is_tied, (count, is_tied.shape[1])).reshape(shape), 1)[:, None]
    if is_tied.any():
        faint = is_tied * _FAINT_RIDGE * column_variances(problem)[:, None]
        l2 = whole.penalty.l2 + np.tile(faint[:, 0], shape[1])
        first = solve(replace(whole, penalty=replace(whole.penalty, l2=l2)))
        coef = np.nan_to_num(first.theta).reshape(shape)
        median = np.argsort(coef, axis=1)[:, shape[1] // 2, None]
        coef = coef - is_tied * np.take_along_axis(coef, median, 1)
        is_held = (is_tied & (np.arange(shape[1])[:, None] == median)).reshape(count, -1)
        parameters = whole.parameters.holding(is_held, np.zeros(()))
        whole = replace(whole, parameters=parameters, warm_start=coef.reshape(count, -1))
    return _against_first_class(solve(whole), shape[1])


def _with_all_classes(problem: Problem) -> Problem:
    """Class 0 stays at zero in a column with no lasso, and in one whose log odds have bounds."""
    penalty, parameters, n_classes = problem.penalty, problem.parameters, problem.family.n_classes  # type: ignore[attr-defined]
    assert penalty is not None and penalty.is_symmetric is not None
    width = len(penalty.is_symmetric)
    is_bounded = by_class(problem, np.isfinite(parameters.lower) | np.isfinite(parameters.upper))
    is_released = penalty.is_symmetric & (penalty.l1[:, :width] > 0) & ~is_bounded.any(1)

    def widened(values: NDArray, first: Any) -> NDArray:
        rows = max(len(values), len(first))
        return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in (first, values)])

    reach, zero = np.where(is_released, np.inf, 0.0), np.zeros((1, width))
    is_plain = np.tile(penalty.is_symmetric & penalty.l1[:, :width].any(0), n_classes)
    matrix, has_matrix = identity(len(is_plain)), penalty.l2[:, ~is_plain[width:]].any()
    if has_matrix:
        matrix = np.where(is_plain | is_plain[:, None], matrix, np.pad(penalty.matrix, (width, 0)))
    l1, l2 = (widened(strength, strength[:, :width]) for strength in (penalty.l1, penalty.l2))
    design = replace(problem.design, n_predictors=n_classes)
    return replace(
        problem,
        predictor=design,
        family=replace(problem.family, has_reference=False),  # type: ignore[call-arg]
        parameters=replace(
            parameters,
            layout=design.layout,
            lower=widened(parameters.lower, -reach),
            upper=widened(parameters.upper, reach),
            start=widened(parameters.start, zero),
            period=np.zeros(len(is_plain)),
        ),
        penalty=Penalty(l1, l2, matrix, bool(has_matrix)),
        warm_start=None if problem.warm_start is None else widened(problem.warm_start, zero),
    )


def _against_first_class(solution: Solution, n_classes: int) -> Solution:
    width = solution.theta.shape[1] // n_classes

    def pair(values: NDArray) -> tuple[NDArray, NDArray]:
        return values[:, width:], np.concatenate([values[:, :width]] * (n_classes - 1), axis=1)

    flags = {
        name: np.logical_or(*pair(getattr(solution, name)))
        for name in ("at_bound", "runaway", "undetermined", "dropped")
    }
    root = solution.root
    if root is not None:
        root = np.subtract(*pair(root))
        root = square_root(root @ root.swapaxes(1, 2))
    return solution._replace(theta=np.subtract(*pair(solution.theta)), root=root, **flags)
