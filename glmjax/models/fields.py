"""Gaussian fields in the plane."""

import jax.numpy as jnp

from .._types import Array
from .model import Model


def _place_field(
    x: Array,
    log_peak: Array,
    center_x: Array,
    center_y: Array,
    var_x: Array,
    var_y: Array,
    cov_xy: Array,
) -> Array:
    if x.shape[1:] != (2,):
        raise ValueError("x: a field in the plane needs positions of shape (n, 2)")
    dx, dy = x[:, 0] - center_x, x[:, 1] - center_y
    determinant = var_x * var_y - cov_xy**2
    determinant = jnp.where(determinant > 0, determinant, jnp.nan)
    return log_peak - (var_y * dx**2 - 2 * cov_xy * dx * dy + var_x * dy**2) / (2 * determinant)


def _gaussian_bump_2d(
    x: Array,
    baseline: Array,
    log_peak: Array,
    center_x: Array,
    center_y: Array,
    var_x: Array,
    var_y: Array,
    cov_xy: Array,
) -> Array:
    return baseline + jnp.exp(_place_field(x, log_peak, center_x, center_y, var_x, var_y, cov_xy))


place_field = Model(_place_field, link="log", positive=["var_x", "var_y"], name="place_field")
gaussian_bump_2d = Model(
    _gaussian_bump_2d,
    bounds={"baseline": (0, None)},
    positive=["var_x", "var_y"],
    name="gaussian_bump_2d",
)
