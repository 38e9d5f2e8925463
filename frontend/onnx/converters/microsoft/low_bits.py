"""Weights and tables whose integers are packed into bytes, with a scale for each block."""

from te.frontend.onnx.converters.products import matrix_product
from te.frontend.onnx.converters.quantization import linear, zero_point
from te.frontend.onnx.converters.shapes import slice_axes
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded
from te.graph import ir
from te.graph import operators as ops
from te.graph.ir import Value

_BITS = 2, 4, 8
_INT8_ACTIVATIONS = 4  # the accuracy level that allows them


def _unpacked(op: Operation, x: Value, count: int) -> Value:
    op.require(x.dtype == "uint8", f"{x.type} is not packed into bytes")
    op.require(x.shape[-1] * 8 >= count * op["bits"], f"a row of {x.type} is too short")
    if op["bits"] == 8 and x.shape[-1] == count:
        return x
    return op.call(ops.unpack_bits, x, bits=op["bits"], count=count)


def _as_rows(op: Operation, x: Value, rows: int, columns: int) -> Value:
    op.require(x.size == rows * columns, f"{x.type} does not fit K, N, bits and block_size")
    return op.reshape(x, (rows, columns))


@converter("com.microsoft.MatMulNBits", bits=_BITS, accuracy_level=range(5), weight_prepacked=(0,))
def _matmul(op: Operation) -> Value:
    op.has_no_effect("weight_prepacked")
    a, depth, width, size, bits = op.input(), op["K"], op["N"], op["block_size"], op["bits"]
    op.require(min(depth, width, size) > 0 and size % 8 == 0, "K, N or block_size is wrong")
    op.require_same(a.shape[-1:], (depth,), f"{a.type} does not fit K={depth}")
    blocks, given, order = -(-depth // size), op.optional(3), op.optional(4)
    weight = _unpacked(op, _as_rows(op, op.input(1), width, blocks * size * bits // 8), depth)
    scales, fractions = _as_rows(op, op.input(2), width, blocks), None
    middle = 2 ** (bits - 1)
    if given is None:
        zeros = op.constant(middle, weight.dtype)
    elif given.is_float:  # what is left after the nearest integer gets a small product of its own
        given = op.widen(_as_rows(op, given, width, blocks))
        zeros = op.call(ops.quantize, given, 1, op.constant(0, weight.dtype))
        fractions = op.call(ops.subtract, given, op.cast(zeros, given.dtype))
    else:
        zeros = _unpacked(op, _as_rows(op, given, width, -(-blocks * bits // 8)), blocks)

    def by_weight(x: Value) -> Value:
        """`order` has the block of each weight of a row."""
        if order is None or not x.ndim:
            return x
        return op.call(ops.take, x, slice_axes(op, order, {0: range(depth)}), axis=1)

    if op["accuracy_level"] == _INT8_ACTIVATIONS and order is None:
        rows = op.round(op.reshape(a, (1, depth)) if a.ndim == 1 else a, "float32")
        operands = rows, weight, unrounded(scales), *[zeros] * (given is not None)
        # Not by `op.call`, which would widen the scales.
        found = ir.call(ops.block_dense, *operands, name=op.name, block_size=size, zero=middle)
        found = op.cast(op.reshape(found, (*a.shape[:-1], width)), a.dtype)
    else:
        size = size if order is None else 1
        real = linear(op, weight, by_weight(scales), by_weight(zeros), 1, size)
        found = matrix_product(op, a, op.transpose(real, (1, 0)))
    if fractions is not None:
        offsets = op.transpose(by_weight(op.call(ops.multiply, fractions, scales)), (1, 0))
        found = op.call(ops.subtract, found, matrix_product(op, _block_sums(op, a, size), offsets))
    bias = op.optional(5)
    return found if bias is None else op.call(ops.add, found, op.along(bias, a.ndim - 1, found))


def _block_sums(op: Operation, a: Value, size: int) -> Value:
    none, rows, blocks = (0,) * a.ndim, a.shape[:-1], -(-op["K"] // size)
    a = op.call(ops.pad, a, before=none, after=(*none[1:], blocks * size - a.shape[-1]), value=0)
    sums = op.call(ops.reduce_sum, op.reshape(a, (*rows, blocks, size)), axes=(a.ndim,))
    return op.widen(op.reshape(sums, (*rows, blocks)))


@converter("com.microsoft.GatherBlockQuantized", bits=_BITS)
def _gather(op: Operation) -> Value:
    table, indices, scales, zeros = op.input(0), op.input(1), op.input(2), op.optional(3)
    op.has_no_effect("bits")  # unless they are packed
    op.require(op["block_size"] > 0, f"block_size is {op['block_size']}")
    axis = op.axis(op["gather_axis"], table.ndim)
    if table.dtype == "uint8":
        table = _unpacked(op, table, table.shape[-1] * 8 // op["bits"])
        middle = op.constant(2 ** (op["bits"] - 1), table.dtype)
        zeros = middle if zeros is None else _unpacked(op, zeros, scales.shape[-1])
    zeros = zero_point(op, zeros, table.dtype)
    real = linear(op, table, scales, zeros, op["quantize_axis"], op["block_size"])
    # An index that is out of range gives zeros.
    inside = op.call(ops.clip, indices, low=-table.shape[axis], high=table.shape[axis] - 1)
    flags = op.call(ops.equal, inside, indices)
    flags = op.reshape(flags, (*indices.shape, *[1] * (table.ndim - axis - 1)))
    return op.call(ops.where, flags, op.call(ops.take, real, inside, axis=axis), 0)
