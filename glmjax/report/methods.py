"""The methods of a `Fit` that make tables, figures and files."""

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
