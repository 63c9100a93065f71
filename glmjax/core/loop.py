"""The one iteration: a few lanes work through a queue of tasks, so none waits for a straggler.

Each pass evaluates every lane's trial point, accepts or rejects it and proposes the next. A
lane that finishes records its result and takes the next task.
"""

import math
from enum import IntEnum
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array
from ..compiling import ANY_ORDER, ONE_THREAD, compiled
from .objectives import Data, Objective, QuadraticModel
from .step import RIDGE, Limits, Proposal, diagonal, penalised, propose

EPSILON = float(np.finfo(float).eps)
_MOST_IDLE_STEPS = 15
_STUCK = {8: 1e5, 4: 1e2}  # by the bytes of a float: the rounding errors that a stuck run may leave


class Exit(IntEnum):
    RUNNING = 0
    MINIMUM = 1  # the score is zero and the Hessian definite
    FLAT = 2  # the score is zero
    STALLED = 3  # no step lowers the loss
    LIMIT = 4
    INVALID = 5  # the start is outside the domain


class Task(NamedTuple):
    member: Any
    tolerance: Any  # on the decrement, beyond what rounding sets
    leeway: Any  # the same, for a curve that is plainly one short step from its optimum
    barrier: Any
    damping: Any  # to begin with
    max_steps: Any
    start: Any
    lower: Any
    upper: Any
    l1: Any
    l2: Any

    @staticmethod
    def shapes(size: int) -> list[tuple[int, ...]]:
        return [()] * 6 + [(size,)] * 5


class Run(NamedTuple):
    """Where a task ended. On the host each field has the tasks on its first axis."""

    exit: Any
    steps: Any
    loss: Any
    rounding: Any  # the rounding error of `loss`
    decrement: Any
    theta: Any
    polished: Any  # one undamped step further
    active: Any
    peak: Any  # the most information about each parameter that the path met
    fisher: Any
    hessian: Any

    @staticmethod
    def shapes(size: int) -> list[tuple[int, ...]]:
        return [()] * 5 + [(size,)] * 4 + [(size, size)] * 2


@cache
def _places(kind: Any, size: int) -> list[tuple[Any, bool]]:
    """Each field's part of a table, and whether it is a matrix."""
    shapes = kind.shapes(size)
    ends = zip(pairwise(accumulate(map(math.prod, shapes), initial=0)), shapes, strict=True)
    return [(np.s_[:, a:b] if shape else np.s_[:, a], len(shape) > 1) for (a, b), shape in ends]


def unpack(kind: Any, table: Any, size: int) -> Any:
    """A `Task` or `Run` from a table with a row for each: one array is cheaper to move than ten."""
    places, square = _places(kind, size), (-1, size, size)
    return kind(
        *[table[at].reshape(square) if is_square else table[at] for at, is_square in places]
    )


@cache
def width(kind: Any, size: int) -> int:
    return sum(map(math.prod, kind.shapes(size)))


class Settings(NamedTuple):
    """What selects a compiled program, with the shapes of the data."""

    objective: Objective
    size: int
    lanes: int
    is_constrained: bool
    has_l1: bool
    is_lone_and_large: bool  # otherwise every core has a chunk, or threads cost more than they save

    @property
    def compiler_options(self) -> dict[str, Any]:
        order = ANY_ORDER if self.objective.sums_in_any_order else {}
        threads = {} if self.is_lone_and_large else ONE_THREAD
        return self.objective.likelihood.compiler_options | order | threads


class _Lanes(NamedTuple):
    """What the lanes remember besides the `Run` so far."""

    gradient: Array
    trial: Array
    scale: Array  # of the damping
    predicted: Array  # the trial's drop: by the Hessian, by the information, by the matrix used
    size: Array
    curvature: Array
    damping: Array
    growth: Array  # by how much the next rejection shortens the step
    prefers_hessian: Array
    is_correcting: Array
    idle: Array  # steps since the loss last fell

    @staticmethod
    def shapes(size: int) -> list[tuple[int, ...]]:
        return [(size,)] * 3 + [(3,)] + [()] * 7


def _lanes_last(record: Any) -> Any:
    return jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), record)


def _from_table(kind: Any, table: Array, size: int) -> Any:
    return _lanes_last(unpack(kind, table.T, size))


