"""The kinds of bootstrap. Each turns a job into a batch of problems."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import NDArray
from ..fitting import Solution
from ..fitting.records import take
from ..fitting.search.isolation import are_isolated, can_be_isolated, first_steps
from ..problem.arrays import choose
from ..problem.labels import read_groups
from ..problem.problem import Problem
from . import measures
from .arguments import read_count
from .base import BaseFit
from .limits import within_bounds
from .replicates import Job, expanded, pooled
from .sandwich import HAC, Cluster
from .simulation import (
    as_responses,
    draw_replicates,
    fitted_distribution,
    require_distribution,
    single_draws,
)

_TOLERANCE = 1e-4  # a last Newton step of 0.01 standard errors leaves about its square
_OFF_EDGE = 100  # a response may come this many times nearer than its mean to a forbidden edge
_KEYWORDS = {
    "parametric": (),
    "cases": ("strata",),
    "residual": (),
    "block": ("block_length",),
    "cluster": ("groups", "strata"),
}


@dataclass(frozen=True, eq=False)
class Resampling:
    fitted_on: Problem
    problem: Problem  # with `freq` written out where the kind needs that
    solution: Solution
    dispersion: NDArray
    seed: int

    is_pooled = False

    def replicates(self, job: Job) -> Problem:
        solution, part = take(self.solution, job.members), self.problem.take(job.members)
        warm_start = within_bounds(part.parameters, solution.theta)
        unit = np.where(part.profiles_dispersion, 1.0, self.dispersion[job.members])  # of the loss
        tolerance = _TOLERANCE * np.nan_to_num(unit)
        return self._resample(
            replace(part, warm_start=warm_start, tolerance=tolerance), solution, job
        )

    def _resample(self, part: Problem, solution: Solution, job: Job) -> Problem:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Parametric(Resampling):
    """Draws from the fitted family. The mean of equal rows is one draw, at their total weight."""

    is_isolated: NDArray

    is_pooled = True

    def _resample(self, part: Problem, solution: Solution, job: Job) -> Problem:
        part, is_isolated = pooled(part), self.is_isolated[job.members]
        eta = measures.eta_of(self.fitted_on, solution, part.predictor)
        fitted, is_known = fitted_distribution(part, solution, self.dispersion[job.members], eta)
        y = draw_replicates(part, fitted, is_known, job, self.seed)
        if not is_isolated.any():
            return job.repeated(part, y=y)
        start = np.where(is_isolated[:, None], solution.theta, part.parameters.start)
        batch = job.repeated(replace(part, parameters=replace(part.parameters, start=start)), y=y)
        steps = first_steps(part, solution, fitted.mean, y.reshape(len(start), job.n, -1))
        steps[~is_isolated] = 0.0
        return replace(batch, warm_start=batch.warm_start + steps.reshape(len(y), -1))


def _isolated(problem: Problem, solution: Solution, dispersion: NDArray) -> NDArray:
    """The members whose replicates need no search."""
    if not can_be_isolated(problem):
        return np.zeros(problem.n_members, bool)

    def check(part: Problem, solution: Solution, dispersion: NDArray) -> NDArray:
        part = pooled(part)
        fitted, is_known = fitted_distribution(part, solution, dispersion)
        y = as_responses(part, fitted.mean, is_known)
        expected = replace(part, observations=replace(part.observations, y=y))
        return are_isolated(expected, solution, dispersion)

    return measures.over_members(check, problem, solution, dispersion)


@dataclass(frozen=True, eq=False)
class Residual(Resampling):
    """Pearson residuals, centred and scaled up for the degrees of freedom that the fit took."""

    df_resid: NDArray

    def _resample(self, part: Problem, solution: Solution, job: Job) -> Problem:
        eta = measures.eta_of(self.fitted_on, solution, part.predictor)
        values = measures.row_values(part, solution, eta)
        used = np.broadcast_to(part.observations.used, values.mean.shape)
        errors = np.where(used, measures.pearson_residuals(part, values), 0.0)
        n = used.sum(1, keepdims=True)
        errors = (errors - errors.sum(1, keepdims=True) / n) * np.sqrt(
            n / self.df_resid[job.members, None]
        )
        errors = np.take_along_axis(errors, np.argsort(~used, axis=1, kind="stable"), 1)
        places = job.draw(lambda rng, count: rng.random((count, part.n_rows)), self.seed)
        drawn = errors[np.arange(len(n))[:, None], (places[:, None] * n).astype(int)]
        y = values.mean + np.sqrt(values.variance / part.sample.weight) * drawn
        low: NDArray | float
        high: NDArray | float
        low, high = part.family.mean_range
        if low == 0 and not part.family.reaches_edge:
            low, high = (
                values.mean / _OFF_EDGE,
                high if high > 1 else 1 - (1 - values.mean) / _OFF_EDGE,
            )
        y = as_responses(part, np.clip(y, low, high), used)
        return job.repeated(part, y=y.swapaxes(0, 1).reshape(-1, part.n_rows))


@dataclass(frozen=True, eq=False)
class Reweighting(Resampling):
    """Rows are resampled through `freq`, so that the replicates still share x."""

    unit: NDArray  # of each row; -1 where no member uses it

    def _resample(self, part: Problem, solution: Solution, job: Job) -> Problem:
        counts = np.pad(job.draw(self._counts, self.seed), [(0, 0), (0, 1)])
        return job.repeated(part, freq=np.tile(counts[:, self.unit], (len(job.members), 1)))

    def _counts(self, rng: np.random.Generator, count: int) -> NDArray:
        """How often each unit is drawn: (count, units)."""
        raise NotImplementedError


def _tally(drawn: NDArray, n_units: int) -> NDArray:
    flat = (drawn + n_units * np.arange(len(drawn))[:, None]).ravel()
    return np.bincount(flat, minlength=len(drawn) * n_units).reshape(-1, n_units).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Units(Reweighting):
    """Rows or clusters, drawn with replacement within their strata."""

    order: NDArray  # the units, stratum by stratum
    first: NDArray  # for each place in that order, where its stratum begins
    size: NDArray

    def _counts(self, rng: np.random.Generator, count: int) -> NDArray:
        places = self.first + (rng.random((count, len(self.order))) * self.size).astype(int)
        return _tally(self.order[places], len(self.order))


@dataclass(frozen=True, eq=False)
class Blocks(Reweighting):
    """The circular block bootstrap (Politis and Romano 1992): runs of rows that wrap around."""

    length: int

    def _counts(self, rng: np.random.Generator, count: int) -> NDArray:
        n = self.unit.max() + 1
        starts = rng.integers(n, size=(count, -(-n // self.length), 1))
        return _tally((starts + np.arange(self.length)).reshape(count, -1)[:, :n] % n, n)


def default_kind(fit: BaseFit, strata: Any, groups: Any, block_length: Any) -> str:
    """The kind that assumes no more than the fit's covariance does."""
    if groups is not None or block_length is not None:
        return "block" if groups is None else "cluster"
    if isinstance(fit.cov_kind, Cluster | HAC):
        return "block" if isinstance(fit.cov_kind, HAC) else "cluster"
    family = fit.problem.family
    trusts_family = family.has_likelihood and not family.is_censored and fit.cov_kind != "sandwich"
    return "parametric" if trusts_family and strata is None else "cases"


