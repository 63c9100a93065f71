"""One plain description of a batch of fits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._types import NDArray
from ..core.likelihood import Likelihood, Rows
from ..families import Distribution, Sample
from ..links import Link
from ..tracing import Traced
from .arrays import Members, pick, weighted_sum
from .curve import Curve
from .design import Design
from .observations import Observations
from .parameters import Parameters
from .penalty import Penalty
from .pooling import Groups
from .predictor import Predictor

_WORTH_POOLING = 20_000  # observations in a linear batch
_WORTH_BYTES = 2**12  # rows; with fewer, one program serves responses of every type


@dataclass(frozen=True, eq=False)
class Problem:
    """A refit (a bootstrap, a profile, a shuffle) is this with other observations or bounds."""

    predictor: Predictor
    family: Distribution
    link: Link
    observations: Observations
    parameters: Parameters
    penalty: Penalty | None = None
    firth: bool = False
    warm_start: NDArray | None = (
        None  # (members or 1, size): a start to try first, such as an estimate
    )
    search: bool | None = None
    max_steps: int = 500
    optimizer: Any = None
    # (members or 1,), where only estimates are wanted: a regular optimum's last step may gain this
    tolerance: NDArray | None = None
    # (members,): those that hold rates beside others' counts, and so have a dispersion of their own
    is_quasi: NDArray | None = None
    # (members or 1, size): whose information Firth's prior takes, if not that of the free ones
    firth_entries: NDArray | None = None
    prior: Traced | None = None  # the log density of θ

    @property
    def n_members(self) -> int:
        return len(self.observations.y)

    @property
    def n_rows(self) -> int:
        return self.predictor.n_rows

    @property
    def curve(self) -> Curve:
        assert isinstance(self.predictor, Curve)
        return self.predictor

    @property
    def design(self) -> Design:
        assert isinstance(self.predictor, Design)
        return self.predictor

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.family, self.link)

    @property
    def n_auxiliary(self) -> int:
        return len(self.family.auxiliary)

    @property
    def is_penalised(self) -> bool:
        """Whether more than the likelihood is maximised."""
        return self.penalty is not None or self.firth or self.prior is not None

    @property
    def profiles_dispersion(self) -> bool:
        """Then the loss is n log(deviance/n)/2 less the log prior, and no sum over rows."""
        return self.prior is not None and self.family.estimates_dispersion

    @property
    def censoring(self) -> NDArray:
        """(members or 1, rows or 1): the side of y on which the true value lies; 0 if it is y."""
        return self.observations.row_data[0] if self.family.is_censored else np.zeros((1, 1))

    def take(self, members: Members) -> Problem:
        """Those members, which may repeat."""
        return replace(
            self,
            predictor=self.predictor.take(members),
            observations=self.observations.take(members),
            parameters=self.parameters.take(members),
            penalty=None if self.penalty is None else self.penalty.take(members),
            firth_entries=pick(self.firth_entries, members),
            warm_start=pick(self.warm_start, members),
            tolerance=pick(self.tolerance, members),
            is_quasi=pick(self.is_quasi, members),
        )

    def take_rows(self, rows: NDArray) -> Problem:
        observations = self.observations.take_rows(rows)
        return replace(self, predictor=self.predictor.take_rows(rows), observations=observations)

    @cached_property
    def sample(self) -> Sample:
        return self.observations.sample(self.family)

    @cached_property
    def rows(self) -> Rows:
        observations, sample = self.observations, self.sample
        rows = Rows(sample.y, sample.weight * sample.count)
        if observations.offset is not None:
            rows = rows._replace(offset=observations.filled(observations.offset, 0.0))
        if observations.exposure is None:
            return rows
        exposure = observations.filled(observations.exposure, 1.0)
        if (power := self.family.exposure_power) is None:
            return rows._replace(exposure=exposure)
        return rows._replace(y=rows.y / exposure, weight=rows.weight * exposure**power)

    @cached_property
    def compact_rows(self) -> Rows:
        """`rows`, but many responses that take a byte each stay so, even where they are absent."""
        observations, y = self.observations, self.observations.y
        is_divided = observations.trials is not None or observations.exposure is not None
        if y.dtype.char not in "?B" or is_divided or self.n_rows < _WORTH_BYTES:
            return self.rows
        rest = replace(self, observations=replace(observations, y=y[:1])).rows
        return rest._replace(y=y.view(np.uint8))

    @cached_property
    def total_weight(self) -> NDArray:
        """The n of a penalty: weights times frequencies times trials, summed for each member."""
        if self.observations.exposure is None:
            return np.broadcast_to(self.compact_rows.weight.sum(-1), self.n_members)
        return np.broadcast_to((self.sample.weight * self.sample.count).sum(-1), self.n_members)

    @cached_property
    def strengths(self) -> tuple[NDArray, NDArray]:
        """The lasso's and the ridge's in the units of the loss, (members or 1, size or 1)."""
        if self.penalty is None:
            return np.zeros((1, 1)), np.zeros((1, 1))
        n = self.total_weight[:, None]
        return self.penalty.l1 * n, self.penalty.l2 * n

    @cached_property
    def mean_response(self) -> NDArray:
        """For each unit of exposure."""
        y, weight, _, exposure = self.compact_rows
        return weighted_sum(y, weight) / (weight if exposure is None else weight * exposure).sum(-1)

    @cached_property
    def is_silent(self) -> NDArray:
        """Members whose responses all lie on one edge of the domain: no spikes, say."""
        if not self.family.reaches_edge or self.family.is_categorical:
            return np.zeros(self.n_members, bool)
        low, high = self.family.mean_range
        return (self.mean_response <= low) | (self.mean_response >= high * (1 - 1e-14))

    @property
    def estimates_dispersion(self) -> NDArray:
        """(members,)."""
        is_quasi = False if self.is_quasi is None else self.is_quasi
        return np.full(self.n_members, is_quasi | self.family.estimates_dispersion)

    @property
    def has_unit_dispersion(self) -> bool:
        return self.family.has_expected_information and not self.family.estimates_dispersion

    @cached_property
    def dispersion_guess(self) -> NDArray:
        """The dispersion about a constant mean, roughly: the unit in which losses are large."""
        if not self.family.estimates_dispersion or self.profiles_dispersion:
            return np.ones(self.n_members)
        y, weight = self.rows[:2]
        power = 2 - (self.family.exposure_power or 0)  # of the mean in the variance
        variance = weighted_sum((y - self.mean_response[:, None]) ** 2, weight) / (weight > 0).sum(
            -1
        )
        return np.nan_to_num(variance / np.abs(self.mean_response) ** power)

    @property
    def is_worth_pooling(self) -> bool:
        return not self.predictor.is_linear or self.n_members * self.n_rows >= _WORTH_POOLING

    @property
    def averages_rows(self) -> bool:
        """Whether the weighted mean of rows with equal inputs says all that they do."""
        has_exposure = self.observations.exposure is not None
        return (
            self.family.pools_rows
            and not self.profiles_dispersion
            and self.observations.offset is None
            and not (has_exposure and self.family.exposure_power is None)
        )

    @property
    def can_pool(self) -> bool:
        return self.averages_rows and self.predictor.pooled is not None

    def pooled(self) -> Problem:
        """A problem with the same estimates and information, and equal rows as their mean."""
        assert self.predictor.pooled is not None
        return self.merged(*self.predictor.pooled)

    def merged(self, groups: Groups, predictor: Predictor) -> Problem:
        """With each group of rows as its mean, at the matching row of `predictor`."""
        weight = groups.total(self.rows.weight)
        y = groups.total(self.rows.y * self.rows.weight) / np.where(weight > 0, weight, 1.0)
        penalty = self.penalty
        if penalty is not None:  # exposure has joined the weights, but is no part of n
            share = (self.total_weight / np.maximum(weight.sum(-1), 1e-300))[:, None]
            penalty = replace(penalty, l1=penalty.l1 * share, l2=penalty.l2 * share)
        observations = Observations(y, weights=weight)
        return replace(self, predictor=predictor, observations=observations, penalty=penalty)
