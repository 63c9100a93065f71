"""A parameter that is a pytree of arrays, such as a network, as one vector of its entries."""

import math
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
import jax
import numpy as np

from .._types import NDArray, PyTree
from .arrays import Each, members_first, numeric


@dataclass(frozen=True, eq=False)
class Tree:
    """The form of such a parameter, without its values."""

    name: str
    structure: Any
    others: tuple[Any, ...]  # each leaf that is not fitted, such as an activation; else None
    shapes: Mapping[str, tuple[int, ...]]  # of those that are, by a path like `net.layers[0].bias`
    is_stand_in: bool = False  # a dict by path, for a kind of tree that a file could not hold

    @classmethod
    def of(cls, argument: str, name: str, value: PyTree, batch: tuple[int, ...]) -> Tree:
        structure, leaves = _flattened(argument, name, value, batch)
        others = tuple(other for _, _, other in leaves)
        shapes = {path: array.shape[1:] for path, array, _ in leaves if array is not None}
        if len(shapes) != sum(other is None for other in others):
            raise ValueError(f"{argument}[{name!r}]: two of its arrays have one path; rename a key")
        if not sum(map(math.prod, shapes.values())):
            raise ValueError(f"{argument}[{name!r}]: it holds no array to fit")
        return cls(name, structure, others, shapes)

    def __reduce__(self) -> Any:
        """By value, for lambdas; and as a tree, since a module's bare structure does not last."""
        example = jax.tree.unflatten(self.structure, [0] * len(self.others))
        fields = (self.name, example, self.others, self.shapes, self.is_stand_in)
        return _unpickled, (cloudpickle.dumps(fields),)

    @cached_property
    def places(self) -> dict[str, NDArray]:
        """The positions in the vector of each array, in its own shape."""
        places, first = {}, 0
        for path, shape in self.shapes.items():
            places[path] = np.arange(first, first := first + math.prod(shape)).reshape(shape)
        return places

    def built(self, array_at: Callable[[NDArray], Any]) -> PyTree:
        """The tree, with each array made from its positions."""
        arrays = map(array_at, self.places.values())
        leaves = [next(arrays) if other is None else other for other in self.others]
        return jax.tree.unflatten(self.structure, leaves)

    def vectors(self, argument: str, value: PyTree, batch: tuple[int, ...]) -> NDArray:
        """(members or 1, entries) of a tree like this one, in which a scalar fills its array."""
        leaves = _flattened(argument, self.name, value, batch)[1]
        arrays = {path: array for path, array, _ in leaves if array is not None}
        given = {path: array.shape[1:] or self.shapes.get(path) for path, array in arrays.items()}
        if given != self.shapes:
            raise ValueError(
                f"{argument}[{self.name!r}]: expected one number, or a tree with the arrays "
                f"{self.shapes}; for a part of it, use its path as the name"
            )
        vectors = np.empty(
            (max(map(len, arrays.values())), sum(map(np.size, self.places.values())))
        )
        for path, array in arrays.items():
            vectors[:, self.places[path].ravel()] = array.reshape(len(array), -1)
        return vectors


def _unpickled(pickled: bytes) -> Tree:
    name, example, *rest = pickle.loads(pickled)
    return Tree(name, jax.tree.structure(example), *rest)


def is_tree(value: Any) -> bool:
    """A tuple of numbers, and a list of numbers or of equal arrays, are one array."""
    value = value.value if isinstance(value, Each) else value
    if type(value) not in (list, tuple):
        return value is not None and not jax.tree_util.all_leaves([value])
    if any(isinstance(item, Each) or is_tree(item) for item in value):
        return True
    if type(value) is tuple and any(getattr(item, "ndim", 0) for item in value):
        return True
    return len({np.shape(item) for item in value}) > 1


def _is_module(node: Any) -> bool:
    return any(kind.__module__.startswith("equinox.") for kind in type(node).__mro__)


def _is_whole(node: Any) -> bool:
    """A module, or what stands for one array."""
    return _is_module(node) or (type(node) in (list, tuple) and _holds_numbers(node))


def _holds_numbers(node: Any) -> bool:
    if type(node) in (list, tuple):
        return bool(node) and not is_tree(node) and all(map(_holds_numbers, node))
    return isinstance(node, int | float | np.number)


def _are_fitted(value: PyTree) -> Iterator[bool]:
    """Numbers and their arrays. In an equinox module, by its own rule, only arrays of floats."""
    for node in jax.tree.leaves(value, _is_module):
        is_module = _is_module(node)
        for leaf in jax.tree.leaves(node):
            if hasattr(leaf, "dtype"):
                kinds = (np.floating,) if is_module else (np.floating, np.integer)
                yield any(jax.dtypes.issubdtype(leaf.dtype, kind) for kind in kinds)
            else:
                yield isinstance(leaf, Each) or (type(leaf) in (int, float) and not is_module)


def _flattened(
    argument: str, name: str, value: PyTree, batch: tuple[int, ...]
) -> tuple[Any, list[tuple[str, Any, Any]]]:
    """Its structure, and each leaf's path with its (members or 1, ...) values or else itself."""
    is_own = isinstance(value, Each)
    value = jax.tree.map(
        lambda node: np.array(node) if type(node) in (list, tuple) else node,
        value.value if is_own else value,
        is_leaf=_is_whole,
    )
    leaves, structure = jax.tree.flatten_with_path(value)
    found: list[tuple[str, Any, Any]] = []
    for (keys, leaf), is_fitted in zip(leaves, _are_fitted(value), strict=True):
        path = name + "".join(f".{k.key}" if hasattr(k, "key") else str(k) for k in keys)
        if is_fitted:
            own = Each(leaf) if is_own and not isinstance(leaf, Each) else leaf
            found.append((path, per_member(f"{argument}[{path!r}]", own, batch), None))
        else:
            found.append((path, None, leaf))
    return structure, found


def per_member(label: str, value: Any, batch: tuple[int, ...]) -> NDArray:
    """(members or 1, ...) floats."""
    if isinstance(value, Each):
        return members_first(numeric(value.value, label), batch, label).astype(float)
    return numeric(value, label).astype(float)[None]
