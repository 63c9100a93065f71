"""Label switching: groups of a curve's parameters that can swap places and leave it as it is."""

from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..problem.prior import log_densities
from ..problem.problem import Problem
from .solution import Solution

_SAME_PRIOR = 1e-10  # a log density summed in another order agrees to this


class Symmetry(NamedTuple):
    """Positions in the vector of parameters."""

    groups: NDArray  # (groups, entries)
    leading: NDArray  # (groups, entries) of each group's first parameter
    turning: NDArray  # angles that a swap moves by half their period

    def relabelled(
        self, problem: Problem, theta: NDArray, ranking: NDArray
    ) -> tuple[NDArray, NDArray]:
        """`theta` with each member's groups in its row of `ranking`; and the order of its entries.

        A member stays as it is where its bounds, fixed values, penalty or prior tell them apart.
        """
        parameters, same = problem.parameters, np.arange(theta.shape[1])
        order = np.tile(same, (len(theta), 1))
        order[:, self.groups] = self.groups[ranking]
        is_turned = (order != same).any(1, keepdims=True) & np.isin(same, self.turning)
        new = np.take_along_axis(theta, order, 1) + is_turned * parameters.period / 2

        def place(values: NDArray) -> NDArray:
            """0 outside the bounds, 1 inside, 2 on one and 3 if fixed."""
            lower, upper = parameters.lower, parameters.upper
            values = parameters.within_arcs(values, lower, upper)
            is_on = (values == lower) | (values == upper)
            return np.where(parameters.is_fixed, 3, 2 * is_on + (values > lower) * (values < upper))

        before = place(theta)
        is_alike = place(new) == np.take_along_axis(before, order, 1)
        is_alike &= ~parameters.is_fixed | (new == theta)
        if (penalty := problem.penalty) is not None:
            for strength in np.broadcast_arrays(penalty.l1, penalty.l2, theta)[:2]:
                is_alike &= np.take_along_axis(strength, order, 1) == strength * ~is_turned
            matrix = penalty.matrix
            is_alike &= (matrix[order[:, :, None], order[:, None]] == matrix).all(2)
        if problem.prior is not None:
            after, was = (log_densities(problem.prior, values) for values in (new, theta))
            is_alike &= np.isclose(after, was, rtol=_SAME_PRIOR, atol=_SAME_PRIOR)[:, None]
        is_free = (is_alike | np.isnan(theta)).all(1, keepdims=True)
        return parameters.wrap(np.where(is_free, new, theta)), np.where(is_free, order, same)


def symmetries(problem: Problem) -> list[Symmetry]:
    """One for a model with exchangeable groups, or one for each level if `vary` splits them all."""
    model, index = problem.predictor.model, problem.parameters.layout.groups
    if model is None or not (groups := model.exchangeable):
        return []
    if len({tuple(index[name].shape for name in group) for group in groups}) > 1:
        return []
    is_split = set(model.turning).union(*groups) <= set(model.varying)

    def at(level: int | slice) -> Symmetry:
        def entries(names: tuple[str, ...]) -> NDArray:
            return np.array(
                [i for name in names for i in np.ravel(index[name].ravel()[level])], int
            )

        whole, first = (np.array([entries(tuple(g[:n])) for g in groups]) for n in (None, 1))
        return Symmetry(whole, first, entries(tuple(model.turning)))

    return (
        list(map(at, range(len(problem.curve.reading.levels)))) if is_split else [at(slice(None))]
    )


def in_standard_form(problem: Problem, solution: Solution) -> Solution:
    """Angles wrapped, and exchangeable groups in descending order."""
    if problem.parameters.period.any():
        solution = solution._replace(theta=problem.parameters.wrap(solution.theta))
    for symmetry in symmetries(problem):
        ranking = np.argsort(-_sizes(problem, symmetry, solution.theta), axis=1, kind="stable")
        theta, order = symmetry.relabelled(problem, solution.theta, ranking)
        solution = solution.reordered(order)._replace(theta=theta)
    return solution


def _sizes(problem: Problem, symmetry: Symmetry, theta: NDArray) -> NDArray:
    """(members, groups): the first parameter, or the most that a peak adds at any observation."""
    if not problem.curve.model.ranks_by_height:
        return theta[:, symmetry.leading].sum(2)

    def alone(gains: NDArray) -> NDArray:
        others = np.isin(np.arange(theta.shape[1]), np.setdiff1d(symmetry.leading, gains))
        return problem.curve.eta(np.where(others, 0.0, theta)[:, problem.n_auxiliary :])[:, 0]

    floor, is_used = alone(np.empty(0, int)), problem.rows.weight > 0
    heights = [np.where(is_used, alone(gains) - floor, -np.inf) for gains in symmetry.leading]
    return np.stack([height.max(1) for height in heights], axis=1)
