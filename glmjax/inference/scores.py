"""Each row's score and information, in its channels or in θ.

A row's channels are the auxiliary parameters, then the predictors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.likelihood import Likelihood, Rows
from ..families import Ordinal
from ..fitting import Solution
from ..problem.problem import Problem
from . import measures


class RowTerms(NamedTuple):
    """For one occurrence of each row, at unit dispersion; zero in absent rows."""

    score: NDArray  # (members, rows, channels)
    information: NDArray  # (members, rows, channels, channels)


def _row_terms(
    likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array
) -> tuple[Array, Array]:
    def one(row: Rows, auxiliary: Array, eta: Array) -> tuple[Array, Array]:
        row = jax.tree.map(lambda value: value[None], row)._replace(weight=jnp.ones(1))
        terms = likelihood.terms(row, auxiliary, eta[:, None])
        matrix = terms.fisher if likelihood.family.has_expected_information else terms.hessian
        return -terms.score[..., 0], matrix[..., 0]

    return jax.vmap(one, in_axes=-1, out_axes=-1)(rows, auxiliary, eta)


def row_terms(problem: Problem, solution: Solution) -> RowTerms:
    score, information = measures.on_rows(_row_terms, problem, solution)
    used, weight = problem.observations.used[..., None], problem.sample.weight[..., None]
    return RowTerms(
        np.where(used, score * weight, 0.0),
        np.where(used[..., None], information * weight[..., None], 0.0),
    )


def channel_jacobian(problem: Problem, theta: NDArray) -> NDArray:
    """d channel / d theta: (members or 1, channels, size, rows)."""
    split = problem.n_auxiliary
    jacobian = problem.predictor.jacobian(theta[:, split:])
    if not split:
        return jacobian
    jacobian = np.pad(jacobian.astype(float), [(0, 0), (split, 0), (split, 0), (0, 0)])
    jacobian[:, range(split), range(split)] = 1.0
    if isinstance(problem.family, Ordinal):  # only their sums count, and each may be vast alone
        jacobian[:, :split] += jacobian[:, split:]
        jacobian[:, split:] = 0.0
    return jacobian


def whitened_jacobian(problem: Problem, theta: NDArray, root: NDArray) -> NDArray:
    """`channel_jacobian` in the coordinates in which the covariance R Rᵀ is the identity."""
    return root.swapaxes(1, 2)[:, None] @ channel_jacobian(problem, theta)


def in_parameters(problem: Problem, theta: NDArray, by_channel: NDArray) -> NDArray:
    """Derivatives by (members, rows, channels) as derivatives by (members, size, rows)."""
    gradient = np.einsum("mcpn,mnc->mpn", channel_jacobian(problem, theta), by_channel)
    used = problem.observations.used
    return gradient if used.all() else np.where(used[:, None], gradient, 0.0)


def row_scores(problem: Problem, solution: Solution) -> NDArray:
    """The gradient of the log-likelihood in one occurrence of each row: (members, size, rows)."""
    return in_parameters(problem, solution.theta, row_terms(problem, solution).score)
