"""A second look, in logarithms, at a factor in front of an exponential.

In A exp(-E / RT), or a exp(rate x) for x in calendar years, a small change of the exponent must be
met by a change of the factor by orders of magnitude. That valley is so curved that it looks
endless, though in log A it is straight, and has an ordinary optimum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..core.loop import Exit
from ..core.tolerances import DISTINCT, POSITIVE
from ..problem.function import Function
from ..problem.problem import Problem
from ..problem.structure import MOVES, reached_by
from .diagnosis import Evidence, status_of
from .evidence import at_face_value, is_doubtful
from .records import improved
from .solution import Status
from .solver import Solver

_DECADES = 4  # between a factor and both 1 and y, from which its size may be what is wrong


@dataclass(frozen=True)
class _InLogarithms(Function):
    signs: tuple[int, ...] = ()  # of each named parameter that is given as a logarithm; else 0

    def __call__(self, values: Sequence[Array], inputs: Sequence[Array]) -> Array:
        pairs = zip(values, self.signs, strict=True)
        return super().__call__([sign * jnp.exp(v) if sign else v for v, sign in pairs], inputs)


def _factors(function: Function) -> NDArray:
    """The named parameters that multiply or divide a fitted exponential or power."""
    traced, count = function.traced, len(function.shapes)
    fitted, found = reached_by(traced, range(count)), np.zeros(count, bool)
    steps = [step for step in traced.operations if fitted.intersection(step.inputs)]
    for i in range(count):
        powers = {s.outputs[0] for s in steps if s.name in ("exp", "exp2", "pow")}
        powers, own = powers - reached_by(traced, [i]), {i}
        for name, inputs, outputs, _ in steps:
            if name in MOVES | {"mul", "div", "neg", "gather"}:
                found[i] |= bool(own.intersection(inputs) and powers.intersection(inputs))
                for products in (own, powers):
                    products.update(outputs if products.intersection(inputs) else ())
    return found


def with_factors_in_logs(problem: Problem, evidence: Evidence) -> Evidence:
    """For the members that are lost, and that have a regular optimum in those coordinates."""
    status, function, split = status_of(evidence), problem.curve.function, problem.n_auxiliary
    is_lost = (status > Status.BOUNDARY) & (status < Status.FAILED) & ~problem.is_silent
    if not is_lost.any() or problem.is_penalised or not (factors := _factors(function)).any():
        return evidence
    decades = np.log10(np.abs(evidence.theta))
    relative = decades - np.log10(np.abs(problem.mean_response))[:, None]
    is_extreme = np.isfinite(decades) & (np.fmin(np.abs(decades), np.abs(relative)) > _DECADES)
    signs = np.zeros((problem.n_members, len(factors)), int)
    for k, index in enumerate(problem.curve.layout.groups.values()):
        own, index = np.sign(evidence.theta[:, index.ravel() + split]), index.ravel() + split
        is_chosen = is_lost & factors[k] & is_extreme[:, index].any(1) & (np.ptp(own, axis=1) == 0)
        signs[is_chosen, k] = own[is_chosen, 0]
    for pattern in np.unique(signs[signs.any(1)], axis=0):
        members = np.flatnonzero((signs == pattern).all(1))
        found, is_regular = _refitted(
            problem.take(members), evidence.theta[members], pattern, evidence.loss[members]
        )
        found = found._replace(steps=found.steps + evidence.steps[members])
        evidence = improved(evidence, members, found, is_regular)
    return evidence


def _refitted(
    problem: Problem, theta: NDArray, signs: NDArray, loss: NDArray
) -> tuple[Evidence, NDArray]:
    curve, parameters, members = problem.curve, problem.parameters, np.arange(len(theta))
    given = {field.name: getattr(curve.function, field.name) for field in fields(Function)}
    function = _InLogarithms(**given, signs=tuple(signs.tolist()))
    sign = np.pad(np.repeat(signs, function.sizes), (problem.n_auxiliary, 0))

    def logged(values: NDArray) -> NDArray:
        size = np.where(sign * values > POSITIVE, sign * values, 0.0)
        return np.where(sign == 0, values, np.log(size))

    lower, upper = np.sort([logged(parameters.lower), logged(parameters.upper)], axis=0)
    parameters = replace(parameters, lower=lower, upper=upper)
    problem = replace(problem, predictor=replace(curve, function=function), parameters=parameters)
    run = Solver(problem).run(members, logged(theta))
    found = at_face_value(problem, members, run)
    theta = np.where(sign == 0, found.theta, sign * np.exp(found.theta))
    root = found.root * np.where(sign == 0, 1.0, theta)[:, :, None]  # the delta method
    is_regular = ~is_doubtful(run) & (run.exit == Exit.MINIMUM)
    is_no_worse = run.loss <= loss + DISTINCT * run.rounding
    return found._replace(theta=theta, root=root), is_regular & is_no_worse
