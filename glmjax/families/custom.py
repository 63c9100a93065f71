"""A family that the user builds from a log density."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..keeping import keep
from ..links import Link, Mean
from ..tracing import Elementwise, freeze_elementwise
from .base import Auxiliary, Distribution, Fitted, with_row_data


@dataclass(frozen=True)
class Family:
    """A noise model of your own.

    Args:
        log_density: `log_density(y, mean, *shapes)` for one observation, in `jax.numpy`.
            The entries of a fit's `family_data` reach it, and `sample`, as keywords.
        shapes: The start of each further parameter, by name, in the order of the arguments.
            They are estimated and reported in `family_params`.
        bounds: `(low, high)` for any of the shapes, with `None` for open.
        link: The default link in `glm`.
        sample: `sample(rng, mean, *shapes)`, a NumPy draw for each entry of `mean`. It
            enables `simulate` and the parametric bootstrap.
        name: What summaries call the family.
    """

    log_density: Callable[..., Any]
    shapes: Mapping[str, float] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    link: str | Link = "identity"
    sample: Callable[..., Any] | None = None
    name: str = "custom"

    def frozen(self, reads: tuple[str, ...] = ()) -> Custom:
        """This family with the values that its functions capture now, and data of these names."""
        count = 2 + len(self.shapes)
        _require_arguments(self.log_density, count, reads)
        function = partial(_by_keyword, self.log_density, reads) if reads else self.log_density
        density = freeze_elementwise(function, count + len(reads))
        return replace(self.unfrozen(), density=density, sample=keep(self.sample), reads=reads)

    def unfrozen(self) -> Custom:
        if unknown := set(self.bounds) - set(self.shapes):
            raise ValueError(f"bounds: {sorted(unknown)} are not among the family's shapes")
        declared = []
        for name in self.shapes:
            low, high = self.bounds.get(name, (None, None))
            declared.append(
                Auxiliary(name, -np.inf if low is None else low, np.inf if high is None else high)
            )
        density = jnp.vectorize(self.log_density)
        starts = tuple(self.shapes.values())
        return Custom(self.name, False, density, tuple(declared), starts, self.sample)


def _require_arguments(function: Callable[..., Any], count: int, names: tuple[str, ...]) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(
            *range(count), **dict.fromkeys(names)
        )
    except TypeError as error:
        raise ValueError(
            f"family: its log_density must take y, the mean, each of its shapes, and by name each "
            f"entry of family_data, here {list(names)}: {error}"
        ) from None
    except ValueError:  # it has no signature, so only calling it can tell
        pass


def _by_keyword(function: Callable[..., Any], names: tuple[str, ...], *arguments: Any) -> Any:
    """The last arguments go by those names."""
    split = len(arguments) - len(names)
    return function(*arguments[:split], **dict(zip(names, arguments[split:], strict=True)))


@dataclass(frozen=True)
class Custom(Distribution):
    """A `Family` as a fit uses it: the loss is -density(y, μ, *auxiliary, *row data)."""

    density: Callable[..., Array] | Elementwise | None = None
    declared: tuple[Auxiliary, ...] = ()
    starts: tuple[float, ...] = ()
    sample: Callable[..., NDArray] | None = field(default=None, compare=False)

    has_expected_information = False

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        return self.declared

    def loss(self, y: Array, mean: Mean, auxiliary: Array, barrier: Array | float = 0.0) -> Array:
        assert self.density is not None
        y, row_data = with_row_data(y)
        return -self.density(y, mean.value, *auxiliary, *row_data)

    @property
    def neutral_auxiliary(self) -> tuple[float, ...]:
        return self.starts

    def initial_auxiliary(self, y: NDArray, weight: NDArray) -> NDArray:
        return np.tile(np.array(self.starts, dtype=float), (len(y), 1))

    def draw(self, rng: np.random.Generator, fitted: Fitted, size: tuple[int, ...]) -> NDArray:
        if self.sample is None:
            raise ValueError(f"family: to simulate {self.name}, give gj.Family a sample function")
        mean = np.broadcast_to(fitted.mean, size)
        row_data = [np.broadcast_to(values, size) for values in fitted.row_data]
        draws = _by_keyword(self.sample, self.reads, rng, mean, *fitted.auxiliary, *row_data)
        return np.asarray(draws, dtype=float)
