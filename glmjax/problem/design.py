"""A linear predictor: columns that all members share, and columns of each member's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._types import NDArray
from ..core.blocked import Blocked
from ..core.likelihood import Likelihood
from ..core.predictor import Columns, Linear
from ..runtime.threads import over_pieces
from .arrays import (
    Each,
    Members,
    aligned_zeros,
    blank_rows,
    copy_rows_last,
    either,
    members_first,
    numeric,
    pad,
    padded_size,
    pick,
    power_of_two,
    require_rows,
)
from .labels import Axis, arranged
from .parameters import Layout
from .pooling import Groups, repeated_rows
from .tables import column_names, columns_of, is_categorical, library

_MOST_PAIRED = 100  # columns; the pairs of more would not stay in the cache
_BLOCK_VALUES, _LEAST_BLOCK = 2**13, 128  # a block's rows x lanes or parameters; its rows
_WORTH_ALL_CORES, _SHARED_BLOCK = 2**30, 8192  # rows x parameters²; rows that XLA shares out


@dataclass(frozen=True, eq=False)
class Design:
    columns: Layout
    n_rows: int
    padded: NDArray  # the shared columns, (rows padded with zeros, shared)
    own: NDArray | None  # (members, own, rows), in the user's type
    order: NDArray  # the position in `columns` of each shared column, then of each own one
    has_intercept: bool = False
    n_predictors: int = 1  # a set of coefficients for each
    blank: NDArray | None = None  # (members or 1, rows) where the user's input held NaN
    terms: Mapping[str, NDArray] | None = None  # a formula's columns by term
    encode: Callable[[Any], Any] | None = None  # turns a new frame into a formula's columns
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    is_linear = True
    model = None

    @classmethod
    def of(cls, matrix: NDArray, **settings: Any) -> Design:
        """From a checked matrix of shared columns."""
        n_rows, width = matrix.shape
        padded = pad(matrix, padded_size(n_rows))
        return cls(Layout.of({"x": (width,)}), n_rows, padded, None, np.arange(width), **settings)

    @property
    def shared(self) -> NDArray:
        return self.padded[: self.n_rows]

    @property
    def width(self) -> int:
        return len(self.order)

    @property
    def is_shared(self) -> bool:
        return self.own is None

    @property
    def table(self) -> NDArray:
        return self.take(slice(1)).matrices()[0].T

    @property
    def own_width(self) -> int:
        return 0 if self.own is None or len(self.own) == 1 else self.own.shape[1]

    @property
    def layout(self) -> Layout:
        if self.n_predictors == 1:
            return self.columns
        classes = np.arange(self.n_predictors)
        names = tuple(f"{name}[{k + 1}]" for k in classes for name in self.columns.names)
        groups = {n: np.add.outer(classes * self.width, i) for n, i in self.columns.groups.items()}
        return Layout(names, groups)

    @cached_property
    def pooled(self) -> tuple[Groups, Design] | None:
        """The groups of equal rows and the design of one row from each, where that pays."""
        groups = repeated_rows(self.shared) if self.is_shared else None
        return None if groups is None else (groups, self.take_rows(groups.representatives))

    def take(self, members: Members) -> Design:
        if self.own is None:
            return self
        taken = replace(self, own=pick(self.own, members), blank=pick(self.blank, members))
        object.__setattr__(taken, "cache", self.cache)  # it holds only what shared columns give
        return taken

    def take_rows(self, rows: NDArray) -> Design:
        return replace(
            self,
            n_rows=len(rows),
            padded=pad(self.shared[rows], padded_size(len(rows))),
            own=None if self.own is None else self.own[:, :, rows],
            blank=None if self.blank is None else self.blank[:, rows],
        )

    def with_inputs(self, X: Any, batch: tuple[int, ...]) -> Design:
        """The same columns for new observations."""
        X = X if self.encode is None else self.encode(X)
        names = list(self.columns.groups)[self.has_intercept :]
        is_unnamed = names == [f"x{j}" for j in range(len(names))]
        if (columns := columns_of(_each_entry(X))) is not None:
            columns = {str(key): column for key, column in columns.items()}
            if set(names) <= set(columns):
                X = {name: columns[name] for name in names} if names else X
            elif not is_unnamed:
                raise ValueError(f"x: it lacks the columns {sorted(set(names) - set(columns))}")
        elif np.isscalar(X) or (np.shape(X) == (self.width - self.has_intercept,) and len(X) > 1):
            row = Axis(len(names), None if is_unnamed else self.columns.names[self.has_intercept :])
            X = np.atleast_2d(arranged("x", X, [row], "the fit's columns"))  # one observation
        new = read_design(X, self.has_intercept, batch, argument="x")
        for name, index in new.columns.groups.items() if isinstance(X, Mapping) else ():
            if index.size != (wanted := self.columns.groups.get(name, index).size):
                raise ValueError(f"x[{name!r}]: expected {wanted} columns, got {index.size}")
        if new.width != self.width:
            given, wanted = (design.width - self.has_intercept for design in (new, self))
            raise ValueError(f"x: expected {wanted} columns, as in the fit, got {given}")
        return replace(new, columns=self.columns, n_predictors=self.n_predictors)

    def matrices(self, coef: NDArray | None = None) -> NDArray:
        """Every column in the user's order: (members or 1, width, rows)."""
        if self.own is None:
            return self.shared.T[None]
        shared = np.broadcast_to(self.shared.T, (len(self.own), *self.shared.T.shape))
        return np.concatenate([shared, self.own], axis=1)[:, np.argsort(self.order)]

    def eta(self, coef: NDArray) -> NDArray:
        """The predictors, (members, predictors, rows)."""
        coef = coef.reshape(len(coef), self.n_predictors, self.width)[:, :, self.order]
        split = self.shared.shape[1]
        flat = coef[:, :, :split].reshape(len(coef) * self.n_predictors, split)
        eta = (flat @ self.shared.T).reshape(len(coef), self.n_predictors, self.n_rows)
        return eta if self.own is None else eta + coef[:, :, split:] @ self.own

    def jacobian(self, coef: NDArray) -> NDArray:
        """d eta / d coef, (members or 1, predictors, coefficients, rows)."""
        matrices = self.matrices()[:, None]
        if self.n_predictors == 1:
            return matrices
        blocks = np.eye(self.n_predictors)[:, :, None, None] * matrices[:, None]
        return blocks.reshape(len(blocks), self.n_predictors, -1, self.n_rows)

    @property
    def function(self) -> Linear:
        if self.own is None:
            return Linear(self.n_predictors, None)
        shared, own = (
            tuple(part.tolist()) for part in np.split(self.order, [self.padded.shape[1]])
        )
        return Linear(self.n_predictors, (shared, own))

    @property
    def padded_rows(self) -> int:
        return len(self.padded)

    @property
    def own_bytes(self) -> int:
        return 0 if self.own is None else self.own.shape[1] * self.own.itemsize

    def padded_inputs(self, n_members: int) -> Columns[NDArray]:
        own = self.own
        own = own if own is None else pad(own, n_members, own.shape[1], self.padded_rows)
        return Columns(self.padded[None], own, np.array([self.n_rows]))

    def objective(
        self, likelihood: Likelihood, n_lanes: int, least_block: int, exact_hessian: bool
    ) -> Blocked:
        n_rows, n_shared = self.padded.shape
        size = likelihood.n_auxiliary + self.n_predictors * self.width
        # Forming the pairs costs about what four products, or a quarter of the columns, do.
        is_worth_pairing = n_lanes * self.n_predictors**2 >= max(4, n_shared / 4)
        # Small blocks stay in the cache, and XLA then leaves their products on this thread.
        most = _BLOCK_VALUES // max(n_lanes if n_lanes > 16 else n_lanes // 2, size)
        largest = max(power_of_two(most), _LEAST_BLOCK, least_block)
        if n_lanes == 1 and n_rows * size**2 > _WORTH_ALL_CORES:  # a lone fit has cores to spare
            largest = max(largest, _SHARED_BLOCK)
        block = n_rows if n_rows <= 2 * largest else min(largest, n_rows & -n_rows)
        return Blocked(
            likelihood, self.function, block, is_worth_pairing and 0 < n_shared <= _MOST_PAIRED
        )


