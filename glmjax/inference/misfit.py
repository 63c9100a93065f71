"""What the residuals say against a fit: dependent rows, a wrong curve, a few wild rows."""

from typing import NamedTuple

import numpy as np

from .._types import Array, NDArray
from ..core.likelihood import Likelihood, Rows
from ..families.exponential import special
from ..fitting import Solution, Status
from ..problem.problem import Problem
from . import measures

LACK_OF_FIT = 1e-3  # a level that leaves one false alarm in a recording of a thousand
_FEWEST_BLOCKS = 10  # fewer give no usable variance
_GROWTH = 4  # each block length is this many times the last
_DEPENDENT = 2.0  # variance ratio; from here standard errors are 30% or more too small
_DEPENDENCE_LEVEL = 1e-4  # strict, as several block lengths are tried on each of many members
_MOST_OF_IT = 0.75  # of the excess of Pearson's statistic, which wild rows must account for
_WILD = 25.0  # a squared Pearson residual of five standard deviations
_WILD_ROWS = 20  # a wild row adds at least one over this to the dispersion
_HANDFUL, _RARE = 5, 1000  # more wild rows than five, and than one in a thousand, are a heavy tail
_EXACT_FIT = 1e-12  # of the responses' variance: a scatter that is only rounding error


class Misfit(NamedTuple):
    """(members,)."""

    dependence: NDArray  # how many times too small a mean's variance is; 1 with no clear evidence
    lack_of_fit: NDArray  # F of the means of repeated x against their scatter; NaN with no repeats
    pvalue: NDArray  # of that
    n_wild: NDArray
    tame: NDArray  # Pearson's statistic without the wild rows


def examine_residuals(problem: Problem, solution: Solution, n_params: NDArray) -> Misfit:
    (raw, errors), count = _residuals(problem, solution), problem.sample.count
    statistic, pvalue = _lack_of_fit(problem, errors, n_params)
    wild = _wild_rows(problem, errors**2 * count, count.sum(1) - n_params)
    dependence = np.ones(len(errors))
    if problem.observations.freq is None:
        series = np.stack([raw, errors])  # a few vast Pearson residuals can hide it
        for member in np.flatnonzero(pvalue < LACK_OF_FIT):
            series[:, member] = _less_means(problem.take(np.array([member])), series[:, member])
        dependence = _dependence(series.reshape(-1, problem.n_rows)).reshape(2, -1).max(0)
    return Misfit(dependence, statistic, pvalue, *wild)


def _raw_and_pearson(
    likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array
) -> tuple[Array, Array]:
    mean = likelihood.mean(rows, eta)
    raw = rows.y - mean.value
    return raw, raw / mean.xp.sqrt(likelihood.family.variance(mean, auxiliary))


def _residuals(problem: Problem, solution: Solution) -> tuple[NDArray, NDArray]:
    """Raw ones and, in a family with a variance function, Pearson's; zero where there is none."""
    values, family = measures.row_values(problem, solution), problem.family
    if family.has_expected_information and not family.is_categorical:
        raw, errors = values.of(_raw_and_pearson)
    else:
        mean = values.mean
        raw = errors = problem.sample.y - (
            mean @ np.arange(mean.shape[2]) if mean.ndim > 2 else mean
        )
    if ((weight := problem.sample.weight) != 1).any():
        raw, errors = raw * weight, errors * np.sqrt(weight)
    has_residuals = (solution.status < Status.MAX_STEPS) & ~problem.is_silent
    is_known = problem.observations.used & has_residuals[:, None]
    # Beside a limit, censored rows and exact ones alike have residuals of one sign.
    is_known &= np.isfinite(errors) & (not family.is_censored)
    return (raw, errors) if is_known.all() else tuple(np.where(is_known, [raw, errors], 0.0))


def _less_means(problem: Problem, series: NDArray) -> NDArray:
    """About the means of repeated x, or a wrong curve would make sorted trials look dependent."""
    assert problem.predictor.pooled is not None
    groups, used = problem.predictor.pooled[0], problem.observations.used
    means = groups.total(series) / np.maximum(groups.total(used.astype(int)), 1)
    sizes = np.diff(groups.starts, append=problem.n_rows)
    return (series - np.repeat(means, sizes, axis=1)[:, np.argsort(groups.order)]) * used


def _dependence(errors: NDArray) -> NDArray:
    """By batch means: the squared sums of blocks of rows, over the sum of the rows' squares.

    For independent rows that is about χ²/df, whatever their variances.
    """
    found, sums, squares = np.ones(len(errors)), errors, errors**2
    while sums.shape[1] >= _GROWTH * _FEWEST_BLOCKS:
        end = sums.shape[1] // _GROWTH * _GROWTH
        sums, squares = (
            np.einsum("mbk->mb", v[:, :end].reshape(len(v), -1, _GROWTH)) for v in (sums, squares)
        )
        total = squares.sum(1)
        ratio, df = np.vecdot(sums, sums) / total, total**2 / np.vecdot(squares, squares)
        is_high = ratio > np.maximum(found, _DEPENDENT)
        is_high &= special().chdtrc(df, ratio * df) < _DEPENDENCE_LEVEL
        found = np.where(is_high, ratio, found)
    return found


def _lack_of_fit(problem: Problem, errors: NDArray, n_params: NDArray) -> NDArray:
    """(2, members): the F test of lack of fit against pure error (Draper and Smith 1998).

    It compares Pearson's residuals between and within the groups of rows with equal x.
    """
    predictor, family = problem.predictor, problem.family
    if not (predictor.is_linear or predictor.is_shared):
        each = np.arange(problem.n_members)[:, None]
        return np.hstack([_lack_of_fit(problem.take(m), errors[m], n_params[m]) for m in each])
    if predictor.pooled is None or not family.has_expected_information or family.is_categorical:
        return np.full((2, problem.n_members), np.nan)
    total, count = predictor.pooled[0].total, problem.sample.count
    weight = problem.rows.weight  # a shift of a group's mean moves each residual by its root
    size = total(weight)
    between = total(errors * np.sqrt(weight * count)) ** 2 / np.where(size > 0, size, np.inf)
    between, n_groups = between.sum(1), (size > 0).sum(1)
    df, df_within = n_groups - n_params, count.sum(1) - n_groups
    within = (np.vecdot(errors**2, count) - between) / df_within
    if not family.estimates_dispersion:
        within = np.maximum(within, 1.0)
    else:  # an exact fit leaves only rounding error to compare
        within = np.where(within > _EXACT_FIT * problem.dispersion_guess, within, np.nan)
    statistic = np.where((df > 0) & (df_within > 0), between / df / within, np.nan)
    return np.stack([statistic, special().fdtrc(df, df_within, statistic)])


def _wild_rows(problem: Problem, squares: NDArray, df: NDArray) -> tuple[NDArray, NDArray]:
    """How many rows, if a handful make the overdispersion; and the sum of the others' squares.

    Each is far out, and adds 0.05 to the dispersion. A rare event in a long recording adds less.
    """
    n_rows, total = problem.observations.used.sum(1), squares.sum(1)
    is_wild = squares > np.maximum(_WILD, n_rows / _WILD_ROWS)[:, None]
    count, wild = is_wild.sum(1), squares.sum(1, where=is_wild)
    is_cause = (count <= np.maximum(_HANDFUL, n_rows / _RARE)) & (wild > _MOST_OF_IT * (total - df))
    return count * is_cause, np.where(is_cause, squares.sum(1, where=~is_wild), total)
