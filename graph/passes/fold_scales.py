"""Folds the scale of a quantized result into that of the integer sums which it comes from.

    quantize(relu(dequantize(sums, a) + b), s)    ->    quantize(dequantize(sums, a / s) + b / s, 1)

That spares a division, and an activation that saturation implies. It rounds as QLinearConv does.
"""

import contextlib
from typing import Any

import numpy as np

from te.graph import operators as ops
from te.graph.ir import Graph, Node, Value, call, constant
from te.graph.rewriting import Rewriter, applied


def fold_scales(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)

    def rule(node: Node) -> Value | None:
        if node.operator is not ops.quantize:
            return None
        x, scale, zero = node.inputs
        if scale.array is None or zero.array is None or scale.size != 1 or zero.size != 1:
            return None
        if not 0 < (step := scale.array.item()) < np.inf or (x.dtype, x.shape) != (
            "float32",
            node.output.shape,
        ):
            return None
        x, divider = _unclipped(node), _Divider(rewriter, step)
        with contextlib.suppress(FloatingPointError, _Opaque), np.errstate(all="raise"):
            if (quotient := divider.divided(x)) and divider.has_sums:
                x, scale = quotient, constant(np.float32(1))
        return applied(node, x, scale, zero)

    return rewriter.run(rule)


def _unclipped(node: Node) -> Value:
    """What it quantizes, without a ReLU or a clip whose bounds saturate."""
    x, scale, zero = node.inputs
    if (clip := x.made_by(ops.relu, ops.clip)) is None:
        return x
    low, high = (
        (0, None) if clip.operator is ops.relu else map(clip.attributes.get, ("low", "high"))
    )
    assert ops.quantize.evaluate is not None
    with np.errstate(all="ignore"):
        bounds = np.array(
            [-np.inf if low is None else low, np.inf if high is None else high], x.dtype
        )
        ends = ops.quantize.evaluate(bounds, scale.array, zero.array)
    return clip.inputs[0] if tuple(ends.ravel()) == ops.limits(zero.dtype) else x


class _Opaque(Exception):
    """No constant can take the division."""


class _Divider:
    def __init__(self, rewriter: Rewriter, step: float) -> None:
        self.rewriter, self.step, self.has_sums = rewriter, np.float32(step), False

    def number(self, value: Any) -> Value:
        if value is None:
            raise _Opaque
        return constant(np.asarray(value, "float32") / self.step)

    def divided(self, x: Value) -> Value:
        if (node := x.node) is None:
            return self.number(x.array)
        operator, inputs = node.operator, node.inputs
        if operator is ops.dequantize:  # to do that again costs less than to store it
            is_sum = inputs[0].made_by(ops.quantized_conv, ops.quantized_matmul) is not None
            if is_sum and not self.rewriter.is_private(x):
                raise _Opaque
            self.has_sums |= is_sum
            return applied(node, inputs[0], self.number(inputs[1].array), inputs[2])
        if not self.rewriter.is_private(x):
            raise _Opaque
        if operator in (ops.add, ops.subtract):
            return applied(node, *map(self.divided, inputs))
        if operator in (ops.relu, ops.leaky_relu, ops.reshape, ops.transpose):
            return applied(node, self.divided(inputs[0]), *inputs[1:])
        if operator is ops.multiply and inputs[1].array is not None:
            return applied(node, self.divided(inputs[0]), inputs[1])
        if operator is not ops.clip:
            raise _Opaque
        found = self.divided(inputs[0])
        for limit, key in (ops.maximum, "low"), (ops.minimum, "high"):
            if (bound := node.attributes[key]) is not None:
                found = call(limit, found, self.number(bound), name=node.name)
        return found
