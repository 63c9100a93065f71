"""Estimates so well determined that a search of their replicates could only come back to them."""

import numpy as np

from ..._types import NDArray
from ...problem.problem import Problem
from ..information import diagonal
from ..reparameterisation import linear_form
from ..solution import Solution, Status
from .grid import SAME_CELL, cells_between, grid_starts
from .space import SearchSpace

# In standard errors. Noise favours a curve that far from the true one with a chance of 3e-5.
_FAR = 8
_NARROW = 2  # cells of the grid, which half as many standard errors may span


def can_be_isolated(problem: Problem) -> bool:
    """Only in plain least squares are the candidates' scores the true loss."""
    return (
        not problem.predictor.is_linear
        and problem.predictor.is_shared
        and not problem.curve.function.change_points.any()
        and linear_form(problem) is None
        and (problem.family.name, problem.link.name) == ("gaussian", "identity")
        and problem.penalty is None
        and problem.prior is None
        and problem.search is None
    )


def are_isolated(expected: Problem, solution: Solution, dispersion: NDArray) -> NDArray:
    """Whether all the curves that a parametric replicate might prefer lie around the estimate.

    `expected` has the fitted means for responses.
    """
    space, theta = SearchSpace(expected, expected.parameters.start), solution.theta
    members = np.arange(expected.n_members)
    if not space.searched or space.is_wide:
        return np.zeros(len(members), bool)
    spread = _FAR / 2 * np.sqrt(diagonal(solution.cov) * dispersion[:, None])
    is_isolated = solution.status == Status.CONVERGED
    ends = np.stack([theta - spread, theta + spread])
    is_isolated &= (cells_between(space, theta, ends) < _NARROW).all(0)
    if is_isolated.any():
        rivals = grid_starts(space, members[is_isolated], reach=_FAR**2 * dispersion / 2)
        is_far = cells_between(space, theta[rivals.member], rivals.theta) > 2 * SAME_CELL
        is_isolated[rivals.member[is_far]] = False
    return is_isolated


def first_steps(problem: Problem, solution: Solution, mean: NDArray, y: NDArray) -> NDArray:
    """Gauss-Newton steps from the estimates, for (members, replicates, rows) of responses.

    A member's replicates share its Jacobian there, so one product serves them all.
    """
    observations = problem.observations
    weight = problem.rows.weight
    if observations.exposure is not None:
        weight = weight / observations.filled(observations.exposure, 1.0)
    slopes = problem.curve.jacobian(solution.theta)[:, 0]
    influence = solution.cov @ np.where(weight[:, None] > 0, slopes * weight[:, None], 0.0)
    y = y if observations.used.all() else np.nan_to_num(y)
    return (
        np.einsum("mrn,mpn->mrp", y, influence) - np.einsum("mn,mpn->mp", mean, influence)[:, None]
    )
