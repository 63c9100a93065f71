"""Each member's rows in random orders."""

import numpy as np

from .._types import NDArray
from ..problem.problem import Problem
from .replicates import Job

# These belong to a response, wherever it goes.
WITH_Y = ("weights", "trials", "offset", "exposure", "family_data")
_ALIKE = 1e-6  # relative; equal durations differ by this much once they have been float32


def are_exchangeable(problem: Problem) -> NDArray:
    """(members,): whose rows all have the same weight, trials, offset, exposure and family data."""
    observations, are_alike = problem.observations, np.ones(problem.n_members, bool)
    arrays = [getattr(observations, name) for name in WITH_Y if name != "family_data"]
    row_data = () if problem.family.is_censored else observations.row_data  # that is an outcome
    for values in [*arrays, *row_data]:
        if values is not None:
            values = np.where(observations.used, values, np.nan)
            low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
            are_alike &= np.isclose(low, high, rtol=_ALIKE, atol=0)
    return are_alike


def permutations(part: Problem, job: Job, seed: int) -> NDArray:
    """(members or 1, replicates, rows): each member's rows in use, in one random order."""
    rows, used = np.arange(part.n_rows), part.observations.used
    order = job.draw(lambda rng, count: rng.permuted(np.tile(rows, (count, 1)), axis=1), seed)
    if used.all():
        return order[None]
    sources = np.take_along_axis(order[None], np.argsort(~used[:, order], kind="stable"), 2)
    places = np.argsort(np.argsort(~used, kind="stable"))
    return np.where(used[:, None], np.take_along_axis(sources, places[:, None], 2), rows)


def moved(part: Problem, sources: NDArray) -> dict[str, NDArray]:
    """The responses, with all that travels with them, from their `sources`.

    Each is (members x replicates, rows). What is the same in every row is left out.
    """

    def taken(array: NDArray) -> NDArray:
        if array.ndim > 2:
            return np.stack([taken(entry) for entry in np.moveaxis(array, 2, 0)], axis=2)
        array = np.broadcast_to(array, (part.n_members, part.n_rows))
        if len(sources) == 1:
            return array[:, sources[0]].reshape(-1, part.n_rows)
        return np.take_along_axis(array[:, None], sources, 2).reshape(-1, part.n_rows)

    arrays = {name: getattr(part.observations, name) for name in WITH_Y}
    varied = {
        k: v for k, v in arrays.items() if v is not None and (len(v) > 1 or np.ptp(v * 1) != 0)
    }
    return {name: taken(array) for name, array in {"y": part.observations.y, **varied}.items()}
