"""Collinear columns dropped and nearly collinear ones made orthogonal, by QR.

Normal equations square the condition number, and a Householder factorisation does not.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..families import Ordinal
from ..problem.design import Design
from ..problem.problem import Problem
from .information import square_root

_COLLINEAR = 1e-11  # of a column's length, as in R's glm
_EPSILON = 1e-16  # the relative rounding error of a float64


class Conditioned(NamedTuple):
    problem: Problem
    transform: NDArray  # from its parameters to the original ones
    dropped: NDArray
    rounding: float  # the relative error of its columns


def are_alike(problem: Problem) -> bool:
    """Whether one change of coordinates serves every member."""
    parameters, penalty = problem.parameters, problem.penalty
    is_open = np.isinf(parameters.lower) & np.isinf(parameters.upper)
    if not problem.predictor.is_shared or (is_open != is_open[0]).any():
        return False
    if penalty is None:
        return True
    shares = penalty.l2 / np.maximum(penalty.l2.sum(1, keepdims=True), 1e-300)
    return np.allclose(shares, shares[0], 1e-12, 0) and not np.ptp(np.sign(penalty.l1), 0).any()


def condition(problem: Problem) -> Conditioned:
    """The problem on columns that are orthonormal under its members' average weights.

    Members must be alike. A ridge counts as further rows. The coefficient of a column with bounds
    or a lasso must keep its meaning, so that column only loses what the plain ones explain.
    """
    design, parameters, split = problem.design, problem.parameters, problem.n_auxiliary
    is_open = np.all(np.isinf(parameters.lower) & np.isinf(parameters.upper), axis=0)
    ridge, strength = _ridge(problem)
    has_lasso = np.False_ if problem.penalty is None else problem.penalty.l1.any(0)

    def columns_where(holds: NDArray) -> NDArray:
        by_class = holds[split:].reshape(design.n_predictors, -1)
        # Holding class 0 at zero, where it has coefficients too, restricts no log odds.
        return np.flatnonzero(by_class[not getattr(problem.family, "has_reference", True) :].all(0))

    smooth = columns_where(is_open & ~has_lasso)
    plain = columns_where(is_open & ~has_lasso & (np.diag(ridge) == 0))
    others = np.setdiff1d(np.arange(design.width), smooth)
    matrix = design.matrices()[0].T.astype(float)
    weight = (problem.rows.weight / problem.rows.weight.sum(1, keepdims=True)).mean(0)
    means = np.zeros(design.width)
    if isinstance(problem.family, Ordinal) and is_open[:split].all():  # they are its intercept
        lengths, means = np.sqrt(weight @ matrix**2), weight @ matrix
        matrix -= means
        matrix *= np.sqrt(weight @ matrix**2) > _COLLINEAR * lengths

    order = np.concatenate([plain, np.setdiff1d(smooth, plain)])
    rows = np.sqrt(weight)[:, None] * matrix[:, order]
    if len(order) > len(plain):
        block = ridge[np.ix_(order - design.width, order - design.width)]  # of the last class
        rows = np.vstack([rows, square_root(block[None])[0].T])
    kept, factor = independent(rows)
    kept, n_plain = order[kept], np.isin(order[kept], plain).sum()
    change = np.eye(design.width)
    change[np.ix_(kept, kept)] = np.linalg.inv(factor)
    magnified = np.linalg.norm(factor, axis=0)[:, None] * change[np.ix_(kept, kept)]
    matrix[:, kept] = _divide(matrix[:, kept], factor)

    basis, lengths = matrix[:, kept[:n_plain]], np.sqrt(weight @ matrix[:, others] ** 2)
    explained = (basis.T * weight) @ matrix[:, others]
    left = matrix[:, others] - basis @ explained
    matrix[:, others] = left * (np.sqrt(weight @ left**2) > _COLLINEAR * lengths)
    change[:, others] -= change[:, kept[:n_plain]] @ explained

    transform = np.eye(parameters.size)
    transform[split:, split:] = np.kron(np.eye(design.n_predictors), change)
    transform[:split, split : split + design.width] = -means @ change

    def as_mask(chosen: NDArray) -> NDArray:
        mask = np.tile(np.isin(np.arange(design.width), chosen), design.n_predictors)
        return np.concatenate([np.zeros(split, bool), mask])

    dropped = as_mask(np.setdiff1d(smooth, kept))
    is_moved = as_mask(smooth) | ((np.arange(parameters.size) < split) & means.any())
    parameters = replace(parameters, start=np.where(is_moved, np.nan, parameters.start))
    penalty = problem.penalty
    if penalty is not None and ridge.any():
        l2 = strength[:, None] * (np.diag(ridge) > 0)
        penalty = replace(penalty, l2=l2, matrix=transform.T @ ridge @ transform, has_matrix=True)
    has_intercept = design.has_intercept and (not n_plain or 0 in plain)
    conditioned = replace(
        problem,
        predictor=Design.of(matrix, has_intercept=has_intercept, n_predictors=design.n_predictors),
        parameters=parameters.holding(dropped, np.zeros(())),
        penalty=penalty,
        warm_start=None,
    )
    return Conditioned(conditioned, transform, dropped, _EPSILON * np.abs(magnified).max(initial=1))


def _ridge(problem: Problem) -> tuple[NDArray, NDArray]:
    """The members' average quadratic penalty, and each one's as a multiple of it."""
    size, penalty = problem.parameters.size, problem.penalty
    if penalty is None or not penalty.l2.any():
        return np.zeros((size, size)), np.zeros(1)
    root, totals = np.sqrt(penalty.l2.mean(0)), penalty.l2.sum(1)
    return root[:, None] * penalty.matrix * root, totals / totals.mean()


def independent(columns: NDArray) -> tuple[NDArray, NDArray]:
    """The columns that do not depend on earlier ones, and their triangular factor."""
    factor = np.asarray(np.linalg.qr(columns, mode="r"))
    lengths, kept = np.linalg.norm(factor, axis=0), np.arange(columns.shape[1])
    while True:
        remainders = np.zeros(len(kept))
        remainders[: min(factor.shape)] = np.abs(np.diag(factor))
        dependent = np.flatnonzero(remainders <= _COLLINEAR * lengths[kept])
        if not len(dependent):
            return kept, factor * np.sign(np.diag(factor))[:, None]
        kept = np.delete(kept, dependent[0])
        factor = np.asarray(np.linalg.qr(np.delete(factor, dependent[0], axis=1), mode="r"))


def _divide(columns: NDArray, factor: NDArray) -> NDArray:
    from scipy.linalg import solve_triangular

    return np.asarray(solve_triangular(factor, columns.T, trans="T")).T
