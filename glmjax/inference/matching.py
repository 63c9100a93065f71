"""Label switching undone: refits relabelled so that their peaks correspond to the estimate's."""

import itertools
from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..fitting.switching import Symmetry, symmetries
from ..problem.parameters import nearest_turn
from ..problem.problem import Problem


def matched(problem: Problem, theta: NDArray, runaway: NDArray) -> tuple[NDArray, NDArray]:
    """Each refit and its flags, with exchangeable groups nearest to those of the warm start."""
    for symmetry in symmetries(problem):
        theta, order = symmetry.relabelled(problem, theta, _nearest(problem, symmetry, theta))
        runaway = np.take_along_axis(runaway, order, 1)
    return theta, runaway


def within_lobes(problem: Problem) -> Problem:
    """With each angle that a swap would turn kept within a quarter period of its warm start."""
    model, parameters = problem.predictor.model, problem.parameters
    if model is None or not model.turning:
        return problem
    index, is_fixed = parameters.layout.groups, parameters.is_fixed
    first, second = (is_fixed[:, index[g[0]].ravel()].all(1) for g in model.exchangeable)
    can_swap, reach = (first == second)[:, None], np.full(is_fixed.shape, np.inf)
    for angles in (index[name].ravel() for name in model.turning):
        reach[:, angles] = np.where(can_swap, parameters.period[angles] / 4, np.inf)
    lower = np.fmax(parameters.lower, problem.warm_start - reach)
    upper = np.fmin(parameters.upper, problem.warm_start + reach)
    return replace(problem, parameters=replace(parameters, lower=lower, upper=upper))


def matchable(problem: Problem) -> Problem:
    """Replicates kept to the estimate's lobes where `vary` leaves no relabelling that would."""
    return problem if symmetries(problem) else within_lobes(problem)


def _nearest(problem: Problem, symmetry: Symmetry, theta: NDArray) -> NDArray:
    assert problem.warm_start is not None
    index, turning, period = symmetry.groups, symmetry.turning, problem.parameters.period
    if len(turning):  # the lobe that points the estimate's way comes first
        angle = 2 * np.pi * (theta - problem.warm_start)[:, turning] / period[turning]
        return np.where(np.cos(angle).sum(1, keepdims=True) < 0, [1, 0], [0, 1])
    rankings = np.array(list(itertools.permutations(range(len(index)))))
    found, estimate = theta[:, index[rankings]], problem.warm_start[:, None, index]
    period = period[index]
    gap = np.abs(nearest_turn(found, estimate, period) - estimate)
    if period.any():  # by place on the circle, where a taller peak has more say
        say = np.abs(theta[:, symmetry.leading[rankings]]).sum(-1, keepdims=True)
        distance = gap / np.where(period > 0, period, np.inf) * say
    else:  # a parameter in which the groups are alike has little say
        distance = gap / (gap + np.ptp(estimate, axis=2, keepdims=True) / 2)
    return rankings[np.nansum(distance, axis=(2, 3)).argmin(1)]
