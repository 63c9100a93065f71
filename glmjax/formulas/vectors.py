"""A formula's variables as pandas Series, and those of a new frame in the types of the fit's."""

import datetime
from typing import Any

import numpy as np

from .._types import NDArray
from ..problem.arrays import numeric
from ..problem.tables import as_series, is_categorical
from .categories import MISSING, UNSEEN, Categories, as_text


def read_variable(name: str, value: Any, n_rows: int, argument: str) -> Any:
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


def as_vector(column: Any) -> Any:
    """A Series with a plain index. Booleans with gaps have pandas' three-valued type."""
    import pandas as pd

    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        values = pd.Categorical(column)
        is_binned = isinstance(values.categories, pd.IntervalIndex)
        return pd.Series(values.rename_categories(str) if is_binned else values)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.Series(pd.array(column))
    if getattr(dtype, "time_zone", None):  # polars gives NumPy its times in UTC
        return pd.Series(np.array(column)).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)  # type: ignore[union-attr]
    values = as_series(column, keeps_integers=True)
    if is_categorical(column):
        return values.cat.as_ordered() if type(dtype).__name__ == "Enum" else values
    if values.dtype == object:
        kind = pd.api.types.infer_dtype(values)
        if kind in ("date", "datetime", "datetime64"):
            return pd.to_datetime(values)
        if kind in ("timedelta", "timedelta64"):
            return pd.to_timedelta(values)
        return values.astype(float) if kind != "string" and values.isna().all() else values
    if values.dtype == float and getattr(dtype, "kind", "") not in ("f", "i") and values.hasnans:
        present = np.asarray(column, object)[values.notna()]
        return values.astype("boolean") if pd.api.types.is_bool(next(iter(present), 0)) else values
    return values


def missing_rows(value: Any, or_infinite: bool = False) -> NDArray:
    """Of a vector, a matrix, categories or a transform's columns."""
    import pandas as pd

    if isinstance(value, Categories):
        return value.codes == MISSING  # type: ignore[no-any-return]
    value = getattr(value, "__wrapped__", value)
    value = np.asarray(np.column_stack(list(value.values())) if isinstance(value, dict) else value)
    missing = ~np.isfinite(value) if or_infinite and value.dtype.kind == "f" else pd.isna(value)
    return missing.any(axis=tuple(range(1, missing.ndim)))


def require_no_times(values: Any) -> None:
    import pandas as pd

    kind = pd.api.types.infer_dtype(values) if isinstance(values, pd.Series) else ""
    if kind.startswith(("date", "time")):
        raise ValueError(
            "dates, times and durations have no unit as numbers; write "
            "I((t - t.min()) / np.timedelta64(1, 'D')) for days, t.dt.total_seconds() for a "
            "duration, or C(t) for levels"
        )


def as_times(value: Any, like: Any) -> Any:
    """Dates that are compared with a column of times, which pandas would find unequal to them."""
    import pandas as pd

    if type(value) is datetime.date:
        return pd.Timestamp(value, tz=getattr(like, "tz", None))
    is_several = isinstance(value, list | tuple | set)
    return pd.Series(list(value), dtype=object).astype(like).array if is_several else value


def type_of(values: Any) -> Any:
    """What a new frame's column has to be turned into, as plain JSON."""
    if is_categorical(values):
        levels = Categories.of(values).found
        is_plain = levels == values.cat.categories.tolist()
        return {"levels": levels, "ordered": bool(values.cat.ordered)} if is_plain else None
    return {"O": "text", "M": str(values.dtype), "m": str(values.dtype)}.get(
        values.dtype.kind, "number"
    )


def with_type(values: Any, wanted: Any) -> Any:
    """So that comparisons, codes and units mean what they meant in the fit."""
    import pandas as pd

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


def _with_levels(values: Categories, levels: list[Any], ordered: bool) -> Any:
    import pandas as pd

    if not ordered:  # whether a further level is an error depends on the term
        unseen = np.unique(values.codes[values.among(levels) == UNSEEN])
        levels = [*levels, *(values.found[code] for code in unseen)]
    return pd.Series(pd.Categorical.from_codes(values.require(levels, True, "it"), levels, ordered))
