"""The JAX settings that every fit runs under, whatever the user's own are."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import jax

_NOT_TRACEABLE = (
    "this works on values, so it cannot run inside jax.jit, vmap or grad. gj.solve is the fit "
    "that can; and a y of shape (n, members) fits a batch without vmap"
)


class _Thread(threading.local):
    is_set = False


_thread = _Thread()


@contextmanager
def usual_promotion() -> Iterator[None]:
    """NumPy's rules for mixing types and ranks, which the formulas here rely on."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@contextmanager
def own_settings() -> Iterator[None]:
    """Float64, compiled, with arrays free to move. NaN is how a step is rejected, and no fault.

    JAX's settings belong to a thread, so the process's never change.
    """
    if _thread.is_set:
        yield
        return
    _thread.is_set = True
    try:
        with (
            jax.enable_x64(True),
            usual_promotion(),
            jax.transfer_guard("allow"),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
        ):
            yield
    except (jax.errors.TracerArrayConversionError, ValueError) as error:
        is_of_tracing = isinstance(error, TypeError) or "compiler_options" in str(error)
        if is_of_tracing and isinstance(jax.lax.iota(int, 1), jax.core.Tracer):  # within a jit
            raise not_traceable("glmjax") from None
        raise
    finally:
        _thread.is_set = False


def not_traceable(argument: str) -> ValueError:
    return ValueError(f"{argument}: {_NOT_TRACEABLE}")
