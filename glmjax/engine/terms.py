"""Each row's loss, and its derivatives in the row's channels: the shapes, then the predictors."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array
from ..families import Distribution
from ..links import Link, Mean
from ..problem.problem import Rows


class Terms(NamedTuple):
    """Weighted, and zero in absent rows."""

    loss: Array  # (rows,)
    size: Array  # what the rounding error of `loss` is relative to
    score: Array  # (channels, rows), the slope of the loss
    hessian: Array  # (channels, channels, rows)
    information: Array


class Noise(NamedTuple):
    """A family under a link."""

    family: Distribution
    link: Link

    @property
    def is_canonical(self) -> bool:
        return self.link.name == self.family.canonical_link and self.link.is_builtin

    def mean(self, rows: Rows, eta: Array) -> Mean:
        """From predictors of shape (predictors, rows)."""
        eta = eta if rows.offset is None else eta + rows.offset
        return Mean(self.link, eta[0] if len(eta) == 1 else eta, rows.exposure)

    def terms(self, rows: Rows, shapes: Array, eta: Array, barrier: Array | float = 0.0) -> Terms:
        """`shapes` is one member's vector, or has a column for each row."""
        split = len(shapes)
        channels = jnp.concatenate(
            [
                jnp.broadcast_to(
                    shapes[:, None] if shapes.ndim == 1 else shapes, (split, eta.shape[1])
                ),
                eta,
            ]
        )

        def loss(channels: Array) -> Array:
            mean = self.mean(rows, channels[split:])
            return self.family.loss(rows.y, mean, channels[:split], barrier)

        def score(channels: Array) -> Array:
            if len(channels) > 3:
                return jax.grad(lambda channels: loss(channels).sum())(channels)
            return _slopes(loss, channels)  # forward mode is safe in a user's jnp.where

        def weighted(term: Array) -> Array:
            return jnp.where(rows.weight > 0, rows.weight * term, 0.0)

        value, slopes, hessian = loss(channels), score(channels), _slopes(score, channels)
        information = hessian
        if not self.is_canonical:
            information = self.family.information(
                rows.y, self.mean(rows, eta), channels[:split], slopes
            )
        size = jnp.abs(value) + self.family.loss_scale(rows.y)
        return Terms(*map(weighted, (value, size, slopes, hessian, information)))


def _slopes(function: Callable[[Array], Array], channels: Array) -> Array:
    """The derivative of a function of separate rows by each channel, on a new first axis."""

    def along(direction: Array) -> Array:
        return jax.jvp(function, (channels,), (jnp.broadcast_to(direction, channels.shape),))[1]

    if len(channels) == 1:
        return along(jnp.ones(()))[None]
    return jax.vmap(along)(jnp.eye(len(channels))[:, :, None])
