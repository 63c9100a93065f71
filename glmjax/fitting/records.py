"""Named tuples of arrays that share a first axis, handled as one."""

from typing import Any, TypeVar

import numpy as np

Record = TypeVar("Record", bound=Any)


def take(record: Record, index: Any) -> Record:
    """Those entries of each array in a named tuple."""
    return record._make(None if field is None else field[index] for field in record)


def put(record: Record, index: Any, part: Record) -> None:
    for field, values in zip(record, part, strict=True):
        if field is not None:
            field[index] = values


def join(records: list[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    fields = zip(*records, strict=True)
    return records[0]._make(None if f[0] is None else np.concatenate(f) for f in fields)
