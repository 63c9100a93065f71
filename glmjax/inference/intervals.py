"""Wald intervals, estimate ± quantile x standard error, for the parameters and for the mean."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.likelihood import Likelihood, Rows
from ..families.exponential import special
from ..fitting import Solution, Status, first_order
from ..fitting.information import variances
from ..problem.absent import MissingFunction
from ..problem.arrays import choose
from ..problem.problem import Problem
from . import measures
from .arguments import Scheduling, read_schedule
from .base import BaseFit
from .covariance import as_fitted, cov_root
from .limits import clipped, limits
from .prediction import at, eta_at
from .profile import profile_limits
from .rivals import rivals_of
from .scores import channel_jacobian

_SIDES = np.array([-1.0, 1.0])
_UNINFORMED = 1e100  # a root holds more than this only where there is no information at all
_NUDGE = 1e-6  # of η: a step that shows whether the link rises or falls, yet crosses no pole


def confint(
    fit: BaseFit,
    level: float = 0.95,
    method: str | None = None,
    *,
    params: str | Iterable[str] | None = None,
    **scheduling: Unpack[Scheduling],
) -> Mapping[str, NDArray]:
    """Confidence intervals by name, each `(*batch, *shape, 2)`.

    An interval stays inside the parameter's bounds, and is open where the data set no limit. For
    an angle it is the arc around the estimate, so its ends may lie outside `[0, period)`.

    Args:
        level: The coverage.
        method: `"wald"`, or `"profile"` for the values that a likelihood ratio test accepts. By
            default Wald's, but the profile for a member whose bound or rival makes Wald's
            meaningless. Where a constant fits too, a curve's shape could be anything.
        params: The names to give intervals for; by default all.
        **scheduling: `progress`, `devices`, `executor` or `checkpoint`, for profiles.
    """
    is_profile = method is not None and choose("method", method, {"wald": False, "profile": True})
    quantile, schedule = fit.quantile(level), read_schedule(fit.schedule, scheduling)
    names = [params] if isinstance(params, str) else params
    entries = fit.entries(names)
    with np.errstate(all="ignore"):
        if is_profile:
            ends = profile_limits(fit, quantile, entries, schedule)
        else:
            ends = _wald_limits(fit, quantile)
        if method is None:
            rivals, whole = rivals_of(fit), limits(fit.problem.parameters, fit.solution.theta)
            is_flat = rivals.constant > 1 - level
            if (members := _is_held(fit) | ((rivals.rise < quantile**2) & ~is_flat)).any():
                with contextlib.suppress(MissingFunction):
                    found = profile_limits(fit, quantile, entries, schedule, members)
                    ends[members] = found[members]
            with_zero = np.clip(
                _SIDES * np.maximum(_SIDES * ends, 0.0), whole[..., :1], whole[..., 1:]
            )
            ends = np.where((rivals.least_pvalue > 1 - level)[..., None], with_zero, ends)
            is_open = (rivals.is_idle & is_flat[:, None])[..., None]
            ends = np.where(is_open, whole, ends)
    intervals = fit.by_name(ends, has_ends=True)
    return intervals if names is None else {name: intervals[name] for name in names}


def _is_held(fit: BaseFit) -> NDArray:
    """Members on a bound, where the likelihood of a curve is far from quadratic, and the
    information, which takes no account of the bound, may be singular."""
    problem, solution = fit.problem, fit.solution
    is_curved = not (problem.predictor.is_linear or first_order.is_large(problem))
    on_bound = solution.at_bound[:, problem.parameters.n_hidden :].any(1) & fit.has_errors
    on_bound &= solution.status == Status.BOUNDARY
    return on_bound & (is_curved | solution.undetermined.any(1))


def _wald_limits(fit: BaseFit, quantile: NDArray) -> NDArray:
    """A parameter on a bound gets the half that is inside, from the full information."""
    parameters, solution = fit.problem.parameters, fit.solution
    reach = quantile[:, None] * np.sqrt(variances(fit.cov_root))
    reach = np.where(solution.undetermined, np.inf, reach)
    reach = np.where(fit.has_errors[:, None], reach, np.nan)
    reach = np.where(parameters.is_fixed, 0.0, reach)
    ends = fit.estimates[..., None] + reach[..., None] * _SIDES
    return clipped(ends, limits(parameters, solution.theta))


def predict_interval(
    fit: BaseFit, x: Any = None, level: float = 0.95, *, offset: Any = None, exposure: Any = None
) -> NDArray:
    """A pointwise confidence band for the mean that `predict` gives, with a last axis of 2.

    It is a Wald interval on the scale of the link, kept inside the family's range.
    """
    quantile = np.where(fit.has_errors, fit.quantile(level), np.nan)
    new, dispersion = at(fit, x, offset, exposure), fit.dispersion.reshape(-1)

    def work(part: Problem, solution: Solution, members: NDArray) -> NDArray:
        old = fit.problem.take(members)
        root = cov_root(*as_fitted(old, solution), dispersion[members], fit.cov_kind)
        eta = eta_at(fit, part, solution, members)
        if solution.working is None:
            jacobian = channel_jacobian(part, solution.theta)
        else:
            jacobian = _field_jacobian(old, solution, part)
        reach = (quantile[members, None, None] * root).swapaxes(1, 2)[:, None] @ jacobian
        band = _class_band if part.family.is_categorical else _mean_band
        return band(part, solution, eta, reach)

    members = np.arange(new.n_members)
    return fit.by_row(measures.over_members(work, new, fit.solution, members, is_wide=True))


def _field_jacobian(old: Problem, solution: Solution, new: Problem) -> NDArray:
    """The predictor is linear in a place field's working coefficients."""
    size = old.parameters.size
    units = [solution._replace(working=np.tile(unit, (new.n_members, 1))) for unit in np.eye(size)]
    return np.stack([measures.eta_of(old, unit, new.predictor) for unit in units], axis=2)


