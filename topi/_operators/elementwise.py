"""Operators of one element at a time, and tensors that are filled by a formula."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, overload

import te
from topi import _checks, _mapping, tag
from topi._checks import Scalar, Size
from topi._indices import compute, range_size


class _Unary(Protocol):
    def __call__(self, x: te.Tensor) -> te.Tensor: ...


def _map(name: str, function: Callable[[Scalar], Scalar], x: te.Tensor) -> te.Tensor:
    result: te.Tensor = _mapping.apply(name, function, x=_checks.tensor(name, "x", x))
    return result


def _unary(name: str, function: Callable[[Scalar], Scalar], formula: str = "") -> _Unary:
    def unary(x: te.Tensor) -> te.Tensor:
        return _map(name, function, x)

    unary.__name__ = unary.__qualname__ = name
    unary.__doc__ = f"For each element: {formula or function.__doc__}"
    return unary


def _sign(x: Scalar) -> Scalar:
    one = te.const(1, x.dtype)
    rest = te.trunc(x) if _checks.is_float(x.dtype) else x  # a zero or NaN, with no gradient
    return te.if_then_else(x > 0, one, te.if_then_else(x < 0, (-one).astype(x.dtype), rest))


exp = _unary("exp", te.exp)
log = _unary("log", te.log)
log2 = _unary("log2", te.log2)
log10 = _unary("log10", te.log10)
sqrt = _unary("sqrt", te.sqrt)
rsqrt = _unary("rsqrt", te.rsqrt)
sigmoid = _unary("sigmoid", te.sigmoid)
erf = _unary("erf", te.erf)
sin = _unary("sin", te.sin)
cos = _unary("cos", te.cos)
tan = _unary("tan", te.tan)
sinh = _unary("sinh", te.sinh)
cosh = _unary("cosh", te.cosh)
tanh = _unary("tanh", te.tanh)
asin = _unary("asin", te.asin)
acos = _unary("acos", te.acos)
atan = _unary("atan", te.atan)
asinh = _unary("asinh", te.asinh)
acosh = _unary("acosh", te.acosh)
atanh = _unary("atanh", te.atanh)
floor = _unary("floor", te.floor)
ceil = _unary("ceil", te.ceil)
trunc = _unary("trunc", te.trunc)
round = _unary("round", te.round)
abs = _unary("abs", te.abs)
isnan = _unary("isnan", te.isnan)
isinf = _unary("isinf", te.isinf)
isfinite = _unary("isfinite", te.isfinite)
identity = _unary("identity", lambda x: x, "`x` itself.")
negative = _unary("negative", lambda x: -x, "`-x`.")
sign = _unary("sign", _sign, "-1, 0 or 1 by the sign of `x`. NaN stays NaN.")
logical_not = _unary("logical_not", lambda x: ~x.astype("bool"), "Whether `x` is zero.")
bitwise_not = _unary("bitwise_not", lambda x: ~x, "`~x`.")


@overload
def cast(x: te.Tensor, dtype: Any) -> te.Tensor: ...
@overload
def cast(x: object, dtype: Any) -> Scalar: ...
def cast(x: object, dtype: Any) -> Scalar:
    """Each element converted to `dtype`, as by `astype`. A scalar gives an expression."""
    name = _checks.dtype("cast", "dtype", dtype)
    return _mapping.apply("cast", lambda value: te.tir.Cast(name, value), x=x)


def reinterpret(x: Any, dtype: Any) -> Any:
    """The bits of each element, read as a `dtype` of the same width."""
    name = _checks.dtype("reinterpret", "dtype", dtype)
    return _mapping.apply("reinterpret", lambda value: te.tir.reinterpret(name, value), x=x)


def _bound(argument: str, value: Scalar, dtype: str) -> Scalar:
    """A bound in `dtype`. One beyond an integer type's range must not wrap into it."""
    value = _checks.scalar("clip", argument, value)
    if "int" not in dtype:
        return te.tir.Cast(dtype, value)
    low, high = _checks.whole_range(dtype)
    number: Any = getattr(value, "value", value)
    number = number.item() if hasattr(number, "item") else number  # NumPy's would compare inexactly
    if isinstance(number, int | float):
        if (held := min(max(number, low), high)) % 1 == 0:
            return te.const(int(held), dtype)
    elif not _checks.is_float(value.dtype):
        least, greatest = _checks.whole_range(value.dtype)
        value = te.max(value, te.const(max(low, least), value.dtype))
        return te.min(value, te.const(min(high, greatest), value.dtype)).astype(dtype)
    raise _checks.error("clip", f"{argument} is {value}, which {dtype} cannot hold. Use topi.cast")


