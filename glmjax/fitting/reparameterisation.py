"""Curves that are linear models in other parameters, and so take the path of a shared design."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from .._types import Array, NDArray
from ..compiling import compiled
from ..core.tolerances import POSITIVE
from ..models.model import Reparameterisation
from ..problem.arrays import pad
from ..problem.curve import Curve, read_curve
from ..problem.design import Design
from ..problem.parameters import read_parameters
from ..problem.predictor import Predictor
from ..problem.problem import Problem
from .diagnosis import Evidence, status_of
from .solution import Status
from .solver import Run, Solver

_BLOCK = 64  # members that one program converts
_LIMIT_TOLERANCE = 1e-7  # nothing is inferred from a limit, so its deviance is all that matters


class LinearForm(NamedTuple):
    problem: Problem
    convert: Callable[[Evidence], Evidence]  # to the curve's own parameters
    keeps_coefficients: bool = False  # they are not the parameters, and `working` holds them


class _Frame(NamedTuple):
    """What centres and scales x, which keeps the columns well conditioned; and those columns."""

    centre: NDArray
    spread: NDArray
    design: Design


def linear_form(problem: Problem) -> LinearForm | None:
    predictor = problem.predictor
    if predictor.is_linear or not predictor.is_shared or predictor.n_predictors > 1:
        return None
    if problem.parameters.period.any() or problem.prior is not None:
        return None
    if _takes_declared_form(problem):
        return LinearForm(in_coefficients(problem), partial(_to_parameters, problem), True)
    return _as_written(problem) if problem.curve.function.is_linear else None


def _as_written(problem: Problem) -> LinearForm | None:
    """Of a function that is linear as it stands: its Jacobian is the design."""
    curve, observations = problem.curve, problem.observations
    if "design" not in curve.cache:
        zero = np.zeros((1, curve.width))
        curve.cache["design"] = (Design.of(curve.matrices(zero)[0].T), curve.eta(zero)[0])
    design, constant = curve.cache["design"]
    if not np.isfinite(design.padded.sum() + constant.sum()):
        return None
    if constant.any():
        offset = constant if observations.offset is None else constant + observations.offset
        observations = replace(observations, offset=offset)
    return LinearForm(
        replace(problem, predictor=design, observations=observations), lambda same: same
    )


def _takes_declared_form(problem: Problem) -> bool:
    """Bounds, penalties and priors are on the model's own parameters, so they rule it out."""
    model, parameters, own = (
        problem.curve.model,
        problem.parameters,
        slice(problem.n_auxiliary, None),
    )
    if model.reparameterisation is None or model.by is not None:
        return False
    lower, upper = parameters.lower[:, own], parameters.upper[:, own]
    is_free = (np.isinf(lower) | (lower == POSITIVE)).all() and np.isinf(upper).all()
    is_plain = not problem.is_penalised and not problem.family.is_categorical
    return bool(is_free and is_plain and model.reparameterisation.is_of(model))


def _declared(curve: Curve) -> tuple[Reparameterisation, _Frame]:
    form = curve.model.reparameterisation
    assert form is not None
    if "frame" not in curve.cache:
        x = np.asfortranarray(curve.table)  # NumPy is slow on many short rows
        centre, spread = x.mean(0), x.std(0)
        spread = np.where(spread > 0, spread, 1.0)
        design = Design.of(form.columns((x - centre) / spread), has_intercept=True)
        curve.cache["frame"] = _Frame(centre, spread, design)
    return form, curve.cache["frame"]


def in_coefficients(problem: Problem) -> Problem:
    """The GLM that a model has declared itself to be."""
    parameters, design = problem.parameters, _declared(problem.curve)[1].design
    is_coefficient = np.arange(parameters.size) >= problem.n_auxiliary
    parameters = replace(
        parameters,
        lower=np.where(is_coefficient, -np.inf, parameters.lower),
        start=np.where(is_coefficient, np.nan, parameters.start),
    )
    return replace(problem, predictor=design, parameters=parameters, warm_start=None)


