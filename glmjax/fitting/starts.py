"""Where to start: what the user and the model give, and what the responses alone say."""

from collections.abc import Mapping

import numpy as np

from .._types import NDArray
from ..core.likelihood import Rows
from ..families import Categorical, Ordinal
from ..problem.arrays import pick, weighted_sum
from ..problem.problem import Problem

_LEAST_SINGULAR_VALUE = 1e-9  # relative; a start needs nothing of weaker directions
_LEAST_MEAN = 1e-3  # of the typical one, where a link needs a mean above zero


def weighted_mean(values: NDArray, weight: NDArray) -> NDArray:
    return weighted_sum(values, weight) / weight.sum(-1)


def inner_mean(problem: Problem) -> NDArray:
    """Each member's mean response, moved off the edge of the domain."""
    mean, (low, high) = problem.mean_response, problem.family.mean_range
    if not problem.is_silent.any():
        return mean
    margin = np.minimum(0.5 / problem.compact_rows.weight.sum(-1), 0.25)
    return np.where(mean <= low, low + margin, np.where(mean >= high, high - margin, mean))


def to_predictor(problem: Problem, mean: NDArray) -> NDArray:
    """The link of `mean`; of its size where the link does not reach it."""
    eta = np.asarray(problem.link.link(mean), dtype=float)
    if np.isfinite(eta).all():
        return eta
    size = np.abs(mean)
    near = np.asarray(
        problem.link.link(np.maximum(size, size.mean(-1, keepdims=True) * _LEAST_MEAN))
    )
    return np.where(np.isfinite(eta), eta, np.where(np.isfinite(near), near, 0.0))


def constant_predictor(problem: Problem) -> NDArray:
    """The (members, predictors) that fit best as constants, with the shapes at their start."""
    family, rows = problem.family, problem.compact_rows
    if isinstance(family, Ordinal):
        return np.zeros((problem.n_members, 1))
    if isinstance(family, Categorical):
        shares = family.class_shares(rows.y, rows.weight)
        return np.log(shares[:, -family.n_predictors :] / shares[:, :1])
    return to_predictor(problem, inner_mean(problem)[:, None])


def mean_offset(rows: Rows, is_log: bool = False) -> NDArray | float:
    """The typical offset; if it `is_log` of a factor, the log of the factors' mean."""
    if rows.offset is None:
        return 0.0
    if not is_log:
        return weighted_mean(rows.offset, rows.weight)[:, None]
    offset = np.where(rows.weight > 0, rows.offset, -np.inf)
    top = offset.max(1, keepdims=True)
    return top + np.log(weighted_mean(np.exp(offset - top), rows.weight))[:, None]


def initial_auxiliary(problem: Problem) -> NDArray:
    """(members, shapes), as given or from the moments of the responses."""
    family, rows = problem.family, problem.compact_rows
    if not family.auxiliary:
        return np.empty((problem.n_members, 0))
    if isinstance(family, Ordinal):
        at_least = 1 - np.cumsum(family.class_shares(rows.y, rows.weight), axis=1)[:, :-1]
        auxiliary = problem.link.link(at_least) - mean_offset(rows)
    else:
        auxiliary = family.initial_auxiliary(rows.y, rows.weight)
    return filled(problem.parameters.start[:, : problem.n_auxiliary], auxiliary)


def filled(given: NDArray, default: NDArray | float) -> NDArray:
    return np.where(np.isnan(given), default, given)


def can_cross_edge(problem: Problem) -> bool:
    """Whether a finite predictor can give a mean that the family does not allow."""
    low, high = problem.family.mean_range
    safe = {"log", "softplus"} if high == np.inf else set()
    safe |= {"logit", "probit", "cauchit", "cloglog", "loglog"}
    return low > -np.inf and problem.link.name not in safe


