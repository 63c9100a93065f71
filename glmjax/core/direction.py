"""What the loop and a way of stepping say to each other.

The loop hands a direction its `Lanes`. The direction evaluates a `Point`; the loop judges that
`Trial`; and the direction makes the next `Proposal`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp

from .._types import Array, NDArray, PyTree
from .objectives import Data, Objective, QuadraticModel
from .penalty import Penalty
from .tables import lanes_last
from .tolerances import AT_REST, ROUNDINGS


class Task[Values: (Array, NDArray)](NamedTuple):
    """One minimisation: a member of the batch, from a start. Its numbers precede its vectors."""

    member: Values
    tolerance: Values  # on the decrement, beyond what rounding sets
    early_tolerance: Values  # the same, for a run that is plainly one short step from its end
    max_steps: Values
    barrier: Values  # the weight of a log barrier at the edge of the range; 0 for none
    damping: (
        Values  # to begin with; 0 also means that the start is near enough to trust the Hessian
    )
    unit: Values  # of the loss: `FirstOrder` divides by it, and `Subsampled` is close within it
    is_neutral: Values  # whether a linear predictor starts from a constant mean
    start: Values
    information: Values  # the diagonal, as far as it is known before the first step
    lower: Values | None  # a fixed parameter has equal bounds
    upper: Values | None
    l1: Values | None
    l2: Values | None


class Point(NamedTuple):
    """The penalised loss at θ, with as many matrices as the direction keeps."""

    theta: Array
    loss: Array
    rounding: Array  # the error of `loss`; NaN outside the domain
    gradient: Array
    fisher: Array | None
    hessian: Array | None


class Lanes(NamedTuple):
    """What is known as a pass begins."""

    data: Data
    task: Task[Array]
    is_first: Array  # the lane has just taken its task
    is_busy: Array  # once the queue is empty, a lane repeats the last task to no purpose
    best: Point
    memory: PyTree  # the direction's own

    @property
    def penalty(self) -> Penalty:
        return Penalty(self.task.l1, self.task.l2, self.data.penalty_matrix)


class Trial(NamedTuple):
    """The loop's judgement of a point."""

    tried: Point
    best: Point  # `tried` where that is accepted
    is_accepted: Array
    drop: Array  # of the loss
    promised: Array  # the drop that the proposal foresaw
    is_faint: Array  # rounding hides a drop of that size
    is_last: Array  # the run is stuck or out of steps


class Proposal(NamedTuple):
    trial: Array  # the point to try next
    promised: Array
    polished: Array  # where to end, if the run ends here: a last step needs no evaluation
    decrement: Array  # gᵀH⁻¹g, or an estimate: twice the drop that is left
    active: Array  # the parameters that the gradient holds on a bound
    information: Array  # the diagonal
    is_definite: Array | bool = True  # the Hessian, over the parameters that are free
    is_short: Array | bool = False  # the step to `polished` is sure to be the last that matters
    gives_up: Array | bool = False  # asks the loop to end the run as stalled


@dataclass(frozen=True)
class Direction:
    objective: Objective

    @property
    def n_matrices(self) -> int:
        """That a `Point` holds: none, the Fisher information, or that and the Hessian."""
        raise NotImplementedError

    @property
    def at_rest(self) -> float:
        """The decrement to stop at, in rounding errors of the loss."""
        return AT_REST

    @property
    def patience(self) -> float:
        """The passes without progress after which a run is stuck."""
        raise NotImplementedError

    @property
    def must_descend(self) -> bool:
        """A user's optimiser may go uphill. Then the best point is the last finite one."""
        return True

    def initial_memory(self, size: int, n_lanes: int) -> PyTree:
        """Only its shapes matter, since a lane's first pass overwrites it."""
        raise NotImplementedError

    def evaluate(self, lanes: Lanes, theta: Array) -> Point:
        raise NotImplementedError

    def propose(self, lanes: Lanes, trial: Trial) -> tuple[Proposal, PyTree]:
        """With the new memory."""
        raise NotImplementedError

    def penalised_model(self, lanes: Lanes, theta: Array) -> QuadraticModel:
        task = lanes.task
        model = self.objective(lanes.data, theta.T, task.member.astype(int), task.barrier)
        return lanes.penalty.added_to(lanes_last(model), theta)


def rounding_error(
    model: QuadraticModel, theta: Array, information: Array, epsilon: float | None = None
) -> Array:
    """Of the loss: that of its sum, and what the rounding of θ carries into it through η.

    That is about ε √(loss Σθ²I) to first order, and ε² Σθ²I to second. The result is NaN unless the
    loss, the gradient and the information are finite.
    """
    epsilon = epsilon or float(jnp.finfo(theta.dtype).eps)
    sensitivity = jnp.abs((theta**2 * information + 0 * model.gradient).sum(0))  # 0 · NaN is NaN
    carried = jnp.sqrt(jnp.abs(model.loss) * sensitivity) + epsilon * sensitivity
    return ROUNDINGS * epsilon * (model.magnitude + carried)
