"""The names, limits and starts of a batch's parameters, as one vector for each member."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from .._types import Array, NDArray
from ..families import Distribution
from .arrays import Each, Members, pick, unknown_name
from .trees import Tree, is_tree, per_member

type Form = tuple[int, ...] | Tree  # of a parameter


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each named parameter lies in a vector."""

    names: tuple[str, ...]  # one for each entry
    groups: Mapping[str, NDArray]  # the positions of each parameter, in its own shape
    trees: tuple[Tree, ...] = ()  # the parameters that are pytrees, each one group, a vector

    @classmethod
    def of(cls, entries: Mapping[str, Any]) -> Layout:
        """From each parameter's shape or `Tree`, or the list of its entries' labels."""
        names: list[str] = []
        groups = {}
        for name, form in entries.items():
            if isinstance(form, Tree):
                own = cls.of(form.shapes).names
                groups[name] = len(names) + np.arange(len(own))
                names += own
                continue
            if form == ():
                groups[name] = np.array(len(names))
                names.append(name)
                continue
            shape = (len(form),) if isinstance(form, list) else form
            labels = form if isinstance(form, list) else map(_commas, np.ndindex(shape))
            first = len(names)
            names += [f"{name}[{label}]" for label in labels]
            groups[name] = np.arange(first, len(names)).reshape(shape)
        return cls(tuple(names), groups, tuple(f for f in entries.values() if isinstance(f, Tree)))

    def tree(self, name: str) -> Tree | None:
        return next((tree for tree in self.trees if tree.name == name), None)

    def value(self, argument: str, name: str, array_at: Callable[[NDArray], Any]) -> Any:
        """A parameter in the form of its start, with each array made from its positions."""
        index, tree = self.find(argument, name), self.tree(name)
        return array_at(index) if tree is None else tree.built(lambda at: array_at(index[at]))

    def read(self, argument: str, name: str, value: Any, batch: tuple[int, ...]) -> NDArray:
        """What the user gives for a parameter, as (members or 1, ...) in the shape of its group."""
        if (tree := self.tree(name)) is not None and is_tree(value):
            return tree.vectors(argument, value, batch)
        return per_member(f"{argument}[{name!r}]", value, batch)

    def after(self, leading: list[str]) -> Layout:
        """This layout behind some scalars."""
        if not leading:
            return self
        if clash := set(leading) & set(self.groups):
            raise ValueError(f"family: it has its own parameter {clash.pop()!r}; rename yours")
        groups = {name: np.array(i) for i, name in enumerate(leading)}
        groups |= {name: np.asarray(index + len(leading)) for name, index in self.groups.items()}
        return Layout((*leading, *self.names), groups, self.trees)

    def find(self, argument: str, name: str) -> NDArray:
        """The positions of a parameter, of an array in a tree, or of one entry such as `w[0]`."""
        if name in self.groups:
            return self.groups[name]
        if name in self.names:
            return np.array(self.names.index(name))
        for tree in self.trees:
            if name in tree.places:
                return self.groups[tree.name][tree.places[name]]
        paths = [path for tree in self.trees for path in tree.shapes]
        raise unknown_name(argument, name, [*self.groups, *paths])


def _commas(index: tuple[int, ...]) -> str:
    return ",".join(map(str, index))


def nearest_turn(theta: NDArray, centre: NDArray, period: NDArray) -> NDArray:
    """`theta` with each angle moved by whole periods to within half of one from `centre`."""
    if not np.any(period):
        return theta
    turns = np.round((theta - centre) / np.where(period > 0, period, np.inf))
    return theta - np.nan_to_num(turns) * period


