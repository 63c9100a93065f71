"""Starts from one set of candidates, scored against all the members that share it."""

from typing import NamedTuple

import numpy as np

from ..._types import NDArray
from ...problem.arrays import pad, pick, power_of_two
from ..records import join
from ..starts import can_cross_edge, filled
from ..strategy import breadth, widened
from .candidates import GRAIN, spread_points
from .choosing import Choice, Grid, choose
from .polish import Starts
from .projection import basis_of
from .space import SearchSpace
from .working import ScoredRows, WorkingData

SAME_CELL = 1.5  # cells of the grid, within which two points lead to the same optimum
INWARDS = 0.02  # of the way to a feasible point, so that a start is not on the domain's edge
_MARGIN = 3.0  # of the loss at unit dispersion: the error of taking it as quadratic
_MARGIN_DF = 4  # the same in squared errors, where the dispersion is estimated
_BLOCK_SCORES, _MOST_BLOCK, _CALL_ROWS = 2**17, 64, 2**16  # a block's values and members; a call's
_ARRAY_DIMENSIONS = 3  # that an array's entries count for, beside its first
_OPAQUE_THINNING = 8  # a function with a loop or a solver is dear, and gets so many times fewer
_MOST_DECADES = 50  # of a column's size, beyond which it is rescaled
_MOST_CACHED = 16
_MOST_PICKS = (1, 6, 6, 10, 16)  # by the number of parameters searched


class _Picks(NamedTuple):
    member: NDArray
    candidate: NDArray
    linear: NDArray


def grid_starts(space: SearchSpace, members: NDArray, reach: NDArray | None = None) -> Starts:
    """A few distinct starts for each member, the likeliest first.

    `reach` asks for those whose loss is at most that much over the member's best.
    """
    found, cache = [], space.curve.cache if space.curve.is_shared else {}
    is_rough = any(map(space.is_change_point, space.searched))  # like a random walk, for a step
    n_picks = _MOST_PICKS[-1 if is_rough else min(len(space.searched), len(_MOST_PICKS) - 1)]
    for alike, key in space.alike(members):
        rows, working = space.data(alike)
        if (laid := cache.get(key)) is None:
            laid = _lay_grid(space, alike[:1], rows)
            if len(cache) < _MOST_CACHED:
                cache[key] = laid
        thetas, units, grid = laid
        picks = _promising(space, alike, grid, working, n_picks, reach)
        theta = thetas[picks.candidate]
        theta[:, space.linear] = picks.linear
        flat = theta.copy()
        if can_cross_edge(space.problem):
            flat[:, space.linear] = _flattened(
                grid.basis, picks.candidate, working.level[picks.member]
            )
            theta += INWARDS * (flat - theta)
        for values in (theta, flat):
            values[:, space.linear] /= units[picks.candidate]
        auxiliary = space.auxiliary[alike[picks.member]]
        found.append(
            Starts(alike[picks.member], np.hstack([auxiliary, theta]), np.hstack([auxiliary, flat]))
        )
    return join(found)


def _lay_grid(
    space: SearchSpace, member: NDArray, rows: ScoredRows
) -> tuple[NDArray, NDArray, Grid]:
    """The candidates, the units of their linear parameters in the grid, and the grid."""
    axes = [space.axes(member[0])[k] for k in space.searched]
    resolutions, periodic = [a.resolution for a in axes], [a.is_periodic for a in axes]
    n_more = _ARRAY_DIMENSIONS * bool(set(space.searched) & set(space.arrays))
    thinning = _OPAQUE_THINNING if space.is_opaque else 1
    points, neighbours = spread_points(
        (*resolutions, *[1] * n_more), (*periodic, *[False] * n_more), thinning
    )
    given, rng = pick(space.given, member)[0], np.random.default_rng(0)
    u = {
        entry: rng.random(len(share)) if k in space.arrays else share  # levels start alike
        for k, share in zip(space.searched, points.T, strict=False)
        for entry in space.groups[k]
        if np.isnan(given[entry])
    }
    thetas = space.candidates(member[0], np.tile(filled(given, 1.0), (len(points), 1)), u)
    thetas[:, space.linear] = 0.0
    basis = np.asarray(
        basis_of(
            space.curve.function, tuple(space.linear.tolist()), thetas, rows.inputs, rows.scored
        )
    )
    depth = points[:, np.argmin([a.resolution for a in axes])] if points.shape[1] == 2 else None
    # A column such as exp(-rate x), for x in calendar years, is sound though its square is not.
    sizes = np.nan_to_num(np.abs(basis[1:]).max(2), nan=1.0, posinf=1.0)
    sizes[(np.abs(np.log10(sizes)) < _MOST_DECADES) | (sizes < np.finfo(float).tiny)] = 1.0
    if (sizes != 1).any():
        basis = np.concatenate([basis[:1], basis[1:] / sizes[:, :, None]])
    return thetas, sizes.T, Grid(basis, neighbours, depth)


def _promising(
    space: SearchSpace,
    members: NDArray,
    grid: Grid,
    working: WorkingData,
    n_picks: int,
    reach: NDArray | None,
) -> _Picks:
    n_columns, n_candidates, n_rows = grid.basis.shape
    block = room = 1
    if space.curve.is_shared or len(members) > 4:  # a block's scores stay in the cache
        block = power_of_two(
            min(_BLOCK_SCORES // (n_candidates * max(n_columns - 1, 2) ** 2), _MOST_BLOCK)
        )
        room = max(block, power_of_two(_CALL_ROWS // n_rows))
        room = widened(room, space.problem.n_members, breadth())
        block = min(breadth() * block, room)
    margin = np.tile([1.0, _MARGIN], (len(members), 1))
    if reach is not None:
        margin[:, 1] = reach[members]
    elif not space.problem.has_unit_dispersion:
        margin[:] = 1.0 + _MARGIN_DF / max(n_rows - space.given.shape[1], 1), 0.0
    choice, found = Choice(bool(grid.basis[0].any()), n_picks, block), []
    limits = space.linear_bounds(members)
    for first in range(0, len(members), room):
        part, count = slice(first, first + room), min(room, len(members) - first)
        own = [pad(array[part], room) for array in (margin, working.response)]
        weight, *bounds = (
            array if array is None or len(array) == 1 else pad(array[part], room)
            for array in (working.weight, *limits)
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


def cells_between(space: SearchSpace, first: NDArray, second: NDArray) -> NDArray:
    """How far apart points lie on the grid; infinitely far unless the members share one."""
    dimension, cells = len(space.searched), np.zeros(np.broadcast(first, second).shape[:-1])
    if dimension >= len(GRAIN) or len(space.given) > 1 or not space.curve.is_shared:
        return cells + np.inf
    axes = space.axes(0)
    if any(axis.is_coupled for axis in axes.values()) or space.arrays:
        return cells + np.inf
    for k, axis in axes.items():
        for entry in space.groups[k] + space.problem.n_auxiliary:
            cells = np.maximum(cells, axis.distance(first[..., entry], second[..., entry]))
    return cells * GRAIN[dimension]
