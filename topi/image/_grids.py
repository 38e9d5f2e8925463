"""Sampling at a grid of coordinates, which run from -1 to 1 across the image."""

from collections.abc import Sequence

import te
from topi import _checks, _sampling
from topi._checks import Scalar, Size
from topi._indices import compute
from topi.nn._layout import replaced, spatial_axes

_METHODS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


@te.tag_scope("affine_grid")
def affine_grid(data: te.Tensor, target_shape: Sequence[Size]) -> te.Tensor:
    """The grid (N, 2, H, W) of `data[n] @ (x, y, 1)`, where x and y run from -1 to 1.

    `target_shape` is (H, W), or (D, H, W) for matrices of 3 x 4.
    """
    name = "image.affine_grid"
    sizes = _checks.sizes(name, "target_shape", target_shape, least=1)
    rank, dtype = len(sizes), _checks.accumulator(_checks.floats(name, "data", data).dtype)
    data = _checks.shaped(name, "data", data, (None, rank, rank + 1))

    def element(n: Scalar, row: Scalar, *at: Scalar) -> Scalar:
        total = data(n, row, rank).astype(dtype)
        for column, (i, size) in enumerate(zip(at[::-1], sizes[::-1], strict=True)):
            unit = (2 * i - (size - 1)).astype(dtype) / te.max(size - 1, 1)
            total += data(n, row, column).astype(dtype) * unit
        return total.astype(data.dtype)

    return compute((data.shape[0], rank, *sizes), element, "T_affine_grid")


@te.tag_scope("grid_sample")
def grid_sample(
    data: te.Tensor,
    grid: te.Tensor,
    method: str = "bilinear",
    layout: str | None = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> te.Tensor:
    """`data` at the coordinates `grid[n, :, *position]`, of which the first is x, along the width.

    `method` is "nearest", "bilinear" or "bicubic". Beyond the edge lie "zeros", the "border" or a
    "reflection". With `align_corners`, -1 and 1 are the centres of the outermost pixels, and
    otherwise their outer edges. A `layout` of None is (N, C, ...) with any number of spatial axes.
    """
    name = "image.grid_sample"
    if layout is None and _checks.tensor(name, "data", data).ndim < 3:
        raise _checks.error(name, f"data must be (N, C, ...), but has shape {data.shape}")
    axes = range(2, data.ndim) if layout is None else spatial_axes(name, data, layout)
    batch, shape = (layout or "N").index("N"), _checks.shape_of(data)
    _checks.one_of(name, "method", method, list(_METHODS))
    _checks.one_of(name, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    wanted = shape[batch], len(axes), *[None] * len(axes)
    grid = _checks.shaped(name, "grid", _checks.floats(name, "grid", grid), wanted)
    lengths, dtype = [shape[axis] for axis in axes], _sampling.working_dtype(data, grid)
    mixes_integers = method != "nearest" and "int" in data.dtype
    if mixes_integers and not _checks.holds(dtype, data.dtype):
        dtype = "float64"

    def held(index: Scalar, size: Size) -> Scalar:
        if padding_mode == "reflection":
            period = te.max(2 * size - 2 if align_corners else 2 * size, 1)
            return te.min(index % period, period - int(not align_corners) - index % period)
        return index if padding_mode == "zeros" else te.min(te.max(index, 0), size - 1)

    def element(*at: Scalar) -> Scalar:
        taps = []
        for n, size in enumerate(lengths):
            unit = grid(at[batch], len(axes) - 1 - n, *(at[x] for x in axes)).astype(dtype) + 1
            place = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
            if method == "nearest" and padding_mode == "zeros":  # a cast would take NaN for 0
                place = te.if_then_else(te.isnan(place), -1, place)
            taps.append([(held(i, size), x) for i, x in _sampling.taps(place, _METHODS[method])])
        terms = _sampling.terms(lambda *place: data(*replaced(at, axes, place)), lengths, taps)
        total: Scalar = sum(terms)
        if mixes_integers:  # a cubic overshoots, and the cast would wrap
            low, high = (te.const(float(x), dtype) for x in _checks.whole_range(data.dtype))
            total = te.min(te.max(total, low), high)
        return total.astype(data.dtype)

    return compute(replaced(shape, axes, grid.shape[2:]), element, "T_grid_sample")
