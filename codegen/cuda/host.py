"""Splits a function into GPU kernels, and the host program that launches them."""

import math
from dataclasses import replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.arith.simplify_body import inside
from te.codegen.cuda.externs import split_extern
from te.codegen.cuda.function import write_function
from te.codegen.cuda.geometry import BLOCK, GRID
from te.codegen.cuda.kernel import Kernel, prepare_kernel
from te.codegen.cuda.names import Names
from te.codegen.cuda.passes.fuse_steps import fuse_steps
from te.codegen.cuda.passes.map_stage import map_stage
from te.dtypes import INDEX
from te.errors import DefinitionError, ScheduleError
from te.ir import make
from te.ir import stmt as ir
from te.ir.divergence import holds
from te.ir.expr import TRUE, ZERO, Expr, Failure, Var, address, integer
from te.ir.stmt import LoopKind
from te.runtime.gpu.functions import Function
from te.targets import gpus


class Host:
    def __init__(self, function: ir.Function, shared_limit: int, arch: str | None) -> None:
        self.function, self.shared_limit, self.arch = function, shared_limit, arch
        # What the host has, in the order in which a kernel lists its parameters.
        self.ranks: dict[ir.Buffer | Var, int] = {
            each.target: number for number, each in enumerate(function.parameters)
        }
        self.known = {x for x in self.ranks if isinstance(x, Var) and not dtypes.is_float(x.type)}
        self.known.update(let.var for let in function.sizes)
        for each in function.parameters:
            self.known.update(each.extents, getattr(each.target, "view_variables", ()))
        self.failures: dict[Failure, int] = {}
        # Checks of the sizes that only the device can evaluate. Later kernels depend on them.
        self.requirements: list[Expr] = []
        self.symbols = Names()
        self.kernels: list[Kernel] = []
        self.functions: list[Function] = []
        self.texts: list[str] = []

    def is_known(self, expr: Expr) -> bool:
        return not expr.reads_memory and expr.variables <= self.known

    def computable(self, expr: Expr) -> Expr:
        if not self.is_known(expr):
            raise DefinitionError(
                f"On a GPU, the host must compute {expr} before a launch. It may use sizes and "
                "integer scalars, but no float scalar and no tensor."
            )
        return expr

    def rank(self, thing: ir.Buffer | Var) -> tuple[int, int]:
        if isinstance(thing, ir.Buffer):
            return 0, self.ranks[thing]
        return (1, self.ranks[thing]) if thing in self.ranks and thing.type != INDEX else (2, 0)

    def program(self, body: ir.Body, facts: Facts) -> ir.Body:
        """`body` with a launch in place of each stage."""
        return tuple(new for stmt in body for new in self.statement(stmt, facts))

    def statement(self, stmt: ir.Stmt, facts: Facts) -> ir.Body:
        match stmt:
            case ir.Allocate():
                return (self.allocate(stmt.buffer),)
            case ir.Prefetch():
                return ()
            case ir.Abort():
                return (ir.map_expressions(stmt, self.computable),)
            case ir.If(body=(ir.Abort(),)) if not self.is_known(stmt.condition):
                check = self.launch(ir.Produce("check", (stmt,)), facts)
                self.requirements.append(make.negate(stmt.condition))
                return check
            case ir.If():
                test = self.computable(stmt.condition)
                body = self.program(stmt.body, inside(facts, stmt))
                return (ir.If(test, body, self.program(stmt.otherwise, facts)),)
            case ir.For():
                return self.loop(stmt, facts)
            case ir.Produce() if stmt.role.mapping == "host":
                return self.program(stmt.body, facts)
            case ir.Produce() if stmt.role.mapping == "extern":
                return self.program(ir.transform(split_extern(stmt), _as_kernel), facts)
            case ir.Produce():
                return self.launch(self.mapped(stmt, facts), facts)
        raise ScheduleError(
            "A rolling buffer at the time axis of a scan cannot last from one GPU kernel to the "
            "next. Leave out rolling_buffer. Nor can a value that a pass computes between stages."
        )

    def allocate(self, buffer: ir.Buffer) -> ir.Allocate:
        self.computable(buffer.size)
        self.ranks.setdefault(buffer, len(self.ranks))
        return ir.Allocate(buffer)

    def loop(self, loop: ir.For, facts: Facts) -> ir.Body:
        begin, end = self.computable(loop.begin), self.computable(loop.end)
        self.known.add(loop.var)
        within, (first, *rest) = inside(facts, loop), loop.body
        if not rest and isinstance(first, ir.Produce) and first.role.mapping in ("free", "bound"):
            fused = fuse_steps(replace(loop, kind=LoopKind.SERIAL), self.mapped(first, within))
            if fused is not None:
                runs = simplify(make.lt(begin, end), facts)
                return self.launch(replace(fused, body=ir.guarded(runs, fused.body)), facts)
        return (ir.For(loop.var, begin, end, LoopKind.SERIAL, self.program(loop.body, within)),)

    def mapped(self, stage: ir.Produce, facts: Facts) -> ir.Produce:
        """`stage` with its loops on threads."""
        if stage.role.mapping == "unbound":
            raise _unbound(stage.name)
        if stage.role.mapping == "bound" or holds(stage.body, _is_bound):
            return stage

        def is_free(loop: ir.For) -> bool:
            independent = loop.var in stage.role.spatial or loop.kind is LoopKind.PARALLEL
            return independent and self.is_known(loop.begin) and self.is_known(loop.end)

        return replace(stage, body=map_stage(stage.body, facts, is_free))

    def launch(self, stage: ir.Produce, facts: Facts) -> ir.Body:
        if holds(stage.body, lambda stmt: isinstance(stmt, ir.CallPython)):
            raise DefinitionError(f"{stage.name} calls a Python function, which a GPU cannot do.")
        body = stage.body
        if len(body) == 1 and isinstance(body[0], ir.If) and self.is_known(body[0].condition):
            bodies = ir.map_bodies(body[0], lambda inner: inner and (_settled(stage, inner),))
            return self.statement(bodies, facts)
        runs = simplify(make.all_of(_outer_loops_run(body)), facts)
        if runs is not TRUE and self.is_known(runs):
            facts = inside(facts, ir.If(runs, ()))
        stage = replace(stage, body=ir.guarded(make.all_of(self.requirements), body))
        kernel = prepare_kernel(self.function, stage, facts, self.is_known, self.arch)
        self.check_limits(kernel)
        scratch = tuple(map(self.allocate, kernel.scratch))
        named = self.function.name not in ("default_function", "main")
        symbol = self.symbols.declare(
            object(), f"{self.function.name if named else stage.name}_kernel"
        )
        text, function, inputs = write_function(kernel, symbol, self.failures, self.rank)
        shared = kernel.shared
        parts = (x for buffer, at in shared.offsets.items() for x in (at, shared.sizes[buffer]))
        launch = ir.Launch(
            symbol,
            len(self.functions),
            tuple(self.computable(kernel.geometry.extents[kind]) for kind in GRID + BLOCK),
            self.computable(shared.total) if shared.offsets else ZERO,
            tuple(map(self.operand, inputs)),
            tuple(parts),
        )
        self.kernels.append(kernel)
        self.functions.append(function)
        self.texts.append(text)
        return *scratch, *ir.guarded(runs if self.is_known(runs) else TRUE, (launch,))

    def operand(self, thing: ir.Buffer | Var) -> Expr:
        if isinstance(thing, ir.Buffer):
            return address(thing, [ZERO])
        return thing if thing in self.ranks else self.computable(thing)

    def check_limits(self, kernel: Kernel) -> None:
        """Refuses what no sizes can make fit. The runtime checks the rest before each launch."""

        def least(expr: Expr) -> int:
            known = integer(expr)
            low = kernel.host_facts.limits(form_of(expr))[0] if known is None else known
            return 1 if math.isinf(low) else max(int(low), 1)

        extents = kernel.geometry.extents
        grid, block = ([least(extents[kind]) for kind in axes] for axes in (GRID, BLOCK))
        gpus.check_extents(kernel.stage, grid, block)
        buffers = [(buffer.name, least(size)) for buffer, size in kernel.shared.sizes.items()]
        gpus.check_shared(kernel.stage, least(kernel.shared.total), buffers, self.shared_limit)


