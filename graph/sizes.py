"""Sizes, each of which is a Python int or an expression of symbolic dimensions.

They are kept simplified, so `==` says whether two are known to be equal. `<`, `int()` and `range()`
raise for a symbolic one, and an importer then asks for the values of its dimensions.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import te

Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]
Condition: TypeAlias = Any  # a bool, or a comparison of sizes


@functools.cache
def dimension(name: str) -> Size:
    """The symbolic dimension of this name."""
    return te.size_var(name, "int64")


def is_symbolic(*things: Any) -> bool:
    return bool(dimensions_in(things))


def dimensions_in(thing: Any) -> list[Size]:
    """Those of a size, or of tuples and mappings that hold sizes, in the order of their names."""
    found, pending = set[Size](), [thing]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple | list | Mapping):
            pending += item.values() if isinstance(item, Mapping) else item
        else:
            found.update(getattr(item, "variables", ()))
    return sorted(found, key=lambda x: x.name)


def simplified(shape: Iterable[Size]) -> Shape:
    return tuple(map(te.tir.simplify, shape))


def substituted(thing: Any, values: Mapping[Size, Size]) -> Any:
    """A size, or tuples of sizes, with other values for some dimensions."""
    if not is_symbolic(thing):
        return thing
    if isinstance(thing, tuple):
        return tuple(substituted(item, values) for item in thing)
    return te.tir.substitute(thing, values)


def is_known(condition: Condition) -> bool:
    """Whether it holds for all values of the dimensions."""
    found = te.tir.simplify(condition)
    return not is_symbolic(found) and bool(found)


def may_hold(condition: Condition) -> bool:
    found = te.tir.simplify(condition)
    return is_symbolic(found) or bool(found)


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """Only a fixed 1 broadcasts, so whoever uses the result must require the others to agree."""

    def whole(*sizes: Size) -> Size:
        others = [size for size in sizes if size != 1] or [1]
        fixed = {size for size in others if not is_symbolic(size)}
        if len(fixed) > 1:
            listed = " and ".join(map(str, map(tuple, shapes)))
            raise te.DefinitionError(f"the shapes {listed} cannot be broadcast together.")
        return fixed.pop() if fixed else others[0]

    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple(itertools.starmap(whole, columns))[::-1]
