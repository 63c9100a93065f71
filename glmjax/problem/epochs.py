"""pynapple's spike times as counts in the bins of x, and its epochs as a mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._types import NDArray
from .arrays import numeric
from .memory import require_memory
from .tables import Table, library


def in_bins(
    labelled: list[tuple[str, Any]], y: Any, per_row: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """`y` and the per-row keywords as arrays, given the `labelled` arguments by name."""
    for name, value in labelled:
        if is_spikes(value) and name != "y":
            raise ValueError(f"{name}: count the spikes first, with .count(bin_size)")
    clocks = [v for _, v in labelled if library(v) == "pynapple" and hasattr(v, "d")]
    if type(where := per_row.get("where")).__name__ == "IntervalSet":
        if not clocks:
            raise ValueError("where: epochs need an x or y with times, such as a Tsd")
        per_row = per_row | {"where": _within(clocks[0].t, where)}
    if is_spikes(y):
        if not clocks:
            raise ValueError(
                "y: spike times are counted in the bins of x's time axis, so x must be a Tsd or "
                "TsdFrame; or pass y.count(bin_size)"
            )
        y = _count(y, clocks[0].t, per_row.get("where"))
    return y, per_row


def is_spikes(value: Any) -> bool:
    return library(value) == "pynapple" and type(value).__name__ in ("Ts", "TsGroup")


def _within(times: NDArray, epochs: Any, margin: float = 0.0) -> NDArray:
    begun = np.searchsorted(epochs.start - margin, times, side="right")
    return begun > np.searchsorted(epochs.end + margin, times, side="left")


def _count(spikes: Any, times: NDArray, where: Any) -> Any:
    """Counts in bins that are centred on `times` and reach across no gap."""
    if len(times) < 2 or not (steps := np.diff(times)).all():
        raise ValueError("x: to count spikes in its bins it needs two or more distinct times")
    step = np.median(steps)
    halves = np.where(steps > 1.5 * step, step, steps) / 2
    # pynapple keeps times to the nanosecond, so a spike on an edge falls as in its `count`.
    starts = np.round(times - np.append(step / 2, halves), 9)
    ends = np.round(times + np.append(halves, step / 2), 9)
    ends[:-1] = np.where(steps > 1.5 * step, ends[:-1], starts[1:])
    trains = [unit.t for unit in spikes.values()] if isinstance(spikes, Mapping) else [spikes.t]
    require_memory(4 * len(trains) * len(times), "y", "use wider bins or fewer units at a time")
    counts = np.empty((len(trains), len(times)), np.int32)
    for row, train in zip(counts, trains, strict=True):
        row[:] = np.searchsorted(train, ends) - np.searchsorted(train, starts)

    # Unless told otherwise, pynapple takes the recording to last from first spike to last.
    support = spikes.time_support
    extremes = [train[end] for train in trains if len(train) for end in (0, -1)]
    is_declared = not np.isin(support.values, extremes).all()
    is_outside = ~_within(times, support, step)
    if where is not None and np.shape(where)[:1] == times.shape:
        is_outside &= numeric(where, "where").reshape(len(times), -1).any(1)
    if is_outside.any() and (is_declared or (extremes and not counts.any())):
        raise ValueError(
            f"y: its time support does not cover x's time {times[is_outside][0]} s; use "
            "x.restrict(y.time_support) or where=y.time_support"
        )
    return Table(counts.T, list(spikes.keys())) if isinstance(spikes, Mapping) else counts[0]
