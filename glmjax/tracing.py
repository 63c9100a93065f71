"""Freeze a user's function as the operations that it performs now.

Compiled programs are cached by those operations, their derivative rules and the values that they
capture, so an edited function is never served a stale program and an unchanged one never compiles
twice.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ._types import NDArray, PyTree
from .keeping import keep
from .mending import Mended, is_ordinary, mended
from .mending.callbacks import only_raises
from .mending.jaxprs import (
    CALLS,
    CALLS_WITH_RULES,
    ORDERS,
    Adjustment,
    Jaxpr,
    JaxprEqn,
    bind,
    core,
    forward_rule,
    implementation,
    walk,
    within,
)
from .mending.operations import is_solver, perform
from .settings import own_settings

_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}  # new at every trace
_INLINED = CALLS | CALLS_WITH_RULES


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
        self._hold(core().ClosedJaxpr(closed.jaxpr, list(map(_copied, closed.consts))))

    def _hold(self, closed: Jaxpr) -> None:
        self._closed = closed
        listing = _Listing(self._closed)
        self.operations = tuple(listing.operations)
        self.shapes = tuple(listing.shapes)
        self.constants = tuple(listing.constants.items())
        self.result = listing.results[0]
        self._key = (self.operations, self.shapes, self.constants, self.result, *listing.rules)
        self._hash = hash(self._key)
        self._mended: dict[tuple[Adjustment | None, int], Mended] = {}

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether the engine can take its operations as they are: see `mending`."""
        return is_ordinary(self._closed, self._as_traced)

    def _as_traced(self, *leaves: jax.Array) -> jax.Array:
        return core().jaxpr_as_fun(self._closed)(*leaves)[0]

    def mended(self, adjust: Adjustment | None = None, n_fixed: int = 0) -> Mended:
        """For a function that is not ordinary. The arguments are those of `_interpreted`."""
        if (adjust, n_fixed) not in self._mended:
            function = partial(_interpreted, self._closed, True, adjust, n_fixed)
            self._mended[adjust, n_fixed] = mended(self._closed, function)
        return self._mended[adjust, n_fixed]

    def __call__(self, *arguments: Any) -> jax.Array:
        call = self._as_traced if self.is_ordinary else self.mended().call
        return call(*jax.tree.leaves(arguments))

    def evaluate(self, adjust: Adjustment, fixed: PyTree, varied: PyTree) -> jax.Array:
        """The function of `fixed` and then `varied`, in which each result that depends on the
        second passes through `adjust`."""
        leaves, n_fixed = jax.tree.leaves((fixed, varied)), len(jax.tree.leaves(fixed))
        if self.is_ordinary:
            return _interpreted(self._closed, False, adjust, n_fixed, *leaves)
        return self.mended(adjust, n_fixed).call(*leaves)

    def operands(self, *arguments: PyTree) -> list[list[jax.Array]]:
        """Of each of `operations`, and then the result alone. Under `jit`, only those that are
        used cost anything."""
        found: list[list[jax.Array]] = []

        def step(equation: JaxprEqn, inputs: list[jax.Array]) -> list[jax.Array]:
            if (name := equation.primitive.name) in _INLINED:
                return walk(equation.params[_INLINED[name]], inputs, step)
            found.append(inputs)
            return (bind if self.is_ordinary else perform)(equation, inputs)

        result = walk(self._closed, jax.tree.leaves(arguments), step)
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

    @property
    def callbacks(self) -> list[Callable[..., Any]]:
        """The Python functions that it calls as it runs, of which `digest` knows only the names."""
        calls = (
            e for e in within(self._closed.eqns, ORDERS) if e.primitive.name == "pure_callback"
        )
        callbacks = [call.params["callback"] for call in calls]
        return [callback.callback_func for callback in callbacks if not only_raises(callback)]

    def snapshot(self) -> Snapshot:
        constants: list[NDArray] = []

        def record(value: object) -> object:
            constants.append(np.array(_numbers(value)))
            return value

        _map_constants(self._closed, record)
        return Snapshot(self.digest, constants)

    def restored(self, snapshot: Snapshot) -> Traced:
        """This function with the values that it captured when the snapshot was taken."""
        if self.digest == snapshot.digest:
            return self
        earlier, constants = object.__new__(Traced), iter(snapshot.constants)
        earlier._source = self._source
        earlier._hold(
            _map_constants(self._closed, lambda value: _like(value, next(constants, None)))
        )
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


def mend_live(function: Callable[..., Any], adjust: Adjustment, *arguments: Any) -> Mended | None:
    """A function of arrays within a caller's trace, where what it captures may be traced too.
    None if it is ordinary."""
    closed = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
    jaxpr = core().ClosedJaxpr(closed, [])  # takes what was captured as its first arguments
    if is_ordinary(jaxpr, partial(_interpreted, jaxpr, False, None, 0)):
        return None
    made = mended(jaxpr, partial(_interpreted, jaxpr, True, adjust, 0))
    return made._replace(call=partial(made.call, *closed.consts))


