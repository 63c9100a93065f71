"""The search for a curve's global optimum: a grid of candidates, polished, then a wider look."""

from dataclasses import replace

import numpy as np

from ..._types import NDArray
from ...core.loop import Exit
from ...problem.arrays import pick
from ...problem.curve import is_ready_made
from ...problem.pooling import nearby_rows
from ...problem.problem import Problem
from ..evidence import is_doubtful
from ..records import join, take
from ..solver import Run, Solver
from ..starts import filled, plain_start
from .explore import climb_change_points, explore
from .grid import SAME_CELL, cells_between, grid_starts
from .polish import Starts, improve, polish
from .space import SearchSpace

_COARSE_ROWS = 2048  # cells of neighbouring rows, on which a long recording is searched


def search(solver: Solver, members: NDArray, given: NDArray, warm_starts: list[NDArray]) -> Run:
    """The best run of each member. `warm_starts` are tried first; NaN in them is filled in."""
    if (in_use := _rows_in_use(solver.problem)) is not None:
        return search(Solver(in_use), members, given, warm_starts)
    space = SearchSpace(solver.problem, given)
    if (coarse := _coarsened(solver.problem)) is None:
        return _search_rows(solver, space, members, warm_starts)
    rough = search(Solver(coarse), members, given, warm_starts)
    best = polish(solver, Starts(members, rough.theta, rough.theta))
    best = climb_change_points(solver, space, members, best)
    # What looks like no proper optimum may be an effect of the merging.
    is_unsure = is_doubtful(best) | (best.exit == Exit.INVALID)
    if len(again := np.flatnonzero(is_unsure & ~solver.problem.is_silent[members])):
        best = improve(solver, members, best, grid_starts(space, members[again]))[0]
    return best


def _rows_in_use(problem: Problem) -> Problem | None:
    """Without those that every member leaves out, which must not set the candidates."""
    curve, used = problem.curve, problem.observations.used.any(0)
    if used.all() or not curve.function.is_rowwise:
        return None
    rows = np.flatnonzero(used)
    if curve.cache.get("in use", (None,))[0] != (key := rows.tobytes()):
        curve.cache["in use"] = key, curve.take_rows(rows)
    observations = problem.observations.take_rows(rows)
    return replace(problem, predictor=curve.cache["in use"][1], observations=observations)


def _coarsened(problem: Problem) -> Problem | None:
    """A long recording with neighbouring rows merged, on which a search costs far less."""
    curve = problem.curve
    is_long = problem.n_rows > 4 * _COARSE_ROWS
    if not (is_long and problem.averages_rows and curve.is_shared and curve.function.is_rowwise):
        return None
    if (merging := curve.cache.get("coarse")) is None:
        cells = nearby_rows(curve.table, _COARSE_ROWS)
        merging = curve.cache["coarse"] = (cells, curve.take_rows(cells.representatives))
    return problem.merged(*merging)


def _search_rows(
    solver: Solver, space: SearchSpace, members: NDArray, warm_starts: list[NDArray]
) -> Run:
    with solver.compiling():
        starts = grid_starts(space, members)
    likeliest = starts.theta[np.unique(starts.member, return_index=True)[1]]
    if solver.problem.warm_start is None:  # the first of equal optima stays: prefer positive ones
        signs = starts.theta[:, space.searched_entries + solver.problem.n_auxiliary] < 0
        starts = take(starts, np.argsort(signs.sum(1), kind="stable"))
    hinted = []
    for warm_start in warm_starts:
        theta = filled(pick(warm_start, members), likeliest)
        is_new = ~np.broadcast_to(np.isnan(pick(warm_start, members)).all(1), len(members))
        if warm_start is solver.problem.warm_start:  # a refit's estimate is usually found again
            is_new &= ~(cells_between(space, theta, likeliest) < SAME_CELL)
        hinted.append(take(Starts(members, theta, likeliest), is_new))
    best = polish(solver, join([*hinted, starts]), may_stop_early=True)
    # The plain start comes last, and a refit has had a better one in its warm start.
    is_untried = not (solver.problem.warm_start is not None or is_ready_made(space.curve.model))
    is_due = (is_untried | (best.exit > Exit.MINIMUM)) & ~solver.problem.is_silent[members]
    if len(again := members[is_due]):
        plain = Starts(again, plain_start(solver.problem, again), likeliest[is_due])
        best = improve(solver, members, best, plain)[0]
    return climb_change_points(solver, space, members, explore(solver, space, members, best))
