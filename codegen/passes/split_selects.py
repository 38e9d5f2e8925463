"""Turns the part of a vector's condition that all lanes share into a branch.

    for j in vectorized(8):                   for j in vectorized(8):
        P[i, j] = (A[i - 1, j - 1]      ->        if i > 0: P[i, j] = A[...] if j > 0 else 0
            if i > 0 and j > 0 else 0)            else:     P[i, j] = 0

A padding or a concatenation then has constant masks, or none. Where the lanes choose among several
loads, each arm also gets a branch of its own, for the vectors whose lanes all take it. A load
that is masked off is not free: outside the mapped pages, it takes hundreds of cycles.
"""

from collections.abc import Iterator

from te.arith.form import at_least_zero, margin
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import TRUE, Expr

_MOST_ARMS = 32
_LARGEST_COPY = 64  # nodes around a choice, which each of its arms repeats


def split_selects(body: ir.Body, lanes: ir.For | None = None) -> ir.Body:
    """`lanes` is the vectorized loop around `body`."""
    result: list[ir.Stmt] = []
    for stmt in body:
        inside = lanes
        if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.VECTORIZED:
            inside = stmt if len(stmt.body) == 1 else None
        elif isinstance(stmt, ir.Store) and lanes is not None:
            stmt = _branched(stmt, lanes)
            result.append(stmt)
            continue
        elif not (isinstance(stmt, ir.If) and len(stmt.body) == 1):
            inside = None
        result.append(ir.map_bodies(stmt, lambda inner: split_selects(inner, inside)))  # noqa: B023
    return tuple(result)


def _branched(store: ir.Store, lanes: ir.For, room: int = _MOST_ARMS) -> ir.Stmt:
    """`room` is how many versions it may get."""
    value = store.value
    if store.target.buffer.scope == ir.REGISTER or room < 2:
        return store
    nodes = walk.postorder([value], walk.eager_operands)
    choices = (x for x in reversed(nodes) if x.op == "select" and not x.args[0].reads_memory)
    choice = next(
        (x for x in choices if x is value or all(y.reads_memory for y in x.args[1:])), None
    )
    if choice is None or (choice is not value and len(nodes) > _LARGEST_COPY):
        return store

    def with_(arm: Expr) -> ir.Store:
        return ir.Store(store.target, walk.replace(value, {choice.serial: arm}))

    condition, then, otherwise = choice.args
    if then.reads_memory and otherwise.reads_memory and len(arms := list(_arms(choice, lanes))) > 1:
        result: ir.Stmt = store
        for taken, arm in reversed(arms):
            result = ir.If(taken, (with_(arm),), (result,))
        return result
    parts = make.conjuncts(condition)
    shared = make.all_of(part for part in parts if lanes.var not in part.variables)
    own = make.all_of(part for part in parts if lanes.var in part.variables)
    # The other arm is in the code twice, unless the lanes have no condition of their own.
    if shared is TRUE or (own is not TRUE and otherwise.reads_memory):
        return store
    rest = _branched(with_(otherwise), lanes, room - 1)
    return ir.If(shared, (with_(make.select(own, then, otherwise)),), (rest,))


def _arms(value: Expr, lanes: ir.For) -> Iterator[tuple[Expr, Expr]]:
    """The arms of a chain of bounds on the lane, each with the condition that all lanes take it."""
    passed: Expr = TRUE
    last = int(lanes.end) - 1
    for _ in range(_MOST_ARMS):
        form = margin(value.args[0]) if value.op == "select" else None
        step = form.slope(lanes.var) if form and not value.args[0].reads_memory else None
        if form is None or not step:
            break
        low, high = (form.without(lanes.var) + pick(step * last, 0) for pick in (min, max))
        yield make.all_of([passed, at_least_zero(low)]), value.args[1]
        passed, value = make.all_of([passed, at_least_zero(-high - 1)]), value.args[2]
    yield passed, value
