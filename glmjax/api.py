"""`fit` and `glm`: from the user's arguments to a problem, through the engine, to a `Fit`."""

import sys
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from .arguments import PER_ROW, Options, Response, aligned_values, read_response
from .core.tolerances import POSITIVE
from .families import Distribution, Family, Ordinal
from .fitting import STATUS_NAMES, Solution, Status, first_order, solve
from .formulas.formula import Formula
from .inference.sandwich import Cluster, read_cov
from .inputs.angles import require_angle_units
from .links import LINKS, Link
from .models.model import Model, as_model
from .problem.arrays import choose
from .problem.curve import Curve, read_curve
from .problem.design import Design, read_design
from .problem.parameters import Parameters, read_parameters, start_shapes
from .problem.prior import read_prior
from .problem.problem import Problem
from .result import Fit
from .runtime.memory import require_memory
from .runtime.schedule import Schedule
from .settings import own_settings
from .strength import penalised

_ADVICE = {
    Status.DIVERGED: "no finite maximum exists: see fit.runaway, and add bounds or a penalty",
    Status.UNIDENTIFIED: "the maximum is not unique: drop or fix the parameters with NaN errors",
    Status.MAX_STEPS: "raise max_steps, or give a start or bounds",
    Status.FAILED: "the model was never finite and within the family's range: give a start",
    Status.NO_DATA: "no usable observation: check where, weights and NaN in y",
}


class FitWarning(UserWarning):
    """Some members of a batch did not converge."""


