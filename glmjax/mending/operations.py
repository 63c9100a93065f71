"""Run a trace with other steps in place of those that raise, hang, mix members or lack a mode."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from .._types import Array
from .callbacks import call_back
from .convolution import convolve
from .jaxprs import (
    CALLS,
    ORDERS,
    Adjustment,
    Jaxpr,
    JaxprEqn,
    bind,
    core,
    implementation,
    is_inexact,
    of_some,
    perturbed,
    root_finder,
    tied,
    walk,
    within,
)

# A stiff or endless trial point must end. Past these many passes a loop gives NaN.
_MOST_PASSES = 100_000
_MOST_ODEINT_STEPS = 10_000  # between two times, where `mxstep` is left infinite

# equinox reduces over members too, so that all of them raise or go on together.
_PER_MEMBER: dict[str, Callable[..., Array]] = {
    "unvmap_any": jnp.any,
    "unvmap_all": jnp.all,
    "unvmap_max": jnp.max,
    "nonbatchable": lambda value: value,
    "nontraceable": lambda value: value,
}
_REPLACED = {"conv_general_dilated", "custom_vjp_call", "linear_solve", "pure_callback", "while"}


def needs_mending(equations: Sequence[JaxprEqn]) -> bool:
    return any(
        e.primitive.name in _REPLACED
        or e.primitive.name in _PER_MEMBER
        or (e.effects and not e.outvars)
        for e in within(equations, ORDERS)
    )


def is_solver(equation: JaxprEqn) -> bool:
    """Whether a `custom_vjp` holds the loop of `odeint` or of diffrax.

    Their rules only stand in for reverse mode, and would cost a solve for each row. Forward mode
    through the steps costs one for each parameter.
    """
    loops = (e for e in within([equation]) if e.primitive.name == "while")
    return any(_is_odeint(loop) or _is_equinox(loop) for loop in loops)


def _is_odeint(loop: JaxprEqn) -> bool:
    file = loop.params["body_jaxpr"].debug_info.func_filename or ""
    return file.replace("\\", "/").endswith("jax/experimental/ode.py")


def _is_equinox(loop: JaxprEqn) -> bool:
    return any(e.primitive.name == "unvmap_any" for e in loop.params["cond_jaxpr"].eqns)


def perform(
    equation: JaxprEqn, inputs: list[Array], adjust: Adjustment | None = None
) -> list[Array]:
    """An operation's outputs. Each result within a loop or a branch passes through `adjust`."""
    name, settings = equation.primitive.name, equation.params
    if name in CALLS:
        return _run(settings[CALLS[name]], adjust, *inputs)
    if name in _PER_MEMBER:
        return [_PER_MEMBER[name](*inputs)]
    if (solver := root_finder(equation)) is not None:
        n_own = len(solver.invars)
        call = _with_rule(equation, lambda *v: _run(solver, None, *v[:n_own]), _from_forward)
        return call(*inputs)
    match name:
        case "scan":
            return bind(equation, inputs, jaxpr=_retraced(settings["jaxpr"], adjust))
        case "cond":
            branches = tuple(_retraced(branch, adjust) for branch in settings["branches"])
            return bind(equation, inputs, branches=branches)
        case "while":
            return _bounded_loop(equation, inputs, adjust)
        case "pure_callback":
            return call_back(equation, inputs)
        case "conv_general_dilated" if _can_convolve(equation):
            dtype = equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
            return [
                convolve(jnp.asarray(inputs[0], dtype), jnp.asarray(inputs[1], dtype), settings)
            ]
        case "custom_jvp_call" if needs_mending([equation]):
            return _with_mended_rule(equation, inputs)
        case "custom_vjp_call" if is_solver(equation):
            return _run(settings["call_jaxpr"], adjust, *inputs)
        case "custom_vjp_call":
            body = partial(_run, settings["call_jaxpr"], None)
            return _with_rule(equation, body, _from_reverse)(*inputs)
        case "linear_solve":  # lineax's, which hides its checks until it is compiled
            body = partial(_run, implementation(equation), None)
            return _with_rule(equation, body, _from_forward)(*inputs)
    return bind(equation, inputs)


def _can_convolve(equation: JaxprEqn) -> bool:
    result: Any = equation.outvars[0].aval
    return is_inexact(result) and result.size > 0 and equation.params["batch_group_count"] == 1


