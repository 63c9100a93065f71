"""A member's loss with its derivatives in θ, which holds the auxiliary parameters and then η's.

With J the Jacobian of the rows' channels, and their `Terms`, the chain rule gives

    gradient = Jᵀ score,   Fisher = Jᵀ fisher J,   Hessian = Jᵀ hessian J + Σ score · d²η/dθ².

`Dense` computes just that. The other objectives give the same sums sooner, where they apply.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array, PyTree
from .derivatives import (
    derivative,
    finite,
    jacobian,
    limit_derivative,
    unit_vectors,
    weighted_curvature,
)
from .likelihood import Likelihood, Rows
from .predictor import PredictorFunction


class QuadraticModel(NamedTuple):
    """The loss around one point. An objective that forms no matrices leaves them empty."""

    loss: Array
    magnitude: Array  # of what is added up in `loss`, to which its rounding error is relative
    gradient: Array
    hessian: Array
    fisher: Array


class Data(NamedTuple):
    """A batch's arrays. Those of `rows` and `inputs` have one entry for all, or one a member."""

    rows: Rows
    inputs: PyTree
    penalty_matrix: PyTree = None
    sampling: PyTree = None  # see `subsampled.Sampling`

    def of_member(self, member: Array) -> tuple[Rows[Array], PyTree]:
        return jax.tree.map(lambda a: a[0] if len(a) == 1 else a[member], (self.rows, self.inputs))


@dataclass(frozen=True)
class Objective:
    """Hashable, since with the shapes of its `Data` it selects a compiled program."""

    likelihood: Likelihood
    function: PredictorFunction

    is_linear = False  # whether it relies on η = Xβ

    @property
    def sums_in_any_order(self) -> bool:
        return False

    def __call__(self, data: Data, theta: Array, members: Array, barrier: Array) -> QuadraticModel:
        """For several lanes, which are on the first axis here."""

        def of_lane(theta: Array, member: Array, barrier: Array) -> QuadraticModel:
            return self.at(theta, *data.of_member(member), barrier)

        return jax.vmap(of_lane)(theta, members, barrier)

    def at(
        self, theta: Array, rows: Rows[Array], inputs: PyTree, barrier: Array | float = 0.0
    ) -> QuadraticModel:
        """For one member."""
        raise NotImplementedError


@dataclass(frozen=True)
class Dense(Objective):
    """Any predictor, through its whole Jacobian."""

    has_curvature: bool = True  # without d²η/dθ², the Hessian is Gauss-Newton's

    def at(
        self, theta: Array, rows: Rows[Array], inputs: PyTree, barrier: Array | float = 0.0
    ) -> QuadraticModel:
        split = self.likelihood.n_auxiliary
        values = self.function.split(theta[split:])

        def predictor(values: Sequence[Array]) -> Array:
            return self.function(values, inputs)

        terms = self.likelihood.terms(rows, theta[:split], predictor(values), barrier)
        J = jnp.where(rows.weight > 0, jacobian(predictor, values), 0.0)
        # Each auxiliary parameter is a channel of its own: J is (channels, parameters, rows).
        J = jnp.pad(J, [(split, 0), (split, 0), (0, 0)])
        J += (jnp.eye(len(J), len(theta)) * (jnp.arange(len(theta)) < split))[:, :, None]

        def gram(weights: Array) -> Array:
            return jnp.einsum("cpn,cqn->pq", J, (weights[:, :, None] * J).sum(1))

        gradient, hessian = jnp.einsum("cpn,cn->p", J, terms.score), gram(terms.hessian)
        if self.has_curvature:
            curvature = weighted_curvature(predictor, values, terms.score[split:])
            hessian += jnp.pad(curvature, (split, 0))
        loss, magnitude = terms.loss.sum(), terms.magnitude.sum()
        return QuadraticModel(loss, magnitude, gradient, hessian, gram(terms.fisher))


@dataclass(frozen=True)
class Firth(Dense):
    """The loss less ½ log det(Fisher), which is Jeffreys's prior (Firth 1993).

    Its inputs are the predictor's, and a mask of the parameters that the determinant is over.
    """

    def at(
        self, theta: Array, rows: Rows[Array], inputs: PyTree, barrier: Array | float = 0.0
    ) -> QuadraticModel:
        inputs, is_free = inputs
        plain = partial(super().at, rows=rows, inputs=inputs, barrier=barrier)

        def prior(theta: Array) -> Array:
            fisher = jnp.where(is_free[:, None] & is_free, plain(theta).fisher, jnp.eye(len(theta)))
            return -jnp.log(jnp.diag(jnp.linalg.cholesky(fisher))).sum()

        model = plain(theta)
        (value, gradient), change = jax.linearize(jax.value_and_grad(prior), theta)
        hessian = jax.lax.map(lambda along: change(along)[1], unit_vectors(theta))
        return model._replace(
            loss=model.loss + value,
            magnitude=model.magnitude + jnp.abs(value),
            gradient=model.gradient + gradient,
            hessian=model.hessian + hessian,
        )


@dataclass(frozen=True)
class Unrolled(Objective):
    """A few scalar parameters: every sum in one pass over the rows, with no Jacobian stored."""

    keeps_order: bool  # the function's own sums lose digits in another order

    @property
    def sums_in_any_order(self) -> bool:
        """XLA vectorises the pass only if it may reorder every sum, the formulas' own included."""
        return self.likelihood.is_plain and not self.keeps_order

    def at(
        self, theta: Array, rows: Rows[Array], inputs: PyTree, barrier: Array | float = 0.0
    ) -> QuadraticModel:
        split, size = self.likelihood.n_auxiliary, len(theta)
        values = self.function.split(theta[split:])

        def predictor(values: Sequence[Array]) -> Array:
            return self.function(values, inputs)

        # Where the sum below is not vectorised, logs and exponentials are quicker outside it.
        stored = (lambda array: array) if self.sums_in_any_order else jax.lax.optimization_barrier
        eta = stored(predictor(values))
        terms = stored(self.likelihood.terms(rows, theta[:split], eta, barrier))
        first = [partial(limit_derivative, predictor, i=i) for i in range(len(values))]
        J = [1.0] * split + [jnp.where(rows.weight > 0, f(values)[0], 0.0) for f in first]
        channel = [min(j, split) for j in range(size)]
        pairs = [(j, k) for j in range(size) for k in range(j + 1)]

        def gram(weights: Array, j: int, k: int) -> Array:
            return weights[channel[j], channel[k]] * J[j] * J[k]

        def curvature(j: int, k: int) -> Array | float:
            if k < split:
                return 0.0
            return terms.score[split] * finite(derivative(first[j - split], values, k - split)[0])

        def symmetric(half: dict[tuple[int, int], Array]) -> Array:
            entries = [half[max(j, k), min(j, k)] for j in range(size) for k in range(size)]
            return jnp.stack(entries).reshape(size, size)

        loss, magnitude, gradient, *matrices = _totals(
            terms.loss,
            terms.magnitude,
            [terms.score[channel[j]] * J[j] for j in range(size)],
            {pair: gram(terms.hessian, *pair) + curvature(*pair) for pair in pairs},
            {pair: gram(terms.fisher, *pair) for pair in pairs},
        )
        return QuadraticModel(loss, magnitude, jnp.stack(gradient), *map(symmetric, matrices))


def _totals(*terms: PyTree) -> PyTree:
    """The sum of each array, as one reduction so that XLA computes what they share once."""
    zeros = jax.tree.map(lambda _: 0.0, terms)
    return jax.lax.reduce(terms, zeros, partial(jax.tree.map, jax.lax.add), (0,))
