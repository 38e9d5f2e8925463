"""Operators on integers that stand for real numbers: `(integer - zero) * scale`.

A scale and a zero point broadcast, unless they have an entry for each block along an axis.
"""

import math
from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, shape_of
from te.graph.operators.products import matmul
from te.graph.sizes import broadcast_shapes


def limits(dtype: str) -> tuple[int, int]:
    return int(te.min_value(dtype)), int(te.max_value(dtype))


def _number(x: te.Tensor) -> Any:
    """A number if the kernel has it as one, so that topi can leave out a zero point of 0."""
    if not isinstance(x.op, te.ComputeOp) or x.op.input_tensors or math.prod(shape_of(x)) != 1:
        return x
    return te.tir.inline(x(*[0] * x.ndim), [x])


def _operands(x: te.Tensor, scale: te.Tensor, zero: te.Tensor) -> tuple[te.Tensor, Any, Any]:
    """As topi takes them: `x` has the shape of the result, and a parameter its rank."""
    shape = broadcast_shapes(*map(shape_of, (x, scale, zero)))

    def parameter(given: Any) -> Any:
        is_short = isinstance(given, te.Tensor) and 1 < given.ndim < len(shape)
        return topi.expand_dims(given, 0, len(shape) - given.ndim) if is_short else given

    whole = x if shape_of(x) == shape else topi.broadcast_to(x, shape)
    return whole, parameter(_number(scale)), parameter(_number(zero))


def _quantized(x: Any, scale: Any, zero: Any) -> Any:
    steps = np.rint(x / scale.astype(x.dtype)) + zero.astype(x.dtype)
    return np.nan_to_num(np.clip(steps, *limits(zero.dtype.name))).astype("int32")


def _dequantized(x: Any, scale: Any, zero: Any) -> Any:
    wide = "int64" if x.itemsize > 2 else "int32"
    return (x.astype(wide) - zero.astype(wide)).astype("float32") * scale.astype("float32")


@operator(Kind.ELEMENTWISE, _quantized)
def quantize(x: te.Tensor, scale: te.Tensor, zero: te.Tensor) -> te.Tensor:
    """To the dtype of `zero`."""
    return topi.nn.quantize(*_operands(x, scale, zero), zero.dtype)


@operator(Kind.ELEMENTWISE, _dequantized)
def dequantize(x: te.Tensor, scale: te.Tensor, zero: te.Tensor) -> te.Tensor:
    """To float32."""
    return topi.nn.dequantize(*_operands(x, scale, zero))


@operator(Kind.ELEMENTWISE)
def requantize(sums: te.Tensor, factor: te.Tensor, zero: te.Tensor) -> te.Tensor:
    return topi.nn.requantize(*_operands(sums, factor, zero), zero.dtype)


@operator(Kind.INJECTIVE)
def quantize_by_blocks(
    x: te.Tensor, scale: te.Tensor, zero: te.Tensor, axis: int, block_size: int
) -> te.Tensor:
    return topi.nn.quantize(x, _number(scale), _number(zero), zero.dtype, axis, block_size)


@operator(Kind.INJECTIVE)
def dequantize_by_blocks(
    x: te.Tensor, scale: te.Tensor, zero: te.Tensor, axis: int, block_size: int
) -> te.Tensor:
    return topi.nn.dequantize(x, _number(scale), _number(zero), "float32", axis, block_size)


def _other_sign(dtype: str) -> str:
    return {"int8": "uint8", "uint8": "int8"}[dtype]


@operator(Kind.ELEMENTWISE, lambda x: (x.view("uint8") ^ 128).view(_other_sign(x.dtype.name)))
def flip_sign(x: te.Tensor) -> te.Tensor:
    """From int8 to uint8 by adding 128, or back."""
    moved = topi.bitwise_xor(topi.cast(x, "uint8"), te.const(128, "uint8"))
    result: te.Tensor = topi.cast(moved, _other_sign(x.dtype))
    return result


def _unpacked(x: Any, bits: int, count: int) -> Any:
    fields = x[..., None] >> np.arange(0, 8, bits, dtype="uint8") & 2**bits - 1
    return fields.reshape(*x.shape[:-1], -1)[..., :count]


