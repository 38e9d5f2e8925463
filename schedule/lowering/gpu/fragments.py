"""Stages in the scope "fragment": tiles that the threads of a block hold in their registers.

    for i in range(min(128, m - 128 * block)):          for i in spread(128):
        for j in range(128):                      ->        for j in spread(128):
            for k in range(min(32, n - 32 * step)):             for k in spread(32):
                C[i, j] += A[i, k] * B[k, j]                        C[i, j] += A[i, k] * B[k, j]

Tensor cores take whole tiles. So a tile keeps its size at the edge of a tensor, where its operands
are zeros, and the loops that index it are marked. The back end deals those out to the threads.
"""

from dataclasses import replace

from te.arith.simplify import assume, proves, simplify
from te.errors import ScheduleError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ONE, TRUE, Const, Expr, Load, Var, const, integer
from te.schedule.lowering.demand import Demand
from te.schedule.lowering.gpu.full_tiles import drop_conditions
from te.schedule.lowering.graph import Graph, Node
from te.tensor import Formula
from te.tensor_cores import MMA_TYPES


def find_tiles(graph: Graph) -> None:
    """Comes before regions are inferred."""
    for node in graph.nodes:
        node.is_tile = node.on_gpu and node.scope == ir.FRAGMENT and node is not node.root
    for node in graph.nodes:
        node.keeps_splits = node.is_tile or any(x.scope == ir.FRAGMENT for x in node.inputs)
        node.keeps_splits &= node.on_gpu
        if node.stage.tile_intrinsic and node.on_gpu and node.scope != ir.FRAGMENT:
            node.stage.calls["tensorize"].refuse_late(
                f'{node.name} must be attached, in the scope "fragment". Use s.cache_write.'
            )
    for node in [x for x in graph.nodes if x.is_tile]:
        for source in node.inputs:
            is_plain = source.formula is not None and source.formula.reduction is None
            source.is_tile |= source.on_gpu and source.scope in ir.SHARED and is_plain


def product_position(node: Node) -> int | None:
    """The first of the loops that tensor cores run."""
    marked = node.stage.tile_intrinsic
    if marked is None or marked[1].name != "mma" or not node.is_tile:
        return None
    return node.stage.position_of(marked[0], outermost=True)


def spread_tiles(graph: Graph, demand: Demand) -> None:
    checked = {reader for reader, _, _ in demand.checks}
    for node in graph.nodes:
        if node.is_tile and node.stage.tile_intrinsic:
            _mark_intrinsic(graph, node, node.source in checked)
    for node in graph.nodes:
        if node.formula is None:
            continue
        if node.keeps_splits:
            _mark_loops(graph, node)
        if node.is_tile and node.scope == ir.FRAGMENT:
            _compute_whole(graph, node)
        elif node.is_tile:
            drop_conditions(node)


def _mark_loops(graph: Graph, node: Node) -> None:
    """Those that index a fragment."""
    accesses = [(graph.owners[tensor][0], x.args) for tensor, xs in node.loads.items() for x in xs]
    used, facts = set[Var](), node.loops.with_elements(node.loops.element_facts[-1])
    for owner, indices in [(node, tuple(node.axes)), *accesses]:
        scan = owner.scan or (owner if owner.windows else None)
        if owner.scope != ir.FRAGMENT or not owner.is_tile:
            continue
        if (scan and set(scan.windows) != {1}) or any(
            integer(x.size) is None for x in owner.buffers
        ):
            raise ScheduleError(
                f'{owner.name} is in the scope "fragment", so it needs a constant size, and states '
                "must be updated in place. Attach it at a loop further in."
            )
        bases = [d.base for d in (scan or owner).region.dimensions]
        for n, index in enumerate(indices[bool(scan) :]):
            offset = make.sub(node.loops.at(index), bases[n] if n < len(bases) else 0)
            used |= simplify(offset, facts).variables
    for position, level in enumerate(node.loops.levels):
        is_free = level.kind not in ir.BOUND and position > max(node.attached, default=-1)
        if level.var in used and level.extent is not ONE and is_free:
            level.kind = ir.LoopKind.SPREAD


def _compute_whole(graph: Graph, node: Node) -> None:
    """Only what reads other memory than tiles still needs its conditions."""
    formula, conditions = node.formula, make.all_of(node.region.conditions)
    assert formula is not None
    node.region.conditions = []

    def is_safe(expr: Expr) -> bool:
        nodes = walk.memory_nodes([expr])
        return all(
            graph.owners[x.buffer][0].is_tile if isinstance(x, Load) else x.op != "fail"
            for x in nodes
        )

    def guarded(expr: Expr) -> Expr:
        return expr if is_safe(expr) else make.select(conditions, expr, const(0, expr.type))

    reduction = formula.reduction
    if reduction is not None:
        if not all(map(is_safe, (*reduction.sources, reduction.where))):
            reduction = reduction.restricted(conditions)
        reduction = replace(reduction, initial=tuple(map(guarded, reduction.initial)))
    node.formula = Formula(tuple(map(guarded, formula.values)), reduction, formula.results)


