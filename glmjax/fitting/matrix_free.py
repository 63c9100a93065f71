"""A few large members on the device, worked on side by side so that they share each read of x."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray, PyTree
from ..compiling import compiled
from ..core.first_order import FirstOrder
from ..core.likelihood import Rows
from ..core.linalg import inverse_root
from ..core.matrix_free import LinearMap, MatrixFree
from ..core.objectives import Data
from ..core.penalty import Penalty
from ..problem.problem import Problem
from . import information
from .solver import Solver
from .strategy import Sizes

_MOST_FORWARD = 40  # parameters of a curve, up to which forward mode is affordable
_CONSTANT = 1e-22  # a column's variance over its squared mean, where it is only rounding
_MOST_ITERATIONS = 2000  # of conjugate gradients


class MatrixFreeSolver(Solver):
    """It works on centred columns, where the intercept is the mean predictor: see `centred`."""

    def __init__(self, problem: Problem) -> None:
        count, predictor = problem.n_members, problem.predictor
        self.dispersion = np.where(problem.dispersion_guess > 0, problem.dispersion_guess, 1.0)
        self._centre = _column_means(problem) if predictor.has_intercept else None
        is_forward = not predictor.is_linear and problem.parameters.size <= _MOST_FORWARD
        objective = MatrixFree(problem.likelihood, predictor.function, is_forward)
        super().__init__(problem, Sizes(count, count, count), FirstOrder(objective))

    def _packed(self) -> Data:
        data = super()._packed()
        if self._centre is None:
            return data
        return data._replace(inputs=data.inputs._replace(centre=self._centre))

    def centred(self, theta: NDArray, sign: int = 1) -> NDArray:
        """`theta` for the centred columns; with a negative `sign`, back."""
        if self._centre is None:
            return theta
        split, width, theta = self.problem.n_auxiliary, self._centre.shape[1], theta.copy()
        coef = theta[:, split:].reshape(len(theta), -1, width)
        theta[:, split::width] += sign * np.vecdot(coef, self._centre[:, None])
        return theta

    def gradient(self, theta: NDArray) -> NDArray:
        return self._each(_Member.gradient, theta)

    def diagonal(self, theta: NDArray) -> NDArray:
        """Of the information; zero for a column that is constant beside an intercept."""
        values, first = self._each(_Member.diagonal, theta), self.problem.n_auxiliary
        if not self.problem.predictor.is_linear:  # it may come to matter once the others have moved
            return np.where(values > 0, values, values.mean(1, keepdims=True))
        if self._centre is not None:
            means = np.tile(self._centre, self.problem.predictor.n_predictors)
            values[:, first:] *= values[:, first:] > _CONSTANT * means**2 * values[:, first, None]
        return values

    def unseen_part(
        self, theta: NDArray, scale: NDArray, move: NDArray, residual: float
    ) -> tuple[NDArray, NDArray]:
        """Of a move in units of `scale`, what the information cannot see; and what that costs."""
        residuals = np.full(len(theta), residual)
        return self._each(_Member.unseen_part, theta, scale, move * (scale > 0), residuals)

    def inverse_root(self, theta: NDArray, free: NDArray) -> NDArray:
        """Of the information of a lone member, for the columns as they were given."""
        matrix, root = self._each(_Member.matrix_and_root, self.centred(theta), free)
        if np.isnan(root).any():
            root = information.inverse_root(matrix, free)
        return self.centred(root[0].T, -1).T[None]

    def _each(self, work: Callable[..., PyTree], *arguments: NDArray) -> PyTree:
        l2 = np.broadcast_to(self.problem.strengths[1], arguments[0].shape)
        return jax.tree.map(np.array, _each(work, self.objective, self.data, l2, arguments))


class _Member(NamedTuple):
    objective: MatrixFree
    data: tuple[Rows[Array], PyTree]
    penalty: Penalty

    def gradient(self, theta: Array) -> Array:
        return self.objective.at(theta, *self.data).gradient + self.penalty.times(theta)

    def diagonal(self, theta: Array) -> Array:
        return self.objective.diagonal(theta, *self.data) + self.penalty.diagonal()

    def information(self, theta: Array, is_observed: bool = False) -> LinearMap:
        times = self.objective.information(theta, *self.data, is_observed)
        return lambda vector: times(vector) + self.penalty.times(vector)

    def unseen_part(
        self, theta: Array, scale: Array, move: Array, residual: Array
    ) -> tuple[Array, Array]:
        """Conjugate gradients on I v = I move stay in the range of I, and so find the seen part."""
        unscaled = self.information(theta)

        def times(vector: Array) -> Array:
            return scale * unscaled(scale * vector)

        limits = {"tol": 0.0, "atol": residual * jnp.linalg.norm(move), "maxiter": _MOST_ITERATIONS}
        unseen = move - jax.scipy.sparse.linalg.cg(times, times(move), **limits)[0]
        return unseen, unseen @ times(unseen)

    def matrix_and_root(self, theta: Array, free: Array) -> tuple[Array, Array]:
        times = self.information(
            theta, not self.objective.likelihood.family.has_expected_information
        )
        entries = jnp.arange(len(theta))
        matrix = jax.lax.map(lambda j: times((entries == j).astype(float)), entries, batch_size=64)
        return matrix, inverse_root(matrix, free)


@compiled(2)
def _each(
    work: Callable[..., PyTree], objective: MatrixFree, data: Data, l2: Array, arguments: PyTree
) -> PyTree:
    def of_member(member: Array, l2: Array, *arguments: Array) -> PyTree:
        penalty = Penalty(None, l2, data.penalty_matrix)
        return work(_Member(objective, data.of_member(member), penalty), *arguments)

    return jax.vmap(of_member)(jnp.arange(len(l2)), l2, *arguments)


def _column_means(problem: Problem) -> NDArray:
    """(members, width). Zero for the intercept, and for all if that has bounds or a penalty."""
    design, parameters = problem.design, problem.parameters
    share = problem.rows.weight / problem.rows.weight.sum(1, keepdims=True)
    means = np.broadcast_to(share @ design.shared, (problem.n_members, design.shared.shape[1]))
    if design.own is not None:
        means = np.hstack([means, np.vecdot(design.own, share[:, None])])
    is_open = (
        np.isinf(parameters.lower) & np.isinf(parameters.upper) & (sum(problem.strengths) == 0)
    )
    is_free = is_open[:, problem.n_auxiliary :: design.width].all(1, keepdims=True)
    return means[:, np.argsort(design.order)] * (np.arange(design.width) > 0) * is_free