def read_resampling(
    fit: BaseFit, kind: str, seed: int, **keywords: Any
) -> tuple[Resampling, NDArray | None]:
    """The kind, and the group of each of the fit's rows where groups are resampled whole."""
    allowed, problem, family = choose("kind", kind, _KEYWORDS), fit.problem, fit.problem.family
    for name, value in keywords.items():
        if value is not None and name not in allowed:
            kinds = " or ".join(repr(k) for k, names in _KEYWORDS.items() if name in names)
            raise ValueError(f"{name}: it belongs to kind={kinds}, not {kind!r}")
    if isinstance(fit.cov_kind, Cluster | HAC) and kind not in ("block", "cluster"):
        raise ValueError(
            f"kind: {kind!r} takes the rows to be independent, but the fit's cov says that they "
            "are not; leave kind out, or fit without that cov"
        )
    estimate = (fit.solution, fit.dispersion.reshape(-1), seed)
    if kind == "parametric":
        require_distribution("kind", family)
        is_averaged = family.pools_rows and not problem.profiles_dispersion
        table = problem if is_averaged else single_draws(problem)
        return Parametric(problem, table, *estimate, _isolated(table, *estimate[:2])), None
    table, rows = expanded(problem)
    common = (problem, table, *estimate)
    if kind == "residual":
        _require_residuals(problem)
        return Residual(*common, fit.df_resid.reshape(-1)), None
    used = table.observations.used.any(0)
    unit = np.where(used, np.cumsum(used) - 1, -1)
    if kind == "block":
        length, n = keywords["block_length"], int(used.sum())
        if length is None:  # Bartlett's weights are those of blocks one longer than the last lag
            lags = fit.cov_kind.lags if isinstance(fit.cov_kind, HAC) else 0
            length = max(round(n ** (1 / 3)), min(lags + 1, n // 2), 1)
        length = read_count("block_length", length)
        if length > max(n // 2, 1):
            raise ValueError(f"block_length: {length} is more than half of the {n} rows in use")
        groups = np.zeros(problem.n_rows, int)
        groups[rows] = unit // length
        return Blocks(*common, unit, length), groups
    clusters = None if kind == "cases" else _read_groups(fit, keywords["groups"])
    unit = unit if clusters is None else clusters[rows]
    stratum = np.zeros(unit.max(initial=-1) + 1, int)
    if keywords["strata"] is not None:
        labels = read_groups("strata", keywords["strata"], problem.observations.used)[rows][used]
        stratum[unit[used]] = labels
        if (stratum[unit[used]] != labels).any():
            raise ValueError("strata: each of the groups must lie within one stratum")
    order, size = np.argsort(stratum, kind="stable"), np.bincount(stratum)
    if size.max(initial=2) < 2:
        raise ValueError("strata, groups: there is nothing to resample; each has a single unit")
    first = np.cumsum(size) - size
    return Units(*common, unit, order, first[stratum[order]], size[stratum[order]]), clusters


def _read_groups(fit: BaseFit, groups: Any) -> NDArray:
    if groups is None:
        if not isinstance(fit.cov_kind, Cluster):
            raise ValueError("groups: kind='cluster' needs a label for each row")
        groups = fit.cov_kind.groups
    return read_groups("groups", groups, fit.problem.observations.used)


def _require_residuals(problem: Problem) -> None:
    family = problem.family
    is_binary = family.takes_trials and (problem.sample.weight == 1).all()
    if is_binary or family.is_categorical or not family.has_expected_information:
        what = "binary responses have" if is_binary else f"the {family.name} family has"
        raise ValueError(f"kind: {what} no residuals to exchange; use 'cases' or 'parametric'")
