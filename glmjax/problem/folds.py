"""The folds of a cross-validation. They depend on a member's own rows alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import NDArray
from .arrays import pick
from .labels import read_groups
from .problem import Problem

_MOST_CONDITIONS = 100  # with more, x is a signal, whose neighbouring rows must stay together
_GLANCE = 1000  # rows that show whether a column has many values
_ROUNDING = 1e-9  # of a frequency: what may be left of a row that is held out whole


@dataclass(frozen=True, eq=False)
class Folds:
    count: int
    labels: NDArray | None = None  # each row's fold, where the user gave them
    clusters: NDArray | None = None  # of each row; each stays whole
    order: NDArray | None = None  # of the rows, where they are shuffled
    is_series: bool = False  # its folds are unbroken runs, whatever x is

    def held_out(self, problem: Problem) -> NDArray:
        """(members or 1, folds, rows): how often each row occurs in each fold."""
        observations = problem.observations
        freq = observations.used if observations.freq is None else problem.sample.count
        if self.labels is not None:
            return freq[:, None] * (self.labels == np.arange(self.count)[:, None])
        n_own = len(freq) if problem.predictor.is_shared else problem.n_members
        members = np.arange(n_own)[:, None]
        return np.stack([self._of_member(problem, m, pick(freq, m)[0]) for m in members])

    def _of_member(self, problem: Problem, member: NDArray, freq: NDArray) -> NDArray:
        rows = np.flatnonzero(freq) if self.order is None else self.order[freq[self.order] > 0]
        held = np.zeros((self.count, len(freq)), freq.dtype)
        if self.clusters is not None:
            fold = _by_appearance(self.clusters[rows]) % self.count
            held[fold, rows] = freq[rows]
        elif len(rows):
            condition = np.zeros(len(rows), int)
            if not self.is_series:
                condition[:] = _conditions(problem, member, freq)[rows]
            held[:, rows] = _stratified(_by_appearance(condition), freq[rows], self.count)
        return held


def read_folds(argument: str, folds: Any, problem: Problem, cov: Any = None) -> Folds:
    """From a number of folds or a label for each row, and the fit's `cov`."""
    used = problem.observations.used
    if np.ndim(folds):
        labels = read_groups(argument, folds, used)
        if labels.max() < 1:
            raise ValueError(f"{argument}: expected at least two different labels")
        return Folds(labels.max() + 1, labels)
    clusters = getattr(cov, "groups", None)
    most = problem.sample.count.sum(1).max() if clusters is None else clusters.max() + 1
    if isinstance(folds, bool | str) or folds is None or folds != int(folds) or folds < 2:
        raise ValueError(f"{argument}: expected a whole number of at least 2, or each row's fold")
    if folds > most and clusters is None:
        raise ValueError(f"{argument}: {folds} is more than the {most:g} rows in use")
    return Folds(int(min(folds, most)), clusters=clusters, is_series=hasattr(cov, "lags"))


def train_and_test(problem: Problem, held_out: NDArray) -> tuple[Problem, Problem]:
    """Without, and with only, the (members or 1, rows) occurrences that are `held_out`."""
    observations, rows = problem.observations, problem.observations.used
    if observations.freq is None:
        parts = ({"where": rows & ~held_out}, {"where": held_out})
    else:
        rest = problem.sample.count - held_out
        parts = ({"freq": np.where(rest > _ROUNDING * held_out, rest, 0.0)}, {"freq": held_out})
    train, test = (replace(problem, observations=replace(observations, **part)) for part in parts)
    return train, test


def _by_appearance(labels: NDArray) -> NDArray:
    """Numbered in the order in which they first occur."""
    first, numbers = np.unique(labels, return_index=True, return_inverse=True)[1:]
    return np.argsort(np.argsort(first))[numbers]


def _conditions(problem: Problem, member: NDArray, freq: NDArray) -> NDArray:
    """Each row's value of x, if x has few; or else of the columns by which the rows are sorted."""
    table, rows = problem.predictor.take(member).table, np.flatnonzero(freq)
    most = min(_MOST_CONDITIONS, freq.sum() / 2)
    glance = np.sort(table[rows[:_GLANCE]], axis=0)
    few = table[:, np.count_nonzero(np.diff(glance, axis=0), axis=0) < most][rows]
    n_values = 1 + np.count_nonzero(np.diff(np.sort(few, axis=0), axis=0), axis=0)
    n_runs = 1 + np.count_nonzero(np.diff(few, axis=0), axis=0)
    # A sorted angle's cosine meets each value twice, and a level's indicator has three runs.
    is_sorted = (n_values <= most) & (n_runs <= 2 * n_values)
    is_discrete = few.shape[1] == table.shape[1] and (n_values <= most).all()
    conditions = np.zeros(len(freq), int)
    for columns in [few] * bool(is_discrete) + [few[:, is_sorted]]:
        numbers = np.zeros(len(rows), int)
        for column in columns.T:
            levels, codes = np.unique(column, return_inverse=True)
            numbers = np.unique(numbers * len(levels) + codes, return_inverse=True)[1]
            if numbers.max() >= most:
                break
        else:
            conditions[rows] = numbers
            break
    return conditions


def _stratified(condition: NDArray, freq: NDArray, n_folds: int) -> NDArray:
    """(folds, rows), as scikit-learn's StratifiedKFold cuts the table that `freq` stands for.

    Dealing the sorted table round the folds gives each fold's share of each condition, and a
    condition's rows are then cut into runs of those sizes.
    """
    order, freq = np.argsort(condition, kind="stable"), freq.astype(float)
    ends = np.empty(len(freq))
    ends[order] = np.cumsum(freq[order])
    bounds = np.append(0, np.cumsum(np.bincount(condition, freq)))
    laps, rest = np.divmod(bounds, n_folds)
    folds = np.arange(n_folds + 1)[:, None]
    cuts = (bounds[:-1] + np.diff(laps * folds + np.minimum(rest, folds)))[:, condition]
    return np.maximum(np.minimum(ends, cuts[1:]) - np.maximum(ends - freq, cuts[:-1]), 0)
