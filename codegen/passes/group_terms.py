"""Takes the terms of an integer sum in groups, for the target's dot-product instructions.

    for k in unrolled(4):
        for j in vectorized(8):            ->     for j in vectorized(8):
            C[j] += A[k] * B[k, j]                    C[j] = dot(C[j], A[0], ..., B[0, j], ...)

Integer sums wrap, so the loop of the terms may move inside the others, whatever those are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from te import dtypes
from te.arith.form import form_of
from te.arith.value_ranges import Span, magnitude, span_of, spans_of_buffers
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, Call, Callee, Expr, Var, const, node
from te.ir.stmt import LoopKind
from te.targets import dot_products
from te.targets.dot_products import DotProduct

Chooser = Callable[[Span, Span], DotProduct | None]
PADDING = const(0, "int8")  # of a last group
_MOVABLE = LoopKind.SERIAL, LoopKind.UNROLLED, LoopKind.VECTORIZED


def instruction_of(expr: Expr) -> DotProduct | None:
    """Its operands are the sum so far, the first factors of all terms, and then the second."""
    site = expr.callee.site if isinstance(expr, Call) else None
    return site if isinstance(site, DotProduct) else None


def group_terms(
    body: ir.Body, constants: Mapping[ir.Buffer, Span], choose: Chooser, needs_lanes: bool
) -> ir.Body:
    stores = (x for x in ir.statements(body) if isinstance(x, ir.Store))
    if not any(x.value.op == "add" and dtypes.is_integer(x.value.type) for x in stores):
        return body
    return _Grouper(spans_of_buffers(body, constants), choose, needs_lanes).run(body, None)


@dataclass
class _Grouper:
    spans: Mapping[ir.Buffer, Span]
    choose: Chooser
    needs_lanes: bool

    def span(self, expr: Expr) -> Span:
        return span_of(expr, lambda load: self.spans.get(load.payload))

    def run(self, body: ir.Body, lane: Var | None) -> ir.Body:
        result: list[ir.Stmt] = []
        for stmt in body:
            is_vector = isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED
            inner = stmt.var if isinstance(stmt, ir.For) and is_vector else lane
            stmt = ir.map_bodies(stmt, lambda nested: self.run(nested, inner))  # noqa: B023
            result += (isinstance(stmt, ir.For) and self.grouped(stmt, lane)) or (stmt,)
        return tuple(result)

    def grouped(self, loop: ir.For, lane: Var | None) -> ir.Body | None:
        nest = _nest(loop)
        if nest is None or loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
            return None
        around, store = nest
        vectors = (x.var for x in around if isinstance(x, ir.For) and x.kind is LoopKind.VECTORIZED)
        lane, target, value = next(vectors, lane), store.target, store.value
        if value.op != "add" or value.args[0] is not target or loop.var in target.variables:
            return None
        term, bounds = value.args[1], loop.begin.variables | loop.end.variables
        controls = (x for stmt in (loop, *around) for x in ir.expressions(stmt))
        reads = walk.memory_nodes([term, *target.args, *controls])
        if any(
            not isinstance(x, Access) or x.buffer is target.buffer for x in reads if _is_special(x)
        ):
            return None
        if (lane is None and self.needs_lanes) or (lane is not None and lane in bounds):
            return None
        if (found := dot_products.factors(term, self.span)) is None:
            return None
        a, b = sorted(found, key=lambda x: lane is not None and lane in x.variables)
        if (instruction := self.choose(self.span(a), self.span(b))) is None:
            return None
        extent, size = form_of(loop.end) - form_of(loop.begin), instruction.terms
        if extent.value:
            size = min(size, extent.value + -extent.value % instruction.group)
        largest = size * magnitude(self.span(a)) * magnitude(self.span(b))
        if (dtypes.BITS[target.type] > 32 and largest >= 2**31) or extent.value in (0, 1):
            return None

        def group(first: Expr, count: int) -> ir.Body:
            padding = [PADDING] * (-count % instruction.group)
            steps = [{loop.var: make.add(first, n)} for n in range(count)]
            args = [y for x in (a, b) for y in (*(walk.substitute(x, n) for n in steps), *padding)]
            callee = Callee(f"te_{instruction.name}_{instruction.signs}", True, instruction)
            if target.type == "int32":
                total: Expr = node(Call, "call", "int32", [target, *args], callee)
            else:
                part = node(Call, "call", "int32", [const(0, "int32"), *args], callee)
                total = make.apply("add", target, make.cast(part, target.type))
            return _wrapped(
                around, ir.Store(target, total), instruction.name == "mmla" and count % 8 == 0
            )

        step, count = Var(f"{loop.var.name}.group"), make.floordiv(extent.expr(), size)
        if extent.value is None:
            count = make.maximum(count, 0)
        rest = make.add(loop.begin, make.mul(count, size))
        main = replace(
            loop,
            var=step,
            begin=ZERO,
            end=count,
            body=group(make.add(loop.begin, make.mul(step, size)), size),
        )
        if extent.value is None:
            return main, replace(loop, begin=rest)
        tail = group(rest, extent.value % size) if extent.value % size else ()
        return *((main,) if extent.value >= size else ()), *tail


def _is_special(expr: Expr) -> bool:
    return isinstance(expr, Access | Call) or expr.op == "fail"


def _nest(loop: ir.For) -> tuple[list[ir.Stmt], ir.Store] | None:
    """The loops and tests around the one store of a loop, if none of them depends on it."""
    around: list[ir.Stmt] = []
    body = loop.body
    while len(body) == 1 and not isinstance(stmt := body[0], ir.Store):
        is_loop = isinstance(stmt, ir.For) and stmt.kind in _MOVABLE
        if not (is_loop or (isinstance(stmt, ir.If) and not stmt.otherwise)):
            return None
        if any(loop.var in x.variables for x in ir.expressions(stmt)):
            return None
        around.append(stmt)
        body = ir.children(stmt)
    return (around, body[0]) if len(body) == 1 and isinstance(body[0], ir.Store) else None


def _wrapped(around: list[ir.Stmt], store: ir.Store, pairs_rows: bool) -> ir.Body:
    """With `pairs_rows`, two rows of a tile share their vector loop, for a matrix instruction."""
    loops = [x for x in around if isinstance(x, ir.For)]
    is_tile = len(loops) == len(around) > 1 and loops[-1].kind is LoopKind.VECTORIZED
    if not (pairs_rows and is_tile) or any(x.begin is not ZERO or x.end.variables for x in loops):
        return _inside(around, (store,))
    rows, *inner = loops
    if rows.kind is not LoopKind.UNROLLED or rows.var not in store.target.variables:
        return _inside(around, (store,))

    def row(n: int) -> ir.Stmt:
        return ir.map_expressions(store, lambda x: walk.substitute(x, {rows.var: const(n)}))

    stores = tuple(map(row, range(int(rows.end))))
    return tuple(x for n in range(0, len(stores), 2) for x in _inside(inner, stores[n : n + 2]))


def _inside(around: Sequence[ir.Stmt], body: ir.Body) -> ir.Body:
    for stmt in reversed(around):
        assert isinstance(stmt, ir.For | ir.If)
        body = (replace(stmt, body=body),)
    return body