def working_eta(fitted: Problem, new: Predictor, coef: NDArray) -> NDArray:
    """The predictor at the inputs of `new`, from the coefficients of that GLM."""
    form, frame = _declared(fitted.curve)
    if new is fitted.predictor:
        return frame.design.eta(coef)
    tables = [new.take(np.array([m])).table for m in range(1 if new.is_shared else len(coef))]
    columns = np.stack([form.columns((x - frame.centre) / frame.spread) for x in tables])
    return coef[:, None, :] @ columns.swapaxes(1, 2)


def _to_parameters(problem: Problem, evidence: Evidence) -> Evidence:
    """By the delta method. Where no curve has the best coefficients, the best lies at infinity."""
    split, (form, frame) = problem.n_auxiliary, _declared(problem.curve)
    status, working = status_of(evidence), evidence.theta.copy()
    loss, steps = evidence.loss.copy(), evidence.steps.copy()
    is_open = (status < Status.MAX_STEPS) & ~form.is_inside(np.nan_to_num(working[:, split:]))
    if len(chosen := np.flatnonzero(is_open & ~problem.is_silent)):
        limit = _best_limit(problem.take(chosen), working[chosen])
        coef = form.from_limit(limit.theta[:, split:])
        working[chosen] = np.hstack([limit.theta[:, :split], coef])
        loss[chosen], steps[chosen] = limit.loss, steps[chosen] + limit.steps
    coef = np.where(is_open[:, None], form.just_inside(working[:, split:]), working[:, split:])

    blocks = [
        _with_jacobian(form, pad(coef[i : i + _BLOCK], _BLOCK), frame.centre, frame.spread)
        for i in range(0, len(coef), _BLOCK)
    ]
    jacobian, own = (np.concatenate(parts)[: len(coef)] for parts in zip(*blocks, strict=True))
    is_flat, is_own = status == Status.UNIDENTIFIED, np.arange(working.shape[1]) >= split
    is_diverged = (status == Status.DIVERGED) | (is_open & ~is_flat)
    return evidence._replace(
        steps=steps,
        loss=loss,
        theta=np.hstack([working[:, :split], own]),
        root=np.hstack([evidence.root[:, :split], jacobian @ evidence.root[:, split:]]),
        is_flat=is_flat,
        runaway=is_diverged[:, None] & is_own,
        undetermined=evidence.undetermined | ((status > Status.BOUNDARY)[:, None] & is_own),
        dropped=np.zeros_like(evidence.dropped),
        working=np.where((status == Status.FAILED)[:, None], np.nan, working),
    )


@compiled(1)
def _with_jacobian(
    form: Reparameterisation, coef: Array, centre: Array, spread: Array
) -> tuple[Array, Array]:
    def twice(coef: Array) -> tuple[Array, Array]:
        return (parameters := form.parameters(coef, centre, spread)), parameters

    return jax.vmap(jax.jacfwd(twice, has_aux=True))(coef)


def _best_limit(problem: Problem, working: NDArray) -> Run:
    """The loss is convex in the coefficients, so the limit nearest to the best is a safe start."""
    split, (form, frame) = problem.n_auxiliary, _declared(problem.curve)
    x = (problem.curve.table - frame.centre) / frame.spread
    curve = read_curve(form.limit, x, {}, 1, (), np.ones((1, len(x)), bool))
    parameters = read_parameters(curve.layout, problem.family, (), bounds=(form.limit.bounds,))
    parameters = parameters.with_auxiliary_bounds(problem.parameters, split)
    start = np.hstack([working[:, :split], form.to_limit(working[:, split:])])
    solver = Solver(replace(problem, predictor=curve, parameters=parameters))
    return solver.run(np.arange(len(start)), start, tolerance=_LIMIT_TOLERANCE, damping=0.0)
