"""The time-rescaling test of a model of a spike train (Brown et al. 2002).

It has Haslinger, Pipa and Brown's (2010) correction for discrete time.
"""

from dataclasses import dataclass

import numpy as np

from .._types import NDArray
from ..fitting import Solution
from ..problem.problem import Problem
from . import measures
from .arguments import Seed, read_level, read_seed
from .base import BaseFit, require_fit
from .record import Record
from .replicates import Stream, generator
from .simulation import fitted_distribution

_ALL_BUT_CERTAIN = 1 - 1e-12  # a certain spike would have an infinite intensity


@dataclass(frozen=True, eq=False, repr=False)
class Rescaling(Record):
    """The Kolmogorov-Smirnov test of the rescaled intervals between spikes, `(*batch,)`.

    Attributes:
        statistic: The largest distance from the uniform distribution function.
        pvalue: It takes the model as known, and so is conservative on the data that were fitted.
        n: The number of intervals.
        uniforms: 1 - exp(-interval), sorted: `(*batch, most n)`, NaN beyond a member's `n`.
    """

    statistic: NDArray
    pvalue: NDArray
    n: NDArray
    uniforms: NDArray

    def band(self, level: float = 0.95) -> NDArray:
        """The half-width of the band about the diagonal of a KS plot."""
        from scipy.stats import kstwo

        return np.asarray(kstwo.ppf(read_level(level), self.n))[()]


def _intervals(problem: Problem, solution: Solution, jitter: NDArray) -> NDArray:
    """(members, most spikes): the integrated intensity between spikes, then NaN."""
    fitted, is_known = fitted_distribution(problem, solution, np.ones(problem.n_members))
    counts, mean = np.where(is_known, problem.sample.y, 0).astype(int), fitted.mean * is_known
    # With at most one spike a bin, the mean is the chance of a spike, whichever the family.
    is_binary = counts.max(1) <= 1
    chance = np.minimum(mean, _ALL_BUT_CERTAIN)
    intensity = np.where(is_binary[:, None], -np.log1p(-chance), mean)
    total = np.cumsum(intensity, axis=1)

    member, row = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), problem.n_rows)
    n = counts.sum(1)
    rank = np.arange(len(member)) - (np.cumsum(n) - n)[member]
    place = jitter[member, rank]
    place = place[np.lexsort((place, row, member))]
    within = np.where(
        is_binary[member], -np.log1p(-place * chance[member, row]), place * mean[member, row]
    )
    time = total[member, row] - intensity[member, row] + within
    # The rest of a bin that cannot hold another spike is no part of the next interval.
    start = np.roll(np.where(is_binary[member], total[member, row], time), 1)
    intervals = np.full(jitter.shape, np.nan)
    intervals[member, rank] = time - np.where(rank > 0, start, 0.0)
    return intervals


def time_rescaling(fit: BaseFit, *, seed: Seed = 0) -> Rescaling:
    """Test a Poisson or Bernoulli model of binned spikes, whose rows are in order of time.

    Under the true intensity, the intensity integrated between spikes is exponential. Each spike
    is placed at random within its bin, which makes that exact however wide the bins are. Trials
    are joined end to end, and absent rows are skipped.
    """
    from scipy.stats import kstwo

    require_fit("fit", fit)
    problem, observations = fit.problem, fit.problem.observations
    if problem.family.name not in ("poisson", "binomial"):
        raise ValueError(f"fit: expected a poisson or binomial model, not {problem.family.name}")
    for name in ("weights", "freq", "trials"):
        values = getattr(observations, name)
        if values is not None and ((values != 1) & observations.used).any():
            raise ValueError(f"fit: time rescaling needs single bins of one train, without {name}")
    counts = np.where(observations.used, observations.y, 0)
    if counts.dtype.kind == "f" and (counts % 1).any():
        raise ValueError("fit: time rescaling needs y to be whole counts of spikes")
    shape = (problem.n_members, max(int(counts.sum(1).max()), 1))
    # Each member reads the same numbers, so that its result does not depend on the others.
    jitter = np.broadcast_to(generator(read_seed(seed), Stream.JITTER).random(shape[1]), shape)
    intervals = measures.over_members(_intervals, problem, fit.solution, jitter)
    uniforms = np.sort(-np.expm1(-intervals), axis=1)
    n = (~np.isnan(uniforms)).sum(1)
    size = np.maximum(n, 1)
    middle = (np.arange(shape[1]) + 0.5) / size[:, None]
    statistic = np.fmax.reduce(np.abs(uniforms - middle), axis=1) + 0.5 / size
    arrays = (statistic, kstwo.sf(statistic, size), n, uniforms)
    return Rescaling(fit.batch, fit.labels, *map(fit.shaped, arrays))
