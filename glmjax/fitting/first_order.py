"""Fits by gradients alone: models whose Hessian costs too much, and a user's own optimiser."""

from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..core.first_order import FirstOrder
from ..core.loop import Exit
from ..problem.problem import Problem
from ..runtime.memory import require_memory
from ..runtime.schedule import LOCAL, split
from .diagnosis import Evidence, status_of
from .evidence import estimated
from .linear import fit_linear
from .matrix_free import MatrixFreeSolver
from .records import take, updated
from .solution import Solution, Status
from .solver import Run, is_better, is_stationary
from .starts import warm_or_plain_start
from .weak_directions import examine

MAX_STEPS = 5000  # by default: these steps are cheap, and many
_MOST_LINEAR = 1000  # parameters, up to which Newton's few steps are quicker
_MOST_NONLINEAR = 300  # entries of array parameters, each of which costs Newton a pass
_MOST_EXACT, _EXACT_STEPS = 3000, 100  # parameters, up to which Newton takes over a hard fit
_ROUND = 300  # steps between two looks at the scale, at first; later up to four times as many
_LANES = 8
_NEAR = 1e-4  # decrement for each parameter: within a hundredth of a standard error
_PERFECT = 1e-24  # of the loss's unit: a perfect fit has no rounding to stop at
_LEAST_SCALE = 1e-6  # of a parameter's peak information, or its steps would grow without end


def is_large(problem: Problem) -> bool:
    size = problem.parameters.size
    if size <= _MOST_NONLINEAR or problem.firth or problem.prior is not None:
        return False
    if problem.predictor.is_linear or problem.curve.function.is_linear:
        return size > _MOST_LINEAR
    return (
        size - len(problem.curve.model.varying) * len(problem.curve.reading.levels)
        > _MOST_NONLINEAR
    )


def applies(problem: Problem) -> bool:
    return problem.optimizer is not None or is_large(problem)


def chunks(problem: Problem) -> list[slice]:
    """Equal but for the last, so that at most two programs are compiled."""
    return [slice(first, first + _LANES) for first in range(0, problem.n_members, _LANES)]


def by_optimizer(problem: Problem) -> Run:
    """The steps of the user's optimiser, until it has come near."""
    solver, members = MatrixFreeSolver(problem), np.arange(problem.n_members)
    start = solver.centred(warm_or_plain_start(problem, members))
    run = solver.approximate(FirstOrder(solver.objective, problem.optimizer)).run(
        members,
        start,
        tolerance=_NEAR * problem.parameters.size * solver.dispersion,
        unit=problem.total_weight * solver.dispersion,
        information=solver.diagonal(start),
    )
    return run._replace(theta=solver.centred(run.theta, -1))


def fit_large(problem: Problem) -> Evidence:
    """By L-BFGS, from where any optimiser of the user's has come near."""
    solver, members = MatrixFreeSolver(problem), np.arange(problem.n_members)
    limit = np.full(len(members), min(problem.max_steps, _patience(problem)))
    if problem.optimizer is None:
        start, steps = warm_or_plain_start(problem, members), np.zeros(len(members))
    else:
        first = by_optimizer(problem)
        start, steps, limit = first.theta, first.steps, np.where(is_stationary(first), limit, 0)
    run = _rounds(solver, solver.centred(start), steps, limit)
    evidence = examine(solver, run)
    is_hard = np.isin(status_of(evidence), (Status.MAX_STEPS, Status.UNIDENTIFIED, Status.FAILED))
    if (left := problem.max_steps - _patience(problem)) <= 0 or not is_hard.any():
        return evidence
    hard = replace(problem, warm_start=evidence.theta, max_steps=min(left, _EXACT_STEPS))
    exact = fit_linear(hard.take(np.flatnonzero(is_hard)))
    return updated(evidence, is_hard, exact._replace(steps=exact.steps + evidence.steps[is_hard]))


def _patience(problem: Problem) -> int:
    """The steps after which Newton's method, where it is within reach, would have cost less."""
    size, is_smooth = problem.parameters.size, not problem.strengths[0].any()
    is_plain = problem.predictor.is_linear and problem.optimizer is None
    in_reach = is_plain and is_smooth and size <= min(_MOST_EXACT, problem.n_rows)
    return max(size, _MOST_LINEAR) if in_reach else problem.max_steps


def _rounds(solver: MatrixFreeSolver, theta: NDArray, steps: NDArray, limit: NDArray) -> Run:
    """L-BFGS until the gradient is zero on a scale taken at that very point."""
    members, unit = np.arange(len(theta)), solver.problem.total_weight * solver.dispersion
    peak, goes_on, last = np.zeros(theta.shape), np.ones(len(theta), bool), None
    while goes_on.any():
        diagonal = solver.diagonal(theta)
        peak = np.maximum(peak, diagonal)
        allowed = np.clip(limit - steps, 0, np.minimum(_ROUND + steps, 4 * _ROUND))
        run = solver.run(
            members,
            theta,
            tolerance=_PERFECT * unit,
            max_steps=allowed * goes_on,
            unit=unit,
            information=np.maximum(diagonal, _LEAST_SCALE * peak),
        )
        theta, steps = run.theta, steps + run.steps
        has_gained = (run.exit == Exit.LIMIT) | (last is None or is_better(run, last))
        # A member that is done keeps the exit of its last round.
        exit = run.exit if last is None else np.where(goes_on, run.exit, last.exit)
        last, goes_on = run._replace(exit=exit, steps=steps), (run.steps > 0) & has_gained
    assert last is not None
    return last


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
    free = estimated(problem, np.arange(problem.n_members), solution.theta) & ~solution.dropped
    return MatrixFreeSolver(problem).inverse_root(solution.theta, free)
