"""Refuse at once what could never fit in memory."""

from .limits import usable_memory

_ALWAYS_FITS = 2**20  # bytes; reading the limits would cost more than so small an array


class TooLargeError(MemoryError, ValueError):
    """A job needs more memory than the process may use."""


def require_memory(n_bytes: float, argument: str, advice: str) -> None:
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := usable_memory()):
        raise TooLargeError(
            f"{argument}: this needs about {n_bytes / 1e9:,.1f} GB of memory, and the machine or "
            f"the job's limit allows {limit / 1e9:,.1f} GB; {advice}"
        )
