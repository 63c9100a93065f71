"""Cross-validation."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from .. import measures
from .._types import NDArray
from ..engine import solve
from ..engine.solution import STATUS_NAMES
from ..problem.problem import Problem
from .arguments import Scheduling, read_count, read_labels, read_schedule, read_seed
from .nesting import require_fit
from .record import Record
from .replicates import Stream, expanded, generator, members_per_job

if TYPE_CHECKING:
    from ..result import Fit


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Record):
    """Scores on rows that each refit did not see, `(*batch,)` and summed over the folds.

    Attributes:
        deviance: Infinite where a refit rules out a response; NaN where one failed.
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


class _Folds(NamedTuple):
    problem: Problem
    fold: NDArray  # of each row


def _only(problem: Problem, rows: NDArray) -> Problem:
    where = problem.observations.where
    where = rows[None] if where is None else rows & where
    return replace(problem, observations=replace(problem.observations, where=where))


def _score(folds: _Folds, job: tuple[slice, int]) -> tuple[NDArray, NDArray]:
    part, is_held_out = folds.problem.take(job[0]), folds.fold == job[1]
    train, test = _only(part, ~is_held_out), _only(part, is_held_out)
    solution = solve(train)
    totals = measures.totals(test, solution)
    null = measures.null_totals(train, solution, test.observations)
    loglik = np.nan if part.family.estimates_dispersion else measures.loglik(test, totals)
    scores = np.column_stack(np.broadcast_arrays(totals.deviance, null.deviance, loglik))
    is_ruled_out = np.isnan(totals.deviance) & np.isfinite(solution.theta).all(1)
    scores[is_ruled_out, ::2] = [np.inf, -np.inf]
    return np.where(totals.nobs[:, None] > 0, scores, 0.0), solution.status


def cross_validate(
    fit: "Fit",
    folds: Any = 5,
    *,
    shuffle: bool = False,
    seed: Any = 0,
    **scheduling: Unpack[Scheduling],
) -> CrossValidation:
    """Refit without each fold, searching as the fit did, and score the rows left out.

    Args:
        fit: The model and its data.
        folds: A number of contiguous folds, which suit a time series, or a label for each row.
        shuffle: Deal the rows to the folds at random, as trials sorted by condition need.
        seed: For `shuffle`.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`.
    """
    require_fit("fit", fit)
    schedule, (problem, rows) = read_schedule(fit.schedule, scheduling, seed), expanded(fit.problem)
    used = np.any(problem.observations.used, axis=0)
    if np.ndim(folds):
        fold = read_labels("folds", folds, fit.problem)[rows]
        if fold.max() < 1:
            raise ValueError("folds: expected at least two different labels")
    else:
        count, n = read_count("folds", folds, 2), int(used.sum())
        if count > n:
            raise ValueError(f"folds: {count} is more than the {n} rows in use")
        fold = np.full(len(used), -1)
        fold[used] = np.repeat(np.arange(count), n // count + (np.arange(count) < n % count))
    if shuffle:
        fold[used] = generator(read_seed(seed), Stream.ROWS).permutation(fold[used])

    shape = (problem.n_members, fold.max() + 1)
    scores, status = np.empty((*shape, 3)), np.empty(shape, int)
    parts = schedule.split(shape[0], members_per_job(problem, problem.n_rows), 16)
    jobs = [(members, k) for members in parts for k in range(shape[1])]
    results = schedule.map(_score, _Folds(problem, fold), jobs, "cross_validate")
    for job, result in zip(jobs, results, strict=True):
        scores[job], status[job] = result
    scores[fit.totals.nobs == 0] = np.nan
    with np.errstate(all="ignore"):
        deviance, null, loglik = scores.sum(1).T
        has_scale = problem.family.has_saturated_model or problem.family.is_categorical
        r2 = 1 - deviance / np.where(has_scale & (null > 0), null, np.nan)
    arrays = (deviance, null, r2, loglik, scores[..., 0], STATUS_NAMES[status])
    return CrossValidation(fit.batch, fit.labels, *map(fit.shaped, arrays))
