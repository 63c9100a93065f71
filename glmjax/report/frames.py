"""Tidy pandas frames."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._types import NDArray
from ..inference.base import BaseFit
from ..inference.intervals import confint
from ..inference.record import ByName
from ..inference.rivals import pvalues
from ..problem.arrays import choose
from .members import Result
from .review import concerns


def tidy(result: Result, columns: Mapping[str, NDArray], **inner: Sequence[Any] | NDArray) -> Any:
    """A row for each member of `result`, and within it for each entry of the `inner` axes.

    Each column has the shape `(*batch, *inner)`, or only its leading axes.
    """
    import pandas as pd

    batch, sizes = result.batch, [len(entries) for entries in inner.values()]
    shape = (math.prod(batch), *sizes)
    member, *places = np.indices(shape).reshape(len(shape), -1)
    table: dict[str, Any] = {"member": member}
    if result.labels is not None:
        table["member"] = pd.Index(list(result.labels), tupleize_cols=False)[member]
    elif len(batch) > 1:
        table = {f"member_{i}": at for i, at in enumerate(np.unravel_index(member, batch))}
    for (name, entries), place in zip(inner.items(), places, strict=True):
        table[name] = np.asarray(entries)[place]
    for name, values in columns.items():
        own = np.shape(values)[len(batch) :]
        values = np.reshape(values, (shape[0], *own, *[1] * (len(sizes) - len(own))))
        table[name] = np.broadcast_to(values, shape).ravel()
    return pd.DataFrame(table)


def stacked(fit: BaseFit, by_name: Mapping[str, NDArray]) -> NDArray:
    """A dict of all the parameters as `(*batch, p, ...)`, in the order of `fit.names`."""
    assert isinstance(by_name, ByName)
    return by_name.stacked(fit.problem.parameters.n_hidden)


def fit_frame(fit: BaseFit, rows: str, level: float) -> Any:
    return choose("rows", rows, {"parameters": _parameters, "members": _members})(fit, level)


def _parameters(fit: BaseFit, level: float) -> Any:
    interval = stacked(fit, confint(fit, level))
    columns = {
        "estimate": fit.coef,
        "se": fit.stderr,
        "lower": interval[..., 0],
        "upper": interval[..., 1],
        "pvalue": stacked(fit, pvalues(fit)),
        "at_bound": stacked(fit, fit.at_bound),
        "runaway": stacked(fit, fit.runaway),
        "status": fit.status,
    }
    return tidy(fit, columns, parameter=fit.names)


def _members(fit: BaseFit, level: float) -> Any:
    reasons = np.full(fit.problem.n_members, "", object)
    for concern in concerns(fit):
        earlier = reasons[concern.members]
        reasons[concern.members] = np.where(earlier == "", "", earlier + "; ") + concern.title
    names = ["nobs", "df_resid", "deviance", "null_deviance", "overdispersion", "loglik", "aic"]
    statistics = {name: getattr(fit, name) for name in ["status", *names, "bic"]}
    statistics["concerns"] = reasons.reshape(fit.batch)
    columns: dict[str, NDArray] = {}
    for j, name in enumerate(fit.names):
        name = f"{name}_estimate" if name in {"member", *statistics} else name
        columns |= {name: fit.coef[..., j], f"{name}_se": fit.stderr[..., j]}
    return tidy(fit, columns | fit.family_params | statistics)
