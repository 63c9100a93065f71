"""A chunk of members on the device, and the calls that run tasks on them."""

from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np

from .._types import Array, NDArray
from ..compiling import ANY_ORDER, ONE_THREAD, QUICK_COMPILING, WIDE_VECTORS, compiled
from ..core import loop
from ..core.direction import Direction, Task
from ..core.likelihood import Rows
from ..core.loop import Program, is_at_rest
from ..core.newton import FIRST_DAMPING, Newton
from ..core.objectives import Data
from ..core.tables import from_rows, width
from ..core.tolerances import EQUAL
from ..families.base import Annotated
from ..problem.arrays import pad, pick
from ..problem.problem import Problem
from ..runtime.schedule import launch, meanwhile
from .strategy import Sizes, choose_objective, sizes

Run = loop.Run[NDArray]  # with the tasks on the first axis

_WORTH_THREADS = 2**16  # rows x parameters of a lone fit
_WORTH_A_TRANSFER = 2**21  # bytes; less travels with each call
_FEW_TASKS = 2**11  # the most that a call on a CPU takes
_NO_EVENTS = 1e-14  # a tolerance for a loss that falls to zero, where rounding sets no scale
_LONG_STRETCH, _STRETCHES_LEFT = 60, 10  # steps; and how many more such gains a run may yet make
_STARTED: set[int] = set()  # programs that this process has begun to compile


def is_stationary(run: Run) -> NDArray:
    return is_at_rest(run.exit)


def is_better(new: Run, old: Run) -> NDArray:
    """By more than rounding, so that the first of two mirror images stays."""
    return new.loss < np.where(np.isfinite(old.loss), old.loss - EQUAL * old.rounding, np.inf)


class _Build(NamedTuple):
    """A program, and how XLA compiles it on a CPU."""

    program: Program
    has_threads: bool  # otherwise every core has a chunk, or threads cost more than they save
    in_any_order: bool

    @property
    def compiler_options(self) -> dict[str, object]:
        is_plain = self.program.direction.objective.likelihood.is_plain
        return {
            **WIDE_VECTORS,
            **(QUICK_COMPILING if is_plain else {}),
            **(ANY_ORDER if self.in_any_order else {}),
            **({} if self.has_threads else ONE_THREAD),
        }


@compiled(1)
def _minimise(build: _Build, data: Data, tasks: Array, n_tasks: Array) -> Array:
    return loop.minimise(build.program, data, tasks, n_tasks)


