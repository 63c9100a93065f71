"""From spike times to counts: in trial windows, in time bins, at video frames, and as a PSTH.

`spikes` is one array of times, or a list or dict of them with one for each unit. Units lie on
the last axis of the counts, in the order given. Every window includes its start but not its end.
A count is NaN where the time support of pynapple spikes says that they were not being recorded.
"""

from typing import Any, NamedTuple

import numpy as np

from ._types import NDArray
from .inputs import bins
from .inputs.alignment import require_same_rows
from .inputs.bins import Bins
from .inputs.trains import Units, blanked, read_times
from .problem.tables import library

__all__ = ["PSTH", "Binned", "Frames", "at_frames", "binned", "by_unit", "counts", "frames", "psth"]

_NEARLY_WHOLE = 1e-6  # of a bin: 0.3 / 0.1 rounds to less than 3


class Binned(NamedTuple):
    """The centre of each bin, `(bins,)`, and the spikes in it, `(bins, units)`."""

    time: NDArray
    counts: NDArray


class Frames(NamedTuple):
    """The spikes in each frame's bin, `(frames, units)`, and the time it covers, `(frames,)`."""

    counts: NDArray
    exposure: NDArray


class PSTH(NamedTuple):
    """Spikes in bins about each event.

    Attributes:
        time: The centre of each bin, from the event: `(bins,)`.
        counts: `(trials, bins, units)`.
        bin_width: In the units of the spike times.
    """

    time: NDArray
    counts: NDArray
    bin_width: float

    @property
    def total(self) -> NDArray:
        """The counts summed over trials, `(bins, units)`: the `y` of a fit to the PSTH."""
        return blanked(np.nansum(self.counts, 0), ~np.all(np.isnan(self.counts), axis=0))

    @property
    def exposure(self) -> float | NDArray:
        """The time that each entry of `total` covers: the `exposure` of that fit.

        It is one number, unless some bins were recorded in fewer trials.
        """
        is_recorded = ~np.isnan(self.counts)
        return (len(self.counts) if is_recorded.all() else is_recorded.sum(0)) * self.bin_width

    @property
    def rate(self) -> NDArray:
        """The mean rate, `(bins, units)`."""
        return self.total / self.exposure

    def rows(self) -> tuple[NDArray, NDArray, NDArray]:
        """The trial, the time and the counts of each bin, with the trials laid end to end."""
        n_trials, n_bins, *units = self.counts.shape
        trial = np.repeat(np.arange(n_trials), n_bins)
        return trial, np.tile(self.time, n_trials), self.counts.reshape(len(trial), *units)


def by_unit(times: Any, unit: Any) -> dict[Any, NDArray]:
    """One array of times for each unit, sorted by id, from a column of times and one of ids."""
    require_same_rows(times=times, unit=unit)
    times, unit = read_times("times", times), np.asarray(unit)
    if unit.shape != times.shape:
        raise ValueError(f"unit: expected one id for each of {len(times)} times, got {unit.shape}")
    ids, index, sizes = np.unique(unit, return_inverse=True, return_counts=True)
    trains = np.split(times[np.argsort(index, kind="stable")], np.cumsum(sizes)[:-1])
    return dict(zip(ids.tolist(), trains, strict=False))


def counts(spikes: Any, events: Any, window: Any = None) -> NDArray:
    """The spikes from `events + window[0]` up to `events + window[1]`: `(trials, units)`.

    Either side of `window` is a number or has a value for each trial. Windows may overlap.
    An `IntervalSet` gives its starts as the events or, without a `window`, its epochs whole.
    """
    if window is None and bins.is_epochs(events):
        return _in_windows(spikes, Bins(events.start, events.end, True))
    start, stop = _window(window)
    require_same_rows(events=events, window=dict(zip(("start", "stop"), window, strict=True)))
    events = read_times("events", events).astype(float)
    if not {start.size, stop.size} <= {1, len(events)}:
        raise ValueError(
            f"window: each side must be one number or one for each of {len(events)} events"
        )
    return _in_windows(spikes, Bins(events + start, events + stop))


def binned(spikes: Any, bin_width: float, start: float, stop: float) -> Binned:
    """The spikes in each whole bin between `start` and `stop`."""
    edges = _edges(start, stop, bin_width, spikes)
    return Binned(edges[:-1] + bin_width / 2, _in_windows(spikes, Bins(edges[:-1], edges[1:])))


def frames(spikes: Any, time: Any) -> Frames:
    """The spikes nearest to each sample of a tracked signal, and the exposure of each sample.

    Spikes in a gap (a step of over 1.5 times the usual one) belong to no frame. Epochs cut a
    frame short, whether they are those of `time` or of the spikes.
    """
    times = read_times("time", time).astype(float)
    if len(times) < 2 or (np.diff(times) <= 0).any():
        raise ValueError("time: expected two or more frame times that increase")
    units = Units.of(spikes)
    epochs = bins.declared_epochs(time)
    _, cut = bins.about(times, [] if epochs is None else [epochs], units.shared_epochs)
    return Frames(np.ascontiguousarray(units.counts(cut, units.recorded(cut, times))), cut.width)


def at_frames(spikes: Any, time: Any) -> NDArray:
    """The counts of `frames`, `(frames, units)`, for a signal that has one frame rate."""
    found = frames(spikes, time)
    if bins.changes_rate(found.exposure):
        raise ValueError(
            "time: its frame rate changes, so the bins differ in width; use counts, exposure = "
            "gj.spikes.frames(spikes, time), and give the fit that exposure"
        )
    return found.counts


def psth(spikes: Any, events: Any, window: Any, bin_width: float) -> PSTH:
    """The spikes in each whole bin of `window = (start, stop)` about each event."""
    start, stop = _window(window)
    if start.size > 1 or stop.size > 1:
        raise ValueError("window: a PSTH takes one (start, stop) for all events")
    edges = _edges(start[0], stop[0], bin_width, spikes)
    placed = read_times("events", events).astype(float)[:, None] + edges
    found = _in_windows(spikes, Bins(placed[:, :-1], placed[:, 1:]))
    return PSTH(edges[:-1] + bin_width / 2, found, float(bin_width))


def _window(window: Any) -> tuple[NDArray, NDArray]:
    if not hasattr(window, "__len__") or len(window) != 2:
        raise ValueError("window: expected (start, stop), measured from each event")
    start, stop = (read_times("window", side).astype(float) for side in window)
    if 1 not in (start.size, stop.size) and start.size != stop.size or (stop < start).any():
        raise ValueError("window: each start needs a stop that is not before it")
    return start, stop


def _edges(start: float, stop: float, bin_width: float, spikes: object) -> NDArray:
    if not 0 < bin_width < np.inf:
        raise ValueError(f"bin_width: expected a positive number, got {bin_width}")
    n_bins = np.floor((float(stop) - float(start)) / bin_width + _NEARLY_WHOLE)
    if not 1 <= n_bins < np.inf:
        raise ValueError(f"bin_width: no bin of {bin_width} fits between {start} and {stop}")
    if library(spikes) == "pynapple":  # its bins are a whole number of nanoseconds wide
        bin_width = round(bin_width, bins.DIGITS)
    return start + bin_width * np.arange(n_bins + 1)


def _in_windows(spikes: Any, windows: Bins) -> NDArray:
    if library(spikes) == "pynapple":
        start, stop = np.round(windows[:2], bins.DIGITS)
        windows = windows._replace(start=start, stop=stop)
    units = Units.of(spikes)
    return np.ascontiguousarray(units.counts(windows, units.recorded(windows)))
