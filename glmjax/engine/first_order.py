"""Fits by gradients alone: models whose Hessian costs too much, and a user's own optimiser."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..problem.curve import Curve
from ..problem.memory import require_memory
from ..problem.problem import Problem
from .curves import _suggestions
from .descent import Descent, descend, is_level
from .information import SINGULAR, inverse
from .matrix_free import Lanes, Loss
from .schedule import LOCAL, split
from .solution import Solution, Status
from .solver import put, take
from .starts import constant_predictor, filled, initial_shapes, mean_offset
from .verdict import estimated, mark, mark_silent

MAX_STEPS = 5000  # by default: these steps are cheap, and many
_MOST_LINEAR = 1000  # parameters, up to which Newton's few steps are quicker
_MOST_NONLINEAR = 300  # entries of array parameters, each of which costs Newton a pass
_ROUND = 300  # steps between two looks at the scale
_LANES = 8
_NEAR = 1e-4  # decrement for each parameter: within a hundredth of a standard error


def is_large(problem: Problem) -> bool:
    size, curve = problem.parameters.size, problem.predictor
    if size <= _MOST_NONLINEAR or problem.firth:
        return False
    if not isinstance(curve, Curve):
        return size > _MOST_LINEAR
    if curve.function.linear_entries((False,) * len(curve.function.shapes)).all():
        return size > _MOST_LINEAR
    return size - len(curve.model.varying) * len(curve.reading.levels) > _MOST_NONLINEAR


def applies(problem: Problem) -> bool:
    return problem.optimizer is not None or is_large(problem)


def chunks(problem: Problem) -> list[slice]:
    """Equal but for the last, so that at most two programs are compiled."""
    return [slice(first, first + _LANES) for first in range(0, problem.n_members, _LANES)]


def solve_chunk(problem: Problem) -> Solution:
    lanes, neutral = Lanes(problem), neutral_start(problem)
    start = neutral if problem.hint is None else filled(problem.hint, neutral)
    start = np.clip(start, problem.parameters.lower, problem.parameters.upper)
    theta, steps = lanes.centred(start), np.zeros(problem.n_members, int)
    goes_on = np.ones(problem.n_members, bool)
    if problem.optimizer is not None:
        near = _NEAR * problem.parameters.size * _dispersion(problem)
        run = _run(
            lanes, theta, diagonal(lanes, theta), near, steps + problem.max_steps, problem.optimizer
        )
        theta, steps, goes_on = run.point.theta, run.steps, ~(run.decrement > near)
        if not is_large(problem):
            return _finish_by_newton(problem, lanes.centred(theta, -1), steps, goes_on)
    run, has_arrived = _rounds(lanes, theta, (problem.max_steps - steps) * goes_on)
    return _judge(lanes, run._replace(steps=run.steps + steps), has_arrived, lanes.centred(neutral))


def neutral_start(problem: Problem) -> NDArray:
    """What the user and the model give; else a constant mean, or ones in a curve."""
    predictor, parameters = problem.predictor, problem.parameters
    coef = np.zeros((problem.n_members, parameters.size - problem.n_shapes))
    given = [parameters.start]
    if isinstance(predictor, Curve):
        coef, given = coef + 1, _suggestions(problem, np.arange(problem.n_members)) or given
    elif predictor.has_intercept:
        coef[:, :: predictor.width] = constant_predictor(problem) - mean_offset(problem.rows)
    start = filled(given[0], np.hstack([initial_shapes(problem), coef]))
    return np.clip(start, parameters.lower, parameters.upper)


def _dispersion(problem: Problem) -> NDArray:
    return np.where(problem.dispersion_guess > 0, problem.dispersion_guess, 1.0)


def diagonal(lanes: Lanes, theta: NDArray) -> NDArray:
    """Of the information; zero for a column that is constant beside an intercept."""
    values = lanes.map(Loss.diagonal, theta)
    if lanes.centre is None:  # a parameter may come to matter once the others have moved
        return np.where(values > 0, values, values.mean(1, keepdims=True))
    first = lanes.problem.n_shapes
    means = np.tile(lanes.centre, lanes.problem.family.n_predictors)
    values[:, first:] *= values[:, first:] > 1e-22 * means**2 * values[:, first, None]
    return values  # type: ignore[no-any-return]


def _run(
    lanes: Lanes,
    theta: NDArray,
    scale: NDArray,
    tolerance: NDArray,
    max_steps: NDArray,
    optimizer: Any = None,
) -> Descent:
    unit = lanes.problem.total_weight * _dispersion(lanes.problem)
    return lanes.map(descend, theta, scale, unit, tolerance, max_steps, settings=(optimizer,))  # type: ignore[no-any-return]


def _rounds(lanes: Lanes, theta: NDArray, max_steps: NDArray) -> tuple[Descent, NDArray]:
    """L-BFGS until the score is zero on a scale taken at that very point; and where it is."""
    problem = lanes.problem
    tolerance = 1e-14 * problem.is_silent  # with no events there is no scale to stop at
    steps, peak = np.zeros(len(theta), int), np.zeros(theta.shape)
    goes_on = np.ones(len(theta), bool)
    while goes_on.any():
        scale = diagonal(lanes, theta)
        peak = np.maximum(peak, scale)
        allowed = np.minimum(max_steps - steps, _ROUND + steps) * goes_on
        run = _run(lanes, theta, np.maximum(scale, 1e-6 * peak), tolerance, allowed)
        theta, steps, goes_on = run.point.theta, steps + run.steps, run.steps > 0
    # No step lowers the loss, and none is promised that rounding would let it show.
    noise = run.point.noise * np.where(steps < max_steps, 1e4, 1)
    return run._replace(steps=steps), is_level(run.decrement, noise, tolerance)


def _finish_by_newton(
    problem: Problem, theta: NDArray, steps: NDArray, is_near: NDArray
) -> Solution:
    """The last digits and the verdict where the optimiser came near; elsewhere it has failed."""
    from .dispatch import solve

    problem = replace(problem, optimizer=None, hint=theta)
    if isinstance(problem.predictor, Curve) and problem.search is not False:
        is_near = is_near | np.isnan(problem.parameters.start[:, problem.n_shapes :]).any(1)
    solution = solve(replace(problem, max_steps=0, search=False))
    if is_near.any():
        put(solution, is_near, solve(problem.take(np.flatnonzero(is_near))))
    return solution._replace(steps=solution.steps + steps)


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


def _judge(lanes: Lanes, run: Descent, has_arrived: NDArray, neutral: NDArray) -> Solution:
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
    problem, theta, count = lanes.problem, run.point.theta, len(neutral)
    is_linear = lanes.centre is not None
    at_rest = diagonal(lanes, neutral)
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
    mark(solution, solution.dropped.any(1), Status.UNIDENTIFIED, solution.dropped)

    # A fit that runs away has gone far in a direction that it no longer sees, and can go on.
    away = weak(theta, (theta - neutral) * root, 1e-5)
    cost_at_rest = weak(neutral, away.direction, np.inf).cost
    further = np.clip(theta + away.direction * scale, lanes.own.lower, lanes.own.upper)
    unit = _dispersion(problem)
    is_diverged = (cost_at_rest > unit) & (cost_at_rest > 1e4 * away.cost)
    if is_diverged.any():
        is_diverged &= lanes.map(Loss.at, further).loss <= run.point.loss + 1e-2 * unit
        mark(solution, is_diverged, Status.DIVERGED, entries(away.direction))


def inverse_information(problem: Problem, solution: Solution) -> NDArray:
    """What `Solution.cov` would hold, for a large model that left it out."""
    size = problem.parameters.size
    require_memory(
        8 * size**2 * (2 * problem.n_members + 8),
        "standard errors",
        "ask for one member's at a time, as in fit[i].se, or use the bootstrap",
    )
    return np.concatenate(
        list(LOCAL.map(_inverse, (problem, solution), split(problem.n_members, 1)))
    )


def _inverse(batch: tuple[Problem, Solution], members: slice) -> NDArray:
    problem, solution = batch[0].take(members), take(batch[1], members)
    free = estimated(problem, np.arange(problem.n_members), solution) & ~solution.dropped  # type: ignore[arg-type]
    return inverse(Lanes(problem, is_centred=False).map(_information, solution.theta), free)


def _information(loss: Loss, theta: Array) -> Array:
    times = loss.information(theta, not loss.noise.family.has_expected_information)
    entries = jnp.arange(len(theta))
    return jax.lax.map(lambda j: times((entries == j).astype(float)), entries, batch_size=64)
