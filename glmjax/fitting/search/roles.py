"""The part that each parameter plays, read from a function's operations by dimensional analysis.

A parameter that is subtracted from x is a location; one that divides x has its units; one that
multiplies it inside `exp` has the inverse. The search draws its candidates accordingly, which
makes it indifferent to the units of the data.
"""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._types import NDArray
from ...problem.function import Function
from ...problem.structure import COMPARISONS, LOOKUPS, MOVES, SUMS, TRANSCENDENTALS
from ...tracing import Operation, Traced

_POWERS = {"square": 2.0, "sqrt": 0.5, "rsqrt": -0.5, "cbrt": 1 / 3}
_KEEPS_UNITS = MOVES | SUMS | {"abs", "max", "min", "clamp", "rem", "reduce_max", "reduce_min"}
_MOST_VALUES = 1500

Equation = tuple[float, Sequence[tuple[int, float]]]  # a weight; values whose powers sum to zero


class Role(NamedTuple):
    x_power: float
    y_power: float
    columns: tuple[int, ...]  # of x, that it first meets
    shift: str  # how it meets them: "sub", "add", "log" (taken from their log), or ""
    is_even: bool  # its sign makes no difference
    radians: float  # the number that multiplies it on its way into a sine or cosine; else 0


@lru_cache(maxsize=64)
def find_roles(function: Function, has_units_of_y: bool) -> tuple[Role, ...]:
    """One for each named parameter."""
    powers, columns = _powers(function, has_units_of_y), _columns(function)
    roles = []
    for i in range(len(function.shapes)):
        met, shift = _first_meeting(function.traced, i, columns)
        roles.append(
            Role(
                powers[i, 0],
                powers[i, 1],
                met,
                shift,
                _is_even(function.traced, i),
                _radians(function, i),
            )
        )
    return tuple(roles)


def _setting(operation: Operation, key: str) -> str:
    return dict(item for item in operation.settings if len(item) == 2)[key]


def _scalars(traced: Traced) -> dict[int, float]:
    arrays = {value: np.frombuffer(data, dtype) for value, (dtype, data) in traced.constants}
    return {value: float(array[0]) for value, array in arrays.items() if len(array) == 1}


def _logs(traced: Traced) -> dict[int, int]:
    """The argument of each value that is a logarithm, in any base."""
    logs, scalars = {}, _scalars(traced)
    for name, inputs, outputs, _ in traced.operations:
        if name == "log":
            logs[outputs[0]] = inputs[0]
        elif (
            name in MOVES | {"mul", "div"} and inputs[0] in logs and set(inputs[1:]) <= set(scalars)
        ):
            logs[outputs[0]] = logs[inputs[0]]
    return logs


def _equations(traced: Traced) -> Iterator[Equation]:
    scalars, logs = _scalars(traced), _logs(traced)
    for value, _ in traced.constants:  # a number may stand for a length, so this is weak
        yield (0.0 if scalars.get(value) == 0 else 1e-2), [(value, 1)]
    for operation in traced.operations:
        name, inputs, result = operation.name, operation.inputs, operation.outputs[0]
        if name in _KEEPS_UNITS | LOOKUPS or name == "select_n":
            sources = (
                inputs[1:] if name == "select_n" else inputs[:1] if name in LOOKUPS else inputs
            )
            yield from ((1.0, [(out, 1), (v, -1)]) for v in sources for out in operation.outputs)
            if name == "sub" and set(inputs) <= set(logs):
                yield 1.0, [(logs[inputs[0]], 1), (logs[inputs[1]], -1)]
        elif name in ("mul", "dot_general", "div"):
            yield 1.0, [(result, -1), (inputs[0], 1), (inputs[1], -1 if name == "div" else 1)]
        elif name == "pow":
            yield 1.0, [(result, -1), (inputs[0], scalars.get(inputs[1], 1.0))]
            yield 1.0, [(inputs[1], 1)]
        elif name in _POWERS or name == "integer_pow":
            yield (
                1.0,
                [(result, -1), (inputs[0], _POWERS.get(name) or float(_setting(operation, "y")))],
            )
        else:
            yield 1.0, [(result, 1)]
            if name in COMPARISONS:
                yield 1.0, [(inputs[0], 1), (inputs[1], -1)]
            elif name in TRANSCENDENTALS or name == "log":
                yield (1e-3 if name == "log" else 1.0), [(inputs[0], 1)]


