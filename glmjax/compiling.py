"""`jax.jit` that forgets: a program takes tens of megabytes, and JAX would keep thousands."""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any

import jax

Function = Callable[..., Any]

_MOST_KEPT = 32


def compiled(n_static: int) -> Callable[[Function], Function]:
    """Compile a function for each value of its first arguments, and keep the latest programs."""

    def decorate(function: Function) -> Function:
        @lru_cache(maxsize=_MOST_KEPT)
        def program(*static: Any) -> Any:
            return jax.jit(partial(function, *static))

        @wraps(function)
        def call(*arguments: Any) -> Any:
            return program(*arguments[:n_static])(*arguments[n_static:])

        return call

    return decorate
