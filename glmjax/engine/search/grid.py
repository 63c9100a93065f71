"""Starts from one set of candidates, scored against all the members that share it."""

from typing import Any, NamedTuple

import numpy as np

from ..._types import NDArray
from ...problem.arrays import pad, pick
from ..edge import can_cross_edge
from ..records import join
from ..starts import filled
from ..strategy import breadth, power_of_two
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


def grid_starts(survey: Survey, members: NDArray) -> Starts:
    """A few distinct starts for each member, the likeliest first."""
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
        picks = _promising(survey, alike, grid, picture, n_picks)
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
    survey: Survey, members: NDArray, grid: Grid, picture: Picture, n_picks: int
) -> _Picks:
    n_columns, n_candidates, n_rows = grid.basis.shape
    block = room = 1
    if survey.curve.is_shared or len(members) > 4:  # a block's scores stay in the cache
        block = breadth() * power_of_two(
            min(2**17 // (n_candidates * max(n_columns - 1, 2) ** 2), 64)
        )
        room = max(block, breadth() * power_of_two(2**16 // n_rows))
    margin = np.array(
        [1.0, 3.0]
        if survey.problem.has_unit_dispersion
        else [1.0 + 4 / max(n_rows - survey.given.shape[1], 1), 0.0]
    )
    choice, found = Choice(bool(grid.basis[0].any()), n_picks, block), []
    weight, bounds = picture.weight, survey.linear_bounds(members)
    for first in range(0, len(members), room):
        count = min(room, len(members) - first)

        def cut(array: Any, part: slice = slice(first, first + room)) -> Any:
            return array if array is None or len(array) == 1 else pad(array[part], room)

        response = pad(picture.response[first : first + room], room)
        arrays = (cut(weight), response, [*map(cut, bounds)])
        found.append(np.asarray(choose(choice, grid, arrays, margin, np.array(count)))[:count])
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


def are_neighbours(survey: Survey, first: NDArray, second: NDArray) -> NDArray:
    """Whether two points of each member lie within about a cell of the grid."""
    dimension = len(survey.searched)
    are_near = np.full(
        len(first), dimension < len(GRAIN) and len(survey.given) == 1 and survey.curve.is_shared
    )
    for k, axis in zip(survey.searched, survey.axes(0), strict=True) if are_near.any() else []:
        entries = survey.groups[k] + survey.problem.n_shapes
        are_near &= (
            axis.distance(first[:, entries], second[:, entries]) * GRAIN[dimension] < 1.5
        ).all(1)
    return are_near
