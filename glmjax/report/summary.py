"""The summary of one fit, laid out as R's, and of a batch."""

from collections.abc import Iterator

import numpy as np

from .._types import NDArray
from ..document import Note, Summary, Table, count, label, number, p_value, stars
from ..fitting import STATUS_NAMES, Status
from ..formulas.encoding import Encoding
from ..inference import rivals
from ..inference.base import BaseFit
from ..inference.dispersion import can_be_overdispersed
from ..inference.sandwich import Cluster, is_robust
from ..inputs.responses import lacks_unit
from .members import QUANTILES, circular_mean, member_name, spread
from .review import (
    DEPENDENCE,
    MEANINGS,
    OVERDISPERSED,
    OVERDISPERSION,
    Concern,
    concerns,
    dependent,
    names_where,
    overdispersed,
)

Blocks = Iterator[Note | Table]

_MOST_PARAMETERS = 60
_FEW_MEMBERS = 12  # up to here, each is listed
_EXAMPLES = 3
_REMEDIES = {
    "poisson": 'family="quasipoisson" or "negative_binomial", ',
    "binomial": 'family="quasibinomial", ',
    "exponential": 'family="gamma", ',
}


def summarise(fit: BaseFit) -> Summary:
    warnings = [*_dependence_warning(fit), *_overdispersion_warning(fit)]
    body = _batch(fit) if fit.batch else _single(fit)
    return Summary.of([Note("\n".join([_heading(fit), *_response(fit)])), *warnings, *body])


def one_line(fit: BaseFit) -> str:
    counts = np.bincount(fit.solution.status, minlength=len(Status))
    statuses = ", ".join(f"{n:,} {s}" for n, s in zip(counts, STATUS_NAMES, strict=True) if n)
    shown = [label(name) for name in fit.names[:8]]
    if not fit.batch:
        statuses = str(fit.status)
        shown = [f"{name}={number(value)}" for name, value in zip(shown, fit.coef, strict=False)]
    shown += ["..."] * (len(fit.names) > len(shown))
    return f"<Fit of {_model_name(fit)}, {fit.problem.family.name}: {statuses}; {', '.join(shown)}>"


def _model_name(fit: BaseFit) -> str:
    model, encode = fit.problem.predictor.model, fit.problem.predictor.encode
    if model is None:
        return label(encode.formula) if isinstance(encode, Encoding) else "glm"
    varying = f" ({', '.join(model.varying)} by {model.by})" if model.by is not None else ""
    return label(model.name + varying)


def _heading(fit: BaseFit) -> str:
    problem = fit.problem
    link = "logit" if problem.family.name == "multinomial" else problem.link.name
    parts = [f"Model: {_model_name(fit)}", f"Family: {label(problem.family.name)}"]
    parts.append(f"Link: {label(link)}")
    if problem.firth:
        parts.append("Penalty: Firth")
    elif problem.prior is not None:
        parts.append("Estimates: posterior mode")
    elif (penalty := problem.penalty) is not None:
        kind = "elastic net" if penalty.l2.any() else "lasso"
        parts.append(f"Penalty: {kind if penalty.l1.any() else 'quadratic'}")
    if not isinstance(fit.cov_kind, str) or fit.cov_kind != "expected":
        kind = fit.cov_kind if isinstance(fit.cov_kind, str) else type(fit.cov_kind).__name__
        parts.append(f"Covariance: {kind}")
    least, most = count(np.min(fit.nobs)), count(np.max(fit.nobs))
    size = f"{least if least == most else f'{least} to {most}'} observations"
    if fit.batch:
        shape = f" ({' x '.join(map(str, fit.batch))})" if len(fit.batch) > 1 else ""
        return "   ".join(parts) + f"\n{problem.n_members:,} fits{shape} of {size}"
    if fit.labels is not None:
        parts.insert(0, f"Response: {member_name(fit, 0)}")
    status = Status(fit.solution.status[0])
    meaning = f" ({MEANINGS[status]})" if status else ""
    return "   ".join(parts) + f"\n{size}. Status: {fit.status}{meaning}, after {fit.steps} steps"


