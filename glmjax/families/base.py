"""What a fit and its results need to know of a distribution."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..links import Mean

CENSORED = ("censored",)  # what a censored family reads of each row


class Auxiliary(NamedTuple):
    """A parameter of the distribution itself, estimated along with the mean's."""

    name: str
    lower: float = -np.inf
    upper: float = np.inf


Shape = Auxiliary  # the name under which released estimators pickled it


class Annotated(NamedTuple):
    """What stands for `y` in the loss of a family that reads more of each row."""

    y: Any
    row_data: tuple[Any, ...]  # an array like `y` for each name in the family's `reads`


def with_row_data(y: Array | Annotated) -> Annotated:
    return y if isinstance(y, Annotated) else Annotated(y, ())


class Sample(NamedTuple):
    """Observations of some members as (members, rows) arrays; `count` is 0 where absent."""

    y: NDArray  # a proportion in the binomial families
    weight: NDArray  # divides the variance; includes the trials
    count: NDArray  # type: ignore[assignment]  # how often the row occurred
    trials: NDArray | None = None


class Fitted(NamedTuple):
    """Fitted distributions, in arrays that broadcast to (members, rows)."""

    mean: NDArray
    weight: NDArray
    dispersion: NDArray
    auxiliary: NDArray  # (parameters, members, 1)
    row_data: tuple[NDArray, ...] = ()


@dataclass(frozen=True)
class Distribution:
    """A family of distributions. Methods that take a `Mean` are traced; the rest use NumPy.

    The argument `auxiliary` has a row for each auxiliary parameter, on its working scale.
    """

    name: str = ""
    estimates_dispersion: bool = False
    reads: tuple[str, ...] = field(default=(), kw_only=True)  # the names of its data for each row

    default_link: ClassVar[str] = "identity"
    canonical_link: ClassVar[str | None] = None  # where observed and expected information agree
    support: ClassVar[str] = "finite"
    mean_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    reaches_edge: ClassVar[bool] = False  # y can lie on an end of the mean's range
    pools_rows: ClassVar[bool] = False  # equal rows can be replaced by their weighted mean
    exposure_power: ClassVar[int | None] = None  # y / e has the weight e ** power
    has_saturated_model: ClassVar[bool] = False
    has_expected_information: ClassVar[bool] = True
    takes_trials: ClassVar[bool] = False
    takes_numpy: ClassVar[bool] = False  # its loss, deviance and variance compute with `mean.xp`
    is_categorical: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    has_working_scale: ClassVar[bool] = False  # auxiliaries are not fitted as they are reported

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        return ()

    @property
    def n_predictors(self) -> int:
        return 1

    @property
    def has_likelihood(self) -> bool:
        return True

    @property
    def is_censored(self) -> bool:
        return False

    @property
    def placeholder(self) -> float:
        """A response in the support, to stand in absent rows."""
        return 0.5

    def outside_support(self, y: NDArray) -> NDArray:
        return np.isinf(y)

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        """Minus the log density at unit dispersion, less a term in y; NaN outside the domain.

        A positive `barrier` keeps the optimum that far inside the edge of the domain.
        """
        raise NotImplementedError

    def loss_scale(self, y: Array) -> Array | float:
        """The size of the terms that cancel within `loss`, which limits its precision."""
        return 1.0

    def information(self, y: Array, mean: Mean, auxiliary: Array, scores: Array) -> Array:
        """About the auxiliary parameters and predictors, given the rows' `scores` for them.

        By default it is the empirical information: the outer product of the scores.
        """
        return scores[:, None] * scores[None, :]

    def hessian(self, auxiliary: Array, observed: Array, expected: Array) -> Array:
        """What is to count as each row's observed information."""
        return observed

    def deviance(self, y: Array, mean: Mean, auxiliary: Array) -> Array:
        return 2 * self.loss(y, mean, auxiliary)

    def expected(self, mean: Mean, auxiliary: Array) -> Array:
        """What `predict` returns."""
        return mean.value

    def variance(self, mean: Mean, auxiliary: Array) -> Array:
        return jnp.full_like(mean.value, jnp.nan)

    def loglik(self, sample: Sample, loss: NDArray, deviance: NDArray) -> NDArray:
        """Each member's log-likelihood, from its total `loss` and `deviance`."""
        return -loss

    def initial_auxiliary(self, y: NDArray, weight: NDArray) -> NDArray:
        return np.empty((len(y), 0))

    @property
    def neutral_auxiliary(self) -> tuple[float, ...]:
        """A start that needs no look at the data."""
        return (1.0,) * len(self.auxiliary)

    def to_working_scale(self, name: str, reported: NDArray) -> NDArray:
        return reported

    def report_auxiliary[Values: (Array, NDArray)](self, auxiliary: Values) -> dict[str, Values]:
        return {entry.name: auxiliary[..., i] for i, entry in enumerate(self.auxiliary)}

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        raise ValueError(f"family: {self.name} cannot be simulated")

    def cdf(self, y: NDArray, fitted: Fitted) -> NDArray:
        raise ValueError(f"family: {self.name} has no distribution function")
