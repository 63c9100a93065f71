"""How well models fit: information criteria and pseudo R²."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._types import NDArray
from ..fitting import Solution
from ..problem.arrays import choose
from ..problem.problem import Problem
from . import measures
from .arguments import require_same_data
from .base import BaseFit, require_fit
from .hypothesis import constant_fit
from .record import Record


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Record):
    """Models side by side. Dicts are by the models' names, and arrays `(*batch,)`.

    Attributes:
        weights: Akaike's: each model's share of exp(-AIC/2) (Burnham and Anderson 2002).
        best: The name of the model with the least AIC; empty where none could be fitted.
        best_bic: The same by BIC.
    """

    names: tuple[str, ...]
    aic: Mapping[str, NDArray]
    bic: Mapping[str, NDArray]
    loglik: Mapping[str, NDArray]
    n_params: Mapping[str, NDArray]
    weights: Mapping[str, NDArray]
    best: NDArray
    best_bic: NDArray

    @property
    def winner(self) -> NDArray:
        """The same as `best`."""
        return self.best


def compare(fits: Mapping[str, BaseFit]) -> Comparison:
    """AIC, BIC and the winner for each member, among fits of the same data by name."""
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError("fits: expected a dict of fits by name, such as {'flat': a, 'tuned': b}")
    first = next(iter(fits.values()))
    for name, fit in fits.items():
        require_fit(f"fits[{name!r}]", fit)
        require_same_data(f"fits[{name!r}]", first.problem, fit.problem)
        if not fit.problem.family.has_likelihood:
            raise ValueError(
                f"fits[{name!r}]: {fit.problem.family.name} has no likelihood, and so no AIC; "
                "use gj.cross_validate or gj.lrt"
            )
    aic, bic, loglik, n_params = (
        {name: getattr(fit, key) for name, fit in fits.items()}
        for key in ("aic", "bic", "loglik", "n_params")
    )

    def excess(criterion: Mapping[str, NDArray]) -> NDArray:
        table = np.reshape(list(criterion.values()), (len(fits), -1))
        least = np.fmin.reduce(table)
        return np.where(table == least, 0.0, np.where(np.isnan(table), np.inf, table - least))

    def best(criterion: Mapping[str, NDArray]) -> NDArray:
        names, table = np.array([str(name) for name in fits]), excess(criterion)
        return first.shaped(np.where(table.min(0) == 0, names[table.argmin(0)], ""))

    with np.errstate(all="ignore"):
        support = np.exp(-excess(aic) / 2)
        weights = dict(zip(fits, map(first.shaped, support / support.sum(0)), strict=True))
        criteria = (aic, bic, loglik, n_params, weights)
        return Comparison(first.batch, first.labels, tuple(fits), *criteria, best(aic), best(bic))


def _deviance_explained(problem: Problem, solution: Solution) -> NDArray:
    """With no saturated model: against a mean of y in each row, auxiliary parameters held."""
    least = measures.saturated_loss(problem, solution)
    least = np.vecdot(np.where(problem.observations.used, least, 0.0), problem.rows.weight)
    null = measures.totals(*measures.constant_fit(problem, solution.theta)).loss
    return (null - measures.totals(problem, solution).loss) / (null - least)


def r2(fit: BaseFit, kind: str = "deviance") -> NDArray:
    """A pseudo R²: `"deviance"`, `"mcfadden"`, `"cox_snell"` or `"nagelkerke"`.

    With log-likelihoods l and, for the null model, l₀, the last three are 1 - l/l₀ (McFadden 1974),
    1 - exp(2(l₀ - l)/n) (Cox and Snell 1989), and that over its ceiling (Nagelkerke 1991). They
    count binomial data by trials, and are NaN in the quasi families.
    """
    choose("kind", kind, dict.fromkeys(["deviance", "mcfadden", "cox_snell", "nagelkerke"]))
    problem, family = fit.problem, fit.problem.family
    with np.errstate(all="ignore"):
        if kind == "deviance" and (family.has_saturated_model or family.is_categorical):
            null_deviance = np.where(fit.null_deviance > 0, fit.null_deviance, np.nan)
            return (1 - fit.deviance / null_deviance)[()]
        if kind == "deviance":
            return fit.shaped(measures.over_members(_deviance_explained, problem, fit.solution))
        null = constant_fit(fit).totals if family.auxiliary else fit.null_totals
        if family.takes_trials and family.has_likelihood:
            n, loglik, base = problem.take(slice(None)).total_weight, -fit.totals.loss, -null.loss
        else:
            n, loglik = fit.totals.nobs, fit.loglik.reshape(-1)
            base = measures.over_members(measures.loglik, problem, null)
        base = np.where(base == 0, np.nan, base)
        if kind == "mcfadden":
            return fit.shaped(1 - loglik / base)
        gain = -np.expm1(2 * (base - loglik) / n)
        most = np.where(base < 0, -np.expm1(2 * base / n), np.nan)  # a density has no ceiling
        return fit.shaped(gain if kind == "cox_snell" else gain / most)
