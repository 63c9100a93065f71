"""Functions of the parameters, with errors by the delta method or from a bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..problem.function import explain
from ..problem.parameters import Parameters
from .record import Record

if TYPE_CHECKING:
    from ..result import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Record):
    """A function of the parameters.

    Attributes:
        value: At the estimates, `(*batch, *shape)`.
        se: Its standard error.
        replicates: `(*batch, n, *shape)` from a bootstrap; `None` under the delta method.
    """

    value: NDArray
    se: NDArray
    replicates: NDArray | None
    _interval: Callable[[float, str | None], NDArray]

    def confint(self, level: float = 0.95, method: str | None = None) -> NDArray:
        """`(*batch, *shape, 2)`: Wald's, or from a bootstrap by any of its methods."""
        return self._interval(level, method)


class _Params(dict[str, Array]):
    """One member's parameters as `g` sees them."""

    def __init__(self, parameters: Parameters, theta: Array) -> None:
        groups = list(parameters.layout.groups.items())[parameters.n_hidden :]
        super().__init__({name: theta[index] for name, index in groups})
        self._layout, self._theta = parameters.layout, theta

    def __missing__(self, name: str) -> Array:
        if name in self._layout.names[: len(self._layout.groups) - len(self)]:
            raise ValueError(f"g: {name!r} belongs to the family, and is not among {list(self)}")
        return self._theta[self._layout.find("g", name)]


def evaluate(
    g: Callable[..., Any], parameters: Parameters, theta: NDArray, is_slope: bool = False
) -> NDArray:
    """`g`, or its derivatives on a last axis, for each row of `theta`."""

    def value(theta: Array) -> Array:
        return jnp.asarray(g(_Params(parameters, theta)), dtype=float)

    if not callable(g):
        raise ValueError(f"g: expected a function of the dict of parameters, got {g!r}")
    try:
        with jax.enable_x64(True):
            return np.asarray(jax.jit(jax.vmap(jax.jacfwd(value) if is_slope else value))(theta))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(str(explain([error], g)).replace("model:", "g:", 1)) from None


def gradients(g: Callable[..., Any], fit: "Fit") -> NDArray:
    """(members, values, size), zero for the parameters that are not estimated."""
    parameters = fit.problem.parameters
    slopes = evaluate(g, parameters, fit.estimates, is_slope=True)
    slopes = slopes.reshape(len(slopes), -1, parameters.size)
    return np.where(parameters.is_fixed[:, None], 0.0, slopes)


def derive(fit: "Fit", g: Callable[..., Any]) -> Derived:
    """`g(params)` with its standard error by the delta method.

    `g` is written with `jax.numpy` and sees one member's dict. The error is NaN where it rests
    on a parameter that the data do not determine, or only on ones that lie on their bounds.
    """
    value, slopes = evaluate(g, fit.problem.parameters, fit.estimates), gradients(g, fit)
    solution, matters = fit.solution, slopes != 0
    is_known = ~solution.undetermined
    with np.errstate(all="ignore"):
        cov = np.where(is_known[:, None] & is_known[:, :, None], fit.full_cov, 0.0)
        se = np.sqrt(np.maximum(np.vecdot(slopes @ cov, slopes), 0))
    lacks = (matters & ~is_known[:, None]).any(-1) | ~fit.has_errors[:, None]
    lacks |= matters.any(-1) & ~(matters & ~solution.at_bound[:, None]).any(-1)
    se = np.where(lacks.reshape(value.shape) | np.isnan(value), np.nan, se.reshape(value.shape))
    interval = partial(_wald, fit, value, se)
    return Derived(fit.batch, fit.labels, fit.shaped(value), fit.shaped(se), None, interval)


def _wald(fit: "Fit", value: NDArray, se: NDArray, level: float, method: str | None) -> NDArray:
    if method not in (None, "wald"):
        raise ValueError(f"method: {method!r} needs replicates; use fit.bootstrap(n).derive(g)")
    reach = (fit.quantile(level) * se.T).T
    return fit.shaped(np.stack([value - reach, value + reach], axis=-1))
