"""A rough pass over a design: in float32 where that serves, and on some of the blocks of rows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._types import Array, NDArray
from ..compiling import ANY_ORDER, ONE_THREAD, compiled
from ..core.blocked import Blocked, Sample
from ..core.objectives import Data, QuadraticModel
from ..core.step import diagonal, propose, solve
from ..problem.arrays import pad, pick
from ..runtime.schedule import run_here
from ..runtime.threads import over_shares
from .solver import Solver
from .strategy import breadth

ROUNDING = 1e-7  # of float32
_LARGEST_BLOCK = 512  # rows; short blocks make a fairer sample
_WORTH_A_THREAD = 2**19  # values of the design


class Point(NamedTuple):
    theta: NDArray
    loss: NDArray
    gradient: NDArray
    matrix: NDArray  # the information


class _Program(NamedTuple):
    objective: Blocked

    @property
    def compiler_options(self) -> dict[str, Any]:
        return self.objective.likelihood.compiler_options | ANY_ORDER | ONE_THREAD


def rough_objective(solver: Solver) -> Blocked:
    objective = solver.objective
    assert isinstance(objective, Blocked)
    block = breadth() * _LARGEST_BLOCK
    return replace(objective, block=block) if objective.block % block == 0 else objective


def rough_pass(
    solver: Solver, members: NDArray, theta: NDArray, stride: int, spacing: int | None
) -> Point:
    """Estimates from every `stride`th block; of the information, from one in `spacing` of those.

    The point is `theta` as it was rounded.
    """
    problem, lanes, objective = solver.problem, solver.sizes.lanes, rough_objective(solver)
    # A user's function is frozen in float64, and the terms of a shape cancel too much.
    if objective.likelihood.is_plain:
        theta = theta.astype(np.float32)
    n_blocks = -(-problem.n_rows // objective.block)
    count = -(-n_blocks // stride)
    period, phase = (spacing, 0) if spacing else (count, -1)

    def sums(_: None, share: slice) -> list[NDArray]:
        sample, parts = np.array([share.start, share.stop, stride, period, phase]), []
        for first in range(0, len(members), lanes):
            group = [pad(array[first : first + lanes], lanes) for array in (theta, members)]
            parts.append(_sums(_Program(objective), solver.data, *group, sample))
        return [np.concatenate(part)[: len(members)] for part in zip(*parts, strict=True)]

    # A lone fit has cores to spare.
    columns = solver.data.shared.columns
    n_threads = columns.size // (stride * _WORTH_A_THREAD) if lanes == breadth() == 1 else 1
    devices = tuple(columns.devices()) if n_threads > 1 else None
    shares = over_shares(lambda share: run_here(sums, None, share, devices), count, n_threads)
    loss, gradient, matrix = (sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True))
    scale, sparse_scale = n_blocks / count, n_blocks / -(-count // period)
    return Point(theta.astype(float), loss * scale, gradient * scale, matrix * sparse_scale)


@compiled(1)
def _sums(
    program: _Program, data: Data, theta: Array, members: Array, sample: Array
) -> tuple[Array, Array, Array]:
    barrier = jnp.zeros(len(theta), theta.dtype)
    local = program.objective.over_blocks(data, theta, members, barrier, Sample(*sample))
    return local.loss.astype(float), local.gradient.astype(float), local.fisher.astype(float)


def rough_step(solver: Solver, point: Point, limits: Any) -> tuple[NDArray, NDArray]:
    """Where the loop's undamped step from each point would end, and its decrement."""
    lanes, count, parts = solver.sizes.lanes, len(point.theta), []
    program = _Program(rough_objective(solver))
    arrays = (point, limits if solver.settings.is_constrained else None)
    for first in range(0, count, lanes):
        group = np.arange(first, first + lanes).clip(max=count - 1)
        parts.append(_step(program, *jax.tree.map(partial(pick, members=group), arrays)))
    table = np.concatenate(parts)[:count]
    return table[:, 1:], table[:, 0]


@compiled(1)
def _step(program: _Program, point: Any, limits: Any) -> Array:
    (theta, loss, gradient, matrix), limits = jax.tree.map(jnp.transpose, (point, limits))
    matrix *= 1 + ROUNDING * np.eye(len(theta))[:, :, None]
    if limits is None:
        step = solve(matrix, -gradient, diagonal(matrix) > 0)
        return jnp.vstack([-(gradient * step).sum(0), theta + step]).T
    if (
        program.objective.likelihood.is_plain
    ):  # bounds take several solves, of what float32 has summed
        matrix = matrix.astype(jnp.float32)
    local, zero = QuadraticModel(loss, loss, gradient, matrix, matrix), jnp.zeros_like(matrix[0])
    proposal = propose(theta, local, limits, zero[0], zero, None, zero[0])
    return jnp.vstack([2 * proposal.predicted[2], proposal.trial]).T
