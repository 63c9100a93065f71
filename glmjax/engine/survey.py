"""Starts for the members of a chunk, from candidates scored on a reduced copy of their data."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..families import Categorical, Ordinal
from ..problem.arrays import pad, padded_size, pick
from ..problem.curve import Curve
from ..problem.pooling import Groups, nearby_rows
from ..problem.problem import Problem, Rows
from .candidates import GRAIN, Axis, Template, make_axis, spread_points
from .edge import can_cross_edge
from .roles import find_roles
from .scoring import Scores, basis_of, score_all
from .solver import join, power_of_two, take
from .starts import (
    constant_predictor,
    filled,
    initial_shapes,
    inner_mean,
    to_predictor,
    weighted_mean,
)
from .terms import Noise

_MOST_ROWS = 512
_MOST_CACHED = 16
_MOST_PICKS = (1, 6, 6, 10, 16)  # by the number of parameters searched


class Starts(NamedTuple):
    member: NDArray
    theta: NDArray
    level: NDArray  # the same with the curve flattened, which lies inside the domain


class Survey:
    """The parameters' parts and each member's quadratic picture of its data.

    Entries of `given` that are not NaN are held; the others are linear or `searched`.
    """

    def __init__(self, problem: Problem, given: NDArray) -> None:
        assert isinstance(problem.predictor, Curve)
        self.problem, self.curve, split = problem, problem.predictor, problem.n_shapes
        self.given, self.shapes = given[:, split:], initial_shapes(problem)
        self.groups = [index.ravel() for index in self.curve.layout.groups.values()]
        is_fixed = problem.parameters.is_fixed[:, split:].all(0)
        is_periodic = problem.parameters.period[split:] > 0
        held = tuple(bool((is_fixed[i] | is_periodic[i]).any()) for i in self.groups)
        self.is_linear = self.curve.function.linear_entries(held)
        is_open = ~self.is_linear & np.isnan(self.given).any(0)
        self.searched = [k for k, index in enumerate(self.groups) if is_open[index].any()]
        self.roles = find_roles(self.curve.function, problem.link.name == "identity")
        self._pictures: dict[int, Any] = {}

    def starts(self, members: NDArray) -> Starts:
        """A few distinct starts for each member, the likeliest first."""
        found, n_picks = [], _MOST_PICKS[min(len(self.searched), len(_MOST_PICKS) - 1)]
        if self.curve.function.change_points.any():  # a step's profile is as rough as a random walk
            n_picks = _MOST_PICKS[-1]
        for alike, key in self._alike(members):
            cache = self.curve.cache if self.curve.is_shared else {}
            if (candidates := cache.get(key)) is None:
                candidates = self._candidates(alike[0])
                if len(cache) < _MOST_CACHED:
                    cache[key] = candidates
            found.append(self.best(alike, *candidates, n_picks, is_choosy=True))
        return join(found)

    def _candidates(self, member: int) -> tuple[NDArray, tuple[NDArray, bool], Template]:
        axes = self.axes(member)
        template = spread_points(
            tuple(a.resolution for a in axes), tuple(a.is_periodic for a in axes)
        )
        thetas = np.tile(pick(self.given, np.array([member])), (len(template.points), 1))
        for k, axis, u in zip(self.searched, axes, template.points.T, strict=True):
            thetas[:, self.groups[k]] = filled(thetas[:, self.groups[k]], axis(u)[:, None])
        return thetas, self.basis(member, thetas), template

    def are_neighbours(self, members: NDArray, first: NDArray, second: NDArray) -> NDArray:
        """Whether two points of each member lie within about a cell of the grid of candidates."""
        are_near = np.full(
            len(members),
            len(self.searched) < len(GRAIN) and len(self.given) == 1 and self.curve.is_shared,
        )
        if are_near.any():
            for k, axis in zip(self.searched, self.axes(members[0]), strict=True):
                entries = self.groups[k] + self.problem.n_shapes
                cells = (
                    axis.distance(first[:, entries], second[:, entries]) * GRAIN[len(self.searched)]
                )
                are_near &= (cells < 1.5).all(1)
        return are_near

    def _alike(self, members: NDArray) -> Iterator[tuple[NDArray, Any]]:
        """Members that have the same candidates, with all that those depend on."""
        parameters, split, nonlinear = (
            self.problem.parameters,
            self.problem.n_shapes,
            ~self.is_linear,
        )
        parts = [self.given, parameters.lower[:, split:], parameters.upper[:, split:]]
        parts = [pick(part[:, nonlinear], members) for part in parts]
        if any(self.roles[k].y_power for k in self.searched):
            parts.append(self.y_size[members, None])
        if not self.curve.is_shared:
            parts.append(members[:, None])
        length = max(len(part) for part in parts)
        keys = np.hstack([np.broadcast_to(part, (length, part.shape[1])) for part in parts])
        same: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            same.setdefault(key.tobytes(), []).append(row)
        for key, rows in same.items():
            identity = (
                key,
                self.is_linear.tobytes(),
                parameters.period.tobytes(),
                self.problem.link.name,
            )
            yield members if length == 1 else members[rows], identity

    @cached_property
    def y_size(self) -> NDArray:
        """Rounded, so that members share candidates."""
        size = weighted_mean(np.abs(self.problem.rows.y), self.problem.rows.weight)
        return 8.0 ** np.round(np.log(np.where(size > 0, size, 1.0)) / np.log(8))

    def inputs_of(self, k: int, member: int) -> NDArray:
        """The values of x that the named parameter `k` meets."""
        table = self.curve.take(np.array([member])).table
        values = table[:, list(self.roles[k].columns) or slice(None)].ravel()
        return values[np.isfinite(values)]

    def axes(self, member: int) -> list[Axis]:
        parameters, split = self.problem.parameters.take(np.array([member])), self.problem.n_shapes
        is_centred = any(role.shift == "sub" and role.x_power == 1 for role in self.roles)
        axes = []
        for k in self.searched:
            entries = self.groups[k] + split
            axis = make_axis(
                self.roles[k],
                self.inputs_of(k, member),
                self.y_size[member] if self.roles[k].y_power else 1.0,
                (parameters.lower[0, entries].min(), parameters.upper[0, entries].max()),
                parameters.period[entries[0]],
                self.curve.function.change_points[self.groups[k][0]],
                is_centred,
            )
            axes.append(axis)
        return axes

    def _cells(self, member: int) -> Groups | None:
        """Rows merged with their neighbours, where there are too many to score."""
        if self.curve.n_rows <= _MOST_ROWS:
            return None
        if not self.curve.is_shared:
            return nearby_rows(self.curve.take(np.array([member])).table, _MOST_ROWS)
        if "cells" not in self.curve.cache:
            self.curve.cache["cells"] = nearby_rows(np.nan_to_num(self.curve.table), _MOST_ROWS)
        return self.curve.cache["cells"]

    def basis(self, member: int, thetas: NDArray) -> tuple[NDArray, bool]:
        """The candidates' columns on the scored rows, and whether the first is other than 0."""
        curve, cells = self.curve.take(np.array([member])), self._cells(member)
        rows: Any = slice(curve.n_rows)
        if cells is not None and curve.function.is_rowwise:
            curve, rows = curve.take_rows(cells.representatives), slice(_MOST_ROWS)
        elif cells is not None:
            rows = cells.representatives
        linear = tuple(np.flatnonzero(self.is_linear).tolist())
        inputs = [values[0] for values in curve.padded_inputs(1)]
        basis = np.asarray(basis_of(curve.function, linear, np.nan_to_num(thetas), inputs))
        basis = basis.reshape(*basis.shape[:2], curve.n_predictors, -1)[..., rows]
        basis = basis.reshape(*basis.shape[:2], -1)
        # A row that no candidate can evaluate is one that the members leave out.
        basis = np.where(np.isfinite(basis).all(1).any(0), basis, 0.0)
        return pad(basis, *basis.shape[:2], padded_size(basis.shape[2])), bool(basis[:, 0].any())

    def _picture(self, members: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Weights and responses on the link scale, and the level of a constant fit."""
        is_own = not self.curve.is_shared and self.curve.n_rows > _MOST_ROWS
        if is_own:
            return _working_data(
                self.problem.take(members), self._cells(members[0]), self.shapes[members]
            )
        if 0 not in self._pictures:
            self._pictures[0] = _working_data(self.problem, self._cells(0), self.shapes)
        return tuple(pick(array, members) for array in self._pictures[0])

    def best(
        self,
        members: NDArray,
        thetas: NDArray,
        basis: tuple[NDArray, bool],
        template: Template,
        n_picks: int,
        is_choosy: bool,
    ) -> Starts:
        """The local minima among the candidates; if `is_choosy`, those that could win."""
        problem, split = self.problem, self.problem.n_shapes
        (columns, has_constant), linear = basis, np.flatnonzero(self.is_linear)
        weight, response, level = self._picture(members)
        bounds = [
            pick(b, members)[:, linear + split]
            for b in (problem.parameters.lower, problem.parameters.upper)
        ]
        is_bounded = bool(np.isfinite(bounds).any())
        most = power_of_two(min(2**17 // (len(columns) * max(len(linear), 2) ** 2 // 4), 128))
        block = (
            most if is_choosy and self.curve.is_shared and (len(members) > 1 or most >= 32) else 1
        )
        spare = (
            0.0
            if problem.has_unit_dispersion
            else 4 / max(columns.shape[2] - len(self.is_linear), 1)
        )
        margin = np.array([1.1 + spare, 3.0 * problem.has_unit_dispersion if is_choosy else np.inf])

        def scored(part: slice) -> Scores:
            def padded(array: NDArray, width: int, is_own: bool = False) -> NDArray:
                return (
                    pad(array[part], block, width)
                    if is_own or len(array) > 1
                    else pad(array, 1, width)
                )

            data = padded(weight, columns.shape[2]), padded(response, columns.shape[2], True)
            limits = [padded(bound, len(linear)).T if is_bounded else None for bound in bounds]
            return score_all(has_constant, columns, template.neighbours, *data, limits, margin)

        parts = [
            slice(first, min(first + block, len(members)))
            for first in range(0, len(members), block)
        ]
        picks = _best_few(join([_gathered(scored(part), part) for part in parts]), n_picks)
        theta = np.hstack([self.shapes[members[picks.member]], thetas[picks.candidate]])
        theta[:, linear + split] = picks.linear
        flat = theta.copy()
        if can_cross_edge(problem):
            mean_level = pick(weighted_mean(level, weight), picks.member)
            flat[:, linear + split] = _flattened(columns, picks.candidate, mean_level)
            theta += 0.02 * (flat - theta)
        return Starts(members[picks.member], theta, flat)


class _Picks(NamedTuple):
    member: NDArray
    candidate: NDArray
    score: NDArray
    linear: NDArray


def _gathered(scores: Scores, part: slice) -> _Picks:
    is_kept = np.array(scores.is_worth_polishing)[:, : part.stop - part.start]
    is_kept[0] |= ~is_kept.any(0)  # a member with no finite candidate still gets its verdict
    candidate, member = np.divmod(np.flatnonzero(is_kept), is_kept.shape[1])
    linear = np.array([np.asarray(beta)[candidate, member] for beta in scores.linear])
    score = np.asarray(scores.score)[candidate, member]
    return _Picks(member + part.start, candidate, score, linear.reshape(-1, len(member)).T)


def _best_few(picks: _Picks, count: int) -> _Picks:
    """Each member's best, in order. Equal scores are taken for the same curve."""
    picks = take(picks, np.lexsort((picks.score, picks.member)))
    is_new = np.diff(picks.member, prepend=-1) > 0
    picks = take(picks, is_new | (np.diff(picks.score, prepend=0) > 1e-10 * picks.score))
    return take(
        picks, np.arange(len(picks.member)) - np.searchsorted(picks.member, picks.member) < count
    )


def _flattened(basis: NDArray, candidate: NDArray, level: NDArray) -> NDArray:
    """The linear parameters that bring each candidate's curve closest to a constant `level`."""
    distinct, place = np.unique(candidate, return_inverse=True)
    constant, columns = basis[distinct, 0], basis[distinct, 1:]
    gram = columns @ columns.swapaxes(1, 2) * (1 + 1e-9 * np.eye(columns.shape[1]))
    targets = columns @ np.stack([np.ones_like(constant), constant], axis=-1)
    solved = np.linalg.solve(gram + 1e-300 * np.eye(columns.shape[1]), targets)[place]
    return solved[..., 0] * level[:, None] - solved[..., 1]


def _working_data(problem: Problem, cells: Groups | None, shapes: NDArray) -> tuple[NDArray, ...]:
    family, (y, weight, offset, exposure) = problem.family, problem.rows
    if exposure is not None:
        y, weight = y / exposure, weight * exposure
    offset = np.zeros((1, y.shape[1])) if offset is None else offset
    if isinstance(family, Categorical) and not isinstance(family, Ordinal):
        columns = [2.0 * (y == k) - 2.0 * (y == 0) for k in range(1, family.n_classes)]
    else:
        columns = [y]
    if cells is not None:
        total = cells.total(weight)
        offset, *columns = [
            cells.total(c * weight) / np.maximum(total, 1e-300) for c in [offset, *columns]
        ]
        weight = total
    y, constant = np.hstack(columns), constant_predictor(problem)
    weight, offset = np.tile(weight, len(columns)), np.tile(offset, len(columns))
    level = np.repeat(constant, y.shape[1] // len(columns), axis=1) - offset
    if isinstance(family, Ordinal):
        centred = y - weighted_mean(y, weight)[:, None]
        y = 1.8 * centred / np.sqrt(weighted_mean(centred**2, weight) + 1e-9)[:, None]
    if family.is_categorical or (family.name == "gaussian" and problem.link.name == "identity"):
        return weight, y - offset, level
    mean = inner_mean(problem)[:, None]
    trust = 1.0 if family.has_expected_information else 0.9
    if family.reaches_edge:  # a row is believed once it should hold a few events
        events = weight * np.minimum(mean - family.mean_range[0], family.mean_range[1] - mean)
        trust = events / (events + 2)
    eta = to_predictor(problem, mean + trust * (y - mean))
    if not family.has_expected_information:
        return weight, eta - offset, level
    members, n_rows = max(padded_size(len(y)), 64), padded_size(y.shape[1])
    members = 1 << (members - 1).bit_length()
    arrays = [pad(np.broadcast_to(a, y.shape), members, n_rows) for a in (y, weight, eta)]
    information, step = (
        np.asarray(a)[: len(y), : y.shape[1]]
        for a in _scoring_step(Noise(family, problem.link), *arrays, pad(shapes, members))
    )
    return information, eta + step - offset, level


@partial(jax.jit, static_argnums=0)
def _scoring_step(
    noise: Noise, y: Array, weight: Array, eta: Array, shapes: Array
) -> tuple[Array, Array]:
    terms = jax.vmap(noise.terms)(Rows(y, weight), shapes, eta[:, None])
    information, score = terms.information[:, -1, -1], terms.score[:, -1]
    is_usable = (information > 0) & jnp.isfinite(information + score)
    return jnp.where(is_usable, information, 0.0), jnp.where(is_usable, -score / information, 0.0)
