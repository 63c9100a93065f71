"""The covariance of the estimates: expected, observed, sandwich, clustered and HAC.

Each is built as a root R, with R Rᵀ the covariance, so that the variance of a combination of
parameters suffers no cancellation where columns are uncentred or estimates have run away.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._types import NDArray
from ..core.newton import Newton
from ..core.tolerances import ILL_CONDITIONED
from ..families.shaped import NegativeBinomial
from ..fitting import Solution, Status
from ..fitting.conditioning import condition
from ..fitting.dispatch import chunks
from ..fitting.evidence import estimated, information
from ..fitting.information import inflation, inverse_root, is_indefinite, square_root, variances
from ..fitting.records import take
from ..fitting.reparameterisation import in_coefficients, linear_form
from ..fitting.solver import Solver
from ..fitting.strategy import choose_objective, sizes
from ..problem.problem import Problem
from . import measures
from .limits import within_bounds
from .replicates import pooled
from .sandwich import UNSEEN, CovKind, meat, within_one_cluster


def covariance_root(
    problem: Problem, solution: Solution, dispersion: NDArray, kind: CovKind
) -> NDArray:
    """(members, size, size) over all parameters, as if no bound held."""
    work = partial(cov_root, kind=kind)
    if _is_expected(problem, kind):
        return work(problem, solution, dispersion)
    return measures.over_members(work, problem, solution, dispersion, is_wide=True)


def _is_expected(problem: Problem, kind: CovKind) -> bool:
    if kind != "observed":
        return kind == "expected"
    is_linear = problem.predictor.is_linear and not problem.firth
    is_canonical = problem.likelihood.is_canonical
    has_exposure = problem.observations.exposure is not None
    keeps_form = not has_exposure or problem.family.exposure_power is not None
    return is_linear and is_canonical and keeps_form


def cov_root(problem: Problem, solution: Solution, dispersion: NDArray, kind: CovKind) -> NDArray:
    if _is_expected(problem, kind):
        return measures.unit_root(problem, solution) * np.sqrt(dispersion)[:, None, None]
    if kind == "observed":
        is_conditional = isinstance(problem.family, NegativeBinomial)  # on theta, as in R
        root = information_root(problem, solution, True, is_conditional)
        return root * np.sqrt(dispersion)[:, None, None]
    bread = measures.unit_root(problem, solution)
    variance = meat(problem, solution, bread, kind)
    root = bread @ square_root(variance)
    if (unseen := within_one_cluster(problem, solution, bread, variance, kind)).any():
        root[np.vecdot(bread @ unseen, bread) > UNSEEN * variances(bread)] = np.nan
    return root


def as_fitted(problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
    """A reparameterised model as the GLM that was fitted, whose coefficients stay finite where
    its own parameters run away."""
    if solution.working is None:
        return problem, solution
    problem, unknown = (
        replace(in_coefficients(problem), search=None),
        np.ones_like(solution.dropped),
    )
    solution = solution._replace(theta=solution.working, working=None, undetermined=unknown)
    return problem, solution._replace(root=information_root(problem, solution))


def information_root(
    problem: Problem, solution: Solution, is_observed: bool = False, holds_auxiliary: bool = False
) -> NDArray:
    """The root of the inverse information, worked out afresh; NaN where it is indefinite."""
    if problem.prior is not None:
        return measures.posterior_root(problem, solution, is_observed, holds_auxiliary)[0]
    size = problem.parameters.size
    roots = np.full((problem.n_members, size, size), np.nan)
    solution = solution._replace(theta=within_bounds(problem.parameters, solution.theta))
    work = partial(_inverted, is_observed=is_observed, holds_auxiliary=holds_auxiliary)
    for chunk in chunks(problem):
        members = np.arange(problem.n_members)[chunk]
        if not len(members := members[solution.status[chunk] < Status.FAILED]):
            continue
        part = problem.take(members)
        part = pooled(part) if problem.is_worth_pooling else part
        roots[members], is_ill = work(part, take(solution, members))
        if (form := linear_form(part)) is not None and not form.keeps_coefficients:
            part = form.problem
        for i in np.flatnonzero(is_ill & part.predictor.is_linear):
            conditioned, transform, *_ = condition(part.take(np.array([i])))
            own = take(solution, members[[i]])
            own = own._replace(theta=np.linalg.solve(transform, own.theta.T).T)
            roots[members[i]] = transform @ work(conditioned, own)[0][0]
    return roots


def _inverted(
    problem: Problem, solution: Solution, is_observed: bool, holds_auxiliary: bool
) -> tuple[NDArray, NDArray]:
    """The roots, and which of them have lost half their digits."""
    members = np.arange(problem.n_members)
    objective = choose_objective(problem, sizes(problem).lanes, exact_hessian=is_observed)
    run = Solver(problem, direction=Newton(objective)).evaluate(members, solution.theta)
    free = estimated(problem, members, run.theta) & ~solution.dropped
    free[:, : problem.parameters.n_hidden * holds_auxiliary] = False
    matrices = run.hessian if is_observed else information(problem, run)
    root, is_known = inverse_root(matrices, free), free & ~solution.undetermined
    is_ill = np.any(is_known & (inflation(variances(root), matrices) > ILL_CONDITIONED), axis=1)
    root[is_indefinite(matrices, is_known)] = np.nan
    return root, is_ill
