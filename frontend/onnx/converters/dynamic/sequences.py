"""Operators on sequences and optionals."""

import itertools

import te
from te.frontend.onnx.containers import Container, nothing, packed, rows_of, sequence
from te.frontend.onnx.converters.dynamic.forms import filled, item_at, joined, length_of, part_of
from te.frontend.onnx.converters.reductions import reduce
from te.frontend.onnx.converters.shapes import Cut, concatenate, select, slice_axes, stack
from te.frontend.onnx.errors import NeedsSizes
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Size, dimensions_in, is_symbolic


def _sequence(op: Operation) -> Container:
    found = op.input()
    op.require(found.dtype == "sequence", "its first input is no sequence")
    assert isinstance(found, Container)
    return found


def _fixed(size: Size) -> int:
    if dimensions := dimensions_in(size):
        raise NeedsSizes(x.name for x in dimensions)
    return int(size)


def items_of(op: Operation, x: Container) -> list[Value]:
    if x.is_list:
        return list(x.tensors)
    return [item_at(op, x, n) for n in range(_fixed(length_of(x)))]


def checked(op: Operation, items: list[Value]) -> Container:
    op.require(not any(isinstance(x, Container) for x in items), "a sequence holds only tensors")
    op.require(len({x.dtype for x in items}) < 2, "its tensors differ in dtype")
    return sequence(items)


def _spliced(op: Operation, x: Container, position: Size, erased: int, *new: Value) -> Container:
    """With `new` in the place of so many tensors."""
    is_listed = x.is_list and not is_symbolic(position)
    if not is_listed and (whole := joined(op, x)):
        bounds = (0, position), (op.simplified(position + erased), length_of(x))
        front, back = (part_of(op, whole, *pair) for pair in bounds)
        if found := joined(op, front, checked(op, list(new)), back):
            return found
    items, position = items_of(op, x), _fixed(position)
    return checked(op, [*items[:position], *new, *items[position + erased :]])


def _position(op: Operation, given: Size, length: Size, last: Size) -> Size:
    for fits in given >= -length, given <= last:
        op.require(fits, f"the position {given} is out of range for {length} tensors")
    return op.simplified(te.if_then_else(given < 0, given + length, given))


@converter("SequenceEmpty")
def _empty(op: Operation) -> Value:
    op.has_no_effect("dtype")
    return sequence([])


@converter("SequenceConstruct")
def _construct(op: Operation) -> Value:
    return checked(op, op.inputs())


@converter("SequenceLength")
def _sequence_length(op: Operation) -> Value:
    return value_with(length_of(_sequence(op)), "int64", op.name)


@converter("SequenceInsert")
def _insert(op: Operation) -> Value:
    count = length_of(x := _sequence(op))
    position = _position(op, op.size(2), count, count) if op.optional(2) else count
    return _spliced(op, x, position, 0, op.input(1))


@converter("SequenceErase")
def _erase(op: Operation) -> Value:
    count = length_of(x := _sequence(op))
    return _spliced(op, x, _position(op, op.size(1) if op.optional(1) else -1, count, count - 1), 1)


@converter("SequenceAt")
def _at(op: Operation) -> Value:
    count = length_of(x := _sequence(op))
    position = _position(op, op.size(1), count, count - 1)
    if (not x.is_list or is_symbolic(position)) and (whole := joined(op, x)):
        return item_at(op, whole, position)
    return x.tensors[_fixed(position)]


@converter("SplitToSequence")
def _split(op: Operation) -> Value:
    x, given, keeps_axis = op.input(), op.optional(1), op["keepdims"]
    axis = op.axis(op["axis"], x.ndim)
    length = x.shape[axis]
    if given is None:
        rows = op.transpose(x, [axis, *spliced(range(x.ndim), axis)])
        return rows_of(op.reshape(rows, (length, *spliced(x.shape, axis, *[1] * bool(keeps_axis)))))
    if given.ndim == 0:
        part = op.size(1)
        op.require(part > 0, f"it cannot make parts of {part}")
        if is_symbolic(part, length):
            tensors = op.call_many(ops.pack_parts, x, axis=axis, part=part)
            return packed(*tensors, item=spliced(x.shape, axis, None))
        sizes = tuple(min(part, length - start) for start in range(0, length, part))
    else:
        sizes = op.sizes(1) or ()
    for fits in (sum(sizes) == length, *(size >= 0 for size in sizes)):
        op.require(fits, f"{list(sizes)} are not the parts of {length}")
    cuts = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    return sequence(slice_axes(op, x, {axis: Cut(*cut)}) for cut in cuts)


@converter("ConcatFromSequence", new_axis=(0, 1))
def _concatenate(op: Operation) -> Value:
    x, is_new = _sequence(op), op["new_axis"]
    op.require(bool(x.tensors), "its sequence is empty")
    if x.item is not None:
        return _concatenate_packed(op, x, op.axis(op["axis"], len(x.item) + is_new), bool(is_new))
    first = x.tensors[0]
    axis = op.axis(op["axis"], first.ndim - x.is_stacked + is_new)
    if not x.is_stacked:
        return (stack if is_new else concatenate)(op, x.tensors, axis)
    found = op.transpose(first, [*range(1, axis + 1), 0, *range(axis + 1, first.ndim)])
    if is_new:
        return found
    return op.reshape(found, spliced(first.shape[1:], axis, first.shape[0] * first.shape[axis + 1]))


def _concatenate_packed(op: Operation, x: Container, axis: int, is_new: bool) -> Value:
    assert x.item is not None
    (elements, shapes), count = x.tensors, length_of(x)
    op.require(count > 0, "its sequence is empty")
    shape: list[Size] = list(x.item)
    if gaps := [n for n, size in enumerate(shape) if size is None and (is_new or n != axis)]:
        least, shape = (filled(op, x.item, reduce(op, y, shapes, (0,))) for y in ("Min", "Max"))
        for n in gaps:
            op.require(least[n] == shape[n], "its tensors differ in shape")
    if is_new:
        rows = op.reshape(elements, (count, *shape))
        return op.transpose(rows, [*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)])
    lengths = select(op, shapes, 1, axis)
    shape[axis] = op.count(reduce(op, "Sum", lengths, (0,)))
    if all(size == 1 for size in shape[:axis]):
        return op.reshape(elements, shape)
    ends = op.call(ops.cumsum, lengths, axis=0, dtype="int64")
    return op.call(ops.concatenate_packed, elements, ends, shape=shape, axis=axis)


@converter("Optional")
def _optional(op: Operation) -> Value:
    op.has_no_effect("type")
    return op.optional(0) or nothing()


@converter("OptionalHasElement")
def _has_element(op: Operation) -> Value:
    return op.constant((op.optional(0) or nothing()).dtype != "nothing")


@converter("OptionalGetElement")
def _get_element(op: Operation) -> Value:
    op.require(op.input().dtype != "nothing", "its optional is empty")
    return op.input()
