"""Derivatives of every order and in both modes, for a function that has a first in forward mode."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from .._types import Array
from .jaxprs import ORDERS, Jaxpr, is_inexact, of_some, perturbed, tied, within
from .operations import needs_mending

Function = Callable[..., Array]

# These have all their derivatives, so a function made of them is spared a trial.
_COMMON = {
    *(
        "add",
        "add_any",
        "sub",
        "neg",
        "mul",
        "div",
        "pow",
        "integer_pow",
        "square",
        "sqrt",
        "rsqrt",
    ),
    *("exp", "exp2", "expm1", "log", "log1p", "logistic", "erf", "erfc", "lgamma", "bessel_i0e"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "bessel_i1e"),
    *("lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp", "abs", "sign", "floor", "rem"),
    *("select_n", "and", "or", "not", "is_finite", "stop_gradient", "convert_element_type", "iota"),
    *("broadcast_in_dim", "concatenate", "reshape", "slice", "split", "squeeze", "stack", "pad"),
    *("transpose", "unstack", "rev", "gather", "dynamic_slice", "dot_general", "cumsum", "copy"),
    *("reduce_sum", "reduce_max", "reduce_min", "jit", "custom_jvp_call", "scan", "cond", "fft"),
    *("lt_to", "le_to", "nextafter", "round", "ceil", "argmax", "argmin", "reduce_prod", "cumprod"),
    *("scatter", "scatter-add", "dynamic_update_slice", "real", "imag", "conj", "complex", "empty"),
    *("polynomial", "tile", "bitcast_convert_type"),
}
_MOST_RESCALING = 1e5  # of a difference's step: at most to the size of the parameter itself


class Mended(NamedTuple):
    call: Function
    has_costly_curvature: bool  # each second derivative is a further solve, or several differences
    has_loop: bool


def is_ordinary(jaxpr: Jaxpr, function: Function) -> bool:
    """Whether `function`, of which this is the trace, will do as it is."""
    if needs_mending(jaxpr.eqns):
        return False
    is_common = all(e.primitive.name in _COMMON for e in within(jaxpr.eqns, ORDERS))
    return is_common or _has_all_modes(function, jaxpr.in_avals)


def mended(jaxpr: Jaxpr, function: Function) -> Mended:
    """`function` runs this trace through `operations.perform`."""
    function = jax.jit(function)
    has_loop = any(e.primitive.name == "while" for e in within(jaxpr.eqns))
    if not has_loop and _has_all_modes(function, jaxpr.in_avals):
        return Mended(function, False, False)
    return Mended(_through_jacobian(function, True), True, has_loop)


def _has_all_modes(function: Function, forms: Sequence[Any]) -> bool:
    places = [i for i, form in enumerate(forms) if is_inexact(form)]

    def trial(*arguments: Array) -> Any:
        f, values = of_some(function, arguments, places), [arguments[i] for i in places]
        result, pull = jax.vjp(f, *values)
        return pull(result), jax.jvp(lambda *v: jax.jvp(f, v, v)[1], values, values)

    try:
        jax.make_jaxpr(trial)(*forms)
    except Exception:  # JAX has no one type for a missing rule
        return False
    return True


def _through_jacobian(function: Function, is_first: bool) -> Function:
    """`function`, whose tangent is a product with its Jacobian, and so can be transposed."""
    call = jax.custom_jvp(lambda *arguments: tied(function(*arguments), arguments))

    @cache
    def jacobian_in(places: tuple[int, ...]) -> Function:
        return _through_jacobian(jax.jit(partial(_jacobian, function, is_first, places)), False)

    def rule(arguments: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        places, result = perturbed(tangents), call(*arguments)
        along = jnp.concatenate([tangents[i].ravel() for i in places])
        return result, (jacobian_in(places)(*arguments) * along).sum(-1).astype(result.dtype)

    call.defjvp(rule, symbolic_zeros=True)
    return call


def _jacobian(
    function: Function, is_first: bool, places: tuple[int, ...], *arguments: Array
) -> Array:
    """With the entries of some arguments on its last axis. A first derivative is always exact."""
    point, unflatten = ravel_pytree([arguments[i] for i in places])

    def of_vector(point: Array) -> Array:
        return of_some(function, arguments, places)(*unflatten(point))

    try:
        jacobian = jax.jacfwd(of_vector)(point)
    except Exception:
        if is_first:
            raise
        units = jnp.eye(point.size, dtype=point.dtype)
        jacobian = jax.vmap(partial(_difference, of_vector, point), out_axes=-1)(units)
    return jnp.where(jnp.isnan(jacobian), 0, jacobian)  # 0 x infinity: see `core.derivatives`


def _difference(function: Function, point: Array, unit: Array) -> Array:
    """A central difference. A parameter's size is only a guess at its scale, so a first try
    finds the step that changes the function by the share at which the error is least."""
    share, size = float(jnp.finfo(point.dtype).eps) ** (1 / 3), jnp.abs(point @ unit)

    def attempt(step: Array, _: None) -> tuple[Array, Array]:
        ends = jnp.stack([point - step * unit, point + step * unit])
        below, above = jax.vmap(function)(ends)
        change = jnp.abs(above - below).max() / (jnp.abs(above) + jnp.abs(below)).max()
        factor = jnp.clip(share / change, 1 / _MOST_RESCALING, _MOST_RESCALING)
        step *= jnp.where(jnp.isnan(factor), 1, factor).astype(step.dtype)
        return step, (above - below) / ((ends[1] - ends[0]) @ unit)

    return jax.lax.scan(attempt, share * jnp.where(size > 0, size, 1), length=2)[1][-1]
