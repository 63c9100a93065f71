"""The objective of a model whose matrices are too large to form: gradients, and products alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from .._types import Array, PyTree
from .derivatives import jacobian
from .likelihood import Rows, Terms
from .objectives import Objective, QuadraticModel

_PROBES = 64  # estimate a diagonal to a fifth, which is enough to scale by

LinearMap = Callable[[Array], Array]


@dataclass(frozen=True)
class MatrixFree(Objective):
    is_forward: bool  # forward mode costs a pass for each parameter, but survives a zero dose

    def at(
        self, theta: Array, rows: Rows[Array], inputs: PyTree, barrier: Array | float = 0.0
    ) -> QuadraticModel:
        """With no barrier: a large model is not followed to the edge of the range."""
        terms, transposed = self._linearised(theta, rows, inputs)
        loss, magnitude, none = terms.loss.sum(), terms.magnitude.sum(), jnp.zeros((0, 0))
        return QuadraticModel(loss, magnitude, transposed(terms.score), none, none)

    def information(
        self, theta: Array, rows: Rows[Array], inputs: PyTree, is_observed: bool = False
    ) -> LinearMap:
        """v ↦ Jᵀ W J v, for the rows' Fisher information or observed Hessian W."""
        terms, transposed = self._linearised(theta, rows, inputs)
        weights = terms.hessian if is_observed else terms.fisher
        forward = jax.linearize(partial(self._channels, inputs), theta)[1]
        return lambda v: transposed((weights * forward(v)).sum(1))

    def diagonal(self, theta: Array, rows: Rows[Array], inputs: PyTree) -> Array:
        """Of the information, as the mean of (Jᵀ √W z)² over random signs z (Hutchinson 1989)."""
        terms, transposed = self._linearised(theta, rows, inputs)
        root = jnp.sqrt(jnp.abs(jnp.diagonal(terms.fisher).T))

        def square(key: Array) -> Array:
            return transposed(root * jax.random.rademacher(key, root.shape, float)) ** 2

        keys = jax.random.split(jax.random.key(0), _PROBES)
        return jax.lax.map(square, keys, batch_size=16).mean(0)

    def _channels(self, inputs: PyTree, theta: Array) -> Array:
        split = self.likelihood.n_auxiliary
        eta = self.function(self.function.split(theta[split:]), inputs)
        return jnp.concatenate([jnp.broadcast_to(theta[:split, None], (split, eta.shape[1])), eta])

    def _linearised(
        self, theta: Array, rows: Rows[Array], inputs: PyTree
    ) -> tuple[Terms, LinearMap]:
        """The rows' terms, and u ↦ Jᵀ u."""
        split = self.likelihood.n_auxiliary
        channels, pullback = jax.vjp(partial(self._channels, inputs), theta)
        terms = self.likelihood.terms(rows, theta[:split], channels[split:])
        if not self.is_forward:
            return terms, lambda u: pullback(u)[0]
        J = jacobian(lambda v: self.function(v, inputs), self.function.split(theta[split:]))

        def transposed(u: Array) -> Array:
            products = jnp.where(rows.weight > 0, J * u[split:, None], 0.0)
            return jnp.concatenate([u[:split].sum(1), products.sum((0, 2))])

        return terms, transposed
