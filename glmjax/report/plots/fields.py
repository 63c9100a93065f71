"""A field in the plane, over the path and the spikes."""

from typing import Any

import numpy as np

from ..._types import NDArray
from ...document import label, number
from ...inference.base import BaseFit
from ...inference.prediction import predict
from ..inputs import members_of, rates, read_inputs
from .canvas import BLUE, VERMILION, Canvas, say, titles

_SIDE = 64
_CONTOURS = np.array([0.25, 0.5, 0.75])  # of the way from the lowest to the highest fitted value
_PATH_STEP = 0.05  # of the arena: rows that are usually nearer than this lie along a path
_NUDGE = 1e-9  # doubles the points, so that even two or three have a triangulation
_FLAT = 1e-6  # a relative range whose contours would only trace rounding error


def plot_fields(
    fit: BaseFit, ax: Any, members: NDArray, level: float | None, xlabel: Any, ylabel: Any
) -> Any:
    everyone = read_inputs(fit)
    if (
        everyone is None
        or everyone.is_line
        or len(everyone.levels) > 1
        or fit.problem.family.is_categorical
    ):
        raise ValueError("kind: a field needs one mean that depends on two columns of x")
    canvas = Canvas(ax, len(members), aspect=1.0).apart()
    names = titles(fit, members)
    for i, (panel, member) in enumerate(zip(canvas.panels, members, strict=True)):
        panel.set_aspect("equal")
        one = members_of(fit, member)
        if not np.isfinite(one.solution.theta).all():
            say(panel, "no fit")
            continue
        names[i] = f"{names[i]}\npeak {number(_draw(panel, one), 3)}".strip()
    first, second = ("x", "y") if everyone.names == ["x[0]", "x[1]"] else everyone.names
    return canvas.finish(names, xlabel or label(first), ylabel or label(second))


def _draw(ax: Any, fit: BaseFit) -> float:
    """Returns the highest fitted value within the area visited."""
    from scipy.spatial import Delaunay

    inputs = read_inputs(fit)
    assert inputs is not None
    y, weight = (values[0] for values in rates(fit))
    position, seen, y = inputs.values[0], inputs.seen, y[weight > 0]
    extent = np.ptp(seen, axis=0)
    if np.nanmedian(np.abs(np.diff(position, axis=0))) < _PATH_STEP * extent.min():
        path = np.where(weight[:, None] > 0, position, np.nan)
        ax.plot(*path.T, color="#cccccc", linewidth=0.3, zorder=0, rasterized=True)
    else:  # the rows are not steps along a path
        ax.plot(*seen.T, ".", color="#cccccc", markersize=1.5, zorder=0, rasterized=True)
    if fit.problem.family.is_discrete:
        events = seen[y > 0]
        opacity = float(np.clip(600 / max(len(events), 1), 0.1, 0.8))
        ax.scatter(*events.T, 3, VERMILION, alpha=opacity, linewidths=0, rasterized=True)
    else:
        ax.scatter(*seen.T, 6, y, cmap="Oranges", linewidths=0, rasterized=True)

    grid = np.stack(np.meshgrid(*np.linspace(seen.min(0), seen.max(0), _SIDE).T), axis=-1)
    field = predict(fit, inputs.as_x(grid.reshape(-1, 2))).reshape(_SIDE, _SIDE)
    if not extent.all():
        return float(field.max())
    # A curve says nothing of places where the animal never went.
    cells = np.unique(np.round((seen - seen.min(0)) / extent * _SIDE), axis=0) / _SIDE
    hull = Delaunay(np.vstack([cells, cells + _NUDGE]), qhull_options="QJ")
    field = np.where(hull.find_simplex((grid - seen.min(0)) / extent) >= 0, field, np.nan)
    low, high = np.fmin.reduce(field, axis=None), np.fmax.reduce(field, axis=None)
    if high - low > _FLAT * abs(high):
        heights = low + (high - low) * _CONTOURS
        ax.contour(*grid.T.swapaxes(1, 2), field, heights, colors=BLUE, linewidths=[0.7, 1.1, 1.6])
    return float(high)
