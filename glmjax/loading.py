"""From the saved tree back to a `Fit`. Nothing in the file is run or imported."""

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from . import models
from .core.tolerances import ILL_CONDITIONED
from .families import CENSORED_FAMILIES, FAMILIES, Distribution, Family
from .families.base import Auxiliary
from .families.custom import Custom
from .files import archive
from .files.archive import Tree
from .files.migration import migrated
from .files.saving import RESULTS, probe
from .fitting import STATUS_NAMES, Solution, Status
from .fitting.information import scaled_eigen
from .fitting.records import take
from .formulas.encoding import Encoding
from .inference.covariance import information_root
from .inference.measures import Totals
from .inference.record import read_only
from .inference.rivals import Rivals
from .inference.sandwich import HAC, Cluster, CovKind, read_cov
from .inputs.alignment import Axes
from .links import LINKS, Link
from .models.model import Model, as_model
from .problem.absent import Absent
from .problem.arrays import Each, choose
from .problem.curve import Curve, Reading, read_curve
from .problem.design import Design
from .problem.labels import Axis
from .problem.observations import Observations
from .problem.parameters import Layout, Parameters, read_parameters
from .problem.penalty import Path, Penalty, identity
from .problem.predictor import Predictor
from .problem.prior import read_prior
from .problem.problem import Problem
from .problem.trees import Tree as ParameterTree
from .result import Fit
from .runtime.schedule import run_here
from .settings import own_settings

_CARRIED = ("totals", "null_totals", "cov_root", "parameter_costs", "rivals")
_SAME, _SAME_FLOOR = 1e-6, 1e-9  # relative and near zero: one function on two machines agrees so


class SavedNumbers(Fit):
    """A fit loaded without its functions, whose members must take their statistics with them."""

    def __getitem__(self, index: Any) -> Self:
        part = super().__getitem__(index)
        members = np.ravel(self.positions(index))
        known = {name: vars(self)[name] for name in _CARRIED if name in vars(self)}
        vars(part).update(jax.tree.map(lambda values: values[members], known))
        if "log_evidence" in vars(self):
            vars(part)["log_evidence"] = part.shaped(np.ravel(self.log_evidence)[members])
        return part


def load(
    path: str | os.PathLike[str],
    *,
    model: Model | Callable[..., Any] | None = None,
    family: Family | None = None,
    link: Link | None = None,
    prior: Callable[..., Any] | None = None,
    start: Mapping[str, Any] | None = None,
) -> Fit:
    """Read a fit that `Fit.save` wrote.

    A file holds no code, so hand back any function, family, link or prior of your own; each is
    checked against the saved fit. Without them the estimates and statistics still open, but what
    needs the model, such as `predict`, raises. For a parameter that is a module, `start` takes one
    of the same form, whose values do not matter.
    """
    tree = archive.read(path)
    given = {"model": model, "family": family, "link": link, "prior": prior}
    try:
        fit = restored(tree, model, family, link, start, prior)
    except (KeyError, IndexError, TypeError) as error:
        raise archive.damaged(path, error) from error
    names = [name for name, value in given.items() if value is not None]
    if names:
        require_same(fit, tree["probe"], " or ".join(names))
    return fit


def restored(
    tree: Tree, model: Any, family: Any, link: Any, start: Any = None, prior: Any = None
) -> Fit:
    with own_settings():
        model = None if model is None else as_model(model)
        return _restored(tree, model, family, link, start or {}, prior)


