"""Branches and loops. They run in the host program wherever their graphs allow that.

Otherwise, as when a rank changes, a branch is chosen and a loop is unrolled at compile time.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

import te
from te.frontend.onnx import structure
from te.frontend.onnx.containers import Container, layout, regrouped, rows_of, sequence, tensors_in
from te.frontend.onnx.converters.dynamic.sequences import joined
from te.frontend.onnx.converters.shapes import Cut, select, slice_axes, stack
from te.frontend.onnx.errors import NeedsSizes, NeedsValues, Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.scope import operator_of
from te.graph import control
from te.graph.evaluation import value_of
from te.graph.ir import Node, Value
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Size, dimensions_in, is_symbolic, substituted

_MOST_UNROLLED = 1024
_ENDLESS = 2**62
_CANNOT_RUN = NeedsSizes, NeedsValues, Unsupported, te.DefinitionError
# From the number of an iteration and the states, to the arguments of a body.
_Arguments = Callable[[Size, Sequence[Value]], list[Value]]


def _outputs(op: Operation, node: Node) -> list[Value]:
    op.dimensions.defining += [node] if node.defines else []
    return list(node.outputs)


@converter("If")
def _if(op: Operation) -> list[Value]:
    branches, condition = (op["then_branch"], op["else_branch"]), op.size(0)
    if is_symbolic(condition) and condition.dtype != "bool":
        condition = condition != 0
    if is_symbolic(condition := op.simplified(condition)):
        captured: dict[Value, Value] = {}
        try:
            sides = [op.subgraphs.apart(graph, [], captured) for graph in branches]
            (_, results), (_, others) = sides
            op.require(layout(results) == layout(others), "its branches give different types")
            graphs = [replace(graph, inputs=list(captured.values())) for graph, _ in sides]
            fresh = op.dimensions.fresh(op.dimensions.sources_of(None, dimensions_in(condition)))
            node = control.branch(condition, graphs, list(captured), fresh, op.name)
            return regrouped(results, _outputs(op, node))
        except _CANNOT_RUN:
            if op.is_late(condition):
                raise NeedsSizes(x.name for x in dimensions_in(condition)) from None
        # Exporters test for a size of 1 so, before they squeeze. Compile for the usual sizes.
        usual = {x: 1009 + 4 * n for n, x in enumerate(dimensions_in(condition))}
        is_taken = bool(substituted(condition, usual))
        op.assume(condition if is_taken else te.tir.Not(condition))
        condition = is_taken
    return op.subgraphs.inlined(branches[not condition], [])


def _real_loop(
    op: Operation,
    count: Size,
    first: Sequence[Value],
    arguments: _Arguments,
    has_flag: bool,
    fixed: Sequence[Value] = (),
) -> list[Value] | None:
    """The last states and the stacked rows. If it `has_flag`, the first state ends the loop.

    `arguments` gets `fixed` after the states. A state may be a sequence that the body appends to.
    """
    if op.dimensions.unrolls:
        return None
    sequences = {n: x for n, x in enumerate(first) if isinstance(x, Container)}
    if not all(_only_appends(op["body"], n) for n in sequences):
        return None
    first = [x for n, x in enumerate(first) if n not in sequences]
    fresh, kept = op.dimensions.fresh(None), len(first)
    index, shapes = next(fresh), [list(x.shape) for x in first]
    changing: dict[Size, tuple[int, int]] = {}  # each with a state and an axis that have it
    while True:
        states = [Value(x.name, tuple(y), x.dtype) for x, y in zip(first, shapes, strict=True)]
        captured = {x: Value(x.name, x.shape, x.dtype) for x in fixed}
        try:
            given = [*states, *(captured[x] for x in fixed)]
            for n in sequences:
                given.insert(n, sequence([]))
            with op.dimensions.given(index < count):
                body, results = op.subgraphs.apart(op["body"], arguments(index, given), captured)
        except _CANNOT_RUN as error:
            if isinstance(error, NeedsSizes) and not op.dimensions.sources.keys() & error.names:
                raise
            return None
        appended = [results[n] for n in sequences]
        results = [x for n, x in enumerate(results) if n not in sequences]
        if any(isinstance(x, Container) for x in results):
            return None
        plain, results = len(results), [*results, *tensors_in(appended)]
        outputs = {str(n): x for n, x in enumerate(results)}
        body = replace(body, inputs=[*states, *captured.values()], outputs=outputs)
        if any(
            (x.ndim, x.dtype) != (y.ndim, y.dtype) for x, y in zip(states, results, strict=False)
        ):
            return None
        # Sizes that start alike and stay alike keep one dimension.
        groups: dict[tuple[Size, Size, Size], list[tuple[int, int]]] = {}
        for n, (x, y) in enumerate(zip(states, results, strict=False)):
            for axis, pair in enumerate(zip(x.shape, y.shape, strict=True)):
                if pair[0] in changing or pair[0] != pair[1]:
                    groups.setdefault((first[n].shape[axis], *pair), []).append((n, axis))
        if len(groups) == len(changing):
            break
        changing = {}
        for places in groups.values():
            changing[size := next(fresh)] = places[0]
            for n, axis in places:
                shapes[n][axis] = size
    carried = {x: (first[n].shape[k], results[n].shape[k]) for x, (n, k) in changing.items()}
    inside = {index, *changing, *(x for node in body.nodes for x in node.defines)}
    if not inside.isdisjoint(dimensions_in([row.shape for row in results[kept:]])):
        return None
    may_stop = has_flag and not _stays_true(first[0], states[0], results[0])
    length = te.max(count, 0)
    if may_stop and results[kept:]:
        carried[length := next(fresh)] = 0, index + 1
    inputs, flag = [*first, *captured], 0 if may_stop else None
    node = control.loop(index, count, body, inputs, kept, flag, carried, length, op.name)
    found = [*node.outputs[:kept], *node.outputs[kept + bool(carried) :]]
    found, stacks = found[:plain], regrouped(appended, found[plain:])
    for (n, before), new in zip(sequences.items(), stacks, strict=True):
        if (after := _extended(op, before, list(tensors_in([new])))) is None:
            return None
        found.insert(n, after)
    _outputs(op, node)
    return found


def _only_appends(body: onnx.GraphProto, state: int) -> bool:
    """Whether a Loop's body does nothing with a sequence but add to its end, and hand it on."""
    name, outputs = body.input[state + 1].name, [x.name for x in body.output]
    while readers := [node for node in body.node if name in structure.reads(node)]:
        node, *others = readers
        appends = operator_of(node) in ("SequenceInsert", "Identity") and not any(node.input[2:])
        if others or name in outputs or not appends:
            return False
        name = node.output[0]
    return outputs.count(name) == 1 and outputs[state] == name


def _extended(op: Operation, before: Container, stacks: Sequence[Value]) -> Container | None:
    """With the first row of each stack, then the second of each, and so on."""
    if len({(x.shape, x.dtype) for x in stacks}) != 1:
        return None if stacks else before
    steps, *shape = stacks[0].shape
    return joined(
        op, before, rows_of(op.reshape(stack(op, stacks, 1), (steps * len(stacks), *shape)))
    )


def _stays_true(first: Value, before: Value, after: Value) -> bool:
    starts, ends = value_of(first), value_of(after)
    is_kept = after is before or (ends is not None and ends.all())
    return bool(starts is not None and starts.all() and is_kept)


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

    if found := _real_loop(op, count, [condition, *states], arguments, has_flag=bool(given)):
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

    found = _real_loop(op, steps, states, arguments, has_flag=False, fixed=sequences)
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
