"""What a function gets for a size or a number that has become symbolic.

It acts as the `int` or `float` of the first call did. Arithmetic stays symbolic, a comparison
becomes a condition of the kernel, and whatever else needs the value fixes it. To te's own code it
is an ordinary operand.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

from te import dtypes, operators
from te.frontend.arrays.elementwise import ON_ELEMENTS
from te.ir import arrays
from te.ir.expr import Const, Expr
from te.ir.operand import Operand

_COMPARISONS = "lt", "le", "gt", "ge", "eq", "ne"
_BITWISE = "lshift", "rshift", "and", "or", "xor"
_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", *_BITWISE
_ON_FLOATS = {"floordiv": ON_ELEMENTS["floor_divide"], "mod": ON_ELEMENTS["remainder"]}


def _users_trace(value: Operand) -> Any:
    """The trace that knows the value, if the caller's caller is outside te and topi."""
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__") == "abc":  # on its way from an `isinstance`
        frame = frame.f_back
    trace = arrays.active.trace
    return trace if trace and arrays.is_users(frame) and trace.knows(value.as_expr()) else None


def number(value: Any) -> Any:
    """Python's number, or its stand-in, for an index or a float64 expression."""
    if not isinstance(value, Expr):
        return value
    if isinstance(value, Const):
        return value.value
    return Integer(value) if value.type == dtypes.INDEX else Float(value)


def _binary(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")
    usual = getattr(Operand, f"__{'r' * reflected}{name}__")

    def method(self: "Number", other: Any) -> Any:
        is_number = type(other) in (bool, int, float, Integer, Float)
        if not is_number or (trace := _users_trace(self)) is None:
            return usual(self, other)
        pair = (other, self) if reflected else (self, other)
        is_float = name == "truediv" or any(type(x) in (float, Float) for x in pair)
        exact = [int(x) if type(x) is bool else x for x in pair]
        if not is_float:
            a, b = map(operators.as_expr, exact)
            is_float = name == "pow" and trace.decide(b < 0)
        if is_float:
            a, b = (operators.cast(x, "float64").as_expr() for x in exact)
        if name in _COMPARISONS:
            return trace.decide(function(a, b))
        if is_float:
            return number(_ON_FLOATS.get(name, function)(a, b))
        trace.require_exact(function, a, b)
        return number(operators.as_index(function(a, b), "An integer"))

    return method


def _unary(name: str) -> Callable[..., Any]:
    function, usual = getattr(operator, name), getattr(Operand, f"__{name}__")
    return lambda self: number(function(self.exact)) if _users_trace(self) else usual(self)


def _needing_the_value(usual: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Number", *args: Any, **options: Any) -> Any:
        if trace := _users_trace(self):
            trace.fix(self.exact)
        return usual(self, *args, **options)

    return method


def _refuse(self: "Number", *args: Any, **options: Any) -> Any:
    return int(self.exact)  # which raises


class Number(Operand):
    exact: Expr
    kind: type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind if _users_trace(self) else type(self)

    def __bool__(self) -> bool:
        trace = _users_trace(self)
        return trace.decide(self.exact != 0) if trace else bool(self.as_expr())

    def __getattr__(self, name: str) -> Any:
        if trace := _users_trace(self):
            getattr(self.kind, name)
            trace.fix(self.exact)
        return getattr(self.as_expr(), name)

    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("invert")
    __hash__ = _needing_the_value(id)
    __repr__ = _needing_the_value(lambda self: repr(self.as_expr()))
    __str__ = _needing_the_value(lambda self: str(self.as_expr()))
    __format__ = _needing_the_value(lambda self, spec: format(self.as_expr(), spec))
    __array__ = __round__ = __trunc__ = __divmod__ = __rdivmod__ = _needing_the_value(_refuse)


for _name in _COMPARISONS + _ARITHMETIC:
    setattr(Number, f"__{_name}__", _binary(_name))
for _name in _ARITHMETIC:
    setattr(Number, f"__r{_name}__", _binary(_name, reflected=True))


class Integer(Number):
    kind = int

    def __init__(self, exact: Expr) -> None:
        self.exact = exact

    def as_expr(self) -> Expr:
        return self.exact


class Float(Number, Expr):
    """It is weakly typed, as Python's float is: float32, until it meets float64."""

    kind = float

    def __init__(self, exact: Expr) -> None:
        self.exact, self.weak = exact, (operators.cast(exact, "float32"), exact)
