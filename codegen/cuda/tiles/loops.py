"""Turns each spread loop into one over the registers of a thread.

    for i in spread(128):              for r in unrolled(8):
        for j in spread(128):    ->        for c in unrolled(16):
            D[i, j] = C[i, j]                  D[row(thread, r), column(thread, c)] = C[r, c]

A reduction along such a loop ends in shuffles among the lanes that share it.
"""

from collections.abc import Mapping
from dataclasses import replace

from te.arith.facts import Facts
from te.arith.simplify_body import inside
from te.codegen.cuda.calls import call
from te.codegen.cuda.tiles import narrow
from te.codegen.cuda.tiles.masks import with_reset_apart
from te.codegen.cuda.tiles.operands import load_matrices
from te.codegen.cuda.tiles.products import multiply
from te.codegen.cuda.tiles.registers import Registers, unrolled
from te.codegen.cuda.tiles.spreads import (
    Spreads,
    as_product,
    fragments_in,
    intrinsic_of,
    is_spread,
    perfect_nest,
)
from te.errors import ScheduleError
from te.ir import layouts, make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Load, Var, const, load
from te.ir.layouts import Layout
from te.ir.rebind import rebind
from te.targets.gpus import WARP_SIZE

_IN_THREAD = ir.FRAGMENT, ir.REGISTER


