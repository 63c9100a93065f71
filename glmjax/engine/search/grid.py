"""Starts from one set of candidates, scored against all the members that share it."""

from typing import Any, NamedTuple

import numpy as np

from ..._types import NDArray
from ...problem.arrays import pad, pick
from ..edge import can_cross_edge
from ..records import join
from ..starts import filled
from ..strategy import breadth, power_of_two, widened
from .candidates import GRAIN, spread_points
from .choosing import Choice, Grid, choose
from .picture import Picture, ScoredRows
from .polish import Starts
from .scoring import basis_of
from .survey import Survey

_MOST_CACHED = 16
_MOST_PICKS = (1, 6, 6, 10, 16)  # by the number of parameters searched


class _Picks(NamedTuple):
    member: NDArray
    candidate: NDArray
    linear: NDArray


def grid_starts(survey: Survey, members: NDArray, reach: NDArray | None = None) -> Starts:
    """A few distinct starts for each member, the likeliest first.

    `reach` asks for those whose loss is at most that much over the member's best.
    """
    found, cache = [], survey.curve.cache if survey.curve.is_shared else {}
    is_rough = any(map(survey.is_change_point, survey.searched))  # like a random walk, for a step
    n_picks = _MOST_PICKS[-1 if is_rough else min(len(survey.searched), len(_MOST_PICKS) - 1)]
    for alike, key in survey.alike(members):
        rows, picture = survey.data(alike)
        if (laid := cache.get(key)) is None:
            laid = _lay_grid(survey, alike[:1], rows)
            if len(cache) < _MOST_CACHED:
                cache[key] = laid
        thetas, grid = laid
        picks = _promising(survey, alike, grid, picture, n_picks, reach)
        theta = thetas[picks.candidate]
        theta[:, survey.linear] = picks.linear
        flat = theta.copy()
        if can_cross_edge(survey.problem):
            flat[:, survey.linear] = _flattened(
                grid.basis, picks.candidate, picture.level[picks.member]
            )
            theta += 0.02 * (flat - theta)
        shapes = survey.shapes[alike[picks.member]]
        found.append(
            Starts(alike[picks.member], np.hstack([shapes, theta]), np.hstack([shapes, flat]))
        )
    return join(found)


def _lay_grid(survey: Survey, member: NDArray, rows: ScoredRows) -> tuple[NDArray, Grid]:
    axes = survey.axes(member[0])
    points, neighbours = spread_points(
        tuple(a.resolution for a in axes), tuple(a.is_periodic for a in axes)
    )
    thetas = np.tile(pick(survey.given, member), (len(points), 1))
    for k, axis, u in zip(survey.searched, axes, points.T, strict=True):
        thetas[:, survey.groups[k]] = filled(thetas[:, survey.groups[k]], axis(u)[:, None])
    thetas[:, survey.linear] = 0.0
    basis = np.asarray(
        basis_of(
            survey.curve.function, tuple(survey.linear.tolist()), thetas, rows.inputs, rows.scored
        )
    )
    depth = points[:, np.argmin([a.resolution for a in axes])] if len(axes) == 2 else None
    return thetas, Grid(basis, neighbours, depth)


def _promising(
    survey: Survey, members: NDArray, grid: Grid, picture: Picture, n_picks: int, reach: Any
) -> _Picks:
    n_columns, n_candidates, n_rows = grid.basis.shape
    block = room = 1
    if survey.curve.is_shared or len(members) > 4:  # a block's scores stay in the cache
        block = power_of_two(min(2**17 // (n_candidates * max(n_columns - 1, 2) ** 2), 64))
        room = max(block, power_of_two(2**16 // n_rows))
        room = widened(room, survey.problem.n_members, breadth())
        block = min(breadth() * block, room)
    margin = np.tile([1.0, 3.0], (len(members), 1))
    if reach is not None:
        margin[:, 1] = reach[members]
    elif not survey.problem.has_unit_dispersion:
        margin[:] = 1.0 + 4 / max(n_rows - survey.given.shape[1], 1), 0.0
    choice, found = Choice(bool(grid.basis[0].any()), n_picks, block), []
    limits = survey.linear_bounds(members)
    for first in range(0, len(members), room):
        part, count = slice(first, first + room), min(room, len(members) - first)
        own = [pad(array[part], room) for array in (margin, picture.response)]
        weight, *bounds = (
            array if array is None or len(array) == 1 else pad(array[part], room)
            for array in (picture.weight, *limits)
        )
        picks = choose(choice, grid, (own[0], weight, own[1], bounds), np.array(-(-count // block)))
        found.append(np.asarray(picks)[:count])
    table = np.concatenate(found)
    member, place = np.nonzero(table[..., 0] >= 0)
    picks = table[member, place]
    return _Picks(member, picks[:, 0].astype(int), picks[:, 1:])


def _flattened(basis: NDArray, candidate: NDArray, level: NDArray) -> NDArray:
    """The linear parameters that bring each candidate's curve closest to a constant `level`."""
    distinct, place = np.unique(candidate, return_inverse=True)
    constant, columns = basis[0, distinct], basis[1:, distinct].swapaxes(0, 1)
    gram = columns @ columns.swapaxes(1, 2) * (1 + 1e-9 * np.eye(columns.shape[1]))
    targets = columns @ np.stack([np.ones_like(constant), constant], axis=-1)
    solved = np.linalg.solve(gram + 1e-300 * np.eye(columns.shape[1]), targets)[place]
    return solved[..., 0] * level[:, None] - solved[..., 1]


def cells_between(survey: Survey, first: NDArray, second: NDArray) -> NDArray:
    """How far apart points lie on the grid; infinitely far unless the members share one."""
    dimension, cells = len(survey.searched), np.zeros(np.broadcast(first, second).shape[:-1])
    if dimension >= len(GRAIN) or len(survey.given) > 1 or not survey.curve.is_shared:
        return cells + np.inf
    for k, axis in zip(survey.searched, survey.axes(0), strict=True):
        for entry in survey.groups[k] + survey.problem.n_shapes:
            cells = np.maximum(cells, axis.distance(first[..., entry], second[..., entry]))
    return cells * GRAIN[dimension]
