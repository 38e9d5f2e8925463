"""Linear quantization, and products of quantized operands."""

from te.frontend.onnx.converters.constants import counting
from te.frontend.onnx.converters.convolution import convolve
from te.frontend.onnx.converters.products import matrix_product
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.converters.windows import AUTO_PADS
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.tensors import dtype_of
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced
from te.graph.sizes import broadcast_shapes

_BYTES = "int8", "uint8"
_NARROW = "int4", "uint4", *_BYTES, "int16", "uint16"


def scalar(op: Operation, parameter: Value) -> Value:
    op.require(parameter.size == 1, f"{parameter.type} is no scalar")
    return op.reshape(parameter, ())


def zero_point(op: Operation, given: Value | None, dtype: str) -> Value:
    """One number if it is 0 throughout, which spares kernels the work."""
    op.require(given is None or given.dtype == dtype, f"the zero point is not {dtype}")
    if given is None or (given.array is not None and not given.array.any()):
        return op.constant(0, dtype)
    return given


def _spread(op: Operation, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point for the whole of `x`, or for each index of an axis."""
    if parameter.size == 1:
        return op.reshape(parameter, ())
    return op.along(parameter, op.axis(axis, x.ndim), x)


def linear(
    op: Operation, x: Value, scale: Value, zero: Value, axis: int = 1, block_size: int = 0
) -> Value:
    """Quantizes floats, and dequantizes integers."""
    op.require(block_size >= 0, f"block_size is {block_size}")
    if not block_size or scale.size == 1:
        parameters = (_spread(op, each, x, axis) for each in (scale, zero))
        return op.call(ops.quantize if x.is_float else ops.dequantize, x, *parameters)
    axis = op.axis(axis, x.ndim)
    shape = spliced(x.shape, axis, (x.shape[axis] + block_size - 1) // block_size)
    for each in [scale] if zero.size == 1 else [scale, zero]:
        op.require_same(each.shape, shape, f"{each.type} does not fit blocks of {block_size}")
    operator = ops.quantize_by_blocks if x.is_float else ops.dequantize_by_blocks
    return op.call(operator, x, scale, zero, axis=axis, block_size=block_size)


@converter("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(op: Operation) -> Value:
    op.has_no_effect("saturate")  # it is for 8-bit floats
    x, scale, given = op.input(0), op.input(1), op.optional(2)
    default = given.dtype if given else "uint8"
    zero = zero_point(op, given, dtype_of(op["output_dtype"]) if op["output_dtype"] else default)
    op.require(zero.dtype in _NARROW, f"it cannot give {zero.dtype}")
    dtype = dtype_of(op["precision"]) if op["precision"] else scale.dtype
    dtype = dtype if "float" in dtype else "float64"
    axis, block_size = op.get("axis", 1), op.get("block_size", 0)
    if op["precision"] and dtype in ("float16", "bfloat16"):  # the quotient is rounded too
        if block_size and scale.size != 1:
            axis = op.axis(axis, x.ndim)
            blocks = op.call(ops.divide, counting(op, x.shape[axis]), block_size)
            divisor = op.call(ops.take, scale, blocks, axis=axis)
        else:
            divisor = _spread(op, scale, x, axis)
        x = op.round(op.call(ops.divide, op.round(x, dtype), op.round(divisor, dtype)), dtype)
        scale = broadcast(op, op.constant(1, dtype), scale.shape)
    x, scale = (op.widen(op.cast(each, dtype)) for each in (x, scale))
    return linear(op, x, scale, zero, axis, block_size)


@converter("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(op: Operation) -> Value:
    x, scale = op.input(0), op.input(1)
    op.require(x.dtype in (*_NARROW, "int32"), f"it cannot take {x.dtype}")
    zero = zero_point(op, op.optional(2), x.dtype)
    found = linear(op, x, scale, zero, op.get("axis", 1), op.get("block_size", 0))
    return op.cast(found, dtype_of(op["output_dtype"]) if op["output_dtype"] else scale.dtype)


def dynamically_quantized(op: Operation, x: Value) -> list[Value]:
    """In uint8, with its scale and its zero point."""
    x = op.round(x, "float32")
    scale, zero = op.call_many(ops.dynamic_parameters, x)
    return [op.call(ops.quantize, x, scale, zero), scale, zero]


@converter("DynamicQuantizeLinear")
def _dynamic_quantize(op: Operation) -> list[Value]:
    return dynamically_quantized(op, op.input())


def by_row(op: Operation, parameter: Value, a: Value) -> Value:
    """A vector for the left matrix has an entry for each row."""
    is_vector = parameter.ndim == 1 and a.ndim > 1
    return op.reshape(parameter, (parameter.size, 1)) if is_vector else parameter


def integer_product(
    op: Operation, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    zeros = by_row(op, zero_point(op, a_zero, a.dtype), a), zero_point(op, b_zero, b.dtype)
    for x, zero in zip((a, b), zeros, strict=True):
        op.require(x.dtype in _BYTES, f"it cannot take {x.dtype}")
        whole = broadcast_shapes(x.shape, zero.shape)
        op.require_same(whole, x.shape, f"the zero point {zero.type} does not fit {x.type}")
    return matrix_product(op, a, b, *zeros)


@converter("MatMulInteger")
def _integer_matmul(op: Operation) -> Value:
    return integer_product(op, op.input(0), op.input(1), op.optional(2), op.optional(3))


def _integer_conv(op: Operation, x: Value, positions: tuple[int, ...], bias: Value | None) -> Value:
    """`positions` are those of the weights and of the two zero points."""
    weight, zeros = op.input(positions[0]), []
    for operand, position in zip((x, weight), positions[1:], strict=True):
        op.require(operand.dtype in _BYTES, f"it cannot take {operand.dtype}")
        zeros.append(zero_point(op, op.optional(position), operand.dtype))
    return convolve(op, x, weight, bias, scalar(op, zeros[0]), zeros[1])


@converter("ConvInteger", auto_pad=AUTO_PADS)
def _conv_integer(op: Operation) -> Value:
    return _integer_conv(op, op.input(), (1, 2, 3), None)


def scale_of_sums(op: Operation, left: Value, right: Value) -> Value:
    return op.call(ops.multiply, op.round(left, "float32"), op.round(right, "float32"))


def requantized(op: Operation, sums: Value, of_sums: Value, scale: Value, zero: Value) -> Value:
    op.require(zero.dtype in _BYTES, f"it cannot give {zero.dtype}")
    factor = op.call(ops.divide, of_sums, op.round(scale, "float32"))
    return op.call(ops.requantize, sums, factor, zero)


@converter("QLinearMatMul")
def _quantized_matmul(op: Operation) -> Value:
    a = op.input(0)
    sums = integer_product(op, a, op.input(3), op.input(2), op.input(5))
    of_sums = scale_of_sums(op, by_row(op, op.input(1), a), op.input(4))
    return requantized(op, sums, of_sums, op.input(6), op.input(7))


def channels_first(op: Operation, x: Value, is_last: bool) -> Value:
    op.require(x.ndim >= 3, f"{x.type} is no image")
    return op.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1))) if is_last else x


def channels_back(op: Operation, x: Value, is_last: bool) -> Value:
    return op.transpose(x, (0, *range(2, x.ndim), 1)) if is_last else x


@converter("QLinearConv", "com.microsoft.QLinearConv", auto_pad=AUTO_PADS)
def _quantized_conv(op: Operation) -> Value:
    x = channels_first(op, op.input(), op["channels_last"])
    sums = _integer_conv(op, x, (3, 2, 5), op.optional(8))
    of_sums = scale_of_sums(op, scalar(op, op.input(1)), _spread(op, op.input(4), sums, 1))
    found = requantized(op, sums, of_sums, scalar(op, op.input(6)), scalar(op, op.input(7)))
    return channels_back(op, found, op["channels_last"])
