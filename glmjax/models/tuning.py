"""Tuning curves on the circle."""

import functools
import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from .._types import Array
from .model import Model

_TURN = 2 * math.pi
_RATE, _KAPPA = (0, None), (0, 50)


def _peak(x: Array, kappa: Array, pref: Array) -> Array:
    return jnp.exp(kappa * (jnp.cos(x - pref) - 1))


def _cosine(x: Array, baseline: Array, gain: Array, pref: Array) -> Array:
    return baseline + gain * jnp.cos(x - pref)


def _von_mises(x: Array, baseline: Array, gain: Array, kappa: Array, pref: Array) -> Array:
    return baseline + gain * _peak(x, kappa, pref)


def _skewed_von_mises(
    x: Array, baseline: Array, gain: Array, kappa: Array, pref: Array, skew: Array
) -> Array:
    return baseline + gain * _peak(x + skew * jnp.cos(x - pref), kappa, pref)


def _double_von_mises(
    x: Array,
    baseline: Array,
    gain1: Array,
    kappa1: Array,
    pref1: Array,
    gain2: Array,
    kappa2: Array,
    pref2: Array,
) -> Array:
    return baseline + gain1 * _peak(x, kappa1, pref1) + gain2 * _peak(x, kappa2, pref2)


def _direction(
    x: Array, baseline: Array, gain: Array, gain_null: Array, kappa: Array, pref: Array
) -> Array:
    along = jnp.cos(x - pref)
    return (
        baseline + gain * jnp.exp(kappa * (along - 1)) + gain_null * jnp.exp(-kappa * (along + 1))
    )


cosine = Model(_cosine, bounds={"gain": _RATE}, periodic={"pref": _TURN}, name="cosine")
von_mises = Model(
    _von_mises,
    bounds={"baseline": _RATE, "gain": _RATE, "kappa": _KAPPA},
    periodic={"pref": _TURN},
    name="von_mises",
)
skewed_von_mises = Model(
    _skewed_von_mises,
    # Beyond 1 the warped angle turns back on itself and the curve grows more peaks.
    bounds={**von_mises.bounds, "skew": (-1, 1)},
    periodic={"pref": _TURN},
    name="skewed_von_mises",
)
double_von_mises = Model(
    _double_von_mises,
    bounds={"baseline": _RATE, "gain1": _RATE, "gain2": _RATE, "kappa1": _KAPPA, "kappa2": _KAPPA},
    periodic={"pref1": _TURN, "pref2": _TURN},
    exchangeable=[("gain1", "kappa1", "pref1"), ("gain2", "kappa2", "pref2")],
    # A narrow peak between two sampled directions can have any gain.
    ranks_by_height=True,
    name="double_von_mises",
)
direction = Model(
    _direction,
    bounds={**von_mises.bounds, "gain_null": _RATE},
    periodic={"pref": _TURN},
    exchangeable=[("gain",), ("gain_null",)],
    turning=["pref"],
    name="direction",
)


def _with_period(model: Model, period: float, suffix: str) -> Model:
    """A circular model in radians, for `x` and preferred angles that repeat after `period`."""
    to_radians = _TURN / period

    @functools.wraps(model.function)
    def function(x: Array, *args: Any, **params: Any) -> Array:
        params |= zip([parameter.name for parameter in model.parameters], args, strict=False)
        angles = {name: params[name] * to_radians for name in model.periodic}
        return model.function(x * to_radians, **params | angles)

    periodic = dict.fromkeys(model.periodic, period)
    return replace(model, function=function, periodic=periodic, name=f"{model.name}_{suffix}")


def _versions(model: Model) -> tuple[Model, Model, Model]:
    return (
        _with_period(model, 360.0, "degrees"),
        _with_period(model, math.pi, "orientation"),
        _with_period(model, 180.0, "orientation_degrees"),
    )


cosine_degrees, cosine_orientation, cosine_orientation_degrees = _versions(cosine)
von_mises_degrees, von_mises_orientation, von_mises_orientation_degrees = _versions(von_mises)
(
    skewed_von_mises_degrees,
    skewed_von_mises_orientation,
    skewed_von_mises_orientation_degrees,
) = _versions(skewed_von_mises)
(
    double_von_mises_degrees,
    double_von_mises_orientation,
    double_von_mises_orientation_degrees,
) = _versions(double_von_mises)
direction_degrees = _with_period(direction, 360.0, "degrees")
