"""A penalty as numbers for each member and parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import NDArray
from ..penalties import ElasticNet, Quadratic
from .arrays import Each, Members, members_first, numeric, pick
from .parameters import Layout, assign


@dataclass(frozen=True, eq=False)
class Penalty:
    """`l1·|θ| + (√l2 θ)ᵀ matrix (√l2 θ)/2` for each unit of the observations' weight."""

    l1: NDArray  # (members or 1, size)
    l2: NDArray  # (members or 1, size)
    matrix: NDArray  # (size, size); the identity, but for the blocks of a `Quadratic`

    def take(self, members: Members) -> "Penalty":
        return replace(self, l1=pick(self.l1, members), l2=pick(self.l2, members))


def read_penalty(
    penalty: Any, layout: Layout, default: NDArray, batch: tuple[int, ...]
) -> Penalty | None:
    """`default` holds the positions that a penalty without names applies to."""
    if penalty is None:
        return None
    size = len(layout.names)
    l1, l2, matrix = np.zeros((1, size)), np.zeros((1, size)), np.eye(size)
    for name, part in penalty.items() if isinstance(penalty, Mapping) else [(None, penalty)]:
        if not isinstance(part, ElasticNet | Quadratic):
            raise ValueError(
                "penalty: expected gj.Ridge, gj.Lasso, gj.ElasticNet, gj.Quadratic, a dict of "
                f"them by name, or 'firth'; got {part!r}"
            )
        index = default if name is None else layout.find("penalty", name).ravel()
        strength = _strength(part.strength, batch)
        ratio = part.l1_ratio if isinstance(part, ElasticNet) else 0.0
        l1 = assign(l1, index, strength * ratio, "penalty")
        l2 = assign(l2, index, strength * (1 - ratio), "penalty")
        if isinstance(part, Quadratic):
            matrix[np.ix_(index, index)] = _matrix(part.matrix, len(index))
    return Penalty(l1, l2, matrix)


def _strength(strength: Any, batch: tuple[int, ...]) -> NDArray:
    if isinstance(strength, Each):
        values = members_first(numeric(strength.value, "penalty"), batch, "penalty")
    else:
        values = numeric(strength, "penalty")[None]
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("penalty: the strength must be a finite number that is not negative")
    return values.astype(float)


def _matrix(matrix: Any, size: int) -> NDArray:
    values = numeric(matrix, "penalty").astype(float)
    if values.shape != (size, size):
        raise ValueError(
            f"penalty: the matrix must be {size} x {size}, one row for each penalised "
            f"coefficient (the intercept is free), not {values.shape}"
        )
    values = (values + values.T) / 2
    if not np.isfinite(values).all() or np.linalg.eigvalsh(values)[0] < -1e-8 * abs(values).max():
        raise ValueError("penalty: the matrix must be finite and positive semi-definite")
    return values
