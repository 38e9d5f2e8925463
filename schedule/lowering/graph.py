"""The stages that get storage, with inlined stages expanded into their readers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.simplify import simplify
from te.declare import spatial_axis
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ONE, Expr, IterVar, Load, Range, Read, Var, const, fail, integer, load, read
from te.schedule.lowering.demand import Box, Demand, whole
from te.schedule.masks import with_masks_as_conditions
from te.schedule.relations import descendants
from te.schedule.scans.reach import offsets_in
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp, ExternOp, Formula, Operation, ScanOp, Tensor, topological

if TYPE_CHECKING:
    from te.schedule.lowering.loops import Loops


@dataclass(frozen=True)
class Dimension:
    base: Expr  # the index of the buffer's first element
    size: Expr  # depends on no loop
    low: Form  # the first and the last index that are needed
    high: Form

    @staticmethod
    def of(bounds: Range) -> Dimension:
        return Dimension(*bounds, form_of(bounds.min), form_of(make.add(*bounds)) - 1)


def tile_size(size: Expr) -> Expr:
    """Tensor cores work on multiples of 16."""
    known = integer(size)
    return size if known is None or known <= 1 else make.index(-(-known // 16) * 16)


@dataclass
class Region:
    dimensions: list[Dimension]
    conditions: list[Expr] = field(default_factory=list)  # on the stage's axes


@dataclass(eq=False)
class Node:
    """What lowering knows about a stage. Each step fills in its own part."""

    stage: Stage
    # Stand for the whole tensors, in their storage layout. Formulas load from these.
    tensors: list[ir.Buffer]
    axes: list[IterVar]
    box: Box  # all that may be computed, in the storage layout
    is_argument: bool = False
    passed: frozenset[int] = frozenset()  # which of its tensors the caller sees
    coordinates: Sequence[Expr] = ()  # the element of its source, in terms of `axes`
    formula: Formula | None = None
    conditions: list[Expr] = field(default_factory=list)  # the part of the box that is defined
    inputs: list[Node] = field(default_factory=list)
    consumers: list[Node] = field(default_factory=list)
    rank: int = 0  # stages that are computed in one loop run in this order
    cell: Node | None = None  # the scan at whose steps this runs
    scan: Node | None = None  # the scan into whose result this writes
    state: int = 0  # which of that scan's results
    # Placement: the loop that this is computed in.
    parent: Node | None = None
    position: int = -1
    attached: dict[int, list[Node]] = field(default_factory=dict)
    step_position: int = -1  # of a scan: the loop in which its cell runs
    resumes: bool = False  # a scan that goes on where the last iteration of its loop stopped
    # GPU kernels: see `kernels.py`.
    root: Node | None = None  # the stage that the host runs, with this inside
    on_gpu: bool = False  # whether that or a stage inside it is bound to threads
    scope: str = "global"
    spans: frozenset[ir.LoopKind] = frozenset()
    is_tile: bool = False  # a fragment, or an operand of one: see `fragments.py`
    keeps_splits: bool = False
    is_unguarded: bool = False
    # Region inference.
    region: Region = field(init=False)
    loops: Loops = field(init=False)
    buffers: list[ir.Buffer] = field(default_factory=list)
    windows: list[int | None] = field(default_factory=list)  # of a scan: the steps that it keeps

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def op(self) -> Operation:
        return self.stage.op

    @property
    def source(self) -> Operation:
        return self.stage.source_op

    @property
    def is_computed(self) -> bool:
        return isinstance(self.op, ComputeOp | ScanOp | ExternOp)

    @property
    def tiled_axes(self) -> list[int]:
        """Of a scan: the positions of the axes along which a step is computed in parts."""
        real = self.stage._leaves[: self.step_position + 1]
        made = (descendants(self.stage.relations, [axis]) for axis in self.axes)
        return [n for n, loops in enumerate(made) if not loops.isdisjoint(real)]

    @cached_property
    def loads(self) -> dict[ir.Buffer, list[Load]]:
        found: dict[ir.Buffer, list[Load]] = {}
        for expr in walk.memory_nodes(self.formula.operands if self.formula else ()):
            if isinstance(expr, Load):
                found.setdefault(expr.buffer, []).append(expr)
        return found

    def loads_of(self, producer: Node) -> list[Load]:
        return [item for tensor in producer.tensors for item in self.loads.get(tensor, ())]


class Graph:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.nodes: list[Node] = []  # producers first
        self.by_stage: dict[Stage, Node] = {}
        self.owners: dict[ir.Buffer, tuple[Node, int]] = {}

    def add(self, node: Node) -> Node:
        self.by_stage[node.stage] = node
        self.owners |= {tensor: (node, slot) for slot, tensor in enumerate(node.tensors)}
        return node

    def node_of(self, tensor: Tensor) -> Node:
        return self.by_stage[self.schedule[tensor]]

    def buffer_of(self, tensor: Tensor) -> ir.Buffer:
        """The buffer of an argument."""
        if tensor.op not in self.schedule.stage_by_op:  # a placeholder that nothing reads
            return ir.Buffer(tensor.name, tensor.dtype, tensor.shape)
        return self.node_of(tensor).tensors[tensor.value_index]


def build_graph(
    schedule: Schedule, arguments: Sequence[Tensor], demand: Demand, facts: Facts
) -> Graph:
    graph = Graph(schedule)
    given = set(arguments)
    passed = {schedule[tensor] for tensor in arguments if tensor.op in schedule.stage_by_op}
    _check_dense(schedule, passed)
    scans = [stage for stage in schedule._stages if isinstance(stage.op, ScanOp)]
    states = {
        schedule[tensor]: (stage, slot)
        for stage in scans
        if isinstance(stage.op, ScanOp)
        for slot, tensor in enumerate(stage.op.state_placeholder)
    }
    for stage in schedule._stages:
        if not stage.is_inlined and stage not in states:
            node = graph.add(_make_node(stage, stage in passed, demand))
            outputs = stage.origin_op.output_tensors
            node.passed = frozenset(x.value_index for x in outputs if x in given)

    expand = _Expander(graph, states, demand)
    for node in list(graph.by_stage.values()):
        if isinstance(node.op, ComputeOp):
            expand.define(node)
        elif isinstance(node.op, ExternOp):
            node.inputs = list(dict.fromkeys(map(graph.node_of, node.op.inputs)))
    for stage in scans:
        _add_writers(graph, graph.by_stage[stage], expand, demand)

    roots = [
        graph.by_stage[stage] for stage in schedule._stages if stage.is_output or stage in passed
    ]
    graph.nodes = topological(roots, lambda node: node.inputs)
    for rank, node in enumerate(graph.nodes):
        node.rank = rank
        for producer in node.inputs:
            producer.consumers.append(node)
    return graph


def _check_dense(schedule: Schedule, passed: set[Stage]) -> None:
    """What the caller or an extern stage sees must be stored whole and as declared."""
    reasons = dict.fromkeys(passed, "an argument of the kernel")
    for stage in schedule._stages:
        if isinstance(stage.op, ExternOp):
            reasons |= {
                schedule[t]: f"read by the extern stage {stage.name}" for t in stage.op.inputs
            }
    for stage, reason in reasons.items():
        if stage.is_inlined:
            stage.calls["place"].refuse_late(f"{stage.name} is {reason}, so it needs storage.")
        if stage.layout or stage._alignments:
            stage.calls["storage"].refuse_late(
                f"{stage.name} is {reason}, so it keeps its layout. Make a copy with s.cache_read "
                "or s.cache_write, and change the layout of that."
            )


def _make_node(stage: Stage, is_argument: bool, demand: Demand) -> Node:
    axes, outputs = stage.storage_axes, stage.origin_op.output_tensors
    shapes = [tuple(a.bounds.extent for a in axes) if stage.layout else t.shape for t in outputs]
    tensors = [
        ir.Buffer(t.name, t.dtype, shape, stage.scope)
        for t, shape in zip(outputs, shapes, strict=True)
    ]
    node = Node(stage, tensors, axes, whole(shapes[0]), is_argument, scope=stage.scope)
    if isinstance(stage.op, ComputeOp) and stage._coordinates is None and stage.layout is None:
        node.box = demand.box_of(stage)
    return node


def _sizes_of(schedule: Schedule) -> frozenset[Var]:
    """The variables in its shapes and in the ranges of its reductions."""
    ops = [stage.op for stage in schedule._stages]
    ends = [size for op in ops for tensor in op.output_tensors for size in tensor.shape]
    ends += [x for op in ops if isinstance(op, ComputeOp) for k in op.reduce_axis for x in k.bounds]
    return frozenset().union(*(x.variables for x in ends))


class _Expander:
    """Turns reads into loads, and reads of inlined stages into their formulas."""

    def __init__(
        self, graph: Graph, states: dict[Stage, tuple[Stage, int]], demand: Demand
    ) -> None:
        self.graph, self.states, self.demand = graph, states, demand
        self.formulas: dict[Stage, Formula] = {}
        self.memo: dict[int, Expr] = {}
        self.plain = Facts()
        self.sizes = _sizes_of(graph.schedule)

    def define(self, node: Node) -> None:
        stage = node.stage
        assert isinstance(stage.op, ComputeOp)
        formula = self.checked(stage)
        node.coordinates = node.axes
        if stage.intrinsic is None:  # which has accumulators of its own
            formula = formula.widened()
        if stage._coordinates is not None or stage.layout is not None:
            element: dict[Var, Expr] = {}
            if stage.layout is not None:
                element = dict(zip(stage.op.axis, stage.layout.inverse, strict=True))
                formula = formula.map(lambda expr: walk.substitute(expr, element))
            coordinates = stage.op.axis if stage._coordinates is None else stage._coordinates
            node.coordinates = [walk.substitute(expr, element) for expr in coordinates]
            limits = zip(coordinates, self.demand.box_of(stage), strict=True)
            own = [(axis, axis.bounds) for axis in stage.op.axis]
            inside = [make.within(x, ends.min, make.add(*ends)) for x, ends in (*own, *limits)]
            tests = [walk.substitute(x, element) for x in (*inside, *stage._guards)]
            if stage._is_padded:
                tests, exists = tests[: len(own)], make.all_of(tests[len(own) :])
                values = (make.select(exists, x, const(0, x.type)) for x in formula.values)
                formula = Formula(tuple(values))
            node.conditions += tests
        if stage._loop_reader is not None:
            reader, call = stage._loop_reader
            if self.demand.checks.get((reader, stage.source_op, stage._source_slot or 0)):
                call.refuse_late("the read may be out of range, which such a copy cannot report.")
        node.formula = formula.map(lambda expr: walk.rewrite(expr, self.expand, memo=self.memo))
        if stage.intrinsic is None and stage.scope != ir.FRAGMENT and not stage.tile_intrinsic:
            node.formula = with_masks_as_conditions(node.formula)
        producers = dict.fromkeys(self.graph.owners[tensor][0] for tensor in node.loads)
        if scan := self.demand.cells.get(stage.source_op):
            node.cell = self.graph.node_of(scan.output(0))
        node.inputs = [producer for producer in producers if producer is not node.cell]

    def checked(self, stage: Stage) -> Formula:
        """The formula of a stage, with a check around each read that needs one."""
        assert isinstance(stage.op, ComputeOp)
        schedule, checks = self.graph.schedule, self.demand.checks

        def check(expr: Expr) -> Expr:
            if isinstance(expr, Read):
                other = schedule[expr.tensor]
                slot = expr.tensor.value_index if other._source_slot is None else other._source_slot
                needed = checks.get((stage.source_op, other.source_op, slot), {})
                indices = expr.args
                for dimension, (limit, failure) in sorted(needed.items(), reverse=True):
                    error = fail(expr.type, failure, [indices[dimension], limit])
                    expr = make.select(make.within(indices[dimension], 0, limit), expr, error)
            return expr

        if stage not in self.formulas:
            formula = stage.op.formula
            self.formulas[stage] = (
                formula.map(lambda x: walk.rewrite(x, check)) if checks else formula
            )
        return self.formulas[stage]

    def expand(self, expr: Expr) -> Expr | walk.Again:
        if expr.op in ("lt", "le") and expr.args[0].type == INDEX:
            scalars = (x for x in expr.variables - self.sizes if type(x) is Var and x.type == INDEX)
            if any(x.dtype == "int64" and not x.nonnegative for x in scalars):
                # It may be near the ends of int64, so it is compared as data is.
                return make.apply(expr.op, *(make.cast(x, "int64") for x in expr.args))
        if not isinstance(expr, Read):
            return expr
        stage, slot = self.graph.schedule[expr.tensor], expr.tensor.value_index
        # Equal indices must become equal nodes, or a chain of stencils would grow exponentially.
        indices = [simplify(index, self.plain) for index in expr.args]
        if stage.is_inlined:
            assert isinstance(stage.op, ComputeOp)
            values: dict[Var, Expr] = dict(zip(stage.op.axis, indices, strict=True))
            return walk.Again(walk.substitute(self.checked(stage).values[slot], values))
        stage, slot = self.states.get(stage, (stage, slot))
        position = stage.layout.physical(indices) if stage.layout else indices
        return load(self.graph.by_stage[stage].tensors[slot], position)


def _add_writers(graph: Graph, scan: Node, expand: _Expander, demand: Demand) -> None:
    """Finds or makes the stages that write a scan's first steps and each later one."""
    op = scan.op
    assert isinstance(op, ScanOp)
    scan.step_position = _step_position(graph.schedule, scan.stage)
    for count, tensor in enumerate(op.init + op.update):
        cell, state = scan if count >= len(op.init) else None, count % len(op.init)
        box = whole(tensor.shape)
        if cell is not None:
            box[0] = Range(op.scan_axis, ONE)
        writer = graph.by_stage.get(graph.schedule[tensor])
        # A tile would store the part of its neighbours' elements that it reads.
        is_shared = bool(scan.tiled_axes) and any(
            reach is None or reach.low or reach.high
            for offset in offsets_in(op).get(tensor.op, ())
            for reach in offset
        )
        if (
            writer is None
            or is_shared
            or not (_serves_only(graph, writer, cell) and _is_plain(writer, box))
        ):
            axes = [spatial_axis(f"ax{n}", extent) for n, extent in enumerate(tensor.shape)]
            copy = ComputeOp(op.output(state).name, axes, Formula((read(tensor, axes),)))
            demand.boxes[copy] = box
            if cell is not None:
                demand.cells[copy] = op
            writer = graph.add(_make_node(Stage(graph.schedule, copy), False, demand))
            expand.define(writer)
        writer.scan, writer.state = scan, state
        scan.inputs.append(writer)


