"""From where a run ended to a status: the part that linear and nonlinear fits share."""

import numpy as np

from .._types import NDArray
from ..core.loop import Exit, Run
from ..problem.arrays import pick
from ..problem.design import Design
from ..problem.problem import Problem
from .information import (
    ILL_CONDITIONED,
    SINGULAR,
    cholesky_root,
    diagonal,
    inflation,
    inverse_root,
    spread,
    variances,
)
from .records import put, take
from .solution import Solution, Status
from .solver import Solver

_STATUS_OF_EXIT = np.zeros(len(Exit), np.int8)
_STATUS_OF_EXIT[[Exit.STALLED, Exit.LIMIT]] = Status.MAX_STEPS
_STATUS_OF_EXIT[Exit.INVALID] = Status.FAILED


def is_stationary(run: Run) -> NDArray:
    return run.exit <= Exit.FLAT


def is_crawling(
    problem: Problem, members: NDArray, run: Run, little: NDArray | float = 0.3
) -> NDArray:
    """Runs that have not come to rest, though they have long had `little` deviance to gain."""
    if not (is_late := ~is_stationary(run) & (run.steps >= 100)).any():
        return is_late
    unit = 1.0
    if problem.family.estimates_dispersion:
        unit = np.minimum(problem.dispersion_guess[members], 2 * np.abs(run.loss) / problem.n_rows)
    return is_late & (run.decrement < little * unit)


def information(problem: Problem, run: Run) -> NDArray:
    return run.fisher if problem.family.has_expected_information else run.hessian


def estimated(problem: Problem, members: NDArray, run: Run) -> NDArray:
    """The parameters that are neither fixed nor held at zero by a lasso."""
    free = np.ones(run.theta.shape, bool)
    if problem.parameters.is_bounded:
        free &= ~pick(problem.parameters.is_fixed, members)
    if problem.penalty is None:
        return free
    return free & ~((pick(problem.penalty.l1, members) > 0) & (run.theta == 0))


def first_verdict(problem: Problem, members: NDArray, run: Run) -> tuple[Solution, NDArray]:
    """The solution if each optimum is regular, and for which members that needs checking."""
    free, matrices = estimated(problem, members, run), information(problem, run)
    root = cholesky_root(matrices, free)
    variance = variances(root)
    growth = variance * np.maximum(run.peak, diagonal(matrices))
    is_sound = (variance > 0) & (variance < 1e279) & (growth < ILL_CONDITIONED)
    # A parameter that has run away could as well be zero, for all that the local picture says.
    is_vague = (run.theta**2 < 1e4 * run.rounding[:, None] * variance) & ~run.active
    if is_vague.any():
        is_given = problem.warm_start is not None or not np.isnan(problem.parameters.start).all()
        if isinstance(problem.predictor, Design) and not is_given:
            is_vague &= growth > 1e3  # from a constant mean it would have lost much
        is_sound &= ~is_vague
    is_doubtful = (free & ~is_sound).any(1) | (run.exit != Exit.MINIMUM)
    theta, status = run.polished.copy(), np.zeros(len(members), np.int8)
    at_bound, runaway, undetermined, dropped = np.zeros((4, *theta.shape), bool)
    if is_doubtful.any():
        theta[is_doubtful], status = run.theta[is_doubtful], _STATUS_OF_EXIT[run.exit.astype(int)]
        failed = run.exit == Exit.INVALID
        theta[failed], undetermined[failed], is_doubtful[failed] = np.nan, True, False
    if (parameters := problem.parameters).is_bounded:
        lower, upper = (pick(end, members) for end in (parameters.lower, parameters.upper))
        at_bound = free & ((theta == lower) | (theta == upper))
        status[(status == Status.CONVERGED) & at_bound.any(1)] = Status.BOUNDARY
    fields = (theta, root, at_bound, runaway, undetermined, dropped)
    return Solution(status, run.steps.astype(int), run.loss.copy(), *fields), is_doubtful


