"""From a `Problem` to a `Solution`: start, warm up, search, minimise, gather evidence, diagnose."""

from .dispatch import solve
from .solution import STATUS_NAMES, Solution, Status

__all__ = ["STATUS_NAMES", "Solution", "Status", "solve"]
