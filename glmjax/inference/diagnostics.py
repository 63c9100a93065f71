"""Residuals, leverage and influence. Each is for one occurrence of a row, and NaN where absent."""

from collections.abc import Callable

import numpy as np

from .._types import NDArray
from ..families.exponential import special
from ..fitting import Solution
from ..problem.arrays import choose
from ..problem.problem import Problem
from . import measures
from .arguments import Seed, read_seed
from .base import BaseFit
from .covariance import as_fitted, information_root
from .replicates import Stream, generator
from .scores import row_terms, whitened_jacobian
from .simulation import fitted_distribution, require_distribution

_LEAST_TAIL = 2.0**-53  # the least that can be taken from 1, so that both tails end alike
_FULL_LEVERAGE = 1 - 1e-10  # such a row is fitted exactly, and its influence is 0/0


def _by_row(
    fit: BaseFit, work: Callable[..., NDArray], *arrays: NDArray, **options: bool
) -> NDArray:
    def masked(problem: Problem, solution: Solution, *parts: NDArray) -> NDArray:
        values = work(problem, solution, *parts)
        return np.where(problem.observations.used.T, values.T, np.nan).T

    return fit.by_row(measures.over_members(masked, fit.problem, fit.solution, *arrays, **options))


def _response(problem: Problem, solution: Solution) -> NDArray:
    y, mean = problem.sample.y, measures.row_values(problem, solution).mean
    if problem.family.is_categorical:
        return (y[..., None] == np.arange(mean.shape[-1])) - mean
    return y - mean


def _pearson(problem: Problem, solution: Solution) -> NDArray:
    values = measures.row_values(problem, solution)
    if not problem.family.is_categorical:
        return measures.pearson_residuals(problem, values)
    error = _response(problem, solution)
    return np.where(
        error == 0, 0.0, error * np.sqrt(problem.sample.weight[..., None] / values.mean)
    )


def _deviance(problem: Problem, solution: Solution) -> NDArray:
    values, family = measures.row_values(problem, solution), problem.family
    mean, deviance = values.mean, np.maximum(values.deviance, 0)
    if family.is_categorical:
        mean = mean @ np.arange(mean.shape[-1])
    elif not family.has_saturated_model:  # as in R's betareg
        deviance = 2 * np.abs(values.loss - measures.saturated_loss(problem, solution))
    side = np.where(problem.censoring == 0, problem.sample.y - mean, problem.censoring)
    return np.copysign(np.sqrt(problem.sample.weight * deviance), side)


def _quantile(
    problem: Problem, solution: Solution, dispersion: NDArray, jitter: NDArray
) -> NDArray:
    family, y = problem.family, problem.sample.y
    fitted, is_known = fitted_distribution(problem, solution, dispersion)
    share = family.cdf(y, fitted)
    if family.is_discrete:
        below = family.cdf(y - (1 if family.is_categorical else 1 / fitted.weight), fitted)
        share = below + jitter * (share - below)
    return np.where(is_known, special().ndtri(np.clip(share, _LEAST_TAIL, 1 - _LEAST_TAIL)), np.nan)


def residuals(fit: BaseFit, kind: str = "deviance", *, seed: Seed = 0) -> NDArray:
    """`"deviance"`, `"pearson"`, `"response"` or `"quantile"` residuals, `(n, *batch)`.

    Quantile residuals, Φ⁻¹(F(y)) (Dunn and Smyth 1996), are standard normal under the model, even
    for small counts, where `seed` spreads each over its step of F. In the ordinal and multinomial
    families, Pearson and response residuals have the classes on a last axis.
    """
    kinds = {"deviance": _deviance, "pearson": _pearson, "response": _response, "quantile": None}
    if (work := choose("kind", kind, kinds)) is not None:
        return _by_row(fit, work)
    require_distribution("kind", fit.problem.family)
    shape = (fit.problem.n_members, fit.problem.n_rows)
    jitter = generator(read_seed(seed), Stream.JITTER).random(shape)
    return _by_row(fit, _quantile, fit.dispersion.reshape(-1), jitter)


def _influence(problem: Problem, solution: Solution) -> tuple[NDArray, NDArray]:
    """Each row's leverage, and its score's squared length, with auxiliary parameters held."""
    problem, solution = as_fitted(problem, solution)
    if problem.parameters.n_hidden:
        root = information_root(problem, solution, holds_auxiliary=True)
    else:
        root = measures.unit_root(problem, solution)
    jacobian = whitened_jacobian(problem, solution.theta, root)
    spread = np.einsum("mcpn,mdpn->mncd", jacobian, jacobian)
    score, information = row_terms(problem, solution)
    return (spread * information).sum((2, 3)), np.einsum("mnc,mncd,mnd->mn", score, spread, score)


def leverage(fit: BaseFit) -> NDArray:
    """The diagonal of the hat matrix, `(n, *batch)`, as R's `hatvalues` gives it."""
    return _by_row(fit, lambda *chunk: _influence(*chunk)[0], is_wide=True)


def cooks_distance(fit: BaseFit) -> NDArray:
    """About how far the estimates would move without each row, `(n, *batch)`, as in R.

    It is Pregibon's (1981) one-step form of Cook's distance, r² h / (p φ (1 - h)²), for Pearson's
    residual r and the leverage h.
    """

    def work(problem: Problem, solution: Solution, scale: NDArray) -> NDArray:
        hat, length = _influence(problem, solution)
        return length / np.where(hat < _FULL_LEVERAGE, 1 - hat, np.nan) ** 2 / scale[:, None]

    n_coefficients = fit.parameter_costs[:, fit.problem.parameters.n_hidden :].sum(1)
    return _by_row(fit, work, n_coefficients * fit.dispersion.reshape(-1), is_wide=True)
