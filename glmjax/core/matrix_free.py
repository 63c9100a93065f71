"""The loss of one member, its gradient and products with its information: never a matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..compiling import compiled
from ..problem.curve import Curve
from ..problem.function import Function
from ..problem.problem import Problem
from .derivatives import jacobian
from .likelihood import Likelihood, Rows, Terms
from .objectives import of_member

_EPSILON = float(np.finfo(float).eps)
_PROBES = 64  # estimate a diagonal to a fifth, which is enough to scale by
_MOST_FORWARD = 40  # parameters; forward mode costs more, but survives a zero dose


class Own(NamedTuple):
    """A member's arrays. On the host each has one entry, or one a member, on its first axis."""

    rows: Rows
    inputs: Any
    centre: Any  # of a design's columns: in these coordinates the intercept is the mean predictor
    lower: Any
    upper: Any
    l1: Any
    l2: Any


class Common(NamedTuple):
    columns: Any
    order: Any
    penalty_matrix: Any


class Point(NamedTuple):
    theta: Any
    loss: Any
    rounding: Any  # the rounding error of `loss`
    gradient: Any  # of all but the lasso


@dataclass(frozen=True)
class Loss:
    likelihood: Likelihood
    function: Function | None
    common: Common
    own: Own

    def _channels(self, theta: Array) -> Array:
        """The shapes in every row, then the predictors."""
        split = len(self.likelihood.family.auxiliary)
        if self.function is not None:
            eta = self.function(self.function.split(theta[split:]), self.own.inputs)
        else:
            coef = theta[split:].reshape(self.likelihood.family.n_predictors, -1)
            ordered, n_shared = coef[:, self.common.order], self.common.columns.shape[1]
            eta = jnp.einsum("kp,np->kn", ordered[:, :n_shared], self.common.columns)
            eta -= (coef * self.own.centre).sum(1, keepdims=True)
            if self.own.inputs is not None:
                eta += ordered[:, n_shared:] @ self.own.inputs
        return jnp.concatenate([jnp.broadcast_to(theta[:split, None], (split, eta.shape[1])), eta])

    def _expand(self, theta: Array) -> tuple[Array, Terms, Callable[[Array], Array]]:
        """The channels, the rows' terms, and the way from slopes in rows to slopes in `theta`."""
        split = len(self.likelihood.family.auxiliary)
        channels, pullback = jax.vjp(self._channels, theta)
        terms = self.likelihood.terms(self.own.rows, theta[:split], channels[split:])
        if (function := self.function) is None or len(theta) > _MOST_FORWARD:
            return channels, terms, lambda slopes: pullback(slopes)[0]
        rows = jacobian(partial(function, inputs=self.own.inputs), function.split(theta[split:]))

        def forward(slopes: Array) -> Array:
            products = jnp.where(self.own.rows.weight > 0, rows * slopes[split:, None], 0.0)
            return jnp.concatenate([slopes[:split].sum(1), products.sum((0, 2))])

        return channels, terms, forward

    def _pull(self, theta: Array) -> Array:
        """The gradient of the quadratic penalty."""
        if (matrix := self.common.penalty_matrix) is None:
            return self.own.l2 * theta
        return jnp.sqrt(self.own.l2) * (matrix @ (jnp.sqrt(self.own.l2) * theta))

    def at(self, theta: Array) -> Point:
        channels, terms, to_theta = self._expand(theta)
        pull = self._pull(theta)
        penalty = (pull * theta / 2 + self.own.l1 * jnp.abs(theta)).sum()
        carried = jnp.abs(terms.score * channels) + _EPSILON * _diagonal(terms) * channels**2
        size = terms.size.sum() + jnp.nan_to_num(carried, posinf=0.0).sum() + penalty
        loss = terms.loss.sum() + penalty
        return Point(theta, loss, 4 * _EPSILON * size, to_theta(terms.score) + pull)

    def information(self, theta: Array, is_observed: bool = False) -> Callable[[Array], Array]:
        """Its product with a vector, the penalty's curvature included."""
        _, terms, to_theta = self._expand(theta)
        weights = terms.hessian if is_observed else terms.information
        moved = jax.linearize(self._channels, theta)[1]
        return lambda v: to_theta((weights * moved(v)).sum(1)) + self._pull(v)

    def diagonal(self, theta: Array) -> Array:
        """Of the information, roughly: the mean square of gradients with random signs."""
        _, terms, to_theta = self._expand(theta)
        root = jnp.sqrt(jnp.abs(_diagonal(terms)))

        def square(key: Array) -> Array:
            return to_theta(root * jax.random.rademacher(key, root.shape, float)) ** 2

        keys = jax.random.split(jax.random.key(0), _PROBES)
        matrix = self.common.penalty_matrix
        curvature = self.own.l2 * (1.0 if matrix is None else jnp.diag(matrix))
        return jax.lax.map(square, keys, batch_size=16).mean(0) + curvature


