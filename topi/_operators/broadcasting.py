"""Operators of two operands, which broadcast as in NumPy. Either operand may be a scalar."""

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import te
from topi import _checks, _mapping, tag
from topi._checks import Scalar, Size
from topi._indices import compute


class _Binary(Protocol):
    def __call__(self, lhs: Any, rhs: Any) -> Any: ...


def _promoted(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Expressions for both. Python's own operators must not get to work on two numbers."""
    if hasattr(a, "equal") and hasattr(b, "equal") and a.dtype == b.dtype:
        return a, b
    dtype = _dtype_of(a, b)
    return te.tir.Cast(dtype, a), te.tir.Cast(dtype, b)


def _dtype_of(*values: Scalar) -> str:
    return str(te.max(*(te.abs(x) for x in (*values, values[0]))).dtype)


def _compared(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """As in NumPy, integers meet a float in a dtype that holds them, and keep their signs."""
    dtype, own = _dtype_of(a, b), [_dtype_of(x) for x in (a, b)]
    if not _checks.is_float(dtype):
        return te.tir.Cast(own[0], a) if isinstance(a, numbers.Number) else a, b
    for value, other, name in zip((a, b), (b, a), own, strict=True):
        is_integer = hasattr(value, "equal") and "int" in name
        if is_integer and (isinstance(other, float) or not _checks.holds(dtype, name)):
            return te.tir.Cast("float64", a), te.tir.Cast("float64", b)
    return _promoted(a, b)


def _as_given(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """For te's functions, which see to a sign or an exponent that promotion would lose."""
    return a, b


def _signed(name: str, *operands: Any) -> Sequence[Any]:
    """The operands, widened if they are tensors of which one would lose its sign."""
    if not all(isinstance(x, te.Tensor) for x in operands):
        return operands
    dtype = _mapping.signed_dtype(name, operands)
    is_wider = dtype != _mapping.common_dtype(operands)
    return [x.astype(dtype) for x in operands] if is_wider else operands


def _binary(
    name: str,
    function: Callable[[Any, Any], Scalar],
    formula: str,
    operands: Callable[[Scalar, Scalar], tuple[Scalar, Scalar]] = _promoted,
) -> _Binary:
    def binary(lhs: Any, rhs: Any) -> Any:
        if operands is _as_given:
            lhs, rhs = _signed(name, lhs, rhs)
        return _mapping.apply(name, lambda a, b: function(*operands(a, b)), lhs=lhs, rhs=rhs)

    binary.__name__ = binary.__qualname__ = name
    binary.__doc__ = f"{formula}, for each pair of elements. Either operand may be a scalar."
    return binary


def _divide(a: Scalar, b: Scalar) -> Scalar:
    if not _checks.is_float(a.dtype):
        raise te.DefinitionError(
            f"a quotient of {a.dtype} would lose its fraction. Use topi.cast to a float first, or "
            "floor_divide or trunc_divide."
        )
    return a / b


def _logical(function: Callable[[Any, Any], Scalar]) -> Callable[[Any, Any], Scalar]:
    return lambda a, b: function(a.astype("bool"), b.astype("bool"))


def _rounds_up(remainder: Scalar, b: Scalar) -> Scalar:
    """Whether the truncated quotient that leaves this remainder is above the floored one."""
    return te.all(remainder != 0, (remainder < 0) != (b < 0))


def _floor_mod(a: Scalar, b: Scalar) -> Scalar:
    if not _checks.is_float(_dtype_of(a, b)):
        return te.floormod(a, b)
    a, b = _promoted(a, b)
    remainder = te.fmod(a, b)
    result = te.if_then_else(_rounds_up(remainder, b), remainder + b, remainder)
    # A zero has the sign of b too. Unlike copysign, this keeps the slope there.
    return te.if_then_else(b < 0, -(0 - result), result + 0)


def _trunc_divide(a: Scalar, b: Scalar) -> Scalar:
    return te.trunc(te.div(a, b))


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    if not _checks.is_float(_dtype_of(a, b)):
        return te.floordiv(a, b)
    a, b = _promoted(a, b)
    # floor(a / b) is one too large where the quotient rounds up to a whole number, as 1 / 0.1.
    x, y = (value.astype(_checks.accumulator(a.dtype)) for value in (a, b))
    remainder = te.fmod(x, y)
    truncated = te.round((x - remainder) / y)
    floored = te.if_then_else(_rounds_up(remainder, y), truncated - 1, truncated)
    return te.if_then_else(y == 0, x / y, te.tir.copysign(floored, x / y)).astype(a.dtype)


add = _binary("add", operator.add, "lhs + rhs")
subtract = _binary("subtract", operator.sub, "lhs - rhs")
multiply = _binary("multiply", operator.mul, "lhs * rhs")
divide = _binary("divide", _divide, "lhs / rhs, of which one is a float")
trunc_divide = _binary("trunc_divide", _trunc_divide, "lhs / rhs rounded toward zero", _as_given)
floor_divide = _binary("floor_divide", _floor_divide, "lhs / rhs rounded down", _as_given)
mod = _binary("mod", te.fmod, "The remainder of lhs / rhs with the sign of lhs", _as_given)
floor_mod = _binary(
    "floor_mod", _floor_mod, "The remainder of lhs / rhs with the sign of rhs", _as_given
)
power = _binary("power", te.power, "lhs to the power rhs, of floats", _as_given)
maximum = _binary("maximum", te.max, "The larger of lhs and rhs, or NaN if either is", _as_given)
minimum = _binary("minimum", te.min, "The smaller of lhs and rhs, or NaN if either is", _as_given)
left_shift = _binary("left_shift", operator.lshift, "lhs << rhs")
right_shift = _binary("right_shift", operator.rshift, "lhs >> rhs")
greater = _binary("greater", operator.gt, "lhs > rhs", _compared)
less = _binary("less", operator.lt, "lhs < rhs", _compared)
equal = _binary("equal", operator.eq, "lhs == rhs", _compared)
not_equal = _binary("not_equal", operator.ne, "lhs != rhs", _compared)
greater_equal = _binary("greater_equal", operator.ge, "lhs >= rhs", _compared)
less_equal = _binary("less_equal", operator.le, "lhs <= rhs", _compared)
logical_and = _binary("logical_and", _logical(operator.and_), "Whether both are nonzero")
logical_or = _binary("logical_or", _logical(operator.or_), "Whether either is nonzero")
logical_xor = _binary("logical_xor", _logical(operator.xor), "Whether just one is nonzero")
bitwise_and = _binary("bitwise_and", operator.and_, "lhs & rhs")
bitwise_or = _binary("bitwise_or", operator.or_, "lhs | rhs")
bitwise_xor = _binary("bitwise_xor", operator.xor, "lhs ^ rhs")


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` is nonzero, and `y` elsewhere. All three broadcast."""

    def choose(test: Scalar, a: Scalar, b: Scalar) -> Scalar:
        return te.if_then_else(te.tir.Cast("bool", test), a, b)

    x, y = _signed("where", x, y)
    return _mapping.apply("where", choose, condition=condition, x=x, y=y)


@te.tag_scope(tag.BROADCAST)
def broadcast_to(data: te.Tensor, shape: Sequence[Size]) -> te.Tensor:
    """`data` repeated along its axes of size 1, and along new leading axes, to fill `shape`."""
    _checks.tensor("broadcast_to", "data", data)
    shape = _checks.sizes("broadcast_to", "shape", shape, least=0)
    if data.ndim > len(shape):
        raise _checks.error(
            "broadcast_to", f"data of shape {data.shape} has more axes than {shape}"
        )
    read = _mapping.reader("broadcast_to", "data", data, shape)
    return compute(shape, lambda *indices: read(indices), "T_broadcast_to")
