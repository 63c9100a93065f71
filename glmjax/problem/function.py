"""A user's mean function, frozen and understood; and plain messages where it cannot be."""

import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray, PyTree
from ..core.derivatives import at_limits
from ..core.predictor import PredictorFunction
from ..mending import Mended
from ..tracing import Traced, mend_live
from . import structure
from .structure import PROBE_ROWS


@dataclass(frozen=True)
class Function:
    """`function(values, inputs)` gives the predictors as (predictors, rows).

    `values` has an array for each named parameter, and `inputs` one for each entry of x.
    """

    traced: Traced
    shapes: tuple[tuple[int, ...], ...]  # of the parameters
    n_inputs: int
    is_rowwise: bool  # then `traced` takes one row, and rows can be pooled and padded

    def __call__(self, values: Sequence[Array], inputs: Sequence[Array]) -> Array:
        is_plain = self.traced.is_ordinary and not self._has_branches
        call = self.traced if is_plain else partial(self.traced.evaluate, at_limits)
        if not self.is_rowwise:
            return call(values, inputs).T
        return jax.vmap(lambda row: call(values, [v[None] for v in row])[0], out_axes=1)(inputs)

    @cached_property
    def _has_branches(self) -> bool:
        """Whether a NaN in one term's derivative could hide that of another: see `derivatives`."""
        return any(
            self.shapes[i] or structure.count_paths(self.traced, i) > 1
            for i in range(len(self.shapes))
            if not structure.is_linear_in(self.traced, [i])
        )

    @property
    def _mended(self) -> Mended | None:
        return None if self.traced.is_ordinary else self.traced.mended(at_limits, len(self.shapes))

    @property
    def has_costly_curvature(self) -> bool:
        """Whether it holds a solver, or has second derivatives only by differences."""
        return self._mended is not None and self._mended.has_costly_curvature

    @property
    def to_differentiate(self) -> PredictorFunction:
        return Whole(self) if self._mended is not None and self._mended.has_loop else self

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    def split(self, theta: Any) -> list[Array]:
        """A vector as one array for each named parameter."""
        ends = np.cumsum(self.sizes)
        pieces = zip(ends - self.sizes, ends, self.shapes, strict=True)
        return [theta[start:end].reshape(shape) for start, end, shape in pieces]

    @property
    def input_values(self) -> range:
        return range(len(self.shapes), len(self.shapes) + self.n_inputs)

    @cached_property
    def is_needed(self) -> list[bool]:
        """Whether the result depends on each parameter, then on each input."""
        needed = structure.needed_values(self.traced)
        return [value in needed for value in range(len(self.shapes) + self.n_inputs)]

    @lru_cache(maxsize=256)  # noqa: B019 (functions are interned and few)
    def linear_entries(self, held: tuple[bool, ...]) -> NDArray:
        """Entries that enter linearly together, if the `held` parameters stay as they are."""
        linear: list[int] = []
        for i in range(len(self.shapes)):
            if not held[i] and structure.is_linear_in(self.traced, [*linear, i]):
                linear.append(i)
        return np.repeat([i in linear for i in range(len(self.shapes))], self.sizes)

    @property
    def is_linear(self) -> bool:
        return bool(self.linear_entries((False,) * len(self.shapes)).all())

    @cached_property
    def change_points(self) -> NDArray:
        """Entries that place a step or a kink, about which gradients say too little."""
        found = [
            structure.moves_a_kink(self.traced, i, self.input_values)
            for i in range(len(self.shapes))
        ]
        return np.repeat(found, self.sizes)

    @cached_property
    def shifts_inputs(self) -> bool:
        """As in (x - 1.7e9) - delay, which keeps its digits only in that order."""
        return structure.sums_inputs_alone(self.traced, range(len(self.shapes)), self.input_values)


@dataclass(frozen=True)
class Whole:
    """A function of all its parameters as one, so that one solve gives the whole Jacobian."""

    function: PredictorFunction

    def split(self, theta: Array) -> list[Array]:
        return [theta]

    def __call__(self, values: Sequence[Array], inputs: PyTree) -> Array:
        return self.function(self.function.split(values[0]), inputs)


@dataclass(frozen=True)
class _Live:
    original: PredictorFunction
    mended: Mended

    def split(self, theta: Array) -> list[Array]:
        return self.original.split(theta)

    def __call__(self, values: Sequence[Array], inputs: PyTree) -> Array:
        return self.mended.call(*jax.tree.leaves((values, inputs)))


def unfrozen(function: PredictorFunction, theta: Array, inputs: PyTree) -> PredictorFunction:
    """A function within a caller's trace, as in `gj.solve`, mended if it needs to be."""
    if (mended := mend_live(function, at_limits, function.split(theta), inputs)) is None:
        return function
    return Whole(_Live(function, mended)) if mended.has_loop else _Live(function, mended)


