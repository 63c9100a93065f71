"""The covariance of the estimates: expected, observed, sandwich, clustered and HAC.

Each is built as a root R, with R Rᵀ the covariance, so that the variance of a combination of
parameters suffers no cancellation where columns are uncentred or estimates have run away.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import measures
from .._types import NDArray
from ..engine import Solution, Status
from ..engine.conditioning import condition
from ..engine.dispatch import chunks
from ..engine.fields import as_quadratic
from ..engine.forms import linear_form
from ..engine.information import (
    ILL_CONDITIONED,
    inflation,
    inverse_root,
    scaled_eigen,
    square_root,
    variances,
)
from ..engine.records import take
from ..engine.solver import Solver
from ..engine.terms import Noise
from ..engine.verdict import estimated, information
from ..families.shaped import NegativeBinomial
from ..problem.design import Design
from ..problem.labels import read_groups
from ..problem.problem import Problem
from .arguments import read_count
from .limits import within_bounds
from .replicates import occurrences, pooled
from .slopes import channel_slopes, row_scores, row_terms

if TYPE_CHECKING:
    from ..result import Fit

UNSEEN = 1e-6  # a share of a variance that is more than rounding
_SINGULAR = 1e-10  # of the largest eigenvalue


@dataclass(frozen=True, eq=False)
class Cluster:
    """`cov=Cluster(groups)`: errors that allow any dependence within a group, such as a trial.

    Args:
        groups: A label for each row. The estimate is HC0 times G/(G - 1), for G groups,
            and tests and intervals use t on G - 1.
    """

    groups: Any

    def count(self, used: NDArray) -> NDArray:
        """The groups in which each member has data."""
        return (group_totals(used.astype(int), self.groups) > 0).sum(-1)

    def sums(self, scores: NDArray, count: NDArray) -> NDArray:
        """Independent totals of (members, k, rows) scores, on the last axis."""
        n_groups = self.count(count > 0)[:, None, None]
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
        groups = read_groups("cov: the groups of Cluster", cov.groups, problem.observations.used)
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


def covariance_root(fit: "Fit") -> NDArray:
    """(members, size, size) over all parameters, as if no bound held."""
    work, dispersion = partial(cov_root, kind=fit.cov_kind), fit.dispersion.reshape(-1)
    if _is_expected(fit.problem, fit.cov_kind):
        return work(fit.problem, fit.solution, dispersion)
    return measures.over_members(work, fit.problem, fit.solution, dispersion, is_wide=True)


def is_robust(kind: Any) -> bool:
    """Whether the covariance comes from the scatter of the scores, and not from the family."""
    return kind not in ("expected", "observed")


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
        return measures.unit_root(problem, solution) * np.sqrt(dispersion)[:, None, None]
    if kind == "observed":
        is_conditional = isinstance(problem.family, NegativeBinomial)  # on theta, as in R
        root = information_root(problem, solution, True, is_conditional)
        return root * np.sqrt(dispersion)[:, None, None]
    bread = measures.unit_root(problem, solution)
    variance = meat(problem, solution, bread, kind)
    root = bread @ square_root(variance)
    if (unseen := within_one_cluster(problem, solution, bread, variance, kind)).any():
        root[np.vecdot(bread @ unseen, bread) > UNSEEN * variances(bread)] = np.nan
    return root


def meat(problem: Problem, solution: Solution, root: NDArray, kind: Any) -> NDArray:
    """The variance of the score, in the coordinates in which `root` makes the information I."""
    scores, count = root.swapaxes(1, 2) @ row_scores(problem, solution), problem.sample.count
    sums = scores * np.sqrt(count)[:, None] if kind == "sandwich" else kind.sums(scores, count)
    return sums @ sums.swapaxes(1, 2)


def within_one_cluster(
    problem: Problem, solution: Solution, root: NDArray, variance: NDArray, kind: Any
) -> NDArray:
    """The projection on directions that a single cluster determines, such as its own intercept.

    The fit zeroes that cluster's score there, so the scatter of scores says nothing about them.
    """
    unseen = np.zeros(variance.shape)
    if not isinstance(kind, Cluster):
        return unseen
    values = np.linalg.eigvalsh(np.nan_to_num(variance, posinf=0.0, neginf=0.0))
    rank = (
        values
        > _SINGULAR * np.maximum(values[:, -1:], problem.dispersion_guess[:, None] * _SINGULAR)
    ).sum(1)
    is_short = (rank < (variances(root) > 0).sum(1)) & (solution.status < Status.FAILED)
    for member in np.flatnonzero(is_short)[:, None]:
        part, own = problem.take(member), take(solution, member)
        slopes = (root[member].swapaxes(1, 2)[:, None] @ channel_slopes(part, own.theta))[0]
        weights = row_terms(part, own).information[0] * part.sample.count[0, :, None, None]
        weighted = np.einsum("ncd,dpn->cpn", weights, slopes)
        leverages = group_totals((slopes * weighted).sum((0, 1)), kind.groups)
        for group in np.unique(kind.groups)[leverages > 1 - UNSEEN]:
            rows = kind.groups == group
            shares, directions = np.linalg.eigh(
                (slopes[..., rows] @ weighted[..., rows].swapaxes(1, 2)).sum(0)
            )
            alone = directions[:, shares > 1 - UNSEEN]
            unseen[member] += alone @ alone.T
    return unseen


def as_fitted(problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
    """A place field as the GLM that was fitted, whose coefficients stay finite where its own
    parameters run away."""
    if solution.working is None:
        return problem, solution
    problem, unknown = replace(as_quadratic(problem), search=None), np.ones_like(solution.dropped)
    solution = solution._replace(theta=solution.working, working=None, undetermined=unknown)
    return problem, solution._replace(root=information_root(problem, solution))


def information_root(
    problem: Problem, solution: Solution, is_observed: bool = False, holds_shapes: bool = False
) -> NDArray:
    """The root of the inverse information, worked out afresh; NaN where it is indefinite."""
    size = problem.parameters.size
    roots = np.full((problem.n_members, size, size), np.nan)
    solution = solution._replace(theta=within_bounds(problem.parameters, solution.theta))
    work = partial(_inverted, is_observed=is_observed, holds_shapes=holds_shapes)
    for chunk in chunks(problem):
        members = np.arange(problem.n_members)[chunk]
        if not len(members := members[solution.status[chunk] < Status.FAILED]):
            continue
        part = problem.take(members)
        part = pooled(part) if problem.is_worth_pooling else part
        roots[members], is_ill = work(part, take(solution, members))
        if (form := linear_form(part)) is not None and not form.keeps_coefficients:
            part = form.problem
        for i in np.flatnonzero(is_ill & isinstance(part.predictor, Design)):
            conditioned, transform, *_ = condition(part.take(np.array([i])))
            own = take(solution, members[[i]])
            own = own._replace(theta=np.linalg.solve(transform, own.theta.T).T)
            roots[members[i]] = transform @ work(conditioned, own)[0][0]
    return roots


def _inverted(
    problem: Problem, solution: Solution, is_observed: bool, holds_shapes: bool
) -> tuple[NDArray, NDArray]:
    """The roots, and which of them have lost half their digits."""
    members = np.arange(problem.n_members)
    run = Solver(problem, exact_hessian=is_observed).evaluate(members, solution.theta)
    free = estimated(problem, members, run) & ~solution.dropped
    free[:, : problem.parameters.n_hidden * holds_shapes] = False
    matrices = run.hessian if is_observed else information(problem, run)
    root, is_known = inverse_root(matrices, free), free & ~solution.undetermined
    is_ill = np.any(is_known & (inflation(variances(root), matrices) > ILL_CONDITIONED), axis=1)
    root[scaled_eigen(matrices * is_known[:, None] * is_known[:, :, None])[1][:, 0] < -1e-8] = (
        np.nan
    )
    return root, is_ill
