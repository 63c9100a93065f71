"""Named tuples of arrays that share a first axis, handled as one."""

from itertools import starmap
from typing import Any

import jax
import numpy as np

from .._types import NDArray


def take[Record: Any](record: Record, index: NDArray | slice | int | tuple[NDArray, ...]) -> Record:
    return jax.tree.map(lambda array: array[index], record)


def join[Record: Any](records: list[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *records)


def updated[Record: Any](record: Record, index: NDArray, part: Record) -> Record:
    """A copy with `part` at `index`. What is None in `record` stays so."""

    def with_values(array: NDArray | None, values: NDArray) -> NDArray | None:
        if array is not None:
            array = array.copy()
            array[index] = values
        return array

    return (
        record._make(starmap(with_values, zip(record, part, strict=True)))
        if len(part[0])
        else record
    )


def improved[Record: Any](
    record: Record, index: NDArray, part: Record, is_better: NDArray
) -> Record:
    """`updated` where `is_better`, a mask over `part`."""
    return updated(record, index[is_better], take(part, is_better))
