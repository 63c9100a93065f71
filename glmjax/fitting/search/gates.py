"""Where each parameter first shapes a curve, and programs that evaluate the function there.

A parameter's *gate* is the first intermediate value through which it decides how the curve varies
from row to row: a difference that crosses zero, or the argument of an exponential or a sine. The
operations' names only choose the gate. What the parameter must be for the gate to take a given
value is found by evaluation, so it does not matter how the two are related: by units, a logarithm
or a square.
"""

from enum import Enum, auto
from functools import lru_cache
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._types import Array, PyTree
from ...compiling import QUICK_COMPILING, compiled
from ...problem.function import Function
from ...problem.structure import COMPARISONS, LOOKUPS, MOVES, SUMS, TRANSCENDENTALS, reached_by
from ...tracing import Operation, Traced
from .roles import scalars

# Loops and solvers may never return at the absurd values that a gate is evaluated at.
_OPAQUE = {"scan", "while", "cond", "custom_vjp_call", "custom_linear_solve", "pure_callback"}
_OPAQUE |= {"conv_general_dilated", "fft", "remat", "remat2", "checkpoint", "closed_call"}
_RAMPS = {"logistic", "tanh", "erf", "erfc", "atan", "exp"}
_LOGS = {"log", "log2"}
_LOG_RANGE, _HALVINGS = 690.0, 52  # a parameter's size is sought within e^±690, to 12 digits
_MISS, _BASE_ROUNDING = 1e-4, 1e-10  # shares of the goal and of the base by which a root may miss


class Kind(Enum):
    """In the order in which gates that depend on each other are settled."""

    SPREAD = auto()  # the argument of exp and its like, which must vary by about 1 over the rows
    WAVE = auto()  # that of a sine, which may turn once or as often as the rows allow
    PLACE = auto()  # a sum that crosses zero at some row: x - c
    OCTAVE = auto()  # the same, for a term that varies by row: x / c - 1, or log(x / c)
    BALANCE = auto()  # a sum whose terms are alike in size at some row: x + K, or 1 + (x / w)²
    POWER = auto()  # the base of a fitted power, which is 1 at some row: (x / k) ** h
    HEIGHT = auto()  # the result itself, which must be of the size of y


class Gate(NamedTuple):
    kind: Kind
    operation: int  # its place among the function's; one past the last for the result
    partners: tuple[int, ...]  # the other parameters that it depends on
    is_ramp: bool = False  # it goes straight into a rising function, so a rough place will do


class Gates(NamedTuple):
    function: Function
    by_parameter: tuple[Gate | None, ...]

    @property
    def compiler_options(self) -> dict[str, int]:
        return QUICK_COMPILING

    def values(self, theta: Array, inputs: PyTree) -> list[Array]:
        """Of each gate, flat; of one row if the function works row by row."""
        traced, values = self.function.traced, []
        operands = traced.operands(self.function.split(theta), inputs)
        for gate in filter(None, self.by_parameter):
            is_result = gate.operation == len(traced.operations)
            name = "" if is_result else traced.operations[gate.operation].name
            values.append(
                _tap(gate.kind, name, *operands[gate.operation][:2]).ravel().astype(float)
            )
        return values


def _tap(kind: Kind, name: str, first: Array, second: Array | float = 0.0) -> Array:
    if name == "pow" and kind is Kind.SPREAD:
        return second * jnp.log(jnp.abs(first))
    if name in _LOGS | {"pow"}:
        return jnp.asarray(first) - 1
    if name in COMPARISONS | {"sub", "add"}:
        return jnp.asarray(first) + (second if name == "add" else -second)
    return jnp.asarray(first)


def is_opaque(function: Function) -> bool:
    names = {operation.name for operation in function.traced.operations}
    return function.has_costly_curvature or bool(names & _OPAQUE)


@lru_cache(maxsize=64)
def find_gates(function: Function, parameters: tuple[int, ...]) -> Gates:
    """Of those named parameters."""
    graph, count = _Graph(function), len(function.shapes)
    return Gates(function, tuple(graph.gate(i) if i in parameters else None for i in range(count)))


