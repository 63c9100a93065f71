"""pynapple's objects in a fit: spike times as counts, epochs as a mask, bins as an exposure."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._types import NDArray
from ..families import Distribution
from ..problem.arrays import Each, numeric
from ..problem.observations import read_per_row
from ..problem.tables import Table, library
from . import bins
from .bins import SAME_WIDTH, Bins
from .trains import Units

PerRow = dict[str, Any]  # where, weights and the like, as the user gave them


def in_bins(
    labelled: list[tuple[str, Any]],
    y: Any,
    per_row: PerRow,
    family: Distribution,
) -> tuple[Any, PerRow]:
    """`y` and the per-row keywords as arrays, given the `labelled` arguments by name."""
    for name, value in labelled:
        if is_spikes(value) and name != "y":
            raise ValueError(f"{name}: count the spikes first, with .count(bin_size)")
    clocks = {name: v for name, v in labelled if bins.has_times(v) and not is_spikes(v)}
    chosen = per_row["where"].values if bins.is_epochs(per_row.get("where")) else None
    if not clocks:
        if chosen is not None:
            raise ValueError("where: epochs need an x or y with times, such as a Tsd")
        if is_spikes(y):
            raise ValueError(
                "y: spike times are counted in the bins of x's time axis, so x must be a Tsd or "
                "TsdFrame; or pass y.count(bin_size)"
            )
        return y, per_row
    times = next(iter(clocks.values())).t
    declared = (bins.declared_epochs(clock) for clock in clocks.values())
    supports = list({e.tobytes(): e for e in declared if e is not None}.values())
    if chosen is not None:
        per_row = per_row | {"where": bins.epoch_of(times, chosen) >= 0}
    if is_spikes(y):
        return _counted(y, times, supports, chosen, per_row)
    responses = [v for name, v in clocks.items() if name in ("y", "data") or name.startswith("y[")]
    if responses and not (family.is_categorical or family.takes_trials):
        per_row = _for_ready_counts(y, responses[0], supports, per_row, family)
    return y, per_row


def is_spikes(value: object) -> bool:
    return library(value) == "pynapple" and type(value).__name__ in ("Ts", "TsGroup")


def _counted(
    spikes: Any, times: NDArray, supports: list[NDArray], chosen: NDArray | None, per_row: PerRow
) -> tuple[Table | NDArray, PerRow]:
    """Counts in a bin for each of `times`, NaN where the spikes were not being recorded."""
    if len(times) < 2 or not np.diff(times).all():
        raise ValueError("x: to count spikes in its bins it needs two or more distinct times")
    units = Units.of(spikes)
    others = ([] if chosen is None else [chosen]) + units.shared_epochs
    whole, cut = bins.about(times, supports, others)
    is_recorded = (cut.width > 0) & units.recorded(cut, times)[0]
    counts = units.counts(cut, is_recorded)
    misses_all = not units.shared_epochs and any(map(len, units.trains)) and not (counts > 0).any()
    if misses_all or not is_recorded.any():
        raise ValueError(
            f"y: its time support does not cover x's times, {times[0]} to {times[-1]} s; put both "
            "on one clock, in seconds"
        )
    per_row = _with_exposure(per_row, whole, cut, is_recorded, counts.shape)
    return Table(counts, list(spikes.keys())) if units.has_axis else counts, per_row


def _for_ready_counts(
    y: Any, clock: Any, supports: list[NDArray], per_row: PerRow, family: Distribution
) -> PerRow:
    """The exposure of counts whose bins can be read from their times: those of `count`."""
    if clock.dtype.kind not in "iu" and (not family.is_discrete or per_row["weights"] is not None):
        return per_row
    times = clock.t
    is_stated = per_row.get("exposure") is not None or per_row.get("offset") is not None
    for epochs in supports:
        if (whole := bins.counted_in(times, epochs)) is not None:
            cut = whole.bounded(times, epochs)
            if _are_equal(cut.width) or (values := _as_counts(y)) is None:
                return per_row
            if whole.is_closed and not family.is_discrete and not is_stated:
                raise ValueError(
                    "y: it has a whole number for each epoch, and these bins differ in width; give "
                    "their widths as exposure= if it holds counts, and pass y.values if not"
                )
            return _with_exposure(per_row, whole, cut, cut.width > 0, values.shape)
    if family.is_discrete and not is_stated and len(times) > 1:
        steps = np.diff(times)[~bins.crossings(times, supports)]
        if bins.changes_rate(steps) and _as_counts(y) is not None:
            raise ValueError(
                "y: its times change their rate, so its bins may differ in width; give each bin's "
                "width as exposure= (one number if they are equal), or pass the spike times as y"
            )
    return per_row


def _as_counts(y: Any) -> NDArray | None:
    if isinstance(y, Mapping):
        values = numeric(list(y.values()), "y").T
    else:
        values = numeric(y.value if isinstance(y, Each) else y, "y")
    if (values < 0).any() or (values % 1 > 0).any():
        return None
    is_scaled = (
        values.dtype.kind == "f" and np.gcd.reduce(np.nan_to_num(values).astype(int), None) > 1
    )
    return None if is_scaled else values  # as counts over half a second are


def _are_equal(widths: NDArray) -> bool:
    return bool(np.ptp(widths) <= SAME_WIDTH * widths.max())


def _with_exposure(
    per_row: PerRow, whole: Bins, cut: Bins, is_recorded: NDArray, shape: tuple[int, ...]
) -> PerRow:
    """With an exposure in proportion to the widths, unless the user's own allows for them.

    It is 1 for a usual bin, so that the model keeps its units. An exposure of the user's that
    is a bin's width in seconds gives each bin its own.
    """
    if _are_equal(cut.width[is_recorded]):
        return per_row
    given, offset = (read_per_row(k, per_row.get(k), shape) for k in ("exposure", "offset"))
    given = np.ones((1, shape[0])) if given is None else given
    full = whole.width[is_recorded]
    with np.errstate(all="ignore"):
        stated = np.log(given[0]) + (0 if offset is None else offset[0])
        is_known = is_recorded & np.isfinite(stated)
        if not is_known.any():
            return per_row
        typical = np.exp(np.median(stated[is_known]))
        is_width = (1 - SAME_WIDTH) * full.min() <= typical <= (1 + SAME_WIDTH) * full.max()
        usual = typical if is_width and typical != 1 else np.median(full)

        def misfit(widths: NDArray) -> float:
            return float(np.var((stated - np.log(widths))[is_known]))

        allowed_for = min(np.full(shape[0], usual), whole.width, cut.width, key=misfit)
        exposure = given * np.where(is_recorded, cut.width / allowed_for, 1.0)
    return per_row | {"exposure": exposure[0] if len(given) == 1 else exposure.T.reshape(shape)}
