"""From spike times to counts: in trial windows, in time bins, at video frames, and as a PSTH.

`spikes` is one array of times, or a list or dict of them with one for each unit. Units lie on
the last axis of the counts, in the order given. Every window includes its start but not its end.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ._types import NDArray
from .problem.arrays import numeric

__all__ = ["PSTH", "Binned", "at_frames", "binned", "by_unit", "counts", "psth"]


class Binned(NamedTuple):
    """The centre of each bin, `(bins,)`, and the spikes in it, `(bins, units)`."""

    time: NDArray
    counts: NDArray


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
        return self.counts.sum(0)

    @property
    def exposure(self) -> float:
        """The time that each entry of `total` covers: the `exposure` of that fit."""
        return len(self.counts) * self.bin_width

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
    times, unit = _times("times", times), np.asarray(unit)
    if unit.shape != times.shape:
        raise ValueError(f"unit: expected one id for each of {len(times)} times, got {unit.shape}")
    ids, index, sizes = np.unique(unit, return_inverse=True, return_counts=True)
    trains = np.split(times[np.argsort(index, kind="stable")], np.cumsum(sizes)[:-1])
    return dict(zip(ids.tolist(), trains, strict=False))


def counts(spikes: Any, events: Any, window: Any) -> NDArray:
    """The spikes from `events + window[0]` up to `events + window[1]`: `(trials, units)`.

    Either side of `window` is a number or has a value for each trial. Windows may overlap.
    """
    events = _times("events", events).astype(float)
    start, stop = _window(window)
    if not {start.size, stop.size} <= {1, len(events)}:
        raise ValueError(
            f"window: each side must be one number or one for each of {len(events)} events"
        )
    return _between(spikes, np.column_stack([events + start, events + stop]))[:, 0]


def binned(spikes: Any, bin_width: float, start: float, stop: float) -> Binned:
    """The spikes in each whole bin between `start` and `stop`."""
    edges = _edges(start, stop, bin_width)
    return Binned(edges[:-1] + bin_width / 2, _between(spikes, edges[None])[0])


def at_frames(spikes: Any, time: Any) -> NDArray:
    """The spikes nearest to each sample of a tracked signal: `(frames, units)`.

    Spikes in a gap (a step of over 1.5 times the usual one) belong to no frame.
    """
    time = _times("time", time).astype(float)
    steps = np.diff(time)
    if len(time) < 2 or (steps <= 0).any():
        raise ValueError("time: expected two or more frame times that increase")
    half = np.median(steps) / 2
    middles, is_gap = time[:-1] + steps / 2, steps > 3 * half
    starts = np.append(time[0] - half, np.where(is_gap, time[1:] - half, middles))
    stops = np.append(np.where(is_gap, time[:-1] + half, middles), time[-1] + half)
    return _between(spikes, np.column_stack([starts, stops]))[:, 0]


def psth(spikes: Any, events: Any, window: Any, bin_width: float) -> PSTH:
    """The spikes in each whole bin of `window = (start, stop)` about each event."""
    start, stop = _window(window)
    if start.size > 1 or stop.size > 1:
        raise ValueError("window: a PSTH takes one (start, stop) for all events")
    edges = _edges(start[0], stop[0], bin_width)
    found = _between(spikes, _times("events", events).astype(float)[:, None] + edges)
    return PSTH(edges[:-1] + bin_width / 2, found, float(bin_width))


def _times(argument: str, values: Any) -> NDArray:
    is_pynapple = hasattr(values, "time_support")
    times = np.atleast_1d(numeric(values.t if is_pynapple else values, argument))
    if times.size != max(times.shape) and times.size:
        raise ValueError(
            f"{argument}: expected a 1-D array of times, got shape {times.shape}; "
            "pass several units as a list or dict of arrays"
        )
    times = times.ravel()  # MATLAB saves a train as a row or a column
    if not np.isfinite(times).all():
        place = np.flatnonzero(~np.isfinite(times))[0]
        raise ValueError(f"{argument}: times must be finite, but entry {place} is {times[place]}")
    return times if times.dtype == np.float32 else times.astype(float)


def _window(window: Any) -> tuple[NDArray, NDArray]:
    if not hasattr(window, "__len__") or len(window) != 2:
        raise ValueError("window: expected (start, stop), measured from each event")
    start, stop = (_times("window", side).astype(float) for side in window)
    if 1 not in (start.size, stop.size) and start.size != stop.size or (stop < start).any():
        raise ValueError("window: each start needs a stop that is not before it")
    return start, stop


def _edges(start: float, stop: float, bin_width: float) -> NDArray:
    if not 0 < bin_width < np.inf:
        raise ValueError(f"bin_width: expected a positive number, got {bin_width}")
    n_bins = np.floor((float(stop) - float(start)) / bin_width + 1e-6)
    if not 1 <= n_bins < np.inf:
        raise ValueError(f"bin_width: no bin of {bin_width} fits between {start} and {stop}")
    return start + bin_width * np.arange(n_bins + 1)


def _trains(spikes: Any) -> tuple[list[NDArray], bool]:
    """Each unit's times, and whether there is an axis of units."""
    is_ragged = isinstance(spikes, list | tuple) or getattr(spikes, "dtype", None) == np.dtype("O")
    if isinstance(spikes, Mapping):
        units = dict(spikes.items())
    elif is_ragged and len(spikes) and hasattr(next(iter(spikes)), "__len__"):
        units = dict(enumerate(spikes))
    else:
        return [_times("spikes", spikes)], False
    return [_times(f"spikes[{key!r}]", v) for key, v in units.items()], True


def _between(spikes: Any, edges: NDArray) -> NDArray:
    """The spikes between neighbouring `edges`, which are (trials, bins + 1)."""
    trains, has_units = _trains(spikes)
    # 3 * 0.1 rounds to more than 0.3, yet a spike at 0.3 belongs to the bin that starts there.
    edges = edges - 8 * np.spacing(np.abs(edges).max(initial=0))
    found = np.empty((len(edges), edges.shape[1] - 1, len(trains)), np.int32)
    for unit, train in enumerate(trains):
        found[:, :, unit] = np.diff(np.searchsorted(np.sort(train), edges.astype(train.dtype)))
    return found if has_units else found[:, :, 0]
