"""Builds the statements of every stage, producers first, so that each can go inside another."""

from dataclasses import replace
from typing import NamedTuple

from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Var
from te.ir.rebind import Move, rebind
from te.schedule.lowering.gpu.cooperation import cooperate
from te.schedule.lowering.gpu.kernels import role_of
from te.schedule.lowering.graph import Graph, Node
from te.schedule.lowering.nest import Nest, assign
from te.schedule.lowering.reduction_nest import ReductionNest
from te.schedule.lowering.rolling import find_window
from te.schedule.lowering.scans import steps
from te.schedule.lowering.storage import Storage
from te.schedule.lowering.tensorize import match_intrinsic
from te.schedule.relations import Guard, mixes_kinds
from te.tensor import ExternOp


def build_nests(graph: Graph, arguments: set[ir.Buffer]) -> dict[Node, ir.Body]:
    """The statements of each root stage, in the order in which they run."""
    storage = Storage(graph)
    windows = {n: w for n in graph.nodes if n.stage._rolling and (w := find_window(n)) is not None}
    storage.folded = {node: window.dimension for node, window in windows.items()}
    nests: dict[Node, ir.Body] = {}
    allocated = arguments | {buffer for node in windows for buffer in node.buffers}
    allocated.update(x for node in graph.nodes if node.resumes for x in node.buffers)
    for node in graph.nodes:
        if node.is_computed:
            # A scan's memory is first written by its init.
            owner = node.scan or node
            fresh = [ir.Allocate(buffer) for buffer in owner.buffers if buffer not in allocated]
            allocated.update(owner.buffers)
            body = _statements(Nest(node, storage, nests, windows))
            if node.on_gpu and not isinstance(node.op, ExternOp):
                body = cooperate(node, body)
            advance = windows[node].advance if node in windows else ()
            nests[node] = (*fresh, *advance, ir.Produce(node.name, body, role_of(node)))
    return {node: nest for node, nest in nests.items() if node.parent is None}


def _statements(nest: Nest) -> ir.Body:
    node, everything = nest.node, range(len(nest.levels))
    if isinstance(node.op, ExternOp):
        graph = nest.storage.graph
        inputs = [graph.node_of(tensor).buffers[tensor.value_index] for tensor in node.op.inputs]
        pairs = zip(node.op.buffers, inputs + node.buffers, strict=True)
        moves: dict[ir.Buffer, Move] = {view.storage: (buffer, list) for view, buffer in pairs}
        return rebind(node.op.body, {}, moves)
    if node.formula is None:  # a scan has nothing but what is attached to it
        nest.add_guard(Guard(steps.may_change(node), False))
        return nest.guard(-1, nest.wrap(range(node.step_position + 1), ()))
    indices = [node.loops.indices[axis] for axis in node.axes]
    outputs = [nest.storage.element(node, slot, indices) for slot in range(len(node.buffers))]
    formula = node.formula.map(nest.value)
    nest.tensorized = match_intrinsic(node, formula, outputs)
    if formula.reduction is not None:
        return nest.guard(-1, ReductionNest(nest, formula, outputs).build())
    whole = nest.tensorized.body if nest.tensorized else None
    return nest.guard(-1, nest.wrap(everything, assign(outputs, formula.values), True, whole))


class _Unit(NamedTuple):
    """Root stages that run in one loop, or one stage alone."""

    nodes: tuple[Node, ...]
    needs: frozenset[Node]  # the root stages that must have run, directly or not


