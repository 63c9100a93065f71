"""Finished chunks as files, from which a killed job resumes.

A file's name holds the fingerprint of its job, so there is no index to fall out of step.
"""

import json
import os
import re
import sys
import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._types import NDArray
from .fingerprint import fingerprint

_PACKAGE = Path(__file__).parents[1]


def read_folder(folder: object) -> Path | None:
    if folder is None:
        return None
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise ValueError(f"checkpoint: expected the path of a folder, got {folder!r}")
    return Path(folder).expanduser().absolute()


@cache
def _version() -> str:
    """Of the library's source, which tells apart even the commits between two releases."""
    return fingerprint([file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py"))])


class Checkpoint:
    """The chunks of one job in a folder, which may hold anything else but its namesakes."""

    def __init__(self, folder: Path, name: str, work: object) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"checkpoint: {folder} cannot be a folder: {error.strerror}") from None
        mark = fingerprint((_version(), work))[:24]
        pattern = re.compile(rf"{re.escape(name)}-([0-9a-f]{{24}})-\d+\.npz")
        found = {match[1] for file in os.listdir(folder) if (match := pattern.fullmatch(file))}
        if found and mark not in found:
            raise ValueError(
                f"checkpoint: {folder} holds a {name} with other data, another model, other "
                f"options, another seed or another version of glmjax or JAX; name a new folder, "
                f"or delete its {name}-*.npz files"
            )
        self._folder, self._prefix = folder, f"{name}-{mark}"

    def _path(self, index: int) -> Path:
        return self._folder / f"{self._prefix}-{index:06}.npz"

    def save(self, index: int, result: object) -> None:
        path = self._path(index)
        arrays: list[NDArray] = []
        outline = json.dumps({path.name: _outline(result, arrays)})
        unfinished = path.with_suffix(f".{uuid.uuid4().hex[:8]}.part")
        try:
            with unfinished.open("wb") as file:
                np.savez(file, *arrays, outline=outline)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def load(self, index: int) -> Any:
        """The chunk's result, or None unless its file is whole."""
        path = self._path(index)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return _filled(json.loads(arrays["outline"].item())[path.name], arrays)
        except Exception:  # damage shows in many ways, a wrong checksum among them
            return None


def _outline(value: object, arrays: list[NDArray]) -> object:
    """Nested tuples as JSON, with their arrays moved to `arrays`."""
    if value is None:
        return None
    if isinstance(value, tuple):
        kind = type(value)
        return [kind.__module__, kind.__name__, [_outline(part, arrays) for part in value]]
    arrays.append(np.asarray(value))
    if arrays[-1].dtype.hasobject:
        raise TypeError(f"a chunk's result must be arrays in tuples, not {type(value).__name__}")
    return f"arr_{len(arrays) - 1}"


def _filled(outline: Any, arrays: Mapping[str, NDArray]) -> object:
    if not isinstance(outline, list):
        return None if outline is None else arrays[outline]
    module, name, parts = outline
    # This takes nothing but a kind of tuple, and neither imports nor calls what the file names.
    return tuple.__new__(vars(sys.modules[module])[name], [_filled(p, arrays) for p in parts])
