"""Checks of the arguments that several kinds of inference take."""

from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from ..problem.arrays import unknown_name
from ..problem.problem import Problem
from ..runtime.schedule import Schedule

type Seed = int | np.random.Generator | None


class Scheduling(TypedDict, total=False):
    """Where refits run, as in `fit`. Only `progress` and `devices` default to the fit's own."""

    progress: bool | None
    devices: Any
    executor: Any
    checkpoint: Any


def read_schedule(schedule: Schedule, overrides: Scheduling, seed: Seed = 0) -> Schedule:
    for keyword in overrides.keys() - Scheduling.__annotations__.keys():
        raise unknown_name("keywords", keyword, Scheduling.__annotations__)
    if seed is None and overrides.get("checkpoint") is not None:
        raise ValueError(
            "seed: a job can resume from a checkpoint only with the same seed; give one"
        )
    return schedule.next_call(**overrides)


def read_count(argument: str, value: Any, least: int = 1) -> int:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or value < least:
        raise ValueError(f"{argument}: expected a whole number of at least {least}, got {value!r}")
    return int(value)


def read_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level: expected a number between 0 and 1, such as 0.95, got {level!r}")
    return float(level)


def read_seed(seed: Seed) -> int:
    """A whole number as it is; a new one from `None` or a NumPy generator."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**63))
    return read_count("seed", seed, 0)


def require_same_data(argument: str, first: Problem, second: Problem) -> None:
    """Likelihoods compare only on the same responses, in the same rows, with the same weights."""
    one, other = first.observations, second.observations

    def agree(name: str) -> bool:
        a, b = (1 if (v := getattr(o, name)) is None else v for o in (one, other))
        return bool(((a == b) | ~one.used).all())

    if one.y.shape != other.y.shape:
        difference = "shapes of y"
    elif (one.used != other.used).any():
        difference = "rows in use (where, missing values)"
    elif ((first.censoring != second.censoring) & one.used).any():
        difference = "censored rows"
    else:
        difference = next((n for n in ("y", "trials", "weights", "freq") if not agree(n)), "")
    if difference:
        raise ValueError(f"{argument}: the fits are of different data: their {difference} differ")
