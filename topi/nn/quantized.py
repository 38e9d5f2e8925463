"""Products and convolutions of quantized operands.

Zero points are taken out of the sums, so that these stay products of bytes, which dot-product
instructions take: `sum((x - a) * (w - b)) = sum(x * w) - a * sum(w) - b * sum(x - a)`.
"""

import math
from collections.abc import Sequence
from typing import Any

import te
from topi import _checks as checks
from topi.nn._batches import batch_index, check_matrices
from topi.nn.convolution._convolve import convolve
from topi.nn.products import dense, matmul
from topi.nn.quantization import check_zero_point, dequantize, in_whole_blocks, quantize_blocks


def quantized_matmul(
    a: te.Tensor,
    b: te.Tensor,
    a_zero_point: Any = 0,
    b_zero_point: Any = 0,
    transpose_b: bool = False,
) -> te.Tensor:
    """`matmul(a - a_zero_point, b - b_zero_point)`, exact in int32.

    A zero point is one integer, or a vector with one for each row or each column of the result.
    """
    operator = "nn.quantized_matmul"
    for name, operand in ("a", a), ("b", b):
        check_matrices(operator, name, checks.indices(operator, name, operand))
    product = matmul(a, b, None, "int32", transpose_b=transpose_b)
    of_row = _zero_point(operator, "a_zero_point", a_zero_point, product.shape[-2])
    of_column = _zero_point(operator, "b_zero_point", b_zero_point, product.shape[-1])
    if of_row is None and of_column is None:
        return product
    rows, columns = _sums(a, [a.ndim - 1]), _sums(b, [b.ndim - 2 + bool(transpose_b)])

    def element(*indices: Any) -> Any:
        *batch, i, j = indices
        value, row = product(*indices), rows(*batch_index(a.shape[:-2], batch), i)
        if of_row is not None:
            value -= of_row(i) * columns(*batch_index(b.shape[:-2], batch), j)
            row -= of_row(i) * a.shape[-1].astype("int32")
        return value if of_column is None else value - of_column(j) * row

    result: te.Tensor = te.compute(product.shape, element, "centered", tag="broadcast")
    return result


def quantized_conv(
    data: te.Tensor,
    kernel: te.Tensor,
    data_zero_point: Any = 0,
    kernel_zero_point: Any = 0,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
) -> te.Tensor:
    """The convolution of `data - data_zero_point` and `kernel - kernel_zero_point`, in int32.

    It has one, two or three spatial axes, as `data_layout` does. The padding stands for a real
    zero. The kernel may have a zero point for each output channel.
    """
    operator = "nn.quantized_conv"
    checks.indices(operator, "data", data)
    checks.indices(operator, "kernel", kernel)
    checks.one_of(operator, "the rank of data", data.ndim, [3, 4, 5])
    of_data = _zero_point(operator, "data_zero_point", data_zero_point, 1)
    fill = checks.lone(operator, "data_zero_point", data_zero_point)

    def convolved(weights: te.Tensor) -> te.Tensor:
        return convolve(
            operator, data, weights, strides, padding, dilation, rank=data.ndim - 2,
            data_layout=data_layout, kernel_layout=kernel_layout, groups=groups,
            out_dtype="int32", pad_value=fill,
        )  # fmt: skip

    product, channel = convolved(kernel), data_layout.index("C")
    out = kernel_layout.index("O") if kernel_layout else 0 if channel == 1 else kernel.ndim - 1
    of_kernel = _zero_point(operator, "kernel_zero_point", kernel_zero_point, kernel.shape[out])
    if of_data is None and of_kernel is None:
        return product
    taps = [n for n in range(kernel.ndim) if n != out]
    filters, count = _sums(kernel, taps), math.prod(kernel.shape[n] for n in taps)
    shape = [groups if n == out else size for n, size in enumerate(kernel.shape)]
    windows = convolved(te.compute(shape, lambda *_: te.const(1, "int8"), "ones"))

    def element(*indices: Any) -> Any:
        value, f = product(*indices), indices[channel]
        group = f // (kernel.shape[out] // groups) if groups > 1 else 0
        window = windows(*indices[:channel], group, *indices[channel + 1 :])
        if of_data is not None:
            value -= of_data(0) * filters(f)
            window -= of_data(0) * te.tir.Cast("int32", count)
        return value if of_kernel is None else value - of_kernel(f) * window

    result: te.Tensor = te.compute(product.shape, element, "centered", tag="broadcast")
    return result


