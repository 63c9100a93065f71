"""Evidence on a curve's best run: is it a regular optimum, a ridge, or a way to infinity?

Where the check leaves doubt, each loose parameter is held at a smaller and a larger size and the
rest are refitted, which gives two points of its profile likelihood. A ridge loses nothing either
way, and an optimum at infinity loses one way.
"""

import numpy as np

from .._types import NDArray
from ..core.loop import Exit
from ..core.tolerances import DISTINCT, EQUAL, POSITIVE, SINGULAR
from ..problem.arrays import pick
from ..problem.problem import Problem
from .diagnosis import Evidence
from .edge import settle_on_edge, with_edge
from .evidence import (
    at_face_value,
    estimated,
    information,
    is_doubtful,
    loss_unit,
    one_step_further,
)
from .information import diagonal, inflation, inverse_root, variances
from .kinks import settle_on_kinks
from .records import improved, take, updated
from .search.polish import is_crawling
from .search.roles import find_roles
from .solver import Run, Solver, is_better, is_stationary

_MOST_SADDLES, _BENT = 3, 1e-3  # in a row; and a negative curvature that no ridge has by rounding
_MOST_TURNS = 1e3  # of an angle, which by then has lost three digits
_NUDGE = (100, 200)  # times the change that rounding hides, and unequal so as to break a symmetry
_REVIVED = 100  # times an idle angle's information, after that nudge
_STRETCHED = 1e5  # variance inflation along a valley that a run is still creeping down
_MOST_PROBED, _PROBE_STEPS = 4, 40  # parameters of a member; the steps of each refit
_PROBE_FACTOR, _DEAD_FACTOR = 2.0, 1e3  # the second for a parameter that no longer moves the loss


def examine(solver: Solver, members: NDArray, run: Run) -> Evidence:
    problem, turn = solver.problem, _turns(solver.problem)
    run = _off_saddles(solver, members, _unwound(solver, members, run, turn))
    run, on_edge = settle_on_edge(solver, members, run)
    run = settle_on_kinks(solver, members, run)
    if problem.tolerance is not None:  # doubt may come of an early stop alone
        rough = np.flatnonzero(is_doubtful(run) & (run.exit == Exit.MINIMUM))
        run = updated(run, rough, solver.resume(members[rough], take(run, rough), damping=0.0))
    evidence = at_face_value(problem, members, run)
    is_spent = run.active & (pick(problem.parameters.lower, members) == POSITIVE)
    is_idle = _idle_angles(solver, members, run, np.isfinite(turn))
    if len(chosen := np.flatnonzero(is_doubtful(run) & ~problem.is_silent[members])):
        doubtful = take(run._replace(active=run.active | is_idle), chosen)
        part = _probed(solver, members[chosen], doubtful, take(evidence, chosen))
        evidence = updated(evidence, chosen, part)
    evidence = with_edge(problem, members, run, on_edge, evidence)
    return evidence._replace(
        is_flat=evidence.is_flat | is_idle.any(1),
        runaway=evidence.runaway | (is_spent & is_stationary(run)[:, None]),
        undetermined=evidence.undetermined | is_idle,
    )


def _turns(problem: Problem) -> NDArray:
    """Each parameter's period, declared or seen in the function; infinite unless it is an angle."""
    function, period = problem.curve.function, problem.parameters.period
    turns = [role.period for role in find_roles(function)]
    seen = np.concatenate([np.full(problem.n_auxiliary, np.inf), np.repeat(turns, function.sizes)])
    return np.where(period > 0, period, seen)


def _change_points(problem: Problem) -> NDArray:
    return np.concatenate(
        [np.zeros(problem.n_auxiliary, bool), problem.curve.function.change_points]
    )


def _unwound(solver: Solver, members: NDArray, run: Run, turn: NDArray) -> Run:
    """Where an angle has no effect, as in a circle, rounding can spin it until it has no digits."""
    is_free = ~pick(solver.problem.parameters.is_fixed, members)
    is_spun = (np.abs(run.theta) > _MOST_TURNS * turn) & is_free
    if not len(spun := np.flatnonzero(is_spun.any(1))):
        return run
    before = take(run._replace(theta=np.where(is_spun, run.theta % turn, run.theta)), spun)
    again = solver.resume(members[spun], before)
    return improved(run, spun, again, ~is_better(before, again))


