"""NumPy versions of the operators that index and rearrange."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi.testing._references import Array


def gather_python(data: Array, axis: int, indices: Array) -> Array:
    """out[p..., i, q...] = data[p..., indices[p..., i, q...], q...]."""
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return data[tuple(places)]


def gather_nd_python(a_np: Array, indices_np: Array) -> Array:
    """`a_np` at the tuples that lie along the first axis of `indices_np`."""
    return np.asarray(a_np[tuple(indices_np.astype("int64"))])


def _slices(
    rank: int, begin: Any, end: Any, strides: Any, slice_mode: str = "end", axes: Any = None
) -> tuple[slice, ...]:
    found = [slice(None)] * rank
    entries = itertools.zip_longest(begin, end, () if strides is None else strides)
    along = range(rank) if axes is None else axes
    for axis, (first, last, step) in zip(along, entries, strict=False):
        if slice_mode == "size":
            stop = None if last is None or last < 0 else (first or 0) + last
            # A count from a negative start must not wrap to the front.
            last, step = None if stop is None or (first or 0) < 0 <= stop else stop, None
        found[axis] = slice(first, last, step)
    return tuple(found)


def strided_slice_python(
    data: Array, begin: Any, end: Any, strides: Any, slice_mode: str = "end", axes: Any = None
) -> Array:
    """data[begin[0]:end[0]:strides[0], ...]. With the `slice_mode` "size", `end` holds counts."""
    return data[_slices(data.ndim, begin, end, strides, slice_mode, axes)]


def strided_set_python(data: Array, v: Array, begin: Any, end: Any, strides: Any) -> Array:
    """A copy of `data` with that slice set to `v`."""
    out = data.copy()
    out[_slices(data.ndim, begin, end, strides)] = v
    return out


def one_hot(
    indices: Array, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any
) -> Array:
    """`on_value` at each index along a new axis, and `off_value` elsewhere."""
    is_on = np.moveaxis(indices[..., None] == np.arange(depth), -1, axis)
    return np.asarray(np.where(is_on, on_value, off_value), dtype)


def sequence_mask(data: Array, valid_length: Array, mask_value: Any, axis: int) -> Array:
    """`mask_value` from each length on. Of the first two axes, `axis` is time."""
    out = data.copy()
    for sequence, length in zip(np.moveaxis(out, 1 - axis, 0), valid_length, strict=True):
        sequence[max(int(length), 0) :] = mask_value
    return out


def matrix_set_diag(
    input_np: Array, diagonal: Array, k: Any = 0, align: str = "RIGHT_LEFT"
) -> Array:
    """`input_np` with diagonal `k` replaced, or those from k[0] to k[1], the highest first."""
    out, band = input_np.copy(), np.atleast_1d(k)
    rows = diagonal if diagonal.ndim == out.ndim else diagonal[..., None, :]
    for n, offset in enumerate(range(band[-1], band[0] - 1, -1)):
        i, j = np.nonzero(np.eye(out.shape[-2], out.shape[-1], offset))
        start = rows.shape[-1] - len(i) if align.split("_")[offset < 0] == "RIGHT" else 0
        out[..., i, j] = rows[..., n, start : start + len(i)]
    return out


def searchsorted_ref(sorted_sequence: Array, values: Array, right: bool, out_dtype: Any) -> Array:
    """`np.searchsorted`, row by row unless the sequence is a vector."""
    out = np.empty(values.shape, out_dtype)
    for row in np.ndindex(sorted_sequence.shape[:-1]):
        out[row] = np.searchsorted(sorted_sequence[row], values[row], "right" if right else "left")
    return out


# The axes of the deep form, by their places in (n, c, h, row, w, column).
_DEEP_ORDERS = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}
_DEEP_ORDERS["CDR"] = _DEEP_ORDERS["CRD"]


def space_to_depth_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    """Of NCHW data: each block of pixels moves into the channels."""
    (n, c, h, w), size = data.shape, block_size
    blocks = data.reshape(n, c, h // size, size, w // size, size).transpose(_DEEP_ORDERS[mode])
    return blocks.reshape(n, c * size * size, h // size, w // size)


def depth_to_space_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    """The inverse of `space_to_depth_python`."""
    (n, c, h, w), size, order = data.shape, block_size, _DEEP_ORDERS[mode]
    wide = n, c // size**2, h, size, w, size
    blocks = data.reshape([wide[axis] for axis in order]).transpose(np.argsort(order))
    return blocks.reshape(n, wide[1], h * size, w * size)


def _phases(block_shape: Sequence[int]) -> list[tuple[slice, ...]]:
    """For each place in a block, the index of its elements in a whole batch."""
    return [
        (slice(None), *(slice(i, None, n) for i, n in zip(place, block_shape, strict=True)))
        for place in np.ndindex(*block_shape)
    ]


def space_to_batch_nd_python(
    data: Array, block_shape: Sequence[int], pad_before: Any, pad_after: Any, pad_value: Any = 0
) -> Array:
    """Pads the axes after the first, and makes a batch of each place within a block."""
    amounts = [(0, 0), *zip(pad_before, pad_after, strict=True)]
    padded = np.pad(
        data, amounts + [(0, 0)] * (data.ndim - len(amounts)), constant_values=pad_value
    )
    return np.concatenate([padded[phase] for phase in _phases(block_shape)])


def batch_to_space_nd_python(
    data: Array, block_shape: Sequence[int], crop_begin_list: Any, crop_end_list: Any
) -> Array:
    """The inverse of `space_to_batch_nd_python`."""
    phases = _phases(block_shape)
    sizes = [n * size for n, size in zip(data.shape[1:], block_shape, strict=False)]
    out = np.empty((len(data) // len(phases), *sizes, *data.shape[1 + len(sizes) :]), data.dtype)
    for phase, part in zip(phases, np.split(data, len(phases)), strict=True):
        out[phase] = part
    ends = [size - crop for size, crop in zip(sizes, crop_end_list, strict=True)]
    return out[:, *map(slice, crop_begin_list, ends)]