def _to_table(record: Any) -> Array:
    """Stacked a few at a time, which XLA compiles as one kernel each."""
    rows = [field.reshape(-1, field.shape[-1]).astype(float) for field in record]
    groups = [jnp.concatenate(rows[i : i + 4]) for i in range(0, len(rows), 4)]
    return jnp.concatenate(jax.lax.optimization_barrier(groups))


def _select(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), yes, no)


def _rounding(theta: Array, local: QuadraticModel) -> Array:
    """The error of the loss: its own rounding and the predictor's. NaN unless all is finite."""
    information = diagonal(local.fisher)
    sensitivity = (theta**2 * information + 0 * local.gradient).sum(0)
    epsilon = float(jnp.finfo(theta.dtype).eps)
    carried = jnp.sqrt(jnp.abs(local.loss * sensitivity)) + epsilon * jnp.abs(sensitivity)
    return 4 * epsilon * (local.size + carried)


def _next_damping(lanes: _Lanes, accepted: Array, ratio: Array) -> Array:
    """Raised so that the step shrinks by a chosen factor, whatever the units."""
    total = jnp.maximum(lanes.curvature + lanes.damping, RIDGE)
    raised = lanes.damping + total * jnp.where(accepted, 1.0, lanes.growth - 1)
    eased = lanes.damping * jnp.where(ratio > 0.9, 0.1, jnp.where(ratio > 0.6, 0.3, 1.0))
    return jnp.where(accepted & (ratio > 0.2), eased, raised)


def _is_nearly_there(proposal: Proposal, theta: Array, last_gain: Array) -> Array:
    """On the way to infinity one of these steps is long, and in a valley gains shrink slowly."""
    longer = jnp.maximum(jnp.abs(proposal.polished - theta), jnp.abs(proposal.scoring))
    is_short = (longer <= 3e-3 * jnp.abs(theta)).all(0)
    return proposal.is_definite & is_short & (proposal.decrement < 0.01 * last_gain)