def neutral_start(problem: Problem, is_needed: bool = False) -> NDArray:
    """A linear predictor's constant mean.

    With no intercept it is zeros, or the nearest thing to a constant where that `is_needed`.
    """
    design = problem.predictor
    coef = np.zeros((problem.n_members, design.n_predictors, design.width))
    offset = mean_offset(problem.compact_rows, problem.link.name == "log")
    level = constant_predictor(problem) - offset
    is_needed = is_needed or can_cross_edge(problem) or problem.link.name.startswith("inverse")
    if design.has_intercept:
        coef[:, :, 0] = level
    elif design.width and is_needed:
        ones = np.array([_least_squares(m, np.ones(design.n_rows)) for m in design.matrices(coef)])
        coef[:] = level[:, :, None] * ones[:, None]
    return np.concatenate([initial_auxiliary(problem), coef.reshape(len(coef), -1)], axis=1)


def regression_start(problem: Problem, member: int) -> NDArray:
    """Least squares on the link scale, around what is fixed: for when other starts fail."""
    part, split = problem.take(np.array([member])), problem.n_auxiliary
    rows, is_fixed = part.rows, part.parameters.is_fixed[0, split:]
    coef = np.where(is_fixed, part.parameters.lower[0, split:], 0.0)
    used, columns = rows.weight[0] > 0, part.predictor.matrices(coef[None])[0]
    target = to_predictor(part, (rows.y + part.mean_response[:, None]) / 2)[0]
    target = target - (0 if rows.offset is None else rows.offset[0])
    coef[~is_fixed] = _least_squares(columns[~is_fixed][:, used], (target - coef @ columns)[used])
    return np.concatenate([initial_auxiliary(part)[0], coef])


def _least_squares(columns: NDArray, target: NDArray) -> NDArray:
    lengths = np.maximum(np.linalg.norm(columns, axis=1), 1e-300)
    return np.linalg.lstsq(columns.T / lengths, target, rcond=_LEAST_SINGULAR_VALUE)[0] / lengths


def plain_start(problem: Problem, members: NDArray) -> NDArray:
    """What the user and the model give; else a constant mean, or ones in a curve."""
    if problem.predictor.is_linear:
        given, default = problem.parameters.start, neutral_start(problem)
    else:
        ones = np.ones((problem.n_members, problem.predictor.width))
        given, default = (
            suggested_start(problem, members),
            np.hstack([initial_auxiliary(problem), ones]),
        )
    return filled(given, problem.parameters.clipped(default))[members]


def warm_or_plain_start(problem: Problem, members: NDArray) -> NDArray:
    plain = plain_start(problem, members)
    if problem.warm_start is None:
        return plain
    return filled(pick(problem.parameters.clipped(problem.warm_start), members), plain)


def suggested_start(problem: Problem, members: NDArray) -> NDArray:
    """The model's own starts under the user's, NaN where neither has one.

    Every member has a row, but a rule is applied only to `members`.
    """
    layout, rule = problem.parameters.layout, problem.curve.model.start
    suggested = np.full((problem.n_members, problem.parameters.size), np.nan)

    def suggest(rows: int | slice, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            suggested[rows, layout.find("start", name)] = layout.read("start", name, value, ())[0]

    if isinstance(rule, Mapping):
        suggest(slice(None), rule)
    elif rule is not None:
        for member in members:
            suggest(member, rule(*_data_of(problem.take(np.array([member])))))
    return filled(problem.parameters.start, suggested)


def _data_of(member: Problem) -> tuple[object, NDArray]:
    """x as the function sees it, and y for each unit of exposure, in the rows that are used."""
    curve, (y, weight, _, exposure) = member.curve, member.rows
    used, y = weight[0] > 0, y[0] if exposure is None else y[0] / exposure[0]
    entries = zip(curve.reading.keys, curve.inputs, strict=True)
    x = {key: values[0][used] for key, values in entries if key != curve.model.by or key is None}
    if not curve.reading.as_array:
        return x, y[used]
    columns = list(x.values())
    return columns[0] if len(columns) == 1 else np.column_stack(columns), y[used]
