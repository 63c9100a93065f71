"""Bins of time: where they lie, and the epochs that bound them.

Epochs are `(n, 2)` arrays of starts and ends, sorted and apart. As in pynapple, an epoch includes
both its ends, and a bin includes its start but not its end.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from ..problem.tables import library

DIGITS = 9  # pynapple keeps times to the nanosecond
SAME_WIDTH = 0.01  # bins this close are equal: times are rounded, and epochs that touch are trimmed
_GAP = 1.5  # usual steps: more than jitter gives, less than a dropped frame
_NEARBY = 11  # steps whose median is the usual one, where the rate changes
_OTHER_RATE = 0.1  # more than rounding to milliseconds gives, less than 25 Hz against 30
_STRETCHES, _STRETCH_STEPS = 8, (10, 50)  # enough steps for a quartile, and few enough for one rate
_BEYOND_JITTER = 3  # times the jitter within stretches, which a change between them must exceed


class Bins(NamedTuple):
    """The start and stop of each bin, in arrays of any one shape."""

    start: NDArray
    stop: NDArray
    is_closed: NDArray | bool = (
        False  # where a spike at `stop` counts, because its epoch ends there
    )

    @property
    def width(self) -> NDArray:
        return self.stop - self.start

    def bounded(self, times: NDArray, epochs: NDArray) -> Bins:
        """Each bin cut to the epoch that holds its time. Where none does, it stays as it is."""
        index = epoch_of(times, epochs)
        first, last = np.vstack([epochs, [-np.inf, np.inf]])[index].T
        is_cut = last < np.round(self.stop, DIGITS)
        start, stop = np.maximum(self.start, first), np.minimum(self.stop, last)
        return Bins(start, stop, self.is_closed | is_cut)

    def within(self, epochs: NDArray) -> NDArray:
        """Which bins the epochs cover."""
        if not len(epochs):
            return np.zeros(self.start.shape, bool)
        elapsed = np.cumsum(np.diff(epochs) * [0, 1])
        before, after = np.interp([self.start, self.stop], epochs.ravel(), elapsed)
        return after - before >= (1 - SAME_WIDTH) * self.width


def has_times(value: object) -> bool:
    """Whether this is one of pynapple's `Ts`, `Tsd`, `TsdFrame` and `TsdTensor`."""
    return library(value) == "pynapple" and hasattr(type(value), "t")


def is_epochs(value: object) -> bool:
    return library(value) == "pynapple" and type(value).__name__ == "IntervalSet"


def declared_epochs(value: Any) -> NDArray | None:
    """A pynapple object's time support, unless it is the default: from first time to last."""
    if library(value) != "pynapple" or not hasattr(value, "time_support"):
        return None
    series = value.values() if isinstance(value, Mapping) else [value]
    extremes = [one.t[end] for one in series if len(one) for end in (0, -1)]
    epochs = np.asarray(value.time_support.values)
    return None if np.isin(epochs, extremes).all() else epochs


def epoch_of(times: NDArray, epochs: NDArray) -> NDArray:
    """The number of the epoch that holds each time, or -1."""
    index = np.searchsorted(epochs[:, 0], times, side="right") - 1
    return np.where(times <= np.append(epochs[:, 1], -np.inf)[index], index, -1)


def crossings(times: NDArray, supports: Sequence[NDArray]) -> NDArray:
    """Which steps between samples leave an epoch of any of the `supports`, or lie outside them."""
    crosses = np.zeros(len(times) - 1, bool)
    for epochs in supports:
        index = epoch_of(times, epochs)
        crosses |= (index[1:] != index[:-1]) | (index[1:] < 0)
    return crosses


