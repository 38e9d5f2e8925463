"""Moves of blocks of pixels between space and the channels or the batch."""

import math
from collections.abc import Sequence
from typing import Any

import te
from topi import _checks as checks
from topi import tag
from topi._indices import compute, flattened, unflattened
from topi.nn._layout import replaced, spatial_axes
from topi.nn.padding import pad


def _divisible(
    operator: str, data: te.Tensor, divisors: dict[int, int]
) -> tuple[te.Tensor, list[checks.Size]]:
    """The tensor to read for `data`, and its shape with these axes divided."""
    shape = list(checks.shape_of(data))
    for axis, divisor in divisors.items():
        if checks.fixed(shape[axis] % divisor):
            problem = f"axis {axis} has size {shape[axis]}, which is no multiple of {divisor}"
            raise checks.error(operator, problem)
        shape[axis] //= divisor
    wanted = [size * divisors.get(axis, 1) for axis, size in enumerate(shape)]
    return checks.shaped(operator, "data", data, wanted), shape


def _block_axes(
    operator: str, data: te.Tensor, block_size: int, layout: str, mode: str
) -> tuple[list[int], int, list[int]]:
    """The spatial axes, the channels' axis, and the sizes of a block."""
    axes = spatial_axes(operator, data, layout)
    checks.one_of(operator, "mode", mode, ("DCR", "CRD", "CDR"))
    size = checks.integer(operator, "block_size", block_size, least=1)
    return axes, layout.index("C"), [size] * len(axes)


@te.tag_scope(tag.INJECTIVE)
def space_to_depth(
    data: te.Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR"
) -> te.Tensor:
    """Moves each block of pixels into the channels. It is the inverse of `depth_to_space`."""
    operator = "nn.space_to_depth"
    axes, channel, block = _block_axes(operator, data, block_size, layout, mode)
    data, shape = _divisible(operator, data, dict(zip(axes, block, strict=True)))
    channels = shape[channel]

    def element(*at: Any) -> Any:
        if mode == "DCR":
            *within, c = unflattened(at[channel], (*block, channels))
        else:
            c, *within = unflattened(at[channel], (channels, *block))
        places = [at[axis] * size + i for axis, size, i in zip(axes, block, within, strict=True)]
        return data(*replaced(at, [channel, *axes], [c, *places]))

    shape[channel] *= math.prod(block)
    return compute(shape, element, "T_space_to_depth")


@te.tag_scope(tag.INJECTIVE)
def depth_to_space(
    data: te.Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR"
) -> te.Tensor:
    """Spreads the channels over blocks of pixels.

    The channels count (row, column, channel) in the mode "DCR", and (channel, row, column) in
    "CRD", which is PyTorch's `pixel_shuffle`. The classic API spells that "CDR".
    """
    operator = "nn.depth_to_space"
    axes, channel, block = _block_axes(operator, data, block_size, layout, mode)
    data, shape = _divisible(operator, data, {channel: math.prod(block)})

    def element(*at: Any) -> Any:
        within = [at[axis] % block[0] for axis in axes]
        if mode == "DCR":
            c = flattened((*within, at[channel]), (*block, shape[channel]))
        else:
            c = flattened((at[channel], *within), (shape[channel], *block))
        return data(*replaced(at, [channel, *axes], [c, *(at[axis] // block[0] for axis in axes)]))

    sizes = [shape[axis] * block[0] for axis in axes]
    return compute(replaced(shape, axes, sizes), element, "T_depth_to_space")


def _block_and_margins(
    operator: str, data: te.Tensor, block_shape: Sequence[int], **margins: Sequence[int]
) -> list[tuple[int, ...]]:
    block = checks.integers(operator, "block_shape", block_shape, least=1)
    if len(block) >= checks.tensor(operator, "data", data).ndim:
        problem = f"data of shape {data.shape} has no batch and {len(block)} spatial axes"
        raise checks.error(operator, problem)
    return [block, *(checks.integers(operator, *x, len(block), least=0) for x in margins.items())]


def space_to_batch_nd(
    data: te.Tensor,
    block_shape: Sequence[int],
    pad_before: Sequence[int],
    pad_after: Sequence[int],
    pad_value: Any = 0.0,
) -> te.Tensor:
    """Pads the axes after the first, and makes a batch of each place within a block."""
    operator = "nn.space_to_batch_nd"
    block, before, after = _block_and_margins(
        operator, data, block_shape, pad_before=pad_before, pad_after=pad_after
    )
    axes, zeros = range(1, len(block) + 1), [0] * data.ndim
    padded = pad(data, replaced(zeros, axes, before), replaced(zeros, axes, after), pad_value)
    padded, (batch, *rest) = _divisible(operator, padded, dict(zip(axes, block, strict=True)))

    def element(*at: Any) -> Any:
        *within, n = unflattened(at[0], (*block, batch))
        places = [at[axis] * size + i for axis, size, i in zip(axes, block, within, strict=True)]
        return padded(*replaced(at, [0, *axes], [n, *places]))

    with te.tag_scope(tag.INJECTIVE):
        return compute((batch * math.prod(block), *rest), element, "T_space_to_batch_nd")


@te.tag_scope(tag.INJECTIVE)
def batch_to_space_nd(
    data: te.Tensor,
    block_shape: Sequence[int],
    crop_begin_list: Sequence[int],
    crop_end_list: Sequence[int],
) -> te.Tensor:
    """The inverse of `space_to_batch_nd`, with crops for its padding."""
    operator = "nn.batch_to_space_nd"
    block, before, after = _block_and_margins(
        operator, data, block_shape, crop_begin_list=crop_begin_list, crop_end_list=crop_end_list
    )
    data, shape = _divisible(operator, data, {0: math.prod(block)})
    axes = range(1, len(block) + 1)
    sizes = [shape[n + 1] * block[n] - before[n] - after[n] for n in range(len(block))]
    if any((checks.fixed(size) or 0) < 0 for size in sizes):
        raise checks.error(operator, f"the crops {before} and {after} exceed the result")

    def element(*at: Any) -> Any:
        places = [(at[n + 1] + before[n], size) for n, size in enumerate(block)]
        n = flattened([*(i % size for i, size in places), at[0]], (*block, shape[0]))
        return data(*replaced(at, [0, *axes], [n, *(i // size for i, size in places)]))

    return compute(replaced(shape, axes, sizes), element, "T_batch_to_space_nd")
