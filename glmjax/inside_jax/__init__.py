"""`gj.solve`: the core, opened for use inside `jit`, `vmap` and `grad`."""

from .solving import Optimum, solve

__all__ = ["Optimum", "solve"]
