"""An expression as a tree of single operations, each compiled on its own."""

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType

from .expressions import OPERATIONS, names_in, syntax_tree

LOGIC = {"BitAnd", "BitOr", "BitXor", "Invert"}
# Functions whose job is to find, fill, move or pass on missing values.
_SEE_MISSING = {
    *("isna", "isnull", "notna", "notnull", "isnan", "isnat", "isfinite"),
    *("fillna", "ffill", "bfill", "interpolate", "nan_to_num", "combine_first", "fmax", "fmin"),
    *("lag", "shift", "C", "I", "values", "to_numpy"),
}
_CHOICES = {"where", "mask", "select"}  # a value that is not chosen may be missing
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Operation:
    text: str
    kind: str  # the name of the function or method, or Python's name for the operator
    code: CodeType
    parts: Mapping[str, "Operation"]  # by the names under which `code` reads their results
    reads: tuple[str, ...]  # what `code` reads
    needs: frozenset[str]  # those of them without which a row has no result
    names: frozenset[str]  # all that it and its parts read


@functools.lru_cache(maxsize=1024)
def parsed(text: str) -> Operation:
    return _operation(syntax_tree(text))


def _operation(node: ast.expr) -> Operation:
    text, names = ast.unparse(node), frozenset(names_in(node))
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
    reads = needs = names_in(node)
    if kind in _SEE_MISSING | LOGIC | {"Subscript"}:  # NA & False is False, in pandas as in R
        needs = ()
    elif kind in _CHOICES and isinstance(node, ast.Call) and node.args:
        needs = names_in(node.args[0])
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
        if node in self.whole or not isinstance(node, OPERATIONS + _OWN_SCOPE):
            return self.generic_visit(node)
        return self.named(node)

    def named(self, node: ast.expr) -> ast.expr:
        name = f"<{len(self.parts)}>"
        self.parts[name] = _operation(node)
        return ast.Name(name, ast.Load())
