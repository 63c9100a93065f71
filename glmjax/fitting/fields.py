"""Kass's place field, fitted as the GLM in (1, x, y, x², xy, y²) that it is.

The fields are the quadratics that curve down in every direction. Where the best quadratic does
not, the best field lies at infinity: its limit is a ridge, which curves in one direction alone.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.loop import Run
from ..models.fields import place_field
from ..models.model import Model
from ..problem.arrays import pad
from ..problem.curve import Curve, read_curve
from ..problem.design import Design
from ..problem.parameters import POSITIVE, read_parameters
from ..problem.problem import Problem
from .solution import Solution, Status
from .solver import Solver

_BLOCK = 64
_FAINT = 1e-9  # the curvature that stands for none, in the reported parameters of a ridge


class _Frame(NamedTuple):
    """Positions centred and scaled, which keeps the quadratic's columns well conditioned."""

    centre: NDArray
    spread: NDArray
    design: Design


def is_plain_field(problem: Problem) -> bool:
    curve, parameters = problem.predictor, problem.parameters
    if not isinstance(curve, Curve) or curve.model is not place_field:
        return False
    lower, upper = (
        parameters.lower[:, problem.n_auxiliary :],
        parameters.upper[:, problem.n_auxiliary :],
    )
    is_free = (np.isinf(lower) | (lower == POSITIVE)).all() and np.isinf(upper).all()
    return bool(
        is_free
        and problem.penalty is None
        and not problem.firth
        and not parameters.period.any()
        and not problem.family.is_categorical
    )


def _frame(curve: Any) -> _Frame:
    if "frame" not in curve.cache:
        position = np.asfortranarray(curve.table)  # NumPy is slow on many short rows
        centre, spread = position.mean(0), position.std(0)
        spread = np.where(spread > 0, spread, 1.0)
        design = Design.of(_columns((position - centre) / spread), has_intercept=True)
        curve.cache["frame"] = _Frame(centre, spread, design)
    return curve.cache["frame"]


def _columns(position: NDArray) -> NDArray:
    x, y = position.T
    return np.stack([np.ones_like(x), x, y, x**2, x * y, y**2]).T


def field_eta(fitted_on: Any, curve: Any, working: NDArray) -> NDArray:
    """The predictor at the positions of `curve`, from the quadratic's coefficients."""
    frame = _frame(fitted_on)
    if curve is fitted_on:
        return frame.design.eta(working)
    columns = np.stack(
        [
            _columns((curve.take(np.array([m])).table - frame.centre) / frame.spread)
            for m in range(1 if curve.is_shared else len(working))
        ]
    )
    return working[:, None, :] @ columns.swapaxes(1, 2)


def as_quadratic(problem: Problem) -> Problem:
    is_coefficient = np.arange(problem.parameters.size) >= problem.n_auxiliary
    parameters = replace(
        problem.parameters,
        lower=np.where(is_coefficient, -np.inf, problem.parameters.lower),
        start=np.where(is_coefficient, np.nan, problem.parameters.start),
    )
    return replace(
        problem, predictor=_frame(problem.predictor).design, parameters=parameters, warm_start=None
    )


def _precision(coef: Any) -> Any:
    """Minus the quadratic's Hessian, for coefficients on the last axis."""
    return -coef[..., np.array([[3, 4], [4, 5]])] * np.array([[2.0, 1.0], [1.0, 2.0]])


def _field_of(coef: Array, centre: Array, spread: Array) -> tuple[Array, Array]:
    (a, b), (_, d) = _precision(coef)
    covariance = jnp.array([[d, -b], [-b, a]]) / (a * d - b * b)
    peak = covariance @ coef[1:3]
    (var_x, cov_xy), (_, var_y) = covariance * spread * spread[:, None]
    field = jnp.array(
        [coef[0] + coef[1:3] @ peak / 2, *(centre + spread * peak), var_x, var_y, cov_xy]
    )
    return field, field


