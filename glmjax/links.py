"""Links between a predictor and a mean, each safe in its tails.

The built-in links compute in the library of their argument, `xp`, so that one formula serves the
compiled fit under JAX and, with nothing to compile, the statistics after it under NumPy.

    identity         μ = η               logit     μ = 1 / (1 + exp(-η))
    log              μ = exp(η)          probit    μ = Φ(η)
    inverse          μ = 1 / η           cauchit   μ = 1/2 + arctan(η) / π
    inverse_squared  μ = 1 / √η          cloglog   μ = 1 - exp(-exp(η))
    sqrt             μ = η²              loglog    μ = exp(-exp(-η))
    softplus         μ = log(1 + exp(η))
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np

from ._types import Array, NDArray
from .compiling import Function
from .keeping import keep
from .tracing import freeze_elementwise

_HARMLESS_ETA = -1.0  # log(mean) and log(1 - mean) are finite there, for each link that has them
_SATURATED = 7.0  # exp(-exp(eta)) is already 0 here, and a larger exp(eta) could overflow
_LINEAR_TAIL = -37.0  # below it exp(eta) is less than the rounding of 1
_NORMAL_TAIL_TERMS = 12  # of log Φ's asymptotic series; JAX's default of 3 falls short of float64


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

    def frozen(self) -> Link:
        """This link with the values that its functions capture now."""
        if self.is_builtin:
            return self
        functions = {key: getattr(self, key) for key in ("inverse", "log_mean", "log_complement")}
        traced: Any = {key: freeze_elementwise(f, 1) for key, f in functions.items() if f}
        return replace(self, link=keep(self.link), **traced)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (_builtin, (self.name,)) if self.is_builtin else super().__reduce_ex__(protocol)


def _builtin(name: str) -> Link:
    return LINKS[name]


class Mean(NamedTuple):
    """The mean of some rows, in the forms that likelihoods need."""

    link: Link
    eta: Array
    exposure: Array | None = None

    @property
    def xp(self) -> ModuleType:
        """The library to compute with: `numpy` or `jax.numpy`."""
        return _library(self.eta)

    @property
    def value(self) -> Array:
        rate = self.link.inverse(self.eta)
        return rate if self.exposure is None else rate * self.exposure

    @property
    def complement(self) -> Array:
        """1 - mean, without cancellation."""
        if self.link.log_complement is None or self.exposure is not None:
            return 1 - self.value
        return self.xp.exp(self.link.log_complement(self.eta))

    def log(self, needed: Array | bool = True) -> Array:
        """log(mean) where it is `needed`, and elsewhere something with finite derivatives."""
        if self.link.log_mean is None:
            return self.xp.log(self.xp.where(needed, self.value, 1.0))
        log_rate = self.link.log_mean(self.xp.where(needed, self.eta, _HARMLESS_ETA))
        return log_rate if self.exposure is None else log_rate + self.xp.log(self.exposure)

    def log_complement(self, needed: Array | bool = True) -> Array:
        """log(1 - mean), in the manner of `log`."""
        if self.link.log_complement is None or self.exposure is not None:
            return self.xp.log1p(-self.xp.where(needed, self.value, 0.0))
        return self.link.log_complement(self.xp.where(needed, self.eta, _HARMLESS_ETA))


def _identity(value: Array) -> Array:
    return value


def _reciprocal(value: Array) -> Array:
    return 1 / value


def _library(values: Array | NDArray) -> ModuleType:
    return np if isinstance(values, np.ndarray) else jnp


def _exp(eta: Array) -> Array:
    return _library(eta).exp(eta)


def _log(value: Array) -> Array:
    return _library(value).log(value)


def _with_derivative(derivative: Function) -> Callable[[Function], Function]:
    """Give a function the derivative `derivative(eta, value)` under JAX."""

    def decorate(function: Function) -> Function:
        traced = jax.custom_jvp(function)
        traced.defjvps(lambda tangent, value, eta: tangent * derivative(eta, value))
        return lambda eta: function(eta) if _library(eta) is np else traced(eta)

    return decorate


def _expit_derivative(eta: Array, value: Array) -> Array:
    return value * _expit(-eta)  # JAX's rule p(1 - p) rounds to 0 in one tail


@_with_derivative(_expit_derivative)
def _expit(eta: Array) -> Array:
    xp = _library(eta)
    tail = xp.exp(-xp.abs(eta))
    return xp.where(eta > 0, 1.0, tail) / (1 + tail)


@_with_derivative(lambda eta, _: _expit(-eta))  # differentiating through abs() is wrong at 0
def _log_expit(eta: Array) -> Array:
    xp = _library(eta)
    return xp.minimum(eta, 0) - xp.log1p(xp.exp(-xp.abs(eta)))


def _cloglog_mean(eta: Array) -> Array:
    xp = _library(eta)
    hazard = xp.exp(xp.minimum(eta, _SATURATED))
    return xp.where(eta > 0, 1 - xp.exp(-hazard), -xp.expm1(-hazard))


def _loglog_mean(eta: Array) -> Array:
    xp = _library(eta)
    return xp.exp(-xp.exp(xp.minimum(-eta, _SATURATED)))


def _log_with_linear_tail(mean: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """log(mean) for a mean that equals exp(eta) to rounding in its tail, where it may underflow."""

    def log_mean(eta: Array) -> Array:
        xp = _library(eta)
        return xp.where(eta < _LINEAR_TAIL, eta, xp.log(mean(xp.maximum(eta, _LINEAR_TAIL - 1))))

    return log_mean


def _softplus(eta: Array) -> Array:
    return -_log_expit(-eta)


def _cauchit_mean(eta: Array) -> Array:
    return _library(eta).arctan2(1.0, -eta) / np.pi


def _special(xp: ModuleType) -> ModuleType:
    """NumPy's or JAX's special functions, imported on first use."""
    return import_module("scipy.special" if xp is np else "jax.scipy.special")


def _log_ndtr(eta: Array) -> Array:
    xp = _library(eta)
    return _special(xp).log_ndtr(eta, **({} if xp is np else {"series_order": _NORMAL_TAIL_TERMS}))


def _symmetric(name: str, link: Function, inverse: Function, log_mean: Function) -> Link:
    """A link for which 1 - mean(eta) = mean(-eta)."""
    return Link(link, inverse, name, log_mean, lambda eta: log_mean(-eta))


_log_cloglog_mean = _log_with_linear_tail(_cloglog_mean)

LINKS = {
    link.name: link
    for link in [
        Link(_identity, _identity, "identity"),
        Link(np.log, _exp, "log", _identity, lambda eta: _log(-_library(eta).expm1(eta))),
        _symmetric("logit", lambda mean: np.log(mean / (1 - mean)), _expit, _log_expit),
        _symmetric(
            "probit",
            lambda mean: _special(np).ndtri(mean),
            lambda eta: _special(_library(eta)).ndtr(eta),
            _log_ndtr,
        ),
        _symmetric(
            "cauchit",
            lambda mean: np.tan(np.pi * (mean - 0.5)),
            _cauchit_mean,
            lambda eta: _log(_cauchit_mean(eta)),
        ),
        Link(
            lambda mean: np.log(-np.log1p(-mean)),
            _cloglog_mean,
            "cloglog",
            _log_cloglog_mean,
            lambda eta: -_exp(eta),
        ),
        Link(
            lambda mean: -np.log(-np.log(mean)),
            _loglog_mean,
            "loglog",
            lambda eta: -_exp(-eta),
            lambda eta: _log_cloglog_mean(-eta),
        ),
        Link(_reciprocal, _reciprocal, "inverse"),
        Link(lambda mean: mean**-2.0, lambda eta: 1 / _library(eta).sqrt(eta), "inverse_squared"),
        # As in R, a negative predictor is outside the domain.
        Link(np.sqrt, lambda eta: _library(eta).where(eta < 0, np.nan, eta**2), "sqrt"),
        Link(
            lambda mean: mean + np.log(-np.expm1(-mean)),
            _softplus,
            "softplus",
            _log_with_linear_tail(_softplus),
        ),
    ]
}