@operator(Kind.INJECTIVE, _unpacked)
def unpack_bits(x: te.Tensor, bits: int, count: int) -> te.Tensor:
    """The first `count` fields of each row of bytes. The low bits come first."""

    def element(*at: Scalar) -> Scalar:
        byte, field = x(*at[:-1], at[-1] // (8 // bits)), at[-1] % (8 // bits)
        found = byte >> (field * bits).astype("uint8") & 2**bits - 1
        return found.astype("uint4" if bits <= 4 else "uint8")

    return compute((*shape_of(x)[:-1], count), element, "unpack_bits")


@operator(Kind.OPAQUE)
def dynamic_parameters(x: te.Tensor) -> list[te.Tensor]:
    """The scale and the zero point with which uint8 covers all of `x`, and 0."""
    below, above = topi.negative(topi.minimum(topi.min(x), 0)), topi.maximum(topi.max(x), 0)
    width = above() + below()
    scale = compute((), lambda: te.if_then_else(width == 0, 1, width / 255), "scale")
    return [scale, topi.nn.quantize(below, scale, 0, "uint8")]


@operator(Kind.CONTRACTION)
def quantized_matmul(a: te.Tensor, b: te.Tensor, a_zero: te.Tensor, b_zero: te.Tensor) -> te.Tensor:
    """`matmul(a - a_zero, b - b_zero)` in int32."""

    def operand(x: te.Tensor, zero: te.Tensor, axis: int) -> tuple[te.Tensor, Any]:
        size = math.prod(shape_of(zero))
        if size == 1:
            return x, _number(zero)
        if zero.ndim >= -axis and shape_of(zero)[axis] == size:
            return x, zero if zero.ndim == 1 else topi.reshape(zero, (size,))
        return topi.subtract(topi.cast(x, "int16"), topi.cast(zero, "int16")), 0

    (a, of_rows), (b, of_columns) = operand(a, a_zero, -2), operand(b, b_zero, -1)
    return topi.nn.quantized_matmul(a, b, of_rows, of_columns)


@operator(Kind.CONTRACTION)
def quantized_conv(
    x: te.Tensor,
    weight: te.Tensor,
    x_zero: te.Tensor,
    weight_zero: te.Tensor,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    groups: int,
    layout: str = "",
) -> te.Tensor:
    """`conv(x - x_zero, weight - weight_zero)` in int32. The latter may be a vector, by filter.

    If `layout` has the channels last, `weight` is (..., channels / groups, filters).
    """
    zeros, layout = (_number(x_zero), _number(weight_zero)), layout or "NC" + "DHW"[2 - x.ndim :]
    return topi.nn.quantized_conv(x, weight, *zeros, strides, pads, dilations, groups, layout)


@operator(Kind.CONTRACTION)
def quantized_winograd_conv(
    x: te.Tensor, weight: te.Tensor, x_zero: te.Tensor, pads: Shape, tile: int
) -> te.Tensor:
    """From and to one block of channels, with `weight` in HWIO."""
    image = topi.squeeze(x, 1)
    found = topi.nn.quantized_conv2d_winograd(image, weight, _number(x_zero), pads, tile)
    return topi.expand_dims(found, 1)


@operator(Kind.CONTRACTION)
def dequantized_matmul(
    a: te.Tensor,
    b: te.Tensor,
    scale: te.Tensor,
    zero: te.Tensor,
    axis: int = -1,
    block_size: int | None = None,
    dtype: str = "float32",
    declared: str | None = None,
) -> te.Tensor:
    """`matmul` with the weights `b`, which it dequantizes to `dtype` as it reads them."""
    operands = (b, _number(scale), _number(zero)) if block_size else _operands(b, scale, zero)
    product: te.Tensor = matmul.define(a, topi.nn.dequantize(*operands, dtype, axis, block_size))
    return product


@operator(Kind.CONTRACTION)
def block_dense(
    a: te.Tensor, weight: te.Tensor, scale: te.Tensor, *zeros: te.Tensor, block_size: int, zero: int
) -> te.Tensor:
    """By the transpose of `weight`, in integers: each block of `a` is first rounded to int8.

    `zeros` may be a table of zero points. Without one, all blocks have `zero`.
    """
    return topi.nn.block_dense(a, weight, scale, zeros[0] if zeros else zero, block_size, "int8")
