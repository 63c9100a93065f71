"""The tree of an older file as today's format holds it."""

import sys

import numpy as np

from .._types import NDArray
from ..fitting import solution
from ..fitting.information import square_root
from ..inference import measures
from ..runtime import schedule
from .archive import FORMAT, Tree

# Where the scikit-learn estimators that 0.1.0 pickled look for their classes.
sys.modules["glmjax.engine.schedule"] = schedule
sys.modules["glmjax.engine.solution"] = solution
sys.modules["glmjax.measures"] = measures


def migrated(tree: Tree) -> Tree:
    return tree if tree.get("format", 1) == FORMAT else _from_format_1(tree)


def _from_format_1(tree: Tree) -> Tree:
    """It held covariances in place of their roots, and no labels but the members'."""
    for part, old, new in [
        ("results", "inverse_information", "inverse_information_root"),
        ("statistics", "cov", "cov_root"),
    ]:
        cov = tree[part].pop(old)
        with np.errstate(all="ignore"):
            tree[part][new] = None if cov is None else _root(cov)
    n_classes, batch = tree["family"]["n_classes"], tree["batch"]
    labels = tree["labels"] if len(batch) == 1 else None
    if tree["penalty"] is not None:
        tree["penalty"]["is_symmetric"] = None
    members = [{"size": size, "labels": labels, "name": None} for size in batch]
    return tree | {
        "classes": None if n_classes is None else list(range(n_classes)),
        "axes": {"members": members, "rows": [], "columns": []},
    }


def _root(cov: NDArray) -> NDArray:
    """With the variances as they were, even where rounding had left the matrix indefinite."""
    root, variance = square_root(cov), cov.diagonal(0, 1, 2)
    scale = np.sqrt(variance / np.vecdot(root, root))
    return root * np.where(variance == 0, 0.0, scale)[:, :, None]