def _advance(
    settings: Settings,
    run: Run,
    lanes: _Lanes,
    is_first: Array,
    point: Array,
    fresh: QuadraticModel,
    task: Task,
) -> tuple[Run, _Lanes]:
    """Judge the trial `point`, whose picture is `fresh`, and propose the next."""
    objective = settings.objective
    has_one_matrix = objective.is_linear and objective.likelihood.is_canonical
    steps, was_correcting = jnp.where(is_first, 0, run.steps + 1), lanes.is_correcting > 0
    rounding, drop = _rounding(point, fresh), run.loss - fresh.loss
    is_valid = jnp.isfinite(rounding)
    accepted = is_first | (is_valid & (drop >= -run.rounding))
    fresh = fresh._replace(
        hessian=jnp.where(jnp.isfinite(fresh.hessian), fresh.hessian, fresh.fisher)
    )
    kept = QuadraticModel(run.loss, lanes.size, lanes.gradient, run.hessian, run.fisher)
    theta, local, rounding = _select(
        accepted, (point, fresh, rounding), (run.theta, kept, run.rounding)
    )
    if has_one_matrix:
        local = local._replace(hessian=local.fisher)

    promised = lanes.predicted[2]
    is_faint = jnp.abs(promised) <= 4 * run.rounding
    idle = jnp.where(is_first | (accepted & (drop > run.rounding)), 0, lanes.idle + 1)
    is_stuck = (~accepted & is_faint) | (idle >= _MOST_IDLE_STEPS)
    # A step along a curved valley lands on its side. Descend from there before judging it.
    corrects = ~accepted & is_valid & ~was_correcting & (lanes.curvature < 0.01)
    corrects &= ~is_stuck & (steps < task.max_steps) & (not objective.is_linear)
    damping = _next_damping(lanes, accepted, jnp.where(is_faint, 1.0, drop / promised))
    damping = jnp.where(is_first, task.damping, jnp.where(corrects, lanes.damping, damping))
    misses = jnp.abs(lanes.predicted - drop)
    judged = accepted & ~is_faint & ~was_correcting
    prefers_hessian = jnp.where(judged, misses[0] <= misses[1], lanes.prefers_hessian > 0)
    prefers_hessian = jnp.where(is_first, task.damping == 0, prefers_hessian)

    # Information is boundless where a mean nears zero, though the loss is tame there.
    information, bent = diagonal(local.fisher), 1e3 * jnp.abs(diagonal(local.hessian))
    information = jnp.where(bent > 0, jnp.minimum(information, bent), information)
    faded = lanes.scale * jnp.where(accepted, 0.5, 1)
    scale, peak = _select(
        is_first, [information] * 2, [jnp.maximum(information, a) for a in (faded, run.peak)]
    )
    limits = Limits(task.lower, task.upper, task.l1 if settings.has_l1 else None)
    base = (theta, local)
    origin, picture = base if objective.is_linear else _select(corrects, (point, fresh), base)
    proposal = propose(
        origin,
        picture,
        limits if settings.is_constrained else None,
        jnp.where(corrects, 10 * (lanes.curvature + damping), damping),
        scale,
        None if has_one_matrix else prefers_hessian & ~corrects,
        rounding,
    )

    tolerance = task.tolerance + rounding * jnp.where(is_stuck, _STUCK[rounding.dtype.itemsize], 2)
    if not objective.is_linear:
        last_gain = jnp.where(is_first, jnp.inf, jnp.where(accepted, drop, 0.0))
        tolerance += jnp.where(_is_nearly_there(proposal, theta, last_gain), task.leeway, 0.0)
    level = jnp.where(proposal.is_definite, Exit.MINIMUM, Exit.FLAT)
    exit = jnp.where(steps >= task.max_steps, Exit.LIMIT, Exit.RUNNING)
    exit = jnp.where(is_stuck, Exit.STALLED, exit)
    exit = jnp.where(~corrects & (proposal.decrement <= tolerance), level, exit)
    exit = jnp.where(is_first & ~is_valid, Exit.INVALID, exit)
    curvature = jnp.where(proposal.curvature >= 0, proposal.curvature, 1e-6)
    outcome = (proposal.decrement, theta, proposal.polished, proposal.active, peak)
    loss = jnp.where(is_first & ~is_valid, jnp.inf, local.loss)
    return Run(exit, steps, loss, rounding, *outcome, local.fisher, local.hessian), _Lanes(
        gradient=local.gradient,
        trial=proposal.trial,
        scale=scale,
        predicted=jnp.where(corrects, lanes.predicted, proposal.predicted),
        size=local.size,
        curvature=jnp.where(corrects, lanes.curvature, curvature),
        damping=damping,
        growth=jnp.where(accepted, 3.0, lanes.growth * jnp.where(corrects, 1, 2)),
        prefers_hessian=prefers_hessian,
        is_correcting=corrects,
        idle=idle,
    )


@compiled(1)
def minimise(settings: Settings, data: Data, tasks: Array, n_tasks: Array) -> Array:
    """A row of `Run` for each of the first `n_tasks` rows of `Task`."""
    size = settings.size

    def iterate(state: Any) -> Any:
        runs, memory, current, results = state
        run, lanes = _from_table(Run, runs, size), _from_table(_Lanes, memory, size)
        task = _from_table(
            Task, tasks.at[jnp.minimum(current, n_tasks - 1)].get(mode="clip").T, size
        )
        is_first = run.exit != Exit.RUNNING
        point = jnp.where(is_first, task.start, lanes.trial)
        fresh = _lanes_last(
            settings.objective(data, point.T, task.member.astype(int), task.barrier)
        )
        if settings.has_l1 or data.penalty_matrix is not None:
            fresh = penalised(fresh, point, task.l1, task.l2, data.penalty_matrix)
        runs, memory = map(_to_table, _advance(settings, run, lanes, is_first, point, fresh, task))
        is_done = runs[0] != Exit.RUNNING
        results = results.at[current].set(runs.T, mode="drop", unique_indices=True)
        queued = current.max() + jnp.cumsum(is_done)
        return runs, memory, jnp.where(is_done, queued, current), results

    runs, memory = (jnp.ones((width(kind, size), settings.lanes)) for kind in (Run, _Lanes))
    state = (runs, memory, jnp.arange(settings.lanes), jnp.zeros((len(tasks), width(Run, size))))
    return jax.lax.while_loop(lambda state: state[2].min() < n_tasks, iterate, state)[-1]
