"""Shapes and indices: what several operators share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import te
from topi import _checks
from topi._checks import Scalar, Size

_Item = TypeVar("_Item")


def compute(shape: Sequence[Size], element: Callable[..., Scalar], name: str) -> te.Tensor:
    """`te.compute` of one output, which type checkers then know to be a tensor."""
    result: te.Tensor = te.compute(shape, element, name)
    return result


def spliced(items: Sequence[_Item], axis: int, *new: _Item) -> tuple[_Item, ...]:
    """`items` with `new`, which may be any number of entries, in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def inserted(items: Sequence[_Item], axis: int, *new: _Item) -> tuple[_Item, ...]:
    return (*items[:axis], *new, *items[axis:])


def flattened(indices: Sequence[Scalar], shape: Sequence[Size]) -> Scalar:
    """The position of an element in row-major order."""
    position: Scalar = 0
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def unflattened(position: Scalar, shape: Sequence[Size]) -> tuple[Scalar, ...]:
    """The inverse of `flattened`."""
    if any(_checks.fixed(size) == 0 for size in shape):
        return (position,) * len(shape)  # there is no element to find
    # One size at a time, since those divisions cancel in an offset even if the sizes are symbolic.
    indices: list[Scalar] = []
    for size in reversed(shape[1:]):
        indices.insert(0, position % size)
        position //= size
    return (position, *indices) if shape else ()


def from_the_front(index: Scalar, size: Size) -> Scalar:
    """A loaded index as int64, where a negative one counts from the back."""
    if index.dtype.startswith("uint"):
        return widened(index)
    index = widened(index)
    return te.if_then_else(index < 0, index + size, index)


def checked(indices: te.Tensor, size: Size, name: str, of: str, wraps: bool = True) -> te.Tensor:
    """The indices as int64 in [0, size), for an extern stage. Others raise `te.BoundsError`.

    If it `wraps`, a negative one counts from the back. `name` and `of` are for the message.
    """
    # Only a compute's reads are checked, so each index is looked up in a table of itself.
    table = compute((size,), lambda i: i.astype("int64"), of)

    def element(*at: Scalar) -> Scalar:
        return table(from_the_front(indices(*at), size) if wraps else widened(indices(*at)))

    return compute(indices.shape, element, name)


def widened(index: Scalar) -> Scalar:
    """A loaded index as int64. One that is too large for that stays out of range."""
    if index.dtype == "uint64":
        index = te.min(index, te.const(2**63 - 1, "uint64"))
    return index.astype("int64")


def range_size(start: Size, stop: Size, step: int) -> Size:
    """len(range(start, stop, step)), where the ends may be symbolic."""
    distance = stop - start if step > 0 else start - stop
    return te.max((distance + (abs(step) - 1)) // abs(step), 0)
