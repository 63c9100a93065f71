"""Gaussian fields in the plane."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from .model import Model

_FAINT = 1e-9  # the curvature that stands for none, in the reported parameters of a ridge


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


def _ridge(
    z: Array, level: Array, along_x: Array, along_y: Array, curvature: Array, angle: Array
) -> Array:
    across = z[:, 0] * jnp.cos(angle) + z[:, 1] * jnp.sin(angle)
    return level + along_x * z[:, 0] + along_y * z[:, 1] - curvature * across**2 / 2


def _precision[Values: (Array, NDArray)](coef: Values) -> Values:
    """Minus the quadratic's Hessian, for coefficients on the last axis."""
    return -coef[..., np.array([[3, 4], [4, 5]])] * np.array([[2.0, 1.0], [1.0, 2.0]])


@dataclass(frozen=True)
class _AsQuadratic:
    """Kass's place field is the GLM in (1, x, y, x², xy, y²) that curves down in every direction.

    Its limits are ridges, which curve in one direction alone.
    """

    limit = Model(_ridge, bounds={"curvature": (0, None)})

    def is_of(self, model: Model) -> bool:
        return model.function is _place_field

    def columns(self, z: NDArray) -> NDArray:
        x, y = z.T
        return np.stack([np.ones_like(x), x, y, x**2, x * y, y**2]).T

    def parameters(self, coef: Array, centre: Array, spread: Array) -> Array:
        (a, b), (_, d) = _precision(coef)
        covariance = jnp.array([[d, -b], [-b, a]]) / (a * d - b * b)
        peak = covariance @ coef[1:3]
        (var_x, cov_xy), (_, var_y) = covariance * spread * spread[:, None]
        log_peak = coef[0] + coef[1:3] @ peak / 2
        return jnp.array([log_peak, *(centre + spread * peak), var_x, var_y, cov_xy])

    def is_inside(self, coef: NDArray) -> NDArray:
        return np.linalg.eigvalsh(_precision(coef))[:, 0] > 0

    def to_limit(self, coef: NDArray) -> NDArray:
        values, vectors = np.linalg.eigh(_precision(coef))
        angle = np.arctan2(vectors[:, 1, 1], vectors[:, 0, 1])
        return np.column_stack([coef[:, :3], np.maximum(values[:, 1], 0), angle])

    def from_limit(self, theta: NDArray) -> NDArray:
        curvature, cos, sin = theta[:, 3], np.cos(theta[:, 4]), np.sin(theta[:, 4])
        squares = -curvature * np.array([cos**2 / 2, cos * sin, sin**2 / 2])
        return np.hstack([theta[:, :3], squares.T])

    def just_inside(self, coef: NDArray) -> NDArray:
        return coef - _FAINT / 2 * np.array([0, 0, 0, 1, 0, 1])


place_field = Model(
    _place_field,
    link="log",
    positive=["var_x", "var_y"],
    name="place_field",
    reparameterisation=_AsQuadratic(),
)
gaussian_bump_2d = Model(
    _gaussian_bump_2d,
    bounds={"baseline": (0, None)},
    positive=["var_x", "var_y"],
    name="gaussian_bump_2d",
)
