"""The one-parameter exponential families, with R's conventions for the likelihood.

Each has the variance φ V(μ) / weight, for a mean μ and a dispersion φ.
"""

import math
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..links import LINKS, Mean
from .base import Distribution, Fitted, Sample

_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(256)])  # of any uint8
_ROUNDING = 1e-16  # y - μ cancels before it is squared, so the loss errs by only (1e-16 y)²
_NEAR = 0.1  # |μ / y - 1| below which a Poisson deviance is taken through log1p


def special() -> ModuleType:
    """scipy.special, imported on first use because a plain fit does not need it."""
    import scipy.special

    return scipy.special


def _log_factorial(y: NDArray) -> NDArray:
    """Small counts are looked up, which is several times quicker."""
    counts = y.astype(np.uint8)
    values = _LOG_FACTORIALS[counts]
    if (is_other := counts != y).any():
        values[is_other] = special().gammaln(y[is_other] + 1)
    return values


def mean_information(mean: Mean, variance: Array) -> Array:
    """Expected information about the predictor: (dμ/dη)² / V(μ)."""
    ones = jnp.ones_like(mean.eta)
    derivative = jax.jvp(lambda eta: mean._replace(eta=eta).value, (mean.eta,), (ones,))[1]
    return jnp.where(variance > 0, derivative * (derivative / variance), 0.0)


@dataclass(frozen=True)
class ExponentialFamily(Distribution):
    """The unit deviance is twice the loss at μ less that at μ = y."""

    pools_rows = True
    has_saturated_model = True
    takes_numpy = True

    @property
    def has_likelihood(self) -> bool:
        return not self.name.startswith("quasi")

    def information(self, y: Array, mean: Mean, auxiliary: Array, scores: Array) -> Array:
        return mean_information(mean, self.variance(mean, auxiliary))[None, None]

    def deviance(self, y: Array, mean: Mean, auxiliary: Array) -> Array:
        return 2 * (
            self.loss(y, mean, auxiliary) - self.loss(y, Mean(LINKS["identity"], y), auxiliary)
        )


@dataclass(frozen=True)
class Gaussian(ExponentialFamily):
    """V(μ) = 1, and the loss is (y - μ)² / 2."""

    canonical_link = "identity"
    exposure_power = 2

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        return (y - mean.value) ** 2 / 2

    def loss_scale(self, y: Array) -> Array | float:
        return _ROUNDING * y**2

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return mean.xp.ones_like(mean.eta)

    def loglik(self, sample: Sample, loss: NDArray, deviance: NDArray) -> NDArray:
        n, log_weights = sample.count.sum(-1), (sample.count * np.log(sample.weight)).sum(-1)
        return (log_weights - n * (np.log(2 * np.pi * deviance / n) + 1)) / 2

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        return fitted.mean + np.sqrt(fitted.dispersion / fitted.weight) * rng.standard_normal(size)

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        return special().ndtr((y - fitted.mean) * np.sqrt(fitted.weight / fitted.dispersion))


@dataclass(frozen=True)
class Poisson(ExponentialFamily):
    """V(μ) = μ, and the loss is μ - y log μ."""

    default_link = canonical_link = "log"
    support = "counts, which are not negative"
    mean_range = (0.0, np.inf)
    reaches_edge = is_discrete = True
    exposure_power = 1

    def outside_support(self, y: NDArray) -> NDArray:
        return (y < 0) | np.isinf(y)

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        y = y + barrier
        return mean.xp.where(mean.value < 0, np.nan, mean.value - y * mean.log(y > 0))

    def loss_scale(self, y: Array) -> Array | float:
        return y

    def deviance(self, y: Array, mean: Mean, auxiliary: Array) -> Array:
        excess = mean.value / y - 1  # with large counts the two losses cancel
        close = 2 * y * (excess - mean.xp.log1p(excess))
        return mean.xp.where(abs(excess) < _NEAR, close, super().deviance(y, mean, auxiliary))

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return mean.value

    def loglik(self, sample: Sample, loss: NDArray, deviance: NDArray) -> NDArray:
        return -loss - (sample.count * sample.weight * _log_factorial(sample.y)).sum(-1)

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        return rng.poisson(fitted.mean * fitted.weight, size) / fitted.weight

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        events = np.round(y * fitted.weight)
        return np.where(events < 0, 0.0, special().pdtr(events, fitted.mean * fitted.weight))


