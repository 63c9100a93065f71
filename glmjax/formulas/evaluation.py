"""An expression run one operation at a time, so that missing values spread as they do in R.

Python calls NaN > 4 false, and would take x.mean() afresh from each new frame. Here a row of an
operation's result is missing where an operand's is, and what summarises the rows is kept.
"""

import copy
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._types import NDArray
from .categories import Categories
from .deferred import pd
from .expressions import LOGIC, Operation, parsed, standard_names
from .vectors import as_times, as_vector, missing_rows, require_no_times

_ARITHMETIC = {"Add", "Sub", "Mult", "Div", "FloorDiv", "Mod", "Pow", "MatMult", "USub"}
_ON_LABELS = {"Compare", "Subscript", "isin", "map"}  # long identifiers do not survive as floats


@dataclass(frozen=True)
class Evaluator:
    """While it `learns`, it fills `transforms` and `statistics`; later it only reads them."""

    variables: Mapping[str, Any]
    n_rows: int
    constants: Mapping[str, Any]
    transforms: dict[str, Any]
    statistics: dict[str, Any]
    learns: bool

    def __call__(self, text: str) -> Any:
        operation = parsed(text)
        with np.errstate(all="ignore"):
            value = self._tidied(self._run(operation, keeps_integers=operation.kind == "C"))
        is_vector = self.has_rows(value) and np.ndim(value) == 1 and not hasattr(value, "iloc")
        return as_vector(value) if is_vector and not _has_notes(value) else value

    def has_rows(self, value: Any) -> bool:
        if isinstance(value, dict):
            return bool(value) and all(map(self.has_rows, value.values()))
        value = value.codes if isinstance(value, Categories) else value
        shape = None if _has_own_index(value) else getattr(value, "shape", None)
        return isinstance(shape, tuple) and shape[:1] == (self.n_rows,)

    def _run(self, operation: Operation, keeps_integers: bool) -> Any:
        if not self.learns and operation.text in self.statistics:
            return self.statistics[operation.text]
        fixed, rows = {}, {n: self.variables[n] for n in operation.reads if n in self.variables}
        for name, part in operation.parts.items():
            fixed[name] = self._run(part, keeps_integers)
            if self._varies(part) and self.has_rows(fixed[name]):
                rows[name] = fixed.pop(name)
        exact = keeps_integers or operation.kind in _ON_LABELS
        rows = {name: _operand(value, operation.kind, exact) for name, value in rows.items()}
        _require_operands(operation.kind, fixed, rows, keeps_integers)
        result = self._apply(operation, fixed, rows)
        if self.learns and (self.has_rows(result) or not _is_data(result)):
            for name, value in fixed.items():
                if self._varies(operation.parts[name]) and _is_data(value):
                    self.statistics[operation.parts[name].text] = value
        return result

    def _varies(self, operation: Operation) -> bool:
        is_frozen = not self.learns and operation.text in self.statistics
        return not (is_frozen or operation.names.isdisjoint(self.variables))

    def _apply(self, operation: Operation, fixed: dict[str, Any], rows: dict[str, Any]) -> Any:
        names = standard_names() | {**self.constants, **fixed}
        function: Any = names.get(operation.kind) if operation.kind in operation.reads else None
        times = [v.dtype for v in rows.values() if _kind(v) in ("M", "m")]
        if times and operation.kind in ("Compare", "isin", "between", "Sub"):
            names |= {n: as_times(names[n], times[0]) for n in operation.reads if n in names}
        is_transform = hasattr(function, "__is_stateful_transform__")
        present = np.ones(self.n_rows, bool)
        for name in operation.needs & rows.keys():
            present &= ~missing_rows(rows[name], or_infinite=is_transform and self.learns)

        def on(rows: Mapping[str, Any]) -> Any:
            return eval(operation.code, {**names, "Q": rows.get, **rows})

        def on_present() -> Any:
            result = on({name: take_rows(value, present) for name, value in rows.items()})
            return self._spread(result, present)

        if is_transform:
            names[operation.kind] = functools.partial(function, _state=self._state(operation))
            for value in rows.values():
                require_no_times(value)
            if not present.all():
                return on_present()
        if present.all():
            return on(rows) if not self._varies(operation) else self._tidied(on(rows))
        # All rows first, since dropping some would close the gaps in a time series.
        try:
            result = self._tidied(on(rows))
        except TypeError, ValueError:
            return on_present()
        if _is_all_nan(result) and present.any():  # as np.median's is
            return on_present()
        if not self.has_rows(result) or (missing_rows(result) | present).all():
            return result
        needed = [rows[name] for name in operation.needs & rows.keys()]
        if all(type(v) is np.ndarray and v.shape[1:] == np.shape(result)[1:] != () for v in needed):
            return np.where(np.isnan(needed).any(0), np.nan, result)  # each member has its own gaps
        return self._spread(take_rows(result, present), present)

    def _state(self, operation: Operation) -> dict[str, Any]:
        """The knots, centre or polynomial that a transform learns."""
        if self.learns:
            return self.transforms.setdefault(operation.text, {})
        text = operation.text
        if text not in self.transforms:  # files of format 1 respell names as formulaic does
            for name in operation.names & self.variables.keys():
                text = text.replace(name, re.sub(r"^(?=\d)|\W", "_", name))
        return copy.deepcopy(self.transforms[text])

    def _tidied(self, value: Any) -> Any:
        """A list or Series with a value for each row in the types of `as_vector`."""
        if type(value) not in (list, pd.Series) or len(value) != self.n_rows:
            return value
        if isinstance(value, list):
            return np.array(value) if np.ndim(value) > 1 else as_vector(value)
        if not self.has_rows(value):  # pandas pairs rows by label
            return as_vector(ordered) if self.has_rows(ordered := value.sort_index()) else value
        return value if value.dtype in (float, bool) else as_vector(value)

    def _spread(self, value: Any, present: NDArray) -> Any:
        """From the `present` rows to all of them."""
        positions = np.where(present, present.cumsum() - 1, -1)

        def spread(part: Any) -> Any:
            if np.shape(part)[:1] != (present.sum(),):
                return part
            if np.ndim(part) == 1:
                part = as_vector(part)
                part = part.astype("boolean") if part.dtype == bool else part
                return part.reindex(positions).reset_index(drop=True)
            full = pd.DataFrame(np.asarray(part, float), columns=getattr(part, "columns", None))
            full = full.reindex(positions).reset_index(drop=True)
            return full if hasattr(part, "columns") else full.to_numpy()

        return _mapped(spread, value)


