"""The search for a curve's global optimum: a grid of candidates, polished, then a wider look."""

import numpy as np

from ..._types import NDArray
from ...problem.arrays import pick
from ..loop import Run
from ..records import join, take
from ..solver import Solver
from ..starts import filled
from .explore import climb_change_points, explore
from .grid import are_neighbours, grid_starts
from .polish import Starts, polish
from .survey import Survey


def search(solver: Solver, members: NDArray, given: NDArray, hints: list[NDArray]) -> Run:
    """The best run of each member. `hints` are tried first; NaN in them is filled in."""
    survey = Survey(solver.problem, given)
    starts = grid_starts(survey, members)
    likeliest = starts.theta[np.unique(starts.member, return_index=True)[1]]
    hinted = []
    for hint in hints:
        theta = filled(pick(hint, members), likeliest)
        is_new = ~np.broadcast_to(np.isnan(pick(hint, members)).all(1), len(members))
        if hint is solver.problem.hint:  # a refit's estimate is usually found again
            is_new &= ~are_neighbours(survey, theta, likeliest)
        hinted.append(take(Starts(members, theta, likeliest), is_new))
    best = polish(solver, join([*hinted, starts]))
    explore(solver, survey, members, best)
    climb_change_points(solver, survey, members, best)
    return best
