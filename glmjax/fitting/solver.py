"""A chunk of members on the device, with the strategy and the sizes that suit it."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from .._types import NDArray
from ..core.blocked import Blocked, Shared
from ..core.likelihood import Rows
from ..core.loop import Run, Settings, Task, minimise, unpack, width
from ..core.objectives import Data
from ..problem.arrays import pad, padded_in_place, padded_size, pick
from ..problem.curve import Curve
from ..problem.design import Design
from ..problem.problem import Problem
from ..runtime.schedule import launch, meanwhile
from .records import put
from .strategy import Sizes, choose_objective, sizes

_WORTH_THREADS = 2**16  # rows x parameters
_FEW_TASKS = 2**11  # the most that a call on a CPU takes
_STARTED: set[int] = set()


def continued(first: Run, second: Run) -> Run:
    """What a long stretch has gained says more of what is left than one decrement does."""
    gain = np.where(second.steps >= 60, first.loss - second.loss, np.inf)
    return second._replace(
        steps=first.steps + second.steps,
        decrement=np.minimum(second.decrement, 10 * gain),
        peak=np.maximum(first.peak, second.peak),
    )


class Solver:
    """Runs tasks on the members of a chunk. Use it with 64-bit types enabled."""

    def __init__(
        self, problem: Problem, exact_hessian: bool = False, lanes: int | None = None
    ) -> None:
        self.problem, self.sizes = problem, sizes(problem)
        if lanes is not None:  # the same few programs serve any number of stragglers
            self.sizes = Sizes(lanes, 4 * lanes, 4 * lanes)
        self.objective = choose_objective(problem, self.sizes.lanes, exact_hessian)
        penalty = problem.penalty
        has_l1 = penalty is not None and bool(penalty.l1.any())
        is_constrained = (
            isinstance(problem.predictor, Curve) or problem.parameters.is_bounded or has_l1
        )
        size, lanes = problem.parameters.size, self.sizes.lanes
        is_large = lanes == 1 and padded_size(problem.n_rows) * size >= _WORTH_THREADS
        self.settings = Settings(self.objective, size, lanes, is_constrained, has_l1, is_large)
        self.data = self._pack()

    def _pack(self) -> Data:
        problem, predictor = self.problem, self.problem.predictor
        room = max(self.sizes.members, problem.n_members)
        n_rows = predictor.padded_rows if isinstance(predictor, Curve) else len(predictor.padded)

        def padded(array: Any, is_own: bool = False) -> Any:
            if array is None:
                return None
            return pad(array, room if is_own or len(array) > 1 else 1, *array.shape[1:-1], n_rows)

        rows = problem.compact_rows if isinstance(self.objective, Blocked) else problem.rows
        rows = Rows(padded(rows.y, True), *map(padded, rows[1:]))
        inputs: Any
        shared = None
        if isinstance(predictor, Curve):
            inputs = predictor.padded_inputs(room)
        elif isinstance(self.objective, Blocked):
            own = predictor.own  # finite in every row, so that any of it may serve as padding
            inputs = None if own is None else padded_in_place(own, room, own.shape[1], n_rows)
            order = None if inputs is None else _parameter_order(predictor, problem.n_auxiliary)
            n_blocks = np.array(-(-problem.n_rows // self.objective.block))
            shared = Shared(predictor.padded, order, n_blocks)
        else:
            inputs = padded(predictor.matrices().astype(float))
        if problem.firth:
            is_free = problem.firth_entries
            is_free = ~problem.parameters.is_fixed if is_free is None else is_free
            inputs = (inputs, pad(is_free, room if len(is_free) > 1 else 1))
        penalty = problem.penalty
        data = Data(rows, inputs, shared, penalty.matrix if penalty and penalty.l2.any() else None)
        # Only a big design is worth a transfer of its own; the rest travels with each call.
        row_size = room if shared is None else max(room, shared.columns.shape[1])
        return jax.device_put(data) if problem.n_rows * row_size > 2**18 else data

    def run(
        self,
        members: NDArray,
        start: NDArray,
        *,
        held: NDArray | None = None,
        tolerance: NDArray | float = 0.0,
        takes_leeway: bool = False,
        barrier: NDArray | float = 0.0,
        damping: float | None = None,
        max_steps: NDArray | int | None = None,
    ) -> Run:
        """Minimise from each `start`, keeping its `held` entries as they are."""
        problem, size = self.problem, self.problem.parameters.size
        lower, upper = (
            pick(problem.parameters.lower, members),
            pick(problem.parameters.upper, members),
        )
        if problem.parameters.is_bounded:
            start = np.clip(problem.parameters.within_arcs(start, lower, upper), lower, upper)
        if held is not None:
            lower, upper = np.where(held, start, lower), np.where(held, start, upper)
        l1, l2 = self.strengths(members)
        if damping is None:
            damping = 0.0 if self.objective.is_linear else 1e-3
        limit = problem.max_steps if max_steps is None else max_steps
        # With no events there is no scale for rounding to stop at.
        tolerance = tolerance + 1e-14 * problem.is_silent[members]
        takes_leeway &= problem.tolerance is not None
        leeway = pick(problem.tolerance, members) if takes_leeway else 0.0
        rules = (tolerance, leeway, barrier, damping, limit)
        task = Task(members, *rules, start, lower, upper, l1, l2)

        count, room, settings = len(members), self.sizes.tasks, self.settings
        if count <= _FEW_TASKS <= room // 8:  # or stragglers would pay for an accelerator's tables
            room, settings = _FEW_TASKS, settings._replace(lanes=min(settings.lanes, _FEW_TASKS))
        table = np.zeros((max(-(-count // room), 1) * room, width(Task, size)))
        put(unpack(Task, table, size), slice(count), task)
        results = np.empty((count, width(Run, size)))
        for first in range(0, count, room):
            n_tasks = min(room, count - first)
            tasks = table[first : first + room]
            done = launch(minimise, settings, self.data, tasks, np.array(n_tasks))
            results[first : first + n_tasks] = np.asarray(done)[:n_tasks]
        run = unpack(Run, results, size)
        if takes_leeway:  # losses count as equal within a thousand times their noise
            run.rounding[:] = np.fmax(run.rounding, 1e-3 * np.minimum(run.decrement, leeway))
        return run._replace(active=run.active > 0)

    def compiling(self) -> AbstractContextManager[None]:
        """A context in which a loop that is new to this process compiles beside other work."""
        if (key := hash(self.settings)) in _STARTED:
            return nullcontext()
        _STARTED.add(key)
        tasks = np.zeros((self.sizes.tasks, width(Task, self.settings.size)))
        return meanwhile(partial(launch, minimise, self.settings, self.data, tasks, np.array(0)))

    def strengths(self, members: NDArray) -> tuple[NDArray, NDArray]:
        """The lasso's and the ridge's, in the units of the loss."""
        if self.problem.penalty is None:
            return np.zeros(()), np.zeros(())
        penalty, n = self.problem.penalty.take(members), self.problem.total_weight[members, None]
        return penalty.l1 * n, penalty.l2 * n

    def evaluate(self, members: NDArray, theta: NDArray) -> Run:
        """The loss and its derivatives at `theta`."""
        return self.run(members, theta, max_steps=0)


def _parameter_order(design: Design, n_auxiliary: int) -> NDArray:
    n_shared, classes = design.padded.shape[1], np.arange(design.n_predictors)[:, None]
    parts = [classes * design.width + order for order in np.split(design.order, [n_shared])]
    return np.argsort(
        np.concatenate([np.arange(n_auxiliary), *[p.ravel() + n_auxiliary for p in parts]])
    )
