"""The values worth trying for a parameter: those at which its gate does something to the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._types import NDArray
from ...core.tolerances import POSITIVE
from ...problem.arrays import pad
from ...problem.curve import Curve
from . import gates
from .candidates import Axis
from .gates import Gates, Kind, Target

_KNOTS = 65  # of an axis, between which it is linear
_TARGETS = 96  # that one call solves for
_MOST_ROWS = 8192  # at which gates are evaluated, unless a change point needs every gap
_RAMP, _ANGLE, _FEW_PLACES, _MANY_PLACES, _MOST_CYCLES = 3, 5, 4, 8, 128  # resolutions: see `Axis`
_BEYOND = np.array([0.03, 0.07, 0.15, 0.3])  # places outside x, as shares of its range
_LEAST_SPREAD = 0.2  # of an exponential's argument over all rows, where it is nearly straight
_MOST_STEP = 10  # of that argument between neighbouring rows, where it is a step or a spike
_OUTSIDE = 3  # a term of a sum is tried from this much smaller than the rest to as much larger
_HEIGHTS = (0.03, 10)  # relative to y
_PLAIN_NUMBERS = (0.1, 20.0)  # for a parameter of which nothing is known
_WIDE = 1e3  # the ratio of sizes beyond which an axis needs twice the points
_ROUNDING = 1e-9  # relative differences below this separate no two values
_VAST = 1e100  # a gate's value that shows that a parameter is far from idle

# A term vanishes at one of the first, and is of a visible size at one of the second.
_IDLE = [-1e300, 1e300, 0.0, 1.0]
_VISIBLE = [2.0, -2.0, 30.0, -30.0, *10.0 ** np.array([-200, -80, -25, -9, 9, 25, 80, 200])]

# From levels of a gate to the parameter, as `Gauge.solve` gives it.
type Roots = Callable[[NDArray], NDArray]


class Gauge:
    """The gates of a curve, on one member's inputs."""

    def __init__(self, curve: Curve, found: Gates) -> None:
        self.found, self.n_rows = found, curve.n_rows
        if curve.function.is_rowwise and not curve.function.change_points.any():
            stride = -(-curve.n_rows // _MOST_ROWS)
            curve = curve if stride == 1 else curve.take_rows(np.arange(0, curve.n_rows, stride))
        self.curve, self.inputs = curve, [values[0] for values in curve.padded_inputs(1)]
        self.groups = [index.ravel() for index in curve.layout.groups.values()]

    def _which(self, k: int) -> int:
        return sum(gate is not None for gate in self.found.by_parameter[:k])

    def read(self, k: int, theta: NDArray) -> Reading | None:
        """What parameter `k` adds to its gate where the others are at `theta`, if that shows."""
        gate, thetas = self.found.by_parameter[k], np.tile(theta, (len(_IDLE + _VISIBLE), 1))
        if gate is None:
            return None
        thetas[:, self.groups[k]] = np.array(_IDLE + _VISIBLE)[:, None]
        values = np.asarray(gates.evaluate(self.found, thetas, self.inputs)[self._which(k)])
        width, values = values.shape[2], values[:, : self.curve.n_rows].reshape(len(thetas), -1)
        sound = np.flatnonzero(np.isfinite(values[len(_IDLE) :]).any(0))  # unlike log(0), say
        idle, visible = np.split(values[:, sound], [len(_IDLE)])
        idle[np.abs(idle) < 1 / _VAST] = 0.0
        sizes = np.abs(idle[: len(_IDLE) - (gate.kind is not Kind.SPREAD)]).max(1, initial=0)
        choice = np.nan_to_num(sizes, nan=np.inf).argmin()
        terms = visible - idle[choice]
        misfits = np.abs(np.log(np.abs(terms).max(1, initial=0) / (sizes[choice] or 1.0)))
        misfits = np.nan_to_num(misfits, nan=np.inf, posinf=np.inf)
        if not sizes[choice] < _VAST or np.isinf(misfits.min()):
            return None
        places = np.column_stack(np.divmod(sound, width))
        return Reading(gate.kind, _IDLE[choice], idle[choice], terms[misfits.argmin()], places)

    def solve(self, k: int, idle: float, target: Target) -> NDArray:
        """(targets, 2). The fields of `target` need only broadcast."""
        count = max(len(np.atleast_2d(target.theta)), np.size(target.level))
        shapes = [(count, self.curve.width), (count, 2), (count, 2)] + [(count,)] * 3
        fields = [np.broadcast_to(f, shape) for f, shape in zip(target, shapes, strict=True)]
        entries, roots = np.isin(np.arange(self.curve.width), self.groups[k]), []
        for first in range(0, count, _TARGETS):
            some = Target._make(pad(f[first : first + _TARGETS], _TARGETS) for f in fields)
            which = np.array(self._which(k))
            roots.append(gates.solve(self.found, which, entries, np.array(idle), some, self.inputs))
        return np.concatenate(roots)[:count]


class Reading(NamedTuple):
    """A gate is base + term, wherever it is finite."""

    kind: Kind
    idle: float  # the parameter at which the term vanishes
    base: NDArray
    term: NDArray  # at some value of the parameter
    places: NDArray  # (values, 2): the row of each, and its place in the row


def gate_axis(gauge: Gauge, k: int, theta: NDArray, y_size: float) -> Axis | None:
    """Without regard to bounds. None where the gate tells nothing."""
    axis, gate = _axis(gauge, k, theta, y_size), gauge.found.by_parameter[k]
    if (
        axis
        and gate
        and gate.is_ramp
        and gate.kind in (Kind.PLACE, Kind.OCTAVE)
        and not axis.is_stepped
    ):
        return axis._replace(resolution=min(axis.resolution, _RAMP))
    return axis


def _axis(gauge: Gauge, k: int, theta: NDArray, y_size: float) -> Axis | None:
    if (reading := gauge.read(k, theta)) is None:
        return None
    kind, idle, base, term, places = reading
    first = places[np.abs(term).argmax()]

    def roots(levels: NDArray, first: NDArray = first, second: NDArray | None = None) -> NDArray:
        other, share = (first, 0.0) if second is None else (second, 1.0)
        return gauge.solve(k, idle, Target._make([theta, first, other, share, levels, 0.0]))

    def sized(low: float, high: float, *rows: NDArray) -> Axis | None:
        levels = np.geomspace(low, high, _KNOTS // 2 + 1)
        return _of_sizes(roots(np.append(levels, -levels), *rows))

    if kind is Kind.HEIGHT:
        # Another parameter may carry the size of y, and leave this one a plain number.
        axis, plain = (
            sized(*np.multiply(_HEIGHTS, y_size)),
            blind_axis(-np.inf, np.inf, (1, 1), True),
        )
        return axis and Axis(np.union1d(axis.knots, plain.knots[::2]), 2)
    if kind is Kind.PLACE:
        return _place_axis(gauge, k, reading, roots)
    if kind in (Kind.OCTAVE, Kind.BALANCE, Kind.POWER):
        # Where each row is at its turning point, what the term is in the row where it is largest.
        turns = -base / term * term[np.abs(term).argmax()]
        if len(turns := np.unique(turns[np.isfinite(turns) & (turns != 0)])) < 2:
            return sized(*np.abs(turns[0]) * np.array([1 / _WIDE, _WIDE])) if len(turns) else None
        if kind is Kind.OCTAVE and (turns > 0).all() | (turns < 0).all():
            levels = np.sign(turns[0]) * np.exp(_extended(_places(np.log(np.abs(turns)))))
            return _of_places(np.fmax(*roots(levels).T), len(turns))
        # A term that swings through zero would have to be vast to matter in every row.
        largest = (
            np.median(np.abs(turns)) / _OUTSIDE if turns[0] * turns[-1] < 0 else np.abs(turns).max()
        )
        axis = sized(np.abs(turns).min() / _OUTSIDE, largest * _OUTSIDE)
        if axis and kind is Kind.POWER and axis.resolution == 2:  # a negative base has no powers
            is_positive = np.isfinite(roots(turns[:1])[0, 0])
            axis = axis._replace(knots=axis.knots[(axis.knots > 0) == is_positive])
        return axis and axis._replace(resolution=2)
    ends, distinct = (places[term.argmax()], places[term.argmin()]), _distinct(term)
    if len(distinct) < 2:
        return None
    if kind is Kind.SPREAD:
        nearest = np.sort(np.abs(distinct))[:3]  # a peak is made by the rows nearest to zero
        gap = min(np.median(np.diff(distinct)), np.ptp(nearest) or np.inf)
        return sized(_LEAST_SPREAD, _MOST_STEP * np.ptp(distinct) / gap, *ends)
    return _wave_axis(gauge, reading, lambda levels: roots(levels, *ends))


def _distinct(values: NDArray) -> NDArray:
    """Those that differ by more than rounding."""
    values = np.unique(values)
    return values[np.append(True, np.diff(values) > _ROUNDING * np.ptp(values))]


def _place_axis(gauge: Gauge, k: int, reading: Reading, roots: Roots) -> Axis | None:
    if len(crossings := _distinct(-reading.base)) < 2:
        return None
    levels = _extended(_places(crossings))
    knots = np.fmax(*roots(levels).T)
    if not gauge.curve.function.change_points[gauge.groups[k][0]] or np.isnan(knots).all():
        return _of_places(knots, len(crossings))
    is_found = ~np.isnan(knots)  # one place between each two rows
    gaps = np.interp((crossings[1:] + crossings[:-1]) / 2, levels[is_found], knots[is_found])
    axis = _of_places(gaps, len(crossings))
    return axis and axis._replace(is_stepped=True)


def _wave_axis(gauge: Gauge, reading: Reading, roots: Roots) -> Axis | None:
    """Evenly from one radian over all rows up to the sampling limit."""
    distinct, table = _distinct(reading.term), gauge.curve.table
    count = np.ptp(distinct) / np.median(np.diff(distinct)) * gauge.n_rows / gauge.curve.n_rows
    if not gauge.curve.function.is_rowwise and len(reading.term) != gauge.n_rows:
        table = np.ones((2, 2)).cumsum(0) if len(distinct) > len(reading.term) / 8 else table[:, :0]
    # An oblique line across a grid meets far more values than the grid can resolve.
    counts = [len(np.unique(column)) for column in table.T[:_KNOTS]]
    if len(distinct) not in counts and (n_columns := sum(n > 1 for n in counts)) > 1:
        count = min(count, len(reading.term) ** (1 / min(n_columns, 2)))
    levels = np.linspace(1, np.pi * max(count, 2), _TARGETS)
    found = roots(np.append(levels, -levels))
    # Beside another term that varies by row, the direction matters too.
    is_signed = bool(np.ptp(reading.base) > 0)
    knots = np.unique(found[np.isfinite(found) & ((found > 0) | is_signed)])
    cycles = int(count * (1 + is_signed))
    resolution = int(np.clip(2 ** (cycles.bit_length() - 2), _FEW_PLACES, _MOST_CYCLES))
    return Axis(knots, resolution) if len(knots) > 2 else None


def _of_places(knots: NDArray, n_places: int) -> Axis | None:
    knots = np.unique(knots[np.isfinite(knots)])
    resolution = _FEW_PLACES if n_places <= _KNOTS // 2 else _MANY_PLACES
    return Axis(knots, resolution) if len(knots) > 2 else None


def _of_sizes(roots: NDArray) -> Axis | None:
    """Where either sign gives every size, the negative one is the less likely."""
    positive, negative = (np.unique(side[np.isfinite(side)]) for side in roots.T)
    is_mirrored = min(len(positive), len(negative)) > _KNOTS // 2
    knots = np.concatenate([negative[:: 1 + is_mirrored], positive])
    return Axis(knots, 1 + is_mirrored) if len(knots) > 2 else None


def _places(distinct: NDArray) -> NDArray:
    return np.quantile(distinct, np.linspace(0, 1, _KNOTS))


def _extended(places: NDArray) -> NDArray:
    """With some beyond both ends."""
    places = np.sort(places)
    if places[0] > 0 and np.median(places) < places[-1] / 5:  # spaced like doses
        factors = (places[-1] / places[0]) ** _BEYOND
        return np.concatenate([places[0] / factors[::-1], places, places[-1] * factors])
    margins = np.ptp(places) * _BEYOND
    return np.concatenate([places[0] - margins[::-1], places, places[-1] + margins])


def angle_axis(period: float, lower: float, upper: float) -> Axis:
    if upper - lower < period:
        return Axis(np.array([lower, upper]), _ANGLE)
    first = lower if np.isfinite(lower) else min(upper - period, 0.0)
    return Axis(np.array([first, first + period]), _ANGLE, is_periodic=True)


def blind_axis(lower: float, upper: float, rates: tuple[float, float], is_signed: bool) -> Axis:
    """With no gate to go by: the box, or else plain numbers and the `rates` that x suggests."""
    if np.isfinite(upper - lower):
        if lower > POSITIVE:
            return Axis(np.geomspace(lower, upper, _KNOTS), 1)
        even = np.linspace(lower, upper, _KNOTS // 4)[int(lower == POSITIVE) :]
        small = np.geomspace(upper / _WIDE, upper, _KNOTS // 4 if lower >= 0 else 0)
        return Axis(np.unique(np.append(even, small)), 1)
    sizes = np.geomspace(min(_PLAIN_NUMBERS[0], rates[0]), max(_PLAIN_NUMBERS[1], rates[1]), _KNOTS)
    negative = -sizes[::-2] if is_signed or upper <= 0 else sizes[:0]
    return Axis(np.append(negative, sizes), 1 + is_signed)


def bounded(axis: Axis, lower: float, upper: float) -> Axis | None:
    """The part of an axis within bounds, carried on to those that are finite."""
    knots, places = axis.knots, np.arange(len(axis.knots))
    first, last = np.interp([lower, upper], knots, places).tolist()
    if axis.is_stepped:
        inside = knots[(knots >= lower) & (knots <= upper)]
        return axis._replace(knots=inside) if len(inside) > 2 else None
    if lower >= 0 > knots[0] and knots[-1] > 0 and axis.resolution <= 2:  # skip the gap at zero
        first = max(first, float(np.searchsorted(knots, 0.0)))
    if last - first < _ROUNDING:
        return None
    inside = np.interp(np.linspace(first, last, max(int(last - first) + 1, _KNOTS)), places, knots)
    if np.isfinite(upper - lower):
        count = len(inside) // 8
        inside = np.concatenate(
            [_onward(inside[0], lower, count)[::-1], inside, _onward(inside[-1], upper, count)]
        )
    share = (last - first) / places[-1]
    resolution = axis.resolution
    if resolution > _MANY_PLACES:
        resolution = max(2 ** int(np.ceil(np.log2(resolution * share))), _FEW_PLACES)
    elif resolution == 2 and inside[0] >= 0 and inside[-1] < _WIDE * inside[1]:
        resolution = 1
    return axis._replace(knots=np.unique(inside), resolution=resolution)


def _onward(end: float, bound: float, count: int) -> NDArray:
    """From the end of an axis to a bound. Sizes need not go on to zero."""
    if abs(bound) <= POSITIVE or np.isclose(end, bound, rtol=_ROUNDING, atol=0):
        return np.empty(0)
    if end * bound <= 0:
        return np.linspace(end, bound, count + 1)[1:]
    count = int(np.clip(np.ceil(4 * abs(np.log(bound / end))), 1, count))
    return np.geomspace(end, bound, count + 1)[1:]


def given_partners(
    gauge: Gauge, k: int, reference: NDArray, thetas: NDArray, u: NDArray
) -> NDArray:
    """For each of `thetas`, the value that puts the gate's turning point at the `u`th of the rows.

    An intercept beside a slope needs this, since no one range suits every slope.
    """
    if (reading := gauge.read(k, reference)) is None:
        return np.full(len(thetas), np.nan)
    order = np.argsort(np.nan_to_num(reading.base / reading.term))
    rows = reading.places[order[np.round(np.clip(u, 0, 1) * (len(order) - 1)).astype(int)]]
    pull = 1.0 if reading.kind is Kind.BALANCE else -1.0
    target = Target._make([thetas, rows, rows, 0.0, 0.0, pull])
    return np.fmax(*gauge.solve(k, reading.idle, target).T)
