"""Declaring tensors: placeholder, constant and compute."""

import contextlib
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from te import dtypes, operators
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.errors import DefinitionError
from te.hoisting import make_formula
from te.ir.expr import ZERO, Const, Expr, IterVar, Range, const
from te.ir.operand import tracing
from te.tensor import ComputeOp, ConstantOp, PlaceholderOp, Shape, Tensor

MOST_DIMENSIONS = 32
MOST_ELEMENTS = 2**56


def as_shape(shape: Any, name: str) -> Shape:
    listed = isinstance(shape, tuple | list) or (isinstance(shape, np.ndarray) and shape.ndim)
    extents = tuple(_as_extent(extent, name) for extent in (shape if listed else [shape]))
    if len(extents) > MOST_DIMENSIONS:
        raise DefinitionError(
            f"{name} has {len(extents)} dimensions, and the limit is {MOST_DIMENSIONS}."
        )
    elements = math.prod(max(extent.value, 1) for extent in extents if isinstance(extent, Const))
    if elements > MOST_ELEMENTS:
        raise DefinitionError(f"{name} has {elements} elements, and the limit is {MOST_ELEMENTS}.")
    return extents


def _as_extent(value: Any, name: str) -> Expr:
    if not operators.is_scalar(value):
        raise DefinitionError(
            f"The shape of {name} must hold integers or expressions of te.var, got {value!r}."
        )
    if isinstance(value, float | np.floating | Const) and math.isfinite(float(value)):
        value = int(value)  # scripts write N / 32 for a size
    extent = operators.as_index(value, f"A size of {name}")
    if extent.reads_memory or any(isinstance(var, IterVar) for var in extent.variables):
        raise DefinitionError(f"The size {extent} of {name} depends on an axis or on a tensor.")
    extent = simplify(extent, Facts())
    if isinstance(extent, Const) and extent.value < 0:
        raise DefinitionError(f"{name} has the negative size {extent}.")
    return extent


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An input tensor, float32 unless `dtype` says otherwise."""
    dtype = dtypes.normalize("float32" if dtype is None else dtype)
    return PlaceholderOp(name, "", None, [(as_shape(shape, name), dtype)]).output(0)


def _as_array(value: Any) -> npt.NDArray[Any]:
    if not hasattr(value, "detach"):
        return np.asarray(value)
    value = value.detach().cpu()
    if str(value.dtype) == "torch.bfloat16":  # which PyTorch does not hand to NumPy
        return np.asarray(value.float()).astype(dtypes.to_numpy("bfloat16"))
    return np.asarray(value)


def constant(value: Any, dtype: Any = None, name: str = "constant", copy: bool = True) -> Tensor:
    """A tensor with a copy of this value, such as a weight.

    Stages that read only constants are computed once, when the kernel is built. With
    `copy=False` a dense array of this dtype is used where it lies, and must never change.
    """
    try:
        array = _as_array(value)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"The value of {name} is not an array: {error}") from None
    if array.dtype.kind in "OSU":
        raise DefinitionError(f"The value of {name} is not an array of numbers: {value!r}.")
    source = dtypes.normalize(array.dtype)
    dtype = source if dtype is None else dtypes.normalize(dtype)
    stored = dtypes.to_numpy(dtype)
    if dtype in dtypes.NIBBLES and source != dtype and array.size:
        low, high = dtypes.integer_range(dtype)
        if not low <= array.min() <= array.max() <= high:
            raise DefinitionError(
                f"The values of {name} must lie from {low} to {high} for {dtype}."
            )
    is_usable = array.flags.c_contiguous and array.flags.aligned and array.dtype == stored
    array = array.view() if is_usable and not copy else _aligned_copy(array, stored)
    array.flags.writeable = False
    return ConstantOp(name, tuple(map(const, array.shape)), dtype, array).output(0)


def _aligned_copy(array: Any, dtype: np.dtype[Any]) -> Any:
    """Kernels read a constant where it is, and a vector that spans cache lines loads slowly."""
    storage = np.empty(array.size * dtype.itemsize + 64, np.uint8)
    copy: Any = np.ndarray(array.shape, dtype, storage, -storage.ctypes.data % 64)
    copy[...] = array
    return copy


class _Tags(threading.local):
    current: str | None = None


_tags = _Tags()


@contextlib.contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Tags every operation that is declared inside. It also works as a decorator."""
    outer, _tags.current = _tags.current, tag
    try:
        yield
    finally:
        _tags.current = outer


def resolve_tag(tag: str, name: str) -> str:
    if tag and _tags.current is not None:
        raise DefinitionError(f"{name} has the tag {tag!r} inside tag_scope({_tags.current!r}).")
    return tag or _tags.current or ""


def index_names(
    function: Callable[..., Any], count: int, what: str, extra: Sequence[str] | None = None
) -> list[str]:
    """A name for each of the `count` indices that `function` is to be called with."""
    if not callable(function):
        raise DefinitionError(f"{what} must be a function of the indices, got {function!r}.")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return [f"i{n}" for n in range(count)]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in named)
    starred = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    if required > count or (len(named) < count and not starred):
        raise DefinitionError(f"{what} takes {required} indices, but there are {count} dimensions.")
    rest = range(len(named), count)
    if extra is not None and len(extra) != len(rest):
        raise DefinitionError(f"{what} needs {len(rest)} varargs_names, got {len(extra)}.")
    return [p.name for p in named[:count]] + list(extra or (f"i{n}" for n in rest))


def spatial_axis(name: str, extent: Expr) -> IterVar:
    return IterVar(name, Range(ZERO, extent), IterVar.DataPar)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at `indices` is `fcompute(*indices)`.

    `fcompute` is called once, with one axis for each dimension. If it returns a tuple, the
    result is a tuple of tensors that are computed together.
    """
    extents = as_shape(shape, name)
    what = f"The body of {name}"
    names = index_names(fcompute, len(extents), what, varargs_names)
    axes = list(map(spatial_axis, names, extents))
    with tracing():
        body = fcompute(*axes)
    items = body if isinstance(body, tuple | list) else [body]
    if body is None or not items:
        raise DefinitionError(f"{what} returns nothing.")
    formula = make_formula(name, axes, [operators.as_value(x, what) for x in items])
    op = ComputeOp(name, axes, formula, resolve_tag(tag, name), attrs)
    return op.output(0) if op.num_outputs == 1 else op.output_tensors
