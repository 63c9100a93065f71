"""What the responses alone say about where to start."""

import numpy as np

from .._types import NDArray
from ..core.likelihood import Rows
from ..families import Categorical, Ordinal
from ..problem.arrays import weighted_sum
from ..problem.problem import Problem


def weighted_mean(values: NDArray, weight: NDArray) -> NDArray:
    return weighted_sum(values, weight) / weight.sum(-1)


def inner_mean(problem: Problem) -> NDArray:
    """Each member's mean response, moved off the edge of the domain."""
    mean, (low, high) = problem.mean_response, problem.family.mean_range
    if not problem.is_silent.any():
        return mean
    margin = np.minimum(0.5 / problem.compact_rows.weight.sum(-1), 0.25)
    return np.where(mean <= low, low + margin, np.where(mean >= high, high - margin, mean))


def to_predictor(problem: Problem, mean: NDArray) -> NDArray:
    """The link of `mean`; of its size where the link does not reach it."""
    eta = np.asarray(problem.link.link(mean), dtype=float)
    if np.isfinite(eta).all():
        return eta
    size = np.abs(mean)
    near = np.asarray(problem.link.link(np.maximum(size, size.mean(-1, keepdims=True) * 1e-3)))
    return np.where(np.isfinite(eta), eta, np.where(np.isfinite(near), near, 0.0))


def constant_predictor(problem: Problem) -> NDArray:
    """The (members, predictors) that fit best as constants, with the shapes at their start."""
    family, rows = problem.family, problem.compact_rows
    if isinstance(family, Ordinal):
        return np.zeros((problem.n_members, 1))
    if isinstance(family, Categorical):
        shares = family.class_shares(rows.y, rows.weight)
        return np.log(shares[:, -family.n_predictors :] / shares[:, :1])
    return to_predictor(problem, inner_mean(problem)[:, None])


def mean_offset(rows: Rows, is_log: bool = False) -> NDArray | float:
    """The typical offset; if it `is_log` of a factor, the log of the factors' mean."""
    if rows.offset is None:
        return 0.0
    if not is_log:
        return weighted_mean(rows.offset, rows.weight)[:, None]
    offset = np.where(rows.weight > 0, rows.offset, -np.inf)
    top = offset.max(1, keepdims=True)
    return top + np.log(weighted_mean(np.exp(offset - top), rows.weight))[:, None]


def initial_auxiliary(problem: Problem) -> NDArray:
    """(members, shapes), as given or from the moments of the responses."""
    family, rows = problem.family, problem.compact_rows
    if not family.auxiliary:
        return np.empty((problem.n_members, 0))
    if isinstance(family, Ordinal):
        at_least = 1 - np.cumsum(family.class_shares(rows.y, rows.weight), axis=1)[:, :-1]
        auxiliary = problem.link.link(at_least) - mean_offset(rows)
    else:
        auxiliary = family.initial_auxiliary(rows.y, rows.weight)
    return filled(problem.parameters.start[:, : problem.n_auxiliary], auxiliary)


def filled(given: NDArray, default: NDArray | float) -> NDArray:
    return np.where(np.isnan(given), default, given)