def read_design(
    X: Any,
    intercept: bool,
    batch: tuple[int, ...],
    used: NDArray | None = None,
    argument: str = "X",
) -> Design:
    """A checked copy of a matrix, a frame or a dict of blocks. `used` rows may hold no NaN."""
    X = _each_entry(X)
    n_rows = None if used is None else used.shape[1]
    shapes: dict[str, tuple[int, ...]] = {"intercept": ()} if intercept else {}
    blocks, blank = [], None
    for name, block in X.items() if isinstance(X, Mapping) else [(None, X)]:
        label = argument if name is None else f"{argument}[{name!r}]"
        values = _read_block(label, block, batch, n_rows)
        n_rows = values.shape[1]
        width = values.shape[2] if values.ndim == 3 else 1
        names = _names(block, width) if name is None else [str(name)]
        if len({*shapes, *names}) < len(shapes) + len(names):
            raise ValueError(
                f"{label}: column names must differ from each other and from 'intercept'; with a "
                "constant column of your own, pass intercept=False"
            )
        shapes |= dict.fromkeys(names, () if name is None else values.shape[2:])
        values = values.reshape(len(values), n_rows, width)
        if (missing := blank_rows(label, values, used, names)) is not None:
            values, blank = np.where(missing[:, :, None], 0, values), either(blank, missing)
        blocks.append((isinstance(block, Each), values))
    if n_rows is None:
        raise ValueError(f"{argument}: it has no columns")
    return _assemble(Layout.of(shapes), blocks, intercept, n_rows, blank)


