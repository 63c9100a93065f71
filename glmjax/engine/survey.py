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
from .candidates import Axis, Template, make_axis, spread_points
from .edge import can_cross_edge
from .roles import find_roles
from .scoring import Ranking, basis_of, rank
from .solver import join, take
from .starts import constant_predictor, initial_shapes, inner_mean, to_predictor, weighted_mean
from .terms import Noise

_MOST_ROWS = 512
_EFFORT = {0: (1, 1), 1: (128, 4), 2: (512, 4), 3: (2048, 6)}  # candidates and picks, by dimension
_MOST_EFFORT = (4096, 10)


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
        count, n_picks = _EFFORT.get(len(self.searched), _MOST_EFFORT)
        found = []
        for alike, key in self._alike(members):
            cache = self.curve.cache if self.curve.is_shared else {}
            if key not in cache:
                if len(cache) > 16:
                    cache.clear()
                axes = self.axes(alike[0])
                template = spread_points(count, *[tuple(a[i] for a in axes) for i in (1, 2)])
                thetas = np.tile(pick(self.given, alike[:1]), (len(template.points), 1))
                for k, axis, u in zip(self.searched, axes, template.points.T, strict=True):
                    known = thetas[:, self.groups[k]]
                    thetas[:, self.groups[k]] = np.where(np.isnan(known), axis(u)[:, None], known)
                cache[key] = (thetas, self.basis(alike[0], thetas), template)
            found.append(self.best(alike, *cache[key], n_picks, is_choosy=True))
        return join(found)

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
        most = int(np.clip(2**18 // (len(columns) * max(len(linear), 1) ** 2), 1, 128))
        block = (
            most if is_choosy and self.curve.is_shared and (len(members) > 1 or most >= 32) else 1
        )
        rankings = []
        for first in range(0, len(members), block):
            part = slice(first, first + block)

            def padded(
                array: NDArray, width: int, is_own: bool = False, part: slice = part
            ) -> NDArray:
                return (
                    pad(array[part], block, width)
                    if is_own or len(array) > 1
                    else pad(array, 1, width)
                )

            n_rows = columns.shape[2]
            data = (
                padded(weight, n_rows),
                padded(response, n_rows, True),
                padded(level, n_rows, True),
            )
            limits = [padded(bound, len(linear)).T if is_bounded else None for bound in bounds]
            rankings.append(
                rank(n_picks, has_constant, columns, template.neighbours, *data, limits)
            )
        ranking = take(join([Ranking(*map(np.asarray, r)) for r in rankings]), slice(len(members)))

        is_kept = np.isfinite(ranking.score)
        if is_choosy:
            unit = 1.0
            if not problem.has_unit_dispersion:
                unit = (
                    2
                    * ranking.score[:, :1]
                    / max(min(problem.n_rows, _MOST_ROWS) - len(self.is_linear), 1)
                )
            is_kept &= ranking.promise <= 1.1 * ranking.score[:, :1] + 2 * unit
        is_kept[:, 0] = True
        member, which = np.nonzero(is_kept)
        theta = np.hstack([self.shapes[members[member]], thetas[ranking.index[member, which]]])
        flat = theta.copy()
        theta[:, linear + split] = ranking.linear[member, which]
        flat[:, linear + split] = ranking.level[member, which]
        if can_cross_edge(problem):
            theta += 0.02 * (flat - theta)
        return Starts(members[member], theta, flat)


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
