"""What the definitions of operators share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import te
import topi
from te.frontend.graph.ir import Kind, Operator, Shape
from te.frontend.graph.operators import broadcast_together

_Item = TypeVar("_Item")
Scalar = Any  # an expression or a number


def shape_of(x: te.Tensor) -> Shape:
    return tuple(map(int, x.shape))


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


def formula(function: Callable[..., Scalar]) -> Operator:
    """An elementwise operator of a function on scalars. Its result has the first one's dtype."""
    name = function.__name__.strip("_")

    def define(*tensors: te.Tensor, **attributes: Any) -> te.Tensor:
        whole = broadcast_together(*tensors)

        def element(*at: Scalar) -> Scalar:
            value = function(*(x(*at) for x in whole), **attributes)
            return value.astype(tensors[0].dtype)

        with te.tag_scope(topi.tag.ELEMWISE):
            return compute(shape_of(whole[0]), element, name)

    return Operator(name, Kind.ELEMENTWISE, define)


_ELEMENTWISE: dict[object, Operator] = {}


def elementwise(define: Callable[..., Any], evaluate: Callable[..., Any] | None = None) -> Operator:
    """The operator of one of topi's. There is one of each, so that equal nodes compare equal."""
    made = Operator(define.__name__, Kind.ELEMENTWISE, define, evaluate)
    return _ELEMENTWISE.setdefault((define, evaluate), made)
