"""Figures of what follows a fit: filters, bootstraps, profiles and tests."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._types import NDArray
from ...basis import Filter
from ...document import label, p_value
from ...families.exponential import special
from ...inference.anova import Anova
from ...inference.bootstrap import Bootstrap
from ...inference.comparison import Comparison
from ...inference.derived import Derived
from ...inference.hypothesis import Test
from ...inference.limits import nearest_turn
from ...inference.profile import Profile
from ...inference.record import Record, as_figure
from ...inference.rescaling import Rescaling
from ...inference.validation import CrossValidation
from ...problem.arrays import choose
from ..frames import stacked
from ..members import by_member
from .canvas import (
    BLUE,
    GREY,
    INK,
    PLAIN,
    VERMILION,
    Canvas,
    band,
    chosen_members,
    colour,
    one_member,
    say,
    title_of,
)

_MOST_PANELS = 12
_CONSTANT = 1e-10  # a relative range that is too narrow to cut into bins


@as_figure.register
def plot_filter(
    found: Filter,
    *,
    ax: Any = None,
    members: Any = None,
    xlabel: Any = None,
    ylabel: Any = None,
    bands: bool = True,
) -> Any:
    members = chosen_members(found, members)
    value, low, high, runaway = (
        by_member(found, found.by_member(array))
        for array in (found.value, found.band[..., 0], found.band[..., 1], found.runaway)
    )
    canvas, names = Canvas(ax, len(members)), [title_of(found, m) for m in members]
    n_channels = value.shape[1]
    for i, (panel, m) in enumerate(zip(canvas.panels, members, strict=True)):
        panel.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        for c in range(n_channels):
            shade, lost = colour(canvas.is_overlay * i * n_channels + c), runaway[m, c]
            (line,) = panel.plot(found.time, np.where(lost, np.nan, value[m, c]), color=shade)
            if bands:
                band(panel, found.time, np.column_stack([low[m, c], high[m, c]]), shade)
            channel = f" channel {c}" if 1 < n_channels <= 8 else ""
            canvas.key(panel, line, (names[i] * canvas.is_overlay + channel).strip())
            for is_side, height, marker in [
                (value[m, c] < 0, 0.02, "v"),
                (value[m, c] >= 0, 0.98, "^"),
            ]:
                if len(times := found.time[lost & is_side]):
                    edge = {"transform": panel.get_xaxis_transform(), "color": shade, "ms": 4}
                    (marks,) = panel.plot(times, [height] * len(times), marker, **edge)
                    canvas.key(panel, marks, "no finite estimate")
    return canvas.finish(names, xlabel or "Lag", ylabel or f"{label(found.name)} filter")


def _parameters(names: Sequence[str], params: Any) -> list[int]:
    """The positions of the entries to show; a name stands for all its entries."""
    if params is None:
        return list(range(min(len(names), _MOST_PANELS)))
    groups: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        for key in {name, name.partition("[")[0]}:
            groups.setdefault(key, []).append(j)
    wanted = [params] if isinstance(params, str) else params
    return [j for name in wanted for j in choose("params", name, groups)]


def _histogram(
    canvas: Canvas, ax: Any, values: NDArray, marks: dict[str, NDArray], centre: float
) -> None:
    """`values`, with `marks` as bars above them. A few wild ones do not set the scale."""
    values = values[np.isfinite(values)]
    if not len(values):
        say(ax, "no replicates")
        return
    low, lower, upper, high = np.quantile(values, [0, 0.1, 0.9, 1])
    reach = 4 * (upper - lower) or np.inf
    is_shown = (lower - reach <= values) & (values <= upper + reach)
    bins = int(np.clip(np.sqrt(len(values)), 10, 40))
    is_spread = np.ptp(values[is_shown]) > _CONSTANT * np.abs(values[is_shown]).max()
    limits = None if is_spread else (low - 0.5 - abs(low) / 2, high + 0.5 + abs(high) / 2)
    bars = ax.hist(values[is_shown], bins, range=limits, color="#c8c8c8", histtype="stepfilled")
    top = bars[0].max()
    ax.vlines(centre, 0, top * (1.05 + 0.09 * len(marks)), color=INK, linewidth=1)
    left, right = ax.dataLim.intervalx
    for i, (name, ends) in enumerate(marks.items()):
        ends = np.clip(ends, 3 * left - 2 * right, 3 * right - 2 * left)
        (bar,) = ax.plot(ends, [top * (1.08 + 0.09 * i)] * 2, "|-", color=colour(i), linewidth=2)
        canvas.key(ax, bar, name)
    ax.set_ylim(0, top * (1.85 if marks else 1.1))
    if hidden := np.count_nonzero(~is_shown):
        ax.text(1, 0.3, f"{hidden} off\nscale", transform=ax.transAxes, ha="right", fontsize=7)


def _both_intervals(
    value: float, se: float, interval: NDArray, level: float, method: str
) -> dict[str, NDArray]:
    z = special().ndtri((1 + level) / 2)
    percent = f"{100 * level:g}%"
    return {
        f"{percent} {method}": interval,
        f"{percent} normal": value + z * se * np.array([-1, 1]),
    }


@as_figure.register
def plot_bootstrap(
    boot: Bootstrap,
    params: Any = None,
    *,
    ax: Any = None,
    members: Any = None,
    level: float = 0.95,
    method: str = "percentile",
) -> Any:
    fit, m, shown = boot.fit, one_member(boot, members), _parameters(boot.names, params)
    replicates, coef, se = (by_member(boot, a)[m] for a in (boot.coef, fit.coef, boot.stderr))
    intervals = by_member(boot, stacked(fit, boot.confint(level, method)))[m]
    periods = fit.problem.parameters.period[fit.problem.parameters.n_hidden :]
    canvas = Canvas(ax, len(shown)).apart()
    for panel, j in zip(canvas.panels, shown, strict=True):
        values = nearest_turn(replicates[:, j], coef[j], periods[j])
        marks = _both_intervals(coef[j], se[j], intervals[j], level, method)
        _histogram(canvas, panel, values, marks, coef[j])
    titles = [title_of(boot, m)] + [""] * (len(shown) - 1)
    return canvas.finish(titles, [label(boot.names[j]) for j in shown], "Replicates")


@as_figure.register
def plot_derived(
    derived: Derived, *, ax: Any = None, members: Any = None, level: float = 0.95
) -> Any:
    if derived.replicates is None:
        raise ValueError("plot: only what is derived from a bootstrap has a histogram")
    m = one_member(derived, members)
    value, se = (by_member(derived, a)[m].ravel() for a in (derived.value, derived.se))
    replicates = by_member(derived, derived.replicates)[m].reshape(-1, len(value))
    intervals = by_member(derived, derived.confint(level))[m].reshape(-1, 2)
    canvas = Canvas(ax, min(len(value), _MOST_PANELS)).apart()
    for j, panel in enumerate(canvas.panels):
        marks = _both_intervals(value[j], se[j], intervals[j], level, "percentile")
        _histogram(canvas, panel, replicates[:, j], marks, value[j])
    return canvas.finish([title_of(derived, m)] * len(canvas.panels), "Value", "Replicates")


@as_figure.register
def plot_profile(
    profile: Profile,
    params: Any = None,
    *,
    ax: Any = None,
    members: Any = None,
    level: float = 0.95,
) -> Any:
    m = one_member(profile, members)
    names = [profile.names[j] for j in _parameters(profile.names, params)]
    cutoff = by_member(profile, profile.cutoff(level))[m]
    canvas = Canvas(ax, len(names)).apart()
    for panel, name in zip(canvas.panels, names, strict=True):
        x, y = (by_member(profile, a[name])[m] for a in (profile.values, profile.statistic))
        panel.plot(x, y, ".-", color=BLUE, markersize=3)
        line = panel.axhline(cutoff, color=VERMILION, linewidth=1, linestyle="--")
        canvas.key(panel, line, f"{100 * level:g}% limit")
        if np.isfinite(cutoff):
            panel.set_ylim(-0.05 * cutoff, 2.2 * cutoff)
    titles = [title_of(profile, m)] + [""] * (len(names) - 1)
    return canvas.finish(titles, list(map(label, names)), "Rise in deviance")


@as_figure.register
def plot_rescaling(
    test: Rescaling, *, ax: Any = None, members: Any = None, level: float = 0.95, name: str = ""
) -> Any:
    """To compare models, draw each on the same axes with its `name`."""
    members = chosen_members(test, members)
    uniforms, n, width, pvalue = (
        by_member(test, a) for a in (test.uniforms, test.n, test.band(level), test.pvalue)
    )
    canvas = Canvas(ax, len(members), aspect=1.0)
    names = [f"{title_of(test, m)}  KS p {_equals(pvalue[m])}".strip() for m in members]
    for i, (panel, m) in enumerate(zip(canvas.panels, members, strict=True)):
        ends, count = np.array([0.0, 1.0]), int(n[m])
        panel.plot(ends, ends, color=GREY, linewidth=0.8)
        panel.fill_between(ends, ends - width[m], ends + width[m], color=GREY, alpha=0.3, lw=0)
        earlier = [line for line in panel.lines if line.get_gid() == "ks"]
        text = f"{name} {names[i]}" if name or canvas.is_overlay else ""
        model = (np.arange(count) + 0.5) / max(count, 1)
        (line,) = panel.plot(model, uniforms[m, :count], color=colour(len(earlier)), gid="ks")
        line.set_label(text)
        for each in [*earlier, line]:
            canvas.key(panel, each, each.get_label())
        panel.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return canvas.finish(
        [""] * len(names) if name else names, "Uniform quantile", "Rescaled interval"
    )


def _equals(pvalue: float) -> str:
    text = p_value(pvalue)
    return text.replace("<", "< ") if text.startswith("<") else f"= {text}"


@as_figure.register
def plot_test(test: Test, *, ax: Any = None, members: Any = None) -> Any:
    """One member's statistic against its simulated null, or else a histogram of the p-values."""
    if test.null is None or (members is None and test.batch):
        canvas, pvalues = Canvas(ax, 1), np.ravel(test.pvalue)
        pvalues = pvalues[~np.isnan(pvalues)]
        canvas.axes.hist(pvalues, 20, range=(0, 1), color=BLUE)
        line = canvas.axes.axhline(len(pvalues) / 20, color=VERMILION, linestyle="--")
        canvas.key(canvas.axes, line, "if every null were true")
        return canvas.finish([""], "p-value", "Members")
    members = chosen_members(test, members)
    null, statistic, pvalue = (by_member(test, a) for a in (test.null, test.statistic, test.pvalue))
    canvas = Canvas(ax, len(members)).apart()
    for panel, m in zip(canvas.panels, members, strict=True):
        _histogram(canvas, panel, null[m], {}, statistic[m])
    names = [f"{title_of(test, m)}  p {_equals(pvalue[m])}".strip() for m in members]
    return canvas.finish(names, "Statistic", "Null replicates")


