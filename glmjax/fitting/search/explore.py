"""Further starts around each member's best, where one grid of candidates is not enough."""

import numpy as np

from ..._types import NDArray
from ...core.loop import Exit
from ...problem.arrays import pick
from ..records import join
from ..solver import Run, Solver
from .candidates import Axis, midpoints
from .grid import INWARDS
from .polish import Starts, improve, is_crawling
from .projection import best_of_families
from .space import SearchSpace

_ROUNDS, _PATIENCE = 12, 3  # at most, and in a row with no gain
_OVERSHOOT = (-0.03, 1.1)  # of an axis's length, so that its very ends are drawn too
_FAR_SHARE, _FAR_DECADES = 0.3, 3  # of a size's draws lie up to so far from what its units suggest
_APART = 0.15  # of an axis, or a cell if that is less: a candidate that is not the best over again
_FAMILIES, _FAMILY_SIZE = 12, 48  # the candidates of a family redraw the same few parameters


def explore(solver: Solver, space: SearchSpace, members: NDArray, best: Run) -> Run:
    """Redraw a few parameters at a time, until some rounds in a row have gained nothing."""
    if not space.searched:
        return best
    is_confined = space.is_confined
    is_lost = (
        (best.exit > Exit.STATIONARY)
        & ~is_crawling(solver.problem, members, best)
        & (not is_confined)
    )
    patience = np.where(space.is_wide | (best.exit == Exit.INVALID), _PATIENCE, is_lost)
    patience[solver.problem.is_silent[members]] = 0
    for number in range(_ROUNDS):
        if not (patience > 0).any():
            break
        starts = [
            _redrawn(space, alike, best.theta[np.searchsorted(members, alike)], number, is_confined)
            for alike, _ in space.alike(members[patience > 0])
        ]
        best, has_gained = improve(solver, members, best, join(starts))
        patience = np.where(has_gained, _PATIENCE, patience - 1)
    return best


def _draws(rng: np.random.Generator, axes: list[Axis], is_confined: bool) -> NDArray:
    """(families, candidates, axes), NaN where a family keeps the best value so far."""
    shape = (_FAMILIES, _FAMILY_SIZE)
    columns = [axis(np.clip(rng.uniform(*_OVERSHOOT, shape), 0, 1)) for axis in axes]
    for axis, values in zip(axes, columns, strict=True):
        if axis.resolution <= 2 and not is_confined:  # a size, and not a place
            decades = rng.uniform(-_FAR_DECADES, _FAR_DECADES, shape)
            values *= 10 ** (decades * (rng.random(shape) < _FAR_SHARE))
    # Parameters that belong together, such as a peak's width and place, are usually adjacent.
    count = rng.choice([1, 2, 2, 2, 3, len(axes)], (_FAMILIES, 1, 1))
    first = rng.integers(len(axes), size=(_FAMILIES, 1, 1))
    return np.where(
        (np.arange(len(axes)) - first) % len(axes) < count, np.stack(columns, -1), np.nan
    )


def _redrawn(
    space: SearchSpace, alike: NDArray, theta: NDArray, number: int, is_confined: bool
) -> Starts:
    """The best of each family, among candidates that are not the member's best over again."""
    split, axes = space.problem.n_auxiliary, space.axes(alike[0])
    entries = space.searched_entries
    axes = [axis for k, axis in zip(space.searched, axes, strict=True) for _ in space.groups[k]]
    draws = _draws(np.random.default_rng(number), axes, is_confined)
    draws = np.clip(
        draws, *[pick(bound, alike[:1])[0, entries] for bound in (space.lower, space.upper)]
    )
    (rows, working), bounds = space.data(alike), space.linear_bounds(alike)
    found = []
    for i, current in enumerate(np.nan_to_num(theta[:, split:])):
        own = np.array([i])
        gaps = [
            a.distance(draws[..., j], current[entries[j]]) / min(_APART * a.resolution, 1)
            for j, a in enumerate(axes)
        ]
        thetas = np.tile(current, (_FAMILIES, _FAMILY_SIZE, 1))
        thetas[..., entries] = np.where(np.isnan(draws), current[entries], draws)
        data = (
            pick(working.weight, own),
            working.response[own],
            [b if b is None else pick(b, own) for b in bounds],
        )
        is_new = (np.array(gaps) > 1).any(0)
        found.append(
            best_of_families(
                space.curve.function,
                tuple(space.linear.tolist()),
                thetas,
                is_new,
                rows.inputs,
                rows.scored,
                *data,
            )
        )
    start = np.repeat(theta, _FAMILIES, axis=0)
    feasible = start.copy()
    start[:, split:] = np.concatenate([np.asarray(thetas) for thetas in found])
    feasible[:, space.nonlinear + split] = start[:, space.nonlinear + split]
    return Starts(np.repeat(alike, _FAMILIES), start + INWARDS * (feasible - start), feasible)


def climb_change_points(solver: Solver, space: SearchSpace, members: NDArray, best: Run) -> Run:
    """Try each change point in the gaps of x around it, for as long as that gains."""
    for k in filter(space.is_change_point, space.searched):
        for entry in space.groups[k] + solver.problem.n_auxiliary:
            active = members[np.isfinite(best.loss)]
            for _ in range(3 * _ROUNDS):
                if not len(active):
                    break
                starts = [
                    _moved(space, k, entry, alike, best.theta[np.searchsorted(members, alike)])
                    for alike, _ in space.alike(active)
                ]
                best, has_gained = improve(solver, members, best, join(starts))
                active = members[has_gained]
    return best


def _moved(space: SearchSpace, k: int, entry: int, alike: NDArray, theta: NDArray) -> Starts:
    gaps = midpoints(space.inputs_of(k, alike[0]))
    reach = 2 ** np.arange(max(1, int(np.log2(len(gaps) / 16 + 1))))
    moves = np.concatenate([reach, -reach])
    places = np.interp(theta[:, entry], gaps, np.arange(len(gaps))).round().astype(int)
    theta = np.repeat(theta, len(moves), axis=0)
    theta[:, entry] = gaps[np.clip(places[:, None] + moves, 0, len(gaps) - 1)].ravel()
    return Starts(np.repeat(alike, len(moves)), theta, theta)
