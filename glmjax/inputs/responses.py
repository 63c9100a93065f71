"""What the user's `y` holds: numbers or classes, counts or rates, successes or proportions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from ..families import FAMILIES, Distribution
from ..problem.arrays import Each, numeric
from ..problem.observations import Observations
from ..problem.tables import column_names, library, member_labels
from .classes import class_numbers, holds_classes

_WHOLE = 1e-6  # relative: a count that has been through float32 or a division is still one
_LARGEST_WHOLE = 2**53  # beyond it, float64 skips integers
_BY_CHANCE = 20  # so many counts that are not zero share a factor once in a million


class Responses(NamedTuple):
    values: NDArray
    labels: list[Any] | None  # of the members
    levels: list[Any] | None = None  # of text or categories, which `values` then number


def read_responses(y: Any, family: Distribution) -> Responses:
    y = y.value if isinstance(y, Each) else y
    if isinstance(y, np.ndarray) and y.dtype.kind in "biuf":
        return Responses(numeric(y, "y"), None)
    labels = list(y) if isinstance(y, Mapping) else member_labels(y)
    has_classes = family.is_categorical or family.takes_trials
    columns = list(y.values()) if isinstance(y, Mapping) else [y]
    if has_classes and library(y) in ("pandas", "polars") and column_names(y) is not None:
        columns = [column for _, column in y.items()] if library(y) == "pandas" else y.get_columns()
    levels = None
    if has_classes and any(map(holds_classes, columns)):
        arrays, levels = class_numbers(columns, needs_order=family.name == "ordinal")
    else:
        arrays = [numeric(column, "y") for column in columns]
    if arrays and columns[0] is y:
        return Responses(arrays[0], labels, levels)
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        raise ValueError("y: its entries must be vectors of one length")
    return Responses(np.stack(arrays, axis=1), labels, levels)


def require_observations_first(inputs: Mapping[str, Any], y: NDArray) -> None:
    if y.ndim < 2:
        return
    name, x = next(iter(inputs.items()))
    while isinstance(x, Each | Mapping):
        x = x.value if isinstance(x, Each) else next(iter(x.values()), None)
    n_rows = len(x) if isinstance(x, list) else (*getattr(x, "shape", ()), None)[0]
    if n_rows != len(y) and n_rows in y.shape[1:]:
        raise ValueError(
            f"y: its shape is {y.shape}, but {name} has {n_rows} rows; transpose y so that "
            "observations come first"
        )


def family_for(
    observations: Observations, family: Distribution
) -> tuple[Distribution, NDArray | None]:
    """`family`, or its quasi form where `y` is in units that leave its variance unknown.

    Where other members plainly hold counts it stays, and the mask marks those that do not.
    """
    if family.takes_trials and observations.trials is not None:
        _require_successes(observations)
    if family.name not in ("binomial", "poisson", "negative_binomial"):
        return family, None
    if not (is_quasi := lacks_unit(observations, family)).any():
        return family, None
    if family.name == "negative_binomial":
        raise ValueError(
            "y: the negative binomial family needs counts, not rates; pass counts, with the time "
            "that each covers as exposure=, or use family='quasipoisson'"
        )
    y, used = observations.y, observations.used
    is_count = ~is_quasi & (((y > 0) & used).sum(1) >= _BY_CHANCE)
    if (is_count & (_unit(y, used) == 1)).any():
        return family, is_quasi
    return FAMILIES[f"quasi{family.name}"], None


def lacks_unit(observations: Observations, family: Distribution) -> NDArray:
    """(members,): whose responses are rates, or shares of a number of trials that is not given."""
    if not family.takes_trials:
        return _are_rates(observations)
    if observations.trials is None and observations.weights is None:
        return has_fractions(observations)
    return np.zeros(len(observations.y), bool)


def has_fractions(observations: Observations) -> NDArray:
    """(members,)."""
    return np.any(_is_fraction(observations.y, observations.used), axis=1)


def _are_rates(observations: Observations) -> NDArray:
    """(members,): whose responses are not counts, with or without their weights.

    Counts over a time such as 0.5 s are whole numbers too, but all multiples of one.
    """
    y, used = observations.y, observations.used
    if y.dtype.kind != "f" and ((y == 1) & used).any(1).all():
        return np.zeros(len(y), bool)

    def is_scaled(values: NDArray) -> NDArray:
        unit = _unit(values, used)
        for member in np.flatnonzero(unit > 1):
            events = values[member, np.broadcast_to(used, values.shape)[member]]
            if np.count_nonzero(events) < _BY_CHANCE or (events.all() and len(set(events)) < 3):
                unit[member] = 1
        return (unit > 1) | (unit < 0)

    is_rate = is_scaled(y)
    if observations.weights is not None and is_rate.any():
        is_rate &= is_scaled(y * observations.weights)
    return is_rate


def _is_fraction(values: NDArray, used: NDArray) -> NDArray:
    if values.dtype.kind != "f":
        return np.zeros((len(values), 1), bool)
    with np.errstate(invalid="ignore"):
        return (np.abs(values - values.round()) > _WHOLE * values) & used


def _unit(values: NDArray, used: NDArray) -> NDArray:
    """Each member's greatest common divisor; -1 where it has a fraction."""
    is_fraction = _is_fraction(values, used).any(1)
    unit = np.where(is_fraction, -1, ((values == 1) & used).any(1))  # a single 1 settles it
    if len(rest := np.flatnonzero(unit == 0)):
        whole = np.where(used if len(used) == 1 else used[rest], values[rest], 0)
        whole = np.minimum(np.rint(whole, dtype=float), _LARGEST_WHOLE).astype(int)
        unit[rest] = np.gcd.reduce(whole, axis=1)
    return unit


def _require_successes(observations: Observations) -> None:
    y, used, trials = observations.y, observations.used, observations.trials
    assert trials is not None
    is_proportion = _is_fraction(y, used & (trials > 1)).any(1) & ~((y > 1) & used).any(1)
    if is_proportion.any():
        raise ValueError(
            "y: with trials it counts successes, but it holds proportions; pass y * trials, or "
            "keep the proportions and pass the trials as weights="
        )
