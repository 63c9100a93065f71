"""The values of some terms' factors, which mean in a new frame what they meant in the fit's."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from .._types import NDArray
from .categories import Categories
from .deferred import pd
from .evaluation import Evaluator, take_rows
from .expressions import Term, is_plain, names_of, unreadable
from .vectors import ColumnType, read_variable, type_of, with_type

_SAME = 1e-6  # of a column's range: more than the rounding of a function in float32
_ROUNDING = 1e-12  # relative, for a column that has no range


@dataclass(frozen=True, eq=False)
class Factors:
    terms: tuple[Term, ...]
    variables: tuple[str, ...]  # the names that have a value for each row
    constants: Mapping[str, Any]  # the other names, as the caller's scope held them
    transforms: dict[str, Any] = field(default_factory=dict)  # knots, centres, polynomials
    statistics: dict[str, Any] = field(default_factory=dict)  # x.mean() and the like
    types: Mapping[str, ColumnType] = field(default_factory=dict)  # of the variables
    bound: Mapping[str, str] = field(default_factory=dict)  # ranks and the like: see `_digest`
    is_trusted: bool = True  # not read from a file

    def learn(
        self, columns: Mapping[str, Any], n_rows: int, argument: str, for_reuse: bool = True
    ) -> tuple[Factors, dict[str, Any]]:
        """With what these data fix; and each factor's values."""
        variables = {n: read_variable(n, columns[n], n_rows, "data") for n in self.variables}
        learnt = replace(self, transforms={}, statistics={})
        values = learnt._values(variables, n_rows, argument, learns=True)
        if not for_reuse:
            return learnt, values
        types = {name: type_of(v) for name, v in variables.items() if v.ndim == 1}
        bound = {
            text: _digest(variables)
            for text in self._expressions()
            if not self._is_known_rowwise(text)
            and learnt._uses_other_rows(text, variables, values[text])
        }
        return replace(learnt, types=types, bound=bound), values

    def __call__(self, columns: Mapping[str, Any], n_rows: int, argument: str) -> dict[str, Any]:
        """Each factor's values in a new frame."""
        known, frozen = (*self.variables, *self.constants), tuple(self.statistics)
        for text in () if self.is_trusted else self._expressions():
            if not is_plain(text, known, frozen):
                raise ValueError(
                    f"{argument}: a loaded fit runs only arithmetic and the standard transforms, "
                    f"which {text!r} goes beyond; make it a column of the frame and fit again"
                )
        variables = {n: read_variable(n, columns[n], n_rows, argument) for n in self.variables}
        for name, wanted in self.types.items():
            try:
                if variables[name].ndim != 1:
                    raise ValueError("expected one column")
                variables[name] = with_type(variables[name], wanted)
            except (TypeError, ValueError) as error:
                raise unreadable(argument, error, f"the column {name!r}") from None
        for text, digest in self.bound.items():
            if not variables or digest != _digest(variables):
                raise ValueError(
                    f"{argument}: the value of {text} in a row depends on the other rows, so it "
                    "would mean something else in a new frame; make it a column of both frames, "
                    "or use scale(), center(), poly(), a spline or fixed break points"
                )
        return self._values(variables, n_rows, argument, learns=False)

    def _evaluator(self, variables: Mapping[str, Any], n_rows: int, learns: bool) -> Evaluator:
        return Evaluator(
            variables, n_rows, self.constants, self.transforms, self.statistics, learns
        )

    def _values(
        self, variables: Mapping[str, Any], n_rows: int, argument: str, learns: bool
    ) -> dict[str, Any]:
        evaluate, values = self._evaluator(variables, n_rows, learns), {}
        for text, method in dict(factor for term in self.terms for factor in term).items():
            try:
                if method == "python":
                    values[text] = evaluate(text)
                elif method == "lookup":
                    values[text] = variables.get(text, self.constants.get(text))
            except Exception as error:
                raise unreadable(argument, error, text) from None
        return values

    def _expressions(self) -> list[str]:
        return [text for term in self.terms for text, method in term if method == "python"]

    def _is_known_rowwise(self, text: str) -> bool:
        """The caller's names may mean anything."""
        return is_plain(text, self.variables) and self.constants.keys().isdisjoint(names_of(text))

    def _uses_other_rows(self, text: str, variables: Mapping[str, Any], value: Any) -> bool:
        """Whether some stretch of rows, taken alone, gets other values than it did among all.

        A value that goes missing, as a lag's first does, misleads nobody.
        """
        if not np.ndim(value) and not isinstance(value, dict | Categories):
            return bool(variables)
        whole = _as_frame(value)
        n_rows, (ranks, _) = len(whole), whole.iloc[:, 0].factorize(sort=True)
        starts = {ranks.argmax(), (ranks == 0).argmax(), n_rows // 3}  # the extremes tell most
        stretches = [(row, row + size) for row in starts for size in (1, 5)]
        for start, stop in [*stretches, (0, n_rows // 2), (n_rows // 2, n_rows)]:
            rows = np.arange(start, min(stop, n_rows))
            alone = {name: take_rows(column, rows) for name, column in variables.items()}
            try:
                part = _as_frame(self._evaluator(alone, len(rows), learns=False)(text))
            except Exception:
                if len(rows) > 1:  # a function may just be unfit for a single row
                    return True
            else:
                if not _agrees(part, whole, rows):
                    return True
        return False

    def state(self) -> dict[str, Any]:
        """Plain JSON. Functions and other objects of the caller's are left out."""
        state = {entry.name: getattr(self, entry.name) for entry in fields(self)[:-1]}
        state["constants"] = {n: v if _is_storable(v) else None for n, v in self.constants.items()}
        for name in ("statistics", "types"):
            state[name] = {key: v for key, v in state[name].items() if _is_storable(v)}
        return {name: to_json(value) for name, value in state.items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Factors:
        values = {f.name: from_json(state[f.name]) for f in fields(cls)[:-1] if f.name in state}
        values["terms"] = tuple(tuple(map(tuple, term)) for term in values["terms"])
        return cls(**values, is_trusted=False)


def _as_frame(value: object) -> pd.DataFrame:
    value = value.column if isinstance(value, Categories) else value
    return pd.DataFrame(getattr(value, "__wrapped__", value))


def _agrees(part: pd.DataFrame, whole: pd.DataFrame, rows: NDArray) -> bool:
    if len(part) != len(rows) or not part.columns.equals(whole.columns):
        return False
    for name, column in part.items():
        known = column.notna().to_numpy()
        found, wanted = column[known], whole[name].iloc[rows[known]]
        if wanted.dtype == float and found.dtype.kind in "bif":
            spread = np.ptp(finite) if len(finite := whole[name][np.isfinite(whole[name])]) else 0
            if not np.allclose(found.astype(float), wanted, rtol=_ROUNDING, atol=_SAME * spread):
                return False
        elif wanted.hasnans or found.tolist() != wanted.tolist():
            return False
    return True


def _digest(variables: Mapping[str, Any]) -> str:
    """Tells the fit's own frame, the only one in which a rank is what it was."""
    rows = [pd.util.hash_pandas_object(pd.DataFrame(v)).to_numpy() for v in variables.values()]
    return hashlib.sha256(np.array(rows).tobytes()).hexdigest()


def _is_storable(value: object) -> bool:
    try:
        to_json(value)
    except ValueError:
        return False
    return True


def to_json(value: object) -> Any:
    """Dicts as lists of pairs, since JSON would turn their integer keys into text."""
    if isinstance(value, pd.Timestamp | np.datetime64):
        return {"time": pd.Timestamp(value).isoformat()}
    if isinstance(value, pd.Timedelta | np.timedelta64):
        return {"duration": pd.Timedelta(value).isoformat()}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {"pairs": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": to_json(value.tolist())}
    if isinstance(value, list | tuple | range):
        return [to_json(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"formula: {value!r} cannot be saved; use text or numbers as levels")


def from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return [from_json(item) for item in value] if isinstance(value, list) else value
    if "pairs" in value:
        return {key: from_json(item) for key, item in value["pairs"]}
    if "array" in value:
        return np.array(value["array"])
    return pd.Timestamp(value["time"]) if "time" in value else pd.Timedelta(value["duration"])
