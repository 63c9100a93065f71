"""The classes of a response: one set for the whole batch, numbered from 0."""

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from .._types import NDArray
from ..families import Distribution
from ..problem.labels import plain
from ..problem.observations import Observations
from ..problem.tables import is_categorical, is_missing, is_ordered, levels_of

_MOST_CLASSES = 100  # a response with more is a measurement, given to the wrong family
_ORDER = "pass numbers, or pandas.Categorical(y, categories=[lowest, ..., highest], ordered=True)"


def holds_classes(column: object) -> bool:
    """Whether it has categories or text."""
    if is_categorical(column):
        return True
    try:
        values = np.asarray(column)
    except ValueError:  # it is ragged, which reading it as numbers will say
        return False
    is_object = values.dtype == object
    return any(isinstance(v, str) for v in values.flat) if is_object else values.dtype.kind in "UT"


def class_numbers(columns: list[Any], needs_order: bool) -> tuple[list[NDArray], list[Any]]:
    """Each column's values as places among the levels of all of them; and those levels."""
    try:
        own = [levels_of(column) for column in columns]
        levels = sorted({level for some in own for level in some})
    except TypeError:
        raise ValueError("y: it mixes text and numbers; write all classes in one way") from None
    stated = [some for column, some in zip(columns, own, strict=True) if _has_order(column, some)]
    merged = _merged(stated, levels) if stated else None
    if needs_order and merged is None:
        cause = (
            "its columns give no one order" if stated else "text has no order but the alphabet's"
        )
        raise ValueError(f"y: an ordinal response needs an order of its classes; {cause}: {_ORDER}")
    places = {level: place for place, level in enumerate(merged or levels)}

    def numbered(column: object) -> NDArray:
        values = np.asarray(column, object)
        numbers = [np.nan if is_missing(v) else places[v] for v in values.flat]
        return np.array(numbers, float).reshape(values.shape)

    return list(map(numbered, columns)), list(places)


def _has_order(column: object, levels: list[Any]) -> bool:
    """Numbers have one. So have categories, unless they are only text that was sorted."""
    is_text = any(isinstance(level, str) for level in levels)
    return is_ordered(column) or levels != sorted(levels) or not is_text


def _merged(orders: list[list[Any]], levels: list[Any]) -> list[Any] | None:
    """The one order of `levels` that agrees with each of the `orders`, if there is just one."""
    if all(order == sorted(order) for order in orders) and not isinstance(levels[0], str):
        return levels
    steps = {pair for order in orders for pair in pairwise(order)}
    graph = {level: [low for low, high in steps if high == level] for level in levels}
    try:
        merged = list(TopologicalSorter(graph).static_order())
    except CycleError:
        return None
    return merged if steps.issuperset(pairwise(merged)) else None


def with_classes(
    observations: Observations, family: Distribution, levels: list[Any] | None
) -> tuple[Observations, tuple[Any, ...] | None]:
    """With the values that occur in the rows in use numbered from 0; and those values.

    A binomial response has classes only if it is text, or two numbers that are no proportions.
    """
    y, used = observations.y, observations.used
    if not family.is_categorical:
        if not family.takes_trials or (levels is not None and observations.trials is not None):
            return _with_levels_as_numbers(observations, levels), None
        if levels is None and (observations.trials is not None or not ((y < 0) | (y > 1)).any()):
            return observations, None
    found = np.unique(y[np.broadcast_to(used, y.shape)])
    if family.takes_trials and levels is None:
        if len(found) != 2 or (found != found.round()).any() or found.tolist() == [0, 1]:
            return observations, None
    elif not len(found) or (family.takes_trials and len(levels or ()) == 2):
        found = np.arange(2)
    if not np.isfinite(found).all():
        raise ValueError("y: a class cannot be infinite")
    if levels is None:
        classes = [int(v) if v == int(v) and y.dtype != bool else v for v in found.tolist()]
    else:
        classes = [plain(levels[int(place)]) for place in found[: len(levels)]]
    _require_classes(classes, family, np.broadcast_to(used, y.shape).sum())
    numbers = np.searchsorted(found, y).clip(max=len(found) - 1)
    is_class = found[numbers] == y
    y = numbers.astype(np.uint8) if is_class.all() else np.where(is_class, numbers, np.nan)
    return replace(observations, y=y), tuple(classes)


def _with_levels_as_numbers(observations: Observations, levels: list[Any] | None) -> Observations:
    """Categories that are counts of successes."""
    if levels is None:
        return observations
    if any(isinstance(level, str) for level in levels):
        raise ValueError("y: with trials it counts successes, so it cannot be text")
    places = np.nan_to_num(observations.y, nan=-1).astype(int)
    return replace(observations, y=np.array([*levels, np.nan], float)[places])


def _require_classes(classes: list[Any], family: Distribution, n_observations: int) -> None:
    shown = f"{len(classes)}: {classes[:10]}"
    if len(classes) < 2 or (family.takes_trials and len(classes) > 2):
        most = "" if family.takes_trials else " or more"
        raise ValueError(f"y: the {family.name} family needs two classes{most}, but it has {shown}")
    has_fractions = any(isinstance(value, float) for value in classes)
    if len(classes) > _MOST_CLASSES or (has_fractions and 2 * len(classes) > n_observations):
        raise ValueError(
            f"y: the {family.name} family needs a few classes that recur, but it has {shown}"
        )
