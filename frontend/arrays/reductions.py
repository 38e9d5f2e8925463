"""Reductions, running totals and order, with NumPy's dtypes."""

import math
from collections.abc import Callable
from typing import Any

import te
import topi
from te import dtypes
from te.frontend.arrays import elementwise as each
from te.frontend.arrays.operands import Axes, axes_of, axis_of, dtype_name, result_type, tensor
from te.frontend.arrays.shapes import ravel
from te.tensor import Tensor


def _total_dtype(x: Tensor, dtype: Any) -> str:
    if dtype is not None:
        return dtype_name(dtype)
    return x.dtype if dtypes.is_float(x.dtype) else "uint64" if "uint" in x.dtype else "int64"


def _count(x: Tensor, axis: Axes) -> Any:
    return math.prod(x.shape[n] for n in axes_of(axis, x.ndim))


def _masked(x: Any, where: Any, identity: Any) -> Tensor:
    return tensor(x) if where is True else each.where(where, x, identity)


def sum(
    x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    x = _masked(x, where, False)
    return topi.sum(x, axes_of(axis, x.ndim), keepdims, _total_dtype(x, dtype))


def prod(
    x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    x = _masked(x, where, True)
    return topi.prod(x, axes_of(axis, x.ndim), keepdims, _total_dtype(x, dtype))


def _extreme(name: str, join: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def extreme(
        x: Any, axis: Axes = None, *, keepdims: bool = False, initial: Any = None
    ) -> Tensor:
        x = tensor(x)
        result = getattr(topi, name)(x, axes_of(axis, x.ndim), keepdims)
        if initial is not None:
            return join(result, tensor(initial, x.dtype))
        return te.require(result, _count(x, axis) > 0, f"{name} of no elements has no value.")

    return extreme


max, min = _extreme("max", each.maximum), _extreme("min", each.minimum)


def ptp(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return each.subtract(max(x, axis, keepdims=keepdims), min(x, axis, keepdims=keepdims))


def all(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return topi.all(tensor(x), axis, keepdims)


def any(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return topi.any(tensor(x), axis, keepdims)


def count_nonzero(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return sum(tensor(x, "bool"), axis, keepdims=keepdims)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return topi.argmax(tensor(x), axis, keepdims, dtype="int64")


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return topi.argmin(tensor(x), axis, keepdims, dtype="int64")


def _widened(x: Any, dtype: Any) -> tuple[Tensor, str]:
    """The values in the dtype that statistics are taken in, and the dtype of the result."""
    x = tensor(x)
    result = result_type(x, 1.0) if dtype is None else dtype_name(dtype)
    return tensor(x, dtypes.promote(result, "float32")), result


def mean(x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    x, result = _widened(x, dtype)
    return tensor(each.divide(sum(x, axis, keepdims=keepdims), _count(x, axis)), result)


def _variance(x: Tensor, axis: Axes, keepdims: bool, correction: Any) -> Tensor:
    squares = each.square(each.subtract(x, mean(x, axis, keepdims=True)))
    return each.divide(
        sum(squares, axis, keepdims=keepdims), te.max(_count(x, axis) - correction, 0)
    )


def var(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    ddof: Any = 0,
    correction: Any = 0,
) -> Tensor:
    x, result = _widened(x, dtype)
    return tensor(_variance(x, axis, keepdims, ddof + correction), result)


def std(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    ddof: Any = 0,
    correction: Any = 0,
) -> Tensor:
    x, result = _widened(x, dtype)
    return tensor(each.sqrt(_variance(x, axis, keepdims, ddof + correction)), result)


def average(x: Any, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    x, weights = tensor(x), tensor(weights)
    if weights.ndim == 1 < x.ndim:
        weights = topi.expand_dims(weights, 1, x.ndim - 1 - axis_of(axis, x.ndim))
    weights = topi.broadcast_to(tensor(weights, result_type(x, weights, 1.0)), x.shape)
    totals = (sum(y, axis, keepdims=keepdims) for y in (each.multiply(x, weights), weights))
    return each.divide(*totals)


def nansum(x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return sum(x, axis, dtype, keepdims=keepdims, where=each.logical_not(each.isnan(x)))


def nanmean(x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    x, result = _widened(x, dtype)
    count = sum(each.logical_not(each.isnan(x)), axis, x.dtype, keepdims=keepdims)
    return tensor(each.divide(nansum(x, axis, keepdims=keepdims), count), result)


def vector_norm(x: Any, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    x, result = _widened(x, None)
    size = each.abs(x)
    if ord in (math.inf, -math.inf):
        extreme, initial = (max, 0) if ord > 0 else (min, None)
        return tensor(extreme(size, axis, keepdims=keepdims, initial=initial), result)
    total = sum(
        each.pow(size, ord) if ord else each.not_equal(x, 0), axis, x.dtype, keepdims=keepdims
    )
    return tensor(each.pow(total, 1 / ord) if ord else total, result)


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    if ord not in (None, "fro") and len(axes_of(axis, tensor(x).ndim)) != 1:
        raise te.DefinitionError(
            f"norm of a matrix takes only the Frobenius norm, not ord={ord!r}."
        )
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


def _running(function: Callable[..., Tensor], start: int) -> Callable[..., Tensor]:
    def running(
        x: Any, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
    ) -> Tensor:
        x = tensor(x)
        result = function(x, axis, _total_dtype(x, dtype))
        if not include_initial:
            return result
        along = axis_of(axis or 0, result.ndim)
        before = [int(n == along) for n in range(result.ndim)]
        return topi.nn.pad(result, before, [0] * result.ndim, start)

    return running


cumsum = cumulative_sum = _running(topi.cumsum, 0)
cumprod = cumulative_prod = _running(topi.cumprod, 1)


def sort(
    x: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: Any = None
) -> Tensor:
    return topi.sort(ravel(x) if axis is None else tensor(x), axis or 0, not descending)


def argsort(
    x: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: Any = None
) -> Tensor:
    values = ravel(x) if axis is None else tensor(x)
    return topi.argsort(values, None, axis or 0, not descending, "int64")


def searchsorted(x: Any, values: Any, side: str = "left") -> Tensor:
    if side not in ("left", "right"):
        raise te.DefinitionError(f'searchsorted: side must be "left" or "right", got {side!r}.')
    pair = tensor(x), tensor(values)
    dtype = result_type(*pair)
    return topi.searchsorted(
        tensor(pair[0], dtype), tensor(pair[1], dtype), side == "right", "int64"
    )
