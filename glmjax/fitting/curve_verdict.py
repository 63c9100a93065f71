"""The status of a curve's best run: a regular optimum, a ridge, or a way to infinity."""

import numpy as np

from .._types import NDArray
from ..core.loop import Exit, Run
from ..problem.arrays import pick
from ..problem.parameters import POSITIVE
from ..problem.problem import Problem
from .diagnosis import (
    estimated,
    first_verdict,
    information,
    is_crawling,
    is_stationary,
    mark,
    unsettled,
    variances_at,
)
from .edge import mark_edge, settle_on_edge
from .information import SINGULAR, diagonal, inflation, inverse_root, variances
from .records import put, take
from .search.polish import is_better
from .search.roles import find_roles
from .solution import Solution, Status
from .solver import Solver, continued


def judge(solver: Solver, members: NDArray, run: Run) -> Solution:
    problem, turn = solver.problem, _turns(solver.problem)
    _unwind(solver, members, run, turn)
    on_edge = settle_on_edge(solver, members, run)
    _settle_on_kinks(solver, members, run)
    solution, is_doubtful = first_verdict(problem, members, run)
    if (
        problem.tolerance is not None
        and (is_rough := is_doubtful & (run.exit == Exit.MINIMUM)).any()
    ):
        rest = solver.run(members[is_rough], run.theta[is_rough], damping=0.0)
        put(run, is_rough, continued(take(run, is_rough), rest))
        solution, is_doubtful = first_verdict(problem, members, run)
    is_spent = run.active & (pick(problem.parameters.lower, members) == POSITIVE)
    is_idle = _idle_angles(solver, members, run, np.isfinite(turn))
    run = run._replace(active=run.active | is_idle)
    if (doubtful := np.flatnonzero(is_doubtful & ~problem.is_silent[members])).size:
        part = take(solution, doubtful)
        _examine(solver, members[doubtful], take(run, doubtful), part)
        put(solution, doubtful, part)
    mark_edge(solution, run, on_edge, problem, members)
    mark(solution, is_spent.any(1) & is_stationary(run), Status.DIVERGED, is_spent)
    is_unidentified = is_idle.any(1) & (solution.status != Status.DIVERGED)
    mark(solution, is_unidentified, Status.UNIDENTIFIED, is_idle)
    solution.undetermined[:] |= is_idle
    return solution


def _idle_angles(solver: Solver, members: NDArray, run: Run, is_angle: NDArray) -> NDArray:
    """Angles whose derivative is an error of rounding, as that of a circle is.

    Their information is faint, and multiplies when the others move by next to nothing.
    """
    known = diagonal(run.fisher)
    is_idle = np.zeros(known.shape, bool)
    if not is_angle.any():
        return is_idle
    is_free = ~run.active & (known > 0) & is_stationary(run)[:, None]
    is_faint = is_free & is_angle & (known < 1e-12 * known.max(1, keepdims=True))
    if len(chosen := np.flatnonzero(is_faint.any(1))):
        nudge = np.linspace(100, 200, known.shape[1]) * np.sqrt(run.rounding[:, None] / known)
        theta = run.theta + np.where(is_free & ~is_faint, nudge, 0.0)
        nudged = solver.evaluate(members[chosen], theta[chosen])
        is_idle[chosen] = is_faint[chosen] & (diagonal(nudged.fisher) > 100 * known[chosen])
    return is_idle


def _turns(problem: Problem) -> NDArray:
    """Each parameter's period, declared or seen in the function; infinite unless it is an angle."""
    function, period = problem.curve.function, problem.parameters.period
    roles = find_roles(function, problem.link.name == "identity")
    turns = [2 * np.pi / r.radians if r.radians and not r.x_power else np.inf for r in roles]
    seen = np.concatenate([np.full(problem.n_auxiliary, np.inf), np.repeat(turns, function.sizes)])
    return np.where(period > 0, period, seen)


def _unwind(solver: Solver, members: NDArray, run: Run, turn: NDArray) -> None:
    """Where an angle has no effect, as in a circle, rounding can spin it until it has no digits."""
    is_spun = (np.abs(run.theta) > 1e3 * turn) & ~pick(solver.problem.parameters.is_fixed, members)
    if len(spun := np.flatnonzero(is_spun.any(1))):
        again = solver.run(members[spun], np.where(is_spun, run.theta % turn, run.theta)[spun])
        is_kept = ~is_better(take(run, spun), again)
        put(run, spun[is_kept], take(continued(take(run, spun), again), is_kept))