class _Graph:
    def __init__(self, function: Function) -> None:
        self.traced: Traced = function.traced
        traced, self.numbers = self.traced, scalars(function.traced)
        self.reached = [reached_by(traced, [i]) for i in range(len(function.shapes))]
        self.fitted = set().union(*self.reached)
        opaque = [o for step in traced.operations if step.name in _OPAQUE for o in step.outputs]
        self.opaque = reached_by(traced, opaque)
        # A captured array is as good as x, but a level that looks a parameter up is not.
        self.varying = set(function.input_values)
        self.varying |= {value for value, _ in traced.constants if prod(traced.shapes[value]) > 1}
        self.users: dict[int, list[Operation]] = {}
        for step in traced.operations:
            sources = step.inputs[:1] if step.name in LOOKUPS else step.inputs
            if step.name == "iota" or self.varying.intersection(sources):
                self.varying.update(step.outputs)
            for value in step.inputs:
                self.users.setdefault(value, []).append(step)

    def gate(self, parameter: int) -> Gate | None:
        """The first, unless its term holds another parameter too and a later one's does not."""
        own, operations, shared = self.reached[parameter], self.traced.operations, None
        others = {i: reached for i, reached in enumerate(self.reached) if i != parameter}
        for step in operations:
            if not own.intersection(step.inputs) or self.opaque.intersection(step.outputs):
                continue
            if (found := self._at(step, own)) is None:
                continue
            kind, last = found
            partners = tuple(i for i, reached in others.items() if last.outputs[0] in reached)
            user, terms = self._user(last.outputs[0]), own.intersection(step.inputs)
            is_ramp = last.name not in COMPARISONS and user is not None and user.name in _RAMPS
            gate = Gate(kind, operations.index(last), partners, is_ramp)
            if kind is not Kind.PLACE or not any(terms & reached for reached in others.values()):
                return gate
            shared = shared or gate
        is_visible = self.traced.result not in self.opaque
        return shared or (Gate(Kind.HEIGHT, len(operations), ()) if is_visible else None)

    def _at(self, step: Operation, own: set[int]) -> tuple[Kind, Operation] | None:
        name, first = step.name, step.inputs[0]
        if name in COMPARISONS - {"clamp"} | {"add", "sub"}:
            return None if own.issuperset(step.inputs) else self._of_sum(step, own)
        if step.outputs[0] not in self.varying:
            return None
        if name in TRANSCENDENTALS - {"log1p"} and first in own and first in self.varying:
            return Kind.WAVE if name in ("sin", "cos") else Kind.SPREAD, step
        if name == "pow" and (step.inputs[1] in own or first not in self.varying):
            return Kind.SPREAD, step
        if name in _LOGS or (name == "pow" and step.inputs[1] in self.fitted):
            return Kind.OCTAVE if name in _LOGS else Kind.POWER, step
        return None

    def _of_sum(self, step: Operation, own: set[int]) -> tuple[Kind, Operation] | None:
        term, rest = (
            value for is_own in (True, False) for value in step.inputs if (value in own) == is_own
        )
        others = {rest}
        while step.name not in COMPARISONS and (then := self._next(step, {"add", "sub"})):
            others, step = others | (set(then.inputs) - own), then
        is_comparison, total = step.name in COMPARISONS, step.outputs[0]
        if total not in self.varying or (not is_comparison and self._is_height(total)):
            return None
        user, has_partner = self._user(total), bool(others & self.fitted)
        name = "" if is_comparison or user is None else user.name
        if user is not None and name == "pow":
            is_exponent = user.inputs[0] not in own
            power = self.numbers.get(user.inputs[1], 0.5)
            name = "exp" if is_exponent else "square" if power > 0 and power % 1 == 0 else name
        elif user is not None and name == "integer_pow" and int(dict(user.settings)["y"]) < 0:
            name = "pow"
        is_pole = name in _LOGS | {"div", "sqrt", "rsqrt", "pow"}
        if term in self.varying:
            if has_partner or name in TRANSCENDENTALS or self.numbers.get(rest) == 0:
                return None
            return Kind.BALANCE if is_pole else Kind.OCTAVE, step
        if (
            name == "exp"
            and has_partner
            and user is not None
            and self._user(user.outputs[0]) is None
        ):
            return None  # as the log of a peak's height
        return Kind.BALANCE if is_pole else Kind.PLACE, step

    def _next(self, step: Operation, names: set[str]) -> Operation | None:
        """The one operation that takes its result, past mere moves, if it is among `names`."""
        users = self.users.get(step.outputs[0], [])
        if len(users) != 1 or self.opaque.intersection(users[0].outputs):
            return None
        if users[0].name in MOVES | {"neg"}:
            return self._next(users[0], names)
        return users[0] if users[0].name in names else None

    def _is_linear_step(self, step: Operation, value: int) -> bool:
        is_product = step.name in ("mul", "dot_general") and step.inputs[0] != step.inputs[1]
        is_dividend = step.name == "div" and step.inputs[0] == value
        return is_product or is_dividend or step.name in MOVES | SUMS | LOOKUPS | {"select_n"}

    def _user(self, value: int) -> Operation | None:
        """The first operation that does more than scale or shift it."""
        for step in self.users.get(value, []):
            if not self._is_linear_step(step, value):
                return step
            if (later := self._user(step.outputs[0])) is not None:
                return later
        return None

    def _is_height(self, value: int) -> bool:
        """Whether it only adds to the result, and is no factor of anything that is fitted."""
        later = reached_by(self.traced, [value])
        products = (
            s for s in self.traced.operations if s.name in ("mul", "div") and later & set(s.inputs)
        )
        return self._user(value) is None and not any(
            set(s.inputs) & self.fitted - later for s in products
        )