def fit(
    model: Model | Callable[..., Any],
    x: Any,
    y: Any,
    *,
    family: str | Family = "gaussian",
    link: str | Link | None = None,
    periodic: Mapping[str, float] | None = None,
    search: bool | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Fit a mean function to each response.

    Args:
        model: A JAX function `f(x, a, b, ...)` whose signature names the parameters, or a `Model`.
        x: An array with observations first, or a dict or data frame of such arrays.
        y: `(n,)` for one fit, `(n, *batch)` for many. NaN marks a missing observation.
        family: The noise, by name or as a `Family`.
        link: The scale on which `model` returns the mean; by default the mean itself.
        periodic: The period of each circular parameter.
        search: Whether to search for the global maximum. By default a complete `start` is
            followed, and the search steps in only if that fit does not converge.
        **options: See `Options`.
    """
    with own_settings():
        model = as_model(model)
        response, x = read_response({"x": x}, y, family, options)
        distribution, observations, batch = response[:3]
        given, options = options, aligned_values(options, response.axes, {})
        if link and model.link and LINKS.get(link, link) != LINKS.get(model.link, model.link):  # type: ignore[arg-type]
            raise ValueError(f"link: {model.name} has its own link, {model.link!r}")
        default = distribution.default_link if distribution.is_categorical else "identity"
        own_start = model.start if isinstance(model.start, Mapping) else None
        shapes = start_shapes(batch, own_start, None) | start_shapes(
            batch, options.get("start"), options.get("fixed")
        )
        curve = read_curve(model, x, shapes, distribution.n_predictors, batch, observations.used)
        if entries := _entry_labels(curve, response):  # these are known only now
            options = aligned_values(given, response.axes, entries)
        bounds = (model.bounds, options.get("bounds"))
        periods = {**model.periodic, **(periodic or {})}
        parameters = read_parameters(
            curve.layout,
            distribution,
            batch,
            options.get("start"),
            bounds,
            options.get("fixed"),
            periods,
        )
        parameters = _with_model_rules(parameters, curve)
        require_angle_units(curve, parameters, observations.used)
        problem = Problem(
            curve,
            distribution,
            _read_link(link or model.link or default, distribution),
            observations,
            parameters,
            search=search,
        )
        return _finish(problem, response, options)


def glm(
    X: Any,
    y: Any = None,
    *,
    family: str | Family = "gaussian",
    link: str | Link | None = None,
    intercept: bool = True,
    data: Any = None,
    **options: Unpack[Options],
) -> Fit:
    """Fit a generalised linear model to each response.

    Args:
        X: A matrix, a data frame, a dict of blocks, or a formula such as `"count ~ C(angle)"`.
        y: `(n,)` for one fit, `(n, *batch)` for many. NaN marks a missing observation.
        family: The noise, by name or as a `Family`.
        link: By name or as a `Link`; by default R's for the family.
        intercept: Whether to add a constant column.
        data: The data frame of a formula. `weights`, `trials` and the like may then name columns.
        **options: See `Options`.
    """
    with own_settings():
        if isinstance(X, str):
            caller = sys._getframe(1)
            scope = ChainMap(dict(caller.f_locals), caller.f_globals)
            response, design = _read_formula(X, y, data, scope, family, bool(intercept), options)
        elif y is None or data is not None:
            raise ValueError("y: pass X and y, or else a formula such as 'y ~ x' with data=")
        else:
            response, X = read_response({"X": X}, y, family, options)
            intercept = bool(intercept) and not isinstance(response.family, Ordinal)
            design = read_design(X, intercept, response.batch, response.observations.used)
        distribution, observations, batch = response[:3]
        options = aligned_values(options, response.axes, response.axes.headings)
        if distribution.n_predictors > 1:
            design = replace(design, n_predictors=distribution.n_predictors)
        bounds = (options.get("bounds"),)
        parameters = read_parameters(
            design.layout, distribution, batch, options.get("start"), bounds, options.get("fixed")
        )
        if not parameters.size:
            raise ValueError("X: it has no columns, and there is no intercept")
        default = family.link if isinstance(family, Family) else distribution.default_link
        problem = Problem(
            design,
            distribution,
            _read_link(link or default, distribution),
            observations,
            parameters,
        )
        return _finish(problem, response, options)


def _read_formula(
    text: str,
    y: Any,
    data: Any,
    scope: Mapping[str, Any],
    family: str | Family,
    intercept: bool,
    options: Options,
) -> tuple[Response, Design]:
    if data is None and text.partition("~")[0].strip() and "~" in text:
        y, data = None, y
    row_data = options.get("family_data")
    row_data = row_data if isinstance(row_data, Mapping) else {}
    labels = {name: f"family_data[{name!r}]" for name in row_data}
    keywords = {name: options.get(name) for name in PER_ROW}
    keywords |= {labels[name]: value for name, value in row_data.items()}
    formula = Formula.parse(text, data, scope, **keywords)
    if bool(formula.responses) == (y is not None):
        raise ValueError("y: give the responses once: before the ~ of the formula, or as y")
    columns: Any = {name: formula.evaluate(name, text) for name, text in formula.keywords.items()}
    if row_data:
        columns["family_data"] = {k: columns.pop(labels[k], v) for k, v in row_data.items()}
    if isinstance(cov := options.get("cov"), Cluster) and isinstance(cov.groups, str):
        options["cov"] = Cluster(formula.evaluate("cov", cov.groups))
    inputs = {"data": data if hasattr(data, "shape") else None, "formula": formula.variables}
    y = formula.response() if y is None else y
    response, _ = read_response(inputs, y, family, options | columns)
    has_cut_points = isinstance(response.family, Ordinal)
    used = response.observations.used
    return response, formula.design(intercept, has_cut_points, response.batch, used)


def _read_link(link: str | Link, family: Distribution) -> Link:
    chosen = link.frozen() if isinstance(link, Link) else choose("link", link, LINKS)
    if family.name == "multinomial" and chosen.name not in ("identity", "logit"):
        raise ValueError("link: the multinomial family models log odds against the first class")
    return LINKS["identity"] if family.name == "multinomial" else chosen


def _entry_labels(curve: Curve, response: Response) -> dict[str, Any]:
    """Of a varied parameter, its levels; of another vector, the one set of columns as long."""
    columns = [labels for labels in response.axes.headings.values() if labels is not None]
    columns += [curve.reading.keys] if curve.reading.as_array and curve.reading.keys[1:] else []
    entries: dict[str, Any] = {}
    for name, index in curve.layout.groups.items():
        if len(alike := [labels for labels in columns if index.shape == (len(labels),)]) == 1:
            entries[name] = alike[0]
    return entries | dict.fromkeys(curve.model.varying, curve.reading.levels)


def _with_model_rules(parameters: Parameters, curve: Curve) -> Parameters:
    """Keep the model's `positive` parameters so, and refuse any that the function ignores."""
    layout, lower = parameters.layout, parameters.lower.copy()
    for name in curve.model.positive:
        index = layout.find("positive", name)
        if (parameters.upper[:, index] <= 0).any() or (parameters.start[:, index] <= 0).any():
            raise ValueError(f"{name}: its start, fixed value and upper bound must be positive")
        lower[:, index] = np.maximum(lower[:, index], POSITIVE)
    for name, is_needed in zip(curve.layout.groups, curve.function.is_needed, strict=False):
        if not is_needed and not parameters.is_fixed[:, layout.groups[name]].all():
            raise ValueError(
                f"model: its result does not depend on the parameter {name!r}; use it, remove "
                "it from the signature, or hold it with fixed="
            )
    return replace(parameters, lower=lower)


def _with_prior(problem: Problem, options: Options) -> Problem:
    if (prior := options.get("prior")) is None:
        return problem
    if options.get("penalty") is not None:
        raise ValueError("prior: give a prior or a penalty, not both; a ridge is a normal prior")
    if options.get("optimizer") is not None:
        raise ValueError("prior: it needs Newton's steps, so leave optimizer out")
    if problem.is_quasi is not None:
        raise ValueError(
            "prior: some members of y hold rates and others counts, so a prior would weigh "
            "differently in each; fit them apart, or name a quasi family"
        )
    return replace(problem, prior=read_prior(prior, problem.parameters))


def _with_method(problem: Problem, options: Options) -> Problem:
    """With the choices that decide how the engine steps."""
    max_steps, optimizer = options.get("max_steps"), options.get("optimizer")
    if isinstance(penalty := options.get("penalty"), str) and penalty == "firth":
        if problem.family.auxiliary or not problem.has_unit_dispersion or optimizer is not None:
            raise ValueError(
                "penalty: 'firth' needs a family with a fixed dispersion and no shapes, and no "
                "optimizer"
            )
        problem = replace(problem, firth=True)
    if optimizer is not None:
        if not hasattr(optimizer, "init") or not hasattr(optimizer, "update"):
            raise ValueError(
                f"optimizer: expected an optax one such as optax.adam(0.01), got {optimizer!r}"
            )
        problem = replace(problem, optimizer=optimizer)
    if max_steps is None:
        is_first_order = first_order.applies(problem)
        return replace(problem, max_steps=first_order.MAX_STEPS) if is_first_order else problem
    if not isinstance(max_steps, int | np.integer) or max_steps < 0:
        raise ValueError(
            f"max_steps: expected a whole number that is not negative, got {max_steps!r}"
        )
    return replace(problem, max_steps=int(max_steps))


def _finish(problem: Problem, response: Response, options: Options) -> Fit:
    if response.is_quasi is not None:
        problem = replace(problem, is_quasi=response.is_quasi)
    problem, size = _with_method(_with_prior(problem, options), options), problem.parameters.size
    require_memory(
        16 * problem.n_members * size * (2 if first_order.is_large(problem) else size + 2),
        "y",
        f"that is for the results of {problem.n_members:,} fits of {size:,} parameters, so fit "
        "fewer members at a time",
    )
    cov = read_cov(options.get("cov", "expected"), problem)
    where_to_run: Any = map(options.get, ("progress", "devices", "executor", "checkpoint"))
    schedule = Schedule(*where_to_run)
    if (penalty := options.get("penalty")) is not None and not problem.firth:
        problem = penalised(problem, penalty, response, cov, schedule)
    solution = solve(problem, schedule)
    _warn(solution)
    return Fit(problem, solution, response.batch, response.labels, cov, schedule, *response[-2:])


def _warn(solution: Solution) -> None:
    if solution.status.max() <= Status.BOUNDARY:
        return
    counts = np.bincount(solution.status, minlength=len(Status))
    lines = [
        f"{counts[s]} {STATUS_NAMES[s]} ({advice})" for s, advice in _ADVICE.items() if counts[s]
    ]
    message = f"{counts[Status.DIVERGED :].sum()} of {counts.sum()} fits did not converge: "
    warnings.warn(message + "; ".join(lines) + ". See fit.status.", FitWarning, stacklevel=4)
