"""Penalties, on the scale of glum and scikit-learn: added to deviance/(2n)."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """`strength * (l1_ratio * |β|₁ + (1 - l1_ratio) * |β|²/2)`.

    `strength` is a number, `gj.each` of one number a member, or a list of numbers, or `"cv"`.
    Of a list, each member takes the one with the least held-out deviance over `folds`
    contiguous folds (or over the folds that an array names for each row); `"cv"` lays out such
    a list for each member. `Fit.penalty_path` reports the choice.
    """

    strength: Any
    l1_ratio: float = 0.5
    folds: Any = 5

    def __post_init__(self) -> None:
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"penalty: l1_ratio must be between 0 and 1, not {self.l1_ratio}")


class Ridge(ElasticNet):
    """`strength * |β|²/2`. See `ElasticNet` for the forms of `strength`."""

    def __init__(self, strength: Any, folds: Any = 5) -> None:
        super().__init__(strength, 0.0, folds)


class Lasso(ElasticNet):
    """`strength * |β|₁`, which gives exact zeros. See `ElasticNet` for the forms of `strength`."""

    def __init__(self, strength: Any, folds: Any = 5) -> None:
        super().__init__(strength, 1.0, folds)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """`strength * βᵀ matrix β / 2`. See `ElasticNet` for the forms of `strength`."""

    matrix: ArrayLike
    strength: Any = 1.0
    folds: Any = 5
