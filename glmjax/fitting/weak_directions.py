"""Evidence on a fit whose information is too large to form, from the directions it cannot see.

Conjugate gradients find each one, for about the cost of another fit.
"""

import numpy as np

from .._types import NDArray
from ..core.tolerances import SINGULAR
from .diagnosis import Evidence
from .evidence import at_face_value, estimated
from .matrix_free import MatrixFreeSolver
from .solver import Run, is_stationary
from .starts import plain_start

_NULL_RESIDUAL, _AWAY_RESIDUAL = 1e-10, 1e-5  # relative, at which conjugate gradients stop
_INVOLVED = 1e-3  # of a weak direction's largest entry
_MOST_DROPPED = 32  # collinear columns that are looked for, one by one
_RUNAWAY = 1e4  # times less information along the path than under a constant mean
_NO_WORSE = 1e-2  # of the dispersion: the loss that going as far again may cost


def examine(solver: MatrixFreeSolver, run: Run) -> Evidence:
    problem, members, theta = solver.problem, np.arange(len(run.theta)), run.theta
    evidence = at_face_value(problem, members, run._replace(polished=solver.centred(theta, -1)))
    has_ridge = (problem.strengths[1] > 0) & (solver.data.penalty_matrix is None)
    suspects = estimated(problem, members, evidence.theta) & ~evidence.at_bound & ~has_ridge
    if not (suspects := suspects & is_stationary(run)[:, None]).any():
        return evidence
    neutral = solver.centred(plain_start(problem, members))
    diagonal = solver.diagonal(neutral)
    root = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    evidence = evidence._replace(dropped=suspects & (diagonal == 0) & (theta == 0))
    suspects &= diagonal > 0
    point = neutral if problem.predictor.is_linear else theta
    evidence = _with_collinearity(solver, evidence, point, suspects, root)

    # A fit that runs away has gone far in a direction that it no longer sees, and can go on.
    scale, unit = suspects / root, solver.dispersion
    away, cost = solver.unseen_part(theta, scale, (theta - neutral) * root, _AWAY_RESIDUAL)
    neutral_cost = solver.unseen_part(neutral, scale, away, np.inf)[1]
    is_diverged = (neutral_cost > unit) & (neutral_cost > _RUNAWAY * cost)
    if not is_diverged.any():
        return evidence
    is_diverged &= (
        solver.evaluate(members, theta + away * scale).loss <= run.loss + _NO_WORSE * unit
    )
    return evidence._replace(runaway=is_diverged[:, None] & _move(solver, away, root)[1])


def _move(solver: MatrixFreeSolver, direction: NDArray, root: NDArray) -> tuple[NDArray, NDArray]:
    """A direction in units of 1 / `root` as a move of the user's parameters, and which it moves."""
    move = solver.centred(direction / root, -1)
    return move, np.abs(move * root) > _INVOLVED * np.abs(direction).max(1, keepdims=True)


def _with_collinearity(
    solver: MatrixFreeSolver, evidence: Evidence, point: NDArray, suspects: NDArray, root: NDArray
) -> Evidence:
    """What the data do not see of a random move lies in the null space.

    As in R, a design then drops the last column that is involved, and the others take its part.
    """
    problem, rng, members = solver.problem, np.random.default_rng(0), np.arange(len(point))
    is_open = np.isinf(problem.parameters.lower) & np.isinf(problem.parameters.upper)
    can_drop = is_open & (problem.strengths[0] == 0) & problem.predictor.is_linear
    can_drop &= problem.parameters.size <= problem.n_rows + _MOST_DROPPED
    theta, dropped = evidence.theta, evidence.dropped
    for count in range(_MOST_DROPPED + 1):
        scale, random = (suspects & ~dropped) / root, rng.standard_normal(theta.shape[1])
        null, cost = solver.unseen_part(point, scale, random, _NULL_RESIDUAL)
        length, (move, is_involved) = np.vecdot(null, null), _move(solver, null, root)
        is_flat = (length > _NULL_RESIDUAL) & (cost * SINGULAR < length)
        drops = is_flat & (can_drop | ~is_involved).all(1)
        if count == _MOST_DROPPED or not drops.any():
            break
        last = theta.shape[1] - 1 - is_involved[:, ::-1].argmax(1)
        length = theta[members, last] / move[members, last]
        dropped = dropped | (drops[:, None] & (np.arange(theta.shape[1]) == last[:, None]))
        shift = np.where(drops[:, None] & can_drop, length[:, None] * move, 0.0)
        theta = np.where(dropped, 0.0, theta - shift)
    undetermined = is_flat[:, None] & is_involved
    return evidence._replace(
        theta=theta, is_flat=is_flat, undetermined=undetermined, dropped=dropped
    )
