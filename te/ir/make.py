"""Builds nodes from operands whose types already agree, folding what is constant.

Only rules that hold for every value are applied, so there is no algebra on floats.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

from te import dtypes
from te.dtypes import INDEX
from te.ir import semantics
from te.ir.expr import FALSE, ONE, TRUE, ZERO, Const, Expr, const, integer, node

COMPARISONS = ("lt", "le", "eq", "ne")


def apply(op: str, *args: Expr, dtype: str | None = None) -> Expr:
    """Any operator but `cast`. `dtype` is what users see of an index result."""
    if op == "select":
        if isinstance(args[0], Const):
            return args[1] if args[0].value else args[2]
        if args[1] is args[2] and not args[0].reads_memory:
            return args[1]
    type_ = "bool" if op in COMPARISONS else args[-1].type
    if op == "reinterpret":
        type_ = semantics.REINTERPRETED[type_]
    constants = [arg.payload for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args) and op not in semantics.INEXACT_MATH:
        return const(semantics.evaluate(op, type_, constants), type_, dtype)
    if constants and op in ("and", "or"):
        a, b = args if isinstance(args[0], Const) else args[::-1]
        return b if a.payload == (op == "and") else a
    if op == "not" and args[0].op == "not":
        return args[0].args[0]
    if op == "add" and type_ in ("float32", "float64") and args[1] is const(-0.0, type_):
        return args[0]
    if constants and type_ == INDEX and len(args) == 2:
        kept = _without_identity(op, *args)
        if kept is not None and dtype in (None, kept.dtype):
            return kept
    return node(Expr, op, type_, args, None, dtype)


def _without_identity(op: str, a: Expr, b: Expr) -> Expr | None:
    if (op, integer(b)) in (("add", 0), ("sub", 0), ("mul", 1), ("floordiv", 1)):
        return a
    return b if (op, integer(a)) in (("add", 0), ("mul", 1)) else None


def cast(value: Expr, type_: str) -> Expr:
    if value.type == type_:
        return value
    if isinstance(value, Const):
        return const(semantics.convert(value.value, type_), type_)
    if type_ == "bool":
        return apply("ne", value, const(0, value.type))
    if type_ == INDEX and dtypes.is_float(value.type):
        value = cast(value, "int64")
    return node(Expr, "cast", type_, (value,))


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """`expr` on other operands, folded."""
    for old, new in zip(expr.args, args, strict=True):
        if old is not new:
            break
    else:
        return expr
    if type(expr) is not Expr:
        return expr.with_args(args)
    return cast(args[0], expr.type) if expr.op == "cast" else apply(expr.op, *args)


def index(value: Expr | int) -> Expr:
    return const(value) if isinstance(value, int) else value


def add(a: Expr | int, b: Expr | int) -> Expr:
    return apply("add", index(a), index(b))


def sub(a: Expr | int, b: Expr | int) -> Expr:
    return apply("sub", index(a), index(b))


def mul(a: Expr | int, b: Expr | int) -> Expr:
    return apply("mul", index(a), index(b))


def floordiv(a: Expr | int, b: Expr | int) -> Expr:
    return apply("floordiv", index(a), index(b))


def floormod(a: Expr | int, b: Expr | int) -> Expr:
    return apply("floormod", index(a), index(b))


def ceildiv(a: Expr | int, b: Expr | int) -> Expr:
    """For a positive `b`."""
    return floordiv(add(a, sub(b, 1)), b)


def minimum(a: Expr | int, b: Expr | int) -> Expr:
    return apply("min", index(a), index(b))


def maximum(a: Expr | int, b: Expr | int) -> Expr:
    return apply("max", index(a), index(b))


def lt(a: Expr | int, b: Expr | int) -> Expr:
    return apply("lt", index(a), index(b))


def le(a: Expr | int, b: Expr | int) -> Expr:
    return apply("le", index(a), index(b))


def eq(a: Expr | int, b: Expr | int) -> Expr:
    return apply("eq", index(a), index(b))


def select(condition: Expr, a: Expr | int, b: Expr | int) -> Expr:
    return apply("select", condition, index(a), index(b))


def negate(condition: Expr) -> Expr:
    return apply("not", condition)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: apply("and", a, b), conditions, TRUE.as_expr())


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: apply("or", a, b), conditions, FALSE.as_expr())


def within(value: Expr, begin: Expr | int, end: Expr | int) -> Expr:
    return all_of([le(begin, value), lt(value, end)])


def total(terms: Iterable[Expr]) -> Expr:
    return reduce(add, terms, index(ZERO))


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(mul, factors, index(ONE))


def same(some: Sequence[Expr], others: Sequence[Expr]) -> bool:
    """Whether two lists hold the same nodes. `==` would build comparisons."""
    return len(some) == len(others) and all(a is b for a, b in zip(some, others, strict=True))


def is_rare(test: Expr) -> bool:
    """Whether `test` is `isnan(x)` or `not isfinite(x)`, which are taken to hold seldom."""
    if test.op != "not" or test.args[0].op not in ("lt", "le"):
        return False
    limit = test.args[0].args[1]
    return isinstance(limit, Const) and limit.value == float("inf")


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions that `condition` joins with `and`, in order."""
    found, pending = [], [condition]
    while pending:
        item = pending.pop()
        if item.op == "and":
            pending += item.args[::-1]
        elif item is not TRUE:
            found.append(item)
    return found
