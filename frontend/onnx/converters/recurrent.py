"""RNN, GRU and LSTM: one product for the inputs of all steps, and then a scan."""

from collections.abc import Sequence

from te.frontend.onnx.converters.constants import counting
from te.frontend.onnx.converters.shapes import Cut, broadcast, select, slice_axes, stack
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value

# The graph's name for each activation, and the defaults of its alpha and its beta.
_ACTIVATIONS: dict[str, ops.Activation] = {
    "Affine": ("affine", (1.0, 0.0)),
    "Elu": ("elu", (1.0,)),
    "HardSigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "LeakyRelu": ("leaky_relu", (0.01,)),
    "ScaledTanh": ("scaled_tanh", (1.0, 1.0)),
    "ThresholdedRelu": ("thresholded_relu", (1.0,)),
    **{name: (name.lower(), ()) for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
}
_ACTIVATIONS |= {name.lower(): x for name, x in _ACTIVATIONS.items()}  # as some exporters write it
_DEFAULT_ACTIVATIONS = {
    "RNN": ("Tanh",),
    "GRU": ("Sigmoid", "Tanh"),
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
}


def _operand(op: Operation, position: int, shape: tuple[int, ...], is_state: bool = False) -> Value:
    """In the working dtype, with directions first. One that is left out is zeros."""
    x = op.optional(position) or broadcast(op, op.constant(0, op.input().dtype), shape)
    if is_state and op["layout"] and op.optional(position):
        x = op.transpose(x, (1, 0, 2))
    op.require_same(x.shape, shape, f"input {position} should have the shape {list(shape)}")
    return op.widen(x)


def _active_steps(op: Operation, steps: int, batch: int) -> Value:
    lengths = op.optional(4)
    if lengths is None:
        return broadcast(op, op.constant(True), (steps, batch))
    lengths = op.call(
        ops.flat_index, op.reshape(lengths, (batch, 1)), sizes=[steps + 1], wraps=False
    )
    return op.call(ops.less, op.reshape(counting(op, steps), (steps, 1)), lengths)


def _activations(op: Operation, names: Sequence[str]) -> list[ops.Activation]:
    """Each function takes the next alpha and the next beta, if it has a use for them."""
    given = [iter(op[name] or ()) for name in ("activation_alpha", "activation_beta")]
    found = (_ACTIVATIONS[name] for name in names)
    return [(name, tuple(map(next, given, defaults))) for name, defaults in found]


@converter(
    *_DEFAULT_ACTIVATIONS,
    activations=_ACTIVATIONS,
    direction=("forward", "reverse", "bidirectional"),
    layout=(0, 1),
)
def _recurrent(op: Operation) -> list[Value]:
    op.require(op.input().ndim == op.input(2).ndim == 3, "X and R need three axes")
    x = op.widen(op.transpose(op.input(), (1, 0, 2) if op["layout"] else (0, 1, 2)))
    (steps, batch, depth), width = x.shape, op.get("hidden_size", op.input(2).shape[2])
    reversals = {"forward": [False], "reverse": [True]}.get(op["direction"], [False, True])
    cell, defaults, ways = op.type.lower(), _DEFAULT_ACTIVATIONS[op.type], len(reversals)
    rows = ops.GATE_COUNTS[cell] * width
    activations = _activations(op, op["activations"] or defaults * ways)
    op.require(len(activations) >= len(defaults) * ways, "it has too few activations")
    shapes = {
        1: (ways, rows, depth),
        2: (ways, rows, width),
        3: (ways, 2 * rows),
        7: (ways, 3 * width),
    }
    operands = [_operand(op, *item) for item in shapes.items()]
    for position in (5, 6) if op.type == "LSTM" else (5,):
        operands.append(_operand(op, position, (ways, batch, width), is_state=True))
    is_active, results = _active_steps(op, steps, batch), []

    for way, is_reversed in enumerate(reversals):
        outer, inner, biases, peepholes, *initial = (select(op, y, 0, way) for y in operands)
        first, second = (slice_axes(op, biases, {0: range(n, n + rows)}) for n in (0, rows))
        inputs = op.call(ops.matmul, x, op.transpose(outer, (1, 0)))
        order = {0: Cut(steps - 1, steps, -1)} if is_reversed else {}
        inputs, mask = (
            slice_axes(op, y, order) for y in (op.call(ops.add, inputs, first), is_active)
        )
        states = op.call_many(
            ops.recurrence,
            *(inputs, op.transpose(inner, (1, 0)), second, peepholes, mask, *initial),
            cell=cell,
            activations=activations[way * len(defaults) :][: len(defaults)],
            limit=op["clip"],
            resets_after_product=bool(op["linear_before_reset"]),
            couples_gates=bool(op["input_forget"]),
        )
        every = slice_axes(op, slice_axes(op, states[0], {0: Cut(1, steps)}), order)
        if op.optional(4):
            every = op.call(ops.where, op.reshape(is_active, (steps, batch, 1)), every, 0)
        results.append([every, *(select(op, state, 0, steps) for state in states)])

    outputs = []
    for n, parts in enumerate(zip(*results, strict=True)):
        found = stack(op, parts, 0 if n else 1)
        found = op.transpose(found, (1, 0, 2) if n else (2, 0, 1, 3)) if op["layout"] else found
        outputs.append(op.cast(found, op.input().dtype))
    return outputs
