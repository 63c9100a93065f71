"""A bar that appears once the work has proved long, if somebody is watching."""

import sys
import time
from importlib.util import find_spec
from typing import Any

import numpy as np

_PATIENCE = 2.0  # seconds
_NOTEBOOKS = ("ipykernel", "marimo")  # whose streams redraw a line, though they are no terminals


def read_progress(progress: Any) -> bool | None:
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
    """Counts finished chunks. tqdm is not even imported until the bar is due."""

    def __init__(self, is_wanted: bool | None, name: str, total: int) -> None:
        self._name, self._total, self._done = name, total, 0
        self._is_forced = bool(is_wanted)
        self._due = time.monotonic() + {True: 0.0, None: _PATIENCE, False: np.inf}[is_wanted]
        self._bar: Any = None

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() >= self._due:
            self._due = np.inf
            self._show()

    def _show(self) -> None:
        if (self._is_forced or _is_watched()) and find_spec("tqdm") is not None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._name,
                total=self._total,
                initial=self._done,
                unit="chunk",
                leave=self._is_forced,
                miniters=0,  # keeps the clock running through a long chunk
                **({"disable": False} if self._is_forced else {}),  # over TQDM_DISABLE
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
