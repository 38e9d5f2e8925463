"""Linear quantization, and products of quantized operands. Those are computed in int32."""

import numpy as np

from te.frontend.onnx.converters.convolution import convolve
from te.frontend.onnx.converters.products import matrix_product
from te.frontend.onnx.converters.windows import AUTO_PADS
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.tensors import dtype_of
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced


def _quantized(op: Operation, x: Value, zero: Value) -> Value:
    limits = np.iinfo(zero.dtype)
    found = op.call(ops.quantize, op.widen(x), zero, low=limits.min, high=limits.max)
    return op.cast(found, zero.dtype)


def _spread(op: Operation, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point for the whole of `x`, for each index of an axis, or for blocks."""
    if parameter.size == 1:
        return op.reshape(parameter, ())
    axis = op.axis(axis, x.ndim)
    if not block:
        return op.along(parameter, axis, x)
    fits = parameter.shape == spliced(x.shape, axis, -(-x.shape[axis] // block))
    op.require(fits, f"{parameter.type} does not fit blocks of {block}")
    return op.call(ops.take, parameter, op.constant(np.arange(x.shape[axis]) // block), axis=axis)


def _parameters(op: Operation, dtype: str) -> list[Value]:
    x, axis, block = op.input(), op.get("axis", 1), op.get("block_size", 0)
    given = op.input(1), op.optional(2) or op.constant(0, dtype)
    op.require(given[1].dtype == dtype, f"the zero point is not {dtype}")
    return [_spread(op, parameter, x, axis, block) for parameter in given]


@converter("QuantizeLinear")
def _quantize(op: Operation) -> Value:
    op.has_no_effect("saturate")  # it is for 8-bit floats
    default = (op.optional(2) or op.constant(0, "uint8")).dtype
    scale, zero = _parameters(op, dtype_of(op["output_dtype"]) if op["output_dtype"] else default)
    dtype = dtype_of(op["precision"]) if op["precision"] else scale.dtype
    dtype = dtype if "float" in dtype else "float64"
    convert = op.round if op["precision"] else op.cast
    quotient = op.call(ops.divide, convert(op.input(), dtype), convert(scale, dtype))
    return _quantized(op, convert(quotient, dtype), zero)


def _centred(op: Operation, x: Value, zero: Value | None) -> Value:
    op.require(np.can_cast(x.dtype, "int32"), f"it cannot take {x.dtype}")
    x = op.cast(x, "int32")
    if zero is None or (zero.array is not None and not zero.array.any()):
        return x
    return op.call(ops.subtract, x, op.cast(zero, "int32"))


@converter("DequantizeLinear")
def _dequantize(op: Operation) -> Value:
    scale, zero = _parameters(op, op.input().dtype)
    steps = op.cast(_centred(op, op.input(), zero), "float32")
    dtype = dtype_of(op["output_dtype"]) if op["output_dtype"] else scale.dtype
    return op.cast(op.call(ops.multiply, steps, op.cast(scale, "float32")), dtype)


def _by_row(op: Operation, parameter: Value | None) -> Value | None:
    """A vector for the left matrix has an entry for each row."""
    is_vector = parameter and parameter.ndim == 1 and op.input().ndim > 1
    return op.reshape(parameter, (parameter.size, 1)) if parameter and is_vector else parameter


@converter("MatMulInteger")
def _integer_matmul(op: Operation) -> Value:
    left = _centred(op, op.input(0), _by_row(op, op.optional(2)))
    return matrix_product(op, left, _centred(op, op.input(1), op.optional(3)))


def _integer_conv(op: Operation, positions: tuple[int, ...], bias: Value | None) -> Value:
    x, weight = map(op.input, positions[:2])
    zeros = [op.optional(position) for position in positions[2:]]
    x = _centred(op, x, zeros[0] and op.reshape(zeros[0], ()))
    return convolve(
        op, x, _centred(op, weight, zeros[1] and _spread(op, zeros[1], weight, 0)), bias
    )


@converter("ConvInteger", auto_pad=AUTO_PADS)
def _conv_integer(op: Operation) -> Value:
    return _integer_conv(op, (0, 1, 2, 3), None)


def _requantized(op: Operation, sums: Value, left: Value, right: Value) -> Value:
    left, right, scale = (op.cast(x, "float32") for x in (left, right, op.input(6)))
    factor = op.call(ops.divide, op.call(ops.multiply, left, right), scale)
    return _quantized(op, op.call(ops.multiply, op.cast(sums, "float32"), factor), op.input(7))


@converter("QLinearMatMul")
def _quantized_matmul(op: Operation) -> Value:
    left = _centred(op, op.input(0), _by_row(op, op.input(2)))
    sums = matrix_product(op, left, _centred(op, op.input(3), op.input(5)))
    return _requantized(op, sums, _by_row(op, op.input(1)) or op.input(1), op.input(4))


@converter("QLinearConv", auto_pad=AUTO_PADS)
def _quantized_conv(op: Operation) -> Value:
    sums = _integer_conv(op, (0, 3, 2, 5), op.optional(8))
    return _requantized(op, sums, op.reshape(op.input(1), ()), _spread(op, op.input(4), sums, 1))
