"""Starts from one set of candidates, scored against all the members that share it."""

from typing import NamedTuple

import numpy as np

from ..._types import NDArray
from ...problem.arrays import pad, pick
from ..edge import can_cross_edge
from ..records import join, take
from ..starts import filled
from ..strategy import breadth, power_of_two
from .candidates import GRAIN, spread_points
from .picture import Picture, ScoredRows
from .polish import Starts
from .scoring import Scores, basis_of, score_grid
from .survey import Survey

_MOST_CACHED = 16
_MOST_PICKS = (1, 6, 6, 10, 16)  # by the number of parameters searched


class _Grid(NamedTuple):
    thetas: NDArray
    neighbours: NDArray
    depth: NDArray | None  # in a plane of candidates, each one's place along the coarser axis
    basis: NDArray
    has_constant: bool  # a part of the curve that no linear parameter multiplies


class _Picks(NamedTuple):
    member: NDArray
    candidate: NDArray
    score: NDArray
    linear: NDArray


def grid_starts(survey: Survey, members: NDArray) -> Starts:
    """A few distinct starts for each member, the likeliest first."""
    found, cache = [], survey.curve.cache if survey.curve.is_shared else {}
    is_rough = any(map(survey.is_change_point, survey.searched))  # like a random walk, for a step
    n_picks = _MOST_PICKS[-1 if is_rough else min(len(survey.searched), len(_MOST_PICKS) - 1)]
    for alike, key in survey.alike(members):
        rows, picture = survey.data(alike)
        if (grid := cache.get(key)) is None:
            grid = _lay_grid(survey, alike[:1], rows)
            if len(cache) < _MOST_CACHED:
                cache[key] = grid
        picks = _promising(survey, alike, grid, picture, n_picks)
        theta = grid.thetas[picks.candidate]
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


def _lay_grid(survey: Survey, member: NDArray, rows: ScoredRows) -> _Grid:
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
    return _Grid(thetas, neighbours, depth, basis, bool(basis[0].any()))


def _promising(
    survey: Survey, members: NDArray, grid: _Grid, picture: Picture, n_picks: int
) -> _Picks:
    """The local minima among the candidates that could win, then the ends of any long valley."""
    n_columns, n_candidates, n_rows = grid.basis.shape
    block = power_of_two(min(2**19 // (n_candidates * max(n_columns - 1, 2) ** 2), 128))
    block = breadth() * block if survey.curve.is_shared or len(members) > 4 else 1
    margin = np.array(
        [1.0, 3.0]
        if survey.problem.has_unit_dispersion
        else [1.0 + 4 / max(n_rows - survey.given.shape[1], 1), 0.0]
    )
    bounds, minima, close = survey.linear_bounds(members), [], []
    for first in range(0, len(members), block):
        part = slice(first, min(first + block, len(members)))

        def cut(array: NDArray, part: slice = part) -> NDArray:
            return array if len(array) == 1 else pad(array[part], block)

        limits = [None if bound is None else cut(bound).T for bound in bounds]
        scores = score_grid(
            grid.has_constant,
            list(grid.basis),
            grid.neighbours,
            cut(picture.weight),
            pad(picture.response[part], block),
            limits,
            margin,
        )
        minima.append(_gathered(scores, scores.is_worth_polishing, part))
        if grid.depth is not None:
            close.append(_gathered(scores, scores.is_close, part))
    picks = _best_few(join(minima), n_picks)
    return picks if grid.depth is None else join([picks, *_valley_ends(join(close), grid.depth)])


def _valley_ends(close: _Picks, depth: NDArray) -> list[_Picks]:
    """Along a flat valley the true loss may have minima that the quadratic one lacks."""

    def firsts(*keys: NDArray) -> _Picks:
        order = np.lexsort((*keys, close.member))
        return take(close, order[np.diff(close.member[order], prepend=-1) > 0])

    middle = depth[firsts(close.score).candidate]
    ends = [firsts(close.score, sign * depth[close.candidate]) for sign in (1, -1)]
    return [take(end, np.abs(depth[end.candidate] - middle) > 0.15) for end in ends]


def _gathered(scores: Scores, mask: NDArray, part: slice) -> _Picks:
    is_kept = np.array(mask)[:, : part.stop - part.start]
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
