"""A formula with its data, and the keywords that name its columns."""

import builtins
import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._types import NDArray
from ..keeping import keep
from ..problem.arrays import unknown_name
from ..problem.design import Design, read_design
from ..problem.predictor import Predictor
from ..problem.tables import Table, columns_of
from .categories import Categories
from .deferred import pd
from .encoding import Encoding, count_rows
from .expressions import INTERCEPT, Term, is_standard, names_of, standard_names, unreadable
from .factors import Factors
from .parsing import sides_of


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    responses: tuple[Term, ...]
    terms: tuple[Term, ...]
    columns: Mapping[str, Any]  # of the data
    scope: Mapping[str, Any]  # the caller's names, which the columns hide
    keywords: Mapping[str, str] = field(default_factory=dict)  # where="speed > 2" and the like

    @classmethod
    def parse(
        cls, text: str, data: object, scope: Mapping[str, Any], **keywords: object
    ) -> Formula:
        columns = {} if data is None else columns_of(data)
        if columns is None:
            raise ValueError(f"data: expected a data frame or a dict, got {type(data).__name__}")
        named = {name: value for name, value in keywords.items() if isinstance(value, str)}
        return cls(text, *sides_of(text, tuple(columns)), columns, scope, named)

    def _read(
        self, terms: tuple[Term, ...], argument: str
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The names in `terms` that have a value for each row, and those that have another."""
        values = {}
        text = " ".join(text for term in terms for text, _ in term)
        for name in _names(terms, argument):
            is_called = re.search(rf"(?<![\w.]){re.escape(name)}\(", text)
            if name in self.columns and not is_called:
                values[name] = self.columns[name]
            elif name in self.scope and (callable(self.scope[name]) or not is_called):
                if not is_standard(name, self.scope[name]):
                    values[name] = self.scope[name]
            elif not (is_called or name in standard_names() or hasattr(builtins, name)):
                raise unknown_name(argument, name, self.columns)
        columns = {n: v for n, v in values.items() if v is self.columns.get(n, self)}
        arrays = {n: values[n] for n in _names(terms, argument, False) if _is_array(values.get(n))}
        if argument in self.keywords:  # where="trials.speed > 2" reads a frame as a frame
            arrays = {name: v for name, v in arrays.items() if not hasattr(v, "columns")}
        n_rows = count_rows({**self.columns, **self._first_response(), **arrays}, tuple(columns))
        rows = {
            n: v for n, v in values.items() if n in columns or (n in arrays and len(v) == n_rows)
        }
        return rows, {name: value for name, value in values.items() if name not in rows}

    def _first_response(self) -> dict[str, Any]:
        names = _names(self.responses[:1], "formula")
        return {name: self.scope[name] for name in names if _is_array(self.scope.get(name))}

    def _factors(self, terms: tuple[Term, ...], argument: str) -> tuple[Factors, dict[str, Any]]:
        rows, others = self._read(terms, argument)
        constants = {name: _as_it_is_now(value) for name, value in others.items()}
        return Factors(terms, tuple(rows), constants), rows

    def _term(self, text: str) -> tuple[Term]:
        is_name = text in self.columns or text.isidentifier()
        return (((text, "lookup" if is_name else "python"),),)

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The names on either side or in a keyword's expression that have a value for each row."""
        variables = self._read(self.responses + self.terms, "formula")[0]
        for argument, text in self.keywords.items():
            variables |= {} if text.isidentifier() else self._read(self._term(text), argument)[0]
        return variables

    def evaluate(self, argument: str, text: str) -> Any:
        """A column by its name, or an expression such as `"speed > 2"`."""
        return self._value(self._term(text), argument)

    def _value(self, terms: tuple[Term], argument: str) -> Any:
        (((text, method),),) = terms
        rows, others = self._read(terms, argument)
        if method == "lookup":
            if text not in (values := rows | others):
                raise unknown_name(argument, text, self.columns)
            value = values[text]
        else:
            factors = Factors(terms, tuple(rows), others)
            _, values = factors.learn(rows, count_rows(rows), argument, for_reuse=False)
            value = _plain(values[text], f"{argument}: {text}")
        return _without_gaps(value) if argument == "where" else value

    def response(self) -> Any:
        """One response, or a dict of several by label."""
        values = {term[0][0]: self._value((term,), "formula") for term in self.responses}
        return values if len(values) > 1 else values.popitem()[1]

    def design(
        self, intercept: bool, has_cut_points: bool, batch: tuple[int, ...], used: NDArray
    ) -> Design:
        """Cut points stand in for an intercept: categories are coded as if there were one."""
        intercept = intercept and INTERCEPT in self.terms and not has_cut_points
        terms = tuple(term for term in self.terms if term != INTERCEPT)
        terms = (INTERCEPT, *terms) if intercept or has_cut_points else terms
        factors, rows = self._factors(terms, "formula")
        encoding, matrix, names = Encoding.learn(self.text, factors, rows, np.any(used, axis=0))
        keywords = {
            argument: self._rule(argument, used.shape[1])
            for argument in ("offset", "exposure")
            if argument in self.keywords
        }
        columns = [name for term in names.values() for name in term]
        design = read_design(Table(matrix, columns), intercept, batch, used, "data")
        positions = {
            term: np.array([design.columns.groups[name] for name in own], int)
            for term, own in names.items()
        }
        return replace(design, terms=positions, encode=replace(encoding, keywords=keywords))

    def _rule(self, argument: str, n_rows: int) -> Factors:
        """How a new frame gives that keyword."""
        factors, rows = self._factors(self._term(self.keywords[argument]), argument)
        return factors.learn(rows, n_rows, argument)[0] if _is_expression(factors) else factors


def from_new_frame(argument: str, given: Any, x: object, predictor: Predictor, n_rows: int) -> Any:
    """The offset or exposure of new inputs: as given, else as the fit named it, as in R."""
    encoding = predictor.encode
    factors = encoding.keywords.get(argument) if isinstance(encoding, Encoding) else None
    if not isinstance(given, str) and (given is not None or factors is None):
        return given
    if (columns := columns_of(x)) is None:
        raise ValueError(f"{argument}: to name a column, pass x as a data frame or dict")
    if factors is None or given not in (None, factors.terms[0][0][0]):
        return Formula("", (), (), columns, {}).evaluate(argument, str(given))
    (((text, _),),) = factors.terms
    if missing := [name for name in factors.variables if name not in columns]:
        raise ValueError(
            f"x: it lacks the columns {missing}, which the fit's {argument}={text!r} needs; add "
            f"them, or pass {argument}={int(argument == 'exposure')} to predict without it"
        )
    if _is_expression(factors):
        return _plain(factors(columns, n_rows, argument)[text], f"{argument}: {text}")
    if (value := columns.get(text, factors.constants.get(text))) is None:
        raise ValueError(f"{argument}: the fit's {text!r} was not saved; pass {argument}=")
    return value


def _as_it_is_now(value: Any) -> object:
    is_function = isinstance(value, FunctionType | partial | MethodType)
    if is_function and not hasattr(value, "__is_stateful_transform__"):
        return keep(value)
    return value if callable(value) or isinstance(value, ModuleType) else copy.copy(value)


def _is_expression(factors: Factors) -> bool:
    return factors.terms[0][0][1] == "python"


def _names(terms: tuple[Term, ...], argument: str, settings: bool = True) -> list[str]:
    factors = [factor for term in terms for factor in term]
    names = [text for text, method in factors if method == "lookup"]
    for text in (text for text, method in factors if method == "python"):
        try:
            names += names_of(text, settings)
        except SyntaxError as error:
            raise unreadable(argument, error, text) from None
    return list(dict.fromkeys(names))


def _is_array(value: object) -> bool:
    shape = getattr(value, "shape", ())
    return isinstance(value, list | tuple) or (isinstance(shape, tuple) and len(shape) > 0)


def _plain(value: Any, name: str) -> Any:
    """An expression's result without the index that it was given on the way."""
    if isinstance(value, Categories) and value.levels:
        codes = value.require(value.levels, True, name)
        return pd.Categorical.from_codes(codes, value.levels, ordered=True)
    value = value.column if isinstance(value, Categories) else getattr(value, "__wrapped__", value)
    if not isinstance(value, pd.Series):
        return value
    if value.dtype == "boolean":
        return value.to_numpy(float, na_value=np.nan)
    return value.array if isinstance(value.dtype, pd.CategoricalDtype) else value.to_numpy()


def _without_gaps(where: Any) -> Any:
    """As in R's `subset`, a row whose condition is missing is left out."""
    values = np.asarray(where)
    missing = pd.isna(values)
    return np.where(missing, False, values).astype(float) if np.any(missing) else where
