"""The loss of a member with its derivatives: the general way, and a way for few parameters.

An objective maps the parameters of some lanes to a `QuadraticModel` for each. It is hashable, and with
the shapes of its `Data` it selects a compiled program.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._types import Array
from ..problem.function import Function
from .derivatives import directions, finite, first_derivative, jacobian, slope
from .likelihood import Likelihood, Rows


class QuadraticModel(NamedTuple):
    """The quadratic picture of the loss at one point."""

    loss: Array
    size: Array  # what the rounding error of `loss` is relative to
    gradient: Array
    hessian: Array
    fisher: Array


class Data(NamedTuple):
    """The arrays of a chunk. Those of `rows` and `inputs` have one entry, or one a member."""

    rows: Rows
    inputs: Any
    shared: Any = None
    penalty_matrix: Any = None


def of_member(arrays: Any, member: Array) -> Any:
    return jax.tree.map(lambda array: array[0] if len(array) == 1 else array[member], arrays)


@dataclass(frozen=True)
class Objective:
    likelihood: Likelihood

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def sums_in_any_order(self) -> bool:
        return False

    @property
    def n_auxiliary(self) -> int:
        return len(self.likelihood.family.auxiliary)

    def __call__(self, data: Data, theta: Array, members: Array, barrier: Array) -> QuadraticModel:
        def one(theta: Array, member: Array, barrier: Array) -> QuadraticModel:
            rows, inputs = of_member((data.rows, data.inputs), member)
            return self.local(theta, rows, inputs, barrier)

        return jax.vmap(one)(theta, members, barrier)

    def local(self, theta: Array, rows: Rows, inputs: Any, barrier: Array) -> QuadraticModel:
        raise NotImplementedError


@dataclass(frozen=True)
class Dense(Objective):
    """Any predictor, through its whole Jacobian. Without a `function`, inputs are a design."""

    function: Function | None
    has_curvature: bool = True  # whether the Hessian includes the predictor's second derivatives

    def local(self, theta: Array, rows: Rows, inputs: Any, barrier: Array) -> QuadraticModel:
        split = self.n_auxiliary
        function, values = self.predictor(theta[split:], inputs)
        eta = function(values)
        terms = self.likelihood.terms(rows, theta[:split], eta, barrier)
        slopes = jnp.where(rows.weight > 0, jacobian(function, values), 0.0)
        slopes = jnp.pad(slopes, [(split, 0), (split, 0), (0, 0)])
        slopes += (jnp.eye(len(slopes), len(theta)) * (jnp.arange(len(theta)) < split))[:, :, None]

        def gram(weights: Array) -> Array:
            return jnp.einsum("cpn,cqn->pq", slopes, (weights[:, :, None] * slopes).sum(1))

        hessian = gram(terms.hessian)
        if self.function is not None and self.has_curvature:
            hessian += jnp.pad(_curvature(function, values, terms.score[split:]), (split, 0))
        gradient = jnp.einsum("cpn,cn->p", slopes, terms.score)
        return QuadraticModel(
            terms.loss.sum(), terms.size.sum(), gradient, hessian, gram(terms.information)
        )

    def predictor(self, theta: Array, inputs: Any) -> tuple[Any, list[Array]]:
        if (function := self.function) is not None:
            return lambda values: function(values, inputs), function.split(theta)
        return lambda values: values[0] @ inputs, [theta.reshape(-1, len(inputs))]


def _curvature(function: Any, values: Sequence[Array], score: Array) -> Array:
    """The predictor's second derivatives, weighted by the rows' scores and summed."""

    def row(i: int, direction: Array) -> Array:
        change = slope(partial(jacobian, function), values, i, direction)
        return (finite(change) * score[:, None]).sum((0, 2))

    rows = [jax.lax.map(partial(row, i), directions(value)) for i, value in enumerate(values)]
    return jnp.concatenate(rows)


@dataclass(frozen=True)
class Firth(Dense):
    """The loss less half the log determinant of the information: Jeffreys's prior."""

    def local(self, theta: Array, rows: Rows, inputs: Any, barrier: Array) -> QuadraticModel:
        inputs, is_free = inputs
        plain = partial(super().local, rows=rows, inputs=inputs, barrier=barrier)

        def prior(theta: Array) -> Array:
            fisher = jnp.where(is_free[:, None] & is_free, plain(theta).fisher, jnp.eye(len(theta)))
            return -jnp.log(jnp.diag(jnp.linalg.cholesky(fisher))).sum()

        local = plain(theta)
        (value, gradient), change = jax.linearize(jax.value_and_grad(prior), theta)
        hessian = jax.lax.map(lambda direction: change(direction)[1], directions(theta))
        return QuadraticModel(
            local.loss + value,
            local.size + jnp.abs(value),
            local.gradient + gradient,
            local.hessian + hessian,
            local.fisher,
        )


@dataclass(frozen=True)
class Unrolled(Objective):
    """A few scalar parameters: every sum in one pass over the rows, with no Jacobian stored."""

    function: Function

    @property
    def sums_in_any_order(self) -> bool:
        """XLA vectorises the pass only if it may reorder every sum, the formulas' own included."""
        return self.likelihood.is_plain and not self.function.shifts_inputs

    def local(self, theta: Array, rows: Rows, inputs: Any, barrier: Array) -> QuadraticModel:
        split, size = self.n_auxiliary, len(theta)
        values = self.function.split(theta[split:])

        def predictor(values: Sequence[Array]) -> Array:
            return self.function(values, inputs)

        # Where the sum below is not vectorised, logs and exponentials are quicker outside it.
        stored = (lambda array: array) if self.sums_in_any_order else jax.lax.optimization_barrier
        terms = stored(
            self.likelihood.terms(rows, theta[:split], stored(predictor(values)), barrier)
        )
        first = [partial(first_derivative, predictor, i=i) for i in range(len(values))]
        slopes = [1.0] * split + [jnp.where(rows.weight > 0, f(values)[0], 0.0) for f in first]
        channel = [min(j, split) for j in range(size)]
        pairs = [(j, k) for j in range(size) for k in range(j + 1)]

        def product(weights: Array, j: int, k: int) -> Array:
            return weights[channel[j], channel[k]] * slopes[j] * slopes[k]

        def curvature(j: int, k: int) -> Array | float:
            if k < split:
                return 0.0
            return terms.score[split] * finite(slope(first[j - split], values, k - split)[0])

        loss, scale, gradient, hessian, fisher = _totals(
            terms.loss,
            terms.size,
            [terms.score[channel[j]] * slopes[j] for j in range(size)],
            {pair: product(terms.hessian, *pair) + curvature(*pair) for pair in pairs},
            {pair: product(terms.information, *pair) for pair in pairs},
        )

        def symmetric(half: dict[tuple[int, int], Array]) -> Array:
            entries = [half[max(j, k), min(j, k)] for j in range(size) for k in range(size)]
            return jnp.stack(entries).reshape(size, size)

        return QuadraticModel(
            loss, scale, jnp.stack(gradient), symmetric(hessian), symmetric(fisher)
        )


def _totals(*terms: Any) -> Any:
    """The sum of each array, as one reduction so that XLA computes what they share once."""
    zeros = jax.tree.map(lambda _: 0.0, terms)
    return jax.lax.reduce(terms, zeros, partial(jax.tree.map, jax.lax.add), (0,))
