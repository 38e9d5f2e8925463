"""Converts between the forms of a sequence, which `containers.py` describes."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

import te
from te.frontend.onnx.containers import Container, Pattern, packed, rows_of
from te.frontend.onnx.converters.reductions import reduce
from te.frontend.onnx.converters.shapes import (
    Cut,
    broadcast,
    concatenate,
    select,
    slice_axes,
    stack,
)
from te.frontend.onnx.operation import Operation
from te.graph.ir import Value
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Size, dimensions_in


class Form(NamedTuple):
    """Of a sequence of any length. It is a stack if all the sizes are given, and else packed."""

    dtype: str
    item: Pattern


def forms_in(x: Container) -> list[Form]:
    if x.item is not None:
        return [Form(x.tensors[0].dtype, x.item)]
    return [Form(y.dtype, y.shape[x.is_stacked :]) for y in x.tensors]


def common_form(forms: Sequence[Form], hidden: Collection[Size] = ()) -> Form | None:
    """One that holds the tensors of each, and does not mention the `hidden` dimensions.

    None if there are no tensors, or they differ in rank or dtype.
    """
    if len({(x.dtype, len(x.item)) for x in forms}) != 1:
        return None

    def common(*sizes: Size | None) -> Size | None:
        is_shared = len(set(sizes)) == 1 and set(hidden).isdisjoint(dimensions_in(sizes))
        return sizes[0] if is_shared else None

    return Form(forms[0].dtype, tuple(map(common, *(x.item for x in forms))))


def _is_stack(form: Form) -> bool:
    return all(size is not None for size in form.item)


def length_of(x: Container) -> Size:
    return len(x.tensors) if x.is_list else x.tensors[-1].shape[0]


def in_form(op: Operation, x: Container, form: Form) -> Container:
    count, rank = length_of(x), len(form.item)
    if _is_stack(form):
        shape = count, *form.item
        if not x.tensors:
            return rows_of(broadcast(op, op.constant(0, form.dtype), shape))
        return rows_of(stack(op, x.tensors, 0) if x.is_list else op.reshape(x.tensors[0], shape))
    if x.item is not None:
        return packed(*x.tensors, item=form.item)
    flat = [op.reshape(y, (y.size,)) for y in x.tensors] or [op.constant([], form.dtype)]
    sizes = np.array([y.shape[x.is_stacked :] for y in x.tensors], object).reshape(-1, rank)
    shapes = broadcast(op, value_with(sizes, "int64", op.name), (count, rank))
    return packed(concatenate(op, flat, 0), shapes, item=form.item)


def joined(op: Operation, *parts: Container) -> Container | None:
    """One after another, as a stack or packed, if they have a common form."""
    if (form := common_form([each for x in parts for each in forms_in(x)])) is None:
        return None
    columns = zip(*(in_form(op, x, form).tensors for x in parts), strict=True)
    tensors = [concatenate(op, column, 0) for column in columns]
    return rows_of(*tensors) if _is_stack(form) else packed(*tensors, item=form.item)


def _elements_before(op: Operation, x: Container, position: Size) -> Size:
    if position in (0, length_of(x)):
        return 0 if position == 0 else x.tensors[0].size
    shapes = slice_axes(op, x.tensors[1], {0: Cut(0, position)})
    return op.count(reduce(op, "Sum", reduce(op, "Prod", shapes, (1,)), (0,)))


def part_of(op: Operation, x: Container, start: Size, stop: Size) -> Container:
    """Of a stack or a packed sequence."""
    rows = slice_axes(op, x.tensors[-1], {0: Cut(start, *op.named([te.max(stop - start, 0)]))})
    if x.item is None:
        return rows_of(rows)
    first, last = (_elements_before(op, x, position) for position in (start, stop))
    cut = Cut(first, *op.named([te.max(last - first, 0)]))
    return packed(slice_axes(op, x.tensors[0], {0: cut}), rows, item=x.item)


def filled(op: Operation, item: Pattern, sizes: Value) -> list[Size]:
    """The pattern with its gaps taken from a vector."""
    gaps = [n for n, size in enumerate(item) if size is None]
    found: Iterable[Size] = op.dimensions.measure(sizes) if gaps else item
    return [a if a is not None else b for a, b in zip(item, found, strict=True)]


def item_at(op: Operation, x: Container, position: Size) -> Value:
    """Of a stack or a packed sequence."""
    row = select(op, x.tensors[-1], 0, position)
    if x.item is None:
        return row
    shape = filled(op, x.item, row)
    cut = Cut(_elements_before(op, x, position), math.prod(shape))
    return op.reshape(slice_axes(op, x.tensors[0], {0: cut}), shape)
