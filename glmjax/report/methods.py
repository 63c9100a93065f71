"""The methods of a `Fit` that make tables, figures and files."""

import os
from typing import Any

from .document import Summary


class Reports:
    def summary(self: Any) -> Summary:
        """A table to read, as text in a terminal and as HTML in a notebook.

        For one fit it follows R's. For a batch it counts the statuses, gives the spread of the
        estimates, and names the members that need a look.
        """
        from .summary import summarise

        return summarise(self)

    def __repr__(self: Any) -> str:
        from .summary import one_line

        return one_line(self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def to_frame(self: Any, rows: str = "parameters", *, level: float = 0.95) -> Any:
        """A tidy pandas frame.

        Args:
            rows: `"parameters"` gives a row for each member and parameter, with its Wald interval
                and test. `"members"` gives a row for each member, with its estimates, its
                statistics and any `concerns`.
            level: The coverage of the intervals.
        """
        from .frames import fit_frame

        return fit_frame(self, rows, level)

    def plot(
        self: Any,
        kind: str | None = None,
        *,
        ax: Any = None,
        members: Any = None,
        level: float | None = 0.95,
        xlabel: str | None = None,
        ylabel: str | None = None,
        **options: Any,
    ) -> Any:
        """Draw the fit with matplotlib, a panel for each member, and return the axes.

        Args:
            kind: `"curve"`, `"polar"`, `"field"`, `"filter"`, `"coefficients"` or `"residuals"`.
                By default it suits the model.
            ax: Axes to draw on: an array of them, or one on which members are overlaid.
            members: Positions, labels, a slice or a mask. By default the first twelve.
            level: The coverage of the band, or `None` for no band.
            xlabel: Plain text for the horizontal axis.
            ylabel: Plain text for the vertical axis.
            **options: For curves, `x` (a value for each row to draw against), `log_x` and
                `period`. For filters, `block` and its `lags`.
        """
        from .plots.fits import plot_fit

        return plot_fit(self, kind, ax, members, level, xlabel, ylabel, **options)

    def save(self: Any, path: str | os.PathLike[str]) -> None:
        """Write the fit and its data to one file for `gj.load`. It holds numbers and text only."""
        from .saving import save

        save(self, path)