def _mark_intrinsic(graph: Graph, node: Node, has_checks: bool) -> None:
    assert node.stage.tile_intrinsic is not None and node.formula is not None
    (loop, intrinsic), refuse = node.stage.tile_intrinsic, node.stage.calls["tensorize"].refuse_late
    position = node.stage.position_of(loop, outermost=True)
    if position is None or any(n >= position for n in node.attached):
        refuse(f"{loop.name} must be a loop of {node.name}, with no stage attached inside it.")
    levels = [level for level in node.loops.levels[position:] if level.extent is not ONE]
    kinds = [level.leaf.reduces for level in levels]
    if kinds != [False, False] + [True] * (intrinsic.name == "mma"):
        wanted = "rows, columns and terms" if intrinsic.name == "mma" else "rows and columns"
        found = ", ".join(level.leaf.name for level in levels) or "none"
        refuse(f"the loops from {loop.name} on must be the {wanted}, but they are: {found}.")
    if any(integer(level.extent) is None for level in levels):
        refuse("a tile needs constant extents. Split its loops.")
    levels[-1].pragmas = {**levels[-1].pragmas, "tensorize": intrinsic}
    for level in levels:
        level.kind = ir.LoopKind.SPREAD
    if intrinsic.name != "mma":
        return

    formula, (stored, summed, _) = node.formula, MMA_TYPES[intrinsic.operands]
    reduction = formula.reduction
    assert reduction is not None
    source = reduction.sources[0]
    allowed: tuple[str, ...] = ("int8", "uint8") if summed == "int32" else (stored,)
    allowed += ("float16", "bfloat16") * (intrinsic.operands == "float32")
    is_sum = reduction.combiner.builtin and reduction.combiner.name == "sum"
    operands = [x.args[0] if x.op == "cast" else x for x in source.args]
    if not (is_sum and source.op == "mul" and source.type == summed) or not all(
        isinstance(x, Load) and x.type in allowed and graph.owners[x.buffer][0].is_tile
        for x in operands
    ):
        refuse(
            f"the intrinsic sums products of two {stored} elements in {summed}, each from a shared "
            f"stage or a fragment, where {node.name} has {source}."
        )
    if has_checks:
        refuse(f"a read of {node.name} may be out of range, which tensor cores cannot report.")

    # A term that does not exist must be zero times zero. Any other condition is one on the result.
    facts, on_result = node.loops.with_elements(node.loops.facts[-1], and_terms=True), []
    tests = [(x, node.loops.at(x)) for x in make.conjuncts(reduction.where)]
    tile = {level.var for level in levels}
    tests += [
        (TRUE, x.condition) for x in node.loops.guards if x.reduces and x.condition.variables & tile
    ]
    terms = {level.var for level in node.loops.levels if level.leaf.reduces}
    for own, test in tests:
        if test.variables.isdisjoint(terms) and own is not TRUE:
            on_result.append(own)
        elif not all(
            proves(test, assume(facts, node.loops.at(_nonzero(graph, x)))) for x in operands
        ):
            refuse(f"tensor cores take every term, and {simplify(test, facts)} leaves some out.")
    (result,), (initial,), (value,) = formula.results, reduction.initial, formula.values
    value = walk.substitute(value, {result: make.select(make.all_of(on_result), result, initial)})
    rest = [x for x in value.args if x is not result] if value.op == "add" else []
    if len(rest) == 1 and result not in rest[0].variables and node.scan is not None:
        # A repaired state is where the sums start, so they need no registers of their own.
        initial, value = (
            rest[0]
            if isinstance(initial, Const) and not initial
            else make.apply("add", rest[0], initial),
            result,
        )
    reduction = replace(reduction, where=TRUE, initial=(initial,))
    node.formula, node.is_unguarded = Formula((value,), reduction, formula.results), True


def _nonzero(graph: Graph, value: Expr) -> Expr:
    """A condition that holds unless `value` is 0."""
    if value.op == "cast":
        return _nonzero(graph, value.args[0])
    if value.op == "select" and isinstance(value.args[2], Const) and not value.args[2]:
        return make.all_of([value.args[0], _nonzero(graph, value.args[1])])
    owner = graph.owners[value.buffer][0] if isinstance(value, Load) else None
    if owner is None or not owner.is_tile or owner.formula is None or owner.formula.reduction:
        return TRUE
    is_copy = owner.scope in ir.SHARED or not all(x.is_tile for x in owner.inputs)
    own = [*(owner.region.conditions if is_copy else ()), _nonzero(graph, owner.formula.values[0])]
    return walk.substitute(make.all_of(own), dict(zip(owner.axes, value.args, strict=True)))
