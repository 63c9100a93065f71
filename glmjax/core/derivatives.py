"""Derivatives of a predictor, row by row, that survive textbook formulas.

A zero dose in (x / k) ** h, or a logistic that overflows, gives a derivative of 0 x infinity, whose
limit is zero. Each named parameter is differentiated on its own and in forward mode, so that such a
NaN cannot spoil the others' derivatives, and is then read as zero. That is right where the
parameter acts through this term alone. Where it has others, each operation goes through
`at_limits`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp

from .._types import Array

OfValues = Callable[[Sequence[Array]], Array]  # a function of the named parameters


_POWERS = {"pow", "sqrt", "cbrt"}
_INCOMPLETE_GAMMAS = {"igamma", "igammac"}  # which start as a power of their second operand
_CAN_SATURATE = {"div", "exp", "exp2", "expm1", "log", "log1p", "logistic", "tanh", "erf", "erfc"}
_CAN_SATURATE |= _POWERS | _INCOMPLETE_GAMMAS | {"atan", "integer_pow", "rsqrt", "square"}


def at_limits(operation: str, operands: Sequence[Array], result: Array) -> Array:
    """The result of an operation on a row, as a constant where it has met infinity or 0 ** h."""
    if operation not in _CAN_SATURATE or not jnp.issubdtype(result.dtype, jnp.floating):
        return result
    is_constant = reduce(jnp.logical_or, map(jnp.isinf, [*operands, result]))
    if operation in _POWERS:
        is_constant |= (operands[0] == 0) & (operation != "pow" or operands[1] != 1)
    if operation in _INCOMPLETE_GAMMAS:
        is_constant |= operands[1] == 0
    return jnp.where(is_constant, jax.lax.stop_gradient(result), result)


def derivative(f: OfValues, values: Sequence[Array], i: int, along: Array | None = None) -> Array:
    """Of `f(values)` in `values[i]`, in the direction `along`; by default, that of all ones."""
    along = jnp.ones_like(values[i]) if along is None else along
    return jax.jvp(lambda value: f([*values[:i], value, *values[i + 1 :]]), [values[i]], [along])[1]


def limit_derivative(
    f: OfValues, values: Sequence[Array], i: int, along: Array | None = None
) -> Array:
    """`derivative`, with NaN read as zero."""
    change = derivative(f, values, i, along)
    return jnp.where(jnp.isnan(change), 0.0, change)


def finite(array: Array) -> Array:
    return jnp.where(jnp.isfinite(array), array, 0.0)


def unit_vectors(value: Array) -> Array:
    return jnp.eye(value.size).reshape(value.size, *value.shape)


def jacobian(f: OfValues, values: Sequence[Array]) -> Array:
    """(predictors, parameters, rows) for a function that gives (predictors, rows)."""
    blocks = [
        jax.vmap(partial(limit_derivative, f, values, i), out_axes=1)(unit_vectors(value))
        for i, value in enumerate(values)
    ]
    return jnp.concatenate(blocks, axis=1)


def weighted_curvature(f: OfValues, values: Sequence[Array], weights: Array) -> Array:
    """Σ weight · d²f/dθ² over predictors and rows, (parameters, parameters)."""

    def row(i: int, along: Array) -> Array:
        change = derivative(partial(jacobian, f), values, i, along)
        return (finite(change) * weights[:, None]).sum((0, 2))

    rows = [jax.lax.map(partial(row, i), unit_vectors(value)) for i, value in enumerate(values)]
    return jnp.concatenate(rows)