def _shown(fit: BaseFit) -> range:
    """The positions, among all parameters, of those that tables list."""
    first = fit.problem.parameters.n_hidden
    return range(first, first + min(len(fit.names), _MOST_PARAMETERS))


def _left_out(fit: BaseFit) -> Blocks:
    if (rest := len(fit.names) - _MOST_PARAMETERS) > 0:
        yield Note(f"{rest:,} more parameters are in to_frame().")


def _response(fit: BaseFit) -> Iterator[str]:
    """How `y` was read, where the family's name does not say."""
    family, observations = fit.problem.family, fit.problem.observations
    names = [label(name) for name in fit.classes or ()]
    is_estimated = fit.problem.estimates_dispersion
    if names and family.takes_trials:
        yield f"Modelling the chance of {names[1]}, against {names[0]}"
    elif names:
        listed = [f"{k} = {name}" for k, name in enumerate(names)]
        is_ordinal = family.name == "ordinal"
        meaning = "alpha j is for class j or above" if is_ordinal else "[j] is class j against 0"
        yield f"Classes: {', '.join(listed)} ({meaning})"
    elif family.is_censored:
        below, above = (((fit.problem.censoring == s) & observations.used).sum(1) for s in (-1, 1))
        sides = f"{count(below.mean())} at most y, {count(above.mean())} at least y"
        yield f"Censored rows{' on average' * bool(fit.batch)}: {sides}"
    elif family.is_discrete and is_estimated.any() and lacks_unit(observations, family).any():
        what = "proportions of unknown trials" if family.takes_trials else "rates, not counts"
        some = "" if is_estimated.all() else f" in {is_estimated.sum():,} fits"
        yield f"y holds {what}{some}, so the dispersion is estimated"


def _extent(fit: BaseFit, concern: Concern) -> tuple[float, str]:
    """Its median size, and how many members it affects."""
    assert concern.size is not None
    share = f" in {len(concern.members):,} of {fit.problem.n_members:,} fits" if fit.batch else ""
    return float(np.median(concern.size[concern.members])), share


def _dependence_warning(fit: BaseFit) -> Blocks:
    if not len((concern := dependent(fit)).members):
        return
    ratio, share = _extent(fit, concern)
    yield Note(
        f"DEPENDENT ROWS{share}: neighbouring residuals are alike, so standard errors may be "
        f"{ratio:.1f} times too small{' (median)' * bool(fit.batch)}, and p-values far too small. "
        "Model the drift or history, or use cov=gj.HAC(lags) or gj.Cluster(groups).",
        is_warning=True,
    )


def _overdispersion_warning(fit: BaseFit) -> Blocks:
    if not len((concern := overdispersed(fit)).members):
        return
    ratio, share = _extent(fit, concern)
    size = f"over {OVERDISPERSED} times (median {ratio:.1f})" if fit.batch else f"{ratio:.1f} times"
    name = fit.problem.family.name
    text = f"OVERDISPERSION{share}: the variance is {size} what the {name} family allows. "
    if isinstance(fit.cov_kind, str) and fit.cov_kind != "sandwich":
        text += (
            "Standard errors and p-values are too small. "
            f'Use {_REMEDIES.get(name, "")}cov="sandwich" or a case bootstrap.'
        )
    else:
        text += "The robust standard errors and tests allow for it; AIC does not."
    yield Note(text, is_warning=True)


def _single(fit: BaseFit) -> Blocks:
    for concern in concerns(fit):
        if concern.title not in (OVERDISPERSION, DEPENDENCE):
            yield Note(f"{concern.title}: {concern.detail(0)}.", is_warning=True)
    yield _coefficients(fit)
    yield from _left_out(fit)
    lines = ["Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"]
    if fit.problem.penalty is not None and fit.problem.penalty.l1.any():
        lines = ["A lasso has chosen the coefficients, so there are no standard errors."]
    yield Note("\n".join(lines))
    yield Note("\n".join(_goodness(fit)))


