"""The Python expressions within a formula: their operations, names and permitted forms."""

import ast
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

from .._types import NDArray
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
_OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Attribute)
_SYNTAX = (
    *(ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Dict),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
LOGIC = {"BitAnd", "BitOr", "BitXor", "Invert"}
# Functions whose job is to find, fill, move or pass on missing values.
_SEE_MISSING = {
    *("isna", "isnull", "notna", "notnull", "isnan", "isnat", "isfinite"),
    *("fillna", "ffill", "bfill", "interpolate", "nan_to_num", "combine_first", "fmax", "fmin"),
    *("lag", "shift", "C", "I", "values", "to_numpy"),
}
_CHOICES = {"where", "mask", "select"}  # a value that is not chosen may be missing
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def _syntax_tree(text: str) -> ast.expr:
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
    return _names_in(_syntax_tree(text), settings)


def _names_in(node: ast.AST, settings: bool = True) -> tuple[str, ...]:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "Q" and node.args:
        return (str(getattr(node.args[0], "value", "")),)
    own = {arg.arg for arg in node.args.args} if isinstance(node, ast.Lambda) else set()
    own.update(name for loop in getattr(node, "generators", ()) for name in _names_in(loop.target))
    children = [c for c in ast.iter_child_nodes(node) if settings or not isinstance(c, ast.keyword)]
    return tuple(name for c in children for name in _names_in(c, settings) if name not in own)


@functools.lru_cache(maxsize=1024)
def is_plain(text: str, known: Collection[str], frozen: Collection[str] = ()) -> bool:
    """Whether it is only arithmetic and standard transforms of `known` names and literals.

    Its `frozen` parts have a value already, and are not run.
    """

    def allows(node: ast.AST) -> bool:
        if isinstance(node, _OPERATIONS) and ast.unparse(node) in frozen:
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
        return allows(_syntax_tree(text))
    except SyntaxError:
        return False


@dataclass(frozen=True)
class Operation:
    """A node of an expression's tree, compiled on its own."""

    text: str
    kind: str  # the name of the function or method, or Python's name for the operator
    code: CodeType
    parts: Mapping[str, Operation]  # by the names under which `code` reads their results
    reads: tuple[str, ...]  # what `code` reads
    needs: frozenset[str]  # those of them without which a row has no result
    names: frozenset[str]  # all that it and its parts read


@functools.lru_cache(maxsize=1024)
def parsed(text: str) -> Operation:
    return _operation(_syntax_tree(text))


def _operation(node: ast.expr) -> Operation:
    text, names = ast.unparse(node), frozenset(_names_in(node))
    kind = type(getattr(node, "op", node)).__name__
    if isinstance(node, ast.Call):
        kind = getattr(node.func, "attr", None) or getattr(node.func, "id", kind)
    splitter, kind = _Splitter(), getattr(node, "attr", kind)
    # The operands of these are checked or converted even where they are literals.
    if isinstance(node, ast.Call) and kind == "isin":
        node.args = [splitter.named(argument) for argument in node.args]
    if isinstance(node, ast.BinOp) and kind in LOGIC:
        node.left, node.right = splitter.named(node.left), splitter.named(node.right)
    if not isinstance(node, _OWN_SCOPE):
        splitter.generic_visit(node)
    reads = needs = _names_in(node)
    if kind in _SEE_MISSING | LOGIC | {"Subscript"}:  # NA & False is False, in pandas as in R
        needs = ()
    elif kind in _CHOICES and isinstance(node, ast.Call) and node.args:
        needs = _names_in(node.args[0])
    code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
    return Operation(text, kind, code, splitter.parts, reads, frozenset(needs), names)


class _Splitter(ast.NodeTransformer):
    """Puts names in place of the operations within one. `g.str.startswith("a")` stays whole."""

    def __init__(self) -> None:
        self.parts: dict[str, Operation] = {}
        self.whole: list[ast.AST] = []

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
            head = node.func if isinstance(node, ast.Call) else node.value
            self.whole += [head] if isinstance(head, ast.Attribute) else []
        return super().generic_visit(node)

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Lambda | ast.GeneratorExp):
            return node
        if node in self.whole or not isinstance(node, _OPERATIONS + _OWN_SCOPE):
            return self.generic_visit(node)
        return self.named(node)

    def named(self, node: ast.expr) -> ast.expr:
        name = f"<{len(self.parts)}>"
        self.parts[name] = _operation(node)
        return ast.Name(name, ast.Load())


@functools.cache
def standard_names() -> dict[str, Any]:
    """formulaic's transforms, and what else R has at hand."""
    from formulaic.transforms import TRANSFORMS

    def log(x: NDArray, base: float | None = None) -> NDArray:
        return np.log(x) if base is None else np.log(x) / np.log(base)

    own = {"C": Categories.of, "log": log, "exp10": lambda x: 10.0**x}  # formulaic's is x**10
    return TRANSFORMS | own | {name: getattr(np, name) for name in _FROM_NUMPY}


def is_standard(name: str, value: object) -> bool:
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