_FUNCTIONS: dict[Traced, Function] = {}
_MOST_FUNCTIONS = 64


def freeze(
    call: Callable[[Any, Any], Any],
    shapes: Mapping[str, tuple[int, ...]],
    inputs: Sequence[Any],
    n_predictors: int,
) -> Function:
    """Trace `call(values, inputs)` as it stands now. `inputs` give shapes and types."""

    def trace(n_rows: int, may_be_constant: bool = True) -> Traced:
        def checked(values: Any, rows: Any) -> Array:
            return _as_predictors(call(values, rows), n_rows, n_predictors, may_be_constant)

        values = [jax.ShapeDtypeStruct(shape, float) for shape in shapes.values()]
        rows = [jax.ShapeDtypeStruct((n_rows, *a.shape[1:]), a.dtype) for a in inputs]
        return Traced(checked, values, rows)

    def remember(key: Traced, traced: Traced, is_rowwise: bool) -> Function:
        if len(_FUNCTIONS) >= _MOST_FUNCTIONS:
            _FUNCTIONS.clear()
        function = Function(traced, tuple(shapes.values()), len(inputs), is_rowwise)
        return _FUNCTIONS.setdefault(key, function)

    try:
        probe = trace(PROBE_ROWS)
        if (known := _FUNCTIONS.get(probe)) is not None and known.is_rowwise:
            return known
        if structure.works_row_by_row(probe):
            row = trace(1)
            # Other constants would mean that the function reads len(x).
            if {value for _, value in row.constants} == {value for _, value in probe.constants}:
                return remember(probe, row, True)
    except Exception:  # it may need the true number of rows; any real fault recurs below
        pass
    whole = trace(inputs[0].shape[0], may_be_constant=False)
    return remember(whole, whole, False)


def _as_predictors(result: Any, n_rows: int, n_predictors: int, may_be_constant: bool) -> Array:
    if result is None or isinstance(result, tuple | list | dict):
        raise ValueError(f"model: it must return one array, not {type(result).__name__}")
    result = jnp.asarray(result)
    if not result.ndim and not may_be_constant:
        raise ValueError(
            "model: it returns one number for all of x; return the mean of each observation, "
            "not a sum or a loss"
        )
    wanted = (n_rows,) if n_predictors == 1 else (n_rows, n_predictors)
    if result.shape not in ((), wanted, (n_rows, n_predictors)) or jnp.iscomplexobj(result):
        raise ValueError(
            f"model: it must return one real value for each observation, shape {wanted}, but "
            f"returns {result.dtype}{list(result.shape)}; check for a column (n, 1) meeting a row"
        )
    rows = result.reshape(n_rows, n_predictors) if result.ndim else result
    return jnp.broadcast_to(rows.astype(float), (n_rows, n_predictors))


_ADVICE = {
    "TracerArrayConversionError": "it hands a parameter or x to NumPy or SciPy, which JAX cannot "
    "differentiate; use jax.numpy (jnp.exp in place of np.exp) and jax.scipy",
    "TracerBoolConversionError": "it branches in Python (if, and, or, min, max) on a parameter or "
    "x; use jnp.where(condition, a, b), jnp.minimum or jnp.maximum",
    "ConcretizationTypeError": "it needs a parameter or x as a Python number, as float() and the "
    "math module do; use jax.numpy",
    "NonConcreteBooleanIndexError": "it selects by a condition; use jnp.where(condition, a, b)",
    "immutable": "it assigns into an array; use jnp.where(condition, a, b)",
    "element with a sequence": "it puts a parameter or x into a NumPy array; use jax.numpy",
    "string indexing": "it reads x by name, but x is an array; pass a dict or a data frame",
}


def explain(errors: Sequence[Exception], function: Callable[..., Any]) -> ValueError:
    """The cause and the fix, from the errors that each way of calling `function` raised."""
    for error in errors:
        if isinstance(error, ValueError) and str(error).startswith(("model:", "x:")):
            return error
        summary = type(error).__name__ + str(error).partition("\n")[0]
        if isinstance(error, KeyError):
            advice = f"it reads x[{error}], which is not among the numeric entries of x"
        else:
            advice = next((advice for sign, advice in _ADVICE.items() if sign in summary), "")
        if advice:
            return ValueError(f"model: {advice}{_place(error, function)}")
    return ValueError(
        f"model: calling it raised {errors[0]!r}{_place(errors[0], function)}. Each parameter is "
        "a scalar unless its start is an array"
    )


def _place(error: Exception, function: Callable[..., Any]) -> str:
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f" (line {frames[-1].lineno}: {frames[-1].line})" if frames and frames[-1].line else ""
