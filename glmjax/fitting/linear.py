"""Fits of a linear predictor, and the evidence of separation and collinearity in them.

Both make the information singular. Collinearity does so under a constant mean too, where the
information shows the design alone. Separation (Albert and Anderson 1984) does so only at the end.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..core.loop import Exit
from ..core.tolerances import EQUAL, ILL_CONDITIONED, SINGULAR
from ..problem.arrays import pick
from ..problem.problem import Problem
from .conditioning import are_alike, condition
from .diagnosis import Evidence
from .edge import settle_on_edge, with_edge
from .evidence import at_face_value, estimated, information, is_doubtful, one_step_further
from .information import inflation, inverse_root, spread, variances
from .kinks import settle_on_kinks
from .records import improved, join, take, updated
from .solver import Run, Solver, is_stationary
from .starts import neutral_start, regression_start, warm_or_plain_start
from .strategy import Sizes
from .warm_up import warm_up

_RUNAWAY = 1e4  # times the variance under a constant mean
_HALTED = 1e6  # the same, at least, where the columns' rounding has stopped a runaway
_MANY_LANES, _STEPS_TOGETHER = 16, 3  # beyond these, a pass is dear and most members are done
_STRAGGLERS = Sizes(8, 32, 32)  # the same few programs serve any number of them


class _Growth(NamedTuple):
    """Of the covariance, from a constant mean to the fit."""

    neutral_root: NDArray
    total: NDArray  # over all directions
    is_diverged: NDArray


def fit_linear(problem: Problem) -> Evidence:
    return _fit(problem, attempt=0)[0]


def _fit(problem: Problem, attempt: int) -> tuple[Evidence, _Growth | None]:
    """Attempt 0 takes the design as it is, 1 has it conditioned for all, 2 for this member."""
    solver, members = Solver(problem), np.arange(problem.n_members)
    run, on_edge = settle_on_edge(solver, members, _minimise(solver))
    run = settle_on_kinks(solver, members, run)
    evidence, needs_a_look = at_face_value(problem, members, run), is_doubtful(run) | on_edge
    if problem.firth:  # collinear columns make its prior infinite
        needs_a_look |= run.exit == Exit.INVALID
    if problem.firth_entries is not None:  # a held column too can cost the prior its digits
        variance = variances(inverse_root(run.fisher, _in_play(problem, members, run)))
        needs_a_look |= (inflation(variance, run.fisher) > ILL_CONDITIONED).any(1)
    if not len(chosen := members if attempt else members[needs_a_look]):
        return evidence, None
    part, growth = _examine(solver, chosen, take(run, chosen), take(evidence, chosen), attempt)
    if not attempt:  # only now are the parameters the user's own
        ratio = np.nan_to_num(variances(part.root) / variances(growth.neutral_root))
        is_fastest = ratio >= np.minimum(ratio.max(1, keepdims=True), _RUNAWAY)
        part = part._replace(runaway=growth.is_diverged[:, None] & is_fastest)
    return with_edge(problem, members, run, on_edge, updated(evidence, chosen, part)), growth


def _minimise(solver: Solver) -> Run:
    """From the given start; where that fails from a constant mean, and then from a regression."""
    problem, members = solver.problem, np.arange(solver.problem.n_members)
    start, steps, peak = warm_up(solver, warm_or_plain_start(problem, members))
    run = _exact_passes(solver, start, steps, peak)
    if is_stationary(run).all():
        return run
    neutral = problem.parameters.clipped(neutral_start(problem))
    was_moved = ((start != neutral) & ~problem.parameters.is_fixed).any(1)
    if len(lost := members[~is_stationary(run) & was_moved]):
        again = solver.run(lost, neutral[lost])
        run = improved(run, lost, again, again.loss < run.loss[lost])
    if len(lost := members[run.exit == Exit.INVALID]) and not problem.family.is_categorical:
        again = solver.run(lost, np.array([regression_start(problem, member) for member in lost]))
        run = improved(run, lost, again, again.loss < run.loss[lost])
    return run


def _exact_passes(solver: Solver, start: NDArray, steps: NDArray, peak: NDArray) -> Run:
    """Where passes are dear, the last few members go on in fewer lanes."""
    problem, members = solver.problem, np.arange(len(start))
    is_wide, left = (
        solver.sizes.lanes == solver.sizes.members > _MANY_LANES,
        problem.max_steps - steps,
    )
    left = np.minimum(left, _STEPS_TOGETHER) if is_wide else left
    run = solver.run(members, start, max_steps=left, information=peak)
    run = run._replace(steps=run.steps + steps)
    if not len(going := members[(run.exit == Exit.LIMIT) & (run.steps < problem.max_steps)]):
        return run
    places = going
    if 2 * len(going) < len(members):
        solver, places = Solver(problem.take(going), _STRAGGLERS), np.arange(len(going))
    return updated(run, going, solver.resume(places, take(run, going), problem.max_steps))


def _neutral_information(solver: Solver, members: NDArray) -> NDArray:
    problem = solver.problem
    if (offset := problem.observations.offset) is not None:
        observations = replace(problem.observations, offset=np.zeros_like(offset))
        solver = Solver(replace(problem, observations=observations))
    start = neutral_start(solver.problem, is_needed=problem.predictor.is_shared)
    return solver.evaluate(members, start[members]).fisher  # a Hessian may be indefinite there


def _in_play(problem: Problem, members: NDArray, run: Run) -> NDArray:
    free = estimated(problem, members, run.theta)
    return free if problem.firth_entries is None else free | pick(problem.firth_entries, members)


def _examine(
    solver: Solver, members: NDArray, run: Run, evidence: Evidence, attempt: int
) -> tuple[Evidence, _Growth]:
    """Tell a design that is collinear from estimates that run away, and mend the first."""
    problem = solver.problem
    free, neutral = _in_play(problem, members, run), _neutral_information(solver, members)
    loose, run = one_step_further(solver, members, run)
    root, neutral_root = inverse_root(information(problem, run), free), inverse_root(neutral, free)
    total, inflated = spread(root, neutral), inflation(variances(neutral_root), neutral)
    growth = _Growth(neutral_root, total, loose.any(1) & (total > _RUNAWAY))
    evidence = evidence._replace(
        theta=run.theta,
        root=root,
        is_flat=is_stationary(run) & (loose & (inflated > SINGULAR)).any(1),
        undetermined=inflated > SINGULAR,
    )
    is_last = attempt == 2 or problem.prior is not None  # a prior is on the columns as they are
    if is_last or not len(ill := np.flatnonzero((inflated > ILL_CONDITIONED).any(1))):
        return evidence, growth
    is_one_group = not attempt and are_alike(problem.take(members[ill]))
    groups = [ill] if is_one_group else np.split(ill, len(ill))
    parts = [_fit_conditioned(problem.take(members[group])) for group in groups]
    mended, mended_growth = (join(list(some)) for some in zip(*parts, strict=True))
    return updated(evidence, ill, mended), updated(growth, ill, mended_growth)


def _fit_conditioned(problem: Problem) -> tuple[Evidence, _Growth]:
    conditioned, transform, dropped, rounding = condition(problem)
    evidence, growth = _fit(conditioned, attempt=2 if problem.n_members == 1 else 1)
    assert growth is not None
    # The determinant in Firth's prior has the units of the columns.
    units = np.linalg.slogdet(transform)[1] if problem.firth else 0.0
    evidence = evidence._replace(
        loss=evidence.loss + units,
        theta=evidence.theta @ transform.T,
        root=transform @ evidence.root,
        dropped=evidence.dropped | dropped,
    )
    # A runaway stops once its variance has grown to about the inverse of the columns' rounding.
    is_halted = problem.family.reaches_edge & (growth.total > max(_HALTED, 1 / (EQUAL * rounding)))
    return evidence, _Growth(
        transform @ growth.neutral_root, growth.total, growth.is_diverged | is_halted
    )
