"""Symmetries of a function in one parameter, as its operations prove them."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...problem.function import Function
from ...problem.structure import COMPARISONS, LOOKUPS, MOVES, reached_by
from ...tracing import Traced

_KINKS = COMPARISONS | {"abs", "sign", "rem", "reduce_max", "reduce_min", "sort", "scan", "cond"}


class Role(NamedTuple):
    is_even: bool  # its sign makes no difference
    period: float  # infinite unless it is an angle


@lru_cache(maxsize=64)
def find_roles(function: Function) -> tuple[Role, ...]:
    """One for each named parameter."""
    traced = function.traced
    return tuple(Role(_is_even(traced, i), _period(traced, i)) for i in range(len(function.shapes)))


def scalars(traced: Traced) -> dict[int, float]:
    """The values that are plain numbers, with those that are only products of such."""
    arrays = {value: np.frombuffer(data, dtype) for value, (dtype, data) in traced.constants}
    known = {
        value: float(a[0]) for value, a in arrays.items() if len(a) == 1 and a.dtype.kind in "fiu"
    }
    for name, inputs, outputs, _ in traced.operations:
        if name in MOVES | {"mul"} and all(value in known for value in inputs):
            known[outputs[0]] = math.prod(known[value] for value in inputs)
    return known


def _is_even(traced: Traced, parameter: int) -> bool:
    signed, numbers = {parameter}, scalars(traced)
    for name, inputs, outputs, settings in traced.operations:
        count = sum(value in signed for value in inputs)
        if name == "integer_pow" and int(dict(settings)["y"]) % 2 == 0:
            continue
        if name == "pow" and numbers.get(inputs[1], 1) % 2 == 0:
            continue
        if not count or name in ("square", "abs") or (name == "mul" and count == 2):
            continue
        if name not in MOVES | LOOKUPS | {"mul", "div", "neg"}:
            return False
        signed.update(outputs)
    return traced.result not in signed


def _period(traced: Traced, parameter: int) -> float:
    """Of one that only ever reaches a sine or cosine, as a constant multiple within a sum."""
    numbers, factors, radians = scalars(traced), {parameter: 1.0}, []
    for name, inputs, outputs, _ in traced.operations:
        if not (own := [factors[value] for value in inputs if value in factors]):
            continue
        number = abs(next((numbers[value] for value in inputs if value in numbers), 0.0))
        if name in ("sin", "cos"):
            radians.append(own[0])
        elif name in MOVES | LOOKUPS | {"add", "sub", "neg"} and len(own) == 1:
            factors |= dict.fromkeys(outputs, own[0])
        elif number and (name == "mul" or (name == "div" and inputs[0] in factors)):
            factors[outputs[0]] = own[0] * (number if name == "mul" else 1 / number)
        else:
            return math.inf
    return 2 * math.pi / min(radians) if radians and traced.result not in factors else math.inf


@lru_cache(maxsize=64)
def has_kinks(function: Function) -> bool:
    """Whether its gradient may jump. A loop's or a branch's body is not looked into."""
    traced = function.traced
    fitted = reached_by(traced, range(len(function.shapes)))
    steps = (step for step in traced.operations if fitted.intersection(step.inputs))
    return any(step.name in _KINKS for step in steps)
