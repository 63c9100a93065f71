"""The one iteration: a few lanes work through a queue of tasks, so none waits for a straggler.

Each pass evaluates every lane's trial point, accepts or rejects it and proposes the next. A
lane that finishes records its result and takes the next task.
"""

import math
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array
from .objectives import Data, Local, Objective
from .step import RIDGE, propose

EPSILON = float(np.finfo(float).eps)
_MOST_IDLE_STEPS = 15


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
        return [()] * 5 + [(size,)] * 5


class Run(NamedTuple):
    """Where a task ended. On the host each field has the tasks on its first axis."""

    exit: Any
    steps: Any
    loss: Any
    noise: Any  # the rounding error of `loss`
    decrement: Any
    theta: Any
    polished: Any  # one undamped step further
    pinned: Any
    peak: Any  # the most information about each parameter that the path met
    fisher: Any
    hessian: Any

    @staticmethod
    def shapes(size: int) -> list[tuple[int, ...]]:
        return [()] * 5 + [(size,)] * 4 + [(size, size)] * 2


def unpack(kind: Any, table: Any, size: int) -> Any:
    """A `Task` or `Run` from rows of numbers: one array is far cheaper to move than ten."""
    fields, first = [], 0
    for shape in kind.shapes(size):
        last = first + math.prod(shape)
        fields.append(table[..., first:last].reshape((*table.shape[:-1], *shape)))
        first = last
    return kind(*fields)


def width(kind: Any, size: int) -> int:
    return sum(math.prod(shape) for shape in kind.shapes(size))


class Settings(NamedTuple):
    """What selects a compiled program, with the shapes of the data."""

    objective: Objective
    size: int
    lanes: int
    is_constrained: bool
    has_l1: bool


class _Lane(NamedTuple):
    steps: Array  # -1 until the start has been evaluated
    theta: Array
    local: Local
    trial: Array
    predicted: Array  # the trial's drop: by the Hessian, by the information, by the matrix used
    curvature: Array
    damping: Array
    growth: Array  # by how much the next rejection shortens the step
    scale: Array
    peak: Array
    prefers_hessian: Array
    is_correcting: Array
    idle: Array  # steps since the loss last fell


def _select(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), yes, no)


def _rounding(theta: Array, local: Local) -> Array:
    """The error of the loss: its own rounding, and that of the predictor."""
    sensitivity = (theta**2 * jnp.diag(local.fisher)).sum()
    return (
        4
        * EPSILON
        * (local.size + jnp.sqrt(jnp.abs(local.loss) * sensitivity) + EPSILON * sensitivity)
    )


def _penalised(local: Local, theta: Array, task: Task, matrix: Array) -> Local:
    root = jnp.sqrt(task.l2)
    quadratic = matrix * root * root[:, None]
    pull = (quadratic * theta).sum(-1)
    value = (pull * theta / 2 + task.l1 * jnp.abs(theta)).sum()
    return Local(
        local.loss + value,
        local.size + value,
        local.gradient + pull,
        local.hessian + quadratic,
        local.fisher + quadratic,
    )


def _next_damping(lane: _Lane, accepted: Array, ratio: Array) -> Array:
    """Raised so that the step shrinks by a chosen factor, whatever the units."""
    total = jnp.maximum(lane.curvature + lane.damping, RIDGE)
    raised = lane.damping + total * jnp.where(accepted, 1.0, lane.growth - 1)
    eased = lane.damping / jnp.where(ratio > 0.9, 10.0, jnp.where(ratio > 0.6, 3.0, 1.0))
    return jnp.where(accepted & (ratio > 0.2), eased, raised)


