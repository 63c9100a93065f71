"""What a solved problem says about each row, and the totals that follow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.likelihood import Likelihood, Rows
from ..families import Categorical
from ..families.base import with_row_data
from ..fitting import Solution, Status, first_order, solve, symmetric
from ..fitting.curvature import posterior_information
from ..fitting.information import inverse_root, is_indefinite
from ..fitting.records import join, take
from ..fitting.reparameterisation import working_eta
from ..fitting.rowwise import WHOLE, in_numpy, on_tile, over_rows, over_tiles
from ..links import LINKS, Link
from ..problem.arrays import weighted_sum
from ..problem.design import Design
from ..problem.observations import Observations
from ..problem.parameters import Layout, read_parameters
from ..problem.predictor import Predictor
from ..problem.problem import Problem
from ..runtime.schedule import LOCAL, run_here, split

TINY = 1e-300  # a floor for a divisor that may be zero
_CHUNK_OBSERVATIONS = 2**20  # 8 MB an array, which bounds the memory that a thread takes
_LEAST_CHUNK = 2**16  # observations; fewer are not worth a thread
_FEW_OBSERVATIONS = 2**14  # NumPy is done with these before a compiled program has started


class Totals(NamedTuple):
    """(members,)."""

    nobs: NDArray
    deviance: NDArray
    pearson: NDArray
    loss: NDArray


def over_members[Result: Any](
    work: Callable[..., Result], problem: Problem, *records: Any, is_wide: bool = False
) -> Result:
    """`work(problem, *records)` on chunks of members that fit in memory, its results joined.

    Records and results are arrays or named tuples of them. Work that `is_wide` holds a number for
    each row and parameter.
    """

    def on_chunk(_: None, members: slice) -> Any:
        parts = [take(r, members) if isinstance(r, tuple) else r[members] for r in records]
        return work(problem.take(members), *parts)

    size = max(problem.n_rows, 1) * (problem.parameters.size if is_wide else 1)
    chunks = split(
        problem.n_members, max(_CHUNK_OBSERVATIONS // size, 1), max(_LEAST_CHUNK // size, 1)
    )
    if len(chunks) == 1:
        return run_here(lambda *_: work(problem, *records), None, None)
    parts = LOCAL.map(on_chunk, None, chunks)
    if isinstance(first := next(parts), tuple):
        return cast(Result, join([first, *parts]))
    # Filled as the chunks arrive, since a value for each row is too much to hold twice.
    whole = np.empty_like(first, shape=(problem.n_members, *first.shape[1:]))
    for members, part in zip(chunks, chain([first], parts), strict=True):
        whole[members] = part
    return whole


def eta_of(problem: Problem, solution: Solution, predictor: Predictor | None = None) -> NDArray:
    """The fitted predictors, (members, predictors, rows), on other inputs if they are given."""
    predictor = predictor or problem.predictor
    if solution.working is None:
        eta = predictor.eta(solution.theta[:, problem.n_auxiliary :])
    else:
        eta = working_eta(problem, predictor, solution.working[:, problem.n_auxiliary :])
    return eta if predictor.blank is None else np.where(predictor.blank[:, None], np.nan, eta)


def _expected(likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array) -> Array:
    return likelihood.family.expected(likelihood.mean(rows, eta), auxiliary)


def _variance(likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array) -> Array:
    return likelihood.family.variance(likelihood.mean(rows, eta), auxiliary)


def _pearson(likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array) -> Array:
    if likelihood.family.is_categorical:
        return jnp.full_like(rows.y, jnp.nan)
    mean = likelihood.mean(rows, eta)
    error, variance = (
        with_row_data(rows.y).y - mean.value,
        likelihood.family.variance(mean, auxiliary),
    )
    return mean.xp.where(error == 0, 0.0, error / mean.xp.sqrt(variance))


def _deviance(likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array) -> Array:
    return likelihood.family.deviance(rows.y, likelihood.mean(rows, eta), auxiliary)


def _loss(likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array) -> Array:
    return likelihood.family.loss(rows.y, likelihood.mean(rows, eta), auxiliary)


def _summands(
    likelihood: Likelihood, rows: Rows, auxiliary: Array, eta: Array
) -> tuple[Array, Array, Array]:
    arguments = (likelihood, rows, auxiliary, eta)
    return _deviance(*arguments), _pearson(*arguments) ** 2, _loss(*arguments)


def predicted(problem: Problem, theta: NDArray, eta: NDArray) -> NDArray:
    """The means at `eta`, with the problem's offset and exposure; classes on a last axis."""
    rows: Rows = Rows._make(
        [None, None, problem.observations.offset, problem.observations.exposure]
    )
    over = in_numpy if problem.link.is_builtin and not problem.family.is_categorical else over_rows
    return over(_expected, problem.likelihood, rows, theta[:, : problem.n_auxiliary], eta)


def _takes_numpy(problem: Problem) -> bool:
    return problem.family.takes_numpy and problem.link.is_builtin


