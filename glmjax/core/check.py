"""Whether a run has ended at a regular optimum, and the root of the covariance there.

A zero gradient is not enough. Along a ridge the information is singular, and on the way to infinity
it fades as the gradient does. Either shows as variance inflation: a parameter's variance, times the
most information about it alone that the path met.
"""

from typing import NamedTuple

import jax.numpy as jnp

from .._types import Array, NDArray
from .linalg import diagonal, inverse_root
from .tolerances import DISTINCT, FADED, ILL_CONDITIONED


class Check(NamedTuple):
    # R, with R Rᵀ the inverse information. The inverse itself has too few digits for the variance
    # of a sum of uncentred columns.
    root: Array
    is_regular: Array  # otherwise it is doubtful, and needs a closer look


def estimated[Values: (Array, NDArray)](
    theta: Values, lower: Values | None, upper: Values | None, l1: Values | None
) -> Values:
    """The parameters that are neither fixed nor held at zero by a lasso."""
    free = theta.__array_namespace__().ones(theta.shape, bool)
    if lower is not None and upper is not None:
        free = free & (lower < upper)
    return free if l1 is None else free & ~((l1 > 0) & (theta == 0))


def check(
    theta: Array,
    information: Array,
    free: Array,
    error: Array,
    peak: Array,
    active: Array,
    is_neutral: Array,
) -> Check:
    """`error` is that of the loss. The next three arguments are as in `Run` and `Task`."""
    root = inverse_root(information, free)
    variance = (root**2).sum(1)
    inflation = variance * jnp.maximum(peak, diagonal(information))
    # As θ runs away its variance outgrows θ², so that setting it to zero would seem to cost only
    # rounding. A true estimate near zero looks the same. But from a constant mean, `peak` is a fair
    # baseline, against which only the runaway's information has faded.
    is_vague = (theta**2 < DISTINCT * error * variance) & ~active
    is_vague &= (inflation > FADED) | ~is_neutral
    is_sound = (inflation > 0) & (inflation < ILL_CONDITIONED) & ~is_vague
    return Check(root, (is_sound | ~free).all(0))
