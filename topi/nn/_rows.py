"""Statistics over some axes of a tensor, as softmax and the norms take them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import te
from topi.nn._layout import replaced


@dataclass(frozen=True)
class Rows:
    """A partition of `shape` into rows, each of which runs over all of `axes`.

    With a `group_axis`, a row also runs over `group_size` neighbours on that axis.
    """

    shape: Sequence[Any]
    axes: Sequence[int]
    group_axis: int | None = None
    group_size: int = 1

    @property
    def length(self) -> Any:
        return math.prod(self.shape[axis] for axis in self.axes) * self.group_size

    def after(self, prefix: Sequence[Any]) -> "Rows":
        """The same rows, in a tensor that has these further axes in front."""
        axes = [len(prefix) + axis for axis in self.axes]
        group_axis = None if self.group_axis is None else len(prefix) + self.group_axis
        return Rows([*prefix, *self.shape], axes, group_axis, self.group_size)

    def row_of(self, indices: Sequence[Any]) -> list[Any]:
        """The index, in a statistic, of the row that holds an element."""
        return [
            index // self.group_size if axis == self.group_axis else index
            for axis, index in enumerate(indices)
            if axis not in self.axes
        ]

    def statistic(self, name: str, body: Callable[[Any, Any, Any], Any]) -> te.Tensor:
        """The tensor of `body(row, element, reduce_axes)`, where `element` runs over the row."""
        kept = [axis for axis in range(len(self.shape)) if axis not in self.axes]
        extents = {axis: self.shape[axis] for axis in self.axes}
        if self.group_axis is not None:
            extents[self.group_axis] = self.group_size
        reduced = {
            axis: te.reduce_axis((0, extents[axis]), "k" if len(extents) == 1 else f"k{axis}")
            for axis in sorted(extents)
        }

        def element(*row: Any) -> Any:
            indices = list(replaced([reduced.get(x) for x in range(len(self.shape))], kept, row))
            if (axis := self.group_axis) is not None:
                indices[axis] = indices[axis] * self.group_size + reduced[axis]
            return body(row, tuple(indices), list(reduced.values()))

        result: te.Tensor = te.compute(self.row_of(self.shape), element, name)
        return result