def _step_position(schedule: Schedule, scan: Stage) -> int:
    """The loop of a scan in which its cell runs."""
    places = (x.attachment for x in schedule._stages if x.attachment)
    positions = [scan.position_of(axis) for stage, axis in places if stage is scan]
    return scan.order.step_position(max(x or 0 for x in [0, *positions]))


def _is_plain(node: Node, box: Box) -> bool:
    """Whether `node` computes just `box` of one tensor, and needs no storage of its own."""
    stage = node.stage
    scheduled = stage.attachment or stage._alignments or stage._rolling or stage.layout
    kept = node.is_argument or stage.is_output or len(node.tensors) > 1
    if node.formula is None or node.conditions or scheduled or kept:
        return False
    return all(
        ours.min is theirs.min and ours.extent is theirs.extent
        for ours, theirs in zip(node.box, box, strict=True)
    )


def _serves_only(graph: Graph, node: Node, cell: Node | None) -> bool:
    """Whether one scan lists `node` once, and only stages of `cell` read it besides."""
    others, tensor = graph.by_stage.values(), node.stage.origin_op.output(0)
    scans = (other.op for other in others if isinstance(other.op, ScanOp))
    listed = sum((op.init + op.update).count(tensor) for op in scans)
    readers = (other for other in others if node in other.inputs)
    return node.cell is cell and listed == 1 and all(cell and x.cell is cell for x in readers)
