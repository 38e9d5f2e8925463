"""Operators on sequences and optionals."""

import itertools

import te
from te.frontend.onnx.containers import Container, nothing, rows_of, sequence
from te.frontend.onnx.converters.shapes import Cut, concatenate, select, slice_axes, stack
from te.frontend.onnx.errors import NeedsSizes
from te.frontend.onnx.operation import Operation, converter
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


def _length(x: Container) -> Size:
    return x.tensors[0].shape[0] if x.is_stacked else len(x.tensors)


def _items(op: Operation, x: Container) -> list[Value]:
    if x.is_stacked:
        return [select(op, x.tensors[0], 0, n) for n in range(_fixed(_length(x)))]
    return list(x.tensors)


def _checked(op: Operation, items: list[Value]) -> Container:
    op.require(not any(isinstance(x, Container) for x in items), "a sequence holds only tensors")
    op.require(len({x.dtype for x in items}) < 2, "its tensors differ in dtype")
    return sequence(items)


def joined(op: Operation, *parts: Container) -> Container | None:
    """One after another as a stack, if all their items have one type."""
    types = {(x.shape[part.is_stacked :], x.dtype) for part in parts for x in part.tensors}
    if len(types) != 1:
        return None
    stacks = [x.tensors[0] if x.is_stacked else stack(op, x.tensors, 0) for x in parts if x.tensors]
    return rows_of(concatenate(op, stacks, 0))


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
    return _checked(op, op.inputs())


@converter("SequenceLength")
def _sequence_length(op: Operation) -> Value:
    return value_with(_length(_sequence(op)), "int64", op.name)


@converter("SequenceInsert")
def _insert(op: Operation) -> Value:
    x, new = _sequence(op), _checked(op, [op.input(1)])
    if x.is_stacked and not op.optional(2) and (longer := joined(op, x, new)):
        return longer
    items = _items(op, x)
    count = len(items)
    items.insert(_position(op, op.number(2, default=count), count, count), op.input(1))
    return _checked(op, items)


@converter("SequenceErase")
def _erase(op: Operation) -> Value:
    items = _items(op, _sequence(op))
    del items[_position(op, op.number(1, default=-1), len(items), len(items) - 1)]
    return sequence(items)


@converter("SequenceAt")
def _at(op: Operation) -> Value:
    x = _sequence(op)
    position = _position(op, op.size(1), _length(x), _length(x) - 1)
    if (x.is_stacked or is_symbolic(position)) and (rows := joined(op, x)):
        return select(op, rows.tensors[0], 0, position)
    return x.tensors[_fixed(position)]


@converter("SequenceMap")
def _map(op: Operation) -> list[Value]:
    first = _items(op, _sequence(op))
    others = [_items(op, x) if isinstance(x, Container) else [x] * len(first) for x in op.inputs(1)]
    op.require(all(len(x) == len(first) for x in others), "its sequences differ in length")
    body = op["body"]
    rows = [op.subgraphs.inlined(body, items) for items in zip(first, *others, strict=True)]
    return [_checked(op, [row[n] for row in rows]) for n in range(len(body.output))]


@converter("SplitToSequence")
def _split(op: Operation) -> Value:
    x, given, keeps_axis = op.input(), op.optional(1), op["keepdims"]
    axis = op.axis(op["axis"], x.ndim)
    length = x.shape[axis]
    if given is None:
        rows = op.transpose(x, [axis, *spliced(range(x.ndim), axis)])
        return rows_of(op.reshape(rows, (length, *spliced(x.shape, axis, *[1] * bool(keeps_axis)))))
    if given.ndim == 0:
        part, length = op.number(1), _fixed(length)
        op.require(part > 0, f"it cannot make parts of {part}")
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
    first = x.tensors[0]
    axis = op.axis(op["axis"], first.ndim - x.is_stacked + is_new)
    if not x.is_stacked:
        return (stack if is_new else concatenate)(op, x.tensors, axis)
    found = op.transpose(first, [*range(1, axis + 1), 0, *range(axis + 1, first.ndim)])
    if is_new:
        return found
    return op.reshape(found, spliced(first.shape[1:], axis, first.shape[0] * first.shape[axis + 1]))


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
