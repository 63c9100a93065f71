"""The curvature of a posterior at its mode. The steps had only a definite stand-in for it."""

from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..core.newton import Newton
from ..problem.prior import curvatures
from ..problem.problem import Problem
from .dispatch import chunks
from .evidence import information
from .solver import Solver
from .strategy import choose_objective, sizes


def posterior_information(
    problem: Problem, theta: NDArray, dispersion: NDArray, is_observed: bool
) -> tuple[NDArray, NDArray]:
    """The data's information I and the prior's φS, at unit dispersion: (members, size, size)."""
    assert problem.prior is not None
    plain, matrices = replace(problem, prior=None), []
    for chunk in chunks(plain):
        part = plain.take(chunk)
        objective = choose_objective(part, sizes(part).lanes, exact_hessian=is_observed)
        solver = Solver(part, direction=Newton(objective))
        run = solver.evaluate(np.arange(part.n_members), theta[chunk])
        matrices.append(run.hessian if is_observed else information(part, run))
    return np.concatenate(matrices), dispersion[:, None, None] * curvatures(problem.prior, theta)
