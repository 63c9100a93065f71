"""Names for the top level."""

from .loading import load

__all__ = ["load"]
