"""Turns the consecutive, aligned accesses of a vectorized loop into single ones of up to 16 bytes.

    for i in vectorized(4):              copy(A_wide[0], A[o * 4], 4)
        B[o * 4 + i] = f(A[o * 4 + i])   for i in unrolled(4): B_wide[i] = f(A_wide[i])
                                  ->     copy(B[o * 4], B_wide[0], 4)

A partial vector runs element by element. So does every vector if alignment hangs on a size, such
as the length of a row, and that size turns out to be odd.
"""

import math
from dataclasses import replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import Form, at_least_zero, factors, form_of, margin
from te.arith.simplify import simple_form, simplify
from te.arith.simplify_body import simplify_body, transform_with_facts
from te.codegen.cuda.calls import instruction
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, ZERO, Access, Const, Expr, Load, Var, address, const, integer, load
from te.ir.rebind import rebind
from te.ir.stmt import LoopKind
from te.targets import gpus

WIDEST_BYTES = gpus.WIDEST_ACCESS_BYTES


def widen_accesses(body: ir.Body, facts: Facts, sizes: frozenset[Var]) -> ir.Body:
    """`sizes` are the variables that are the same for all threads."""

    def change(stmt: ir.Stmt, known: Facts) -> ir.Body:
        if isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED:
            return _vectorize(stmt, known, sizes)
        return (stmt,)

    return transform_with_facts(body, facts, change)


def copy_asynchronously(body: ir.Body, facts: Facts, sizes: frozenset[Var]) -> ir.Body:
    """Starts each copy from global to shared memory that is aligned, and does not wait for it."""
    loops = (x for x in ir.statements(body) if isinstance(x, ir.For))
    in_vectors = {x.var for x in loops if x.kind is LoopKind.VECTORIZED}

    def change(stmt: ir.Stmt, known: Facts) -> ir.Body:
        if isinstance(stmt, ir.Store) and in_vectors.isdisjoint(stmt.target.variables):
            return _Vector(Var("lane"), 1, known, sizes).started(stmt) or (stmt,)
        if not isinstance(stmt, ir.For) or stmt.begin is not ZERO:
            return (stmt,)
        guards, inner = _guards_and_body(stmt)
        lanes = integer(stmt.end) or 0
        if stmt.kind is not LoopKind.VECTORIZED or not 0 < lanes <= ir.WIDEST_VECTOR:
            return (stmt,)
        vector = _Vector(stmt.var, lanes, known, sizes)
        copies = vector.started(inner[0]) if [type(x) for x in inner] == [ir.Store] else None
        full = make.all_of([*vector.requirements.values(), *map(vector.everywhere, guards)])
        return (stmt,) if copies is None else (ir.If(full, copies, (stmt,)),)

    return simplify_body(transform_with_facts(body, facts, change), facts)


def _guards_and_body(loop: ir.For) -> tuple[list[Expr], ir.Body]:
    conditions, body = [], loop.body
    while len(body) == 1 and isinstance(body[0], ir.If) and not body[0].otherwise:
        conditions += make.conjuncts(body[0].condition)
        body = body[0].body
    return conditions, body


def _is_memory(buffer: ir.Buffer) -> bool:
    return buffer.scope not in ("local", ir.REGISTER)


def _is_padded(value: Expr) -> bool:
    """Whether `value` is a constant wherever the indices fail a test."""
    if value.op != "select" or not isinstance(value.args[2], Const):
        return False
    parts = make.conjuncts(value.args[0])
    return value.args[1].reads_memory and all(margin(x) and not x.reads_memory for x in parts)


def _vectorize(loop: ir.For, facts: Facts, sizes: frozenset[Var]) -> ir.Body:
    extent = form_of(loop.end) - form_of(loop.begin)
    is_short = extent.value is not None and extent.value <= ir.WIDEST_VECTOR
    plain = replace(loop, kind=LoopKind.UNROLLED if is_short else LoopKind.SERIAL)
    conditions, body = _guards_and_body(loop)
    if len(body) != 1 or not isinstance(body[0], ir.Store):
        return (plain,)
    if is_short and loop.begin is ZERO:
        vector = _Vector(loop.var, extent.constant, facts, sizes)
        store = body[0]
        if _is_padded(store.value):  # a vector with no padding in it is a full one
            conditions += make.conjuncts(store.value.args[0])
            store = ir.Store(store.target, store.value.args[1])
        wide, full = vector.store(store), make.all_of(map(vector.everywhere, conditions))
        if wide is None or full is FALSE:
            return (plain,)
        return (ir.If(make.all_of([*vector.requirements.values(), full]), wide, (plain,)),)
    lanes = WIDEST_BYTES // dtypes.itemsize(body[0].target.type)
    chunk = Var(f"{loop.var.name}.chunk")
    index = make.total([loop.begin, make.mul(chunk, lanes), loop.var])
    shifted = rebind((ir.If(make.lt(loop.var, loop.end), loop.body),), {loop.var: index}, {})
    inner = ir.For(loop.var, ZERO, const(lanes), loop.kind, shifted)
    chunks = ir.For(chunk, ZERO, make.ceildiv(extent.expr(), lanes), LoopKind.SERIAL, (inner,))
    return widen_accesses(simplify_body((chunks,), facts), facts, sizes)


