"""Curves of one variable on a line."""

import jax
import jax.numpy as jnp

from .._types import Array
from .model import Model


def _gaussian_bump(x: Array, baseline: Array, gain: Array, center: Array, width: Array) -> Array:
    return baseline + gain * jnp.exp(-(((x - center) / width) ** 2) / 2)


def _hill(x: Array, bottom: Array, top: Array, ic50: Array, hill: Array) -> Array:
    log_dose = jnp.log(jnp.where(x == 0, 1.0, x))
    remaining = jax.nn.sigmoid(hill * (jnp.log(ic50) - log_dose))
    return bottom + (top - bottom) * jnp.where(x == 0, 1.0, remaining)


def _exponential(x: Array, scale: Array, rate: Array) -> Array:
    return scale * jnp.exp(rate * x)


def _onset(x: Array, baseline: Array, gain: Array, tau: Array) -> Array:
    return baseline + gain * jnp.where(x > tau, x - tau, 0.0) ** 2


def _plateau(x: Array, baseline: Array, gain: Array, tau: Array) -> Array:
    return baseline + gain * jnp.where(x < tau, x - tau, 0.0) ** 2


def _psychometric(x: Array, guess: Array, lapse: Array, slope: Array, threshold: Array) -> Array:
    return guess + (1 - guess - lapse) * jax.nn.sigmoid(slope * (x - threshold))


gaussian_bump = Model(_gaussian_bump, positive=["width"], name="gaussian_bump")
hill = Model(_hill, positive=["ic50", "hill"], name="hill")
exponential = Model(_exponential, name="exponential")
onset = Model(_onset, name="onset")
plateau = Model(_plateau, name="plateau")
# Up to a half each, so that the curve cannot turn over and swap the two.
psychometric = Model(
    _psychometric, bounds={"guess": (0, 0.5), "lapse": (0, 0.5)}, name="psychometric"
)
