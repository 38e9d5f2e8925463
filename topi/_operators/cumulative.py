"""Running sums, in linear work. Floats are added in float64, where they neither stall nor drift."""

from typing import Any

import te
from topi import _checks
from topi._checks import Scalar
from topi._indices import compute, inserted, spliced
from topi._operators.reductions import total_dtype
from topi._operators.reshaping import flat_if_no_axis, flip


def _sums(data: te.Tensor, dtype: str, exclusive: bool, axis: int) -> te.Tensor:
    shape, working = _checks.shape_of(data), "float64" if _checks.is_float(dtype) else dtype
    others = spliced(shape, axis)
    state = te.placeholder((shape[axis] + 1, *others), working, "T_cumsum_state")

    def step(t: Scalar, *at: Scalar) -> Scalar:
        return state(t - 1, *at) + data(*inserted(at, axis, t - 1)).astype(working)

    def element(*at: Scalar) -> Scalar:
        return sums(at[axis] + int(not exclusive), *spliced(at, axis)).astype(dtype)

    start = compute((1, *others), lambda *_: te.const(0, working), "T_cumsum_start")
    sums = te.scan(start, compute(state.shape, step, "T_cumsum_step"), state, name="T_cumsum_scan")
    return compute(shape, element, "T_cumsum")


@te.tag_scope("cumsum")
def cumsum(
    data: te.Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None
) -> te.Tensor:
    """out[..., i, ...] = sum of data[..., k, ...] for k <= i, or for k < i if `exclusive`.

    An axis of None flattens `data` first. `dtype` is that of the result, by default as in `sum`.
    """
    data, along = flat_if_no_axis("cumsum", _checks.tensor("cumsum", "data", data), axis)
    name = total_dtype("cumsum", data, dtype, data.shape[along])
    result = _sums(data, name, bool(exclusive), along)
    back = along - data.ndim  # a head may have more dimensions in front

    def from_the_end(head: te.Tensor) -> te.Tensor:
        return flip(cumsum(flip(head, back), back, exclusive=exclusive), back)

    te.set_gradient(result, data, from_the_end)
    if data.dtype == "bool" and dtype is None:
        _checks.require_held("cumsum", result, data.shape[along], "counts")
    return result
