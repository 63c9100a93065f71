"""What a traced function's operations prove about it."""

import math
from collections.abc import Iterable

from ..tracing import Operation, Traced

PROBE_ROWS = 1009  # a prime, so that an axis of this length is the axis of rows

MOVES = {
    *("broadcast_in_dim", "concatenate", "convert_element_type", "copy", "copy_p", "reshape"),
    *("slice", "split", "squeeze", "stack", "transpose", "unstack"),
}
SUMS = {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "pad", "rev"}
LOOKUPS = {"gather", "dynamic_slice"}
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp"}
TRANSCENDENTALS = {
    *("exp", "exp2", "expm1", "log1p", "logistic", "erf", "erfc", "erf_inv", "lgamma", "digamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "bessel_i0e", "bessel_i1e", "igamma", "igammac"),
}
_KINKS = COMPARISONS | {"abs", "sign", "floor", "ceil", "round", "rem"}
_ROW_BY_ROW = (
    {"add", "add_any", "sub", "neg", "mul", "div", "pow", "integer_pow", "square", "sqrt", "rsqrt"}
    | {"cbrt", "log", "log2", "atan2", "select_n", "and", "or", "not", "is_finite"}
    | {"stop_gradient"}
    | {"reduce_sum", "reduce_max", "reduce_min", "reduce_prod", "dot_general", "gather"}
    | MOVES
    | _KINKS
    | TRANSCENDENTALS
)


def reached_by(traced: Traced, sources: Iterable[int]) -> set[int]:
    """The values that depend on any of `sources`."""
    reached = set(sources)
    for operation in traced.operations:
        if reached.intersection(operation.inputs):
            reached.update(operation.outputs)
    return reached


def needed_values(traced: Traced) -> set[int]:
    """The values that the result depends on."""
    needed = {traced.result}
    for operation in reversed(traced.operations):
        if needed.intersection(operation.outputs):
            needed.update(operation.inputs)
    return needed


def count_paths(traced: Traced, argument: int) -> int:
    """By which the result depends on `argument`."""
    paths = {argument: 1}
    for operation in traced.operations:
        paths |= dict.fromkeys(operation.outputs, sum(paths.get(v, 0) for v in operation.inputs))
    return paths.get(traced.result, 0)


def is_linear_in(traced: Traced, arguments: Iterable[int]) -> bool:
    """Whether the result is a constant plus a linear function of these arguments together."""
    degree: dict[int, float] = dict.fromkeys(arguments, 1)
    for operation in traced.operations:
        first, *rest = [degree.get(value, 0) for value in operation.inputs] or [0]
        name, highest = operation.name, max([first, *rest])
        if name in ("mul", "dot_general"):
            highest = first + sum(rest)
        elif (
            name == "convert_element_type"
            and "float64" not in str(operation.settings)
            or not (
                name in MOVES | SUMS
                or (name == "select_n" and first == 0)
                or (name in LOOKUPS | {"div"} and not any(rest))
            )
        ):
            highest *= 2
        degree |= dict.fromkeys(operation.outputs, highest)
    return degree.get(traced.result, 0) <= 1


def moves_a_kink(traced: Traced, argument: int, inputs: Iterable[int]) -> bool:
    """Whether `argument` decides where along the `inputs` the function changes its formula."""
    from_inputs, shifts = reached_by(traced, inputs), {argument}
    for operation in traced.operations:
        if shifts.intersection(operation.inputs):
            if operation.name in _KINKS and from_inputs.intersection(operation.inputs):
                return True
            if operation.name in MOVES | {"add", "sub", "neg", "mul", "div"}:
                shifts.update(operation.outputs)
    return False


def sums_inputs_alone(traced: Traced, arguments: Iterable[int], inputs: Iterable[int]) -> bool:
    """Whether a sum or difference depends on the `inputs`, and on none of the `arguments`."""
    of_inputs_alone = reached_by(traced, inputs) - reached_by(traced, arguments)
    sums = [step for step in traced.operations if step.name in ("add", "sub")]
    return any(of_inputs_alone.intersection(step.outputs) for step in sums)


def works_row_by_row(traced: Traced) -> bool:
    """Whether each row of the result, traced on `PROBE_ROWS` rows, sees only its own inputs."""
    if any(PROBE_ROWS in traced.shapes[value] for value, _ in traced.constants):
        return False
    return all(_keeps_rows_apart(traced, operation) for operation in traced.operations)


def _keeps_rows_apart(traced: Traced, operation: Operation) -> bool:
    inputs = [traced.shapes[value] for value in operation.inputs]
    outputs = [traced.shapes[value] for value in operation.outputs]
    if not any(PROBE_ROWS in shape for shape in inputs + outputs):
        return True
    if operation.name not in _ROW_BY_ROW or any(s.count(PROBE_ROWS) != 1 for s in outputs):
        return False
    if operation.name == "reshape":
        before = {math.prod(s[: s.index(PROBE_ROWS)]) for s in inputs + outputs if PROBE_ROWS in s}
        return len(before) == 1 and PROBE_ROWS in inputs[0]
    if operation.name == "gather":
        return PROBE_ROWS not in inputs[0]
    return any(PROBE_ROWS in shape for shape in inputs) or operation.name == "broadcast_in_dim"
