"""Starts, the one damped Newton loop, its strategies, diagnosis and scheduling."""

from .dispatch import solve
from .solution import STATUS_NAMES, Solution, Status

__all__ = ["STATUS_NAMES", "Solution", "Status", "solve"]
