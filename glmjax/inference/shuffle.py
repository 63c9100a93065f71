"""Permutation tests (Pitman 1937), and their form for a time series, circular shifts."""

from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from .._types import NDArray
from ..fitting import solve
from ..problem.arrays import choose, either
from ..problem.problem import Problem
from . import measures
from .arguments import Scheduling, Seed, read_count, read_schedule, read_seed
from .base import BaseFit, require_fit
from .hypothesis import Test, counted_pvalue
from .permutations import WITH_Y, moved, permutations
from .replicates import Job, expanded, pooled, run_replicates
from .sandwich import HAC, Cluster


class _Shuffle(NamedTuple):
    problem: Problem
    min_shift: int | None  # None to permute
    seed: int
    is_pooled: bool = False


def _shifts(part: Problem, job: Job, seed: int, least: int) -> NDArray:
    n = part.n_rows
    shifts = job.draw(lambda rng, count: rng.integers(least, n - least + 1, count), seed)
    return ((np.arange(n) - shifts[:, None]) % n)[None]


def _refit(shuffle: _Shuffle, job: Job) -> tuple[NDArray]:
    part = shuffle.problem.take(job.members)
    if shuffle.min_shift is None:
        sources = permutations(part, job, shuffle.seed)
    else:
        sources = _shifts(part, job, shuffle.seed, shuffle.min_shift)

    batch = pooled(job.repeated(part, **moved(part, sources)))
    solution = solve(batch)
    null = measures.null_totals(batch, solution)
    return (null.deviance - measures.totals(batch, solution).deviance,)


def _ready_to_shift(problem: Problem) -> Problem:
    """Rows that `where` hid were never checked, and some x may be NaN: keep both out of use."""
    observations, blank = problem.observations, problem.predictor.blank
    y, trials, where = observations.y, observations.trials, observations.where
    with np.errstate(all="ignore"):
        is_wrong = problem.family.outside_support(y if trials is None else y / trials)
    is_wrong = is_wrong | ~np.isin(problem.censoring, (-1, 0, 1))
    for name in WITH_Y:
        if (values := getattr(observations, name)) is not None:
            is_wrong = is_wrong | (
                np.isnan(values).any(2) if values.ndim > 2 else ~np.isfinite(values)
            )
    hidden = either(None if where is None else ~where, blank)
    y = np.where(is_wrong, np.nan, y) if is_wrong.any() else y
    where = None if hidden is None else ~hidden
    return replace(problem, observations=replace(observations, y=y, where=where))


def shuffle_test(
    fit: BaseFit,
    n: int = 999,
    *,
    kind: str,
    min_shift: int | None = None,
    seed: Seed = 0,
    **scheduling: Unpack[Scheduling],
) -> Test:
    """Test whether `y` depends on `x` at all, by refitting it in other orders.

    The statistic is `null_deviance - deviance`. The test needs no trust in the family's variance.
    A response takes its trials, weights, offset and exposure along, and all members move alike.

    Args:
        fit: The fit to test.
        n: The number of shuffles.
        kind: `"permute"` for independent trials. `"shift"` for a time series: it rotates `y`
            before `where` applies, which keeps its autocorrelation.
        min_shift: The fewest rows to shift by, in either direction; by default 1.
        seed: For the shuffles.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`.
    """
    require_fit("fit", fit)
    schedule = read_schedule(fit.schedule, scheduling, seed)
    n, seed = read_count("n", n), read_seed(seed)
    problem = expanded(fit.problem)[0]
    if choose("kind", kind, {"permute": False, "shift": True}):
        min_shift = 1 if min_shift is None else read_count("min_shift", min_shift, 0)
        if 2 * min_shift >= problem.n_rows:
            raise ValueError(f"min_shift: it must be under half of the {problem.n_rows} rows")
        problem = _ready_to_shift(problem)
    elif min_shift is not None:
        raise ValueError("min_shift: it belongs to kind='shift'")
    elif isinstance(fit.cov_kind, Cluster | HAC):
        raise ValueError(
            "kind: 'permute' takes the rows to be independent, but the fit's cov says that they "
            "are not; use 'shift' on a time series, or fit each group's total"
        )

    null_deviance = fit.null_totals.deviance
    statistic = null_deviance - fit.totals.deviance
    null, has_fit = np.full((problem.n_members, n), np.nan), ~np.isnan(statistic)
    plan = _Shuffle(problem, min_shift, seed)
    run_replicates(_refit, plan, (null,), np.flatnonzero(has_fit), schedule, "shuffle")
    unit = np.abs(null_deviance) / np.maximum(fit.totals.nobs, 1)
    pvalue = counted_pvalue(statistic, null, unit + (null_deviance == 0))
    is_in_null = ~measures.constant_problem(problem).parameters.is_fixed
    df = fit.parameter_costs.sum(1) - is_in_null.sum(1)
    arrays = (statistic, df, pvalue, null, np.isnan(null).mean(1), has_fit)
    statistic, df, pvalue, null, failed, has_fit = map(fit.shaped, arrays)
    return Test(fit.batch, fit.labels, statistic, df, pvalue, kind, null, failed, has_fit)
