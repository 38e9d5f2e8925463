"""Tensors that a formula fills. Their sizes may be symbolic."""

from typing import Any

import numpy as np

import te
import topi
from te import dtypes
from te.frontend.arrays import elementwise as each
from te.frontend.arrays.operands import dtype_name, operand, result_type, sizes_of, tensor
from te.tensor import Tensor


def asarray(x: Any, dtype: Any = None, *, copy: bool | None = None, device: Any = None) -> Tensor:
    return each.copy(tensor(x, dtype)) if copy else tensor(x, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    return topi.broadcast_to(tensor(fill_value, dtype), sizes_of(shape))


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    return full(shape, 0.0, dtype)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    return full(shape, 1.0, dtype)


def full_like(
    x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Tensor:
    x = tensor(x)
    return full(x.shape if shape is None else shape, fill_value, dtype or x.dtype)


def zeros_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    return full_like(x, 0, dtype, shape=shape)


def ones_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    return full_like(x, 1, dtype, shape=shape)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Tensor:
    start, stop, step = map(operand, (0, start, step) if stop is None else (start, stop, step))
    return topi.arange(start, stop, step, dtype_name(dtype or result_type(start, stop, step)))


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Tensor:
    working = result_type(operand(start), operand(stop), 1.0)
    first, last = tensor(start, working), tensor(stop, working)
    rank = max(first.ndim, last.ndim)
    counts = topi.expand_dims(arange(num), 1, rank)
    step = each.divide(each.subtract(last, first), te.max(num - endpoint, 1))
    values = each.add(each.multiply(tensor(counts, working), step), first)
    if endpoint:
        values = each.where(each.equal(counts, te.max(num - 1, 1)), last, values)
    name = dtype_name(dtype or working)
    return tensor(values if dtypes.is_float(name) else each.floor(values), name)


def _by_diagonal(name: str, rows: Any, columns: Any, test: Any, dtype: Any) -> Tensor:
    shape, kind = (rows, rows if columns is None else columns), dtype_name(dtype or np.float64)
    result: Tensor = te.compute(shape, lambda i, j: test(j - i).astype(kind), name)
    return result


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Tensor:
    return _by_diagonal("T_eye", N, M, lambda offset: offset == k, dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    return _by_diagonal("T_tri", N, M, lambda offset: offset <= k, dtype)
