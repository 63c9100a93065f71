"""Columns of pandas, polars, xarray and pynapple tables, without importing those libraries."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._types import NDArray

TABLES = ("pandas", "polars", "pynapple", "xarray")
_PANDAS_CATEGORIES, _POLARS_CATEGORIES, _POLARS_ORDERED = "CategoricalDtype", "Categorical", "Enum"


@dataclass(frozen=True, eq=False)
class Table:
    """The least that a data frame is."""

    values: NDArray
    columns: list[Any]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self.values, dtype)


def library(value: object) -> str:
    """The package that its class comes from; for a subclass of a table, that of the table."""
    return _package(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _package(kind: type) -> str:
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    return next((package for package in packages if package in TABLES), packages[0])


def column_names(value: Any) -> list[Any] | None:
    """The labels along the second axis of a table."""
    if library(value) == "xarray":
        return member_labels(value) if getattr(value, "ndim", 0) == 2 else None
    if library(value) == "pandas" and value.ndim != 2:  # its entries pose as attributes
        return None
    return list(value.columns) if hasattr(value, "columns") else None


def member_labels(y: Any) -> list[Any] | None:
    """A label for each column, or a tuple of coordinates for each member of an xarray's batch."""
    if library(y) != "xarray":
        return column_names(y)
    if not any(dim in y.coords for dim in y.dims[1:]):
        return None
    axes = [y[dim].values.tolist() for dim in y.dims[1:]]
    return list(axes[0] if len(axes) == 1 else itertools.product(*axes))


def columns_of(table: Any) -> dict[Any, Any] | None:
    """The entries of a dict or the columns of a table; None for anything else."""
    if isinstance(table, Mapping):
        coords = table.coords if library(table) == "xarray" else {}  # type: ignore[attr-defined]
        return {**table, **{name: c for name, c in coords.items() if c.ndim == 1}}
    if isinstance(table, np.ndarray):
        return {name: table[name] for name in table.dtype.names} if table.dtype.names else None
    if (names := column_names(table)) is None:
        return None
    if library(table) == "pandas":
        return dict(table.items())
    if library(table) == "polars":
        return {name: table[name] for name in names}
    return dict(zip(names, np.asarray(table).T, strict=True))


def is_categorical(column: object) -> bool:
    """Whether its type declares levels, which may look like numbers."""
    return _dtype_name(column) in (_PANDAS_CATEGORIES, _POLARS_CATEGORIES, _POLARS_ORDERED)


def is_ordered(column: Any) -> bool:
    """Whether its type declares that its levels have an order."""
    kind = _dtype_name(column)
    return kind == _POLARS_ORDERED or (kind == _PANDAS_CATEGORIES and bool(column.dtype.ordered))


def _dtype_name(column: object) -> str:
    return type(getattr(column, "dtype", None)).__name__


def is_missing(value: object) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def levels_of(column: Any) -> list[Any]:
    """In the order that its type declares, or else sorted."""
    if _dtype_name(column) in (_PANDAS_CATEGORIES, _POLARS_ORDERED):
        return list(column.dtype.categories.to_list())
    return sorted({v for v in np.asarray(column, object).flat if not is_missing(v)})
