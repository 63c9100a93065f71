"""The result of a batch of fits."""

import os
from dataclasses import dataclass
from typing import Any

from .document import Summary
from .files import archive
from .files.saving import described
from .fitting.information import square_root
from .inference import (
    bootstrap,
    comparison,
    derived,
    diagnostics,
    intervals,
    prediction,
    profile,
    rescaling,
    rivals,
    simulation,
)
from .inference.base import BaseFit
from .inputs.alignment import Axes
from .report.frames import fit_frame
from .report.plots.fits import plot_fit
from .report.summary import one_line, summarise


@dataclass(frozen=True, eq=False, repr=False)
class Fit(BaseFit):
    """Estimates, statuses and statistics for one response or a batch of them.

    Arrays are NumPy float64, with the batch's shape leading. Statistics are worked out when they
    are first asked for.

    Attributes:
        batch: The shape of the batch; `()` for one fit.
        labels: The members' names, where `y` had column names.
    """

    pvalues = property(rivals.pvalues)
    predict = prediction.predict
    confint = intervals.confint
    predict_interval = intervals.predict_interval
    profile = profile.profile
    derive = derived.derive
    simulate = simulation.simulate
    bootstrap = bootstrap.bootstrap
    r2 = comparison.r2
    residuals = diagnostics.residuals
    leverage = diagnostics.leverage
    cooks_distance = diagnostics.cooks_distance
    time_rescaling = rescaling.time_rescaling

    def summary(self) -> Summary:
        """A table to read, as text in a terminal and as HTML in a notebook.

        For one fit it follows R's. For a batch it counts the statuses, gives the spread of the
        estimates, and names the members that need a look.
        """
        return summarise(self)

    def __repr__(self) -> str:
        return one_line(self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def to_frame(self, rows: str = "parameters", *, level: float = 0.95) -> Any:
        """A tidy pandas frame.

        Args:
            rows: `"parameters"` gives a row for each member and parameter, with its Wald interval
                and test. `"members"` gives a row for each member, with its estimates, its
                statistics and any `concerns`.
            level: The coverage of the intervals.
        """
        return fit_frame(self, rows, level)

    def plot(
        self,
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
        return plot_fit(self, kind, ax, members, level, xlabel, ylabel, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its data to one file for `gj.load`. It holds numbers and text only."""
        archive.write(path, described(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "axes" not in state:  # a pickle of 0.1.0 holds the covariance in place of its root
            cov = self.solution.root
            solution = self.solution._replace(root=None if cov is None else square_root(cov))
            vars(self).update(solution=solution, axes=Axes().take(self.positions(...), self.batch))
