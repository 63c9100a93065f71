"""Likelihood ratio tests, by the asymptotic law where it holds and by simulation where not."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from .. import measures
from .._types import NDArray
from ..engine import Solution, Status, solve
from ..engine.records import take
from ..families.exponential import special
from ..problem.arrays import numeric
from ..problem.problem import Problem
from .arguments import Scheduling, read_count, read_schedule, read_seed
from .nesting import examine_null, require_comparable
from .record import Record
from .replicates import Job, expanded, pooled, run_replicates
from .simulation import draw_replicates, fitted_distribution

if TYPE_CHECKING:
    from ..result import Fit

_SIMULATIONS = 999


@dataclass(frozen=True, eq=False, repr=False)
class Test(Record):
    """A test of each member. Arrays are `(*batch,)`.

    Attributes:
        statistic: The drop in deviance; F where the dispersion is estimated.
        df: The number of parameters tested.
        pvalue: NaN for a member without a fit.
        method: `"chi-squared"`, `"F"`, `"simulation"` (of any member), `"permute"` or `"shift"`.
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


def asymptotic_pvalue(problem: Problem, statistic: NDArray, df: Any, df_resid: Any) -> NDArray:
    df, statistic = np.where(df > 0, df, np.nan), np.maximum(statistic, 0)
    if problem.family.estimates_dispersion:
        return special().fdtrc(df, df_resid, statistic)
    return special().chdtrc(df, statistic)


def counted_pvalue(statistic: NDArray, null: NDArray, scale: NDArray | float) -> NDArray:
    """(1 + exceedances)/(1 + n). A tie to within rounding, on that `scale`, exceeds."""
    least = statistic - 1e-7 * (np.abs(statistic) + scale)
    pvalue = (1 + (~(null < least[:, None])).sum(1)) / (1 + null.shape[1])
    return np.where(np.isnan(statistic), np.nan, pvalue)


def _statistic(large: Problem, drop: NDArray, df: NDArray, dispersion: NDArray) -> NDArray:
    drop = np.where(np.abs(drop) < 1e-9 * dispersion, 0.0, drop)
    if not large.family.estimates_dispersion:
        return drop
    return np.where(drop == 0, 0.0, drop / np.where(df > 0, df, np.nan) / dispersion)


class _Null(NamedTuple):
    """What simulating the null needs. `small` is `None` for a constant mean."""

    small: Problem | None
    large: Problem
    fitted_on: Problem
    solution: Solution
    dispersion: NDArray
    df: NDArray
    df_resid: NDArray
    seed: int

    @property
    def problem(self) -> Problem:
        return self.large

    @property
    def is_pooled(self) -> bool:
        """Differences of deviance survive pooling; Pearson's dispersion does not."""
        return self.small is None and not self.large.family.estimates_dispersion


def _simulate(null: _Null, job: Job) -> tuple[NDArray]:
    large, solution = null.large.take(job.members), take(null.solution, job.members)
    large = pooled(large) if null.is_pooled else large
    if null.small is None:
        small = replace(measures.constant_problem(large), link=null.fitted_on.link)
    else:
        small = null.small.take(job.members)
    eta = measures.eta_of(null.fitted_on, solution, small.predictor)
    fitted, is_known = fitted_distribution(small, solution, null.dispersion[job.members], eta)
    if not small.family.has_likelihood:  # fewer, larger events have a quasi family's variance
        weight = fitted.weight / np.maximum(fitted.dispersion, 1e-6)
        weight = np.maximum(weight.round(), 1) if small.family.takes_trials else weight
        fitted = fitted._replace(weight=weight)
    y = draw_replicates(small, fitted, is_known, job, null.seed)

    large = job.repeated(large, y=y)
    totals = measures.totals(large, solve(large))
    if null.small is None:
        base = measures.totals(*measures.constant_fit(large))
    else:
        small = job.repeated(small, y=y)
        base = measures.totals(small, solve(small))
    df, df_resid = (np.repeat(values[job.members], job.n) for values in (null.df, null.df_resid))
    dispersion = totals.pearson / df_resid if large.family.estimates_dispersion else np.ones(1)
    return (_statistic(large, 2 * (base.loss - totals.loss), df, dispersion),)


