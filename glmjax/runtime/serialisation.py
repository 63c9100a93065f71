"""Work as bytes for another process: functions by value, caches left behind."""

import io
import pickle
from typing import Any

import cloudpickle

from ..settings import own_settings
from .fingerprint import contents, is_record


def pack(value: object) -> bytes:
    buffer = io.BytesIO()
    try:
        _Packer(buffer).dump(value)
    except Exception as error:
        raise ValueError(
            f"executor: the model, family or link holds something that cannot be sent to a worker "
            f"({error}); let its functions capture only arrays, numbers and other functions"
        ) from error
    return buffer.getvalue()


def unpack(parcel: bytes) -> Any:
    with own_settings():
        return pickle.loads(parcel)


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if not is_record(value):
            return super().reducer_override(value)
        if {"__reduce__", "__reduce_ex__"} & vars(type(value)).keys():  # it knows how to travel
            return NotImplemented
        return _record, (type(value), contents(value))


def _record(kind: type, fields: dict[str, object]) -> object:
    """Built by the dataclass's own constructor, which a subclass such as `Ridge` may replace."""
    record: Any = object.__new__(kind)
    declared: Any = next(base for base in kind.__mro__ if "__dataclass_fields__" in vars(base))
    declared.__init__(record, **fields)
    return record
