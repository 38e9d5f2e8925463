"""Makes a loop of the host program of a body, by finding types that hold in every iteration."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx

import te
from te.frontend.onnx import structure
from te.frontend.onnx.containers import Container, regrouped, rows_of, sequence, tensors_in
from te.frontend.onnx.converters.dynamic.forms import Form, common_form, forms_in, in_form, joined
from te.frontend.onnx.converters.shapes import stack
from te.frontend.onnx.errors import NeedsSizes, NeedsValues, Unsupported
from te.frontend.onnx.operation import Operation
from te.frontend.onnx.scope import operator_of
from te.frontend.onnx.tensors import DTYPES
from te.graph import control
from te.graph.evaluation import value_of
from te.graph.ir import Graph, Node, Value
from te.graph.sizes import Size, dimensions_in

CANNOT_RUN = NeedsSizes, NeedsValues, Unsupported, te.DefinitionError
# From the number of an iteration and the states, to the arguments of a body.
Arguments = Callable[[Size, Sequence[Value]], list[Value]]


def note_dimensions(op: Operation, node: Node) -> None:
    op.dimensions.defining += [node] if node.defines else []


def real_loop(
    op: Operation,
    body: onnx.GraphProto,
    count: Size,
    first: Sequence[Value],
    arguments: Arguments,
    has_flag: bool = False,
    fixed: Sequence[Value] = (),
) -> list[Value] | None:
    """The last states and the stacked rows, or None if the loop has to be unrolled.

    If it `has_flag`, the first state ends the loop. `arguments` gets `fixed` after the states.
    """
    if op.dimensions.unrolls or any(x.dtype == "nothing" for x in first):
        return None
    loop = _Loop(op, body, count, first, arguments, has_flag, fixed)
    # What is only appended to is not carried, which would copy it in each iteration.
    growing = [
        n for n, x in enumerate(first) if isinstance(x, Container) and _only_appends(body, n)
    ]
    return (loop.run(growing) if growing else None) or loop.run(())


class _Iteration(NamedTuple):
    graph: Graph  # its inputs are the tensors of the states, and then the captured values
    captured: list[Value]
    states: list[Value]  # after it
    rows: list[Value]


@dataclass
class _Loop:
    op: Operation
    body: onnx.GraphProto
    count: Size
    first: Sequence[Value]
    arguments: Arguments
    has_flag: bool
    fixed: Sequence[Value]

    def __post_init__(self) -> None:
        self.fresh = self.op.dimensions.fresh(None)
        self.index = next(self.fresh)

    def run(self, growing: Collection[int]) -> list[Value] | None:
        """The sequences at the positions `growing` start empty in each iteration."""
        op, models = self.op, list(self.first)
        forms: dict[int, Form | None] = {}
        for n, x in enumerate(self.first):
            if n in growing:
                models[n] = sequence([])
            elif isinstance(x, Container):
                forms[n] = common_form(forms_in(x)) if x.tensors else self._declared_form(n)
        changing: dict[Size, list[tuple[int, int]]] = {}  # with the tensors and axes that have it
        while True:
            starts = _in_forms(op, models, forms)
            first = list(tensors_in(starts))
            shapes = [list(x.shape) for x in first]
            for size, places in changing.items():
                for n, axis in places:
                    shapes[n][axis] = size
            before = [Value(x.name, tuple(y), x.dtype) for x, y in zip(first, shapes, strict=True)]
            if (step := self._iteration(starts, before)) is None:
                return None
            inside = {self.index, *changing, *(x for y in step.graph.nodes for x in y.defines)}
            if (wider := _widened(forms, starts, step.states, inside)) is None:
                return None
            if wider != forms:
                forms, changing = wider, {}
                continue
            ends = _in_forms(op, step.states, forms)
            after = list(tensors_in(x for n, x in enumerate(ends) if n not in growing))
            if [(x.ndim, x.dtype) for x in before] != [(x.ndim, x.dtype) for x in after]:
                return None
            groups = _changing_places(first, before, after, changing)
            if len(groups) == len(changing):
                break
            changing = dict(zip(self.fresh, groups, strict=False))

        appended = [ends[n] for n in growing]
        rows = [*step.rows, *tensors_in(appended)]
        if not all(isinstance(x, Container) and x.is_list for x in appended):
            return None
        if not inside.isdisjoint(dimensions_in([row.shape for row in rows])):
            return None
        carried = {
            size: (first[n].shape[axis], after[n].shape[axis])
            for size, ((n, axis), *_) in changing.items()
        }
        may_stop = self.has_flag and not _stays_true(first[0], before[0], after[0])
        length = te.max(self.count, 0)
        if may_stop and rows:
            carried[length := next(self.fresh)] = 0, self.index + 1
        graph = step.graph.with_outputs({str(n): x for n, x in enumerate([*after, *rows])})
        inputs, kept, flag = [*first, *step.captured], len(first), 0 if may_stop else None
        node = control.loop(
            self.index, self.count, graph, inputs, kept, flag, carried, length, op.name
        )
        found, stacks = regrouped(starts, node.outputs), node.outputs[kept + bool(carried) :]
        for n, new in zip(growing, regrouped(appended, stacks[len(step.rows) :]), strict=True):
            if (longer := _extended(op, self.first[n], list(tensors_in([new])))) is None:
                return None
            found[n] = longer
        note_dimensions(op, node)
        return [*found, *stacks[: len(step.rows)]]

    def _declared_form(self, state: int) -> Form | None:
        """For a sequence that starts empty, which the body may read in later iterations."""
        declared = self.body.input[state + 1].type.sequence_type.elem_type.tensor_type
        if not declared.shape.dim or declared.elem_type not in DTYPES:
            return None
        sizes = (x.dim_value if x.dim_value > 0 else None for x in declared.shape.dim)
        return Form(DTYPES[declared.elem_type], tuple(sizes))

    def _iteration(self, models: Sequence[Value], tensors: list[Value]) -> _Iteration | None:
        op = self.op
        captured = {x: Value(x.name, x.shape, x.dtype) for x in tensors_in(self.fixed)}
        stand_ins = map(captured.__getitem__, tensors_in(self.fixed))
        given = regrouped([*models, *self.fixed], [*tensors, *stand_ins])
        try:
            with op.dimensions.given(self.index < self.count):
                arguments = self.arguments(self.index, given)
                graph, results = op.subgraphs.apart(self.body, arguments, captured)
        except CANNOT_RUN as error:
            if isinstance(error, NeedsSizes) and not op.dimensions.sources.keys() & error.names:
                raise
            return None
        states, rows = results[: len(models)], results[len(models) :]
        kinds = [x.dtype if isinstance(x, Container) else None for x in (*models, *results)]
        if kinds[len(models) :] != kinds[: len(models)] + [None] * len(rows):
            return None
        graph = replace(graph, inputs=[*tensors, *captured.values()])
        return _Iteration(graph, list(captured), states, rows)


def _in_forms(op: Operation, states: Sequence[Value], forms: dict[int, Form | None]) -> list[Value]:
    return [
        in_form(op, x, form) if isinstance(x, Container) and (form := forms.get(n)) else x
        for n, x in enumerate(states)
    ]


def _widened(
    forms: Collection[int],
    before: Sequence[Value],
    after: Sequence[Value],
    inside: Collection[Size],
) -> dict[int, Form | None] | None:
    """Forms that hold these sequences on both sides of an iteration, if there are such."""
    found = {}
    for n in forms:
        sides = (x for x in (before[n], after[n]) if isinstance(x, Container))
        own = [form for x in sides for form in forms_in(x)]
        found[n] = common_form(own, inside)
        if own and found[n] is None:
            return None
    return found


def _changing_places(
    first: Sequence[Value], before: Sequence[Value], after: Sequence[Value], known: Collection[Size]
) -> list[list[tuple[int, int]]]:
    """The tensors and axes whose sizes change. Those that start and stay alike are together."""
    groups: dict[tuple[Size, Size, Size], list[tuple[int, int]]] = {}
    for n, (x, y) in enumerate(zip(before, after, strict=True)):
        for axis, pair in enumerate(zip(x.shape, y.shape, strict=True)):
            if pair[0] in known or pair[0] != pair[1]:
                groups.setdefault((first[n].shape[axis], *pair), []).append((n, axis))
    return list(groups.values())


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


def _extended(op: Operation, before: Value, stacks: Sequence[Value]) -> Value | None:
    """With the first row of each stack, then the second of each, and so on."""
    assert isinstance(before, Container)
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