def _powers(function: Function, has_units_of_y: bool) -> NDArray:
    """The powers of the units of x and y in each value, by least squares."""
    traced = function.traced
    size = len(traced.shapes)
    if size > _MOST_VALUES:
        return np.zeros((size, 2))
    equations = [(weight, terms, (0, 0)) for weight, terms in _equations(traced)]
    equations += [(1.0, [(value, 1)], (1, 0)) for value in function.input_values]
    equations += [(1e-3, [(traced.result, 1)], (0, int(has_units_of_y)))]
    equations += [(1e-5, [(value, 1)], (0, 0)) for value in range(len(function.shapes))]
    matrix, targets = np.zeros((len(equations), size)), np.zeros((len(equations), 2))
    for row, (weight, terms, target) in enumerate(equations):
        for value, power in terms:
            matrix[row, value] += weight * power
        targets[row] = np.multiply(weight, target)
    return np.round(2 * np.linalg.lstsq(matrix, targets, rcond=1e-10)[0]) / 2


def _columns(function: Function) -> dict[int, tuple[int, ...]]:
    """The columns of x that each value depends on."""
    traced, columns, first = function.traced, {}, 0
    for value in function.input_values:
        width = int(np.prod(traced.shapes[value][1:]))
        columns[value], first = tuple(range(first, first + width)), first + width
    for operation in traced.operations:
        found = tuple(
            dict.fromkeys(c for value in operation.inputs for c in columns.get(value, ()))
        )
        if operation.name == "slice" and traced.shapes[operation.inputs[0]][1:] == (len(found),):
            ends = [
                ast.literal_eval(_setting(operation, k))[1]
                for k in ("start_indices", "limit_indices")
            ]
            found = found[ends[0] : ends[1]]
        if found and operation.name not in LOOKUPS:
            columns |= dict.fromkeys(operation.outputs, found)
    return columns


def _first_meeting(
    traced: Traced, parameter: int, columns: dict[int, tuple[int, ...]]
) -> tuple[tuple[int, ...], str]:
    logs, reached, unchanged = _logs(traced), {parameter}, {parameter}
    for name, inputs, outputs, _ in traced.operations:
        if not reached.intersection(inputs):
            continue
        if others := [value for value in inputs if value in columns and value not in reached]:
            is_direct = bool(unchanged.intersection(inputs))
            if name == "add" or name == "sub" or name in COMPARISONS:
                shift = "add" if name == "add" else "log" if others[0] in logs else "sub"
                return columns[others[0]], shift if is_direct else ""
            return columns[others[0]], ""
        reached.update(outputs)
        if name in MOVES | LOOKUPS and unchanged.intersection(inputs):
            unchanged.update(outputs)
    return (), ""


def _is_even(traced: Traced, parameter: int) -> bool:
    signed = {parameter}
    for operation in traced.operations:
        name, count = operation.name, sum(value in signed for value in operation.inputs)
        if name == "integer_pow" and int(_setting(operation, "y")) % 2 == 0:
            continue
        if not count or name in ("square", "abs") or (name == "mul" and count == 2):
            continue
        if name not in MOVES | LOOKUPS | {"mul", "div", "neg"}:
            return False
        signed.update(operation.outputs)
    return traced.result not in signed


def _radians(function: Function, parameter: int) -> float:
    traced = function.traced
    factors = dict.fromkeys([*range(len(function.shapes)), *function.input_values], 1.0)
    factors |= {value: abs(number) for value, number in _scalars(traced).items() if number}
    reached = {parameter}
    for name, inputs, outputs, _ in traced.operations:
        own = [value for value in inputs if value in reached]
        if own and name in ("sin", "cos"):
            return factors.get(own[0], 1.0)
        if name not in MOVES | LOOKUPS | {"add", "sub", "neg", "mul", "div"}:
            continue
        factor = factors.get((own or inputs)[0], 1.0)
        if name in ("mul", "div"):
            factor = factors.get(inputs[0], 1.0) * factors.get(inputs[1], 1.0) ** (
                1 if name == "mul" else -1
            )
        factors |= dict.fromkeys(outputs, factor)
        reached.update(outputs if own else ())
    return 0.0
