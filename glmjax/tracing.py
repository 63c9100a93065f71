"""Freeze a user's function as the operations that it performs now.

Compiled programs are cached by those operations, their derivative rules and the values that they
capture, so an edited function is never served a stale program and an unchanged one never compiles
twice.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from ._types import NDArray, PyTree
from .keeping import keep
from .settings import own_settings

if TYPE_CHECKING:
    from jax.extend.core import ClosedJaxpr, JaxprEqn

_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}  # new at every trace
_INLINED = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}  # calls, and where their bodies are
_ORDERS = 2  # of the rules that are listed: a rule that calls its own function has no last one

# From an operation's name, operands and result, what is to stand for that result.
Adjustment = Callable[[str, list[jax.Array], jax.Array], jax.Array]


@cache
def _core() -> ModuleType:
    """Imported on first use, because a GLM traces no function of the user's."""
    return import_module("jax.extend.core")


class Operation(NamedTuple):
    """One step of a traced function. Values are numbered, the function's arguments first."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    settings: tuple[Any, ...]


class Snapshot(NamedTuple):
    """What turns a later trace of a function back into an earlier one."""

    digest: str
    constants: list[NDArray]


class Traced:
    """A function of arrays with fixed shapes and one result, equal to any that does the same."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        # JAX caches traces by the function's identity, so it gets a new function every time.
        closed = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
        self._source = (function, arguments)
        self._hold(_core().ClosedJaxpr(closed.jaxpr, [np.array(value) for value in closed.consts]))

    def _hold(self, closed: ClosedJaxpr) -> None:
        self._closed = closed
        listing = _Listing(self._closed)
        self.operations = tuple(listing.operations)
        self.shapes = tuple(listing.shapes)
        self.constants = tuple(listing.constants.items())
        self.result = listing.results[0]
        self._key = (self.operations, self.shapes, self.constants, self.result, *listing.rules)
        self._hash = hash(self._key)

    def __call__(self, *arguments: Any) -> jax.Array:
        return _core().jaxpr_as_fun(self._closed)(*jax.tree.leaves(arguments))[0]

    def evaluate(self, adjust: Adjustment, fixed: PyTree, varied: PyTree) -> jax.Array:
        """The function of `fixed` and then `varied`, in which each result that depends on the
        second passes through `adjust`."""
        arguments = [(a, False) for a in jax.tree.leaves(fixed)]
        arguments += [(a, True) for a in jax.tree.leaves(varied)]
        return _interpreted(self._closed, adjust, arguments)[0][0]

    def operands(self, *arguments: PyTree) -> list[list[jax.Array]]:
        """Of each of `operations`, and then the result alone. Under `jit`, only those that are
        used cost anything."""
        found: list[list[jax.Array]] = []

        def run(closed: ClosedJaxpr, values: list[jax.Array]) -> list[jax.Array]:
            jaxpr = closed.jaxpr
            known = dict(
                zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *values], strict=True)
            )

            def read(atoms: Any) -> list[jax.Array]:
                return [a.val if isinstance(a, _core().Literal) else known[a] for a in atoms]

            for equation in jaxpr.eqns:
                primitive, inputs = equation.primitive, read(equation.invars)
                if primitive.name in _INLINED:
                    outputs = run(equation.params[_INLINED[primitive.name]], inputs)
                else:
                    found.append(inputs)
                    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
                    outputs = outputs if primitive.multiple_results else [outputs]
                known |= zip(equation.outvars, outputs, strict=True)
            return read(jaxpr.outvars)

        result = run(self._closed, jax.tree.leaves(arguments))
        return [*found, result]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key

    @property
    def digest(self) -> str:
        """Equal for equal functions, in any process."""
        text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(self._key))
        return hashlib.sha256(text.encode()).hexdigest()

    def snapshot(self) -> Snapshot:
        constants: list[NDArray] = []

        def record(value: object) -> object:
            constants.append(np.array(value))
            return value

        _map_constants(self._closed, record)
        return Snapshot(self.digest, constants)

    def restored(self, snapshot: Snapshot) -> Traced:
        """This function with the values that it captured when the snapshot was taken."""
        if self.digest == snapshot.digest:
            return self
        earlier, constants = object.__new__(Traced), iter(snapshot.constants)
        earlier._source = self._source
        earlier._hold(_map_constants(self._closed, lambda value: next(constants, value)))
        if earlier.digest != snapshot.digest:
            raise ValueError(
                "model: a function of the model, family or link now does other operations than it "
                "did in the fit. Fit again if you have edited it or what it calls, and give any "
                "workers the same code and the same version of JAX"
            )
        return earlier

    def __reduce__(self) -> Any:
        # JAX cannot pickle a trace, so the reader makes its own.
        return _trace_again, (*self._source, self.snapshot())


def _interpreted(
    closed: ClosedJaxpr, adjust: Adjustment, arguments: list[tuple[jax.Array, bool]]
) -> list[tuple[jax.Array, bool]]:
    """Each value goes with whether it is to be adjusted."""
    jaxpr = closed.jaxpr
    known = {name: (c, False) for name, c in zip(jaxpr.constvars, closed.consts, strict=True)}
    known |= zip(jaxpr.invars, arguments, strict=True)

    def read(atoms: Any) -> list[tuple[jax.Array, bool]]:
        return [(a.val, False) if isinstance(a, _core().Literal) else known[a] for a in atoms]

    for equation in jaxpr.eqns:
        primitive, inputs = equation.primitive, read(equation.invars)
        if primitive.name == "jit":
            outputs = _interpreted(equation.params["jaxpr"], adjust, inputs)
        else:
            values, is_varied = [value for value, _ in inputs], any(flag for _, flag in inputs)
            results = primitive.bind(*values, **primitive.get_bind_params(equation.params))
            results = results if primitive.multiple_results else [results]
            outputs = [
                (adjust(primitive.name, values, r) if is_varied else r, is_varied) for r in results
            ]
        known |= zip(equation.outvars, outputs, strict=True)
    return read(jaxpr.outvars)


