"""Refuse at once what could never fit in memory."""

import functools
import math
import os
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(MemoryError, ValueError):
    """A job needs more memory than the machine has."""


@functools.cache
def total_memory() -> float:
    """In bytes; infinite where the system does not say."""
    if not hasattr(os, "sysconf"):
        return math.inf
    limits = [Path(path).read_text() for path in _CONTAINER_LIMITS if os.access(path, os.R_OK)]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *[int(limit) for limit in limits if limit.strip().isdigit()]])


def require_memory(n_bytes: float, argument: str, advice: str) -> None:
    if n_bytes > total_memory():
        raise TooLargeError(
            f"{argument}: this needs about {n_bytes / 1e9:,.1f} GB of memory, and the machine "
            f"has {total_memory() / 1e9:,.1f} GB; {advice}"
        )
