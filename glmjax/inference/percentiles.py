"""Intervals from replicates: percentile, basic (Davison and Hinkley 1997) and BCa (Efron 1987).

BCa reads the replicates' quantiles at Φ(z₀ + (z₀ + z)/(1 - a (z₀ + z))), for the normal quantile z,
the bias correction z₀ and the acceleration a.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.likelihood import Likelihood, Rows
from ..families.exponential import special
from ..fitting import Solution
from ..problem.problem import Problem
from . import measures
from .base import BaseFit
from .sandwich import group_totals
from .scores import in_parameters, row_scores

_NEAR_POLE = 1e-9  # past its pole BCa's formula would turn back, so the end stays at the extreme


def standard_error(replicates: NDArray) -> NDArray:
    """Over the last axis, skipping NaN."""
    is_known = ~np.isnan(replicates)
    count = is_known.sum(-1)
    mean = replicates.sum(-1, where=is_known) / count
    squares = ((replicates - mean[..., None]) ** 2).sum(-1, where=is_known)
    return np.sqrt(squares / np.where(count > 1, count - 1, np.nan))


def interval(
    estimate: NDArray,
    replicates: NDArray,
    runaway: NDArray | None,
    level: float,
    method: str,
    acceleration: NDArray,
) -> NDArray:
    """From replicates on a last axis. An end that falls on one that ran away is open."""
    count = (~np.isnan(replicates)).sum(-1, keepdims=True)
    shares, estimate = np.array([1 - level, 1 + level]) / 2, estimate[..., None]
    if method == "bca":
        below = ((replicates < estimate).sum(-1) + (replicates <= estimate).sum(-1))[..., None] / 2
        bias = special().ndtri(np.clip(below, 0.5, count - 0.5) / count)
        z = bias + special().ndtri(shares)
        shares = special().ndtr(bias + z / np.maximum(1 - acceleration[..., None] * z, _NEAR_POLE))
    place = np.nan_to_num(shares * np.maximum(count - 1, 0))
    ordered = np.sort(replicates, axis=-1)
    low, high = (np.take_along_axis(ordered, f(place).astype(int), -1) for f in (np.floor, np.ceil))
    ends = np.where(low == high, low, low + (high - low) * (place % 1))
    if runaway is not None and runaway.any():
        for side, value, limit in [(0, low[..., :1], -np.inf), (1, high[..., 1:], np.inf)]:
            ends[..., side][(runaway & (replicates == value)).any(-1)] = limit
    return 2 * estimate - ends[..., ::-1] if method == "basic" else ends


def acceleration(
    fit: BaseFit, gradients: NDArray, is_parametric: bool, groups: NDArray | None
) -> NDArray:
    """BCa's (members, values), for values with these (members, values, size) gradients.

    It is a sixth of the skewness of the linear approximation to each value: under the model for
    a parametric bootstrap of an exponential family, and otherwise by the infinitesimal jackknife.
    """
    is_exact = is_parametric and fit.problem.family.has_saturated_model
    work = _model_skewness if is_exact else partial(_sample_skewness, groups=groups)
    is_known = ~fit.solution.undetermined
    with np.errstate(all="ignore"):
        root = np.where(is_known[:, :, None], measures.unit_root(fit.problem, fit.solution), 0.0)
        arrays = (gradients @ root, root.swapaxes(1, 2), fit.dispersion.reshape(-1))
    skewness = measures.over_members(work, fit.problem, fit.solution, *arrays, is_wide=True)
    return np.nan_to_num(skewness / 6, posinf=0.0, neginf=0.0)


def _skewness(influence: NDArray, count: NDArray | float, own: NDArray | float = 1.0) -> NDArray:
    influence = influence / np.abs(influence).max(-1, keepdims=True)
    return (count * own * influence**3).sum(-1) / (count * influence**2).sum(-1) ** 1.5


def _sample_skewness(
    problem: Problem,
    solution: Solution,
    along: NDArray,
    root: NDArray,
    _: NDArray,
    groups: NDArray | None,
) -> NDArray:
    influence, count = along @ (root @ row_scores(problem, solution)), problem.sample.count[:, None]
    if groups is None:
        return _skewness(influence, count)
    return _skewness(group_totals(influence * count, groups), 1.0)


def _score_moments(
    likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array
) -> tuple[Array, Array]:
    """At unit weight and dispersion: the score's signed deviation, and the response's skewness."""

    def moments(eta: Array) -> tuple[Array, Array]:
        mean = likelihood.mean(rows, eta)
        return mean.value, likelihood.family.variance(mean, auxiliary)

    (_, variance), (d_mean, d_variance) = jax.jvp(moments, (eta,), (jnp.ones_like(eta),))
    return d_mean / jnp.sqrt(variance), d_variance / d_mean / jnp.sqrt(variance)


def _model_skewness(
    problem: Problem, solution: Solution, along: NDArray, root: NDArray, dispersion: NDArray
) -> NDArray:
    moments = measures.on_rows(_score_moments, problem, solution)
    deviation, skewness = (np.nan_to_num(m, posinf=0.0, neginf=0.0) for m in moments)
    precision = np.sqrt(problem.sample.weight / dispersion[:, None])
    by_channel = np.pad(
        (deviation * precision)[..., None], [(0, 0), (0, 0), (problem.n_auxiliary, 0)]
    )
    influence = along @ (root @ in_parameters(problem, solution.theta, by_channel))
    return _skewness(influence, problem.sample.count[:, None], (skewness / precision)[:, None])