def _restored(
    tree: Tree, model: Model | None, family: Any, link: Any, start: Any, prior: Any
) -> Fit:
    has_roots, tree = tree.get("format", 1) > 1, migrated(tree)
    batch = tuple(tree["batch"])
    distribution = _family(tree["family"], family)
    observations = Observations(**tree["observations"])
    predictor: Predictor
    if tree["curve"] is not None:
        predictor = _curve(tree["curve"], model, start, distribution, batch, observations)
    elif model is None:
        predictor = _design(tree["design"], distribution)
    else:
        raise ValueError("model: the saved fit is a GLM, which has no function")
    if link is None and not tree["link"]["is_builtin"]:  # it may have come with one of the others
        brought = [getattr(source, "link", None) for source in (model, family)]
        link = next((found for found in brought if isinstance(found, Link)), None)
    parameters = replace(read_parameters(predictor.layout, distribution, ()), **tree["parameters"])
    problem = Problem(
        predictor,
        distribution,
        _link(tree["link"], link),
        observations,
        parameters,
        _penalty(tree["penalty"], parameters.size),
        prior=_prior(tree.get("has_prior", False), prior, parameters),
        **tree["settings"],
    )
    results = tree["results"]
    numbers = {name: i for i, name in enumerate(STATUS_NAMES)}
    status = np.array([numbers[name] for name in results["status"]], np.int8)
    solution = Solution(status, **{field: results[name] for name, field in RESULTS.items()})
    function = None if predictor.model is None else predictor.model.function
    density = distribution.density if isinstance(distribution, Custom) else None
    is_whole = not any(
        isinstance(part, Absent)
        for part in (function, density, problem.link.inverse, problem.prior)
    )
    if is_whole and not has_roots:
        _renew_roots(problem, solution)
    fit = (Fit if is_whole else SavedNumbers)(
        problem,
        solution,
        batch,
        _tuples(tree["labels"]),
        _cov_kind(tree["cov"], problem),
        named_classes=_tuples(tree["classes"]),
        axes=_axes(tree["axes"]),
    )
    saved = tree["statistics"]
    vars(fit).update(totals=Totals(**saved["fitted"]), null_totals=Totals(**saved["null"]))
    if saved["cov_root"] is not None:
        vars(fit)["cov_root"] = read_only(saved["cov_root"])
        vars(fit)["parameter_costs"] = read_only(saved["degrees_of_freedom"])
    if (evidence := saved.get("log_evidence")) is not None:
        vars(fit)["log_evidence"] = fit.shaped(evidence)
    if (rivals := saved.get("rivals")) is not None:
        vars(fit)["rivals"] = Rivals(**rivals)
    return fit


def _renew_roots(problem: Problem, solution: Solution) -> None:
    """The inverse of a nearly singular matrix has lost the digits of what is well known."""
    if solution.root is None or solution.working is not None:
        return
    with np.errstate(all="ignore"):
        cov = solution.cov
        values = scaled_eigen(cov + (cov == 0) * np.eye(problem.parameters.size))[1]
    is_ill = (values[:, 0] < 1 / ILL_CONDITIONED) | solution.undetermined.any(1)
    if len(ill := np.flatnonzero(is_ill & (solution.status < Status.FAILED))):
        renewed = run_here(
            lambda *given: information_root(*given), problem.take(ill), take(solution, ill)
        )
        solution.root[ill] = np.where(np.isnan(renewed), solution.root[ill], renewed)


def _axes(saved: Tree) -> Axes:
    def listed(some: list[Tree]) -> tuple[Axis, ...]:
        return tuple(Axis(a["size"], _tuples(a["labels"]), _tuples(a["name"])) for a in some)

    rows = {kind: (whose, labels) for kind, whose, labels in saved["rows"]}
    return Axes(listed(saved["members"]), rows, {k: listed(some) for k, some in saved["columns"]})


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _layout(saved: Tree, start: Mapping[str, Any] = {}) -> Layout:
    groups = {name: np.array(at, int).reshape(shape) for name, shape, at in saved["groups"]}
    trees = tuple(_tree(tree, start.get(tree["name"])) for tree in saved.get("trees", ()))
    return Layout(tuple(saved["names"]), groups, trees)


def _tree(saved: Tree, given: Any) -> ParameterTree:
    def nested(node: Tree) -> Any:
        ((kind, parts),) = node.items()
        if kind == "dict":
            return {key: nested(part) for key, part in parts}
        if kind == "array":
            return np.zeros(parts)
        return {"list": list, "tuple": tuple}[kind](map(nested, parts))

    name, shapes = saved["name"], {path: tuple(shape) for path, shape in saved["arrays"]}
    if given is None and saved["nesting"] is None:
        structure = jax.tree.structure(OrderedDict.fromkeys(shapes, 0))
        return ParameterTree(name, structure, (None,) * len(shapes), shapes, is_stand_in=True)
    tree = ParameterTree.of("start", name, nested(saved["nesting"]) if given is None else given, ())
    if list(tree.shapes.items()) != list(shapes.items()):
        raise ValueError(f"start[{name!r}]: the saved fit's has the arrays {shapes}")
    return tree


def _family(saved: Tree, given: Any) -> Distribution:
    reads = tuple(saved.get("reads", ()))
    if given is not None:
        if not isinstance(given, Family) or saved["is_builtin"]:
            raise ValueError(f"family: it is only for a gj.Family; the fit's is {saved['name']}")
        if list(given.shapes) != saved["shapes"]:
            raise ValueError(f"family: the saved fit's has the shapes {saved['shapes']}")
        return given.frozen(reads)
    if not saved["is_builtin"]:
        absent: Any = Absent("family")
        auxiliary = tuple(map(Auxiliary, saved["shapes"]))
        return Custom(
            saved["name"], False, absent, auxiliary, (1.0,) * len(auxiliary), absent, reads=reads
        )
    if reads:
        return {family.name: family for family in CENSORED_FAMILIES.values()}[saved["name"]]
    family: Any = FAMILIES[saved["name"]]
    return replace(family, n_classes=saved["n_classes"]) if family.is_categorical else family


