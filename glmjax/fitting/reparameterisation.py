"""Curves that are linear models in disguise, and so take the path of a shared design."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..problem.curve import Curve
from ..problem.design import Design
from ..problem.problem import Problem
from . import fields
from .solution import Solution


class LinearForm(NamedTuple):
    problem: Problem
    convert: Callable[[Solution], Solution]  # to the curve's own parameters
    keeps_coefficients: bool = False  # the conversion loses precision, so `working` holds them


def linear_form(problem: Problem) -> LinearForm | None:
    curve = problem.predictor
    if not isinstance(curve, Curve) or not curve.is_shared or curve.n_predictors > 1:
        return None
    if fields.is_plain_field(problem):
        return LinearForm(fields.as_quadratic(problem), partial(fields.to_field, problem), True)
    is_linear = curve.function.linear_entries((False,) * len(curve.function.shapes)).all()
    if not is_linear or problem.parameters.period.any():
        return None
    if "design" not in curve.cache:
        zero = np.zeros((1, problem.parameters.size - problem.n_auxiliary))
        curve.cache["design"] = (Design.of(curve.jacobian(zero)[0, 0].T), curve.eta(zero)[0])
    design, constant = curve.cache["design"]
    if not np.isfinite(design.padded.sum() + constant.sum()):
        return None
    observations = problem.observations
    if constant.any():
        offset = constant if observations.offset is None else constant + observations.offset
        observations = replace(observations, offset=offset)
    return LinearForm(
        replace(problem, predictor=design, observations=observations), lambda solution: solution
    )
