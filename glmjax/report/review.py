"""Which members need a look, and why."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import models
from .._types import NDArray
from ..document import label, number
from ..fitting import STATUS_NAMES, Status
from ..inference.base import BaseFit
from ..inference.dispersion import can_be_overdispersed, exceeds_family
from ..inference.misfit import LACK_OF_FIT, Misfit
from ..inference.prediction import predict
from ..inference.rivals import LEVEL, rivals_of
from ..inference.sandwich import HAC, Cluster, group_totals
from ..problem.absent import MissingFunction
from ..runtime.schedule import split
from .inputs import GRID, Inputs, has_rates, members_of, rates, read_inputs

MEANINGS = {
    Status.CONVERGED: "a regular maximum",
    Status.BOUNDARY: "the maximum lies on a bound",
    Status.DIVERGED: "no finite maximum exists",
    Status.UNIDENTIFIED: "the maximum is not unique",
    Status.MAX_STEPS: "the step limit came first",
    Status.FAILED: "the model was never finite",
    Status.NO_DATA: "no usable observation",
}
OVERDISPERSED = 1.5  # from here, standard errors are a fifth or more too small
_OVERDISPERSION_LEVEL = 0.01  # a few rows can reach that ratio by chance
_CHUNK_VALUES, _FEWEST_MEMBERS = 2**22, 2**12  # curves that are worked out at once: 32 MB at most
OVERDISPERSION, DEPENDENCE = "overdispersed", "dependent rows"
_LOCATIONS = {
    "gaussian_bump": ["center"],
    "hill": ["ic50"],
    "psychometric": ["threshold"],
    "place_field": ["center_x", "center_y"],
    "gaussian_bump_2d": ["center_x", "center_y"],
}


class Concern(NamedTuple):
    title: str
    members: NDArray  # the worst first
    detail: Callable[[int], str]  # about one of them
    size: NDArray | None = None  # for every member


def concerns(fit: BaseFit) -> list[Concern]:
    """Those that any member gives cause for, the gravest first."""
    statuses = sorted(set(fit.solution.status.tolist()), reverse=True)
    found = [_of_status(fit, Status(status)) for status in statuses if status > Status.BOUNDARY]
    with contextlib.suppress(MissingFunction):
        inputs = None if fit.problem.predictor.is_linear else read_inputs(fit)
        if inputs is not None and not fit.problem.family.is_categorical:
            found += [*_hidden_peaks(inputs), *_outlying_locations(inputs)]
    found += [*_contested(fit), dependent(fit), *_wrong_means(fit), overdispersed(fit)]
    return [concern for concern in found if len(concern.members)]


def names_where(fit: BaseFit, mask: NDArray, most: int = 4) -> str:
    names = [label(fit.problem.parameters.layout.names[j]) for j in np.flatnonzero(mask)]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _of_status(fit: BaseFit, status: Status) -> Concern:
    solution = fit.solution

    def detail(member: int) -> str:
        if status == Status.DIVERGED and fit.problem.take(np.array([member])).is_silent[0]:
            return "the responses all lie at one end of their range (no spikes, say)"
        for wanted, mask, words in [
            (Status.DIVERGED, solution.runaway, "no finite estimate of "),
            (
                Status.UNIDENTIFIED,
                solution.undetermined | np.isnan(fit.estimates),
                "no unique value of ",
            ),
        ]:
            if status == wanted and mask[member].any():
                return words + names_where(fit, mask[member])
        return MEANINGS[status]

    return Concern(str(STATUS_NAMES[status]), np.flatnonzero(solution.status == status), detail)


def _worst_first(is_flagged: NDArray, size: NDArray) -> NDArray:
    members = np.flatnonzero(is_flagged)
    return members[np.argsort(-size[members], kind="stable")]


def _contested(fit: BaseFit) -> list[Concern]:
    rivals = rivals_of(fit)
    is_flat = rivals.constant > 1 - LEVEL
    return [
        Concern(
            "rival optimum",
            _worst_first((rivals.rise < fit.quantile(LEVEL) ** 2) & ~is_flat, -rivals.rise),
            lambda m: f"another fits within {number(rivals.rise[m], 2)} in scaled deviance",
        ),
        Concern(
            "nearly flat",
            _worst_first(is_flat, rivals.constant),
            lambda m: f"a constant fits nearly as well (p = {number(rivals.constant[m], 2)})",
        ),
    ]


def _misfit(fit: BaseFit) -> Misfit | None:
    with contextlib.suppress(MissingFunction):
        return fit.misfit
    return None


def overdispersed(fit: BaseFit) -> Concern:
    """Members whose Pearson statistic, less any wild rows, is much and significantly too high."""
    found = _misfit(fit)
    pearson = fit.totals.pearson if found is None else found.tame
    with np.errstate(all="ignore"):
        ratio = pearson / np.ravel(fit.df_resid)
    return Concern(
        OVERDISPERSION,
        _worst_first(exceeds_family(fit, pearson, _OVERDISPERSION_LEVEL, OVERDISPERSED), ratio),
        lambda member: f"the variance is {number(ratio[member], 3)} times the family's",
        ratio,
    )


def dependent(fit: BaseFit) -> Concern:
    """Members whose errors are too small because neighbouring rows are alike."""
    found = None if isinstance(fit.cov_kind, Cluster | HAC) else _misfit(fit)
    ratio = np.ones(fit.problem.n_members) if found is None else np.sqrt(found.dependence)
    return Concern(
        DEPENDENCE,
        _worst_first(ratio > 1, ratio),
        lambda member: f"standard errors may be {number(ratio[member], 2)} times too small",
        ratio,
    )


def _wrong_means(fit: BaseFit) -> list[Concern]:
    if (found := _misfit(fit)) is None:
        return []
    family, pearson, df = fit.problem.family, fit.totals.pearson, np.ravel(fit.df_resid)
    is_wild = (found.n_wild > 0) & (pearson > OVERDISPERSED * df) & family.has_saturated_model
    is_wild &= family.is_discrete or can_be_overdispersed(fit)  # elsewhere they have no scale
    # The test takes the rows to be independent.
    is_rejected = (found.pvalue < LACK_OF_FIT) & (not isinstance(fit.cov_kind, Cluster | HAC))
    return [
        Concern(
            "the mean misses a few rows",
            _worst_first(is_wild, pearson - found.tame),
            lambda m: (
                f"{found.n_wild[m]} of them raise the dispersion from "
                f"{number(found.tame[m] / df[m], 3)} to {number(pearson[m] / df[m], 3)}; the mean "
                "may need a baseline or another shape"
            ),
        ),
        Concern(
            "lack of fit",
            _worst_first(is_rejected, found.lack_of_fit),
            lambda m: (
                f"the means of repeated x reject the curve (F = {number(found.lack_of_fit[m], 3)}, "
                f"p = {number(found.pvalue[m], 2)})"
            ),
        ),
    ]


def _observed_range(fit: BaseFit, group: NDArray) -> NDArray:
    """(2, members): the least and greatest mean response among groups of equal inputs."""
    y, weight = rates(fit)
    total, weight = group_totals(y * weight, group), group_totals(weight, group)
    means = total / np.where(weight > 0, weight, np.nan)
    return np.stack([np.fmin.reduce(means, axis=1), np.fmax.reduce(means, axis=1)])


def _hidden_peaks(inputs: Inputs) -> list[Concern]:
    """Curves that rise, between the sampled inputs, far above anything that was observed."""
    fit = inputs.fit
    if not inputs.is_line or len(inputs.values) > 1 or not has_rates(fit):
        return []
    if (grid := inputs.circle()) is None:
        grid = np.linspace(inputs.seen.min(), inputs.seen.max(), GRID)
    x = np.unique(inputs.values[0, :, 0], return_inverse=True)[1]
    group = x * len(inputs.levels) + np.atleast_2d(inputs.level_of_row)[0]

    def extremes(members: slice) -> NDArray:
        part = members_of(fit, np.arange(members.start, members.stop))
        curves = [predict(part, inputs.as_x(grid[:, None], level)) for level in inputs.levels]
        peak = np.fmax.reduce(np.concatenate(curves), axis=0)
        return np.vstack([_observed_range(part, group), np.ravel(peak)])

    chunks = split(
        fit.problem.n_members,
        max(_CHUNK_VALUES // max(fit.problem.n_rows, GRID), 1),
        _FEWEST_MEMBERS,
    )
    low, high, peak = np.hstack([extremes(members) for members in chunks])
    # For rates this is twice the largest mean; it holds for responses of either sign.
    with np.errstate(all="ignore"):
        excess = (peak - high) / np.maximum(np.abs(high), high - low)
    return [
        Concern(
            "peak over twice the largest observed mean",
            _worst_first((excess > 1) & np.isfinite(excess), excess),
            lambda m: f"fitted peak {number(peak[m], 3)}, largest mean {number(high[m], 3)}",
        )
    ]


def _outlying_locations(inputs: Inputs) -> list[Concern]:
    fit, model = inputs.fit, inputs.fit.problem.curve.model
    name = model.name
    if name not in _LOCATIONS or model.function is not getattr(models, name).function:
        return []
    found = []
    for parameter, seen in zip(_LOCATIONS[name], inputs.seen.T, strict=False):
        values = fit.estimates[:, fit.problem.parameters.layout.groups[parameter].ravel()]
        beyond = np.maximum(seen.min() - values, values - seen.max())
        worst = np.take_along_axis(values, np.nan_to_num(beyond).argmax(1)[:, None], 1)[:, 0]
        limits = f"x spans {number(seen.min(), 3)} to {number(seen.max(), 3)}"
        is_outside = (beyond > 0).any(1) & (fit.solution.status <= Status.BOUNDARY)
        found.append(
            Concern(
                f"{parameter} outside the data",
                _worst_first(is_outside, beyond.max(1)),
                lambda m, v=worst, s=limits: f"it is {number(v[m], 3)}; {s}",  # type: ignore[misc]
            )
        )
    return found
