"""Families with an auxiliary parameter: negative binomial and beta."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..links import LINKS, Mean
from .base import Auxiliary, Distribution, Fitted
from .exponential import Poisson, mean_information, special

_SHIFT = 10  # Stirling's series is exact to rounding from here on
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_SERIES_BELOW, _SERIES_TERMS = 0.01, 9  # log(1 + z)/z by its series, which then errs by 1e-19
_LARGEST_START = 10.0  # of alpha, since one outlier can inflate a variance without limit
_PRECISION_STARTS = (0.1, 1e6)  # the moments give 0 for y at the edges, and infinity for equal y
# These stand for the Poisson limit, alpha = 0, where a gamma draw and betainc would divide by it.
_LEAST_ALPHA_DRAWN, _LEAST_ALPHA_IN_CDF = 1e-12, 1e-10


def _stirling_remainder(inverse: Array) -> Array:
    """log Γ(z) - (z - 1/2) log z + z - log(2π)/2, from 1/z."""
    return inverse * jnp.polyval(np.array(_STIRLING), inverse**2)


def _log_gamma(z: Array) -> Array:
    """log Γ(z) - log(2π)/2, whose derivatives cost far less than XLA's polygamma."""
    top = z + _SHIFT
    steps = math.prod((z + j) / top for j in range(_SHIFT))
    return (z - 0.5) * jnp.log(top) - top + _stirling_remainder(1 / top) - jnp.log(steps)


def log1p_ratio(z: Array) -> Array:
    """log(1 + z)/z, smooth through 0."""
    is_small = z < _SERIES_BELOW
    series = jnp.polyval(1 / np.arange(_SERIES_TERMS, 0, -1), -jnp.where(is_small, z, 0.0))
    large = jnp.where(is_small, 1.0, z)
    return jnp.where(is_small, series, jnp.log1p(large) / large)


def log_rising(y: Array, alpha: Array) -> Array:
    """log of (1)(1 + alpha)...(1 + (y - 1) alpha), smooth down to alpha = 0."""
    shifted = alpha / (1 + _SHIFT * alpha)
    z = y * shifted
    stirling = (y - 0.5) * jnp.log1p(z) + y * (log1p_ratio(z) - 1)
    stirling += _stirling_remainder(shifted / (1 + z)) - _stirling_remainder(shifted)
    steps = math.prod(1 + y * (alpha / (1 + j * alpha)) for j in range(_SHIFT))
    return stirling + y * jnp.log1p(_SHIFT * alpha) - jnp.log(steps)


def positive(values: NDArray, name: str) -> NDArray:
    if (values <= 0).any():
        raise ValueError(f"{name}: its start or fixed value must be positive")
    return values


def _moments(y: NDArray, weight: NDArray) -> tuple[NDArray, NDArray]:
    mean = (weight * y).sum(-1) / weight.sum(-1)
    return mean, (weight * (y - mean[:, None]) ** 2).sum(-1) / weight.sum(-1)


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """NB2, a gamma mixture of Poissons with the variance μ + αμ².

    P(y) = Γ(y + 1/α) / (Γ(1/α) y!) (αμ)^y / (1 + αμ)^(y + 1/α). It is fitted in α = 1/theta, so
    that the Poisson limit is a bound that can be reached.
    """

    canonical_link = exposure_power = None  # type: ignore[assignment]
    pools_rows = takes_numpy = False
    has_working_scale = True

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        return (Auxiliary("theta", 0.0),)

    def _mean_loss(self, y: Array, mean: Mean, alpha: Array, barrier: Array | float = 0.0) -> Array:
        excess = alpha * mean.value
        poisson = super().loss(y, mean, alpha, barrier)
        return poisson + mean.value * (log1p_ratio(excess) * (1 + alpha * y) - 1)

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        return self._mean_loss(y, mean, auxiliary[0], barrier) - log_rising(y, auxiliary[0])

    def deviance(self, y: Array, mean: Mean, auxiliary: Array) -> Array:
        saturated = self._mean_loss(y, Mean(LINKS["identity"], y), auxiliary[0])
        return 2 * (self._mean_loss(y, mean, auxiliary[0]) - saturated)

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return mean.value * (1 + auxiliary[0] * mean.value)

    def information(self, y: Array, mean: Mean, auxiliary: Array, scores: Array) -> Array:
        # The two are orthogonal. That about alpha has no closed form and only steers the steps.
        about_mean = mean_information(mean, self.variance(mean, auxiliary))
        zero = jnp.zeros_like(about_mean)
        return jnp.array([[scores[0] ** 2, zero], [zero, about_mean]])

    def initial_auxiliary(self, y: NDArray, weight: NDArray) -> NDArray:
        mean, variance = _moments(y, weight)
        return np.nan_to_num(np.clip((variance - mean) / mean**2 / 2, 0.0, _LARGEST_START))[:, None]

    def to_working_scale(self, name: str, reported: NDArray) -> NDArray:
        return 1 / positive(reported, name)

    def report_auxiliary[Values: (Array, NDArray)](self, auxiliary: Values) -> dict[str, Values]:
        with np.errstate(divide="ignore"):
            return {"theta": 1 / auxiliary[..., 0]}

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        alpha = np.maximum(fitted.auxiliary[0], _LEAST_ALPHA_DRAWN) / fitted.weight
        rate = rng.gamma(1 / alpha, fitted.mean * alpha, size)
        return super().draw(rng, fitted._replace(mean=rate), size)

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        alpha = np.maximum(fitted.auxiliary[0], _LEAST_ALPHA_IN_CDF)
        events, odds = np.round(y * fitted.weight), alpha * fitted.mean
        above = special().betainc(events + 1, fitted.weight / alpha, odds / (1 + odds))
        return np.where(events < 0, 0.0, 1 - above)


