"""The columns of a formula's terms, multiplied out from the values of their factors.

formulaic spends milliseconds in pandas on any table. Where the factors are numbers, standard
transforms or categories in treatment coding, it is only asked, once, which columns the terms have.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from ..problem.arrays import numeric
from .categories import Categories
from .expressions import INTERCEPT, Term, as_formula


class Encoded(NamedTuple):
    matrix: NDArray  # with the intercept, where there is one
    structure: Any  # formulaic's account of each term's columns


class _Columns(NamedTuple):
    """All that decides which columns a factor gives its terms."""

    factor: str
    labels: tuple[str, ...]  # none for a single vector of numbers
    is_category: bool = False
    spans_intercept: bool = False


def by_formulaic(terms: tuple[Term, ...], values: Mapping[str, Any], n_rows: int) -> Encoded:
    import pandas as pd
    from formulaic import ModelSpec
    from formulaic.transforms import C

    context = dict(values)
    for text, value in values.items():
        if isinstance(value, Categories):
            column = pd.Series(
                pd.Categorical.from_codes(value.codes, pd.Index(value.found, object))
            )
            context[text] = C(column, value.contrasts, spans_intercept=value.spans_intercept)
    # Dropping rows would part them from their weights.
    spec = ModelSpec(as_formula(terms), na_action="ignore", output="numpy")
    matrix = spec.get_model_matrix(pd.DataFrame(index=range(n_rows)), context=context)
    return Encoded(numeric(matrix.__wrapped__, "terms").astype(float), matrix.model_spec.structure)


def multiplied_out(terms: tuple[Term, ...], values: Mapping[str, Any]) -> Encoded | None:
    """What `by_formulaic` gives; None where that takes more than products."""
    from formulaic.utils.cast import as_columns

    if not values or any(text not in values for t in terms if t != INTERCEPT for text, _ in t):
        return None
    codings, columns = {}, []  # a coding is (columns, rows)
    for text, value in values.items():
        notes = getattr(value, "__formulaic_metadata__", None)
        if isinstance(value, Categories):
            if value.contrasts is not None or not value.spans_intercept or not value.found:
                return None
            codings[text] = np.arange(len(value.found))[:, None] == value.codes
            columns.append(_Columns(text, tuple(map(format, value.found)), is_category=True))
        elif notes is None and np.ndim(value) == 1:
            codings[text] = value[None]
            columns.append(_Columns(text, ()))
        elif notes and isinstance(block := as_columns(value), dict):
            codings[text] = np.stack(list(block.values())).astype(float, casting="same_kind")
            columns.append(_Columns(text, tuple(map(format, block)), False, notes.spans_intercept))
        else:
            return None
    if any(len(set(own.labels)) < len(own.labels) for own in columns):
        return None
    structure = _structure(terms, tuple(columns))
    matrix = _products(structure, codings)
    is_complete = matrix.shape[1] == sum(len(term.columns) for term in structure)
    return Encoded(matrix, structure) if is_complete else None


def _products(structure: Any, codings: Mapping[str, NDArray]) -> NDArray:
    _, n_rows = next(iter(codings.values())).shape
    blocks = []
    for product in (product for term in structure for product in term.scoped_terms):
        block = np.ones((1, n_rows))
        for part in product.factors:  # the first factor's columns vary fastest, as in R
            coding = codings[part.factor.expr][part.reduced :]
            block = (coding[:, None] * block).reshape(len(coding) * len(block), n_rows)
        blocks.append(block)
    return np.concatenate(blocks).T


@functools.lru_cache(maxsize=64)
def _structure(terms: tuple[Term, ...], factors: tuple[_Columns, ...]) -> Any:
    """From a table of one row, in which each factor is looked up by its text."""
    import pandas as pd
    from formulaic import FactorValues, ModelSpec

    row: dict[str, Any] = {}
    for text, labels, is_category, spans_intercept in factors:
        if is_category:
            row[text] = pd.Series(pd.Categorical(labels[:1], labels))
        elif labels:
            block = dict.fromkeys(labels, np.ones(1))
            row[text] = FactorValues(
                block, kind="numerical", spans_intercept=spans_intercept, drop_field=labels[0]
            )
        else:
            row[text] = np.ones(1)
    spec = ModelSpec(as_formula(terms), output="numpy")
    return spec.get_model_matrix(pd.DataFrame(index=[0]), context=row).model_spec.structure
