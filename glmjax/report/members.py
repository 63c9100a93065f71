"""What tables and figures call the members of a batch, and how they sum up a column of them."""

import math
from typing import Any

import numpy as np

from .._types import NDArray
from ..document import label, number
from ..inference.base import BaseFit
from ..inference.record import Batched

type Result = BaseFit | Batched

QUANTILES = ("Min", "25%", "Median", "75%", "Max")


def member_name(result: Result, member: int) -> str:
    """Its label, or else its place in the batch."""
    if result.labels is not None:
        return label(result.labels[member])
    return ",".join(map(str, np.unravel_index(member, result.batch))) or "0"


def by_member(result: Result, values: NDArray) -> NDArray:
    """`(*batch, ...)` as `(members, ...)`."""
    return np.reshape(values, (math.prod(result.batch), *np.shape(values)[len(result.batch) :]))


def spread(values: NDArray) -> list[str]:
    """The `QUANTILES` of the values that are not NaN."""
    values = np.ravel(values)
    values = values[~np.isnan(values)]
    if not len(values):
        return ["NA"] * len(QUANTILES)
    # Interpolating would turn infinite values into NaN.
    method: Any = "linear" if np.isfinite(values).all() else "nearest"
    return [number(q) for q in np.quantile(values, [0, 0.25, 0.5, 0.75, 1], method=method)]


def circular_mean(angles: NDArray, period: float) -> tuple[float, float]:
    """The mean angle, and the length of the mean vector: 0 if spread evenly, 1 if all equal."""
    vector = np.exp(2j * np.pi * angles / period).mean()
    return float(np.angle(vector) / (2 * np.pi) * period % period), float(abs(vector))
