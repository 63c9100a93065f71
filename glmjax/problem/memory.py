"""Refuse at once what could never fit in memory."""

from .limits import usable_memory


class TooLargeError(MemoryError, ValueError):
    """A job needs more memory than the process may use."""


def require_memory(n_bytes: float, argument: str, advice: str) -> None:
    if n_bytes > (limit := usable_memory()):
        raise TooLargeError(
            f"{argument}: this needs about {n_bytes / 1e9:,.1f} GB of memory, and the machine or "
            f"the job's limit allows {limit / 1e9:,.1f} GB; {advice}"
        )
