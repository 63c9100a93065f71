"""New responses from fitted distributions."""

from dataclasses import replace

import numpy as np

from .._types import NDArray
from ..families import Distribution, Fitted
from ..fitting import Solution, Status
from ..problem.problem import Problem
from . import measures
from .arguments import Seed, read_seed
from .base import BaseFit
from .replicates import Job, Stream, expanded, generator

_WHOLE = 1e-9  # a count that was divided and multiplied again is this near a whole number
_LEAST_DISPERSION = 1e-6  # a smaller one would ask for more events than can be drawn


def require_distribution(argument: str, family: Distribution) -> None:
    if not family.has_likelihood:
        raise ValueError(
            f"{argument}: {family.name} gives a variance but no distribution (a fit is quasi too "
            "where y holds rates or proportions). The bootstrap kinds "
            "'cases', 'residual', 'block' and 'cluster' need none; or fit a family that has one, "
            "such as negative_binomial"
        )


def single_draws(problem: Problem) -> Problem:
    """With a row for each independent draw, in a family whose rows cannot be averaged.

    A weight multiplies the log-likelihood there, so it stands for so many draws, as `freq` does.
    """
    observations = problem.observations
    if observations.weights is not None and not problem.family.pools_rows:
        freq = problem.sample.count * problem.sample.weight
        if np.allclose(freq, freq.round(), rtol=_WHOLE):
            observations = replace(observations, weights=None, freq=freq.round())
        elif not problem.family.has_saturated_model:
            raise ValueError(
                f"weights: in the {problem.family.name} family they count draws, as freq does, so "
                "simulating needs whole numbers; use cov='sandwich' and the 'cases' bootstrap"
            )
    return expanded(replace(problem, observations=observations))[0]


def fitted_distribution(
    problem: Problem, solution: Solution, dispersion: NDArray, eta: NDArray | None = None
) -> tuple[Fitted, NDArray]:
    """The distribution of one occurrence of each row, and where that is known.

    Elsewhere it holds harmless values.
    """
    family, observations = problem.family, problem.observations
    eta = measures.eta_of(problem, solution) if eta is None else eta
    mean = measures.predicted(problem, solution.theta, eta)
    has_fit = (solution.status < Status.FAILED) & np.isfinite(dispersion)
    is_known = observations.used & has_fit[:, None]
    mean = np.where(is_known[..., None] if family.is_categorical else is_known, mean, 0.5)
    auxiliary = np.where(has_fit[:, None], solution.theta[:, : problem.n_auxiliary], 1.0)
    dispersion = np.where(has_fit, np.maximum(dispersion, measures.TINY), 1.0)[:, None]
    weight = np.broadcast_to(problem.sample.weight, is_known.shape)
    if family.is_discrete and (dispersion != 1).any():
        # Fewer, larger events have the variance that a dispersion gives.
        weight = weight / np.maximum(dispersion, _LEAST_DISPERSION)
        weight = np.maximum(weight.round(), 1) if family.takes_trials else weight
    mean = np.clip(mean, *family.mean_range)
    row_data = tuple(_from_known_rows(values, is_known) for values in observations.row_data)
    return Fitted(mean, weight, dispersion, auxiliary.T[:, :, None], row_data), is_known


def _from_known_rows(values: NDArray, is_known: NDArray) -> NDArray:
    """A user's sampler may refuse what an absent row holds, so it gets a known row's value."""
    values = np.broadcast_to(values, is_known.shape)
    return np.where(is_known, values, values.flat[is_known.argmax()])


def as_responses(problem: Problem, means: NDArray, is_known: NDArray) -> NDArray:
    """(..., members, rows) in the form of `y`: binomial proportions as counts, NaN if unknown."""
    if (trials := problem.sample.trials) is not None:
        counts = means * trials
        means = np.where(np.abs(counts - counts.round()) < _WHOLE, counts.round(), counts)
    return means if is_known.all() else np.where(is_known, means, np.nan)


def draw_replicates(
    problem: Problem, fitted: Fitted, is_known: NDArray, job: Job, seed: int
) -> NDArray:
    """(members x replicates, rows). A row with `freq` gets the mean of that many draws.

    Each member has its own generators, since a draw uses up random numbers according to its mean.
    """
    weight = fitted.weight * np.where(is_known, problem.sample.count, 1.0)

    draws = np.empty((len(job.members), job.n, problem.n_rows))
    for i, member in enumerate(job.members):
        shapes, row_data = fitted.auxiliary[:, i], tuple(values[i] for values in fitted.row_data)
        own = Fitted(fitted.mean[i], weight[i], fitted.dispersion[i], shapes, row_data)
        for k, (rng, count) in enumerate(job.blocks(seed, member)):
            draws[i, k * job.block :][:count] = problem.family.draw(
                rng, own, (count, problem.n_rows)
            )
    y = as_responses(problem, draws.swapaxes(0, 1), is_known)
    return y.swapaxes(0, 1).reshape(-1, problem.n_rows)


def simulate(fit: BaseFit, seed: Seed = None) -> NDArray:
    """New responses from the fitted model, in the shape of `y`; NaN where a row is absent.

    Binomial responses are counts out of `trials`. Classes are their own values, but those that are
    text are their places in `fit.classes`.
    """
    problem = fit.problem.take(slice(None))
    require_distribution("family", problem.family)
    rng = generator(read_seed(seed), Stream.SIMULATION)
    with np.errstate(all="ignore"):
        fitted, is_known = fitted_distribution(problem, fit.solution, fit.dispersion.reshape(-1))
        draws = problem.family.draw(rng, fitted, is_known.shape)
        classes = fit.named_classes
        if classes and not any(isinstance(c, str) for c in classes) and not (draws % 1).any():
            draws = np.array(classes, float)[draws.astype(int)]
        return fit.by_row(as_responses(problem, draws, is_known))
