"""The search space: each parameter's part, and the data that candidates are scored on."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..._types import NDArray
from ...problem.arrays import pick
from ...problem.problem import Problem
from ..starts import initial_auxiliary, weighted_mean
from .candidates import Axis, make_axis
from .roles import find_roles
from .working import MOST_ROWS, ScoredRows, WorkingData, scored_rows, working_data


class SearchSpace:
    """Entries of `given` that are not NaN are held; the others are linear or `searched`.

    Entries are counted within the predictor's parameters, after the family's shapes.
    """

    def __init__(self, problem: Problem, given: NDArray) -> None:
        self.problem, self.curve, split = problem, problem.curve, problem.n_auxiliary
        self.given, self.auxiliary = given[:, split:], initial_auxiliary(problem)
        parameters = problem.parameters
        self.lower, self.upper = parameters.lower[:, split:], parameters.upper[:, split:]
        self.period = parameters.period[split:]
        self.groups = [index.ravel() for index in self.curve.layout.groups.values()]
        is_held = (self.lower == self.upper).all(0) | (self.period > 0)
        is_linear = self.curve.function.linear_entries(
            tuple(bool(is_held[i].any()) for i in self.groups)
        )
        self.linear, self.nonlinear = np.flatnonzero(is_linear), np.flatnonzero(~is_linear)
        is_open = ~is_linear & np.isnan(self.given).any(0)
        self.searched = [k for k, index in enumerate(self.groups) if is_open[index].any()]
        self.roles = find_roles(self.curve.function, problem.link.name == "identity")
        self._axes: tuple[int, list[Axis]] = (-1, [])  # the latest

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
        roles = [self.roles[k] for k in self.searched]
        n_waves = sum(r.radians > 0 and abs(r.x_power) == 1 and not r.shift for r in roles)
        return len(self.searched_entries) > (3 if self.is_confined else 2) or n_waves > 1

    def alike(self, members: NDArray) -> Iterator[tuple[NDArray, Any]]:
        """Members that have the same candidates, with all that those depend on."""
        parts = [
            pick(part[:, self.nonlinear], members) for part in (self.given, self.lower, self.upper)
        ]
        if any(self.roles[k].y_power for k in self.searched):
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
        """Rounded, so that members share candidates."""
        size = weighted_mean(np.abs(self.problem.rows.y), self.problem.rows.weight)
        return 8.0 ** np.round(np.log(np.where(size > 0, size, 1.0)) / np.log(8))

    def inputs_of(self, k: int, member: int) -> NDArray:
        """The values of x that the named parameter `k` meets."""
        table = self.curve.take(np.array([member])).table
        values = table[:, list(self.roles[k].columns) or slice(None)].ravel()
        return values[np.isfinite(values)]

    def is_change_point(self, k: int) -> bool:
        return (
            bool(self.curve.function.change_points[self.groups[k][0]])
            and self.roles[k].shift == "sub"
        )

    def axes(self, member: int) -> list[Axis]:
        """One for each parameter that is searched."""
        if self._axes[0] != member:
            self._axes = (member, self._make_axes(member))
        return self._axes[1]

    def _make_axes(self, member: int) -> list[Axis]:
        lower, upper = (pick(bound, np.array([member]))[0] for bound in (self.lower, self.upper))
        is_centred = any(role.shift == "sub" and role.x_power == 1 for role in self.roles)
        return [
            make_axis(
                self.roles[k],
                self.inputs_of(k, member),
                self._y_size[member] if self.roles[k].y_power else 1.0,
                (lower[self.groups[k]].min(), upper[self.groups[k]].max()),
                self.period[self.groups[k][0]],
                self.is_change_point(k),
                is_centred,
            )
            for k in self.searched
        ]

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
