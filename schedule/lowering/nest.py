"""Wraps statements in the loops and guards of a stage, with what is attached to them."""

from __future__ import annotations

from collections.abc import Sequence

from te.arith.conditions import linear_parts
from te.arith.form import at_least_zero, form_of, margin
from te.arith.simplify import simplify
from te.dtypes import INDEX
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import TRUE, ZERO, Expr, Load, Var, const, integer
from te.schedule.lowering.graph import Node
from te.schedule.lowering.loops import Survey
from te.schedule.lowering.prefetch import prefetches
from te.schedule.lowering.rolling import Window
from te.schedule.lowering.storage import Storage
from te.schedule.lowering.tensorize import Tensorized
from te.schedule.relations import Guard


def assign(targets: Sequence[Load], values: Sequence[Expr]) -> ir.Body:
    """Stores `values`, all of which see the targets as they were."""
    if len(targets) == 1:
        return (ir.Store(targets[0], values[0]),)
    names = [Var("next", value.type) for value in values]
    return (*map(ir.Let, names, values), *map(ir.Store, targets, names))


class Nest:
    def __init__(
        self, node: Node, storage: Storage, nests: dict[Node, ir.Body], windows: dict[Node, Window]
    ) -> None:
        self.node, self.storage, self.nests = node, storage, nests
        self.levels = node.loops.levels
        self.first_reduction = next(
            (n for n, x in enumerate(self.levels) if x.leaf.reduces), len(self.levels)
        )
        self.prefetches = prefetches(node, storage)
        self.setups: dict[int, list[ir.Stmt]] = {}
        for child in (child for children in node.attached.values() for child in children):
            if child in windows:
                setup = self.setups.setdefault(windows[child].position, [])
                setup += [*map(ir.Allocate, child.buffers), *windows[child].setup]
            elif child.resumes:
                starts = tuple(s for x in child.inputs if x.cell is None for s in nests[x])
                runs = make.lt(0, self.levels[child.position].extent)
                setup = self.setups.setdefault(child.position, [])
                setup += [*map(ir.Allocate, child.buffers), *ir.guarded(runs, starts)]
        is_new = [windows[node].is_new] if node in windows else []
        self.element_conditions = node.region.conditions + is_new
        self.guards: dict[int, list[Guard]] = {}
        for guard in node.loops.guards + [Guard(node.loops.at(x), False) for x in is_new]:
            self.add_guard(guard._replace(condition=storage.resolve(guard.condition)))
        self.tensorized: Tensorized | None = None
        self.gate: Expr = TRUE
        self.solved: dict[int, tuple[Expr, Expr]] = {}  # by position: a test, and then the value

    def value(self, expr: Expr) -> Expr:
        """A part of the formula, in terms of loop variables and buffers."""
        return self.storage.resolve(self.node.loops.at(expr))

    def depth(self, expr: Expr) -> int:
        """The innermost loop that `expr` depends on."""
        for position, level in reversed(list(enumerate(self.levels))):
            if level.var in expr.variables or any(let.var in expr.variables for let in level.lets):
                return position
        return -1

    def add_guard(self, guard: Guard) -> None:
        """Puts each part of a guard as far out as it can go, and what it implies further out."""
        floor = self.first_reduction if guard.reduces else -1
        for part in make.conjuncts(simplify(guard.condition, self.node.loops.plain_facts)):
            if part.reads_memory:  # it may read a stage that is attached at the last loop
                self.guards.setdefault(len(self.levels), []).append(Guard(part, True))
                continue
            form = margin(part)
            if form is not None and len(forms := linear_parts(form)) > 1:
                self.add_guard(guard._replace(condition=make.all_of(map(at_least_zero, forms))))
                continue
            part = self.without_division(part)
            form, position = margin(part), self.depth(part)
            while part is not TRUE:
                self.guards.setdefault(max(position, floor), []).append(Guard(part, guard.reduces))
                if form is None or position <= floor:
                    break
                level = self.levels[position]
                slope = form.slope(level.var)
                if not slope or level.lets:
                    break
                # If it fails for the most favourable iteration, the whole loop can be skipped.
                form = form.without(level.var) + (form_of(level.extent) - 1) * max(slope, 0)
                part = simplify(at_least_zero(form), self.node.loops.plain_facts)
                position = self.depth(part)
                part = part if position >= 0 else TRUE

    def add_gate(self, where: Expr) -> Expr:
        """Puts a first test of loaded data around all the reduction loops, if none changes it.

        Returns the rest of `where`.
        """
        first, tests = self.first_reduction, make.conjuncts(where)
        levels = self.levels[first:]
        is_plain = all(x.leaf.reduces and x.kind not in ir.THREADS for x in levels)
        if not (tests and tests[0].reads_memory and levels and is_plain) or self.tensorized:
            return where
        if len(self.levels) in self.guards or any(n >= first for n in self.node.attached):
            return where
        # Its reads were checked only for a range that has terms.
        gate = make.all_of([*(make.lt(0, level.extent) for level in levels), tests[0]])
        if self.depth(gate) >= first:
            return where
        self.gate = gate
        return make.all_of(tests[1:])

    def solve_loops(self, where: Expr) -> Expr:
        """Gives a spatial loop just the iteration that a term picks. Returns the rest of `where`.

        for k in range(n):                        for k in range(n):
            for i in range(m):              ->        i = ids[k]
                if i == ids[k]: ...                   if 0 <= i < m: ...
        """
        rest: list[Expr] = []
        for test in make.conjuncts(where):
            is_equation = test.op == "eq" and test.args[0].type == INDEX and not self.tensorized
            position = self.depth(test) if is_equation else -1
            if position <= max([self.first_reduction, *self.solved]):
                rest.append(test)
                continue
            level, before = self.levels[position], make.all_of(rest)
            difference = form_of(test.args[0]) - form_of(test.args[1])
            inner = {
                b
                for n, nodes in self.node.attached.items()
                if n >= position
                for x in nodes
                for b in x.buffers
            }
            if (
                (slope := difference.slope(level.var)) in (1, -1)
                and level.kind is ir.LoopKind.SERIAL
                and not any(x.leaf.reduces or x.lets for x in self.levels[position:])
                and self.depth(before) < position
                and inner.isdisjoint(ir.used_buffers((ir.Evaluate(make.all_of([before, test])),)))
            ):
                self.solved[position] = (
                    before,
                    (difference.without(level.var) * -(slope or 0)).expr(),
                )
                rest = []
            else:
                rest.append(test)
        return make.all_of(rest)

    def without_division(self, guard: Expr) -> Expr:
        """`f // 7 < n` as `f < 7 * n`, which can become a loop's bound or a simple mask."""
        form, position = margin(guard), self.depth(guard)
        if form is None or position < 0:
            return guard
        atoms = [atom for atom in form.terms if self.levels[position].var in atom.variables]
        divisor = (
            integer(atoms[0].args[1]) if len(atoms) == 1 and atoms[0].op == "floordiv" else None
        )
        if divisor is None or divisor <= 0 or form.terms[atoms[0]] != -1:
            return guard
        linear = form.without(atoms[0]) * divisor + divisor - 1 - form_of(atoms[0].args[0])
        return self.without_division(at_least_zero(linear))

    def guard(self, position: int, body: ir.Body, updating: bool = True) -> ir.Body:
        guards = self.guards.get(position, ())
        return ir.guarded(
            make.all_of(g.condition for g in guards if updating or not g.reduces), body
        )

    def wrap(
        self,
        positions: Sequence[int],
        body: ir.Body,
        updating: bool = True,
        intrinsic: ir.Body | None = None,
    ) -> ir.Body:
        """`body` inside these loops. Only the nest that is `updating` has stages attached."""
        tile = self.tensorized
        if intrinsic is not None and tile and all(p < tile.position for p in positions):
            body = self.or_intrinsic(intrinsic, body, updating)  # the reset of a scalar
        for position in reversed(positions):
            level = self.levels[position]
            before: list[ir.Stmt] = []
            if updating:
                children = self.node.attached.get(position, ())
                inner = (x for x in children if not (x.scan and x.scan.resumes and x.cell is None))
                attached = [stmt for child in inner for stmt in self.nests[child]]
                body = (*self.prefetches.get(position, ()), *attached, *body)
                before = [
                    stmt for survey in level.surveys for stmt in self.survey(survey, position)
                ]
                before += [ir.Let(let.var, self.storage.resolve(let.value)) for let in level.lets]
                before += self.setups.get(position, ())
            pragmas = tuple(level.pragmas.items())
            body = self.guard(position, body, updating)
            if updating and position in self.solved:
                test, value = self.solved[position]
                picked = ir.If(make.within(level.var, 0, level.extent), body)
                body = (*before, *ir.guarded(test, (ir.Let(level.var, value), picked)))
            else:
                body = (*before, ir.For(level.var, ZERO, level.extent, level.kind, body, pragmas))
            if position == self.first_reduction:
                body = ir.guarded(self.gate, body)
            if intrinsic is not None and self.tensorized is not None:
                inside = [p for p in positions if p >= self.tensorized.position]
                if inside and position == inside[0]:
                    body = self.or_intrinsic(intrinsic, body, updating)
        return body

    def spatial(self, begin: int) -> list[int]:
        """The positions of the spatial loops, from `begin` on."""
        return [n for n in range(begin, len(self.levels)) if not self.levels[n].leaf.reduces]

    def survey(self, survey: Survey, position: int) -> ir.Body:
        begin, extent = map(self.value, survey.bounds)
        ends = [(survey.low, "min", begin, 1), (survey.high, "max", make.add(begin, extent), -1)]
        before, widen = list[ir.Stmt](), list[ir.Stmt]()
        for end, op, value, sign in ends:
            before += ir.Allocate(end.buffer), ir.Store(end, const(sign << 60, "int64"))
            widen.append(ir.Store(end, make.apply(op, end, make.cast(value, "int64"))))
        body: ir.Body = (ir.If(make.lt(0, extent), tuple(widen)),)
        for inner in reversed(self.spatial(position)):  # one row at a time, as all write one place
            level = self.levels[inner]
            body = (
                ir.For(
                    level.var,
                    ZERO,
                    level.extent,
                    ir.LoopKind.SERIAL,
                    self.guard(inner, body, False),
                ),
            )
        return (*before, *body)

    def or_intrinsic(self, intrinsic: ir.Body, plain: ir.Body, updating: bool) -> ir.Body:
        """The intrinsic where the tile is full, and plain loops elsewhere."""
        assert self.tensorized is not None
        inside = [g for p, gs in self.guards.items() if p >= self.tensorized.position for g in gs]
        guards = [guard.condition for guard in inside if updating or not guard.reduces]
        full = self.tensorized.applies([*guards, *(self.tensorized.checks if updating else ())])
        pragmas = tuple(
            p for level in self.levels[self.tensorized.position :] for p in level.pragmas.items()
        )
        if pragmas:
            intrinsic = (
                ir.For(Var("once"), ZERO, make.index(1), ir.LoopKind.SERIAL, intrinsic, pragmas),
            )
        # Tensor cores have no plain loops to fall back on, so an empty tile must not take them.
        whole = [guard for guard in guards if self.tensorized.is_all_or_nothing(guard)]
        exists = self.tensorized.everywhere(whole)
        return ir.guarded(exists, (ir.If(full, intrinsic, plain),))