@dataclass(frozen=True)
class Beta(Distribution):
    """y ~ Beta(μφ, (1 - μ)φ), with the variance μ(1 - μ) / (1 + φ). It is fitted in log φ."""

    default_link = "logit"
    support = "strictly between 0 and 1"
    mean_range = (0.0, 1.0)
    has_working_scale = True

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        return (Auxiliary("precision"),)

    def outside_support(self, y: NDArray) -> NDArray:
        return (y <= 0) | (y >= 1)

    def _natural(self, mean: Mean, log_precision: Array) -> Array:
        return jnp.stack([mean.value, mean.complement]) * jnp.exp(log_precision)

    def _log_partition(self, natural: Array) -> Array:
        return _log_gamma(natural).sum(0) - _log_gamma(natural.sum(0))

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        a, b = natural = self._natural(mean, auxiliary[0])
        loss = self._log_partition(natural) - (a - 1) * jnp.log(y) - (b - 1) * jnp.log1p(-y)
        return jnp.where((a > 0) & (b > 0), loss + np.log(2 * np.pi) / 2, jnp.nan)

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return mean.value * mean.complement / (1 + jnp.exp(auxiliary[0]))

    def information(self, y: Array, mean: Mean, auxiliary: Array, scores: Array) -> Array:
        """Jᵀ H J, for the log partition's Hessian H and the natural parameters' Jacobian J."""
        ones = jnp.ones_like(mean.eta)
        natural, by_eta = jax.jvp(
            lambda eta: self._natural(mean._replace(eta=eta), auxiliary[0]), (mean.eta,), (ones,)
        )
        jacobian = jnp.stack([natural, by_eta])
        expected_statistics = jax.grad(lambda natural: self._log_partition(natural).sum())
        changes = jax.vmap(lambda row: jax.jvp(expected_statistics, (natural,), (row,))[1])
        return (jacobian[:, None] * changes(jacobian)[None, :]).sum(2)

    def initial_auxiliary(self, y: NDArray, weight: NDArray) -> NDArray:
        mean, variance = _moments(y, weight)
        return np.log(np.clip(mean * (1 - mean) / variance - 1, *_PRECISION_STARTS))[:, None]

    def to_working_scale(self, name: str, reported: NDArray) -> NDArray:
        return np.log(positive(reported, name))

    def report_auxiliary[Values: (Array, NDArray)](self, auxiliary: Values) -> dict[str, Values]:
        return {"precision": np.e ** auxiliary[..., 0]}

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        precision = (1 + np.exp(fitted.auxiliary[0])) * fitted.weight - 1  # it divides the variance
        if (precision <= 0).any():
            raise ValueError("weights: no beta distribution has the variance of so small a weight")
        y = rng.beta(fitted.mean * precision, (1 - fitted.mean) * precision, size)
        return np.clip(y, np.finfo(float).tiny, 1 - np.finfo(float).epsneg)

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        precision = np.exp(fitted.auxiliary[0])
        return special().betainc(fitted.mean * precision, (1 - fitted.mean) * precision, y)