@dataclass(frozen=True)
class Binomial(ExponentialFamily):
    """V(μ) = μ(1 - μ), and the loss of a proportion y is -y log μ - (1 - y) log(1 - μ)."""

    default_link = canonical_link = "logit"
    support = "between 0 and trials (1 unless trials is given)"
    mean_range = (0.0, 1.0)
    reaches_edge = takes_trials = is_discrete = True

    def outside_support(self, y: NDArray) -> NDArray:
        return (y < 0) | (y > 1)

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        hits, misses = y + barrier, 1 - y + barrier
        loss = -hits * mean.log(hits > 0) - misses * mean.log_complement(misses > 0)
        return mean.xp.where((mean.value < 0) | (mean.value > 1), np.nan, loss)

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return mean.value * mean.complement

    def loglik(self, sample: Sample, loss: NDArray, deviance: NDArray) -> NDArray:
        # Without trials R reads the weights as trials.
        trials = sample.weight if sample.trials is None else sample.trials
        if (trials == 1).all() and ((sample.y == 0) | (sample.y == 1)).all():
            return -loss  # a single trial has one way to come out as it did
        log_ways = -np.log1p(trials) - special().betaln(
            trials * sample.y + 1, trials * (1 - sample.y) + 1
        )
        return (sample.count * sample.weight / trials * log_ways).sum(-1) - loss

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        trials = np.round(fitted.weight)
        if not np.allclose(trials, fitted.weight):
            raise ValueError("weights: a binomial draw needs weights x trials to be whole numbers")
        return rng.binomial(trials.astype(np.int64), fitted.mean, size) / trials

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        hits, trials = np.round(y * fitted.weight), np.round(fitted.weight).astype(np.int64)
        return np.where(hits < 0, 0.0, special().bdtr(hits, trials, fitted.mean))


@dataclass(frozen=True)
class Gamma(ExponentialFamily):
    """V(μ) = μ², and the loss is y/μ - 1 - log(y/μ). With φ = 1 it is the exponential."""

    default_link = canonical_link = "inverse"
    support = "positive"
    mean_range = (0.0, np.inf)
    exposure_power = 0

    def outside_support(self, y: NDArray) -> NDArray:
        return (y <= 0) | np.isinf(y)

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        ratio = y / mean.value
        return ratio - 1 - mean.xp.log(ratio)

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return mean.value**2

    def loglik(self, sample: Sample, loss: NDArray, deviance: NDArray) -> NDArray:
        weight = sample.count * sample.weight
        total = weight.sum(-1)
        k = total / deviance if self.estimates_dispersion else 1.0
        saturated = total * (k * np.log(k) - k - special().gammaln(k))
        return saturated - (weight * np.log(sample.y)).sum(-1) - k * deviance / 2

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        k = fitted.weight / fitted.dispersion
        return np.maximum(rng.gamma(k, fitted.mean / k, size), np.finfo(float).tiny)

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        k = fitted.weight / fitted.dispersion
        return special().gammainc(k, k * y / fitted.mean)


@dataclass(frozen=True)
class InverseGaussian(Gamma):
    """V(μ) = μ³, and the loss is (y/μ - 1)² / 2y."""

    default_link = canonical_link = "inverse_squared"
    exposure_power = -1

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        return mean.xp.where(mean.value > 0, (y / mean.value - 1) ** 2 / (2 * y), np.nan)

    def loss_scale(self, y: Array) -> Array | float:
        return _ROUNDING / y

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return mean.value**3

    def loglik(self, sample: Sample, loss: NDArray, deviance: NDArray) -> NDArray:
        weight = sample.count * sample.weight
        total, log_y = weight.sum(-1), (weight * np.log(sample.y)).sum(-1)
        return -(total * (1 + np.log(2 * np.pi * deviance / total)) + 3 * log_y) / 2

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        return rng.wald(fitted.mean, fitted.weight / fitted.dispersion, size)

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        from scipy.stats import invgauss

        scale = fitted.weight / fitted.dispersion
        return np.asarray(invgauss.cdf(y, fitted.mean / scale, scale=scale))
