"""Where the channels of an image lie in its blocks, and the moves from one layout to another.

A shuffle or a slice of channels changes only those places, and no element moves. A lane that is no
channel's place may hold anything.
"""

from dataclasses import dataclass

import numpy as np

from te.graph import operators as ops
from te.graph.ir import Array, Value, call, constant
from te.graph.operators.common import spliced
from te.graph.passes.cancel_views import reshaped, transposed


def padded(count: int, width: int) -> int:
    return count + -count % width


@dataclass(frozen=True, eq=False)
class Layout:
    places: Array  # of the channels, counted through the lanes of all blocks
    blocks: int
    width: int

    @staticmethod
    def in_order(channels: int, width: int, groups: int = 1) -> "Layout":
        """Each group starts a block."""
        size = padded(channels // groups, width)
        places = np.arange(groups * size).reshape(groups, size)[:, : channels // groups]
        return Layout(places.ravel(), groups * size // width, width)

    @property
    def lanes(self) -> int:
        return self.blocks * self.width

    @property
    def is_in_order(self) -> bool:
        return np.array_equal(self.places, np.arange(self.places.size))

    @property
    def channels(self) -> Array:
        """Of each lane, or -1."""
        found = np.full(self.lanes, -1)
        found[self.places] = np.arange(self.places.size)
        return found

    def spread(self, array: Array, axis: int) -> Array:
        """With an entry for each lane in place of each channel. Idle lanes get zeros."""
        if self.is_in_order and self.places.size == self.lanes:
            return array
        found = np.zeros(spliced(array.shape, axis, self.lanes), array.dtype)
        np.moveaxis(found, axis, 0)[self.places] = np.moveaxis(array, axis, 0)
        return found


@dataclass(frozen=True, eq=False)
class Blocked:
    """An image in the layout of `operators/blocked.py`."""

    value: Value
    places: Array  # with several dimensions while a shuffle has the channels split

    @staticmethod
    def of(x: Value, width: int) -> "Blocked":
        """The plain layout is that with blocks of one channel."""
        channels, axis = x.shape[1], 1
        if (view := x.made_by(ops.transpose)) and view.attributes["axes"] == (0, 3, 1, 2):
            x, axis = view.inputs[0], 3
        if idle := -channels % width:
            after = spliced((0,) * 4, axis, idle)
            x = call(ops.pad, x, before=(0,) * 4, after=after, value=0)
        split = reshaped(x, spliced(x.shape, axis, x.shape[axis] // width, width))
        order = (0, 1, 3, 4, 2) if axis == 1 else (0, 3, 1, 2, 4)
        return Blocked(transposed(split, order), np.arange(channels))

    @property
    def layout(self) -> Layout:
        return Layout(self.places, self.value.shape[1], self.value.shape[4])

    @property
    def is_one_block(self) -> bool:
        """Whether it is plain with the channels last, as quantized convolutions have it."""
        return (
            self.layout.is_in_order and self.places.size == self.layout.width == self.layout.lanes
        )

    def plain(self, axis: int = 1) -> Value:
        """With the channels on axis 1 or 3."""
        (batch, _, *pixels, _), layout = self.value.shape, self.layout
        shape = [batch, *pixels]
        shape.insert(axis, layout.lanes)
        order = (0, 1, 4, 2, 3) if axis == 1 else (0, 2, 3, 1, 4)
        found = reshaped(transposed(self.value, order), tuple(shape))
        if layout.is_in_order:
            return _cut(found, axis, 0, self.places.size)
        return call(ops.take, found, constant(self.places), axis=axis)

    def arranged(self, layout: Layout) -> "Blocked":
        found = self._trimmed()
        own = found.layout
        is_same = (own.blocks, own.width) == (layout.blocks, layout.width)
        return (
            found if is_same and np.array_equal(own.places, layout.places) else self._moved(layout)
        )

    def compact(self, work: float) -> "Blocked":
        """With few idle lanes, for a reader that spends the time of so many moves on each."""
        found, count = self._trimmed(), self.places.size
        least = Layout.in_order(count, self.layout.width)
        is_distinct = np.unique(self.places).size == count
        if is_distinct and (found.layout.lanes - least.lanes) * work <= least.lanes:
            return found
        return self._moved(least)

    def zeroed(self) -> Value:
        """With zeros in the idle lanes. Their weights are zeros, but those do not cancel a NaN."""
        layout = self.layout
        is_used = (layout.channels >= 0).reshape(1, layout.blocks, 1, 1, layout.width)
        if is_used.all():
            return self.value
        return call(ops.where, constant(is_used), self.value, constant(np.float32(0)))

    def _trimmed(self) -> "Blocked":
        """Without the blocks that are wholly idle."""
        width = self.layout.width
        used, ranks = np.unique(self.places // width, return_inverse=True)
        if used[-1] - used[0] < used.size:
            value = _cut(self.value, 1, int(used[0]), used.size)
        else:
            value = call(ops.take, self.value, constant(used), axis=1)
        return Blocked(value, ranks * width + self.places % width)

    def _moved(self, layout: Layout) -> "Blocked":
        sources = self.places[layout.channels].reshape(layout.blocks, layout.width)
        blocks, lanes = (constant(x.astype("int32")) for x in divmod(sources, self.layout.width))
        return Blocked(call(ops.gather_channels, self.value, blocks, lanes), layout.places)


def _cut(x: Value, axis: int, start: int, count: int) -> Value:
    if count == x.shape[axis]:
        return x
    starts, counts = spliced((0,) * x.ndim, axis, start), spliced(x.shape, axis, count)
    return call(ops.slice_, x, starts=starts, counts=counts, steps=(1,) * x.ndim)
