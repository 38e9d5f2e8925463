"""Reads and writes at the indices that a tensor holds."""

import math
from collections.abc import Sequence
from typing import Any

from te.frontend.torch.dynamo.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced
from te.graph.sizes import Shape, broadcast_shapes

_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _checked(op: Operation, index: Value, size: Any) -> Value:
    """For the operators that take no negative index."""
    listed = op.reshape(index, (*index.shape, 1))
    return op.call(ops.flat_index, listed, sizes=(size,), wraps=False)


@converter("embedding")
def _embedding(op: Operation, table: Value, index: Value, *_: Any) -> Value:
    return op.call(ops.take, table, _checked(op, index, table.shape[0]), axis=0)


@converter("index_select")
def _index_select(op: Operation, x: Value, dim: int, index: Value) -> Value:
    op.require(x.ndim > 0, "a scalar")
    return op.call(ops.take, x, _checked(op, index, x.shape[dim]), axis=dim % x.ndim)


@converter("gather")
def _gather(op: Operation, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    op.require(x.ndim == index.ndim > 0, "a scalar")
    return op.call(ops.gather, x, _checked(op, index, x.shape[dim]), axis=dim % x.ndim)


def _indexed(
    op: Operation, x: Value, indices: Sequence[Value | None]
) -> tuple[Value, Value, int, list[int]]:
    """`x` with the indexed axes as one, the index into that, its axis, and the order of `x`'s axes.

    As in NumPy, indexed axes that are not neighbours go to the front.
    """
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    op.require(all(index.dtype in ("int32", "int64") for index in given.values()), "a mask")
    axes, order = list(given), list(range(x.ndim))
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    if first == 0:
        order = [*axes, *(axis for axis in order if axis not in given)]
    x, sizes = op.transpose(x, order), [x.shape[axis] for axis in axes]
    if len(axes) == 1:
        return x, given[axes[0]], first, order
    whole = broadcast_shapes(*(index.shape for index in given.values()))
    columns = (op.broadcast(op.cast(index, "int64"), whole) for index in given.values())
    tuples = op.call(
        ops.concatenate, *(op.reshape(each, (*whole, 1)) for each in columns), axis=len(whole)
    )
    merged = *x.shape[:first], math.prod(sizes), *x.shape[first + len(axes) :]
    return op.reshape(x, merged), op.call(ops.flat_index, tuples, sizes=sizes), first, order


@converter("index.Tensor")
def _index(op: Operation, x: Value, indices: Sequence[Value | None]) -> Value:
    x, index, axis, _ = _indexed(op, x, indices)
    return op.call(ops.take, x, index, axis=axis)


@converter("index_put")
def _index_put(
    op: Operation, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    values, (mask, *others) = op.cast(values, x.dtype), indices
    if mask and mask.dtype == "bool" and not others and values.size == 1 and not accumulate:
        mask = op.reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        return op.call(ops.where, mask, op.reshape(values, ()), x)
    merged, index, axis, order = _indexed(op, x, indices)
    shape: Shape = spliced(merged.shape, axis, index.size)
    values = op.reshape(op.broadcast(values, spliced(merged.shape, axis, *index.shape)), shape)
    index = op.broadcast(op.along(index, axis, merged.ndim), shape)
    reduction = "add" if accumulate else "update"
    found = op.call(ops.scatter, merged, index, values, axis=axis, reduction=reduction)
    found = op.reshape(found, [x.shape[axis] for axis in order])
    return op.transpose(found, [order.index(axis) for axis in range(x.ndim)])


@converter("scatter.src scatter.value")
def _scatter(
    op: Operation, x: Value, dim: int, index: Value, source: Any, reduction: str = "update"
) -> Value:
    op.require(x.ndim == index.ndim > 0, "a scalar")
    axis, index = dim % x.ndim, _checked(op, index, x.shape[dim])
    if not isinstance(source, Value):
        source = op.broadcast(op.cast(source, x.dtype), index.shape)
    for n, count in enumerate(index.shape):
        source = op.slice(source, n, 0, count)
    if reduction == "update" and index.shape == spliced(x.shape, axis, 1):  # which can be fused
        places = op.along(op.arange(x.shape[axis]), axis, x.ndim)
        return op.call(ops.where, op.call(ops.equal, places, index), source, x)
    boxes = [x]  # the index may cover only a corner of the other axes
    for n, count in enumerate(index.shape):
        boxes.append(boxes[-1] if n == axis else op.slice(boxes[-1], n, 0, count))
    found = op.call(ops.scatter, boxes.pop(), index, source, axis=axis, reduction=reduction)
    for n, box in reversed(list(enumerate(boxes))):
        if box.shape != found.shape:
            found = op.call(ops.replace_slice, box, found, axis=n, start=0, step=1)
    return found


@converter("scatter_add scatter_reduce.two")
def _scatter_reduce(
    op: Operation,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str = "sum",
    include_self: bool = True,
) -> Value:
    op.require(include_self and reduce in _REDUCTIONS, "a mean, or include_self=False")
    return _scatter(op, op.widen(x), dim, index, op.widen(source), _REDUCTIONS[reduce])
