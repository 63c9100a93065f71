"""Steps of optax's L-BFGS, or of a user's optimiser, within bounds and a lasso's orthant."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array
from ..core.matrix_free import Loss, Point
from ..core.step import Limits, smooth_face

_MEMORY = 20
_SHORTEST_STEP = 1e-20


class Descent(NamedTuple):
    point: Point
    steps: Any
    decrement: Any  # twice the drop that the score promises, were the information diagonal
    is_stuck: Any


class _Face(NamedTuple):
    """Where the loss is smooth around a point."""

    slope: Array  # zero for what is pinned
    is_free: Array
    lower: Array
    upper: Array


def _face(loss: Loss, point: Point) -> _Face:
    limits = Limits(loss.own.lower, loss.own.upper, loss.own.l1)
    slope, lower, upper, active = smooth_face(point.theta, point.gradient, limits)
    return _Face(jnp.where(active, 0.0, slope), ~active, lower, upper)


def is_stationary(decrement: Any, rounding: Any, tolerance: Any = 0.0) -> Any:
    """Gradients stay exact where differences of the loss are lost, so this asks for more."""
    return decrement <= tolerance + rounding / 100


def descend(
    loss: Loss,
    theta: Array,
    diagonal: Array,
    unit: Array,
    tolerance: Array,
    max_steps: Array,
    optimizer: Any,
) -> Descent:
    """The optimiser sees `loss / unit`, on parameters scaled to give that a curvature of one."""
    import optax

    root = jnp.sqrt(diagonal / unit)
    scale = jnp.where(diagonal > 0, 1 / root, 0.0)
    lbfgs = optax.scale_by_lbfgs(_MEMORY)

    def report(point: Point, steps: Any, is_stuck: Any) -> Descent:
        return Descent(
            point, steps, ((_face(loss, point).slope * scale) ** 2).sum() / unit, is_stuck
        )

    def step(carry: tuple[Descent, Array, Any]) -> tuple[Descent, Array, Any]:
        (point, steps, *_), old_gradient, state = carry
        face, params = _face(loss, point), point.theta * root
        slope = face.slope * scale / unit

        def moved(change: Array) -> Array:
            return jnp.clip(point.theta + change * scale * face.is_free, face.lower, face.upper)

        if optimizer is None:
            change = (point.gradient - old_gradient) * scale / unit * face.is_free
            change = _convex(change, params - state.params)
            # optax takes the difference itself, but the kinks and bounds are no curvature.
            update, state = lbfgs.update(slope, state._replace(updates=slope - change), params)
            update = -update
        else:
            update, state = optax.with_extra_args_support(optimizer).update(
                slope,
                state,
                params,
                value=point.loss / unit,
                grad=slope,
                value_fn=lambda trial: loss.at(moved(trial - params)).loss / unit,
            )
        reached, is_found = _line_search(
            loss, point, face, lambda length: moved(length * update), optimizer is None
        )
        return report(reached, steps + is_found, ~is_found), point.gradient, state

    def goes_on(carry: tuple[Descent, Array, Any]) -> Array:
        point, steps, decrement, is_stuck = carry[0]
        is_valid = jnp.isfinite(point.loss + decrement)
        return (
            is_valid
            & ~is_stuck
            & (steps < max_steps)
            & ~is_stationary(decrement, point.rounding, tolerance)
        )

    first = report(loss.at(theta), jnp.array(0), jnp.array(False))
    state = (lbfgs if optimizer is None else optimizer).init(theta * root)
    return jax.lax.while_loop(goes_on, step, (first, first.point.gradient, state))[0]


def _convex(change: Array, step: Array) -> Array:
    """The change of the gradient over `step`; where the loss bent down, as if it had bent up."""
    length = jnp.linalg.norm(change) / jnp.maximum(jnp.linalg.norm(step), 1e-300)
    return jnp.where(change @ step > 1e-10 * length * (step @ step), change, length * step)


def _line_search(
    loss: Loss, point: Point, face: _Face, along: Any, must_descend: bool
) -> tuple[Point, Array]:
    """Shorten the step until the loss is finite and, if it must, has fallen."""

    def attempt(carry: tuple[Array, Point, Array]) -> tuple[Array, Point, Array]:
        length = carry[0]
        trial = loss.at(along(length))
        is_found = jnp.isfinite(trial.loss + trial.gradient.sum())
        if must_descend:
            step, rise = trial.theta - point.theta, trial.loss - point.loss
            promised = face.slope @ step
            bend = (trial.gradient - point.gradient) @ step
            # Where rounding hides the fall, the gradients tell it.
            rise = jnp.where(jnp.abs(rise) <= point.rounding, promised + bend / 2, rise)
            is_found &= (promised < 0) & (rise <= 1e-4 * promised)
        return length * 0.3, trial, is_found

    _, trial, is_found = jax.lax.while_loop(
        lambda carry: ~carry[2] & (carry[0] > _SHORTEST_STEP),
        attempt,
        (jnp.array(1.0), point, jnp.array(False)),
    )
    return jax.tree.map(lambda new, old: jnp.where(is_found, new, old), trial, point), is_found
