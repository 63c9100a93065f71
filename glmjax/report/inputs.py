"""A fit's inputs as axes to draw along: one variable on a line or circle, or two in a plane."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import NDArray
from ..inference.base import BaseFit
from ..inference.prediction import predict
from ..problem.curve import Curve

GRID = 256  # points along a curve
_PROBED_MEMBERS = 8  # enough to show whether the model repeats
_REPEATS = 1e-6  # relative; a period given to seven digits still closes the curve


@dataclass(frozen=True, eq=False)
class Inputs:
    """The columns that the mean depends on, and a way to ask for it at other values of them."""

    fit: BaseFit
    names: list[str]
    values: NDArray  # (members or 1, rows, columns), NaN where the user's were
    levels: tuple[Any, ...] = (None,)  # of a `vary` column
    level_of_row: NDArray | int = 0

    @property
    def is_line(self) -> bool:
        return len(self.names) == 1

    @property
    def seen(self) -> NDArray:
        """The rows that any member used, (rows, columns)."""
        used = self.fit.problem.observations.used
        return (
            self.values[0, used.any(0)]
            if len(self.values) == 1
            else self.values[np.broadcast_to(used, self.values.shape[:2])]
        )

    def as_x(self, points: NDArray, level: Any = None) -> Any:
        """(points, columns) in the form that `predict` takes."""
        if self.fit.problem.predictor.is_linear:
            return points
        curve, x, first = self.fit.problem.curve, {}, 0
        for key, values, role in zip(curve.reading.keys, curve.inputs, _roles(curve), strict=True):
            shape = (len(points), *values.shape[2:])
            if role == "column":
                x[key] = points[:, first : (first := first + values[0, 0].size)].reshape(shape)
            else:
                x[key] = np.full(shape, level if role == "level" else 0)
        return x.get(None, x)

    def circle(self) -> NDArray | None:
        """A grid round the whole circle, if the curve repeats with a parameter's period."""
        period, seen = self.fit.problem.parameters.period.max(), self.seen
        if not period:
            return None
        first = -period / 2 if -period / 2 <= seen.min() < 0 and seen.max() <= period / 2 else 0.0
        grid = np.linspace(first, first + period, GRID)
        fitted = np.flatnonzero(np.isfinite(self.fit.solution.theta).all(1))[:_PROBED_MEMBERS]
        some = members_of(self.fit, fitted) if len(fitted) else self.fit
        ends = predict(some, self.as_x(grid[:, None], self.levels[0]))[[0, -1]]
        return (
            grid if np.allclose(ends[0], ends[1], rtol=_REPEATS, atol=0, equal_nan=True) else None
        )


def members_of(fit: BaseFit, members: NDArray | int) -> BaseFit:
    """Members by their flat positions, whatever the shape of the batch."""
    return fit[np.unravel_index(members, fit.batch)] if fit.batch else fit


def _roles(curve: Curve) -> list[str]:
    is_needed = curve.function.is_needed[len(curve.function.shapes) :]
    return [
        "level" if curve.reading.levels and key == curve.model.by else "column" if needed else ""
        for key, needed in zip(curve.reading.keys, is_needed, strict=True)
    ]


def read_inputs(fit: BaseFit) -> Inputs | None:
    """None unless the mean is a function of one or two continuous columns, row by row."""
    predictor = fit.problem.predictor
    if not predictor.is_linear:
        found = _curve_inputs(fit, fit.problem.curve)
    elif predictor.width - predictor.has_intercept == 1 and predictor.encode is None:
        design = fit.problem.design
        found = Inputs(fit, [design.columns.names[-1]], design.matrices()[:, -1, :, None])
    else:
        return None
    if found is None or not fit.problem.observations.used.any():
        return None
    if predictor.blank is None:
        return found
    return replace(found, values=np.where(predictor.blank[:, :, None], np.nan, found.values))


def _curve_inputs(fit: BaseFit, curve: Curve) -> Inputs | None:
    level_of_row: NDArray | int = 0
    names, columns = [], []
    for key, values, role in zip(curve.reading.keys, curve.inputs, _roles(curve), strict=True):
        if role == "level":
            level_of_row = values
        elif role == "column":
            columns.append(values.reshape(len(values), curve.n_rows, -1))
            width = columns[-1].shape[2]
            name = "x" if key is None else str(key)
            names += [name] if width == 1 else [f"{name}[{j}]" for j in range(width)]
    is_continuous = all(values.dtype.kind == "f" for values in columns)
    if len(names) not in (1, 2) or not is_continuous or not curve.function.is_rowwise:
        return None
    table = np.concatenate(np.broadcast_arrays(*columns), axis=2)
    return Inputs(fit, names, table, curve.reading.levels or (None,), level_of_row)


def exposures(fit: BaseFit) -> NDArray | float:
    """What multiplies `predict(x)` in each row. Under a log link that includes the offset."""
    observations = fit.problem.observations
    exposure = observations.exposure
    factor = 1.0 if exposure is None else observations.filled(exposure, 1.0)
    if observations.offset is not None and fit.problem.link.name == "log":
        return factor * np.exp(observations.filled(observations.offset, 0.0))
    return factor


def rates(fit: BaseFit) -> tuple[NDArray, NDArray]:
    """The responses on the scale of `predict(x)`, and their weights: (members, rows) each."""
    sample, exposure = fit.problem.sample, exposures(fit)
    y = sample.y / exposure
    return y, np.broadcast_to(sample.weight * sample.count * exposure, y.shape)


def has_rates(fit: BaseFit) -> bool:
    """Under any other offset, only the fitted values are comparable with the responses."""
    return fit.problem.observations.offset is None or fit.problem.link.name == "log"
