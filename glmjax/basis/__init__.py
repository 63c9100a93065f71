"""Columns for `gj.glm`: smooth functions of a variable, and filters over time lags."""

from .functions import bspline, cyclic, raised_cosine
from .lags import Filter, Lags, complete

__all__ = ["Filter", "Lags", "bspline", "complete", "cyclic", "raised_cosine"]
