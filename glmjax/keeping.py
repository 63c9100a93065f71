"""Copy a user's function with the values that it captures, so that later changes miss the copy.

A trace holds a function at one shape. This serves what must run again as Python: a start rule, a
sampler, a derivative rule, or a model on another number of rows. Modules, classes, the objects of
libraries and very large values are shared with the original.
"""

import argparse
import copy
import dis
import enum
import functools
import pickle
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import jax
import numpy as np

_LIBRARIES = {"site-packages", "dist-packages"}
_HOLDERS = (types.SimpleNamespace, argparse.Namespace, jax.custom_jvp, jax.custom_vjp)
# A function that reads one number from a whole recording must not have the recording copied.
_MOST_VALUES, _MOST_BYTES, _DEEPEST = 1000, 2**24, 20


class Kept:
    """A function as it was. It is pickled by value, since its name now means the original."""

    def __init__(self, function: Callable[..., Any], original: Callable[..., Any]) -> None:
        self.__wrapped__, self._original = function, original

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object]]:
        try:
            return _unpickled, (cloudpickle.dumps(self.__wrapped__),)
        except Exception:  # it holds a lock or a file, but the reader may be able to import it
            return keep, (self._original,)


def _unpickled(pickled: bytes) -> Kept:
    function = pickle.loads(pickled)
    return Kept(function, function)


def keep(value: Any) -> Any:
    """A function, or a dict of values, as it is now."""
    copied = _Copier().copy(value)
    return Kept(copied, value) if callable(value) and copied is not value else copied


def is_users(function: types.FunctionType) -> bool:
    """Whether its code is neither Python's, nor an installed library's, nor ours."""
    return _is_users_module(function.__globals__)


def _is_users_module(variables: dict[str, Any]) -> bool:
    return _is_users_file(variables.get("__name__") or "", variables.get("__file__") or "")


@functools.lru_cache(maxsize=256)
def _is_users_file(module: str, file: str) -> bool:
    package = module.partition(".")[0]
    is_installed = not _LIBRARIES.isdisjoint(Path(file).parts)
    return not (is_installed or package == "glmjax" or package in sys.stdlib_module_names)


@functools.lru_cache(maxsize=256)
def global_names(code: types.CodeType) -> tuple[str, ...]:
    """The globals that some code reads, with those of the functions defined in it."""

    def names() -> Iterator[str]:
        yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                yield from global_names(inner)

    return tuple(names())


def _belongs_to_library(value: object) -> bool:
    """Whether a library offers it by name, or it is ours."""
    name = str(getattr(value, "__module__", None))
    if (module := sys.modules.get(name)) is None or _is_users_module(vars(module)):
        return False
    return name.startswith("glmjax.") or vars(module).get(getattr(value, "__name__", "")) is value


class _Globals(dict[str, Any]):
    """The globals that a function names, in front of the live ones, which `eval` may ask for."""

    live: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.live[name]


class _Copier:
    """Like `copy.deepcopy`, but it enters functions and stays out of libraries."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}  # with the original, whose id must stay taken
        self._depth = 0

    def copy(self, value: Any) -> Any:
        if id(value) not in self._copies:
            self._depth += 1
            self._note(value, value if self._depth > _DEEPEST else self._copied(value))
            self._depth -= 1
        return self._copies[id(value)][1]

    def _note(self, value: Any, copied: Any) -> Any:
        """Called before a copy is filled, since its parts may lead back to it."""
        self._copies[id(value)] = value, copied
        return copied

    def _copied(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray):
            return value.copy() if value.nbytes <= _MOST_BYTES else value
        if kind in (dict, list, tuple, OrderedDict, defaultdict):
            return self._collection(value)
        if kind is types.CellType:
            cell = self._note(value, types.CellType())
            with suppress(ValueError):  # it is empty
                cell.cell_contents = self.copy(value.cell_contents)
            return cell
        if kind is types.MethodType:
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if kind is functools.partial:
            return kind(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
        if kind is types.FunctionType:
            may_change = is_users(value) or (value.__closure__ and not _belongs_to_library(value))
            return self._function(value) if may_change else value
        if kind.__name__ == "PjitFunction":
            return self._jitted(value)
        return self._object(value)

    def _collection(self, value: Any) -> Any:
        if not 0 < len(value) <= _MOST_VALUES:  # an empty one is there to be written to
            return value
        if isinstance(value, tuple):
            return tuple(map(self.copy, value))
        copied = self._note(value, value.copy())
        for key in value if isinstance(value, dict) else range(len(value)):
            copied[key] = self.copy(value[key])
        return copied

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        """A library's function is copied for its closure, as that of `jax.vmap(f)` holds `f`."""
        variables = live = function.__globals__
        if is_users(function):
            variables = _Globals({k: v for k, v in live.items() if k.startswith("__")})
            variables.live = live
        closure = tuple(map(self.copy, function.__closure__ or ()))
        copied = types.FunctionType(function.__code__, variables, function.__name__, None, closure)
        self._note(function, copied)
        for name in ("__defaults__", "__kwdefaults__"):
            setattr(copied, name, self.copy(getattr(function, name)))
        vars(copied).update(self.copy(vars(function)))
        if variables is not live:
            names = live.keys() & global_names(function.__code__)
            variables.update({name: self.copy(live[name]) for name in names})
        return copied

    def _jitted(self, function: Any) -> Any:
        """Under a new `jit`, which has no trace of older values to serve."""
        if _belongs_to_library(function) or not hasattr(function, "_jit_info"):
            return function
        options = {k: getattr(function._jit_info, k) for k in ("static_argnums", "static_argnames")}
        return jax.jit(self.copy(function.__wrapped__), **options)

    def _object(self, value: Any) -> Any:
        if isinstance(value, _HOLDERS):
            is_copied = not _belongs_to_library(value)
        else:
            module = sys.modules.get(type(value).__module__)
            is_copied = module is None or _is_users_module(vars(module))
        if not is_copied or isinstance(value, type | enum.Enum) or hasattr(type(value), "__del__"):
            return value
        try:
            copied = self._note(value, copy.copy(value))
        except Exception:  # it forbids copies
            return value
        if copied is not value and hasattr(value, "__dict__"):
            vars(copied).update(self.copy(dict(vars(value))))
        return copied
