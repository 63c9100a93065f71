"""Derivatives of a predictor, row by row, that survive textbook formulas.

Each named parameter is differentiated on its own and in forward mode, so that a 0 x infinity
in one derivative (a zero dose, a logistic that overflows) cannot spoil the others. Such a NaN
stands for a limit of zero.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._types import Array

Predictor = Callable[[Sequence[Array]], Array]


def slope(function: Predictor, values: Sequence[Array], i: int, direction: Any = None) -> Array:
    """The derivative of `function(values)` along `direction` in `values[i]`."""
    direction = jnp.ones_like(values[i]) if direction is None else direction
    _, change = jax.jvp(
        lambda value: function([*values[:i], value, *values[i + 1 :]]), (values[i],), (direction,)
    )
    return change


def first_derivative(
    function: Predictor, values: Sequence[Array], i: int, direction: Any = None
) -> Array:
    change = slope(function, values, i, direction)
    return jnp.where(jnp.isnan(change), 0.0, change)


def finite(array: Array) -> Array:
    return jnp.where(jnp.isfinite(array), array, 0.0)


def directions(value: Array) -> Array:
    return jnp.eye(value.size).reshape(value.size, *value.shape)


def jacobian(function: Predictor, values: Sequence[Array]) -> Array:
    """(predictors, parameters, rows) for a function that gives (predictors, rows)."""
    blocks = [
        jax.vmap(lambda d, i=i: first_derivative(function, values, i, d), out_axes=1)(directions(v))
        for i, v in enumerate(values)
    ]
    return jnp.concatenate(blocks, axis=1)
