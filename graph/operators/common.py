"""What the definitions of operators share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import te
import topi
from te.graph.ir import Kind, Operator, Shape
from te.graph.sizes import broadcast_shapes, simplified

_Item = TypeVar("_Item")
Scalar = Any  # an expression or a number


def working_dtype(dtype: str) -> str:
    """16-bit floats are computed in float32."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def broadcast_together(*tensors: te.Tensor) -> list[te.Tensor]:
    shapes = list(map(shape_of, tensors))
    whole = broadcast_shapes(*shapes)
    pairs = zip(tensors, shapes, strict=True)
    return [x if shape == whole else topi.broadcast_to(x, whole) for x, shape in pairs]


def shape_of(x: te.Tensor) -> Shape:
    return simplified(x.shape)


def compute(shape: Sequence[int], element: Callable[..., Scalar], name: str) -> te.Tensor:
    result: te.Tensor = te.compute(tuple(shape), element, name)
    return result


def spliced(items: Sequence[_Item], axis: int, *new: _Item) -> tuple[_Item, ...]:
    """`items` with any number of entries in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def flattened(indices: Sequence[Scalar], shape: Sequence[int]) -> Scalar:
    position = 0
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def unflattened(position: Scalar, shape: Sequence[int]) -> list[Scalar]:
    indices: list[Scalar] = []
    for size in shape[:0:-1]:
        indices, position = [position % size, *indices], position // size
    return [position, *indices]


def from_scalar_function(function: Callable[..., Scalar]) -> Operator:
    """An elementwise operator of a function on scalars. Its result has the first one's dtype."""
    name = function.__name__.removeprefix("scalar_")

    def define(*tensors: te.Tensor, **attributes: Any) -> te.Tensor:
        whole = broadcast_together(*tensors)

        def element(*at: Scalar) -> Scalar:
            value = function(*(x(*at) for x in whole), **attributes)
            return value.astype(tensors[0].dtype)

        with te.tag_scope(topi.tag.ELEMWISE):
            return compute(shape_of(whole[0]), element, name)

    return Operator(name, Kind.ELEMENTWISE, define)


def elementwise(define: Callable[..., Any], evaluate: Callable[..., Any] | None = None) -> Operator:
    """An elementwise operator of a function on tensors."""
    return Operator(define.__name__, Kind.ELEMENTWISE, define, evaluate)


class Window(NamedTuple):
    sizes: Shape
    strides: Shape
    dilations: Shape
    pads: Shape  # all beginnings, and then all ends

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * step + 1 for n, step in zip(self.sizes, self.dilations, strict=True)]

    def positions(self, lengths: Sequence[int]) -> list[int]:
        room = [
            n + sum(self.pads[k :: len(lengths)]) - self.spans[k] for k, n in enumerate(lengths)
        ]
        return list(simplified(n // step + 1 for n, step in zip(room, self.strides, strict=True)))
