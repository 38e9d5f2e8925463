"""Statements as LLVM functions.

Each root stage and each parallel loop is a function of its own, whose buffers are `noalias`
parameters. That also keeps LLVM's time linear in the number of stages. Such a function returns
true after it has put a failure in the context.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.codegen.llvm import calls
from te.codegen.llvm import context as layout
from te.codegen.llvm.builder import (
    I1,
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Module,
    Type,
    Value,
    constant,
    sequence,
)
from te.codegen.llvm.context import CONTEXT, WORKSPACE
from te.codegen.llvm.expressions import Expressions
from te.codegen.llvm.transpose import transpose
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, Address, Call, Expr, Failure, Load, Var, address, const
from te.ir.rebind import free_variables
from te.runtime import signature as abi
from te.runtime.native import llvm_files
from te.targets.hardware import Processor

# LLVM's optimizer and register allocator take cubic time in the values that are live at once.
_MOST_OPTIMIZED_PARAMETERS = 1000


@dataclass
class Unit:
    """What the functions of one kernel share."""

    module: Module
    processor: Processor
    worker: Var
    failures: dict[Failure, int] = field(default_factory=dict)
    callbacks: dict[abi.Callback, int] = field(default_factory=dict)
    parallel: bool = False
    is_host_program: bool = False  # it runs each statement once, so LLVM need not optimize it
    on_device: bool = False  # whether its buffers are in a GPU's memory


def can_fail(body: ir.Body) -> bool:
    failing = ir.Abort | ir.CallPython | ir.Poll | ir.CallKernel | ir.Launch
    return any(isinstance(x, failing) for x in ir.statements(body))


def _updates_tile(loop: ir.For) -> bool:
    own = {x.buffer for x in ir.statements(loop.body) if isinstance(x, ir.Allocate)}
    return any(x.scope == ir.REGISTER and x not in own for x in ir.used_buffers(loop.body))


def _read_only(body: ir.Body) -> set[ir.Buffer]:
    nodes = list(walk.memory_nodes(ir.all_expressions(body)))
    has_calls = any(isinstance(x, Call | ir.CallPython) for x in (*nodes, *ir.statements(body)))
    stored = {stmt.target.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Store)}
    stored |= {stmt.tile.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Transpose)}
    stored |= {expr.buffer for expr in nodes if isinstance(expr, Address) and has_calls}
    return {expr.buffer for expr in nodes if isinstance(expr, Access)} - stored


class _FirstStore(NamedTuple):
    low: float  # the positions that it may reach
    high: float
    conditions: frozenset[object]


class Statements:
    def __init__(self, unit: Unit, function: Function) -> None:
        self.unit, self.function = unit, function
        self.values = Expressions(function, unit.processor)
        self.names = self.values.names
        # The lane conditions around the current statement, and those around the first store to
        # each element of a register tile. A lane that missed that store is never read.
        self.conditions: frozenset[object] = frozenset()
        self.active: int | None = None  # how many lanes are active, if they are known and first
        self.first_stores: dict[ir.Buffer, dict[Expr, _FirstStore]] = {}
        self.countdown: Value | None = None  # to the next poll

    def emit(self, body: ir.Body) -> None:
        for stmt in body:
            match stmt:
                case ir.Store():
                    self.store(stmt)
                case ir.For():
                    self.loop(stmt)
                case ir.If():
                    self.branch(stmt)
                case ir.Produce():
                    self.emit(stmt.body)
                case ir.While():
                    self.repeat(stmt)
                case ir.Let():
                    self.let(stmt)
                case ir.Allocate():
                    self.allocate(stmt)
                case ir.Evaluate():
                    self.values.evaluate(stmt.value)
                case ir.Transpose():
                    transpose(self.function, self.names[stmt.tile.buffer], stmt)
                case ir.Prefetch():
                    self.prefetch(stmt)
                case ir.Abort():
                    self.abort(stmt)
                case ir.CallPython():
                    self.call_python(stmt)
                case ir.Poll():
                    self.poll(stmt)
                case ir.CallKernel():
                    with self.function.when(calls.call_kernel(self.values, stmt)):
                        self.function.ret(constant(I1, 1))
                case ir.Launch():
                    self.call_back(stmt.number, calls.launch_words(self.values, stmt))
                case _:
                    raise ir.unexpected(stmt)

    def nested(self, body: ir.Body) -> None:
        with self.values.scope():
            self.emit(body)

    def let(self, stmt: ir.Let) -> None:
        if self.unit.is_host_program and isinstance(stmt.value, Load):
            self.names[stmt.var] = self.fetch(stmt.value)
            return
        (value,) = self.values.evaluate(stmt.value)
        self.names[stmt.var] = value
        self.values.varying |= {stmt.var} if value.type.lanes > 1 else set()

    def fetch(self, element: Load) -> Value:
        """An element that a called kernel may have written, on a GPU or not."""
        f, size = self.function, dtypes.itemsize(element.type)
        source = address(element.buffer, element.args)
        (pointer,) = self.values.evaluate(source)
        if self.unit.on_device:
            words = calls.words(self.values, [source, const(size), ZERO])
            self.call_back(abi.READ_ELEMENT, words)
            pointer = f.offset(words, 16)
        bits = f.load(Type(f"i{8 * size}"), pointer)
        return f.compare("ne", bits, 0) if element.type == "bool" else bits

    def allocate(self, stmt: ir.Allocate) -> None:
        buffer = stmt.buffer
        if stmt.offset is None:
            size = max(form_of(buffer.size).constant, 1) * dtypes.itemsize(buffer.dtype)
            self.names[buffer] = self.function.alloca(size, buffer.name, 64 if size >= 32 else 8)
            self.first_stores[buffer] = {}
        else:
            (offset,) = self.values.evaluate(stmt.offset)
            self.names[buffer] = self.function.offset(self.names[WORKSPACE], offset)
            if self.unit.on_device:
                self.call_back(abi.FRESH_MEMORY, calls.region_words(self.values, buffer))

    def store(self, stmt: ir.Store, value: Value | None = None) -> None:
        values, target = self.values, stmt.target
        *own, offset = values.evaluate(*[stmt.value] * (not value), values.address_operand(target))
        value = value or own[0]
        place = values.place(target, offset, values.lanes)
        value, mask = values.arithmetic.to_memory(values.wide(value), target.type), values.mask
        if target.buffer.scope == ir.REGISTER:
            first = self.first_conditions(target)
            if mask is not None and not self.conditions <= first:
                value = self.function.select(mask, value, values.memory.load(place, None))
            mask = None
        if mask is not None and self.active is not None and place.stride == 1:
            # A masked store is many times slower than a few plain ones, on some CPUs.
            place = place._replace(type=Type(place.type.element, self.active))
            f, mask = self.function, None
            value = f.shuffle(value, range(self.active)) if self.active > 1 else f.extract(value, 0)
        values.memory.store(place, value, mask)

    def first_conditions(self, target: Access) -> frozenset[object]:
        """Those around the first store to these elements, or none if that store is not known."""
        firsts = self.first_stores[target.buffer]
        if target not in firsts:
            lane, offset = self.values.lane, target.buffer.offset(target.args)
            own = Facts().adding(
                [form_of(lane), -form_of(lane) + (self.values.lanes - 1)]
                if lane is not None
                else []
            )
            low, high = own.limits(form_of(offset))
            # Another loop may have stored them, under other indices.
            is_new = all(high < x.low or x.high < low for x in firsts.values())
            firsts[target] = _FirstStore(low, high, self.conditions if is_new else frozenset())
        return firsts[target].conditions

    def prefetch(self, stmt: ir.Prefetch) -> None:
        pointer = self.function.extract(self.values.evaluate(stmt.target)[0], 0)
        for_reading, keep_close, data = (constant(I32, n) for n in (0, 3, 1))
        self.function.call(VOID, "llvm.prefetch.p0", pointer, for_reading, keep_close, data)

    @contextmanager
    def lanes_where(
        self,
        condition: Value,
        labels: Sequence[object],
        some: bool = False,
        first: int | None = None,
        rare: bool = False,
    ) -> Iterator[None]:
        """`first` says that `condition` holds in just so many lanes, from lane 0 on."""
        f, values = self.function, self.values
        saved = values.mask, self.conditions, self.active
        self.active = first if values.mask is None else None
        values.mask = condition if values.mask is None else f.select(values.mask, condition, 0)
        self.conditions = self.conditions.union(labels)
        with nullcontext() if some else f.when(self.weighted(f.any(values.mask), rare)):
            yield
        values.mask, self.conditions, self.active = saved

    def weighted(self, condition: Value, rare: bool) -> Value:
        """Unless LLVM is told, the loops of a rare branch take registers from the usual path."""
        if not rare:
            return condition
        return self.function.call(I1, "llvm.expect.i1", condition, constant(I1, 0))

    def branch(self, stmt: ir.If) -> None:
        f = self.function
        some = stmt.condition.op == "some_lane"
        test = stmt.condition.args[0] if some else stmt.condition
        (condition,) = self.values.evaluate(test)
        parts = make.conjuncts(test)
        rare = any(map(make.is_rare, parts))
        if condition.type.lanes > 1:
            varying = [part for part in parts if not part.variables.isdisjoint(self.values.varying)]
            first = self.values.first_lanes(test)
            with self.lanes_where(condition, [part.serial for part in varying], some, first, rare):
                self.nested(stmt.body)
            if stmt.otherwise:
                with self.lanes_where(f.binary("xor", condition, 1), [object()]):
                    self.nested(stmt.otherwise)
            return
        then, otherwise, after = map(f.fresh, ("then", "otherwise", "after"))
        f.do(f"br {self.weighted(condition, rare)}, label %{then}, label %{otherwise}")
        for label, body in ((then, stmt.body), (otherwise, stmt.otherwise)):
            f.start(label)
            self.nested(body)
            f.do(f"br label %{after}")
        f.start(after)

    def repeat(self, stmt: ir.While) -> None:
        f = self.function
        test, body, after = map(f.fresh, ("test", "repeat", "after"))
        f.do(f"br label %{test}")
        f.start(test)
        f.do(f"br {self.values.evaluate(stmt.condition)[0]}, label %{body}, label %{after}")
        f.start(body)
        self.nested(stmt.body)
        f.do(f"br label %{test}")
        f.start(after)

    def loop(self, stmt: ir.For) -> None:
        f, values = self.function, self.values
        if stmt.kind is ir.LoopKind.VECTORIZED:
            values.lane, values.lanes, values.varying = (
                stmt.var,
                stmt.end.payload,
                frozenset([stmt.var]),
            )
            self.names[stmt.var] = sequence("i64", range(values.lanes))
            if rows := values.dot_products.emit_rows(stmt.body):
                for store, value in zip(stmt.body, rows, strict=True):
                    self.store(cast(ir.Store, store), value)
            else:
                self.emit(stmt.body)
            values.lane, values.lanes, values.varying = None, 1, frozenset()
            return
        begin, end = values.evaluate(stmt.begin, stmt.end)
        if stmt.kind is ir.LoopKind.PARALLEL:
            self.parallel(stmt, begin, end)
        elif begin.type.lanes == end.type.lanes == 1:
            if (form_of(stmt.end) - form_of(stmt.begin)).value == 2 and _updates_tile(stmt):
                end = self.opaque(end)
            with f.loop(begin, end, stmt.var.name) as self.names[stmt.var]:
                self.nested(stmt.body)
        else:  # each lane has its own range, so run over them all
            begin, end = values.wide(begin), values.wide(end)
            with f.loop(
                self.extreme("min", begin), self.extreme("max", end), stmt.var.name
            ) as counter:
                self.names[stmt.var], wide = counter, values.wide(counter)
                inside = f.binary("and", f.compare("sle", begin, wide), f.compare("slt", wide, end))
                with self.lanes_where(inside, [object()]):
                    self.nested(stmt.body)

    def opaque(self, value: Value) -> Value:
        """LLVM makes a flag of a counter with two values, and then spills what the loop carries."""
        zero = self.function.emit(I64, f"load volatile i64, {self.values.memory.spare()}")
        return self.function.binary("add", value, zero)

    def extreme(self, which: str, vector: Value) -> Value:
        if self.values.mask is not None:
            ignored = dtypes.integer_range("int64")[which == "min"]
            vector = self.function.select(self.values.mask, vector, ignored)
        return self.function.call(I64, f"llvm.vector.reduce.s{which}.{vector.type.suffix}", vector)

    def outline(
        self, name: str, body: ir.Body, given: Sequence[Var] = ()
    ) -> tuple[Function, list[Value]]:
        """A function of `body`, and what to pass to it after the `given` indices."""
        own = {stmt.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Allocate)}
        variables = sorted(free_variables(body) - set(given), key=lambda var: var.serial)
        captured: list[Var | ir.Buffer] = [CONTEXT, WORKSPACE, *variables]
        captured += [buffer for buffer in ir.used_buffers(body) if buffer not in own]
        values = [self.names[item] for item in captured]
        module, types = self.unit.module, [I64] * len(given) + [value.type for value in values]
        symbol = f"te.{self.function.fresh(name).rpartition('.')[0]}.{len(module.functions)}"
        # The context and the workspace are also reached through other pointers.
        shared = {len(given), len(given) + 1}
        is_plain = self.unit.is_host_program or len(types) > _MOST_OPTIMIZED_PARAMETERS
        function = module.define(
            symbol,
            I1,
            types,
            attributes="noinline" + " optnone" * is_plain,
            noalias=set(range(len(types))) - shared,
        )
        inner = Statements(self.unit, function)
        inner.names.update(zip([*given, *captured], function.parameters, strict=True))
        inner.values.read_only = _read_only(body)
        inner.emit(body)
        function.finish(constant(I1, 0))
        return function, values

    def parallel(self, stmt: ir.For, begin: Value, end: Value) -> None:
        f, unit = self.function, self.unit
        first, last = Var("first"), Var("last")
        share = replace(stmt, begin=first, end=last, kind=ir.LoopKind.SERIAL)
        body, captured = self.outline(stmt.var.name, (share,), (first, last, unit.worker))
        closure = f.alloca(8 * (len(captured) + 1), "closure")
        for slot, value in enumerate([begin, *captured]):
            f.store(value, f.offset(closure, 8 * slot))

        task = unit.module.define(f"{body.name}.task", VOID, [POINTER, I64, I64, I64])
        packed, low, high, worker = task.parameters
        origin, *unpacked = (
            task.load(x.type, task.offset(packed, 8 * n)) for n, x in enumerate([begin, *captured])
        )
        task.call(
            I1,
            body.name,
            task.binary("add", origin, low),
            task.binary("add", origin, high),
            worker,
            *unpacked,
        )
        task.finish()

        unit.parallel = True
        context = self.names[CONTEXT]
        with f.when(f.compare("slt", begin, end)):
            launch = f.load(POINTER, f.offset(context, layout.PARALLEL_FOR))
            f.call_pointer(
                VOID,
                launch.text,
                context,
                Value(POINTER, f'@"{task.name}"'),
                closure,
                f.binary("sub", end, begin),
            )
        if can_fail(stmt.body):
            with f.when(f.compare("ne", f.load(I64, f.offset(context, layout.STATUS)), 0)):
                f.ret(constant(I1, 1))

    def abort(self, stmt: ir.Abort) -> None:
        f, failures = self.function, self.unit.failures
        details = self.values.evaluate(*stmt.values)
        lane = constant(I32, 0)
        if self.values.mask is not None:
            lanes = f.select(
                self.values.mask, sequence("i32", range(self.values.lanes)), self.values.lanes
            )
            lane = f.call(I32, f"llvm.vector.reduce.umin.{lanes.type.suffix}", lanes)
        code = abi.FIRST_FAILURE + failures.setdefault(stmt.failure, len(failures))
        self.fail(code, [f.extract(detail, lane) for detail in details])

    def fail(self, code: int, details: Sequence[Value]) -> None:
        """Of several threads that fail, the first reports."""
        f, context = self.function, self.names[CONTEXT]
        status = f.offset(context, layout.STATUS)
        pair = f.emit(Type("{i64, i1}"), f"cmpxchg {status}, i64 0, i64 {code} monotonic monotonic")
        with f.when(f.emit(I1, f"extractvalue {pair}, 1")):
            layout.write_details(f, context, details)
        f.ret(constant(I1, 1))

    def poll(self, stmt: ir.Poll) -> None:
        f, period = self.function, constant(I64, ir.POLL_PERIOD)
        if self.countdown is None:
            self.countdown = f.variable(period, "countdown")
            f.module.declarations["te.poll"] = llvm_files.read("pool/poll")
            # The kernel may call it too, and LLVM takes one declaration.
            f.module.declarations["clock_gettime"] = "declare i32 @clock_gettime(i32, ptr)"
        left = f.binary("sub", f.load(I64, self.countdown), *self.values.evaluate(stmt.cost))
        f.store(left, self.countdown)
        with f.when(f.intrinsic("expect", f.compare("slt", left, 0), constant(I1, 0))):
            f.store(period, self.countdown)
            worker = self.names.get(self.unit.worker, constant(I64, 0))
            with f.when(f.call(I1, "te.poll", self.names[CONTEXT], worker)):
                f.ret(constant(I1, 1))

    def call_python(self, stmt: ir.CallPython) -> None:
        shapes = [x.buffer.shape if isinstance(x, Address) else () for x in stmt.values]
        described = tuple(
            (x.buffer.declared or x.buffer.dtype, len(shape))
            if isinstance(x, Address)
            else (x.type, None)
            for x, shape in zip(stmt.values, shapes, strict=True)
        )
        callbacks = self.unit.callbacks
        index = callbacks.setdefault(abi.Callback(stmt.name, described), len(callbacks))
        self.call_back(index, calls.arguments(self.values, stmt.values, shapes))

    def call_back(self, index: int, arguments: Value) -> None:
        f, context = self.function, self.names[CONTEXT]
        callback = f.load(POINTER, f.offset(context, layout.CALLBACK))
        result = f.call_pointer(I32, callback.text, context, constant(I64, index), arguments)
        with f.when(f.compare("ne", result, 0)):
            self.fail(abi.CALLBACK_FAILED, [])
