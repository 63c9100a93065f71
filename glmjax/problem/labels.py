"""The labels along an array's axes, and how two sets of them are matched."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._types import NDArray
from .tables import column_names, is_missing, library

_SAME_TIME = 1e-3  # of the step between samples


class Axis(NamedTuple):
    size: int
    labels: Any = None
    name: Hashable = None  # xarray's dimension


def axes_of(value: Any) -> tuple[Axis, ...] | None:
    """None for a value that labels nothing."""
    kind, shape = library(value), list(getattr(value, "shape", ()))
    if kind == "xarray" and not isinstance(value, Mapping):
        return tuple(Axis(n, value.indexes.get(dim), dim) for dim, n in value.sizes.items())
    if kind == "pandas" and hasattr(value, "iloc"):
        return tuple(Axis(len(index), index) for index in value.axes)
    if kind == "pynapple" and hasattr(value, "d"):
        labels = [value.t, column_names(value), *[None] * len(shape)]
        return tuple(Axis(size, own) for size, own in zip(shape, labels, strict=False))
    if kind == "polars" and len(shape) == 2:
        return Axis(shape[0]), Axis(shape[1], value.columns)
    return None


def plain(label: object) -> Any:
    """As a file holds it: tuples, numbers and text as they are, and anything else as its text."""
    if isinstance(label, tuple):
        return tuple(map(plain, label))
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    return label if label is None or isinstance(label, int | float) else str(label)


def is_default(labels: Any) -> bool:
    """Whether they are only the positions, which pandas and polars give to what has no labels."""
    if getattr(getattr(labels, "dtype", None), "kind", "") == "i":
        return np.array_equal(labels, np.arange(len(labels)))
    return all(label in (i, f"column_{i}") for i, label in enumerate(map(plain, labels)))


def positions(argument: str, labels: Any, wanted: Any, whose: str) -> list[int] | None:
    """Where each of the `wanted` labels lies among `labels`; None to pair them as they come."""
    if labels is None or wanted is None:
        return None
    labels, wanted = (list(map(plain, side)) for side in (labels, wanted))
    if labels == wanted or len(labels) == len(wanted) == 1:
        return None
    places = {label: place for place, label in enumerate(labels)}
    missing = [label for label in wanted if label not in places]
    if missing and (is_default(labels) or is_default(wanted)):
        return None
    if missing or len(places) < len(labels) or len(set(wanted)) < len(wanted):
        cause = f"it lacks {missing[:5]}" if missing else "some labels are repeated"
        raise ValueError(
            f"{argument}: its labels {labels[:5]} do not match {whose} ({cause}); rename them, or "
            "pass .to_numpy() to pair them by position"
        )
    return [places[label] for label in wanted]


def arranged(argument: str, value: Any, wanted: Sequence[Axis], whose: str) -> Any:
    """`value` with its last axes, and the entries along them, in the order of the `wanted` ones."""
    if not wanted or len(axes_of(value) or ()) < len(wanted):
        return value
    if library(value) == "xarray":
        names = [axis.name for axis in wanted]
        if set(names) <= set(value.dims):
            value = value.transpose(..., *names)
        last = value.dims[-len(names) :]
        if any(name in value.dims and name != dim for name, dim in zip(names, last, strict=True)):
            raise ValueError(f"{argument}: its last dimensions are {last}, but {whose} are {names}")
    own = axes_of(value) or ()
    for i in range(-len(wanted), 0):
        if (places := positions(argument, own[i].labels, wanted[i].labels, whose)) is not None:
            value = np.take(np.asarray(value), places, axis=i)
    return value


def first_difference(labels: Any, wanted: Any) -> str | None:
    """Between the labels of two sets of rows, in words."""
    if labels is wanted or (hasattr(labels, "equals") and labels.equals(wanted)):
        return None
    if len(labels) != len(wanted):
        return f"{len(labels)} rows against {len(wanted)}"
    labels, wanted = as_array(labels), as_array(wanted)
    if labels.dtype.kind == wanted.dtype.kind == "f" and len(labels) > 1:
        differs = np.abs(labels - wanted) > _SAME_TIME * np.median(np.abs(np.diff(wanted)))
    elif labels.dtype.kind == wanted.dtype.kind:
        differs = labels != wanted
    else:
        differs = labels.astype(object) != wanted.astype(object)
    row = differs.argmax()
    return f"row {row} is {labels[row]} against {wanted[row]}" if differs.any() else None


def as_array(labels: ArrayLike) -> NDArray:
    """Numbers, dates or text."""
    values = np.asarray(labels)
    return np.array([str(plain(v)) for v in values]) if values.dtype == object else values


def read_groups(argument: str, labels: ArrayLike, used: NDArray) -> NDArray:
    """A label of any type for each row as 0, 1, ..., and -1 in rows that no member has `used`."""
    values, used = np.asarray(labels), np.any(used, axis=0)
    if values.shape != used.shape:
        raise ValueError(
            f"{argument}: expected one label for each of the {len(used)} rows, "
            f"got shape {values.shape}"
        )
    values = values[used]
    if values.dtype == object:
        is_absent = np.array([is_missing(v) for v in values], bool)
        values = values if len(set(map(type, values))) == 1 else values.astype(str)
    else:
        is_absent = values != values
    if is_absent.any():
        raise ValueError(f"{argument}: row {np.flatnonzero(used)[is_absent][0]} has no label")
    numbers = np.full(len(used), -1)
    numbers[used] = np.unique(values, return_inverse=True)[1]
    return numbers
