"""Tables and figures. pandas and matplotlib are imported only when one is made."""

# These register how each kind of `Record` is shown.
from . import records
from .plots import results

__all__ = ["records", "results"]
