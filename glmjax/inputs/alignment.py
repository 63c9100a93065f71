"""Labelled arguments brought into line with a fit's axes.

Members and columns are matched by their labels. Rows are paired by position, since their order
matters to a time series, so their labels must agree.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._types import NDArray
from ..problem.arrays import Each
from ..problem.labels import Axis, arranged, as_array, axes_of, first_difference, is_default, plain
from ..problem.tables import TABLES, column_names, library
from .epochs import is_spikes

Key = str  # of an entry of a dict; empty for a value that stands alone
Change = Callable[[str, Key, Any, bool], Any]  # (argument, key, value, is in gj.each)

_MEMBERS = "the members of y"


def mapped(argument: str, value: Any, change: Change, key: Key = "", is_own: bool = False) -> Any:
    """`value` with each labelled thing within it changed, through dicts, pairs and `gj.each`."""
    if value is None or isinstance(value, np.ndarray | str | int | float):
        return value
    if isinstance(value, Each):
        return Each(mapped(argument, value.value, change, key, True))
    if isinstance(value, Mapping) and not is_spikes(value):
        entries = {
            k: mapped(f"{argument}[{k!r}]", v, change, str(k), is_own) for k, v in value.items()
        }
        return value if all(entries[k] is v for k, v in value.items()) else entries
    if isinstance(value, tuple | list):
        is_pair = len(value) == 2 and argument.startswith("bounds")
        return [mapped(argument, side, change, key, is_own) for side in value] if is_pair else value
    return change(argument, key, value, is_own) if library(value) in TABLES else value


@dataclass(frozen=True, eq=False)
class Axes:
    """What a fit's inputs were labelled by. The dicts fill up as its arguments are read."""

    members: tuple[Axis, ...] = ()
    rows: dict[str, tuple[str, Any]] = field(default_factory=dict)  # by kind: whose, and labels
    columns: dict[Key, tuple[Axis, ...]] = field(default_factory=dict)  # of the entries of x
    labelled: list[tuple[str, Any]] = field(default_factory=list)  # the arguments that have rows

    @classmethod
    def of(cls, y: Any) -> Axes:
        y = y.value if isinstance(y, Each) else y
        if isinstance(y, Mapping):
            return cls((Axis(len(y), list(y)),))
        shape = np.shape(y[:1]) if isinstance(y, list) else getattr(y, "shape", ())
        return cls((axes_of(y) or tuple(map(Axis, shape)))[1:])

    @property
    def headings(self) -> dict[Key, Any]:
        """The labels of the columns of each block that has them."""
        return {key: axes[0].labels for key, axes in self.columns.items() if len(axes) == 1}

    def kept(self) -> Axes:
        """Without the arguments themselves, and safe from the checks of later ones."""
        return replace(self, rows=dict(self.rows), labelled=[])

    def for_new_rows(self) -> Axes:
        return Axes(self.members, columns=dict(self.columns))

    def take(self, chosen: NDArray, batch: tuple[int, ...]) -> Axes:
        """For the members at some flat positions, in the shape that `chosen` has."""
        if len(self.members) != len(batch):
            return replace(self, members=tuple(map(Axis, np.shape(chosen))))
        members = []
        for i, size in enumerate(np.shape(chosen)):
            line = np.moveaxis(chosen, i, -1).ravel()[:size]
            places = zip(self.members, np.unravel_index(line, batch), strict=True)
            along = [(axis, at) for axis, at in places if len(batch) == 1 or len(set(at)) > 1]
            axis, at = along[0] if len(along) == 1 else (Axis(size), line)
            labels = None if axis.labels is None else [axis.labels[j] for j in at]
            members.append(Axis(size, labels, axis.name))
        return replace(self, members=tuple(members))

    def by_row(self, argument: str, value: Any) -> Any:
        """Something with a value for each row, and perhaps for each member too."""
        return mapped(argument, value, self._by_row)

    def inputs(self, argument: str, x: Any) -> Any:
        """Like `by_row`, with the columns of each entry as they were when it was first read."""
        return mapped(argument, x, self._input)

    def by_member(self, argument: str, value: Any, entries: Mapping[Key, Any] = {}) -> Any:
        """Starts, bounds or strengths. `entries` has the labels of those of array parameters."""

        def change(argument: str, key: Key, value: Any, is_own: bool) -> Any:
            members = self.members if is_own else ()
            inner = [Axis(len(entries[key]), entries[key])] if entries.get(key) is not None else []
            if len(axes_of(value) or ()) > len(members) and inner:
                value = arranged(argument, value, [*inner, *members], f"the entries of {key}")
            return np.asarray(self._by_label(argument, value) if is_own else value)

        return mapped(argument, value, change)

    def _by_label(self, argument: str, value: Any) -> Any:
        value = arranged(argument, value, self.members, _MEMBERS)
        own = (axes_of(value) or ())[::-1]
        for i, (axis, wanted) in enumerate(zip(own, self.members[::-1], strict=False)):
            if axis.labels is not None and wanted.labels is None:  # the first to have any stands
                self._require_order(f"members {i}", argument, axis.labels)
        return value

    def _by_row(self, argument: str, _: Key, value: Any, is_own: bool) -> Any:
        axes, names = axes_of(value) or (), {axis.name: axis.size for axis in self.members}
        is_named = library(value) == "xarray" and not names.keys().isdisjoint(value.dims)
        if is_named and None not in names and len(set(value.dims) - set(names)) < 2:
            is_own = set(value.dims) <= set(names)  # it spreads over the dimensions that it lacks
            value = value.expand_dims({k: n for k, n in names.items() if k not in value.dims})
            value = value.transpose(..., *names)
            axes = axes_of(value) or ()
        if not (is_own and len(axes) == len(self.members)):
            self._require_rows(argument, value)
            if len(axes) != 1 + len(self.members) or all(axis.size == 1 for axis in axes[1:]):
                return value
        value = self._by_label(argument, value)
        return Each(value) if is_named and is_own else value

    def _input(self, argument: str, key: Key, value: Any, is_own: bool) -> Any:
        self._require_rows(argument, value)
        members = self.members if is_own else ()
        if not (key or is_own or column_names(value) is None):  # its columns are read by name
            return value
        if is_own and library(value) == "xarray":
            value = value.transpose(..., *[a.name for a in members if a.name in value.dims])
        axes = axes_of(value) or ()
        inner = self.columns.setdefault(key, axes[1 : len(axes) - len(members)])
        if inner and len(axes) == 1 + len(inner) + len(members):
            whose = "the columns that were fitted" + (f" and {_MEMBERS}" if is_own else "")
            value = arranged(argument, value, [*inner, *members], whose)
        return self._by_label(argument, value) if is_own else value

    def _require_rows(self, argument: str, value: Any) -> None:
        self.labelled.append((argument, value))
        if not (axes := axes_of(value)):
            return
        if library(value) == "xarray":
            other, dim = self.rows.setdefault("dimension", (argument, [axes[0].name]))
            if dim[0] in value.dims[1:]:
                raise ValueError(
                    f"{argument}: transpose it so that {dim[0]!r} comes first, as in {other}"
                )
        if (labels := axes[0].labels) is None:
            return
        if library(value) not in self.rows:
            self._require_order("rows", argument, labels)
        for kind in (library(value), *(["time"] if labels.dtype.kind == "f" else [])):
            other, wanted = self.rows.setdefault(kind, (argument, labels))
            if (difference := first_difference(labels, wanted)) is None:
                continue
            if library(value) == "pynapple" or kind == "time":
                what, fix = "time axis", "restrict both to the same epochs, or interpolate"
            else:
                what, fix = "index", "align them, or pass .to_numpy() to pair rows by position"
            raise ValueError(
                f"{argument}: its {what} does not match {other}'s ({difference}); {fix}"
            )

    def _require_order(self, kind: str, argument: str, labels: Any) -> None:
        """Labels of different kinds may differ altogether, but not in their order alone."""
        if is_default(labels):
            return
        other, wanted = self.rows.setdefault(kind, (argument, labels))
        if len(labels) != len(wanted) or first_difference(labels, wanted) is None:
            return
        if set(map(plain, as_array(labels))) == set(map(plain, as_array(wanted))):
            raise ValueError(f"{argument}: it has {other}'s labels in another order; reorder it")


def require_same_rows(**arguments: Any) -> None:
    """For a function that is given several values for each row."""
    axes = Axes()
    for argument, value in arguments.items():
        axes.inputs(argument, value)
