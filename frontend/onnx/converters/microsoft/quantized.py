"""Operators on 8-bit tensors. Those that are no products dequantize, compute and quantize."""

from te.frontend.onnx.converters.microsoft.attention import Columns, packed_attention
from te.frontend.onnx.converters.microsoft.normalization import embed_layer_norm
from te.frontend.onnx.converters.normalization import softmax
from te.frontend.onnx.converters.pooling import pool
from te.frontend.onnx.converters.quantization import (
    by_row,
    channels_back,
    channels_first,
    dynamically_quantized,
    integer_product,
    linear,
    requantized,
    scalar,
    scale_of_sums,
    zero_point,
)
from te.frontend.onnx.converters.reductions import reduce
from te.frontend.onnx.converters.shapes import concatenate
from te.frontend.onnx.converters.windows import AUTO_PADS, sliding_window
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value


def _converted(op: Operation, x: Value, scale: int, zero: int, dtype: str) -> Value:
    """Quantized or dequantized, with the parameters at these positions."""
    offset = zero_point(op, op.optional(zero), dtype)
    return linear(op, x, scalar(op, op.input(scale)), scalar(op, offset))


def _real(op: Operation, position: int = 0) -> Value:
    """An input that its scale and its zero point follow."""
    x = op.input(position)
    op.require("int" in x.dtype, f"it cannot take {x.dtype}")
    return _converted(op, x, position + 1, position + 2, x.dtype)


def _result(op: Operation, x: Value, position: int = 3, like: int = 0) -> Value:
    return _converted(op, x, position, position + 1, op.input(like).dtype)


@converter("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _binary(op: Operation) -> Value:
    operator = ops.add if op.type == "QLinearAdd" else ops.multiply
    return _result(op, op.call(operator, _real(op, 0), _real(op, 3)), 6)


@converter("com.microsoft.QLinearSigmoid")
def _sigmoid(op: Operation) -> Value:
    return _result(op, op.call(ops.sigmoid, _real(op)))


@converter("com.microsoft.QLinearLeakyRelu")
def _leaky_relu(op: Operation) -> Value:
    return _result(op, op.call(ops.leaky_relu, _real(op), slope=op["alpha"]))


@converter("com.microsoft.QLinearSoftmax")
def _softmax(op: Operation) -> Value:
    return _result(op, softmax(op, _real(op), op["opset"]))


@converter("com.microsoft.QLinearWhere")
def _where(op: Operation) -> Value:
    return _result(op, op.call(ops.where, op.input(0), _real(op, 1), _real(op, 4)), 7, like=1)


@converter("com.microsoft.QLinearConcat")
def _concatenate(op: Operation) -> Value:
    parts = [_real(op, n) for n in range(2, len(op.inputs()), 3)]
    return _result(op, concatenate(op, parts, op.axis(op["axis"], parts[0].ndim)), 0, like=1)


@converter("com.microsoft.QLinearReduceMean")
def _mean(op: Operation) -> Value:
    x = _real(op)
    axes = tuple(sorted(op.axes(op["axes"] or range(x.ndim), x.ndim)))
    found, kept = reduce(op, "Mean", x, axes), [y for n, y in enumerate(x.shape) if n not in axes]
    return _result(op, found if op["keepdims"] else op.reshape(found, kept))


@converter(
    "com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool", auto_pad=AUTO_PADS
)
def _average_pool(op: Operation) -> Value:
    x = channels_first(op, _real(op), op["channels_last"])
    if op.type == "QLinearGlobalAveragePool":
        found = reduce(op, "Mean", x, tuple(range(2, x.ndim)))
    else:
        found = pool(op, x, "avg", sliding_window(op, op["kernel_shape"] or (), x.shape[2:]))
    return channels_back(op, _result(op, found), op["channels_last"])


@converter("com.microsoft.NhwcMaxPool", auto_pad=AUTO_PADS)
def _max_pool(op: Operation) -> Value:
    x = channels_first(op, op.input(), is_last=True)
    found = pool(op, x, "max", sliding_window(op, op["kernel_shape"] or (), x.shape[2:]))
    return channels_back(op, found, is_last=True)


@converter("com.microsoft.QGemm")
def _gemm(op: Operation) -> Value:
    a, b, bias = op.input(0), op.input(3), op.optional(6)
    op.require(a.ndim == b.ndim == 2, "it takes matrices")
    a, b = (op.transpose(x, (1, 0)) if op[f"trans{y}"] else x for x, y in ((a, "A"), (b, "B")))
    sums = product = integer_product(op, a, b, op.optional(2), op.optional(5))
    if bias is not None:
        sums = op.call(ops.add, product, op.cast(bias, "int32"))
        op.require_same(sums.shape, product.shape, "C is larger than the product")
    of_sums = scale_of_sums(op, op.call(ops.multiply, op.input(1), op["alpha"]), op.input(4))
    if op.optional(7) is None and op.optional(8) is None:
        return op.call(ops.dequantize, sums, of_sums, op.constant(0, "int32"))
    return requantized(op, sums, of_sums, op.input(7), op.optional(8) or op.constant(0, a.dtype))


def _real_product(
    op: Operation,
    left: tuple[Value, Value, Value | None],
    right: tuple[Value, Value, Value | None],
    bias: Value | None,
) -> Value:
    """Each operand is the integers, a scale and a zero point."""
    (a, a_scale, a_zero), (b, b_scale, b_zero) = left, right
    sums = integer_product(op, a, b, a_zero, b_zero)
    of_sums = scale_of_sums(op, by_row(op, a_scale, a), b_scale)
    found = op.call(ops.dequantize, sums, of_sums, op.constant(0, "int32"))
    if bias is not None:
        found = op.call(ops.add, found, op.along(bias, found.ndim - 1, found))
    return op.cast(found, b_scale.dtype)


@converter("com.microsoft.MatMulIntegerToFloat")
def _matmul_to_float(op: Operation) -> Value:
    left, right = ((op.input(n), op.input(n + 2), op.optional(n + 4)) for n in (0, 1))
    return _real_product(op, left, right, op.optional(6))


@converter("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(op: Operation) -> Value:
    a, scale, zero = dynamically_quantized(op, op.input())
    right = op.input(1), op.input(2), op.optional(3)
    return _real_product(op, (a, scale, zero), right, op.optional(4))


@converter("com.microsoft.QAttention", do_rotary=(0,), past_present_share_buffer=(0,))
def _attention(op: Operation) -> list[Value | None]:
    def project(columns: Columns) -> Value:
        left, zero = (op.input(0), op.input(3), op.optional(6)), op.optional(7)
        right = columns(op.input(1)), columns(op.input(4)), zero and columns(zero)
        return _real_product(op, left, right, None)

    return packed_attention(op, project, op.optional(5), op.optional(8), None)


@converter("com.microsoft.QEmbedLayerNormalization")
def _embed_layer_norm(op: Operation) -> list[Value]:
    def real(position: int) -> Value:
        x = op.input(position)
        return _converted(op, x, position + 6, position + 11, x.dtype)

    return embed_layer_norm(op, real, None)[:2]
