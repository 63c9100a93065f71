"""The arguments that `fit` and `glm` share: aligned by their labels, and read as observations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, TypedDict

from ._types import NDArray
from .families import CENSORED_FAMILIES, FAMILIES, Categorical, Distribution, Family
from .inference.sandwich import Cluster
from .inputs.alignment import Axes
from .inputs.classes import with_classes
from .inputs.epochs import in_bins
from .inputs.responses import family_for, read_responses, require_observations_first
from .penalties import ElasticNet, Quadratic
from .problem.arrays import choose, unknown_name
from .problem.observations import Observations, check_observations, read_observations

PER_ROW = ("where", "weights", "freq", "trials", "offset", "exposure", "censored")


class Options(TypedDict, total=False):
    """The keywords that `fit` and `glm` share.

    Attributes:
        where: Which observations to use. `x` may be NaN where it is false.
        weights: Divides the variance, as in R.
        freq: How many times each row occurred.
        trials: In the binomial families, what `y` counts successes out of.
        offset: Adds to the predictor.
        exposure: Multiplies the mean, so that the model is a rate.
        censored: -1 where the true value is at most `y`, 1 where at least, 0 where it is exact.
        family_data: By name, values for each row that a `Family`'s functions take as keywords.
        start: Starting values by name, whole or in part. In `fit`, each may be a pytree.
        bounds: `(low, high)` by name, with `None` for open.
        fixed: Values by name of parameters that are not estimated.
        penalty: `Ridge`, `Lasso`, `ElasticNet`, `Quadratic`, a dict of them by name, or `"firth"`.
        prior: A JAX function of one member's dict of parameters that gives their log density.
        cov: `"expected"`, `"observed"`, `"sandwich"`, `Cluster(groups)` or `HAC(lags)`.
        max_steps: The most steps from any one start.
        optimizer: An optax optimiser to use in place of Newton steps.
        progress: Whether to show a bar; by default, once the work has lasted two seconds.
        devices: JAX devices to spread the batch over.
        executor: A Dask client or `concurrent.futures` executor to run the chunks.
        checkpoint: A folder from which an interrupted job resumes.
    """

    where: Any
    weights: Any
    freq: Any
    trials: Any
    offset: Any
    exposure: Any
    censored: Any
    family_data: Mapping[str, Any] | None
    start: Any
    bounds: Any
    fixed: Any
    penalty: Any
    prior: Callable[..., Any] | None
    cov: Any
    max_steps: int | None
    optimizer: Any
    progress: bool | None
    devices: Any
    executor: Any
    checkpoint: str | PathLike[str] | None


class Response(NamedTuple):
    family: Distribution
    observations: Observations
    batch: tuple[int, ...]
    labels: tuple[Any, ...] | None
    is_quasi: NDArray | None
    classes: tuple[Any, ...] | None
    axes: Axes


def _read_family(family: str | Family, options: Options) -> tuple[Distribution, dict[str, Any]]:
    """The family, and what it reads of each row, by argument."""
    censored, given = options.get("censored"), options.get("family_data")
    if given is not None and not isinstance(family, Family):
        raise ValueError(f"family_data: only a gj.Family reads it, not the family {family!r}")
    if censored is not None:
        if isinstance(family, Family) or family not in CENSORED_FAMILIES:
            raise ValueError(
                "censored: only the gaussian and student_t families take it; a gj.Family can read "
                "it from family_data"
            )
        return CENSORED_FAMILIES[family], {"censored": censored}
    if not isinstance(family, Family):
        return choose("family", family, FAMILIES), {}
    given = {} if given is None else given
    if not isinstance(given, Mapping) or any(value is None for value in given.values()):
        raise ValueError("family_data: expected a dict of values for each row, by name")
    return family.frozen(tuple(given)), {f"family_data[{k!r}]": v for k, v in given.items()}


def read_response(
    inputs: Mapping[str, Any], y: Any, family: str | Family, options: Options
) -> tuple[Response, Any]:
    """The responses with all that belongs to their rows, and the first of the `inputs`, aligned."""
    for keyword in options.keys() - Options.__annotations__.keys():
        raise unknown_name("keywords", keyword, Options.__annotations__)
    distribution, row_data = _read_family(family, options)
    axes = Axes.of(y)
    x, *_ = [axes.inputs(name, value) for name, value in inputs.items()]
    if isinstance(cov := options.get("cov"), Cluster):
        axes.by_row("cov", cov.groups)
    axes.by_row("y", y)
    per_row = {name: axes.by_row(name, options.get(name)) for name in PER_ROW if name != "censored"}
    row_data = {name: axes.by_row(name, value) for name, value in row_data.items()}
    if axes.labelled:
        y, per_row = in_bins(axes.labelled, y, per_row, distribution)
    y, labels, levels = read_responses(y, distribution)
    require_observations_first(inputs, y)
    observations, classes = with_classes(
        read_observations(y, distribution, row_data, **per_row), distribution, levels
    )
    if isinstance(distribution, Categorical):
        distribution = replace(distribution, n_classes=len(classes or ()))
    check_observations(observations, distribution)
    distribution, is_quasi = family_for(observations, distribution)
    names = None if labels is None else tuple(labels)
    return Response(
        distribution, observations, y.shape[1:], names, is_quasi, classes, axes.kept()
    ), x


def aligned_values(options: Options, axes: Axes, entries: Mapping[str, Any]) -> Options:
    """With the values for members, and for the `entries` of array parameters, in their order."""

    def aligned(penalty: Any) -> Any:
        if isinstance(penalty, Mapping):
            return {name: aligned(part) for name, part in penalty.items()}
        if not isinstance(penalty, ElasticNet | Quadratic):
            return penalty
        axes.kept().by_row("penalty: folds", penalty.folds)
        strength = axes.by_member("penalty", penalty.strength)
        if isinstance(penalty, Quadratic):
            return replace(penalty, strength=strength)
        return ElasticNet(strength, penalty.l1_ratio, penalty.folds)

    given: Any = dict(options)
    for name in given.keys() & {"start", "bounds", "fixed"}:
        given[name] = axes.by_member(name, given[name], entries)
    return given | {"penalty": aligned(given.get("penalty"))}
