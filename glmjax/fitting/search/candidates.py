"""Values to try for the parameters that enter a function nonlinearly."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._types import NDArray
from ...core.tolerances import POSITIVE
from .roles import Role

GRAIN = (1, 48, 11)  # points for each unit of resolution, in a grid of so many dimensions
_MOST_POINTS = 8192
_SEQUENCE_POINTS = 4096  # in three dimensions or more; half as many for three plain ones
_KNOTS = 65  # of an axis, between which it is linear
_ANGLE, _FEW_PLACES, _MANY_PLACES, _MOST_CYCLES = 5, 4, 8, 128  # resolutions: see `Axis`
_BEYOND = (0.03, 0.07, 0.15, 0.3)  # places outside x, as shares of its range
_OUTSIDE = 3  # a size is tried from this much below the finest that x shows, to as much above
_NEAR_BOUND = 10  # times those ends: a bound this near becomes the end
_LEAST_RANGE = 30  # the ratio of the largest size tried to the smallest
_PLAIN_NUMBERS = (0.1, 20.0)  # the sizes of a parameter without units


class Axis(NamedTuple):
    """A map from [0, 1] to one parameter's candidates, piecewise linear between `knots`."""

    knots: NDArray
    resolution: int  # how many points it needs, relative to a scale parameter
    is_periodic: bool = False
    is_stepped: bool = False  # only the knots themselves are candidates

    def __call__(self, u: NDArray) -> NDArray:
        position = u * (len(self.knots) - 1)
        position = np.round(position) if self.is_stepped else position
        return np.interp(position, np.arange(len(self.knots)), self.knots)

    def distance(self, a: NDArray, b: NDArray) -> NDArray:
        """Between values, in units of `resolution` points."""
        if self.is_periodic:
            return self.resolution * np.abs(((a - b) / self.knots[-1] + 0.5) % 1 - 0.5)
        places = np.linspace(0, self.resolution, len(self.knots))
        return np.abs(np.interp(a, self.knots, places) - np.interp(b, self.knots, places))


def midpoints(x: NDArray) -> NDArray:
    """One place for a change point between each two neighbouring values of x."""
    distinct = np.unique(x)
    return (distinct[1:] + distinct[:-1]) / 2 if len(distinct) > 1 else distinct


def make_axis(
    role: Role,
    x: NDArray,
    y_size: float,
    bounds: tuple[float, float],
    period: float,
    is_change_point: bool,
    is_centred: bool,
) -> Axis:
    """`x` holds the values that the parameter meets; `is_centred` if some location shifts them."""
    lower, upper = bounds
    if period and np.isfinite(lower):
        return Axis(np.array([lower, upper]), _ANGLE)
    if period:
        return Axis(np.array([0.0, period]), _ANGLE, is_periodic=True)
    if role.radians and (wave := _wave_axis(role, np.unique(x), lower, upper)) is not None:
        return wave
    is_location = role.shift == "log" or (role.shift == "sub" and role.x_power == 1)
    if role.shift == "log" and (x > 0).any():
        x = np.log(x[x > 0])
    places = _places(x[x > 0] if lower == POSITIVE and (x > 0).any() else x)
    if is_location:
        knots = midpoints(x) if is_change_point else _extended(places)
        knots = knots[(knots >= lower) & (knots <= upper)]
        if len(knots) > 2:
            return Axis(
                knots,
                _FEW_PLACES if len(places) <= _KNOTS // 2 else _MANY_PLACES,
                is_stepped=is_change_point,
            )
    smallest, largest = _PLAIN_NUMBERS
    if role.x_power and len(places) > 1:
        reach = np.ptp(places) if is_centred else np.abs(places).max()
        smallest, largest = sorted(
            np.array([np.diff(places).min() / _OUTSIDE, _OUTSIDE * reach]) ** role.x_power
        )
    if role.y_power:
        smallest, largest = (
            smallest * y_size**role.y_power / _OUTSIDE,
            largest * y_size**role.y_power * _OUTSIDE,
        )
    is_narrow = upper - lower <= max(
        _NEAR_BOUND * smallest, largest / 4, 4 * min(abs(lower), abs(upper))
    )
    if np.isfinite(upper - lower) and (is_narrow or is_location):
        return Axis(
            np.array([max(lower, (upper - lower) / 100) if lower == POSITIVE else lower, upper]), 1
        )
    positive = _sizes(smallest, largest, lower, upper, _KNOTS)
    n_negative = 0 if role.is_even and upper > 0 else _KNOTS // 2 if len(positive) else _KNOTS
    negative = -_sizes(smallest, largest, -upper, -lower, n_negative)[::-1]
    is_wide = (len(negative) and len(positive)) or (role.x_power and not is_centred)
    return Axis(np.concatenate([negative, positive]), 2 if is_wide else 1)