_fields_and_slopes = jax.jit(jax.vmap(jax.jacfwd(_field_of, has_aux=True), (0, None, None)))


def _ridge(
    x: Array, level: Array, along_x: Array, along_y: Array, bend: Array, angle: Array
) -> Array:
    across = x[:, 0] * jnp.cos(angle) + x[:, 1] * jnp.sin(angle)
    return level + along_x * x[:, 0] + along_y * x[:, 1] - bend * across**2 / 2


def _quadratic_part(precision: NDArray) -> NDArray:
    return -precision.reshape(-1, 4)[:, [0, 1, 3]] * [0.5, 1.0, 0.5]


def _best_ridges(problem: Problem, theta: NDArray) -> Run:
    """The loss is convex in the coefficients, so the quadratic's own bend is a safe start."""
    split, position = problem.n_auxiliary, _frame(problem.predictor).design.shared[:, 1:3]
    curve = read_curve(Model(_ridge), position, {}, 1, (), np.ones((1, len(position)), bool))
    values, vectors = np.linalg.eigh(_precision(theta[:, split:]))
    start = np.column_stack(
        [
            theta[:, : split + 3],
            np.maximum(values[:, 1], 0),
            np.arctan2(vectors[:, 1, 1], vectors[:, 0, 1]),
        ]
    )
    parameters = read_parameters(curve.layout, problem.family, (), bounds=({"bend": (0, None)},))
    parameters = parameters.with_auxiliary_bounds(problem.parameters, split)
    solver = Solver(replace(problem, predictor=curve, parameters=parameters))
    return solver.run(np.arange(len(start)), start, tolerance=1e-7, damping=0.0)


def to_field(problem: Problem, quadratic: Solution) -> Solution:
    split, frame = problem.n_auxiliary, _frame(problem.predictor)
    working = quadratic.theta.copy()
    coef = np.nan_to_num(working[:, split:])
    is_fitted = quadratic.status < Status.MAX_STEPS
    is_open = is_fitted & (np.linalg.eigvalsh(_precision(coef))[:, 0] <= 0)
    if len(ridges := np.flatnonzero(is_open & ~problem.is_silent)):
        limit = _best_ridges(problem.take(ridges), working[ridges])
        bend, angle = limit.theta[:, -2:].T
        across = np.column_stack([np.cos(angle), np.sin(angle)])
        precision = bend[:, None, None] * across[:, :, None] * across[:, None, :]
        working[ridges] = np.hstack([limit.theta[:, :-2], _quadratic_part(precision)])
        quadratic.loss[ridges], quadratic.steps[ridges] = (
            limit.loss,
            quadratic.steps[ridges] + limit.steps,
        )
    coef = working[:, split:].copy()
    coef[is_open, 3:] += _quadratic_part(_FAINT * np.eye(2))

    blocks = [
        _fields_and_slopes(pad(coef[i : i + _BLOCK], _BLOCK), frame.centre, frame.spread)
        for i in range(0, len(coef), _BLOCK)
    ]
    slopes, field = (np.concatenate(parts)[: len(coef)] for parts in zip(*blocks, strict=True))
    change = np.tile(np.eye(split + 6), (len(coef), 1, 1))
    change[:, split:, split:] = slopes
    is_field = np.arange(split + 6) >= split
    status = np.where(
        is_open & (quadratic.status != Status.UNIDENTIFIED), Status.DIVERGED, quadratic.status
    ).astype(np.int8)
    return quadratic._replace(
        status=status,
        theta=np.hstack([working[:, :split], field]),
        root=change @ quadratic.root,
        runaway=(status == Status.DIVERGED)[:, None] & is_field,
        undetermined=quadratic.undetermined | ((status > Status.BOUNDARY)[:, None] & is_field),
        dropped=np.zeros_like(quadratic.dropped),
        working=working,
    )