def _coefficients(fit: BaseFit) -> Table:
    solution, parameters, rows = fit.solution, fit.problem.parameters, []
    unit = "cluster" if isinstance(fit.cov_kind, Cluster) else "row"
    pvalues, is_glm = rivals.pvalues(fit), fit.problem.predictor.is_linear
    for j, name, estimate, se in zip(_shown(fit), fit.names, fit.coef, fit.stderr, strict=False):
        remarks = {
            "fixed": parameters.is_fixed[0, j],
            "collinear" if is_glm else "no data": solution.dropped[0, j],
            "lacks a level": np.isnan(estimate) and fit.has_errors[0],
            "runs away": solution.runaway[0, j],
            "on a bound": solution.at_bound[0, j],
            f"rests on one {unit}": is_robust(fit.cov_kind) and fit.has_se[0, j] and np.isnan(se),
            f"period {parameters.period[j]:.4g}": parameters.period[j] > 0,
        }
        remark = next((text for text, applies in remarks.items() if applies), "")
        test = ["", "", remark]
        if se > 0 and not remark:  # an angle has no zero to be tested against
            test = [number(estimate / se), p_value(pvalues[name]), stars(pvalues[name])]
        rows.append([label(name), number(estimate, 5), number(se, 5), *test])
    z = "z" if np.isinf(fit.wald_df[0]) else "t"
    header = ["", "Estimate", "Std. Error", f"{z} value", f"Pr(>|{z}|)", ""]
    return Table(header, rows, "Coefficients:" if is_glm else "Parameters:", left=(0, 5))


def _beside_coefficients(fit: BaseFit) -> dict[str, NDArray]:
    """The auxiliary parameters, and any strengths that cross-validation chose."""
    found = {label(name): values for name, values in fit.family_params.items()}
    for name, path in fit.problem.penalty.paths.items() if fit.problem.penalty else ():
        suffix = "" if name is None else f" on {label(name)}"
        found[f"penalty strength{suffix}"] = fit.shaped(path.strength)
    return found


