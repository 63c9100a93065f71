"""Type names that the whole package shares."""

from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array
NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
