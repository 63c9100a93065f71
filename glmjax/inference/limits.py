"""Where a parameter can lie: between its bounds, or on a circle."""

import numpy as np

from .._types import NDArray
from ..core.tolerances import POSITIVE
from ..problem.parameters import Parameters, nearest_turn

_WHOLE_TURN = 1 - 1e-12  # of a period, allowing for the rounding of the bounds


def _middle(parameters: Parameters, theta: NDArray) -> NDArray:
    """The middle of the turn that holds each angle's bounds."""
    low = np.minimum(np.maximum(theta - parameters.period, parameters.lower), parameters.upper)
    low = np.minimum(low, np.maximum(parameters.upper - parameters.period, parameters.lower))
    return (low + np.minimum(low + 2 * parameters.period, parameters.upper)) / 2


def within_bounds(parameters: Parameters, theta: NDArray) -> NDArray:
    """Reported estimates as starts: an angle is reported in [0, period), whatever its bounds."""
    is_outside = (theta < parameters.lower) | (theta > parameters.upper)
    moved = nearest_turn(theta, _middle(parameters, theta), parameters.period)
    return np.where(is_outside, moved, theta)


def limits(parameters: Parameters, theta: NDArray) -> NDArray:
    """(members, size, 2): the widest interval about each estimate. For an angle, one turn."""
    period, shift = parameters.period, theta - within_bounds(parameters, theta)
    lower = np.where(parameters.lower == POSITIVE, 0.0, parameters.lower) + shift
    upper = parameters.upper + shift
    is_circle = (period > 0) & (upper - lower >= period * _WHOLE_TURN)
    lower = np.where(is_circle, theta - period / 2, lower)
    return np.stack([lower, np.where(is_circle, theta + period / 2, upper)], axis=-1)


def clipped(ends: NDArray, widest: NDArray) -> NDArray:
    return np.clip(ends, widest[..., :1], widest[..., 1:])
