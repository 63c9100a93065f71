"""The kinds of `cov`, and the variance of the score that the robust ones estimate.

The sandwich estimator is A⁻¹ B A⁻¹, with A the information and B, the meat, the sum of the outer
products of independent scores (Huber 1967; White 1980).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._types import NDArray
from ..fitting import Solution, Status
from ..fitting.information import variances
from ..fitting.records import take
from ..problem.labels import read_groups
from ..problem.pooling import Groups
from ..problem.problem import Problem
from .arguments import read_count
from .replicates import occurrences
from .scores import row_scores, row_terms, whitened_jacobian

UNSEEN = 1e-6  # a share of a variance that is more than rounding
_SINGULAR = 1e-10  # of the largest eigenvalue; a smaller one is rounding error


@dataclass(frozen=True, eq=False)
class Cluster:
    """`cov=Cluster(groups)`: errors that allow any dependence within a group, such as a trial.

    They are Liang and Zeger's (1986), from the total score of each group.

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
    """`cov=HAC(lags)`: Newey and West's (1987) errors for a time series.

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
        window = self.lags + 1
        totals = np.cumsum(np.pad(scores, [(0, 0), (0, 0), (window, self.lags)]), axis=2)
        return (totals[..., window:] - totals[..., :-window]) / np.sqrt(window)


type CovKind = str | Cluster | HAC  # the text is "expected", "observed" or "sandwich"


def group_totals(values: NDArray, groups: NDArray) -> NDArray:
    """Sums over the rows of each group, on the last axis."""
    order = np.argsort(groups, kind="stable")
    starts = np.unique(groups[order], return_index=True)[1]
    totals = Groups(order, starts).total(values.reshape(-1, len(groups)))
    return totals.reshape(*values.shape[:-1], len(starts))


def read_cov(cov: object, problem: Problem) -> CovKind:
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


def is_robust(kind: CovKind) -> bool:
    """Whether the covariance comes from the scatter of the scores, and not from the family."""
    return kind not in ("expected", "observed")


def meat(problem: Problem, solution: Solution, root: NDArray, kind: CovKind) -> NDArray:
    """The variance of the score, in the coordinates in which `root` makes the information I."""
    scores, count = root.swapaxes(1, 2) @ row_scores(problem, solution), problem.sample.count
    sums = scores * np.sqrt(count)[:, None] if isinstance(kind, str) else kind.sums(scores, count)
    return sums @ sums.swapaxes(1, 2)


def within_one_cluster(
    problem: Problem, solution: Solution, root: NDArray, variance: NDArray, kind: CovKind
) -> NDArray:
    """The projection on directions that a single cluster determines, such as its own intercept.

    The fit zeroes that cluster's score there, so the scatter of scores says nothing about them.
    Under the other kinds each row is a cluster.
    """
    unseen = np.zeros(variance.shape)
    groups = kind.groups if isinstance(kind, Cluster) else np.arange(problem.n_rows)
    values = np.linalg.eigvalsh(np.nan_to_num(variance, posinf=0.0, neginf=0.0))
    largest = np.maximum(values[:, -1:], problem.dispersion_guess[:, None] * _SINGULAR)
    rank = (values > _SINGULAR * largest).sum(1)
    is_short = (rank < (variances(root) > 0).sum(1)) & (solution.status < Status.FAILED)
    for member in np.flatnonzero(is_short)[:, None]:
        part, own = problem.take(member), take(solution, member)
        jacobian = whitened_jacobian(part, own.theta, root[member])[0]
        weights = row_terms(part, own).information[0] * part.sample.count[0, :, None, None]
        weighted = np.einsum("ncd,dpn->cpn", weights, jacobian)
        leverages = group_totals((jacobian * weighted).sum((0, 1)), groups)
        for group in np.unique(groups)[leverages > 1 - UNSEEN]:
            rows = groups == group
            shares, directions = np.linalg.eigh(
                (jacobian[..., rows] @ weighted[..., rows].swapaxes(1, 2)).sum(0)
            )
            alone = directions[:, shares > 1 - UNSEEN]
            unseen[member] += alone @ alone.T
    return unseen
