"""`jax.jit` that forgets: a program takes tens of megabytes, and JAX would keep thousands."""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any

import jax

Function = Callable[..., Any]

_MOST_KEPT = 32

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
# Keeps kernels whole and in sequence, for programs that already run on every core at once.
ONE_THREAD = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# Lets XLA reorder sums and products, and nothing else: NaN, infinity and division stay exact.
ANY_ORDER = {"xla_cpu_enable_fast_math": True} | {
    f"xla_cpu_fast_math_honor_{what}": True for what in ("nans", "infs", "division", "functions")
}


def compiled(n_static: int) -> Callable[[Function], Function]:
    """Compile a function for each value of its first arguments, and keep the latest programs.

    The very first argument may have `compiler_options`.
    """

    def decorate(function: Function) -> Function:
        @lru_cache(maxsize=_MOST_KEPT)
        def program(*static: Any) -> Any:
            options = getattr(static[0], "compiler_options", None)
            return jax.jit(partial(function, *static), compiler_options=options)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            return program(*arguments[:n_static])(*arguments[n_static:])

        return call

    return decorate