def changes_rate(steps: NDArray) -> bool:
    """Whether stretches of a signal have different sampling rates, beyond what jitter explains.

    A stretch's step is its lower quartile, which dropped frames and gaps do not move.
    """
    size = np.clip(len(steps) // _STRETCHES, *_STRETCH_STEPS)
    if len(steps) < 2 * size or steps.max() < (1 + _OTHER_RATE) * steps.min():
        return False
    stretches = steps[: len(steps) // size * size].reshape(-1, size)
    lowest, quartile, median = np.percentile(stretches, [10, 25, 50], axis=1)
    jitter = np.median(median / lowest - 1)
    short, long = np.percentile(quartile, [2, 98])
    return bool(jitter < _GAP - 1 and long / short - 1 > max(_OTHER_RATE, _BEYOND_JITTER * jitter))


def gaps(steps: NDArray, crosses: NDArray) -> tuple[NDArray, NDArray]:
    """Which steps are gaps, and the usual step at each. Those that `crosses` marks are gaps."""
    inner = np.arange(len(steps)) if crosses.all() else np.flatnonzero(~crosses)
    if changes_rate(steps[inner]):
        from scipy.ndimage import median_filter

        nearby = median_filter(steps[inner], _NEARBY, mode="mirror")
        usual = np.interp(np.arange(len(steps)), inner, nearby)
    else:
        usual = np.full(len(steps), np.median(steps[inner]))
    return crosses | (steps > _GAP * usual), usual


def counted_in(times: NDArray, epochs: NDArray) -> Bins | None:
    """The bins from which pynapple's `count` or `bin_average` would give these times, if any.

    Those start with each epoch, and go on while their centres lie in it. They are not yet cut.
    """
    index = epoch_of(times, epochs)
    if not len(times) or index.min() < 0:
        return None
    held, first, own, sizes = np.unique(index, True, True, True)
    start, end = epochs[held].T
    rounding = 3 * max(10.0**-DIGITS, np.spacing(np.abs(epochs).max()))

    def on_grid(width: NDArray) -> Bins | None:
        place = np.floor((times - start[own]) / width)
        lower, upper = (np.round(start[own] + (place + i) * width, DIGITS) for i in (0, 1))
        is_centred = np.abs((lower + upper) / 2 - times) < rounding
        return Bins(lower, upper) if is_centred.all() else None

    width = np.round((times[first + sizes - 1] - start) / (sizes - 0.5), DIGITS)
    is_whole = (sizes == 1) & (np.abs(end - start - width) < rounding)
    is_usual = np.abs(width - np.median(width)) < rounding
    if is_whole.all() and not is_usual.all():  # `count` without a bin size
        return Bins(start, end, True)
    is_full = (start + (sizes + 0.5) * width > end - rounding) & (is_usual | is_whole | (sizes > 1))
    if is_full.all() and width.all() and (found := on_grid(width[own])) is not None:
        return found
    steps = np.diff(times)[np.diff(index) == 0]  # some rows may have been dropped since
    return on_grid(np.round(np.median(steps), DIGITS)) if len(steps) and steps.all() else None


def about(
    times: NDArray, supports: Sequence[NDArray], others: Sequence[NDArray]
) -> tuple[Bins, Bins]:
    """A bin for each sample of a signal: whole, and cut by its `supports` and by other epochs.

    They are pynapple's if it binned the signal, and the epochs if each holds one sample.
    Otherwise a bin reaches halfway to the next sample, or half a usual step into a gap.
    """
    whole = cut = _whole_bins(times, supports, others)
    for epochs in (*supports, *others):
        cut = cut.bounded(times, epochs)
    return whole, cut


def _whole_bins(times: NDArray, supports: Sequence[NDArray], others: Sequence[NDArray]) -> Bins:
    for epochs in (*supports, *others):
        if (bins := counted_in(times, epochs)) is not None:
            return bins
        index = epoch_of(times, epochs)
        if index[0] >= 0 and (np.diff(index) > 0).all():
            return Bins(epochs[index, 0], epochs[index, 1], True)
    steps = np.diff(times)
    is_gap, usual = gaps(steps, crossings(times, supports))
    middle = times[:-1] + steps / 2
    start = np.append(times[0] - usual[0] / 2, np.where(is_gap, times[1:] - usual / 2, middle))
    stop = np.append(np.where(is_gap, times[:-1] + usual / 2, middle), times[-1] + usual[-1] / 2)
    return Bins(start, stop)


def timed_like(signal: Any, values: NDArray) -> Any:
    """Columns made from a pynapple signal, with its times and epochs; otherwise as they are."""
    if not has_times(signal):
        return values
    pynapple = sys.modules["pynapple"]
    support = None if declared_epochs(signal) is None else signal.time_support
    if values.ndim > 2:
        return pynapple.TsdTensor(signal.index, values, time_support=support)
    names = [f"x{j}" for j in range(values.shape[1])]  # as a fit names a matrix's columns
    return pynapple.TsdFrame(signal.index, values, time_support=support, columns=names)