def _trace_again(
    function: Callable[..., Any], arguments: tuple[object, ...], snapshot: Snapshot
) -> Traced:
    with own_settings():
        return Traced(function, *arguments).restored(snapshot)


def _map_constants(closed: ClosedJaxpr, change: Callable[[Any], object]) -> ClosedJaxpr:
    """A jaxpr with `change` applied to each value that it or a nested `jit` call captured."""

    def changed(atoms: Any) -> list[Any]:
        return [
            _core().Literal(change(a.val), a.aval) if isinstance(a, _core().Literal) else a
            for a in atoms
        ]

    consts, equations = [change(value) for value in closed.consts], []
    for equation in closed.jaxpr.eqns:
        params = equation.params
        if equation.primitive.name == "jit":
            params = params | {"jaxpr": _map_constants(params["jaxpr"], change)}
        equations.append(equation.replace(invars=changed(equation.invars), params=params))
    jaxpr = closed.jaxpr.replace(eqns=equations, outvars=changed(closed.jaxpr.outvars))
    return _core().ClosedJaxpr(jaxpr, consts)


class Elementwise(NamedTuple):
    """A frozen function of scalars that maps over arrays."""

    traced: Traced

    def __call__(self, *arguments: Any) -> jax.Array:
        return jax.numpy.vectorize(self.traced)(*arguments)


def freeze_elementwise(function: Callable[..., Any], n_arguments: int) -> Elementwise:
    return Elementwise(Traced(keep(function), *[np.float64(0.5)] * n_arguments))


class _Listing:
    """A jaxpr as one flat list of operations, with nested `jit` calls written out."""

    def __init__(self, closed: ClosedJaxpr, orders: int = _ORDERS) -> None:
        self.orders = orders
        self.rules: list[
            tuple[int, Hashable]
        ] = []  # of the custom derivatives, each with its place
        self.operations: list[Operation] = []
        self.shapes: list[tuple[int, ...]] = []
        self.constants: dict[int, tuple[str, bytes]] = {}
        self.results = self._inline(closed, list(map(self._variable, closed.jaxpr.invars)))

    @property
    def key(self) -> Hashable:
        parts = self.operations, self.constants.items(), self.results, self.rules
        return tuple(map(tuple, parts))

    def _new(self, shape: tuple[int, ...]) -> int:
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def _variable(self, variable: Any) -> int:
        return self._new(variable.aval.shape)

    def _constant(self, value: object) -> int:
        array = np.asarray(value)
        number = self._new(array.shape)
        self.constants[number] = (array.dtype.str, array.tobytes())
        return number

    def _inline(self, closed: ClosedJaxpr, arguments: list[int]) -> list[int]:
        jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        numbers = dict(zip(jaxpr.constvars, map(self._constant, consts), strict=False))
        numbers |= zip(jaxpr.invars, arguments, strict=True)

        def read(atoms: Any) -> list[int]:
            return [
                self._constant(a.val) if isinstance(a, _core().Literal) else numbers[a]
                for a in atoms
            ]

        for equation in jaxpr.eqns:
            name, inputs = equation.primitive.name, read(equation.invars)
            if name in ("custom_jvp_call", "custom_vjp_call") and self.orders:
                self.rules.append((len(self.operations), _rule(equation, self.orders - 1)))
            if name in _INLINED:
                outputs = self._inline(equation.params[_INLINED[name]], inputs)
            else:
                outputs = list(map(self._variable, equation.outvars))
                settings = tuple(_settings(equation.params, self.orders))
                self.operations.append(Operation(name, tuple(inputs), tuple(outputs), settings))
            numbers |= zip(equation.outvars, outputs, strict=True)
        return read(jaxpr.outvars)


def _rule(equation: JaxprEqn, orders: int) -> Hashable:
    """What a custom derivative does. JAX traces it only on demand, so it is demanded here."""
    params, shapes = equation.params, [atom.aval for atom in equation.invars]
    n_captured = params["num_consts"]

    def pulled_back(*values: Any) -> Any:
        def call(*arguments: Any) -> Any:
            options = equation.primitive.get_bind_params(params)
            return equation.primitive.bind(*values[:n_captured], *arguments, **options)

        results, pull = jax.vjp(call, *values[n_captured:])
        return pull(results)

    try:
        if "bwd" in params:
            return _Listing(jax.make_jaxpr(pulled_back)(*shapes), orders).key
        are_zero = [False] * (len(shapes) - n_captured)
        jaxpr, consts, _ = params["jvp_jaxpr_fun"].call_wrapped(*are_zero)
        return _Listing(_core().ClosedJaxpr(jaxpr, consts), orders).key
    except Exception:  # a rule that cannot run does no harm until a fit needs it, and then raises
        return None


def _settings(params: dict[str, Any], orders: int) -> Iterator[Hashable]:
    for key, value in params.items():
        for item in value if key == "branches" else [value]:
            if hasattr(item, "eqns"):
                body = item if hasattr(item, "jaxpr") else _core().ClosedJaxpr(item, [])
                yield _Listing(body, orders).key
            elif key not in _DERIVATIVE_RULES:
                yield key, repr(item)
