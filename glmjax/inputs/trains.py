"""Spike trains: how they are read, and their counts in bins."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from ..problem.arrays import numeric
from ..problem.tables import library
from ..runtime.memory import require_memory
from . import bins
from .bins import Bins

# 3 * 0.1 rounds to more than 0.3, yet a spike at 0.3 belongs to the bin that starts there.
_EDGE_ULPS = 8


def read_times(argument: str, values: Any) -> NDArray:
    if argument == "events" and bins.is_epochs(values):
        values = values.start
    times = np.atleast_1d(numeric(values.t if bins.has_times(values) else values, argument))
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


class Units(NamedTuple):
    """Each unit's sorted times, and the epochs in which it was recorded, if it declares any."""

    trains: list[NDArray]
    epochs: list[NDArray | None]
    has_axis: bool

    @classmethod
    def of(cls, spikes: Any) -> Units:
        is_ragged = isinstance(spikes, list | tuple) or getattr(spikes, "dtype", 0) == np.dtype("O")
        if isinstance(spikes, Mapping):
            units = dict(spikes.items())
        elif is_ragged and len(spikes) and hasattr(next(iter(spikes)), "__len__"):
            units = dict(enumerate(spikes))
        else:
            return cls(
                [np.sort(read_times("spikes", spikes))], [bins.declared_epochs(spikes)], False
            )
        trains = [np.sort(read_times(f"spikes[{key!r}]", unit)) for key, unit in units.items()]
        if library(spikes) == "pynapple":
            return cls(trains, [bins.declared_epochs(spikes)] * len(trains), True)
        return cls(trains, [bins.declared_epochs(unit) for unit in units.values()], True)

    @property
    def shared_epochs(self) -> list[NDArray]:
        """The epochs of all the units, if they agree."""
        first, *rest = self.epochs or [None]
        agree = all(other is first or np.array_equal(other, first) for other in rest)  # type: ignore[arg-type]
        return [first] if agree and first is not None else []

    def recorded(self, windows: Bins, times: NDArray | None = None) -> NDArray:
        """(units or 1, *bins): which windows were recorded, along with their own `times`."""

        def covered(epochs: NDArray | None) -> NDArray:
            if epochs is None:
                return np.ones(windows.start.shape, bool)
            return windows.within(epochs) & (times is None or bins.epoch_of(times, epochs) >= 0)

        if all(epochs is None for epochs in self.epochs):
            return covered(None)[None]
        return np.array([covered(epochs) for epochs in self.shared_epochs or self.epochs])

    def counts(self, windows: Bins, is_recorded: NDArray) -> NDArray:
        """The spikes in each window, `(*bins, units)`; NaN where it was not recorded."""
        size = 4 * len(self.trains) * windows.start.size
        require_memory(size, "spikes", "use wider bins or fewer units at a time")
        slack = _EDGE_ULPS * np.spacing(np.abs([windows.start, windows.stop]).max(initial=0))
        start = windows.start - slack
        stop = windows.stop + np.where(windows.is_closed, slack, -slack)
        counts = np.empty((len(self.trains), *start.shape), np.int32)
        for row, train in zip(counts, self.trains, strict=True):
            edges = start.astype(train.dtype, copy=False), stop.astype(train.dtype, copy=False)
            row[:] = np.searchsorted(train, edges[1]) - np.searchsorted(train, edges[0])
        found = blanked(counts, is_recorded)
        return np.moveaxis(found, 0, -1) if self.has_axis else found[0]


def blanked(counts: NDArray, is_recorded: NDArray) -> NDArray:
    """Counts with NaN where nothing was recorded, which is not the same as no spikes."""
    return counts if is_recorded.all() else np.where(is_recorded, counts, np.nan)
