"""The right side of a formula as a rule that turns any table into the same columns."""

import contextlib
import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from .._types import NDArray
from .arrays import numeric
from .expressions import (
    INTERCEPT,
    Term,
    as_formula,
    is_plain,
    names_of,
    standard_names,
    unreadable,
    vectors_of,
)
from .products import Encoded, multiplied_out
from .tables import columns_of


@dataclass(frozen=True, eq=False)
class Encoding:
    formula: str
    terms: tuple[Term, ...]
    variables: tuple[str, ...]  # the names that have a value for each row
    constants: Mapping[str, Any]  # the other names, as the caller's scope held them
    levels: Mapping[str, list[Any]]  # of each categorical factor
    transforms: Mapping[str, Any]  # what the fit's data fixed: knots, centres, polynomials
    is_trusted: bool = True  # not read from a file

    def __call__(self, table: Any) -> NDArray:
        """The columns, less the intercept; NaN in the rows that lack a value."""
        if not self.is_trusted:
            self._require_plain()
        columns = columns_of(table)
        if columns is None or not columns.keys() >= set(self.variables):
            missing = [name for name in self.variables if name not in (columns or ())]
            raise ValueError(f"x: expected a data frame or dict with the columns {missing}")
        n_rows = len(np.atleast_1d(columns[(*self.variables, *columns)[0]]))
        return self._checked(self._encode(columns, n_rows, "x"), True, "x")

    def learn(
        self, columns: Mapping[str, Any], used: NDArray
    ) -> tuple["Encoding", NDArray, dict[str, list[str]]]:
        """The rule that these data fix, their matrix, and the names of its columns by term.

        As in R, levels that no `used` row has are dropped.
        """
        encoded = self._encode(columns, len(used), "data")
        found = encoded.levels
        present = {f: set(np.asarray(v.array, object)[used]) for f, v in encoded.categories.items()}
        levels = {f: [v for v in found[f] if v in present[f] or not used.any()] for f in found}
        learnt = replace(self, levels=levels, transforms=encoded.transforms)
        if levels != found:
            encoded = learnt._encode(columns, len(used), "data")
        names = {str(row.term): list(row.columns) for row in encoded.structure}
        names.pop("1", None)
        return learnt, learnt._checked(encoded, used, "data"), names

    def _encode(self, columns: Mapping[str, Any], n_rows: int, argument: str) -> Encoded:
        variables = {name: columns[name] for name in self.variables}
        vectors, others = vectors_of(variables, n_rows, self._in_categories())
        if not (self.constants or others):  # the caller's names may mean anything
            # After any failure formulaic tries again, and says what is wrong.
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                encoded = multiplied_out(self.terms, vectors, self.levels, self.transforms)
                if encoded and (not self.levels or encoded.levels == self.levels):
                    return encoded
        return self._by_formulaic(vectors, {**self.constants, **others}, n_rows, argument)

    def _by_formulaic(
        self, vectors: Mapping[str, Any], others: Mapping[str, Any], n_rows: int, argument: str
    ) -> Encoded:
        import pandas as pd
        from formulaic import ModelSpec
        from formulaic.materializers import PandasMaterializer
        from formulaic.parser.types import Factor

        kind = Factor.Kind.CATEGORICAL
        spec = ModelSpec(
            as_formula(self.terms),
            na_action="ignore",  # dropping rows would part them from their weights
            output="numpy",
            transform_state=copy.deepcopy(dict(self.transforms)),
            encoder_state={f: (kind, {"categories": v}) for f, v in self.levels.items()},
        )
        frame = pd.DataFrame(vectors, index=range(n_rows))
        materializer = PandasMaterializer(frame, {**standard_names(), **others})
        try:
            with warnings.catch_warnings(action="ignore"):  # of unseen levels, refused below
                matrix = materializer.get_model_matrix(spec)
        except Exception as error:
            raise unreadable("formula" if argument == "data" else argument, error) from None
        categories = {
            text: pd.Series(factor.values.__wrapped__)
            for text, factor in materializer.factor_cache.items()
            if factor.metadata.kind is kind
        }
        if self.levels and (texts := categories.keys() ^ self.levels.keys()):
            raise ValueError(
                f"{argument}: {texts.pop()} must hold the same kind of values as before"
            )
        learnt = matrix.model_spec
        return Encoded(
            numeric(matrix.__wrapped__, argument).astype(float),
            learnt.structure,
            categories,
            {factor: learnt.encoder_state[factor][1]["categories"] for factor in categories},
            learnt.transform_state,
        )

    def _checked(self, encoded: Encoded, needed: Any, argument: str) -> NDArray:
        """formulaic would code a missing or unseen level as the reference level."""
        for factor, values in encoded.categories.items():
            levels = self.levels.get(factor, [])
            is_lost = ~values.isin(levels).to_numpy()
            if is_lost.any() and (unseen := is_lost & values.notna().to_numpy() & needed).any():
                raise ValueError(
                    f"{argument}: {factor} has the level {values[unseen].tolist()[0]!r}, which "
                    f"is not among the fit's levels {levels[:30]}"
                )
            encoded.matrix[is_lost] = np.nan
        return encoded.matrix[:, INTERCEPT in self.terms :]

    def _expressions(self) -> list[str]:
        return [text for term in self.terms for text, method in term if method == "python"]

    def _in_categories(self) -> set[str]:
        calls = [text for text in self._expressions() if text.startswith("C(")]
        return {name for text in calls for name in names_of(text)}

    def _require_plain(self) -> None:
        for text in self._expressions():
            if not is_plain(text, {*self.variables, *self.constants}):
                raise ValueError(
                    f"x: a loaded fit runs only arithmetic and the standard transforms, which "
                    f"{text!r} goes beyond; make that term a column of the frame and fit again"
                )

    def state(self) -> dict[str, Any]:
        """Plain JSON. Functions and other objects of the caller's are left out."""
        state = {field.name: getattr(self, field.name) for field in fields(self)[:-1]}
        state["constants"] = {name: _storable(value) for name, value in self.constants.items()}
        return {name: _to_json(value) for name, value in state.items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Encoding":
        values = {field.name: _from_json(state[field.name]) for field in fields(cls)[:-1]}
        values["terms"] = tuple(tuple(map(tuple, term)) for term in values["terms"])
        return cls(**values, is_trusted=False)


def _storable(value: Any) -> Any:
    try:
        _to_json(value)
    except ValueError:
        return None  # which also hides any standard transform of the same name
    return value


def _to_json(value: Any) -> Any:
    """Dicts as lists of pairs, since JSON would turn their integer keys into text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {"pairs": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": _to_json(value.tolist())}
    if isinstance(value, list | tuple | range):
        return [_to_json(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"formula: {value!r} cannot be saved; use text or numbers as levels")


def _from_json(value: Any) -> Any:
    if isinstance(value, dict) and "pairs" in value:
        return {key: _from_json(item) for key, item in value["pairs"]}
    if isinstance(value, dict):
        return np.array(value["array"])
    return [_from_json(item) for item in value] if isinstance(value, list) else value
