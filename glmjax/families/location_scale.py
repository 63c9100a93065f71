"""y = μ + scale · z for a normal or a t variable z, perhaps censored, as in R's `survreg`.

The scale is fitted in its log, so that the units of y only shift it.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..links import Mean
from .base import CENSORED, Auxiliary, Distribution, Fitted, with_row_data
from .exponential import mean_information, special
from .shaped import log1p_ratio, log_rising, positive

_LOG_ROOT_2PI = float(np.log(2 * np.pi) / 2)
# Below df = p / (n - p), a curve through p rows has an infinite likelihood at a scale of zero.
_LEAST_DF = 0.5
_FIRST_DF = 4.0  # a start that already discounts outliers
_ABOUT_TAILS = 3.5  # a normal observation's information about 1/df
_LARGEST_DF = 1e15  # stands for the Gaussian limit in a draw

# The exp-sinh rule for an integral from 0 to infinity (Takahasi and Mori 1974). Its nodes reach
# far enough for the heaviest tail, and it errs by under 1e-9.
_STEP = 1 / 12
_GRID = np.arange(-43, 52) * _STEP
_NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WEIGHTS = _STEP * np.pi / 2 * np.cosh(_GRID) * _NODES


def quantile(values: NDArray, share: float) -> NDArray:
    """(members, 1), of what is not NaN. NumPy's own goes through the members one by one."""
    place = share * ((~np.isnan(values)).sum(1, keepdims=True) - 1)
    around = np.hstack([np.floor(place), np.ceil(place)]).astype(int)
    return np.take_along_axis(np.sort(values, axis=1), around, 1).mean(1, keepdims=True)


def spread(errors: NDArray, share: float) -> NDArray:
    """That quantile of the sizes of the errors that are not zero."""
    return quantile(np.where(errors != 0, np.abs(errors), np.nan), share)


@dataclass(frozen=True)
class Normal(Distribution):
    """The loss is log(scale) - log f(z) in an exact row, and -log P(Z > ±z) in a censored one."""

    has_expected_information = False  # under censoring it would need every row's limits
    has_working_scale = True

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        return (Auxiliary("scale"),)

    @property
    def is_censored(self) -> bool:
        return self.reads == CENSORED

    def _log_density(self, z: Array, *shapes: Array) -> Array:
        return -(z**2) / 2 - _LOG_ROOT_2PI

    def _log_tail(self, z: Array, *shapes: Array) -> Array:
        return jax.scipy.special.log_ndtr(-z)

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        (y, sides), (log_scale, *shapes) = with_row_data(y), auxiliary
        z = (y - mean.value) * jnp.exp(-log_scale)
        exact = log_scale - self._log_density(z, *shapes)
        if not sides:
            return exact
        return jnp.where(sides[0] == 0, exact, -self._log_tail(sides[0] * z, *shapes))

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return jnp.exp(2 * auxiliary[0]) * jnp.ones_like(mean.eta)

    def information(self, y: Array, mean: Mean, auxiliary: Array, scores: Array) -> Array:
        """That of an exact row. It only steers the steps."""
        about_mean = mean_information(mean, self.variance(mean, auxiliary))
        zero = jnp.zeros_like(about_mean)
        return jnp.array([[zero + 2, zero], [zero, about_mean]])

    def initial_auxiliary(self, y: NDArray, weight: NDArray) -> NDArray:
        """The upper quartile of the distances from the median: half of y may lie on a limit."""
        values = np.where(weight > 0, y, np.nan)
        return np.log(np.nan_to_num(spread(values - quantile(values, 0.5), 0.75), nan=1.0))

    def to_working_scale(self, name: str, reported: NDArray) -> NDArray:
        return np.log(positive(reported, name))

    def report_auxiliary[Values: (Array, NDArray)](self, auxiliary: Values) -> dict[str, Values]:
        return {"scale": np.e ** auxiliary[..., 0]}

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        raise ValueError(
            "censored: new responses would need the limits of every row, which the data do not "
            "give; use the 'cases' bootstrap, gj.lrt(..., simulate=False) or gj.shuffle_test"
        )

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        raise ValueError("kind: a censored response has no quantile residual; use 'deviance'")


def _log_kernel(z: Array, alpha: Array) -> Array:
    """-(df + 1)/2 · log(1 + z²/df), smooth down to α = 1/df = 0."""
    return -(1 + alpha) / 2 * z**2 * log1p_ratio(alpha * z**2)


