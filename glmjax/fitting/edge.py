"""Optima on the edge of the family's range, such as a Poisson mean of zero in some row.

They are reached by the barrier method (Fiacco and McCormick 1968): a sequence of fits with a log
barrier at the edge, each weaker than the last.
"""

import numpy as np

from .._types import NDArray
from ..core.loop import Exit
from ..core.tolerances import EQUAL, SINGULAR
from ..families import Ordinal
from ..problem.problem import Problem
from .diagnosis import Evidence, status_of
from .evidence import ZERO_LOSS, estimated
from .information import inflation, inverse_root, variances
from .records import improved, take
from .solution import Status
from .solver import Run, Solver, is_stationary
from .starts import can_cross_edge, inner_mean

# These three are relative to the mean response.
_BARRIERS = 10.0 ** -np.arange(2, 13, 2)
_NEAR = 1e-4  # the edge may be what has stopped a run
_ON = 1e-5  # only the last barrier keeps a mean from the edge
_SETTLED = 1e-8  # a decrement that is good enough under so steep a barrier
_BARRIER_COST = 1e-7  # the loss that the last barrier may add


def settle_on_edge(solver: Solver, members: NDArray, run: Run) -> tuple[Run, NDArray]:
    """With the runs that the edge has stopped finished; and which of them end on it."""
    problem, on_edge = solver.problem, np.zeros(len(members), bool)
    is_ordinal = isinstance(problem.family, Ordinal)  # an empty class has a probability of zero
    if not (is_ordinal or (problem.family.reaches_edge and can_cross_edge(problem))):
        return run, on_edge
    is_done = problem.is_silent[members] & (run.loss < ZERO_LOSS)
    stuck = np.flatnonzero((run.exit > Exit.MINIMUM) & (run.exit != Exit.INVALID) & ~is_done)
    levels = np.ones(len(members)) if is_ordinal else inner_mean(problem)[members]
    if len(stuck):
        stuck = stuck[_distance(problem, members[stuck], run.theta[stuck]) < _NEAR * levels[stuck]]
    if not len(stuck):
        return run, on_edge
    level, theta, steps = levels[stuck], run.theta[stuck], run.steps[stuck]
    for barrier in _BARRIERS:
        inside = solver.run(members[stuck], theta, barrier=barrier * level, damping=0.0)
        theta, steps = inside.theta, steps + inside.steps
    final = solver.evaluate(members[stuck], theta)
    final = final._replace(exit=np.full(len(stuck), Exit.MINIMUM), steps=steps, polished=theta)
    is_settled = is_stationary(inside) | (inside.decrement < _SETTLED)
    is_settled &= final.loss <= run.loss[stuck] + _BARRIER_COST + EQUAL * final.rounding
    on_edge[stuck] = is_settled & (_distance(problem, members[stuck], theta) < _ON * level)
    return improved(run, stuck, final, is_settled), on_edge


def with_edge(
    problem: Problem, members: NDArray, run: Run, on_edge: NDArray, evidence: Evidence
) -> Evidence:
    """On the edge the expected information is infinite, and what it suggested does not hold.

    The Hessian gives the covariance there.
    """
    if not len(chosen := np.flatnonzero(on_edge)):
        return evidence
    part, hessian = take(evidence, chosen), run.hessian[chosen]
    root = inverse_root(hessian, estimated(problem, members, run.theta)[chosen])
    is_singular = inflation(variances(root), hessian) > SINGULAR
    is_isolated = (status_of(part) <= Status.BOUNDARY) | ~is_singular.any(1)
    part = part._replace(
        root=root,
        on_edge=np.ones_like(part.on_edge),
        is_flat=np.zeros_like(part.is_flat),
        runaway=np.zeros_like(part.runaway),
        undetermined=is_singular,
    )
    return improved(evidence, chosen, part, is_isolated & ~part.dropped.any(1))


def _distance(problem: Problem, members: NDArray, theta: NDArray) -> NDArray:
    """Of the nearest row from the edge, on the link scale."""
    if isinstance(problem.family, Ordinal):
        return np.min(-np.diff(theta[:, : problem.n_auxiliary]), axis=1, initial=np.inf)
    part = problem.take(members)
    eta = part.predictor.eta(theta[:, part.n_auxiliary :])[:, 0]
    eta = eta if part.rows.offset is None else eta + part.rows.offset
    edges = [part.link.link(np.float64(end)) for end in part.family.mean_range]
    gaps = [np.abs(eta - edge) for edge in edges if np.isfinite(edge)]
    return np.where(part.rows.weight > 0, np.min(gaps, 0) if gaps else np.inf, np.inf).min(1)
