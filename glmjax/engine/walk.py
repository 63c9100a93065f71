"""Quasi-Newton steps on the host, from rough passes over a design. `steering.py` paces them."""

import numpy as np

from .._types import NDArray
from ..problem.arrays import pick
from .information import diagonal
from .records import put, take
from .rough import Point, rough_pass
from .solver import Solver

_ROUNDING = 1e-7  # of float32
_MOST_PINNING_ROUNDS = 6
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
        elif not self._solver.objective.noise.is_canonical:  # the Hessian is another matrix
            new = new._replace(matrix=_corrected(new.matrix, old, new))
        is_better = new.loss <= old.loss + 10 * _ROUNDING * self.loss_size[members]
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
        loss += np.vecdot(self._l1[members], np.abs(theta))
        if problem.penalty is not None and self._l2.any():
            root = np.sqrt(self._l2[members])
            quadratic = problem.penalty.matrix * root[:, None] * root[:, :, None]
            pull = _times(quadratic, theta)
            loss += np.vecdot(pull, theta) / 2
            gradient, matrix = gradient + pull, matrix + quadratic
        return Point(theta, loss, gradient, matrix)

    def _proposal(self, members: NDArray, point: Point) -> tuple[NDArray, NDArray]:
        """Where the whole step ends, and its decrement. A member with no sound step stays."""
        theta, _, gradient, matrix = point
        (lower, upper), l1 = self._bounds(members), self._l1[members]
        if l1.any():  # within one orthant a lasso is linear
            slope = l1 * np.sign(np.where(theta == 0, -gradient, theta))
            gradient = gradient + slope
            lower = np.where(slope > 0, np.maximum(lower, 0), lower)
            upper = np.where(slope < 0, np.minimum(upper, 0), upper)
        target = _within_bounds(matrix, gradient, theta, lower, upper)
        decrement = np.abs(np.vecdot(gradient, theta - target))
        is_sound = np.isfinite(point.loss + decrement)
        return np.where(is_sound[:, None], target, theta), np.where(is_sound, decrement, np.nan)


def _times(matrix: NDArray, vector: NDArray) -> NDArray:
    return np.einsum("mab,mb->ma", matrix, vector)


def _corrected(matrix: NDArray, old: Point, new: Point) -> NDArray:
    """By BFGS: the matrix now gives the change in the gradient that the step made."""
    step = new.theta - old.theta
    changes = np.stack([new.gradient - old.gradient, _times(matrix, step)], axis=1)
    bends = _times(changes, step)
    factors = np.where((bends > 0).all(1)[:, None, None], changes / np.sqrt(bends)[:, :, None], 0)
    return matrix + (factors.swapaxes(1, 2) * [1, -1]) @ factors


def _solve(matrix: NDArray, rhs: NDArray, free: NDArray) -> NDArray:
    scale = np.where(free & (diagonal(matrix) > 0), diagonal(matrix), np.inf) ** -0.5
    unit = matrix * np.einsum("ma,mb->mab", scale, scale)
    np.einsum("maa->ma", unit)[:] = 1 + _ROUNDING
    try:
        return np.linalg.solve(unit, (rhs * scale)[:, :, None])[:, :, 0] * scale
    except np.linalg.LinAlgError:
        return np.full(rhs.shape, np.nan)


def _within_bounds(
    matrix: NDArray, gradient: NDArray, theta: NDArray, lower: NDArray, upper: NDArray
) -> NDArray:
    """Solve; hold what that pushes out of bounds on its bound; solve again for the rest."""
    free = ~(((theta <= lower) & (gradient >= 0)) | ((theta >= upper) & (gradient <= 0)))
    target = theta + _solve(matrix, -gradient, free)
    for _ in range(_MOST_PINNING_ROUNDS):
        is_outside = (target < lower) | (target > upper)
        if not len(again := np.flatnonzero(is_outside.any(1))):
            break
        free &= ~is_outside
        held = np.where(free, theta, np.clip(target, lower, upper))[again]
        pull = gradient[again] + _times(matrix[again], held - theta[again])
        target[again] = held + _solve(matrix[again], -pull, free[again])
    return np.clip(target, lower, upper)