@dataclass(frozen=True)
class StudentT(Normal):
    """f(z) = Γ((df + 1)/2) / (Γ(df/2) √(π df)) · (1 + z²/df)^(-(df + 1)/2).

    It is fitted in α = 1/df, so that the Gaussian limit is a bound that can be reached.
    """

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        return (Auxiliary("scale"), Auxiliary("df", 0.0, 1 / _LEAST_DF))

    def _log_density(self, z: Array, *shapes: Array) -> Array:
        (alpha,) = shapes
        return _log_kernel(z, alpha) + log_rising(jnp.array(0.5), 2 * alpha) - _LOG_ROOT_2PI

    def _log_tail(self, z: Array, *shapes: Array) -> Array:
        """By quadrature, since JAX's incomplete beta function has no derivative in df."""
        (alpha,), size = shapes, jnp.where(z < 0, -z, z)
        width = jax.lax.stop_gradient((1 + alpha * size**2) / (1 + size))  # of the density's fall
        beyond = _log_kernel(size[..., None] + width[..., None] * _NODES, alpha[..., None])
        ratio = (jnp.exp(beyond - _log_kernel(size, alpha)[..., None]) * _WEIGHTS).sum(-1)
        tail = self._log_density(size, alpha) + jnp.log(width * ratio)
        return jnp.where(z < 0, jnp.log1p(-jnp.exp(tail)), tail)

    def hessian(self, auxiliary: Array, observed: Array, expected: Array) -> Array:
        """At the Gaussian limit the loss need not be convex in α, which is then as good as held."""
        is_alpha = jnp.arange(len(observed)) == 1
        is_crossed = (is_alpha[:, None] | is_alpha)[..., None] & (auxiliary[1] == 0)
        return jnp.where(is_crossed, expected * jnp.eye(len(observed))[..., None], observed)

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        share = 1 - 2 * auxiliary[1]
        return super().variance(mean, auxiliary) / jnp.where(share > 0, share, jnp.nan)

    def information(self, y: Array, mean: Mean, auxiliary: Array, scores: Array) -> Array:
        """Lange, Little and Taylor's (1989), but for that about α, which is within a tenth."""
        alpha = auxiliary[1]
        about_mean = mean_information(mean, super().variance(mean, auxiliary)) * (1 + alpha)
        zero, tails = jnp.zeros_like(about_mean), 1 / (1 + alpha)
        rows = [[zero + 2, 2 * tails, zero], [2 * tails, _ABOUT_TAILS * tails, zero]]
        return jnp.array([*rows, [zero, zero, about_mean]]) / (1 + 3 * alpha)

    def initial_auxiliary(self, y: NDArray, weight: NDArray) -> NDArray:
        log_scale = super().initial_auxiliary(y, weight)
        return np.hstack([log_scale, np.full_like(log_scale, 1 / _FIRST_DF)])

    @property
    def neutral_auxiliary(self) -> tuple[float, ...]:
        return (0.0, 1 / _FIRST_DF)

    def to_working_scale(self, name: str, reported: NDArray) -> NDArray:
        if name == "scale":
            return super().to_working_scale(name, reported)
        if (reported < _LEAST_DF).any():
            raise ValueError(f"df: its start or fixed value must be at least {_LEAST_DF}")
        return 1 / reported

    def report_auxiliary[Values: (Array, NDArray)](self, auxiliary: Values) -> dict[str, Values]:
        with np.errstate(divide="ignore"):
            return super().report_auxiliary(auxiliary) | {"df": 1 / auxiliary[..., 1]}

    def _scale_and_df(self, fitted: Fitted) -> tuple[NDArray, NDArray]:
        return np.exp(fitted.auxiliary[0]), 1 / np.maximum(fitted.auxiliary[1], 1 / _LARGEST_DF)

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        if self.is_censored:
            return super().draw(rng, fitted, size)
        scale, df = self._scale_and_df(fitted)
        return fitted.mean + scale * rng.standard_t(df, size)

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        if self.is_censored:
            return super().cdf(y, fitted)
        scale, df = self._scale_and_df(fitted)
        return special().stdtr(df, (y - fitted.mean) / scale)


CENSORED_FAMILIES: dict[str, Distribution] = {
    "gaussian": Normal("censored_gaussian", reads=CENSORED),
    "student_t": StudentT("censored_student_t", reads=CENSORED),
}
