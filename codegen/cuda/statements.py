"""Writes the statements of a kernel as C++."""

import contextlib
from collections.abc import Iterator

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify_body import inside
from te.codegen.cuda import operators
from te.codegen.cuda.calls import calls_in
from te.codegen.cuda.expressions import ExpressionWriter, Scope, index_type, is_unwieldy
from te.codegen.cuda.kernel import Kernel
from te.codegen.cuda.names import identifier
from te.codegen.cuda.operators import Text
from te.codegen.cuda.support import C_TYPES
from te.codegen.passes.hoist_checks import hoist_checks
from te.dtypes import INDEX
from te.errors import InternalError
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import ONE, Access, Address, Call, Expr, Var
from te.ir.rebind import free_variables
from te.ir.stmt import LoopKind
from te.tir.wmma import operation_of

LINE_LENGTH = 100
_VECTORS = {("float32", 4): "float4", ("float32", 2): "float2", ("float64", 2): "double2"}
_VECTORS_BY_BYTES = {16: "uint4", 8: "uint2", 4: "unsigned", 2: "unsigned short"}


class StatementWriter:
    def __init__(self, kernel: Kernel, scope: Scope) -> None:
        self.kernel, self.scope, self.names = kernel, scope, scope.names
        self.lines: list[str] = []
        self.depth = 1
        nodes = walk.memory_nodes(ir.all_expressions(kernel.body))
        self.addressed = {expr.buffer for expr in nodes if isinstance(expr, Address)}

    def write(self, line: str) -> None:
        self.lines.append("  " * self.depth + line)

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        """The caller may write the opening line itself, once it has declared what that needs."""
        if head:
            self.write(f"{head} {{")
        self.names.open()
        self.depth += 1
        yield
        self.depth -= 1
        self.names.close()
        self.write("}")

    def declare(self, var: Var, dtype: str) -> str:
        self.scope.types[var] = dtype
        return f"{C_TYPES[dtype]} {self.names.declare(var, var.name)}"

    def body(self, body: ir.Body, facts: Facts) -> None:
        for stmt in body:
            if is_unwieldy(ir.expressions(stmt)):
                for part in hoist_checks((stmt,)):
                    self.statement(part, facts, eager=True)
            else:
                self.statement(stmt, facts, eager=False)
            facts = inside(facts, stmt) if isinstance(stmt, ir.Let) else facts

    def statement(self, stmt: ir.Stmt, facts: Facts, eager: bool) -> None:
        texts = ExpressionWriter(self.scope, facts, self.write, eager)
        match stmt:
            case ir.For() if stmt.kind in ir.BOUND:
                if stmt.var in free_variables(stmt.body):
                    dtype = index_type(inside(facts, stmt), stmt.var)
                    self.write(f"const {self.declare(stmt.var, dtype)} = {stmt.kind.value};")
                self.body(stmt.body, inside(facts, stmt))
            case ir.For():
                self.loop(stmt, facts, texts)
            case ir.If():
                self.branch(stmt, facts, *texts(stmt.condition))
            case ir.While():
                with self.block("while (true)"):
                    (test,) = texts(stmt.condition)
                    self.write(f"if ({operators.prefix('!', test, 'bool').code}) break;")
                    self.body(stmt.body, facts)
            case ir.Produce():
                self.write(f"// {identifier(stmt.name)}")
                self.body(stmt.body, facts)
            case ir.Let():
                (value,) = texts(stmt.value)
                dtype = value.dtype if stmt.var.type == INDEX else stmt.var.type
                declared = self.declare(stmt.var, dtype).removeprefix("const ")
                if dtype == dtypes.HANDLE:  # C++ needs to know what it points to
                    declared = f"auto {self.names[stmt.var]}"
                self.write(f"const {declared} = {value.code};")
            case ir.Allocate():
                self.allocate(stmt.buffer)
            case ir.Store():
                self.store(stmt, texts)
            case ir.Copy():
                self.copy(stmt, texts)
            case ir.Barrier():
                self.write("__syncthreads();")
            case ir.Evaluate() if isinstance(stmt.value, Call):
                self.evaluate(stmt.value, texts)
            case ir.Abort():
                self.write(f"{self.scope.fail(stmt.failure, texts(*stmt.values)).code};")
            case ir.Prefetch() | ir.Evaluate():
                pass
            case _:
                raise InternalError(f"A {type(stmt).__name__} is left in a CUDA kernel.")

    def loop(self, loop: ir.For, facts: Facts, texts: ExpressionWriter) -> None:
        begin, end = texts(loop.begin, loop.end)
        if loop.end.reads_memory:  # the body may change that memory
            name = self.names.declare(object(), f"{loop.var.name}.end")
            self.write(f"const {C_TYPES[end.dtype]} {name} = {end.code};")
            end = Text(name, operators.ATOM, end.dtype)
        if loop.kind is LoopKind.UNROLLED:
            self.write("#pragma unroll")
        elif any(calls_in(loop.body, name) for name in ("te_mma", "te_wgmma", "te_load_tile")):
            self.write("#pragma unroll 1")  # its body is long enough
        with self.block():
            declared = self.declare(loop.var, index_type(facts, loop.begin, loop.end))
            name = self.names[loop.var]
            head = f"for ({declared} = {begin.code}; {name} < {end.within(11)}; ++{name}) {{"
            self.lines.append("  " * (self.depth - 1) + head)
            self.body(loop.body, inside(facts, loop))

    def branch(self, stmt: ir.If, facts: Facts, test: Text) -> None:
        with self.block(f"if ({test.code})"):
            self.body(stmt.body, inside(facts, stmt))
        if stmt.otherwise:
            self.lines.pop()
            with self.block("} else"):
                self.body(stmt.otherwise, facts)

    def allocate(self, buffer: ir.Buffer) -> None:
        if buffer.scope in ir.SHARED:
            return  # declared at the top
        name, type_ = self.names.declare(buffer, buffer.name), C_TYPES[buffer.dtype]
        if buffer in self.kernel.fragments:
            fragment = self.kernel.fragments[buffer]
            parts = [buffer.scope.replace(".", "::"), *map(str, fragment.shape or ()), type_]
            parts += [f"wmma::{fragment.layout}"] if fragment.layout else []
            self.write(f"wmma::fragment<{', '.join(parts)}> {name}[{buffer.size}];")
        elif buffer.size is ONE and buffer not in self.addressed:
            self.scope.scalars.add(buffer)
            self.write(f"{type_} {name};")
        else:
            type_ = "volatile " * buffer.is_cold + type_  # which nvcc leaves in local memory
            self.write(f"{self.alignment(buffer)}{type_} {name}[{buffer.size}];")

    def alignment(self, buffer: ir.Buffer) -> str:
        needed = self.kernel.alignments.get(buffer)
        return f"__align__({needed}) " if needed else ""

    def store(self, stmt: ir.Store, texts: ExpressionWriter) -> None:
        target, value = texts(stmt.value, target=stmt.target)
        self.write(f"{target.code} = {value.code};")

    def copy(self, stmt: ir.Copy, texts: ExpressionWriter) -> None:
        dtype = stmt.target.type
        by_bytes = _VECTORS_BY_BYTES[stmt.count * dtypes.itemsize(dtype)]
        vector = _VECTORS.get((dtype, stmt.count), by_bytes)
        target, source = (texts(target=end)[0].code for end in (stmt.target, stmt.source))
        left = f"*reinterpret_cast<{vector}*>(&{target}) ="
        right = f"*reinterpret_cast<const {vector}*>(&{source});"
        fits = 2 * self.depth + len(left) + len(right) < LINE_LENGTH
        for line in [f"{left} {right}"] if fits else [left, f"    {right}"]:
            self.write(line)

    def evaluate(self, call: Call, texts: ExpressionWriter) -> None:
        operation = operation_of(call)
        if operation is None:
            (text,) = texts(call)
            self.write(f"{text.code.removeprefix(f'({C_TYPES[call.type]})')};")
            return
        name = call.callee.name.removeprefix("wmma.")
        count = 4 if name == "mma_sync" else 1
        tiles: list[Expr] = list(call.args[: 2 * count : 2])
        fragments = [texts(target=x)[0].code for x in tiles if isinstance(x, Access)]
        rest = [text.code for text in texts(*call.args[2 * count :])]
        operands = fragments + rest
        if name.endswith("matrix_sync") and tiles[0].payload.scope == "wmma.accumulator":
            operands.append(f"wmma::mem_{operation.layouts[0]}")
        if name == "store_matrix_sync":
            operands[:2] = operands[1], operands[0]
        self.write(f"wmma::{name}({', '.join(operands)});")
