"""The recurrent part of an RNN, a GRU or an LSTM, as a scan."""

from collections.abc import Callable
from typing import Any

import te
import topi
from te.graph.ir import Kind, operator
from te.graph.operators.activations import scalar_softplus
from te.graph.operators.arithmetic import scalar_expm1
from te.graph.operators.common import Scalar, compute, shape_of

GATE_COUNTS = {"rnn": 1, "gru": 3, "lstm": 4}
_ACTIVATIONS: dict[str, Callable[..., Scalar]] = {
    "affine": lambda x, slope, offset: x * slope + offset,
    "elu": lambda x, alpha: te.if_then_else(x < 0, scalar_expm1(x) * alpha, x),
    "hard_sigmoid": lambda x, slope, offset: te.max(te.min(x * slope + offset, 1), 0),
    "leaky_relu": lambda x, slope: te.if_then_else(x < 0, x * slope, x),
    "relu": lambda x: te.max(x, 0),
    "scaled_tanh": lambda x, scale, slope: te.tanh(x * slope) * scale,
    "sigmoid": te.sigmoid,
    "softplus": scalar_softplus,
    "softsign": lambda x: x / (1 + te.abs(x)),
    "tanh": te.tanh,
    "thresholded_relu": lambda x, threshold: te.if_then_else(x < threshold, 0, x),
}
Activation = tuple[str, tuple[float, ...]]  # a function's name, and its parameters


@operator(Kind.OPAQUE)
def recurrence(
    inputs: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor,
    peepholes: te.Tensor,
    is_active: te.Tensor,
    *initial: te.Tensor,
    cell: str,
    activations: tuple[Activation, ...],
    limit: float | None,
    resets_after_product: bool,
    couples_gates: bool,
) -> Any:
    """Each state before the first step and after each, as (steps + 1, batch, width).

    `inputs` is the input's share of the gates, and `weight` and `bias` give that of the hidden
    state. A GRU's gates are in the order update, reset, new, and an LSTM's input, output, forget,
    cell. An LSTM that `couples_gates` has 1 - input as its forget gate. `limit` clips the gates.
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
        return _ACTIVATIONS[name](x, *parameters)

    def gate(n: int, function: int, share: Scalar, t: Scalar, b: Scalar, j: Scalar) -> Scalar:
        x = inputs(t - 1, b, n * width + j) + share
        return activate(function, te.min(te.max(x, -limit), limit) if limit else x)

    resets_first = cell == "gru" and not resets_after_product
    hidden = product(before, 0, 2 if resets_first else GATE_COUNTS[cell])

    def share(n: int, t: Scalar, b: Scalar, j: Scalar) -> Scalar:
        return hidden(t, b, n * width + j)

    def reset(*at: Scalar) -> Scalar:
        return gate(1, 0, share(1, *at), *at)

    if resets_first:
        late = product(compute(shape, lambda *at: reset(*at) * before(*at), "reset"), 2, 1)

    def after(t: Scalar, b: Scalar, j: Scalar) -> list[Scalar]:
        at = t, b, j
        if cell == "rnn":
            return [gate(0, 0, share(0, *at), *at)]
        if cell == "gru":
            kept = gate(0, 0, share(0, *at), *at)
            new = gate(2, 1, late(*at) if resets_first else reset(*at) * share(2, *at), *at)
            return [(1 - kept) * new + kept * before(*at)]

        def peephole_gate(n: int, memory: Scalar) -> Scalar:
            return gate(n, 0, share(n, *at) + peepholes(n * width + j) * memory, *at)

        old = states[1](t - 1, b, j)
        kept = 1 - peephole_gate(0, old) if couples_gates else peephole_gate(2, old)
        memory = kept * old + peephole_gate(0, old) * gate(3, 1, share(3, *at), *at)
        return [peephole_gate(1, memory) * activate(2, memory), memory]

    def update(n: int) -> te.Tensor:
        def element(t: Scalar, b: Scalar, j: Scalar) -> Scalar:
            return te.if_then_else(is_active(t - 1, b), after(t, b, j)[n], states[n](t - 1, b, j))

        return compute(shape, element, "step")

    firsts = [topi.expand_dims(x, 0) for x in initial]
    return te.scan(firsts, list(map(update, range(len(states)))), states)
