"""Derivatives row by row, in a row's channels (the shapes, then the predictors) or in theta."""

from typing import Any, NamedTuple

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

    score: Any  # (members, rows, channels)
    information: Any  # (members, rows, channels, channels)


def _row_terms(likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array) -> RowTerms:
    def one(row: Rows, auxiliary: Array, eta: Array) -> RowTerms:
        row = jax.tree.map(lambda value: value[None], row)._replace(weight=jnp.ones(1))
        terms = likelihood.terms(row, auxiliary, eta[:, None])
        matrix = terms.information if likelihood.family.has_expected_information else terms.hessian
        return RowTerms(-terms.score[..., 0], matrix[..., 0])

    return jax.vmap(one, in_axes=-1, out_axes=-1)(rows, auxiliary, eta)


def row_terms(problem: Problem, solution: Solution) -> RowTerms:
    score, information = measures.on_rows(_row_terms, problem, solution)
    used, weight = problem.observations.used[..., None], problem.sample.weight[..., None]
    return RowTerms(
        np.where(used, score * weight, 0.0),
        np.where(used[..., None], information * weight[..., None], 0.0),
    )


def channel_slopes(problem: Problem, theta: NDArray) -> NDArray:
    """d channel / d theta: (members or 1, channels, size, rows)."""
    split = problem.n_auxiliary
    slopes = problem.predictor.jacobian(theta[:, split:])
    if not split:
        return slopes
    slopes = np.pad(slopes.astype(float), [(0, 0), (split, 0), (split, 0), (0, 0)])
    slopes[:, range(split), range(split)] = 1.0
    if isinstance(problem.family, Ordinal):  # only their sums count, and each may be vast alone
        slopes[:, :split] += slopes[:, split:]
        slopes[:, split:] = 0.0
    return slopes


def in_parameters(problem: Problem, theta: NDArray, by_channel: NDArray) -> NDArray:
    """Derivatives by (members, rows, channels) as derivatives by (members, size, rows)."""
    slopes = np.einsum("mcpn,mnc->mpn", channel_slopes(problem, theta), by_channel)
    used = problem.observations.used
    return slopes if used.all() else np.where(used[:, None], slopes, 0.0)


def row_scores(problem: Problem, solution: Solution) -> NDArray:
    """The slope of the log-likelihood in one occurrence of each row: (members, size, rows)."""
    return in_parameters(problem, solution.theta, row_terms(problem, solution).score)
