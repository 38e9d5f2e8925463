"""Lets a GPU thread compute all of its tile of a reduction, also past the edge of the tensor.

    if i < n: S[i] = A[i]                          S[i] = A[i] if i < n else 0
    for k: for i in unrolled(8):           ->      for k: for i in unrolled(8):
        if i < n: T[i] += S[i] * ...                   T[i] += S[i] * ...

A test for each element would take longer than the arithmetic. The spare elements are made from
zeros in shared memory, and nothing reads them.
"""

from te.arith.simplify import proves, simplify
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ONE, IterVar, const
from te.schedule.lowering.graph import Graph, Node
from te.tensor import Formula


def fill_tiles(graph: Graph) -> None:
    for node in graph.nodes:
        is_reduction = node.on_gpu and node.formula is not None and node.formula.reduction
        if is_reduction and any(dimension.size is not ONE for dimension in node.region.dimensions):
            for each in _with_sources(node) or ():
                drop_conditions(each)


def _with_sources(node: Node, depth: int = 1) -> list[Node] | None:
    """`node` and the stages back to shared memory, if it is safe to compute all their buffers."""
    if node.scope != "local" or node.spans or not _is_plain(node) or not _is_harmless(node):
        return None
    found = [node]
    for source in node.inputs:
        if not _is_plain(source) or not _stays_inside(node, source):
            return None
        assert source.formula is not None
        if source.formula.reduction is not None:
            return None
        if source.scope in ir.SHARED:
            found.append(source)
        elif depth and (more := _with_sources(source, depth - 1)):
            found += more
        else:
            return None
    # The state of a scan is read without being an input.
    return found if len(found) > 1 and len(node.loads) == len(node.inputs) else None


def _is_plain(node: Node) -> bool:
    """Whether `node` is a formula with a buffer of its own, inside a kernel."""
    is_inside = node.on_gpu and node is not node.root and node.scan is None
    return is_inside and node.formula is not None and node.stage.intrinsic is None


def _is_harmless(node: Node) -> bool:
    """Whether any values may go into the formula, and its loops are the same for all elements."""
    assert node.formula is not None
    reduction = node.formula.reduction
    bounds = [bound for pair in reduction.ranges for bound in pair] if reduction else []
    if any(x.reads_memory or any(isinstance(v, IterVar) for v in x.variables) for x in bounds):
        return False
    roots = (*node.formula.operands, *(reduction.combiner.results if reduction else ()))
    return not any(expr.op in ("call", "fail") for expr in walk.postorder(roots))


def _stays_inside(node: Node, source: Node) -> bool:
    """Whether all of the buffer of `node` can be computed from that of `source`."""
    return all(
        not index.reads_memory
        and proves(
            make.within(make.sub(node.loops.at(index), dimension.base), 0, dimension.size),
            node.loops.facts[-1],
        )
        for read in node.loads_of(source)
        for index, dimension in zip(read.args, source.region.dimensions, strict=True)
    )


def drop_conditions(node: Node) -> None:
    assert node.formula is not None
    conditions, node.region.conditions = node.region.conditions, []
    if node.scope in ir.SHARED and conditions:
        simple = simplify(node.loops.at(make.all_of(conditions)), node.loops.plain_facts)
        exists = make.all_of({part.serial: part for part in make.conjuncts(simple)}.values())
        values = node.formula.values
        node.formula = Formula(tuple(make.select(exists, x, const(0, x.type)) for x in values))
