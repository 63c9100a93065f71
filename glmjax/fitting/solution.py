"""What the engine reports of each member."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from .information import is_unknown


class Status(IntEnum):
    CONVERGED = 0
    BOUNDARY = 1
    DIVERGED = 2
    UNIDENTIFIED = 3
    MAX_STEPS = 4
    FAILED = 5
    NO_DATA = 6


STATUS_NAMES = np.array([status.name.lower() for status in Status])


class Solution(NamedTuple):
    """Members first; parameters as in `Parameters`, the family's auxiliary ones leading."""

    status: NDArray
    steps: NDArray
    loss: NDArray  # with any penalty, and up to a constant where rows were pooled
    theta: NDArray  # 0 for a dropped column; NaN for a member that failed or has no data
    # R, with R Rᵀ the inverse information at unit dispersion; 0 for what is fixed or dropped.
    # The inverse itself has too few digits for the variance of a sum of uncentred columns.
    root: NDArray
    at_bound: NDArray
    runaway: NDArray
    undetermined: NDArray  # has no standard error, for any reason but a bound
    dropped: NDArray  # a collinear column, or a parameter of rows that the member lacks
    working: NDArray | None = None  # coefficients of the linear form that a model was fitted in

    @property
    def cov(self) -> NDArray:
        return self.root @ self.root.swapaxes(1, 2)

    @property
    def is_uninformed(self) -> NDArray:
        """The finite parameters that move no row in use."""
        is_loose = self.undetermined & ~self.runaway
        if self.root is None or not is_loose.any():
            return np.zeros_like(is_loose)
        return is_loose & is_unknown(self.root)

    @classmethod
    def empty(cls, n_members: int, size: int, status: Status, has_root: bool = True) -> Solution:
        at_bound, runaway, dropped = np.zeros((3, n_members, size), bool)
        return cls(
            np.full(n_members, status, np.int8),
            np.zeros(n_members, int),
            np.full(n_members, np.nan),
            np.full((n_members, size), np.nan),
            np.full((n_members, size, size), np.nan) if has_root else None,  # type: ignore[arg-type]
            at_bound,
            runaway,
            np.ones((n_members, size), bool),
            dropped,
        )

    def reordered(self, order: NDArray) -> Solution:
        """With each member's parameters in its row of `order`."""
        names = ("theta", "at_bound", "runaway", "undetermined", "dropped")
        vectors = {name: np.take_along_axis(getattr(self, name), order, 1) for name in names}
        if self.root is not None:
            vectors["root"] = np.take_along_axis(self.root, order[:, :, None], 1)
        return self._replace(**vectors)