def _settle_on_kinks(solver: Solver, members: NDArray, run: Run) -> None:
    """A change point can rest on a value of x, where the score jumps across zero."""
    is_kink = np.pad(solver.problem.curve.function.change_points, (solver.problem.n_auxiliary, 0))
    if is_kink.any() and len(stuck := np.flatnonzero(run.exit == Exit.STALLED)):
        held = solver.run(members[stuck], run.theta[stuck], held=is_kink)
        held = held._replace(steps=held.steps + run.steps[stuck], active=held.active & ~is_kink)
        put(run, stuck[is_stationary(held)], take(held, is_stationary(held)))


def _examine(solver: Solver, members: NDArray, run: Run, solution: Solution) -> None:
    loose = unsettled(solver, members, run)
    problem, matrices = solver.problem, information(solver.problem, run)
    solution.root[:] = inverse_root(matrices, estimated(problem, members, run))
    solution.undetermined[:] = inflation(variances(solution.root), matrices) > SINGULAR

    # A run that crawls along an endless valley never comes to rest, but gains ever less.
    is_creeping = is_crawling(problem, members, run) | (run.exit == Exit.STALLED)
    stretch = variances_at(problem, run, ~run.active) * np.maximum(run.peak, diagonal(matrices))
    loose = np.where(
        is_stationary(run)[:, None], loose, is_creeping[:, None] & (loose | (stretch > 1e5))
    )

    solution.theta[:] = run.theta
    is_saddle = (run.exit == Exit.FLAT) & (solution.status == Status.CONVERGED)
    mark(solution, (loose.any(1) & is_stationary(run)) | is_saddle, Status.UNIDENTIFIED, loose)
    is_kink = np.pad(problem.curve.function.change_points, (problem.n_auxiliary, 0))
    could_escape = _is_open_ended(problem, members) & ~(is_kink & is_stationary(run)[:, None])
    is_held, is_free = _probe(solver, members, run, loose & could_escape)
    mark(solution, loose.any(1) & is_creeping & ~is_held, Status.UNIDENTIFIED, loose)
    mark(solution, is_held & (is_free | is_stationary(run)), Status.DIVERGED, loose)


def _is_open_ended(problem: Problem, members: NDArray) -> NDArray:
    """Parameters that could run away."""
    parameters, function = problem.parameters.take(members), problem.curve.function
    stays = np.zeros(sum(function.sizes), bool)
    if problem.link.name == "identity":  # these go to infinity only if another takes them along
        stays |= function.linear_entries((False,) * len(function.shapes))
    is_open = np.isinf(parameters.upper - parameters.lower) | (parameters.lower == POSITIVE)
    return is_open & np.isinf(_turns(problem)) & ~np.pad(stays, (problem.n_auxiliary, 0))


def _probe(solver: Solver, members: NDArray, run: Run, suspects: NDArray) -> NDArray:
    """Hold each suspect at a smaller and a larger size, and refit the rest.

    Returns whether any of these moves loses, and whether any may not. On a ridge none loses;
    an optimum at infinity loses one way only.
    """
    outcomes = np.zeros((2, len(members)), bool)
    which, entry = np.nonzero(suspects & (np.cumsum(suspects, axis=1) <= 4))
    if not len(which):
        return outcomes
    is_dead = (run.theta**2 * diagonal(run.fisher))[which, entry] < 1e3 * run.rounding[which]
    factor = np.where(is_dead, 1e3, 2.0)
    which, entry, factor = (
        np.tile(which, 2),
        np.tile(entry, 2),
        np.concatenate([factor, 1 / factor]),
    )
    held = np.arange(suspects.shape[1]) == entry[:, None]
    theta = run.theta[which] * np.where(held, factor[:, None], 1.0)
    probe = solver.run(members[which], theta, held=held, max_steps=40)
    loses = probe.loss > run.loss[which] + 1e4 * run.rounding[which]
    outcomes[0, which[loses]] = outcomes[1, which[~loses | ~is_stationary(probe)]] = True
    return outcomes