def block_dense(
    data: te.Tensor,
    weight: te.Tensor,
    scales: te.Tensor,
    zero_points: Any = 0,
    block_size: int = 32,
    activations: str | None = None,
) -> te.Tensor:
    """`dense(data, dequantize(weight, scales, zero_points, block_size=block_size))`.

    `weight[j, k]` has the scale `scales[j, k // block_size]`. With `activations="int8"`, `data` is
    first rounded by `quantize_blocks`, and each block is then an integer product.
    """
    operator = "nn.block_dense"
    check_matrices(operator, "data", checks.floats(operator, "data", data))
    checks.indices(operator, "weight", weight, 2)
    checks.one_of(operator, "activations", activations, [None, "int8"])
    size = checks.integer(operator, "block_size", block_size, 1)
    (columns, depth), real = weight.shape, checks.accumulator(data.dtype)
    data = checks.shaped(operator, "data", data, [*[None] * (data.ndim - 1), depth])
    blocks = (depth + size - 1) // size
    scales = checks.floats(operator, "scales", scales)
    scales = checks.shaped(operator, "scales", scales, [columns, blocks])
    check_zero_point(operator, "zero_points", zero_points)
    if is_table := isinstance(zero_points, te.Tensor):
        zero_points = checks.shaped(operator, "zero_points", zero_points, scales.shape)
    if activations is None:
        widened = dequantize(weight, scales, zero_points, real, block_size=size)
        return dense(data, widened, None, data.dtype)

    # Unsigned nibbles unpack with one mask, and signed bytes suit more instructions.
    stored, shift = {"int4": ("uint4", 8), "uint8": ("int8", -128)}.get(weight.dtype, ("", 0))
    if shift:
        old = weight
        weight = te.compute(
            old.shape, lambda j, k: (old[j, k].astype("int32") + shift).astype(stored), "shifted"
        )
    rounded, own = quantize_blocks(in_whole_blocks(data, size), "int8", size)
    weight, rows = in_whole_blocks(weight, size), data.shape[:-1]
    k, r = te.reduce_axis((0, size), "k"), te.reduce_axis((0, size), "k")
    block = te.reduce_axis((0, blocks), "block")

    def activation(row: Sequence[Any], b: Any, k: Any) -> Any:
        return rounded(*row, b * size + k).astype("int32")

    def product(*indices: Any) -> Any:
        *row, b, j = indices
        return te.sum(activation(row, b, k) * weight[j, b * size + k].astype("int32"), k)

    products = te.compute((*rows, blocks, columns), product, "block_products")
    factor = 1 if is_table else zero_points + shift
    offsets = te.compute(
        (*rows, blocks), lambda *i: te.sum(activation(i[:-1], i[-1], r), r) * factor, "block_sums"
    )

    def element(*indices: Any) -> Any:
        *row, j = indices
        whole = products(*row, block, j)
        if is_table:
            whole -= (zero_points[j, block].astype("int32") + shift) * offsets(*row, block)
        elif checks.fixed(factor) != 0:
            whole -= offsets(*row, block)
        scale = own(*row, block).astype(real) * scales[j, block].astype(real)
        return te.sum(whole.astype(real) * scale, block).astype(data.dtype)

    result: te.Tensor = te.compute((*rows, columns), element, "block_dense")
    return result


def _sums(data: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    summed = {n: te.reduce_axis((0, data.shape[n]), f"k{n}") for n in axes}

    def element(*indices: Any) -> Any:
        rest = iter(indices)
        place = (summed[n] if n in summed else next(rest) for n in range(data.ndim))
        return te.sum(data(*place).astype("int32"), list(summed.values()))

    shape = [size for n, size in enumerate(data.shape) if n not in summed]
    result: te.Tensor = te.compute(shape, element, f"{data.name}_sums")
    return result


def _zero_point(operator: str, argument: str, value: Any, length: Any) -> Any:
    """What gives it in int32 for an index below `length`, or None if it is 0."""
    check_zero_point(operator, argument, value)
    if isinstance(value, te.Tensor) and not all(checks.fixed(n) == 1 for n in value.shape):
        vector = checks.shaped(operator, argument, value, [length])
        return lambda i: vector[i].astype("int32")
    number = checks.scalar_as(operator, argument, checks.lone(operator, argument, value), "int32")
    return None if checks.fixed(number) == 0 else lambda _: number
