"""What a curve plot shows of one member: its observations, fitted values and band."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._types import NDArray
from ...document import label
from ...inference.base import BaseFit
from ...inference.intervals import predict_interval
from ...inference.prediction import predict
from ...problem.arrays import numeric
from ..inputs import GRID, exposures, has_rates, rates, read_inputs


class Axis(NamedTuple):
    """The variable that curves are drawn along."""

    name: str
    seen: NDArray
    given: NDArray | None  # the user's own value for each row, in place of the model's input
    circle: NDArray | None
    is_log: bool

    @property
    def knee(self) -> float:
        """Where a log axis gives way to a short straight piece that reaches a dose of zero."""
        return 10.0 ** np.floor(np.log10(self.seen[self.seen > 0].min()))

    def grid(self, low: float, high: float) -> NDArray:
        if self.circle is not None:
            return self.circle
        if not self.is_log or high == 0:
            return np.linspace(low, high, GRID)
        if low > 0:
            return np.geomspace(low, high, GRID)
        straight = np.linspace(0, self.knee, 16, endpoint=False)
        return np.append(straight, np.geomspace(self.knee, high, GRID - len(straight)))


def read_axis(fit: BaseFit, x: Any, log_x: bool | None) -> Axis:
    if x is not None:
        given = numeric(x, "x").astype(float)
        if given.shape != (fit.problem.n_rows,):
            raise ValueError(f"x: expected one value for each of the {fit.problem.n_rows} rows")
        name = getattr(x, "name", None) or "x"
        axis = Axis(name, given[np.isfinite(given)], given, None, bool(log_x))
    elif (inputs := read_inputs(fit)) is None or not inputs.is_line:
        raise ValueError("x: the model is not of one variable; pass x=, a value for each row")
    else:
        seen = inputs.seen[:, 0]
        if log_x is None:
            log_x = "ic50" in fit.problem.parameters.layout.groups and 0 <= seen.min() < seen.max()
        axis = Axis(inputs.names[0], seen, None, None if log_x else inputs.circle(), log_x)
    if axis.is_log and ((axis.seen < 0).any() or not axis.seen.any()):
        raise ValueError("log_x: a log axis needs x that is positive or zero")
    return axis


class Series(NamedTuple):
    """One curve, and the observations that belong to it."""

    name: str
    x: NDArray
    y: NDArray
    weight: NDArray
    grid: NDArray
    curve: NDArray
    limits: NDArray | None


def grouped(x: NDArray, values: NDArray, weight: NDArray, most: int, bins: int) -> NDArray:
    """x, the mean and its standard error for each distinct x, or in bins of equal count."""
    distinct, group = np.unique(x, return_inverse=True)
    if len(distinct) > most:
        edges = np.quantile(x, np.linspace(0, 1, bins + 1)[1:-1])
        group = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    share, size = weight / np.bincount(group, weight)[group], np.bincount(group)
    centre, mean = np.bincount(group, share * x), np.bincount(group, share * values)
    variance = np.bincount(group, (share * (values - mean[group])) ** 2)
    return np.stack([centre, mean, np.sqrt(variance * size / np.where(size > 1, size - 1, np.nan))])


def series_of(fit: BaseFit, axis: Axis, level: float | None) -> Iterator[Series]:
    """Those of a single fit: one, or one for each level of `gj.vary` and each class."""
    level = None if fit.problem.family.is_categorical or fit.problem.is_silent[0] else level
    if axis.given is not None:
        yield from _on_rows(fit, axis.given, level)
        return
    inputs = read_inputs(fit)
    assert inputs is not None
    x = inputs.values[0, :, 0]
    if not has_rates(fit):
        yield from _on_rows(fit, x, level)
        return
    for number, name in enumerate(inputs.levels):
        rows = fit.problem.observations.used[0] & (np.atleast_2d(inputs.level_of_row)[0] == number)
        if rows.any():
            grid = axis.grid(x[rows].min(), x[rows].max())
            new = inputs.as_x(grid[:, None], name)
            limits = predict_interval(fit, new, level) if level else None
            name = "" if name is None else label(name)
            yield from _series(fit, name, x, rows, grid, predict(fit, new), limits)


def _series(
    fit: BaseFit,
    name: str,
    x: NDArray,
    rows: NDArray,
    grid: NDArray,
    curve: NDArray,
    limits: NDArray | None,
) -> Iterator[Series]:
    """One series, or one for each class."""
    y, weight = (values[0] for values in rates(fit))
    rows = rows & (weight > 0) & np.isfinite(x)
    x, y, weight = x[rows], y[rows], weight[rows]
    if not fit.problem.family.is_categorical:
        yield Series(name, x, y, weight, grid, curve, limits)
        return
    for k, probability in enumerate(curve.T):
        text = f"{name} class {label((fit.classes or ())[k])}".strip()
        yield Series(text, x, 1.0 * (y == k), weight, grid, probability, None)


def _on_rows(fit: BaseFit, x: NDArray, level: float | None) -> Iterator[Series]:
    """The fitted values themselves, averaged over rows with the same or nearly the same x."""
    weight = rates(fit)[1][0]
    rows = (weight > 0) & np.isfinite(x)
    if not rows.any():
        return

    def averaged(values: NDArray) -> NDArray:
        columns = (values.reshape(len(x), -1).T / exposures(fit))[:, rows]
        means = [grouped(x[rows], c, weight[rows], GRID, GRID // 2)[1] for c in columns]
        return np.stack(means, axis=1).reshape(-1, *values.shape[1:])

    grid = grouped(x[rows], x[rows], weight[rows], GRID, GRID // 2)[0]
    limits = averaged(predict_interval(fit, None, level)) if level else None
    yield from _series(fit, "", x, rows, grid, averaged(predict(fit)), limits)
