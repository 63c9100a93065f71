"""Likelihood ratios that allow for what a robust covariance does: Rao and Scott's correction.

Where rows are dependent, or the family's variance is wrong, a drop in deviance is distributed as
Σ λᵢ χ²₁. The λᵢ are the design effects: the robust variances over the family's, in the directions
that are tested (Rao and Scott 1984; Lumley and Scott 2014).
"""

import numpy as np

from .._types import NDArray
from ..families.exponential import special
from ..fitting import Solution
from ..fitting.information import variances
from ..fitting.records import take
from ..problem.problem import Problem
from . import measures
from .base import BaseFit
from .covariance import as_fitted
from .sandwich import UNSEEN, is_robust, meat, within_one_cluster
from .scores import row_terms, whitened_jacobian

_INFINITE_DF = 1e9  # F is χ² over its df by then, and SciPy's F needs a finite number


def rao_scott(
    small: BaseFit, large: BaseFit, drop: NDArray, df: NDArray
) -> tuple[NDArray, NDArray]:
    """F = drop / Σ λᵢ, and its p-value on Satterthwaite's (Σ λᵢ)² / Σ λᵢ² degrees of freedom."""

    def moments(problem: Problem, solution: Solution, members: NDArray) -> NDArray:
        problem, solution = as_fitted(problem, solution)
        null = as_fitted(small.problem.take(members), take(small.solution, members))
        root = np.nan_to_num(measures.unit_root(problem, solution))
        tested = _beyond(problem, solution, root, *null)
        variance = meat(problem, solution, root, large.cov_kind)
        unseen = within_one_cluster(problem, solution, root, variance, large.cov_kind)
        effects = tested @ variance @ tested
        effects[(tested * unseen).sum((1, 2)) > UNSEEN] = np.nan
        return np.column_stack([np.trace(effects, axis1=1, axis2=2), (effects**2).sum((1, 2))])

    members = np.arange(large.problem.n_members)
    total, squares = measures.over_members(
        moments, large.problem, large.solution, members, is_wide=True
    ).T
    # Scores vanish along a tested direction that runs away, and with them its variance.
    runs_away = large.solution.runaway.sum(1) > small.solution.runaway.sum(1)
    with np.errstate(all="ignore"):
        statistic = np.where((df > 0) & ~runs_away, np.maximum(drop, 0) / total, np.nan)
        numerator, denominator = total**2 / squares, large.wald_df
        pvalue = special().fdtrc(numerator, np.minimum(denominator, _INFINITE_DF), statistic)
    return statistic, pvalue


def _beyond(
    problem: Problem, solution: Solution, root: NDArray, small: Problem, null: Solution
) -> NDArray:
    """The projection on the directions that the small model lacks, in the coordinates of `root`."""
    jacobian = whitened_jacobian(problem, solution.theta, root)
    own = whitened_jacobian(small, null.theta, measures.unit_root(small, null))
    information = row_terms(problem, solution).information * problem.sample.count[..., None, None]
    weighted = np.einsum("mncd,mdqn->mcqn", information, own)
    cross = np.nan_to_num((jacobian @ weighted.swapaxes(2, 3)).sum(1), posinf=0.0, neginf=0.0)
    cross /= np.maximum(np.linalg.norm(cross, axis=1, keepdims=True), measures.TINY)
    rank = (~small.parameters.is_fixed & ~null.dropped).sum(1)
    shared = np.linalg.svd(cross, full_matrices=False)[0]
    shared = shared * (np.arange(shared.shape[2]) < rank[:, None, None])
    return np.eye(root.shape[1]) - shared @ shared.swapaxes(1, 2)


def profile_dispersions(fit: BaseFit) -> NDArray:
    """(members, size): what divides the rise in deviance when one parameter is held."""
    dispersion = np.broadcast_to(fit.dispersion.reshape(-1, 1), fit.estimates.shape)
    if not is_robust(fit.cov_kind):
        return dispersion
    with np.errstate(all="ignore"):
        effect = variances(fit.cov_root) / variances(measures.unit_root(fit.problem, fit.solution))
    is_known = ~fit.solution.undetermined & (effect > 0) & np.isfinite(effect)
    largest = np.where(is_known, effect, dispersion).max(1, keepdims=True)
    return np.where(fit.solution.undetermined | fit.problem.parameters.is_fixed, largest, effect)
