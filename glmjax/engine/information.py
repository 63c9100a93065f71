"""Inverses of information matrices, whatever the parameters' units and however singular."""

import math

import numpy as np

from .._types import NDArray
from .step import RIDGE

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


def inverse(matrices: NDArray, free: NDArray) -> NDArray:
    """Over the `free` entries; zero in the others, and vast where nothing is known."""
    unit, scale = _standardised(matrices, free)
    are_many_and_small = len(unit) > 64 and unit.shape[1] <= 8
    invert = _invert_together if are_many_and_small else np.linalg.inv
    return invert(unit) * scale[:, :, None] * scale[:, None, :]


def _invert_together(matrices: NDArray) -> NDArray:
    """Gauss-Jordan with the members last. LAPACK takes them one by one, and under a lock."""
    table = matrices.transpose(1, 2, 0).copy()
    for j in range(len(table)):
        column = table[:, j].copy()
        table[:, j], table[j, j] = 0.0, 1.0
        row = table[j] / column[j]
        table -= column[:, None] * row
        table[j] = row
    return table.transpose(2, 0, 1)


def inverse_root(matrices: NDArray, free: NDArray) -> NDArray:
    """R with R Rᵀ = `inverse`. Slower, but sound where a matrix is singular or indefinite."""
    unit, scale = _standardised(matrices, free)
    values, vectors = np.linalg.eigh(unit)
    return scale[:, :, None] * vectors / np.sqrt(np.maximum(values - RIDGE, RIDGE))[:, None, :]


def inflation(variance: NDArray, matrices: NDArray) -> NDArray:
    """Each variance over what it would be if the other parameters were known."""
    return np.where(variance >= 1e279, np.inf, variance * np.abs(diagonal(matrices)))


def spread(root: NDArray, matrices: NDArray) -> NDArray:
    """A covariance's total variance, in the units in which `matrices` give each direction 1."""
    return (root * (matrices @ root)).sum((1, 2))
