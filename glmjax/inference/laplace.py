"""The marginal likelihood under a prior, by Laplace's method (Tierney and Kadane 1986)."""

import numpy as np

from .._types import NDArray
from ..fitting import Solution, Status
from ..fitting.curvature import posterior_information
from ..fitting.information import scaled_eigen
from ..problem.prior import log_densities
from ..problem.problem import Problem
from . import measures


def log_evidence(problem: Problem, solution: Solution, total: measures.Totals) -> NDArray:
    """loglik + log prior + ½ log det(2π H⁻¹), for the Hessian H of minus their sum.

    The integral is over the free coefficients, with the family's parameters at their estimates.
    """
    assert problem.prior is not None
    parameters, theta = problem.parameters, solution.theta
    dispersion = measures.posterior_dispersion(problem, total)
    hessian = sum(posterior_information(problem, theta, dispersion, is_observed=True))
    free = ~parameters.is_fixed & (np.arange(parameters.size) >= parameters.n_hidden)
    hessian = hessian / (2 * np.pi * dispersion[:, None, None])
    hessian = np.where(free[:, None] & free[:, :, None], hessian, np.eye(parameters.size))
    scale, values, _ = scaled_eigen(hessian)
    log_det = np.log(values).sum(1) + 2 * np.log(scale).sum(1)
    peak = measures.loglik(problem, total) + log_densities(problem.prior, theta)
    is_inside = (solution.status <= Status.BOUNDARY) & ~(solution.at_bound & free).any(1)
    return np.where(is_inside, peak - log_det / 2, np.nan)