def _run(jaxpr: Jaxpr, adjust: Adjustment | None, *arguments: Array) -> list[Array]:
    def step(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
        outputs, name = perform(equation, inputs, adjust), equation.primitive.name
        return outputs if adjust is None else [adjust(name, inputs, value) for value in outputs]

    return walk(jaxpr, arguments, step)


def _retraced(jaxpr: Jaxpr, adjust: Adjustment | None = None) -> Jaxpr:
    return jax.make_jaxpr(partial(_run, jaxpr, adjust))(*jaxpr.in_avals)


def _mend(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        jaxpr, form = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = _run(jaxpr, None, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(form), outputs)

    return call


def _bounded_loop(
    equation: JaxprEqn, inputs: list[Array], adjust: Adjustment | None
) -> list[Array]:
    settings, is_odeint = equation.params, _is_odeint(equation)
    first = settings["cond_nconsts"]
    second = first + settings["body_nconsts"]
    most = _MOST_ODEINT_STEPS if is_odeint and _has_no_limit(equation) else _MOST_PASSES

    def goes_on(state: list[Array]) -> Array:
        return _run(settings["cond_jaxpr"], None, *inputs[:first], *state)[0]

    def one_pass(counted: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        count, state = counted
        if is_odeint:  # the choice of a step has no useful derivative, and often a NaN
            state = [*state[:4], jax.lax.stop_gradient(state[4]), *state[5:]]
        return count + 1, _run(settings["body_jaxpr"], adjust, *inputs[first:second], *state)

    _, state = jax.lax.while_loop(
        lambda counted: (counted[0] < most) & goes_on(counted[1]),
        one_pass,
        (jnp.zeros((), np.int32), inputs[second:]),
    )
    # odeint's state is (count, y, slope, time, step, ...). It extrapolates to a time not reached.
    has_failed = state[3] < inputs[0] if is_odeint else goes_on(state)
    return [jnp.where(has_failed, jnp.nan, v) if is_inexact(v) else v for v in state]


def _has_no_limit(loop: JaxprEqn) -> bool:
    atoms = (atom for e in loop.params["cond_jaxpr"].eqns for atom in e.invars)
    return any(isinstance(atom, core().Literal) and np.isinf(atom.val) for atom in atoms)


def _with_mended_rule(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
    from jax.extend.linear_util import wrap_init

    original = equation.params["jvp_jaxpr_fun"]

    @cache
    def rule(*are_zero: bool) -> tuple[Jaxpr, list[Any], list[bool]]:
        jaxpr, consts, gives_zero = original.call_wrapped(*are_zero)
        jaxpr = _retraced(core().ClosedJaxpr(jaxpr, consts))
        return jaxpr, jaxpr.consts, gives_zero

    body = _retraced(equation.params["call_jaxpr"])
    wrapped = wrap_init(rule, debug_info=original.debug_info)
    return bind(equation, inputs, call_jaxpr=body, jvp_jaxpr_fun=wrapped)


def _with_rule(
    equation: JaxprEqn, body: Callable[..., Any], push: Callable[..., Any]
) -> Callable[..., list[Array]]:
    """`body`, with the forward rule that `push` makes from the original operation."""
    call = jax.custom_jvp(lambda *inputs: [tied(output, inputs) for output in body(*inputs)])

    def rule(inputs: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
        places, outputs = perturbed(tangents), call(*inputs)

        def inexact_outputs(*values: Array) -> list[Array]:
            return [output for output in bind(equation, values) if is_inexact(output)]

        function = of_some(inexact_outputs, inputs, places)
        changes = iter(push(function, *([v[i] for i in places] for v in (inputs, tangents))))
        return outputs, [
            next(changes) if is_inexact(output) else np.zeros(output.shape, jax.dtypes.float0)
            for output in outputs
        ]

    call.defjvp(rule, symbolic_zeros=True)
    return call


def _from_forward(function: Callable[..., Any], values: list[Array], tangents: list[Array]) -> Any:
    return _mend(partial(jax.jvp, function))(values, tangents)[1]


def _from_reverse(function: Callable[..., Any], values: list[Array], tangents: list[Array]) -> Any:
    """The transpose of the reverse rule; or, where it has none, its value for each output."""

    def transposed(*tangents: Array) -> Any:
        outputs, pull = jax.vjp(function, *values)
        return jax.linear_transpose(pull, outputs)(tangents)[0]

    try:
        return _mend(transposed)(*tangents)
    except Exception:  # it loops, calls back or clips; any real fault recurs below
        forms = jax.eval_shape(function, *values)
    flat, unflatten = ravel_pytree([jnp.zeros(form.shape, form.dtype) for form in forms])
    pull = _mend(lambda unit: jax.vjp(function, *values)[1](unflatten(unit)))
    rows = jax.vmap(pull)(jnp.eye(flat.size, dtype=flat.dtype))
    products = (jnp.tensordot(r, t, t.ndim) for r, t in zip(rows, tangents, strict=True))
    return unflatten(jnp.asarray(sum(products), flat.dtype))
