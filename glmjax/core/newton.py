"""Levenberg-Marquardt: the step s solves (M + damping · diag(scale)) s = -gradient.

`scale` is the information's diagonal, so that units do not matter (Marquardt 1963; Moré 1978). M is
the Hessian or the Fisher information, whichever foresaw the last drop better, as in NL2SOL (Dennis,
Gay and Welsch 1981). With no damping these are Newton's method and Fisher scoring, which in a GLM
is IRLS.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp

from .._types import Array
from .bounds import Face, minimum_within, smooth_face
from .direction import Direction, Lanes, Point, Proposal, Task, Trial, rounding_error
from .linalg import diagonal, identity, solve, times
from .tables import from_columns, select, to_columns, width
from .tolerances import JITTER, POSITIVE

FIRST_DAMPING = 1e-3  # Marquardt's, for a curve; a linear predictor starts with none
# The gain ratio is the drop over the one promised. Damping falls after a good or a fair step, and
# after a poor one it halves the next.
_GOOD, _FAIR, _POOR = 0.9, 0.6, 0.2
_AFTER_GOOD, _AFTER_FAIR = 0.1, 0.3
_SHORTENING = 3.0  # of the step after a first rejection; it doubles with each further one
_FADING = 0.5  # of `scale` at each step, so that one steep place does not damp the rest of a run
_BLEND = 0.8  # the Hessian's share beside the information, where alone it is indefinite
_VALLEY = 0.01  # curvature along a step, relative to `scale`, below which it follows a valley
_ACROSS = 10.0  # times that curvature: damping that stops a step along the valley, but not across
_FLAT = 1e-6  # stands for a curvature that is negative or unknown
_MOST_OVER_HESSIAN = 1e3  # information is boundless where a mean nears zero, but the loss is tame
_TO_OPEN_BOUND = 0.1  # the least share of a positive parameter that one step leaves
_SHORT = 3e-3  # relative to each parameter: a step whose square is negligible


class _Memory(NamedTuple):
    scale: Array
    by_hessian: Array  # the drop that each matrix promised for the trial
    by_fisher: Array
    curvature: Array  # along the last step, in the units of the damping
    damping: Array
    shortening: Array
    prefers_hessian: Array
    is_correcting: Array

    @classmethod
    def shapes(cls, size: int) -> _Memory:
        return cls._make([(size,)] + [()] * 7)


@dataclass(frozen=True)
class Newton(Direction):
    @property
    def n_matrices(self) -> int:
        return 1 if self.objective.is_linear and self.objective.likelihood.is_canonical else 2

    @property
    def patience(self) -> float:
        return 15  # as many rejections shorten a step by more than a float's range of digits

    def initial_memory(self, size: int, n_lanes: int) -> Array:
        return jnp.ones((width(_Memory.shapes(size)), n_lanes))

    def evaluate(self, lanes: Lanes, theta: Array) -> Point:
        model = self.penalised_model(lanes, theta)
        rounding = rounding_error(model, theta, diagonal(model.fisher))
        hessian = jnp.where(jnp.isfinite(model.hessian), model.hessian, model.fisher)
        matrices = (model.fisher, hessian if self.n_matrices == 2 else None)
        return Point(theta, model.loss, rounding, model.gradient, *matrices)

    def propose(self, lanes: Lanes, trial: Trial) -> tuple[Proposal, Array]:
        task, is_first = lanes.task, lanes.is_first
        last = from_columns(_Memory.shapes(len(task.start)), lanes.memory)
        corrects = _needs_correction(trial, last) & (not self.objective.is_linear)
        damping = jnp.where(corrects, last.damping, _next_damping(trial, last))
        damping = jnp.where(is_first, task.damping, damping)
        prefers_hessian = jnp.where(is_first, task.damping == 0, _prefers_hessian(trial, last))
        information = _bounded_information(trial.best)
        faded = last.scale * jnp.where(trial.is_accepted, _FADING, 1.0)
        scale = jnp.where(is_first, information, jnp.maximum(information, faded))

        origin = (
            trial.best if self.objective.is_linear else select(corrects, trial.tried, trial.best)
        )
        applied = jnp.where(corrects, _ACROSS * (last.curvature + damping), damping)
        proposal, foreseen = _step(task, origin, applied, scale, prefers_hessian & ~corrects)

        # A correction belongs to the step that it mends, and is judged by that step's promise.
        kept = (trial.promised, last.by_hessian, last.by_fisher, last.curvature)
        promised, *foreseen = select(corrects, kept, (proposal.promised, *foreseen))
        shortening = last.shortening * jnp.where(corrects, 1, 2)
        shortening = jnp.where(trial.is_accepted, _SHORTENING, shortening)
        memory = _Memory._make([scale, *foreseen, damping, shortening, prefers_hessian, corrects])
        decrement = jnp.where(corrects, jnp.inf, proposal.decrement)
        proposal = proposal._replace(
            promised=promised, decrement=decrement, information=information
        )
        return proposal, to_columns(memory)


def _needs_correction(trial: Trial, last: _Memory) -> Array:
    """A step along a curved valley lands on its side: descend from there before judging it.

    This is a second-order correction (Fletcher 1982), and it is tried once.
    """
    has_risen = ~trial.is_accepted & jnp.isfinite(trial.tried.rounding)
    return has_risen & (last.curvature < _VALLEY) & (last.is_correcting == 0) & ~trial.is_last


def _next_damping(trial: Trial, last: _Memory) -> Array:
    """A step's length goes as 1 / (curvature + damping), so it can be cut by a chosen factor."""
    ratio = jnp.where(trial.is_faint, 1.0, trial.drop / trial.promised)
    eased = jnp.where(ratio > _GOOD, _AFTER_GOOD, jnp.where(ratio > _FAIR, _AFTER_FAIR, 1.0))
    factor = jnp.where(trial.is_accepted, 2.0, last.shortening)
    raised = last.damping + (factor - 1) * jnp.maximum(last.curvature + last.damping, JITTER)
    return jnp.where(trial.is_accepted & (ratio > _POOR), last.damping * eased, raised)