class Dealer:
    def __init__(self, spreads: Spreads, is_hopper: bool) -> None:
        self.spreads, self.registers, self.is_hopper = spreads, Registers(spreads), is_hopper
        self.stage = ""

    def run(self, body: ir.Body, facts: Facts) -> ir.Body:
        result: list[ir.Stmt] = []
        for stmt in body:
            self.stage = stmt.name if isinstance(stmt, ir.Produce) else self.stage
            is_whole = not isinstance(stmt, ir.Allocate) and bool(
                fragments_in((ir.map_bodies(stmt, lambda _: ()),))
            )
            if is_spread(stmt) or is_whole:
                thread, threads = Var("thread"), make.index(self.spreads.threads)
                known = facts.bind(self.registers.thread, ZERO, threads)
                own = self.nest(stmt, known)
                own = rebind(own, {self.registers.thread: thread}, {})
                result.append(ir.For(thread, ZERO, threads, ir.LoopKind.THREAD_X, own))
            elif isinstance(stmt, ir.Allocate):
                result += self.statement(stmt, {}, {}, False)
            else:
                known = facts if isinstance(stmt, ir.If) and stmt.otherwise else inside(facts, stmt)
                result.append(ir.map_bodies(stmt, lambda inner: self.run(inner, known)))  # noqa: B023
        return tuple(result)

    def nest(self, stmt: ir.Stmt, facts: Facts) -> ir.Body:
        if isinstance(stmt, ir.For):
            if product := as_product(stmt, self.stage):
                return multiply(product, self.registers, facts, self.is_hopper)
            loops, body = perfect_nest(stmt)
            if (copy := self.as_matrices(loops, body, facts)) is not None:
                return copy
            if intrinsic_of(loops[-1]):
                raise ScheduleError(
                    f"ldmatrix cannot load {self.stage}. It takes an operand of a product from "
                    "shared memory whose rows are aligned to 16 bytes, and transposes only 16 bits."
                )
        return self.statement(stmt, {}, {}, False)

    def as_matrices(self, loops: list[ir.For], body: ir.Body, facts: Facts) -> ir.Body | None:
        store = body[0] if len(body) == 1 and len(loops) == 2 else None
        if not isinstance(store, ir.Store) or store.target.buffer.scope != ir.FRAGMENT:
            return None
        target = store.target
        dimensions = {x: n for n, x in enumerate(target.args) if isinstance(x, Var)}
        if any(
            x.var not in dimensions or x.end is not target.buffer.shape[dimensions[x.var]]
            for x in loops
        ):
            return None
        axes = [
            (x.var, self.spreads.of(target.buffer, dimensions[x.var]), int(x.end)) for x in loops
        ]
        across, along = sorted(axes, key=lambda axis: axis[1][0][1] != 8)
        is_second = target.buffer in self.spreads.second_operands
        return load_matrices(
            lambda u, v: self.registers.element(target, {across[0]: u, along[0]: v}),
            store.value, across, along, is_second, self.registers, facts,
        )  # fmt: skip

    def statement(
        self,
        stmt: ir.Stmt,
        numbers: Mapping[Var, Expr],
        spread: Mapping[Var, Layout],
        is_guarded: bool,
    ) -> ir.Body:
        """`numbers` has the register along each loop around, and `spread` its layout."""

        def own(expr: Expr) -> Expr:
            held = {
                x.serial: self.registers.element(x, numbers)
                for x in fragments_in((ir.Evaluate(expr),))
            }
            indices = {x: self.registers.index(layout, numbers[x]) for x, layout in spread.items()}
            return walk.rewrite(
                walk.substitute(walk.replace(expr, held), indices), narrow.with_rough_exp
            )

        if isinstance(stmt, ir.Allocate):
            is_fragment = stmt.buffer.scope == ir.FRAGMENT
            return (ir.Allocate(self.registers.array(stmt.buffer)) if is_fragment else stmt,)
        if isinstance(stmt, ir.For) and is_spread(stmt):
            if parts := with_reset_apart(stmt):
                return tuple(
                    y for x in parts for y in self.statement(x, numbers, spread, is_guarded)
                )
            return self.loop(stmt, numbers, spread, is_guarded)
        if isinstance(stmt, ir.Produce):
            raise ScheduleError(f"{stmt.name} is attached inside a loop over a fragment.")
        is_guarded = is_guarded or isinstance(stmt, ir.If)
        changed = ir.map_bodies(
            ir.map_expressions(stmt, own),
            lambda body: tuple(
                y for x in body for y in self.statement(x, numbers, spread, is_guarded)
            ),
        )
        if isinstance(stmt, ir.Store) and stmt.target.buffer.scope not in _IN_THREAD:
            return ir.guarded(self.is_first_holder(list(spread.values())), (changed,))
        return _without_branches(changed) if isinstance(changed, ir.Store) else (changed,)

    def is_first_holder(self, held: list[Layout]) -> Expr:
        """Of the threads that have the same element, one stores it."""
        tests = []
        for place, number, count in (
            (layouts.LANE, self.registers.lane, WARP_SIZE),
            (layouts.WARP, self.registers.warp, self.spreads.threads // WARP_SIZE),
        ):
            fields = [x for layout in held for x in layout.fields if x.place == place]
            if sum((x.digit.extent - 1) * x.weight for x in fields) < count - 1:
                digits = (
                    make.mul(
                        make.floormod(make.floordiv(number, x.weight), x.digit.extent), x.weight
                    )
                    for x in fields
                )
                tests.append(make.eq(number, make.total(digits)))
        return make.all_of(tests)

    def loop(
        self,
        loop: ir.For,
        numbers: Mapping[Var, Expr],
        spread: Mapping[Var, Layout],
        is_guarded: bool,
    ) -> ir.Body:
        indexed = (
            (x.buffer, n)
            for x in fragments_in(loop.body)
            for n, y in enumerate(x.args)
            if y is loop.var
        )
        if (dimension := next(indexed, None)) is None:
            return self.statement(
                replace(loop, kind=ir.LoopKind.SERIAL), numbers, spread, is_guarded
            )
        layout, run = self.spreads.layout(*dimension), self.spreads.of(*dimension).run
        _require_apart(layout, spread, self.stage)
        outer, inner = Var(loop.var.name), Var(f"{loop.var.name}.run")
        is_whole = loop.end is dimension[0].shape[dimension[1]]
        count, deeper = layout.count(layouts.REGISTER), {**spread, loop.var: layout}
        if run == 2 and is_whole and narrow.rounds_into_fragment(loop):
            pair = ({**numbers, loop.var: make.add(make.mul(outer, 2), n)} for n in (0, 1))
            stores = [self.statement(loop.body[0], x, deeper, is_guarded)[0] for x in pair]
            return (unrolled(outer, count // 2, narrow.packed(stores)),)
        summed: ir.Body = ()
        if run == 1 and not (is_guarded or spread):
            summed, loop = narrow.with_row_sums(loop, outer, self.registers)
        before, body, after = self.with_own_sums(loop, layout, is_guarded)
        if not is_whole:
            body = (ir.If(make.lt(loop.var, loop.end), body),)
        stmts = list(ir.statements(body))
        is_wide = run > 1 and not before and all(isinstance(x, ir.Store | ir.If) for x in stmts)
        is_wide = is_wide and any(x.scope not in _IN_THREAD for x in ir.used_buffers(body))
        lanes = run if is_wide else 1
        within = {**numbers, loop.var: make.add(make.mul(outer, lanes), inner if is_wide else ZERO)}
        body = tuple(y for x in body for y in self.statement(x, within, deeper, is_guarded))
        if is_wide:
            body = (ir.For(inner, ZERO, make.index(lanes), ir.LoopKind.VECTORIZED, body),)
        ends = (
            tuple(y for x in part for y in self.statement(x, numbers, spread, is_guarded))
            for part in (before, after)
        )
        return (
            *summed,
            *next(ends),
            unrolled(outer, count // lanes, *body),
            *next(ends),
        )

    def with_own_sums(
        self, loop: ir.For, layout: Layout, is_guarded: bool
    ) -> tuple[ir.Body, ir.Body, ir.Body]:
        """The body, with what goes before and after the loop if that reduces."""
        own = {x.buffer for x in ir.statements(loop.body) if isinstance(x, ir.Allocate)}
        stores = (x for x in ir.statements(loop.body) if isinstance(x, ir.Store))
        sums = [
            x for x in stores if loop.var not in x.target.variables and x.target.buffer not in own
        ]
        if not sums:
            return (), loop.body, ()
        store, *others = sums
        op = {"accumulate": "add"}.get(store.value.op, store.value.op)
        is_inside = any(map(is_spread, ir.statements(loop.body)))
        if (
            others
            or is_inside
            or op not in ("add", "min", "max")
            or store.value.args[0] is not store.target
            or layout.count(layouts.WARP) > 1
        ):
            raise ScheduleError(
                f"{self.stage} reduces a fragment along {loop.var.name}. That must be the last "
                "loop of one te.sum, te.max or te.min, with all the warps along the other axis."
            )
        dtype = store.target.type
        part = load(ir.Buffer(f"{store.target.buffer.name}.part", dtype, (), ir.REGISTER), [])
        # A minimum or a maximum may meet the earlier result in every lane, which saves a step.
        start = const(-0.0, dtype) if op == "add" else store.target
        before = ir.Allocate(part.buffer), ir.Store(part, start)
        update = ir.Store(part, make.apply(op, part, store.value.args[1]))
        (field,) = (x for x in layout.fields if x.place == layouts.LANE)
        mask: Expr = const(2**WARP_SIZE - 1, "uint32")
        if is_guarded:  # the lanes that share an element are together in any case
            steps = field.weight * (field.digit.extent - 1)
            first = make.apply("bit_and", self.registers.lane, make.index(WARP_SIZE - 1 - steps))
            ones = const(sum(1 << n * field.weight for n in range(field.digit.extent)), "uint32")
            mask = make.apply("shift_left", ones, make.cast(first, "uint32"))
        after = [
            ir.Store(
                part,
                make.apply(
                    op, part, call("__shfl_xor_sync", mask, part, field.weight << n, dtype=dtype)
                ),
            )
            for n in range(field.digit.extent.bit_length() - 1)
        ]
        after.append(ir.Store(store.target, make.add(store.target, part) if op == "add" else part))
        return (
            before,
            ir.transform(loop.body, lambda x: (update if x is store else x,)),
            tuple(after),
        )


def _without_branches(store: ir.Store) -> ir.Body:
    """nvcc would branch around an exponential in a select, though the warp seldom agrees."""
    nodes = list(walk.postorder([store.value]))
    is_local = all(x.buffer.scope == "local" for x in nodes if isinstance(x, Load))
    if store.value.op != "select" or not is_local:
        return (store,)
    lets = [ir.Let(Var("power", x.type), x) for x in nodes if x.op == "exp"]
    value = walk.replace(store.value, {x.value.serial: x.var for x in lets})
    return *lets, replace(store, value=value)


def _require_apart(layout: Layout, around: Mapping[Var, Layout], stage: str) -> None:
    def threads(of: Layout) -> set[tuple[str, int]]:
        return {(x.place, x.weight) for x in of.fields if x.place != layouts.REGISTER}

    if any(threads(layout) & threads(other) for other in around.values()):
        raise ScheduleError(
            f"{stage} combines elements of fragments that different threads hold. Pass one "
            "through a shared stage."
        )