def _is_bound(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind in ir.BLOCKS | ir.THREADS


def _as_kernel(stmt: ir.Stmt) -> ir.Body:
    if isinstance(stmt, ir.Produce):
        return (replace(stmt, role=replace(stmt.role, mapping="written")),)
    return (stmt,)


def _settled(stage: ir.Produce, body: ir.Body) -> ir.Produce:
    mapping = "bound" if stage.role.mapping == "free" else stage.role.mapping
    return ir.Produce(stage.name, body, replace(stage.role, mapping=mapping))


def _outer_loops_run(body: ir.Body) -> list[Expr]:
    """The conditions for a kernel to have anything to do."""
    conditions = []
    while len(body) == 1 and isinstance(body[0], ir.For) and body[0].kind in ir.BOUND:
        conditions.append(make.lt(0, body[0].end))
        body = body[0].body
    return conditions


def _unbound(name: str) -> ScheduleError:
    return ScheduleError(
        f"The stage {name} has no thread binding, so one GPU thread would compute all of it. "
        "Bind its loops, for example:\n\n"
        f"    block, thread = s[{name}].split(s[{name}].fuse(*{name}.op.axis), 256)\n"
        f'    s[{name}].bind(block, te.thread_axis("blockIdx.x"))\n'
        f'    s[{name}].bind(thread, te.thread_axis("threadIdx.x"))\n\n'
        "A stage that is not scheduled at all is mapped to threads automatically."
    )
