"""The responses of a batch, and how much each one counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from .._types import NDArray
from ..families import Distribution, Sample
from ..families.base import Annotated
from .arrays import Each, Members, copy_rows_last, members_first, numeric, pick


@dataclass(frozen=True, eq=False)
class Observations:
    """Arrays of (members, rows) in the user's own types. All but `y` may have one row for all."""

    y: NDArray
    where: NDArray | None = None
    weights: NDArray | None = None
    freq: NDArray | None = None
    trials: NDArray | None = None
    offset: NDArray | None = None
    exposure: NDArray | None = None
    family_data: NDArray | None = None  # with a last axis for what the family `reads`

    def _map(self, change: Callable[[NDArray], NDArray]) -> Observations:
        arrays = [getattr(self, field.name) for field in fields(self)][1:]
        return Observations(change(self.y), *[a if a is None else change(a) for a in arrays])

    def take(self, members: Members) -> Observations:
        taken = self._map(lambda array: pick(array, members))
        if len(self.y) == 1 and not isinstance(members, slice):
            object.__setattr__(taken, "y", self.y[members])
        return taken

    def take_rows(self, rows: NDArray) -> Observations:
        return self._map(lambda array: array[:, rows])

    @cached_property
    def used(self) -> NDArray:
        """Which rows are present: (members or 1, rows)."""
        used = np.ones((1, self.y.shape[1]), bool) if self.where is None else self.where
        for amount in (self.weights, self.freq, self.trials, self.exposure):
            if amount is not None:
                used = used & (amount > 0)
        if self.y.dtype.kind == "f" and np.isnan(self.y.sum()):
            used = used & ~np.isnan(self.y)
        return used

    @property
    def row_data(self) -> tuple[NDArray, ...]:
        return () if self.family_data is None else tuple(np.moveaxis(self.family_data, 2, 0))

    def annotated(self, y: NDArray) -> Any:
        """Responses as the family's loss takes them."""
        return y if self.family_data is None else Annotated(y, self.row_data)

    def filled(self, array: NDArray, filler: float) -> NDArray:
        """`array` in float64, with `filler` in the rows that are absent."""
        array = np.asarray(array, dtype=float)
        return array if self.used.all() else np.where(self.used, array, filler)

    def sample(self, family: Distribution) -> Sample:
        """The rows in float64, with harmless values in those that are absent."""
        trials = None if self.trials is None else self.filled(self.trials, 1.0)
        ones = np.ones((1, self.y.shape[1]))
        weight = ones if self.weights is None else self.filled(self.weights, 1.0)
        return Sample(
            y=self.filled(self.y if trials is None else self.y / trials, family.placeholder),
            weight=weight if trials is None else weight * trials,
            count=self.filled(ones if self.freq is None else self.freq, 0.0),
            trials=trials,
        )


def read_observations(
    y: NDArray, family: Distribution, row_data: Mapping[str, object], **per_row: object
) -> Observations:
    """Copies of the user's arrays, with the members first. `row_data` is by argument."""
    if y.ndim == 0 or y.size == 0:
        raise ValueError(f"y: expected observations along the first axis, got shape {y.shape}")
    if per_row.get("trials") is not None and not family.takes_trials:
        raise ValueError(f"trials: only the binomial families take trials, not {family.name}")
    if per_row.get("exposure") is not None and family.is_categorical:
        raise ValueError(f"exposure: the {family.name} family has no mean to multiply")
    arrays = {name: read_per_row(name, value, y.shape) for name, value in per_row.items()}
    if (where := arrays.get("where")) is not None:
        arrays["where"] = _as_mask(where)
    if row_data:
        entries: Any = [read_per_row(name, value, y.shape) for name, value in row_data.items()]
        arrays["family_data"] = np.stack(np.broadcast_arrays(*entries), axis=2, dtype=float)
    return Observations(copy_rows_last(members_first(y, y.shape[1:], "y")), **arrays)


def read_per_row(name: str, value: object, shape: tuple[int, ...]) -> NDArray | None:
    """A scalar, (n,) or `shape` argument as (1 or members, n)."""
    if value is None:
        return None
    is_own = isinstance(value, Each)
    while isinstance(value, Each):
        value = value.value
    array = numeric(value, name)
    if is_own and array.shape == shape[1:]:
        array = np.broadcast_to(array, shape)
    if array.shape == shape:
        return copy_rows_last(members_first(array, shape[1:], name), keeps_floats=True)
    if array.shape in ((), shape[:1], (shape[0], *[1] * len(shape[1:]))):
        return np.broadcast_to(array.ravel(), (1, shape[0])).copy()
    raise ValueError(
        f"{name}: expected a scalar, shape {shape[:1]} or the shape of y, {shape}; "
        f"got {array.shape}. Wrap one value for each member in gj.each"
    )


def _as_mask(where: NDArray) -> NDArray:
    if where.dtype != bool and not np.isin(where, (0, 1)).all():
        raise ValueError("where: expected True or False for each observation")
    return where.astype(bool, copy=False)


def _refuse(name: str, values: NDArray, wrong: NDArray, rule: str) -> None:
    if wrong.any():
        member, row = np.argwhere(wrong)[0]
        place = f"row {row}" + (f" of member {member}" if len(wrong) > 1 else "")
        value = np.broadcast_to(values, wrong.shape)[member, row]
        raise ValueError(f"{name}: values must be {rule}, but {place} is {value}")


def check_observations(observations: Observations, family: Distribution) -> None:
    def present(wrong: NDArray) -> NDArray:
        if not wrong.any():
            return wrong
        wrong = wrong & ~np.isnan(observations.y)
        return wrong if observations.where is None else wrong & observations.where

    for name in ("weights", "freq", "trials", "exposure"):
        if (values := getattr(observations, name)) is not None:
            wrong = ~np.isfinite(values) | (values < 0)
            _refuse(name, values, present(wrong), "finite and not negative")
    if observations.offset is not None:
        wrong = ~np.isfinite(observations.offset) & observations.used
        _refuse("offset", observations.offset, wrong, "finite")
    for name, values in zip(family.reads, observations.row_data, strict=True):
        if family.is_censored:
            _refuse(name, values, ~np.isin(values, (-1, 0, 1)) & observations.used, "-1, 0 or 1")
        else:
            wrong = np.isnan(values) & observations.used
            _refuse(f"family_data[{name!r}]", values, wrong, "numbers")
    y = observations.y
    if observations.exposure is not None:
        wrong = present((observations.exposure == 0) & (y != 0))
        _refuse("exposure", observations.exposure, wrong, "positive where y is not 0")
    with np.errstate(divide="ignore", invalid="ignore"):
        wrong = family.outside_support(
            y if observations.trials is None else y / observations.trials
        )
    for amount in (observations.weights, observations.freq):
        wrong = wrong if amount is None else wrong & (amount > 0)
    _refuse("y", y, present(wrong), f"{family.support} in the {family.name} family")
