"""What the rest of the library may ask of the part of a model that maps inputs to predictors."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self

from .._types import NDArray, PyTree
from ..core.likelihood import Likelihood
from ..core.objectives import Objective
from ..core.predictor import PredictorFunction
from ..models.model import Model
from .arrays import Members
from .parameters import Layout
from .pooling import Groups


class Predictor(Protocol):
    """η(θ) for each member and row. `Design` and `Curve` implement it."""

    @property
    def n_rows(self) -> int: ...

    @property
    def n_predictors(self) -> int:
        """The values of η in a row: 1, or a multinomial's classes less one."""

    @property
    def layout(self) -> Layout: ...

    @property
    def blank(self) -> NDArray | None:
        """(members or 1, rows) where the user's input held NaN."""

    @property
    def is_shared(self) -> bool:
        """Whether all members have the same inputs."""

    @property
    def is_linear(self) -> bool:
        """Whether η = Xθ for columns X, so that there is one optimum and nothing to search for."""

    @property
    def has_intercept(self) -> bool:
        """Whether the first of each predictor's parameters is known to add a constant."""

    @property
    def width(self) -> int:
        """The parameters that one predictor depends on."""

    @property
    def terms(self) -> Mapping[str, NDArray] | None:
        """A formula's columns by term."""

    @property
    def encode(self) -> Callable[[Any], Any] | None:
        """What turns a new frame into a formula's columns."""

    @property
    def model(self) -> Model | None:
        """The user's function with its rules, where there is one."""

    @property
    def table(self) -> NDArray:
        """The first member's inputs side by side, (rows, columns)."""

    @property
    def own_width(self) -> int:
        """How many values of a row each member holds for itself."""

    @property
    def pooled(self) -> tuple[Groups, Self] | None:
        """The groups of equal rows and the predictor on one row from each, where that pays."""

    def take(self, members: Members) -> Self: ...

    def take_rows(self, rows: NDArray) -> Self: ...

    def with_inputs(self, x: Any, batch: tuple[int, ...], /) -> Self:
        """The same predictor on new observations."""

    def eta(self, theta: NDArray, /) -> NDArray:
        """(members, predictors, rows)."""

    def jacobian(self, theta: NDArray, /) -> NDArray:
        """dη/dθ, (members or 1, predictors, parameters, rows)."""

    def matrices(self, theta: NDArray, /) -> NDArray:
        """The first predictor's derivatives in its own parameters, (members or 1, width, rows)."""

    # What the engine runs on the device:

    @property
    def function(self) -> PredictorFunction:
        """η as a JAX function, whose products with the Jacobian come by autodiff."""

    @property
    def padded_rows(self) -> int: ...

    @property
    def own_bytes(self) -> int:
        """Of a row's `own_width` values."""

    def padded_inputs(self, n_members: int) -> PyTree:
        """Those of `function`, each with one entry for all or one for each of `n_members`."""

    def objective(
        self, likelihood: Likelihood, n_lanes: int, least_block: int, exact_hessian: bool
    ) -> Objective:
        """The quickest way to its weighted Gram matrix, in no fewer than `least_block` rows."""