class Solver:
    """Runs tasks on the members of a chunk, by default with Newton's steps."""

    def __init__(
        self, problem: Problem, own_sizes: Sizes | None = None, direction: Direction | None = None
    ) -> None:
        self.problem, self.sizes = problem, own_sizes or sizes(problem)
        size, n_lanes, is_linear = (
            problem.parameters.size,
            self.sizes.lanes,
            problem.predictor.is_linear,
        )
        direction = direction or Newton(choose_objective(problem, n_lanes))
        self.objective = direction.objective
        has_l1, has_l2 = (bool(strength.any()) for strength in problem.strengths)
        # A curve's probes hold parameters, and should not need a second program for that.
        has_bounds = not is_linear or problem.parameters.is_bounded or has_l1
        has_check = direction.n_matrices > 0
        program = Program(direction, size, n_lanes, has_bounds, has_l1, has_l2, has_check)
        has_threads = n_lanes == 1 and problem.predictor.padded_rows * size >= _WORTH_THREADS
        self.build = _Build(program, has_threads or not has_check, self.objective.sums_in_any_order)
        self.data = self._packed()
        if sum(array.nbytes for array in jax.tree.leaves(self.data)) > _WORTH_A_TRANSFER:
            self.data = jax.device_put(self.data)
        is_given = problem.warm_start is not None or not np.isnan(problem.parameters.start).all()
        self._is_neutral = is_linear and not is_given

    def _packed(self) -> Data:
        """Padded to a few sizes, so that similar problems share a program."""
        problem, penalty = self.problem, self.problem.penalty
        room, n_rows = max(self.sizes.members, problem.n_members), problem.predictor.padded_rows
        y, *others = problem.compact_rows if self.objective.is_linear else problem.rows

        def padded(array: NDArray) -> NDArray:
            return pad(array, room if len(array) > 1 else 1, n_rows)

        y, row_data = pad(y, room, n_rows), tuple(map(padded, problem.observations.row_data))
        rows: Rows = Rows._make(
            [Annotated(y, row_data) if row_data else y, *jax.tree.map(padded, others)]
        )
        inputs = problem.predictor.padded_inputs(room)
        if problem.firth:
            is_free = problem.firth_entries
            is_free = ~problem.parameters.is_fixed if is_free is None else is_free
            inputs = (inputs, pad(is_free, room if len(is_free) > 1 else 1))
        if problem.prior is not None:
            n = problem.sample.count.sum(1)
            inputs = (inputs, pad(n, room if len(n) > 1 else 1))
        matrix = penalty.matrix if penalty is not None and penalty.has_matrix else None
        return Data(rows, inputs, matrix)

    def approximate(self, direction: Direction, sampling: NDArray | None = None) -> Self:
        """This solver with another direction, whose runs only lead up to its own."""
        other, program = (
            copy(self),
            self.build.program._replace(direction=direction, has_check=False),
        )
        other.build = self.build._replace(program=program, in_any_order=sampling is not None)
        other.data = self.data._replace(sampling=sampling)
        return other

    def run(
        self,
        members: NDArray,
        start: NDArray,
        *,
        held: NDArray | None = None,
        tolerance: NDArray | float = 0.0,
        may_stop_early: bool = False,
        max_steps: NDArray | int | None = None,
        barrier: NDArray | float = 0.0,
        damping: float | None = None,
        unit: NDArray | float = 0.0,
        information: NDArray | float = 0.0,
    ) -> Run:
        """Minimise from each `start`, keeping its `held` entries as they are.

        A run that `may_stop_early` takes the problem's own tolerance. See `Task` for the rest.
        """
        problem, parameters = self.problem, self.problem.parameters
        lower, upper = pick(parameters.lower, members), pick(parameters.upper, members)
        if parameters.is_bounded:
            start = np.clip(parameters.within_arcs(start, lower, upper), lower, upper)
        if held is not None:
            lower, upper = np.where(held, start, lower), np.where(held, start, upper)
        if damping is None:
            damping = 0.0 if self.objective.is_linear else FIRST_DAMPING
        may_stop_early = may_stop_early and problem.tolerance is not None
        rules = [
            tolerance + _NO_EVENTS * problem.is_silent[members],
            pick(problem.tolerance, members) if may_stop_early else 0.0,
            problem.max_steps if max_steps is None else max_steps,
            barrier,
            damping,
            unit,
            self._is_neutral,
        ]
        strengths = [pick(strength, members) for strength in problem.strengths]
        return self._launched(
            Task._make([members, *rules, start, information, lower, upper, *strengths])
        )

    def resume(
        self, members: NDArray, run: Run, max_steps: int | None = None, **rules: float
    ) -> Run:
        """Go on from where `run` ended, up to `max_steps` in all."""
        left = None if max_steps is None else max_steps - run.steps
        more = self.run(members, run.theta, max_steps=left, information=run.peak, **rules)  # type: ignore[arg-type]
        # What a long stretch has gained says more of what is left than one decrement does.
        gain = np.where(more.steps >= _LONG_STRETCH, run.loss - more.loss, np.inf)
        decrement = np.minimum(more.decrement, _STRETCHES_LEFT * gain)
        return more._replace(steps=run.steps + more.steps, decrement=decrement)

    def evaluate(self, members: NDArray, theta: NDArray, information: NDArray | float = 0.0) -> Run:
        """The loss and its derivatives at `theta`."""
        return self.run(members, theta, max_steps=0, information=information)

    def _launched(self, task: Task[NDArray]) -> Run:
        build, count, room = self.build, len(task.member), self.sizes.tasks
        if count <= _FEW_TASKS <= room // 8:  # or stragglers would pay for an accelerator's tables
            program = build.program._replace(n_lanes=min(self.sizes.lanes, _FEW_TASKS))
            build, room = build._replace(program=program), _FEW_TASKS
        task_shapes, run_shapes = build.program.task_shapes, build.program.run_shapes
        table = np.zeros((-(-count // room) * room, width(task_shapes)))
        for column, values in zip(from_rows(task_shapes, table[:count]), task, strict=True):
            if column is not None:
                column[...] = values
        results = np.empty((count, width(run_shapes)))
        for first in range(0, count, room):
            n_tasks = min(room, count - first)
            done = launch(
                _minimise, build, self.data, table[first : first + room], np.array(n_tasks)
            )
            results[first : first + n_tasks] = np.asarray(done)[:n_tasks]
        run = from_rows(run_shapes, results)
        hessian = run.fisher if run.hessian is None else run.hessian
        return run._replace(active=run.active > 0, hessian=hessian)

    def compiling(self) -> AbstractContextManager[None]:
        """A context in which a loop that is new to this process compiles beside other work."""
        if (key := hash(self.build)) in _STARTED:
            return nullcontext()
        _STARTED.add(key)
        tasks = np.zeros((self.sizes.tasks, width(self.build.program.task_shapes)))
        return meanwhile(partial(launch, _minimise, self.build, self.data, tasks, np.array(0)))
