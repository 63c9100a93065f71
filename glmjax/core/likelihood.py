"""Each row's loss, and its derivatives in the row's channels: the shapes, then the predictors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array
from ..compiling import QUICK_COMPILING, WIDE_VECTORS
from ..families import Distribution
from ..links import Link, Mean
from .derivatives import slope

Loss = Callable[[Array, Array], Array]


class Rows(NamedTuple):
    """Observations as the likelihood sees them: float64, (members or 1, rows)."""

    y: Any
    weight: Any  # 0 where absent
    offset: Any = None
    exposure: Any = None


class Terms(NamedTuple):
    """Weighted, and zero in absent rows."""

    loss: Array  # (rows,)
    size: Array  # what the rounding error of `loss` is relative to
    score: Array  # (channels, rows), the slope of the loss
    hessian: Array  # (channels, channels, rows)
    information: Array


class Likelihood(NamedTuple):
    """A family under a link."""

    family: Distribution
    link: Link

    @property
    def is_canonical(self) -> bool:
        return self.link.name == self.family.canonical_link and self.link.is_builtin

    @property
    def is_plain(self) -> bool:
        """A built-in link and a family with no shape: short formulas, in which nothing cancels."""
        return self.link.is_builtin and self.family.pools_rows

    @property
    def compiler_options(self) -> dict[str, Any]:
        return WIDE_VECTORS | (QUICK_COMPILING if self.is_plain else {})

    def mean(self, rows: Rows, eta: Array) -> Mean:
        """From predictors of shape (predictors, rows)."""
        eta = eta if rows.offset is None else eta + rows.offset
        return Mean(self.link, eta[0] if len(eta) == 1 else eta, rows.exposure)

    def terms(
        self, rows: Rows, auxiliary: Array, eta: Array, barrier: Array | float = 0.0
    ) -> Terms:
        """`auxiliary` is one member's vector, or has a column for each row."""
        auxiliary = auxiliary[:, None] if auxiliary.ndim == 1 else auxiliary

        def loss(auxiliary: Array, eta: Array) -> Array:
            return self.family.loss(rows.y, self.mean(rows, eta), auxiliary, barrier)

        def weighted(term: Array) -> Array:
            return jnp.where(rows.weight > 0, rows.weight * term, 0.0)

        is_few = len(eta) == 1 and not self.family.is_categorical
        score, hessian = (_one_by_one if is_few else _all_at_once)(loss, auxiliary, eta)
        information = hessian
        if not self.is_canonical:
            each_row = jnp.broadcast_to(auxiliary, (len(auxiliary), eta.shape[1]))
            information = self.family.information(rows.y, self.mean(rows, eta), each_row, score)
        value = loss(auxiliary, eta)
        size = jnp.abs(value) + self.family.loss_scale(rows.y)
        return Terms(*map(weighted, (value, size, score, hessian, information)))


def _one_by_one(loss: Loss, auxiliary: Array, eta: Array) -> tuple[Array, Array]:
    """Forward mode, which is safe in a user's jnp.where and skips what a channel does not touch."""

    def of_channels(values: Sequence[Array]) -> Array:
        return loss(jnp.stack(values[:-1]) if len(auxiliary) else auxiliary, values[-1])

    values = [*auxiliary, eta]
    count = range(len(values))
    first = [partial(slope, of_channels, i=i) for i in count]
    second = {(i, j): slope(first[i], values, j) for i in count for j in range(i + 1)}
    hessian = [[second[max(i, j), min(i, j)] for j in count] for i in count]
    return jnp.stack([f(values) for f in first]), jnp.array(hessian)


def _all_at_once(loss: Loss, auxiliary: Array, eta: Array) -> tuple[Array, Array]:
    split = len(auxiliary)
    channels = jnp.concatenate([jnp.broadcast_to(auxiliary, (split, eta.shape[1])), eta])
    score, change = jax.linearize(jax.grad(lambda c: loss(c[:split], c[split:]).sum()), channels)
    directions = np.eye(len(channels))[:, :, None]
    return score, jax.vmap(lambda d: change(jnp.broadcast_to(d, channels.shape)))(directions)
