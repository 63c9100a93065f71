"""Filters over time lags: the columns that go into a GLM, and the filter that comes out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .._types import NDArray
from ..fitting.information import variances
from ..inference.base import BaseFit
from ..inference.record import Batched
from ..inputs import bins
from ..inputs.alignment import require_same_rows
from ..inputs.epochs import is_spikes
from ..problem.arrays import Each, choose, numeric, require_rows
from .functions import bspline, raised_cosine, require_whole


@dataclass(frozen=True, eq=False, repr=False)
class Filter(Batched):
    """A fitted filter on the scale of the link. Its frame has a row a member, channel and lag.

    Attributes:
        time: The lags, `(lags,)`.
        value: `(lags, *batch)`, or `(lags, channels, *batch)` for a block of several channels.
        se: Its standard error; NaN at lags that rest on a coefficient which has none.
        band: The pointwise Wald interval, on a further last axis.
        runaway: Where the filter has no finite estimate, as within a refractory period.
    """

    name: str
    time: NDArray
    value: NDArray
    se: NDArray
    band: NDArray
    runaway: NDArray

    def __repr__(self) -> str:
        lags = f"lags {self.time[0]:g} to {self.time[-1]:g}"
        return f"<Filter {self.name!r}: {lags}, shape {self.value.shape}>"

    def by_member(self, values: NDArray) -> NDArray:
        """`value` or an array like it as `(*batch, channels, lags)`."""
        values = values.reshape(len(self.time), -1, *self.batch)
        return np.moveaxis(values, (0, 1), (-1, -2))


class Lags:
    """A filter over the lags from `first` to `last` bins, both included.

    The effect on a row comes from the signal `lag` rows earlier, so a negative lag looks ahead.

    Args:
        first: The shortest lag. Spike history starts at 1.
        last: The longest.
        n: The number of basis functions; by default each lag has its own coefficient.
        kind: `"raised_cosine"`, finer at short lags; `"bspline"`, even throughout; or a matrix
            of your own, `(lags, n)`.
        bin_width: The time that a row covers, for the time axis of the fitted filter.

    Attributes:
        time: The lags times `bin_width`.
        matrix: The basis, `(lags, n)`.
    """

    def __init__(
        self,
        first: int,
        last: int,
        n: int | None = None,
        *,
        kind: Any = "raised_cosine",
        bin_width: float = 1.0,
    ) -> None:
        require_whole("first", first)
        require_whole("last", last, first)
        if not 0 < bin_width < np.inf:
            raise ValueError(f"bin_width: expected a positive number, got {bin_width}")
        self.first, self.last = int(first), int(last)
        self.time = np.arange(first, last + 1) * float(bin_width)
        self.matrix = _basis(len(self.time), n, kind)

    def __repr__(self) -> str:
        return f"Lags({self.first}, {self.last}, n={self.matrix.shape[1]})"

    def stimulus(
        self, signal: Any, *, trial: Any = None, time: Any = None, pad: bool = False
    ) -> NDArray:
        """The block for a signal that all members share: `(rows, channels * n)`.

        Args:
            signal: `(rows,)` or `(rows, *channels)`. NaN marks a missing sample. A pynapple
                signal brings its own `time`, no lag leaves its epochs, and the block keeps both.
            trial: A label for each row, or an `IntervalSet`. No lag reaches into another trial.
            time: The time of each row. No lag reaches across a gap, which is a step of over 1.5
                times the usual one, or a step back.
            pad: Take the signal as zero beyond an edge. By default the rows that would need it are
                NaN, to be left out with `where=gj.basis.complete(X)`.
        """
        return self._shared("signal", signal, trial, time, pad)

    def history(
        self, counts: Any, *, trial: Any = None, time: Any = None, pad: bool = False
    ) -> NDArray:
        """Each member's own past, `(rows, n, *batch)`, for `gj.each`. See `stimulus`."""
        self._require_past()
        return bins.timed_like(counts, self._convolved("counts", counts, trial, time, pad))

    def coupling(
        self, counts: Any, *, trial: Any = None, time: Any = None, pad: bool = False
    ) -> NDArray:
        """The past of every neuron, `(rows, neurons * n)`, for all to share. See `stimulus`.

        It holds each neuron's own past too, so it takes the place of `history`.
        """
        self._require_past()
        return self._shared("counts", counts, trial, time, pad)

    def filter(self, fit: BaseFit, block: str, level: float = 0.95) -> Filter:
        """The filter that `fit` found for the named block of these columns."""
        index = fit.problem.parameters.layout.find("block", block)
        n = self.matrix.shape[1]
        if index.ndim != 1 or index.size % n:
            raise ValueError(
                f"block: {block!r} has coefficients of shape {index.shape}, "
                f"but these lags make {n} for each channel"
            )
        index = index.reshape(-1, n)

        def rests_on(marked: NDArray) -> NDArray:
            return marked @ (self.matrix != 0).T

        coef = fit.solution.theta[:, index]
        root = fit.cov_root[:, index]
        lacks_se = ~(fit.has_se | fit.problem.parameters.is_fixed)[:, index]
        lacks_se |= ~np.isfinite(root).all(-1)
        variance = variances(self.matrix @ np.where(lacks_se[..., None], 0.0, root))
        se = np.where(rests_on(lacks_se), np.nan, np.sqrt(variance))
        value = np.where(rests_on(fit.solution.dropped[:, index]), np.nan, coef @ self.matrix.T)
        reach = fit.quantile(level)[:, None, None] * se

        def laid_out(values: NDArray) -> NDArray:
            channels = (len(index),) if len(index) > 1 else ()
            return values.T.reshape(len(self.time), *channels, *fit.batch)

        band = np.stack([laid_out(value - reach), laid_out(value + reach)], axis=-1)
        runaway = laid_out(rests_on(fit.solution.runaway[:, index]))
        return Filter(
            fit.batch, fit.labels, block, self.time, laid_out(value), laid_out(se), band, runaway
        )

    def _require_past(self) -> None:
        if self.first < 1:
            raise ValueError("first: spikes must not predict their own bin; start at lag 1")

    def _shared(self, argument: str, signal: Any, trial: Any, time: Any, pad: bool) -> NDArray:
        columns = self._convolved(argument, signal, trial, time, pad)
        return bins.timed_like(signal, np.moveaxis(columns, 1, -1).reshape(len(columns), -1))

    def _convolved(self, argument: str, signal: Any, trial: Any, time: Any, pad: bool) -> NDArray:
        """(rows, n, *channels). It is a direct sum, so that no spikes give exactly zero."""
        from scipy.ndimage import convolve1d

        if is_spikes(signal):
            raise ValueError(f"{argument}: count the spikes first, with .count(bin_size)")
        require_same_rows(**{argument: signal}, trial=trial, time=time)
        values = numeric(signal, argument)
        require_rows(argument, values, None)
        if not len(values) or np.isinf(values).any():
            raise ValueError(f"{argument}: expected one or more rows, none of them infinite")
        # Each unbroken run of rows gets an empty stretch on both sides that no lag can cross.
        reach = max(abs(self.first), abs(self.last))
        starts = _run_starts(len(values), signal, trial, time)
        places = np.arange(len(values)) + reach * np.cumsum(starts)
        spaced = np.zeros((places[-1] + reach + 1, *values.shape[1:]))
        spaced[places] = values
        is_missing = np.isnan(spaced)
        spaced[is_missing] = 0.0
        if not pad:
            is_missing[np.bincount(places, minlength=len(spaced)) == 0] = True

        columns = np.empty((len(values), self.matrix.shape[1], *values.shape[1:]))
        for j, weights in enumerate(self.matrix.T):
            start, kernel = np.flatnonzero(weights)[0], np.trim_zeros(weights)
            centred = convolve1d(spaced, kernel, axis=0, mode="constant")
            columns[:, j] = centred[places - self.first - start - len(kernel) // 2]
        so_far = np.cumsum(np.insert(is_missing, 0, False, axis=0), axis=0, dtype=np.int32)
        is_blank = so_far[places - self.first + 1] > so_far[places - self.last]
        np.copyto(columns, np.nan, where=is_blank[:, None])
        return columns


def _basis(n_lags: int, n: int | None, kind: Any) -> NDArray:
    lags, bounds = np.arange(n_lags), (0, n_lags - 1)
    if not isinstance(kind, str):
        matrix = numeric(kind, "kind").astype(float)
        if matrix.ndim != 2 or len(matrix) != n_lags or not np.isfinite(matrix).all():
            raise ValueError(f"kind: expected a finite matrix with {n_lags} rows, one for each lag")
    else:
        kinds = {
            "raised_cosine": lambda n: raised_cosine(lags, n, bounds, stretch=_stretch(n_lags, n)),
            "bspline": lambda n: bspline(lags, n, bounds, degree=min(3, n - 1), intercept=True),
        }
        make = choose("kind", kind, kinds)
        require_whole("n", n_lags if n is None else n, 1)
        if n is not None and n > n_lags:
            raise ValueError(f"n: there are only {n_lags} lags for {n} basis functions")
        matrix = (
            np.eye(n_lags) if n in (None, n_lags) else np.ones((n_lags, 1)) if n == 1 else make(n)
        )
    if np.linalg.matrix_rank(matrix) < matrix.shape[1]:
        raise ValueError("n: the basis functions are collinear over these lags; use fewer")
    return matrix


def _stretch(n_lags: int, n: int) -> float:
    """The most, up to 50, that leaves the first two peaks at least a lag apart."""
    stretch = np.linspace(0.5, 50, 100)
    spacing = (n_lags - 1) * np.expm1(np.log1p(stretch) / (n - 1)) / stretch
    return float(stretch[spacing >= 1].max(initial=0))


def _run_starts(n_rows: int, signal: Any, trial: Any, time: Any) -> NDArray:
    """The rows that follow a change of trial or epoch, or a gap."""

    def column(argument: str, values: NDArray) -> NDArray:
        if values.shape != (n_rows,):
            raise ValueError(f"{argument}: expected shape ({n_rows},), got {values.shape}")
        return values

    clocks = [value for value in (time, signal, trial) if bins.has_times(value)]
    supports = [epochs for epochs in map(bins.declared_epochs, clocks) if epochs is not None]
    if clocks and (time is None or time is clocks[0]):
        time = clocks[0].t
    breaks = np.zeros(n_rows - 1, bool)
    if bins.is_epochs(trial):
        if time is None:
            raise ValueError("trial: epochs need a signal with times, such as a Tsd, or time=")
        supports.append(trial.values)
    elif trial is not None:
        trial = column("trial", np.asarray(trial))
        breaks |= trial[1:] != trial[:-1]
    if time is not None and n_rows > 1:
        times = column("time", numeric(time, "time")).astype(float)
        steps = np.diff(times)
        if not np.isfinite(steps).all() or np.median(steps) <= 0:
            raise ValueError("time: expected finite times that increase within each trial")
        breaks |= (steps <= 0) | bins.crossings(clocks[0].t if clocks else times, supports)
        if bins.changes_rate(steps[~breaks]):
            raise ValueError(
                "time: the sampling rate changes, so a lag of so many bins is no one length of "
                "time; resample to equal bins, as with .bin_average(bin_size)"
            )
        breaks = bins.gaps(steps, breaks)[0]
    return np.append(True, breaks)


def complete(X: Any) -> NDArray:
    """The rows of a matrix or dict of blocks that hold no NaN, for `where=`.

    It is `(rows,)`, or the shape of `y` if the members' own blocks differ in that.
    """

    def of_block(block: Any) -> NDArray:
        is_own = isinstance(block, Each)
        is_known = ~np.isnan(numeric(block.value if is_own else block, "X"))
        return np.all(is_known, axis=1) if is_known.ndim > 1 else is_known

    require_same_rows(X=X)
    blocks = X.values() if isinstance(X, Mapping) else [X]
    masks = [of_block(block).T for block in blocks]
    mask = reduce(np.logical_and, masks).T
    first = mask.reshape(len(mask), -1)[:, :1]
    return first[:, 0] if (mask.reshape(len(mask), -1) == first).all() else mask
