"""The Python expressions within a formula: what they name, see and are allowed to do."""

import ast
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .arrays import numeric
from .tables import as_series

Term = tuple[tuple[str, str], ...]  # each factor's text, and "literal", "lookup" or "python"
INTERCEPT: Term = (("1", "literal"),)

_FROM_NUMPY = ("sqrt", "sin", "cos", "tan", "log1p", "pi")
_CALLS = {
    *_FROM_NUMPY,
    *("C", "I", "Q", "bs", "cc", "cr", "cs", "center", "scale", "standardize", "poly", "lag"),
    *("log", "log2", "log10", "exp", "exp2", "abs", "Treatment", "Poly", "Sum", "Helmert", "Diff"),
    *(f"contr.{name}" for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")),
    *(f"np.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc)),
    *(f"np.{name}" for name in ("where", "clip", "round", "pi", "e", "inf")),
}
_SYNTAX = (
    *(ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Dict),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)


def syntax_tree(text: str) -> tuple[ast.expr, dict[str, str]]:
    """With the names that stand in for those in backticks."""
    from formulaic.utils.code import sanitize_variable_names

    aliases: dict[str, str] = {}
    return ast.parse(sanitize_variable_names(text, {}, aliases), mode="eval").body, aliases


@functools.lru_cache(maxsize=1024)
def names_of(text: str, settings: bool = True) -> tuple[str, ...]:
    """The names that an expression reads; without `settings`, not those in keyword arguments."""
    return tuple(_names_in(*syntax_tree(text), settings))


def _names_in(node: ast.AST, aliases: Mapping[str, str], settings: bool) -> list[str]:
    if isinstance(node, ast.Name):
        return [aliases.get(node.id, node.id)]
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "Q" and node.args:
        return [str(getattr(node.args[0], "value", ""))]
    children = [c for c in ast.iter_child_nodes(node) if settings or not isinstance(c, ast.keyword)]
    return [name for child in children for name in _names_in(child, aliases, settings)]


def is_plain(text: str, known: Collection[str]) -> bool:
    """Whether it is only arithmetic and standard transforms of `known` names and literals."""

    def allows(node: ast.AST) -> bool:
        if isinstance(node, ast.Name) and aliases.get(node.id, node.id) in known:
            return "__" not in node.id[:2]
        if isinstance(node, ast.Name | ast.Attribute):
            return ast.unparse(node) in _CALLS
        if isinstance(node, ast.Constant):  # formulaic pastes text into code, between quotes
            return not set(repr(node.value).strip("'")) & set("\\\"'`")
        if isinstance(node, ast.Call) and ast.unparse(node.func) not in _CALLS:
            return False
        if isinstance(node, ast.keyword) and (node.arg or "_").startswith("_"):
            return False
        return isinstance(node, _SYNTAX) and all(map(allows, ast.iter_child_nodes(node)))

    try:
        tree, aliases = syntax_tree(text)
    except SyntaxError:
        return False
    return allows(tree)


@functools.lru_cache(maxsize=1024)
def is_numerical(text: str, variables: tuple[str, ...]) -> bool:
    """Whether it is arithmetic and standard transforms of `variables`, and makes no categories."""
    names = set(names_of(text))
    return is_plain(text, variables) and "C" not in names and not names.isdisjoint(variables)


def as_formula(terms: tuple[Term, ...]) -> Any:
    from formulaic import SimpleFormula
    from formulaic.parser import types

    parsed = [types.Term([types.Factor(e, eval_method=m) for e, m in term]) for term in terms]
    return SimpleFormula(parsed, _ordering="none")


def vectors_of(
    variables: Mapping[str, Any], n_rows: int, labels: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The variables that are vectors, as pandas Series, and the others.

    Integers become floats, whose powers do not wrap around, unless they serve as `labels`.
    """
    vectors, others = {}, {}
    for name, value in variables.items():
        if np.ndim(value) and len(value) != n_rows:
            raise ValueError(f"data: {name!r} has {len(value)} rows, but the others have {n_rows}")
        if np.ndim(value) > 1:
            others[name] = numeric(value, name).astype(float)
        else:
            vectors[name] = as_series(value if np.ndim(value) else [value] * n_rows, name in labels)
    return vectors, others


@functools.cache
def standard_names() -> dict[str, Any]:
    """formulaic's transforms, with centring that skips NaN, and what else R has at hand."""
    from formulaic.transforms import TRANSFORMS, stateful_transform

    def skipping_nan(name: str) -> Any:
        def transform(values: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
            values, _state = np.asarray(values, float), {} if _state is None else _state
            present = np.isfinite(values).reshape(len(values), -1).all(1)
            TRANSFORMS[name](values[present], *args, _state=_state, **kwargs)  # fills the state
            return TRANSFORMS[name](values, *args, _state=_state, **kwargs)

        return stateful_transform(transform)

    centring = {name: skipping_nan(name) for name in ("center", "scale", "standardize")}
    return TRANSFORMS | centring | {name: getattr(np, name) for name in _FROM_NUMPY}


def unreadable(argument: str, error: Exception) -> ValueError:
    """formulaic's or Python's complaint, with advice on R's habits."""
    message, advice = str(error).split("\n\n")[0], ""
    for sign, fix in [
        ("'offset'", "pass offset='column' in place of offset()"),
        ("'cbind'", "write successes ~ ... with trials='column' in place of cbind()"),
        ("'factor'", "write C(x) in place of factor(x)"),
        ("xor", "write powers as x**2"),
        ("extend beyond", "give the spline lower_bound and upper_bound, or extrapolation='extend'"),
    ]:
        advice = f"; {fix}" if sign in message else advice
    return ValueError(f"{argument}: {message}{advice}")
