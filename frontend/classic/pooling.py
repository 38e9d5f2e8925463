"""The classic `ceil_mode`, which also keeps a last window that starts after the data."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import te
from topi import nn, testing, utils

_POOLS = {1: nn.pool1d, 2: nn.pool2d, 3: nn.pool3d}
_AMOUNTS = {1: nn.utils.get_pad_tuple1d, 2: nn.utils.get_pad_tuple, 3: nn.utils.get_pad_tuple3d}


def _with_last_window(sizes: Any, kernel: Any, stride: Any, dilation: Any, padding: Any) -> Any:
    """`padding`, with room for that window. No other window reaches what is added."""
    rank = len(sizes)
    taps, strides, gaps = (
        utils.get_const_tuple(x if isinstance(x, list | tuple) else [x] * rank)
        for x in (kernel, stride, dilation)
    )
    spans = [(count - 1) * gap + 1 for count, gap in zip(taps, gaps, strict=True)]
    amounts = list(_AMOUNTS[rank](padding, spans))
    for axis, (size, span, step) in enumerate(zip(sizes, spans, strides, strict=True)):
        before, after = amounts[axis], amounts[rank + axis]
        if (after + step <= span) is not True:  # otherwise every window starts in the data
            overhang = (span - before - size - after) % step
            amounts[rank + axis] += te.if_then_else(after + overhang >= span, overhang, 0)
    return utils.get_const_tuple(amounts)


def _spatial(shape: Any, layout: str) -> list[Any]:
    return [shape[layout.index(letter)] for letter in "DHW" if letter in layout]


def _classic(pool: Callable[..., te.Tensor], rank: int) -> Callable[..., te.Tensor]:
    @functools.wraps(pool)
    def pooled(*positional: Any, **named: Any) -> te.Tensor:
        call = inspect.signature(pool).bind(*positional, **named)
        call.apply_defaults()
        given = call.arguments
        if given["ceil_mode"]:
            data, layout = given["data"], given["layout"]
            window = given["kernel"], given["stride"], given.get("dilation", 1), given["padding"]
            _POOLS[rank](data, *window, given["pool_type"], True, layout)  # checks the arguments
            given["padding"] = _with_last_window(_spatial(data.shape, layout), *window)
        return pool(**given)

    return pooled


OPERATORS = {
    name: _classic(getattr(nn, name), rank)
    for name, rank in {"pool": 2, "pool1d": 1, "pool2d": 2, "pool3d": 3, "pool_grad": 2}.items()
}


def poolnd_python(
    np_data: Any,
    kernel: Any,
    strides: Any,
    dilation: Any,
    padding_before: Any,
    padding_after: Any,
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: Any = None,
    layout: str | None = None,
) -> Any:
    """The reference. Where padding counts, its maximum of nothing but padding is 0."""
    if ceil_mode:
        sizes = np_data.shape[-len(kernel) :] if layout is None else _spatial(np_data.shape, layout)
        amounts = *padding_before, *padding_after
        padding_after = _with_last_window(sizes, kernel, strides, dilation, amounts)[len(kernel) :]
    window = kernel, strides, dilation, padding_before, padding_after
    options = *window, pool_type, count_include_pad, ceil_mode
    result = testing.poolnd_python(np_data, *options, dtype, layout)
    if pool_type == "max" and count_include_pad:
        has_data = testing.poolnd_python(np.ones(np_data.shape, "uint8"), *options, None, layout)
        result[has_data == 0] = 0
    return result
