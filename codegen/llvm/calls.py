"""Lays out in memory what a call passes: to Python, to another kernel, or to a GPU."""

from collections.abc import Sequence

from te import dtypes
from te.codegen.llvm.builder import I1, I64, POINTER, Value, constant
from te.codegen.llvm.context import ARGUMENT_BYTES, CONTEXT, SHAPE
from te.codegen.llvm.expressions import Expressions
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Address, Expr, address
from te.runtime.native import llvm_files


def _store(values: Expressions, exprs: Sequence[Expr], start: Value) -> None:
    """Gives each a word. A narrower value is at the word's start."""
    f = values.function
    for number, (expr, value) in enumerate(zip(exprs, values.evaluate(*exprs), strict=True)):
        f.store(values.arithmetic.to_memory(value, expr.type), f.offset(start, 8 * number))


def arguments(
    values: Expressions, passed: Sequence[Expr], shapes: Sequence[Sequence[Expr]]
) -> Value:
    """An array of `te_argument`, which is valid until the next call is laid out."""
    f, end = values.function, ARGUMENT_BYTES * len(passed)
    start = f.scratch(end + 8 * sum(max(len(shape), 1) for shape in shapes))
    for number, (expr, shape) in enumerate(zip(passed, shapes, strict=True)):
        is_array, own = isinstance(expr, Address), f.offset(start, end)
        _store(values, shape if is_array else [expr], own)
        data = values.evaluate(expr)[0] if is_array else own
        f.store(data, f.offset(start, ARGUMENT_BYTES * number))
        f.store(own, f.offset(start, ARGUMENT_BYTES * number + SHAPE))
        end += 8 * max(len(shape), 1)
    return start


def call_kernel(values: Expressions, stmt: ir.CallKernel) -> Value:
    """Returns whether it failed."""
    f = values.function
    f.module.declarations["te.call_kernel"] = llvm_files.read("native/abi", "native/call_kernel")
    f.module.declarations[stmt.symbol] = f'declare i32 @"{stmt.symbol}"(ptr, ptr)'
    return f.call(
        I1,
        "te.call_kernel",
        Value(POINTER, f'@"{stmt.symbol}"'),
        arguments(values, stmt.values, stmt.layouts),
        values.names[CONTEXT],
        *values.evaluate(stmt.workspace_offset),
        constant(I64, stmt.first_failure),
        constant(I64, stmt.first_callback),
    )


def words(values: Expressions, exprs: Sequence[Expr]) -> Value:
    start = values.function.scratch(8 * len(exprs))
    _store(values, exprs, start)
    return start


def _bytes(buffer: ir.Buffer) -> Expr:
    return make.mul(make.maximum(buffer.size, 0), dtypes.itemsize(buffer.dtype))


def launch_words(values: Expressions, stmt: ir.Launch) -> Value:
    """As `runtime/gpu/launch.ll` describes them."""
    sizes = [_bytes(x.buffer) for x in stmt.values if isinstance(x, Address)]
    listed = *stmt.extents, stmt.shared_bytes, *stmt.values, *sizes, *stmt.shared_parts
    return words(values, listed)


def region_words(values: Expressions, buffer: ir.Buffer) -> Value:
    return words(values, [address(buffer, [ZERO]), _bytes(buffer)])
