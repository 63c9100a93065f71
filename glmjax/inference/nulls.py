"""A likelihood ratio's distribution under the null, by refitting permuted or simulated data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..fitting import Solution, Status, solve
from ..fitting.records import take
from ..problem.problem import Problem
from ..runtime.schedule import Schedule
from . import measures
from .base import BaseFit
from .dispersion import can_be_overdispersed, exceeds_family
from .permutations import are_exchangeable, moved, permutations
from .replicates import Job, expanded, pooled, run_replicates
from .simulation import draw_replicates, fitted_distribution, single_draws

_FEWEST_PERMUTED = 6  # rows; fewer have too few orders for a p-value of 0.05
_FEW = 20  # rows; too few to show overdispersion, and permuting them costs much power
_SUSPECT = 0.05  # the p-value of Pearson's statistic below which the family is not trusted
NO_DROP = 1e-9  # of the dispersion: a drop in deviance that is only rounding error


def ratio_statistic(large: Problem, drop: NDArray, df: NDArray, dispersion: NDArray) -> NDArray:
    drop = np.where(np.abs(drop) < NO_DROP * dispersion, 0.0, drop)
    if not large.family.estimates_dispersion:
        return drop
    return np.where(drop == 0, 0.0, drop / np.where(df > 0, df, np.nan) / dispersion)


class _Null(NamedTuple):
    """What refitting needs. `small` is `None` for a constant mean."""

    small: Problem | None
    problem: Problem
    fitted_on: Problem
    solution: Solution
    dispersion: NDArray
    df: NDArray
    df_resid: NDArray
    seed: int
    permutes: bool

    @property
    def can_pool(self) -> bool:
        """Differences of deviance survive pooling; Pearson's dispersion does not."""
        return self.small is None and not self.problem.family.estimates_dispersion

    @property
    def is_pooled(self) -> bool:
        return self.can_pool and not self.permutes


def can_permute(large: BaseFit) -> NDArray:
    """(members,): whose test against a constant permutes the rows.

    Those must be alike, or else the family must be in doubt. A response then takes its exposure,
    trials and weights along, which holds the level better than any guess at its distribution.
    """
    problem, n_rows = large.problem, large.totals.nobs
    is_in_doubt = _is_overdispersed(large) | (can_be_overdispersed(large) & (n_rows < _FEW))
    is_in_doubt |= problem.estimates_dispersion & problem.family.is_discrete
    is_in_doubt |= large.cov_kind == "sandwich"
    return (is_in_doubt & (n_rows >= _FEWEST_PERMUTED)) | (
        are_exchangeable(problem) & (n_rows >= _FEW)
    )


def _is_overdispersed(fit: BaseFit) -> NDArray:
    return exceeds_family(fit, fit.totals.pearson, level=_SUSPECT)


def fill_statistics(
    statistics: NDArray,
    members: NDArray,
    small: BaseFit,
    large: BaseFit,
    df: NDArray,
    is_constant: bool,
    permutes: bool,
    seed: int,
    schedule: Schedule,
) -> None:
    """Fill the rows of `statistics`, (members, replicates), that the mask `members` marks."""
    if not (members := members & (small.solution.status < Status.FAILED)).any():
        return
    tables, family = [fit.problem for fit in (small, large)], large.problem.family
    if permutes or family.estimates_dispersion or not family.pools_rows:
        tables = [expanded(t)[0] if permutes else single_draws(t) for t in tables]
    dispersion = small.dispersion.reshape(-1)
    if small.problem.family.is_discrete and small.problem.family == family:
        dispersion = np.where(
            _is_overdispersed(large), large.overdispersion.reshape(-1), dispersion
        )
    estimate = (small.problem, small.solution, dispersion, df, large.df_resid.reshape(-1))
    plan = _Null(None if is_constant else tables[0], tables[1], *estimate, seed, permutes)
    name = "lrt_permuted" if permutes else "lrt"
    run_replicates(_refit, plan, (statistics,), np.flatnonzero(members), schedule, name)


def _refit(null: _Null, job: Job) -> tuple[NDArray]:
    large = null.problem.take(job.members)
    large = pooled(large) if null.is_pooled else large
    if null.permutes:
        rows = moved(large, permutations(large, job, null.seed))
    else:
        rows = {"y": _simulated(null, large, job)}
    large = job.repeated(large, **rows)
    large = pooled(large) if null.can_pool and null.permutes else large
    totals = measures.totals(large, solve(large))
    if null.small is None:
        base = measures.totals(*measures.constant_fit(large))
    else:
        small = job.repeated(null.small.take(job.members), **rows)
        base = measures.totals(small, solve(small))
    df, df_resid = (np.repeat(values[job.members], job.n) for values in (null.df, null.df_resid))
    dispersion = totals.pearson / df_resid if large.family.estimates_dispersion else np.ones(1)
    return (ratio_statistic(large, 2 * (base.loss - totals.loss), df, dispersion),)


def _simulated(null: _Null, large: Problem, job: Job) -> NDArray:
    solution = take(null.solution, job.members)
    if null.small is None:
        small = replace(measures.constant_problem(large), link=null.fitted_on.link)
    else:
        small = null.small.take(job.members)
    eta = measures.eta_of(null.fitted_on, solution, small.predictor)
    fitted, is_known = fitted_distribution(small, solution, null.dispersion[job.members], eta)
    return draw_replicates(small, fitted, is_known, job, null.seed)
