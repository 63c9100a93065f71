"""A second start, from a pilot fit, where the search's sums of squares are a poor guide.

They know nothing of a prior, and they follow the very outliers that a heavy tail discounts.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..core.loop import Exit
from ..families.location_scale import StudentT, quantile, spread
from ..problem.pooling import nearby_rows
from ..problem.prior import log_densities
from ..problem.problem import Problem
from .diagnosis import Evidence
from .records import improved
from .solver import Solver
from .starts import filled, initial_auxiliary

type Fitter = Callable[[Problem], Evidence]

_BETTER = 1e-6  # in log density: a smaller gain is the same optimum, or its mirror image
_FEWEST_IN_CELL, _MOST_CELLS = 5, 1024  # a median of five rows withstands two outliers
_WILD = 4.5  # median absolute deviations, which are three of a normal's standard deviations
_N_GUESSES, _DECADES = 4096, 4  # at a point that the prior allows, of sizes within 10 ** ±4
_FAR = 1e9  # a move that no prior on that entry is indifferent to
_STEPS_TO_MODE = 50  # the mode may lie on an edge of the support, and near is enough


def with_pilots(fit: Fitter, problem: Problem) -> Evidence:
    """`fit(problem)`, or where it is better, the fit that follows a pilot."""
    evidence = fit(problem)
    has_tails = isinstance(problem.family, StudentT)
    pilots = [_without_outliers] * has_tails + [_at_prior_mode] * (problem.prior is not None)
    if problem.search is False:
        return evidence
    for pilot in pilots:
        if not len(members := np.flatnonzero(_is_searched(problem, evidence))):
            break
        part = problem.take(members)
        start = fit(pilot(part)).theta.copy()
        start[:, 1 : problem.n_auxiliary * has_tails] = np.nan  # the pilot's df saw no outlier
        found = fit(replace(part, warm_start=start, search=False))
        loss = np.where(evidence.exit == Exit.INVALID, np.inf, evidence.loss)[members]
        is_better = (found.exit != Exit.INVALID) & (found.loss < loss - _BETTER)
        evidence = improved(evidence, members, found, is_better)
    return evidence


def _is_searched(problem: Problem, evidence: Evidence) -> NDArray:
    """The members that have failed, or that had no start to go by."""
    has_failed = evidence.exit == Exit.INVALID
    if problem.predictor.is_linear or problem.warm_start is not None:
        return has_failed
    is_open = np.isnan(problem.parameters.start[:, problem.n_auxiliary :]).any(1)
    return has_failed | is_open | bool(problem.search)


def _without_outliers(problem: Problem) -> Problem:
    """With each response clipped to near the median of its neighbours in x (Hampel 1974)."""
    observations, predictor = problem.observations, problem.predictor
    y = np.where(observations.used, observations.y, np.nan)
    n_cells = min(1 << max((problem.n_rows // _FEWEST_IN_CELL).bit_length() - 1, 0), _MOST_CELLS)
    centre, members = np.empty(y.shape), np.arange(len(y))
    for alike in members[None] if predictor.is_shared else members[:, None]:
        cells = nearby_rows(np.nan_to_num(predictor.take(alike[:1]).table), n_cells)
        for rows in np.split(cells.order, cells.starts[1:]):
            centre[np.ix_(alike, rows)] = quantile(y[np.ix_(alike, rows)], 0.5)
    reach = _WILD * np.nan_to_num(spread(y - centre, 0.5))
    y = np.where(observations.used, np.clip(y, centre - reach, centre + reach), observations.y)
    return replace(problem, observations=replace(observations, y=y))


def _at_prior_mode(problem: Problem) -> Problem:
    """With the entries that the prior reads held at its mode."""
    assert problem.prior is not None
    parameters, first = problem.parameters, problem.parameters.take(np.zeros(1, int))
    rng, shape = np.random.default_rng(0), (_N_GUESSES, parameters.size)
    sizes = 10 ** rng.uniform(-_DECADES, _DECADES, shape)
    sizes[::4] = sizes[::4, :1]  # alike, or many entries would never all be inside at once
    signs = np.where(rng.random(shape) < rng.choice([0, 0, 0.5], (_N_GUESSES, 1)), -1, 1)
    guesses = first.clipped(np.where(first.is_fixed, first.start, signs * sizes))
    densities = np.nan_to_num(log_densities(problem.prior, guesses), nan=-np.inf, neginf=-np.inf)
    best = guesses[densities.argmax()]
    moves = _FAR * np.vstack([np.eye(len(best)), -np.eye(len(best)), np.zeros(len(best))])
    moved = log_densities(problem.prior, best + moves)
    is_read = (moved[:-1] != moved[-1]).reshape(2, -1).any(0)

    start = np.tile(best, (problem.n_members, 1))
    start[:, : problem.n_auxiliary] = initial_auxiliary(problem)
    alone = replace(
        problem,
        family=replace(problem.family, estimates_dispersion=False),
        observations=replace(problem.observations, where=np.zeros((1, problem.n_rows), bool)),
    )
    mode = Solver(alone).run(np.arange(len(start)), start, max_steps=_STEPS_TO_MODE).theta
    held = parameters.holding(is_read & ~parameters.is_fixed, filled(mode, start))
    return replace(problem, parameters=held, warm_start=None)
