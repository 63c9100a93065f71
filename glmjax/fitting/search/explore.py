"""Further starts around each member's best, where one grid of candidates is not enough."""

import numpy as np

from ..._types import NDArray
from ...core.loop import Exit
from ...problem.arrays import pick
from ..records import join
from ..solver import Run, Solver
from .grid import INWARDS
from .polish import Starts, improve, is_crawling
from .projection import best_of_families
from .space import SearchSpace

_ROUNDS, _PATIENCE = 12, 3  # at most, and in a row with no gain
_OVERSHOOT = (-0.03, 1.1)  # of an axis's length, so that its very ends are drawn too
_FAR_SHARE, _FAR_DECADES = 0.3, 3  # of a size's draws lie up to so far from what its gate suggests
_SWAMPING = 1e3  # a nudge towards a point so many times further off would swamp a start
_APART = 0.15  # of an axis, or a cell if that is less: a candidate that is not the best over again
_FAMILIES, _FAMILY_SIZE = 12, 48  # the candidates of a family redraw the same few parameters


def explore(solver: Solver, space: SearchSpace, members: NDArray, best: Run) -> Run:
    """Redraw a few parameters at a time, until some rounds in a row have gained nothing.

    A round whose every start leads back to the best optimum ends it too.
    """
    if not space.redrawn:
        return best
    is_lost = (best.exit > Exit.STATIONARY) & ~is_crawling(solver.problem, members, best)
    is_lost &= not space.is_confined
    # A family has too few candidates to visit every cycle of a frequency in one round.
    most = _PATIENCE * (1 + space.has_waves)
    patience = np.where(space.is_wide | (best.exit == Exit.INVALID), most, is_lost)
    patience[solver.problem.is_silent[members]] = 0
    has_arrays = any(len(space.groups[k]) > 1 for k in space.redrawn)
    for number in range(_ROUNDS + most):
        if not (patience > 0).any():
            break
        rng, starts = np.random.default_rng(number), []
        draws = [_by_neighbours(rng, space)] + (_by_index(rng, space) if has_arrays else [])
        for alike, _ in space.alike(members[patience > 0]):
            theta = best.theta[np.searchsorted(members, alike)]
            starts.append(_redrawn(space, alike, theta, draws, np.random.default_rng(number)))
        best, has_gained, is_confirmed = improve(solver, members, best, join(starts))
        patience = np.where(has_gained, most, patience - 1)
        patience[is_confirmed & (not space.has_waves)] = 0
    return best


def _entries(space: SearchSpace) -> NDArray:
    return np.concatenate([space.groups[k] for k in space.redrawn])


def _shares(rng: np.random.Generator, n_entries: int) -> NDArray:
    return np.clip(rng.uniform(*_OVERSHOOT, (_FAMILIES, _FAMILY_SIZE, n_entries)), 0, 1)


def _by_neighbours(rng: np.random.Generator, space: SearchSpace) -> NDArray:
    """(families, candidates, entries): shares of their axes, NaN for what keeps its best value.

    Parameters that belong together, such as a peak's width and place, are usually adjacent.
    """
    size = len(_entries(space))
    count = rng.choice([1, 2, 2, 2, 3, size], (_FAMILIES, 1, 1))
    first = rng.integers(size, size=(_FAMILIES, 1, 1))
    return np.where((np.arange(size) - first) % size < count, _shares(rng, size), np.nan)


def _by_index(rng: np.random.Generator, space: SearchSpace) -> list[NDArray]:
    """The same, with a family for each level or peak: the entries that have that index."""
    sizes = [len(space.groups[k]) for k in space.redrawn]
    index = np.concatenate([np.arange(size) if size > 1 else [-1] for size in sizes])
    draws = []
    for first in range(0, max(sizes), _FAMILIES):
        own = (first + np.arange(_FAMILIES))[:, None, None] % max(sizes)
        shares = np.where(index == own, _shares(rng, len(index)), np.nan)
        if sum(size > 1 for size in sizes) > 1:  # some candidates move only a part of it
            shares[rng.random(shares.shape) < 1 / 3] = np.nan
        draws.append(shares)
    return draws


def _redrawn(
    space: SearchSpace,
    alike: NDArray,
    theta: NDArray,
    draws: list[NDArray],
    rng: np.random.Generator,
) -> Starts:
    """The best of each family, among candidates that are not the member's best over again."""
    split, entries, by_name = space.problem.n_auxiliary, _entries(space), space.axes(alike[0])
    axes = [by_name[k] for k in space.redrawn for _ in space.groups[k]]
    is_size = np.array([axis.resolution <= 2 and not axis.is_coupled for axis in axes])
    is_size &= not (space.is_confined or space.is_opaque)
    decades = rng.uniform(-_FAR_DECADES, _FAR_DECADES, size=np.array(draws[0].shape))
    far = 10 ** (
        decades * (rng.random(draws[0].shape) < _FAR_SHARE) * is_size * ~np.isnan(draws[0])
    )
    limits = [pick(bound, alike[:1])[0] for bound in (space.lower, space.upper)]
    (rows, working), bounds, found = space.data(alike), space.linear_bounds(alike), []
    for i, current in enumerate(np.nan_to_num(theta[:, split:])):
        own = np.array([i])
        data = [pick(working.weight, own), working.response[own], [pick(b, own) for b in bounds]]
        for shares in draws:
            u = dict(zip(entries, shares.reshape(-1, len(entries)).T, strict=True))
            thetas = space.candidates(alike[0], np.tile(current, (_FAMILIES * _FAMILY_SIZE, 1)), u)
            thetas = thetas.reshape(_FAMILIES, _FAMILY_SIZE, -1)
            if shares is draws[0]:
                thetas[..., entries] *= far
            thetas = np.clip(thetas, *limits)
            gaps = [
                axis.distance(thetas[..., j], current[j]) / min(_APART * axis.resolution, 1)
                for j, axis in zip(entries, axes, strict=True)
            ]
            is_new, linear = (np.array(gaps) > 1).any(0), tuple(space.linear.tolist())
            arguments = (thetas, is_new, rows.inputs, rows.scored, *data)
            found.append(best_of_families(space.curve.function, linear, *arguments))
    count = _FAMILIES * len(draws)
    start = np.repeat(theta, count, axis=0)
    feasible = start.copy()
    start[:, split:] = np.concatenate([np.asarray(thetas) for thetas in found])
    feasible[:, space.nonlinear + split] = start[:, space.nonlinear + split]
    is_usable = np.abs(feasible - start) < _SWAMPING * np.abs(start)
    start += np.where(is_usable | (start == 0), INWARDS * (feasible - start), 0.0)
    return Starts(np.repeat(alike, count), start, feasible)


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
                best, has_gained, _ = improve(solver, members, best, join(starts))
                active = members[has_gained]
    return best


def _moved(space: SearchSpace, k: int, entry: int, alike: NDArray, theta: NDArray) -> Starts:
    gaps = space.axes(alike[0])[k].knots
    reach = 2 ** np.arange(max(1, int(np.log2(len(gaps) / 16 + 1))))
    moves = np.concatenate([reach, -reach])
    places = np.interp(theta[:, entry], gaps, np.arange(len(gaps))).round().astype(int)
    theta = np.repeat(theta, len(moves), axis=0)
    theta[:, entry] = gaps[np.clip(places[:, None] + moves, 0, len(gaps) - 1)].ravel()
    return Starts(np.repeat(alike, len(moves)), theta, theta)