@dataclass(frozen=True, eq=False)
class Parameters:
    """The family's shapes, then the predictor's parameters. Arrays are (members or 1, size).

    A fixed parameter has equal bounds.
    """

    layout: Layout
    n_hidden: int  # leading entries that are reported in `family_params`, outside `coef`
    lower: NDArray
    upper: NDArray
    start: NDArray  # NaN where none is given
    period: NDArray  # (size,), 0 where not periodic

    @property
    def size(self) -> int:
        return len(self.layout.names)

    @cached_property
    def is_fixed(self) -> NDArray:
        return self.lower == self.upper

    @cached_property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def take(self, members: Members) -> Parameters:
        arrays = {name: pick(getattr(self, name), members) for name in ("lower", "upper", "start")}
        return replace(self, **arrays)

    def holding(self, held: NDArray, values: NDArray) -> Parameters:
        """With the `held` entries fixed at `values`."""
        lower, upper = np.where(held, values, self.lower), np.where(held, values, self.upper)
        return replace(self, lower=lower, upper=upper, start=np.where(held, values, self.start))

    def with_auxiliary_bounds(self, source: Parameters, n_auxiliary: int) -> Parameters:
        """These parameters of a new predictor, with the shapes bounded as in `source`."""
        lower, upper = (
            np.hstack([old[:, :n_auxiliary], np.repeat(new[:, n_auxiliary:], len(old), axis=0)])
            for old, new in [(source.lower, self.lower), (source.upper, self.upper)]
        )
        return replace(self, lower=lower, upper=upper)

    def within_arcs(self, theta: NDArray, lower: NDArray, upper: NDArray) -> NDArray:
        """`theta` with each bounded angle turned to the lap that lies nearest its bounds."""
        if not self.period.any():
            return theta
        is_arc = (self.period > 0) & np.isfinite(lower)
        middle = (np.where(is_arc, lower, 0.0) + np.where(is_arc, upper, 0.0)) / 2
        return nearest_turn(theta, middle, self.period * is_arc)

    def clipped(self, theta: NDArray) -> NDArray:
        """`theta`, for all members, within the bounds."""
        if not self.is_bounded:
            return theta
        return np.clip(self.within_arcs(theta, self.lower, self.upper), self.lower, self.upper)

    def wrap(self, theta: NDArray) -> NDArray:
        """`theta` with its periodic entries in [0, period)."""
        theta, circular = theta.copy(), self.period > 0
        # Twice, because a tiny negative angle first rounds to the period itself.
        theta[..., circular] = theta[..., circular] % self.period[circular] % self.period[circular]
        return theta


class Named(dict[str, Any]):
    """One member's parameters as the user's function `argument` sees them."""

    def __init__(self, argument: str, layout: Layout, n_hidden: int, theta: Array) -> None:
        self._argument, self._layout, self._theta = argument, layout, theta
        self._hidden = layout.names[:n_hidden]
        super().__init__({name: self.__missing__(name) for name in list(layout.groups)[n_hidden:]})

    def __missing__(self, name: str) -> Any:
        if name in self._hidden:
            raise ValueError(
                f"{self._argument}: {name!r} belongs to the family, and is not among {list(self)}"
            )
        return self._layout.value(self._argument, name, lambda index: self._theta[index])


def _as_dict(names: tuple[str, ...], values: Any) -> Any:
    return dict(zip(names, values, strict=True))


jax.tree_util.register_pytree_node(Named, lambda p: (list(p.values()), tuple(p)), _as_dict)


def _items(argument: str, values: Any) -> Iterator[tuple[str, Any]]:
    is_own = isinstance(values, Each)
    values = values.value if is_own else values
    if values is not None and not isinstance(values, Mapping):
        raise ValueError(f"{argument}: expected a dict by parameter name, got {values!r}")
    for name, value in (values or {}).items():
        yield name, Each(value) if is_own else value


def start_shapes(batch: tuple[int, ...], *dicts: Any) -> dict[str, Form]:
    """The shape or tree that each parameter is given by its start or fixed value."""
    shapes: dict[str, Form] = {}
    for argument, values in zip(("start", "fixed"), dicts, strict=True):
        for name, value in _items(argument, values):
            if isinstance(shapes.get(name), Tree):  # the start's, which a fixed value must fit
                continue
            if is_tree(value):
                shapes[name] = Tree.of(argument, name, value, batch)
            else:
                shape = per_member(f"{argument}[{name!r}]", value, batch).shape[1:]
                shapes[name] = shape or shapes.get(name, ())
    return shapes


