"""The classic node classes, which scripts call to make expressions and give to `isinstance`."""

from collections.abc import Callable
from typing import Any

import te
from te import dtypes, operators
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.frontend.classic.tir import intrinsics, vectors
from te.ir import expr as ir
from te.ir.operand import Operand
from te.reduction import Reduce
from te.tir.statement import Stmt


class _NodeClass(type):
    make: Callable[..., Any]
    test: Callable[[Any], bool]

    def __call__(cls, *operands: Any, span: None = None, **named: Any) -> Any:
        return cls.make(*operands, **named)

    def __instancecheck__(cls, value: object) -> bool:
        return cls.test(value)


def _is(op: str) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, ir.Expr) and ("add" if x.op == "accumulate" else x.op) == op


def _binary(op: str) -> tuple[Callable[..., Any], Callable[[Any], bool]]:
    return lambda a, b: operators.apply(op, a, b), _is(op)


def _is_constant(floating: bool) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, ir.Const) and dtypes.is_float(x.type) == floating


def _is_call(x: Any) -> bool:
    named = isinstance(x, ir.Expr) and intrinsics.name_of(x) is not None
    return named or isinstance(x, ir.Call | intrinsics.CallView)


def _call(dtype: Any, op: Any, args: Any) -> Any:
    return intrinsics.call_intrin(dtype, op, *args)


def _range(begin: Any, end: Any = None) -> ir.Range:
    bounds = (0, begin) if end is None else (begin, end)
    return te.reduce_axis(bounds).bounds


_OPERATORS = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Mod": "truncmod", "Min": "min",
    "Max": "max", "FloorDiv": "floordiv", "FloorMod": "floormod", "EQ": "eq", "NE": "ne",
    "LT": "lt", "LE": "le",
}  # fmt: skip
_KINDS: dict[str, tuple[Callable[..., Any], Callable[[Any], bool]]] = {
    **{name: _binary(op) for name, op in _OPERATORS.items()},
    "IntImm": (te.tir.IntImm, _is_constant(False)),
    "FloatImm": (te.tir.FloatImm, _is_constant(True)),
    "Var": (te.var, lambda x: isinstance(x, ir.Var)),
    "SizeVar": (te.size_var, lambda x: isinstance(x, ir.Var) and x.nonnegative),
    "Cast": (te.tir.Cast, _is("cast")),
    "Select": (te.tir.Select, _is("select")),
    "And": (te.tir.And, _is("and")),
    "Or": (te.tir.Or, _is("or")),
    "Not": (te.tir.Not, _is("not")),
    "Range": (_range, lambda x: isinstance(x, ir.Range)),
    "Call": (_call, _is_call),
    "ProducerLoad": (lambda producer, indices: producer(*indices), _is("read")),
}
CLASSES: dict[str, Any] = {
    name: _NodeClass(name, (), {"make": staticmethod(make), "test": staticmethod(test)})
    for name, (make, test) in _KINDS.items()
}
CLASSES |= {
    "GT": lambda a, b: operators.apply("lt", b, a),
    "GE": lambda a, b: operators.apply("le", b, a),
    "PrimExpr": ir.Expr,
    "ExprOp": Operand,
    "IterVar": ir.IterVar,
    "Reduce": Reduce,
    "StringImm": str,
    "Broadcast": vectors.Broadcast,
    "Stmt": Stmt,
}


class DataType(str):
    """The name of a type, which also tells its width."""

    @property
    def bits(self) -> int:
        return dtypes.BITS[dtypes.normalize(vectors.split_dtype(str(self))[0])]

    @property
    def lanes(self) -> int:
        return vectors.split_dtype(self)[1]


def convert(value: Any, span: None = None) -> Any:
    """A number as a constant, also in lists and dicts. Anything else is as it was."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return operators.as_expr(value) if operators.is_scalar(value) else value


def structural_equal(lhs: Any, rhs: Any) -> bool:
    """Whether two expressions, or lists of them, are the same."""
    a, b = convert(lhs), convert(rhs)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(structural_equal, a, b))
    return a is b if isinstance(a, ir.Expr) else bool(a == b)


def simplified(expr: Any) -> Any:
    return simplify(expr, Facts()) if isinstance(expr, ir.Expr) else expr


class Analyzer:
    def simplify(self, expr: Any, steps: int = 2) -> Any:
        return simplified(convert(expr))

    canonical_simplify = rewrite_simplify = simplify

    def can_prove(self, expr: Any) -> bool:
        return self.simplify(expr) is ir.TRUE

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        return self.can_prove(convert(lhs).equal(rhs))
