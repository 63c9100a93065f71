"""Degrees given to a model in radians, and the reverse.

Any number is an angle in either unit, so only values that could hardly be meant in the model's
unit are refused, and only where the function proves to read them as an angle.
"""

from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..models import __all__ as _READY_MADE
from ..problem.curve import Curve
from ..problem.parameters import Parameters

_TURN = 2 * np.pi
_ROUND = 1 / 40  # what people type is a multiple of this: 30, 22.5, 5.625, 0.1
_FLOAT32 = 3e-7  # relative: the rounding of an angle that was stored in float32
_EVEN = 1e-4  # relative: that of the steps between such angles
_FEWEST = 5  # distinct values that can be said to fill a turn
_SAME_SIZE = 5  # new x within this factor of the fit's is in the fit's unit, not 57 times off
_SAME_PERIOD = 1e-2  # relative: 6.28 and 3.14 are meant as a turn and half of one
_WIDE_RADIANS = 1.5 * _TURN  # a range that radians reach when they mix [-π, π] with [0, 2π]
_MOST_RADIANS = 4 * _TURN  # beyond which a value is plausible in degrees
_NARROW_DEGREES = 45  # the least range of a stimulus's directions
_PROBED_ROWS = 32  # enough to see a function repeat
_HARMONICS = 24  # fractions of a turn, after which an angle's function must not repeat
_REPEATS, _ROUNDING = 1e-6, 1e-9  # of the largest change in the function, and of its size


def require_angle_units(
    curve: Curve, parameters: Parameters, used: NDArray | None = None, fitted: Curve | None = None
) -> None:
    """Refuse an angle in x whose unit is plainly not that of the model's periodic parameters.

    `used` marks each member's rows. For new x, `fitted` is the curve that the fit had.
    """
    periods = parameters.period[parameters.period > 0]
    for turn, is_foreign in [(_TURN, _look_like_degrees), (360.0, _look_like_radians)]:
        if not np.isclose(periods[:, None], [turn, turn / 2], rtol=_SAME_PERIOD).any():
            continue
        for entry, key in enumerate(curve.reading.keys):
            for column in range(curve.inputs[entry][0, :1].size):
                values = _values(curve, entry, column, used)
                if not len(values) or not is_foreign(values):
                    continue
                if fitted is not None:
                    size = np.abs(_values(fitted, entry, column, None)).max() / np.abs(values).max()
                    if 1 / _SAME_SIZE < size < _SAME_SIZE:
                        continue
                if _is_angle(curve, parameters, entry, column, turn):
                    label = "x" if key is None else f"x[{key!r}]"
                    raise ValueError(_message(label, values, curve, turn, fitted is not None))


def _values(curve: Curve, entry: int, column: int, used: NDArray | None) -> NDArray:
    inputs = curve.inputs[entry]
    values = inputs.reshape(*inputs.shape[:2], -1)[..., column]
    if used is not None:
        values = values[np.broadcast_to(used if len(values) > 1 else used.any(0), values.shape)]
    return values[np.isfinite(values)].astype(float)


def _look_like_degrees(values: NDArray) -> bool:
    """Round numbers too far apart to trace a turn in radians, or a full turn of degrees."""
    if np.ptp(values) <= _WIDE_RADIANS:
        return False
    distinct, steps = np.unique(values), np.abs(np.diff(values))
    if _are_typed(distinct):
        # Whole seconds are round too, but follow each other closely.
        is_unordered = np.ptp(distinct) >= _NARROW_DEGREES and np.median(steps[steps > 0]) > np.pi
        return bool(np.median(np.diff(distinct)) > np.pi or is_unordered or _fill(distinct, 360.0))
    is_unwrapped = steps.max() <= np.pi or _are_round(distinct[[0, -1]] / np.pi)
    return not is_unwrapped and _fill(distinct, 360.0)


def _look_like_radians(values: NDArray) -> bool:
    """Numbers that are round only once converted to degrees, or that fill a turn of radians."""
    if np.abs(values).max() > _MOST_RADIANS:
        return False
    distinct = np.unique(values)
    if len(distinct) < 2 or _are_typed(distinct):
        return False
    return _are_round(np.degrees(distinct)) or _fill(distinct, _TURN)


def _are_round(values: NDArray) -> bool:
    return np.allclose(values, np.round(values / _ROUND) * _ROUND, rtol=_FLOAT32, atol=_ROUNDING)


def _are_typed(distinct: NDArray) -> bool:
    """Round, or evenly spaced between round ends."""
    steps = np.diff(distinct)
    is_even = np.allclose(steps, steps[0], rtol=_EVEN)
    return _are_round(distinct[[0, -1]] if is_even else distinct)


def _fill(distinct: NDArray, turn: float) -> bool:
    """Whether they end where a turn or half of one does, as nearly as their spacing can show."""
    if len(distinct) < _FEWEST:
        return False
    windows = turn * np.array(
        [[0, 1], [-1 / 2, 1 / 2], [-1 / 4, 3 / 4], [0, 1 / 2], [-1 / 4, 1 / 4]]
    )
    slack = np.minimum(1.5 * np.diff(distinct).max(), np.diff(windows) / 4)
    short = (distinct[[0, -1]] - windows) * [1, -1]
    # Only errors of measurement take an angle beyond its range.
    return bool(((short <= slack) & (-short <= slack / 3)).all(1).any())


def _is_angle(curve: Curve, parameters: Parameters, entry: int, column: int, turn: float) -> bool:
    """Whether the function repeats along this column after a turn or half of one, and no sooner."""
    if curve.inputs[entry].dtype != float:  # it is an index
        return False
    curve = curve.take(np.array([0]))
    if curve.function.is_rowwise:
        curve = curve.take_rows(np.linspace(0, curve.n_rows - 1, _PROBED_ROWS).astype(int))
    shifts = np.append(0.0, turn / np.arange(1, _HARMONICS))
    inputs = list(curve.inputs)
    moved = np.repeat(inputs[entry], len(shifts), axis=0)
    moved.reshape(len(shifts), curve.n_rows, -1)[..., column] += shifts[:, None]
    inputs[entry] = moved
    # Values with no special relation to each other or to a turn.
    theta = np.clip(np.sqrt(np.arange(parameters.size) + 0.3), parameters.lower, parameters.upper)
    theta = np.tile(theta[0, -len(curve.layout.names) :], (len(shifts), 1))
    eta = replace(curve, inputs=tuple(inputs), blank=None).eta(theta)
    change = np.nan_to_num(np.abs(eta[1:] - eta[0])).max((1, 2))
    repeats = change <= _REPEATS * change.max() + _ROUNDING * np.nan_to_num(np.abs(eta)).max()
    return bool(repeats[0] and not repeats[2:].any())


def _message(label: str, values: NDArray, curve: Curve, turn: float, is_new: bool) -> str:
    given, wanted = ("degrees", "radians") if turn == _TURN else ("radians", "degrees")
    name = curve.model.name
    other = f"{name}_degrees" if turn == _TURN else name.removesuffix("_degrees")
    fix = f"Convert it with np.{wanted}"
    if not is_new and other in _READY_MADE and name in _READY_MADE:
        fix += f", or use gj.models.{other}"
    doubt = "wrap it with % (2 * np.pi)" if turn == _TURN else "use a model in radians"
    return (
        f"{label}: it runs from {values.min():.4g} to {values.max():.4g} and looks like {given}, "
        f"but {name} takes {wanted}. {fix}. If it is in {wanted} after all, {doubt}"
    )
