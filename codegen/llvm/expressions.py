"""Expressions as straight-line LLVM code.

Inside a vectorized loop the loop's variable is the vector 0, 1, 2, ... What depends on it is a
vector, and the rest stays scalar.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from te import dtypes
from te.arith.form import Form, form_of, margin
from te.arith.value_ranges import bounds_of, is_narrow, within
from te.codegen.llvm.arithmetic import Arithmetic, literal, memory_element, register_element
from te.codegen.llvm.builder import I32, Function, Type, Value, constant, sequence
from te.codegen.llvm.dot_products import DotProducts
from te.codegen.llvm.memory import WIDEST_STRIDE, Memory, Place
from te.codegen.passes.group_terms import instruction_of
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Address, Call, Const, Expr, Load, Var
from te.targets.hardware import Processor

# Lane conditions are compared in 32 bits, with their scalar part clamped to this.
_CLAMP = 1 << 24


class Expressions:
    def __init__(self, function: Function, processor: Processor) -> None:
        self.function = function
        self.arithmetic = Arithmetic(function, processor)
        self.memory = Memory(function, "avx" in processor.features, processor.vector_bytes)
        self.dot_products = DotProducts(self, processor)
        self.names: dict[Var | ir.Buffer, Value] = {}
        # LLVM would find the repeats in an unrolled tile too, but it takes longer about it.
        self.known: dict[tuple[int, int], tuple[Expr, Value]] = {}
        self._offsets: dict[object, tuple[Expr, int | None]] = {}
        self.read_only: set[ir.Buffer] = set()
        self.lane: Var | None = None
        self.lanes = 1
        self.varying: frozenset[Var] = frozenset()
        self.mask: Value | None = None  # the active lanes, of which there is at least one

    def evaluate(self, *roots: Expr) -> list[Value]:
        values: dict[int, Value] = {}
        operands: dict[int, Sequence[Expr]] = {}
        changing: set[int] = set()  # what a store or a mask could make differ next time

        def find(expr: Expr) -> Sequence[Expr]:
            if (known := self.known.get(self._key(expr))) is not None:
                values[expr.serial] = known[1]
                return ()
            return operands.setdefault(expr.serial, self._operands(expr))

        for expr in walk.postorder(roots, find):
            if expr.serial in values:
                continue
            args = operands[expr.serial]
            values[expr.serial] = value = self._emit(expr, [values[x.serial] for x in args])
            unmasked = self.mask is None or value.type.lanes == 1
            steady = isinstance(expr, Access) and expr.buffer in self.read_only and unmasked
            if (isinstance(expr, Access | Call) and not steady) or any(
                x.serial in changing for x in args
            ):
                changing.add(expr.serial)
            elif expr.args:
                self.known[self._key(expr)] = expr, value
        return [values[root.serial] for root in roots]

    def _key(self, expr: Expr) -> tuple[int, int]:
        return expr.serial, 1 if expr.variables.isdisjoint(self.varying) else self.lanes

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that may not run, whose values cannot be used after it."""
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def wide(self, value: Value) -> Value:
        return self.function.broadcast(value, self.lanes)

    def _linear(self, form: Form) -> tuple[Form, int] | None:
        """`form` at lane 0 and its step from lane to lane, if that is a constant."""
        rest = form if self.lane is None else form.without(self.lane)
        if not rest.variables.isdisjoint(self.varying):
            return None
        return rest, 0 if self.lane is None else form.terms.get(self.lane, 0)

    def _pattern(self, expr: Expr) -> tuple[Form, list[int]] | None:
        """If the lanes pick from a short run, as `lane // 2` does: its start, and the picks."""
        if not isinstance(expr, Load) or self.lane is None or expr.buffer.scope == ir.REGISTER:
            return None
        form = form_of(expr.args[0])
        own = {x: n for x, n in form.terms.items() if not x.variables.isdisjoint(self.varying)}
        moving = Form(own).expr()
        if self._linear(form) or moving.variables != {self.lane} or moving.reads_memory:
            return None
        moving = walk.rewrite(moving, _signed)
        picks = [int(walk.evaluate([moving], {self.lane: n})[0]) for n in range(self.lanes)]
        if max(picks) - min(picks) >= WIDEST_STRIDE * self.lanes:
            return None
        return form - Form(own) + min(picks), [n - min(picks) for n in picks]

    def _lane_test(self, expr: Expr) -> tuple[Form, int] | None:
        form = margin(expr) if self.lane in expr.variables else None
        linear = form and self._linear(form)
        return linear if linear and 0 < abs(linear[1]) * self.lanes < _CLAMP else None

    def first_lanes(self, condition: Expr) -> int | None:
        """For `lane < n` with a constant `n`, that number."""
        tests = [self._lane_test(part) for part in make.conjuncts(condition)]
        counts = [x[0].constant + 1 for x in tests if x and x[1] == -1 and not x[0].terms]
        return min(counts) if len(counts) == len(tests) and 0 < min(counts) < self.lanes else None

    def address_operand(self, access: Access) -> Expr:
        """The part of an offset that has to be computed. Constants go into the instruction."""
        return self._offset_parts(access)[0]

    def _offset_parts(self, access: Access) -> tuple[Expr, int | None]:
        """That operand, and the step from lane to lane. An unrolled tile repeats them."""
        form = form_of(access.args[0])
        key = self.varying, *form.terms.values(), *[x.serial for x in form.terms]
        if key not in self._offsets:
            rest, step = self._linear(form) or (form, None)
            self._offsets[key] = Form(rest.terms).expr(), step
        return self._offsets[key]

    def _operands(self, expr: Expr) -> Sequence[Expr]:
        if instruction_of(expr):
            return ()
        if pattern := self._pattern(expr):
            return pattern[0].expr(), *expr.args[1:]
        if isinstance(expr, Access):
            tests = [part for test in expr.args[1:] for part in make.conjuncts(test)]
            shared = [x for x in tests if x.variables.isdisjoint(self.varying)]
            own = [x for x in tests if not x.variables.isdisjoint(self.varying)]
            return self.address_operand(expr), *(make.all_of(x) for x in (shared, own) if x)
        if test := self._lane_test(expr):
            return (test[0].expr(),)
        if expr.op == "accumulate" and expr.args[1].op == "mul":
            return *expr.args[1].args, expr.args[0]
        return expr.args

    def place(self, access: Access, offset: Value, lanes: int) -> Place:
        """Where `access` is, given the value of its `address_operand`."""
        f, dtype = self.function, access.buffer.dtype
        form, element = form_of(access.args[0]), memory_element(dtype)
        step = self._offset_parts(access)[1]
        pointer = f.offset(
            f.offset(self.names[access.buffer], offset, element), form.constant, element
        )
        return Place(pointer, Type(element, lanes), step, dtypes.itemsize(dtype))

    def _emit(self, expr: Expr, args: list[Value]) -> Value:
        f = self.function
        if isinstance(expr, Const):
            return literal(expr.type, expr.value)
        if isinstance(expr, Var):
            return self.names[expr]
        lanes = 1 if expr.variables.isdisjoint(self.varying) else self.lanes
        if isinstance(expr, Access):
            return self._access(expr, args, lanes)
        if instruction := instruction_of(expr):
            return self.dot_products.emit(expr, instruction)
        if isinstance(expr, Call):
            return self._call(expr, args, lanes)
        if test := self._lane_test(expr):
            clamped = f.intrinsic("smin", args[0], literal("int64", _CLAMP))
            clamped = f.intrinsic("smax", clamped, literal("int64", -_CLAMP))
            steps = sequence("i32", [-test[1] * lane for lane in range(lanes)])
            return f.compare("sle", steps, self.wide(f.convert("trunc", clamped, "i32")))
        args = [f.broadcast(arg, lanes) for arg in args]
        if expr.op == "accumulate":
            return f.intrinsic("fmuladd", *args) if len(args) == 3 else f.binary("fadd", *args)
        if expr.op == "cast" and dtypes.is_float(expr.args[0].type) and is_narrow(expr.type):
            bounds = bounds_of(expr.args[0], lambda _: None)
            if bounds is not None and within(bounds, expr.type):
                return self.arithmetic.truncate_clamped(args[0], expr.type)
        if expr.op == "cast":
            return self.arithmetic.cast(args[0], expr.args[0].type, expr.type)
        return self.arithmetic.apply(expr.op, expr.args[-1].type, args)

    def _access(self, expr: Access, args: list[Value], lanes: int) -> Value:
        f = self.function
        if isinstance(expr, Address):
            first = self.place(expr, args[0], lanes)
            return first.pointer if lanes == 1 else self.memory.pointers(first)
        # Every lane of a register tile exists, and a scalar is safe since some lane is active.
        mask = self.mask if lanes > 1 and expr.buffer.scope != ir.REGISTER else None
        pattern = self._pattern(expr)
        place = None if pattern else self.place(expr, args[0], lanes)
        for test in args[1:]:
            if place and test.type.lanes == 1 and (spared := self.memory.spared(place, test)):
                place = spared
            else:
                own = f.broadcast(test, lanes)
                mask = own if mask is None else f.select(mask, own, 0)
        if pattern:
            type_, size = Type(memory_element(expr.type), lanes), dtypes.itemsize(expr.type)
            start = f.offset(self.names[expr.buffer], args[0], type_.element)
            picked = self.memory.load_picks(Place(start, type_, 1, size), pattern[1], mask)
            return self.arithmetic.from_memory(picked, expr.type)
        assert place is not None
        load = self.memory.load if expr.buffer.scope == ir.REGISTER else self.memory.load_whole
        return self.arithmetic.from_memory(load(place, mask), expr.type)

    def _call(self, expr: Call, args: list[Value], lanes: int) -> Value:
        """Calls the function once for each active lane."""
        f, result = self.function, Type(register_element(expr.type))
        mask = self.mask if lanes > 1 else None
        if expr.op == "guarded_call":
            own, args = f.broadcast(args[0], lanes), args[1:]
            mask = own if mask is None else f.select(mask, own, 0)
        results = []
        for lane in range(lanes):
            operands = [f.extract(arg, constant(I32, lane)) for arg in args]
            if mask is None:
                results.append(f.call(result, expr.callee.name, *operands))
                continue
            skipped = f.block
            with f.when(f.extract(mask, lane)):
                called = f.call(result, expr.callee.name, *operands), f.block
            results.append(f.phi(called, (constant(result, 0), skipped)))
        value = f.pack(results)
        return self.arithmetic.rounded(value, expr.type)


def _signed(expr: Expr) -> Expr:
    """Undoes `flatten`'s choice of unsigned division, which only LLVM can evaluate."""
    op = {"udiv": "floordiv", "urem": "floormod"}.get(expr.op)
    return expr if op is None else make.apply(op, *expr.args)
