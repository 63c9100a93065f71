"""Fits of a nonlinear predictor: follow the start or search, then classify the optimum."""

from collections.abc import Mapping

import numpy as np

from .._types import NDArray
from ..problem.arrays import pick
from ..problem.curve import Curve
from ..problem.parameters import POSITIVE
from ..problem.problem import Problem
from .edge import mark_edge, settle_on_edge
from .information import SINGULAR, diagonal, inflation, inverse_root
from .loop import Exit, Run
from .records import put, take
from .search import search
from .search.polish import is_better
from .search.roles import find_roles
from .solution import Solution, Status
from .solver import Solver, continued
from .starts import filled, initial_shapes
from .verdict import (
    estimated,
    first_verdict,
    information,
    is_crawling,
    is_level,
    mark,
    unsettled,
    variances,
)


def solve_curve(problem: Problem) -> Solution:
    solver, members, parameters = Solver(problem), np.arange(problem.n_members), problem.parameters
    start = np.broadcast_to(parameters.start, (len(members), parameters.size))
    hints = [] if problem.hint is None else [problem.hint]
    is_complete = ~np.isnan(start[:, problem.n_shapes :]).any(1)
    follows = is_complete if problem.search is None else np.full(len(members), not problem.search)
    solution = Solution.empty(len(members), parameters.size, Status.FAILED)
    free_start = np.where(parameters.is_fixed | _is_array_entry(problem), parameters.start, np.nan)

    if len(chosen := members[~follows]):
        given = free_start if problem.search else parameters.start
        run = search(solver, chosen, given, [*hints, *_suggestions(problem, chosen)])
        _undo_mirroring(solver, chosen, _preferred_signs(problem, chosen), run)
        put(solution, chosen, _judge(solver, chosen, run))
    if len(chosen := members[follows]):
        theta = np.hstack([initial_shapes(problem), start[:, problem.n_shapes :]])
        for hint in reversed(_suggestions(problem, chosen)):
            theta = filled(theta, hint)
        theta = (
            filled(theta, 1.0) if problem.hint is None else filled(problem.hint, filled(theta, 1.0))
        )
        run = solver.run(chosen, theta[chosen], takes_leeway=True)
        _undo_mirroring(solver, chosen, theta[chosen], run)
        put(solution, chosen, _judge(solver, chosen, run))
        is_lost = solution.status[chosen] > Status.BOUNDARY
        if problem.search is None and is_lost.any():
            found = search(solver, chosen[is_lost], free_start, [])
            wins = is_better(found, take(run, is_lost))
            if wins.any():
                put(
                    solution,
                    chosen[is_lost][wins],
                    _judge(solver, chosen[is_lost][wins], take(found, wins)),
                )
    return _in_standard_form(problem, solution)


def _curve(problem: Problem) -> Curve:
    assert isinstance(problem.predictor, Curve)
    return problem.predictor


def _preferred_signs(problem: Problem, members: NDArray) -> NDArray:
    """For a parameter that only enters squared, that of its start, or else plus. 0 for the rest."""
    function = _curve(problem).function
    roles = find_roles(function, problem.link.name == "identity")
    is_even = np.repeat([role.is_even for role in roles], function.sizes)
    known = problem.parameters.start if problem.hint is None else problem.hint
    return np.pad(is_even, (problem.n_shapes, 0)) * filled(pick(known, members), 1.0)


def _undo_mirroring(solver: Solver, members: NDArray, start: NDArray, run: Run) -> None:
    """A long step can land on a mirror image, such as a negative width. Keep the start's signs."""
    is_flipped = (run.theta * start < 0) & (solver.problem.parameters.period == 0)
    if len(flipped := np.flatnonzero(is_flipped.any(1) & is_level(run))):
        mirrored = np.where(is_flipped, -run.theta, run.theta)[flipped]
        image = solver.run(members[flipped], mirrored, max_steps=0, takes_leeway=True)
        is_same = is_level(image) & ~is_better(take(run, flipped), image)
        put(run, flipped[is_same], take(image._replace(steps=run.steps[flipped]), is_same))