@compiled(1)
def evaluate(gates: Gates, thetas: Array, inputs: PyTree) -> list[Array]:
    """For each gate, (thetas, rows, values in a row). A function that links its rows has one."""

    def at(theta: Array) -> list[Array]:
        if not gates.function.is_rowwise:
            return [value[None] for value in gates.values(theta, inputs)]
        return jax.vmap(lambda row: gates.values(theta, [v[None] for v in row]))(inputs)

    return jax.vmap(at)(thetas)


class Target(NamedTuple):
    """The equation t[first] - share t[second] = level + pull base[first].

    The base is the gate's value at the parameter `idle`, and t is its value less that. `first` and
    `second` are a row and a place in it.
    """

    theta: Array
    first: Array
    second: Array
    share: Array
    level: Array
    pull: Array


@compiled(1)
def solve(
    gates: Gates, which: Array, entries: Array, idle: Array, targets: Target, inputs: PyTree
) -> Array:
    """(targets, 2): the positive and the negative value of `entries` that meets each, or NaN.

    It is found by bisection of the value's logarithm, for a rising and for a falling gate.
    """

    def value(target: Target, parameter: Array, place: Array) -> Array:
        rows = [v[place[0]][None] for v in inputs] if gates.function.is_rowwise else inputs
        values = gates.values(jnp.where(entries, parameter, target.theta), rows)
        return jnp.stack([v.at[place[1]].get(mode="clip") for v in values])[which]

    def root(target: Target, sign: Array, rising: Array) -> Array:
        places = jnp.stack([target.first, target.second])
        both = jax.vmap(value, (None, None, 0))
        base = both(target, idle, places)
        goal = target.level + target.pull * base[0]

        def excess(size: Array) -> Array:
            term = both(target, sign * jnp.exp(size), places) - base
            return term[0] - target.share * term[1] - goal

        def halve(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            size, least = state
            found = excess(size)
            goes_up = jnp.where(jnp.isnan(found), size < 0, rising * found < 0)
            step = _LOG_RANGE * 0.5 ** (i + 1)
            return size + jnp.where(goes_up, step, -step), jnp.abs(found)

        size, left = jax.lax.fori_loop(0, _HALVINGS, halve, (0.0, 0.0))
        is_met = left <= _MISS * jnp.abs(goal) + _BASE_ROUNDING * jnp.abs(base[0])
        return jnp.where(is_met, sign * jnp.exp(size), jnp.nan)

    ways = jnp.array([1.0, 1, -1, -1]), jnp.array([1.0, -1, 1, -1])
    roots = jax.vmap(jax.vmap(root, (None, 0, 0)), (0, None, None))(targets, *ways)
    return jnp.fmax(roots[:, ::2], roots[:, 1::2])
