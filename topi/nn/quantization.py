"""Conversions between real numbers and the integers that stand for them.

A real number is `(q - zero_point) * scale`. A scale or a zero point is a number, a tensor with
one element, a vector along `axis`, or a tensor of the data's rank. That broadcasts, and with
`block_size` it has one entry for so many consecutive elements along `axis`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import te
from topi import _checks as checks
from topi.nn.padding import pad

_Parameter = Callable[[Sequence[Any]], Any]
_NARROW = "int4", "uint4", "int8", "uint8", "int16", "uint16"
_ROUNDER = 1.5 * 2**23  # adding it rounds a small float32 to an integer, in the low bits


def quantize(
    data: te.Tensor,
    scale: Any,
    zero_point: Any = 0,
    dtype: Any = "int8",
    axis: int = -1,
    block_size: int | None = None,
) -> te.Tensor:
    """`round(data / scale) + zero_point`, saturated to `dtype`. Halves round to even."""
    operator = "nn.quantize"
    checks.floats(operator, "data", data)
    scales = _parameter(operator, "scale", scale, data, axis, block_size)
    zeros = _zero_points(operator, zero_point, data, axis, block_size)
    narrow, real = _narrow(operator, dtype), checks.accumulator(data.dtype)

    def element(*i: Any) -> Any:
        return _saturated(data(*i).astype(real) / _as(scales(i), real), zeros(i), narrow)

    return _mapped(data, element, "quantize")


def dequantize(
    data: te.Tensor,
    scale: Any,
    zero_point: Any = 0,
    dtype: Any = "float32",
    axis: int = -1,
    block_size: int | None = None,
) -> te.Tensor:
    """`(data - zero_point) * scale`. Of constant weights it is never stored."""
    operator = "nn.dequantize"
    checks.indices(operator, "data", data)
    scales = _parameter(operator, "scale", scale, data, axis, block_size)
    zeros = _zero_points(operator, zero_point, data, axis, block_size)
    result = checks.dtype(operator, "dtype", dtype)
    if not checks.is_float(result):
        raise checks.error(operator, f"dtype must be a float, not {result}")
    real, whole = checks.accumulator(result), "int32" if data.dtype in _NARROW else "int64"

    def element(*i: Any) -> Any:
        centered = data(*i)
        if checks.fixed(zero_point) != 0:
            centered = centered.astype(whole) - _as(zeros(i), whole)
        return (centered.astype(real) * _as(scales(i), real)).astype(result)

    return _mapped(data, element, "dequantize")


def requantize(
    data: te.Tensor, scale: Any, zero_point: Any = 0, dtype: Any = "int8", axis: int = -1
) -> te.Tensor:
    """`round(data * scale) + zero_point` in float32, saturated to `dtype`.

    For the sums of a quantized product, `scale` is the product of its operands' scales, divided
    by that of the result.
    """
    operator = "nn.requantize"
    checks.indices(operator, "data", data)
    scales = _parameter(operator, "scale", scale, data, axis, None)
    zeros = _zero_points(operator, zero_point, data, axis, None)
    narrow = _narrow(operator, dtype)

    def element(*i: Any) -> Any:
        return _saturated(data(*i).astype("float32") * _as(scales(i), "float32"), zeros(i), narrow)

    return _mapped(data, element, "requantize")


def quantize_blocks(
    data: te.Tensor, dtype: Any = "int8", block_size: int = 32, scale_dtype: Any = "float32"
) -> tuple[te.Tensor, te.Tensor]:
    """Integers, and a scale for each block along the last axis. There are no zero points.

    In "int8" the largest magnitude of a block becomes 127. In "int4" its most extreme value
    becomes -8, so a scale may be negative.
    """
    operator = "nn.quantize_blocks"
    checks.floats(operator, "data", data)
    checks.axis(operator, "the last axis", -1, data.ndim)
    narrow = checks.dtype(operator, "dtype", dtype)
    checks.one_of(operator, "dtype", narrow, ["int8", "int4"])
    size = checks.integer(operator, "block_size", block_size, 1)
    stored = checks.dtype(operator, "scale_dtype", scale_dtype)
    if not checks.is_float(stored):
        raise checks.error(operator, f"scale_dtype must be a float, not {stored}")
    padded, real = in_whole_blocks(data, size), checks.accumulator(data.dtype)
    shape = *data.shape[:-1], padded.shape[-1] // size

    def extreme(name: str, change: Callable[[Any], Any]) -> Any:
        k = te.reduce_axis((0, size), "k")
        return te.compute(
            shape,
            lambda *i: te.max(change(padded(*i[:-1], i[-1] * size + k).astype(real)), k),
            name,
        )

    if narrow == "int8":
        largest, limits = extreme("largest", te.abs), (-127, 127)
        scales = te.compute(shape, lambda *i: (largest(*i) / 127).astype(stored), "scales")
    else:
        up, down, limits = extreme("largest", lambda x: x), extreme("least", lambda x: -x), (-8, 7)
        scales = te.compute(
            shape,
            lambda *i: (te.if_then_else(up(*i) > down(*i), -up(*i), down(*i)) / 8).astype(stored),
            "scales",
        )

    def element(*i: Any) -> Any:
        # A block of zeros gives NaN here, which converts to 0.
        ratio = data(*i).astype(real) / scales(*i[:-1], i[-1] // size).astype(real)
        return _clamped(te.round(ratio), *limits).astype(narrow)

    return _mapped(data, element, "quantize"), scales


def in_whole_blocks(data: te.Tensor, size: int) -> te.Tensor:
    """With zeros at the end of its last axis, if that is no multiple of `size`."""
    length, none = data.shape[-1], [0] * (data.ndim - 1)
    if checks.fixed(length % size) == 0:
        return data
    return pad(data, [*none, 0], [*none, (length + size - 1) // size * size - length], 0)


def _narrow(operator: str, dtype: Any) -> str:
    name = checks.dtype(operator, "dtype", dtype)
    checks.one_of(operator, "dtype", name, _NARROW)
    return name


def _as(value: Any, dtype: str) -> Any:
    return te.const(value, dtype) if isinstance(value, int | float) else te.tir.Cast(dtype, value)


def _clamped(value: Any, low: int, high: int) -> Any:
    return te.min(te.max(value, low), high)


def _saturated(value: Any, zero_point: Any, dtype: str) -> Any:
    (low, high), zero = checks.whole_range(dtype), _as(zero_point, value.dtype)
    is_small = checks.fixed(zero_point) in range(low, high + 1)
    if value.dtype != "float32" or not (is_small or getattr(zero_point, "dtype", "") in _NARROW):
        return _clamped(te.round(value) + zero, low, high).astype(dtype)
    # The same in a third of the instructions: `min`, `max` and a cast would each see to NaN.
    if low != 0:
        value = te.if_then_else(te.isnan(value), -zero, value)
    value = te.if_then_else(value > low - zero, value, low - zero)
    value = te.if_then_else(value < high - zero, value, high - zero)
    return (te.tir.reinterpret("int32", value + _ROUNDER) + _as(zero_point, "int32")).astype(dtype)


def _mapped(data: te.Tensor, element: Callable[..., Any], name: str) -> te.Tensor:
    result: te.Tensor = te.compute(data.shape, element, name, tag="injective")
    return result


def check_zero_point(operator: str, argument: str, value: Any) -> None:
    number = value if isinstance(value, te.Tensor) else checks.scalar(operator, argument, value)
    if "int" not in str(getattr(number, "dtype", type(number).__name__)):
        raise checks.error(operator, f"{argument} must be an integer or a tensor of integers")


def _zero_points(
    operator: str, value: Any, data: te.Tensor, axis: int, block_size: int | None
) -> _Parameter:
    check_zero_point(operator, "zero_point", value)
    return _parameter(operator, "zero_point", value, data, axis, block_size)


def _parameter(
    operator: str, argument: str, value: Any, data: te.Tensor, axis: int, block_size: int | None
) -> _Parameter:
    """What gives its entry for an element of `data`."""
    if not isinstance(value, te.Tensor) or all(checks.fixed(n) == 1 for n in value.shape):
        number = checks.scalar(operator, argument, checks.lone(operator, argument, value))
        return lambda _: number
    along = checks.axis(operator, "axis", axis, data.ndim)
    size = 1 if block_size is None else checks.integer(operator, "block_size", block_size, 1)
    axes = [along] if value.ndim == 1 else range(data.ndim)
    sizes = [size if n == along else 1 for n in axes]
    checks.tensor(operator, argument, value, len(sizes))
    is_one = [checks.fixed(n) == 1 for n in value.shape]
    wanted = [(data.shape[n] + (x - 1)) // x for n, x in zip(axes, sizes, strict=True)]
    shape = [None if one else n for n, one in zip(wanted, is_one, strict=True)]
    checked = checks.shaped(operator, argument, value, shape)
    return lambda i: checked(
        *(0 if one else i[n] // x for n, x, one in zip(axes, sizes, is_one, strict=True))
    )
