"""A bar that appears once the work has proved long, if somebody is watching."""

import sys
import time
from importlib.util import find_spec
from typing import Any

import numpy as np

_PATIENCE = 2.0  # seconds
_NOTEBOOKS = ("ipykernel", "marimo")  # whose streams redraw a line, though they are no terminals


def read_progress(progress: object) -> bool | None:
    if progress is None:
        return None
    if not isinstance(progress, bool | np.bool_):
        raise ValueError(f"progress: expected True, False or None, got {progress!r}")
    if progress and find_spec("tqdm") is None:
        raise ValueError("progress: the bar needs tqdm; install glmjax[progress]")
    return bool(progress)


def _is_watched() -> bool:
    """In a log, every redrawing of the bar would stay."""
    if type(sys.stderr).__module__.partition(".")[0] in _NOTEBOOKS:
        return True
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()


class Progress:
    """Counts finished chunks, and makes the bar only once it is due.

    tqdm's `delay` would make a bar for every short job too, and making one fixes the start method
    of `multiprocessing`.
    """

    def __init__(self, is_wanted: bool | None, name: str, total: int) -> None:
        is_shown = is_wanted or (is_wanted is None and _is_watched() and find_spec("tqdm"))
        self._due = time.monotonic() + (0 if is_wanted else _PATIENCE) if is_shown else np.inf
        self._options = {"desc": name, "total": total, "leave": bool(is_wanted)}
        if is_wanted:
            self._options["disable"] = False  # over TQDM_DISABLE
        self._done = 0
        self._bar: Any = None

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() >= self._due:
            from tqdm import tqdm

            # With no least number of iterations, the clock runs through a long chunk.
            self._bar = tqdm(initial=self._done, unit="chunk", miniters=0, **self._options)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
