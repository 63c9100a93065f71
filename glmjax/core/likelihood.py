"""Each row's loss, -log p(y | η), and its derivatives in the row's channels.

The channels are the family's auxiliary parameters, such as a negative binomial's dispersion, and
then the predictors η. Every objective applies the chain rule to what is found here.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array, NDArray
from ..families import Distribution
from ..links import Link, Mean
from .derivatives import derivative

Loss = Callable[[Array, Array], Array]  # of the auxiliary parameters and the predictors


class Rows[Values: (Array, NDArray)](NamedTuple):
    """Observations as the likelihood sees them: (members or 1, rows), or one member's (rows,)."""

    y: Values  # `Annotated` on its way to a family that reads more of each row
    weight: Values  # 0 where absent
    offset: Values | None = None
    exposure: Values | None = None


class Terms(NamedTuple):
    """Weighted, and zero in absent rows."""

    loss: Array  # (rows,)
    magnitude: Array  # of what is added up in `loss`, to which its rounding error is relative
    score: Array  # (channels, rows): the gradient of the loss, so minus the usual score
    hessian: Array  # (channels, channels, rows)
    fisher: Array  # the expected Hessian: in a GLM, the working weights of IRLS


class Likelihood(NamedTuple):
    """A family under a link."""

    family: Distribution
    link: Link

    @property
    def n_auxiliary(self) -> int:
        return len(self.family.auxiliary)

    @property
    def is_canonical(self) -> bool:
        """Then a row's Hessian does not depend on y, and equals its Fisher information."""
        return self.link.name == self.family.canonical_link and self.link.is_builtin

    @property
    def is_plain(self) -> bool:
        """A built-in link and an exponential family: short formulas, in which nothing cancels."""
        return self.link.is_builtin and self.family.pools_rows  # only those families can

    def mean(self, rows: Rows, eta: Array) -> Mean:
        """From predictors of shape (predictors, rows)."""
        eta = eta if rows.offset is None else eta + rows.offset
        return Mean(self.link, eta[0] if len(eta) == 1 else eta, rows.exposure)

    def terms(
        self, rows: Rows[Array], auxiliary: Array, eta: Array, barrier: Array | float = 0.0
    ) -> Terms:
        """`auxiliary` is one member's vector, or has a column for each row.

        A positive `barrier` adds a log barrier, which keeps the mean inside the family's range.
        """
        auxiliary = auxiliary[:, None] if auxiliary.ndim == 1 else auxiliary

        def loss(auxiliary: Array, eta: Array) -> Array:
            return self.family.loss(rows.y, self.mean(rows, eta), auxiliary, barrier)

        def weighted(term: Array) -> Array:
            return jnp.where(rows.weight > 0, rows.weight * term, 0.0)

        has_few_channels = len(eta) == 1 and not self.family.is_categorical
        differentiate = _forward_mode if has_few_channels else _forward_over_reverse
        score, hessian = differentiate(loss, auxiliary, eta)
        fisher = hessian
        if not self.is_canonical:
            each_row = jnp.broadcast_to(auxiliary, (len(auxiliary), eta.shape[1]))
            fisher = self.family.information(rows.y, self.mean(rows, eta), each_row, score)
            hessian = self.family.hessian(auxiliary, hessian, fisher)
        value = loss(auxiliary, eta)
        magnitude = jnp.abs(value) + self.family.loss_scale(rows.y)
        return Terms(*map(weighted, (value, magnitude, score, hessian, fisher)))


def _forward_mode(loss: Loss, auxiliary: Array, eta: Array) -> tuple[Array, Array]:
    """Channel by channel: safe in a user's jnp.where, and skips what a channel does not touch."""

    def of_channels(values: Sequence[Array]) -> Array:
        return loss(jnp.stack(values[:-1]) if len(auxiliary) else auxiliary, values[-1])

    values = [*auxiliary, eta]
    channels = range(len(values))
    first = [partial(derivative, of_channels, i=i) for i in channels]
    second = {(i, j): derivative(first[i], values, j) for i in channels for j in range(i + 1)}
    hessian = [[second[max(i, j), min(i, j)] for j in channels] for i in channels]
    return jnp.stack([f(values) for f in first]), jnp.array(hessian)


def _forward_over_reverse(loss: Loss, auxiliary: Array, eta: Array) -> tuple[Array, Array]:
    """Rows are independent, so the gradient of their sum holds every row's own."""
    split = len(auxiliary)
    channels = jnp.concatenate([jnp.broadcast_to(auxiliary, (split, eta.shape[1])), eta])
    score, change = jax.linearize(jax.grad(lambda c: loss(c[:split], c[split:]).sum()), channels)
    directions = jnp.eye(len(channels), dtype=channels.dtype)[:, :, None]
    return score, jax.vmap(lambda d: change(jnp.broadcast_to(d, channels.shape)))(directions)
