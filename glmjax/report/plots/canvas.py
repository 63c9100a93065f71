"""Axes, colours and lettering that all the figures share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._types import NDArray
from ...inference.base import BaseFit
from ...problem.arrays import choose
from ...problem.labels import Axis, arranged
from ..members import Result, member_name

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933")
BLUE, VERMILION = COLOURS[:2]
INK, GREY = "#222222", "#aaaaaa"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a dollar sign is a dollar sign
_SHOWN = 12  # members, unless the user chooses


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def chosen_members(result: Result, members: Any) -> NDArray:
    """Flat positions, from positions, labels that are text, a slice or a mask."""
    positions = np.arange(math.prod(result.batch))
    if members is None:
        return positions[:_SHOWN]
    if not isinstance(members, slice):
        if getattr(members, "dtype", None) == np.dtype(bool):
            wanted = [Axis(len(positions), result.labels)]
            members = arranged("members", members, wanted, "the fit's")
        members = np.ravel(members)
        if members.dtype.kind in "UO":
            by_label = {str(name): m for m, name in enumerate(result.labels or ())}
            members = [choose("members", str(name), by_label) for name in members]
    try:
        chosen = positions[members] if isinstance(members, slice) or len(members) else []
    except IndexError as error:
        raise ValueError(f"members: expected positions in the batch, or labels ({error})") from None
    if not len(chosen):
        raise ValueError("members: none was chosen")
    return np.asarray(chosen)


def one_member(result: Result, members: Any) -> int:
    chosen = chosen_members(result, 0 if members is None else members)
    if len(chosen) > 1:
        raise ValueError("members: this figure shows one member at a time")
    return int(chosen[0])


def title_of(result: Result, member: int) -> str:
    if result.labels is not None:
        return member_name(result, member)
    return f"Member {member_name(result, member)}" if result.batch else ""


def titles(fit: BaseFit, members: NDArray) -> list[str]:
    """Each member's name, with its status where that is cause for doubt."""
    status, converged = np.ravel(fit.status), np.ravel(fit.converged)
    return [
        title_of(fit, m) if converged[m] else f"{title_of(fit, m)} ({status[m]})".strip()
        for m in members
    ]


class Canvas:
    """`count` panels: the user's axes, or a new figure. One `ax` for several overlays them."""

    def __init__(
        self, ax: Any, count: int, *, polar: bool = False, columns: int = 0, aspect: float = 0.8
    ) -> None:
        self.columns = columns or (
            count if count <= 4 else min(4, math.ceil(math.sqrt(count)) + (count > 6))
        )
        self.is_own = ax is None
        if ax is None:
            import matplotlib.pyplot as plt

            rows = -(-count // self.columns)
            width = 4.2 if count == 1 else 3.2 if self.columns < 3 else 2.5
            size = (width * self.columns, width * rows * (1.05 if polar else aspect) + 0.2)
            figure = plt.figure(figsize=size, layout="constrained")
            ax = [figure.add_subplot(rows, self.columns, i + 1, polar=polar) for i in range(count)]
            for new in ax:
                new.tick_params(labelsize=8)
                if not polar:
                    new.spines[["top", "right"]].set_visible(False)
            ax = ax[0] if count == 1 else np.array(ax)
        self.axes, self.panels = ax, list(np.ravel(ax))
        self.is_overlay = len(self.panels) == 1 and count > 1
        if not all(hasattr(panel, "fill_between") for panel in self.panels):
            raise ValueError(f"ax: expected matplotlib axes, got {type(ax).__name__}")
        if len(self.panels) < count and not self.is_overlay:
            raise ValueError(f"ax: {count} panels are needed, but there are {len(self.panels)}")
        if polar and any(panel.name != "polar" for panel in self.panels):
            raise ValueError('ax: a polar plot needs axes made with projection="polar"')
        self.panels = self.panels * count if self.is_overlay else self.panels[:count]
        self._keys: dict[Any, dict[str, Any]] = {}

    def apart(self) -> Canvas:
        """This canvas, for panels that cannot be laid over each other."""
        if self.is_overlay:
            raise ValueError(f"ax: {len(self.panels)} panels are needed, but there is one")
        return self

    def key(self, ax: Any, artist: Any, text: str) -> None:
        """Note a legend entry."""
        if text:
            self._keys.setdefault(ax, {})[text] = artist

    def finish(self, titles: Sequence[str], xlabel: Any = None, ylabel: Any = None) -> Any:
        """Letter the panels and return the axes. A label is one for all, or a list."""
        count = len(self.panels)
        for i, (ax, title) in enumerate(zip(self.panels, titles, strict=True)):
            if title and not self.is_overlay:
                ax.set_title(title, fontsize=9, **PLAIN)
            is_outer = (i + self.columns >= count, i % self.columns == 0)
            for axis, text, outer in zip(
                (ax.xaxis, ax.yaxis), (xlabel, ylabel), is_outer, strict=True
            ):
                if isinstance(text, list):
                    axis.set_label_text(text[i], **PLAIN)
                elif text is not None and (outer or not self.is_own):
                    axis.set_label_text(str(text), **PLAIN)
        for ax, entries in list(self._keys.items())[:1]:
            legend = ax.legend(entries.values(), [" "] * len(entries), frameon=False, fontsize=8)
            for entry, text in zip(legend.get_texts(), entries, strict=True):
                entry.update({"text": text, **PLAIN})
        return self.axes


def band(ax: Any, x: NDArray, limits: NDArray, colour: str) -> None:
    """Shade between the limits. Where the band flares far beyond the rest, it sets no scale."""
    (low, high), widths = ax.dataLim.intervaly, limits[:, 1] - limits[:, 0]
    usual = np.median(widths[np.isfinite(widths)]) if np.isfinite(widths).any() else 0.0
    if not (room := max((high - low) / 2, usual)) > 0:
        return
    limits = np.clip(limits, low - 100 * room, high + 100 * room)
    ax.fill_between(x, *limits.T, color=colour, alpha=0.22, linewidth=0)
    bottom, top = ax.dataLim.intervaly
    ax.dataLim.intervaly = max(bottom, low - room), min(top, high + room)


def say(ax: Any, text: str) -> None:
    """A remark in place of what cannot be drawn."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", color="grey", **PLAIN)
