"""A formula's categorical factors, and how values find their levels."""

import datetime
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import NDArray
from .deferred import pd

type _Series = pd.Series  # a dataclass would evaluate this, and so import pandas

MISSING, UNSEEN = -1, -2  # the codes of a row with no value, and of one with an unknown level


@dataclass(frozen=True, eq=False)
class Categories:
    codes: NDArray  # each row's position in `found`, or MISSING
    found: list[Any]
    contrasts: Any = None  # in any form that formulaic takes
    levels: list[Any] | None = None  # where the formula lists them
    spans_intercept: bool = True
    column: _Series | None = None  # as it was given

    @classmethod
    def of(
        cls, data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
    ) -> Categories:
        """A formula's `C`."""
        if np.ndim(data) != 1:
            raise ValueError("C() takes one column")
        data = data if isinstance(data, pd.Series) else pd.Series(data)
        if isinstance(data.dtype, pd.CategoricalDtype):
            codes, found = data.array.codes, data.dtype.categories
        else:
            codes, found = pd.factorize(data, sort=True)
        if isinstance(getattr(contrasts, "base", None), datetime.date | datetime.timedelta):
            contrasts = replace(contrasts, base=_label(contrasts.base))
        levels = None if levels is None else [_label(level) for level in levels]
        found = [_label(value) for value in found.tolist()]
        return cls(codes, found, contrasts, levels, spans_intercept, data)

    def levels_in(self, rows: NDArray) -> list[Any]:
        """The levels that those rows have. As in R, numbers that print alike are one level."""
        levels = self.levels or self.found
        if self.levels is None and any(isinstance(level, float) for level in levels):
            levels = list({as_text(level): level for level in reversed(levels)}.values())[::-1]
        present = np.bincount(self.among(levels)[rows] - UNSEEN, minlength=len(levels) - UNSEEN)
        return [level for level, count in zip(levels, present[-UNSEEN:], strict=True) if count]

    def among(self, levels: list[Any]) -> NDArray:
        """Each row's position in `levels`, or MISSING or UNSEEN."""
        exact = {level: position for position, level in enumerate(levels)}
        if not all(value in exact for value in self.found):
            alike = {as_text(level): position for level, position in exact.items()}
            exact = {value: alike.get(as_text(value), UNSEEN) for value in self.found} | exact
        return np.array([*(exact[value] for value in self.found), MISSING])[self.codes]

    def require(self, levels: list[Any], rows: NDArray | bool, name: str) -> NDArray:
        """As `among`, but none of those `rows` may have another level."""
        positions = self.among(levels)
        if (unseen := (positions == UNSEEN) & rows).any():
            raise ValueError(
                f"{name} has the level {self.found[self.codes[unseen][0]]!r}, which is not among "
                f"the fit's levels {levels[:30]}"
            )
        return np.maximum(positions, MISSING)


def as_text(level: object) -> str:
    """The same for 90, 90.0 and "90", and for 0.3, 0.1 + 0.2 and a float32's 0.3."""
    if not isinstance(level, float):
        return str(level)
    if level.is_integer():
        return str(int(level))
    return f"{float(str(np.float32(level))) if float(np.float32(level)) == level else level:.15g}"


def _label(level: object) -> object:
    """Dates and bins as text, which reads well in a name and can be saved."""
    if isinstance(level, np.datetime64 | np.timedelta64 | datetime.timedelta):
        level = pd.Index([level])[0]
    if isinstance(level, datetime.date | datetime.timedelta):
        return str(level).removesuffix(" 00:00:00")
    if isinstance(level, datetime.time | pd.Period | pd.Interval):
        return str(level)
    return level.item() if isinstance(level, np.generic) else level
