"""Whatever holds a user's numbers, as NumPy arrays with members first and rows last."""

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._types import NDArray
from ..runtime.memory import require_memory
from ..runtime.threads import over_pieces
from ..settings import not_traceable
from .tables import is_missing, library

Members = slice | NDArray

_FEW_VALUES = 2**16  # a plain copy of these is quicker than a look at them


@dataclass(frozen=True, eq=False)
class Each:
    value: Any


def each(value: Any) -> Each:
    """Mark an argument whose last axes are the batch axes of `y`: its own value for each fit."""
    return Each(value)


def numeric(value: Any, argument: str) -> NDArray:
    """`value` in its own numeric type where it has one, with NaN for what is missing."""
    if type(value) is not np.ndarray or value.dtype.kind not in "biuf":
        value = _converted(value, argument)
    require_memory(value.nbytes, argument, "fit fewer members or rows at a time")
    return value  # type: ignore[no-any-return]


def _converted(value: Any, argument: str) -> NDArray:
    if isinstance(value, jax.core.Tracer):
        raise not_traceable(argument)
    if hasattr(type(value), "toarray"):  # a sparse matrix
        require_memory(8 * math.prod(value.shape), argument, "sparse matrices are made dense")
        return np.asarray(value.toarray())
    try:
        if isinstance(value, np.ma.MaskedArray):
            return np.ma.filled(value.astype(float), np.nan)
        if library(value) == "pandas" and value.ndim == 2 and len(set(value.dtypes)) > 1:
            return np.column_stack([numeric(column, argument) for _, column in value.items()])
        array = np.asarray(value)
        if array.dtype == object and not any(isinstance(v, str) for v in array.flat):
            flat = [np.nan if is_missing(v) else v for v in array.flat]
            return np.array(flat, dtype=float).reshape(array.shape)
    except (TypeError, ValueError) as error:
        if str(error).startswith(f"{argument}:"):
            raise
        raise ValueError(f"{argument}: expected a regular array of numbers ({error})") from None
    if array.dtype.kind in "USTOmMc":
        kind = "text" if array.dtype.kind in "USTO" else f"values of type {array.dtype}"
        raise ValueError(f"{argument}: expected real numbers, got {kind}")
    return array if array.dtype.kind in "biuf" else array.astype(float)


def members_first(array: NDArray, batch: tuple[int, ...], argument: str) -> NDArray:
    """A view of `array` with its trailing batch axes as one leading axis."""
    kept = array.ndim - len(batch)
    if kept < 0 or array.shape[kept:] != batch:
        raise ValueError(
            f"{argument}: gj.each needs last axes {batch}, as y has, but the shape is {array.shape}"
        )
    return array.reshape(*array.shape[:kept], math.prod(batch)).transpose(kept, *range(kept))


def copy_rows_last(array: NDArray, *, keeps_floats: bool = False) -> NDArray:
    """A contiguous copy of a transposed view. Many small counts take a byte each.

    So do whole floats, unless it `keeps_floats`.
    """
    if array.size <= _FEW_VALUES:
        return array.copy()
    n_rows = array.shape[-1]
    is_kept = array.itemsize == 1 or (keeps_floats and array.dtype.kind == "f")
    if not is_kept and _as_bytes(array[..., :64]) is not None:
        small = np.empty(array.shape, np.uint8)

        def fits(rows: slice) -> bool:
            if (piece := _as_bytes(array[..., rows])) is not None:
                small[..., rows] = piece
            return piece is not None

        if all(over_pieces(fits, n_rows, array.size)):
            return small
    copy = np.empty(array.shape, array.dtype)
    over_pieces(lambda rows: np.copyto(copy[..., rows], array[..., rows]), n_rows, array.size)
    return copy


def _as_bytes(values: NDArray) -> NDArray | None:
    if values.dtype.kind != "f":
        return values.astype(np.uint8) if 0 <= np.bitwise_or.reduce(values, None) < 256 else None
    with np.errstate(invalid="ignore"):
        small = values.astype(np.uint8)
    return small if (small == values).all() else None


def pick(array: Any, members: Members) -> Any:
    """Those members' rows of an array that has one row for all or a row for each."""
    return array if array is None or len(array) == 1 else array[members]


def weighted_sum(values: NDArray, weight: NDArray) -> NDArray:
    """Over rows. Not by BLAS, whose threads would go on spinning beside ours."""
    return np.einsum("...n,...n->...", values, weight)


def padded_size(size: int) -> int:
    """The next of a few sizes, so that similar problems share a compiled program."""
    grain = max(8, 2 ** (max(size - 1, 1).bit_length() - 3))
    return max(1, -(-size // grain)) * grain


def pad(array: NDArray, *sizes: int) -> NDArray:
    """`array` with its leading axes filled up to `sizes` by zeros, aligned as JAX needs to use
    the memory without copying it."""
    padded = aligned_zeros((*sizes, *array.shape[len(sizes) :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> NDArray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2**14:  # a copy of this costs less than aligning it
        return np.zeros(shape, dtype)
    require_memory(size, "x", "use fewer rows or columns")
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def unknown_name(argument: str, name: Any, known: Iterable[str]) -> ValueError:
    known = [str(name) for name in known]
    close = difflib.get_close_matches(str(name), known, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known[:30])}"
    return ValueError(f"{argument}: unknown name {name!r}; {advice}")


def choose[Value](argument: str, name: Any, options: Mapping[str, Value]) -> Value:
    if not isinstance(name, str) or name not in options:
        raise unknown_name(argument, name, options)
    return options[name]


def require_rows(argument: str, array: NDArray, n_rows: int | None) -> None:
    if array.ndim == 0:
        raise ValueError(f"{argument}: expected an array with observations first, got one number")
    if n_rows is not None and len(array) != n_rows:
        advice = f"; transpose {argument} so that observations come first"
        raise ValueError(
            f"{argument}: it has {len(array)} rows, but y has {n_rows}"
            + (advice if n_rows in array.shape[1:] else "")
        )


def blank_rows(
    argument: str, values: NDArray, used: NDArray | None, names: Sequence[str] = ()
) -> NDArray | None:
    """Where (members, rows, ...) inputs hold NaN, which only rows that are not `used` may."""

    def is_finite(rows: slice) -> bool:
        return bool(np.isfinite(values[:, rows]).all())

    if values.dtype.kind != "f" or all(over_pieces(is_finite, values.shape[1], values.size)):
        return None
    blank = np.any(~np.isfinite(values), axis=tuple(range(2, values.ndim)))
    if used is None and np.isinf(values).any():
        raise ValueError(f"{argument}: row {np.argwhere(np.isinf(values))[0, 1]} holds infinity")
    if used is not None and (wrong := blank & used).any():
        member, row = np.argwhere(wrong)[0]
        column = np.isfinite(values[member % len(values), row]).argmin()
        place = f"row {row}" + (f" of {names[column]!r}" if len(names) > 1 else "")
        place += f" of member {member}" if len(values) > 1 else ""
        raise ValueError(
            f"{argument}: {place} holds NaN or infinity; leave such rows out with where="
        )
    return blank


def either(first: NDArray | None, second: NDArray | None) -> NDArray | None:
    return first if second is None else second if first is None else first | second
