"""Cheap steps that bring a large linear fit so close that one exact pass can end it.

The information costs most of a pass, so it comes from a sample of the rows (subsampled Newton:
Byrd, Chin, Neveitt and Nocedal 2011), and near the optimum it is kept, with BFGS corrections, while
it serves. Rows are worked in float32 where the family allows. Nothing from here is reported: a poor
end only costs `Newton` more passes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp

from .._types import Array
from .blocked import Blocked, Sample
from .bounds import minimum_within, smooth_face
from .direction import Direction, Lanes, Point, Proposal, Trial, rounding_error
from .linalg import diagonal, identity, solve, times
from .tables import from_columns, lanes_last, to_columns, width
from .tolerances import AT_REST

CHEAP = 12  # parameters; the information costs a gradient's pass for every so many
_KEPT = 2**30  # as a spacing: no new information
_SHORTENING = 4.0  # of a step that was rejected
_FASTEST, _SLOWEST = 1e-5, 0.9  # the decrement's ratio from pass to pass, as far as it is believed
_RUNAWAY = 0.2  # Newton's steps do better than this ratio; on the way to infinity it is 1/e


class Sampling(NamedTuple):
    """Passes read every `stride`th block of rows, and take the information from one in so many of
    those: `coarse` while far from the optimum, and `fine` near it."""

    stride: Array
    coarse: Array
    fine: Array


class _Memory(NamedTuple):
    spacing: Array  # that the matrix came from
    wanted: Array  # for the next pass
    length: Array  # of the trial, as a share of the whole step
    decrement: Array


_SHAPES = _Memory._make([()] * 4)


@dataclass(frozen=True)
class Subsampled(Direction):
    objective: Blocked

    @property
    def n_matrices(self) -> int:
        return 1

    @property
    def _float(self) -> jnp.finfo:
        """A user's function is frozen in float64, and auxiliary parameters' terms cancel."""
        return jnp.finfo(jnp.float32 if self.objective.likelihood.is_plain else jnp.float64)

    @property
    def at_rest(self) -> float:
        """Where exact passes would stop. A gradient shows gains that the loss has no digits for."""
        return AT_REST * float(jnp.finfo(jnp.float64).eps) / float(self._float.eps)

    @property
    def patience(self) -> float:
        return 6  # beyond this, damping does better than shortening

    def initial_memory(self, size: int, n_lanes: int) -> Array:
        return jnp.ones((width(_SHAPES), n_lanes))

    def evaluate(self, lanes: Lanes, theta: Array) -> Point:
        task, before, spacing = lanes.task, lanes.best, _spacing(lanes)
        assert before.fisher is not None
        rounded = theta.astype(self._float.dtype)
        sample = Sample(_sampling(lanes).stride, jnp.where(spacing < _KEPT, spacing, 0))
        members, barrier = task.member.astype(int), task.barrier.astype(rounded.dtype)
        model = lanes_last(self.objective(lanes.data, rounded.T, members, barrier, sample))
        is_on_bound = False if task.lower is None else (theta == task.lower) | (theta == task.upper)
        theta = jnp.where(is_on_bound, theta, rounded.astype(float))
        model = lanes.penalty.added_to(model, theta)

        fisher = jnp.where(spacing < _KEPT, model.fisher, before.fisher)
        # Under another link than the canonical one, even new information is not the Hessian.
        is_inexact = (spacing == _KEPT) | (not self.objective.likelihood.is_canonical)
        corrected = _bfgs(fisher, theta - before.theta, model.gradient - before.gradient)
        fisher = jnp.where(is_inexact & ~lanes.is_first, corrected, fisher)
        rounding = rounding_error(model, theta, diagonal(fisher), float(self._float.eps))
        return Point(theta, model.loss, rounding, model.gradient, fisher, None)

    def propose(self, lanes: Lanes, trial: Trial) -> tuple[Proposal, Array]:
        task, best, last = lanes.task, trial.best, from_columns(_SHAPES, lanes.memory)
        assert best.fisher is not None
        theta, information, size = best.theta, diagonal(best.fisher), len(best.theta)
        target, decrement, active = self._minimum(lanes, best)

        is_renewed = trial.is_accepted & (_spacing(lanes) < _KEPT)
        spacing = jnp.where(is_renewed, _spacing(lanes), last.spacing)
        length = jnp.where(trial.is_accepted, 1.0, last.length / _SHORTENING)
        # A sample can lack a rare column, or say next to nothing of it. Then look at all rows.
        is_unseen = ((information == 0) & (best.gradient != 0)).any(0)
        is_misled = (spacing > 1) & (~trial.is_accepted | is_unseen)
        length = jnp.where(is_misled, 0.0, length)

        # The last step needs no evaluation, so what counts is the decrement that it will leave.
        has_rate = ~lanes.is_first & trial.is_accepted & (last.length == 1)
        rate = jnp.where(has_rate, jnp.clip(decrement / last.decrement, _FASTEST, _SLOWEST), 1.0)
        is_newton = is_renewed & (spacing == 1) & (last.spacing == 1) & has_rate
        is_close = decrement < task.unit
        left = decrement * jnp.where(is_close, jnp.where(is_newton, rate**2, 2 * rate), 1.0)

        passes_left = jnp.log(self.at_rest * best.rounding / decrement) / jnp.log(rate)
        is_slow = ~has_rate | ((passes_left > 2 + size / CHEAP) & (spacing == last.spacing))
        is_near, needs_renewal = decrement < size * task.unit, is_slow | (size <= CHEAP)
        wanted = _next_spacing(spacing, _sampling(lanes).fine, is_near, needs_renewal, is_misled)

        proposal = Proposal(
            trial=target + (1 - length) * (theta - target),
            promised=length * decrement / 2,
            polished=jnp.where(length == 1, target, theta),
            decrement=jnp.where(is_misled, jnp.inf, left),
            active=active,
            information=information,
            gives_up=jnp.isnan(decrement) | (is_newton & is_close & (rate > _RUNAWAY)),
        )
        return proposal, to_columns(_Memory(spacing, wanted, length, decrement))

    def _minimum(self, lanes: Lanes, point: Point) -> tuple[Array, Array, Array]:
        """Of the quadratic model; the decrement; and the active set."""
        task, theta, matrix = lanes.task, point.theta, point.fisher
        assert matrix is not None
        matrix *= 1 + float(jnp.finfo(jnp.float32).eps) * identity(matrix)
        face = smooth_face(theta, point.gradient, task.lower, task.upper, task.l1)
        free = ~face.active & (diagonal(matrix) > 0)
        if task.lower is None:
            target = theta + solve(matrix, -face.gradient, free)
        else:  # bounds take several solves, of what has no more digits than this
            target = minimum_within(
                face, matrix.astype(self._float.dtype), theta, free, theta, False
            )
        step = target - theta
        decrement = jnp.abs(((2 * face.gradient + times(matrix, step)) * step).sum(0))
        return jnp.where(jnp.isnan(decrement), theta, target), decrement, face.active


def _sampling(lanes: Lanes) -> Sampling:
    assert lanes.data.sampling is not None
    return Sampling(*lanes.data.sampling)


def _spacing(lanes: Lanes) -> Array:
    """Of this pass: lanes share it, so it is the finest that any of them wants."""
    wanted = from_columns(_SHAPES, lanes.memory).wanted
    wanted = jnp.where(lanes.is_first, _sampling(lanes).coarse, wanted)
    return jnp.where(lanes.is_busy, wanted, _KEPT).min().astype(int)


def _next_spacing(
    spacing: Array, fine: Array, is_near: Array, needs_renewal: Array, is_misled: Array
) -> Array:
    """A coarse sample while far from the optimum, and a fine one near it.

    That matrix is kept until it needs renewal. Then, or where a sample misled, all rows serve.
    """
    is_coarse = spacing > fine
    wanted = jnp.where(is_near, jnp.where(is_coarse, fine, 1), spacing)
    return jnp.where(is_misled, 1, jnp.where(is_coarse | needs_renewal, wanted, _KEPT))


def _bfgs(matrix: Array, step: Array, change: Array) -> Array:
    """M + y yᵀ / yᵀs - (M s)(M s)ᵀ / sᵀM s, for the gradient's change y over the step s."""
    foreseen = times(matrix, step)
    seen, expected = (change * step).sum(0), (foreseen * step).sum(0)
    update = change * change[:, None] / seen - foreseen * foreseen[:, None] / expected
    return matrix + jnp.where((seen > 0) & (expected > 0), update, 0.0)
