"""Functions that move elements, and change none."""

import math
from collections.abc import Sequence
from typing import Any

import te
import topi
from te.frontend.arrays import elementwise as each
from te.frontend.arrays.indexing import along_axis, getitem
from te.frontend.arrays.operands import (
    Axes,
    axes_of,
    axis_of,
    mapped,
    result_type,
    sizes_of,
    tensor,
    view_of,
)
from te.ir.arrays import active
from te.tensor import Tensor


def shape(x: Any) -> tuple[Any, ...]:
    return tuple(map(te.tir.simplify, tensor(x).shape))


def ndim(x: Any) -> int:
    return tensor(x).ndim


def size(x: Any, axis: int | None = None) -> Any:
    return math.prod(shape(x)[n] for n in axes_of(axis, ndim(x)))


def reshape(x: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    x = tensor(x)
    if order not in ("C", "F"):
        raise te.DefinitionError(f'A tensor has no layout, so order is "C" or "F", not {order!r}.')
    if order == "F":
        return transpose(reshape(transpose(x), sizes_of(shape)[::-1]))
    return view_of(x, topi.reshape(x, sizes_of(shape)))


def ravel(x: Any, order: str = "C") -> Tensor:
    return reshape(x, size(x), order)


def transpose(x: Any, axes: Axes = None) -> Tensor:
    x = tensor(x)
    return view_of(x, topi.transpose(x, None if axes is None else sizes_of(axes)))


permute_dims = transpose


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    a, b = axis_of(axis1, ndim(x)), axis_of(axis2, ndim(x))
    return transpose(x, [{a: b, b: a}.get(n, n) for n in range(ndim(x))])


def matrix_transpose(x: Any) -> Tensor:
    return swapaxes(x, -1, -2)


def moveaxis(x: Any, source: Axes, destination: Axes) -> Tensor:
    moved, places = axes_of(source, ndim(x)), axes_of(destination, ndim(x))
    if len(moved) != len(places):
        raise te.DefinitionError(f"moveaxis cannot move axes {source} to {destination}.")
    chosen, rest = (
        dict(zip(places, moved, strict=True)),
        (n for n in range(ndim(x)) if n not in moved),
    )
    return transpose(x, [chosen[n] if n in chosen else next(rest) for n in range(ndim(x))])


def expand_dims(x: Any, axis: Axes = 0) -> Tensor:
    rank = ndim(x) + len(sizes_of(axis))
    new = axes_of(axis, rank)
    return getitem(tensor(x), tuple(None if n in new else slice(None) for n in range(rank)))


def squeeze(x: Any, axis: Axes = None) -> Tensor:
    x = tensor(x)
    if axis is None and (trace := active.trace):  # where a symbolic size may be 1
        axis = [n for n, k in enumerate(x.shape) if trace.knows(k) and trace.decide(k.equal(1))]
    return view_of(x, topi.squeeze(x, axis))


def atleast_1d(x: Any) -> Tensor:
    return tensor(x) if ndim(x) else expand_dims(x)


def atleast_2d(x: Any) -> Tensor:
    return tensor(x) if ndim(x) > 1 else expand_dims(atleast_1d(x))


def flip(x: Any, axis: Axes = None) -> Tensor:
    x = tensor(x)
    return view_of(x, topi.flip(x, axis))


def broadcast_to(x: Any, shape: Any) -> Tensor:
    x = tensor(x)
    return view_of(x, topi.broadcast_to(x, sizes_of(shape)))


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    tensors = list(map(tensor, arrays))
    return tuple(mapped("broadcast", lambda first, *_: first, x, *tensors) for x in tensors)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise te.DefinitionError(f'meshgrid: indexing must be "xy" or "ij", got {indexing!r}.')
    count = len(arrays)
    places = [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else range(count)
    lines = (
        expand_dims(ravel(x), [n for n in range(count) if n != place])
        for x, place in zip(arrays, places, strict=True)
    )
    return broadcast_arrays(*lines)


def _common(arrays: Sequence[Any], dtype: Any) -> list[Tensor]:
    tensors = list(map(tensor, unstack(arrays) if isinstance(arrays, Tensor) else arrays))
    if not tensors:
        raise te.DefinitionError("There must be at least one array to join.")
    return [tensor(x, dtype or result_type(*tensors)) for x in tensors]


def concat(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    parts = _common(arrays, dtype)
    return topi.concatenate(list(map(ravel, parts)) if axis is None else parts, axis or 0)


def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Tensor:
    return topi.stack(_common(arrays, dtype), axis)


def vstack(arrays: Sequence[Any]) -> Tensor:
    return concat(list(map(atleast_2d, arrays)))


def hstack(arrays: Sequence[Any]) -> Tensor:
    parts = list(map(atleast_1d, arrays))
    return concat(parts, int(parts[0].ndim > 1))


def column_stack(arrays: Sequence[Any]) -> Tensor:
    return concat([x if ndim(x) > 1 else transpose(atleast_2d(x)) for x in arrays], 1)


def append(x: Any, values: Any, axis: int | None = None) -> Tensor:
    return concat([x, values], axis)


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x = tensor(x)
    return [view_of(x, part) for part in topi.split(x, indices_or_sections, axis)]


def unstack(x: Any, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(along_axis(tensor(x), axis, n) for n in range(size(x, axis)))


def tile(x: Any, reps: Any) -> Tensor:
    return topi.tile(tensor(x), sizes_of(reps))


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    return topi.repeat(tensor(x), repeats, axis)


def roll(x: Any, shift: Any, axis: Axes = None) -> Tensor:
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), shape(x))
    x, shifts, axes = tensor(x), sizes_of(shift), sizes_of(axis)
    count = max(len(shifts), len(axes))
    if {len(shifts), len(axes)} - {1, count}:
        raise te.DefinitionError(f"roll has {len(shifts)} shifts for {len(axes)} axes.")

    def element(*at: Any) -> Any:
        moved = list(at)
        for n in range(count):
            along = axis_of(axes[n % len(axes)], x.ndim)
            back = moved[along] - shifts[n % len(shifts)] % x.shape[along]
            moved[along] = te.if_then_else(back < 0, back + x.shape[along], back)
        return x(*moved)

    result: Tensor = te.compute(x.shape, element, "T_roll")
    return result


def _mirrored(index: Any, size: Any, repeats_edge: bool) -> Any:
    period = te.max(2 * size - 2 * (not repeats_edge), 1)
    return te.min(index % period, period - repeats_edge - index % period)


_PADDINGS = {
    "edge": lambda index, size: te.min(te.max(index, 0), size - 1),
    "wrap": lambda index, size: index % size,
    "reflect": lambda index, size: _mirrored(index, size, False),
    "symmetric": lambda index, size: _mirrored(index, size, True),
}


def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    x, widths = tensor(x), sizes_of(pad_width)
    pairs = [sizes_of(w) for w in widths] if sizes_of(widths[0]) != (widths[0],) else [widths]
    pairs = pairs * x.ndim if len(pairs) == 1 else pairs
    before, after = [pair[0] for pair in pairs], [pair[-1] for pair in pairs]
    if (
        len(pairs) != x.ndim
        or any(len(pair) > 2 for pair in pairs)
        or mode not in ("constant", *_PADDINGS)
    ):
        raise te.DefinitionError(
            f"pad of rank {x.ndim} cannot take {pad_width!r} in mode {mode!r}. The modes are "
            f"constant, {', '.join(_PADDINGS)}."
        )
    if mode == "constant":
        result = topi.nn.pad(x, before, after, tensor(constant_values, x.dtype))
    else:
        sizes = [n + low + high for n, low, high in zip(x.shape, before, after, strict=True)]
        result = te.compute(
            sizes,
            lambda *at: x(*map(lambda i, low, n: _PADDINGS[mode](i - low, n), at, before, x.shape)),
            "T_pad",
        )
    return te.require(
        result, te.all(True, *(n >= 0 for n in before + after)), "pad takes no negative width."
    )


def _triangle(x: Any, k: Any, upper: bool) -> Tensor:
    x = tensor(x)
    return topi.trilu(broadcast_to(x, x.shape * 2) if x.ndim == 1 else x, k, upper)


def tril(x: Any, k: Any = 0) -> Tensor:
    return _triangle(x, k, False)


def triu(x: Any, k: Any = 0) -> Tensor:
    return _triangle(x, k, True)


def diagonal(x: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    row, column = te.max(-offset, 0), te.max(offset, 0)
    count = te.max(te.min(x.shape[-2] - row, x.shape[-1] - column), 0)
    element = lambda *at: x(*at[:-1], at[-1] + row, at[-1] + column)  # noqa: E731
    return view_of(x, te.compute((*x.shape[:-2], count), element, "T_diagonal"))


def diag(x: Any, k: int = 0) -> Tensor:
    if (x := tensor(x)).ndim not in (1, 2):
        raise te.DefinitionError(f"diag takes a vector or a matrix, not rank {x.ndim}.")
    if x.ndim == 2:
        return diagonal(x, k)

    def element(i: Any, j: Any) -> Any:
        return te.if_then_else(j - i == k, x(te.min(i, j)), te.const(0, x.dtype))

    result: Tensor = te.compute((x.shape[0] + abs(k),) * 2, element, "T_diag")
    return result


def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x = tensor(x)
    edge = [1 if d == axis_of(axis, x.ndim) else extent for d, extent in enumerate(x.shape)]
    parts = [y if ndim(y) else broadcast_to(y, edge) for y in (prepend, x, append) if y is not None]
    x = concat(parts, axis) if len(parts) > 1 else x
    for _ in range(n):
        later, earlier = (along_axis(x, axis, part) for part in (slice(1, None), slice(-1)))
        x = (each.not_equal if x.dtype == "bool" else each.subtract)(later, earlier)
    return tensor(x)


def sliding_window_view(x: Any, window_shape: Any, axis: Axes = None) -> Tensor:
    x, windows = tensor(x), sizes_of(window_shape)
    axes = range(x.ndim) if axis is None else [axis_of(n, x.ndim) for n in sizes_of(axis)]
    if len(axes) != len(windows):
        raise te.DefinitionError(
            f"A window of shape {windows} cannot slide along {len(axes)} axes."
        )
    sizes = list(x.shape)
    for along, window in zip(axes, windows, strict=True):
        sizes[along] -= window - 1

    def element(*at: Any) -> Any:
        place = list(at[: x.ndim])
        for along, offset in zip(axes, at[x.ndim :], strict=True):
            place[along] += offset
        return x(*place)

    result = te.compute((*sizes, *windows), element, "T_windows")
    fits = te.all(*(sizes[n] > 0 for n in axes))
    return view_of(x, te.require(result, fits, f"A window of shape {windows} is too large."))
