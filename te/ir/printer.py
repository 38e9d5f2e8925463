"""Prints the loop IR as Python."""

from collections.abc import Iterable

from te import dtypes
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Address, Expr, Var
from te.ir.expr_printer import Names, identifier, show

# The printed text calls these, so no buffer or variable may take their names.
_RESERVED = (
    "address", "allocate", "call_packed", "fail", "max", "min", "prefetch",
    "all_reduce", "barrier", "blockIdx", "copy", "threadIdx", "call", "launch",
    *dtypes.BITS, *(kind.value for kind in ir.LoopKind),
)  # fmt: skip


def show_function(function: ir.Function) -> str:
    printer = _Printer()
    listed = ", ".join(map(printer.parameter, function.parameters))
    printer.lines.append(f"def {identifier(str(function.name))}({listed}):")
    printer.body(function.body, 1)
    text = "\n".join(printer.lines)
    if function.prelude is not None:
        return f"# Runs once, at build.\n{show_function(function.prelude)}\n\n{text}"
    return text


def show_body(body: ir.Body) -> str:
    printer = _Printer()
    printer.body(body, 0)
    return "\n".join(printer.lines)


def _one_line(text: object) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    return text if len(text) <= 60 else text[:57] + "..."


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names = Names(*_RESERVED)
        self.indent = ""

    def write(self, line: str) -> None:
        self.lines.append(self.indent + line)

    def show(self, expr: Expr) -> str:
        definitions: list[str] = []
        text = show(expr, self.names, definitions)
        for line in definitions:
            self.write(line)
        return text

    def listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.show, exprs))

    def parameter(self, parameter: ir.Parameter) -> str:
        target = parameter.target
        name = self.names.of(target, target.name)
        if isinstance(target, Var):
            return f"{name}: {target.dtype}"
        return f"{name}: {target.dtype}[{self.listed(target.shape) or '()'}]"

    def body(self, body: ir.Body, depth: int) -> None:
        for stmt in body:
            self.indent = "    " * depth
            self.statement(stmt, depth)
        if not body:
            self.lines.append("    " * depth + "pass")

    def statement(self, stmt: ir.Stmt, depth: int) -> None:
        match stmt:
            case ir.For():
                bounds = [stmt.end] if stmt.begin is ZERO else [stmt.begin, stmt.end]
                notes = "".join(f"  # {_one_line(k)} = {_one_line(v)}" for k, v in stmt.pragmas)
                name = self.names.of(stmt.var, stmt.var.name)
                self.write(f"for {name} in {stmt.kind.value}({self.listed(bounds)}):{notes}")
                self.body(stmt.body, depth + 1)
                self.names.release(stmt.var)
            case ir.While():
                self.write(f"while {self.show(stmt.condition)}:")
                self.body(stmt.body, depth + 1)
            case ir.If():
                self.write(f"if {self.show(stmt.condition)}:")
                self.body(stmt.body, depth + 1)
                if stmt.otherwise:
                    self.lines.append("    " * depth + "else:")
                    self.body(stmt.otherwise, depth + 1)
            case ir.Produce():
                self.body(stmt.body, depth)
            case ir.Let():
                self.write(f"{self.names.of(stmt.var, stmt.var.name)} = {self.show(stmt.value)}")
            case ir.Allocate():
                self.allocate(stmt.buffer)
            case ir.Store():
                self.write(f"{self.show(stmt.target)} = {self.show(stmt.value)}")
            case ir.Prefetch():
                self.write(f"prefetch({self.show(stmt.target)})")
            case ir.Evaluate():
                self.write(self.show(stmt.value))
            case ir.Abort():
                self.write(f"fail({stmt.failure.message!r}, {self.listed(stmt.values)})")
            case ir.CallPython():
                self.write(f"call_packed({stmt.name!r}, {self.listed(stmt.values)})")
            case ir.AllReduce():
                listed = self.listed(stmt.accumulators)
                self.write(f"all_reduce({stmt.combiner.name!r}, {stmt.axis.value}, {listed})")
            case ir.Transpose():
                self.write(f"transpose({self.show(stmt.tile)}, {stmt.rows}, {stmt.columns})")
            case ir.Poll():
                self.write(f"poll(cost={self.show(stmt.cost)})")
            case ir.Barrier():
                self.write("barrier()")
            case ir.Copy():
                self.write(f"copy({self.listed([stmt.target, stmt.source])}, {stmt.count})")
            case ir.CallKernel():
                listed = ", ".join(map(self.operand, stmt.values, stmt.layouts))
                self.write(f"call({stmt.name!r}, {listed})")
            case ir.Launch():
                self.launch(stmt)
            case _:
                raise ir.unexpected(stmt)

    def operand(self, value: Expr, layout: tuple[Expr, ...] | None = None) -> str:
        if not isinstance(value, Address):
            return self.show(value)
        name, shape = self.names.of(value.buffer, value.buffer.name), value.buffer.shape
        if layout is None or value.buffer.view or make.same(layout, shape):
            return name
        return f"{name}.reshape({self.listed(layout)})"

    def launch(self, stmt: ir.Launch) -> None:
        parts = [repr(stmt.name), *map(self.operand, stmt.values)]
        parts += (
            f"grid=({self.listed(stmt.extents[:3])})",
            f"block=({self.listed(stmt.extents[3:])})",
        )
        if stmt.shared_bytes is not ZERO:
            parts.append(f"shared_bytes={self.show(stmt.shared_bytes)}")
        self.write(f"launch({', '.join(parts)})")

    def allocate(self, buffer: ir.Buffer) -> None:
        parts = [f"{buffer.dtype}[{self.listed(buffer.shape) or '()'}]"]
        if buffer.scope != "global":
            parts.append(f'scope="{buffer.scope}"')
        if buffer.layout:
            parts.append("swizzled=True")
        if buffer.alignments:
            parts.append(f"strides=[{self.listed(buffer.strides)}]")
        self.write(f"{self.names.of(buffer, buffer.name)} = allocate({', '.join(parts)})")
