"""Arranges the stages of each GPU kernel: their bound loops, their memory, who shares them.

A kernel is a stage that runs from the host, with all that is attached inside it. A bound loop
has no place among the others, since every thread has its index all along. So bound loops become
the outermost of their stage, and the usual rule gives the region of what one thread needs.

A stage that several threads work on together *spans* their axes: those range in its region,
wherever their loops are. It then mentions none of the enclosing loops that are bound to them, so
it is free to bind them anew. Run one iteration after another, the result is still right.
"""

import copy

from te.ir import stmt as ir
from te.ir.stmt import BLOCKS, THREADS, LoopKind
from te.schedule.binding import bound_loops, regrouping_objection
from te.schedule.lowering.graph import Graph, Node
from te.schedule.lowering.placement import attach_nodes, is_inside
from te.tensor import ComputeOp, ExternOp, ScanOp

_WHOLE_BLOCK = THREADS | {LoopKind.VIRTUAL}


def arrange_kernels(graph: Graph) -> None:
    consumers_first = [node for node in reversed(graph.nodes) if node.is_computed]
    for node in consumers_first:
        _move_into_kernel(node)
        node.root = node if node.parent is None or _is_host(node.parent) else node.parent.root
    with_threads = {
        node.root
        for node in consumers_first
        if set(bound_loops(node.stage).values()) - {LoopKind.VIRTUAL}
    }
    members = [node for node in consumers_first if node.root in with_threads]
    for node in members:
        node.on_gpu = True
        _check_bindings(node)
        node.scope = _scope(node)
    for node in members:
        node.spans = _spans(node)
    places = {node: _hoist(node) for node in members}
    for node in members:
        if node.parent is not None and node is not node.root:
            node.position = places[node.parent][node.position]
        if isinstance(node.op, ScanOp):
            node.step_position = places[node][node.step_position]
    attach_nodes(graph)


def _is_host(node: Node) -> bool:
    """A scan that is not bound, nor attached to a kernel, launches kernels at each step."""
    is_free = isinstance(node.op, ScanOp) and not bound_loops(node.stage)
    return is_free and (node.parent is None or _is_host(node.parent))


def _move_into_kernel(node: Node) -> None:
    """Fast memory ends with its kernel, so a cache at a scan's loop goes to the step's kernel."""
    if node.parent is None or not _is_host(node.parent) or node.stage.scope == "global":
        return
    roots = {consumer.root for consumer in node.consumers}
    root = roots.pop() if len(roots) == 1 else None
    if root is not None and node.scan is None and bound_loops(root.stage):
        node.parent, node.position = root, -1
    else:
        node.scope = "global"


def _check_bindings(node: Node) -> None:
    stage, bound = node.stage, bound_loops(node.stage)
    assert node.root is not None
    for leaf, kind in bound.items():
        refuse = stage.calls[leaf].refuse_late
        if reason := regrouping_objection(stage, set(bound)):
            refuse(reason)
        if node is not node.root and kind in BLOCKS:
            refuse(
                f"{node.name} is computed inside the kernel of {node.root.name}, whose blocks "
                f"cannot wait for each other. Bind only threads, or leave {node.name} at the root."
            )
        if node.scan is not None and node is not node.root and kind in THREADS:
            refuse(f"the scan {node.scan.name} is inside a kernel, so each thread runs all of it.")
        private = stage.scope == "local" or stage.scope in (*ir.FRAGMENTS, ir.FRAGMENT)
        if private and node is not node.root and kind in THREADS and not leaf.reduces:
            refuse(
                f"{node.name} is {stage.scope}, so a thread would need elements that its "
                'neighbours hold. Give it the scope "shared", or drop the binding: each thread '
                "then computes what it reads."
            )
        if leaf.reduces:
            rest = [x for x in stage._leaves if x.reduces or x not in bound]
            first = next(n for n, x in enumerate(rest) if x.reduces)
            if inside := [x for x in rest[first:] if not x.reduces]:
                refuse(
                    f"the spatial loop {inside[0].name} is inside the reduction loop "
                    f"{rest[first].name}. Reorder the reduction loops innermost."
                )
        if stage.intrinsic is not None:
            position = stage.position_of(stage.intrinsic[0], outermost=True)
            if position is not None and (leaf.reduces or leaf in set(stage._leaves[position:])):
                refuse(f"{stage.name} is tensorized, and the intrinsic is the work of {leaf.name}.")


