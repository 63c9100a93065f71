"""Whether one model lies within another, and whether it lies in a regular place there."""

from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..families import Ordinal
from ..fitting import Solution, Status, solve
from ..fitting.information import diagonal
from ..fitting.records import take
from ..fitting.reparameterisation import linear_form
from ..problem.problem import Problem
from . import measures
from .arguments import require_same_data
from .base import BaseFit, require_fit
from .limits import limits
from .simulation import as_responses, fitted_distribution

_BETTER_LOSS = 1e-3  # a nested model cannot beat the larger by more than the optimiser's slack
# The scaled deviance that a model may leave on means that it contains. A curve may only near them.
_APART_LINEAR, _APART_CURVED = 1e-4, 1e-2
_SQUARED_ROUNDING = 1e-18  # of Σ μ²: what is left of a Gaussian deviance that should be zero
_ON_BOUND = 1e-6  # a squared distance in standard errors, too small for any test to tell
_SINGULAR = 1e6  # a variance so many times that at the estimate marks an unidentified parameter
_OUTSIDE_SPAN = 1e-6  # of η's length: a residual from the columns that is more than rounding


def _n_free(problem: Problem) -> NDArray:
    return (~problem.parameters.is_fixed).sum(1)


def require_comparable(small: BaseFit, large: BaseFit | None) -> None:
    require_fit("small", small)
    if large is None:
        return
    require_fit("large", large)
    require_same_data("small, large", small.problem, large.problem)
    families = (small.problem.family.name, large.problem.family.name)
    if families[0] != families[1] and families != ("poisson", "negative_binomial"):
        raise ValueError(
            f"small, large: a {families[0]} fit is not nested in a {families[1]} one; "
            "gj.compare ranks different families"
        )
    if (_n_free(small.problem) >= _n_free(large.problem)).all():
        raise ValueError(
            "small, large: the first fit must be nested in the second, which needs more free "
            "parameters; swap them, or rank models that are not nested with gj.compare"
        )


def examine_null(small: BaseFit, large: BaseFit, is_constant: bool) -> NDArray:
    """The members for which the asymptotic test is wrong. Refuses fits that are not nested."""
    problem, everyone = large.problem, np.ones(large.problem.n_members, bool)
    if small.problem.is_penalised or problem.is_penalised:
        return everyone
    form, predictor = linear_form(problem), problem.predictor
    is_linear = predictor.is_linear or (form is not None and not form.keeps_coefficients)
    limited = np.isfinite(problem.parameters.lower) | np.isfinite(problem.parameters.upper)
    limited = limited[:, problem.n_auxiliary :]
    has_level = predictor.has_intercept or isinstance(problem.family, Ordinal)
    if is_constant and is_linear and has_level and not limited.any():
        return ~everyone

    if problem.family.has_saturated_model:
        members, dispersion = np.arange(problem.n_members), large.dispersion.reshape(-1)

        def work(part: Problem, solution: Solution, members: NDArray) -> NDArray:
            null = (small.problem.take(members), take(small.solution, members))
            return _probe(part, solution, *null, dispersion[members], is_linear)

        is_apart, is_irregular = measures.over_members(work, problem, large.solution, members).T
    else:
        is_apart = _is_outside_columns(small, large) | (
            small.totals.loss < large.totals.loss - _BETTER_LOSS
        )
        is_bounded = (limited & ~problem.parameters.is_fixed[:, problem.n_auxiliary :]).any(1)
        is_irregular = is_bounded | (not is_linear)
    has_fits = np.maximum(small.solution.status, large.solution.status) < Status.MAX_STEPS
    if not is_constant and 2 * (is_apart & has_fits).sum() > has_fits.sum():
        raise ValueError(
            "small, large: the fits are not nested, since the second cannot give the first's "
            "fitted values; rank them with gj.compare"
        )
    return is_apart | is_irregular | (small.problem.n_auxiliary != problem.n_auxiliary)


def _probe(
    large: Problem,
    estimate: Solution,
    small: Problem,
    null: Solution,
    dispersion: NDArray,
    is_linear: bool,
) -> NDArray:
    """Fit the large model to the null's exact means, to see where the null lies in it.

    Returns (members, 2): whether it lies outside, and whether on a bound or at a singularity.
    """
    fitted, is_known = fitted_distribution(small, null, np.ones(small.n_members))
    y, parameters = as_responses(small, fitted.mean, is_known), large.parameters
    if large.n_auxiliary:
        is_auxiliary = np.arange(parameters.size) < large.n_auxiliary
        parameters = parameters.holding(is_auxiliary, np.nan_to_num(estimate.theta))
    exact = replace(large, observations=replace(large.observations, y=y), parameters=parameters)
    found = solve(exact)
    totals = measures.totals(exact, found)
    rounding = (
        _SQUARED_ROUNDING
        * np.vecdot(fitted.weight, fitted.mean**2)
        * (large.family.name == "gaussian")
    )
    is_apart = (
        totals.deviance > (_APART_LINEAR if is_linear else _APART_CURVED) * dispersion + rounding
    )

    variance, is_free = diagonal(measures.unit_cov(exact, found)), ~parameters.is_fixed
    room = np.abs(limits(parameters, found.theta) - found.theta[..., None]).min(-1)
    on_bound = (room**2 < _ON_BOUND * variance * dispersion[:, None]) & ~found.undetermined
    is_irregular = (is_free & (on_bound | found.at_bound)).any(1)
    if not is_linear:
        is_irregular |= found.status != Status.CONVERGED
        usual = diagonal(measures.unit_cov(large, estimate))
        is_irregular |= (is_free & ~(variance <= _SINGULAR * usual)).any(1)
    return np.column_stack([is_apart, is_irregular])


def _is_outside_columns(small: BaseFit, large: BaseFit) -> NDArray:
    """For the families that cannot be fitted to their own means: a check of shared designs."""
    design, observations = large.problem.predictor, large.problem.observations
    offsets = (observations.offset, small.problem.observations.offset)
    if not (design.is_linear and design.is_shared) or any(o is not None for o in offsets):
        return np.zeros(large.problem.n_members, bool)
    used = observations.used.any(0)
    columns = np.column_stack([design.table[used], np.ones(used.sum())])
    basis = np.linalg.qr(columns)[0]
    eta = np.nan_to_num(measures.eta_of(small.problem, small.solution)[:, 0, used])
    left = np.linalg.norm(eta - eta @ basis @ basis.T, axis=1)
    is_flat = np.ptp(eta, axis=1) == 0
    has_other_link = small.problem.link.name != large.problem.link.name
    return ~is_flat & (has_other_link | (left > _OUTSIDE_SPAN * np.linalg.norm(eta, axis=1)))
