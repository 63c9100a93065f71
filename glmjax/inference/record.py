"""What every result shares: values by name, the batch's shape, tables and figures."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from .._types import NDArray
from ..document import Summary
from ..problem.parameters import Layout


def read_only(array: NDArray) -> NDArray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


class ByName(dict[str, NDArray]):
    """Values by parameter. A part of one, such as `"w[0]"` or `"layer.w"`, is a key too."""

    def __init__(
        self, layout: Layout, values: NDArray, n_hidden: int = 0, has_ends: bool = False
    ) -> None:
        """`values` has the layout's entries on its last axis, or before an interval's two ends."""
        self._layout, self._values, self._has_ends = layout, values, has_ends
        super().__init__(
            {name: layout.value("name", name, self._at) for name in list(layout.groups)[n_hidden:]}
        )

    def stacked(self, first: int) -> NDArray:
        """The entries from position `first` on, along one axis."""
        return self._values[..., first:, :] if self._has_ends else self._values[..., first:]

    def _at(self, index: NDArray | int) -> NDArray:
        index = index if np.ndim(index) else int(index)  # a view, not a copy
        values = self._values[..., index, :] if self._has_ends else self._values[..., index]
        return read_only(values)[()]

    def __missing__(self, name: str) -> NDArray:
        layout = self._layout
        if name not in layout.names and not any(name in tree.shapes for tree in layout.trees):
            raise KeyError(f"{name!r} is not among {list(self)}")
        return self._at(layout.find("name", name))


@dataclass(frozen=True, eq=False, repr=False)
class Batched:
    """Values for each member of a batch."""

    batch: tuple[int, ...]
    labels: tuple[Hashable, ...] | None

    def to_frame(self, **options: Any) -> Any:
        """A tidy pandas frame."""
        return as_frame(self, **options)

    def plot(self, *args: Any, **options: Any) -> Any:
        """A matplotlib figure. It takes `ax`, and most kinds `members`, as `Fit.plot` does."""
        with np.errstate(all="ignore"):
            return as_figure(self, *args, **options)


class Record(Batched):
    """A result that prints as a table."""

    def summary(self) -> Summary:
        """A table to read, as text in a terminal and as HTML in a notebook."""
        return as_summary(self)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


# `glmjax.report` registers these for each kind of result, so that inference need not import it.


@singledispatch
def as_frame(result: Batched, **options: Any) -> Any:
    raise NotImplementedError


@singledispatch
def as_figure(result: Batched, *args: Any, **options: Any) -> Any:
    raise NotImplementedError


@singledispatch
def as_summary(result: Record) -> Summary:
    raise NotImplementedError
