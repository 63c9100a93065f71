"""Starts, the one damped Newton loop, its strategies, diagnosis and scheduling."""

from .dispatch import solve
from .schedule import Schedule
from .solution import STATUS_NAMES, Solution, Status

__all__ = ["STATUS_NAMES", "Schedule", "Solution", "Status", "solve"]
