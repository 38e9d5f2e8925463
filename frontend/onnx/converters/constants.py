"""Operators whose results are known once the shapes are."""

import math

import numpy as np

import te
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded
from te.frontend.onnx.tensors import dtype_of
from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Value, call
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Size, is_symbolic

_LONGEST_RANGE = 2.0**62
_CONSTANT_FORMS = {
    "value": None,
    "sparse_value": None,
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


@converter("Constant", value_string=(), value_strings=())
def _constant(op: Operation) -> Value:
    given = [(op[name], dtype) for name, dtype in _CONSTANT_FORMS.items()]
    values = [op.constant(value, dtype) for value, dtype in given if value is not None]
    op.require(len(values) == 1, f"it has {len(values)} values")
    return values[0]


@converter("ConstantOfShape")
def _constant_of_shape(op: Operation) -> Value:
    value = op.get("value", np.zeros((), "float32"))
    op.require(value.size == 1, "its value is no scalar")
    return broadcast(op, op.constant(value.reshape(())), op.sizes(0) or ())


@converter("Shape")
def _shape(op: Operation) -> Value:
    return value_with(op.input().shape[op["start"] : op["end"]], "int64", op.name)


@converter("Size")
def _size(op: Operation) -> Value:
    return value_with(op.input().size, "int64", op.name)


def counting(op: Operation, count: Size, dtype: str = "int64") -> Value:
    """0, 1, 2 and so on."""
    return call(ops.arange, name=op.name, start=0, count=count, step=1, dtype=dtype)


def _computed_floats(op: Operation) -> Value:
    """A Range, in float64 as for constant operands."""
    start, limit, delta = (op.round(op.reshape(x, ()), "float64") for x in op.inputs())
    steps = op.call(ops.divide, op.call(ops.subtract, limit, start), delta)
    is_finite = op.call(ops.less, op.call(ops.absolute, steps), _LONGEST_RANGE)
    count = op.call(ops.where, is_finite, op.call(ops.maximum, op.call(ops.ceil, steps), 0), -1)
    count = op.size_in(op.round(count, "int64"))
    op.require(count >= 0, "its delta is 0, or its length is not finite")
    (count,) = op.named([te.max(count, 0)])
    offsets = op.call(ops.multiply, counting(op, count, "float64"), delta)
    return op.cast(op.call(ops.add, start, offsets), op.input().dtype)


@converter("Range")
def _range(op: Operation) -> Value:
    op.has_no_effect("stash_type")  # nothing is accumulated
    if op.input().is_float and any(value_of(unrounded(x)) is None for x in op.inputs()):
        return _computed_floats(op)
    start, limit, delta = op.size(0), op.size(1), op.size(2)
    op.require(delta != 0, "its delta is 0")
    if is_symbolic(start, limit, delta):
        span = op.simplified(te.if_then_else(delta > 0, limit - start, start - limit))
        op.assume(op.is_late(span) or span >= 0)
        (count,), dtype = (
            op.named([(te.max(span, 0) + abs(delta) - 1) // abs(delta)]),
            op.input().dtype,
        )
        return call(ops.arange, name=op.name, start=start, count=count, step=delta, dtype=dtype)
    is_float = op.input().is_float
    count = math.ceil((limit - start) / delta) if is_float else len(range(start, limit, delta))
    found = op.constant(start + np.arange(max(count, 0)) * delta, op.widen(op.input()).dtype)
    return op.cast(found, op.input().dtype)


_WINDOWS = {
    "BlackmanWindow": (0.42, 0.5, 0.08),
    "HammingWindow": (25 / 46, 21 / 46, 0),
    "HannWindow": (0.5, 0.5, 0),
}


@converter(*_WINDOWS)
def _window(op: Operation) -> Value:
    """ONNX's bodies for these have the digits of a float32, for any dtype."""
    size, (level, first, second) = op.number(0), _WINDOWS[op.type]
    op.require(size >= 0, f"its size is {size}")
    angles = 2 * np.pi * np.arange(size) / max(size if op["periodic"] else size - 1, 1)
    found = op.get("alpha", level) - op.get("beta", first) * np.cos(angles)
    return op.constant(found + second * np.cos(2 * angles), dtype_of(op["output_datatype"]))


@converter("EyeLike")
def _eye(op: Operation) -> Value:
    x = op.input()
    op.require(x.ndim == 2, "its input is no matrix")
    dtype = dtype_of(op["dtype"]) if op["dtype"] else x.dtype
    rows, columns = (counting(op, size) for size in x.shape)
    diagonals = op.call(ops.subtract, columns, op.reshape(rows, (rows.size, 1)))
    return op.cast(op.call(ops.equal, diagonals, op["k"]), dtype)
