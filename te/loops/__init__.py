"""The public face of the loop IR, for passes of your own: its classes, and walks over them.

Each walk takes a function, a statement or a sequence of statements. It gives back a function for a
function, and otherwise a tuple of statements.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from te import dtypes, operators
from te.declare import as_shape
from te.errors import DefinitionError
from te.ir import expr as nodes
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Address, Call, Const, Expr, Load, Var
from te.ir.rebind import rebind
from te.ir.stmt import (
    Allocate,
    Buffer,
    Evaluate,
    For,
    Function,
    If,
    Let,
    LoopKind,
    Produce,
    Store,
    While,
)
from te.loops.passes import Passes
from te.loops.written import as_body, as_type

__all__ = [  # noqa: RUF022
    "Function", "Buffer", "LoopKind", "For", "While", "If", "Produce", "Let", "Allocate", "Store",
    "Evaluate", "Expr", "Var", "Const", "Load", "Address", "Call", "buffer", "load", "address",
    "statements", "expressions", "transform", "rewrite", "substitute", "redirect", "Passes",
]  # fmt: skip


def buffer(
    shape: Any, dtype: Any = "float32", name: str = "buffer", scope: str = "global"
) -> Buffer:
    """New memory, for an `Allocate`."""
    if not isinstance(scope, str):
        raise DefinitionError(f"The scope of {name} must be a name or a te.Memory, got {scope!r}.")
    return Buffer(str(name), dtypes.normalize(dtype), as_shape(shape, name), scope)


def load(buffer: Buffer, indices: Any) -> Load:
    """An element, to read or as the target of a `Store`."""
    return nodes.load(buffer, _indices(buffer, indices))


def address(buffer: Buffer, indices: Any) -> Address:
    """Where an element lies, for an external call."""
    return nodes.address(buffer, _indices(buffer, indices))


def _indices(buffer: Buffer, indices: Any) -> list[Expr]:
    if not isinstance(buffer, Buffer):
        raise DefinitionError(f"Expected a buffer of the lowered function, got {buffer!r}.")
    given = indices if isinstance(indices, tuple | list) else [indices]
    if len(given) != len(buffer.shape):
        raise DefinitionError(
            f"{buffer.name} has {len(buffer.shape)} dimensions, but got {len(given)} indices."
        )
    return [operators.as_index(index, f"An index of {buffer.name}") for index in given]


def statements(code: Any) -> Iterator[ir.Stmt]:
    """Every statement at any depth, in the order written."""
    return ir.statements(_body(code))


def expressions(code: Any) -> list[Expr]:
    """Each distinct expression that is evaluated, operands first. `code` may be an expression."""
    if isinstance(code, Expr):
        return walk.postorder([code.as_expr()])
    return walk.postorder(x for stmt in statements(code) for x in _evaluated(stmt))


def _evaluated(stmt: ir.Stmt) -> Sequence[Expr]:
    if isinstance(stmt, Store):
        return *stmt.target.args, stmt.value
    return stmt.target.args if isinstance(stmt, ir.Prefetch) else ir.expressions(stmt)


def transform(code: Any, change: Callable[[Any], Any]) -> Any:
    """Replaces each statement, inner ones first, by the one or several that `change` returns.

    None keeps it.
    """
    operators.check_callable(change, "The second argument of transform", ["statement"])

    def changed(stmt: ir.Stmt) -> ir.Body:
        return (stmt,) if (found := change(stmt)) is None or found is stmt else as_body(found)

    return _like(code, ir.transform(_body(code), changed))


def rewrite(code: Any, rule: Callable[[Any], Any]) -> Any:
    """Replaces each of the `expressions` by what `rule` returns. None keeps it."""
    operators.check_callable(rule, "The second argument of rewrite", ["expression"])
    memo: dict[int, Expr] = {}

    def checked(expr: Expr) -> Expr:
        found = rule(expr)
        return expr if found is None else as_type(found, expr.type, expr)

    def rewritten(expr: Expr) -> Expr:
        return walk.rewrite(expr, checked, memo=memo)

    def change(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, Store | ir.Prefetch):
            return (ir.map_expressions(stmt, rewritten),)
        target: Any = stmt.target.with_args(list(map(rewritten, stmt.target.args)))
        is_store = isinstance(stmt, Store)
        return (Store(target, rewritten(stmt.value)) if is_store else ir.Prefetch(target),)  # type: ignore[union-attr]

    if isinstance(code, Expr):
        return rewritten(code.as_expr())
    return _like(code, ir.transform(_body(code), change))


def substitute(code: Any, values: Mapping[Var, Any]) -> Any:
    """With numbers or expressions in place of variables. `code` may be an expression."""
    if not isinstance(values, Mapping) or not all(isinstance(var, Var) for var in values):
        raise DefinitionError(f"substitute takes a dict whose keys are variables, got {values!r}.")
    given = {var: as_type(value, var.type, var) for var, value in values.items()}
    if isinstance(code, Expr):
        return walk.substitute(code.as_expr(), given)
    return _like(code, ir.transform_expressions(_body(code), lambda x: walk.substitute(x, given)))


def redirect(code: Any, old: Buffer, new: Buffer, indices: Callable[..., Any] | None = None) -> Any:
    """Moves the allocation of `old` and each access of it to `new`, at `indices(*old_indices)`."""
    if not (isinstance(old, Buffer) and isinstance(new, Buffer) and old.dtype == new.dtype):
        raise DefinitionError("redirect takes two buffers of one dtype.")

    def moved(at: tuple[Expr, ...]) -> list[Expr]:
        if len(at) != len(old.shape):
            raise DefinitionError(f"An extern stage or an intrinsic needs {old.name} as it is.")
        return _indices(new, at if indices is None else indices(*at))

    return _like(code, rebind(_body(code), {}, {old: (new, moved)}))


def _body(code: Any) -> ir.Body:
    return as_body(code.body if isinstance(code, Function) else code)


def _like(code: Any, body: ir.Body) -> Any:
    return replace(code, body=body) if isinstance(code, Function) else body
