"""`topi.nn.resize`, under its classic names and with their defaults."""

from collections.abc import Callable
from typing import Any

import te
from topi import _checks
from topi._operators.elementwise import cast
from topi.nn._layout import spatial_axes, spatial_letters
from topi.nn.resampling import resize

_METHODS = {"nearest_neighbor": "nearest", "linear": "linear", "cubic": "cubic"}


def _of_rank(rank: int) -> Callable[..., te.Tensor]:
    name, default_layout = f"image.resize{rank}d", "NC" + spatial_letters(rank)

    def resized(
        data: te.Tensor,
        roi: Any,
        size: Any,
        layout: str = default_layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: Any = -0.5,
        bicubic_exclude: int = 0,
        extrapolation_value: Any = 0.0,
        out_dtype: Any = None,
    ) -> te.Tensor:
        """`topi.nn.resize` to `size`, by "nearest_neighbor", "linear" or "cubic".

        The nearest neighbour is by default rounded down, or half up with "align_corners". `roi` and
        `extrapolation_value` have no effect in the modes of `topi.nn.resize`.
        """
        spatial_axes(name, data, layout, rank)
        _checks.one_of(name, "method", method, list(_METHODS))
        if bicubic_exclude and method == "cubic":
            raise _checks.error(name, "bicubic_exclude must be 0: the edge repeats outward")
        dtype, mode = out_dtype or data.dtype, coordinate_transformation_mode
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        rounding = "round_prefer_ceil" if rounding == "round" else rounding
        if method != "nearest_neighbor" and not _checks.is_float(data.dtype):
            data = cast(data, "float32")
        result = resize(data, size, None, layout, _METHODS[method], mode, rounding, bicubic_alpha)
        return result if result.dtype == dtype else cast(result, dtype)

    resized.__name__ = resized.__qualname__ = f"resize{rank}d"
    return resized


resize1d, resize2d, resize3d = map(_of_rank, (1, 2, 3))
