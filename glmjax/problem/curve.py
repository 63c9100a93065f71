"""A nonlinear predictor: a model's function with the inputs that it is evaluated on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .. import models
from .._types import Array, NDArray
from ..compiling import compiled
from ..core.derivatives import jacobian
from ..core.likelihood import Likelihood
from ..core.objectives import Dense, Objective, Unrolled
from ..keeping import keep
from ..models.model import Model
from ..settings import own_settings
from .arrays import (
    Each,
    Members,
    blank_rows,
    either,
    members_first,
    numeric,
    pad,
    padded_size,
    pick,
    require_rows,
)
from .function import Function, explain, freeze
from .parameters import Form, Layout
from .pooling import Groups, repeated_rows
from .tables import columns_of, levels_of

_MOST_UNROLLED = 8  # parameters; the program grows with their square
_MOST_CURVED = 40  # beyond this many parameters second derivatives cost more than they save


class Reading(NamedTuple):
    """How the user's x reaches the function."""

    keys: tuple[Any, ...]  # (None,) for a plain array; a `vary` column comes last
    as_array: bool  # the entries are handed over side by side, not as a dict
    keeps_integers: bool
    levels: tuple[Any, ...] = ()  # of the `vary` column


@dataclass(frozen=True, eq=False)
class Curve:
    model: Model
    function: Function
    layout: Layout
    reading: Reading
    inputs: tuple[NDArray, ...]  # each (members or 1, rows, ...)
    n_predictors: int = 1
    blank: NDArray | None = None  # (members or 1, rows) where the user's input held NaN
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    is_linear = has_intercept = False
    terms = encode = None

    def __reduce__(self) -> Any:
        """JAX cannot pickle a trace, so the reader traces anew and restores what was captured."""
        state = (self.model, self.layout, self.reading, self.inputs, self.n_predictors)
        return _traced_again, (*state, self.blank, self.function.traced.snapshot())

    @property
    def n_rows(self) -> int:
        return self.inputs[0].shape[1]

    @property
    def is_shared(self) -> bool:
        return all(len(values) == 1 for values in self.inputs)

    @property
    def width(self) -> int:
        return len(self.layout.names)

    @property
    def own_width(self) -> int:
        return sum(v[0].size for v in self.inputs if len(v) > 1) // max(self.n_rows, 1)

    @cached_property
    def table(self) -> NDArray:
        """The first member's inputs side by side, (rows, columns)."""
        return np.hstack([v[0].reshape(self.n_rows, -1) for v in self.inputs], dtype=float)

    @cached_property
    def pooled(self) -> tuple[Groups, Curve] | None:
        """The groups of equal rows and the curve on one row from each, where that pays."""
        groups = repeated_rows(self.table) if self.is_shared and self.function.is_rowwise else None
        return None if groups is None else (groups, self.take_rows(groups.representatives))

    @property
    def padded_rows(self) -> int:
        return padded_size(self.n_rows) if self.function.is_rowwise else self.n_rows

    @property
    def own_bytes(self) -> int:
        return 8 * self.own_width

    def padded_inputs(self, n_members: int) -> tuple[NDArray, ...]:
        """Padded with copies, since zeros may lie outside the function's domain."""
        members, rows = np.arange(n_members), np.arange(self.padded_rows)
        inputs = (values.take(rows, 1, mode="clip") for values in self.inputs)
        return tuple(v if len(v) == 1 else v.take(members, 0, mode="clip") for v in inputs)

    def objective(
        self, likelihood: Likelihood, n_lanes: int, least_block: int, exact_hessian: bool
    ) -> Objective:
        function, size = self.function, likelihood.n_auxiliary + self.width
        if function.has_costly_curvature:  # Fisher scoring, unless the Hessian is to be reported
            is_needed = exact_hessian or not likelihood.family.has_expected_information
            return Dense(likelihood, function.to_differentiate, is_needed)
        if size <= _MOST_UNROLLED and self.n_predictors == 1 and not any(function.shapes):
            return Unrolled(likelihood, function, function.shifts_inputs)
        return Dense(likelihood, function, exact_hessian or size <= _MOST_CURVED)

    def take(self, members: Members) -> Curve:
        if self.is_shared:
            return self
        inputs = tuple(pick(values, members) for values in self.inputs)
        return replace(self, inputs=inputs, blank=pick(self.blank, members))

    def take_rows(self, rows: NDArray) -> Curve:
        if not self.function.is_rowwise:
            raise ValueError("model: its rows depend on each other, so they cannot be resampled")
        blank = None if self.blank is None else self.blank[:, rows]
        return replace(self, inputs=tuple(values[:, rows] for values in self.inputs), blank=blank)

    def with_inputs(self, x: Any, batch: tuple[int, ...]) -> Curve:
        """The same function on new observations."""
        entries = _entries(x)
        if missing := [key for key in self.reading.keys if key not in entries]:
            if len(self.reading.keys) > 1 or len(entries) > 1:
                raise ValueError(f"x: expected the form of the fit's x; it lacks {missing}")
            entries = {missing[0]: next(iter(entries.values()))}
        inputs = _read_inputs(entries, self.reading, self.model, batch, None)
        if (given := [v.shape[2:] for v in inputs]) != (
            wanted := [v.shape[2:] for v in self.inputs]
        ):
            raise ValueError(f"x: expected rows of shape {wanted}, as in the fit, got {given}")
        function = self.function
        if not function.is_rowwise and inputs[0].shape[1] != self.n_rows:
            function = self._traced_on(inputs)
        inputs, blank = _cleaned(inputs, self.reading, function, None)
        return replace(self, function=function, inputs=inputs, blank=blank)

    def _traced_on(self, inputs: Sequence[NDArray]) -> Function:
        """A function that links its rows has a trace for each number of them."""

        def trace(inputs: Sequence[NDArray]) -> Function:
            try:
                return _freeze(self.model, self.layout, self.reading, inputs, self.n_predictors)
            except Exception as error:
                raise ValueError(
                    f"model: it was fitted to {self.n_rows} rows, and on {inputs[0].shape[1]} it "
                    f"now raises {error!r}; whatever has a value for each row belongs in x"
                ) from error

        if trace(self.inputs).traced.digest != self.function.traced.digest:
            raise ValueError(
                "model: something that it reads has changed since the fit, so it can be evaluated "
                f"only on {self.n_rows} rows, as it was then; undo the change or fit again"
            )
        return trace(inputs)

    def eta(self, theta: NDArray) -> NDArray:
        """The predictors, (members, predictors, rows)."""
        return self._map(_eta, theta)

    def jacobian(self, theta: NDArray) -> NDArray:
        """d eta / d theta, (members, predictors, parameters, rows)."""
        return self._map(_jacobian, theta)

    def matrices(self, theta: NDArray) -> NDArray:
        return self.jacobian(theta)[:, 0]

    def _map(self, evaluate: Callable[..., Array], theta: NDArray) -> NDArray:
        few, many = (max(block // self.padded_rows, 1) for block in (2**10, 2**16))
        size = few if len(theta) <= 8 * few else many  # two programs serve any number of members
        pieces = []
        with own_settings():
            for first in range(0, len(theta), size):
                members = slice(first, first + size)
                inputs = self.take(members).padded_inputs(size)
                piece = _over_members(evaluate, self.function, pad(theta[members], size), inputs)
                pieces.append(np.asarray(piece)[: len(theta) - first, ..., : self.n_rows])
        return np.concatenate(pieces)


def _traced_again(
    model: Model,
    layout: Layout,
    reading: Reading,
    inputs: Any,
    n_predictors: int,
    blank: Any,
    snapshot: Any,
) -> Curve:
    with own_settings():
        function = _freeze(model, layout, reading, inputs, n_predictors)
        function = replace(function, traced=function.traced.restored(snapshot))
    return Curve(model, function, layout, reading, inputs, n_predictors, blank)


def _eta(function: Function, theta: Array, inputs: Sequence[Array]) -> Array:
    return function(function.split(theta), inputs)


def _jacobian(function: Function, theta: Array, inputs: Sequence[Array]) -> Array:
    taken = function.to_differentiate
    return jacobian(lambda values: taken(values, inputs), taken.split(theta))


@compiled(2)
def _over_members(
    evaluate: Callable[..., Array], function: Function, theta: Array, inputs: Any
) -> Array:
    def one(member: Array) -> Array:
        return evaluate(
            function, theta[member], [v[0] if len(v) == 1 else v[member] for v in inputs]
        )

    return jax.vmap(one)(jnp.arange(len(theta)))


def _entries(x: Any) -> dict[Any, Any]:
    if isinstance(x, Each):
        is_dict = isinstance(x.value, Mapping)
        return {key: Each(v) for key, v in x.value.items()} if is_dict else {None: x}
    return dict(x) if isinstance(x, Mapping) else columns_of(x) or {None: x}


def _label(key: Any) -> str:
    return "x" if key is None else f"x[{key!r}]"


def _plain(entry: Any) -> Any:
    return entry.value if isinstance(entry, Each) else entry


def _is_numeric(entry: Any) -> bool:
    try:
        numeric(_plain(entry), "x")
    except ValueError:
        return False
    return True


def _level_numbers(label: str, entry: Any, levels: tuple[Any, ...]) -> NDArray:
    """-1 where the level is missing."""
    numbers = {level: number for number, level in enumerate(levels)}
    values = np.asarray(_plain(entry))
    if unknown := set(levels_of(values)) - set(numbers):
        raise ValueError(f"{label}: the level {unknown.pop()!r} is not among {list(levels)}")
    return np.vectorize(lambda level: numbers.get(level, -1), otypes=[np.int64])(values)


def _read_inputs(
    entries: Mapping[Any, Any],
    reading: Reading,
    model: Model,
    batch: tuple[int, ...],
    n_rows: int | None,
) -> tuple[NDArray, ...]:
    inputs = []
    for key in reading.keys:
        entry, label = entries[key], _label(key)
        if reading.levels and key == model.by:
            array = _level_numbers(label, entry, reading.levels)
        else:
            array = numeric(_plain(entry), label)
            keeps_type = reading.keeps_integers and array.dtype.kind != "f"
            array = array.astype(float if not keeps_type else bool if array.dtype == bool else int)
        array = np.atleast_1d(array) if n_rows is None else array
        require_rows(label, array, n_rows)
        n_rows = len(array)
        inputs.append(
            members_first(array, batch, label) if isinstance(entry, Each) else array[None]
        )
    return tuple(inputs)


def _cleaned(
    inputs: Sequence[NDArray], reading: Reading, function: Function, used: NDArray | None
) -> tuple[tuple[NDArray, ...], NDArray | None]:
    """Inputs that the function ignores as zeros, and NaN rows as copies of a sound row."""
    cleaned, blank = [], None
    is_needed = function.is_needed[len(function.shapes) :]
    for key, values, needed in zip(reading.keys, inputs, is_needed, strict=True):
        is_level = reading.levels and key == reading.keys[-1]
        marked = np.where(values < 0, np.nan, 0.0) if is_level else values
        if not needed:
            values = np.zeros_like(values[:1])
        elif (missing := blank_rows(_label(key), marked, used)) is not None:
            if function.is_rowwise:
                rows = np.where(missing, missing.argmin(1)[:, None], np.arange(values.shape[1]))
                values = values[np.arange(len(values))[:, None], rows]
            blank = either(blank, missing)
        cleaned.append(values)
    return tuple(cleaned), blank


class _Columns(dict[Any, Any]):
    """x as a function sees it, which reads an entry as `x["dose"]` or, as of a frame, `x.dose`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"x has no numeric entry {name!r}")
        return self[name]


jax.tree_util.register_pytree_node(  # so that a jitted function can take it
    _Columns,
    lambda x: (list(x.values()), tuple(x)),
    lambda keys, values: _Columns(zip(keys, values, strict=True)),
)


def is_ready_made(model: Model) -> bool:
    return getattr(models, model.name, None) is model


def _freeze(
    model: Model, layout: Layout, reading: Reading, inputs: Sequence[NDArray], n_predictors: int
) -> Function:
    shapes = tuple((name, index.shape) for name, index in layout.groups.items())
    forms = tuple(jax.ShapeDtypeStruct(values.shape[1:], values.dtype) for values in inputs)
    # A user's function may have changed since its last call, and a ready-made one cannot.
    trace = _trace_once if is_ready_made(model) else _trace
    return trace(model, shapes, layout.trees, reading, forms, n_predictors)


def _trace(
    model: Model, shapes: Any, trees: Any, reading: Reading, forms: Any, n_predictors: int
) -> Function:
    def call(values: Sequence[Array], rows: Sequence[Array]) -> Any:
        x = _Columns(zip(reading.keys, rows, strict=True))
        params = dict(zip(dict(shapes), values, strict=True))
        params |= {tree.name: tree.built(params[tree.name].__getitem__) for tree in trees}
        if model.by is not None:
            level = x.pop(model.by)
            params |= {name: params[name].at[level].get(mode="clip") for name in model.varying}
        if not reading.as_array:
            return model.function(x, **params)
        columns = list(x.values())
        return model.function(columns[0] if len(x) == 1 else jnp.column_stack(columns), **params)

    return freeze(call, dict(shapes), forms, n_predictors)


_trace_once = lru_cache(maxsize=64)(_trace)


def _readings(entries: Mapping[Any, Any], model: Model) -> Iterator[Reading]:
    """The ways to hand x to the function, the likeliest first."""
    keys = [
        k for k, entry in entries.items() if k is None or (k != model.by and _is_numeric(entry))
    ]
    levels: tuple[Any, ...] = ()
    if model.by is not None:
        if model.by not in entries:
            raise ValueError(f"x: gj.vary needs a dict or frame with the entry {model.by!r}")
        levels, keys = tuple(levels_of(np.asarray(_plain(entries[model.by])))), [*keys, model.by]
    if not keys:
        raise ValueError("x: it has no numeric entry")
    for as_array in [True] if None in entries else [False, True]:
        for keeps_integers in (False, True):
            yield Reading(tuple(keys), as_array, keeps_integers, levels)


def read_curve(
    model: Model,
    x: Any,
    shapes: Mapping[str, Form],
    n_predictors: int,
    batch: tuple[int, ...],
    used: NDArray,
) -> Curve:
    """Bind `model` to a checked copy of `x`. `shapes` are those of any array parameters."""
    entries, errors, function_given = _entries(x), [], model.function
    if not is_ready_made(model):
        model = replace(model, function=keep(model.function), start=keep(model.start))
    names = [parameter.name for parameter in model.parameters]
    if not names:
        raise ValueError("model: it has no parameters after x")
    for reading in _readings(entries, model):
        forms = {
            n: list(reading.levels) if n in model.varying else shapes.get(n, ()) for n in names
        }
        layout = Layout.of(forms)
        inputs = _read_inputs(entries, reading, model, batch, used.shape[1])
        try:
            function = _freeze(model, layout, reading, inputs, n_predictors)
        except Exception as error:
            errors.append(error)
            continue
        inputs, blank = _cleaned(inputs, reading, function, used)
        return Curve(model, function, layout, reading, inputs, n_predictors, blank)
    has_several = len(reading.keys) > 1 + bool(reading.levels)
    context = f". x has the entries {list(reading.keys)}" if has_several else ""
    raise ValueError(f"{explain(errors, function_given)}{context}")
