"""Coefficients with their intervals, and checks of the residuals."""

from typing import Any

import numpy as np

from ..._types import NDArray
from ...document import label
from ...families.exponential import special
from ...inference import diagnostics
from ...inference.base import BaseFit
from ...inference.intervals import confint
from ...inference.prediction import predict
from ..frames import stacked
from ..inputs import members_of
from .canvas import BLUE, GREY, INK, PLAIN, VERMILION, Canvas, colour, title_of, titles
from .series import grouped

_MOST_NAMES = 30  # more labels than this overlap
_MANY_DOTS = 2000  # more are drawn small, and as pixels to keep a PDF light


def plot_coefficients(
    fit: BaseFit, ax: Any, members: NDArray, level: float | None, xlabel: Any, ylabel: Any
) -> Any:
    part, size = members_of(fit, members), len(fit.names)
    runs_away = stacked(part, part.runaway).reshape(-1, size)
    coef = np.where(runs_away, np.nan, part.coef.reshape(-1, size))
    limits = stacked(part, confint(part, level)).reshape(-1, size, 2) if level else None
    canvas = Canvas(ax, len(members), aspect=float(np.clip(size / 16, 0.6, 1.3)))
    names = titles(fit, members)
    for i, panel in enumerate(canvas.panels):
        shade = colour(i) if canvas.is_overlay else BLUE
        rows = np.arange(size) + canvas.is_overlay * 0.6 * (i / len(members) - 0.5)
        panel.axvline(0, color=GREY, linewidth=0.8, zorder=0)
        if limits is not None:
            ends = np.where(np.isfinite(limits[i]) & ~runs_away[i, :, None], limits[i], np.nan)
            panel.hlines(rows, *ends.T, color=shade, linewidth=1.2)
        (dots,) = panel.plot(coef[i], rows, "o", color=shade, markersize=3.5)
        canvas.key(panel, dots, names[i] * canvas.is_overlay)
        for row in rows[runs_away[i]]:
            panel.text(0, row, " runs away", color=VERMILION, fontsize=7, va="center")
        step = -(-size // _MOST_NAMES)
        panel.set_yticks(range(0, size, step), map(label, fit.names[::step]), **PLAIN)
        panel.set_ylim(size - 0.4, -0.6)
    return canvas.finish(names, xlabel or "Estimate", ylabel)


def plot_residuals(
    fit: BaseFit, ax: Any, members: NDArray, level: float | None, xlabel: Any, ylabel: Any
) -> Any:
    """Quantile residuals are normal under the model, even for counts; not every family has them."""
    one, family = members_of(fit, members[0]), fit.problem.family
    has_quantiles = family.has_likelihood and family.has_expected_information
    kind = "quantile" if has_quantiles else "deviance"
    residuals = diagnostics.residuals(one, kind)
    if not has_quantiles:
        residuals = residuals / np.sqrt(one.dispersion)
    fitted = predict(one)
    if family.is_categorical:
        fitted = fitted @ np.arange(fitted.shape[1])
    rows = np.flatnonzero(np.isfinite(residuals) & np.isfinite(fitted))
    if not len(rows):
        raise ValueError(f"members: there are no residuals; the status is {one.status}")
    residuals, fitted = residuals[rows], fitted[rows]
    normal = special().ndtri((np.arange(len(rows)) + 0.5) / len(rows))

    canvas = Canvas(ax, 4, columns=2).apart()
    by_fit, by_rank, spread, by_row = canvas.panels
    dots = {"color": INK, "linewidths": 0, "rasterized": len(rows) > _MANY_DOTS}
    dots |= {
        "s": 10 if len(rows) < _MANY_DOTS else 2,
        "alpha": float(np.clip(100 / len(rows), 0.3, 0.9)),
    }
    for panel, x, y, expected in [
        (by_fit, fitted, residuals, 0.0),
        (spread, fitted, np.abs(residuals), np.sqrt(2 / np.pi)),
        (by_row, rows, residuals, 0.0),
    ]:
        panel.scatter(x, y, **dots)
        panel.axhline(expected, color=GREY, linewidth=0.8, zorder=0)
        bins = int(np.clip(len(rows) // 15, 2, 20))
        panel.plot(*grouped(x, y, np.ones(len(x)), bins, bins)[:2], color=VERMILION)
    by_rank.scatter(normal, np.sort(residuals), **dots)
    by_rank.axline((0, 0), slope=1, color=VERMILION, linewidth=1)
    if canvas.is_own:
        by_fit.figure.suptitle(title_of(fit, members[0]), fontsize=10, **PLAIN)
    name, mean = ylabel or f"{kind.capitalize()} residual", xlabel or "Fitted mean"
    return canvas.finish(
        ["Trend", "Distribution", "Spread", "Drift"],
        [mean, "Normal quantile", mean, "Row"],
        [name, name, f"|{name}|", name],
    )
