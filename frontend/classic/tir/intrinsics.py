"""Intrinsics that are called by name, and the rules that scripts register to lower them."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import te
from te import dtypes, operators
from te.errors import DefinitionError
from te.frontend.classic.missing import NotProvidedError
from te.ir import expr as nodes
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Expr
from te.ir.semantics import MATH
from te.tir.statement import Stmt, as_body


class Op(NamedTuple):
    name: str

    @staticmethod
    def get(name: str) -> "Op":
        return Op(name)

    def same_as(self, other: Any) -> bool:
        return bool(self.name == getattr(other, "name", None))


class _NamedOp(str):
    """The `op` of a node that is a call in TVM. It is te's string, and has the classic name too."""

    name: str
    same_as = Op.same_as


@dataclass(frozen=True, eq=False)
class CallView:
    """A call as a rule sees it."""

    dtype: str
    op: Op
    args: Sequence[Expr]

    @property
    def name(self) -> str:
        return self.op.name.removeprefix("tir.")


class CallEffectKind(enum.IntEnum):
    ExprAnnotation, Pure, ReadState, UpdateState = range(4)
    Opaque = UpdateState


Rule = Callable[[CallView], Any]
_rules: dict[tuple[str, str], tuple[int, Rule]] = {}  # by intrinsic and kind of target
_with_effects: set[str] = set()
_TE_NAMES = {"fabs": "abs", "pow": "power"}
_CLASSIC_NAMES = {ours: classic for classic, ours in _TE_NAMES.items()}
_OTHER_CALLS = {
    **{f"bit_{name}": f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    **{name: name for name in ("shift_left", "shift_right", "popcount", "clz", "reinterpret")},
    "select": "if_then_else",
    "address": "address_of",
}


def register_intrin_lowering(
    op_name: str, target: str, *, f: Rule | None = None, level: int = 10
) -> Any:
    """At each build for `target`, replaces the calls of `op_name` by what `f` makes of them."""

    def register(rule: Rule) -> Rule:
        if level >= _rules.get((op_name, target), (level,))[0]:
            _rules[op_name, target] = level, rule
        return rule

    return register if f is None else register(f)


def register_intrin_rule(
    target: str, intrin: str, f: Rule | None = None, override: bool = False
) -> Any:
    """The spelling before 0.8."""
    return register_intrin_lowering(f"tir.{intrin}", target, f=f)


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Of all the attributes, only whether a call has effects matters to te."""

    def register(given: Any) -> Any:
        if attr_key == "TCallEffectKind" and given > CallEffectKind.Pure:
            _with_effects.add(op_name)
        return given

    return register if value is None else register(value)


def address_of(element: Any) -> Expr:
    if not isinstance(element, nodes.Load):
        raise DefinitionError(f"address_of needs an element of a buffer, got {element!r}.")
    return nodes.address(element.buffer, element.args)


def clz(x: Any) -> Any:
    """The count is an int32, whatever the width of `x`."""
    return te.tir.clz(x).astype("int32")


def tvm_storage_sync(scope: str) -> Expr:
    if scope not in ("warp", *ir.SHARED):
        raise NotProvidedError(f"te does not provide a barrier for the scope {scope!r}.")
    return te.tir.call_extern("void", "__syncwarp" if scope == "warp" else "__syncthreads")


def call_packed(func_name: str, *args: Any) -> Stmt:
    """A buffer's `data` stands for the buffer, and reaches the function as an array."""
    values: list[Expr] = []
    for arg in args:
        if isinstance(arg, nodes.Address) and make.same(arg.args, [nodes.ZERO]):
            values.append(arg)
        else:
            values += ir.all_expressions(as_body(te.tir.call_packed(func_name, arg), func_name))
    return Stmt((ir.CallPython(str(func_name), tuple(values)),))


def call_intrin(dtype: Any, func_name: str | Op, *args: Any, span: None = None) -> Any:
    """Calls one of te's own functions by its classic name, or else one that a rule will lower."""
    name = (func_name.name if isinstance(func_name, Op) else func_name).removeprefix("tir.")
    special: dict[str, Callable[..., Any]] = {
        "address_of": address_of,
        "tvm_storage_sync": tvm_storage_sync,
        "reinterpret": lambda value: te.tir.reinterpret(dtype, value),
        "likely": operators.as_expr,
        "atomic_add": lambda *operands: te.tir.call_extern(dtype, "atomicAdd", *operands),
        "call_extern": lambda *operands: te.tir.call_extern(dtype, *operands),
        "call_pure_extern": lambda *operands: te.tir.call_pure_extern(dtype, *operands),
    }
    if name in special:
        return special[name](*args)
    if (ours := _TE_NAMES.get(name, name)) in te.tir.__all__:
        result = getattr(te.tir, ours)(*args)
        return result if name.startswith("tvm_") else result.astype(dtype)
    call = te.tir.call_extern if f"tir.{name}" in _with_effects else te.tir.call_pure_extern
    return call(dtype, f"tir.{name}", *args)


def _llvm_call(call: Callable[..., Expr]) -> Callable[..., Expr]:
    def function(dtype: Any, name: str, count: Any, *args: Any) -> Expr:
        """`count` says how many of the operands' types overload the name, which LLVM infers."""
        return call(dtype, name, *args)

    return function


call_llvm_intrin = _llvm_call(te.tir.call_extern)
call_llvm_pure_intrin = _llvm_call(te.tir.call_pure_extern)


def name_of(expr: Expr) -> str | None:
    """The classic name of the intrinsic that `expr` calls, if it does."""
    if isinstance(expr, nodes.Call):
        return expr.callee.name if expr.callee.name.startswith("tir.") else None
    is_math = expr.op in MATH and dtypes.is_float(expr.type)
    return f"tir.{_CLASSIC_NAMES.get(expr.op, expr.op)}" if is_math else None


def named_op(expr: Expr) -> str:
    """The `op` of a new node."""
    name = name_of(expr)
    if name is None and isinstance(expr, nodes.Call):
        name = "tir.call_pure_extern" if expr.callee.pure else "tir.call_extern"
    elif expr.op in _OTHER_CALLS:
        name = f"tir.{_OTHER_CALLS[expr.op]}"
    elif make.is_rare(expr) and expr.args[0].op == "le":
        name = "tir.isnan"
    if name is None:
        return str(expr.op)
    op = _NamedOp(expr.op)
    op.name = name
    return op


def apply_rules(function: ir.Function, kind: str) -> ir.Function:
    def lower(expr: Expr) -> Expr:
        if (name := name_of(expr)) is None:
            return expr
        view = CallView(expr.dtype, Op(name), expr.args)
        found = _rules.get((name, kind)) or _rules.get((name, "default"))
        result = found[1](view) if found else view
        if result is not view and result is not None:
            return operators.cast(result, expr.dtype)
        if isinstance(expr, nodes.Call):
            raise NotProvidedError(
                f"te has no intrinsic {name}, and no rule lowers it for {expr.dtype} on {kind}. "
                "Give one to tvm.ir.register_intrin_lowering."
            )
        return expr

    calls = walk.postorder(ir.all_expressions(function.body))
    ruled = {name for name, _ in _rules}
    if not any(isinstance(expr, nodes.Call) or name_of(expr) in ruled for expr in calls):
        return function
    memo: dict[int, Expr] = {}
    body = ir.transform_expressions(function.body, lambda x: walk.rewrite(x, lower, memo=memo))
    return replace(function, body=body)
