"""Checks that a body of the loop IR is well formed. The tests do that after each pass."""

from collections.abc import Iterable

from te import dtypes
from te.errors import InternalError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Expr, Var

is_enabled = False  # it would add a fifth to the time of a build
# Their operands differ in type.
_MIXED = frozenset(
    "load address read call guarded_call fail cast reinterpret select reduce".split()  # noqa: SIM905
)


def verify(
    after: str, function: ir.Function, body: ir.Body, given: Iterable[Var | ir.Buffer] = ()
) -> ir.Body:
    """Returns `body`, which may use the parameters and sizes of `function`, and what is `given`."""
    if is_enabled:
        scope: set[Var | ir.Buffer] = {*given, *(let.var for let in function.sizes)}
        for parameter in function.parameters:
            scope |= {parameter.target, *parameter.extents}
            if isinstance(parameter.target, ir.Buffer):
                scope.update(parameter.target.view_variables)
        if fault := _Verifier().fault_in(body, scope):
            raise InternalError(f"After {after}, {function.name} is malformed: {fault}.")
    return body


class _Verifier:
    def __init__(self) -> None:
        self._typed: set[int] = set()  # the expressions whose types have been checked

    def fault_in(self, body: ir.Body, outer: set[Var | ir.Buffer]) -> str | None:
        scope = set(outer)
        for stmt in body:
            exprs = ir.expressions(stmt)
            if fault := _undefined(exprs, scope) or self._mistyped(exprs) or _misused(stmt):
                return fault
            if isinstance(stmt, ir.Let | ir.Allocate):
                scope.add(stmt.var if isinstance(stmt, ir.Let) else stmt.buffer)
            inner = scope | {stmt.var} if isinstance(stmt, ir.For) else scope
            parts = (stmt.body, stmt.otherwise) if isinstance(stmt, ir.If) else (ir.children(stmt),)
            for part in filter(None, parts):
                if fault := self.fault_in(part, inner):
                    return fault
        return None

    def _mistyped(self, roots: Iterable[Expr]) -> str | None:
        for expr in walk.postorder(roots, lambda x: () if x.serial in self._typed else x.args):
            if expr.serial in self._typed:
                continue
            self._typed.add(expr.serial)
            types = [arg.type for arg in expr.args]
            if isinstance(expr, Access):
                is_right = len(types) in (1, 2, len(expr.buffer.shape))  # 2 has a predicate
                is_right = is_right and set(types) <= {dtypes.INDEX, "bool"}
            elif expr.op == "select":
                is_right = types == ["bool", expr.type, expr.type]
            elif expr.op in make.COMPARISONS:
                is_right = types[0] == types[1] and expr.type == "bool"
            else:
                is_right = expr.op in _MIXED or set(types) <= {expr.type}
            if not is_right:
                return f"{expr.op} of type {expr.type} has the operands {types}"
        return None


def _undefined(exprs: Iterable[Expr], scope: set[Var | ir.Buffer]) -> str | None:
    exprs = list(exprs)
    buffers = (x.buffer for x in walk.memory_nodes(exprs) if isinstance(x, Access))
    variables = (var for expr in exprs for var in expr.variables)
    found: list[Var | ir.Buffer] = [*variables, *buffers]
    for used in found:
        if used not in scope:
            return f"{used.name} is used where it is not defined"
    return None


def _misused(stmt: ir.Stmt) -> str | None:
    match stmt:
        case ir.Store():
            found, wanted = [stmt.value.type], [stmt.target.buffer.dtype]
        case ir.Let():
            found, wanted = [stmt.value.type], [stmt.var.type]
        case ir.For():
            found, wanted = [stmt.begin.type, stmt.end.type], [dtypes.INDEX] * 2
        case ir.If() | ir.While():
            found, wanted = [stmt.condition.type], ["bool"]
        case _:
            return None
    return None if found == wanted else f"a {type(stmt).__name__} has {found}, expected {wanted}"
