"""What a solved problem says about each row, and the totals that follow."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ._types import Array, NDArray
from .engine import Solution, Status, first_order, solve
from .engine.fields import field_eta
from .engine.records import join, take
from .engine.rowwise import over_rows
from .engine.schedule import LOCAL, split
from .engine.terms import Noise
from .links import LINKS, Link
from .problem.arrays import weighted_sum
from .problem.curve import Curve
from .problem.design import Design
from .problem.observations import Observations
from .problem.parameters import Layout, read_parameters
from .problem.problem import Problem, Rows

_CHUNK_OBSERVATIONS = 2**20


class RowValues(NamedTuple):
    """(members, rows), for one occurrence of each row at unit weight and dispersion."""

    mean: Any  # with classes on a last axis in the categorical families
    variance: Any
    deviance: Any
    loss: Any


class Totals(NamedTuple):
    """(members,)."""

    nobs: NDArray
    deviance: NDArray
    pearson: NDArray
    loss: NDArray


def over_members(
    work: Callable[..., Any], problem: Problem, *records: Any, is_wide: bool = False
) -> Any:
    """`work(problem, *records)` on chunks of members that fit in memory, its results joined.

    Records and results are arrays or named tuples of them. Work that `is_wide` holds a number for
    each row and parameter.
    """

    def on_chunk(_: None, members: slice) -> Any:
        parts = [take(r, members) if isinstance(r, tuple) else r[members] for r in records]
        return work(problem.take(members), *parts)

    size = max(problem.n_rows, 1) * (problem.parameters.size if is_wide else 1)
    chunks = split(problem.n_members, max(_CHUNK_OBSERVATIONS // size, 1), max(2**16 // size, 1))
    parts = list(LOCAL.map(on_chunk, None, chunks))
    return join(parts) if isinstance(parts[0], tuple) else np.concatenate(parts)


def eta_of(
    problem: Problem, solution: Solution, predictor: Design | Curve | None = None
) -> NDArray:
    """The fitted predictors, (members, predictors, rows), on other inputs if they are given."""
    predictor = predictor or problem.predictor
    if solution.working is None:
        eta = predictor.eta(solution.theta[:, problem.n_shapes :])
    else:
        eta = field_eta(problem.predictor, predictor, solution.working[:, problem.n_shapes :])
    return eta if predictor.blank is None else np.where(predictor.blank[:, None], np.nan, eta)


def _row_values(noise: Noise, rows: Rows, shapes: Array, eta: Array) -> RowValues:
    family, mean = noise.family, noise.mean(rows, eta)
    return RowValues(
        family.expected(mean, shapes),
        family.variance(mean, shapes),
        family.deviance(rows.y, mean, shapes),
        family.loss(rows.y, mean, shapes),
    )


def _expected(noise: Noise, rows: Rows, shapes: Array, eta: Array) -> Array:
    return noise.family.expected(noise.mean(rows, eta), shapes)


def _as_rows(y: Any, offset: Any, exposure: Any) -> Rows:
    return Rows(y, None, *[None if a is None else np.asarray(a, float) for a in (offset, exposure)])


def predicted(
    problem: Problem, theta: NDArray, eta: NDArray, offset: Any, exposure: Any
) -> NDArray:
    rows, noise = _as_rows(None, offset, exposure), Noise(problem.family, problem.link)
    return over_rows(_expected, noise, rows, theta[:, : problem.n_shapes], eta)


def on_rows(
    function: Callable[..., Any], problem: Problem, solution: Solution, eta: NDArray | None = None
) -> Any:
    """`over_rows` on the problem's own rows. Values in rows that are absent mean nothing."""
    observations, noise = problem.observations, Noise(problem.family, problem.link)
    rows = _as_rows(problem.sample.y, observations.offset, observations.exposure)
    eta = eta_of(problem, solution) if eta is None else eta
    return over_rows(function, noise, rows, solution.theta[:, : problem.n_shapes], eta)


def row_values(problem: Problem, solution: Solution, eta: NDArray | None = None) -> RowValues:
    return on_rows(_row_values, problem, solution, eta)


def saturated_loss(problem: Problem, solution: Solution) -> NDArray:
    """Each row's loss if its mean were its response."""
    y = problem.sample.y
    plain = replace(problem, link=LINKS["identity"], observations=Observations(y))
    return row_values(plain, solution, y[:, None]).loss


def pearson_residuals(problem: Problem, values: RowValues) -> NDArray:
    if problem.family.is_categorical:
        return np.full(values.loss.shape, np.nan)
    error = problem.sample.y - values.mean
    return np.where(error == 0, 0.0, error * np.sqrt(problem.sample.weight / values.variance))