def _advance(
    settings: Settings, lane: _Lane, point: Array, fresh: Local, task: Task
) -> tuple[_Lane, Run]:
    """Judge the trial `point`, whose picture is `fresh`, and propose the next."""
    objective = settings.objective
    is_first, steps = lane.steps < 0, lane.steps + 1
    is_valid = jnp.isfinite(fresh.loss + fresh.gradient.sum() + jnp.diag(fresh.fisher).sum())
    fresh = fresh._replace(
        hessian=jnp.where(jnp.isfinite(fresh.hessian), fresh.hessian, fresh.fisher)
    )
    drop, old_noise = lane.local.loss - fresh.loss, _rounding(lane.theta, lane.local)
    accepted = is_first | (is_valid & (drop >= -old_noise))
    theta, local = _select(accepted, (point, fresh), (lane.theta, lane.local))
    noise = _rounding(theta, local)

    promised = lane.predicted[2]
    is_faint = jnp.abs(promised) <= 4 * old_noise
    idle = jnp.where(is_first | (accepted & (drop > old_noise)), 0, lane.idle + 1)
    is_stuck = (~accepted & is_faint) | (idle >= _MOST_IDLE_STEPS)
    # A step along a curved valley lands on its side. Descend from there before judging it.
    corrects = ~accepted & is_valid & ~lane.is_correcting & (lane.curvature < 0.01)
    corrects &= ~is_stuck & (steps < task.max_steps) & (not objective.is_linear)
    damping = _next_damping(lane, accepted, jnp.where(is_faint, 1.0, drop / promised))
    damping = jnp.where(is_first, task.damping, jnp.where(corrects, lane.damping, damping))
    misses = jnp.abs(lane.predicted - drop)
    judged = accepted & ~is_faint & ~lane.is_correcting
    prefers_hessian = jnp.where(judged, misses[0] <= misses[1], lane.prefers_hessian)
    prefers_hessian = jnp.where(is_first, task.damping == 0, prefers_hessian)

    # Information is boundless where a mean nears zero, though the loss is tame there.
    diagonal, bent = jnp.diag(local.fisher), 1e3 * jnp.abs(jnp.diag(local.hessian))
    diagonal = jnp.where(bent > 0, jnp.minimum(diagonal, bent), diagonal)
    scale = jnp.where(
        is_first, diagonal, jnp.maximum(diagonal, lane.scale * jnp.where(accepted, 0.5, 1))
    )
    peak = jnp.where(is_first, diagonal, jnp.maximum(diagonal, lane.peak))
    proposal = propose(
        *_select(corrects, (point, fresh), (theta, local)),
        task.lower,
        task.upper,
        task.l1 if settings.has_l1 else None,
        jnp.where(corrects, 10 * (lane.curvature + damping), damping),
        scale,
        prefers_hessian & ~corrects,
        noise,
        objective.is_linear and objective.noise.is_canonical,
        settings.is_constrained,
    )

    is_level = ~corrects & (
        proposal.decrement <= task.tolerance + noise * jnp.where(is_stuck, 1e5, 2)
    )
    exit = jnp.where(steps >= task.max_steps, Exit.LIMIT, Exit.RUNNING)
    exit = jnp.where(is_stuck, Exit.STALLED, exit)
    exit = jnp.where(is_level, jnp.where(proposal.is_definite, Exit.MINIMUM, Exit.FLAT), exit)
    exit = jnp.where(is_first & ~is_valid, Exit.INVALID, exit)
    next_lane = _Lane(
        steps=jnp.where(exit == Exit.RUNNING, steps, -1),
        theta=theta,
        local=local,
        trial=proposal.trial,
        predicted=jnp.where(corrects, lane.predicted, proposal.predicted),
        curvature=jnp.where(corrects, lane.curvature, jnp.nan_to_num(proposal.curvature, nan=1e-6)),
        damping=damping,
        growth=jnp.where(accepted, 3.0, lane.growth * jnp.where(corrects, 1, 2)),
        scale=scale,
        peak=peak,
        prefers_hessian=prefers_hessian,
        is_correcting=corrects,
        idle=idle,
    )
    outcome = (proposal.decrement, theta, proposal.polished, proposal.pinned, peak)
    return next_lane, Run(exit, steps, local.loss, noise, *outcome, local.fisher, local.hessian)


def _empty_lanes(lanes: int, size: int) -> _Lane:
    number, vector, matrix = np.zeros(lanes), np.zeros((lanes, size)), np.zeros((lanes, size, size))
    count, flag = np.zeros(lanes, int), np.zeros(lanes, bool)
    local: Any = (number, number, vector, matrix, matrix)
    fields: Any = (
        vector,
        np.zeros((lanes, 3)),
        number,
        number,
        number,
        vector,
        vector,
        flag,
        flag,
        count,
    )
    return jax.tree.map(jnp.asarray, _Lane(*(count - 1, vector, Local(*local), *fields)))


@partial(jax.jit, static_argnums=0)
def minimise(settings: Settings, data: Data, tasks: Array, n_tasks: Array) -> Array:
    """A row of `Run` for each of the first `n_tasks` rows of `Task`."""

    def iterate(state: Any) -> Any:
        lanes, current, taken, results = state
        task = unpack(Task, tasks[jnp.minimum(current, n_tasks - 1)], settings.size)
        point = jnp.where(lanes.steps[:, None] < 0, task.start, lanes.trial)
        fresh = settings.objective(data, point, task.member.astype(int), task.barrier)
        if data.penalty_matrix is not None:
            fresh = jax.vmap(_penalised, (0, 0, 0, None))(fresh, point, task, data.penalty_matrix)
        lanes, run = jax.vmap(partial(_advance, settings))(lanes, point, fresh, task)
        row = jnp.concatenate([field.reshape(settings.lanes, -1) for field in run], 1, dtype=float)
        results = results.at[current].set(row, mode="drop", unique_indices=True)
        is_done = (run.exit != Exit.RUNNING) & (current < n_tasks)
        current = jnp.where(is_done, taken + jnp.cumsum(is_done) - 1, current)
        return lanes, current, taken + is_done.sum(), results

    results = jnp.zeros((len(tasks), width(Run, settings.size)))
    lanes = _empty_lanes(settings.lanes, settings.size)
    state = (lanes, jnp.arange(settings.lanes), jnp.array(settings.lanes), results)
    return jax.lax.while_loop(lambda state: (state[1] < n_tasks).any(), iterate, state)[-1]
