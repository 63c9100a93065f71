"""Optima on the edge of the family's domain, such as a Poisson mean of zero in some row."""

import numpy as np

from .._types import NDArray
from ..problem.problem import Problem
from .loop import Exit, Run
from .solver import Solver, put, take
from .verdict import is_level

_BARRIERS = 10.0 ** -np.arange(2, 13, 2)


def can_cross_edge(problem: Problem) -> bool:
    """Whether a finite predictor can give a mean that the family does not allow."""
    low, high = problem.family.mean_range
    safe = {"log", "softplus"} if high == np.inf else set()
    safe |= {"logit", "probit", "cauchit", "cloglog", "loglog"}
    return low > -np.inf and problem.link.name not in safe


def settle_on_edge(solver: Solver, members: NDArray, run: Run) -> NDArray:
    """Finish the runs that the edge has stopped, by following a shrinking barrier.

    Returns which of them end on the edge.
    """
    problem, on_edge = solver.problem, np.zeros(len(members), bool)
    if not (problem.family.reaches_edge and can_cross_edge(problem)):
        return on_edge
    stuck = np.flatnonzero((run.exit > Exit.MINIMUM) & (run.exit != Exit.INVALID))
    stuck = stuck[~problem.is_silent[members[stuck]]]
    level = problem.mean_response[members[stuck]]
    stuck = stuck[_distance_to_edge(problem, members[stuck], run.theta[stuck]) < 1e-4 * level]
    if not len(stuck):
        return on_edge
    level, theta, steps = problem.mean_response[members[stuck]], run.theta[stuck], run.steps[stuck]
    for barrier in _BARRIERS:
        inside = solver.run(members[stuck], theta, barrier=barrier * level, damping=0.0)
        theta, steps = inside.theta, steps + inside.steps
    final = solver.evaluate(members[stuck], theta)
    final = final._replace(exit=np.full(len(stuck), Exit.MINIMUM), steps=steps, polished=theta)
    is_settled = is_level(inside) | (inside.decrement < 1e-8)
    is_settled &= final.loss <= run.loss[stuck] + 1e-7 + 1e3 * final.noise
    put(run, stuck[is_settled], take(final, is_settled))
    on_edge[stuck] = is_settled & (_distance_to_edge(problem, members[stuck], theta) < 1e-5 * level)
    return on_edge


def _distance_to_edge(problem: Problem, members: NDArray, theta: NDArray) -> NDArray:
    if not len(members):
        return np.empty(0)
    part = problem.take(members)
    eta = part.predictor.eta(theta[:, part.n_shapes :])[:, 0]
    eta = eta if part.rows.offset is None else eta + part.rows.offset
    with np.errstate(all="ignore"):
        edges = [part.link.link(np.float64(end)) for end in part.family.mean_range]
        gaps = [np.abs(eta - edge) for edge in edges if np.isfinite(edge)]
    return np.where(part.rows.weight > 0, np.min(gaps, 0) if gaps else np.inf, np.inf).min(1)