def _prior(has_prior: bool, given: Any, parameters: Parameters) -> Any:
    if given is None:
        return Absent("prior") if has_prior else None
    if not has_prior:
        raise ValueError("prior: the saved fit has none")
    return read_prior(given, parameters)


def _link(saved: Tree, given: Any) -> Link:
    if given is not None:
        return given.frozen() if isinstance(given, Link) else choose("link", given, LINKS)
    if saved["is_builtin"]:
        return LINKS[saved["name"]]
    return Link(Absent("link"), Absent("link"), saved["name"])


def _design(saved: Tree, family: Distribution) -> Design:
    terms, formula = saved["terms"], saved["formula"]
    return replace(
        Design.of(saved["shared"], has_intercept=saved["has_intercept"], blank=saved["blank"]),
        columns=_layout(saved["columns"]),
        own=saved["own"],
        order=saved["order"],
        n_predictors=family.n_predictors,
        terms=None if terms is None else {name: np.array(at, int) for name, at in terms},
        encode=None if formula is None else Encoding.from_state(formula),
    )


def _curve(
    saved: Tree,
    model: Model | None,
    start: Mapping[str, Any],
    family: Distribution,
    batch: tuple[int, ...],
    observations: Observations,
) -> Curve:
    layout = _layout(saved["parameters"], start)
    levels, keys = _tuples(saved["levels"]), _tuples(saved["keys"])
    inputs, absent = tuple(saved["inputs"]), Absent("model")
    if model is None and saved["ready_made"] in models.__all__:
        model = getattr(models, saved["ready_made"])
    rules = {
        name: _tuples(saved[name]) for name in ("name", "by", "varying", "positive", "exchangeable")
    }
    if model is None:
        reading = Reading(keys, True, False, levels)
        function: Any = absent
        return Curve(
            Model(absent, **rules),
            function,
            layout,
            reading,
            inputs,
            family.n_predictors,
            saved["blank"],
        )
    if (names := [parameter.name for parameter in model.parameters]) != list(layout.groups):
        raise ValueError(f"model: it takes {names}, but the saved fit has {list(layout.groups)}")
    for name in (tree.name for tree in layout.trees if tree.is_stand_in):
        raise ValueError(
            f"start: a file cannot hold the form of {name!r}; hand back one like it with "
            f"gj.load(path, model=..., start={{{name!r}: ...}})"
        )
    # An unchanged ready-made model must stay itself, to be fitted in its own way.
    if any(_tuples(np.array(getattr(model, k), object).tolist()) != v for k, v in rules.items()):
        model = replace(model, **rules)

    x: Any = {}
    for key, values in zip(keys, inputs, strict=True):
        if levels and key == model.by:  # every level, which members picked from a batch may lack
            values = np.arange(values[0].size).reshape(values[:1].shape) % len(levels)
        own = np.moveaxis(values, 0, -1)
        x[key] = values[0] if len(values) == 1 else Each(own.reshape(*own.shape[:-1], *batch))
    shapes = {name: layout.tree(name) or index.shape for name, index in layout.groups.items()}
    curve = read_curve(model, x.get(None, x), shapes, family.n_predictors, batch, observations.used)
    reading = curve.reading._replace(levels=levels)
    return replace(curve, layout=layout, reading=reading, inputs=inputs, blank=saved["blank"])


def _penalty(saved: Tree | None, size: int) -> Penalty | None:
    if saved is None:
        return None
    paths = {path.pop("name"): Path(**path) for path in saved["paths"]}
    has_matrix = saved["matrix"] is not None
    matrix = saved["matrix"] if has_matrix else identity(size)
    return Penalty(saved["l1"], saved["l2"], matrix, has_matrix, paths, saved["is_symmetric"])


def _cov_kind(saved: Tree, problem: Problem) -> CovKind:
    if saved["kind"] == "hac":
        return read_cov(HAC(saved["lags"]), problem)
    return read_cov(
        Cluster(saved["groups"]) if saved["kind"] == "cluster" else saved["kind"], problem
    )


def require_same(fit: Fit, saved: Tree, argument: str) -> None:
    found = probe(fit, saved["members"], saved["rows"])
    for name, words in [("mean", "fitted means"), ("loss", "likelihood"), ("log_prior", "prior")]:
        if name not in found:
            continue
        size = np.abs(np.nan_to_num(saved[name], posinf=0, neginf=0))
        floor = _SAME_FLOOR * (size.max(initial=0) if name == "mean" else 1.0)
        if not np.allclose(found[name], saved[name], rtol=_SAME, atol=floor, equal_nan=True):
            raise ValueError(
                f"{argument}: it is not what was fitted, since it does not give the saved {words}"
            )
