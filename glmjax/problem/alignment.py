"""Inputs that carry times, an index or labels: checked against each other, and made plain."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._types import NDArray
from ..families import Distribution
from .arrays import Each, numeric
from .epochs import in_bins, is_spikes
from .tables import (
    column_names,
    is_categorical,
    is_missing,
    levels_of,
    library,
    member_labels,
)

_LABELLED = ("pandas", "pynapple", "xarray")
_SAME_TIME = 1e-3  # of the step between samples


def align(inputs: Mapping[str, Any], y: Any, per_row: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`y` and the per-row keywords, with spike times counted and epochs as a mask.

    Every argument that labels its rows must label them alike.
    """
    arguments = {**inputs, "y": y, **per_row}
    labelled = [item for name, value in arguments.items() for item in _labelled(name, value)]
    if not labelled:
        return y, per_row
    _require_same_rows(labelled)
    _require_same_members(y, per_row)
    return in_bins(labelled, y, per_row)


def _labelled(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value is None or isinstance(value, np.ndarray):
        return
    if isinstance(value, Each):
        yield from _labelled(name, value.value)
    elif isinstance(value, Mapping) and not is_spikes(value):
        for key, entry in value.items():
            yield from _labelled(f"{name}[{key!r}]", entry)
    elif library(value) in _LABELLED:
        yield name, value


def _row_labels(value: Any) -> Any:
    if library(value) == "xarray":
        return value.indexes.get(value.dims[0]) if value.ndim else None
    if library(value) == "pynapple":
        return value.t if hasattr(value, "d") else None
    return value.index if hasattr(value, "iloc") else None


def _require_same_rows(labelled: list[tuple[str, Any]]) -> None:
    firsts: dict[str, tuple[str, Any]] = {}  # one kind of label says nothing about another
    for name, value in labelled:
        if library(value) == "xarray" and value.ndim:
            other, dim = firsts.setdefault("dimension", (name, value.dims[0]))
            if dim in value.dims[1:]:
                raise ValueError(f"{name}: transpose it so that {dim!r} comes first, as in {other}")
        if (labels := _row_labels(value)) is None:
            continue
        for kind in (library(value), *(["time"] if labels.dtype.kind == "f" else [])):
            other, wanted = firsts.setdefault(kind, (name, labels))
            if (difference := _difference(labels, wanted)) is None:
                continue
            if library(value) == "pynapple" or kind == "time":
                what, fix = "time axis", "restrict both to the same epochs, or interpolate"
            else:
                what, fix = "index", "align them, or pass .to_numpy() to pair rows by position"
            raise ValueError(f"{name}: its {what} does not match {other}'s ({difference}); {fix}")


def _difference(labels: Any, wanted: Any) -> str | None:
    if labels is wanted or (hasattr(labels, "equals") and labels.equals(wanted)):
        return None
    if len(labels) != len(wanted):
        return f"{len(labels)} rows against {len(wanted)}"
    labels, wanted = np.asarray(labels), np.asarray(wanted)
    if labels.dtype.kind == wanted.dtype.kind == "f" and len(labels) > 1:
        differs = np.abs(labels - wanted) > _SAME_TIME * np.median(np.abs(np.diff(wanted)))
    else:
        differs = labels.astype(object) != wanted.astype(object)
    row = differs.argmax()
    return f"row {row} is {labels[row]} against {wanted[row]}" if differs.any() else None


def _require_same_members(y: Any, per_row: Mapping[str, Any]) -> None:
    labels = list(y) if isinstance(y, Mapping) else column_names(y)
    for name, value in per_row.items():
        own = column_names(value.value if isinstance(value, Each) else value)
        if labels and own and own != labels and set(own) == set(labels):
            raise ValueError(f"{name}: its columns are those of y in another order; reorder them")


def read_response(y: Any, family: Distribution) -> tuple[NDArray, list[Any] | None]:
    """`y` as numbers, and its members' labels. Classes count from 0 in their levels' order."""
    y = y.value if isinstance(y, Each) else y
    if isinstance(y, np.ndarray) and y.dtype.kind in "biuf":
        return numeric(y, "y"), None
    labels = list(y) if isinstance(y, Mapping) else member_labels(y)
    is_frame = labels is not None and library(y) in ("pandas", "polars")
    if isinstance(y, Mapping) or (is_frame and any(map(_is_classes, y.dtypes))):
        columns = [read_response(y[label], family)[0] for label in labels or ()]
        if len({column.shape for column in columns}) != 1 or columns[0].ndim != 1:
            raise ValueError("y: its entries must be vectors of one length")
        return np.stack(columns, axis=1), labels
    try:
        if not (is_categorical(y) and (family.is_categorical or family.takes_trials)):
            return numeric(y, "y"), labels
    except ValueError:
        if not (family.is_categorical or family.takes_trials):
            raise
    return _class_numbers(y, family), labels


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


def _is_classes(dtype: Any) -> bool:
    return str(dtype).lower().startswith(("categor", "enum", "str"))


def _class_numbers(y: Any, family: Distribution) -> NDArray:
    values = np.asarray(y, object)
    if not is_categorical(y) and not all(isinstance(v, str) or is_missing(v) for v in values.flat):
        return numeric(y, "y")
    if family.name == "ordinal" and not is_categorical(y):
        raise ValueError("y: text has no order; use class numbers 0..k or an ordered categorical")
    present = set(values.flat)
    levels = levels_of(y)
    if not (family.takes_trials and len(levels) == 2):
        levels = [level for level in levels if level in present]
    if family.takes_trials and len(levels) != 2:
        raise ValueError(f"y: the binomial families need two classes, got {levels[:10]}")
    numbers = {level: number for number, level in enumerate(levels)}
    return np.array([numbers.get(v, np.nan) for v in values.flat]).reshape(values.shape)
