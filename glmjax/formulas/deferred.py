"""pandas, imported on first use: it is optional, and slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING


class _Pandas:
    def __getattr__(self, name: str) -> object:
        return getattr(import_module("pandas"), name)


if TYPE_CHECKING:
    import pandas as pd
else:
    pd = _Pandas()

__all__ = ["pd"]