def _each_entry(X: Any) -> Any:
    if isinstance(X, Each) and isinstance(X.value, Mapping):
        return {name: Each(block) for name, block in X.value.items()}
    return X


def _read_block(label: str, block: Any, batch: tuple[int, ...], n_rows: int | None) -> NDArray:
    """(members or 1, rows) or (members or 1, rows, columns)."""
    if library(block) in ("pandas", "polars"):
        columns = columns_of(block)
        for name, column in ({block.name: block} if columns is None else columns).items():
            if is_categorical(column) or isinstance(next(iter(column), 0), str):
                raise ValueError(
                    f"{label}: the column {name!r} holds categories; use a formula such as "
                    f"'y ~ C({name})' with data=, or indicator columns"
                )
    array = numeric(block.value if isinstance(block, Each) else block, label)
    require_rows(label, array, n_rows)
    values = members_first(array, batch, label) if isinstance(block, Each) else array[None]
    if values.ndim not in (2, 3):
        raise ValueError(
            f"{label}: expected (rows, columns), got shape {array.shape}; "
            "wrap columns that differ between members in gj.each"
        )
    return values


def _names(block: Any, width: int) -> list[str]:
    names = None if isinstance(block, Each) else column_names(block)
    if names is None and getattr(block, "ndim", 0) == 1 and getattr(block, "name", None):
        names = [block.name]
    return [f"x{j}" for j in range(width)] if names is None else [str(name) for name in names]


def _assemble(
    columns: Layout,
    blocks: list[tuple[bool, NDArray]],
    intercept: bool,
    n_rows: int,
    blank: NDArray | None,
) -> Design:
    is_own = [False] * intercept + [own for own, values in blocks for _ in range(values.shape[2])]
    padded = aligned_zeros((padded_size(n_rows), is_own.count(False)))
    shared = padded[:n_rows]

    def fill(rows: slice) -> None:
        ones = np.ones((len(shared[rows]), int(intercept)))
        parts = [values[0, rows] for own, values in blocks if not own]
        np.concatenate([ones, *parts], axis=1, out=shared[rows])

    over_pieces(fill, n_rows, shared.size)
    owns = [values.swapaxes(1, 2) for own, values in blocks if own]
    owns = [copy_rows_last(values) for values in owns]
    own_columns = None if not owns else owns[0] if len(owns) == 1 else np.concatenate(owns, axis=1)
    order = np.argsort(is_own, kind="stable") if owns else np.arange(len(is_own))
    return Design(columns, n_rows, padded, own_columns, order, bool(intercept), blank=blank)
