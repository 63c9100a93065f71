"""Other explanations of a member's data that fit nearly as well: another optimum, or a constant.

A standard error describes one peak of the likelihood, and knows nothing of these.
"""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..families.exponential import special
from ..fitting import first_order
from ..problem.absent import MissingFunction
from ..runtime.schedule import LOCAL, run_here, split
from .base import BaseFit
from .branches import n_trials, rival_optima
from .replicates import members_per_job
from .robust import profile_dispersions
from .walks import Plan, Walks

LEVEL = 0.95  # at which a test accepts an explanation that fits nearly as well
_FURTHEST = 3.0  # the root of the rise in scaled deviance, up to which rivals are looked for
_NEGLIGIBLE = 1e-9  # a smaller p-value of the constant leaves the usual ones as they are
_FEWEST_MEMBERS = 64  # that are worth a thread


class Rivals(NamedTuple):
    rise: NDArray  # (members,): in scaled deviance, to the next best optimum; infinite if far
    constant: NDArray  # (members,): the p-value of a constant mean; 0 where none was tested
    is_idle: NDArray  # (members, size): parameters that could be anything under that constant
    least_pvalue: NDArray  # (members, size): of an explanation with a parameter at or past zero


def rivals_of(fit: BaseFit) -> Rivals:
    """Kept with the fit, since it costs about as much as the fit did."""
    if "rivals" not in vars(fit):
        problem, zeros = fit.problem, np.zeros(fit.estimates.shape)
        found = Rivals(zeros[:, 0] + np.inf, zeros[:, 0], zeros > 0, zeros)
        with contextlib.suppress(MissingFunction), np.errstate(all="ignore"):
            if not (problem.predictor.is_linear or first_order.is_large(problem)):
                found = _found(fit) or found
        vars(fit)["rivals"] = found
    return vars(fit)["rivals"]


def pvalues(fit: BaseFit) -> Mapping[str, NDArray]:
    """Wald tests against zero by name, on `wald_df` degrees of freedom.

    A curve's are no smaller than that of a constant, or of a rival on the other side of zero.
    """
    return fit.by_name(np.maximum(fit.wald_pvalues, rivals_of(fit).least_pvalue))


def _found(fit: BaseFit) -> Rivals | None:
    problem, function = fit.problem, fit.problem.curve.function
    is_linear = function.linear_entries((False,) * len(function.shapes))
    is_idle = np.pad(~is_linear, (problem.n_auxiliary, 0)) & ~problem.parameters.is_fixed
    is_idle = is_idle & (np.ravel(fit.converged) & fit.has_errors)[:, None]
    if not is_idle.any():
        return None
    dispersion = profile_dispersions(fit)
    unit = np.where(is_idle, dispersion, 0.0).max(1)
    if not len(members := np.flatnonzero(unit > 0)):
        return None
    rise, constant = np.full(len(unit), np.inf), np.zeros(len(unit))
    if not problem.is_penalised:  # or the parameters would matter under a constant too
        constant[members] = _pvalue_of_constant(fit, unit)[members]
    least = np.zeros(is_idle.shape)
    if (is_weak := constant > _NEGLIGIBLE).any():
        is_height = np.pad(
            is_linear & _vanish(fit, is_weak.argmax(), is_linear), (problem.n_auxiliary, 0)
        )
        least[is_weak] = (constant[:, None] * (is_idle | is_height))[is_weak]

    units, reach = np.broadcast_to(unit[:, None], dispersion.shape), np.full(len(unit), _FURTHEST)
    parts = split(len(members), members_per_job(problem, problem.n_rows), _FEWEST_MEMBERS)
    jobs = [(members[part], is_idle[members[part]].argmax(1)) for part in parts]
    found = LOCAL.map(_of_job, Plan(problem, fit.solution, units, reach, 0), jobs)
    for (own, _), (owner, theta, root) in zip(jobs, found, strict=True):
        is_across = (theta * fit.estimates[own[owner]] < 0) & (problem.parameters.period == 0)
        np.minimum.at(rise, own[owner], root**2)
        np.maximum.at(least, own[owner], is_across * special().chdtrc(1, root[:, None] ** 2))
    return Rivals(rise, constant, is_idle, least)


def _vanish(fit: BaseFit, member: np.intp, is_linear: NDArray) -> NDArray:
    """Where a baseline can make the constant, the parameters whose terms vary from row to row."""
    problem = fit.problem.take(np.array([member]))
    slopes = problem.curve.jacobian(fit.solution.theta[[member], problem.n_auxiliary :])[0, 0]
    varies = np.ptp(slopes[:, problem.observations.used[0]], axis=1) > 0
    return varies & (is_linear & ~varies).any()


def _pvalue_of_constant(fit: BaseFit, unit: NDArray) -> NDArray:
    """By the likelihood ratio, allowing for the many places and frequencies that were tried.

    Under a constant they have no meaning, and the best of them fits noise (Davies 1987). Šidák's
    correction takes them as so many independent tests.
    """
    problem = fit.problem
    rise = np.maximum(fit.null_totals.deviance - fit.totals.deviance, 0) / unit
    df = np.maximum(fit.parameter_costs[:, problem.n_auxiliary :].sum(1) - 1, 1)
    by_f = special().fdtrc(df, fit.wald_df, rise / df)
    single = np.where(np.isinf(fit.wald_df), special().chdtrc(df, rise), by_f)
    if not (single > _NEGLIGIBLE**2).any():
        return single
    n_tests = run_here(lambda first, _: n_trials(first), problem.take(slice(1)), None)
    return -np.expm1(n_tests * np.log1p(-single))


def _of_job(plan: Plan, job: tuple[NDArray, NDArray]) -> tuple[NDArray, NDArray, NDArray]:
    return rival_optima(Walks(plan, *job))
