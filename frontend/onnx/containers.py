"""Sequences and optionals. They exist only during an import: a graph holds just their tensors.

An optional that has an element is that element. A sequence has one of three forms:

    a list     has a tensor for each item, so its length is fixed
    a stack    has one tensor, whose rows are the items
    packed     has a vector of all the elements, and a matrix with the shape of each item
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import te
from te.frontend.onnx.errors import Unsupported
from te.graph.ir import Value, constant
from te.graph.sizes import Size

Pattern = tuple[Size | None, ...]  # a shape, with None where the items of a sequence may differ


@dataclass(eq=False)
class Container(Value):
    """Its dtype is "sequence", or "nothing" for an empty optional."""

    tensors: tuple[Value, ...] = ()
    is_stacked: bool = False
    item: Pattern | None = None  # if it is packed

    @property
    def is_list(self) -> bool:
        return not self.is_stacked and self.item is None

    @property
    def type(self) -> str:
        return self.dtype


def sequence(items: Iterable[Value]) -> Container:
    return Container("sequence", (), "sequence", tensors=tuple(items))


def rows_of(stacked: Value) -> Container:
    return replace(sequence([stacked]), is_stacked=True)


def packed(*tensors: Value, item: Pattern) -> Container:
    return replace(sequence(tensors), item=item)


def nothing() -> Container:
    return Container("optional", (), "nothing")


def tensors_in(values: Iterable[Value | None]) -> Iterator[Value]:
    for value in filter(None, values):
        yield from value.tensors if isinstance(value, Container) else [value]


def mapped(value: Value, function: Callable[[Value], Value]) -> Value:
    """With another tensor in the place of each."""
    if isinstance(value, Container):
        return replace(value, tensors=tuple(map(function, value.tensors)))
    return function(value)


def regrouped(models: Iterable[Value], tensors: Iterable[Value]) -> list[Value]:
    """Undoes `tensors_in(models)`, with other tensors."""
    rest = iter(tensors)
    return [mapped(model, lambda _: next(rest)) for model in models]


def layout(values: Sequence[Value]) -> list[object]:
    """It is equal for values that `regrouped` treats alike."""
    return [
        isinstance(x, Container) and (x.dtype, len(x.tensors), x.is_stacked, x.item) for x in values
    ]


def packed_names(name: str) -> list[str]:
    """Of the kernel's arguments for a packed sequence."""
    return [f"{name}#elements", f"{name}#shapes"]


def as_outputs(name: str, value: Value, names: Iterable[str]) -> dict[str, Value]:
    """The graph's outputs for one of the model's, which have these `names`."""
    if not isinstance(value, Container):
        return {name: value}
    if taken := [x for x in names if x.rpartition("#")[0] == name]:
        raise Unsupported(f"The output {taken[0]!r} is named like a part of the sequence {name!r}.")
    if not value.tensors:
        part = "nothing" if value.dtype == "nothing" else "rows"
        return {f"{name}#{part}": constant(np.zeros(0, "float32"))}
    if not value.is_list:
        parts = [f"{name}#rows"] if value.is_stacked else packed_names(name)
        return dict(zip(parts, value.tensors, strict=True))
    return {f"{name}#{n}": x for n, x in enumerate(value.tensors)}


def from_outputs(name: str, results: Mapping[str, Any]) -> Any:
    """Undoes `as_outputs` on arrays. A sequence is a list, and an empty optional is None."""
    if name in results:
        return results[name]
    if f"{name}#nothing" in results:
        return None
    parts = [x for key, x in results.items() if key.rpartition("#")[0] == name]
    if f"{name}#0" in results:
        return parts
    if hasattr(parts[0], "reshape"):
        return _items(*parts)
    # te's own arrays on a GPU have no views.
    return [te.nd.array(x, parts[0].device) for x in _items(*(x.numpy() for x in parts))]


def _items(data: Any, shapes: Any = None) -> list[Any]:
    """The arrays of a stack, or of a packed sequence."""
    if shapes is None:
        return [data[n, ...] for n in range(data.shape[0])]
    listed = shapes.tolist()
    bounds = itertools.pairwise(itertools.accumulate(map(math.prod, listed), initial=0))
    return [data[a:b].reshape(shape) for (a, b), shape in zip(bounds, listed, strict=True)]
