"""A fit as the tree that is saved. docs/output.md describes it.

Files must open for ever, so the names and meanings here are the format's own. A change to the tree
needs a new format, and a step in `migration`.
"""

import numpy as np

from .. import models
from .._types import NDArray
from ..families.custom import Custom
from ..fitting import STATUS_NAMES
from ..fitting.records import take
from ..formulas.encoding import Encoding
from ..inference import measures
from ..inference.base import BaseFit
from ..inference.rivals import rivals_of
from ..inference.sandwich import HAC, CovKind
from ..inputs.alignment import Axes
from ..problem.curve import Curve, is_ready_made
from ..problem.design import Design
from ..problem.labels import Axis, as_array, plain
from ..problem.parameters import Layout
from ..problem.penalty import Penalty
from ..problem.prior import log_densities
from ..problem.trees import Tree as ParameterTree
from ..tracing import Traced
from .archive import FORMAT, Tree

OBSERVATIONS = ("y", "where", "weights", "freq", "trials", "offset", "exposure", "family_data")
LIMITS = ("lower", "upper", "start", "period")
TOTALS = ("nobs", "deviance", "pearson", "loss")
RESULTS = {  # the file's name for each field of the solution
    "steps": "steps",
    "objective": "loss",
    "estimates": "theta",
    "inverse_information_root": "root",
    "at_bound": "at_bound",
    "runaway": "runaway",
    "undetermined": "undetermined",
    "dropped": "dropped",
    "linear_coefficients": "working",
}
_PROBED_MEMBERS, _PROBED_ROWS = 16, 256


def described(fit: BaseFit) -> Tree:
    problem, solution, predictor = fit.problem, fit.solution, fit.problem.predictor
    return {
        "format": FORMAT,
        "batch": fit.batch,
        "labels": plain(fit.labels),
        "classes": plain(fit.named_classes),
        "axes": _axes(fit.axes),
        "family": {
            "name": problem.family.name,
            "is_builtin": not isinstance(problem.family, Custom),
            "n_classes": getattr(problem.family, "n_classes", None),
            "shapes": [parameter.name for parameter in problem.family.auxiliary],
            "reads": problem.family.reads,
        },
        "link": {"name": problem.link.name, "is_builtin": problem.link.is_builtin},
        "observations": _named(problem.observations, OBSERVATIONS),
        "design": _design(problem.design) if predictor.is_linear else None,
        "curve": None if predictor.is_linear else _curve(problem.curve),
        "parameters": _named(problem.parameters, LIMITS),
        "penalty": _penalty(problem.penalty),
        "has_prior": problem.prior is not None,
        "settings": _named(problem, ("firth", "search", "max_steps", "is_quasi")),
        "cov": _cov_kind(fit.cov_kind),
        "results": {"status": STATUS_NAMES[solution.status]}
        | {name: getattr(solution, field) for name, field in RESULTS.items()},
        "statistics": _statistics(fit),
        "probe": probe(fit),
    }


def _named(source: object, names: tuple[str, ...]) -> Tree:
    return {name: getattr(source, name) for name in names}


def _axes(axes: Axes) -> Tree:
    def listed(some: tuple[Axis, ...]) -> list[Tree]:
        labels = [None if axis.labels is None else plain(tuple(axis.labels)) for axis in some]
        return [
            {"size": axis.size, "labels": own, "name": plain(axis.name)}
            for axis, own in zip(some, labels, strict=True)
        ]

    return {
        "members": listed(axes.members),
        "rows": [[kind, whose, as_array(labels)] for kind, (whose, labels) in axes.rows.items()],
        "columns": [[key, listed(some)] for key, some in axes.columns.items()],
    }


def _layout(layout: Layout) -> Tree:
    groups = [[name, index.shape, index.ravel().tolist()] for name, index in layout.groups.items()]
    trees = [
        {"name": tree.name, "arrays": [*map(list, tree.shapes.items())], "nesting": _nesting(tree)}
        for tree in layout.trees
    ]
    return {"names": layout.names, "groups": groups, "trees": trees}


