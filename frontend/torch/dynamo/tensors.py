"""PyTorch's dtypes, sizes and strides in te's terms."""

import functools
import importlib.util
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import te
from te.graph.ir import Array
from te.graph.sizes import Shape, Size, dimension

_NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
_NAMES += ["bfloat16"] * bool(importlib.util.find_spec("ml_dtypes"))  # which holds its constants
_DTYPES = {getattr(torch, name): name for name in _NAMES}
_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add, "Mul": operator.mul, "Max": te.max, "Min": te.min,
    "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv,
    "Mod": operator.mod, "PythonMod": operator.mod,
}  # fmt: skip


class Unsupported(te.Error):
    """Says why a node has no translation."""


def dtype_of(dtype: Any) -> str:
    if dtype not in _DTYPES:
        raise Unsupported(f"the dtype {dtype}")
    return _DTYPES[dtype]


def size_of(size: Any) -> Size:
    """Of an int or a `SymInt`."""
    return size if isinstance(size, int) else formula_of(size.node.expr, size.node.shape_env)


def formula_of(expression: Any, environment: Any) -> Size:
    """Of an integer expression of sympy."""
    ranges = environment.var_to_range

    def converted(part: Any) -> Size:
        if part.is_Integer:
            return int(part)
        if part.is_Symbol and part.is_integer:
            is_size = part in ranges and ranges[part].lower >= 0
            return dimension(part.name) if is_size else _integer(part.name)
        if part.is_Pow and part.exp.is_Integer and part.exp > 0:
            return functools.reduce(operator.mul, [converted(part.base)] * int(part.exp))
        if (function := _FUNCTIONS.get(type(part).__name__)) is None:
            raise Unsupported(f"the size {expression}")
        return functools.reduce(function, map(converted, part.args))

    return te.tir.simplify(converted(expression))


@functools.cache
def _integer(name: str) -> Size:
    return te.var(name, "int64")


def shape_of(tensor: Any) -> Shape:
    return tuple(map(size_of, tensor.shape))


def _example(size: Any) -> int:
    """Its value in the call that was traced. Unlike `int`, this adds no guard."""
    return size if isinstance(size, int) else int(size.node.hint or 1)


def memory_order(tensor: Any) -> tuple[int, ...]:
    """The axes from the outermost. One that has no order, such as of size 1, keeps its place."""
    strides = list(map(_example, tensor.stride()))
    long = [n for n, size in enumerate(tensor.shape) if _example(size) > 1 and strides[n]]
    ordered = iter(sorted(long, key=lambda n: -strides[n]))
    return tuple(next(ordered) if n in long else n for n in range(tensor.ndim))


def is_dense(tensor: Any) -> bool:
    """Whether its elements fill their memory from the start, each at a place of its own."""
    expected = 1
    for axis in reversed(memory_order(tensor)):
        size = _example(tensor.shape[axis])
        if size > 1 and _example(tensor.stride(axis)) != expected:
            return False
        expected *= size
    return _example(tensor.storage_offset()) == 0


def array_of(tensor: Any) -> Array:
    """A contiguous copy. `numpy()` on the tensor itself would pin its memory for good."""
    copy = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if copy.dtype != torch.bfloat16:
        return np.asarray(copy.numpy())
    return np.asarray(copy.view(torch.int16).numpy().view(numpy_dtype("bfloat16")))


def numpy_dtype(dtype: str) -> Any:
    return importlib.import_module("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
