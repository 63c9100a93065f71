"""Work as bytes for another process: functions by value, caches left behind."""

import io
import pickle
from dataclasses import replace
from typing import Any

import cloudpickle
import jax

from .. import models
from ..links import LINKS, Link
from ..models.model import Model
from ..problem.curve import Curve, _freeze
from ..tracing import Snapshot
from .fingerprint import contents, is_record


def pack(value: Any) -> bytes:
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
    with jax.enable_x64(True):
        return pickle.loads(parcel)


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not is_record(value):
            return super().reducer_override(value)
        # The engine knows built-in links and ready-made models by their identity.
        if isinstance(value, Link) and value.is_builtin:
            return _built_in, (value.name,)
        if isinstance(value, Model) and any(value is known for known in vars(models).values()):
            return _ready_made, (value.name,)
        fields = contents(value)
        if isinstance(value, Curve):
            return _curve, (fields, fields.pop("function").traced.snapshot())
        return _record, (type(value), fields)


def _built_in(name: str) -> Link:
    return LINKS[name]


def _ready_made(name: str) -> Any:
    return getattr(models, name)


def _record(kind: type, fields: dict[str, Any]) -> Any:
    """Built by the dataclass's own constructor, which a subclass such as `Ridge` may replace."""
    record: Any = object.__new__(kind)
    declared: Any = next(base for base in kind.__mro__ if "__dataclass_fields__" in vars(base))
    declared.__init__(record, **fields)
    return record


def _curve(fields: dict[str, Any], snapshot: Snapshot) -> Curve:
    """Traced from the curve's own model: equal functions share a trace, made from any of them."""
    names = ("model", "layout", "reading", "inputs", "n_predictors")
    function = _freeze(*[fields[name] for name in names])
    return Curve(function=replace(function, traced=function.traced.restored(snapshot)), **fields)
