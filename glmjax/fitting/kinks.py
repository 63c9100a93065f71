"""Optima on a kink, as `maximum`, `abs` or a Laplace likelihood make, where the gradient jumps.

No gradient is zero there, but zero lies in the convex hull of those nearby. Gradient sampling
(Burke, Lewis and Overton 2005) steps against the hull's shortest vector, in a shrinking radius.
"""

import jax
import numpy as np

from .._types import NDArray
from ..core.loop import Exit
from ..core.tolerances import ILL_CONDITIONED
from ..problem.arrays import pick
from ..problem.problem import Problem
from .evidence import estimated, information, loss_unit
from .information import inflation, inverse_root, is_unknown, scaled_eigen, variances
from .records import improved, take
from .search.roles import has_kinks
from .solver import Run, Solver

# The neighbourhood's radius in standard errors: at first, where it proves an optimum, and at last.
_WIDE, _NARROW, _LAST = 0.03, 1e-3, 1e-6
_SHRINKING = 5
_LENGTHS = 4.0 ** np.arange(1, -8, -1)  # of a step, relative to Fisher scoring's
_MOST_ROUNDS = 100
_LEAST_STEPS = 50  # a user who allows fewer is counting them


def settle_on_kinks(solver: Solver, members: NDArray, run: Run) -> Run:
    problem = solver.problem
    stuck = np.flatnonzero((run.exit == Exit.STALLED) | (run.exit == Exit.LIMIT))
    if not len(stuck) or problem.max_steps < _LEAST_STEPS or not _may_have_kinks(problem):
        return run
    own, before = members[stuck], take(run, stuck)
    theta, is_settled = _sampled_descent(solver, own, before)
    after = solver.evaluate(own, theta, before.peak)
    free = estimated(problem, own, theta)
    # The Hessian of a loss such as |y - mean| is zero. The scores' outer product then serves.
    matrices = information(problem, after)
    is_curved = scaled_eigen(matrices * free[:, None] * free[:, :, None])[1] > 1 / ILL_CONDITIONED
    hessian = np.where(
        (is_curved.sum(1) == free.sum(1))[:, None, None], after.hessian, after.fisher
    )
    matrices = information(problem, after := after._replace(hessian=hessian))
    root = inverse_root(matrices, free)
    after = after._replace(
        exit=np.where(is_settled, Exit.MINIMUM, before.exit),
        steps=before.steps,
        polished=theta,
        root=root,
        is_regular=(inflation(variances(root), matrices) < ILL_CONDITIONED).all(1),
    )
    return improved(run, stuck, after, is_settled)


def _may_have_kinks(problem: Problem) -> bool:
    is_users = not (problem.family.has_expected_information and problem.link.is_builtin)
    return is_users or (not problem.predictor.is_linear and has_kinks(problem.curve.function))


def _sampled_descent(solver: Solver, members: NDArray, run: Run) -> tuple[NDArray, NDArray]:
    """Where it ends, and whether that is stationary."""
    problem, (count, size) = solver.problem, run.theta.shape
    theta, loss, active = run.theta.copy(), run.loss.copy(), run.active.copy()
    radius, is_settled = np.full(count, _WIDE), np.zeros(count, bool)
    unit, rng = np.sqrt(loss_unit(problem, members, run)), np.random.default_rng(0)

    def around(going: NDArray, moves: NDArray) -> Run:
        points = (theta[going, None] + moves).reshape(-1, size)
        found = solver.evaluate(np.repeat(members[going], moves.shape[1]), points)
        return jax.tree.map(lambda v: v.reshape(*moves.shape[:2], *v.shape[1:]), found)

    for _ in range(_MOST_ROUNDS):
        if not len(going := np.flatnonzero(radius >= _LAST)):
            break
        root = inverse_root(run.fisher[going], ~active[going]) * unit[going, None, None]
        root[is_unknown(root)] = 0.0
        directions = rng.standard_normal((2 * size + 2, size)) / np.sqrt(size)
        directions = np.vstack([np.zeros(size), directions, -directions])
        near = around(going, radius[going, None, None] * directions @ root.swapaxes(1, 2))
        lasso = pick(problem.strengths[0], members[going])[:, None] * np.sign(near.theta)
        gradients = (near.gradient + lasso) @ root / unit[going, None, None] ** 2
        shortest = np.array([_shortest_in_hull(own) for own in gradients])
        is_level = np.linalg.norm(shortest, axis=1) <= radius[going]
        is_settled[going] = np.where(radius[going] <= _NARROW, is_settled[going] | is_level, False)

        tried = around(going, -_LENGTHS[:, None] * (root @ shortest[:, :, None]).swapaxes(1, 2))
        best = take(tried, (np.arange(len(going)), tried.loss.argmin(1)))
        has_gained = best.loss < loss[going] - run.rounding[going]
        moved = going[has_gained]
        theta[moved], loss[moved] = best.theta[has_gained], best.loss[has_gained]
        active[moved] = best.active[has_gained]
        radius[going[is_level | ~has_gained]] /= _SHRINKING
    return theta, is_settled


def _shortest_in_hull(vectors: NDArray) -> NDArray:
    """By non-negative least squares (Lawson and Hanson 1974). A vector with NaN is left out."""
    from scipy.optimize import nnls

    if not len(vectors := vectors[np.isfinite(vectors).all(1)]):
        return np.full(vectors.shape[1], np.nan)
    system = np.vstack([vectors.T, np.ones(len(vectors))])
    weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(vectors))[0]
    return weights @ vectors / weights.sum()
