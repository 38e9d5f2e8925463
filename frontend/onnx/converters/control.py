"""Branches and loops. They run in the host program wherever their graphs allow that.

Otherwise, as when a rank changes, a branch is chosen and a loop is unrolled at compile time.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import onnx
from onnx.helper import make_node

import te
from te.frontend.onnx import structure
from te.frontend.onnx.containers import Container, layout, regrouped, sequence, tensors_in
from te.frontend.onnx.converters.dynamic.forms import common_form, forms_in, in_form, length_of
from te.frontend.onnx.converters.dynamic.loops import CANNOT_RUN, note_dimensions, real_loop
from te.frontend.onnx.converters.dynamic.sequences import checked, items_of
from te.frontend.onnx.converters.shapes import Cut, select, slice_axes, stack
from te.frontend.onnx.errors import NeedsSizes, Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.graph import control
from te.graph.ir import Value
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Condition, Size, dimensions_in, is_symbolic, substituted

_MOST_UNROLLED = 1024
_ENDLESS = 2**62


def _real_branch(op: Operation, condition: Condition) -> list[Value]:
    captured: dict[Value, Value] = {}
    sides = [op.subgraphs.apart(op[key], [], captured) for key in ("then_branch", "else_branch")]
    (_, results), (_, others) = sides
    inside = {x for graph, _ in sides for node in graph.nodes for x in node.defines}
    for n, (a, b) in enumerate(zip(results, others, strict=False)):
        if not isinstance(a, Container) or not isinstance(b, Container) or a.dtype != b.dtype:
            continue
        if layout([a]) != layout([b]) and (form := common_form(forms_in(a) + forms_in(b), inside)):
            results[n], others[n] = in_form(op, a, form), in_form(op, b, form)
    op.require(layout(results) == layout(others), "its branches give different types")
    graphs = [
        replace(graph, inputs=list(captured.values())).with_outputs(
            {str(n): x for n, x in enumerate(tensors_in(own))}
        )
        for graph, own in sides
    ]
    fresh = op.dimensions.fresh(op.dimensions.sources_of(None, dimensions_in(condition)))
    node = control.branch(condition, graphs, list(captured), fresh, op.name)
    note_dimensions(op, node)
    return regrouped(results, node.outputs)


@converter("If")
def _if(op: Operation) -> list[Value]:
    branches, condition = (op["then_branch"], op["else_branch"]), op.size(0)
    if is_symbolic(condition) and condition.dtype != "bool":
        condition = condition != 0
    if is_symbolic(condition := op.simplified(condition)):
        try:
            return _real_branch(op, condition)
        except CANNOT_RUN:
            if op.is_late(condition):
                raise NeedsSizes(x.name for x in dimensions_in(condition)) from None
        # Exporters test for a size of 1 so, before they squeeze. Compile for the usual sizes.
        usual = {x: 1009 + 4 * n for n, x in enumerate(dimensions_in(condition))}
        is_taken = bool(substituted(condition, usual))
        op.assume(condition if is_taken else te.tir.Not(condition))
        condition = is_taken
    return op.subgraphs.inlined(branches[not condition], [])


def _check_length(op: Operation, steps: int) -> None:
    if steps > _MOST_UNROLLED:
        raise Unsupported(f"{op.type} of more than {_MOST_UNROLLED} steps that has to be unrolled")


@converter("Loop")
def _loop(op: Operation) -> list[Value]:
    given, states = op.optional(1), op.inputs(2)
    condition = op.reshape(given, ()) if given else op.constant(True)
    count = op.size(0) if op.optional(0) else _ENDLESS

    def arguments(index: Size, carried: Sequence[Value]) -> list[Value]:
        return [value_with(index, "int64", op.name), *carried]

    if found := real_loop(op, op["body"], count, [condition, *states], arguments, bool(given)):
        return found[1:]
    rows = []
    for step in range(op.number(0)) if op.optional(0) else itertools.count():
        if given and not op.fixed(condition).all():
            break
        _check_length(op, step + 1)
        condition, *found = op.subgraphs.inlined(op["body"], arguments(step, [condition, *states]))
        states, row = found[: len(states)], found[len(states) :]
        rows.append(row)
    op.has_no_effect("body")  # if it never runs
    return [*states, *(stack(op, parts, 0) for parts in zip(*rows, strict=True))]


@converter("Scan", scan_input_directions=(0, 1), scan_output_directions=(0, 1), directions=(0, 1))
def _scan(op: Operation) -> list[Value]:
    is_batched = op.version < 9
    count, operands = op["num_scan_inputs"], op.inputs(int(is_batched))
    op.require(0 < count <= len(operands), f"num_scan_inputs is {count}")
    if not is_batched:
        return _scan_one(op, operands[:-count], operands[-count:], op["scan_input_directions"])
    entries = []
    _check_length(op, operands[0].shape[0])
    for n in range(operands[0].shape[0]):
        own = [select(op, x, 0, n) for x in operands]
        entries.append(_scan_one(op, own[:-count], own[-count:], op["directions"]))
    return [stack(op, parts, 0) for parts in zip(*entries, strict=True)]


def _scan_one(
    op: Operation, states: list[Value], sequences: list[Value], backwards: Sequence[int] | None
) -> list[Value]:
    count, kept = len(sequences), len(states)
    given = zip(op["scan_input_axes"] or [0] * count, sequences, strict=True)
    axes = [op.axis(axis, x.ndim) for axis, x in given]
    steps = sequences[0].shape[axes[0]]
    for x, axis in zip(sequences, axes, strict=True):
        op.require(x.shape[axis] == steps, "its sequences differ in length")

    def arguments(index: Size, carried: Sequence[Value]) -> list[Value]:
        items = []
        for x, axis, back in zip(carried[kept:], axes, backwards or [0] * count, strict=True):
            items.append(select(op, x, axis, steps - 1 - index if back else index))
        return [*carried[:kept], *items]

    found = real_loop(op, op["body"], steps, states, arguments, fixed=sequences)
    if found is None:
        _check_length(op, steps)
        rows = []
        for step in range(steps):
            found = op.subgraphs.inlined(op["body"], arguments(step, [*states, *sequences]))
            states = found[:kept]
            rows.append(found[kept:])
        op.has_no_effect("body")  # if it never runs
        found = [*states, *(stack(op, parts, 0) for parts in zip(*rows, strict=True))]
    places, reversals = op["scan_output_axes"], op["scan_output_directions"]
    for n, x in enumerate(found[kept:]):
        x = slice_axes(op, x, {0: Cut(steps - 1, steps, -1)} if reversals and reversals[n] else {})
        axis = op.axis(places[n] if places else 0, x.ndim)
        found[kept + n] = op.transpose(x, [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)])
    return found


@converter("SequenceMap")
def _map(op: Operation) -> list[Value]:
    body, given = op["body"], op.inputs()
    op.require(given[0].dtype == "sequence", "its first input is no sequence")
    op.require(len(given) == len(body.input), f"its body takes {len(body.input)} inputs")
    sequences = [x for x in given if isinstance(x, Container)]
    count = length_of(sequences[0])
    for x in sequences:
        op.require(length_of(x) == count, "its sequences differ in length")

    def arguments(index: Size, carried: Sequence[Value]) -> list[Value]:
        return [value_with(index, "int64", op.name), *carried]

    if not any(x.is_list for x in sequences):
        empty = [sequence([]) for _ in body.output]
        if found := real_loop(op, _appending(body, given), count, empty, arguments, fixed=given):
            return found
    columns = [items_of(op, x) if isinstance(x, Container) else itertools.repeat(x) for x in given]
    rows = [op.subgraphs.inlined(body, items) for items in zip(*columns, strict=False)]
    return [checked(op, [row[n] for row in rows]) for n in range(len(body.output))]


def _appending(body: onnx.GraphProto, given: Sequence[Value]) -> onnx.GraphProto:
    """A SequenceMap's body as that of a loop, from an index, the results so far and its inputs."""
    taken = {*structure.given_names(body), *structure.free_names(body)}
    taken.update(*(node.output for node in body.node))
    names = (name for n in itertools.count() if (name := f"map#{n}") not in taken)
    index = next(names)
    before, after, whole = ([next(names) for _ in x] for x in (body.output, body.output, given))
    reads = [
        make_node("SequenceAt", [name, index], [formal.name])
        if isinstance(x, Container)
        else make_node("Identity", [name], [formal.name])
        for x, name, formal in zip(given, whole, body.input, strict=True)
    ]
    writes = [
        make_node("SequenceInsert", [old, result.name], [new])
        for old, result, new in zip(before, body.output, after, strict=True)
    ]
    return onnx.GraphProto(
        node=[*reads, *body.node, *writes],
        input=[onnx.ValueInfoProto(name=x) for x in (index, *before, *whole)],
        output=[onnx.ValueInfoProto(name=x) for x in after],
        initializer=body.initializer,
        sparse_initializer=body.sparse_initializer,
    )
