"""The steps of lowering, in order."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.arith.simplify_body import simplify_body
from te.arith.value_ranges import spans_of_buffers
from te.dtypes import NIBBLES
from te.errors import ScheduleError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.memories import Memory
from te.ir.rebind import free_variables
from te.schedule.lowering import limits
from te.schedule.lowering.arguments import Interface, make_interface
from te.schedule.lowering.assemble import build_nests, share_loops
from te.schedule.lowering.demand import analyse_demand
from te.schedule.lowering.flops import count_flops
from te.schedule.lowering.gpu.fragments import find_tiles, spread_tiles
from te.schedule.lowering.gpu.full_tiles import fill_tiles
from te.schedule.lowering.gpu.kernels import arrange_kernels
from te.schedule.lowering.gpu.store_predicates import check_store_predicates
from te.schedule.lowering.graph import Node, build_graph
from te.schedule.lowering.placement import place_nodes
from te.schedule.lowering.regions import infer_regions
from te.schedule.lowering.user_passes import Pass, run_user_passes
from te.schedule.nibbles import lower_nibbles
from te.schedule.schedule import Schedule
from te.tensor import ComputeOp, ConstantOp, Tensor


def lower(
    inp: Schedule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Mapping[Tensor, Any] | None = None,
    simple_mode: bool = False,
    *,
    passes: Iterable[Pass] = (),
) -> ir.Function:
    """The loop nest of a schedule, which prints as Python.

    Whatever `args` leaves out is added to it. `simple_mode` is accepted and has no effect.
    `passes` are functions from the result to a new one, written with `te.loops`.
    """
    function = _lower(inp, make_interface(_checked(inp), args, binds, complete=True), name)
    return run_user_passes(function, passes)


def lower_for_build(
    schedule: Schedule, args: Sequence[Any] | None, name: str, binds: Mapping[Tensor, Any] | None
) -> ir.Function:
    """The function for exactly these arguments."""
    interface = make_interface(_checked(schedule), args, binds, complete=False)
    return _lower(schedule, interface, name)


def _checked(schedule: object) -> Schedule:
    if not isinstance(schedule, Schedule):
        raise ScheduleError(
            f"Expected a schedule from te.create_schedule, got a {type(schedule).__name__}."
        )
    return schedule


def _lower(schedule: Schedule, interface: Interface, name: str) -> ir.Function:
    shapes = (extent for tensor in interface.tensors for extent in tensor.shape)
    facts = Facts().adding(map(form_of, shapes))
    # Bounds are checked on the definition, so that no schedule adds an error.
    demand = analyse_demand(schedule, interface.tensors, facts)
    graph = build_graph(schedule, interface.tensors, demand, facts)
    place_nodes(graph)
    limits.check_attachments(graph.nodes)
    arrange_kernels(graph)
    find_tiles(graph)
    infer_regions(graph, facts)
    spread_tiles(graph, demand)
    check_store_predicates(graph)
    fill_tiles(graph)
    nests = build_nests(graph, set(map(graph.buffer_of, interface.tensors)))

    levels = ((node.stage.calls, level) for node in graph.nodes for level in node.loops.levels)
    calls = {level.var: known[level.leaf] for known, level in levels if level.leaf in known}

    def finish(body: Sequence[ir.Stmt]) -> ir.Body:
        limits.check_depth(tuple(body))
        simplified = simplify_body(tuple(body), facts)
        limits.check_unrolling(simplified, calls)
        return simplified

    constants = {
        node.buffers[0]: node.op.value for node in graph.nodes if isinstance(node.op, ConstantOp)
    }
    early = _known_at_build(graph.nodes, nests)
    checks = [
        ir.If(make.negate(item.condition), (ir.Abort(item.failure, item.values),))
        for item in interface.requirements + demand.requirements
    ]
    late = {node: nest for node, nest in nests.items() if node not in early}
    body = finish([*checks, *share_loops(graph, late)])
    used = ir.used_buffers(body)
    prelude = None
    if early:
        inner = [stmt for node in early for stmt in nests[node]]
        results = [buffer for node in early for buffer in node.buffers if buffer in used]
        kept = [s for s in inner if not (isinstance(s, ir.Allocate) and s.buffer in results)]
        parameters = _hidden(results, "output") + _hidden(constants, "constant")
        prelude = ir.Function(
            f"{name}_constants", parameters, (), finish(kept), make.index(0), constants
        )
    hidden = [*constants, *(buffer for node in early for buffer in node.buffers)]
    parameters = interface.parameters(graph.buffer_of)
    parameters += _hidden([buffer for buffer in hidden if buffer in used], "constant")
    uncounted = {node.source for node in early}
    uncounted |= {stage.origin_op for stage in schedule._stages if stage.is_repeat}
    flops = simplify(count_flops(demand, uncounted, facts), facts)
    spans = {
        node.buffers[0]: node.op.span
        for node in graph.nodes
        if isinstance(node.op, ConstantOp) and node.op.span
    }
    if prelude:
        spans = spans_of_buffers(prelude.body, spans, (x for node in early for x in node.buffers))
    function = ir.Function(
        name,
        parameters,
        interface.sizes,
        body,
        flops,
        constants,
        prelude,
        interface.args,
        spans=spans,
        meanings={x: _meaning(node, x) for node in early for x in node.buffers},
    )
    dtypes_used = (x.dtype for node in graph.nodes for x in node.op.output_tensors)
    casts = (
        x.type
        for x in walk.postorder(ir.all_expressions((*body, *(prelude.body if prelude else ()))))
        if x.op == "cast"
    )
    if any(dtype in NIBBLES for dtype in itertools.chain(dtypes_used, casts)):
        function = lower_nibbles(function)
        function = replace(function, body=simplify_body(function.body, facts))
    return function


def _meaning(node: Node, buffer: ir.Buffer) -> object:
    stage = node.stage
    if stage._coordinates is not None or stage._loop_reader is not None or stage.factoring:
        return buffer
    layout = stage.layout and [str(x) for x in (stage.layout.logical, stage.layout.forward)]
    slot = stage._source_slot or node.buffers.index(buffer)
    return (
        stage.source_op,
        slot,
        buffer.name,
        buffer.dtype,
        buffer.alignments,
        str(buffer.shape),
        str(layout),
    )


def _hidden(buffers: Any, role: str) -> tuple[ir.Parameter, ...]:
    return tuple(ir.Parameter(buffer.name, role, buffer) for buffer in buffers)


def _known_at_build(nodes: Sequence[Node], nests: Mapping[Node, ir.Body]) -> dict[Node, None]:
    """The root stages that depend on constants and on nothing else."""
    known = {node.buffers[0] for node in nodes if isinstance(node.op, ConstantOp)}
    early: dict[Node, None] = {}
    for node, nest in nests.items() if known else ():
        own = {stmt.buffer for stmt in ir.statements(nest) if isinstance(stmt, ir.Allocate)}
        inputs = ir.used_buffers(nest).keys() - own
        plain = isinstance(node.op, ComputeOp) and node.scan is None and not node.is_argument
        plain = plain and not isinstance(node.buffers[0].scope, Memory)
        if plain and inputs and inputs <= known and not _needs_the_call(nest):
            early[node] = None
            known.update(node.buffers)
    return early


def _needs_the_call(body: ir.Body) -> bool:
    """Whether `body` uses a size or a scalar, or calls code that only the kernel may have."""
    calls = any(expr.op == "call" for expr in walk.memory_nodes(ir.all_expressions(body)))
    calls = calls or any(isinstance(stmt, ir.CallPython) for stmt in ir.statements(body))
    return calls or bool(free_variables(body))
