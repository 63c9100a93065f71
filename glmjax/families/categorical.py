"""Families of class labels 0..k: ordinal and multinomial."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..links import Mean
from .base import Auxiliary, Distribution, Fitted


@dataclass(frozen=True)
class Categorical(Distribution):
    """The loss is -log P(Y = y)."""

    n_classes: int = 2

    support = "class numbers"
    is_categorical = is_discrete = reaches_edge = True

    @property
    def placeholder(self) -> float:
        return 0.0

    def outside_support(self, y: NDArray) -> NDArray:
        return (y < 0) | (y >= self.n_classes) | (y > np.floor(y))

    def log_probabilities(self, mean: Mean, auxiliary: Array) -> Array:
        """(classes, rows)."""
        raise NotImplementedError

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        log_p = self.log_probabilities(mean, auxiliary)
        share = (jnp.arange(self.n_classes)[:, None] == y) + barrier
        return -jnp.where((share > 0) | jnp.isnan(log_p), share * log_p, 0.0).sum(0)

    def expected(self, mean: Mean, auxiliary: Array) -> Array:
        return jnp.exp(self.log_probabilities(mean, auxiliary))

    def class_shares(self, y: NDArray, weight: NDArray) -> NDArray:
        """(members, classes), with half an observation in any class that is empty."""
        counts = np.stack([(weight * (y == c)).sum(-1) for c in range(self.n_classes)], axis=-1)
        counts = np.where(counts > 0, counts, weight.mean(-1, keepdims=True) / 2)
        return counts / counts.sum(-1, keepdims=True)

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        below = np.cumsum(fitted.mean[..., :-1], axis=-1)
        return (rng.random(size)[..., None] > below).sum(-1).astype(float)

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        return (fitted.mean * (np.arange(self.n_classes) <= y[..., None])).sum(-1)


@dataclass(frozen=True)
class Ordinal(Categorical):
    """The cumulative link model: P(Y ≥ j) = inverse link(alpha_j + η)."""

    default_link = "logit"

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        return tuple(Auxiliary(f"alpha{j}") for j in range(1, self.n_classes))

    def _probabilities(self, mean: Mean, auxiliary: Array) -> Array:
        at_least = mean._replace(eta=auxiliary + mean.eta)
        upper, lower = at_least.value, at_least.complement
        # Subtract in whichever tail is the smaller.
        between = jnp.where(upper[1:] < 0.5, upper[:-1] - upper[1:], lower[1:] - lower[:-1])
        return jnp.concatenate([lower[:1], between, upper[-1:]])

    def log_probabilities(self, mean: Mean, auxiliary: Array) -> Array:
        p = self._probabilities(mean, auxiliary)
        return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1.0, p)))

    def information(self, y: Array, mean: Mean, auxiliary: Array, scores: Array) -> Array:
        def moved(change: Array) -> Array:
            return self._probabilities(
                mean._replace(eta=mean.eta + change[-1]), auxiliary + change[:-1, None]
            )

        p = self._probabilities(mean, auxiliary)
        jacobian = jnp.moveaxis(jax.jacfwd(moved)(jnp.zeros(self.n_classes)), -1, 0)
        return (jacobian[:, None] * jnp.where(p > 0, jacobian / p, 0.0)[None, :]).sum(2)

    def report_auxiliary[Values: (Array, NDArray)](self, auxiliary: Values) -> dict[str, Values]:
        return {}


@dataclass(frozen=True)
class Multinomial(Categorical):
    """Baseline-category logits: η_j = log(P(Y = j) / P(Y = 0)), for each class after the first."""

    has_reference: bool = True  # otherwise class 0 has a predictor too

    canonical_link = "identity"

    @property
    def n_predictors(self) -> int:
        return self.n_classes - self.has_reference

    def log_probabilities(self, mean: Mean, auxiliary: Array) -> Array:
        eta = jnp.atleast_2d(mean.eta)
        return jax.nn.log_softmax(jnp.pad(eta, [(self.n_classes - len(eta), 0), (0, 0)]), axis=0)
