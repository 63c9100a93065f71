"""A table of tasks, sharded over JAX devices."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from .._types import Array, NDArray
from ..compiling import Function, options_for

Devices = tuple[jax.Device, ...]


def read_devices(devices: object) -> Devices | None:
    """From a list of devices, one device, a number of them, a platform's name or `"all"`."""
    if devices is None:
        return None
    if isinstance(devices, str):
        try:
            return tuple(jax.local_devices(backend=None if devices == "all" else devices))
        except RuntimeError:
            raise ValueError(
                f"devices: JAX has no {devices!r} device; it has {jax.local_devices()}"
            ) from None
    if isinstance(devices, int | np.integer) and not isinstance(devices, bool):
        if not 1 <= devices <= jax.local_device_count():
            raise ValueError(f"devices: asked for {devices}, but JAX has {jax.local_devices()}")
        return tuple(jax.local_devices()[:devices])
    chosen = tuple(devices) if isinstance(devices, Iterable) else (devices,)
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen):
        raise ValueError(
            f"devices: expected a list such as jax.devices(), a number or 'all', got {devices!r}"
        )
    if len(set(chosen)) < len(chosen) or len({device.platform for device in chosen}) > 1:
        raise ValueError(f"devices: they must be distinct and of one platform, got {list(chosen)}")
    return chosen


def shard_tasks(
    loop: Function,
    devices: Devices,
    settings: Hashable,
    data: object,
    tasks: NDArray,
    n_tasks: NDArray,
) -> NDArray:
    """`loop(settings, data, tasks, n_tasks)`, with the tasks dealt to the devices like cards.

    Each device loops until its own hand is done, so the hands need not be equal.
    """
    n_devices, width = len(devices), tasks.shape[1]
    padded = np.pad(tasks, ((0, -len(tasks) % n_devices), (0, 0)))
    hands = padded.reshape(-1, n_devices, width).swapaxes(0, 1)
    counts = np.bincount(np.arange(int(n_tasks)) % n_devices, minlength=n_devices)
    done = np.asarray(_sharded(loop, devices, settings)(data, hands, counts))
    return done.swapaxes(0, 1).reshape(len(padded), -1)[: len(tasks)]


@lru_cache(maxsize=64)
def _sharded(loop: Any, devices: Devices, settings: Hashable) -> Function:
    def on_one_device(data: object, hand: Array, count: Array) -> Array:
        return loop.__wrapped__(settings, data, hand[0], count[0])[None]

    whole, dealt = PartitionSpec(), PartitionSpec("devices")
    return jax.jit(
        jax.shard_map(
            on_one_device,
            mesh=Mesh(np.array(devices), ("devices",)),
            in_specs=(whole, dealt, dealt),
            out_specs=dealt,
            check_vma=False,  # the loop's state starts equal on all devices and then differs
        ),
        compiler_options=options_for(settings, devices[0].platform),
    )
