"""The one convolution, for any layout and number of spatial axes, behind all the named ones."""

from typing import Any

import te
from topi import _checks as checks
from topi.nn._layout import check_layout, spatial_letters
from topi.nn._precision import product_dtype, sum_of_products
from topi.nn._window import check_fit, make_windows
from topi.nn.padding import pad

# By letter of the layout: the name of the output's axis, and of the axis that is summed over.
_NAMES = {
    "N": ("nn", ""),
    "C": ("ff", "rc"),
    "D": ("zz", "rz"),
    "H": ("yy", "ry"),
    "W": ("xx", "rx"),
}
_DEPTHWISE_NAMES = {"N": ("b", ""), "C": ("c", ""), "H": ("i", "di"), "W": ("j", "dj")}


def convolve(
    operator: str,
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    *,
    rank: int,
    data_layout: str,
    kernel_layout: str = "",
    groups: Any = 1,
    depthwise: bool = False,
    may_crop: bool = False,
    out_dtype: Any = None,
    pad_value: Any = 0,
    tag: str = "",
) -> te.Tensor:
    """A padding stage, and the sum over channels and windows, in the order of `data_layout`.

    A depthwise kernel has the input channel as its axis I, and the multiplier as its axis O.
    `may_crop` allows a negative padding.
    """
    spatial = spatial_letters(rank)
    check_layout(operator, "data_layout", data_layout, "NC" + spatial)
    if not kernel_layout:
        kernel_layout = "OI" + spatial if data_layout.startswith("NC") else spatial + "IO"
    check_layout(operator, "kernel_layout", kernel_layout, "OI" + spatial)
    checks.tensor(operator, f"the input in layout {data_layout}", data, rank + 2)
    checks.tensor(operator, f"the filter in layout {kernel_layout}", kernel, rank + 2)
    dtype = product_dtype(operator, out_dtype, data, kernel)
    taps = dict(zip(kernel_layout, checks.shape_of(kernel), strict=True))
    groups = checks.integer(operator, "groups", groups, 1)
    if checks.fixed(taps["O"] % groups) != 0 and groups > 1:
        problem = f"groups is {groups}, which must divide the filter's {taps['O']} output channels"
        raise checks.error(operator, problem)
    data = _with_channels(operator, data, data_layout, taps["I"], groups)
    sizes = dict(zip(data_layout, checks.shape_of(data), strict=True))

    lengths, extents = [sizes[x] for x in spatial], [taps[x] for x in spatial]
    listed = make_windows(operator, lengths, extents, stride, dilation, padding, may_crop)
    check_fit(operator, listed)
    windows = dict(zip(spatial, listed, strict=True))
    padded = pad(
        data,
        [windows[x].before if x in windows else 0 for x in data_layout],
        [windows[x].after if x in windows else 0 for x in data_layout],
        pad_value,
        name="PaddedInput" if depthwise else "pad_temp",
    )

    names = _DEPTHWISE_NAMES if depthwise else _NAMES
    summed = {
        x: te.reduce_axis((0, taps["I" if x == "C" else x]), names[x][1])
        for x in data_layout
        if names[x][1]
    }

    def element(*indices: Any) -> Any:
        out = dict(zip(data_layout, indices, strict=True))
        read = out | {x: window.index(out[x], summed[x]) for x, window in windows.items()}
        if depthwise:
            read["C"], copy = _divided(out["C"], taps["O"])
            weight = summed | {"I": read["C"], "O": copy}
        else:
            read["C"] = summed["C"]
            if groups > 1:
                read["C"] += _divided(out["C"], taps["O"] // groups)[0] * taps["I"]
            weight = summed | {"I": summed["C"], "O": out["C"]}
        return sum_of_products(
            padded(*(read[x] for x in data_layout)),
            kernel(*(weight[x] for x in kernel_layout)),
            list(summed.values()),
            dtype,
        )

    shape = sizes | {x: window.positions for x, window in windows.items()}
    shape["C"] = taps["I"] * taps["O"] if depthwise else taps["O"]
    tag = tag or f"{'group_' if groups > 1 else ''}conv{rank}d_{data_layout.lower()}"
    result: te.Tensor = te.compute(
        [shape[x] for x in data_layout],
        element,
        "DepthwiseConv2d" if depthwise else tag,
        tag=tag,
        varargs_names=[names[x][0] for x in data_layout],
    )
    return result


def _divided(index: Any, divisor: Any) -> tuple[Any, Any]:
    return (index, 0) if checks.fixed(divisor) == 1 else (index // divisor, index % divisor)


def _with_channels(
    operator: str, data: te.Tensor, layout: str, per_group: Any, groups: int
) -> te.Tensor:
    own, needed = data.shape[layout.index("C")], per_group * groups
    if checks.fixed(own - needed):
        each = f" ({per_group} in each of {groups} groups)" if groups > 1 else ""
        problem = f"the filter takes {needed} channels{each}, but the input has {own}"
        raise checks.error(operator, problem)
    return checks.shaped(
        operator, "the input", data, [needed if x == "C" else None for x in layout]
    )
