"""Python's operators on expressions. The typing rules behind them are in `te.operators`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from te.dtypes import INDEX
from te.errors import DefinitionError
from te.ir import arrays
from te.ir.dialect import overridable

if TYPE_CHECKING:
    from te.ir.expr import Expr


class _Tracing(threading.local):
    depth = 0


_tracing = _Tracing()


@contextmanager
def tracing() -> Iterator[None]:
    """Marks the run of a user's function that builds a body."""
    _tracing.depth += 1
    try:
        yield
    finally:
        _tracing.depth -= 1


def is_tracing() -> bool:
    return _tracing.depth > 0


class TypingRules(NamedTuple):
    is_scalar: Callable[[object], bool]
    apply: Callable[..., Expr]
    cast: Callable[[Any, Any], Expr]


rules: TypingRules = cast(TypingRules, None)  # set by `te.operators`, which builds on the IR

power: Callable[[Any, Any], Expr] = cast(Any, None)  # set by `te.functions`


class Indexable:
    """A tensor, as far as the typing rules know it."""

    name: Any
    ndim: Any

    def __call__(self, *indices: Any) -> Any:
        raise NotImplementedError


def is_whole(value: object) -> bool:
    """Whether `value` is a tensor that does not stand for its one element here."""
    return isinstance(value, Indexable) and not rules.is_scalar(value)


def is_element(value: object) -> bool:
    """Whether `value` varies with an axis, so that no whole tensor can be made with it."""
    from te.ir.expr import IterVar

    variables = value.as_expr().variables if isinstance(value, Operand) else ()
    return any(isinstance(var, IterVar) for var in variables)


def _apply(op: str, *operands: Any) -> Any:
    if not all(map(rules.is_scalar, operands)):
        if not any(isinstance(x, np.ndarray) for x in operands):
            return NotImplemented
        if not is_tracing():
            return arrays.library().apply_operator(op, *operands)
    is_array_code = arrays.active.trace is not None and not is_tracing()
    if is_array_code and any(isinstance(x, np.generic | np.ndarray) for x in operands):
        return arrays.library().apply_operator(op, *operands)  # in which they keep their dtypes
    return power(*operands) if op == "pow" else rules.apply(op, *operands)


def _trace_that_knows(expr: Expr) -> arrays.Trace | None:
    return trace if (trace := arrays.active.trace) and trace.knows(expr) else None


def _forward(op: str) -> Any:
    return lambda a, b: _apply(op, a, b)


def _reflected(op: str) -> Any:
    return lambda a, b: _apply(op, b, a)


class Operand(arrays.InNumpy):
    """Something that stands for a scalar expression."""

    __slots__ = ()

    def as_expr(self) -> Expr:
        raise NotImplementedError

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__ = overridable(_forward("true_divide"))
    __rtruediv__ = overridable(_reflected("true_divide"))
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _forward("floormod"), _reflected("floormod")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __lshift__, __rlshift__ = _forward("shift_left"), _reflected("shift_left")
    __rshift__, __rrshift__ = _forward("shift_right"), _reflected("shift_right")
    __and__, __rand__ = _forward("bit_and"), _reflected("bit_and")
    __or__, __ror__ = _forward("bit_or"), _reflected("bit_or")
    __xor__, __rxor__ = _forward("bit_xor"), _reflected("bit_xor")
    __lt__, __gt__ = _forward("lt"), _reflected("lt")
    __le__, __ge__ = _forward("le"), _reflected("le")
    __eq__, __ne__ = _forward("eq"), _forward("ne")
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return _apply("neg", self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return _apply("abs", self)

    def __invert__(self) -> Any:
        return _apply("bit_not", self)

    def __bool__(self) -> bool:
        from te.ir.expr import IterVar

        expr = self.as_expr()
        if (trace := _trace_that_knows(expr)) and arrays.is_users_call():
            return trace.decide(expr)
        # Sizes are exempt, so that a body can ask whether two shapes are the same.
        varies = expr.reads_memory or any(
            isinstance(var, IterVar) or var.type != INDEX for var in expr.variables
        )
        if expr.op in ("eq", "ne") and not (varies and is_tracing()):
            return (expr.args[0] is expr.args[1]) == (expr.op == "eq")
        raise DefinitionError(
            f"{expr} is only known when the kernel runs, so Python cannot test it with if, and, "
            "or, not, max, min or a chained comparison. "
            "Use te.if_then_else, te.all, te.any, te.max or te.min."
        )

    def __int__(self) -> int:
        if (trace := _trace_that_knows(self.as_expr())) and arrays.is_users_call():
            trace.fix(self.as_expr())
        raise DefinitionError(
            f"{self} is only known when the kernel runs, so it is no Python number. "
            "Convert it with .astype(dtype), and use te's math functions on it."
        )

    def __index__(self) -> int:
        if (trace := _trace_that_knows(self.as_expr())) and arrays.is_users_call():
            trace.fix(self.as_expr())
        raise DefinitionError(
            f"{self} is only known when the kernel runs, so it cannot bound a Python loop or "
            "index a list or an array. Use te.reduce_axis, or te.constant for a table."
        )

    def __float__(self) -> float:
        if (trace := _trace_that_knows(self.as_expr())) and arrays.is_users_call():
            trace.fix(self.as_expr())
        return float(int(self))

    def equal(self, other: Any) -> Expr:
        """The comparison `self == other`."""
        return rules.apply("eq", self, other)

    def same_as(self, other: object) -> bool:
        """Whether the two are one expression."""
        return isinstance(other, Operand) and self.as_expr() is other.as_expr()

    def astype(self, dtype: Any) -> Expr:
        """This value converted to `dtype`."""
        return rules.cast(self, dtype)