def _own_rows(
    problem: Problem, solution: Solution, eta: NDArray | None
) -> tuple[Likelihood, Rows, NDArray, NDArray]:
    """The arguments of `over_rows` that follow the function."""
    observations = problem.observations
    y = observations.annotated(problem.sample.y)
    rows: Rows = Rows._make([y, None, observations.offset, observations.exposure])
    eta = eta_of(problem, solution) if eta is None else eta
    return problem.likelihood, rows, solution.theta[:, : problem.n_auxiliary], eta


def on_rows(
    function: Callable[..., Any], problem: Problem, solution: Solution, eta: NDArray | None = None
) -> Any:
    """`over_rows` on the problem's own rows. Values in rows that are absent mean nothing."""
    return over_rows(function, *_own_rows(problem, solution, eta))


@dataclass(frozen=True, eq=False)
class RowValues:
    """(members, rows), for one occurrence of each row at unit weight and dispersion.

    Each takes a pass over the rows, so it is worked out when it is asked for.
    """

    problem: Problem
    solution: Solution
    eta: NDArray

    def of(self, function: Callable[..., Any]) -> Any:
        over = in_numpy if _takes_numpy(self.problem) else over_rows
        return over(function, *_own_rows(self.problem, self.solution, self.eta))

    @cached_property
    def mean(self) -> NDArray:
        return predicted(self.problem, self.solution.theta, self.eta)

    @property
    def variance(self) -> NDArray:
        return self.of(_variance)

    @property
    def deviance(self) -> NDArray:
        return self.of(_deviance)

    @property
    def loss(self) -> NDArray:
        return self.of(_loss)


def row_values(problem: Problem, solution: Solution, eta: NDArray | None = None) -> RowValues:
    return RowValues(problem, solution, eta_of(problem, solution) if eta is None else eta)


def saturated_loss(problem: Problem, solution: Solution) -> NDArray:
    """Each row's loss if its mean were its response, or far beyond it where that is censored."""
    y, row_data = problem.sample.y, problem.observations.family_data
    plain = replace(
        problem, link=LINKS["identity"], observations=Observations(y, family_data=row_data)
    )
    loss = row_values(plain, solution, y[:, None]).loss
    return np.where(problem.censoring == 0, loss, 0.0)


def pearson_residuals(problem: Problem, values: RowValues) -> NDArray:
    return values.of(_pearson) * np.sqrt(problem.sample.weight)


def totals(problem: Problem, solution: Solution, eta: NDArray | None = None) -> Totals:
    sample, used = problem.sample, problem.observations.used
    weight, has_gaps = sample.weight * sample.count, not used.all()
    arguments, sums = _own_rows(problem, solution, eta), np.zeros((3, problem.n_members))
    if _takes_numpy(problem) and problem.n_members * problem.n_rows <= _FEW_OBSERVATIONS:
        tiles = iter([(WHOLE, in_numpy(_summands, *arguments))])
    else:
        tiles = over_tiles(_summands, *arguments)
    for tile, summands in tiles:
        weights = on_tile(weight, tile)
        for total, terms in zip(sums, summands, strict=True):
            terms = np.where(on_tile(used, tile), terms, 0.0) if has_gaps else terms
            total[tile[0]] += weighted_sum(terms, weights)
    nobs = np.full(problem.n_members, sample.count.sum(-1))
    deviance, pearson, loss = np.where(nobs > 0, sums, np.nan)
    if problem.family.has_saturated_model:
        deviance = np.maximum(deviance, 0.0)
    return Totals(nobs, deviance, pearson, loss)


def loglik(problem: Problem, total: Totals) -> NDArray:
    if not problem.family.has_likelihood:
        return np.full(problem.n_members, np.nan)
    values = problem.family.loglik(problem.sample, total.loss, total.deviance)
    return values if problem.is_quasi is None else np.where(problem.is_quasi, np.nan, values)


def constant_problem(problem: Problem) -> Problem:
    """The same observations under a constant mean."""
    family, split = problem.family, problem.n_auxiliary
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
    parameters = parameters.with_auxiliary_bounds(problem.parameters, split)
    return Problem(
        design, family, problem.link, problem.observations, parameters, is_quasi=problem.is_quasi
    )


def constant_link(problem: Problem) -> Link:
    """The link of `constant_fit`: the identity where the constant is the mean response."""
    observations, family = problem.observations, problem.family
    folds_exposure = observations.exposure is None or family.exposure_power is not None
    is_mean = family.pools_rows and observations.offset is None and folds_exposure
    return LINKS["identity"] if is_mean else problem.link


def constant_fit(problem: Problem, theta: NDArray | None = None) -> tuple[Problem, Solution]:
    """The best constant mean, with the auxiliary parameters held as in `theta` if it is given."""
    null = replace(constant_problem(problem), link=constant_link(problem))
    split = problem.n_auxiliary
    if problem.family.pools_rows and problem.rows.offset is None and problem.rows.exposure is None:
        solution = Solution.empty(problem.n_members, 1, Status.CONVERGED)
        solution.theta[:, 0], solution.root[:] = problem.mean_response, 1.0  # never reported
        solution.status[np.isnan(problem.mean_response)] = Status.NO_DATA
        null.__dict__["sample"] = problem.sample  # the same, and dear to convert again
        return null, solution
    if theta is not None and split:
        auxiliary = np.pad(np.nan_to_num(theta[:, :split]), [(0, 0), (0, 1)])
        null = replace(
            null, parameters=null.parameters.holding(np.arange(split + 1) < split, auxiliary)
        )
    return null, solve(null)


