"""The columns of a simple formula, multiplied out in NumPy.

formulaic spends milliseconds in pandas on any table. Where the factors are numbers, standard
transforms or categories in treatment coding, it is only asked, once, which columns the terms have.
"""

import copy
import functools
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from .expressions import INTERCEPT, Term, as_formula, is_numerical, standard_names

_CATEGORY = re.compile(r"C\((\w+)\)")


class Encoded(NamedTuple):
    matrix: NDArray  # with the intercept, where there is one
    structure: Any  # formulaic's account of each term's columns
    categories: Mapping[str, Any]  # each categorical factor's values, as a pandas Series
    levels: Mapping[str, list[Any]]
    transforms: Mapping[str, Any]


class _Columns(NamedTuple):
    """All that decides which columns a factor gives its terms."""

    factor: str
    labels: tuple[str, ...]  # none for a single vector of numbers
    is_category: bool = False
    spans_intercept: bool = False


def multiplied_out(
    terms: tuple[Term, ...],
    vectors: Mapping[str, Any],
    known_levels: Mapping[str, list[Any]],
    transforms: Mapping[str, Any],
) -> Encoded | None:
    """What formulaic makes of these pandas Series; None where that takes more than products."""
    factors = dict(factor for term in terms if term != INTERCEPT for factor in term)
    if not factors or not all(_is_simple(*factor, vectors) for factor in factors.items()):
        return None
    codings, categories, levels, columns = {}, {}, {}, []  # a coding is (columns, rows)
    transforms = copy.deepcopy(dict(transforms))
    for text, method in factors.items():
        category = _CATEGORY.fullmatch(text) if method == "python" else None
        if method == "python" and not category:
            codings[text], own = _transformed(text, vectors, transforms)
        elif (values := vectors[category[1] if category else text]).dtype.kind not in "biufO":
            return None
        elif category or values.dtype.kind == "O":
            categories[text] = values
            levels[text], codings[text] = _indicators(values, known_levels.get(text))
            own = _Columns(text, tuple(map(format, levels[text])), is_category=True)
        else:
            codings[text], own = values.to_numpy(float)[None], _Columns(text, ())
        columns.append(own)
    structure = _structure(terms, tuple(columns))
    matrix = _products(structure, codings)
    is_complete = matrix.shape[1] == sum(len(term.columns) for term in structure)
    return Encoded(matrix, structure, categories, levels, transforms) if is_complete else None


def _is_simple(text: str, method: str, vectors: Mapping[str, Any]) -> bool:
    if method != "python":
        return method == "lookup" and text in vectors
    if category := _CATEGORY.fullmatch(text):
        return category[1] in vectors and "C" not in vectors
    return is_numerical(text, tuple(vectors))


def _transformed(
    text: str, vectors: Mapping[str, Any], transforms: dict[str, Any]
) -> tuple[NDArray, _Columns]:
    """An expression's columns. What it learns from the data goes into `transforms`."""
    from formulaic.utils.cast import as_columns
    from formulaic.utils.stateful_transforms import stateful_eval

    result = stateful_eval(text, ChainMap({**vectors}, standard_names()), None, transforms, None)
    values = as_columns(result)
    if not isinstance(values, dict):
        coding, columns = np.stack([getattr(values, "__wrapped__", values)]), _Columns(text, ())
    else:
        spans_intercept = result.__formulaic_metadata__.spans_intercept
        coding = np.stack(list(values.values()))
        columns = _Columns(text, tuple(map(format, values)), False, spans_intercept)
    return coding.astype(float, casting="same_kind"), columns


def _indicators(values: Any, levels: list[Any] | None) -> tuple[list[Any], NDArray]:
    """The levels, and for each of them which rows have it."""
    import pandas as pd

    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, found = values.array.codes, values.dtype.categories.tolist()
    else:
        codes, unique = pd.factorize(values.to_numpy(), sort=True)
        found = unique.tolist()
    levels, numbers = levels or found, {level: code for code, level in enumerate(found)}
    wanted = np.array([numbers.get(level, len(found)) for level in levels])
    return levels, wanted[:, None] == codes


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
    looked_up = tuple(
        term if term == INTERCEPT else tuple((text, "lookup") for text, _ in term) for term in terms
    )
    spec = ModelSpec(as_formula(looked_up), output="numpy")
    return spec.get_model_matrix(pd.DataFrame(index=[0]), context=row).model_spec.structure