def _interpreted(
    closed: Jaxpr, mends: bool, adjust: Adjustment | None, n_fixed: int, *leaves: jax.Array
) -> jax.Array:
    """Results that depend on any leaf after the first `n_fixed` pass through `adjust`."""

    def step(equation: JaxprEqn, inputs: list[tuple[jax.Array, bool]]) -> list[Any]:
        if (name := equation.primitive.name) == "jit":
            return walk(equation.params["jaxpr"], inputs, step, lambda value: (value, False))
        values, is_varied = [value for value, _ in inputs], any(flag for _, flag in inputs)
        results = perform(equation, values, adjust) if mends else bind(equation, values)
        return [
            (adjust(name, values, r) if adjust and is_varied else r, is_varied) for r in results
        ]

    arguments = [(leaf, i >= n_fixed) for i, leaf in enumerate(leaves)]
    return walk(closed, arguments, step, lambda value: (value, False))[0][0]


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _copied(value: Any) -> Any:
    return value if _is_key(value) else np.array(value)


def _numbers(value: Any) -> NDArray:
    if not _is_key(value):
        return np.asarray(value)
    with jax.ensure_compile_time_eval():
        return np.asarray(jax.random.key_data(value))


def _like(value: Any, numbers: Any) -> Any:
    """What `_numbers` took from such a value."""
    if numbers is None:
        return value
    return (
        jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(value))
        if _is_key(value)
        else numbers
    )


def _trace_again(
    function: Callable[..., Any], arguments: tuple[object, ...], snapshot: Snapshot
) -> Traced:
    with own_settings():
        return Traced(function, *arguments).restored(snapshot)


def _map_constants(closed: Jaxpr, change: Callable[[Any], object]) -> Jaxpr:
    """A jaxpr with `change` applied to each value that it or a nested `jit` call captured."""

    def changed(atoms: Any) -> list[Any]:
        return [
            core().Literal(change(a.val), a.aval) if isinstance(a, core().Literal) else a
            for a in atoms
        ]

    consts, equations = [change(value) for value in closed.consts], []
    for equation in closed.jaxpr.eqns:
        params = equation.params
        if equation.primitive.name == "jit":
            params = params | {"jaxpr": _map_constants(params["jaxpr"], change)}
        equations.append(equation.replace(invars=changed(equation.invars), params=params))
    jaxpr = closed.jaxpr.replace(eqns=equations, outvars=changed(closed.jaxpr.outvars))
    return core().ClosedJaxpr(jaxpr, consts)


class Elementwise(NamedTuple):
    """A frozen function of scalars that maps over arrays."""

    traced: Traced

    def __call__(self, *arguments: Any) -> jax.Array:
        return jax.numpy.vectorize(self.traced)(*arguments)


def freeze_elementwise(function: Callable[..., Any], n_arguments: int) -> Elementwise:
    return Elementwise(Traced(keep(function), *[np.float64(0.5)] * n_arguments))


class _Listing:
    """A jaxpr as one flat list of operations, with nested `jit` calls written out."""

    def __init__(self, closed: Jaxpr, orders: int = ORDERS) -> None:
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
        return self._new(getattr(variable.aval, "shape", ()))

    def _constant(self, value: object) -> int:
        array = _numbers(value)
        number = self._new(array.shape)
        self.constants[number] = (array.dtype.str, array.tobytes())
        return number

    def _inline(self, closed: Jaxpr, arguments: list[int]) -> list[int]:
        return walk(closed, arguments, self._step, self._constant)

    def _step(self, equation: JaxprEqn, inputs: list[int]) -> list[int]:
        name = equation.primitive.name
        if name in CALLS_WITH_RULES and self.orders:
            self.rules.append((len(self.operations), _rule(equation, self.orders - 1)))
        if name in _INLINED:
            return self._inline(equation.params[_INLINED[name]], inputs)
        outputs = list(map(self._variable, equation.outvars))
        is_opaque = name == "linear_solve"  # lineax's, whose settings are new at every trace
        params = {"jaxpr": implementation(equation)} if is_opaque else equation.params
        settings = tuple(_settings(params, self.orders))
        self.operations.append(Operation(name, tuple(inputs), tuple(outputs), settings))
        return outputs


def _rule(equation: JaxprEqn, orders: int) -> Hashable:
    """What a custom derivative does."""
    rule = _reverse_rule(equation) if "bwd" in equation.params else forward_rule(equation)
    return None if rule is None else _Listing(rule, orders).key


def _reverse_rule(equation: JaxprEqn) -> Jaxpr | None:
    if is_solver(equation):  # its rule is never used
        return None
    n_captured = equation.params["num_consts"]

    def pulled_back(*values: Any) -> Any:
        captured, arguments = values[:n_captured], values[n_captured:]
        results, pull = jax.vjp(lambda *given: bind(equation, [*captured, *given]), *arguments)
        return pull(results)

    try:
        return jax.make_jaxpr(pulled_back)(*[atom.aval for atom in equation.invars])
    except Exception:  # as in `forward_rule`
        return None


def _settings(params: dict[str, Any], orders: int) -> Iterator[Hashable]:
    for key, value in params.items():
        for item in value if key == "branches" else [value]:
            if hasattr(item, "eqns"):
                yield _Listing(item, orders).key
            elif key not in _DERIVATIVE_RULES and not only_raises(item):
                yield key, repr(item)
