"""Inverses of information matrices, whatever the parameters' units and however singular."""

import numpy as np

from .._types import NDArray
from ..core.tolerances import JITTER

UNKNOWN = 1e140  # a standard error that stands for no information; its square is still finite
_INDEFINITE = 1e-8  # on a unit diagonal, a negative eigenvalue that rounding does not explain


def diagonal(matrices: NDArray) -> NDArray:
    return matrices.diagonal(0, -2, -1)


def inverse_root(matrices: NDArray, free: NDArray) -> NDArray:
    """R with R Rᵀ the inverse over the `free` entries, by eigenvectors on a unit diagonal.

    Unlike the core's, by Cholesky, it is sound where a matrix is singular or indefinite. It is zero
    in the other entries, and vast where nothing is known.
    """
    size, information = matrices.shape[-1], diagonal(matrices)
    usable = free & (information > UNKNOWN**-2) & (information < np.inf)
    scale = np.where(usable, information, np.inf) ** -0.5
    unit = np.nan_to_num(matrices * scale[:, :, None] * scale[:, None, :], posinf=0.0, neginf=0.0)
    unit[:, range(size), range(size)] = 1 + JITTER
    scale[free ^ usable] = UNKNOWN
    values, vectors = np.linalg.eigh(unit)
    return scale[:, :, None] * vectors / np.sqrt(np.maximum(values - JITTER, JITTER))[:, None, :]


def is_unknown(root: NDArray) -> NDArray:
    """The parameters of which `inverse_root` found no information at all."""
    return np.abs(root).max(2) > UNKNOWN ** (3 / 4)


def variances(root: NDArray) -> NDArray:
    """The diagonal of R Rᵀ."""
    return np.einsum("...ij,...ij->...i", root, root)


def scaled_eigen(matrices: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each parameter's scale, and the eigenvalues and vectors of matrices on that scale."""
    scale = np.sqrt(np.abs(diagonal(matrices)))
    unit = matrices / scale[:, :, None] / scale[:, None, :]
    return scale, *np.linalg.eigh(np.nan_to_num(unit, posinf=0.0, neginf=0.0))


def is_indefinite(matrices: NDArray, among: NDArray) -> NDArray:
    return scaled_eigen(matrices * among[:, None] * among[:, :, None])[1][:, 0] < -_INDEFINITE


def square_root(matrices: NDArray) -> NDArray:
    """R with R Rᵀ = `matrices`, which may be singular."""
    scale, values, vectors = scaled_eigen(matrices)
    return scale[:, :, None] * vectors * np.sqrt(np.maximum(values, 0))[:, None, :]


def inflation(variance: NDArray, matrices: NDArray) -> NDArray:
    """Each variance over what it would be if the other parameters were known."""
    return np.where(variance >= UNKNOWN**2 / 10, np.inf, variance * np.abs(diagonal(matrices)))


def spread(root: NDArray, matrices: NDArray) -> NDArray:
    """A covariance's total variance, in the units in which `matrices` give each direction 1."""
    return (root * (matrices @ root)).sum((1, 2))
