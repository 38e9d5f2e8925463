"""Nested tuples, lists and dicts, as a flat list of leaves and a structure that can be hashed."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = tuple[Any, ...] | None  # None is a leaf


def flatten(value: Any, leaves: list[Any]) -> Structure:
    kind = type(value)
    if kind is dict or kind is OrderedDict:
        name: Any = "dict" if kind is dict else "ordered"
        return name, tuple(value), *[flatten(item, leaves) for item in value.values()]
    if kind is list or kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        # Dynamo cannot take the built-in types themselves for constants.
        name = "list" if kind is list else "tuple" if kind is tuple else kind
        return name, None, *[flatten(item, leaves) for item in value]
    leaves.append(value)
    return None


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, *parts = structure
    items = [rebuild(part, leaves) for part in parts]
    if keys is not None:
        return (dict if kind == "dict" else OrderedDict)(zip(keys, items, strict=True))
    return items if kind == "list" else tuple(items) if kind == "tuple" else kind(*items)


def names(structure: Structure, prefix: str) -> Iterator[str]:
    """One for each leaf, such as `layers[0]`."""
    if structure is None:
        yield prefix
        return
    _, keys, *parts = structure
    for key, part in zip(keys or range(len(parts)), parts, strict=True):
        yield from names(part, f"{prefix}[{key!r}]")
