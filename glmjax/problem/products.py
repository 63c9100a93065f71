"""The columns of a simple formula, multiplied out in NumPy.

formulaic spends milliseconds in pandas on any table. Where each factor is one vector, of numbers
or of categories in treatment coding, it is only asked, once, which columns the terms have.
"""

import functools
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from .expressions import INTERCEPT, Term, as_formula, is_arithmetic, standard_names

_CATEGORY = re.compile(r"C\((\w+)\)")


class Encoded(NamedTuple):
    matrix: NDArray  # with the intercept, where there is one
    structure: Any  # formulaic's account of each term's columns
    categories: Mapping[str, Any]  # each categorical factor's values, as a pandas Series
    levels: Mapping[str, list[Any]]
    transforms: Mapping[str, Any]


def multiplied_out(
    terms: tuple[Term, ...], vectors: Mapping[str, Any], known_levels: Mapping[str, list[Any]]
) -> Encoded | None:
    """What formulaic makes of these pandas Series; None where that takes more than products."""
    factors = dict(factor for term in terms if term != INTERCEPT for factor in term)
    if not factors or not all(_is_vector(*factor, vectors) for factor in factors.items()):
        return None
    codings, categories, levels = {}, {}, {}  # a coding is (columns, rows)
    for text, method in factors.items():
        values = _evaluated(text, method, vectors)
        is_column = method == "lookup" or _CATEGORY.fullmatch(text)
        if values.ndim != 1 or values.dtype.kind not in ("biufO" if is_column else "biuf"):
            return None
        if values.dtype.kind == "O" or _CATEGORY.fullmatch(text):
            categories[text] = values
            levels[text], codings[text] = _indicators(values, known_levels.get(text))
        else:
            codings[text] = np.asarray(values, float)[None]
    labels = tuple((text, tuple(map(format, own))) for text, own in levels.items())
    structure, blocks = _structure(terms, labels), []
    n_rows = len(values)
    for product in (product for term in structure for product in term.scoped_terms):
        block = np.ones((1, n_rows))
        for part in product.factors:  # the first factor's columns vary fastest, as in R
            coding = codings[part.factor.expr][part.reduced :]
            block = (coding[:, None] * block).reshape(len(coding) * len(block), n_rows)
        blocks.append(block)
    matrix = np.concatenate(blocks).T
    is_complete = matrix.shape[1] == sum(len(term.columns) for term in structure)
    return Encoded(matrix, structure, categories, levels, {}) if is_complete else None


def _is_vector(text: str, method: str, vectors: Mapping[str, Any]) -> bool:
    if method == "lookup":
        return text in vectors
    if category := _CATEGORY.fullmatch(text):
        return category[1] in vectors and "C" not in vectors
    return method == "python" and is_arithmetic(text, tuple(vectors))


def _evaluated(text: str, method: str, vectors: Mapping[str, Any]) -> Any:
    from formulaic.utils.stateful_transforms import stateful_eval

    if method == "lookup":
        return vectors[text]
    if category := _CATEGORY.fullmatch(text):
        return vectors[category[1]]
    return stateful_eval(text, ChainMap({**vectors}, standard_names()), None, None, None)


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


@functools.lru_cache(maxsize=64)
def _structure(terms: tuple[Term, ...], labels: tuple[tuple[str, tuple[str, ...]], ...]) -> Any:
    """From a table of one row that has a column for each factor."""
    import pandas as pd
    from formulaic import ModelSpec

    columns = tuple(
        term if term == INTERCEPT else tuple((text, "lookup") for text, _ in term) for term in terms
    )
    table: dict[str, Any] = {text: [1.0] for term in terms for text, _ in term}
    table |= {text: pd.Categorical(own[:1], own) for text, own in labels}
    spec = ModelSpec(as_formula(columns), output="numpy")
    return spec.get_model_matrix(pd.DataFrame(table)).model_spec.structure
