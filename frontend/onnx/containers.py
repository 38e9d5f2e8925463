"""Sequences and optionals. They exist only during an import: a graph holds just their tensors.

An optional that has an element is that element.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from te.frontend.onnx.errors import Unsupported
from te.graph.ir import Value, constant


@dataclass(eq=False)
class Container(Value):
    """Its dtype is "sequence", or "nothing" for an empty optional."""

    tensors: tuple[Value, ...] = ()
    # Whether the items are the rows of its one tensor. Their number may then be symbolic.
    is_stacked: bool = False

    @property
    def type(self) -> str:
        return self.dtype


def sequence(items: Iterable[Value]) -> Container:
    return Container("sequence", (), "sequence", tensors=tuple(items))


def rows_of(stacked: Value) -> Container:
    return replace(sequence([stacked]), is_stacked=True)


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
    return [isinstance(x, Container) and (x.dtype, len(x.tensors), x.is_stacked) for x in values]


def as_outputs(name: str, value: Value, names: Iterable[str]) -> dict[str, Value]:
    """The graph's outputs for one of the model's, which have these `names`."""
    if not isinstance(value, Container):
        return {name: value}
    if value.dtype == "nothing":
        raise Unsupported(f"The output {name!r} is an empty optional, which te cannot return.")
    if taken := [x for x in names if x.rpartition("#")[0] == name]:
        raise Unsupported(f"The output {taken[0]!r} is named like a part of the sequence {name!r}.")
    if value.is_stacked or not value.tensors:
        return {f"{name}#rows": next(iter(value.tensors), constant(np.zeros(0, "float32")))}
    return {f"{name}#{n}": x for n, x in enumerate(value.tensors)}


def from_outputs(name: str, results: Mapping[str, Any]) -> Any:
    """Undoes `as_outputs` on arrays. A sequence is a list."""
    if name in results:
        return results[name]
    if (rows := results.get(f"{name}#rows")) is not None:
        return [rows[n, ...] for n in range(rows.shape[0])]
    return [x for key, x in results.items() if key.rpartition("#")[0] == name]
