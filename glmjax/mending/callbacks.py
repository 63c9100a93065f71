"""Calls from a compiled program to Python, in which one member's failure is its own NaN."""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from .jaxprs import JaxprEqn, is_inexact

_REFUSALS = (ArithmeticError, RuntimeError, ValueError)  # of a point; anything else is a bug


def only_raises(callback: Any) -> bool:
    """Whether it belongs to equinox's `error_if`, by which diffrax reports a failure."""
    return getattr(getattr(callback, "callback_func", None), "__module__", "") == "equinox._errors"


def call_back(equation: JaxprEqn, inputs: Sequence[Array]) -> list[Array]:
    """A `pure_callback`, for one member at a time."""
    callback, results = equation.params["callback"], equation.params["result_avals"]
    if only_raises(callback):
        return [jnp.asarray(_failed(result)) for result in results]
    arguments: list[Any] = [atom.aval for atom in equation.invars]

    def for_one(*values: NDArray) -> Sequence[Any]:
        try:
            return callback(*values)
        except _REFUSALS:
            return [_failed(result) for result in results]

    def for_all(*packed: Array) -> list[NDArray]:
        values = [
            _view(np.array(p), a.dtype)[..., 0] for p, a in zip(packed, arguments, strict=True)
        ]
        batch = values[0].shape[: values[0].ndim - arguments[0].ndim] if values else ()
        found = [np.empty((*batch, *result.shape), result.dtype) for result in results]
        with jax.enable_x64(True), np.errstate(all="ignore"):
            for member in np.ndindex(batch):
                outputs = for_one(*(value[*member, ...] for value in values))
                for array, output in zip(found, outputs, strict=True):
                    array[member] = output
        return [_view(array[..., None], np.uint8) for array in found]

    @jax.custom_jvp
    def call(*values: Array) -> list[Array]:
        # As bytes: XLA's threads lack this one's settings, and would round to float32.
        forms = [jax.ShapeDtypeStruct((*r.shape, r.dtype.itemsize), np.uint8) for r in results]
        packed = [value[..., None].view(np.uint8) for value in values]
        found = jax.pure_callback(for_all, forms, *packed, vmap_method="broadcast_all")
        return [f.view(result.dtype)[..., 0] for f, result in zip(found, results, strict=True)]

    call.defjvp(_refuse)  # the derivative of bytes would pass for zero
    return call(*(jnp.asarray(v, a.dtype) for v, a in zip(inputs, arguments, strict=True)))


def _refuse(*_: Any) -> NoReturn:
    raise ValueError(
        "model: a parameter goes through jax.pure_callback, which has no derivative; give the "
        "function that calls it a rule with jax.custom_jvp or jax.custom_vjp"
    )


def _view(array: NDArray, dtype: Any) -> NDArray:
    return np.ascontiguousarray(array).view(dtype)


def _failed(form: Any) -> NDArray:
    return np.full(form.shape, np.nan if is_inexact(form) else 0, form.dtype)
