"""A fit's mean at its own rows or at new ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._types import NDArray
from ..fitting import Solution
from ..formulas.formula import from_new_frame
from ..inputs.angles import require_angle_units
from ..problem.observations import Observations, read_per_row
from ..problem.problem import Problem
from ..settings import own_settings
from . import measures
from .base import BaseFit
from .estimable import undetermined_rows


def at(fit: BaseFit, x: Any, offset: Any = None, exposure: Any = None) -> Problem:
    """The problem with the predictor, offset and exposure of new inputs, and no responses."""
    if x is None:
        if offset is not None or exposure is not None:
            raise ValueError("x: offset= and exposure= belong to new inputs; pass x too")
        return fit.problem
    axes = fit.axes.for_new_rows()
    x = axes.inputs("x", x)
    with own_settings():
        predictor = fit.problem.predictor.with_inputs(x, fit.batch)
    new = replace(fit.problem, predictor=predictor)
    if not predictor.is_linear:
        require_angle_units(new.curve, new.parameters, fitted=fit.problem.curve)

    def per_row(name: str, given: Any) -> NDArray | None:
        value = from_new_frame(name, given, x, fit.problem.predictor, predictor.n_rows)
        return read_per_row(name, axes.by_row(name, value), (predictor.n_rows, *fit.batch))

    observations = Observations(
        np.broadcast_to(np.nan, (fit.problem.n_members, predictor.n_rows)),
        offset=per_row("offset", offset),
        exposure=per_row("exposure", exposure),
    )
    return replace(new, observations=observations)


def predict(fit: BaseFit, x: Any = None, *, offset: Any = None, exposure: Any = None) -> NDArray:
    """The fitted mean, `(n, *batch)`, or class probabilities on a further last axis.

    Without `x` it includes the fit's offset and exposure; a new `x` takes its own, or its
    columns where the fit named them. Either keyword may name a column of `x`. The mean is NaN
    where the data do not determine it, as in a cell of a design that had no observation.
    """

    def mean(problem: Problem, solution: Solution, members: NDArray) -> NDArray:
        return measures.predicted(problem, solution.theta, eta_at(fit, problem, solution, members))

    new, members = at(fit, x, offset, exposure), np.arange(fit.problem.n_members)
    return fit.by_row(measures.over_members(mean, new, fit.solution, members))


def eta_at(fit: BaseFit, new: Problem, solution: Solution, members: NDArray) -> NDArray:
    """Some members' predictors at `new` rows; NaN at those that the data leave open."""
    eta = measures.eta_of(fit.problem, solution, new.predictor)
    if not solution.undetermined.any():
        return eta
    is_open = undetermined_rows(fit.problem.take(members), solution, new.predictor)
    return eta if is_open is None else np.where(is_open[:, None], np.nan, eta)
