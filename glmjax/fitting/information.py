"""Inverses of information matrices, whatever the parameters' units and however singular."""

import math

import numpy as np

from .._types import NDArray
from ..core.step import RIDGE

ILL_CONDITIONED = 1e7  # variance inflation that costs half the digits
SINGULAR = 1e12


def diagonal(matrices: NDArray) -> NDArray:
    return matrices.diagonal(0, -2, -1)


def _standardised(matrices: NDArray, free: NDArray) -> tuple[NDArray, NDArray]:
    """With a unit diagonal and the rows that are not free cleared; and the factors that did it."""
    size, information = matrices.shape[-1], diagonal(matrices)
    usable = free & (information > 1e-280) & (information < np.inf)
    scale = np.where(usable, information, np.inf) ** -0.5
    unit = matrices * scale[:, :, None] * scale[:, None, :]
    if not math.isfinite(unit.sum()):
        unit = np.nan_to_num(unit, posinf=0.0, neginf=0.0)
    unit.reshape(-1, size * size)[:, :: size + 1] = 1 + RIDGE
    scale[free ^ usable] = 1e140
    return unit, scale


def cholesky_root(matrices: NDArray, free: NDArray) -> NDArray:
    """R with R Rᵀ the inverse over the `free` entries: L⁻ᵀ, for the Cholesky factor L.

    It is zero in the other entries, and vast or NaN where nothing is known.
    """
    unit, scale = _standardised(matrices, free)
    if len(unit) > 64 and unit.shape[1] <= 8:
        return scale[:, :, None] * _factor_together(unit)
    try:
        return scale[:, :, None] * np.linalg.inv(np.linalg.cholesky(unit, upper=True))
    except np.linalg.LinAlgError:
        return inverse_root(matrices, free)


def _factor_together(matrices: NDArray) -> NDArray:
    """L⁻ᵀ by elimination, with the members last. LAPACK takes them one by one, under a lock."""
    table = matrices.transpose(1, 2, 0).copy()
    for j in range(len(table)):
        root = np.sqrt(table[j, j])
        column = table[j + 1 :, j] / root
        table[j:, j], table[j, j] = 0.0, 1.0
        table[j] /= root
        table[j + 1 :] -= column[:, None] * table[j]
        table[j, j + 1 :] = 0.0
    return table.transpose(2, 1, 0)


def inverse_root(matrices: NDArray, free: NDArray) -> NDArray:
    """Like `cholesky_root`. Slower, but sound where a matrix is singular or indefinite."""
    unit, scale = _standardised(matrices, free)
    values, vectors = np.linalg.eigh(unit)
    return scale[:, :, None] * vectors / np.sqrt(np.maximum(values - RIDGE, RIDGE))[:, None, :]


def variances(root: NDArray) -> NDArray:
    """The diagonal of R Rᵀ."""
    return np.einsum("...ij,...ij->...i", root, root)


def scaled_eigen(matrices: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each parameter's scale, and the eigenvalues and vectors of matrices on that scale."""
    scale = np.sqrt(np.abs(diagonal(matrices)))
    unit = matrices / scale[:, :, None] / scale[:, None, :]
    return scale, *np.linalg.eigh(np.nan_to_num(unit, posinf=0.0, neginf=0.0))


def square_root(matrices: NDArray) -> NDArray:
    """R with R Rᵀ = `matrices`, which may be singular."""
    scale, values, vectors = scaled_eigen(matrices)
    return scale[:, :, None] * vectors * np.sqrt(np.maximum(values, 0))[:, None, :]


def inflation(variance: NDArray, matrices: NDArray) -> NDArray:
    """Each variance over what it would be if the other parameters were known."""
    return np.where(variance >= 1e279, np.inf, variance * np.abs(diagonal(matrices)))


def spread(root: NDArray, matrices: NDArray) -> NDArray:
    """A covariance's total variance, in the units in which `matrices` give each direction 1."""
    return (root * (matrices @ root)).sum((1, 2))
