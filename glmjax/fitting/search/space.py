"""The search space: each parameter's part, and the data that candidates are scored on."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._types import NDArray
from ...problem.arrays import pick
from ...problem.problem import Problem
from ..starts import filled, initial_auxiliary, weighted_mean
from .axes import Gauge, angle_axis, blind_axis, bounded, gate_axis, given_partners
from .candidates import Axis
from .gates import Kind, find_gates, is_opaque
from .roles import find_roles
from .working import MOST_ROWS, ScoredRows, WorkingData, scored_rows, working_data

_CROSSINGS = (Kind.PLACE, Kind.OCTAVE, Kind.BALANCE, Kind.POWER)
_MOST_CACHED = 16  # sets of axes for one x
_MOST_REDRAWN = 24  # entries of an array that the user has started; a longer one is a filter
_UNSTABLE = 2.0  # the natural log of a size, or ranges of a place, by which a partner may move it
_Y_STEP = 8.0  # sizes of y are rounded to its powers, so that members share candidates


class _Layout(NamedTuple):
    axes: dict[int, Axis]
    gauge: Gauge
    reference: NDArray  # each parameter at a typical value


def _typical(axis: Axis, share: float) -> float:
    """Among its positive values, if it is mostly sizes of either sign."""
    knots = (
        axis.knots[axis.knots > 0] if axis.resolution <= 2 < (axis.knots > 0).sum() else axis.knots
    )
    return float(np.quantile(knots, share * 0.9))  # off the middle, which may be a symmetry


def _differ(first: Axis, second: Axis, kind: Kind) -> bool:
    if kind is Kind.PLACE:
        ranges = np.ptp(first.knots), np.ptp(second.knots)
        shift = abs(np.median(first.knots) - np.median(second.knots))
        return bool(max(*ranges, shift) > _UNSTABLE * min(ranges))
    return bool(abs(np.log(abs(_typical(first, 0.5) / _typical(second, 0.5)))) > _UNSTABLE)


def _beyond_bound(lower: float, upper: float) -> NDArray:
    """For a parameter whose one bound rules out every likely value."""
    steps = np.linspace(0, 1, 33) ** 3 * 30
    return lower + abs(lower) * steps if np.isfinite(lower) else upper - abs(upper) * steps[::-1]


class SearchSpace:
    """Entries of `given` that are not NaN are held; the others are linear or `searched`.

    Entries are counted within the predictor's parameters, after the auxiliary ones.
    """

    def __init__(self, problem: Problem, given: NDArray) -> None:
        self.problem, self.curve, split = problem, problem.curve, problem.n_auxiliary
        self.given, self.auxiliary = given[:, split:].copy(), initial_auxiliary(problem)
        parameters, function = problem.parameters, problem.curve.function
        self.lower, self.upper = parameters.lower[:, split:], parameters.upper[:, split:]
        self.period, self.roles = parameters.period[split:], find_roles(function)
        self.groups = [index.ravel() for index in self.curve.layout.groups.values()]
        is_fixed = (self.lower == self.upper).all(0)
        is_held = tuple(bool((is_fixed | (self.period > 0))[i].any()) for i in self.groups)
        is_linear = function.linear_entries(is_held)
        self.linear, self.nonlinear = np.flatnonzero(is_linear), np.flatnonzero(~is_linear)
        free = [k for k, i in enumerate(self.groups) if (~is_linear & ~is_fixed)[i].any()]
        names, varying = list(self.curve.layout.groups), self.curve.model.varying
        self.arrays = [k for k in free if len(self.groups[k]) > 1 and names[k] not in varying]
        for index in (self.groups[k] for k in self.arrays):  # equal entries only give its shape
            is_blank = np.ptp(self.given[:, index], axis=1, keepdims=True) == 0
            self.given[:, index] = np.where(
                is_blank & ~is_fixed[index], np.nan, self.given[:, index]
            )
        self.searched = [k for k in free if np.isnan(self.given[:, self.groups[k]]).any()]
        started = [k for k in self.arrays if len(self.groups[k]) <= _MOST_REDRAWN]
        self.gates = find_gates(function, tuple(sorted({*self.searched, *started})))
        # The entries of a filter have no places of their own to be tried in.
        is_filter = {k: self._kind(k) in (Kind.SPREAD, Kind.HEIGHT, None) for k in self.arrays}
        has_places = not all(is_filter.values())
        self.redrawn = sorted(
            k for k in {*self.searched, *started} if has_places or k not in self.arrays
        )
        self.is_opaque = is_opaque(function)

    def _kind(self, k: int) -> Kind | None:
        gate = self.gates.by_parameter[k]
        return None if gate is None else gate.kind

    def _turn(self, k: int) -> float:
        return self.period[self.groups[k][0]] or self.roles[k].period

    @cached_property
    def searched_entries(self) -> NDArray:
        return np.array([entry for k in self.searched for entry in self.groups[k]], int)

    @property
    def is_confined(self) -> bool:
        is_limited = np.isfinite(self.upper - self.lower) | (self.period > 0)
        return bool(is_limited[:, self.searched_entries].all())

    @property
    def is_wide(self) -> bool:
        """Whether one grid of candidates is too coarse to be trusted."""
        kinds = [self._kind(k) for k in self.searched if np.isinf(self._turn(k))]
        has_arrays = any(len(self.groups[k]) > 1 for k in self.redrawn)
        is_blind = None in kinds and not self.is_confined
        is_large = len(self.searched_entries) > (3 if self.is_confined else 2)
        return is_large or has_arrays or is_blind or kinds.count(Kind.WAVE) > 1

    @property
    def has_waves(self) -> bool:
        return any(self._kind(k) is Kind.WAVE and np.isinf(self._turn(k)) for k in self.searched)

    @property
    def n_unlike(self) -> float:
        """The product of the cycles and the places that the axes resolve. Angles and sizes count
        once, since their candidates all resemble each other."""
        axes = [self.axes(0)[k] for k in self.searched if np.isinf(self._turn(k))]
        return float(np.prod([axis.resolution for axis in axes if axis.resolution > 2]))

    def alike(self, members: NDArray) -> Iterator[tuple[NDArray, Any]]:
        """Members that have the same candidates, with all that those depend on."""
        parts = [pick(p[:, self.nonlinear], members) for p in (self.given, self.lower, self.upper)]
        if any(gate and gate.kind is Kind.HEIGHT for gate in self.gates.by_parameter):
            parts.append(self._y_size[members, None])
        parts += [x[members].reshape(len(members), -1) for x in self.curve.inputs if len(x) > 1]
        length = max(len(part) for part in parts)
        keys = np.hstack([np.broadcast_to(part, (length, part.shape[1])) for part in parts])
        same: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            same.setdefault(key.tobytes(), []).append(row)
        common = (self.linear.tobytes(), self.period.tobytes(), self.problem.link.name)
        for key, rows in same.items():
            yield members if length == 1 else members[rows], (key, *common)

    @cached_property
    def _y_size(self) -> NDArray:
        """On the link scale."""
        if self.problem.link.name != "identity" or self.problem.family.is_categorical:
            return np.ones(self.problem.n_members)
        size = weighted_mean(np.abs(self.problem.rows.y), self.problem.rows.weight)
        return _Y_STEP ** np.round(np.log(np.where(size > 0, size, 1.0)) / np.log(_Y_STEP))

    def is_change_point(self, k: int) -> bool:
        is_kink = self.curve.function.change_points[self.groups[k][0]]
        return bool(is_kink) and self._kind(k) is Kind.PLACE and np.isinf(self._turn(k))

    def axes(self, member: int) -> dict[int, Axis]:
        """Of the named parameters that are searched or redrawn."""
        return self._laid_out(member).axes

    def _laid_out(self, member: int) -> _Layout:
        key = next(self.alike(np.array([member])))[1], self.gates
        cache = self.curve.cache.setdefault("axes", {})
        if key not in cache:
            if len(cache) >= _MOST_CACHED:
                cache.clear()
            cache[key] = self._lay_out(np.array([member]))
        return cache[key]

    def _lay_out(self, member: NDArray) -> _Layout:
        """Parameters are settled in turn, each with those before it at a typical value."""
        gauge, gates = Gauge(self.curve.take(member), self.gates), self.gates.by_parameter
        given, lower, upper = (pick(a, member)[0] for a in (self.given, self.lower, self.upper))
        theta, axes = np.clip(filled(given, 1.0), lower, upper), {}
        wanted = sorted({*self.searched, *self.redrawn})

        def order(k: int) -> tuple[int, int]:
            if (gate := gates[k]) is None or np.isfinite(self._turn(k)):
                return -1, 0
            return len(set(gate.partners) & set(wanted)), gate.kind.value

        def axis_at(k: int, theta: NDArray) -> Axis:
            low, high = lower[self.groups[k]].min(), upper[self.groups[k]].max()
            low = max(low, 0.0) if self.roles[k].is_even and high > 0 else low
            if np.isfinite(turn := self._turn(k)):
                return angle_axis(turn, low, high)
            axis = gate_axis(gauge, k, theta, self._y_size[member[0]])
            if axis is None or (axis := bounded(axis, low, high)) is None:
                axis = blind_axis(low, high, self._rates(gauge), not self.is_opaque)
                axis = bounded(axis, low, high) or Axis(_beyond_bound(low, high), 1)
            return axis

        for k in sorted(wanted, key=order):
            axes[k] = axis_at(k, theta)
            theta[self.groups[k]] = filled(given[self.groups[k]], _typical(axes[k], 0.5))
        for k in self.searched:
            gate = gates[k]
            if gate and gate.kind in _CROSSINGS and np.isinf(self._turn(k)):
                moved = theta.copy()
                for j in set(gate.partners) & set(self.searched) - set(self.arrays):
                    moved[self.groups[j]] = (
                        theta[self.groups[j]] if axes[j].is_periodic else _typical(axes[j], 0.8)
                    )
                if (moved != theta).any() and _differ(axes[k], axis_at(k, moved), gate.kind):
                    axes[k] = axes[k]._replace(is_coupled=True, is_stepped=False)
        return _Layout({k: axes[k] for k in wanted}, gauge, theta)

    def _rates(self, gauge: Gauge) -> tuple[float, float]:
        """The slowest and the fastest that a lone column of x could show."""
        table = gauge.curve.table
        x = np.unique(table[np.isfinite(table)]) if table.shape[1] == 1 else np.zeros(1)
        return (0.3 / np.ptp(x), 1 / np.median(np.diff(x))) if len(x) > 2 else (1.0, 1.0)

    def candidates(self, member: int, thetas: NDArray, u: dict[int, NDArray]) -> NDArray:
        """`thetas` with each entry in `u` at that share of its axis, but where that is NaN."""
        axes, gauge, reference = self._laid_out(member)
        thetas, owner = thetas.copy(), np.repeat(range(len(self.groups)), self.curve.function.sizes)
        for entry, share in u.items():
            thetas[:, entry] = filled(axes[owner[entry]](share), thetas[:, entry])
        for entry, share in u.items():
            if axes[k := owner[entry]].is_coupled and len(rows := np.flatnonzero(~np.isnan(share))):
                values = given_partners(gauge, k, reference, thetas[rows], share[rows])
                thetas[rows, entry] = filled(values, thetas[rows, entry])
        return np.clip(thetas, *(pick(b, np.array([member])) for b in (self.lower, self.upper)))

    def data(self, alike: NDArray) -> tuple[ScoredRows, WorkingData]:
        rows = scored_rows(self.curve.take(alike[:1]))
        if not self.curve.is_shared and rows.cells is not None:
            return rows, working_data(self.problem.take(alike), rows.cells, self.auxiliary[alike])
        if len(alike) == self.problem.n_members:
            return rows, self._working
        return rows, WorkingData(*[pick(array, alike) for array in self._working])

    @cached_property
    def _working(self) -> WorkingData:
        cells = scored_rows(self.curve).cells if self.curve.n_rows > MOST_ROWS else None
        return working_data(self.problem, cells, self.auxiliary)

    def linear_bounds(self, members: NDArray) -> list[Any]:
        """The lower and upper ones as (members or 1, linear), or None twice."""
        bounds = [bound[:, self.linear] for bound in (self.lower, self.upper)]
        return (
            [pick(bound, members) for bound in bounds]
            if np.isfinite(bounds).any()
            else [None, None]
        )