def _mean_band(problem: Problem, solution: Solution, eta: NDArray, reach: NDArray) -> NDArray:
    """`reach` is (members, channels, independent directions, rows)."""
    floor, ceiling = problem.family.mean_range
    half = np.linalg.norm(reach[:, -1:], axis=2)
    half[half > _UNINFORMED] = np.inf
    mean, below, above, near = (
        measures.predicted(problem, solution.theta, at)
        for at in (eta, eta - half, eta + half, eta + np.minimum(half, _NUDGE * np.abs(eta)))
    )
    low, high = np.where(near < mean, [above, below], [below, above])
    # An end that has crossed a pole or left the link's domain sets no limit.
    band = np.stack([np.where(low <= mean, low, floor), np.where(high >= mean, high, ceiling)], -1)
    return np.where(np.isnan(mean + half[:, 0])[..., None], np.nan, np.clip(band, floor, ceiling))


def _class_logits(
    likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array
) -> tuple[Array, Array]:
    def logits(change: Array) -> Array:
        moved = jnp.concatenate([auxiliary, eta]) + change[:, None]
        mean = likelihood.mean(rows, moved[len(auxiliary) :])
        p = likelihood.family.expected(mean, moved[: len(auxiliary)])
        return jnp.log(p) - jnp.log((1 - jnp.eye(len(p))) @ p)

    zero = jnp.zeros(len(auxiliary) + len(eta))
    return logits(zero), jax.jacfwd(logits)(zero).swapaxes(1, 2)


def _class_band(problem: Problem, solution: Solution, eta: NDArray, reach: NDArray) -> NDArray:
    """On the scale of each class's log odds."""
    logits, jacobian = measures.on_rows(_class_logits, problem, solution, eta)
    half = np.linalg.norm(np.einsum("mnkc,mcpn->mnkp", jacobian, reach), axis=-1)
    return special().expit(logits[..., None] + half[..., None] * _SIDES)
