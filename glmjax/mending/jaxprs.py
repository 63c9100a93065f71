"""Read and run JAX's traces."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jax

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn
else:  # JAX reads the annotations of what it traces
    Jaxpr = JaxprEqn = Any

# Operations that only call a function, and where its body is.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr"}
CALLS_WITH_RULES = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
ORDERS = 2  # of the rules that are read: a rule that calls its own function has no last one

# From an operation's name, operands and result, what is to stand for that result.
Adjustment = Callable[[str, list[jax.Array], jax.Array], jax.Array]


@cache
def core() -> ModuleType:
    """Imported on first use, because a GLM traces no function of the user's."""
    return import_module("jax.extend.core")


def walk(
    jaxpr: Jaxpr,
    arguments: Sequence[Any],
    step: Callable[[JaxprEqn, list[Any]], Sequence[Any]],
    constant: Callable[[Any], Any] = lambda value: value,
) -> list[Any]:
    """The results, where `step` gives each operation's outputs from its inputs."""
    known = dict(zip(jaxpr.constvars, map(constant, jaxpr.consts), strict=True))
    known |= zip(jaxpr.invars, arguments, strict=True)

    def read(atoms: Any) -> list[Any]:
        return [constant(a.val) if isinstance(a, core().Literal) else known[a] for a in atoms]

    for equation in jaxpr.eqns:
        if equation.outvars:  # the others print or check, and would do so at every trial point
            known |= zip(equation.outvars, step(equation, read(equation.invars)), strict=True)
    return read(jaxpr.outvars)


def bind(equation: JaxprEqn, inputs: Sequence[Any], **changes: Any) -> list[jax.Array]:
    """Perform an operation, with some of its settings changed."""
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params | changes))
    return list(outputs) if primitive.multiple_results else [outputs]


def forward_rule(equation: JaxprEqn) -> Jaxpr | None:
    """That of a `custom_jvp`. JAX traces it only on demand, so it is demanded here."""
    are_zero = [False] * (len(equation.invars) - equation.params["num_consts"])
    try:
        jaxpr, consts, _ = equation.params["jvp_jaxpr_fun"].call_wrapped(*are_zero)
    except Exception:  # a rule that cannot run does no harm until a fit needs it, and then raises
        return None
    return core().ClosedJaxpr(jaxpr, consts)


def implementation(equation: JaxprEqn) -> Jaxpr:
    """The trace of an operation that a library has written in JAX."""
    function = partial(equation.primitive.impl, **equation.params)
    return jax.make_jaxpr(function)(*[atom.aval for atom in equation.invars])


def root_finder(equation: JaxprEqn) -> Jaxpr | None:
    """The solver of a `lax.custom_root`, which takes the first of its operands."""
    return getattr(equation.params.get("_prim"), "solve_jaxpr", None)


def within(equations: Sequence[JaxprEqn], orders: int = 0) -> Iterator[JaxprEqn]:
    """These operations and all that they hold, with some `orders` of their forward rules."""
    for equation in equations:
        yield equation
        for body in core().jaxprs_in_params(equation.params):
            yield from within(body.eqns, orders)
        if (solver := root_finder(equation)) is not None:
            yield from within(solver.eqns, orders)
        has_rule = orders and equation.primitive.name == "custom_jvp_call"
        if has_rule and (rule := forward_rule(equation)) is not None:
            yield from within(rule.eqns, orders - 1)


def is_inexact(value: Any) -> bool:
    return jax.dtypes.issubdtype(value.dtype, jax.numpy.inexact)


def of_some(
    function: Callable[..., Any], arguments: Sequence[Any], places: Sequence[int]
) -> Callable[..., Any]:
    """`function` of the arguments in some places, with the others as they are."""

    def call(*values: Any) -> Any:
        return function(
            *(dict(enumerate(arguments)) | dict(zip(places, values, strict=True))).values()
        )

    return call


def tied(result: jax.Array, arguments: Sequence[jax.Array]) -> jax.Array:
    """`result`, mapped wherever an argument is. `vmap` needs a function and its rule to agree."""
    for argument in arguments:
        nothing = jax.numpy.ravel(argument)[:0]
        result = jax.numpy.where((nothing == nothing).all(), result, result)
    return result


def perturbed(tangents: Sequence[Any]) -> tuple[int, ...]:
    """The places of the arguments that a rule is asked to differentiate in."""
    zero = jax.custom_derivatives.SymbolicZero
    return tuple(i for i, t in enumerate(tangents) if not isinstance(t, zero) and is_inexact(t))
