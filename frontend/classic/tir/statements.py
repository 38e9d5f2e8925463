"""TIR's statement classes, as views of the loop IR.

A `Let` or an `Allocate` is a node whose body is the rest of its block. A loop's thread axis and its
pragmas are `AttrStmt`s. The `Produce` around a stage has no node.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

from te import loops, operators, threads
from te.arith.form import form_of
from te.errors import DefinitionError
from te.frontend.classic.tir import nodes
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ONE, TRUE, ZERO, Address, Expr, IterVar, Load, Range, Var, address, load
from te.loops import written
from te.tir import Buffer
from te.tir.statement import Stmt, as_body

ForKind = enum.IntEnum("ForKind", "SERIAL PARALLEL VECTORIZED UNROLLED THREAD_BINDING", start=0)
_KINDS = [ir.LoopKind[kind.name] for kind in list(ForKind)[:-1]]
_THREAD_KEYS = "thread_extent", "virtual_thread"
_PRAGMA = "pragma_"


def body_of(value: Any) -> ir.Body:
    return () if value is None else as_body(value, "A body")


class Node(Stmt):
    """Views of the same statements are equal, so a script may find one in a list."""

    statements: ir.Body

    def __init__(self, *statements: Any) -> None:
        self.statements = written.as_body(statements)
        super().__init__(self.statements)

    @property
    def first(self) -> Any:
        return unwrapped(self.statements)[0]

    def _key(self) -> Hashable:
        def key(x: ir.Stmt) -> Hashable:  # a loop is made anew when its pragmas are taken off
            if not isinstance(x, ir.For):
                return x
            return x.var.serial, x.begin.serial, x.end.serial, x.kind, x.body, len(x.pragmas)

        return tuple(map(key, unwrapped(self.statements)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    same_as = __eq__

    def mapped(self, inner: Callable[[ir.Body], ir.Body], each: Callable[[Expr], Expr]) -> ir.Body:
        """Its statements, with these functions applied to its children."""
        first = self.first
        if isinstance(first, ir.Prefetch):
            return self.statements
        return (ir.map_bodies(ir.map_expressions(first, each), lambda x: x and inner(x)),)


def unwrapped(body: ir.Body) -> ir.Body:
    while len(body) == 1 and isinstance(body[0], ir.Produce):
        body = body[0].body
    return body


def view(body: ir.Body) -> Node:
    kind: type[Node] = SeqStmt
    match unwrapped(body):
        case () | (ir.Evaluate(),):
            kind = Evaluate
        case (ir.Let() | ir.Allocate() as first, *_):
            kind = LetStmt if isinstance(first, ir.Let) else Allocate
        case (ir.For() as loop,):
            kind = AttrStmt if loop.pragmas or loop.kind in ir.BOUND else For
        case (only,):
            kind = _PLAIN.get(type(only), Node)
    node = object.__new__(kind)
    node.statements = body
    Stmt.__init__(node, body)
    return node


def _field(name: str) -> Any:
    return property(lambda node: getattr(node.first, name))


def _block(name: str) -> Any:
    return property(lambda node: view(getattr(node.first, name)))


def _extent(loop: ir.For) -> Expr:
    return (form_of(loop.end) - form_of(loop.begin)).expr()


def _thread_kind(axis: Any) -> ir.LoopKind:
    if (kind := threads.kind_of(axis)) is None:
        raise DefinitionError(f"Expected an axis from te.thread_axis, got {axis!r}.")
    return kind


class For(Node):
    Serial, Parallel, Vectorized, Unrolled = list(ForKind)[:-1]  # the names before 0.8
    loop_var, min, body = _field("var"), _field("begin"), _block("body")
    extent = property(lambda node: _extent(node.first))
    # The threads of a tile of fragments take turns in no fixed order, as in a parallel loop.
    kind = for_type = property(lambda x: ForKind.__members__.get(x.first.kind.name, For.Parallel))
    thread_binding = None
    annotations = property(lambda node: {})

    def __init__(
        self,
        loop_var: Any,
        min: Any,
        extent: Any,
        kind: int,
        body: Any,
        thread_binding: Any = None,
        annotations: Any = None,
        span: None = None,
    ) -> None:
        if isinstance(body, int) and isinstance(thread_binding, Stmt):
            body = thread_binding  # before 0.8, a device API came before the body
        if kind not in list(ForKind):
            raise DefinitionError(f"The kind of a For must be a tir.ForKind, got {kind!r}.")
        own = _thread_kind(thread_binding) if kind == len(_KINDS) else _KINDS[kind]
        begin, count = (operators.as_index(x, "A bound of a For") for x in (min, extent))
        super().__init__(ir.For(loop_var, begin, make.add(begin, count), own, body_of(body)))


class _ThreadAxis(IterVar):
    """Names the thread axis of a loop, whose variable is another."""

    __slots__ = ("var",)

    def __init__(self, loop: ir.For) -> None:
        tag = loop.kind.value
        super().__init__(tag, Range(ZERO, loop.end), IterVar.ThreadIndex, tag)
        self.var = loop.var  # type: ignore[misc, assignment]


class AttrStmt(Node):
    def __init__(self, node: Any, attr_key: str, value: Any, body: Any, span: None = None) -> None:
        inner = body_of(body)
        if attr_key in _THREAD_KEYS:
            kind = _thread_kind(node)
            inner = (ir.For(node.var, ZERO, value, kind, inner),)
        elif attr_key.startswith(_PRAGMA):
            inner = _with_pragma(inner, attr_key.removeprefix(_PRAGMA), value)
        super().__init__(inner)

    @property
    def node(self) -> Any:
        return self.first.var if self.first.pragmas else _ThreadAxis(self.first)

    @property
    def attr_key(self) -> str:
        if self.first.pragmas:
            return f"{_PRAGMA}{self.first.pragmas[0][0]}"
        return _THREAD_KEYS[self.first.kind is ir.LoopKind.VIRTUAL]

    @property
    def value(self) -> Any:
        return nodes.convert(self.first.pragmas[0][1]) if self.first.pragmas else self.first.end

    @property
    def body(self) -> Node:
        loop = self.first
        return view((replace(loop, pragmas=loop.pragmas[1:]),) if loop.pragmas else loop.body)

    def mapped(self, inner: Callable[[ir.Body], ir.Body], each: Callable[[Expr], Expr]) -> ir.Body:
        if not self.first.pragmas:
            return super().mapped(inner, each)
        return _with_pragma(inner(self.body.statements), *self.first.pragmas[0])


def _with_pragma(body: ir.Body, key: str, value: Any) -> ir.Body:
    if len(body) != 1 or not isinstance(loop := body[0], ir.For):
        loop = ir.For(Var(key), ZERO, ONE, ir.LoopKind.SERIAL, body)
    return (replace(loop, pragmas=((key, value), *loop.pragmas)),)


class IfThenElse(Node):
    condition, then_case = _field("condition"), _block("body")
    else_case = property(lambda x: view(x.first.otherwise) if x.first.otherwise else None)

    def __init__(
        self, condition: Any, then_case: Any, else_case: Any = None, span: None = None
    ) -> None:
        super().__init__(ir.If(condition, body_of(then_case), body_of(else_case)))


class While(Node):
    condition, body = _field("condition"), _block("body")

    def __init__(self, condition: Any, body: Any, span: None = None) -> None:
        super().__init__(ir.While(condition, body_of(body)))


def _element(buffer: Any, indices: Any) -> Load:
    if isinstance(buffer, Buffer):
        return buffer.element(indices)
    indices = list(indices) if isinstance(indices, Iterable) else [indices]
    if isinstance(buffer, ir.Buffer) and len(indices) == 1:  # a position, as in a flat buffer
        return load(buffer, [operators.as_index(indices[0], f"An index of {buffer.name}")])
    return loops.load(buffer, indices)


class BufferStore(Node):
    value = _field("value")
    buffer = property(lambda node: node.first.target.buffer)
    indices = property(lambda node: list(node.first.target.args))

    def __init__(
        self, buffer: Any, value: Any, indices: Any, predicate: None = None, span: None = None
    ) -> None:
        super().__init__(ir.Store(_element(buffer, indices), value))

    def mapped(self, inner: Callable[[ir.Body], ir.Body], each: Callable[[Expr], Expr]) -> ir.Body:
        value, indices = each(self.value), list(map(each, self.indices))
        return (ir.Store(load(self.buffer, indices), value),)


class _Loads(type):
    def __call__(cls, buffer: Any, indices: Any, predicate: None = None, span: None = None) -> Load:
        return _element(buffer, indices)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Load)


class BufferLoad(metaclass=_Loads):
    pass


class _Definition(Node):
    body = property(lambda node: view(unwrapped(node.statements)[1:]))

    def mapped(self, inner: Callable[[ir.Body], ir.Body], each: Callable[[Expr], Expr]) -> ir.Body:
        return ir.map_expressions(self.first, each), *inner(self.body.statements)


class LetStmt(_Definition):
    var, value = _field("var"), _field("value")

    def __init__(self, var: Any, value: Any, body: Any, span: None = None) -> None:
        super().__init__(ir.Let(var, value), body_of(body))


class Allocate(_Definition):
    buffer_var = _field("buffer")
    dtype = property(lambda node: node.buffer_var.dtype)
    extents = property(lambda node: list(node.buffer_var.shape))
    condition = property(lambda node: TRUE)
    annotations = property(lambda node: {})

    def __init__(
        self,
        buffer_var: Any,
        dtype: Any,
        extents: Any,
        condition: Any,
        body: Any,
        annotations: Any = None,
        span: None = None,
    ) -> None:
        """`buffer_var` is that of another `Allocate`, or the `data` of a buffer."""
        buffer = buffer_var.buffer if isinstance(buffer_var, Address) else buffer_var
        super().__init__(ir.Allocate(buffer), body_of(body))
        asked = loops.buffer(extents, str(dtype))
        if asked.dtype != buffer.dtype or (form_of(asked.size) - form_of(buffer.size)).value != 0:
            raise DefinitionError(
                f"{buffer.name} has another dtype or size. Allocate the data of a new decl_buffer."
            )


class SeqStmt(Node):
    def __init__(self, seq: Any, span: None = None) -> None:
        super().__init__(*map(body_of, seq))

    @property
    def seq(self) -> list[Node]:
        body = unwrapped(self.statements)
        defines = (n for n, x in enumerate(body) if isinstance(x, ir.Let | ir.Allocate))
        last = next(defines, len(body) - 1)
        return [*(view((x,)) for x in body[:last]), view(body[last:])]

    def __getitem__(self, position: int) -> Node:
        return self.seq[position]

    def __len__(self) -> int:
        return len(self.seq)

    def mapped(self, inner: Callable[[ir.Body], ir.Body], each: Callable[[Expr], Expr]) -> ir.Body:
        return tuple(stmt for node in self.seq for stmt in inner(node.statements))


class Evaluate(Node):
    value = property(lambda node: node.first.value if unwrapped(node.statements) else ZERO)

    def __init__(self, value: Any, span: None = None) -> None:
        super().__init__(as_body(value, "What is evaluated"))

    def mapped(self, inner: Callable[[ir.Body], ir.Body], each: Callable[[Expr], Expr]) -> ir.Body:
        return self.statements and Evaluate(each(self.value)).statements


_PLAIN: dict[type, type[Node]] = {ir.If: IfThenElse, ir.While: While, ir.Store: BufferStore}
_PUBLIC = For, AttrStmt, IfThenElse, While, BufferStore, BufferLoad, LetStmt, Allocate, SeqStmt
CLASSES: dict[str, Any] = {x.__name__: x for x in (*_PUBLIC, Evaluate, ForKind)}


def access_ptr(buffer: ir.Buffer, access_mask: Any, *_: Any, offset: Any = 0, **__: Any) -> Expr:
    position = operators.as_index(offset, f"The offset into {buffer.name}")
    return address(buffer, [position])


# What te's own classes gain while the layer is installed.
MEMBERS: dict[tuple[type, str], Any] = {
    (Load, "indices"): property(lambda element: list(element.args)),
    (ir.Buffer, "data"): property(lambda buffer: address(buffer, [ZERO])),
    (ir.Buffer, "access_ptr"): access_ptr,
}
