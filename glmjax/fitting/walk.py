"""Quasi-Newton steps from rough passes over a design. `steering.py` paces them."""

from typing import Any

import jax
import numpy as np

from .._types import NDArray
from ..core.objectives import QuadraticModel
from ..core.step import Limits, penalised
from ..problem.arrays import pick
from .information import diagonal
from .records import put, take
from .rough import ROUNDING, Point, rough_pass, rough_step
from .solver import Solver

_MOST_SETBACKS = 6  # passes that bring a member no nearer


class Walk:
    """Each member's best point so far and the next to try, judged on every `stride`th block.

    A pass takes the information from one in `spacing` of those blocks. With no `spacing` it
    corrects the matrix that it has. A member that it can take no further has a NaN decrement.
    """

    def __init__(self, solver: Solver, start: NDArray, stride: int, spacing: int) -> None:
        self._solver, self._stride, problem = solver, stride, solver.problem
        members = np.arange(len(start))
        self._l1, self._l2 = (np.broadcast_to(s, start.shape) for s in solver.strengths(members))
        self._matrix = jax.device_get(solver.data.penalty_matrix)
        self.point = self._measure(members, start, spacing)
        self.trial, self.decrement = self._proposal(members, self.point)
        self.spacing = np.full(len(start), spacing)  # that each matrix came from
        self._setbacks = np.zeros(len(start), int)
        self.length = np.ones(len(start))  # of the trial, as a share of the whole step
        self.steps, self.peak = np.ones(len(start), int), diagonal(self.point.matrix).copy()
        scale = np.asarray(problem.family.loss_scale(problem.mean_response))  # type: ignore[arg-type]
        self._cancelling = scale * problem.compact_rows.weight.sum(-1)

    @property
    def loss_size(self) -> NDArray:
        """Roughly what the loss's rounding error is relative to."""
        return np.abs(self.point.loss) + self._cancelling

    @property
    def is_misled(self) -> NDArray:
        """By a sampled matrix: its step has failed, or it lacks a column, such as a rare one."""
        is_unseen = (diagonal(self.point.matrix) == 0) & (self.point.gradient != 0)
        return (self.spacing > 1) & ((self.length < 1) | is_unseen.any(1))

    def withdraw_failed_steps(self) -> None:
        """So that the next pass looks again at the points that they left."""
        self.trial = np.where(self.length[:, None] < 1, self.point.theta, self.trial)

    def end(self, near: NDArray) -> NDArray:
        """The best point, or one untried step further where the decrement is below `near`."""
        is_safe = (self.length == 1) & (self.decrement <= near)
        return np.where(is_safe[:, None], self.trial, self.point.theta)

    def advance(self, members: NDArray, spacing: int | None) -> None:
        """Move to the trial if it is no worse, and else shorten the step."""
        old, new = take(self.point, members), self._measure(members, self.trial[members], spacing)
        if spacing is None:
            new = new._replace(matrix=_corrected(old.matrix, old, new))
        elif not self._solver.objective.likelihood.is_canonical:  # the Hessian is another matrix
            new = new._replace(matrix=_corrected(new.matrix, old, new))
        is_better = new.loss <= old.loss + 10 * ROUNDING * self.loss_size[members]
        put(self.point, members[is_better], take(new, is_better))
        self.length[members] = np.where(is_better, 1, self.length[members] / 4)
        point = take(self.point, members)
        target, decrement = self._proposal(members, point)
        self._setbacks[members] += decrement > 0.7 * self.decrement[members]
        self.decrement[members] = np.where(
            self._setbacks[members] < _MOST_SETBACKS, decrement, np.nan
        )
        self.trial[members] = target + (1 - self.length[members, None]) * (point.theta - target)
        self.steps[members] += 1
        if spacing:
            self.spacing[members[is_better]] = spacing
            self.peak = np.fmax(self.peak, diagonal(self.point.matrix))

    def _bounds(self, members: NDArray) -> tuple[NDArray, NDArray]:
        parameters = self._solver.problem.parameters
        return pick(parameters.lower, members), pick(parameters.upper, members)

    def _measure(self, members: NDArray, theta: NDArray, spacing: int | None) -> Point:
        solver, problem = self._solver, self._solver.problem
        rounded, loss, gradient, matrix = rough_pass(solver, members, theta, self._stride, spacing)
        lower, upper = self._bounds(members)
        theta = np.where((theta == lower) | (theta == upper), theta, rounded)
        if problem.penalty is None:
            return Point(theta, loss, gradient, matrix)
        plain = QuadraticModel._make(array.T for array in (loss, loss, gradient, matrix, matrix))
        local: Any = penalised(
            plain, theta.T, self._l1[members].T, self._l2[members].T, self._matrix
        )
        return Point(theta, local.loss, local.gradient.T, local.fisher.T)

    def _proposal(self, members: NDArray, point: Point) -> tuple[NDArray, NDArray]:
        """Where the whole step ends, and its decrement. A member with no sound step stays."""
        limits = Limits._make([*self._bounds(members), self._l1[members]])
        target, decrement = rough_step(self._solver, point, limits)
        is_sound = np.isfinite(point.loss + decrement)
        target = np.where(is_sound[:, None], target, point.theta)
        return target, np.where(is_sound, np.abs(decrement), np.nan)


def _times(matrix: NDArray, vector: NDArray) -> NDArray:
    return np.einsum("mab,mb->ma", matrix, vector)


def _corrected(matrix: NDArray, old: Point, new: Point) -> NDArray:
    """By BFGS: the matrix now gives the change in the gradient that the step made."""
    step = new.theta - old.theta
    changes = np.stack([new.gradient - old.gradient, _times(matrix, step)], axis=1)
    bends = _times(changes, step)
    factors = np.where(
        np.all(bends > 0, axis=1)[:, None, None], changes / np.sqrt(bends)[:, :, None], 0
    )
    return matrix + (factors.swapaxes(1, 2) * [1, -1]) @ factors
