"""Tables and frames of bootstraps, profiles, tests and comparisons."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from ..basis import Filter
from ..document import Note, Summary, Table, count, label, number, p_value
from ..inference.anova import Anova
from ..inference.bootstrap import Bootstrap
from ..inference.comparison import Comparison
from ..inference.derived import Derived
from ..inference.hypothesis import Test
from ..inference.profile import Profile
from ..inference.record import Batched, Record, as_frame, as_summary
from ..inference.rescaling import Rescaling
from ..inference.validation import CrossValidation
from .frames import stacked, tidy
from .members import QUANTILES, by_member, member_name, spread

_MOST_ROWS = 24  # beyond this, a table gives the spread over members in place of each


class Content(NamedTuple):
    """Columns of shape `(*batch, *axes)`, with a heading."""

    heading: str
    columns: Mapping[str, NDArray]
    axes: Mapping[str, Sequence[Any]] = {}
    warning: str = ""


def _fields(result: Batched, *names: str) -> dict[str, NDArray]:
    return {name: getattr(result, name) for name in names}


def _failures(failed: NDArray, what: str) -> str:
    if not np.any(np.asarray(failed) > 0):
        return ""
    members = f" for {np.count_nonzero(failed > 0):,} of the members" if np.ndim(failed) else ""
    return f"Some {what} failed{members}: up to {np.nanmax(failed):.1%}."


def _limits(interval: NDArray) -> dict[str, NDArray]:
    return {"lower": interval[..., 0], "upper": interval[..., 1]}


@singledispatch
def _content(result: Record, **options: Any) -> Content:
    raise NotImplementedError


@_content.register
def _bootstrap(boot: Bootstrap, level: float = 0.95, method: str = "percentile") -> Content:
    columns = {"estimate": boot.fit.coef, "se": boot.stderr}
    columns |= _limits(stacked(boot.fit, boot.confint(level, method)))
    shares = [f"{np.mean(s):.1%} {status}" for status, s in boot.shares.items() if np.any(s)]
    heading = (
        f"Bootstrap, {boot.kind}: {boot.n:,} replicates, {100 * level:g}% {method} intervals\n"
        f"Replicates: {', '.join(shares)}"
    )
    columns["failed"] = boot.failed
    return Content(
        heading, columns, {"parameter": boot.names}, _failures(boot.failed, "replicates")
    )


@_content.register
def _derived(derived: Derived, level: float = 0.95) -> Content:
    shape = np.shape(derived.value)[len(derived.batch) :]
    axes = {f"entry_{i}" if shape[1:] else "entry": range(size) for i, size in enumerate(shape)}
    method = "delta method" if derived.replicates is None else "bootstrap"
    columns = _fields(derived, "value", "se") | _limits(derived.confint(level))
    return Content(f"Derived by the {method}, with {100 * level:g}% intervals", columns, axes)


@_content.register
def _profile(profile: Profile) -> Content:
    columns = {
        name: np.stack([by_name[entry] for entry in profile.names], axis=-2)
        for name, by_name in [("value", profile.values), ("statistic", profile.statistic)]
    }
    axes = {"parameter": profile.names, "point": range(columns["value"].shape[-1])}
    return Content("Profile likelihood", columns, axes)


@_content.register
def _test(test: Test) -> Content:
    replicates = "" if test.null is None else f", {test.null.shape[-1]:,} null replicates"
    if 0 < np.sum(test.simulated) < np.size(test.simulated):
        replicates += f" for {np.sum(test.simulated):,} members; the rest are asymptotic"
    columns = _fields(test, "statistic", "df", "pvalue", "simulated")
    return Content(
        f"Test: {test.method}{replicates}", columns, {}, _failures(test.failed, "refits")
    )


@_content.register
def _anova(anova: Anova) -> Content:
    columns = _fields(anova, "df", "deviance", "df_resid", "resid_deviance", "statistic", "pvalue")
    heading = f"Analysis of deviance: {anova.kind} {anova.method} tests"
    if not anova.batch:
        heading += f"\nNull deviance {number(anova.null_deviance, 5)} on {count(anova.null_df)} df"
    return Content(heading, columns, {"term": anova.terms})


@_content.register
def _comparison(comparison: Comparison) -> Content:
    names = comparison.names
    criteria = {
        "n_params": comparison.n_params,
        "loglik": comparison.loglik,
        "aic": comparison.aic,
        "bic": comparison.bic,
        "weight": comparison.weights,
    }
    columns = {key: np.stack(list(values.values()), axis=-1) for key, values in criteria.items()}
    columns["best"] = np.asarray(comparison.best)[..., None] == np.array(names)
    wins = by_member(comparison, columns["best"]).sum(0)
    winners = [
        f"{label(name)} ({n:,})" if comparison.batch else label(name)
        for name, n in zip(names, wins, strict=True)
        if n
    ]
    return Content(f"Lowest AIC: {', '.join(winners) or 'none'}", columns, {"model": names})


@_content.register
def _validation(held_out: CrossValidation) -> Content:
    heading = f"Cross-validation over {held_out.fold_deviance.shape[-1]} folds"
    return Content(heading, _fields(held_out, "deviance", "null_deviance", "r2"))


@_content.register
def _rescaling(test: Rescaling) -> Content:
    return Content("Time-rescaling KS test", _fields(test, "n", "statistic", "pvalue"))


@as_frame.register
def _frame(result: Record, **options: Any) -> Any:
    content = _content(result, **options)
    return tidy(result, content.columns, **content.axes)


@as_frame.register
def _bootstrap_frame(boot: Bootstrap, *, replicates: bool = False, **options: Any) -> Any:
    if not replicates:
        return _frame(boot, **options)
    columns = {"estimate": boot.coef, "status": boot.status}
    return tidy(boot, columns, replicate=range(boot.n), parameter=boot.names)


@as_frame.register
def _filter_frame(found: Filter) -> Any:
    arrays = _fields(found, "value", "se", "runaway") | _limits(found.band)
    columns = {name: found.by_member(values) for name, values in arrays.items()}
    return tidy(found, columns, channel=range(columns["value"].shape[-2]), time=found.time)


@as_summary.register
def _summary(result: Record) -> Summary:
    content = _content(result)
    warnings = [Note(content.warning, is_warning=True)] if content.warning else []
    return Summary.of([Note(content.heading), *warnings, *_tables(result, content)])


@as_summary.register
def _profile_summary(profile: Profile) -> Summary:
    names = ", ".join(map(label, profile.names))
    return Summary.of([Note(f"Profile likelihood of {names}: see plot() and to_frame().")])


def _cell(column: str, value: float) -> str:
    if column == "pvalue":
        return p_value(value)
    if column in ("df", "df_resid", "n", "n_params"):
        return "NA" if np.isnan(value) else count(value)
    return number(value, 5)


def _tables(result: Record, content: Content) -> Iterator[Note | Table]:
    places = list(np.ndindex(*map(len, content.axes.values())))
    columns = {
        name: by_member(result, values).reshape(math.prod(result.batch), -1)
        for name, values in content.columns.items()
        if name not in ("failed", "best", "simulated")
    }
    entries = [
        [label(names[i]) for names, i in zip(content.axes.values(), place, strict=True)]
        for place in places
    ]
    n_members = math.prod(result.batch)
    if n_members == 1 or n_members * len(places) <= _MOST_ROWS:
        lead = ["member"] * bool(result.batch) + list(content.axes)
        rows = [
            [member_name(result, m)] * bool(result.batch)
            + [*entry, *(_cell(name, values[m, j]) for name, values in columns.items())]
            for m in range(n_members)
            for j, entry in enumerate(entries)
        ]
        yield Table([*lead, *columns], rows, left=range(len(lead)))
        return
    rows = [
        [*entry, name, *spread(values[:, j])]
        for j, entry in enumerate(entries[:_MOST_ROWS])
        for name, values in columns.items()
        if name in ("estimate", "se", "value", "statistic", "pvalue", "weight", "r2")
    ]
    title = f"Spread over {n_members:,} members (to_frame() lists each):"
    yield Table([*content.axes, "", *QUANTILES], rows, title, range(len(content.axes) + 1))
    if "pvalue" in columns:
        passed = [
            " ".join([*entry, f"{np.sum(p < 0.05):,} of {np.sum(~np.isnan(p)):,}"])
            for entry, p in zip(entries[:_MOST_ROWS], columns["pvalue"].T, strict=False)
        ]
        yield Note(f"Below p = 0.05, before any adjustment such as gj.fdr: {'; '.join(passed)}")