def assign(target: NDArray, index: NDArray, values: NDArray, label: str) -> NDArray:
    """`target` with (members or 1, ...) `values` at `index`, grown to a row a member if need be."""
    if values.shape[1:] not in ((), index.shape):
        raise ValueError(
            f"{label}: expected shape {index.shape}, got {values.shape[1:]}; "
            "wrap one value for each member in gj.each"
        )
    target = np.repeat(target, len(values), axis=0) if len(values) > len(target) else target
    target[:, index.ravel()] = values.reshape(len(values), -1)
    return target


def _sides(name: str, bound: Any) -> tuple[Any, Any]:
    sides = bound.value if isinstance(bound, Each) else bound
    if not hasattr(sides, "__len__") or len(sides) != 2:
        raise ValueError(f"bounds[{name!r}]: expected (low, high), with None for open")
    low, high = (
        limit if side is None else Each(side) if isinstance(bound, Each) else side
        for side, limit in zip(sides, (-np.inf, np.inf), strict=True)
    )
    return low, high


def read_parameters(
    layout: Layout,
    family: Distribution,
    batch: tuple[int, ...],
    start: Any = None,
    bounds: tuple[Any, ...] = (),
    fixed: Any = None,
    periodic: Any = None,
) -> Parameters:
    """Checked parameters. Each of the `bounds` dicts overrides the ones before it."""
    layout = layout.after([shape.name for shape in family.auxiliary])
    size = len(layout.names)
    defaults = np.array([-np.inf, np.inf, np.nan, 0.0]).repeat(size).reshape(4, 1, size)
    arrays = dict(zip(("lower", "upper", "start", "period"), defaults, strict=True))
    for i, shape in enumerate(family.auxiliary):
        arrays["lower"][0, i], arrays["upper"][0, i] = shape.lower, shape.upper
    n_hidden = 0 if family.is_categorical else len(family.auxiliary)
    if not family.auxiliary and all(given is None for given in (start, fixed, periodic, *bounds)):
        return Parameters(layout, n_hidden, defaults[0], defaults[1], defaults[2], defaults[3, 0])

    def put(keys: str, argument: str, name: str, value: Any) -> None:
        index, values = layout.find(argument, name), layout.read(argument, name, value, batch)
        if np.isnan(values).any() and argument != "start":
            raise ValueError(f"{argument}[{name!r}]: expected a number, got NaN or None")
        if np.isinf(values).any() and argument != "bounds":
            raise ValueError(f"{argument}[{name!r}]: expected a finite number")
        if index.min(initial=size) < len(family.auxiliary):
            values = family.to_working_scale(name, values)
        for key in keys.split():
            arrays[key] = assign(arrays[key], index, values, f"{argument}[{name!r}]")

    for name, bound in (item for limits in bounds for item in _items("bounds", limits)):
        low, high = _sides(name, bound)
        if name in layout.names[: len(family.auxiliary)] and family.has_working_scale:
            raise ValueError(f"bounds[{name!r}]: it can be fixed or started, but not bounded")
        put("lower", "bounds", name, low)
        put("upper", "bounds", name, high)
    for name, value in _items("periodic", periodic):
        put("period", "periodic", name, value)
        if not (arrays["period"][0, layout.find("periodic", name)] > 0).all():
            raise ValueError(f"periodic[{name!r}]: the period must be positive")
    for name, value in _items("start", start):
        put("start", "start", name, value)
    for name, value in _items("fixed", fixed):
        put("lower upper start", "fixed", name, value)

    lower, upper = np.broadcast_arrays(arrays["lower"], arrays["upper"])
    period = arrays["period"][0]
    if period.any():  # bounds that span the circle would only stop a step at the wrap
        is_open = (period > 0) & (upper - lower >= period * (1 - 1e-6))
        lower, upper = np.where(is_open, -np.inf, lower), np.where(is_open, np.inf, upper)
    parameters = Parameters(layout, n_hidden, lower, upper, arrays["start"], period)
    turned = parameters.within_arcs(arrays["start"], lower, upper)
    outside = (turned < lower) | (turned > upper)
    for wrong, message in [
        (lower > upper, "bounds[{!r}]: low is above high"),
        (outside, "start[{!r}]: it lies outside the parameter's bounds"),
    ]:
        if wrong.any():
            raise ValueError(message.format(layout.names[np.argwhere(wrong)[0, 1]]))
    return parameters