def null_totals(
    problem: Problem, solution: Solution, held_out: Observations | None = None
) -> Totals:
    """Under R's null model: a constant, but a predictor of zero for a `glm` with no intercept.

    It is fitted to the problem's observations, and scored on them or on others.
    """
    family, predictor = problem.family, problem.predictor
    has_level = family.is_categorical and family.auxiliary
    level = np.zeros((problem.n_members, family.n_predictors))
    if not predictor.is_linear or predictor.has_intercept or has_level:
        # Deviances compare only at the same auxiliary parameters.
        theta = solution.theta if family.has_saturated_model else None
        problem, solution = constant_fit(problem, theta)
        level = level if has_level else solution.theta[:, problem.n_auxiliary :]
    eta = np.broadcast_to(level[:, :, None], (*level.shape, problem.n_rows))
    scored = problem if held_out is None else replace(problem, observations=held_out)
    return totals(scored, solution, eta)


def posterior_dispersion(problem: Problem, total: Totals) -> NDArray:
    """(members,): the dispersion that goes with a posterior's mode, deviance/n."""
    return total.deviance / total.nobs if problem.profiles_dispersion else np.ones(len(total.nobs))


def posterior_root(
    problem: Problem, solution: Solution, is_observed: bool = False, holds_auxiliary: bool = False
) -> tuple[NDArray, NDArray]:
    """The root of (I + φS)⁻¹, for the information I and the prior's curvature S; and φS."""
    dispersion = posterior_dispersion(problem, totals(problem, solution))
    data, prior = posterior_information(problem, solution.theta, dispersion, is_observed)
    free = np.broadcast_to(~problem.parameters.is_fixed, solution.theta.shape).copy()
    free[:, : problem.parameters.n_hidden * holds_auxiliary] = False
    root = inverse_root(data + prior, free)
    is_lost = is_indefinite(data + prior, free & ~solution.undetermined)
    root[is_lost | (solution.status >= Status.FAILED)] = np.nan
    return root, prior


def unit_root(problem: Problem, solution: Solution) -> NDArray:
    """The root of the inverse information at unit dispersion."""
    if problem.prior is not None:
        return over_members(lambda *chunk: posterior_root(*chunk)[0], problem, solution)
    if solution.root is None:
        return first_order.covariance_root(problem, solution)
    return solution.root


def unit_cov(problem: Problem, solution: Solution) -> NDArray:
    return solution._replace(root=unit_root(problem, solution)).cov


def _less_absent_classes(problem: Problem, n_classes: int, cost: NDArray) -> NDArray:
    """A class of the batch's that a member lacks takes no cut point, and no log odds of its own."""
    y, used, predictor = problem.observations.y, problem.observations.used, problem.predictor
    n_absent = sum(~((y == k) & used).any(1) for k in range(n_classes))
    # A curve's parameters do not belong to one class each.
    each = 1 if problem.n_auxiliary else predictor.width * predictor.is_linear
    return cost * (np.arange(cost.shape[1]) >= each * np.minimum(n_absent, n_classes - 1)[:, None])


def _shares_of_prior(problem: Problem, solution: Solution) -> NDArray:
    root, prior = posterior_root(problem, solution)
    shares = np.vecdot(prior @ root, root)
    return np.where(np.isnan(shares) | solution.undetermined, 0.0, shares)


def degrees_of_freedom(problem: Problem, solution: Solution) -> NDArray:
    """What each estimated parameter costs, (members, size): 1, or less under a penalty.

    Under a quadratic penalty S it is the diagonal of I - (H + S)⁻¹S, for the information H (Hastie
    and Tibshirani 1990). A lasso counts those that are not zero (Zou, Hastie and Tibshirani 2007).
    A prior's curvature counts as such a penalty.
    """
    cost = (~problem.parameters.is_fixed & ~solution.dropped).astype(float)
    if problem.prior is not None:
        return cost - over_members(_shares_of_prior, problem, solution)
    if (penalty := problem.penalty) is None:
        if isinstance(problem.family, Categorical):
            return _less_absent_classes(problem, problem.family.n_classes, cost)
        return cost
    is_idle = (solution.theta == 0) | symmetric.repeats_a_class(problem, solution.theta)
    cost = np.where((penalty.l1 > 0) & is_idle, 0.0, cost)
    if not penalty.l2.any():
        return cost
    scaled = np.sqrt(problem.strengths[1])[..., None]
    scaled = scaled * unit_root(problem, solution)
    return cost - np.vecdot(penalty.matrix @ scaled if penalty.has_matrix else scaled, scaled)