def _prefers_hessian(trial: Trial, last: _Memory) -> Array:
    was_closer = jnp.abs(last.by_hessian - trial.drop) <= jnp.abs(last.by_fisher - trial.drop)
    can_tell = trial.is_accepted & ~trial.is_faint & (last.is_correcting == 0)
    return jnp.where(can_tell, was_closer, last.prefers_hessian > 0)


def _bounded_information(point: Point) -> Array:
    assert point.fisher is not None
    information = diagonal(point.fisher)
    if point.hessian is None:
        return information
    most = _MOST_OVER_HESSIAN * jnp.abs(diagonal(point.hessian))
    return jnp.where(most > 0, jnp.minimum(information, most), information)


def _step(
    task: Task[Array], point: Point, damping: Array, scale: Array, prefers_hessian: Array
) -> tuple[Proposal, list[Array]]:
    """The damped step; and the drop by the Hessian, that by the information, and the curvature."""
    theta, fisher, hessian = point.theta, point.fisher, point.hessian
    assert fisher is not None
    information, face = diagonal(fisher), _face(task, point, diagonal(fisher))
    gradient, free = face.gradient, ~face.active & (information > 0)
    ridge = identity(fisher) * (damping * scale)

    # The undamped step, by the Hessian where that is definite, gives the decrement.
    if hessian is not None:
        blends = jnp.stack([hessian, _BLEND * hessian + (1 - _BLEND) * fisher, fisher], axis=2)
        steps = solve(blends, -gradient[:, None], free[:, None])
        is_definite, is_blend_definite = ~jnp.isnan(steps[0, :2])
        scoring = steps[:, 2]
        newton = jnp.where(is_blend_definite, steps[:, 1], scoring)
        newton = jnp.where(is_definite, steps[:, 0], newton)
        share = prefers_hessian * jnp.where(is_definite, 1.0, _BLEND * is_blend_definite)
        matrix = share * hessian + (1 - share) * fisher
    else:  # without bounds, the same sweep gives the damped step too
        systems = [fisher, fisher + ridge] if task.lower is None else [fisher]
        steps = solve(jnp.stack(systems, axis=2), -gradient[:, None], free[:, None])
        matrix, newton, scoring = fisher, steps[:, 0], steps[:, 0]
        is_definite = ~jnp.isnan(newton[0])

    polished = theta + newton
    if task.lower is not None:
        is_solved = hessian is None and (damping == 0).all()
        trial = minimum_within(face, matrix + ridge, theta, free, polished, is_solved)
        # Merely clipping a step along a ridge would leave the ridge.
        is_outside = ((polished < face.lower) | (polished > face.upper)).any(0)
        polished = jnp.where(is_outside, trial, polished)
    else:
        trial = theta + (steps[:, 1] if hessian is None else solve(matrix + ridge, -gradient, free))

    step = trial - theta
    matrices = [matrix] if hessian is None else [hessian, fisher, matrix]
    quadratic = times(jnp.stack(matrices, axis=2), step[:, None]) * step[:, None]
    # Where the information has underflowed, the gradient alone shows that there is more to gain.
    unseen = jnp.where(free | face.active, 0.0, jnp.abs(gradient * theta))
    linear = jnp.stack([unseen - gradient * newton, gradient * step, scale * step**2], axis=1)
    sums = jnp.concatenate([linear, quadratic], axis=1).sum(0)  # as one kernel
    decrement, along_gradient, squared_length, *squares = sums
    drops = [-along_gradient - square / 2 for square in squares]
    by_hessian, by_fisher, promised = [drops[0]] * 3 if hessian is None else drops
    curvature = squares[-1] / squared_length

    longer = jnp.maximum(jnp.abs(polished - theta), jnp.abs(scoring))
    is_short = is_definite & (longer <= _SHORT * jnp.abs(theta)).all(0)
    proposal = Proposal(
        trial, promised, polished, decrement, face.active, information, is_definite, is_short
    )
    return proposal, [by_hessian, by_fisher, jnp.where(curvature >= 0, curvature, _FLAT)]


def _face(task: Task[Array], point: Point, information: Array) -> Face:
    """A positive parameter nears zero by ratios, until the rest would gain less than rounding."""
    theta = point.theta
    face = smooth_face(theta, point.gradient, task.lower, task.upper, task.l1)
    if task.lower is None:
        return face
    is_open = (face.lower == POSITIVE) & (face.lower > 0)  # in float32 it is a plain bound at zero
    is_spent = (face.gradient * theta <= point.rounding) & (face.gradient > information * theta)
    return face._replace(
        lower=jnp.where(is_open, _TO_OPEN_BOUND * theta, face.lower),
        active=face.active | (is_open & is_spent),
    )