def constant_fit(fit: "Fit") -> "Fit":
    """The fit of a constant mean to the same observations, with shapes of its own."""
    problem = fit.problem
    solution = measures.over_members(
        lambda p, _: measures.constant_fit(p)[1], problem, fit.solution
    )
    link = measures.constant_link(problem)
    constant = replace(measures.constant_problem(problem), link=link)
    return replace(fit, problem=constant, solution=solution, cov_kind="expected")


def lrt(
    small: "Fit",
    large: "Fit | None" = None,
    *,
    simulate: int | bool | None = None,
    seed: Any = 0,
    **scheduling: Unpack[Scheduling],
) -> Test:
    """Test a fit against a smaller one nested in it, or one fit against a constant mean.

    The test is chi-squared, or F where the dispersion is estimated. Both are wrong where the null
    leaves a parameter unidentified or on a bound (tuned against flat, an onset against none), so
    there the p-value comes from 999 data sets simulated under the null.

    Args:
        small: The fit under the null; or, alone, the fit to test against a constant.
        large: The fit under the alternative, to the same data.
        simulate: The number of data sets to simulate for every member; `False` for none.
        seed: For the simulation.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`.
    """
    is_constant = large is None
    require_comparable(small, large)
    small, large = (constant_fit(small), small) if large is None else (small, large)
    schedule, seed = read_schedule(large.schedule, scheduling, seed), read_seed(seed)
    is_counted = simulate is not None and not isinstance(simulate, bool)
    n = read_count("simulate", simulate, 0) if is_counted else _SIMULATIONS

    problem, df_resid = large.problem, large.df_resid.reshape(-1)
    df = large.parameter_costs.sum(1) - small.parameter_costs.sum(1)
    with np.errstate(all="ignore"):
        drop = 2 * (small.totals.loss - large.totals.loss)
        statistic = _statistic(problem, drop, df, large.dispersion.reshape(-1))
        pvalue = asymptotic_pvalue(problem, statistic, df, df_resid)
        simulated = ~np.isnan(statistic) & (simulate is None or bool(simulate))
        if simulate is None or not is_constant:
            is_irregular = examine_null(small, large, is_constant)
            simulated &= is_irregular | (simulate is not None)

    method, null = "F" if problem.family.estimates_dispersion else "chi-squared", None
    failed = np.zeros(len(df))
    if simulated.any():
        method, null = "simulation", np.full((len(df), n), np.nan)
        tables = [fit.problem for fit in (small, large)]
        if problem.family.estimates_dispersion or not problem.family.pools_rows:
            tables = [expanded(table)[0] for table in tables]
        plan = _Null(
            None if is_constant else tables[0],
            tables[1],
            small.problem,
            small.solution,
            small.dispersion.reshape(-1),
            df,
            df_resid,
            seed,
        )
        members = np.flatnonzero(simulated & (small.solution.status < Status.FAILED))
        run_replicates(_simulate, plan, (null,), members, schedule, "lrt")
        pvalue = np.where(simulated, counted_pvalue(statistic, null, 1.0), pvalue)
        failed, null = np.isnan(null).mean(1) * simulated, large.shaped(null)
    shaped = large.shaped
    arrays = (shaped(statistic), shaped(df), shaped(pvalue))
    return Test(large.batch, large.labels, *arrays, method, null, shaped(failed), shaped(simulated))


def fdr(pvalues: Any) -> NDArray:
    """Benjamini and Hochberg's adjusted p-values, over all entries that are not NaN.

    Calling those at or below q discoveries keeps the expected share of false ones within q.
    """
    values = numeric(pvalues, "pvalues").astype(float)
    if ((values < 0) | (values > 1)).any():
        raise ValueError("pvalues: expected values between 0 and 1, or NaN")
    order = np.argsort(values, axis=None)[: np.count_nonzero(~np.isnan(values))]
    scaled = values.flat[order] * len(order) / np.arange(1, len(order) + 1)
    values.flat[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return values[()]
