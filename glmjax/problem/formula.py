"""A formula with its data, read through formulaic."""

import builtins
import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from .._types import NDArray
from .arrays import unknown_name
from .design import Design, read_design
from .encoding import Encoding
from .expressions import INTERCEPT, Term, names_of, standard_names, unreadable, vectors_of
from .tables import Table, columns_of


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    responses: tuple[Term, ...]
    terms: tuple[Term, ...]
    columns: Mapping[str, Any]  # of the data
    scope: Mapping[str, Any]  # the caller's names, which the columns hide

    @classmethod
    def parse(cls, text: str, data: Any, scope: Mapping[str, Any]) -> "Formula":
        columns = {} if data is None else columns_of(data)
        if columns is None:
            raise ValueError(f"data: expected a data frame or a dict, got {type(data).__name__}")
        return cls(text, *_sides(text, tuple(columns)), columns, scope)

    def _names(self, terms: tuple[Term, ...], settings: bool = True) -> list[str]:
        factors = [factor for term in terms for factor in term]
        names = [text for text, method in factors if method == "lookup"]
        for text in (text for text, method in factors if method == "python"):
            names += names_of(text, settings)
        return list(dict.fromkeys(names))

    def _read(self, terms: tuple[Term, ...]) -> dict[str, Any]:
        """The value of each name in `terms` that the data or the caller defines."""
        values, standard = {}, standard_names()
        text = " ".join(text for term in terms for text, _ in term)
        for name in self._names(terms):
            is_called = re.search(rf"(?<![\w.]){re.escape(name)}\(", text)
            if name in self.columns and not is_called:
                values[name] = self.columns[name]
            elif name in self.scope and (callable(self.scope[name]) or not is_called):
                values[name] = self.scope[name]
            elif not (is_called or name in standard or hasattr(builtins, name)):
                raise unknown_name("formula", name, self.columns)
        return {name: v for name, v in values.items() if v is not standard.get(name, self)}

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The names on either side that have a value for each row."""
        terms = self.responses + self.terms
        values = self._read(terms)
        arrays = {
            name: values[name]
            for name in self._names(terms, settings=False)
            if name in values and (name in self.columns or _is_array(values[name]))
        }
        first = next(iter({**self.columns, **arrays}.values()), ())
        return {n: v for n, v in arrays.items() if n in self.columns or len(v) == len(first)}

    def evaluate(self, argument: str, text: str) -> Any:
        """A column by its name, or an expression such as `"speed > 2"`."""
        from formulaic.utils.stateful_transforms import stateful_eval

        if text in self.columns:
            return self.columns[text]
        try:
            values = self._read((((text, "python"),),))
            if text in values:
                return values[text]
            variables = {name: v for name, v in values.items() if name in self.columns}
            constants = {name: v for name, v in values.items() if name not in variables}
            n_rows = len(next(iter(variables.values()), ()))
            vectors, others = vectors_of(variables, n_rows)
            context = {**standard_names(), **constants, **others, **vectors}
            with np.errstate(all="ignore"):
                result = stateful_eval(text, context, None, None, None)
        except Exception as error:
            message = str(error).removeprefix("formula: ")
            raise unreadable(argument, ValueError(message)) from None
        result = getattr(result, "__wrapped__", result)
        return getattr(result, "array", result)  # without the index that `vectors_of` gave it

    def response(self) -> Any:
        """One response, or a dict of several by label."""
        if any(len(term) != 1 or term[0][1] == "literal" for term in self.responses):
            raise ValueError("formula: join responses with +, and put arithmetic inside I()")
        texts = {
            t: t if m == "python" or t.isidentifier() else f"`{t}`" for ((t, m),) in self.responses
        }
        values = {
            label: self.evaluate("formula", label if label in self.columns else text)
            for label, text in texts.items()
        }
        return values if len(values) > 1 else values.popitem()[1]

    def design(
        self, intercept: bool, has_cut_points: bool, batch: tuple[int, ...], used: NDArray
    ) -> Design:
        """Cut points stand in for an intercept: categories are coded as if there were one."""
        intercept = intercept and INTERCEPT in self.terms and not has_cut_points
        terms = tuple(term for term in self.terms if term != INTERCEPT)
        values, per_row = self._read(terms), self.variables
        constants = {
            name: value if callable(value) or isinstance(value, ModuleType) else copy.copy(value)
            for name, value in values.items()
            if name not in per_row
        }
        variables = tuple(name for name in values if name in per_row)
        terms = (INTERCEPT, *terms) if intercept or has_cut_points else terms
        encoding, matrix, names = Encoding(self.text, terms, variables, constants, {}, {}).learn(
            per_row, np.any(used, axis=0)
        )
        columns = [name for term in names.values() for name in term]
        design = read_design(Table(matrix, columns), intercept, batch, used, "data")
        positions = {
            term: np.array([design.columns.groups[name] for name in own], int)
            for term, own in names.items()
        }
        return replace(design, terms=positions, encode=encoding)


@lru_cache(maxsize=256)
def _sides(text: str, columns: tuple[Any, ...]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The responses and the terms. A dot stands for the `columns` that the formula leaves out."""
    import formulaic

    try:
        parsed = formulaic.Formula(
            text, _context={"__formulaic_variables_available__": list(columns)}
        )
    except Exception as error:
        raise unreadable("formula", error) from None
    sides = [getattr(parsed, "lhs", []), getattr(parsed, "rhs", parsed)]
    if not all(isinstance(side, list | formulaic.SimpleFormula) for side in sides):
        raise ValueError("formula: expected one ~ and no |, as in 'count ~ x + C(group)'")
    responses, terms = (
        tuple(tuple((f.expr, f.eval_method.value) for f in term.factors) for term in side)
        for side in sides
    )
    return responses, terms


def _is_array(value: Any) -> bool:
    shape = getattr(value, "shape", ())
    return isinstance(value, list | tuple) or (isinstance(shape, tuple) and len(shape) > 0)
