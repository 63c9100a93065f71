"""The predictor η(θ) of one member, as a JAX function: a user's own, or the linear one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax.numpy as jnp

from .._types import Array, NDArray, PyTree


class PredictorFunction(Protocol):
    def split(self, theta: Array, /) -> list[Array]:
        """A vector as one array for each named parameter."""

    def __call__(self, values: Sequence[Array], inputs: PyTree, /) -> Array:
        """η, (predictors, rows)."""


class Columns[Values: (Array, NDArray)](NamedTuple):
    """The inputs of a linear predictor. In a batch each has a further first axis, for members."""

    shared: Values  # (rows, columns), the same for every member
    own: Values | None  # (columns, rows)
    n_rows: Values  # that hold data; the rest is padding
    centre: Values | None = None  # (all columns,), to be taken from each row


@dataclass(frozen=True)
class Linear:
    """η = Xβ, with a β for each predictor."""

    n_predictors: int
    # Where a member has columns of its own: the places in β of the shared ones, and of those.
    order: tuple[tuple[int, ...], tuple[int, ...]] | None

    def split(self, theta: Array) -> list[Array]:
        return [theta.reshape(self.n_predictors, -1)]

    def __call__(self, values: Sequence[Array], columns: Columns[Array]) -> Array:
        (coef,) = values
        if self.order is None or columns.own is None:
            eta = jnp.einsum("kp,np->kn", coef, columns.shared)
        else:
            shared, own = (coef[:, jnp.array(places, int)] for places in self.order)
            eta = jnp.einsum("kp,np->kn", shared, columns.shared) + own @ columns.own
        return eta if columns.centre is None else eta - (coef * columns.centre).sum(1)[:, None]