def _diagonal(terms: Terms) -> Array:
    return jnp.diagonal(terms.information).T


class Lanes:
    """A few members on the device, worked on side by side so that they share each read of x."""

    def __init__(self, problem: Problem) -> None:
        self.problem, predictor, penalty = problem, problem.predictor, problem.penalty
        n, parameters = problem.total_weight[:, None], problem.parameters
        none = np.zeros((1, parameters.size))
        l1, l2 = (none, none) if penalty is None else (penalty.l1 * n, penalty.l2 * n)
        matrix = penalty.matrix if penalty is not None and penalty.has_matrix else None
        self.dispersion = np.where(problem.dispersion_guess > 0, problem.dispersion_guess, 1.0)
        self.centre = None
        if isinstance(predictor, Curve):
            self._function, inputs, common = predictor.function, predictor.inputs, (None, None)
        else:
            is_open = np.isinf(parameters.lower) & np.isinf(parameters.upper) & (l1 + l2 == 0)
            is_free = self._coefficients(is_open)[:, :, 0].all(1, keepdims=True)
            self.centre = _column_means(problem) * (predictor.has_intercept & is_free)
            self._function, inputs = None, predictor.own  # type: ignore[assignment]
            common = (predictor.shared, predictor.order)  # type: ignore[assignment]
        # With an array for each member whatever the options, these all share a compiled program.
        rows, centre, limits = jax.tree.map(
            lambda array: np.broadcast_to(array, (problem.n_members, array.shape[1])),
            (problem.rows, self.centre, (parameters.lower, parameters.upper, l1, l2)),
        )
        self.own = Own(rows, inputs, centre, *limits)
        self._arrays = jax.device_put((Common(*common, matrix), self.own))

    def _coefficients(self, theta: NDArray) -> NDArray:
        split, n_predictors = self.problem.n_auxiliary, self.problem.family.n_predictors
        return theta[:, split:].reshape(len(theta), n_predictors, -1)

    def centred(self, theta: NDArray, sign: int = 1) -> NDArray:
        """`theta` in the coordinates of `Loss`; with a negative `sign`, back from them."""
        if self.centre is None:
            return theta
        coef = self._coefficients(theta).copy()
        coef[:, :, 0] += sign * np.vecdot(coef, self.centre[:, None])
        return np.hstack([theta[:, : self.problem.n_auxiliary], coef.reshape(len(coef), -1)])

    def diagonal(self, theta: NDArray) -> NDArray:
        """Of the information; zero for a column that is constant beside an intercept."""
        values: NDArray = self.map(Loss.diagonal, theta)
        if self.centre is None:  # a parameter may come to matter once the others have moved
            return np.where(values > 0, values, values.mean(1, keepdims=True))
        first = self.problem.n_auxiliary
        means = np.tile(self.centre, self.problem.family.n_predictors)
        values[:, first:] *= values[:, first:] > 1e-22 * means**2 * values[:, first, None]
        return values

    def map(self, work: Callable[..., Any], *arguments: NDArray, settings: Any = ()) -> Any:
        """`work(loss, *arguments, *settings)` for each member; `settings` select the program."""
        count, likelihood = (
            self.problem.n_members,
            Likelihood(self.problem.family, self.problem.link),
        )
        results = _each(
            work, likelihood, self._function, settings, *self._arrays, np.arange(count), arguments
        )
        return jax.tree.map(np.array, results)


@compiled(4)
def _each(
    work: Any,
    likelihood: Likelihood,
    function: Function | None,
    settings: Any,
    common: Common,
    own: Own,
    members: Array,
    arguments: Any,
) -> Any:
    def one(member: Array, *arguments: Array) -> Any:
        return work(
            Loss(likelihood, function, common, of_member(own, member)), *arguments, *settings
        )

    return jax.vmap(one)(members, *arguments)


def _column_means(problem: Problem) -> NDArray:
    """(members or 1, width), with zero for the first column."""
    design: Any = problem.predictor
    share = problem.rows.weight / problem.rows.weight.sum(1, keepdims=True)
    means = share @ design.shared
    if design.own is not None:
        own = np.vecdot(design.own, share[:, None])
        means = np.hstack([np.broadcast_to(means, (len(own), means.shape[1])), own])
    return means[:, np.argsort(design.order)] * (np.arange(design.width) > 0)