def _off_saddles(solver: Solver, members: NDArray, run: Run) -> Run:
    """Go on along the Hessian's most negative curvature (Moré and Sorensen 1979).

    No step does that where the gradient is zero, as it is for a filter of zeros that is squared.
    """
    for _ in range(_MOST_SADDLES if solver.problem.max_steps else 0):
        if not len(chosen := np.flatnonzero(is_stationary(run) & is_doubtful(run))):
            break
        part = take(run, chosen)
        scale = np.sqrt(np.abs(diagonal(part.hessian)))
        scale = np.where(part.active, np.inf, np.where(scale > 0, scale, 1.0))
        values, vectors = np.linalg.eigh(
            np.nan_to_num(part.hessian / scale[:, None] / scale[:, :, None])
        )
        if not (is_saddle := values[:, 0] < -_BENT).any():
            break
        length = np.sqrt(loss_unit(solver.problem, members[chosen], part) / np.abs(values[:, 0]))
        move = (length[:, None] * vectors[:, :, 0] / scale)[is_saddle]
        chosen, part = chosen[is_saddle], take(part, is_saddle)
        for side in (1, -1):
            again = solver.resume(members[chosen], part._replace(theta=part.theta + side * move))
            run = improved(run, chosen, again, is_better(again, take(run, chosen)))
        if not is_better(take(run, chosen), part).any():
            break
    return run


def _idle_angles(solver: Solver, members: NDArray, run: Run, is_angle: NDArray) -> NDArray:
    """Angles whose derivative is an error of rounding, as that of a circle is.

    Their information is faint, and multiplies when the others move by next to nothing.
    """
    known = diagonal(run.fisher)
    is_idle = np.zeros(known.shape, bool)
    if not is_angle.any():
        return is_idle
    is_free = ~run.active & (known > 0) & is_stationary(run)[:, None]
    is_faint = is_free & is_angle & (SINGULAR * known < known.max(1, keepdims=True))
    if len(chosen := np.flatnonzero(is_faint.any(1))):
        nudge = np.linspace(*_NUDGE, known.shape[1]) * np.sqrt(run.rounding[:, None] / known)
        theta = run.theta + np.where(is_free & ~is_faint, nudge, 0.0)
        nudged = solver.evaluate(members[chosen], theta[chosen])
        is_idle[chosen] = is_faint[chosen] & (diagonal(nudged.fisher) > _REVIVED * known[chosen])
    return is_idle


def _probed(solver: Solver, members: NDArray, run: Run, evidence: Evidence) -> Evidence:
    loose, run = one_step_further(solver, members, run)
    problem, at_rest = solver.problem, is_stationary(run)
    matrices = information(problem, run)
    root = inverse_root(matrices, estimated(problem, members, run.theta))

    # A run that crawls along an endless valley never comes to rest, but gains ever less.
    is_creeping = is_crawling(problem, members, run) | (run.exit == Exit.STALLED)
    variance = variances(inverse_root(matrices, ~run.active))
    is_stretched = variance * np.maximum(run.peak, diagonal(matrices)) > _STRETCHED
    loose = np.where(at_rest[:, None], loose, is_creeping[:, None] & (loose | is_stretched))

    could_escape = _is_open_ended(problem, members) & ~(_change_points(problem) & at_rest[:, None])
    some_lose, some_may_not = _profile_points(solver, members, run, loose & could_escape)
    is_saddle = (run.exit == Exit.STATIONARY) & ~evidence.at_bound.any(1)
    is_flat = is_saddle | (loose.any(1) & (at_rest | ~some_lose))
    is_diverged = some_lose & (some_may_not | at_rest)
    is_singular = inflation(variances(root), matrices) > SINGULAR
    return evidence._replace(
        theta=run.theta,
        root=root,
        is_flat=is_flat,
        runaway=loose & is_diverged[:, None],
        undetermined=is_singular | (loose & is_flat[:, None]),
    )


def _is_open_ended(problem: Problem, members: NDArray) -> NDArray:
    """Parameters that could run away."""
    parameters, function = problem.parameters.take(members), problem.curve.function
    stays = np.zeros(sum(function.sizes), bool)
    if problem.link.name == "identity":  # these go to infinity only if another takes them along
        stays |= function.linear_entries((False,) * len(function.shapes))
    is_open = np.isinf(parameters.upper - parameters.lower) | (parameters.lower == POSITIVE)
    return is_open & np.isinf(_turns(problem)) & ~np.pad(stays, (problem.n_auxiliary, 0))


def _profile_points(solver: Solver, members: NDArray, run: Run, suspects: NDArray) -> NDArray:
    """Whether any move of a suspect loses, and whether any may not: (2, members)."""
    outcomes = np.zeros((2, len(members)), bool)
    which, entry = np.nonzero(suspects & (np.cumsum(suspects, axis=1) <= _MOST_PROBED))
    is_dead = (run.theta**2 * diagonal(run.fisher))[which, entry] < EQUAL * run.rounding[which]
    factor = np.where(is_dead, _DEAD_FACTOR, _PROBE_FACTOR)
    which, entry, factor = np.tile(which, 2), np.tile(entry, 2), np.append(factor, 1 / factor)
    held = np.arange(suspects.shape[1]) == entry[:, None]
    theta = run.theta[which] * np.where(held, factor[:, None], 1.0)
    probe = solver.run(members[which], theta, held=held, max_steps=_PROBE_STEPS)
    loses = probe.loss > run.loss[which] + DISTINCT * run.rounding[which]
    outcomes[0, which[loses]] = outcomes[1, which[~loses | ~is_stationary(probe)]] = True
    return outcomes