def take_rows(value: Any, rows: NDArray) -> Any:
    def take(part: Any) -> Any:
        return part.iloc[rows].reset_index(drop=True) if hasattr(part, "iloc") else part[rows]

    return _mapped(take, value)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Applied to each of a transform's columns, which keep formulaic's notes on them."""
    from formulaic import FactorValues

    if _has_notes(value):
        changed = _mapped(change, value.__wrapped__)
        return FactorValues(changed, metadata=value.__formulaic_metadata__)
    if isinstance(value, dict):
        return {key: _mapped(change, column) for key, column in value.items()}
    return change(value)


def _has_own_index(value: Any) -> bool:
    return hasattr(value, "iloc") and not value.index.equals(pd.RangeIndex(len(value)))


def _has_notes(value: object) -> bool:
    return hasattr(value, "__formulaic_metadata__")


def _kind(value: object) -> str:
    """NumPy's letter for its type, where it has one."""
    return getattr(getattr(value, "dtype", None), "kind", "")


def _operand(value: Any, kind: str, keeps_integers: bool) -> Any:
    """Integers as floats, whose powers do not wrap around, and True + True as 2."""
    if kind in LOGIC | _ARITHMETIC and type(value) is np.ndarray and value.ndim == 1:
        value = as_vector(value)
    if not hasattr(value, "iloc"):
        return value
    letter = _kind(value)
    if kind in LOGIC and letter in "if" and _is_logical(value):
        return value.astype("boolean")
    if letter == "b" and kind in _ARITHMETIC:
        return value.astype(int if keeps_integers and not value.hasnans else float)
    return value.astype(float) if letter == "i" and not keeps_integers else value


def _require_operands(
    kind: str, fixed: dict[str, Any], rows: dict[str, Any], keeps_integers: bool
) -> None:
    if kind in LOGIC and not all(map(_is_logical, (fixed | rows).values())):
        if kind == "BitXor":
            raise ValueError("^ is not a power in Python; write I(x**2)")
        if not keeps_integers or any(_kind(value) == "b" for value in rows.values()):
            raise ValueError("& | ~ take truth values, and bind more tightly than > does")
    if rows and kind in LOGIC | _ARITHMETIC and any(map(_has_own_index, fixed.values())):
        raise ValueError("pandas would pair these rows by label; make both columns of the data")


def _is_logical(value: Any) -> bool:
    if isinstance(value, bool) or _kind(value) == "b":
        return True
    return hasattr(value, "iloc") and bool(value.dropna().isin((0, 1)).all(axis=None))


def _is_data(value: object) -> bool:
    """Not a step on the way to some, such as `x.rolling(5)`."""
    kinds = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, list, tuple, dict)
    return isinstance(value, kinds) or pd.api.types.is_scalar(value) or hasattr(value, "devices")


def _is_all_nan(value: object) -> bool:
    is_numbers = isinstance(value, float) or _kind(value) == "f"
    return is_numbers and bool(np.isnan(np.asarray(value)).all())
