"""A user's log prior density, frozen as a function of one member's θ."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..compiling import compiled
from ..core.posterior import prior_curvature
from ..keeping import keep
from ..settings import own_settings
from ..tracing import Traced
from .function import explain
from .parameters import Layout, Named, Parameters

_BLOCK = 64  # members at a time, so that one program serves any number


def read_prior(prior: Any, parameters: Parameters) -> Traced:
    if not callable(prior):
        raise ValueError(f"prior: expected a function of the dict of parameters, got {prior!r}")
    form = (parameters.layout, parameters.n_hidden, parameters.period)
    try:
        return Traced(partial(_log_prior, keep(prior), *form), np.zeros(parameters.size))
    except Exception as error:
        if str(error).startswith("prior:"):
            raise
        raise ValueError(str(explain([error], prior)).replace("model:", "prior:", 1)) from None


def _log_prior(
    prior: Callable[..., Any], layout: Layout, n_hidden: int, period: NDArray, theta: Array
) -> Array:
    """It sees angles as they are reported, in [0, period)."""
    if period.any():
        theta = jnp.where(period > 0, theta % np.where(period > 0, period, 1.0), theta)
    density = prior(Named("prior", layout, n_hidden, theta))
    if density is None or isinstance(density, tuple | list | dict):
        raise ValueError(f"prior: it must return a log density, not {type(density).__name__}")
    return jnp.sum(density).astype(float)


def log_densities(prior: Traced, theta: NDArray) -> NDArray:
    """(members,)."""
    return _in_blocks(operator.call, prior, theta)


def curvatures(prior: Traced, theta: NDArray) -> NDArray:
    """Minus the Hessians, (members, size, size)."""
    return _in_blocks(prior_curvature, prior, theta)


def _in_blocks(function: Callable[..., Array], prior: Traced, theta: NDArray) -> NDArray:
    size = 1 if len(theta) == 1 else _BLOCK
    with own_settings():
        pieces = [
            _over_members(function, prior, theta.take(range(first, first + size), 0, mode="clip"))
            for first in range(0, len(theta), size)
        ]
    return np.concatenate(pieces)[: len(theta)]


@compiled(2)
def _over_members(function: Callable[..., Array], prior: Traced, theta: Array) -> Array:
    return jax.vmap(partial(function, prior))(theta)
