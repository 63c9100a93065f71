"""Columns of pandas, polars, xarray and pynapple tables, without importing those libraries."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._types import NDArray

TABLES = ("pandas", "polars", "pynapple", "xarray")


@dataclass(frozen=True, eq=False)
class Table:
    """The least that a data frame is."""

    values: NDArray
    columns: list[Any]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.asarray(self.values, dtype)


def library(value: Any) -> str:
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


def is_categorical(column: Any) -> bool:
    """Whether its type declares levels, which may look like numbers."""
    kind = type(getattr(column, "dtype", None)).__name__
    return kind in ("CategoricalDtype", "Categorical", "Enum")


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def as_series(column: Any, keeps_integers: bool) -> Any:
    """A pandas copy with a plain index, as floats, booleans, text or categories."""
    import pandas as pd

    if is_categorical(column):
        categories = pd.Categorical(list(column), categories=levels_of(column))
        is_binned = isinstance(
            categories.categories, pd.IntervalIndex
        )  # as text, bins can be saved
        return pd.Series(categories.rename_categories(str) if is_binned else categories)
    if isinstance(column, np.ma.MaskedArray):
        column = np.array(column.tolist(), object)
    values = np.array(column, object if library(column) == "builtins" else None)
    if values.dtype.kind in "OUS":
        if pd.api.types.infer_dtype(values, skipna=False) == "string":  # so none is missing
            return pd.Series(values, dtype=object)
        values = np.array([None if is_missing(v) else v for v in values.tolist()], object)
        kind = pd.api.types.infer_dtype(values)
        if kind not in ("integer", "floating", "mixed-integer-float", "boolean", "decimal"):
            return pd.Series(values, dtype=object)
        is_whole = kind in ("integer", "boolean") and pd.notna(values).all()
        values = np.array(values.tolist(), None if is_whole else float)
    if values.dtype.kind in "iuf":
        values = values.astype(int if keeps_integers and values.dtype.kind != "f" else float)
    return pd.Series(values)


def levels_of(column: Any) -> list[Any]:
    """In the order that its type declares, or else sorted."""
    if type(getattr(column, "dtype", None)).__name__ in ("CategoricalDtype", "Enum"):
        return list(column.dtype.categories.to_list())
    return sorted({v for v in np.asarray(column, object).flat if not is_missing(v)})
