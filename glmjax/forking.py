"""A process that was forked after JAX started has none of XLA's threads, and waits for them."""

import os
from pathlib import Path

from jax._src import xla_bridge  # no public function tells whether JAX has started

_PF_FORKNOEXEC = 0x40  # Linux's flag for a process that was forked and has run no new program

SPAWN_INSTEAD = (
    "start the workers with spawn, as in multiprocessing.get_context('spawn').Pool() or "
    "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))"
)


def refuse_if_forked() -> None:
    """Call this before JAX compiles or runs anything. Work in NumPy is safe."""
    if _has_lost_threads:
        raise RuntimeError(
            f"this process was forked after JAX had started, so JAX would hang; {SPAWN_INSTEAD}"
        )


def _has_started() -> bool:
    # `backends_are_initialized` takes a lock, which a lost thread may hold.
    return bool(getattr(xla_bridge, "_backends", None))


def _was_forked_before_import() -> bool:
    """No hook of ours saw such a fork, but Linux shows that XLA's threads are missing."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        names = [file.read_bytes() for file in Path("/proc/self/task").glob("*/comm")]
    except OSError:
        return False
    return bool(flags & _PF_FORKNOEXEC) and not any(b"XLA" in name for name in names)


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = _has_started()


_has_lost_threads = _has_started() and _was_forked_before_import()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
