"""The covariance of the estimates: expected, observed, sandwich, clustered and HAC.

Each is built as a root R, with R Rᵀ the covariance, so that the variance of a combination of
parameters suffers no cancellation where some of them have run away.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import measures
from .._types import NDArray
from ..engine import Solution, Status
from ..engine.dispatch import chunks
from ..engine.information import diagonal, inverse_root
from ..engine.records import take
from ..engine.solver import Solver
from ..engine.terms import Noise
from ..engine.verdict import estimated, information
from ..families.shaped import NegativeBinomial
from ..problem.design import Design
from ..problem.problem import Problem
from .arguments import read_count, read_labels
from .limits import within_bounds
from .replicates import occurrences, pooled
from .slopes import row_scores

if TYPE_CHECKING:
    from ..result import Fit


@dataclass(frozen=True, eq=False)
class Cluster:
    """`cov=Cluster(groups)`: errors that allow any dependence within a group, such as a trial.

    Args:
        groups: A label for each row. The estimate is HC0 times G/(G - 1), for G groups.
    """

    groups: Any

    def sums(self, scores: NDArray, count: NDArray) -> NDArray:
        """Independent totals of (members, k, rows) scores, on the last axis."""
        n_groups = (group_totals(count, self.groups) > 0).sum(-1)[:, None, None]
        factor = np.sqrt(n_groups / np.where(n_groups > 1, n_groups - 1, np.nan))
        return group_totals(scores * count[:, None], self.groups) * factor


@dataclass(frozen=True)
class HAC:
    """`cov=HAC(lags)`: Newey and West's errors for a time series.

    Args:
        lags: The last lag that counts. The weight at lag l is 1 - l/(lags + 1).
    """

    lags: int

    def sums(self, scores: NDArray, count: NDArray) -> NDArray:
        """Bartlett's weights are what the products of sums over a sliding window come to."""
        if (count != 1).any():  # as in the expanded table, with absent rows closed up
            rows, is_present = occurrences(count)
            order = np.argsort(~is_present, axis=1, kind="stable")[:, None]
            scores = np.take_along_axis(scores[:, :, rows] * is_present[:, None], order, 2)
        totals = np.cumsum(np.pad(scores, [(0, 0), (0, 0), (self.lags + 1, self.lags)]), axis=2)
        return (totals[..., self.lags + 1 :] - totals[..., : -self.lags - 1]) / np.sqrt(
            self.lags + 1
        )


def group_totals(values: NDArray, groups: NDArray) -> NDArray:
    """Sums over the rows of each group, on the last axis."""
    order = np.argsort(groups, kind="stable")
    starts = np.unique(groups[order], return_index=True)[1]
    return np.add.reduceat(values[..., order], starts, axis=-1)


def read_cov(cov: Any, problem: Problem) -> Any:
    """The user's `cov=`, checked."""
    if isinstance(cov, Cluster):
        groups = read_labels("cov: the groups of Cluster", cov.groups, problem)
        if groups.max() == 0:
            raise ValueError("cov: Cluster needs at least two groups")
        return Cluster(groups)
    if isinstance(cov, HAC):
        lags = read_count("cov: the lags of HAC", cov.lags, 0)
        if problem.observations.freq is not None:
            occurrences(problem.sample.count)
        return HAC(lags)
    if not isinstance(cov, str) or cov not in ("expected", "observed", "sandwich"):
        raise ValueError(
            "cov: expected 'expected', 'observed', 'sandwich', gj.Cluster(groups) or "
            f"gj.HAC(lags), got {cov!r}"
        )
    return cov


def covariance(fit: "Fit") -> NDArray:
    """(members, size, size) over all parameters, as if no bound held."""
    problem = fit.problem
    if _is_expected(problem, fit.cov_kind):
        cov = measures.unit_cov(problem, fit.solution)
        is_scaled = problem.family.estimates_dispersion
        return cov * fit.dispersion.reshape(-1, 1, 1) if is_scaled else cov
    work, dispersion = partial(cov_root, kind=fit.cov_kind), fit.dispersion.reshape(-1)
    root = measures.over_members(work, problem, fit.solution, dispersion, is_wide=True)
    return root @ root.swapaxes(1, 2)


def _is_expected(problem: Problem, kind: Any) -> bool:
    if kind != "observed":
        return kind == "expected"
    is_linear = isinstance(problem.predictor, Design) and not problem.firth
    is_canonical = Noise(problem.family, problem.link).is_canonical
    has_exposure = problem.observations.exposure is not None
    keeps_form = not has_exposure or problem.family.exposure_power is not None
    return is_linear and is_canonical and keeps_form


def cov_root(problem: Problem, solution: Solution, dispersion: NDArray, kind: Any) -> NDArray:
    if _is_expected(problem, kind):
        return expected_root(problem, solution) * np.sqrt(dispersion)[:, None, None]
    if kind == "observed":
        is_conditional = isinstance(problem.family, NegativeBinomial)  # on theta, as in R
        root = information_root(problem, solution, True, is_conditional)
        return root * np.sqrt(dispersion)[:, None, None]
    bread, count = expected_root(problem, solution), problem.sample.count
    scores = bread.swapaxes(1, 2) @ row_scores(problem, solution)
    sums = scores * np.sqrt(count)[:, None] if kind == "sandwich" else kind.sums(scores, count)
    return bread @ _root(sums @ sums.swapaxes(1, 2))


def expected_root(problem: Problem, solution: Solution) -> NDArray:
    """The root of the inverse information at unit dispersion."""
    root = _root(measures.unit_cov(problem, solution))
    # The inverse of a singular matrix has lost the digits of the directions that are known.
    if len(loose := np.flatnonzero((solution.undetermined & ~solution.dropped).any(1))):
        root[loose] = information_root(problem.take(loose), take(solution, loose))
    return root


def information_root(
    problem: Problem, solution: Solution, is_observed: bool = False, holds_shapes: bool = False
) -> NDArray:
    """The root of the inverse information, worked out afresh; NaN where it is indefinite."""
    size = problem.parameters.size
    roots = np.full((problem.n_members, size, size), np.nan)
    theta = within_bounds(problem.parameters, solution.theta)
    for chunk in chunks(problem):
        members = np.arange(problem.n_members)[chunk]
        if not len(members := members[solution.status[chunk] < Status.FAILED]):
            continue
        part, numbers = problem.take(members), np.arange(len(members))
        part = pooled(part) if problem.is_worth_pooling else part
        run = Solver(part, exact_hessian=is_observed).evaluate(numbers, theta[members])
        free = estimated(part, numbers, run) & ~solution.dropped[members]
        free[:, : part.parameters.n_hidden * holds_shapes] = False
        matrices = run.hessian if is_observed else information(part, run)
        root = inverse_root(matrices, free)
        is_known = free & ~solution.undetermined[members]
        root[_eigen(matrices * is_known[:, None] * is_known[:, :, None])[1][:, 0] < -1e-8] = np.nan
        roots[members] = root
    return roots


def _eigen(matrices: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each parameter's scale, and the eigenvalues and vectors of matrices on that scale."""
    scale = np.sqrt(np.abs(diagonal(matrices)))
    unit = matrices / scale[:, :, None] / scale[:, None, :]
    return scale, *np.linalg.eigh(np.nan_to_num(unit, posinf=0.0, neginf=0.0))


def _root(matrices: NDArray) -> NDArray:
    scale, values, vectors = _eigen(matrices)
    return scale[:, :, None] * vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
