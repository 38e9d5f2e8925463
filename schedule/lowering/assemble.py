"""Builds the statements of every stage, producers first, so that each can go inside another."""

from te.ir import stmt as ir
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
from te.schedule.relations import Guard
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
