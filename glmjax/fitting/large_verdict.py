"""The status of a fit whose information matrix is too large to form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.matrix_free import Lanes, Loss
from .descent import Descent
from .diagnosis import estimated, mark, mark_silent
from .information import SINGULAR
from .solution import Solution, Status


class _Weak(NamedTuple):
    """The part of a move, in scaled coordinates, that the information cannot see."""

    direction: Any
    cost: Any  # its square under the information


def _weak_part(loss: Loss, theta: Array, scale: Array, move: Array, tolerance: Array) -> _Weak:
    information = loss.information(theta)

    def times(vector: Array) -> Array:
        return scale * information(scale * vector)

    limit = tolerance * jnp.linalg.norm(move)
    seen = jax.scipy.sparse.linalg.cg(times, times(move), tol=0.0, atol=limit, maxiter=2000)[0]
    return _Weak(move - seen, (move - seen) @ times(move - seen))


def judge(lanes: Lanes, run: Descent, has_arrived: NDArray, neutral: NDArray) -> Solution:
    problem, (point, steps, *_) = lanes.problem, run
    is_valid = np.isfinite(point.loss + run.decrement)
    theta = np.where(is_valid[:, None], lanes.centred(point.theta, -1), np.nan)
    free = estimated(problem, np.arange(len(theta)), point)  # type: ignore[arg-type]
    at_bound = free & ((theta == lanes.own.lower) | (theta == lanes.own.upper))
    status = np.select(
        [problem.total_weight == 0, ~is_valid, ~has_arrived, at_bound.any(1)],
        [Status.NO_DATA, Status.FAILED, Status.MAX_STEPS, Status.BOUNDARY],
        Status.CONVERGED,
    ).astype(np.int8)
    runaway, undetermined, dropped = np.zeros((3, *theta.shape), bool)
    undetermined[~is_valid] = True
    flags = (at_bound, runaway, undetermined, dropped)
    theta = problem.parameters.wrap(theta)
    solution = Solution(status, steps, point.loss, theta, None, *flags)  # type: ignore[arg-type]
    is_held = lanes.own.l2 > 0 if problem.penalty and not problem.penalty.has_matrix else False
    suspects = free & ~at_bound & ~np.asarray(is_held) & (status <= Status.BOUNDARY)[:, None]
    if suspects.any():
        _name_causes(lanes, run, neutral, suspects, solution)
    mark_silent(problem, solution)
    return solution


def _name_causes(
    lanes: Lanes, run: Descent, neutral: NDArray, suspects: NDArray, solution: Solution
) -> None:
    """Find collinearity and separation by conjugate gradients, which cost about one more fit."""
    theta, count = run.point.theta, len(neutral)
    is_linear = lanes.centre is not None
    at_rest = lanes.diagonal(neutral)
    root = np.sqrt(np.where(at_rest > 0, at_rest, 1.0))
    scale = suspects * (at_rest > 0) / root

    def weak(point: NDArray, move: NDArray, tolerance: float) -> _Weak:
        move = move * (scale > 0)
        return lanes.map(_weak_part, point, scale, move, np.full(count, tolerance))  # type: ignore[no-any-return]

    def entries(direction: NDArray) -> NDArray:
        size = np.abs(lanes.centred(direction * scale, -1) * root)
        return size > 1e-3 * np.abs(direction).max(1, keepdims=True)

    # What no data see of a random move lies in the null space.
    random = np.random.default_rng(0).standard_normal(theta.shape[1])
    null = weak(neutral if is_linear else theta, random, 1e-10)
    length = np.vecdot(null.direction, null.direction)
    is_singular = (length > 1e-10) & (null.cost * SINGULAR < length)
    mark(solution, is_singular, Status.UNIDENTIFIED, entries(null.direction))
    solution.dropped[:] = suspects & (at_rest == 0) & (theta == 0)
    mark(solution, np.any(solution.dropped, axis=1), Status.UNIDENTIFIED, solution.dropped)

    # A fit that runs away has gone far in a direction that it no longer sees, and can go on.
    away = weak(theta, (theta - neutral) * root, 1e-5)
    cost_at_rest = weak(neutral, away.direction, np.inf).cost
    further = np.clip(theta + away.direction * scale, lanes.own.lower, lanes.own.upper)
    unit = lanes.dispersion
    is_diverged = (cost_at_rest > unit) & (cost_at_rest > 1e4 * away.cost)
    if is_diverged.any():
        is_diverged &= lanes.map(Loss.at, further).loss <= run.point.loss + 1e-2 * unit
        mark(solution, is_diverged, Status.DIVERGED, entries(away.direction))