def _is_array_entry(problem: Problem) -> NDArray:
    """Entries of a user's array parameters, for which no candidates would be better than theirs."""
    mask, varying = np.zeros(problem.parameters.size, bool), _curve(problem).model.varying
    for name, index in problem.parameters.layout.groups.items():
        mask[index] = index.ndim > 0 and name not in varying
    return mask


def _suggestions(problem: Problem, members: NDArray) -> list[NDArray]:
    """The model's own starts under the user's, NaN where neither has one."""
    curve, parameters = _curve(problem), problem.parameters
    rule, suggested = curve.model.start, np.full((problem.n_members, parameters.size), np.nan)
    if isinstance(rule, Mapping):
        for name, value in rule.items():
            suggested[:, parameters.layout.find("start", name)] = value
    elif rule is not None:
        for member in members:
            for name, value in rule(*_data_of(problem, member)).items():
                suggested[member, parameters.layout.find("start", name)] = value
    suggested = filled(parameters.start, suggested)
    is_news = ~np.isnan(suggested) & ~parameters.is_fixed
    return [suggested] if is_news.any() else []


def _data_of(problem: Problem, member: int) -> tuple[object, NDArray]:
    """x as the function sees it, and y for each unit of exposure, in the rows that are used."""
    curve, rows = _curve(problem).take(np.array([member])), problem.rows
    used = pick(rows.weight, np.array([member]))[0] > 0
    y = rows.y[member] / (
        1 if rows.exposure is None else pick(rows.exposure, np.array([member]))[0]
    )
    x = {
        k: v[0][used]
        for k, v in zip(curve.reading.keys, curve.inputs, strict=True)
        if k != curve.model.by or k is None
    }
    if not curve.reading.as_array:
        return x, y[used]
    columns = list(x.values())
    return columns[0] if len(columns) == 1 else np.column_stack(columns), y[used]


def _judge(solver: Solver, members: NDArray, run: Run) -> Solution:
    problem = solver.problem
    on_edge = settle_on_edge(solver, members, run)
    _settle_on_kinks(solver, members, run)
    solution, is_doubtful = first_verdict(problem, members, run)
    if problem.leeway is not None and (is_rough := is_doubtful & (run.exit == Exit.MINIMUM)).any():
        rest = solver.run(members[is_rough], run.theta[is_rough], damping=0.0)
        put(run, is_rough, continued(take(run, is_rough), rest))
        solution, is_doubtful = first_verdict(problem, members, run)
    is_spent = run.pinned & (pick(problem.parameters.lower, members) == POSITIVE)
    if (doubtful := np.flatnonzero(is_doubtful & ~problem.is_silent[members])).size:
        part = take(solution, doubtful)
        _examine(solver, members[doubtful], take(run, doubtful), part)
        put(solution, doubtful, part)
    mark_edge(solution, run, on_edge, problem, members)
    mark(solution, is_spent.any(1) & is_level(run), Status.DIVERGED, is_spent)
    return solution


def _settle_on_kinks(solver: Solver, members: NDArray, run: Run) -> None:
    """A change point can rest on a value of x, where the score jumps across zero."""
    is_kink = np.pad(_curve(solver.problem).function.change_points, (solver.problem.n_shapes, 0))
    if is_kink.any() and len(stuck := np.flatnonzero(run.exit == Exit.STALLED)):
        held = solver.run(members[stuck], run.theta[stuck], held=is_kink)
        held = held._replace(steps=held.steps + run.steps[stuck], pinned=held.pinned & ~is_kink)
        put(run, stuck[is_level(held)], take(held, is_level(held)))


