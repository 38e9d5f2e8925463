"""RNN, GRU and LSTM: one product for the inputs of all steps, and then a scan."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import te
import topi
from te.frontend.graph import operators
from te.frontend.graph.ir import Kind, Value, operator
from te.frontend.onnx.converters.activations import soft_plus
from te.frontend.onnx.converters.arithmetic import exp_minus_one, where
from te.frontend.onnx.converters.elements import Scalar, compute, elementwise, shape_of
from te.frontend.onnx.converters.indexing import flat_index
from te.frontend.onnx.converters.shapes import broadcast, cut, pick, stack
from te.frontend.onnx.operation import Operation, converter


class _Function(NamedTuple):
    apply: Callable[..., Scalar]
    defaults: tuple[float, ...] = ()  # of its alpha, and then of its beta


_FUNCTIONS = {
    "Affine": _Function(lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "Elu": _Function(lambda x, alpha: te.if_then_else(x < 0, exp_minus_one(x) * alpha, x), (1.0,)),
    "HardSigmoid": _Function(
        lambda x, alpha, beta: te.max(te.min(x * alpha + beta, 1), 0), (0.2, 0.5)
    ),
    "LeakyRelu": _Function(lambda x, alpha: te.if_then_else(x < 0, x * alpha, x), (0.01,)),
    "Relu": _Function(lambda x: te.max(x, 0)),
    "ScaledTanh": _Function(lambda x, alpha, beta: te.tanh(x * beta) * alpha, (1.0, 1.0)),
    "Sigmoid": _Function(te.sigmoid),
    "Softplus": _Function(soft_plus),
    "Softsign": _Function(lambda x: x / (1 + te.abs(x))),
    "Tanh": _Function(te.tanh),
    "ThresholdedRelu": _Function(lambda x, alpha: te.if_then_else(x < alpha, 0, x), (1.0,)),
}
_FUNCTIONS |= {name.lower(): function for name, function in _FUNCTIONS.items()}  # as some write it
_Activation = tuple[str, tuple[float, ...]]  # a function's name, and its parameters
# The number of gates, and the default activations.
_CELLS = {
    "RNN": (1, ("Tanh",)),
    "GRU": (3, ("Sigmoid", "Tanh")),
    "LSTM": (4, ("Sigmoid", "Tanh", "Tanh")),
}


@operator(Kind.OPAQUE)
def recurrence(
    inputs: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor,
    peepholes: te.Tensor,
    is_active: te.Tensor,
    *initial: te.Tensor,
    cell: str,
    activations: tuple[_Activation, ...],
    limit: float | None,
    variant: bool,
) -> Any:
    """Each state before the first step and after each, as (steps + 1, batch, width).

    `inputs` is the input's share of the gates, and `weight` and `bias` give that of the hidden
    state. `variant` is a GRU's linear_before_reset, and an LSTM's input_forget.
    """
    steps, batch = shape_of(is_active)
    width = shape_of(weight)[0]
    shape = steps + 1, batch, width
    states = [te.placeholder(shape, inputs.dtype, "state") for _ in initial]

    def before(t: Scalar, b: Scalar, j: Scalar) -> Scalar:
        return states[0](t - 1, b, j)

    def product(source: Callable[..., Scalar], first: int, count: int) -> te.Tensor:
        k, start = te.reduce_axis((0, width), "k"), first * width

        def element(t: Scalar, b: Scalar, j: Scalar) -> Scalar:
            return te.sum(source(t, b, k) * weight(k, start + j), k) + bias(start + j)

        return compute((*shape[:2], count * width), element, "hidden")

    def activate(function: int, x: Scalar) -> Scalar:
        name, parameters = activations[function]
        return _FUNCTIONS[name].apply(x, *parameters)

    def gate(n: int, function: int, share: Scalar, t: Scalar, b: Scalar, j: Scalar) -> Scalar:
        x = inputs(t - 1, b, n * width + j) + share
        return activate(function, te.min(te.max(x, -limit), limit) if limit else x)

    hidden = product(before, 0, 2 if cell == "GRU" and not variant else _CELLS[cell][0])

    def share(n: int, t: Scalar, b: Scalar, j: Scalar) -> Scalar:
        return hidden(t, b, n * width + j)

    def reset(*at: Scalar) -> Scalar:
        return gate(1, 0, share(1, *at), *at)

    if cell == "GRU" and not variant:
        late = product(compute(shape, lambda *at: reset(*at) * before(*at), "reset"), 2, 1)

    def after(t: Scalar, b: Scalar, j: Scalar) -> list[Scalar]:
        at = t, b, j
        if cell == "RNN":
            return [gate(0, 0, share(0, *at), *at)]
        if cell == "GRU":
            kept = gate(0, 0, share(0, *at), *at)
            new = gate(2, 1, reset(*at) * share(2, *at) if variant else late(*at), *at)
            return [(1 - kept) * new + kept * before(*at)]

        def peeping(n: int, memory: Scalar) -> Scalar:
            return gate(n, 0, share(n, *at) + peepholes(n * width + j) * memory, *at)

        old = states[1](t - 1, b, j)
        kept = 1 - peeping(0, old) if variant else peeping(2, old)
        memory = kept * old + peeping(0, old) * gate(3, 1, share(3, *at), *at)
        return [peeping(1, memory) * activate(2, memory), memory]

    def update(n: int) -> te.Tensor:
        def element(t: Scalar, b: Scalar, j: Scalar) -> Scalar:
            return te.if_then_else(is_active(t - 1, b), after(t, b, j)[n], states[n](t - 1, b, j))

        return compute(shape, element, "step")

    firsts = [topi.expand_dims(x, 0) for x in initial]
    return te.scan(firsts, list(map(update, range(len(states)))), states)


def _operand(op: Operation, position: int, shape: tuple[int, ...], is_state: bool = False) -> Value:
    """In the working dtype, with directions first. One that is left out is zeros."""
    x = op.optional(position) or broadcast(op, op.constant(0, op.input().dtype), shape)
    if is_state and op["layout"] and op.optional(position):
        x = op.transpose(x, (1, 0, 2))
    op.require(x.shape == shape, f"input {position} should have the shape {list(shape)}")
    return op.widen(x)


def _active_steps(op: Operation, steps: int, batch: int) -> Value:
    lengths = op.optional(4)
    if lengths is None:
        return broadcast(op, op.constant(True), (steps, batch))
    lengths = op.call(flat_index, op.reshape(lengths, (batch, 1)), sizes=[steps + 1], wraps=False)
    return op.call(elementwise(topi.less, np.less), op.constant(np.arange(steps)[:, None]), lengths)


def _activations(op: Operation, names: Sequence[str]) -> list[_Activation]:
    """Each function takes the next alpha and the next beta, if it has a use for them."""
    given = [iter(op[name] or ()) for name in ("activation_alpha", "activation_beta")]
    return [(name, tuple(map(next, given, _FUNCTIONS[name].defaults))) for name in names]


@converter(
    *_CELLS,
    activations=_FUNCTIONS,
    direction=("forward", "reverse", "bidirectional"),
    layout=(0, 1),
)
def _recurrent(op: Operation) -> list[Value]:
    op.require(op.input().ndim == op.input(2).ndim == 3, "X and R need three axes")
    x = op.widen(op.transpose(op.input(), (1, 0, 2) if op["layout"] else (0, 1, 2)))
    (steps, batch, depth), width = x.shape, op.get("hidden_size", op.input(2).shape[2])
    reversals = {"forward": [False], "reverse": [True]}.get(op["direction"], [False, True])
    (count, defaults), ways = _CELLS[op.type], len(reversals)
    rows, activations = count * width, _activations(op, op["activations"] or defaults * ways)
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
    variant = bool(op["linear_before_reset"] or op["input_forget"])

    for way, is_reversed in enumerate(reversals):
        outer, inner, biases, peepholes, *initial = (pick(op, y, 0, way) for y in operands)
        first, second = (cut(op, biases, {0: range(n, n + rows)}) for n in (0, rows))
        inputs = op.call(operators.matmul, x, op.transpose(outer, (1, 0)))
        order = {0: range(steps)[::-1]} if is_reversed else {}
        inputs, mask = (
            cut(op, y, order) for y in (op.call(operators.add, inputs, first), is_active)
        )
        states = op.call_many(
            recurrence,
            *(inputs, op.transpose(inner, (1, 0)), second, peepholes, mask, *initial),
            cell=op.type,
            activations=activations[way * len(defaults) :][: len(defaults)],
            limit=op["clip"],
            variant=variant,
        )
        every = cut(op, cut(op, states[0], {0: range(1, steps + 1)}), order)
        if op.optional(4):
            every = op.call(where, op.reshape(is_active, (steps, batch, 1)), every, 0)
        results.append([every, *(pick(op, state, 0, steps) for state in states)])

    outputs = []
    for n, parts in enumerate(zip(*results, strict=True)):
        found = stack(op, parts, 0 if n else 1)
        found = op.transpose(found, (1, 0, 2) if n else (2, 0, 1, 3)) if op["layout"] else found
        outputs.append(op.cast(found, op.input().dtype))
    return outputs
