"""A record of arrays as one table of floats.

One array is cheaper than a dozen to hand to a program, and XLA compiles a kernel for each array
that a loop carries. A record's *shapes* are the same named tuple with each field's shape in one
lane, or None for a field that is left out.
"""

import math
from functools import cache
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp

from .._types import Array, NDArray


@cache
def _ends(shapes: tuple[Any, ...]) -> list[int]:
    return list(accumulate((0 if s is None else math.prod(s) for s in shapes), initial=0))


def width(shapes: tuple[Any, ...]) -> int:
    return _ends(shapes)[-1]


def from_rows[Record: Any](shapes: Record, table: Array | NDArray) -> Record:
    """From a table with a row for each lane. The fields of a NumPy table are views of it."""
    ends = _ends(shapes)
    return shapes._make(
        None if shape is None else table[:, first:last].reshape(len(table), *shape)
        for shape, first, last in zip(shapes, ends, ends[1:], strict=False)
    )


def from_columns[Record: Any](shapes: Record, table: Array) -> Record:
    """From a table with a column for each lane."""
    return lanes_last(from_rows(shapes, table.T))


def to_columns(record: tuple[Array | None, ...]) -> Array:
    """Stacked a few at a time, which XLA compiles as one kernel each."""
    rows = [a.reshape(-1, a.shape[-1]).astype(float) for a in record if a is not None]
    groups = [jnp.concatenate(rows[i : i + 4]) for i in range(0, len(rows), 4)]
    return jnp.concatenate(jax.lax.optimization_barrier(groups)) if groups[1:] else groups[0]


def lanes_last[Record: Any](record: Record) -> Record:
    return jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), record)


def select[Record: Any](condition: Array, yes: Record, no: Record) -> Record:
    """`jnp.where` on each field."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
