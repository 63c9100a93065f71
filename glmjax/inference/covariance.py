"""The covariance of the estimates."""

from typing import TYPE_CHECKING, Any

from .._types import NDArray
from ..problem.problem import Problem

if TYPE_CHECKING:
    from ..result import Fit


def read_cov(cov: Any, problem: Problem) -> Any:
    """The user's `cov=`, checked."""
    if cov != "expected":
        raise ValueError(f"cov: unknown kind {cov!r}")
    return cov


def covariance(fit: "Fit") -> NDArray:
    """(members, size, size) over all parameters, as if no bound held."""
    return fit.solution.cov * fit.dispersion.reshape(-1, 1, 1)
