"""K-fold cross-validation (Stone 1974), scored by the deviance of the rows left out."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from .._types import NDArray
from ..fitting import solve
from ..fitting.solution import STATUS_NAMES
from ..problem.folds import Folds, read_folds, train_and_test
from ..problem.problem import Problem
from . import measures
from .arguments import Scheduling, Seed, read_schedule, read_seed
from .base import BaseFit, require_fit
from .estimable import undetermined_rows
from .record import Record
from .replicates import Stream, expanded, generator, members_per_job

_FEWEST_MEMBERS = 4  # in a job, so that refits still run as a batch


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Record):
    """Scores on rows that each refit did not see, `(*batch,)` and summed over the folds.

    Attributes:
        deviance: Infinite where a refit rules out a response; NaN where one failed, or saw
            nothing of a level that it had to predict.
        null_deviance: That of the null model, refitted likewise.
        r2: One less their ratio.
        loglik: The one to compare families by. NaN where the dispersion is estimated.
        fold_deviance: `(*batch, folds)`.
        status: Each refit's, `(*batch, folds)`.
    """

    deviance: NDArray
    null_deviance: NDArray
    r2: NDArray
    loglik: NDArray
    fold_deviance: NDArray
    status: NDArray


def _score(shared: tuple[Problem, Folds], members: slice) -> tuple[NDArray, NDArray]:
    """(members, folds, 3) scores, and the statuses."""
    part = shared[0].take(members)
    folds = [_score_fold(*train_and_test(part, k)) for k in shared[1].held_out(part).swapaxes(0, 1)]
    scores, status = (np.stack(arrays, axis=1) for arrays in zip(*folds, strict=True))
    return scores, status


def _score_fold(train: Problem, test: Problem) -> tuple[NDArray, NDArray]:
    solution = solve(train)
    totals = measures.totals(test, solution)
    null = measures.null_totals(train, solution, test.observations)
    loglik = np.nan if test.family.estimates_dispersion else measures.loglik(test, totals)
    scores = np.column_stack(np.broadcast_arrays(totals.deviance, null.deviance, loglik))
    is_ruled_out = np.isnan(totals.deviance) & np.isfinite(solution.theta).all(1)
    scores[is_ruled_out, ::2] = [np.inf, -np.inf]
    if (is_open := undetermined_rows(train, solution, test.predictor)) is not None:
        scores[(is_open & test.observations.used).any(1), ::2] = np.nan
    return np.where(totals.nobs[:, None] > 0, scores, 0.0), solution.status


def _shuffled(problem: Problem, folds: Folds, rng: np.random.Generator) -> tuple[Problem, Folds]:
    table, rows = expanded(problem)
    if folds.labels is None:
        clusters = None if folds.clusters is None else folds.clusters[rows]
        return table, replace(folds, clusters=clusters, order=rng.permutation(len(rows)))
    labels = folds.labels[rows]
    labels[labels >= 0] = rng.permutation(labels[labels >= 0])
    return table, replace(folds, labels=labels)


def cross_validate(
    fit: BaseFit,
    folds: Any = 5,
    *,
    shuffle: bool = False,
    seed: Seed = 0,
    **scheduling: Unpack[Scheduling],
) -> CrossValidation:
    """Refit without each fold, searching as the fit did, and score the rows left out.

    Args:
        fit: The model and its data.
        folds: A label for each row, or a number of folds. Those are contiguous, within each
            condition where `x` takes few values, and keep the groups of a `Cluster` whole.
        shuffle: Deal the rows to the folds at random.
        seed: For `shuffle`.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`.
    """
    require_fit("fit", fit)
    schedule, problem = read_schedule(fit.schedule, scheduling, seed), fit.problem
    plan = read_folds("folds", fit.axes.kept().by_row("folds", folds), problem, fit.cov_kind)
    if shuffle:
        problem, plan = _shuffled(problem, plan, generator(read_seed(seed), Stream.ROWS))
    jobs = schedule.split(
        problem.n_members, members_per_job(problem, problem.n_rows), _FEWEST_MEMBERS
    )
    parts = schedule.map(_score, (problem, plan), jobs, "cross_validate")
    scores, status = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    scores[fit.totals.nobs == 0] = np.nan
    with np.errstate(all="ignore"):
        deviance, null, loglik = scores.sum(1).T
        has_scale = problem.family.has_saturated_model or problem.family.is_categorical
        r2 = 1 - deviance / np.where(has_scale & (null > 0), null, np.nan)
    arrays = (deviance, null, r2, loglik, scores[..., 0], STATUS_NAMES[status])
    return CrossValidation(fit.batch, fit.labels, *map(fit.shaped, arrays))
