"""Decides the loop in which each stage is computed, and checks that its consumers are inside."""

from te.ir import walk
from te.ir.expr import Load
from te.schedule.calls import axis_names
from te.schedule.lowering.graph import Graph, Node
from te.schedule.relations import descendants, mixes_kinds


def is_inside(node: Node, outer: Node, position: int) -> bool:
    """Whether the loop of `outer` at `position` encloses what `node` reads."""
    if node is outer:
        return True
    while node.parent is not None and node.parent is not outer:
        node = node.parent
    return node.parent is outer and node.position >= position


def place_nodes(graph: Graph) -> None:
    displaced: set[Node] = set()  # attached, but computed further out
    for node in reversed(graph.nodes):
        if node.is_computed:
            _place_by_default(node)
            if node.stage.attachment is not None and not _attach(node, graph, displaced):
                displaced.add(node)
        if node.stage._rolling and node not in displaced and not node.stage.attachment:
            node.stage.calls["rolling"].refuse_late(
                f"{node.name} needs compute_at, to have a window."
            )
        if node in displaced:
            node.scope = "global"


def attach_nodes(graph: Graph) -> None:
    """Lists the stages at each loop, once every stage has its place."""
    for node in graph.nodes:
        if node.parent is not None:
            node.parent.attached.setdefault(node.position, []).append(node)


def _place_by_default(node: Node) -> None:
    if node.cell is not None:
        node.parent, node.position = node.cell, node.cell.step_position
    elif node.scan is not None:
        node.parent, node.position = node.scan.parent, node.scan.position


def _attach(node: Node, graph: Graph, displaced: set[Node]) -> bool:
    """Attaches `node` as the schedule says, unless all of it is needed anyway."""
    assert node.stage.attachment is not None
    stage, axis = node.stage.attachment
    call = node.stage.calls["place"]
    if stage.is_inlined:
        call.refuse_late(f"{stage.name} is inlined, so it has no loops. Attach to its consumer.")
    position = stage.position_of(axis)
    if position is None:
        call.refuse_late(
            f"{axis.name} is no longer a loop of {stage.name}, which was rewritten. "
            f"Attach again, at one of: {axis_names(stage._leaves)}."
        )
    parent = graph.by_stage[stage]
    outside = [c for c in node.consumers if not is_inside(c, parent, position)]
    if node.is_argument or any(_is_within(consumer, displaced) for consumer in outside):
        return False
    if outside:
        call.refuse_late(
            f"{outside[0].name} also reads {node.name}, from outside the loop {axis.name} of "
            f"{stage.name}. Attach {node.name} at a loop that encloses all of its consumers "
            f"({', '.join(consumer.name for consumer in node.consumers)}), or at the root."
        )
    node.parent, node.position = parent, position
    if node.cell is not None and not is_inside(node, node.cell, node.cell.step_position):
        call.refuse_late(
            f"{node.name} depends on the state of {node.cell.name}, so it must stay inside the "
            f"time axis {node.cell.stage._roots[0].name}."
        )
    _check_phases(node, parent, graph)
    return True


def _is_within(node: Node | None, others: set[Node]) -> bool:
    while node is not None and node not in others:
        node = node.parent
    return node is not None


def _check_phases(node: Node, parent: Node, graph: Graph) -> None:
    """A reduction reads some things before or after its loops, where `node` would not exist."""
    if parent.formula is None or parent.formula.reduction is None:
        return
    reduction, leaves = parent.formula.reduction, parent.stage._leaves
    uses = [(reduction.axes, reduction.initial + parent.formula.values)]
    uses += [
        ((axis,), bounds) for axis, bounds in zip(reduction.axes, reduction.ranges, strict=True)
    ]
    for axes, exprs in uses:
        loops = descendants(parent.stage.relations, axes)
        first = next(n for n, leaf in enumerate(leaves) if leaf in loops)
        if exprs is uses[0][1] and mixes_kinds(parent.stage.relations):
            first = 0  # elements are then set and finished outside all the loops
        loads = (x for x in walk.memory_nodes(exprs) if isinstance(x, Load))
        if node.position >= first and any(graph.owners[x.buffer][0] is node for x in loads):
            node.stage.calls["place"].refuse_late(
                f"{parent.name} reads {node.name} outside its reduction loop {leaves[first].name}. "
                f"Attach {node.name} further out, or separate the reduction with s.cache_write."
            )
