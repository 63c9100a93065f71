"""Data, fitted curve and band along one variable: on a line, a log axis or a circle."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._types import NDArray
from ...problem.arrays import numeric
from ..document import label
from ..inputs import GRID, Inputs, exposures, has_rates, members_of, rates, read_inputs
from .canvas import BLUE, GREY, INK, Canvas, band, colour, say, title_of

if TYPE_CHECKING:
    from ...result import Fit

_MOST_POINTS = 120  # distinct inputs that are drawn one by one
_BINS = 25
_MOST_TRIALS = 400  # single observations that are drawn behind their means


class Series(NamedTuple):
    """One curve, and the observations that belong to it."""

    name: str
    x: NDArray
    y: NDArray
    weight: NDArray
    grid: NDArray
    curve: NDArray
    limits: NDArray | None


def titles(fit: "Fit", members: NDArray) -> list[str]:
    """Each member's name, with its status where that is cause for doubt."""
    status, converged = np.ravel(fit.status), np.ravel(fit.converged)
    return [
        title_of(fit, m) if converged[m] else f"{title_of(fit, m)} ({status[m]})".strip()
        for m in members
    ]


def response_label(fit: "Fit") -> str:
    family = fit.problem.family
    if family.takes_trials or family.is_categorical:
        return "Probability"
    if np.ndim(exposures(fit)):
        return "Rate"
    return "Count" if family.is_discrete else "Response"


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


def _log_threshold(x: NDArray) -> float:
    """Where a log axis gives way to a short straight piece that reaches a dose of zero."""
    if (x < 0).any() or not (x > 0).any():
        raise ValueError("log_x: a log axis needs x that is positive or zero")
    return 10.0 ** np.floor(np.log10(x[x > 0].min()))


def _grid(inputs: Inputs, log_x: bool) -> NDArray:
    x = inputs.seen[:, 0]
    if not log_x:
        return np.linspace(x.min(), x.max(), GRID)
    if x.min() > 0:
        return np.geomspace(x.min(), x.max(), GRID)
    start = _log_threshold(x)
    return np.append(
        np.linspace(0, start, 16, endpoint=False), np.geomspace(start, x.max(), GRID - 16)
    )


def _series(
    fit: "Fit", name: str, x: NDArray, rows: NDArray, grid: NDArray, curve: NDArray, limits: Any
) -> Iterator[Series]:
    """One series, or one for each class."""
    y, weight = (values[0] for values in rates(fit))
    rows = rows & (weight > 0) & np.isfinite(x)
    x, y, weight = x[rows], y[rows], weight[rows]
    if not fit.problem.family.is_categorical:
        yield Series(name, x, y, weight, grid, curve, limits)
        return
    for k, probability in enumerate(curve.T):
        yield Series(
            f"{name} class {k}".strip(), x, 1.0 * (y == k), weight, grid, probability, None
        )


def _on_grid(fit: "Fit", grid: NDArray, level: float | None) -> Iterator[Series]:
    inputs = read_inputs(fit)
    assert inputs is not None
    for number, name in enumerate(inputs.levels):
        x = inputs.as_x(grid[:, None], name)
        limits = fit.predict_interval(x, level) if level else None
        rows = np.atleast_2d(inputs.level_of_row)[0] == number
        name = "" if name is None else label(name)
        yield from _series(fit, name, inputs.values[0, :, 0], rows, grid, fit.predict(x), limits)


def _on_rows(fit: "Fit", x: NDArray, level: float | None) -> Iterator[Series]:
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
    limits = averaged(fit.predict_interval(None, level)) if level else None
    yield from _series(fit, "", x, rows, grid, averaged(fit.predict()), limits)


def _draw(ax: Any, series: Series, shade: str, is_alone: bool, is_binary: bool, turn: float) -> Any:
    """`turn` takes x to the units of the axis."""
    x, y, weight = series.x, series.y, series.weight
    if len(x):
        centre, mean, error = grouped(x, y, weight, _BINS if is_binary else _MOST_POINTS, _BINS)
        if (
            is_alone
            and not is_binary
            and len(centre) < len(x) <= _MOST_TRIALS
            and ax.name != "polar"
        ):
            ax.plot(x * turn, y, ".", color=GREY, markersize=3, alpha=0.6, markeredgewidth=0)
        ink = INK if is_alone else shade
        ax.errorbar(centre * turn, mean, error, fmt="o", color=ink, ms=3, elinewidth=0.8, zorder=3)
    (line,) = ax.plot(series.grid * turn, series.curve, color=shade, linewidth=1.6)
    if series.limits is not None:
        band(ax, series.grid * turn, series.limits, shade)
    return line