def _wave_axis(role: Role, distinct: NDArray, lower: float, upper: float) -> Axis | None:
    """A frequency or period, evenly up to the sampling limit; or a phase, once round."""
    if role.shift and role.x_power < 1 and np.isinf([lower, upper]).all():
        return Axis(
            np.array([0, 2 * np.pi / role.radians]), 1 if role.x_power == 0 else 4, is_periodic=True
        )
    if role.shift or abs(role.x_power) != 1 or len(distinct) < 3:
        return None
    rates = np.linspace(1 / np.ptp(distinct), np.pi / np.median(np.diff(distinct)), 4096)
    knots = np.sort((rates / role.radians) ** -role.x_power)
    knots = knots[(knots >= lower) & (knots <= upper)]
    cycles = len(distinct) * len(knots) // len(rates)
    return (
        Axis(knots, int(np.clip(2 ** (cycles.bit_length() - 2), _FEW_PLACES, _MOST_CYCLES)))
        if len(knots) > 2
        else None
    )


def _places(x: NDArray) -> NDArray:
    distinct = np.unique(x)
    return distinct if len(distinct) <= _KNOTS else np.quantile(distinct, np.linspace(0, 1, _KNOTS))


def _extended(places: NDArray) -> NDArray:
    """Evenly many between each two places, and some beyond both ends."""
    inner = np.interp(np.linspace(0, len(places) - 1, _KNOTS), np.arange(len(places)), places)
    beyond = np.array(_BEYOND)
    if places[0] > 0 and np.median(places) < places[-1] / 5:  # spaced like doses
        factors = (places[-1] / places[0]) ** beyond
        return np.concatenate([places[0] / factors[::-1], inner, places[-1] * factors])
    margins = np.ptp(places) * beyond
    return np.concatenate([places[0] - margins[::-1], inner, places[-1] + margins])


def _sizes(smallest: float, largest: float, lower: float, upper: float, count: int) -> NDArray:
    """Positive values within the bounds, in even ratios, out to any bound that is near."""
    if upper <= 0:
        return np.empty(0)
    high = upper if upper < _NEAR_BOUND * largest else max(largest, _LEAST_RANGE * lower)
    low = lower if lower > smallest / _NEAR_BOUND else min(smallest, high / _LEAST_RANGE)
    return np.geomspace(low, min(high, upper), count)


class Template(NamedTuple):
    """Points in the unit cube, and each one's nearest neighbours."""

    points: NDArray
    neighbours: NDArray


@lru_cache(maxsize=32)
def spread_points(resolutions: tuple[int, ...], periodic: tuple[bool, ...]) -> Template:
    """A grid in one or two dimensions, a Kronecker sequence in more."""
    d = len(resolutions)
    count = _SEQUENCE_POINTS // (2 if d == 3 and max(resolutions) <= _MANY_PLACES else 1)
    if d < len(GRAIN):
        count = GRAIN[d] ** d * int(np.prod(resolutions))
    count = min(count, _MOST_POINTS)
    sides = np.array(resolutions) * (count / np.prod(resolutions, dtype=float)) ** (1 / max(d, 1))
    if d <= 2:
        axes = [
            np.linspace(0, 1, round(n), endpoint=not p)
            for n, p in zip(sides, periodic, strict=True)
        ]
        points = (
            np.array(np.meshgrid(*axes, indexing="ij")).reshape(d, -1).T if d else np.zeros((1, 0))
        )
    else:
        points = _kronecker(count, d)
    return Template(
        points, _neighbours(points, sides, np.array(periodic, bool), 4 if d <= 2 else 8)
    )


# SciPy has these two in `qmc` and `KDTree`, but importing them would double a first call.
def _kronecker(count: int, d: int) -> NDArray:
    ratio = 2.0
    for _ in range(40):  # the d-dimensional golden ratio
        ratio = (1 + ratio) ** (1 / (d + 1))
    return (0.5 + np.outer(np.arange(count), ratio ** -np.arange(1.0, d + 1))) % 1


def _neighbours(points: NDArray, sides: NDArray, periodic: NDArray, count: int) -> NDArray:
    if len(points) <= count:
        return np.zeros((len(points), count), np.int32)
    angle, radius = 2 * np.pi * points[:, periodic], sides[periodic] / (2 * np.pi)
    places = np.hstack(
        [(points * sides)[:, ~periodic], radius * np.cos(angle), radius * np.sin(angle)]
    )
    nearest = []
    for block in np.array_split(places, -(-len(places) // 256)):
        distances = (places**2).sum(1) - 2 * block @ places.T
        closest = np.argpartition(distances, count, axis=1)[:, : count + 1]
        order = np.take_along_axis(distances, closest, 1).argsort(1)[:, 1:]
        nearest.append(np.take_along_axis(closest, order, 1))
    return np.concatenate(nearest).astype(np.int32)
