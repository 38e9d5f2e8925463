"""Brings up to date what lowering has told the back ends about statements that a pass changed.

A back end trusts each stage's role, the scope of a register tile, and that a name is defined once.
A user need know of none of these.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Interval, Relaxer
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.divergence import holds
from te.ir.expr import Access, Address, Call, Var
from te.ir.rebind import rebind

_Uses = dict[tuple[str, ir.Buffer], list[object]]  # by the name of a stage, and a buffer


def repaired(body: ir.Body, before: ir.Body) -> ir.Body:
    body = _with_own_names(_in_stages(body), set())
    old, new = _uses(before), _uses(body)
    changed = {key for key, uses in new.items() if uses != old.get(key)}
    known = {x.var for x in ir.statements(before) if isinstance(x, ir.For)}

    def update(stage: ir.Stmt) -> ir.Body:
        if not isinstance(stage, ir.Produce):
            return (stage,)
        role, own = stage.role, list(_own_statements(stage.body))
        stores = [x for x in own if isinstance(x, ir.Store)]
        sums = {(stage.name, x.target.buffer) for x in stores if x.value.op == "accumulate"}
        loops = [x for x in own if isinstance(x, ir.For)]
        added = [x for x in loops if x.var not in known]
        spatial = {x.var for x in added} - {x.var for x in added if not _is_independent(x)}
        is_bound = role.mapping in ("free", "unbound") and any(x.kind in ir.BOUND for x in loops)
        outputs = (x for x in _written(own) if (stage.name, x) not in old or not role.outputs)
        role = replace(
            role,
            mapping="bound" if is_bound else role.mapping,
            outputs=tuple(dict.fromkeys([*role.outputs, *outputs])),
            spatial=role.spatial | spatial,
            is_rearranged=role.is_rearranged or not changed.isdisjoint(sums),
        )
        return (replace(stage, role=role),)

    # The unused lanes of a register tile are not masked, which only its own loops allow for.
    tiles = (buffer for _, buffer in changed if buffer.scope == ir.REGISTER)
    moves = {buffer: (replace(buffer, scope="local"), list) for buffer in tiles}
    return rebind(ir.transform(body, update), {}, moves)


def _own_statements(body: ir.Body) -> Iterator[ir.Stmt]:
    """Those outside the stages in `body`."""
    for stmt in body:
        if not isinstance(stmt, ir.Produce):
            yield stmt
            yield from _own_statements(ir.children(stmt))


def _written(statements: list[ir.Stmt]) -> list[ir.Buffer]:
    """The buffers that these store to or hand to a call, and do not allocate."""
    nodes = walk.memory_nodes(x for stmt in statements for x in ir.expressions(stmt))
    found = [x.target.buffer for x in statements if isinstance(x, ir.Store)]
    found += [y.buffer for x in nodes if _has_effects(x) for y in x.args if isinstance(y, Address)]
    own = {x.buffer for x in statements if isinstance(x, ir.Allocate)}
    return [buffer for buffer in found if buffer not in own]


def _has_effects(expr: object) -> bool:
    return isinstance(expr, Call) and not expr.callee.pure


def _is_stage(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Produce)


def _in_stages(body: ir.Body, is_root: bool = True) -> ir.Body:
    """At the root, a back end expects the checks of sizes, allocations and stages."""
    result: list[ir.Stmt] = []
    while body:
        stmt, body = body[0], body[1:]
        is_check = isinstance(stmt, ir.If) and [type(x) for x in ir.children(stmt)] == [ir.Abort]
        if isinstance(stmt, ir.Let) and not stmt.value.reads_memory:
            values = {stmt.var: stmt.value}
            body = ir.transform_expressions(body, lambda x: walk.substitute(x, values))  # noqa: B023
        elif isinstance(stmt, ir.Let) and not holds(body, _is_stage):
            return *result, _stage("pass", (stmt, *body))
        elif isinstance(stmt, ir.Produce) and stmt.role.origin is None and not stmt.role.outputs:
            result.append(_stage(stmt.name, stmt.body))
        elif is_check or isinstance(stmt, ir.Produce | ir.Allocate | ir.Let):
            result.append(stmt)
        elif is_root or not holds((stmt,), _is_stage):
            result.append(_stage("pass", (stmt,)))
        else:
            result.append(ir.map_bodies(stmt, lambda inner: _in_stages(inner, False)))
    return tuple(result)


def _stage(name: str, body: ir.Body) -> ir.Produce:
    if not holds(body, _is_stage):
        return ir.Produce(name, body, ir.Role("extern"))
    if any(isinstance(x, ir.For) and x.kind in ir.BOUND for x in _own_statements(body)):
        return ir.Produce(name, body)
    return ir.Produce(name, _in_stages(body, False), ir.Role("host"))


def _with_own_names(body: ir.Body, seen: set[Var | ir.Buffer]) -> ir.Body:
    """A pass that copies statements repeats their definitions."""
    result: list[ir.Stmt] = []
    while body:
        stmt = body[0]
        if isinstance(stmt, ir.Allocate) and stmt.buffer in seen:
            body = rebind(body, {}, {stmt.buffer: (replace(stmt.buffer), list)})
        elif isinstance(stmt, ir.Let) and stmt.var in seen:
            var = Var(stmt.var.name, stmt.var.type, stmt.var.dtype)
            body = ir.Let(var, stmt.value), *_renamed(body[1:], stmt.var, var)
        else:
            if isinstance(stmt, ir.Allocate | ir.Let):
                seen.add(stmt.var if isinstance(stmt, ir.Let) else stmt.buffer)
            result.append(ir.map_bodies(stmt, lambda inner: _with_own_names(inner, seen)))
            body = body[1:]
    return tuple(result)


def _renamed(body: ir.Body, old: Var, new: Var) -> ir.Body:
    def change(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Let | ir.For) and stmt.var is old:
            stmt = replace(stmt, var=new)
        return (ir.map_expressions(stmt, lambda x: walk.substitute(x, {old: new})),)

    return ir.transform(body, change)


def _uses(body: ir.Body) -> _Uses:
    """How each stage accesses each buffer, under the loops that the buffer outlives."""
    found: _Uses = defaultdict(list)
    depths: dict[ir.Buffer, int] = {}
    counts = Counter(x.var for x in ir.statements(body) if isinstance(x, ir.For))

    def visit(body: ir.Body, stage: str, start: int, loops: tuple[object, ...]) -> None:
        for stmt in body:
            if isinstance(stmt, ir.Allocate):
                depths[stmt.buffer] = len(loops)
            is_sum = isinstance(stmt, ir.Store) and stmt.value.op == "accumulate"
            for place, root in enumerate(ir.expressions(stmt)):
                for position, part in enumerate(root.args if is_sum and place else [root]):
                    for x in (x for x in walk.memory_nodes([part]) if isinstance(x, Access)):
                        around = loops[max(start, depths.get(x.buffer, 0)) :]
                        how = type(stmt), is_sum, place, position, is_sum and x is part
                        found[stage, x.buffer].append((x.serial, how, around))
            if isinstance(stmt, ir.Produce):
                visit(stmt.body, stmt.name, len(loops), loops)
            elif isinstance(stmt, ir.For):
                bounds = stmt.var.serial, stmt.begin.serial, stmt.end.serial
                visit(stmt.body, stage, start, (*loops, (*bounds, stmt.kind, counts[stmt.var])))
            else:
                inner = (*loops, None) if isinstance(stmt, ir.While) else loops
                visit(ir.children(stmt), stage, start, inner)

    visit(body, "", 0, ())
    return found


def _is_independent(loop: ir.For) -> bool:
    """Whether each iteration provably keeps to its own slice of all that the loop writes."""
    statements = list(ir.statements(loop.body))
    nodes = walk.memory_nodes(ir.all_expressions(loop.body))
    if any(map(_has_effects, nodes)) or any(isinstance(x, ir.CallPython) for x in statements):
        return False
    boxes: dict[ir.Buffer, list[list[Interval]]] = {x: [] for x in _written(statements)}
    for access, ranges in _accesses(loop.body, Relaxer({}, Facts())):
        if access.buffer in boxes:
            boxes[access.buffer].append([ranges.of(form_of(index)) for index in access.args])

    def separates(axis: tuple[Interval, ...]) -> bool:
        first = axis[0].low
        step = abs(first.slope(loop.var) or 0) if first is not None else 0
        for x in axis:
            if first is None or x.low is None or x.high is None or (x.low - first).value != 0:
                return False
            if (width := (x.high - x.low).value) is None or not 0 <= width < step:
                return False
        return True

    return all(
        len(set(map(len, each))) == 1 and any(map(separates, zip(*each, strict=True)))
        for each in boxes.values()
    )


def _accesses(body: ir.Body, ranges: Relaxer) -> Iterator[tuple[Access, Relaxer]]:
    for stmt in body:
        nodes = walk.memory_nodes(ir.expressions(stmt))
        yield from ((x, ranges) for x in nodes if isinstance(x, Access))
        inner = Relaxer(ranges.ranges, ranges.facts)
        if isinstance(stmt, ir.For):
            inner.relax(stmt.var, stmt.begin, make.sub(stmt.end, stmt.begin))
        elif isinstance(stmt, ir.Let):
            inner.ranges[stmt.var], ranges = Interval(None, None), inner
        yield from _accesses(ir.children(stmt), inner)
