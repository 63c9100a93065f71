"""JAX's persistent compilation cache, in a folder that is safe to run code from."""

import os
import stat
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def cache_compilations(folder: str | os.PathLike[str] = "~/.cache/glmjax") -> Path:
    """Keep compiled programs in `folder`, so that later runs need not compile them again.

    This sets JAX's cache for the whole process. Whoever can write to the cache can run code as
    you, so a folder that others own or can write to is refused.

    Returns:
        The folder, which is made if need be.
    """
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise ValueError(f"folder: expected the path of a folder, got {folder!r}")
    path = Path(folder).expanduser().resolve()
    try:
        for place in [*reversed(path.parents), path]:
            if not place.is_dir():
                place.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ValueError(f"folder: {path} cannot be a folder: {error.strerror}") from None
    if os.name == "posix":
        _require_private(path)
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    compilation_cache.reset_cache()  # JAX reads the folder's name only once
    return path


def _require_private(path: Path) -> None:
    own = path.stat()
    if own.st_uid != os.geteuid() or own.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise ValueError(
            f"folder: others can write to {path}, and so could run code as you; "
            "name a folder of your own, or restrict this one with chmod 700"
        )
    for parent in path.parents:
        mode = parent.stat().st_mode
        if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
            raise ValueError(
                f"folder: others can write to {parent}, and so could replace {path} and run code "
                "as you; name a folder under your home"
            )
