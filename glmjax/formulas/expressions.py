"""The Python expressions within a formula: what they name, see and are allowed to do."""

import ast
import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from .categories import Categories

Factor = tuple[str, str]  # its text, and "literal", "lookup" or "python"
Term = tuple[Factor, ...]
INTERCEPT: Term = (("1", "literal"),)

_FROM_NUMPY = ("sqrt", "sin", "cos", "tan", "log1p", "pi")
_CALLS = {
    *_FROM_NUMPY,
    *("C", "I", "Q", "bs", "cc", "cr", "cs", "center", "scale", "standardize", "poly", "lag"),
    *("log", "log2", "log10", "exp", "exp2", "abs", "Treatment", "Poly", "Sum", "Helmert", "Diff"),
    *(f"contr.{name}" for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")),
    *(f"np.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc)),
    *(f"np.{name}" for name in ("where", "clip", "round", "pi", "e", "inf", "nan")),
    *("np.datetime64", "np.timedelta64"),
}
_OF_TIMES = {"year", "month", "day", "hour", "minute", "dayofweek", "dayofyear", "days"}
OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Attribute)
_SYNTAX = (
    *(ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Dict),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)


def syntax_tree(text: str) -> ast.expr:
    """In which a name that was in backticks is a name like any other."""
    from formulaic.utils.code import sanitize_variable_names

    aliases: dict[str, str] = {}
    code = sanitize_variable_names(text, {}, aliases, template="_quoted_{}")
    tree = ast.parse(code, mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = aliases.get(node.id, node.id)
    return tree


@functools.lru_cache(maxsize=1024)
def names_of(text: str, settings: bool = True) -> tuple[str, ...]:
    """The names that an expression reads; without `settings`, not those in keyword arguments."""
    return names_in(syntax_tree(text), settings)


def names_in(node: ast.AST, settings: bool = True) -> tuple[str, ...]:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "Q" and node.args:
        return (str(getattr(node.args[0], "value", "")),)
    own = {arg.arg for arg in node.args.args} if isinstance(node, ast.Lambda) else set()
    own.update(name for loop in getattr(node, "generators", ()) for name in names_in(loop.target))
    children = [c for c in ast.iter_child_nodes(node) if settings or not isinstance(c, ast.keyword)]
    return tuple(name for c in children for name in names_in(c, settings) if name not in own)


@functools.lru_cache(maxsize=1024)
def is_plain(text: str, known: Collection[str], frozen: Collection[str] = ()) -> bool:
    """Whether it is only arithmetic and standard transforms of `known` names and literals.

    Its `frozen` parts have a value already, and are not run.
    """

    def allows(node: ast.AST) -> bool:
        if isinstance(node, OPERATIONS) and ast.unparse(node) in frozen:
            return True
        if isinstance(node, ast.Name) and node.id in known:
            return "__" not in node.id[:2]
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(times, "dt"), "total_seconds"), [], []):
                return allows(times)
            case ast.Attribute(ast.Attribute(times, "dt"), part) if part in _OF_TIMES:
                return allows(times)
        if isinstance(node, ast.Name | ast.Attribute):
            return ast.unparse(node) in _CALLS
        if isinstance(node, ast.Constant):
            return not set(repr(node.value).strip("'")) & set("\\\"'`")
        if isinstance(node, ast.Call) and ast.unparse(node.func) not in _CALLS:
            return False
        if isinstance(node, ast.keyword) and (node.arg or "_").startswith("_"):
            return False
        return isinstance(node, _SYNTAX) and all(map(allows, ast.iter_child_nodes(node)))

    try:
        return allows(syntax_tree(text))
    except SyntaxError:
        return False


def as_formula(terms: tuple[Term, ...]) -> Any:
    """For formulaic, which is to look up each factor's values by its text."""
    from formulaic import SimpleFormula
    from formulaic.parser import types

    def factor(text: str, method: str) -> Any:
        return types.Factor(text, eval_method=method if method == "literal" else "lookup")

    return SimpleFormula([types.Term([factor(*f) for f in t]) for t in terms], _ordering="none")


@functools.cache
def standard_names() -> dict[str, Any]:
    """formulaic's transforms, and what else R has at hand."""
    from formulaic.transforms import TRANSFORMS

    def log(x: Any, base: Any = None) -> Any:
        return np.log(x) if base is None else np.log(x) / np.log(base)

    own = {"C": Categories.of, "log": log, "exp10": lambda x: 10.0**x}  # formulaic's is x**10
    return TRANSFORMS | own | {name: getattr(np, name) for name in _FROM_NUMPY}


def is_standard(name: str, value: Any) -> bool:
    from formulaic.transforms import TRANSFORMS

    return any(name in names and names[name] is value for names in (TRANSFORMS, standard_names()))


def unreadable(argument: str, error: Exception, text: str | None = None) -> ValueError:
    """formulaic's or Python's complaint about `text`, with advice on R's habits."""
    message, advice = str(error).split("\n\n")[0], ""
    for sign, fix in [
        ("'offset'", "pass offset='column' in place of offset()"),
        ("'cbind'", "write successes ~ ... with trials='column' in place of cbind()"),
        ("'factor'", "write C(x) in place of factor(x)"),
        ("'ifelse'", "write np.where() in place of ifelse()"),
        ("Operator `**", "put a power inside I(), as in I(x**-1)"),
        ("argument of `**`", "put a power inside I(), as in I(x**0.5)"),
        ("invalid syntax", "a Python expression goes inside I()"),
        ("truth value", "join conditions as in (x > 1) & (x < 2), with & | ~ for and, or, not"),
        ("extend beyond", "give the spline lower_bound and upper_bound, or extrapolation='extend'"),
    ]:
        advice = f"; {fix}" if sign in message else advice
    return ValueError(f"{argument}: {'' if text is None else f'in {text}, '}{message}{advice}")
