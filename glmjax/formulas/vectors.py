"""A formula's variables as pandas Series, and those of a new frame in the types of the fit's."""

import datetime
from typing import Any

import numpy as np

from .._types import NDArray
from ..problem.arrays import numeric
from ..problem.tables import is_categorical, is_missing, is_ordered, levels_of, library
from .categories import MISSING, UNSEEN, Categories, as_text
from .deferred import pd

# "number", "text" or a type of time; a category's levels and order; or None, for any type.
ColumnType = str | dict[str, Any] | None


def read_variable(name: str, value: Any, n_rows: int, argument: str) -> pd.Series | NDArray:
    """A Series, or a matrix. A single value stands for every row."""
    value = value if np.ndim(value) else [value] * n_rows
    if len(value) != n_rows:
        raise ValueError(
            f"{argument}: {name!r} has {len(value)} rows, but the others have {n_rows}"
        )
    if np.ndim(value) == 1:
        return as_vector(value)
    matrix = numeric(value, name)
    return matrix if matrix.dtype == bool else matrix.astype(float)


def as_vector(column: Any) -> pd.Series:
    """A Series with a plain index. Booleans with gaps have pandas' three-valued type."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        values = pd.Categorical(column)
        is_binned = isinstance(values.categories, pd.IntervalIndex)
        return pd.Series(values.rename_categories(str) if is_binned else values)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.Series(pd.array(column))
    if zone := getattr(dtype, "time_zone", None):  # polars gives NumPy its times in UTC
        return pd.Series(np.array(column)).dt.tz_localize("UTC").dt.tz_convert(zone)
    if is_categorical(column):
        return pd.Series(pd.Categorical(list(column), levels_of(column), is_ordered(column)))
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    values = np.array(column, object if library(column) == "builtins" else None)
    return _from_objects(values) if values.dtype.kind in "OUS" else _from_numbers(values)


def _from_numbers(values: NDArray) -> pd.Series:
    """In 64 bits."""
    wide = {"i": int, "u": int, "f": float}.get(values.dtype.kind, values.dtype)
    return pd.Series(values.astype(wide, copy=False))


def _from_objects(values: NDArray) -> pd.Series:
    """Python's objects in the type that they share, if any."""
    if pd.api.types.infer_dtype(values, skipna=False) == "string":  # so none is missing
        return pd.Series(values, dtype=object)
    items = [None if is_missing(item) else item for item in values.tolist()]
    series = pd.Series(np.array(items, object), dtype=object)
    match pd.api.types.infer_dtype(series):
        case "boolean":
            return series.astype("boolean" if series.hasnans else bool)
        case "integer" if not series.hasnans:
            return _from_numbers(np.array(items))
        case "integer" | "floating" | "mixed-integer-float" | "decimal":
            return series.astype(float)
        case "date" | "datetime" | "datetime64":
            return pd.to_datetime(series)
        case "timedelta" | "timedelta64":
            return pd.to_timedelta(series)
    return series.astype(float) if series.isna().all() else series


def missing_rows(value: Any, or_infinite: bool = False) -> NDArray:
    """Of a vector, a matrix, categories or a transform's columns."""
    if isinstance(value, Categories):
        return value.codes == MISSING
    value = getattr(value, "__wrapped__", value)
    value = np.asarray(np.column_stack(list(value.values())) if isinstance(value, dict) else value)
    missing = ~np.isfinite(value) if or_infinite and value.dtype.kind == "f" else pd.isna(value)
    return missing.any(axis=tuple(range(1, missing.ndim)))


def require_no_times(values: object) -> None:
    kind = pd.api.types.infer_dtype(values) if isinstance(values, pd.Series) else ""
    if kind.startswith(("date", "time")):
        raise ValueError(
            "dates, times and durations have no unit as numbers; write "
            "I((t - t.min()) / np.timedelta64(1, 'D')) for days, t.dt.total_seconds() for a "
            "duration, or C(t) for levels"
        )


def as_times(value: object, like: np.dtype | pd.DatetimeTZDtype) -> object:
    """Dates that are compared with a column of times, which pandas would find unequal to them."""
    if type(value) is datetime.date:
        return pd.Timestamp(value, tz=getattr(like, "tz", None))
    if isinstance(value, list | tuple | set):
        return pd.Series(list(value), dtype=object).astype(like).array
    return value


def type_of(values: pd.Series) -> ColumnType:
    """What a new frame's column has to be turned into, as plain JSON."""
    if is_categorical(values):
        levels = Categories.of(values).found
        is_plain = levels == values.cat.categories.tolist()
        return {"levels": levels, "ordered": bool(values.cat.ordered)} if is_plain else None
    return {"O": "text", "M": str(values.dtype), "m": str(values.dtype)}.get(
        values.dtype.kind, "number"
    )


def with_type(values: pd.Series, wanted: ColumnType) -> pd.Series:
    """So that comparisons, codes and units mean what they meant in the fit."""
    if wanted is None:
        return values
    if isinstance(wanted, dict):
        return _with_levels(Categories.of(values), wanted["levels"], wanted["ordered"])
    if is_categorical(values):
        values = as_vector(values.astype(object))
    if (found := type_of(values)) == wanted:
        return values
    if wanted == "text":
        return (
            values.map(as_text, na_action="ignore").astype(object) if found == "number" else values
        )
    if wanted == "number" and found == "text":
        return pd.to_numeric(values)
    if values.isna().all():
        return pd.Series([None] * len(values), dtype=float if wanted == "number" else wanted)
    if "number" in (wanted, found):
        raise ValueError(f"it is {found}, but was {wanted} in the fit")
    return values.astype(wanted)


def _with_levels(values: Categories, levels: list[Any], ordered: bool) -> pd.Series:
    if not ordered:  # whether a further level is an error depends on the term
        unseen = np.unique(values.codes[values.among(levels) == UNSEEN])
        levels = [*levels, *(values.found[code] for code in unseen)]
    return pd.Series(pd.Categorical.from_codes(values.require(levels, True, "it"), levels, ordered))
