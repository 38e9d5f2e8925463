"""Control flow that is decided at compile time: a branch is chosen, and a loop is unrolled."""

import itertools

from te.frontend.onnx.converters.shapes import select, stack
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.graph.ir import Value

_MOST_STEPS = 1024


@converter("If")
def _if(op: Operation) -> list[Value]:
    branches = op["else_branch"], op["then_branch"]
    return op.run(branches[bool(op.number(0))], [])


def _check_length(op: Operation, steps: int) -> None:
    if steps > _MOST_STEPS:
        raise Unsupported(f"{op.type} of more than {_MOST_STEPS} steps, since it is unrolled")


@converter("Loop")
def _loop(op: Operation) -> list[Value]:
    limit, condition, states = op.numbers(0), op.optional(1), op.inputs(2)
    is_conditional, condition, rows = bool(condition), condition or op.constant(True), []
    for step in range(limit[0]) if limit else itertools.count():
        if is_conditional and not op.fixed(condition).all():
            break
        _check_length(op, step + 1)
        condition, *found = op.run(op["body"], [op.constant(step, "int64"), condition, *states])
        states, row = found[: len(states)], found[len(states) :]
        rows.append(row)
    op.has_no_effect("body")  # if it never runs
    return [*states, *(stack(op, parts, 0) for parts in zip(*rows, strict=True))]


@converter("Scan", scan_input_directions=(0, 1), scan_output_directions=(0, 1))
def _scan(op: Operation) -> list[Value]:
    if op.version < 9:
        raise Unsupported("Scan of opset 8")
    count, operands = op["num_scan_inputs"], op.inputs()
    op.require(0 < count <= len(operands), f"num_scan_inputs is {count}")
    states, sequences = operands[:-count], operands[-count:]
    given = zip(op["scan_input_axes"] or [0] * count, sequences, strict=True)
    axes = [op.axis(axis, x.ndim) for axis, x in given]
    sources = list(zip(sequences, axes, op["scan_input_directions"] or [0] * count, strict=True))
    steps, *others = {x.shape[axis] for x, axis, _ in sources}
    op.require(not others, "its sequences differ in length")
    _check_length(op, steps)
    rows = []
    for step in range(steps):
        items = [
            select(op, x, axis, steps - 1 - step if back else step) for x, axis, back in sources
        ]
        found = op.run(op["body"], [*states, *items])
        states, row = found[: len(states)], found[len(states) :]
        rows.append(row)
    op.has_no_effect("body")  # if it never runs
    axes, reversals = op["scan_output_axes"], op["scan_output_directions"]
    for n, parts in enumerate(zip(*rows, strict=True)):
        axis = op.axis(axes[n] if axes else 0, parts[0].ndim + 1)
        states.append(stack(op, parts[::-1] if reversals and reversals[n] else parts, axis))
    return states
