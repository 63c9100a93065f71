"""A digest of some work that is the same in every process. A pickle's bytes are not."""

import dataclasses
import hashlib
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ..keeping import global_names, is_users
from ..models.model import Model
from ..tracing import Traced

_PLAIN = (type(None), bool, int, float, complex, str, bytes, slice, range, np.generic, np.dtype)
_FOR_THE_CALLER = {"encode", "schedule"}  # fields that have no bearing on a chunk's result


def is_record(value: object) -> bool:
    """Whether this is one of the library's own dataclasses."""
    return dataclasses.is_dataclass(type(value)) and type(value).__module__.startswith("glmjax.")


def contents(record: Any) -> dict[str, Any]:
    """What a record was built from, without what it has cached since."""
    fields = dataclasses.fields(record)
    names = [field.name for field in fields if field.init and field.name not in _FOR_THE_CALLER]
    return {name: getattr(record, name) for name in names}


def fingerprint(value: object) -> str:
    digest = hashlib.sha256()
    _feed(digest, value, ())
    return digest.hexdigest()


def _feed(digest: hashlib._Hash, value: object, parents: tuple[int, ...]) -> None:
    digest.update(f"<{type(value).__name__}".encode())
    if isinstance(value, _PLAIN):
        digest.update(repr(value).encode())
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        digest.update(f"{value.dtype.str}{value.shape}".encode())
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for piece in np.nditer(value, flags, order="C", buffersize=2**18):
            digest.update(np.ascontiguousarray(piece).view(np.uint8).data)
    elif id(value) not in parents:
        for part in _parts(value):
            _feed(digest, part, (*parents, id(value)))
    digest.update(b">")


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, Traced):
        return [value.digest, *value.callbacks]
    if isinstance(value, Model):  # its trace says what the function does, however it is written
        return (contents(value) | {"function": None}).items()
    if is_record(value):
        return contents(value).items()
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.CellType):
        return [] if value == types.CellType() else [value.cell_contents]
    if isinstance(value, type | types.ModuleType):
        return [value.__name__]
    if isinstance(value, jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return [np.asarray(jax.random.key_data(value) if is_key else value)]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or a client, which is no input
        return ()
    return [recipe] if isinstance(recipe, str) else recipe[:3]


def _function_parts(function: types.FunctionType) -> Iterator[object]:
    """A function that is not traced, such as a start rule, with the values that it captures."""
    yield function.__name__, function.__closure__, function.__defaults__, function.__kwdefaults__
    if (function.__module__ or "").partition(".")[0] == "glmjax":
        return
    yield function.__code__
    if is_users(function):  # a library's globals hold its caches and lead on to all the rest of it
        yield [function.__globals__.get(name) for name in global_names(function.__code__)]
