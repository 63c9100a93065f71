"""Type names that the whole package shares."""

from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

Array: TypeAlias = jax.Array
NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
PyTree: TypeAlias = Any  # arrays in any nesting that JAX knows

# Of a record that holds JAX's arrays inside a compiled program, and NumPy's outside.
AnyArray = TypeVar("AnyArray", Array, NDArray)