def totals(problem: Problem, solution: Solution, eta: NDArray | None = None) -> Totals:
    sample, values = problem.sample, row_values(problem, solution, eta)
    used, weight = problem.observations.used, sample.weight * sample.count
    nobs = np.broadcast_to(sample.count.sum(-1), problem.n_members)

    def total(terms: NDArray, weight: NDArray) -> NDArray:
        terms = terms if used.all() else np.where(used, terms, 0.0)
        return np.where(nobs > 0, weighted_sum(terms, weight), np.nan)

    deviance = total(values.deviance, weight)
    if problem.family.has_saturated_model:
        deviance = np.maximum(deviance, 0.0)
    pearson = total(pearson_residuals(problem, values) ** 2, sample.count)
    return Totals(nobs, deviance, pearson, total(values.loss, weight))


def loglik(problem: Problem, total: Totals) -> NDArray:
    if not problem.family.has_likelihood:
        return np.full(problem.n_members, np.nan)
    return problem.family.loglik(problem.sample, total.loss, total.deviance)


def constant_problem(problem: Problem) -> Problem:
    """The same observations under a constant mean."""
    family, split = problem.family, problem.n_shapes
    has_intercept = not (family.is_categorical and split)
    design = replace(
        Design.of(
            np.ones((problem.n_rows, int(has_intercept))),
            has_intercept=has_intercept,
            n_predictors=family.n_predictors,
        ),
        columns=Layout.of({"intercept": ()} if has_intercept else {}),
    )
    parameters = read_parameters(design.layout, family, ())
    parameters = parameters.with_shape_bounds(problem.parameters, split)
    return Problem(design, family, problem.link, problem.observations, parameters)


def constant_link(problem: Problem) -> Link:
    """The link of `constant_fit`: the identity where the constant is the mean response."""
    observations, family = problem.observations, problem.family
    folds_exposure = observations.exposure is None or family.exposure_power is not None
    is_mean = family.pools_rows and observations.offset is None and folds_exposure
    return LINKS["identity"] if is_mean else problem.link


def constant_fit(problem: Problem, theta: NDArray | None = None) -> tuple[Problem, Solution]:
    """The best constant mean, with the family's shapes held at those in `theta` if it is given."""
    null, split = replace(constant_problem(problem), link=constant_link(problem)), problem.n_shapes
    if problem.family.pools_rows and problem.rows.offset is None and problem.rows.exposure is None:
        solution = Solution.empty(problem.n_members, 1, Status.CONVERGED)
        solution.theta[:, 0] = problem.mean_response
        solution.status[np.isnan(problem.mean_response)] = Status.NO_DATA
        null.__dict__["sample"] = problem.sample  # the same, and dear to convert again
        return null, solution
    if theta is not None and split:
        shapes = np.pad(np.nan_to_num(theta[:, :split]), [(0, 0), (0, 1)])
        null = replace(
            null, parameters=null.parameters.holding(np.arange(split + 1) < split, shapes)
        )
    return null, solve(null)


def null_totals(
    problem: Problem, solution: Solution, held_out: Observations | None = None
) -> Totals:
    """Under R's null model: a constant, but a predictor of zero for a `glm` with no intercept.

    It is fitted to the problem's observations, and scored on them or on others.
    """
    family, predictor, eta = problem.family, problem.predictor, None
    has_level = family.is_categorical and family.shapes
    if isinstance(predictor, Design) and not (predictor.has_intercept or has_level):
        null, eta = problem, np.zeros((problem.n_members, family.n_predictors, problem.n_rows))
    else:  # deviances compare only at the same shapes
        null, solution = constant_fit(
            problem, solution.theta if family.has_saturated_model else None
        )
    return totals(null if held_out is None else replace(null, observations=held_out), solution, eta)


def unit_cov(problem: Problem, solution: Solution) -> NDArray:
    """The inverse information at unit dispersion."""
    if solution.cov is None:
        return first_order.inverse_information(problem, solution)
    return solution.cov


def degrees_of_freedom(problem: Problem, solution: Solution) -> NDArray:
    """What each estimated parameter costs, (members, size): 1, or less under a penalty."""
    cost = (~problem.parameters.is_fixed & ~solution.dropped).astype(float)
    if (penalty := problem.penalty) is None:
        return cost
    if penalty.l2.any():
        root = np.sqrt(penalty.l2 * problem.total_weight[:, None])
        cov = unit_cov(problem, solution)
        cost = cost - root * np.vecdot(cov * root[:, None, :], penalty.matrix)
    return np.where((penalty.l1 > 0) & (solution.theta == 0), 0.0, cost)
