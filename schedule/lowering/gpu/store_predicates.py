"""Checks store predicates.

Of several threads that hold one value, only one ever stores it. So a predicate that chooses among
them changes nothing, and any other would leave elements unwritten.
"""

import itertools

from te import threads
from te.arith.form import form_of
from te.arith.simplify import assume_all, proves
from te.ir import walk
from te.ir.expr import Expr, Var, const
from te.ir.stmt import THREADS, LoopKind
from te.schedule.lowering.graph import Graph, Node
from te.targets import gpus


def check_store_predicates(graph: Graph) -> None:
    for node in graph.nodes:
        if node.stage._predicate is not None and not _leaves_a_writer(node, graph):
            node.stage.calls["predicate"].refuse_late(
                f"some elements of {node.name} would not be stored. A store predicate may only "
                "choose among threads that hold one value, as tx.var.equal(0) does after a "
                "reduction over tx. For a conditional value, use te.if_then_else."
            )


def _leaves_a_writer(node: Node, graph: Graph) -> bool:
    assert node.stage._predicate is not None
    loops, predicate = node.loops, node.stage._predicate
    owners: dict[LoopKind, Expr] = {}  # the indices that tell which element a thread has
    shared: set[LoopKind] = set()
    outer: Node | None = node
    while outer is not None:
        for level in outer.loops.levels:
            if not level.leaf.reduces and level.kind not in shared:
                owners.setdefault(level.kind, level.var)
        shared |= outer.spans
        outer = outer.parent

    values: dict[Var, Expr] = {axis: loops.at(x) for axis, x in loops.offsets.items()}
    values |= loops.indices
    free: dict[Var, LoopKind] = {}
    for var in predicate.variables:
        kind = threads.kind_of(var)
        for level in loops.levels:
            if level.leaf is var and level.leaf.reduces and level.kind in THREADS:
                kind = level.kind
        if kind in owners:
            values[var] = owners[kind]
        elif kind is not None:
            free[var] = kind

    kinds = list(dict.fromkeys(free.values()))
    guards = ((guard.condition, True) for guard in loops.guards if not guard.reduces)
    facts = assume_all(loops.element_facts[-1], guards)
    choices = itertools.product(*(range(_surely_launched(node, kind, graph)) for kind in kinds))
    for choice in itertools.islice(choices, gpus.MOST_THREADS):
        values |= {var: const(choice[kinds.index(kind)]) for var, kind in free.items()}
        if proves(walk.substitute(predicate, values), facts):
            return True
    return False


def _surely_launched(node: Node, kind: LoopKind, graph: Graph) -> int:
    members = (other for other in graph.nodes if other.root is node.root)
    extents = [x.extent for other in members for x in other.loops.levels if x.kind is kind]
    return max([1, *(form_of(extent).value or 1 for extent in extents)])