def _goodness(fit: BaseFit) -> Iterator[str]:
    family, predictor = fit.problem.family, fit.problem.predictor
    for name, value in _beside_coefficients(fit).items():
        yield f"{name}: {number(value, 5)}"
    if family.name == "gaussian":
        yield f"Residual standard error: {number(np.sqrt(fit.dispersion))}"
    elif fit.problem.estimates_dispersion[0]:
        yield f"Dispersion, estimated: {number(fit.dispersion, 5)}"
    elif can_be_overdispersed(fit):
        yield f"Dispersion taken to be 1; Pearson's estimate is {number(fit.overdispersion)}"
    constants = int(predictor.has_intercept or not predictor.is_linear)
    if family.is_categorical:
        constants = len(family.auxiliary) or constants * family.n_predictors
    for name, deviance, df in [
        ("Null", fit.null_deviance, np.maximum(fit.nobs - constants, 0)),
        ("Residual", fit.deviance, fit.df_resid),
    ]:
        yield f"{name} deviance: {number(deviance, 5)} on {count(df)} degrees of freedom"
    criteria = {"Log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
    criteria |= {} if fit.problem.prior is None else {"Log evidence": fit.log_evidence}
    yield "   ".join(f"{name}: {number(value, 5)}" for name, value in criteria.items())


def _batch(fit: BaseFit) -> Blocks:
    yield _statuses(fit)
    if fit.problem.n_members <= _FEW_MEMBERS and len(fit.names) <= 6:
        yield _each_member(fit)
    else:
        yield from _spread_of_parameters(fit)
    yield _spread_of_statistics(fit)
    yield from _to_look_at(fit)


def _statuses(fit: BaseFit) -> Table:
    solution, rows = fit.solution, []
    for status in Status:
        if n := int(np.count_nonzero(solution.status == status)):
            meaning = MEANINGS[status]
            on_bound = solution.at_bound[solution.status == status].any(0)
            if status == Status.BOUNDARY and on_bound.any():
                meaning += f" of {names_where(fit, on_bound)}"
            share = f"{n / len(solution.status):.1%}"
            rows.append([str(STATUS_NAMES[status]), count(n), share, meaning])
    return Table(["Status", "Fits", "Share", ""], rows, left=(0, 3))


def _each_member(fit: BaseFit) -> Table:
    coef, se = (np.reshape(a, (-1, len(fit.names))) for a in (fit.coef, fit.stderr))
    rows = [
        [
            member_name(fit, m),
            *[f"{number(c)} ({number(s, 2)})" for c, s in zip(coef[m], se[m], strict=True)],
            str(status),
        ]
        for m, status in enumerate(np.ravel(fit.status))
    ]
    header = ["Member", *map(label, fit.names), "Status"]
    return Table(header, rows, "Estimates (standard errors):", left=(0, len(header) - 1))


def _spread_of_parameters(fit: BaseFit) -> Blocks:
    """Over the members for which each is a finite estimate."""
    solution, period = fit.solution, fit.problem.parameters.period
    is_known = ~solution.undetermined | solution.at_bound | fit.problem.parameters.is_fixed
    is_known &= (solution.status < Status.MAX_STEPS)[:, None] & ~solution.runaway
    stderr, rows, angles = np.reshape(fit.stderr, (len(is_known), -1)), [], []
    for j, name, se in zip(_shown(fit), map(label, fit.names), stderr.T, strict=False):
        values = fit.estimates[is_known[:, j], j]
        quantiles = spread(values)
        if period[j] and len(values):
            mean, length = circular_mean(values, period[j])
            quantiles = [""] * len(QUANTILES)
            angles.append(
                f"{name} is an angle of period {period[j]:.4g}: circular mean {number(mean)}, "
                f"mean vector length {length:.2f} (0 is evenly spread)."
            )
        on_bound = count(solution.at_bound[:, j].sum())
        rows.append([name, count(len(values)), *quantiles, spread(se)[2], on_bound])
    yield Table(["Parameter", "Fits", *QUANTILES, "Median SE", "On bound"], rows)
    if angles:
        yield Note("\n".join(angles))
    yield from _left_out(fit)


def _spread_of_statistics(fit: BaseFit) -> Table:
    family = fit.problem.family
    columns = _beside_coefficients(fit)
    columns["deviance"] = fit.deviance
    null = np.where(fit.null_deviance > 0, fit.null_deviance, np.nan)
    if family.has_saturated_model or family.is_categorical:  # or the ratio depends on y's units
        columns["deviance explained"] = np.round(1 - fit.deviance / null, 12)
    if family.estimates_dispersion:
        columns["dispersion"] = fit.dispersion
    elif can_be_overdispersed(fit):
        columns["overdispersion"] = np.where(np.isnan(null), np.nan, fit.overdispersion)
    return Table(["Statistic", *QUANTILES], [[name, *spread(v)] for name, v in columns.items()])


def _to_look_at(fit: BaseFit) -> Blocks:
    if not (found := concerns(fit)):
        yield Note("No fit needs a look.")
        return
    total = len(np.unique(np.concatenate([concern.members for concern in found])))
    lines = [f'Need a look: {total:,} of {fit.problem.n_members:,}. to_frame("members") lists all.']
    for concern in found:
        lines.append(f"{concern.title}: {len(concern.members):,}")
        lines += [
            f"  - {member_name(fit, m)}: {concern.detail(m)}" for m in concern.members[:_EXAMPLES]
        ]
    yield Note("\n".join(lines))