def share_loops(graph: Graph, nests: dict[Node, ir.Body]) -> ir.Body:
    """The statements of the root stages in order, with the loops that `compute_with` joins."""
    guests = [node for node in graph.nodes if node.stage.partner is not None]
    if not guests:
        return tuple(stmt for nest in nests.values() for stmt in nest)
    order: list[_Unit] = []
    for node, nest in nests.items():
        used = ir.used_buffers(nest).keys()
        before = [x for x in order if not used.isdisjoint((x.nodes[0].scan or x.nodes[0]).buffers)]
        order.append(_Unit((node,), frozenset(y for x in before for y in (*x.nodes, *x.needs))))
    for guest in guests:
        host = _partner_of(guest, graph)
        if host in nests and guest in nests:  # or one is computed at build
            order = _joined(order, host, guest)
    return tuple(stmt for unit in order for stmt in _in_one_loop(unit.nodes, nests))


def _partner_of(guest: Node, graph: Graph) -> Node:
    other, call = guest.stage.partner, guest.stage.calls["place"]
    assert other is not None
    if other.is_inlined or other not in graph.by_stage:
        call.refuse_late(f"{other.name} is inlined or not needed, so it has no loops.")
    host = graph.by_stage[other]
    for node in host, guest:
        if node.parent is not None or node.scan is not None or node.on_gpu:
            call.refuse_late(f"{node.name} must be at the root, outside any scan, and on the CPU.")
        first = node.loops.levels[0] if node.loops.levels else None
        is_plain = first is not None and first.kind in (ir.LoopKind.SERIAL, ir.LoopKind.PARALLEL)
        if first is None or not is_plain or first.leaf.reduces or mixes_kinds(node.stage.relations):
            call.refuse_late(
                f"the outermost loop of {node.name} must be spatial, and plain or parallel."
            )
        if any(x.stage._rolling or x.resumes for x in node.attached.get(0, ())):
            call.refuse_late(f"{node.name} keeps a stage from one iteration to the next.")
    if host.loops.levels[0].kind is not guest.loops.levels[0].kind:
        call.refuse_late("either both outermost loops must be parallel, or neither.")
    return host


def _joined(order: list[_Unit], host: Node, guest: Node) -> list[_Unit]:
    """The two run where the later did. What needs the earlier one waits for both."""
    own, other = (next(x for x in order if node in x.nodes) for node in (host, guest))
    if own is other:
        return order
    both = _Unit((*own.nodes, *other.nodes), own.needs | other.needs)
    if not both.needs.isdisjoint(both.nodes):
        guest.stage.calls["place"].refuse_late(
            f"one of {host.name} and {guest.name} needs the other. Use compute_at."
        )
    end = max(map(order.index, (own, other)))
    rest = [(n, x) for n, x in enumerate(order) if x is not own and x is not other]
    ready = [x for n, x in rest if n < end and x.needs.isdisjoint(both.nodes)]
    everything = both.needs.union(both.nodes)
    waiting = (
        x if x.needs.isdisjoint(both.nodes) else x._replace(needs=x.needs | everything)
        for _, x in rest
        if x not in ready
    )
    return [*ready, both, *waiting]


def _in_one_loop(nodes: tuple[Node, ...], nests: dict[Node, ir.Body]) -> ir.Body:
    if len(nodes) == 1:
        return nests[nodes[0]]
    levels = [node.loops.levels[0] for node in nodes]
    shared, end = Var(levels[0].var.name), levels[0].extent
    allocations, turns = list[ir.Stmt](), list[ir.Stmt]()

    def iteration(stmt: ir.Stmt) -> ir.Stmt:
        """A stage's statement, with one iteration in place of its outermost loop."""
        if isinstance(stmt, ir.For):
            return ir.If(make.lt(shared, stmt.end), (ir.Let(stmt.var, shared), *stmt.body))
        if isinstance(stmt, ir.If | ir.Produce):
            return replace(stmt, body=tuple(map(iteration, stmt.body)))
        return stmt

    for node, level in zip(nodes, levels, strict=True):
        *fresh, stage = nests[node]
        allocations += fresh
        turns.append(iteration(stage))
        end = make.maximum(end, level.extent)
    loop = ir.For(shared, ZERO, end, levels[0].kind, tuple(turns))
    return (*allocations, ir.Produce(nodes[0].name, (loop,)))
