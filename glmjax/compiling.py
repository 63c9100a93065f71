"""`jax.jit` that forgets: a program takes tens of megabytes, and JAX would keep thousands."""

import threading
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial, wraps
from typing import Any

import jax

from .forking import refuse_if_forked

Function = Callable[..., Any]
Options = dict[str, Any]

_MOST_KEPT = 32  # programs of each function
_ONE_AT_A_TIME = threading.Lock()

QUICK_COMPILING = {"xla_backend_optimization_level": 1}  # short formulas run as fast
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


def current_device() -> jax.Device:
    """Where this thread's programs run: the choice of `jax.default_device`, or JAX's first."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def options_for(settings: object, platform: str) -> Options | None:
    """Those of the `compiler_options` of some settings that XLA takes. They only buy speed."""
    if platform != "cpu" or not hasattr(settings, "compiler_options"):
        return None
    return {k: v for k, v in settings.compiler_options.items() if k not in _refused_options()}


@cache
def _refused_options() -> frozenset[str]:
    """XLA drops an option now and then. A probe compiles, so all are tried together first."""
    options: Options = QUICK_COMPILING | WIDE_VECTORS | ONE_THREAD | ANY_ORDER
    if _compiles_with(options):
        return frozenset()
    refused = {name for name, value in options.items() if not _compiles_with({name: value})}
    if refused & ANY_ORDER.keys():  # fast math without one of its limits would change results
        refused |= ANY_ORDER.keys()
    rest = {name: value for name, value in options.items() if name not in refused}
    return frozenset(refused if _compiles_with(rest) else options)


def _compiles_with(options: Options) -> bool:
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiled(n_static: int) -> Callable[[Function], Function]:
    """Compile a function for each value of its first arguments, and keep the latest programs.

    The very first argument may have `compiler_options`.
    """

    def decorate(function: Function) -> Function:
        @lru_cache(maxsize=_MOST_KEPT)
        def program(platform: str, *static: Hashable) -> Function:
            options = options_for(static[0], platform)
            return jax.jit(partial(function, *static), compiler_options=options)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            refuse_if_forked()
            with _ONE_AT_A_TIME:  # or two threads would each make, and compile, their own
                jitted = program(current_device().platform, *arguments[:n_static])
            return jitted(*arguments[n_static:])

        return call

    return decorate
