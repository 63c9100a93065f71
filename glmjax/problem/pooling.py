"""Groups of rows that share their inputs, exactly or nearly."""

from typing import NamedTuple

import numpy as np

from .._types import NDArray


class Groups(NamedTuple):
    order: NDArray  # the rows, group by group
    starts: NDArray  # where each group begins in that order

    @property
    def representatives(self) -> NDArray:
        """The middle row of each group."""
        return self.order[(self.starts + np.append(self.starts[1:], len(self.order))) // 2]

    def total(self, values: NDArray) -> NDArray:
        return np.add.reduceat(values[:, self.order], self.starts, axis=1)


def repeated_rows(table: NDArray) -> Groups | None:
    """The groups of equal rows, where pooling them would at least halve the table."""

    def sort(rows: NDArray) -> Groups:
        rows = np.ascontiguousarray(rows)
        keys = rows[:, 0] if rows.shape[1] == 1 else rows.view(f"V{rows[0].nbytes}")[:, 0]
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        return Groups(order, np.flatnonzero(np.append(True, keys[1:] != keys[:-1])))

    if table.size == 0:
        return None
    if len(table) > 4096:  # sorting a long table is dear, so look at a sample first
        sample = np.unique(np.random.default_rng(0).integers(len(table), size=1024))
        if len(sort(table[sample]).starts) > 0.9 * len(sample):
            return None
    groups = sort(table)
    return groups if 2 * len(groups.starts) <= len(table) else None


def nearby_rows(table: NDArray, n_groups: int) -> Groups:
    """`n_groups` cells (a power of two) of equal count, each cut along its widest column."""
    spread = table.std(axis=0)
    table = table / np.where(spread > 0, spread, 1.0)
    cells = [np.arange(len(table))]
    while len(cells) < n_groups:
        halves = []
        for cell in cells:
            points = table[cell]
            order = np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")
            halves += np.array_split(cell[order], 2)
        cells = halves
    return Groups(np.concatenate(cells), np.cumsum([0] + [len(cell) for cell in cells[:-1]]))