def _examine(solver: Solver, members: NDArray, run: Run, solution: Solution) -> None:
    loose = unsettled(solver, members, run)
    problem, matrices = solver.problem, information(solver.problem, run)
    root = inverse_root(matrices, estimated(problem, members, run))
    solution.cov[:] = root @ root.swapaxes(1, 2)
    solution.undetermined[:] = inflation(diagonal(solution.cov), matrices) > SINGULAR

    # A run that crawls along an endless valley never comes to rest, but gains ever less.
    is_creeping = is_crawling(problem, members, run) | (run.exit == Exit.STALLED)
    stretch = variances(problem, run, ~run.pinned) * np.maximum(run.peak, diagonal(matrices))
    loose = np.where(
        is_level(run)[:, None], loose, is_creeping[:, None] & (loose | (stretch > 1e5))
    )

    solution.theta[:] = run.theta
    is_saddle = (run.exit == Exit.FLAT) & (solution.status == Status.CONVERGED)
    mark(solution, (loose.any(1) & is_level(run)) | is_saddle, Status.UNIDENTIFIED, loose)
    is_kink = np.pad(_curve(problem).function.change_points, (problem.n_shapes, 0))
    could_escape = _is_open_ended(problem, members) & ~(is_kink & is_level(run)[:, None])
    is_held, is_free = _probe(solver, members, run, loose & could_escape)
    mark(solution, loose.any(1) & is_creeping & ~is_held, Status.UNIDENTIFIED, loose)
    mark(solution, is_held & (is_free | is_level(run)), Status.DIVERGED, loose)


def _is_open_ended(problem: Problem, members: NDArray) -> NDArray:
    """Parameters that could run away."""
    parameters, function = problem.parameters.take(members), _curve(problem).function
    stays = np.zeros(sum(function.sizes), bool)
    if problem.link.name == "identity":  # these go to infinity only if another takes them along
        stays |= function.linear_entries((False,) * len(function.shapes))
    is_open = np.isinf(parameters.upper - parameters.lower) | (parameters.lower == POSITIVE)
    return is_open & (parameters.period == 0) & ~np.pad(stays, (problem.n_shapes, 0))


def _probe(solver: Solver, members: NDArray, run: Run, suspects: NDArray) -> NDArray:
    """Hold each suspect at a smaller and a larger size, and refit the rest.

    Returns whether any of these moves loses, and whether any may not. On a ridge none loses;
    an optimum at infinity loses one way only.
    """
    outcomes = np.zeros((2, len(members)), bool)
    which, entry = np.nonzero(suspects & (np.cumsum(suspects, axis=1) <= 4))
    if not len(which):
        return outcomes
    is_dead = (run.theta**2 * diagonal(run.fisher))[which, entry] < 1e3 * run.noise[which]
    factor = np.where(is_dead, 1e3, 2.0)
    which, entry, factor = (
        np.tile(which, 2),
        np.tile(entry, 2),
        np.concatenate([factor, 1 / factor]),
    )
    held = np.arange(suspects.shape[1]) == entry[:, None]
    theta = run.theta[which] * np.where(held, factor[:, None], 1.0)
    probe = solver.run(members[which], theta, held=held, max_steps=40)
    loses = probe.loss > run.loss[which] + 1e4 * run.noise[which]
    outcomes[0, which[loses]] = outcomes[1, which[~loses | ~is_level(probe)]] = True
    return outcomes


def exchangeable(problem: Problem) -> NDArray | None:
    """(groups, parameters) that may swap places, as two peaks may if their bounds are equal."""
    curve, parameters = problem.predictor, problem.parameters
    if not isinstance(curve, Curve) or not curve.model.exchangeable or curve.model.varying:
        return None
    index = np.array([[parameters.layout.groups[n] for n in g] for g in curve.model.exchangeable])
    limits = (parameters.lower, parameters.upper)
    return index if all((end[:, index] == end[:, index[:1]]).all() for end in limits) else None


def _in_standard_form(problem: Problem, solution: Solution) -> Solution:
    """Angles wrapped, and exchangeable groups in descending order."""
    solution = solution._replace(theta=problem.parameters.wrap(solution.theta))
    if (index := exchangeable(problem)) is None:
        return solution
    order = np.tile(np.arange(problem.parameters.size), (len(solution.theta), 1))
    order[:, index] = index[np.argsort(-solution.theta[:, index[:, 0]], axis=1, kind="stable")]
    return solution.reordered(order)
