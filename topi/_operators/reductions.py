"""Reductions over some axes of a tensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import te
from topi import _checks, tag
from topi._checks import Scalar, Size
from topi._indices import compute, flattened

Axes: TypeAlias = int | Sequence[int] | None

# Nearly any sum of these would wrap.
_WIDER = {f"{kind}{bits}": f"{kind}64" for kind in ("int", "uint") for bits in (4, 8, 16)}


def _reduce(
    operator: str,
    data: te.Tensor,
    axis: Axes,
    keepdims: bool,
    fold: Callable[[Scalar, list[Any]], Scalar],
) -> te.Tensor:
    """The tensor of `fold(element, reduce axes)`."""
    _checks.tensor(operator, "data", data)
    reduced = sorted(_checks.axes(operator, "axis", axis, data.ndim))
    over = {n: te.reduce_axis((0, data.shape[n]), f"k{n}") for n in reduced}
    kept = [n for n in range(data.ndim) if keepdims or n not in over]

    def element(*indices: Scalar) -> Scalar:
        position = dict(zip(kept, indices, strict=True)) | over
        return fold(data(*(position[n] for n in range(data.ndim))), list(over.values()))

    shape: list[Size] = [1 if n in over else data.shape[n] for n in kept]
    with te.tag_scope(tag.COMM_REDUCE_IDX if operator.startswith("arg") else tag.COMM_REDUCE):
        return compute(shape, element, f"{data.name}_red")


def total_dtype(operator: str, data: te.Tensor, dtype: Any, count: Size) -> str:
    """The dtype of a sum or a product of `count` elements, unless `dtype` names one."""
    if dtype is not None:
        return _checks.dtype(operator, "dtype", dtype)
    if data.dtype == "bool":
        return _counting_dtype(count)
    return _WIDER.get(data.dtype, data.dtype)


def _counting_dtype(largest: Size) -> str:
    return "int32" if (_checks.fixed(largest) or 0) < 2**31 else "int64"


def _count(operator: str, data: te.Tensor, axis: Axes) -> Size:
    """How many elements go into each result."""
    shape = _checks.shape_of(_checks.tensor(operator, "data", data))
    return math.prod(shape[n] for n in sorted(_checks.axes(operator, "axis", axis, data.ndim)))


def _total(
    operator: str,
    reducer: Callable[..., Scalar],
    data: te.Tensor,
    axis: Axes,
    keepdims: bool,
    dtype: Any,
) -> te.Tensor:
    count = _count(operator, data, axis)
    name = total_dtype(operator, data, dtype, count)

    def fold(value: Scalar, axes: list[Any]) -> Scalar:
        return reducer(value.astype(_checks.accumulator(name)), axes).astype(name)

    result = _reduce(operator, data, axis, keepdims, fold)
    is_counting = data.dtype == "bool" and dtype is None and reducer is te.sum
    return _checks.require_held(operator, result, count, "counts") if is_counting else result


product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype), "prod")


def sum(data: te.Tensor, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> te.Tensor:
    """The sum over `axis`, in `dtype`. 16-bit floats are added in float32.

    By default, integers of up to 16 bits give 64 bits, bools int32, and others their own dtype.
    """
    return _total("sum", te.sum, data, axis, keepdims, dtype)


def prod(
    data: te.Tensor, axis: Axes = None, keepdims: bool = False, dtype: Any = None
) -> te.Tensor:
    """The product over `axis`, with the dtypes of `sum`."""
    return _total("prod", product, data, axis, keepdims, dtype)


def max(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The largest element over `axis`, or NaN if there is one."""
    return _reduce("max", data, axis, keepdims, te.max)


def min(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The smallest element over `axis`, or NaN if there is one."""
    return _reduce("min", data, axis, keepdims, te.min)


def all(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """Whether every element over `axis` is nonzero."""
    return _reduce("all", data, axis, keepdims, lambda x, axes: te.min(x.astype("bool"), axes))


def any(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """Whether some element over `axis` is nonzero."""
    return _reduce("any", data, axis, keepdims, lambda x, axes: te.max(x.astype("bool"), axes))


def _index_reducer(name: str, largest: bool, last: bool) -> Callable[..., Any]:
    """Picks among (index, value) pairs by a total order, so no grouping changes the winner."""

    def no_worse(a: Scalar, b: Scalar) -> Scalar:
        return te.any(a >= b if largest else a <= b, te.isnan(a))

    def combine(a: Sequence[Scalar], b: Sequence[Scalar]) -> tuple[Scalar, Scalar]:
        wins_ties = a[0] > b[0] if last else a[0] <= b[0]
        keep = te.if_then_else(wins_ties, no_worse(a[1], b[1]), ~no_worse(b[1], a[1]))
        return te.if_then_else(keep, a[0], b[0]), te.if_then_else(keep, a[1], b[1])

    def identity(index_type: str, dtype: str) -> tuple[Scalar, Scalar]:
        # The start ties only with the worst value. If it wins that tie, every element is as bad.
        if _checks.is_float(dtype):
            return 0, -math.inf if largest else math.inf
        return 0, te.min_value(dtype) if largest else te.max_value(dtype)

    return te.comm_reducer(combine, identity, name)


def _locate(
    operator: str, data: te.Tensor, axis: Axes, keepdims: bool, last: bool, dtype: Any
) -> te.Tensor:
    count = _count(operator, data, axis)
    name = _counting_dtype(count) if dtype is None else _checks.dtype(operator, "dtype", dtype)
    _checks.one_of(operator, "dtype", name, ["int32", "int64"])

    def fold(value: Scalar, axes: list[Any]) -> Scalar:
        # An index as wide as the value shares its mask in vector code.
        working = "int64" if value.dtype.endswith("64") else name
        index = te.tir.Cast(working, flattened(axes, [item.dom.extent for item in axes]))
        reducer = _index_reducer(operator, operator == "argmax", last)
        return reducer((index, value), axes)[0].astype(name)

    result = _reduce(operator, data, axis, keepdims, fold)
    empty = _checks.error(operator, f"data of shape {data.shape} is empty along axis")
    te.require(result, count > 0, str(empty))
    return _checks.require_held(operator, result, count - 1, "indices")


def argmax(
    data: te.Tensor,
    axis: Axes = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    dtype: Any = None,
) -> te.Tensor:
    """The index of the first (or last) largest element over `axis`. A NaN beats any number.

    Several axes are counted through in row-major order. `dtype` is int32 by default, or int64
    from a fixed count of 2**31.
    """
    return _locate("argmax", data, axis, keepdims, select_last_index, dtype)


def argmin(
    data: te.Tensor,
    axis: Axes = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    dtype: Any = None,
) -> te.Tensor:
    """The index of the first (or last) smallest element over `axis`. A NaN beats any number.

    Several axes are counted through in row-major order. `dtype` is int32 by default, or int64
    from a fixed count of 2**31.
    """
    return _locate("argmin", data, axis, keepdims, select_last_index, dtype)
