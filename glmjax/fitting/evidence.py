"""The evidence that every kind of fit gathers in the same way."""

import numpy as np

from .._types import NDArray
from ..core import check
from ..core.loop import Exit
from ..core.tolerances import SINGULAR
from ..problem.arrays import pick
from ..problem.problem import Problem
from .diagnosis import Evidence
from .information import inflation, inverse_root, spread, variances
from .records import improved
from .solver import Run, Solver, is_stationary

_MOVED = 0.2  # the change in a log variance that one step makes on the way to infinity, at least
_GROWN = 0.5  # the same for the total variance, where each direction has 1
_FADED_AWAY = 1e9  # a variance times the peak information, where the information has vanished
ZERO_LOSS = 1e-8  # of a member with no events, which a mean of zero fits


def information(problem: Problem, run: Run) -> NDArray:
    return run.fisher if problem.family.has_expected_information else run.hessian


def estimated(problem: Problem, members: NDArray, theta: NDArray) -> NDArray:
    """The parameters that are neither fixed nor held at zero by a lasso."""
    limits = (problem.parameters.lower, problem.parameters.upper, problem.strengths[0])
    return check.estimated(theta, *[pick(limit, members) for limit in limits])


def loss_unit(problem: Problem, members: NDArray, run: Run) -> NDArray:
    """The dispersion, roughly: twice the rise in the loss over one standard error."""
    if not problem.family.estimates_dispersion:
        return np.ones(len(members))
    return np.minimum(problem.dispersion_guess[members], 2 * np.abs(run.loss) / problem.n_rows)


def is_doubtful(run: Run) -> NDArray:
    """The runs that began, but have not plainly reached a regular optimum."""
    return ((run.exit != Exit.MINIMUM) | (run.is_regular == 0)) & (run.exit != Exit.INVALID)


def at_face_value(problem: Problem, members: NDArray, run: Run) -> Evidence:
    """What a run itself shows. For one that is not doubtful, that is all there is to know."""
    theta, root, parameters = run.polished, run.root, problem.parameters
    if root is not None and (doubtful := is_doubtful(run)).any():
        theta, root = np.where(doubtful[:, None], run.theta, theta), root.copy()
        free = estimated(problem, members, run.theta)
        root[doubtful] = inverse_root(information(problem, run)[doubtful], free[doubtful])
    lower, upper = pick(parameters.lower, members), pick(parameters.upper, members)
    at_bound = (theta == lower) | (theta == upper)
    if parameters.is_bounded:
        at_bound &= estimated(problem, members, run.theta)
    on_edge, is_flat = np.zeros((2, len(theta)), bool)
    runaway, undetermined, dropped = np.zeros((3, *theta.shape), bool)
    findings = (on_edge, is_flat, at_bound, runaway, undetermined, dropped)
    return Evidence(run.exit, run.steps, run.loss, theta, root, *findings)


def one_step_further(solver: Solver, members: NDArray, run: Run) -> tuple[NDArray, Run]:
    """The free parameters that the data do not hold in place, and the run.

    At a true optimum one more Newton step changes nothing. On the way to infinity each step gains
    next to nothing too, but multiplies a variance. A run keeps that step where nothing is loose.
    """
    problem, free = solver.problem, ~run.active
    matrices = information(problem, run)
    variance = variances(inverse_root(matrices, free))
    is_singular = inflation(variance, matrices) > SINGULAR
    if not solver.objective.is_linear:  # its derivative has kept no digit of what it was
        is_singular |= variance * run.peak > SINGULAR**2
    further = solver.evaluate(members, run.polished)
    root = inverse_root(information(problem, further), free)
    growth = np.where(free, np.abs(np.log(variances(root) / variance)), 0.0)
    # Correlated parameters can hide what runs away, so look at all directions together too.
    has_grown = spread(root, matrices) > free.sum(1) + _GROWN
    # If only that total has grown, the parameter whose variance changed most is to blame.
    least = np.where(has_grown, np.minimum(growth.max(1), _MOVED), _MOVED)
    is_moving = is_stationary(run)[:, None] & (growth >= least[:, None])
    # From a singular matrix the step is arbitrary, and says nothing of the other parameters.
    has_faded = variance * run.peak > _FADED_AWAY
    loose = free & (is_singular | np.where(is_singular.any(1, keepdims=True), has_faded, is_moving))
    is_nearer = (run.exit == Exit.MINIMUM) & is_stationary(further) & ~loose.any(1)
    further = further._replace(exit=run.exit, steps=run.steps, peak=run.peak)
    return loose, improved(run, np.arange(len(members)), further, is_nearer)


def with_silence(problem: Problem, evidence: Evidence) -> Evidence:
    """A mean of zero fits a member with no events. It lies at infinity, in many directions."""
    if not problem.is_silent.any():
        return evidence
    is_silent = problem.is_silent & (np.abs(evidence.loss) < ZERO_LOSS)
    runaway = is_silent[:, None] & ~problem.parameters.is_fixed
    return evidence._replace(runaway=evidence.runaway | runaway)
