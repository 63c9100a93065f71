"""Likelihood ratio tests, by the asymptotic law where it holds and by simulation where not.

Twice the log of the ratio is χ² (Wilks 1938), unless the null leaves a parameter unidentified
(Davies 1977) or lies on a bound (Self and Liang 1987).
"""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from .._types import NDArray
from ..families.exponential import special
from ..problem.arrays import numeric
from ..problem.problem import Problem
from . import measures
from .arguments import Scheduling, Seed, read_count, read_schedule, read_seed
from .base import BaseFit
from .nesting import examine_null, require_comparable
from .nulls import NO_DROP, can_permute, fill_statistics, ratio_statistic
from .record import Record
from .robust import rao_scott
from .sandwich import HAC, Cluster, is_robust

_SIMULATIONS = 999  # p-values are then whole thousandths
_TIE = 1e-7  # a relative difference that two runs of the optimiser may leave
_SAME_LOSS = 1e-9  # relative; two ways to write one model agree to this


@dataclass(frozen=True, eq=False, repr=False)
class Test(Record):
    """A test of each member. Arrays are `(*batch,)`.

    Attributes:
        statistic: The drop in deviance; F where the dispersion is estimated or `cov` is robust.
        df: The number of parameters tested.
        pvalue: NaN for a member without a fit.
        method: `"chi-squared"`, `"F"`, `"Rao-Scott"`, `"simulation"` (of any member), `"permute"`
            or `"shift"`.
        null: The replicates' statistics, `(*batch, n)`, if any were drawn.
        failed: The share of replicates without a fit. They count as exceeding `statistic`.
        simulated: Whose p-values come from replicates.
    """

    __test__ = False  # for pytest

    statistic: NDArray
    df: NDArray
    pvalue: NDArray
    method: str
    null: NDArray | None
    failed: NDArray
    simulated: NDArray


def asymptotic_pvalue(fit: BaseFit, drop: NDArray, df: NDArray) -> NDArray:
    """Of drops in deviance, with the members last: F where `fit` estimates the dispersion."""
    df, drop = np.where(df > 0, df, np.nan), np.maximum(drop, 0)
    dispersion, df_resid = fit.dispersion.reshape(-1), fit.df_resid.reshape(-1)
    ratio = np.where(drop <= NO_DROP * dispersion, 0.0, drop / df / dispersion)
    by_ratio = special().fdtrc(df, df_resid, ratio)
    return np.where(fit.problem.estimates_dispersion, by_ratio, special().chdtrc(df, drop))


def counted_pvalue(statistic: NDArray, null: NDArray, scale: NDArray | float) -> NDArray:
    """The Monte Carlo p-value, (1 + exceedances)/(1 + n) (Phipson and Smyth 2010).

    A tie to within rounding, on that `scale`, exceeds.
    """
    least = statistic - _TIE * (np.abs(statistic) + scale)
    pvalue = (1 + (~(null < least[:, None])).sum(1)) / (1 + null.shape[1])
    return np.where(np.isnan(statistic), np.nan, pvalue)


def constant_fit(fit: BaseFit) -> BaseFit:
    """The fit of a constant mean to the same observations, with its own auxiliary parameters."""
    problem = fit.problem
    solution = measures.over_members(
        lambda p, _: measures.constant_fit(p)[1], problem, fit.solution
    )
    link = measures.constant_link(problem)
    constant = replace(measures.constant_problem(problem), link=link)
    return replace(fit, problem=constant, solution=solution)


def _is_same_likelihood(small: Problem, large: Problem) -> bool:
    pairs = [[getattr(p.observations, n) for p in (small, large)] for n in ("offset", "exposure")]
    return small.family == large.family and all(np.array_equal(*pair) for pair in pairs)


def _is_constant(fit: BaseFit) -> bool:
    """Whether it is the best constant mean, however that was written."""
    if fit.problem.is_penalised:
        return False
    return np.allclose(
        fit.totals.loss, constant_fit(fit).totals.loss, rtol=_SAME_LOSS, equal_nan=True
    )