def variances_at(problem: Problem, run: Run, free: NDArray) -> NDArray:
    return variances(inverse_root(information(problem, run), free))


def unsettled(solver: Solver, members: NDArray, run: Run) -> NDArray:
    """The free parameters that the data do not hold in place.

    At a true optimum one more Newton step changes nothing. On the way to infinity each step
    gains next to nothing too, but multiplies a variance. A run keeps that step if it is still
    level there.
    """
    problem, free = solver.problem, ~run.active
    variance = variances_at(problem, run, free)
    inflated = inflation(variance, information(problem, run))
    is_singular = inflated > SINGULAR
    if not solver.objective.is_linear:  # a derivative that has died says nothing more
        is_singular |= variance * run.peak > SINGULAR**2
    further = solver.evaluate(members, run.polished)
    root = inverse_root(information(problem, further), free)
    growth = np.abs(np.log(variances(root) / np.where(free, variance, 1.0)))
    # Correlated parameters can hide what runs away, so look at all directions together too.
    has_grown = spread(root, information(problem, run)) > free.sum(1) + 0.5
    least = np.where(has_grown, np.minimum(np.where(free, growth, 0).max(1), 0.2), 0.2)
    is_moving = is_stationary(run)[:, None] & (growth >= least[:, None])
    # From a singular matrix the step is arbitrary, and says nothing of the other parameters.
    is_moving = np.where(is_singular.any(1, keepdims=True), variance * run.peak > 1e9, is_moving)
    loose = free & (is_singular | is_moving)
    is_nearer = (run.exit == Exit.MINIMUM) & is_stationary(further) & ~loose.any(1)
    put(
        run,
        is_nearer,
        take(further._replace(exit=run.exit, steps=run.steps, peak=run.peak), is_nearer),
    )
    return loose


def mark(solution: Solution, which: NDArray, status: Status, parameters: NDArray) -> None:
    """Give the members in the mask `which` a status, and `parameters` as its cause."""
    solution.status[which] = status
    solution.undetermined[which] |= parameters[which]
    if status == Status.DIVERGED:
        solution.runaway[which] |= parameters[which]


def mark_silent(problem: Problem, solution: Solution) -> None:
    """A member with no events, fitted by a mean of zero, has told nothing about anything."""
    if problem.is_silent.any():
        silent = problem.is_silent & (np.abs(solution.loss) < 1e-8)
        free = np.broadcast_to(~problem.parameters.is_fixed, solution.theta.shape)
        mark(solution, silent, Status.DIVERGED, free & ~solution.dropped)


def drop_absent_levels(problem: Problem, solution: Solution) -> None:
    """A parameter that acts only on rows that a member lacks, as a level's may, has no value."""
    curve, used, split = problem.curve, problem.observations.used, problem.n_auxiliary
    if curve.model.varying:
        level = curve.inputs[-1].reshape(-1, curve.n_rows)
        is_absent = [~(used & (level == k)).any(1) for k in range(len(curve.reading.levels))]
        for name in curve.model.varying:
            solution.dropped[:, problem.parameters.layout.groups[name]] = np.column_stack(is_absent)
    is_idle = solution.is_uninformed
    if len(members := np.flatnonzero(is_idle.any(1) & ~used.all(1))):
        slopes = curve.take(members).jacobian(solution.theta[members, split:])
        acts = np.any(np.abs(slopes) > 0, axis=1)
        in_use = (acts & pick(used, members)[:, None]).any(2)
        solution.dropped[members, split:] |= is_idle[members, split:] & acts.any(2) & ~in_use
    if not solution.dropped.any():
        return
    solution.dropped[:] &= ~problem.parameters.is_fixed
    solution.runaway[:] &= ~solution.dropped
    is_finite = (solution.status <= Status.DIVERGED) & ~solution.runaway.any(1)
    mark(solution, solution.dropped.any(1) & is_finite, Status.UNIDENTIFIED, solution.dropped)
    solution.undetermined[:] |= solution.dropped
