"""Views, copies, joins and new tensors."""

from collections.abc import Sequence
from typing import Any

import torch

import te
from te.frontend.torch.dynamo.operation import CONVERTERS, Operation, axes_of, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced
from te.graph.sizes import Size, is_known


@converter("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze")
def _reshape(op: Operation, x: Value, *_: Any) -> Value:
    return op.reshape(x, op.shape)


@converter("alias detach clone lift_fresh_copy _to_copy")
def _same(op: Operation, x: Value, *_: Any) -> Value:
    return x


# PyTorch adds this one to graphs that are decomposed already.
CONVERTERS[torch.ops.prims.convert_element_type.default] = _same


@converter("expand")
def _expand(op: Operation, x: Value, *_: Any) -> Value:
    return op.broadcast(x, op.shape)


@converter("copy")
def _copy(op: Operation, _: Value, source: Value, non_blocking: bool) -> Value:
    return op.broadcast(source, op.shape)


@converter("permute")
def _permute(op: Operation, x: Value, dims: Sequence[int]) -> Value:
    return op.transpose(x, [dim % x.ndim for dim in dims])


def _position(index: Size, size: Size) -> Size:
    """A negative one counts from the back, and stops at the front."""
    if index is None or is_known(index >= 0):
        return 0 if index is None else index
    behind = te.max(index + size, 0)
    return te.tir.simplify(
        behind if is_known(index < 0) else te.if_then_else(index < 0, behind, index)
    )


@converter("slice.Tensor")
def _slice(op: Operation, x: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    return op.slice(x, dim % x.ndim, _position(start, x.shape[dim]), op.shape[dim], step)


@converter("select.int")
def _select(op: Operation, x: Value, dim: int, index: Size) -> Value:
    return op.slice(x, dim % x.ndim, _position(index, x.shape[dim]), 1)


@converter("split_with_sizes")
def _split(op: Operation, x: Value, counts: Sequence[Size], dim: int) -> list[Value]:
    return [op.slice(x, dim % x.ndim, sum(counts[:n]), count) for n, count in enumerate(counts)]


@converter("flip")
def _flip(op: Operation, x: Value, dims: Sequence[int]) -> Value:
    for axis in axes_of(x, dims) if dims else ():
        x = op.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@converter("slice_scatter")
def _slice_scatter(
    op: Operation, x: Value, part: Value, dim: int, start: Size, end: Size, step: Size
) -> Value:
    start, part = _position(start, x.shape[dim]), op.cast(part, x.dtype)
    if part.shape == x.shape:
        return part
    return op.call(ops.replace_slice, x, part, axis=dim % x.ndim, start=start, step=step)


@converter("select_scatter")
def _select_scatter(op: Operation, x: Value, part: Value, dim: int, index: Size) -> Value:
    part = op.reshape(part, spliced(x.shape, dim % x.ndim, 1))
    return _slice_scatter(op, x, part, dim, index, None, 1)


@converter("cat")
def _concatenate(op: Operation, parts: Sequence[Value], dim: int) -> Value:
    parts = [op.cast(x, op.dtype) for x in parts]
    if len(parts) == 1:
        return parts[0]
    return op.call(ops.concatenate, *parts, axis=dim % len(op.shape))


@converter("repeat")
def _repeat(op: Operation, x: Value, counts: Sequence[Size]) -> Value:
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    apart = op.reshape(x, [n for size in shape for n in (1, size)])
    return op.broadcast(apart, [n for pair in zip(counts, shape, strict=True) for n in pair])


def _amounts(x: Value, pads: Sequence[Size]) -> dict[str, Any]:
    """PyTorch lists the two ends of each axis, from the last."""
    pads = [*pads, *[0] * (2 * x.ndim - len(pads))]
    return {"before": pads[-2::-2], "after": pads[::-2]}


@converter("constant_pad_nd")
def _pad(op: Operation, x: Value, pads: Sequence[Size], value: float) -> Value:
    filling = op.cast(value, x.dtype).array
    op.require(filling is not None, "a symbolic value")
    if all(amount == 0 for amount in pads) or filling is None:
        return x
    number = float(filling.item()) if x.is_float else filling.item()
    return op.call(ops.pad, x, value=number, **_amounts(x, pads))


@converter("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflect(op: Operation, x: Value, pads: Sequence[Size]) -> Value:
    return op.call(ops.pad_border, x, mode="reflect", **_amounts(x, pads))


@converter("replication_pad1d replication_pad2d replication_pad3d")
def _replicate(op: Operation, x: Value, pads: Sequence[Size]) -> Value:
    return op.call(ops.pad_border, x, mode="edge", **_amounts(x, pads))


@converter("full full_like fill.Scalar")
def _full(op: Operation, _: Any, value: Any, *options: Any) -> Value:
    return op.broadcast(op.cast(value, op.dtype), op.shape)


@converter("new_empty_strided")
def _empty(op: Operation, *_: Any) -> Value:
    """It is what a `copy` then fills, which reads none of it."""
    return _full(op, None, 0)


@converter("scalar_tensor")
def _scalar(op: Operation, value: Any, *options: Any) -> Value:
    return op.cast(value, op.dtype)


@converter("arange.start_step")
def _arange(op: Operation, start: Any, end: Any, step: Any, *options: Any) -> Value:
    if isinstance(start, float) or isinstance(step, float):
        op.require("float" in op.dtype, "integers from fractions")
        counted = op.cast(op.arange(op.shape[0]), "float64")
        return op.call(ops.add, op.call(ops.multiply, counted, step), start)
    return op.call(ops.arange, start=start, count=op.shape[0], step=step, dtype="int64")
