"""Candidates: points spread evenly over the axes of the parameters that enter nonlinearly."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._types import NDArray

GRAIN = (1, 48, 11)  # points for each unit of resolution, in a grid of so many dimensions
_MOST_POINTS = 8192
_SEQUENCE_POINTS = 4096  # in three dimensions or more; half as many for three plain ones
_PLAIN = 8  # the most resolution of such an axis


class Axis(NamedTuple):
    """A map from [0, 1] to one parameter's candidates, piecewise linear between `knots`."""

    knots: NDArray
    resolution: int  # how many points it needs, relative to a scale parameter
    is_periodic: bool = False
    is_stepped: bool = False  # only the knots themselves are candidates
    is_coupled: bool = False  # it moves with other parameters: see `axes.given_partners`

    def __call__(self, u: NDArray) -> NDArray:
        position = u * (len(self.knots) - 1)
        position = np.round(position) if self.is_stepped else position
        return np.interp(position, np.arange(len(self.knots)), self.knots)

    def distance(self, a: NDArray, b: NDArray) -> NDArray:
        """Between values, in units of `resolution` points."""
        if self.is_periodic:
            return self.resolution * np.abs(((a - b) / np.ptp(self.knots) + 0.5) % 1 - 0.5)
        places = np.linspace(0, self.resolution, len(self.knots))
        return np.abs(np.interp(a, self.knots, places) - np.interp(b, self.knots, places))


class Template(NamedTuple):
    """Points in the unit cube, and each one's nearest neighbours."""

    points: NDArray
    neighbours: NDArray


@lru_cache(maxsize=32)
def spread_points(
    resolutions: tuple[int, ...], periodic: tuple[bool, ...], thinning: int = 1
) -> Template:
    """A grid in one or two dimensions, a Kronecker sequence in more."""
    d = len(resolutions)
    count = _SEQUENCE_POINTS // (2 if d == 3 and max(resolutions) <= _PLAIN else 1)
    if d < len(GRAIN):
        count = GRAIN[d] ** d * int(np.prod(resolutions))
    count = max(min(count, _MOST_POINTS) // thinning, min(count, GRAIN[1]))
    sides = np.array(resolutions) * (count / np.prod(resolutions, dtype=float)) ** (1 / max(d, 1))
    if d <= 2:
        axes = [
            np.linspace(0, 1, round(n), endpoint=not p)
            for n, p in zip(sides, periodic, strict=True)
        ]
        points = (
            np.array(np.meshgrid(*axes, indexing="ij")).reshape(d, -1).T if d else np.zeros((1, 0))
        )
    else:
        points = _kronecker(count, d)
    return Template(
        points, _neighbours(points, sides, np.array(periodic, bool), 4 if d <= 2 else 8)
    )


# SciPy has these two in `qmc` and `KDTree`, but importing them would double a first call.
def _kronecker(count: int, d: int) -> NDArray:
    ratio = 2.0
    for _ in range(40):  # the d-dimensional golden ratio
        ratio = (1 + ratio) ** (1 / (d + 1))
    return (0.5 + np.outer(np.arange(count), ratio ** -np.arange(1.0, d + 1))) % 1


def _neighbours(points: NDArray, sides: NDArray, periodic: NDArray, count: int) -> NDArray:
    if len(points) <= count:
        return np.zeros((len(points), count), np.int32)
    angle, radius = 2 * np.pi * points[:, periodic], sides[periodic] / (2 * np.pi)
    places = np.hstack(
        [(points * sides)[:, ~periodic], radius * np.cos(angle), radius * np.sin(angle)]
    )
    nearest = []
    for block in np.array_split(places, -(-len(places) // 256)):
        distances = (places**2).sum(1) - 2 * block @ places.T
        closest = np.argpartition(distances, count, axis=1)[:, : count + 1]
        order = np.take_along_axis(distances, closest, 1).argsort(1)[:, 1:]
        nearest.append(np.take_along_axis(closest, order, 1))
    return np.concatenate(nearest).astype(np.int32)