class _Vector:
    def __init__(self, lane: Var, lanes: int, facts: Facts, sizes: frozenset[Var]) -> None:
        self.lane, self.lanes, self.sizes = lane, lanes, sizes
        self.facts = facts.bind(lane, ZERO, const(lanes))
        self.requirements: dict[int, Expr] = {}

    def everywhere(self, condition: Expr) -> Expr:
        """Whether `condition` holds in all lanes."""
        if self.lane not in condition.variables:
            return condition
        if condition.reads_memory:
            return FALSE
        form = margin(condition)
        if form is not None and (slope := form.slope(self.lane)) is not None:
            return at_least_zero(form.without(self.lane) + min(slope * (self.lanes - 1), 0))
        lanes = (walk.substitute(condition, {self.lane: const(n)}) for n in range(self.lanes))
        return make.all_of(lanes)

    def layout(self, access: Access) -> tuple[Form, int]:
        """The offset of lane 0, and how many elements can move at once. One is no gain."""
        offset = simple_form(access.buffer.offset(access.args), self.facts)
        if offset.slope(self.lane) != 1 or offset.expr().reads_memory:
            return offset, 1
        start = offset.without(self.lane)
        width = math.gcd(self.lanes, WIDEST_BYTES // dtypes.itemsize(access.type), start.constant)
        strides = {atom: self.size_in(atom) for atom in start.terms}
        width = math.gcd(width, *(c for atom, c in start.terms.items() if strides[atom] is None))
        for atom, coefficient in start.terms.items():
            multiple = width // math.gcd(width, coefficient)
            if (stride := strides[atom]) is not None and multiple > 1:
                even = make.eq(make.floormod(stride, multiple), 0)
                self.requirements[even.serial] = even
        return start, width

    def size_in(self, atom: Expr) -> Expr | None:
        """The factor of `atom` that is fixed for the whole launch."""
        fixed = [part for part in factors(atom) if part.variables <= self.sizes]
        return make.product(fixed) if fixed else None

    def copies(
        self, target: tuple[ir.Buffer, Form], source: tuple[ir.Buffer, Form], width: int
    ) -> ir.Body:
        def at(place: tuple[ir.Buffer, Form], step: int) -> Load:
            return load(place[0], [(place[1] + step).expr()])

        steps = range(0, self.lanes, width)
        return tuple(ir.Copy(at(target, step), at(source, step), width) for step in steps)

    def registers(self, access: Access) -> ir.Buffer:
        return ir.Buffer(f"{access.buffer.name}.wide", access.type, (const(self.lanes),), "local")

    def address_at(self, access: Access, lane: int) -> Expr:
        offset = simple_form(access.buffer.offset(access.args), self.facts).expr()
        return address(access.buffer, [walk.substitute(offset, {self.lane: const(lane)})])

    def started(self, stmt: ir.Stmt) -> ir.Body | None:
        """Asynchronous copies, which fill in zeros from where the tests of a padding fail."""
        assert isinstance(stmt, ir.Store)
        value, tests = stmt.value, list[Expr]()
        while value.op == "select" and value.args[2] is const(0, value.type):
            tests += make.conjuncts(value.args[0])
            value = value.args[1]
        if not isinstance(value, Load) or value.buffer.scope != "global":
            return None
        (_, room), (_, width) = self.layout(stmt.target), self.layout(value)
        if room == 1 < width:  # a transposition, which through registers needs only one load
            return None
        width, itemsize = min(width, room), dtypes.itemsize(value.type)
        ends = [margin(test) for test in tests if self.lane in test.variables]
        if (
            width * itemsize < 4
            or any(x.reads_memory for x in tests)
            or stmt.target.buffer.scope not in ir.SHARED
        ):
            return None
        if any(end is None or end.slope(self.lane) != -1 for end in ends):
            return None
        exists, size, copies = (
            [x for x in tests if self.lane not in x.variables],
            width * itemsize,
            [],
        )
        for step in range(0, self.lanes, width):
            count, whole = make.index(width), list(exists)
            for left in (end.without(self.lane) + 1 - step for end in ends if end is not None):
                if math.gcd(left.constant, *left.terms.values()) % width == 0:
                    whole.append(at_least_zero(left - 1))
                else:
                    count = make.minimum(count, make.maximum(left.expr(), 0))
            ends_of_copy = (self.address_at(x, step) for x in (stmt.target, value))
            valid = make.select(make.all_of(whole), make.mul(count, itemsize), 0)
            copies.append(
                instruction(f"te_copy_async<{size}>", *ends_of_copy, valid, aligned=(size, size))
            )
        return tuple(copies)

    def store(self, stmt: ir.Store) -> ir.Body | None:
        """The statement for all lanes, if any of its accesses can be wide."""
        target, value = stmt.target, stmt.value
        if isinstance(value, Load) and (_is_memory(target.buffer) or _is_memory(value.buffer)):
            (to, first), (origin, second) = self.layout(target), self.layout(value)
            if first == second > 1:
                return self.copies((target.buffer, to), (value.buffer, origin), first)
            self.requirements.clear()
        before: list[ir.Stmt] = []
        after: ir.Body = ()
        replacements: dict[int, Expr] = {}
        for item, reached in walk.reaching_conditions(value, lambda x: isinstance(x, Load)):
            assert isinstance(item, Load)
            reached = simplify(reached, self.facts)
            if (
                not _is_memory(item.buffer)
                or reached.reads_memory
                or self.lane in reached.variables
            ):
                continue
            start, width = self.layout(item)
            if width > 1:
                held = self.registers(item)
                copies = self.copies((held, Form()), (item.buffer, start), width)
                before += [ir.Allocate(held), *ir.guarded(reached, copies)]
                replacements[item.serial] = load(held, [self.lane])
        start, width = self.layout(target) if _is_memory(target.buffer) else (Form(), 1)
        if width > 1:
            held = self.registers(target)
            before.append(ir.Allocate(held))
            after = self.copies((target.buffer, start), (held, Form()), width)
            target = load(held, [self.lane])
        each = (ir.Store(target, walk.replace(value, replacements)),)
        loop = ir.For(self.lane, ZERO, const(self.lanes), LoopKind.UNROLLED, each)
        return (*before, loop, *after) if before else None
