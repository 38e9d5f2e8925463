"""Writes statements in imperative style, for extern stages and tensor intrinsics."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from te import operators, threads
from te.dtypes import INDEX
from te.errors import DefinitionError
from te.ir import stmt as ir
from te.ir.dialect import overridable
from te.ir.expr import TRUE, ZERO, Expr, IterVar, Var
from te.tir.buffer import Buffer, decl_buffer
from te.tir.statement import Stmt, as_body

__all__ = ["IRBuilder", "create"]

_KINDS = {
    "serial": ir.LoopKind.SERIAL,
    "parallel": ir.LoopKind.PARALLEL,
    "vectorize": ir.LoopKind.VECTORIZED,
    "unroll": ir.LoopKind.UNROLLED,
}


def _closed(block: list[ir.Stmt]) -> ir.Body:
    """The statements of a block, with each thread axis that it opened around all that follows."""
    for position, stmt in enumerate(block):
        if isinstance(stmt, ir.For) and stmt.kind in ir.BOUND and not stmt.body:
            rest = _closed(block[position + 1 :])
            return (*block[:position], *([replace(stmt, body=rest)] if rest else []))
    return tuple(block)


class BufferPointer(Buffer):
    """A buffer whose elements can be assigned, which emits a store."""

    def __init__(self, builder: "IRBuilder", buffer: Buffer) -> None:
        self.__dict__.update(buffer.__dict__)
        self._builder = builder

    def __setitem__(self, indices: Any, value: Any) -> None:
        self._builder.emit(self.vstore(indices, value))


class IRBuilder:
    """Collects statements. Loops and conditions are `with` blocks."""

    def __init__(self) -> None:
        self._open: list[list[ir.Stmt]] = [[]]

    def emit(self, stmt: Any) -> None:
        """Appends a statement or a call."""
        self._open[-1] += as_body(stmt, "What is emitted")

    def get(self) -> Stmt:
        """All that was emitted."""
        if len(self._open) > 1:
            raise DefinitionError("get() was called inside a with block of the builder.")
        return Stmt(_closed(self._open[0]))

    def buffer_ptr(self, buf: Buffer) -> BufferPointer:
        """`buf`, for reading and assigning by index."""
        if not isinstance(buf, Buffer):
            raise DefinitionError(f"buffer_ptr needs one of the buffers given, got {buf!r}.")
        return BufferPointer(self, buf)

    def allocate(self, dtype: Any, shape: Any, name: str = "buf", scope: str = "") -> BufferPointer:
        """Scratch memory that lasts to the end of the enclosing block."""
        buffer = decl_buffer(shape, dtype, name, scope=scope)
        self._open[-1].append(ir.Allocate(buffer.storage))
        return BufferPointer(self, buffer)

    def let(self, var_name: str, value: Any) -> Expr:
        """A variable that holds what `value` is now."""
        expr = operators.as_expr(value)
        var = Var(str(var_name), expr.type)
        if expr.type == INDEX:  # like a loop's variable, and unlike a size, it cannot be tested
            var = IterVar(str(var_name), None, IterVar.Opaque)
            var.dtype = expr.dtype
        self._open[-1].append(ir.Let(var, expr))
        return var

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """With the key "thread_extent", runs the rest of the block on `value` GPU threads.

        `node` is a thread axis, which then serves as their index. An axis that is open may be
        named again, with the same extent. Other keys have no effect.
        """
        if attr_key not in ("thread_extent", "virtual_thread"):
            return
        kind = threads.kind_of(node)
        if kind is None:
            raise DefinitionError(f"{attr_key} needs an axis from te.thread_axis, got {node!r}.")
        extent = operators.as_index(value, f"The extent of {node.name}")
        before = [stmt for block in self._open for stmt in block]
        opened = (x for x in before if isinstance(x, ir.For) and not x.body)
        same = [x for x in opened if x.var is node or x.kind is kind is not ir.LoopKind.VIRTUAL]
        if not same:
            self._open[-1].append(ir.For(node, ZERO, extent, kind, ()))
        elif same[0].end is not extent:
            raise DefinitionError(
                f"{node.name} is open already, with the extent {same[0].end} and not {extent}. "
                "Use new_scope for each kernel."
            )
        elif not any(isinstance(x, ir.Let) and x.var is node for x in before):
            self._open[-1] += [] if same[0].var is node else [ir.Let(node, same[0].var)]

    def likely(self, expr: Any) -> Expr:
        """`expr` itself. The hint is not needed."""
        return operators.as_expr(expr)

    @contextmanager
    def _block(self, close: Callable[[ir.Body], ir.Stmt], given: Any = None) -> Iterator[Any]:
        self._open.append([])
        try:
            yield given
        finally:
            body = _closed(self._open.pop())
        self._open[-1].append(close(body))

    @overridable
    def for_range(
        self, begin: Any, end: Any, name: str = "i", dtype: Any = None, kind: str = "serial"
    ) -> AbstractContextManager[Any]:
        """A loop over [begin, end). `kind` is serial, parallel, vectorize or unroll."""
        if kind not in _KINDS:
            raise DefinitionError(f"The kind of loop {name} must be one of {', '.join(_KINDS)}.")
        first, last = (operators.as_index(x, f"A bound of {name}") for x in (begin, end))
        var = IterVar(name, None, IterVar.Opaque)
        return self._block(lambda body: ir.For(var, first, last, _KINDS[kind], body), var)

    def while_loop(self, condition: Any) -> AbstractContextManager[Any]:
        """A block that runs as long as the condition holds."""
        test = operators.as_condition(condition, "The condition of while_loop")
        return self._block(lambda body: ir.While(test, body))

    def if_scope(self, cond: Any) -> AbstractContextManager[Any]:
        """A block that runs if the condition holds."""
        test = operators.cast(cond, "bool")
        return self._block(lambda body: ir.If(test, body))

    def else_scope(self) -> AbstractContextManager[Any]:
        """A block that runs if the `if_scope` just before it did not."""
        last = self._open[-1][-1] if self._open[-1] else None
        if not isinstance(last, ir.If) or last.otherwise:
            raise DefinitionError("else_scope must directly follow an if_scope.")
        self._open[-1].pop()
        return self._block(lambda body: ir.If(last.condition, last.body, body))

    def new_scope(self) -> AbstractContextManager[Any]:
        """A block that ends the life of what is allocated in it."""
        return self._block(lambda body: ir.If(TRUE, body))


def create() -> IRBuilder:
    """A new builder."""
    return IRBuilder()
