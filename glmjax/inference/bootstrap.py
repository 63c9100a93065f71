"""The bootstrap (Efron 1979): every member's replicates as one job for the engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from .._types import NDArray
from ..fitting import STATUS_NAMES, Status, solve
from ..problem.arrays import choose
from ..problem.parameters import nearest_turn
from ..runtime.schedule import split
from . import percentiles
from .arguments import Scheduling, Seed, read_count, read_level, read_schedule, read_seed
from .base import BaseFit
from .derived import Derived, Quantity
from .estimable import undetermined_entries
from .limits import clipped, limits
from .matching import matchable, matched
from .record import Record
from .replicates import Job, run_replicates
from .resampling import Resampling, default_kind, read_resampling
from .sandwich import is_robust

_SUMMARY_VALUES = 2**20  # replicates' values that are copied and sorted at once


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Record):
    """The refitted parameters of `n` replicates of each member.

    Boundary, diverged and unidentified replicates count. Those that failed are NaN, and `failed`
    gives their share. So is a coefficient that a replicate cannot estimate, for lack of a level.
    """

    fit: BaseFit
    kind: str
    seed: int
    _theta: NDArray  # (members, n, size)
    _status: NDArray
    _runaway: NDArray
    _groups: NDArray | None

    @property
    def n(self) -> int:
        return self._theta.shape[1]

    @property
    def names(self) -> tuple[str, ...]:
        return self.fit.names

    @property
    def params(self) -> Mapping[str, NDArray]:
        """The replicates by name, `(*batch, n, *shape)`."""
        return self.fit.by_name(self._theta)

    @property
    def coef(self) -> NDArray:
        """The replicates, `(*batch, n, p)`."""
        return self.fit.shaped(self._theta[..., self.fit.problem.parameters.n_hidden :])

    @property
    def status(self) -> NDArray:
        """Each replicate's status, `(*batch, n)`."""
        return self.fit.shaped(STATUS_NAMES[self._status])

    @property
    def shares(self) -> dict[str, NDArray]:
        """The share of replicates with each status, `(*batch,)`."""
        return {s.name.lower(): self.fit.shaped((self._status == s).mean(1)) for s in Status}

    @property
    def failed(self) -> NDArray:
        """The share of replicates that gave no estimate, `(*batch,)`."""
        return self.fit.shaped((self._status >= Status.MAX_STEPS).mean(1))

    @cached_property
    def _stderr(self) -> NDArray:
        spread = self._summarised(lambda _, theta: percentiles.standard_error(theta))
        return np.where(self.fit.solution.runaway, np.nan, spread)

    @property
    def se(self) -> Mapping[str, NDArray]:
        """The replicates' standard deviations by name: along the circle for an angle, and NaN
        for an estimate that ran away."""
        return self.fit.by_name(self._stderr)

    @property
    def stderr(self) -> NDArray:
        """The same as `(*batch, p)`."""
        return self.fit.shaped(self._stderr[:, self.fit.problem.parameters.n_hidden :])

    def confint(self, level: float = 0.95, method: str = "percentile") -> Mapping[str, NDArray]:
        """`"percentile"`, `"basic"` or `"bca"` intervals by name, each `(*batch, *shape, 2)`.

        An end that falls among replicates whose parameter ran away is open.
        """
        fit, level = self.fit, read_level(level)
        size = fit.problem.parameters.size
        acceleration = self._acceleration(method, np.eye(size)[None])

        def ends(members: slice, theta: NDArray) -> NDArray:
            runaway, estimate = self._runaway[members].swapaxes(1, 2), fit.estimates[members]
            return percentiles.interval(
                estimate, theta, runaway, level, method, acceleration[members]
            )

        widest = limits(fit.problem.parameters, fit.solution.theta)
        return fit.by_name(clipped(self._summarised(ends), widest), has_ends=True)

    def derive(self, g: Callable[..., Any]) -> Derived:
        """`g(params)` in every replicate. It sees angles within half a turn of their estimates."""
        fit, quantity = self.fit, Quantity(g, self.fit)
        value, values = quantity.value.reshape(-1, *quantity.shape), quantity.at(self._theta)
        values[self._status >= Status.MAX_STEPS] = np.nan
        with np.errstate(all="ignore"):
            se = percentiles.standard_error(values.swapaxes(1, 2)).reshape(value.shape)
        replicates = values.reshape(len(value), self.n, *quantity.shape)
        interval = partial(self._derived_interval, quantity.gradients, value, values.swapaxes(1, 2))
        value, se, replicates = map(fit.shaped, (value, se, replicates))
        return Derived(self.batch, self.labels, value, se, replicates, interval)

    def _derived_interval(
        self, gradients: NDArray, value: NDArray, values: NDArray, level: float, method: str | None
    ) -> NDArray:
        method, level = method or "percentile", read_level(level)
        acceleration = self._acceleration(method, gradients)
        with np.errstate(all="ignore"):
            estimate = value.reshape(len(value), -1)
            ends = percentiles.interval(estimate, values, None, level, method, acceleration)
        return self.fit.shaped(ends.reshape(*value.shape, 2))

    def _acceleration(self, method: str, gradients: NDArray) -> NDArray:
        if not choose("method", method, {"percentile": False, "basic": False, "bca": True}):
            return np.zeros((len(self._theta), 1))
        return percentiles.acceleration(
            self.fit, gradients, self.kind == "parametric", self._groups
        )

    def _unwrapped(self, members: slice) -> NDArray:
        period = self.fit.problem.parameters.period
        return nearest_turn(self._theta[members], self.fit.estimates[members, None], period)

    def _summarised(self, summary: Callable[[slice, NDArray], NDArray]) -> NDArray:
        """A few members at a time, with the replicates on the last axis."""
        parts = split(len(self._theta), max(_SUMMARY_VALUES // self._theta[0].size, 1))
        with np.errstate(all="ignore"):
            return np.concatenate(
                [summary(part, self._unwrapped(part).swapaxes(1, 2).copy()) for part in parts]
            )


def _refit(resampling: Resampling, job: Job) -> tuple[NDArray, NDArray, NDArray]:
    problem = resampling.replicates(job)
    solution = solve(matchable(problem))
    is_lost = solution.dropped | (solution.status >= Status.MAX_STEPS)[:, None]
    if solution.dropped.any():
        expected = np.repeat(resampling.solution.dropped[job.members], job.n, axis=0)
        is_lost |= undetermined_entries(problem, solution, expected)
    theta, runaway = np.where(is_lost, np.nan, solution.theta), solution.runaway
    theta, runaway = matched(problem, theta, runaway)
    return theta, solution.status, runaway


def bootstrap(
    fit: BaseFit,
    n: int = 1000,
    kind: str | None = None,
    *,
    seed: Seed = 0,
    strata: Any = None,
    groups: Any = None,
    block_length: int | None = None,
    **scheduling: Unpack[Scheduling],
) -> Bootstrap:
    """Refit `n` replicates of each member, searching as the fit did. `x` is held fixed.

    Args:
        n: The number of replicates.
        kind: `"parametric"` draws from the fitted family. `"cases"`, `"residual"`, `"block"` and
            `"cluster"` resample rows, residuals, runs of rows and groups, alike for all members.
            By default it follows the fit: clusters for `Cluster`, blocks for `HAC`, cases for the
            sandwich, the quasi families and censored data, and otherwise parametric.
        seed: One seed gives the same draws however the job is spread. `None` takes a new one.
        strata: A label for each row. Cases or clusters are resampled within each.
        groups: A label for each row, for clusters; by default those of `cov=Cluster(groups)`.
        block_length: The rows in a block; by default the cube root of their number, or one more
            than the lags of a `HAC` if that is longer.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`.
    """
    schedule = read_schedule(fit.schedule, scheduling, seed)
    n, seed = read_count("n", n), read_seed(seed)
    axes = fit.axes.kept()
    strata, groups = axes.by_row("strata", strata), axes.by_row("groups", groups)
    keywords = {"strata": strata, "groups": groups, "block_length": block_length}
    kind = default_kind(fit, **keywords) if kind is None else kind
    resampling, units = read_resampling(fit, kind, seed, **keywords)
    status = fit.solution.status
    shape = (len(status), n, fit.problem.parameters.size)
    results = (np.full(shape, np.nan), np.repeat(status[:, None], n, 1), np.zeros(shape, bool))
    members = np.flatnonzero(status < Status.FAILED)
    run_replicates(_refit, resampling, results, members, schedule, "bootstrap")
    is_meaningless = np.isnan(fit.estimates)
    if is_robust(fit.cov_kind):  # no replicate varies what rests on one cluster or row
        is_meaningless |= np.isnan(fit.cov_root).any(-1)
    results[0].swapaxes(1, 2)[is_meaningless] = np.nan
    return Bootstrap(fit.batch, fit.labels, fit, kind, seed, *results, units)
