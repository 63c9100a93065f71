"""Fits by gradients alone: models whose Hessian costs too much, and a user's own optimiser."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.matrix_free import Lanes, Loss
from ..problem.curve import Curve
from ..problem.problem import Problem
from ..runtime.memory import require_memory
from ..runtime.schedule import LOCAL, leave_if_stopped, split
from .curves import _suggestions
from .descent import Descent, descend, is_stationary
from .diagnosis import estimated
from .information import cholesky_root
from .large_verdict import judge
from .linear import solve_linear
from .records import put, take
from .solution import Solution, Status
from .starts import constant_predictor, filled, initial_auxiliary, mean_offset

MAX_STEPS = 5000  # by default: these steps are cheap, and many
_MOST_LINEAR = 1000  # parameters, up to which Newton's few steps are quicker
_MOST_NONLINEAR = 300  # entries of array parameters, each of which costs Newton a pass
_MOST_EXACT = 3000  # parameters, up to which Newton takes over a fit that is hard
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
    start = neutral if problem.warm_start is None else filled(problem.warm_start, neutral)
    start = np.clip(start, problem.parameters.lower, problem.parameters.upper)
    theta, steps = lanes.centred(start), np.zeros(problem.n_members, int)
    goes_on = np.ones(problem.n_members, bool)
    if problem.optimizer is not None:
        near = _NEAR * problem.parameters.size * lanes.dispersion
        run = _run(
            lanes, theta, lanes.diagonal(theta), near, steps + problem.max_steps, problem.optimizer
        )
        theta, steps, goes_on = run.point.theta, run.steps, ~(run.decrement > near)
        if not is_large(problem):
            return _finish_by_newton(problem, lanes.centred(theta, -1), steps, goes_on)
    limit = min(problem.max_steps, _patience(problem))
    run, has_arrived = _rounds(lanes, theta, (limit - steps) * goes_on)
    run = run._replace(steps=run.steps + steps)
    solution = judge(lanes, run, has_arrived, lanes.centred(neutral))
    is_hard = np.isin(solution.status, (Status.MAX_STEPS, Status.UNIDENTIFIED, Status.FAILED))
    if limit < problem.max_steps and is_hard.any():
        hard = replace(
            problem, warm_start=solution.theta, max_steps=min(problem.max_steps - limit, 100)
        )
        exact = solve_linear(hard.take(np.flatnonzero(is_hard)))
        put(solution, is_hard, exact._replace(steps=exact.steps + solution.steps[is_hard]))
    return solution


def _patience(problem: Problem) -> int:
    """The steps after which Newton's method, where it is within reach, would have cost less."""
    size, penalty = problem.parameters.size, problem.penalty
    is_plain = not isinstance(problem.predictor, Curve) and problem.optimizer is None
    is_smooth = penalty is None or not penalty.l1.any()
    in_reach = is_plain and is_smooth and size <= min(_MOST_EXACT, problem.n_rows)
    return max(size, _MOST_LINEAR) if in_reach else problem.max_steps


def neutral_start(problem: Problem) -> NDArray:
    """What the user and the model give; else a constant mean, or ones in a curve."""
    predictor, parameters = problem.predictor, problem.parameters
    coef = np.zeros((problem.n_members, parameters.size - problem.n_auxiliary))
    given = [parameters.start]
    if isinstance(predictor, Curve):
        coef, given = coef + 1, _suggestions(problem, np.arange(problem.n_members)) or given
    elif predictor.has_intercept:
        coef[:, :: predictor.width] = constant_predictor(problem) - mean_offset(problem.rows)
    start = filled(given[0], np.hstack([initial_auxiliary(problem), coef]))
    return np.clip(start, parameters.lower, parameters.upper)


def _run(
    lanes: Lanes,
    theta: NDArray,
    scale: NDArray,
    tolerance: NDArray,
    max_steps: NDArray,
    optimizer: Any = None,
) -> Descent:
    unit = lanes.problem.total_weight * lanes.dispersion
    return lanes.map(descend, theta, scale, unit, tolerance, max_steps, settings=(optimizer,))  # type: ignore[no-any-return]


def _rounds(lanes: Lanes, theta: NDArray, max_steps: NDArray) -> tuple[Descent, NDArray]:
    """L-BFGS until the score is zero on a scale taken at that very point; and where it is."""
    problem = lanes.problem
    # With no events or a perfect fit, rounding gives no scale to stop at.
    tolerance = 1e-14 * problem.is_silent + 1e-24 * problem.total_weight * lanes.dispersion
    steps, peak = np.zeros(len(theta), int), np.zeros(theta.shape)
    goes_on = np.ones(len(theta), bool)
    while goes_on.any():
        leave_if_stopped()
        scale = lanes.diagonal(theta)
        peak = np.maximum(peak, scale)
        allowed = np.minimum(max_steps - steps, np.minimum(_ROUND + steps, 4 * _ROUND)) * goes_on
        run = _run(lanes, theta, np.maximum(scale, 1e-6 * peak), tolerance, allowed)
        theta, steps, goes_on = run.point.theta, steps + run.steps, run.steps > 0
    # No step lowers the loss, and none is promised that rounding would let it show.
    likelihood = run.point.rounding * np.where(steps < max_steps, 1e4, 1)
    return run._replace(steps=steps), is_stationary(run.decrement, likelihood, tolerance)


def _finish_by_newton(
    problem: Problem, theta: NDArray, steps: NDArray, is_near: NDArray
) -> Solution:
    """The last digits and the verdict where the optimiser came near; elsewhere it has failed."""
    from .dispatch import solve

    problem = replace(problem, optimizer=None, warm_start=theta)
    if isinstance(problem.predictor, Curve) and problem.search is not False:
        is_near = is_near | np.isnan(problem.parameters.start[:, problem.n_auxiliary :]).any(1)
    solution = solve(replace(problem, max_steps=0, search=False))
    if is_near.any():
        put(solution, is_near, solve(problem.take(np.flatnonzero(is_near))))
    return solution._replace(steps=solution.steps + steps)


def covariance_root(problem: Problem, solution: Solution) -> NDArray:
    """What `Solution.root` would hold, for a large model that left it out."""
    size = problem.parameters.size
    require_memory(
        8 * size**2 * (2 * problem.n_members + 8),
        "standard errors",
        "ask for one member's at a time, as in fit[i].se, or use the bootstrap",
    )
    return np.concatenate(list(LOCAL.map(_root, (problem, solution), split(problem.n_members, 1))))


def _root(batch: tuple[Problem, Solution], members: slice) -> NDArray:
    problem, solution = batch[0].take(members), take(batch[1], members)
    free = estimated(problem, np.arange(problem.n_members), solution) & ~solution.dropped  # type: ignore[arg-type]
    lanes = Lanes(problem)
    root = cholesky_root(lanes.map(_information, lanes.centred(solution.theta)), free)
    return lanes.centred(root[0].T, -1).T[None]


def _information(loss: Loss, theta: Array) -> Array:
    times = loss.information(theta, not loss.likelihood.family.has_expected_information)
    entries = jnp.arange(len(theta))
    return jax.lax.map(lambda j: times((entries == j).astype(float)), entries, batch_size=64)
