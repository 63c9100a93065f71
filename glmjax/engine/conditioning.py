"""Collinear columns dropped and nearly collinear ones made orthogonal, by QR."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from ..families import Ordinal
from ..problem.design import Design
from ..problem.problem import Problem

_COLLINEAR = 1e-11  # of a column's length, as in R's glm


class Conditioned(NamedTuple):
    problem: Problem
    transform: NDArray  # from its parameters to the original ones
    dropped: NDArray
    rounding: float  # the relative error of its columns


def condition(problem: Problem) -> Conditioned:
    """The problem on columns that are orthonormal under its members' average weights.

    Members must share the design. Columns that are bounded or penalised stay as they are.
    """
    design, parameters, split = problem.predictor, problem.parameters, problem.n_shapes
    assert isinstance(design, Design)
    is_plain = np.all(np.isinf(parameters.lower) & np.isinf(parameters.upper), axis=0)
    if problem.penalty is not None:
        is_plain &= ~(problem.penalty.l1.any(0) | problem.penalty.l2.any(0))
    plain = np.flatnonzero(is_plain[split:].reshape(design.n_predictors, -1).all(0))
    matrix = design.matrices()[0].T.astype(float)
    weight = problem.rows.weight / problem.rows.weight.sum(1, keepdims=True)
    columns = matrix[:, plain]
    n_implied = int(isinstance(problem.family, Ordinal))  # its cut points are an intercept
    columns = np.column_stack([np.ones((len(columns), n_implied)), columns])
    kept, factor = _independent(columns * np.sqrt(weight.mean(0))[:, None])
    kept, factor = plain[kept[n_implied:] - n_implied], factor[n_implied:, n_implied:]

    change = np.eye(design.width)
    change[np.ix_(kept, kept)] = np.linalg.inv(factor)
    transform = np.eye(parameters.size)
    transform[split:, split:] = np.kron(np.eye(design.n_predictors), change)
    matrix[:, kept] = _divide(matrix[:, kept], factor)

    def as_mask(chosen: NDArray) -> NDArray:
        mask = np.tile(np.isin(np.arange(design.width), chosen), design.n_predictors)
        return np.concatenate([np.zeros(split, bool), mask])

    dropped = as_mask(np.setdiff1d(plain, kept))
    parameters = replace(parameters, start=np.where(as_mask(plain), np.nan, parameters.start))
    conditioned = replace(
        problem,
        predictor=Design.of(
            matrix, has_intercept=design.has_intercept, n_predictors=design.n_predictors
        ),
        parameters=parameters.holding(dropped, np.zeros(())),
        hint=None,
    )
    magnified = np.linalg.norm(factor, axis=0)[:, None] * change[np.ix_(kept, kept)]
    return Conditioned(conditioned, transform, dropped, 1e-16 * np.abs(magnified).max(initial=1))


def _independent(columns: NDArray) -> tuple[NDArray, NDArray]:
    """The columns that do not depend on earlier ones, and their triangular factor."""
    factor: Any = np.linalg.qr(columns, mode="r")
    lengths, kept = np.linalg.norm(factor, axis=0), np.arange(columns.shape[1])
    while True:
        remainders = np.zeros(len(kept))
        remainders[: min(factor.shape)] = np.abs(np.diag(factor))
        dependent = np.flatnonzero(remainders <= _COLLINEAR * lengths[kept])
        if not len(dependent):
            return kept, factor * np.sign(np.diag(factor))[:, None]
        kept = np.delete(kept, dependent[0])
        factor = np.linalg.qr(np.delete(factor, dependent[0], axis=1), mode="r")


def _divide(columns: NDArray, factor: NDArray) -> NDArray:
    from scipy.linalg import solve_triangular

    return np.asarray(solve_triangular(factor, columns.T, trans="T")).T