def lrt(
    small: BaseFit,
    large: BaseFit | None = None,
    *,
    simulate: int | bool | None = None,
    seed: Seed = 0,
    **scheduling: Unpack[Scheduling],
) -> Test:
    """Test a fit against a smaller one nested in it, or one fit against a constant mean.

    The test is chi-squared, or F where the dispersion is estimated. Under a robust `cov` it has Rao
    and Scott's correction. All of these are wrong where the null leaves a parameter unidentified
    or on a bound (tuned against flat, an onset against none), so there the p-value comes from 999
    refits: of permuted rows where the null is a constant and the rows are exchangeable, and
    otherwise of data simulated under the null.

    Args:
        small: The fit under the null; or, alone, the fit to test against a constant.
        large: The fit under the alternative, to the same data.
        simulate: The number of refits under the null, for every member; `False` for none.
        seed: For the simulation.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`.
    """
    is_constant = large is None
    require_comparable(small, large)
    small, large = (constant_fit(small), small) if large is None else (small, large)
    schedule, seed = read_schedule(large.schedule, scheduling, seed), read_seed(seed)
    is_counted = simulate is not None and not isinstance(simulate, bool)
    n = read_count("simulate", simulate, 0) if is_counted else _SIMULATIONS

    problem, cov = large.problem, large.cov_kind if is_robust(large.cov_kind) else small.cov_kind
    df = large.parameter_costs.sum(1) - small.parameter_costs.sum(1)
    with np.errstate(all="ignore"):
        drop = 2 * (small.totals.loss - large.totals.loss)
        statistic = ratio_statistic(problem, drop, df, large.dispersion.reshape(-1))
        pvalue = asymptotic_pvalue(large, drop, df)
        simulated = ~np.isnan(statistic) & (simulate is None or bool(simulate))
        if simulate is None or not is_constant:
            is_irregular = examine_null(small, large, is_constant)
            simulated &= is_irregular | (simulate is not None)
    is_refused = simulated & isinstance(cov, Cluster | HAC)
    if is_refused.any() and (is_refused | np.isnan(statistic)).all():
        raise ValueError(
            "cov: this test needs refits under the null, which would take the rows to be "
            "independent; use gj.shuffle_test(fit, kind='shift') on a time series, or fit each "
            "group's total"
        )
    simulated &= ~is_refused

    method, null = "F" if problem.family.estimates_dispersion else "chi-squared", None
    if is_robust(cov) and not simulated.all():
        adjusted, pvalue = rao_scott(small, replace(large, cov_kind=cov), drop, df * ~is_refused)
        method, statistic = "Rao-Scott", np.where(simulated, statistic, adjusted)
    failed = np.zeros(len(df))
    if simulated.any():
        if not is_constant and _is_same_likelihood(small.problem, problem) and _is_constant(small):
            is_constant, small = True, constant_fit(large)
        permuted, null = simulated & is_constant & can_permute(large), np.full((len(df), n), np.nan)
        for permutes, members in [(True, permuted), (False, simulated & ~permuted)]:
            fill_statistics(null, members, small, large, df, is_constant, permutes, seed, schedule)
        method = "permute" if (permuted == simulated).all() else "simulation"
        pvalue = np.where(simulated, counted_pvalue(statistic, null, 1.0), pvalue)
        failed, null = np.isnan(null).mean(1) * simulated, large.shaped(null)
    shaped = large.shaped
    arrays = (shaped(statistic), shaped(df), shaped(pvalue))
    return Test(large.batch, large.labels, *arrays, method, null, shaped(failed), shaped(simulated))


def fdr(pvalues: Any) -> NDArray:
    """Benjamini and Hochberg's (1995) adjusted p-values, over all entries that are not NaN.

    Calling those at or below q discoveries keeps the expected share of false ones within q.
    """
    from scipy.stats import false_discovery_control

    values = numeric(pvalues, "pvalues").astype(float)
    if ((values < 0) | (values > 1)).any():
        raise ValueError("pvalues: expected values between 0 and 1, or NaN")
    is_known = ~np.isnan(values)
    values[is_known] = false_discovery_control(values[is_known])
    return values[()]
