"""Tables and frames of bootstraps, profiles, tests and comparisons."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .document import Note, Summary, Table, count, label, number, p_value
from .frames import stacked, tidy
from .members import QUANTILES, by_member, member_name, spread

_MOST_ROWS = 24  # beyond this, a table gives the spread over members in place of each


class Content(NamedTuple):
    """Columns of shape `(*batch, *axes)`, with a heading."""

    heading: str
    columns: Mapping[str, Any]
    axes: Mapping[str, Any] = {}
    warning: str = ""


def _fields(result: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}


def _failures(failed: Any, what: str) -> str:
    if not np.any(np.asarray(failed) > 0):
        return ""
    members = f" for {np.count_nonzero(failed > 0):,} of the members" if np.ndim(failed) else ""
    return f"Some {what} failed{members}: up to {np.nanmax(failed):.1%}."


def _limits(interval: Any) -> dict[str, Any]:
    return {"lower": interval[..., 0], "upper": interval[..., 1]}


def _bootstrap(boot: Any, level: float = 0.95, method: str = "percentile") -> Content:
    columns = {"estimate": boot.fit.coef, "se": boot.stderr}
    columns |= _limits(stacked(boot.fit, boot.confint(level, method), 1))
    shares = [f"{np.mean(s):.1%} {status}" for status, s in boot.shares.items() if np.any(s)]
    heading = (
        f"Bootstrap, {boot.kind}: {boot.n:,} replicates, {100 * level:g}% {method} intervals\n"
        f"Replicates: {', '.join(shares)}"
    )
    columns["failed"] = boot.failed
    return Content(
        heading, columns, {"parameter": boot.names}, _failures(boot.failed, "replicates")
    )


def _derived(derived: Any, level: float = 0.95) -> Content:
    shape = np.shape(derived.value)[len(derived.batch) :]
    axes = {f"entry_{i}" if shape[1:] else "entry": range(size) for i, size in enumerate(shape)}
    method = "delta method" if derived.replicates is None else "bootstrap"
    columns = _fields(derived, "value", "se") | _limits(derived.confint(level))
    return Content(f"Derived by the {method}, with {100 * level:g}% intervals", columns, axes)


def _profile(profile: Any) -> Content:
    columns = {
        name: np.stack([by_name[entry] for entry in profile.names], axis=-2)
        for name, by_name in [("value", profile.values), ("statistic", profile.statistic)]
    }
    axes = {"parameter": profile.names, "point": range(columns["value"].shape[-1])}
    return Content("Profile likelihood", columns, axes)


def _test(test: Any) -> Content:
    replicates = "" if test.null is None else f", {test.null.shape[-1]:,} null replicates"
    if 0 < np.sum(test.simulated) < np.size(test.simulated):
        replicates += f" for {np.sum(test.simulated):,} members; the rest are asymptotic"
    columns = _fields(test, "statistic", "df", "pvalue", "simulated")
    return Content(
        f"Test: {test.method}{replicates}", columns, {}, _failures(test.failed, "refits")
    )


def _anova(anova: Any) -> Content:
    columns = _fields(anova, "df", "deviance", "df_resid", "resid_deviance", "statistic", "pvalue")
    heading = f"Analysis of deviance: {anova.kind} {anova.method} tests"
    if not anova.batch:
        heading += f"\nNull deviance {number(anova.null_deviance, 5)} on {count(anova.null_df)} df"
    return Content(heading, columns, {"term": anova.terms})


def _comparison(comparison: Any) -> Content:
    names = comparison.names
    columns = {
        key.removesuffix("s") if key == "weights" else key: np.stack(
            [by_model[n] for n in names], axis=-1
        )
        for key, by_model in _fields(
            comparison, "n_params", "loglik", "aic", "bic", "weights"
        ).items()
    }
    columns["best"] = np.asarray(comparison.best)[..., None] == np.array(names)
    wins = by_member(comparison, columns["best"]).sum(0)
    winners = [
        f"{label(name)} ({n:,})" if comparison.batch else label(name)
        for name, n in zip(names, wins, strict=True)
        if n
    ]
    return Content(f"Lowest AIC: {', '.join(winners) or 'none'}", columns, {"model": names})


def _validation(held_out: Any) -> Content:
    heading = f"Cross-validation over {held_out.fold_deviance.shape[-1]} folds"
    return Content(heading, _fields(held_out, "deviance", "null_deviance", "r2"))


def _rescaling(test: Any) -> Content:
    return Content("Time-rescaling KS test", _fields(test, "n", "statistic", "pvalue"))


_CONTENTS: dict[str, Callable[..., Content]] = {
    "Bootstrap": _bootstrap,
    "Derived": _derived,
    "Profile": _profile,
    "Test": _test,
    "Anova": _anova,
    "Comparison": _comparison,
    "CrossValidation": _validation,
    "Rescaling": _rescaling,
}


def frame(result: Any, *, replicates: bool = False, **options: Any) -> Any:
    """`replicates=True` gives a bootstrap's refits themselves."""
    if replicates:
        columns = {"estimate": result.coef, "status": result.status}
        return tidy(result, columns, replicate=range(result.n), parameter=result.names)
    content = _CONTENTS[type(result).__name__](result, **options)
    return tidy(result, content.columns, **content.axes)


def text(result: Any) -> Summary:
    content = _CONTENTS[type(result).__name__](result)
    blocks: list[Note | Table] = [Note(content.heading)]
    if content.warning:
        blocks.append(Note(content.warning, is_warning=True))
    if "point" in content.axes:
        names = ", ".join(map(label, result.names))
        return Summary.of([Note(f"{content.heading} of {names}: see plot() and to_frame().")])
    return Summary.of([*blocks, *_tables(result, content)])


def _cell(column: str, value: Any) -> str:
    if column == "pvalue":
        return p_value(value)
    if column in ("df", "df_resid", "n", "n_params"):
        return "NA" if np.isnan(value) else count(value)
    return number(value, 5)


def _tables(result: Any, content: Content) -> Iterator[Note | Table]:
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


def plot(result: Any, *args: Any, **options: Any) -> Any:
    from .plots import results

    kind = type(result).__name__
    if kind == "Anova":
        rows = dict(zip(result.terms, np.moveaxis(result.deviance, -1, 0), strict=True))
        return results.plot_rows(result, rows, "Drop in deviance", **options)
    if kind == "Comparison":
        least = np.fmin.reduce(list(result.aic.values()))
        rows = {name: aic - least for name, aic in result.aic.items()}
        return results.plot_rows(result, rows, "AIC above the best", **options)
    if kind == "CrossValidation":
        return results.plot_rows(result, {"": result.r2}, "Held-out deviance explained", **options)
    with np.errstate(all="ignore"):
        return getattr(results, f"plot_{kind.lower()}")(result, *args, **options)
