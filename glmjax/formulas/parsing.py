"""A formula's text as terms, by formulaic, less the spellings that it would quietly misread."""

from functools import lru_cache
from typing import Any

from .expressions import Factor, Term, names_of, unreadable


@lru_cache(maxsize=256)
def sides_of(text: str, columns: tuple[Any, ...]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The responses and the terms. A dot stands for the `columns` that the responses leave."""
    import formulaic
    from formulaic.parser import DefaultFormulaParser

    def context(names: Any) -> dict[str, Any]:
        return {
            "__formulaic_variables_available__": list(names),
            "__formulaic_variables_used_lhs__": [],
        }

    def factor(text: str, method: str) -> Factor:
        is_attribute = text not in columns and text.partition(".")[0] in columns  # t.dt.hour
        return text, "python" if is_attribute else method

    def parsed(names: Any) -> list[Any]:
        formula = formulaic.Formula(text, _context=context(names))
        sides = [getattr(formula, "lhs", []), getattr(formula, "rhs", formula)]
        if not all(isinstance(side, list | formulaic.SimpleFormula) for side in sides):
            raise ValueError("expected one ~ and no |, as in 'count ~ x + C(group)'")
        return [
            tuple(tuple(factor(f.expr, f.eval_method.value) for f in t.factors) for t in side)
            for side in sides
        ]

    try:
        known = context(columns)
        tree = DefaultFormulaParser().get_ast(text, context=known)
        if _symbol(tree) == "~" and len(tree.args) == 2:  # type: ignore[union-attr]
            _require_sum(tree.args[0])  # type: ignore[union-attr]
        _require_no_arithmetic(tree, known)
        responses, terms = parsed(columns)
        taken = {n for ((t, m),) in responses for n in (names_of(t) if m == "python" else [t])}
        if "." in text:  # formulaic does not see the y of y.abs() or Q("y")
            _, terms = parsed(name for name in columns if name not in taken)
    except Exception as error:
        raise unreadable("formula", error) from None
    return responses, terms


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _require_sum(node: Any) -> None:
    """Before the ~, formulaic would read a - b and a**2 as a."""
    if _symbol(node) == "+":
        for argument in node.args:
            _require_sum(argument)
    elif _symbol(node) is not None or node.kind.value == "value":
        raise ValueError("join responses with +, and put arithmetic inside I(), as in I(a - b)")


def _require_no_arithmetic(node: Any, context: dict[str, Any]) -> None:
    """The algebra of terms makes x**2, x^2, x:x, x*x, x - 3 and x - z all plain x."""
    for argument in getattr(node, "args", ()):
        _require_no_arithmetic(argument, context)
    if (symbol := _symbol(node)) not in ("**", "^", ":", "*", "-") or len(node.args) != 2:
        return
    left, right = (_products(argument, context) for argument in node.args)
    if symbol == "-":
        if str(node.args[1]) != "1" and not any(a & b for a in left for b in right):
            raise ValueError(
                "- removes a term, but this one is not there; for a difference write I(x - z)"
            )
        return
    if symbol in ("**", "^"):
        right = [] if str(node.args[1]) == "1" else left
    if len(left) == len(right) == 1 and (shared := left[0] & right[0]):
        name = min(shared)
        raise ValueError(
            f"`{symbol}` crosses terms, and {name} crossed with itself is only {name}; for a "
            f"power write I({name}**2), or poly({name}, 2)"
        )


def _products(node: Any, context: dict[str, Any]) -> list[set[str]]:
    """The factors of each term below `node`, less numbers."""
    terms = node.to_terms(context=context)
    terms = getattr(terms, "root", terms)
    factors = [{f.expr for f in t.factors if f.eval_method.value != "literal"} for t in terms]
    return [product for product in factors if product]
