"""Running sums and products, in linear work. Floats accumulate in float64, so they do not drift."""

from collections.abc import Callable
from operator import add, mul
from typing import Any

import te
from topi import _checks
from topi._checks import Scalar
from topi._indices import compute, inserted, spliced
from topi._operators.reductions import total_dtype
from topi._operators.reshaping import flat_if_no_axis, flip


def _running(
    name: str,
    combine: Callable[[Scalar, Scalar], Scalar],
    identity: int,
    data: te.Tensor,
    dtype: str,
    exclusive: bool,
    axis: int,
) -> te.Tensor:
    shape, working = _checks.shape_of(data), "float64" if _checks.is_float(dtype) else dtype
    others = spliced(shape, axis)
    state = te.placeholder((shape[axis] + 1, *others), working, f"{name}_state")

    def step(t: Scalar, *at: Scalar) -> Scalar:
        return combine(state(t - 1, *at), data(*inserted(at, axis, t - 1)).astype(working))

    def element(*at: Scalar) -> Scalar:
        return totals(at[axis] + int(not exclusive), *spliced(at, axis)).astype(dtype)

    start = compute((1, *others), lambda *_: te.const(identity, working), f"{name}_start")
    totals = te.scan(start, compute(state.shape, step, f"{name}_step"), state, name=f"{name}_scan")
    return compute(shape, element, name)


@te.tag_scope("cumsum")
def cumsum(
    data: te.Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None
) -> te.Tensor:
    """out[..., i, ...] = sum of data[..., k, ...] for k <= i, or for k < i if `exclusive`.

    An axis of None flattens `data` first. `dtype` is that of the result, by default as in `sum`.
    """
    data, along = flat_if_no_axis("cumsum", _checks.tensor("cumsum", "data", data), axis)
    name = total_dtype("cumsum", data, dtype, data.shape[along])
    result = _running("T_cumsum", add, 0, data, name, bool(exclusive), along)
    back = along - data.ndim  # a head may have more dimensions in front

    def from_the_end(head: te.Tensor) -> te.Tensor:
        return flip(cumsum(flip(head, back), back, exclusive=exclusive), back)

    te.set_gradient(result, data, from_the_end)
    if data.dtype == "bool" and dtype is None:
        _checks.require_held("cumsum", result, data.shape[along], "counts")
    return result


@te.tag_scope("cumprod")
def cumprod(
    data: te.Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None
) -> te.Tensor:
    """As `cumsum`, with products. The gradient is the reverse scan, so it is right at zeros."""
    data, along = flat_if_no_axis("cumprod", _checks.tensor("cumprod", "data", data), axis)
    name = total_dtype("cumprod", data, dtype, 1)
    return _running("T_cumprod", mul, 1, data, name, bool(exclusive), along)
