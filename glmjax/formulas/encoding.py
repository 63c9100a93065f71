"""The right side of a formula as a rule that turns any table into the same columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._types import NDArray
from ..problem.arrays import numeric
from ..problem.tables import columns_of
from .categories import MISSING, Categories
from .deferred import pd
from .expressions import INTERCEPT, Term, unreadable
from .factors import Factors, from_json, to_json
from .vectors import missing_rows, require_no_times


@dataclass(frozen=True, eq=False)
class Encoding:
    formula: str
    factors: Factors
    levels: Mapping[str, list[Any]]  # of each categorical factor
    keywords: Mapping[str, Factors] = field(default_factory=dict)  # a named offset and exposure

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.factors.terms

    @classmethod
    def learn(
        cls, formula: str, factors: Factors, columns: Mapping[str, Any], used: NDArray
    ) -> tuple[Encoding, NDArray, dict[str, list[str]]]:
        """The rule that these data fix, their matrix, and the names of its columns by term.

        As in R, levels that no `used` row has are dropped.
        """
        factors, values = factors.learn(columns, len(used), "formula")
        values = {text: _checked(text, v, len(used), "formula") for text, v in values.items()}
        rows = used if used.any() else ~used
        levels = {t: v.levels_in(rows) for t, v in values.items() if isinstance(v, Categories)}
        encoding = cls(formula, factors, levels)
        matrix, names = encoding._encode(values, len(used), used, "data")
        if not np.isfinite(matrix).all():
            _require_values(values, used)
        return encoding, matrix, names

    def __call__(self, table: Any) -> NDArray:
        """The columns, less the intercept; NaN in the rows that lack a value."""
        columns, variables = columns_of(table), self.factors.variables
        if columns is None or not columns.keys() >= set(variables):
            missing = [name for name in variables if name not in (columns or ())]
            raise ValueError(f"x: expected a data frame or dict with the columns {missing}")
        n_rows, values = count_rows(columns, variables), {}
        for text, value in self.factors(columns, n_rows, "x").items():
            is_category = text in self.levels and hasattr(value, "iloc")
            values[text] = (
                Categories.of(value) if is_category else _checked(text, value, n_rows, "x")
            )
            if isinstance(values[text], Categories) != (text in self.levels):
                raise ValueError(f"x: {text} must hold the same kind of values as before")
        return self._encode(values, n_rows, True, "x")[0]

    def _encode(
        self, values: dict[str, Any], n_rows: int, needed: NDArray | bool, argument: str
    ) -> tuple[NDArray, dict[str, list[str]]]:
        """The columns and their names by term, less the intercept."""
        from formulaic.transforms import C

        is_lost, coded = np.zeros(n_rows, bool), dict(values)
        for text, levels in self.levels.items():
            value = values[text]
            codes = value.require(levels, needed, f"{argument}: {text}")
            is_lost |= codes == MISSING
            if value.levels:  # each of them has its column, whether or not it occurs
                codes, levels = np.maximum(value.among(value.levels), MISSING), value.levels
            column = pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels, object)))
            coded[text] = C(column, value.contrasts, spans_intercept=value.spans_intercept)
        try:
            matrix, names = _model_matrix(self.terms, coded, n_rows)
        except Exception as error:
            raise unreadable("formula" if argument == "data" else argument, error) from None
        matrix[is_lost] = np.nan
        names.pop("1", None)
        return matrix[:, INTERCEPT in self.terms :], names

    def state(self) -> dict[str, Any]:
        """Plain JSON."""
        keywords = {name: factors.state() for name, factors in self.keywords.items()}
        own = {"formula": self.formula, "levels": to_json(self.levels), "keywords": keywords}
        return own | self.factors.state()

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Encoding:
        keywords = {name: Factors.from_state(s) for name, s in state.get("keywords", {}).items()}
        levels = from_json(state["levels"])
        return cls(state["formula"], Factors.from_state(state), levels, keywords)


def count_rows(columns: Mapping[str, Any], first: tuple[str, ...] = ()) -> int:
    """The length of the first vector, looking at those columns `first`."""
    vectors = (columns[name] for name in (*first, *columns) if np.ndim(columns[name]))
    return len(next(vectors, [0]))


def _model_matrix(
    terms: tuple[Term, ...], values: Mapping[str, Any], n_rows: int
) -> tuple[NDArray, dict[str, list[str]]]:
    """formulaic's columns and their names by term. It looks each factor up by its text."""
    from formulaic import ModelSpec, SimpleFormula
    from formulaic.parser import types

    def factor(text: str, method: str) -> types.Factor:
        return types.Factor(text, eval_method=method if method == "literal" else "lookup")

    formula = SimpleFormula([types.Term([factor(*f) for f in t]) for t in terms], _ordering="none")
    # Dropping rows would part them from their weights.
    spec = ModelSpec(formula, na_action="ignore", output="numpy")
    matrix = spec.get_model_matrix(pd.DataFrame(index=range(n_rows)), context=values)
    names = {str(row.term): list(row.columns) for row in matrix.model_spec.structure}
    return numeric(matrix.__wrapped__, "terms").astype(float), names


def _require_values(values: Mapping[str, Any], used: NDArray) -> None:
    for text, value in values.items():
        if len(rows := np.flatnonzero(used & missing_rows(value, or_infinite=True))):
            raise ValueError(
                f"data: row {rows[0]} of {text!r} holds NaN or infinity; leave such rows out with "
                "where=, as in where='x.notna()'"
            )


def _checked(text: str, value: Any, n_rows: int, argument: str) -> Any:
    """A factor as categories, a vector of floats, or several columns."""
    column: Any = next(iter(value.values()), None) if isinstance(value, dict) else value
    try:
        if np.shape(column.codes if isinstance(column, Categories) else column)[:1] != (n_rows,):
            raise ValueError(f"expected a value for each of the {n_rows} rows")
        if getattr(getattr(value, "__formulaic_metadata__", None), "encoder", None):
            raise ValueError("its levels could not be kept for a new frame; use C()")
        if not isinstance(value, pd.Series):
            return value
        if not value.index.equals(pd.RangeIndex(n_rows)):
            raise ValueError("the result's index is not that of the rows")
        require_no_times(value)
        if value.dtype.kind == "c":
            raise ValueError("expected real numbers")
    except ValueError as error:
        raise unreadable(argument, error, text) from None
    return (
        Categories.of(value) if value.dtype.kind == "O" else value.to_numpy(float, na_value=np.nan)
    )
