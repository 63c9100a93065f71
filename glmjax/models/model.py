"""A mean function bundled with what is known about its parameters."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from .._types import Array, NDArray
from ..links import Link


class Reparameterisation(Protocol):
    """A model as the GLM that it is in other parameters, which is fitted in place of a search.

    Where the best coefficients belong to no curve of the model, the best curve lies at infinity,
    among its `limit`. Arrays have members first. z is x with its columns centred and scaled.
    """

    @property
    def limit(self) -> Model:
        """The curves that the model tends to, as a function of z."""

    def is_of(self, model: Model) -> bool:
        """Whether the model still has the function that this was declared for."""

    def columns(self, z: NDArray) -> NDArray:
        """(rows, coefficients), ones first."""

    def parameters(self, coef: Array, centre: Array, spread: Array) -> Array:
        """One member's own, in JAX, given what turned x into z."""

    def is_inside(self, coef: NDArray) -> NDArray:
        """Whether some curve of the model has these coefficients."""

    def to_limit(self, coef: NDArray) -> NDArray:
        """The parameters of a limit that is near."""

    def from_limit(self, theta: NDArray) -> NDArray:
        """A limit's coefficients."""

    def just_inside(self, coef: NDArray) -> NDArray:
        """From a limit's coefficients, those of a curve that can stand for it."""


@dataclass(frozen=True, eq=False)
class Model:
    """A mean function with its link, bounds, periods and start rule.

    Args:
        function: `function(x, a, b, ...)` in `jax.numpy`. Its signature names the parameters.
        link: The scale on which `function` returns the mean.
        bounds: `(low, high)` by name, with `None` for open. A fit can end on these.
        periodic: The period of each circular parameter.
        positive: Parameters that stay above zero, such as widths. A fit that drives one to
            zero has diverged.
        start: Starting values by name, or a rule `start(x, y)` that returns them for one
            member. The search tries them beside its own.
        exchangeable: Groups of names that can swap places without changing the curve, such as
            those of two peaks. Groups are reported with their first parameter descending.
        name: What summaries call the model.
        turning: Periodic parameters that move by half their period when two groups swap, as a
            preferred direction does when its lobe and the opposite one change places.
        ranks_by_height: Whether each group's first parameter is the gain of a peak, and peaks
            are reported by their height at the observed `x` instead, the highest first.
        reparameterisation: The GLM that the model is in other parameters, if there is one:
            see `glmjax.models.model.Reparameterisation`.
    """

    function: Callable[..., Any]
    link: str | Link | None = None
    bounds: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    periodic: Mapping[str, float] = field(default_factory=dict)
    positive: Sequence[str] = ()
    start: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None
    exchangeable: Sequence[Sequence[str]] = ()
    name: str = ""
    turning: Sequence[str] = field(default=(), kw_only=True)
    ranks_by_height: bool = field(default=False, kw_only=True)
    reparameterisation: Reparameterisation | None = field(default=None, kw_only=True, repr=False)
    by: str | None = field(default=None, repr=False)  # set by `vary`
    varying: Sequence[str] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"model: expected a function f(x, a, b, ...), got {self.function!r}")
        if self.turning and (len(self.exchangeable) != 2 or set(self.turning) - set(self.periodic)):
            raise ValueError("turning: it needs two exchangeable groups, and periodic parameters")
        if not self.name:
            object.__setattr__(self, "name", getattr(self.function, "__name__", "model"))

    def __call__(self, x: Any, *args: Any, **params: Any) -> Any:
        return self.function(x, *args, **params)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A ready-made model travels by name, so that it is itself when it arrives."""
        if getattr(sys.modules[__package__], self.name, None) is self:
            return _ready_made, (self.name,)
        return super().__reduce_ex__(protocol)

    @property
    def parameters(self) -> tuple[inspect.Parameter, ...]:
        """The function's arguments after `x`, less keyword-only ones that have a default."""
        arguments = list(inspect.signature(self.function).parameters.values())
        if any(argument.kind == argument.VAR_POSITIONAL for argument in arguments):
            raise ValueError("model: name each parameter, as in f(x, a, b), in place of *args")
        return tuple(
            argument
            for argument in arguments[1:]
            if argument.kind != argument.VAR_KEYWORD
            and (argument.kind != argument.KEYWORD_ONLY or argument.default is argument.empty)
        )


def _ready_made(name: str) -> Model:
    return getattr(sys.modules[__package__], name)


def as_model(model: Model | Callable[..., Any]) -> Model:
    return model if isinstance(model, Model) else Model(model)


def vary(model: Model | Callable[..., Any], by: str, params: Sequence[str]) -> Model:
    """`model` with one value of `params` for each level of `x[by]`; the rest are shared.

    Levels are sorted, and entries are named like `tau[left]`. A function that takes a plain
    array is handed the entries of `x` other than `by`.
    """
    model = as_model(model)
    varying = (params,) if isinstance(params, str) else tuple(params)
    names = [parameter.name for parameter in model.parameters]
    if unknown := [name for name in varying if name not in names]:
        raise ValueError(f"params: {unknown} are not among the model's parameters {names}")
    if model.by is not None:
        raise ValueError(f"model: it already varies by {model.by!r}; combine the two columns")
    return replace(model, by=by, varying=varying)
