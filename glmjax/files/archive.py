"""A tree of text, numbers and arrays as one zip file: `fit.json`, and an `.npy` for each array."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

type Tree = dict[str, Any]

FORMAT = 2
_INDEX = "fit.json"
_SIGNATURE = "glmjax fit"


def write(path: str | os.PathLike[str], tree: Tree) -> None:
    """Replace the file at `path` in one step, so that a failure leaves the old one whole."""
    path = Path(path).expanduser().resolve()
    draft = path.with_name(f".glmjax-{uuid.uuid4().hex}.tmp")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"path: there is no folder {path.parent}")
    try:
        with open(draft, "xb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                index = {"signature": _SIGNATURE, **_packed(archive, tree, "")}
                archive.writestr(_INDEX, json.dumps(index, indent=1))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _packed(archive: zipfile.ZipFile, node: Any, place: str) -> Any:
    if isinstance(node, dict):
        return {key: _packed(archive, item, f"{place}/{key}") for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [_packed(archive, item, f"{place}/{i}") for i, item in enumerate(node)]
    if isinstance(node, np.ndarray):
        name = f"{place[1:]}.npy"
        with archive.open(name, "w", force_zip64=True) as entry:
            np.lib.format.write_array(entry, node, allow_pickle=False)
        return {"npy": name}
    return node.item() if isinstance(node, np.generic) else node


def read(path: str | os.PathLike[str]) -> Tree:
    with open(Path(path).expanduser(), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                index = json.loads(archive.read(_INDEX))
                if index["signature"] != _SIGNATURE:
                    raise KeyError("signature")
                if index["format"] <= FORMAT:
                    return _unpacked(archive, index)  # type: ignore[no-any-return]
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
            *(KeyError, TypeError, ValueError),
        ) as error:
            raise damaged(path, error) from None
    raise ValueError(
        f"path: {path} is in format {index['format']}, from a newer glmjax; this one reads up to "
        f"format {FORMAT}. Upgrade glmjax"
    )


def damaged(path: str | os.PathLike[str], error: Exception) -> ValueError:
    return ValueError(f"path: {path} is truncated, damaged or not a saved glmjax fit ({error})")


def _unpacked(archive: zipfile.ZipFile, node: Any) -> Any:
    if isinstance(node, dict) and "npy" in node:
        with archive.open(node["npy"]) as entry:
            return np.lib.format.read_array(entry, allow_pickle=False)
    if isinstance(node, dict):
        return {key: _unpacked(archive, item) for key, item in node.items()}
    return [_unpacked(archive, item) for item in node] if isinstance(node, list) else node
