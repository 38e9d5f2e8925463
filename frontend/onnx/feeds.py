"""Checks what the user says about a model's inputs: their shapes, and their arrays."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import te
from te.frontend.onnx.containers import packed_names
from te.frontend.onnx.importer import Input
from te.graph.ir import Array, Shape

# What exporters call any size that they do not know. Two of those need not be equal.
_ANY_SIZE = {"none", "null", "unk", "unknown", "-1", "*"}


def _text(declared: Input) -> str:
    if declared.shape is None:
        return "(...)"
    sizes = ["?" if size is None else str(size) for size in declared.shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def require_shapes(inputs: Sequence[Input]) -> None:
    if listed := ", ".join(f"{each.name}{_text(each)}" for each in inputs if each.is_open):
        raise te.Error(
            f"This needs fixed sizes, but they are open in {listed}. "
            "Pass shapes= to compile, or --shape in a shell, or run it once."
        )


def dimension_names(declared: Input, rank: int) -> list[int | str]:
    """Its fixed sizes, and a name for each open one, which equal sizes share."""

    def name(axis: int, size: int | str | None) -> int | str:
        if size is None or str(size).lower() in _ANY_SIZE:
            return f"{_quoted(declared.name)}.shape[{axis}]"
        return size if isinstance(size, int) else _quoted(size)

    return list(itertools.starmap(name, enumerate(declared.shape or [None] * rank)))


def _quoted(name: str) -> str:
    """So that a dimension called "n + 1" is not taken for that sum where sizes are printed."""
    return name if name.isidentifier() else repr(name)


def narrowed(inputs: Sequence[Input], shapes: Mapping[str, Any] | None) -> list[Input]:
    """The inputs, with the shapes and the named dimensions that `shapes` fixes."""
    if not isinstance(shapes, Mapping | None):
        raise te.ArgumentError(f"shapes must map inputs or dimensions to sizes, got {shapes!r}.")
    by_name = {each.name: each for each in inputs}
    named = {size for each in inputs for size in each.shape or () if isinstance(size, str)}
    whole: dict[str, Shape] = {}
    sizes: dict[str, int] = {}
    for name, given in (shapes or {}).items():
        is_shape = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
        if name not in (by_name if is_shape else named):
            raise te.ArgumentError(
                f"shapes has {name!r}: {given!r}. It takes a shape for any of the inputs "
                f"{list(by_name)}, and a size for any of the dimensions {sorted(named)}."
            )
        if is_shape:
            whole[name] = tuple(_size(name, size) for size in given)
        else:
            sizes[name] = _size(name, given)
    for name, shape in whole.items():
        _match(by_name[name], shape, sizes)
    return [
        each._replace(
            shape=whole.get(
                each.name,
                each.shape
                and tuple(sizes.get(x, x) if isinstance(x, str) else x for x in each.shape),
            )
        )
        for each in inputs
    ]


def _size(name: str, size: Any) -> int:
    if not hasattr(size, "__index__") or size < 0:
        raise te.ArgumentError(f"shapes has {size!r} for {name}, expected a size of 0 or more.")
    return operator.index(size)


def _match(declared: Input, shape: Shape, sizes: dict[str, int]) -> None:
    """`sizes` gains the named dimensions."""
    if declared.shape is None:
        return
    pairs = list(zip(declared.shape, shape, strict=False))
    if len(declared.shape) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise te.ArgumentError(
            f"{declared.name} has the shape {shape}, expected {_text(declared)}."
        )
    for name, size in pairs:
        is_named = isinstance(name, str) and name.lower() not in _ANY_SIZE
        if is_named and sizes.setdefault(str(name), size) != size:
            raise te.ArgumentError(
                f"{declared.name} has the shape {shape} for {_text(declared)}, "
                f"but {name} is {sizes[str(name)]} elsewhere."
            )


def check_names(names: Sequence[str], given: Iterable[str]) -> None:
    if unknown := [name for name in given if name not in names]:
        raise te.ArgumentError(
            f"The model has no input {', '.join(map(repr, unknown))}. Its inputs are {names}."
        )


def kinds_of(given: Any) -> object:
    """All that the checks see of a dict of NumPy arrays. None for other inputs."""
    if type(given) is not dict or not all(type(x) is np.ndarray for x in given.values()):
        return None
    return [(name, x.dtype, x.shape) for name, x in given.items()]


def checked_arrays(inputs: Sequence[Input], given: Any) -> dict[str, Any]:
    """The kernel's inputs by name, in order. A list has the inputs that have no default."""
    required = [each.name for each in inputs if not each.has_default]
    if not isinstance(given, Mapping):
        listed = given if isinstance(given, list | tuple) else [given]
        names = [each.name for each in inputs] if len(listed) > len(required) else required
        if len(listed) != len(names):
            raise te.ArgumentError(
                f"The model takes the inputs {required}, as a dict or a list of arrays. "
                f"It got {len(listed)}."
            )
        given = dict(zip(names, listed, strict=True))
    check_names([each.name for each in inputs], given)
    optional = {each.name for each in inputs if each.is_optional}
    given = {name: x for name, x in given.items() if x is not None or name not in optional}
    if missing := [name for name in required if name not in given and name not in optional]:
        raise te.ArgumentError(f"The model also needs {', '.join(map(repr, missing))}.")
    arrays, sizes = dict[str, Any](), dict[str, int]()
    for each in (each for each in inputs if each.name in given):
        if each.is_sequence:
            arrays.update(
                zip(packed_names(each.name), _packed(each, given[each.name]), strict=True)
            )
            continue
        arrays[each.name] = array = _array(each, given[each.name])
        _match(each, tuple(array.shape), sizes)
    return arrays


def _packed(declared: Input, given: Any) -> tuple[Array, Array]:
    if not isinstance(given, list | tuple):
        kind = type(given).__name__
        raise te.ArgumentError(f"{declared.name} is a sequence, and takes a list. It got a {kind}.")
    items = [on_host(_array(declared, x)) for x in given]
    for x in items:
        _match(declared, x.shape, {})
    rank, *others = sorted({x.ndim for x in items}) or [len(declared.shape or ())]
    if others:
        raise te.ArgumentError(f"The arrays in {declared.name} differ in rank: {[rank, *others]}.")
    elements = np.concatenate([np.empty(0, declared.dtype), *items], axis=None)
    return elements, np.array([x.shape for x in items], "int64").reshape(len(items), rank)


def _array(declared: Input, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = np.asarray(value)
    elif not hasattr(value, "dtype"):  # Python's numbers have no dtype that could be wrong
        try:
            value = np.asarray(value)
            fits = value.dtype.kind in ("biuf" if "float" in declared.dtype else "biu")
            converted = value.astype(declared.dtype) if fits or not value.size else value
            value = converted if "float" in declared.dtype or (converted == value).all() else value
        except (TypeError, ValueError) as error:
            raise te.ArgumentError(f"{declared.name} is not an array: {error}") from None
    dtype = getattr(value.dtype, "name", None) or str(value.dtype).removeprefix("torch.")
    if dtype != declared.dtype:
        raise te.ArgumentError(f"{declared.name} has the dtype {dtype}, expected {declared.dtype}.")
    return value


def on_host(array: Any) -> Array:
    return np.asarray(
        array.cpu() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
    )
