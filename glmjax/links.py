"""Links between a predictor and a mean, each safe in its tails."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr

from ._types import Array
from .tracing import freeze_elementwise


@dataclass(frozen=True)
class Link:
    """A link function: `link(mean)` is the predictor and `inverse(predictor)` the mean.

    `inverse` is written with `jax.numpy`; `link` only finds starting values. `log_mean` and
    `log_complement` give log(mean) and log(1 - mean) from the predictor, for a link whose
    tails would round to 0 or 1.
    """

    link: Callable[..., Any] = field(compare=False)
    inverse: Callable[..., Any]
    name: str = "custom"
    log_mean: Callable[..., Any] | None = None
    log_complement: Callable[..., Any] | None = None

    @property
    def is_builtin(self) -> bool:
        return LINKS.get(self.name) is self

    def frozen(self) -> "Link":
        """This link with the values that its functions capture now."""
        if self.is_builtin:
            return self
        functions = {key: getattr(self, key) for key in ("inverse", "log_mean", "log_complement")}
        traced: Any = {key: freeze_elementwise(f, 1) for key, f in functions.items() if f}
        return replace(self, **traced)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_builtin, (self.name,)) if self.is_builtin else super().__reduce_ex__(protocol)


def _builtin(name: str) -> Link:
    return LINKS[name]


class Mean(NamedTuple):
    """The mean of some rows, in the forms that likelihoods need."""

    link: Link
    eta: Array
    exposure: Array | None = None

    @property
    def value(self) -> Array:
        rate = self.link.inverse(self.eta)
        return rate if self.exposure is None else rate * self.exposure

    @property
    def complement(self) -> Array:
        """1 - mean, without cancellation."""
        if self.link.log_complement is None or self.exposure is not None:
            return 1 - self.value
        return jnp.exp(self.link.log_complement(self.eta))

    def log(self, needed: Array | bool = True) -> Array:
        """log(mean) where it is `needed`, and elsewhere something with finite derivatives."""
        if self.link.log_mean is None:
            return jnp.log(jnp.where(needed, self.value, 1.0))
        log_rate = self.link.log_mean(jnp.where(needed, self.eta, -1.0))
        return log_rate if self.exposure is None else log_rate + jnp.log(self.exposure)

    def log_complement(self, needed: Array | bool = True) -> Array:
        """log(1 - mean), in the manner of `log`."""
        if self.link.log_complement is None or self.exposure is not None:
            return jnp.log1p(-jnp.where(needed, self.value, 0.0))
        return self.link.log_complement(jnp.where(needed, self.eta, -1.0))


def _identity(value: Any) -> Any:
    return value


def _reciprocal(value: Any) -> Any:
    return 1 / value


@jax.custom_jvp
def _log_expit(eta: Array) -> Array:
    return jnp.minimum(eta, 0) - jnp.log1p(jnp.exp(-jnp.abs(eta)))


@jax.custom_jvp
def _expit(eta: Array) -> Array:
    tail = jnp.exp(-jnp.abs(eta))
    return jnp.where(eta > 0, 1.0, tail) / (1 + tail)


# Differentiating through abs() is wrong at 0, and JAX's rule p(1 - p) rounds to 0 in one tail.
_log_expit.defjvps(lambda tangent, _, eta: tangent * _expit(-eta))
_expit.defjvps(lambda tangent, value, eta: tangent * value * _expit(-eta))


def _cloglog_mean(eta: Array) -> Array:
    hazard = jnp.exp(jnp.minimum(eta, 7.0))  # exp(-hazard) is already 0 at the cap
    return jnp.where(eta > 0, 1 - jnp.exp(-hazard), -jnp.expm1(-hazard))


def _log_with_linear_tail(mean: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """log(mean) for a mean that equals exp(eta) to rounding below -37, where it may underflow."""
    return lambda eta: jnp.where(eta < -37, eta, jnp.log(mean(jnp.maximum(eta, -38.0))))


def _softplus(eta: Array) -> Array:
    return -_log_expit(-eta)


def _cauchit_mean(eta: Array) -> Array:
    return jnp.arctan2(1.0, -eta) / jnp.pi


def _probit(mean: Any) -> Any:
    from scipy.special import ndtri

    return ndtri(mean)


def _symmetric(name: str, link: Any, inverse: Any, log_mean: Any) -> Link:
    return Link(link, inverse, name, log_mean, lambda eta: log_mean(-eta))


_log_cloglog_mean = _log_with_linear_tail(_cloglog_mean)

LINKS = {
    link.name: link
    for link in [
        Link(_identity, _identity, "identity"),
        Link(np.log, jnp.exp, "log", _identity, lambda eta: jnp.log(-jnp.expm1(eta))),
        _symmetric("logit", lambda mean: np.log(mean / (1 - mean)), _expit, _log_expit),
        _symmetric("probit", _probit, ndtr, lambda eta: log_ndtr(eta, series_order=12)),
        _symmetric(
            "cauchit",
            lambda mean: np.tan(np.pi * (mean - 0.5)),
            _cauchit_mean,
            lambda eta: jnp.log(_cauchit_mean(eta)),
        ),
        Link(
            lambda mean: np.log(-np.log1p(-mean)),
            _cloglog_mean,
            "cloglog",
            _log_cloglog_mean,
            lambda eta: -jnp.exp(eta),
        ),
        Link(
            lambda mean: -np.log(-np.log(mean)),
            lambda eta: jnp.exp(-jnp.exp(jnp.minimum(-eta, 7.0))),
            "loglog",
            lambda eta: -jnp.exp(-eta),
            lambda eta: _log_cloglog_mean(-eta),
        ),
        Link(_reciprocal, _reciprocal, "inverse"),
        Link(lambda mean: mean**-2.0, lambda eta: 1 / jnp.sqrt(eta), "inverse_squared"),
        # As in R, a negative predictor is outside the domain.
        Link(np.sqrt, lambda eta: jnp.where(eta < 0, jnp.nan, eta**2), "sqrt"),
        Link(
            lambda mean: mean + np.log(-np.expm1(-mean)),
            _softplus,
            "softplus",
            _log_with_linear_tail(_softplus),
        ),
    ]
}
