"""Functions of the parameters, with errors by the delta method or from a bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..fitting.information import variances
from ..forking import refuse_if_forked
from ..problem.function import explain
from ..problem.parameters import Named, nearest_turn
from ..settings import own_settings
from .base import BaseFit
from .record import Record


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Record):
    """A function of the parameters.

    Attributes:
        value: At the estimates, `(*batch, *shape)`.
        se: Its standard error.
        replicates: `(*batch, n, *shape)` from a bootstrap; `None` under the delta method.
    """

    value: NDArray
    se: NDArray
    replicates: NDArray | None
    _interval: Callable[[float, str | None], NDArray]

    def confint(self, level: float = 0.95, method: str | None = None) -> NDArray:
        """`(*batch, *shape, 2)`: Wald's, or from a bootstrap by any of its methods."""
        return self._interval(level, method)


class Quantity:
    """`g` of a fit's parameters, with its value and gradients at the estimates.

    Angles are reported in [0, period), which can put two near ones far apart. So each of g's values
    sees the angles that it depends on within half a turn of the first of them.
    """

    def __init__(self, g: Callable[..., Any], fit: BaseFit) -> None:
        if not callable(g):
            raise ValueError(f"g: expected a function of the dict of parameters, got {g!r}")
        refuse_if_forked()
        parameters, self._g = fit.problem.parameters, g

        def value(theta: Array) -> Array:
            named = Named("g", parameters.layout, parameters.n_hidden, theta)
            return jnp.asarray(g(named), dtype=float)

        self._value, self._period = jax.jit(jax.vmap(value)), parameters.period
        gradients_at = jax.jit(jax.vmap(jax.jacfwd(value)))
        gradients = self._run(gradients_at, fit.estimates)
        self.shape, count = gradients.shape[1:-1], len(gradients)
        gradients = gradients.reshape(count, -1, parameters.size)
        is_used = ((gradients != 0) & ~np.isnan(gradients)).any(0) & (self._period > 0)
        is_used &= is_used.sum(1, keepdims=True) > 1
        patterns, self._pattern = np.unique(is_used, axis=0, return_inverse=True)
        self._centres = [self._gathered(fit.estimates, angles) for angles in patterns]
        self.value = self.at(fit.estimates[:, None])[:, 0]
        if is_used.any():
            gradients = self._each(gradients_at, fit.estimates[:, None], parameters.size)[:, 0]
        # (members, values, size), zero for the parameters that are not estimated
        self.gradients = np.where(parameters.is_fixed[:, None], 0.0, gradients)

    def at(self, theta: NDArray) -> NDArray:
        """(members, n, values) from (members, n, size), with angles next to the estimates'."""
        return self._each(self._value, theta)

    def _gathered(self, theta: NDArray, angles: NDArray) -> NDArray:
        is_alike = angles & (self._period == self._period[:, None])
        first = np.where(angles, is_alike.argmax(1), np.arange(len(angles)))
        return nearest_turn(theta, theta[:, first], self._period)

    def _each(self, function: Callable[[NDArray], Array], theta: NDArray, *tail: int) -> NDArray:
        found = np.empty((*theta.shape[:2], len(self._pattern), *tail))
        for i, centre in enumerate(self._centres):
            near = nearest_turn(theta, centre[:, None], self._period).reshape(-1, theta.shape[2])
            values = self._run(function, near).reshape(found.shape)
            found[:, :, self._pattern == i] = values[:, :, self._pattern == i]
        return found

    def _run(self, function: Callable[[NDArray], Array], theta: NDArray) -> NDArray:
        try:
            with own_settings():
                return np.asarray(function(theta))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ValueError(str(explain([error], self._g)).replace("model:", "g:", 1)) from None


def derive(fit: BaseFit, g: Callable[..., Any]) -> Derived:
    """`g(params)` with its standard error by the delta method, √(∇gᵀ cov ∇g).

    `g` is written with `jax.numpy` and sees one member's dict. A difference of angles is the short
    way round. The error is NaN where it rests on a parameter that the data do not determine, or
    only on ones that lie on their bounds.
    """
    quantity, solution = Quantity(g, fit), fit.solution
    value, gradients = quantity.value, quantity.gradients
    matters, is_known = gradients != 0, ~solution.undetermined & ~np.isnan(fit.cov_root).any(-1)
    with np.errstate(all="ignore"):
        se = np.sqrt(variances(gradients @ np.where(is_known[:, :, None], fit.cov_root, 0.0)))
    lacks = (matters & ~is_known[:, None]).any(-1) | ~fit.has_errors[:, None]
    lacks |= matters.any(-1) & ~(matters & ~solution.at_bound[:, None]).any(-1)
    se = np.where(lacks | np.isnan(value), np.nan, se)
    value, se = (values.reshape(-1, *quantity.shape) for values in (value, se))
    interval = partial(_wald, fit, value, se)
    return Derived(fit.batch, fit.labels, fit.shaped(value), fit.shaped(se), None, interval)


def _wald(fit: BaseFit, value: NDArray, se: NDArray, level: float, method: str | None) -> NDArray:
    if method not in (None, "wald"):
        raise ValueError(f"method: {method!r} needs replicates; use fit.bootstrap(n).derive(g)")
    reach = (fit.quantile(level) * se.T).T
    return fit.shaped(np.stack([value - reach, value + reach], axis=-1))