def clip(x: te.Tensor, a_min: Scalar, a_max: Scalar) -> te.Tensor:
    """min(max(x, a_min), a_max), in the dtype of `x`. A bound of None is left out."""
    dtype = _checks.tensor("clip", "x", x).dtype

    def clipped(value: Scalar) -> Scalar:
        value = value if a_min is None else te.max(value, low)
        return value if a_max is None else te.min(value, high)

    low = None if a_min is None else _bound("a_min", a_min, dtype)
    high = None if a_max is None else _bound("a_max", a_max, dtype)
    return _map("clip", clipped, x)


@te.tag_scope(tag.ELEMWISE)
def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    """xs[0] + xs[1] + ..., for tensors of one shape."""
    xs = _checks.tensors("elemwise_sum", "xs", xs)
    shape, dtype = xs[0].shape, _mapping.common_dtype(xs)
    terms = [_checks.shaped("elemwise_sum", f"xs[{n}]", x, shape) for n, x in enumerate(xs)]

    def element(*indices: Scalar) -> Scalar:
        first, *rest = (x(*indices).astype(_checks.accumulator(dtype)) for x in terms)
        return sum(rest, first).astype(dtype)

    return compute(shape, element, "T_elemwise_sum")


@te.tag_scope(tag.ELEMWISE)
def _filled(operator: str, shape: Sequence[Size], dtype: str, fill_value: Scalar) -> te.Tensor:
    value = _checks.scalar_as(operator, "fill_value", fill_value, dtype)
    return compute(shape, lambda *_: value, f"T_{operator}")


def full(shape: Sequence[Size], dtype: Any, fill_value: Scalar) -> te.Tensor:
    """A tensor whose elements are all `fill_value`."""
    shape = _checks.sizes("full", "shape", shape, least=0)
    return _filled("full", shape, _checks.dtype("full", "dtype", dtype), fill_value)


def full_like(x: te.Tensor, fill_value: Scalar) -> te.Tensor:
    """`full` with the shape and dtype of `x`, which is not read."""
    _checks.tensor("full_like", "x", x)
    return _filled("full_like", x.shape, x.dtype, fill_value)


def _finite(argument: str, value: Scalar) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise _checks.error("arange", f"{argument} must be a finite number, got {value!r}")


@te.tag_scope(tag.INJECTIVE)
def arange(start: Scalar, stop: Scalar = None, step: Scalar = 1, dtype: Any = None) -> te.Tensor:
    """out[i] = start + i * step, up to but without `stop`. A lone argument is the stop.

    If all three are integers, `start` and `stop` may be symbolic. `dtype` is float32 by default.
    Whole numbers are rounded only to a float dtype that is named, and never wrap.
    """
    name = _checks.dtype("arange", "dtype", "float32" if dtype is None else dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    if _finite("step", step) == 0:
        raise _checks.error("arange", "step must not be 0")
    given = {"start": start, "stop": stop, "step": step}
    if all("int" in str(getattr(x, "dtype", type(x))) for x in given.values()):
        start, stop, step = (_checks.size("arange", *item) for item in given.items())
        count = range_size(start, stop, step)
        ends: list[Scalar] = [
            te.if_then_else(count > 0, x, 0) for x in (start, start + (count - 1) * step)
        ]
        ends = ends if dtype is None or "int" in name else []
    else:
        start, stop, step = (_finite(*item) for item in given.items())
        count = max(math.ceil((stop - start) / step), 0)
        ends = [int(start), int(start + (count - 1) * step)] if count and "int" in name else []
        start, step = te.const(start, "float64"), te.const(step, "float64")
    result = compute((count,), lambda i: (start + i * step).astype(name), "T_arange")
    for end in ends:
        _checks.require_held("arange", result, end, "whole numbers")
    return result
