"""Turns products and convolutions of dequantized operands into those of the integers.

    conv(dequantize(x, a, xz), dequantize(w, b, wz))  ->  dequantize(conv(x - xz, w - wz), a * b)

That needs scales which stay the same along each sum, and sums that fit int32. Constant weights
become signed, and lose their zero points where they then still fit, which spares a correction.
"""

import math

import numpy as np

from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Graph, Node, Value, call, constant
from te.graph.passes.cancel_views import reshaped
from te.graph.rewriting import Rewriter, applied
from te.graph.sizes import is_known

_NARROW = "int4", "uint4", "int8", "uint8"
_LARGEST_STEP = 255  # between an integer and its zero point


def integer_products(graph: Graph) -> Graph:
    def rule(node: Node) -> Value | None:
        if node.operator in (ops.quantized_conv, ops.quantized_matmul):
            return _with_signed_weights(node)
        return _on_integers(node) if node.operator in (ops.conv, ops.matmul) else None

    return Rewriter(graph).run(rule)


def _on_integers(node: Node) -> Value | None:
    left, right = (x.made_by(ops.dequantize) for x in node.inputs)
    if left is None or right is None:
        return None
    (a, a_scale, a_zero), (b, b_scale, b_zero) = left.inputs, right.inputs
    if a.dtype not in _NARROW or b.dtype not in _NARROW or 0 in (a.size, b.size):
        return None
    if (a.shape, b.shape) != (left.output.shape, right.output.shape):
        return None
    is_conv = node.operator is ops.conv
    of_a, of_b = (range(a.ndim), range(1, b.ndim)) if is_conv else ([a.ndim - 1], [b.ndim - 2])
    for (x, *parameters), axes in (left.inputs, of_a), (right.inputs, of_b):
        shapes = ((1,) * (x.ndim - each.ndim) + each.shape for each in parameters)
        if any(shape[n] != 1 for shape in shapes for n in axes):
            return None
    if not _fits_int32(b, b_zero, tuple(of_b)):
        return None
    attributes = {key: each for key, each in node.attributes.items() if key != "declared"}
    if is_conv:
        a_scale, a_zero = reshaped(a_scale, ()), reshaped(a_zero, ())
        b_scale = reshaped(b_scale, (b_scale.size, *[1] * (b.ndim - 2)) * (b_scale.size != 1))
        b_zero = reshaped(b_zero, (b_zero.size,))
    operator = ops.quantized_conv if is_conv else ops.quantized_matmul
    sums = call(operator, a, b, a_zero, b_zero, name=node.name, **attributes)
    assert sums.node is not None
    scale = call(ops.multiply, a_scale, b_scale, name=node.name)
    sums = _with_signed_weights(sums.node) or sums
    return call(ops.dequantize, sums, scale, constant(np.int32(0)), name=node.name)


def _fits_int32(weight: Value, zero: Value, axes: tuple[int, ...]) -> bool:
    if is_known(math.prod(weight.shape[n] for n in axes) * _LARGEST_STEP**2 < 2**31):
        return True
    array, zeros = value_of(weight), value_of(zero)
    if array is None or zeros is None:
        return False
    steps = np.abs(array.astype("int16") - zeros.astype("int16"))
    return bool(steps.sum(axes, "int64").max() * _LARGEST_STEP < 2**31)


def _with_signed_weights(node: Node) -> Value | None:
    x, weight, x_zero, zero = node.inputs
    if (array := value_of(weight)) is None or (zeros := value_of(zero)) is None or not array.size:
        return None
    is_conv, offsets = node.operator is ops.quantized_conv, zeros.astype("int16")
    if not offsets.any() and (weight.dtype == "int8" or ("4" in weight.dtype and not is_conv)):
        return applied(node, x, weight, x_zero, constant(np.zeros((), weight.dtype)))
    if "4" in weight.dtype and not is_conv:  # they stay packed
        return None
    offsets = offsets.reshape(-1, *[1] * (array.ndim - 1)) if is_conv else offsets
    centred = array.astype("int16") - offsets
    if centred.min() >= -128 and centred.max() < 128:
        array, zeros = centred.astype("int8"), np.zeros((), "int8")
    elif is_conv and node.attributes["groups"] > 1:  # a correction would take as long as the sum
        array, zeros = centred, np.zeros((), "int16")
    elif weight.dtype == "uint8":
        array, zeros = ((each ^ 128).view("int8") for each in (array, zeros))
    return applied(node, x, constant(array, weight.name), x_zero, constant(zeros))