def _binds_threads(node: Node, reduces: bool) -> frozenset[LoopKind]:
    bound = bound_loops(node.stage).items()
    return frozenset(kind for leaf, kind in bound if leaf.reduces == reduces) & THREADS


def _scope(node: Node) -> str:
    scope = node.stage.scope
    if node is node.root:
        return node.scope
    if (node.scan or node).stage.scope == ir.FRAGMENT:
        return ir.FRAGMENT
    if not isinstance(node.op, ComputeOp) or node.scan is not None:
        return "local"
    if scope != "global":
        return "shared" if scope == "warp" else scope
    if _binds_threads(node, reduces=False):
        return "shared"
    while node.parent is not None and node is not node.root:
        stage, position, node = node.parent.stage, node.position, node.parent
        if any(stage.loop_kinds.get(x) in _WHOLE_BLOCK for x in stage._leaves[: position + 1]):
            return "local"
    return "shared"


def _spans(node: Node) -> frozenset[LoopKind]:
    parent = node.parent
    if parent is None or node is node.root:
        return frozenset()
    if node.scope in (*ir.SHARED, ir.FRAGMENT):
        return _WHOLE_BLOCK
    spans = _binds_threads(node, reduces=True)
    # Every thread that helps with a consumer needs its own copy of what that consumer reads.
    leaves = parent.stage._leaves
    if not any(leaf.reduces for leaf in leaves[: node.position + 1]):
        spans |= _binds_threads(parent, reduces=True)
    for consumer in node.consumers:
        while consumer is not parent and consumer.parent and is_inside(consumer, parent, -1):
            spans |= consumer.spans
            consumer = consumer.parent
    return spans


def _hoist(node: Node) -> dict[int, int]:
    """Moves bound loops outwards, and returns where each attach position went."""
    old, bound = node.stage._leaves, bound_loops(node.stage)
    node.stage = stage = copy.copy(node.stage)  # lowering leaves the schedule as it is
    if stage._rolling:
        stage.calls["rolling"].warn(f"on a GPU, {node.name} is computed anew at each iteration.")
        stage._rolling = False
    stage._prefetches = []
    spatial = [leaf for leaf in bound if not leaf.reduces]
    spatial.sort(key=lambda leaf: (bound[leaf] not in BLOCKS) + (bound[leaf] is LoopKind.VIRTUAL))
    across = [leaf for leaf in bound if leaf.reduces]
    rest = [leaf for leaf in old if leaf not in bound]
    first = next((n for n, leaf in enumerate(rest) if leaf.reduces), len(rest))
    stage._leaves = [*spatial, *rest[:first], *across, *rest[first:]]
    new = {leaf: position for position, leaf in enumerate(stage._leaves)}
    places = {-1: max(len(spatial) - 1, 0)}
    for position, leaf in enumerate(old):
        inside = [leaf, *across] if leaf.reduces else [leaf]
        places[position] = max(places[position - 1], *(new[x] for x in inside))
    return places


def role_of(node: Node) -> ir.Role:
    """What a GPU back end has to know of a stage, besides its statements."""
    stage = node.stage
    untouched = (
        not (stage.relations or stage.loop_kinds or stage.intrinsic or node.attached)
        and len(stage._leaves) == len(stage._roots)
        and all(leaf is root for leaf, root in zip(stage._leaves, stage._roots, strict=True))
    )
    mapping = "bound" if node.on_gpu else "free" if untouched else "unbound"
    if isinstance(node.op, ExternOp) or _is_host(node):
        mapping = "extern" if isinstance(node.op, ExternOp) else "host"
    return ir.Role(
        mapping,
        tuple(node.buffers),
        node.spans,
        frozenset(level.var for level in node.loops.levels if not level.leaf.reduces),
        stage.slots if node.on_gpu and node.scope in ir.SHARED else 1,
        origin=stage._schedule.stage_by_op.get(stage.origin_op),  # `stage` may be lowering's own
    )