def _nesting(tree: ParameterTree) -> Tree | None:
    """Where it holds only dicts by text, lists and tuples of fitted arrays; else None."""

    def described(node: object) -> Tree:
        if type(node) is dict and all(type(key) is str for key in node):
            return {"dict": [[key, described(part)] for key, part in node.items()]}
        if type(node) is list or type(node) is tuple:
            return {type(node).__name__: [described(part) for part in node]}
        if isinstance(node, np.ndarray):
            return {"array": node.shape}
        raise TypeError

    try:
        is_plain = not tree.is_stand_in and all(other is None for other in tree.others)
        return described(tree.built(np.asarray)) if is_plain else None
    except TypeError:
        return None


def _design(design: Design) -> Tree:
    encode, terms = design.encode, design.terms
    return {
        "columns": _layout(design.columns),
        "shared": design.shared,
        "own": design.own,
        "order": design.order,
        "has_intercept": design.has_intercept,
        "blank": design.blank,
        "terms": None if terms is None else [[k, np.ravel(v).tolist()] for k, v in terms.items()],
        "formula": encode.state() if isinstance(encode, Encoding) else None,
    }


def _curve(curve: Curve) -> Tree:
    model, reading = curve.model, curve.reading
    ready_made = [
        name for name in models.__all__ if getattr(models, name).function is model.function
    ]
    return {
        "name": model.name,
        "ready_made": ready_made[0] if ready_made else None,
        "positive": list(model.positive),
        "exchangeable": [list(group) for group in model.exchangeable],
        "by": plain(model.by),
        "varying": list(model.varying),
        "levels": plain(reading.levels),
        "parameters": _layout(curve.layout),
        "keys": plain(reading.keys),
        "inputs": curve.inputs,
        "blank": curve.blank,
    }


def _penalty(penalty: Penalty | None) -> Tree | None:
    if penalty is None:
        return None
    paths = [
        {"name": name, **_named(path, ("strengths", "deviance", "strength"))}
        for name, path in penalty.paths.items()
    ]
    matrix = penalty.matrix if penalty.has_matrix else None
    return _named(penalty, ("l1", "l2", "is_symmetric")) | {"matrix": matrix, "paths": paths}


def _cov_kind(kind: CovKind) -> Tree:
    if isinstance(kind, str):
        return {"kind": kind}
    if isinstance(kind, HAC):
        return {"kind": "hac", "lags": int(kind.lags)}
    return {"kind": "cluster", "groups": np.unique(kind.groups, return_inverse=True)[1]}


def _statistics(fit: BaseFit) -> Tree:
    """What could not be worked out again without the user's functions."""
    is_small = fit.solution.root is not None  # a large model's covariance is made on demand
    problem = fit.problem
    has_code = isinstance(problem.family, Custom) or not problem.link.is_builtin or problem.prior
    is_kept = not problem.predictor.is_linear and (
        has_code or not is_ready_made(problem.curve.model)
    )
    return {
        "fitted": _named(fit.totals, TOTALS),
        "null": _named(fit.null_totals, TOTALS),
        "cov_root": fit.cov_root if is_small else None,
        "degrees_of_freedom": fit.parameter_costs if is_small else None,
        "log_evidence": None if fit.problem.prior is None else np.ravel(fit.log_evidence),
        "rivals": rivals_of(fit)._asdict() if is_kept else None,
    }


def probe(fit: BaseFit, members: NDArray | None = None, rows: NDArray | None = None) -> Tree:
    """Some fitted means, losses and log priors, by which to know the user's functions again."""

    def spaced(places: NDArray, most: int) -> NDArray:
        return places[:: max(-(-len(places) // most), 1)]

    if members is None:
        is_fitted = np.isfinite(fit.solution.theta).all(1)
        is_regular = is_fitted & np.ravel(fit.converged)
        members = np.flatnonzero(is_regular if is_regular.any() else is_fitted)
        members = spaced(members, _PROBED_MEMBERS) if len(members) else np.zeros(1, int)
    problem = fit.problem.take(members)
    used = problem.observations.used
    rows = spaced(np.flatnonzero(used.any(0)), _PROBED_ROWS) if rows is None else rows
    with np.errstate(all="ignore"):
        values = measures.row_values(problem, take(fit.solution, members))
        mean, loss = values.mean[:, rows], np.where(used, values.loss, 0.0)
    found = {"members": members, "rows": rows, "mean": mean, "loss": loss.sum(1)}
    if isinstance(problem.prior, Traced):
        found["log_prior"] = log_densities(problem.prior, fit.solution.theta[members])
    return found
