"""A convolution that keeps members apart.

Under `vmap`, XLA's own runs as one grouped convolution, in which a NaN reaches every group and the
time grows with the square of their number.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array

_MOST_DIRECT = 32  # taps; beyond them an FFT is quicker, and stores no windows


def convolve(signal: Array, kernel: Array, settings: dict[str, Any]) -> Array:
    """`jax.lax.conv_general_dilated`, which is a correlation, for one group of batches."""
    signal_axes, kernel_axes, result_axes = settings["dimension_numbers"]
    signal, kernel = signal.transpose(signal_axes), kernel.transpose(kernel_axes)
    gaps = zip(settings["padding"], settings["lhs_dilation"], strict=True)
    signal = _padded(signal, [(*ends, step - 1) for ends, step in gaps])
    kernel = _padded(kernel, [(0, 0, step - 1) for step in settings["rhs_dilation"]])

    groups = settings["feature_group_count"]
    signal = signal.reshape(len(signal), groups, -1, *signal.shape[2:])
    kernel = kernel.reshape(groups, -1, *kernel.shape[1:])
    is_short = math.prod(kernel.shape[3:]) <= _MOST_DIRECT
    result = (_directly if is_short else _by_fft)(signal, kernel)
    result = result.reshape(len(result), -1, *result.shape[3:])
    strides = [slice(None, None, step) for step in settings["window_strides"]]
    return result[..., *strides].transpose(np.argsort(result_axes).tolist())


def _padded(array: Array, spatial: list[Any]) -> Array:
    return jax.lax.pad(array, jnp.zeros((), array.dtype), [(0, 0, 0)] * 2 + spatial)


def _places(signal: Array, kernel: Array) -> list[int]:
    return [n - taps + 1 for n, taps in zip(signal.shape[3:], kernel.shape[3:], strict=True)]


def _directly(signal: Array, kernel: Array) -> Array:
    """(batch, group, in, ...) and (group, out, in, ...) give (batch, group, out, ...)."""
    places, taps = _places(signal, kernel), kernel.shape[3:]
    corners = np.indices(places)[..., None]
    offsets = np.indices(taps).reshape(len(taps), *[1] * len(taps), -1)
    windows = signal[:, :, :, *(corners + offsets)]
    return jnp.einsum("bgi...t,goit->bgo...", windows, kernel.reshape(*kernel.shape[:3], -1))


def _by_fft(signal: Array, kernel: Array) -> Array:
    """The same, without the two ways in which a transform spoils rows that a sum would not."""
    is_lost = ~jnp.isfinite(signal)
    result = _circular(jnp.where(is_lost, 0, signal), kernel)
    if not jnp.iscomplexobj(result):
        # Rounding must not take a rate below zero.
        floor = jnp.finfo(result.dtype).eps * result.max()
        has_no_negatives = ~(signal < 0).any() & ~(kernel < 0).any()
        result += jax.lax.stop_gradient(jnp.where(has_no_negatives, (floor - result).clip(0), 0))
    n_lost = _circular(is_lost.astype(result.dtype), jnp.ones(kernel.shape, result.dtype))
    return jnp.where(n_lost.real > 0.5, jnp.nan, result)


def _circular(signal: Array, kernel: Array) -> Array:
    from scipy.fft import next_fast_len

    sizes = [next_fast_len(n, real=True) for n in signal.shape[3:]]
    fft = jnp.fft
    pair = (fft.fftn, fft.ifftn) if jnp.iscomplexobj(signal) else (fft.rfftn, fft.irfftn)
    forth, back = (partial(f, s=sizes, axes=range(3, signal.ndim)) for f in pair)
    spectrum = (forth(signal)[:, :, None] * forth(kernel.conj()).conj()).sum(3)
    return back(spectrum)[..., *map(slice, _places(signal, kernel))]
