"""Type names that the whole package shares."""

from typing import Any

import jax
import numpy as np

type Array = jax.Array
type NDArray = np.ndarray[Any, np.dtype[Any]]
type PyTree = Any  # arrays in any nesting that JAX knows
