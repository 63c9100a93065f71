"""`Fit.plot`: choose the figure that suits a fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._types import NDArray
from ...basis import Lags
from ...inference.base import BaseFit
from ...problem.arrays import choose
from ..inputs import read_inputs
from .canvas import chosen_members, one_member
from .checks import plot_coefficients, plot_residuals
from .curves import plot_curves
from .fields import plot_fields
from .results import plot_filter


def _plot_filter(
    fit: BaseFit,
    ax: Any,
    members: NDArray,
    level: float | None,
    xlabel: Any,
    ylabel: Any,
    *,
    block: str,
    lags: Lags | None = None,
) -> Any:
    lags = lags or Lags(0, fit.problem.parameters.layout.find("block", block).size - 1)
    found = lags.filter(fit, block, level or 0.95)
    return plot_filter(
        found, ax=ax, members=members, xlabel=xlabel, ylabel=ylabel, bands=bool(level)
    )


_KINDS: dict[str, Callable[..., Any]] = {
    "curve": plot_curves,
    "polar": partial(plot_curves, polar=True),
    "field": plot_fields,
    "filter": _plot_filter,
    "coefficients": plot_coefficients,
    "residuals": plot_residuals,
}


def _suitable_kind(fit: BaseFit, options: dict[str, Any]) -> str:
    if "block" in options or "x" in options:
        return "filter" if "block" in options else "curve"
    inputs = read_inputs(fit)
    if inputs is not None and inputs.is_line:
        return "curve"
    if fit.problem.predictor.is_linear:
        return "coefficients"
    is_field = inputs and len(inputs.levels) == 1 and not fit.problem.family.is_categorical
    return "field" if is_field else "residuals"


def plot_fit(
    fit: BaseFit, kind: str | None, ax: Any, members: Any, *labels: Any, **options: Any
) -> Any:
    if hasattr(kind, "fill_between"):
        raise ValueError("kind: pass the axes by name, as in plot(ax=ax)")
    kind = kind or _suitable_kind(fit, options)
    draw = choose("kind", kind, _KINDS)
    if kind == "residuals":
        members = [one_member(fit, members)]
    with np.errstate(all="ignore"):
        return draw(fit, ax, chosen_members(fit, members), *labels, **options)
