"""The working response and weights of IRLS (Nelder and Wedderburn 1972), over few enough rows.

They make each member's loss a sum of squares on the link scale, near its own responses.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ..._types import Array, NDArray
from ...core.likelihood import Likelihood, Rows
from ...families import Categorical, Ordinal
from ...problem.arrays import pad, padded_size
from ...problem.curve import Curve
from ...problem.pooling import Groups, nearby_rows
from ...problem.problem import Problem
from ..rowwise import over_rows
from ..starts import constant_predictor, inner_mean, to_predictor, weighted_mean

MOST_ROWS = 512  # beyond this, neighbouring rows are scored as one
_LOGISTIC_SPREAD = 1.8  # the standard deviation of an ordinal response's latent variable, π/√3
_TRUST = 0.9  # the share of the way from the mean to a response, where no information says more
_FEW_EVENTS = 2  # a row that should hold this many is half believed


class WorkingData(NamedTuple):
    """(members or 1, scored rows), padded with rows of no weight."""

    weight: NDArray
    response: NDArray
    level: NDArray  # (members,): the predictor of a constant fit


class ScoredRows(NamedTuple):
    """Where a curve is evaluated: its padded inputs, and which of the results are scored."""

    inputs: list[NDArray]
    scored: NDArray
    cells: Groups | None  # of neighbouring rows that each scored row stands for


def scored_rows(curve: Curve) -> ScoredRows:
    """For a curve whose inputs are shared, or are those of one member."""
    if (known := curve.cache.get("scored rows")) is not None:
        return known
    cells, rows, reduced = None, np.arange(curve.n_rows), curve
    if curve.n_rows > MOST_ROWS:
        cells = nearby_rows(np.nan_to_num(curve.table), MOST_ROWS)
        rows = cells.representatives
        if curve.function.is_rowwise:
            reduced, rows = curve.take_rows(rows), np.arange(MOST_ROWS)
    index = (np.arange(curve.n_predictors)[:, None] * reduced.padded_rows + rows).ravel()
    inputs = [values[0] for values in reduced.padded_inputs(1)]
    found = curve.cache["scored rows"] = ScoredRows(
        inputs, pad(index, padded_size(len(index))), cells
    )
    return found


def working_data(problem: Problem, cells: Groups | None, auxiliary: NDArray) -> WorkingData:
    family, (y, weight, offset, exposure) = problem.family, problem.rows
    if exposure is not None:
        y, weight = y / exposure, weight * exposure
    offset = np.zeros((1, y.shape[1])) if offset is None else offset
    columns = [y]
    if isinstance(family, Categorical) and not isinstance(family, Ordinal):
        columns = [2.0 * (y == k) - 2.0 * (y == 0) for k in range(1, family.n_classes)]
    if cells is not None:
        total = cells.total(weight)
        offset, *columns = [
            cells.total(c * weight) / np.maximum(total, 1e-300) for c in [offset, *columns]
        ]
        weight = total
    y, weight, offset = (
        np.hstack(columns) if len(columns) > 1 else columns[0],
        np.tile(weight, len(columns)),
        np.tile(offset, len(columns)),
    )
    level = constant_predictor(problem).mean(1) - weighted_mean(offset, weight)
    if isinstance(family, Ordinal):
        centred = y - weighted_mean(y, weight)[:, None]
        y = _LOGISTIC_SPREAD * centred / np.sqrt(weighted_mean(centred**2, weight) + 1e-9)[:, None]
    elif not (
        family.is_categorical or (family.name, problem.link.name) == ("gaussian", "identity")
    ):
        weight, y = _working_response(problem, y, weight, auxiliary)
    y = y - offset if offset.any() else y
    if (n_rows := padded_size(y.shape[1])) > y.shape[1]:
        weight, y = pad(weight, len(weight), n_rows), pad(y, len(y), n_rows)
    return WorkingData(weight, y, level)


def _working_response(
    problem: Problem, y: NDArray, weight: NDArray, auxiliary: NDArray
) -> tuple[NDArray, NDArray]:
    """The weights and responses of one step of IRLS, taken from near the responses themselves."""
    family, mean = problem.family, inner_mean(problem)[:, None]
    trust: NDArray | float = 1.0 if family.has_expected_information else _TRUST
    if family.reaches_edge:  # a row is believed once it should hold a few events
        events = weight * np.minimum(mean - family.mean_range[0], family.mean_range[1] - mean)
        trust = events / (events + _FEW_EVENTS)
    eta = to_predictor(problem, mean + trust * (y - mean))
    if not family.has_expected_information:
        return weight, eta
    information, step = over_rows(
        _scoring_step, Likelihood(family, problem.link), Rows(y, weight), auxiliary, eta[:, None]
    )
    return information, eta + step


def _scoring_step(
    likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array
) -> tuple[Array, Array]:
    terms = likelihood.terms(rows, auxiliary, eta)
    information, score = terms.fisher[-1, -1], terms.score[-1]
    is_usable = (information > 0) & jnp.isfinite(information + score)
    return jnp.where(is_usable, information, 0.0), jnp.where(is_usable, -score / information, 0.0)
