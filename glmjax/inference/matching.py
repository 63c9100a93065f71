"""Replicates relabelled so that their peaks correspond to the estimate's."""

import itertools

import numpy as np

from .._types import NDArray
from ..engine.curves import exchangeable
from ..problem.problem import Problem
from .limits import nearest_turn


def matched(problem: Problem, theta: NDArray, runaway: NDArray) -> tuple[NDArray, NDArray]:
    if (order := _matching(problem, theta)) is None:
        return theta, runaway
    return np.take_along_axis(theta, order, 1), np.take_along_axis(runaway, order, 1)


def _matching(problem: Problem, theta: NDArray) -> NDArray | None:
    """The order of each replicate's parameters that brings its exchangeable groups, such as two
    peaks, nearest to those of the estimate."""
    if (index := exchangeable(problem)) is None:
        return None
    assert problem.hint is not None
    orders = index[np.array(list(itertools.permutations(range(len(index)))))]
    found, estimate = theta[:, orders], problem.hint[:, None, index]
    period = problem.parameters.period[index]
    gap = np.abs(nearest_turn(found, estimate, period) - estimate)
    if period.any():  # by place on the circle, where a taller peak has more say
        distance = gap / np.where(period > 0, period, np.inf) * np.abs(found[..., :1])
    else:  # a parameter in which the groups are alike has little say
        distance = gap / (gap + np.ptp(estimate, axis=2, keepdims=True) / 2)
    order = np.tile(np.arange(theta.shape[1]), (len(theta), 1))
    order[:, index] = orders[np.nansum(distance, axis=(2, 3)).argmin(1)]
    return order