@as_figure.register
def plot_anova(anova: Anova, *, ax: Any = None) -> Any:
    rows = dict(zip(anova.terms, np.moveaxis(anova.deviance, -1, 0), strict=True))
    return _plot_rows(anova, rows, "Drop in deviance", ax)


@as_figure.register
def plot_comparison(comparison: Comparison, *, ax: Any = None) -> Any:
    least = np.fmin.reduce(list(comparison.aic.values()))
    rows = {name: aic - least for name, aic in comparison.aic.items()}
    return _plot_rows(comparison, rows, "AIC above the best", ax)


@as_figure.register
def plot_validation(held_out: CrossValidation, *, ax: Any = None) -> Any:
    return _plot_rows(held_out, {"": held_out.r2}, "Held-out deviance explained", ax)


def _plot_rows(result: Record, rows: dict[str, NDArray], xlabel: str, ax: Any) -> Any:
    """A row of dots, one a member, for each term or model."""
    canvas = Canvas(ax, 1, aspect=float(np.clip(len(rows) / 8, 0.4, 1.2)))
    count = math.prod(result.batch)
    jitter = np.linspace(-0.25, 0.25, count) if count > 1 else 0.0
    for row, values in enumerate(rows.values()):
        opacity = float(np.clip(30 / count, 0.15, 1))
        canvas.panels[0].scatter(np.ravel(values), row + jitter, 14, BLUE, alpha=opacity, lw=0)
    canvas.panels[0].set_yticks(range(len(rows)), map(label, rows), **PLAIN)
    canvas.panels[0].set_ylim(len(rows) - 0.5, -0.5)
    canvas.panels[0].axvline(0, color=GREY, linewidth=0.8, zorder=0)
    return canvas.finish([""], xlabel)
