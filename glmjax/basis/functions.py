"""Bases of one variable. The arguments alone fix the columns, so new `x` gets the same ones.

A pynapple `Tsd` gives a `TsdFrame` with its times and epochs.
"""

from typing import Any

import numpy as np

from .._types import NDArray
from ..inputs.bins import timed_like
from ..problem.arrays import numeric

_TINY = 1e-300  # keeps the logarithm finite far below the bounds, where every cosine is zero


def bspline(
    x: Any, n: int, bounds: tuple[float, float], *, degree: int = 3, intercept: bool = False
) -> NDArray:
    """`n` B-splines with evenly spaced knots across `bounds`, as `(len(x), n)`.

    As in R's `bs`, the first spline of a set of `n + 1` is left out, since the whole set would be
    collinear with a GLM's intercept. `intercept=True` gives a whole set of `n`.
    Rows are NaN where `x` is NaN or outside `bounds`.
    """
    from scipy.interpolate import BSpline

    low, high = _bounds(bounds)
    size = _whole_set(n, degree, intercept)
    knots = np.pad(np.linspace(low, high, size - degree + 1), degree, mode="edge")
    columns = BSpline(knots, np.eye(size), degree, extrapolate=False)(_variable(x))
    return timed_like(x, columns[:, size - n :])


def cyclic(
    x: Any, n: int, period: float = 2 * np.pi, *, degree: int = 3, intercept: bool = False
) -> NDArray:
    """`n` B-splines evenly spaced round a circle. See `bspline` for `intercept`."""
    from scipy.interpolate import BSpline

    if not 0 < period < np.inf:
        raise ValueError(f"period: expected a positive number, got {period}")
    size = _whole_set(n, degree, intercept)
    knots = period * np.arange(-degree, size + degree + 1) / size
    wrapped = np.eye(size)[np.arange(size + degree) % size]
    return timed_like(x, BSpline(knots, wrapped, degree)(_variable(x) % period)[:, size - n :])


def raised_cosine(x: Any, n: int, bounds: tuple[float, float], *, stretch: float = 0.0) -> NDArray:
    """`n` raised cosines whose peaks run from one of `bounds` to the other, as `(len(x), n)`.

    Each reaches to its second neighbour's peak. With `stretch` above 0 they are evenly spaced in
    log(1 + stretch * u), where u runs from 0 to 1: narrow at first and wide later (Pillow et al.
    2008).
    """
    low, high = _bounds(bounds)
    require_whole("n", n, 2)
    if not 0 <= stretch < np.inf:
        raise ValueError(f"stretch: expected a number that is not negative, got {stretch}")
    place = (_variable(x) - low) / (high - low)
    if stretch:
        place = np.log(np.maximum(1 + stretch * place, _TINY)) / np.log1p(stretch)
    distance = place[:, None] * (n - 1) - np.arange(n)
    return timed_like(x, (1 + np.cos(np.pi * np.clip(distance / 2, -1, 1))) / 2)


def require_whole(argument: str, value: Any, least: float = -np.inf) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        limit = f" of at least {least}" if least > -np.inf else ""
        raise ValueError(f"{argument}: expected a whole number{limit}, got {value!r}")


def _whole_set(n: int, degree: int, intercept: bool) -> int:
    require_whole("degree", degree, 0)
    require_whole("n", n, max(degree + bool(intercept), 1))
    return n + (not intercept)


def _bounds(bounds: Any) -> tuple[float, float]:
    values = numeric(bounds, "bounds").astype(float)
    if values.shape != (2,) or not -np.inf < values[0] < values[1] < np.inf:
        raise ValueError(f"bounds: expected finite (low, high) with low < high, got {bounds!r}")
    return values[0], values[1]


def _variable(x: Any) -> NDArray:
    values = np.atleast_1d(numeric(x, "x")).astype(float)
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"x: expected one value for each observation, got shape {values.shape}")
    if np.isinf(values).any():
        raise ValueError(f"x: row {np.flatnonzero(np.isinf(values))[0]} is infinite")
    return values.ravel()
