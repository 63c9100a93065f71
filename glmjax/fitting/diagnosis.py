"""The one diagnosis: evidence in, a status out.

Every path through the engine ends in `Evidence`. What can be found out, and how, differs between a
design, a curve and a model too large for a matrix. What it means is decided here alone.
"""

from typing import NamedTuple

import numpy as np

from .._types import NDArray
from ..core.loop import Exit, is_at_rest
from .solution import Solution, Status


class Evidence(NamedTuple):
    """Members first. The fields that `Solution` has too mean the same."""

    exit: NDArray  # how the member's best run ended
    steps: NDArray
    loss: NDArray
    theta: NDArray
    root: NDArray
    on_edge: NDArray  # some fitted mean lies on the edge of the family's range
    is_flat: NDArray  # other parameters fit as well, even if the run still creeps among them
    at_bound: NDArray
    runaway: NDArray  # these have no finite estimate, since the best fit lies at infinity
    undetermined: NDArray  # the information about these is singular
    dropped: NDArray
    working: NDArray | None = None


def status_of(evidence: Evidence) -> NDArray:
    """The gravest finding stands, and they are listed here from the slightest."""
    is_stationary = is_at_rest(evidence.exit)
    has_ended = is_stationary | evidence.runaway.any(1)
    findings = {
        Status.BOUNDARY: evidence.on_edge | evidence.at_bound.any(1),
        Status.MAX_STEPS: ~is_stationary,
        Status.UNIDENTIFIED: evidence.is_flat | (has_ended & evidence.dropped.any(1)),
        Status.DIVERGED: (evidence.runaway & ~evidence.dropped).any(1),
        Status.FAILED: evidence.exit == Exit.INVALID,
    }
    status = np.full(len(is_stationary), Status.CONVERGED, np.int8)
    for finding, holds in findings.items():
        status[holds] = finding
    return status


def diagnose(evidence: Evidence) -> Solution:
    has_failed = (evidence.exit == Exit.INVALID)[:, None]
    return Solution(
        status=status_of(evidence),
        steps=evidence.steps.astype(int),
        loss=evidence.loss.copy(),
        theta=np.where(has_failed, np.nan, evidence.theta),
        root=evidence.root if evidence.root is None else np.ascontiguousarray(evidence.root),
        at_bound=evidence.at_bound & ~has_failed,
        runaway=evidence.runaway & ~evidence.dropped & ~has_failed,
        undetermined=evidence.undetermined | evidence.runaway | evidence.dropped | has_failed,
        dropped=evidence.dropped,
        working=evidence.working,
    )
