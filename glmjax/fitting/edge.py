"""Optima on the edge of the family's domain, such as a Poisson mean of zero in some row."""

import numpy as np

from .._types import NDArray
from ..core.loop import Exit, Run
from ..families import Ordinal
from ..problem.problem import Problem
from .diagnosis import estimated, is_stationary
from .information import SINGULAR, inflation, inverse_root, variances
from .records import put, take
from .solution import Solution, Status
from .solver import Solver
from .starts import inner_mean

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
    is_ordinal = isinstance(problem.family, Ordinal)  # an empty class has a probability of zero
    if not (is_ordinal or (problem.family.reaches_edge and can_cross_edge(problem))):
        return on_edge
    is_done = problem.is_silent[members] & (run.loss < 1e-8)
    stuck = np.flatnonzero((run.exit > Exit.MINIMUM) & (run.exit != Exit.INVALID) & ~is_done)
    if not len(stuck):
        return on_edge
    levels = np.ones(len(members)) if is_ordinal else inner_mean(problem)[members]
    stuck = stuck[
        _distance_to_edge(problem, members[stuck], run.theta[stuck]) < 1e-4 * levels[stuck]
    ]
    if not len(stuck):
        return on_edge
    level, theta, steps = levels[stuck], run.theta[stuck], run.steps[stuck]
    for barrier in _BARRIERS:
        inside = solver.run(members[stuck], theta, barrier=barrier * level, damping=0.0)
        theta, steps = inside.theta, steps + inside.steps
    final = solver.evaluate(members[stuck], theta)
    final = final._replace(exit=np.full(len(stuck), Exit.MINIMUM), steps=steps, polished=theta)
    is_settled = is_stationary(inside) | (inside.decrement < 1e-8)
    is_settled &= final.loss <= run.loss[stuck] + 1e-7 + 1e3 * final.rounding
    put(run, stuck[is_settled], take(final, is_settled))
    on_edge[stuck] = is_settled & (_distance_to_edge(problem, members[stuck], theta) < 1e-5 * level)
    return on_edge


def mark_edge(
    solution: Solution, run: Run, on_edge: NDArray, problem: Problem, members: NDArray
) -> None:
    """On the edge the expected information is infinite, so the Hessian gives the covariance."""
    if not len(chosen := np.flatnonzero(on_edge)):
        return
    hessian = run.hessian[chosen]
    root = inverse_root(hessian, estimated(problem, members, run)[chosen])
    is_singular = inflation(variances(root), hessian) > SINGULAR
    is_isolated = (solution.status[chosen] <= Status.BOUNDARY) | ~is_singular.any(1)
    is_isolated &= ~solution.dropped[chosen].any(1)
    chosen, root = chosen[is_isolated], root[is_isolated]
    solution.status[chosen], solution.root[chosen] = Status.BOUNDARY, root
    solution.undetermined[chosen], solution.runaway[chosen] = is_singular[is_isolated], False


def _distance_to_edge(problem: Problem, members: NDArray, theta: NDArray) -> NDArray:
    if isinstance(problem.family, Ordinal):
        return np.min(-np.diff(theta[:, : problem.n_auxiliary]), axis=1, initial=np.inf)
    part = problem.take(members)
    eta = part.predictor.eta(theta[:, part.n_auxiliary :])[:, 0]
    eta = eta if part.rows.offset is None else eta + part.rows.offset
    with np.errstate(all="ignore"):
        edges = [part.link.link(np.float64(end)) for end in part.family.mean_range]
        gaps = [np.abs(eta - edge) for edge in edges if np.isfinite(edge)]
    return np.where(part.rows.weight > 0, np.min(gaps, 0) if gaps else np.inf, np.inf).min(1)
