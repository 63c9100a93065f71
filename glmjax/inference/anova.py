"""Analysis of deviance (Nelder and Wedderburn 1972)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import starmap

import numpy as np

from .._types import NDArray
from ..fitting import solve
from ..formulas.encoding import Encoding
from ..formulas.expressions import INTERCEPT
from ..problem.arrays import choose
from ..problem.design import Design
from ..runtime.schedule import Schedule
from .base import BaseFit, require_fit
from .hypothesis import asymptotic_pvalue, constant_fit, lrt
from .record import Record
from .robust import rao_scott
from .sandwich import is_robust


@dataclass(frozen=True, eq=False, repr=False)
class Anova(Record):
    """A test of each term. Arrays are `(*batch, terms)`, but for the null's.

    Attributes:
        terms: Their names.
        df: The coefficients that each has.
        deviance: The drop that each brings.
        df_resid: With the terms up to this one; in a marginal table, with all but this one and
            the interactions that contain it.
        resid_deviance: Likewise.
        statistic: The drop; F where the dispersion is estimated or `cov` is robust.
        method: `"chi-squared"`, `"F"`, `"Rao-Scott"`, or for a curve that of `lrt`.
    """

    terms: tuple[str, ...]
    df: NDArray
    deviance: NDArray
    df_resid: NDArray
    resid_deviance: NDArray
    statistic: NDArray
    pvalue: NDArray
    null_deviance: NDArray
    null_df: NDArray
    method: str
    kind: str


def _terms(design: Design, n_auxiliary: int) -> dict[str, NDArray]:
    """The positions in theta of each term's coefficients, less the intercept's."""
    classes = n_auxiliary + design.width * np.arange(design.n_predictors)
    return {
        name: np.add.outer(classes, columns).ravel()
        for name, columns in (design.terms or design.columns.groups).items()
        if not (design.has_intercept and 0 in np.ravel(columns))
    }


def _above(design: Design, names: tuple[str, ...]) -> list[Sequence[int]]:
    """For each term, the places of the interactions that contain it."""
    factors: list[set[Hashable]]
    if not isinstance(
        design.encode, Encoding
    ):  # columns from elsewhere name their factors as a formula does
        factors = [{part.partition("[")[0] for part in name.split(":")} for name in names]
    else:
        factors = [set(term) for term in design.encode.terms if term != INTERCEPT]
    return [[j for j, other in enumerate(factors) if own < other] for own in factors]


def _without(fit: BaseFit, terms: list[NDArray], schedule: Schedule) -> BaseFit:
    """Refitted with those terms at zero; and, as in R, a negative binomial's theta as it was."""
    problem, parameters = fit.problem, fit.problem.parameters
    holds_auxiliary = problem.n_auxiliary and problem.family.has_saturated_model
    if not (terms or holds_auxiliary):
        return fit
    positions = np.arange(parameters.size)
    is_absent = np.isin(positions, np.concatenate([[], *terms])) & ~parameters.is_fixed
    parameters = parameters.holding(is_absent, np.zeros(()))
    if holds_auxiliary:
        auxiliary = np.nan_to_num(fit.solution.theta)
        parameters = parameters.holding(positions < problem.n_auxiliary, auxiliary)
    problem = replace(problem, parameters=parameters)
    return replace(fit, problem=problem, solution=solve(problem, schedule))


def anova(fit: BaseFit, kind: str = "sequential") -> Anova:
    """Test each term of a formula, block of a dict or column of a matrix.

    A nonlinear model is one term, tested against a constant as `lrt` does.

    Args:
        fit: The full model.
        kind: `"sequential"` adds the terms in order, as R's `anova` does. `"marginal"` takes
            each from the full model, as R's `drop1` does, but a term within an interaction from
            the model without that interaction: car's type II tests.
    """
    require_fit("fit", fit)
    is_sequential = choose("kind", kind, {"sequential": True, "marginal": False})
    problem, schedule = fit.problem, fit.schedule.next_call()
    if problem.is_penalised:
        raise ValueError("fit: a penalised deviance has no chi-squared law; use gj.lrt on two fits")
    names: tuple[str, ...]
    if not problem.predictor.is_linear:
        names, null = (problem.curve.model.name,), constant_fit(fit)
        smaller, larger = [null], [fit]
    else:
        terms = _terms(problem.design, problem.n_auxiliary)
        if not terms:
            raise ValueError("fit: it has no terms besides the intercept")
        names, entries = tuple(terms), list(terms.values())
        refit = cache(lambda absent: _without(fit, [entries[i] for i in absent], schedule))
        places = range(len(names))
        above = (
            [places[i + 1 :] for i in places] if is_sequential else _above(problem.design, names)
        )
        smaller = [refit(frozenset([i, *above[i]])) for i in places]
        larger = [refit(frozenset(above[i])) for i in places]
        null = refit(frozenset(places))

    def column(fits: list[BaseFit], name: str) -> NDArray:
        return np.stack([getattr(each, name).reshape(-1) for each in fits], axis=1)

    df = column(smaller, "df_resid") - column(larger, "df_resid")
    drop = np.maximum(column(smaller, "deviance") - column(larger, "deviance"), 0)
    method = "F" if problem.family.estimates_dispersion else "chi-squared"
    with np.errstate(all="ignore"):
        scale = np.where(df > 0, df, np.nan) * column([fit], "dispersion")
        statistic = drop / scale if method == "F" else drop
        pvalue = asymptotic_pvalue(fit, drop.T, df.T).T
    if not problem.predictor.is_linear:
        test = lrt(fit)
        method = test.method
        statistic, pvalue = np.reshape([test.statistic, test.pvalue], (2, -1, 1))
    elif is_robust(fit.cov_kind):
        tests = starmap(rao_scott, zip(smaller, larger, drop.T, df.T, strict=True))
        method, (statistic, pvalue) = "Rao-Scott", np.stack(list(tests), axis=2)
    rows = larger if is_sequential else smaller
    return Anova(
        fit.batch,
        fit.labels,
        terms=names,
        df=fit.shaped(df),
        deviance=fit.shaped(drop),
        df_resid=fit.shaped(column(rows, "df_resid")),
        resid_deviance=fit.shaped(column(rows, "deviance")),
        statistic=fit.shaped(statistic),
        pvalue=fit.shaped(pvalue),
        null_deviance=null.deviance,
        null_df=null.df_resid,
        method=method,
        kind=kind,
    )
