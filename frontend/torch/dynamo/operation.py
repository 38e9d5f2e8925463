"""One ATen node, as its converter sees it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

import te
from te.frontend.torch.dynamo.tensors import Unsupported, dtype_of, numpy_dtype, shape_of
from te.graph import ir
from te.graph import operators as ops
from te.graph.ir import Operator, Value
from te.graph.operators.common import spliced, working_dtype
from te.graph.passes.cancel_views import reshaped, transposed
from te.graph.sizes import Shape, Size, is_known, is_symbolic, simplified


class Operation:
    """`shape` and `dtype` are those of the first result, to which the converter's is brought."""

    def __init__(self, node: Any) -> None:
        self.node, self.name = node, node.name
        traced = node.meta["val"]
        first = traced[0] if isinstance(traced, list | tuple) else traced
        first = next(x for x in traced if x is not None) if first is None else first
        self.shape, self.dtype = shape_of(first), dtype_of(first.dtype)
        # 16-bit floats are computed in float32, as in PyTorch.
        self.working = "int32" if self.dtype == "bool" else working_dtype(self.dtype)

    def wants(self, position: int) -> bool:
        """Whether this one of several results is read."""
        return any(user.args[1] == position for user in self.node.users)

    def require(self, condition: object, otherwise: str) -> None:
        if not is_known(condition):
            raise Unsupported(otherwise)

    def call(self, operator: Operator, *operands: Any, **attributes: Any) -> Value:
        """A number takes the dtype of the last tensor."""
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Value)), self.working)
        inputs = [x if isinstance(x, Value) else self.cast(x, dtype) for x in operands]
        if operator.kind is ir.Kind.ELEMENTWISE:
            # It broadcasts by itself, and a broadcast with several readers would be stored.
            whole = ir.call(operator, *inputs, **attributes).shape
            inputs = [x.node.inputs[0] if x.node and is_broadcast(x) else x for x in inputs]
            return self.broadcast(ir.call(operator, *inputs, name=self.name, **attributes), whole)
        return ir.call(operator, *inputs, name=self.name, **attributes)

    def cast(self, x: Any, dtype: str) -> Value:
        """Of a tensor, a number or a size."""
        if isinstance(x, Value):
            return x if x.dtype == dtype else self.call(ops.cast, x, dtype=dtype)
        if is_symbolic(x):
            return self.cast(self.call(ops.sizes, values=(x,), shape=(), dtype="int64"), dtype)
        with np.errstate(all="ignore"):
            return ir.constant(np.asarray(x).astype(numpy_dtype(dtype)), self.name)

    def widen(self, x: Any) -> Value:
        """In the dtype that the result is computed with."""
        return self.cast(x, self.working)

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        return reshaped(x, tuple(shape), self.name)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return transposed(x, tuple(axes), self.name)

    def broadcast(self, x: Value, shape: Sequence[Size]) -> Value:
        shape = simplified(shape)
        if x.shape == shape:
            return x
        if x.size == te.tir.simplify(math.prod(shape)):
            return self.reshape(x, shape)
        source = x.node.inputs[0] if x.node and is_broadcast(x) else x
        return ir.call(ops.broadcast_to, source, name=self.name, shape=shape)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """Shaped to broadcast along `axis`."""
        return self.reshape(vector, (vector.size, *[1] * (rank - axis - 1)))

    def slice(self, x: Value, axis: int, start: Size, count: Size, step: Size = 1) -> Value:
        if is_known(te.all(start == 0, step == 1, count == x.shape[axis])):
            return x
        starts, steps = spliced([0] * x.ndim, axis, start), spliced([1] * x.ndim, axis, step)
        counts = spliced(x.shape, axis, count)
        return self.call(ops.slice_, x, starts=starts, counts=counts, steps=steps)

    def arange(self, count: Size) -> Value:
        return self.call(ops.arange, start=0, count=count, step=1, dtype="int64")

    def sum(self, x: Value, axes: Shape) -> Value:
        """The axes stay, with a size of 1."""
        axes = tuple(axis for axis in axes if x.shape[axis] != 1)
        return self.call(ops.reduce_sum, x, axes=axes) if axes else x

    def mean(self, x: Value, axes: Shape, correction: float = 0) -> Value:
        count = self.cast(math.prod(x.shape[axis] for axis in axes), x.dtype)
        if correction:
            count = self.call(ops.maximum, self.call(ops.subtract, count, correction), 0)
        return self.call(ops.divide, self.sum(x, axes), count)

    def moments(self, x: Value, axes: Shape, correction: float = 0) -> tuple[Value, Value]:
        """The mean and the variance."""
        mean = self.mean(x, axes)
        return mean, self.mean(self.call(ops.squared_difference, x, mean), axes, correction)


def is_broadcast(x: Value) -> bool:
    return x.made_by(ops.broadcast_to) is not None


def axes_of(x: Value, dims: int | Sequence[int] | None) -> Shape:
    """None and no dimensions both stand for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return tuple(sorted({dim % x.ndim for dim in listed})) if x.ndim else ()


# Each takes the operation, and then all arguments in the order of the operator's schema.
CONVERTERS: dict[Any, Callable[..., Any]] = {}
_Convert = TypeVar("_Convert", bound=Callable[..., Any])


def converter(names: str) -> Callable[[_Convert], _Convert]:
    """Registers the function for overloads of ATen, such as "add.Tensor relu"."""

    def register(convert: _Convert) -> _Convert:
        for name in names.split():
            packet, _, overload = name.partition(".")
            # An older PyTorch lacks a few.
            if found := getattr(getattr(torch.ops.aten, packet, None), overload or "default", None):
                assert found not in CONVERTERS, name
                CONVERTERS[found] = convert
        return convert

    return register
