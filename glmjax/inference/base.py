"""A solved problem with its plain statistics: the part of a `Fit` that inference starts from."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._types import NDArray
from ..families.exponential import special
from ..fitting import STATUS_NAMES, Solution, Status
from ..fitting.information import variances
from ..fitting.records import take
from ..inputs.alignment import Axes
from ..inputs.responses import has_fractions
from ..problem.arrays import Each, choose
from ..problem.problem import Problem
from ..runtime.schedule import Schedule
from . import measures
from .arguments import read_level
from .covariance import covariance_root
from .estimable import lost_entries
from .laplace import log_evidence
from .misfit import Misfit, examine_residuals
from .record import ByName, read_only
from .sandwich import Cluster, CovKind


@dataclass(frozen=True, eq=False, repr=False)
class BaseFit:
    """A `Fit` without the methods that refit, predict or report, which all take one of these."""

    problem: Problem
    solution: Solution
    batch: tuple[int, ...]
    labels: tuple[Hashable, ...] | None = None
    cov_kind: CovKind = "expected"
    schedule: Schedule = Schedule()
    named_classes: tuple[Any, ...] | None = None
    axes: Axes = field(default_factory=Axes)

    def shaped(self, values: NDArray) -> NDArray:
        """Values with the members first, in the shape of the batch."""
        return read_only(values.reshape((*self.batch, *values.shape[1:])))[()]

    def by_name(self, values: NDArray, has_ends: bool = False) -> ByName:
        """Values with the members first and all parameters last, or before two ends, as a dict."""
        parameters = self.problem.parameters
        return ByName(parameters.layout, self.shaped(values), parameters.n_hidden, has_ends)

    def by_row(self, values: NDArray) -> NDArray:
        """(members, rows, ...) as (rows, *batch, ...)."""
        return values.swapaxes(0, 1).reshape(values.shape[1], *self.batch, *values.shape[2:])

    @property
    def _shown(self) -> slice:
        return slice(self.problem.parameters.n_hidden, None)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each entry of `coef`."""
        return self.problem.parameters.layout.names[self._shown]

    @cached_property
    def classes(self) -> tuple[Any, ...] | None:
        """Those of an ordinal, multinomial or binary response, in order; otherwise `None`.

        A binary fit models the chance of the second.
        """
        family, observations = self.problem.family, self.problem.observations
        if self.named_classes is not None or not family.takes_trials:
            return self.named_classes
        if observations.trials is not None or has_fractions(observations).any():
            return None
        return (False, True) if observations.y.dtype == bool else (0, 1)

    @cached_property
    def estimates(self) -> NDArray:
        """(members, size), auxiliary parameters included."""
        is_lost = lost_entries(self.problem, self.solution)
        return read_only(np.where(is_lost, np.nan, self.solution.theta))

    def entries(self, names: Iterable[str] | None) -> NDArray:
        """The positions of some parameters in `estimates`; by default, of all in `coef`."""
        layout = self.problem.parameters.layout
        if names is None:
            return np.arange(len(layout.names))[self._shown]
        return np.array([i for name in names for i in layout.find("params", name).flat], int)

    @cached_property
    def has_errors(self) -> NDArray:
        """(members,): who has a fit, and no lasso, whose choice of model no formula allows for."""
        penalty = self.problem.penalty
        has_lasso = np.False_ if penalty is None else penalty.l1.any(1)
        return read_only((self.solution.status < Status.MAX_STEPS) & ~has_lasso)

    @cached_property
    def has_se(self) -> NDArray:
        """(members, size): which estimates have a standard error."""
        solution = self.solution
        lacks = solution.undetermined | solution.at_bound | self.problem.parameters.is_fixed
        return read_only(~lacks & ~np.isnan(self.estimates) & self.has_errors[:, None])

    @cached_property
    def cov_root(self) -> NDArray:
        """(members, size, size): R, with R Rᵀ the covariance of all parameters if no bound held."""
        with np.errstate(all="ignore"):
            dispersion = self.dispersion.reshape(-1)
            root = covariance_root(self.problem, self.solution, dispersion, self.cov_kind)
        return read_only(root)

    @cached_property
    def _stderr(self) -> NDArray:
        return np.sqrt(np.where(self.has_se, variances(self.cov_root), np.nan))

    @property
    def coef(self) -> NDArray:
        """The estimates, `(*batch, p)`."""
        return self.shaped(self.estimates[:, self._shown])

    @property
    def stderr(self) -> NDArray:
        """Their standard errors; NaN for a parameter that is fixed, on a bound or undetermined."""
        return self.shaped(self._stderr[:, self._shown])

    @cached_property
    def cov(self) -> NDArray:
        """Their covariance, `(*batch, p, p)`."""
        root = np.where(self.has_se[:, :, None], self.cov_root, np.nan)[:, self._shown]
        return self.shaped(root @ root.swapaxes(1, 2))

    @property
    def params(self) -> Mapping[str, NDArray]:
        """The estimates by name."""
        return self.by_name(self.estimates)

    @property
    def se(self) -> Mapping[str, NDArray]:
        """The standard errors by name."""
        return self.by_name(self._stderr)

    @property
    def wald_df(self) -> NDArray:
        """(members,): the degrees of freedom of Wald tests; infinite where they use the normal."""
        if isinstance(self.cov_kind, Cluster):
            df = self.cov_kind.count(self.problem.observations.used) - 1
            return np.full(self.problem.n_members, np.where(df > 0, df, np.nan))
        if not (is_estimated := self.problem.estimates_dispersion).any():
            return np.full(self.problem.n_members, np.inf)
        df = self.df_resid.reshape(-1)
        return np.where(is_estimated, np.where(df > 0, df, np.nan), np.inf)

    def quantile(self, level: float) -> NDArray:
        """(members,): how many standard errors a Wald interval reaches on each side."""
        share, df = (1 + read_level(level)) / 2, self.wald_df
        return np.where(np.isinf(df), special().ndtri(share), special().stdtrit(df, share))

    @property
    def wald_pvalues(self) -> NDArray:
        """(members, size): Wald tests against zero, on `wald_df` degrees of freedom."""
        with np.errstate(all="ignore"):
            ratio = np.abs(self.estimates / self._stderr)
        df = self.wald_df[:, None]
        tail = np.where(np.isinf(df), special().ndtr(-ratio), special().stdtr(df, -ratio))
        return 2 * tail

    @property
    def family_params(self) -> dict[str, NDArray]:
        """The family's auxiliary parameters, such as `theta` or `precision`."""
        auxiliary = self.solution.theta[:, : self.problem.n_auxiliary]
        reported = self.problem.family.report_auxiliary(auxiliary)
        return {name: self.shaped(values) for name, values in reported.items()}

    @cached_property
    def status(self) -> NDArray:
        """`"converged"`, `"boundary"`, `"diverged"`, `"unidentified"`, `"max_steps"`, `"failed"`
        or `"no_data"`."""
        return self.shaped(STATUS_NAMES[self.solution.status])

    @property
    def converged(self) -> NDArray:
        """Whether the status is `"converged"` or `"boundary"`."""
        return self.shaped(self.solution.status <= Status.BOUNDARY)

    @property
    def steps(self) -> NDArray:
        """The steps taken from the start that won."""
        return self.shaped(self.solution.steps)

    @property
    def at_bound(self) -> Mapping[str, NDArray]:
        """Which parameters rest on a bound, auxiliary parameters included."""
        return ByName(self.problem.parameters.layout, self.shaped(self.solution.at_bound))

    @property
    def runaway(self) -> Mapping[str, NDArray]:
        """Which parameters have no finite estimate, auxiliary parameters included."""
        return ByName(self.problem.parameters.layout, self.shaped(self.solution.runaway))

    @property
    def penalty_path(self) -> Any:
        """The strengths tried, their held-out deviance and the one chosen.

        A dict by name where the penalty was one; `None` without cross-validation.
        """
        penalty = self.problem.penalty
        return None if penalty is None else penalty.report(self.shaped)

    @cached_property
    def totals(self) -> measures.Totals:
        return measures.over_members(measures.totals, self.problem, self.solution)

    @cached_property
    def null_totals(self) -> measures.Totals:
        return measures.over_members(measures.null_totals, self.problem, self.solution)

    @cached_property
    def misfit(self) -> Misfit:
        n_params = self.totals.nobs - self.df_resid.reshape(-1)
        return measures.over_members(examine_residuals, self.problem, self.solution, n_params)

    @property
    def nobs(self) -> NDArray:
        """The observations used, counting each `freq` times."""
        return self.shaped(self.totals.nobs)

    @property
    def deviance(self) -> NDArray:
        """Against the saturated model; -2 `loglik` in the families that have none."""
        return self.shaped(self.totals.deviance)

    @property
    def null_deviance(self) -> NDArray:
        """The deviance of a constant with the same offset, exposure and weights."""
        return self.shaped(self.null_totals.deviance)

    @cached_property
    def parameter_costs(self) -> NDArray:
        """(members, size): the degrees of freedom that each parameter takes."""
        return read_only(measures.degrees_of_freedom(self.problem, self.solution))

    @cached_property
    def df_resid(self) -> NDArray:
        """`nobs` less the coefficients estimated, or their effective number under a penalty."""
        return self.shaped(
            np.maximum(self.totals.nobs - self.parameter_costs[:, self._shown].sum(1), 0)
        )

    @cached_property
    def overdispersion(self) -> NDArray:
        """Pearson's estimate of the dispersion, whether or not the family fixes it."""
        df = self.df_resid.reshape(-1)
        return self.shaped(self.totals.pearson / np.where(df > 0, df, np.nan))

    @property
    def dispersion(self) -> NDArray:
        """Pearson's estimate; 1 where the family fixes it."""
        if (is_estimated := self.problem.estimates_dispersion).any():
            return self.shaped(np.where(is_estimated, self.overdispersion.reshape(-1), 1.0))
        return self.shaped(np.ones(self.problem.n_members))

    @cached_property
    def loglik(self) -> NDArray:
        """The log-likelihood, as R defines it; NaN in the quasi families."""
        return self.shaped(measures.over_members(measures.loglik, self.problem, self.totals))

    @cached_property
    def log_evidence(self) -> NDArray:
        """The log marginal likelihood under `prior`, by Laplace's approximation at the mode.

        It is NaN without a prior, and where the mode is on a bound or not unique.
        """
        if self.problem.prior is None:
            return self.shaped(np.full(self.problem.n_members, np.nan))
        values = measures.over_members(log_evidence, self.problem, self.solution, self.totals)
        return self.shaped(values)

    @property
    def n_params(self) -> NDArray:
        """The parameters that AIC counts: those estimated, auxiliary ones and any dispersion."""
        return self.shaped(self.parameter_costs.sum(1) + self.problem.family.estimates_dispersion)

    @property
    def aic(self) -> NDArray:
        """Akaike's (1974) criterion, 2 `n_params` - 2 `loglik`."""
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> NDArray:
        """Schwarz's (1978) criterion, log(`nobs`) `n_params` - 2 `loglik`."""
        return np.log(np.maximum(self.nobs, 1)) * self.n_params - 2 * self.loglik

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not self.batch:
            raise TypeError("a single fit has no length")
        return self.batch[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Self:
        """Some members of the batch, by position as in NumPy, or one by a label that is text."""
        chosen = self.positions(index)
        members = np.ravel(chosen)
        labels = None if self.labels is None else tuple(self.labels[m] for m in members)
        return replace(
            self,
            problem=self.problem.take(members),
            solution=take(self.solution, members),
            batch=np.shape(chosen),
            labels=labels,
            axes=self.axes.take(chosen, self.batch),
        )

    def positions(self, index: Any) -> NDArray:
        """The flat positions of the members that `fit[index]` holds. A mask goes by its labels."""
        if isinstance(index, str):
            index = choose("index", index, {str(k): i for i, k in enumerate(self.labels or ())})
            return np.array(index)
        if getattr(index, "dtype", None) == np.dtype(bool):
            index = self.axes.kept().by_member("index", Each(index)).value
        return np.arange(self.problem.n_members).reshape(self.batch)[index]


def require_fit(argument: str, value: object) -> None:
    if not isinstance(value, BaseFit):
        raise ValueError(f"{argument}: expected the result of gj.fit or gj.glm, got {value!r}")
