"""A penalty as numbers for each member and parameter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._types import NDArray
from ..penalties import ElasticNet, Quadratic
from ..runtime.memory import require_memory
from .arrays import Each, Members, members_first, numeric, pick
from .labels import Axis, arranged
from .parameters import Layout, assign

_MOST_DENSE = 300  # parameters; a larger identity matrix is a view of one row


class Path(NamedTuple):
    """What cross-validation found for each member.

    Attributes:
        strengths: Those that were tried, descending, `(*batch, k)`.
        deviance: The held-out deviance of each, summed over the folds.
        strength: The one that was chosen, `(*batch,)`.
    """

    strengths: NDArray
    deviance: NDArray
    strength: NDArray


class Tuned(NamedTuple):
    """A penalty whose strength is yet to be chosen."""

    index: NDArray  # type: ignore[assignment]
    l1_ratio: float
    strengths: NDArray | None  # descending; None to lay them out for each member
    folds: Any


@dataclass(frozen=True, eq=False)
class Penalty:
    """`l1·|θ| + (√l2 θ)ᵀ matrix (√l2 θ)/2` for each unit of the observations' weight."""

    l1: NDArray  # (members or 1, size)
    l2: NDArray  # (members or 1, size)
    matrix: NDArray  # (size, size); the identity, but for the blocks of a `Quadratic`
    has_matrix: bool = True  # False where it is known to be the identity
    paths: Mapping[Any, Path] = field(default_factory=dict)  # by name, or None for the whole
    # (columns,) of a multinomial design: where the penalty is on every class's own coefficient,
    # and not on the log odds against class 0. `matrix` allows for that, and `symmetric.py` a lasso.
    is_symmetric: NDArray | None = None

    def take(self, members: Members) -> Penalty:
        paths = {key: Path(*[a[members] for a in path]) for key, path in self.paths.items()}
        return replace(self, l1=pick(self.l1, members), l2=pick(self.l2, members), paths=paths)

    def with_strength(self, index: NDArray, l1_ratio: float, strength: NDArray) -> Penalty:
        """With (members or 1,) `strength` on the entries at `index`."""
        l1 = assign(self.l1.copy(), index, strength * l1_ratio, "penalty")
        l2 = assign(self.l2.copy(), index, strength * (1 - l1_ratio), "penalty")
        return replace(self, l1=l1, l2=l2)

    def report(self, shaped: Callable[[NDArray], NDArray]) -> Path | dict[str, Path] | None:
        paths = {name: Path(*map(shaped, path)) for name, path in self.paths.items()}
        return paths.get(None, paths or None)


def identity(size: int) -> NDArray:
    if size <= _MOST_DENSE:
        return np.eye(size)
    return np.lib.stride_tricks.sliding_window_view(np.eye(1, 2 * size - 1, size - 1)[0], size)[
        ::-1
    ]


def read_penalty(
    penalty: Any,
    layout: Layout,
    default: NDArray,
    batch: tuple[int, ...],
    headings: NDArray,
    n_contrasts: int = 0,
) -> tuple[Penalty, dict[Any, Tuned]]:
    """The penalty, and its parts that cross-validation has yet to give a strength.

    `default` holds the positions that a penalty without names applies to, and `headings` the
    label of each position. A multinomial design has `n_contrasts` coefficients for each column.
    """
    size, tuned = len(layout.names), {}
    whole = Penalty(np.zeros((1, size)), np.zeros((1, size)), identity(size), False)
    is_taken, is_symmetric = np.zeros(size, bool), np.zeros(size // max(n_contrasts, 1), bool)
    for name, part in penalty.items() if isinstance(penalty, Mapping) else [(None, penalty)]:
        if not isinstance(part, ElasticNet | Quadratic):
            raise ValueError(
                "penalty: expected gj.Ridge, gj.Lasso, gj.ElasticNet, gj.Quadratic, a dict of "
                f"them by name, or 'firth'; got {part!r}"
            )
        index = default if name is None else layout.find("penalty", name).ravel()
        if is_taken[index].any():
            raise ValueError(f"penalty: {name!r} is penalised twice")
        is_taken[index] = True
        if not len(index):
            continue
        ratio = part.l1_ratio if isinstance(part, ElasticNet) else 0.0
        columns = np.unique(index % len(is_symmetric))
        has_all_classes = len(index) == n_contrasts * len(columns)
        block = None
        if isinstance(part, Quadratic):
            has_all_classes &= n_contrasts == 1 or np.shape(part.matrix) != (len(index),) * 2
            own = index[: len(columns)] if has_all_classes else index
            block = _matrix(part.matrix, list(headings[own]))
        if (
            has_all_classes
        ):  # at the best shift, a column's coefficients sum to zero over the classes
            require_memory(16 * size**2, "penalty", "use fewer columns or classes")
            centring = np.eye(n_contrasts) - 1 / (n_contrasts + 1)
            block = np.kron(centring, np.eye(len(columns)) if block is None else block)
            is_symmetric[columns] = True
        if block is not None:
            matrix = whole.matrix.copy()
            matrix[np.ix_(index, index)] = block
            whole = replace(whole, matrix=matrix, has_matrix=True)
        if isinstance(part.strength, str) and part.strength == "cv":
            tuned[name] = Tuned(index, ratio, None, part.folds)
        elif (strength := _strength(part.strength, batch)).ndim == 2:
            tuned[name] = Tuned(index, ratio, np.unique(strength)[::-1], part.folds)
        else:
            whole = whole.with_strength(index, ratio, strength)
    return replace(whole, is_symmetric=is_symmetric if is_symmetric.any() else None), tuned


def _strength(strength: Any, batch: tuple[int, ...]) -> NDArray:
    """(members or 1,), or (1, k) for a list to choose from."""
    is_own = isinstance(strength, Each)
    values = numeric(
        strength.value if is_own else np.nan if isinstance(strength, str) else strength, "penalty"
    )
    values = members_first(values, batch, "penalty") if is_own else values[None]
    if (
        values.ndim > 2 - is_own
        or not values.size
        or not (np.isfinite(values) & (values >= 0)).all()
    ):
        raise ValueError(
            "penalty: the strength must be a finite number that is not negative, gj.each of one "
            "for each member, a list to choose from, or 'cv'"
        )
    return values.astype(float)


def _matrix(matrix: Any, headings: list[Any]) -> NDArray:
    size = len(headings)
    matrix = arranged("penalty", matrix, [Axis(size, headings)] * 2, "the penalised columns")
    values = numeric(matrix, "penalty").astype(float)
    if values.shape != (size, size):
        raise ValueError(
            f"penalty: the matrix must be {size} x {size}, one row for each penalised "
            f"coefficient (the intercept is free), not {values.shape}"
        )
    values = (values + values.T) / 2
    if not np.isfinite(values).all() or not _is_semidefinite(values):
        raise ValueError("penalty: the matrix must be finite and positive semi-definite")
    return values


def _is_semidefinite(matrix: NDArray) -> bool:
    try:
        np.linalg.cholesky(matrix + 1e-8 * (abs(matrix).max() or 1.0) * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True
