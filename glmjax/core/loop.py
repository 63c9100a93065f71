"""The one driver: a few lanes work through a queue of tasks, so that none waits for a straggler.

Each pass evaluates every lane's trial point, accepts or rejects it, and asks the direction for the
next, so no lane waits on another's line search. A lane that finishes records its `Run` and takes
the next task.
"""

from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array, NDArray, PyTree
from .check import check, estimated
from .direction import Direction, Lanes, Point, Proposal, Task, Trial
from .objectives import Data
from .tables import from_columns, select, to_columns, width
from .tolerances import AT_REST_IF_STUCK, EQUAL

_QUADRATIC = 0.01  # of the last drop: a decrement this much smaller shows quadratic convergence

_dynamic_rows = partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)
_dynamic_update = partial(jax.lax.dynamic_update_slice, allow_negative_indices=False)


class Exit(IntEnum):
    RUNNING = 0
    MINIMUM = 1  # the gradient is zero and the Hessian definite
    STATIONARY = 2  # the gradient is zero, on a ridge or a saddle: it gets a closer look
    STALLED = 3  # no step lowers the loss
    LIMIT = 4  # out of steps
    INVALID = 5  # the start is outside the domain


def is_at_rest[Values: (Array, NDArray)](exit: Values) -> Values:
    return (exit == Exit.MINIMUM) | (exit == Exit.STATIONARY)


class Run[Values: (Array, NDArray)](NamedTuple):
    """Where a task ended: its best `Point`, the last `Proposal` from there, and their `check`.

    The matrices and the check are None where the program has none. `Program.run_shapes` follows
    the order of these fields.
    """

    exit: Values
    steps: Values
    decrement: Values
    polished: Values
    active: Values
    peak: Values  # the most information about each parameter that the path met
    theta: Values
    loss: Values
    rounding: Values
    gradient: Values
    fisher: Values
    hessian: Values
    root: Values
    is_regular: Values


class _Progress(NamedTuple):
    """What a lane remembers of its search."""

    trial: Array
    promised: Array
    record: Array  # the decrement when it last halved
    idle: Array  # passes since that, or since the loss last fell


class Program(NamedTuple):
    """With the shapes of the data, all that the compiled loop depends on."""

    direction: Direction
    size: int  # parameters
    n_lanes: int
    has_bounds: bool
    has_l1: bool
    has_l2: bool
    has_check: bool

    @property
    def task_shapes(self) -> Task[Any]:
        is_given = [self.has_bounds, self.has_bounds, self.has_l1, self.has_l2]
        vectors = [(self.size,) if given else None for given in [True, True, *is_given]]
        return Task._make([()] * 8 + vectors)

    @property
    def run_shapes(self) -> Run[Any]:
        vector, matrix, n_matrices = (self.size,), (self.size, self.size), self.direction.n_matrices
        matrices = [matrix if n_matrices > i else None for i in range(2)]
        checked = [matrix, ()] if self.has_check else [None, None]
        return Run._make([()] * 3 + [vector] * 4 + [(), (), vector, *matrices, *checked])


def minimise(program: Program, data: Data, tasks: Array, n_tasks: Array | int) -> Array:
    """A table with a row of `Run` for each of the first `n_tasks` rows of `Task`."""
    run_shapes = program._replace(has_check=False).run_shapes
    progress_shapes = _Progress._make([(program.size,), (), (), ()])

    def one_pass(state: PyTree) -> PyTree:
        place, runs, progress, memory, results = state
        rows = tasks.at[jnp.minimum(place, n_tasks - 1)].get(mode="clip")
        task = from_columns(program.task_shapes, rows.T)
        run, progress = from_columns(run_shapes, runs), from_columns(progress_shapes, progress)
        best = Point(run.theta, run.loss, run.rounding, run.gradient, run.fisher, run.hessian)
        lanes = Lanes(data, task, run.exit != Exit.RUNNING, place < n_tasks, best, memory)
        run, progress, memory = _advance(program.direction, lanes, run, progress)
        runs = to_columns(run)
        results = results.at[place, : len(runs)].set(runs.T, mode="drop", unique_indices=True)
        is_done = runs[0] != Exit.RUNNING
        place = jnp.where(is_done, place.max() + jnp.cumsum(is_done), place)
        return place, runs, to_columns(progress), memory, results

    # Ones, so that every lane seems to have just finished a run.
    blank = [jnp.ones((width(shapes), program.n_lanes)) for shapes in (run_shapes, progress_shapes)]
    memory = program.direction.initial_memory(program.size, program.n_lanes)
    results = jnp.zeros((len(tasks), width(program.run_shapes)))
    state = (jnp.arange(program.n_lanes), *blank, memory, results)
    results = jax.lax.while_loop(lambda state: state[0].min() < n_tasks, one_pass, state)[-1]
    return _checked(program, tasks, results, n_tasks) if program.has_check else results