def _mark_angles(ax: Any, circle: NDArray) -> None:
    quarters = np.linspace(circle[0], circle[-1], 5)
    eighths = quarters / (np.pi / 4)
    if not np.allclose(eighths, np.round(eighths)):
        ax.set_xticks(quarters)
        return
    names = {0: "0", 1: "π/4", 2: "π/2", 3: "3π/4", 4: "π", 6: "3π/2", 8: "2π"}
    marks = [
        ("−" if k < 0 else "") + names.get(abs(k), f"{abs(k) / 4:g}π") for k in map(round, eighths)
    ]
    ax.set_xticks(quarters, marks)


def _mark_circle(ax: Any, period: float) -> None:
    from matplotlib.ticker import MaxNLocator

    degrees = np.degrees(period) if np.isclose(period, [np.pi, 2 * np.pi]).any() else period
    unit = "°" if np.isclose(degrees, [180, 360]).any() else ""
    ax.set_xticks(np.arange(4) * np.pi / 2, [f"{degrees * k / 4:.4g}{unit}" for k in range(4)])
    ax.set_ylim(bottom=min(ax.dataLim.y0, 0))
    ax.yaxis.set_major_locator(MaxNLocator(3, prune="lower"))
    ax.tick_params(axis="x", pad=0)
    ax.grid(linewidth=0.5, alpha=0.6)
    ax.spines["polar"].set_color(GREY)


def plot_curves(
    fit: "Fit",
    ax: Any,
    members: NDArray,
    level: float | None,
    xlabel: Any,
    ylabel: Any,
    *,
    x: Any = None,
    log_x: bool | None = None,
    period: float | None = None,
    polar: bool = False,
) -> Any:
    inputs, circle = read_inputs(members_of(fit, members)), None
    if x is not None:
        name, x = getattr(x, "name", None) or "x", numeric(x, "x").astype(float)
        if x.shape != (fit.problem.n_rows,):
            raise ValueError(f"x: expected one value for each of the {fit.problem.n_rows} rows")
    elif inputs is None or not inputs.is_line:
        raise ValueError("x: the model is not of one variable; pass x=, a value for each row")
    else:
        name = inputs.names[0]
        if log_x is None:
            log_x = "ic50" in fit.problem.parameters.layout.groups and inputs.seen.min() >= 0
        circle = None if log_x else inputs.circle()
        grid = _grid(inputs, log_x) if circle is None else circle
    period = period or (None if circle is None else circle[-1] - circle[0])
    if polar and not period:
        raise ValueError("period: the model is not periodic in x; pass period=")
    on_rows = x is not None or not has_rates(fit)
    level = None if fit.problem.family.is_categorical else level

    canvas = Canvas(ax, len(members), polar=polar)
    names, drawn = titles(fit, members), 0
    for panel, member, title in zip(canvas.panels, members, names, strict=True):
        one = members_of(fit, member)
        if not np.isfinite(one.solution.theta).all():
            say(panel, "" if canvas.is_overlay else "no fit")
            continue
        along = x if x is not None else read_inputs(one).values[0, :, 0]  # type: ignore[union-attr]
        found = list(_on_rows(one, along, level) if on_rows else _on_grid(one, grid, level))
        is_alone = len(found) == 1 and not canvas.is_overlay
        drawn = drawn if canvas.is_overlay else 0
        for series in found:
            if circle is not None:
                series = series._replace(x=(series.x - circle[0]) % period + circle[0])
            is_binary = (
                np.isin(series.y, (0, 1)).all() and np.ptp(series.weight) == 0
                if len(series.y)
                else False
            )
            turn = 2 * np.pi / period if polar and period else 1.0
            line = _draw(
                panel, series, BLUE if is_alone else colour(drawn), is_alone, is_binary, turn
            )
            canvas.key(panel, line, f"{title if canvas.is_overlay else ''} {series.name}".strip())
            drawn += 1
        if log_x:
            _set_log_axis(panel, x[np.isfinite(x)] if x is not None else inputs.seen)  # type: ignore[union-attr]
        elif circle is not None and not polar:
            _mark_angles(panel, circle)
    if polar:
        for panel in canvas.panels:
            _mark_circle(panel, period)  # type: ignore[arg-type]
        return canvas.finish(names, xlabel, ylabel)
    return canvas.finish(names, xlabel or label(name), ylabel or response_label(fit))


def _set_log_axis(ax: Any, x: NDArray) -> None:
    threshold = _log_threshold(x)
    if x.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=threshold, linscale=0.6)
        ax.set_xlim(-threshold / 4, x.max() * 1.5)
