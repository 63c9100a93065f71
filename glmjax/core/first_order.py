"""Steps from gradients alone: L-BFGS (Liu and Nocedal 1989), or a user's own optax optimiser.

Either sees the loss in the task's `unit`, and parameters scaled by the task's `information` so that
each has a curvature of one (Jacobi preconditioning). A rejected step is shortened.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array, PyTree
from .bounds import smooth_face
from .direction import Direction, Lanes, Point, Proposal, Task, Trial, rounding_error
from .tables import select

_PAIRS = 20  # of steps and changes of the gradient that L-BFGS remembers
_SHORTENING = 0.3  # of a step that was rejected
_LEAST_CURVATURE = 1e-10  # the cosine of a step and its change, below which the pair is replaced


class _Memory(NamedTuple):
    """With lanes on the first axis, as `vmap` has them."""

    state: PyTree  # the optimiser's
    update: Array  # the whole step, in its coordinates
    length: Array  # of the trial, as a share of that


@dataclass(frozen=True)
class FirstOrder(Direction):
    optimizer: Any = None  # an optax transformation; None for L-BFGS

    @property
    def n_matrices(self) -> int:
        return 0

    @property
    def at_rest(self) -> float:
        return 0.01  # a diagonal understates what correlated parameters have left to gain

    @property
    def patience(self) -> float:
        return 100 if self.must_descend else math.inf

    @property
    def must_descend(self) -> bool:
        return self.optimizer is None

    @property
    def _transformation(self) -> Any:
        import optax  # only a large model waits for it

        chosen = optax.scale_by_lbfgs(_PAIRS) if self.optimizer is None else self.optimizer
        return optax.with_extra_args_support(chosen)

    def initial_memory(self, size: int, n_lanes: int) -> _Memory:
        zeros = jnp.zeros((n_lanes, size))
        return _Memory(jax.vmap(self._transformation.init)(zeros), zeros, zeros[:, 0])

    def evaluate(self, lanes: Lanes, theta: Array) -> Point:
        model = self.penalised_model(lanes, theta)
        rounding = rounding_error(model, theta, lanes.task.information)
        return Point(theta, model.loss, rounding, model.gradient, None, None)

    def propose(self, lanes: Lanes, trial: Trial) -> tuple[Proposal, _Memory]:
        def of_lane(
            task: Task[Array], is_first: Array, before: Point, trial: Trial, memory: _Memory
        ) -> tuple[Proposal, _Memory]:
            lane = Lanes(lanes.data, task, is_first, jnp.array(True), before, memory)
            return self._propose_in_lane(lane, trial)

        arguments = (lanes.task, lanes.is_first, lanes.best, trial, lanes.memory)
        return jax.vmap(of_lane, (-1, -1, -1, -1, 0), (-1, 0))(*arguments)

    def _propose_in_lane(self, lane: Lanes, trial: Trial) -> tuple[Proposal, _Memory]:
        task, best, last = lane.task, trial.best, lane.memory
        face = smooth_face(best.theta, best.gradient, task.lower, task.upper, task.l1)
        root = jnp.sqrt(task.information / task.unit)
        scale = jnp.where((root > 0) & ~face.active, 1 / root, 0.0)
        params, gradient = best.theta * root, face.gradient * scale / task.unit

        def moved(update: Array) -> Array:
            return jnp.clip(best.theta + update * scale, face.lower, face.upper)

        def loss(others: Array) -> Array:
            theta = moved(others - params)
            model = self.objective.at(theta, *lane.data.of_member(task.member.astype(int)))
            return lane.penalty.added_to(model, theta).loss / task.unit

        state = select(lane.is_first, self._transformation.init(params), last.state)
        if self.optimizer is None:
            # optax would take the difference of gradients itself, but kinks and bounds are no
            # curvature.
            change = (best.gradient - lane.best.gradient) * scale / task.unit
            change = jnp.where(lane.is_first, 0.0, _convex(change, params - state.params))
            state = state._replace(updates=gradient - change)
        extras = {"value": best.loss / task.unit, "grad": gradient, "value_fn": loss}
        update, state = self._transformation.update(gradient, state, params, **extras)
        fresh = _Memory(state, -update if self.optimizer is None else update, jnp.ones(()))
        memory = select(trial.is_accepted, fresh, last._replace(length=last.length * _SHORTENING))

        theta = moved(memory.length * memory.update)
        promised, decrement = face.gradient @ (best.theta - theta), task.unit * gradient @ gradient
        proposal = Proposal(theta, promised, best.theta, decrement, face.active, task.information)
        return proposal, memory


def _convex(change: Array, step: Array) -> Array:
    """The change of the gradient over `step`; where the loss bent down, as if it had bent up."""
    ratio = jnp.linalg.norm(change) / jnp.maximum(jnp.linalg.norm(step), jnp.finfo(float).tiny)
    return jnp.where(change @ step > _LEAST_CURVATURE * ratio * (step @ step), change, ratio * step)
