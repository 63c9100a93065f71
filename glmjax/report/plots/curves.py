"""Data, fitted curve and band along one variable: on a line, a log axis or a circle."""

from typing import Any

import numpy as np

from ..._types import NDArray
from ...document import label
from ...inference.base import BaseFit
from ..inputs import exposures, members_of
from .canvas import BLUE, GREY, INK, Canvas, band, colour, say, titles
from .series import Axis, Series, grouped, read_axis, series_of

_MOST_POINTS = 120  # distinct inputs that are drawn one by one
_MOST_BINS = 25
_MOST_TRIALS = 400  # single observations that are drawn behind their means


def plot_curves(
    fit: BaseFit,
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
    axis = read_axis(fit, fit.axes.kept().by_row("x", x), log_x)
    period = period or (0.0 if axis.circle is None else np.ptp(axis.circle))
    if polar and not period:
        raise ValueError("period: the model is not periodic in x; pass period=")
    canvas, names, drawn = Canvas(ax, len(members), polar=polar), titles(fit, members), 0
    for panel, member, title in zip(canvas.panels, members, names, strict=True):
        one = members_of(fit, member)
        found = list(series_of(one, axis, level)) if np.isfinite(one.solution.theta).all() else []
        if not found and not canvas.is_overlay:
            say(panel, "no fit")
        drawn = drawn if canvas.is_overlay else 0
        for series in found:
            if polar:
                series = _turned(series, period)
            elif axis.circle is not None:
                series = series._replace(x=(series.x - axis.circle[0]) % period + axis.circle[0])
            line = _draw(panel, series, drawn if canvas.is_overlay or found[1:] else None)
            canvas.key(panel, line, f"{title * canvas.is_overlay} {series.name}".strip())
            drawn += 1
        if polar:
            _mark_circle(panel, period)
        elif axis.is_log:
            _mark_decades(panel, axis)
        elif axis.circle is not None:
            _mark_angles(panel, axis.circle)
    if polar:
        return canvas.finish(names, xlabel, ylabel)
    return canvas.finish(names, xlabel or label(axis.name), ylabel or _response_label(fit))


def _response_label(fit: BaseFit) -> str:
    family = fit.problem.family
    if family.takes_trials or family.is_categorical:
        return "Probability"
    if np.ndim(exposures(fit)):
        return "Rate"
    return "Count" if family.is_discrete else "Response"


def _turned(series: Series, period: float) -> Series:
    """In radians, with the curve closed."""
    closed = np.append(np.arange(len(series.grid)), 0)
    grid = np.append(series.grid, max(series.grid[0] + period, series.grid[-1]))
    return series._replace(
        x=series.x * 2 * np.pi / period,
        grid=grid * 2 * np.pi / period,
        curve=series.curve[closed],
        limits=None if series.limits is None else series.limits[closed],
    )


def _draw(ax: Any, series: Series, number: int | None) -> Any:
    """`number` picks the colour of one series among several."""
    x, y, weight = series.x, series.y, series.weight
    shade, ink = (BLUE, INK) if number is None else (colour(number), colour(number))
    is_binary = len(np.unique(y)) <= 2
    bins = int(np.clip(len(x) // 20, 5, _MOST_BINS))
    centre, mean, error = grouped(x, y, weight, _MOST_BINS if is_binary else _MOST_POINTS, bins)
    has_trials = len(centre) < len(x) <= _MOST_TRIALS and not is_binary
    if has_trials and number is None and ax.name != "polar":
        ax.plot(x, y, ".", color=GREY, markersize=4, alpha=0.6, markeredgewidth=0)
    ax.errorbar(centre, mean, error, fmt="o", color=ink, ms=3, elinewidth=0.8, zorder=3)
    (line,) = ax.plot(series.grid, series.curve, color=shade, linewidth=1.6)
    if series.limits is not None:
        band(ax, series.grid, series.limits, shade)
    return line


def _mark_decades(ax: Any, axis: Axis) -> None:
    if axis.seen.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=axis.knee, linscale=0.6)
        ax.set_xlim(-axis.knee / 4, axis.seen.max() * 1.5)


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
    if ax.lines:  # away from the peak
        angle, radius = ax.lines[-1].get_data()
        ax.set_rlabel_position(np.degrees(angle[np.argmax(radius)]) // 90 * 90 + 225)
    ax.tick_params(axis="x", pad=0)
    ax.grid(linewidth=0.5, alpha=0.6)
    ax.spines["polar"].set_color(GREY)
