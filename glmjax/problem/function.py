"""A user's mean function, frozen and understood; and plain messages where it cannot be."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..tracing import Traced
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
        if not self.is_rowwise:
            return self.traced(values, inputs).T
        return jax.vmap(lambda row: self.traced(values, [v[None] for v in row])[0], out_axes=1)(
            inputs
        )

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

    @cached_property
    def change_points(self) -> NDArray:
        """Entries that place a step or a kink, about which gradients say too little."""
        found = [
            structure.moves_a_kink(self.traced, i, self.input_values)
            for i in range(len(self.shapes))
        ]
        return np.repeat(found, self.sizes)


_FUNCTIONS: dict[Traced, Function] = {}
_MOST_FUNCTIONS = 64


def freeze(
    call: Callable[[Any, Any], Any],
    shapes: Mapping[str, tuple[int, ...]],
    inputs: Sequence[Any],
    n_predictors: int,
) -> Function:
    """Trace `call(values, inputs)` as it stands now. `inputs` give shapes and types."""

    def checked(values: Any, rows: Any) -> Array:
        return _as_predictors(call(values, rows), len(rows[0]), n_predictors)

    def trace(n_rows: int) -> Traced:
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
    whole = trace(len(inputs[0]))
    return remember(whole, whole, False)


def _as_predictors(result: Any, n_rows: int, n_predictors: int) -> Array:
    if result is None or isinstance(result, tuple | list | dict):
        raise ValueError(f"model: it must return one array, not {type(result).__name__}")
    result = jnp.asarray(result)
    wanted = (n_rows,) if n_predictors == 1 else (n_rows, n_predictors)
    if result.shape not in ((), wanted, (n_rows, n_predictors)) or jnp.iscomplexobj(result):
        raise ValueError(
            f"model: it must return one real value for each observation, shape {wanted}, but "
            f"returns {result.dtype}{list(result.shape)}; check for a column (n, 1) meeting a row"
        )
    rows = result.reshape(n_rows, n_predictors) if result.ndim else result
    return jnp.broadcast_to(rows.astype(float), (n_rows, n_predictors))


def explain(error: Exception) -> ValueError:
    """The cause and the fix of an error that a user's function raised under tracing."""
    if isinstance(error, ValueError) and str(error).startswith(("model:", "x:")):
        return error
    if isinstance(error, jax.errors.TracerArrayConversionError):
        advice = (
            "it hands a parameter or x to NumPy or SciPy, which JAX cannot differentiate; use "
            "jax.numpy (jnp.exp in place of np.exp) and jax.scipy"
        )
    elif isinstance(error, jax.errors.TracerBoolConversionError):
        advice = (
            "it branches in Python (if, and, or, min, max) on a parameter or x; use "
            "jnp.where(condition, a, b), jnp.minimum or jnp.maximum"
        )
    elif isinstance(error, jax.errors.ConcretizationTypeError):
        advice = (
            "it needs a parameter or x as a Python number, as float() and the math module do; "
            "use jax.numpy"
        )
    elif isinstance(error, jax.errors.NonConcreteBooleanIndexError) or "immutable" in str(error):
        advice = "it selects or assigns by index; use jnp.where(condition, a, b)"
    elif isinstance(error, KeyError):
        advice = f"it reads x[{error}], which is not among the numeric entries of x"
    else:
        advice = (
            f"calling it raised {type(error).__name__}: {str(error).splitlines()[0:1]}. "
            "Each parameter is a scalar unless its start is an array"
        )
    return ValueError(f"model: {advice}")