def _advance(
    direction: Direction, lanes: Lanes, run: Run[Array], progress: _Progress
) -> tuple[Run[Any], _Progress, PyTree]:
    """Evaluate each lane's trial point, judge it, and propose the next."""
    task, is_first, before = lanes.task, lanes.is_first, lanes.best
    steps = jnp.where(is_first, 0, run.steps + 1)
    tried = direction.evaluate(lanes, jnp.where(is_first, task.start, progress.trial))

    is_valid, drop = jnp.isfinite(tried.rounding), before.loss - tried.loss
    is_no_worse = (drop >= -before.rounding) | (not direction.must_descend)
    is_accepted = is_first | (is_valid & is_no_worse)
    best = select(is_accepted, tried, before)
    is_faint = jnp.abs(progress.promised) <= 2 * direction.at_rest * before.rounding
    idle = jnp.where(is_first | (is_accepted & (drop > before.rounding)), 0, progress.idle + 1)
    is_stuck = (~is_accepted & is_faint) | (idle >= direction.patience)
    is_last = is_stuck | (steps >= task.max_steps)

    trial = Trial(tried, best, is_accepted, drop, progress.promised, is_faint, is_last)
    proposal, memory = direction.propose(lanes, trial)

    has_halved = is_first | (proposal.decrement < progress.record / 2)
    record = jnp.where(has_halved, proposal.decrement, progress.record)
    progress = _Progress(proposal.trial, proposal.promised, record, jnp.where(has_halved, 0, idle))
    exit = _stopping_rule(direction, lanes, trial, proposal, is_stuck)
    peak = jnp.maximum(proposal.information, jnp.where(is_first, task.information, run.peak))
    # After an early stop, losses within what was left to gain must count as equal.
    left = jnp.where(exit == Exit.MINIMUM, jnp.minimum(proposal.decrement, task.early_tolerance), 0)
    loss = jnp.where(exit == Exit.INVALID, jnp.inf, best.loss)
    best = best._replace(loss=loss, rounding=jnp.maximum(best.rounding, left / EQUAL))
    outcome = [exit, steps, proposal.decrement, proposal.polished, proposal.active, peak]
    return Run._make([*outcome, *best, None, None]), progress, memory


def _stopping_rule(
    direction: Direction, lanes: Lanes, trial: Trial, proposal: Proposal, is_stuck: Array
) -> Array:
    """Stop when the Newton decrement gᵀH⁻¹g has fallen to the rounding error of the loss.

    Unlike a rule on the gradient or the step, this does not depend on the parameters' units (Boyd
    and Vandenberghe 2004, section 9.5).
    """
    task, rounding = lanes.task, trial.best.rounding
    strictness = min(direction.at_rest, 1)  # a direction that asks for less asks so here too
    if_stuck = strictness * AT_REST_IF_STUCK[rounding.dtype.itemsize]
    tolerance = task.tolerance + rounding * jnp.where(is_stuck, if_stuck, direction.at_rest)
    # On the way to infinity steps stay long, and in a valley gains shrink slowly.
    last_drop = jnp.where(lanes.is_first, jnp.inf, jnp.where(trial.is_accepted, trial.drop, 0.0))
    is_nearly_there = proposal.is_short & (proposal.decrement < _QUADRATIC * last_drop)
    tolerance += jnp.where(is_nearly_there, task.early_tolerance, 0.0)

    exit = jnp.where(trial.is_last, Exit.LIMIT, Exit.RUNNING)
    exit = jnp.where(is_stuck | proposal.gives_up, Exit.STALLED, exit)
    at_rest = jnp.where(proposal.is_definite, Exit.MINIMUM, Exit.STATIONARY)
    exit = jnp.where(proposal.decrement <= tolerance, at_rest, exit)
    return jnp.where(jnp.isfinite(rounding), exit, Exit.INVALID)


def _checked(program: Program, tasks: Array, results: Array, n_tasks: Array | int) -> Array:
    """With each run's `check`. It comes after the loop, so that a task pays for it only once."""
    family, count = program.direction.objective.likelihood.family, min(program.n_lanes, len(tasks))
    first_column = width(program._replace(has_check=False).run_shapes)

    def check_from(first: Array | int, results: Array) -> Array:
        task = from_columns(program.task_shapes, _dynamic_rows(tasks, first, count).T)
        run = from_columns(program.run_shapes, _dynamic_rows(results, first, count).T)
        information = run.fisher if family.has_expected_information else run.hessian
        free = estimated(run.theta, task.lower, task.upper, task.l1)
        path = (run.peak, run.active > 0, task.is_neutral > 0)
        columns = to_columns(check(run.theta, information, free, run.rounding, *path))
        return _dynamic_update(results, columns.T, (first, first_column))

    if count == len(tasks):
        return check_from(0, results)
    n_blocks = jax.lax.div(n_tasks + count - 1, count)
    return jax.lax.fori_loop(0, n_blocks, lambda i, table: check_from(i * count, table), results)
