"""The one penalty: l1·|θ| + ½ θᵀ S θ, with S = √l2 · matrix · √l2.

That is the lasso (Tibshirani 1996), the ridge, their sum the elastic net (Zou and Hastie 2005), and
any quadratic penalty. Its arrays are one member's, or have lanes on a last axis.
"""

from typing import NamedTuple

import jax.numpy as jnp

from .._types import Array
from .objectives import QuadraticModel


class Penalty(NamedTuple):
    """None stands for no lasso, no quadratic part, and the identity."""

    l1: Array | None
    l2: Array | None
    matrix: Array | None

    def times(self, vector: Array) -> Array:
        """S v, which at θ is the gradient of the quadratic part."""
        if self.l2 is None or self.matrix is None:
            return vector * (0.0 if self.l2 is None else self.l2)
        return jnp.sqrt(self.l2) * (self.matrix @ (jnp.sqrt(self.l2) * vector))

    def diagonal(self) -> Array | float:
        if self.l2 is None:
            return 0.0
        return self.l2 if self.matrix is None else (self.l2.T * jnp.diag(self.matrix)).T

    def hessian(self) -> Array | float:
        if self.l2 is None:
            return 0.0
        root = jnp.sqrt(self.l2)
        matrix = jnp.eye(len(root)) if self.matrix is None else self.matrix
        return jnp.expand_dims(matrix, range(2, root.ndim + 1)) * root * root[:, None]

    def added_to(self, model: QuadraticModel, theta: Array) -> QuadraticModel:
        """All of it but the lasso's gradient, which depends on the orthant: see `bounds`."""
        if self.l1 is not None:
            lasso = (self.l1 * jnp.abs(theta)).sum(0)
            model = model._replace(loss=model.loss + lasso, magnitude=model.magnitude + lasso)
        if self.l2 is None:
            return model
        gradient, hessian = self.times(theta), self.hessian() if model.fisher.size else 0.0
        value = (gradient * theta).sum(0) / 2
        return QuadraticModel(
            model.loss + value,
            model.magnitude + value,
            model.gradient + gradient,
            model.hessian + hessian,
            model.fisher + hessian,
        )
