"""The methods of a `Fit` that make tables, figures and files."""


class Reports:
    pass
