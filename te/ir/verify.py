"""Checks that a body of the loop IR is well formed.

That is done after each pass of a user's, and in the tests after each of te's own.
"""

from collections.abc import Iterable

from te import dtypes
from te.errors import InternalError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, Address, Expr, Var, integer

is_enabled = False  # it would add a fifth to the time of a build
# Their operands differ in type.
_MIXED = frozenset(
    "load address read call guarded_call fail cast reinterpret select reduce".split()  # noqa: SIM905
)


def verify(
    after: str, function: ir.Function, body: ir.Body, given: Iterable[Var | ir.Buffer] = ()
) -> ir.Body:
    """Returns `body`, which may use the parameters and sizes of `function`, and what is `given`."""
    if is_enabled and (fault := _Verifier().fault_in(body, {*given, *_scope_of(function)})):
        raise InternalError(f"After {after}, {function.name} is malformed: {fault}.")
    return body


def fault_of_pass(function: ir.Function, body: ir.Body) -> str | None:
    """What keeps `body` from replacing that of a function which no back end has touched yet."""
    if fault := _LoweredVerifier(function).fault_in(body, _scope_of(function)):
        return fault
    old = {(x.var.serial, x.kind) for x in ir.statements(function.body) if isinstance(x, ir.For)}
    for loop in (x for x in ir.statements(body) if isinstance(x, ir.For)):
        if (loop.var.serial, loop.kind) not in old and (target := _contested(loop)) is not None:
            return f"each iteration of the {loop.kind.value} loop {loop.var.name} writes {target}"
    written = _may_write(function.body) - _may_write(body)
    lost = [x.name for x in function.parameters if x.role == "output" and x.target in written]
    return f"nothing writes the output {lost[0]}" if lost else None


def _contested(loop: ir.For) -> Access | None:
    """An element to which iterations that run at once all store values of their own."""
    on_cpu = loop.kind in (ir.LoopKind.PARALLEL, ir.LoopKind.VECTORIZED)
    if not (on_cpu or loop.kind in ir.BOUND) or integer(make.sub(loop.end, loop.begin)) in (0, 1):
        return None
    varying, own = {loop.var}, set[ir.Buffer]()

    def varies(*exprs: Expr) -> bool:
        nodes = walk.memory_nodes(exprs)
        is_own = any(isinstance(x, Access) and x.buffer in own for x in nodes)
        return is_own or any(x.variables & varying for x in exprs)

    pending = list(loop.body[::-1])
    while pending:
        stmt = pending.pop()
        if isinstance(stmt, ir.Store):
            target = stmt.target
            is_shared = target.buffer not in own and (on_cpu or target.buffer.scope == "global")
            is_update = any(x is target for x in walk.memory_nodes([stmt.value]))
            if is_shared and not varies(*target.args) and (is_update or varies(stmt.value)):
                return target
        elif isinstance(stmt, ir.Allocate):
            own.add(stmt.buffer)
        elif not varies(*ir.expressions(stmt)):  # or it may single out one iteration
            pending += ir.children(stmt)[::-1]
        elif isinstance(stmt, ir.Let):
            varying.add(stmt.var)
    return None


def _scope_of(function: ir.Function) -> set[Var | ir.Buffer]:
    scope: set[Var | ir.Buffer] = {let.var for let in function.sizes}
    for parameter in function.parameters:
        scope |= {parameter.target, *parameter.extents}
        if isinstance(parameter.target, ir.Buffer):
            scope.update(parameter.target.view_variables)
    return scope


def _may_write(body: ir.Body) -> set[ir.Buffer]:
    stored = {x.target.buffer for x in ir.statements(body) if isinstance(x, ir.Store)}
    nodes = walk.memory_nodes(ir.all_expressions(body))
    return stored | {x.buffer for x in nodes if isinstance(x, Address)}


class _Verifier:
    def __init__(self) -> None:
        self._typed: set[int] = set()  # the expressions whose types have been checked

    def fault_in(self, body: ir.Body, outer: set[Var | ir.Buffer]) -> str | None:
        scope = set(outer)
        for stmt in body:
            if fault := self.fault_of(stmt, scope):
                return fault
            if isinstance(stmt, ir.Let | ir.Allocate):
                scope.add(stmt.var if isinstance(stmt, ir.Let) else stmt.buffer)
            inner = scope | {stmt.var} if isinstance(stmt, ir.For) else scope
            parts = (stmt.body, stmt.otherwise) if isinstance(stmt, ir.If) else (ir.children(stmt),)
            for part in filter(None, parts):
                if fault := self.fault_in(part, inner):
                    return fault
        return None

    def fault_of(self, stmt: ir.Stmt, scope: set[Var | ir.Buffer]) -> str | None:
        exprs = ir.expressions(stmt)
        return _undefined(exprs, scope) or self._mistyped(exprs) or _misused(stmt)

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


class _LoweredVerifier(_Verifier):
    """Adds the rules that hold after lowering, and that the back ends' own passes may break."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self._given = _scope_of(function)
        self._read_only = {x.target: x.role for x in function.parameters if x.role != "output"}
        self._counters: set[Var] = set()

    def fault_of(self, stmt: ir.Stmt, scope: set[Var | ir.Buffer]) -> str | None:
        for expr in walk.memory_nodes(ir.expressions(stmt)):
            if expr.op in ("read", "reduce"):
                return f"{expr} belongs in a te.compute, where loops only load from buffers"
            if isinstance(expr, Access) and len(expr.args) not in (1, len(expr.buffer.shape)):
                return (
                    f"{expr} has the wrong number of indices for its {len(expr.buffer.shape)} axes"
                )
        return super().fault_of(stmt, scope) or self._misplaced(stmt, scope)

    def _misplaced(self, stmt: ir.Stmt, scope: set[Var | ir.Buffer]) -> str | None:
        match stmt:
            case ir.Store() if role := self._read_only.get(stmt.target.buffer):
                return f"a store writes to the {role} {stmt.target.buffer.name}"
            case ir.Allocate() if stmt.buffer in self._given:
                return f"the argument {stmt.buffer.name} is allocated"
            case ir.Allocate():
                if any(x.reads_memory or x.variables - self._given for x in stmt.buffer.shape):
                    return f"the shape of {stmt.buffer.name} is not known at the call"
            case ir.Let() if stmt.var in self._given or stmt.var in scope & self._counters:
                return f"a Let assigns {stmt.var.name}, which is a size, a scalar or a loop's"
            case ir.For() if stmt.var in scope:
                return f"the loop {stmt.var.name} takes a variable that is in use around it"
            case ir.For() if stmt.var.type != dtypes.INDEX:
                return f"the variable of the loop {stmt.var.name} is {stmt.var.dtype}"
            case ir.For() if stmt.kind in ir.BOUND and stmt.begin is not ZERO:
                return f"the loop {stmt.var.name} over {stmt.kind.value} does not start at 0"
            case ir.For():
                self._counters.add(stmt.var)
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
        case ir.For() if not all(type(x) is tuple and len(x) == 2 for x in stmt.pragmas):
            return f"a For has the pragmas {stmt.pragmas!r}, expected pairs of a name and a value"
        case ir.For():
            found, wanted = [stmt.begin.type, stmt.end.type], [dtypes.INDEX] * 2
        case ir.If() | ir.While():
            found, wanted = [stmt.condition.type], ["bool"]
        case _:
            return None
    return None if found == wanted else f"a {type(stmt).__name__} has {found}, expected {wanted}"
