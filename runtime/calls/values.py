"""Checks one argument of a call by itself, and turns it into a NumPy array or a Python number."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from te import dtypes
from te.runtime.arrays import dlpack, pytorch
from te.runtime.arrays.memory import Array, aligned_empty
from te.runtime.nd import NDArray
from te.runtime.signature import Parameter

# `dtype.name` takes microseconds.
_NAMES = {np.dtype(name): name for name in dtypes.ALL if name != "bfloat16"}
# Below this size, aligning a result costs more than it saves.
_WORTH_ALIGNING = 1 << 14


class Refusal(Exception):
    """What is wrong with an argument, worded to follow its name."""


def read_array(parameter: Parameter, value: object) -> Array:
    """A view of `value` with the parameter's storage dtype."""
    written = parameter.role == "output"
    try:
        array, dtype = _view(value, written)
    except BufferError as error:
        raise Refusal(f"cannot be used: {error}") from None
    if dtype != parameter.dtype:
        raise wrong_dtype(dtype, parameter)
    if array.dtype.byteorder == "<":  # native, but the entry point knows only the spelling "="
        array = array.view(dtypes.storage_dtype(dtype))
    if written and array.data.readonly:
        raise read_only()
    return array


def read_bytes(value: object) -> Array:
    """The memory of a writable array of any dtype and shape."""
    try:
        array, _ = _view(value, True)
    except BufferError as error:
        raise Refusal(f"cannot be used: {error}") from None
    if not array.flags.writeable or not array.flags.c_contiguous or array.dtype.hasobject:
        raise unfit_workspace()
    return array.reshape(-1).view(np.uint8)


def unfit_workspace() -> Refusal:
    return Refusal("must be writable and contiguous, and hold plain bytes or numbers")


def require_bytes(size: int, needed: int) -> None:
    if size < needed:
        raise Refusal(f"has {size} bytes, expected at least {needed}")


def _view(value: Any, written: bool) -> tuple[Array, str]:
    if isinstance(value, NDArray):
        if type(value) is not NDArray and value.device._is_cuda:
            raise BufferError(f"it is on {value.device}, expected the CPU")
        value = value._array
    elif isinstance(value, np.ndarray | np.generic):
        if written and isinstance(value, np.generic):
            raise Refusal("is a NumPy scalar, which is read-only, expected an array")
        value = np.asarray(value)
    elif pytorch.is_tensor(value):
        return pytorch.view(value, written)
    elif hasattr(value, "__dlpack__"):
        return dlpack.consume(value, shared=written)
    elif hasattr(value, "__cuda_array_interface__"):
        raise BufferError("it is on a CUDA device, expected the CPU")
    else:
        try:
            value = np.asarray(memoryview(value))
        except (TypeError, ValueError):
            raise Refusal(
                f"has type {type(value).__name__}, expected an array: "
                "NumPy, te.nd, PyTorch or any DLPack object"
            ) from None
    dtype = _NAMES.get(value.dtype) or value.dtype.name
    if dtype == "bfloat16":
        value = value.view(np.dtype(np.uint16).newbyteorder(value.dtype.byteorder))
    return value.view(np.uint8) if dtype in dtypes.NIBBLES else value, dtype


def wrong_dtype(dtype: str, parameter: Parameter) -> Refusal:
    return Refusal(f"has dtype {dtype}, expected {parameter.dtype}")


def read_only() -> Refusal:
    return Refusal("is read-only, expected a writable array, as it is an output")


def read_scalar(parameter: Parameter, value: Any) -> int | float:
    """`value` as the parameter's dtype holds it."""
    dtype = parameter.dtype
    number = value
    if (
        isinstance(value, np.generic | np.ndarray)
        and value.ndim == 0
        and value.dtype.kind not in "mM"
    ):
        number = value.item()
    if dtypes.is_float(dtype):
        if not isinstance(number, numbers.Real):
            raise Refusal(f"has type {type(value).__name__}, expected a {dtype} number")
        try:
            rounded = dtypes.round_float(float(number), dtype)
            if math.isfinite(rounded) or not math.isfinite(number):
                return rounded
        except OverflowError:
            pass
        raise Refusal(f"is {number}, expected at most ±{dtypes.largest_float(dtype)} ({dtype})")
    if not isinstance(number, numbers.Integral):
        raise Refusal(f"has type {type(value).__name__}, expected an integer ({dtype})")
    low, high = dtypes.integer_range(dtype)
    if not low <= int(number) <= high:
        raise Refusal(f"is {number}, expected {low} to {high} ({dtype})")
    return bool(number) if dtype == "bool" else int(number)


def allocate(shape: tuple[int, ...], dtype: str, like: object) -> object:
    """A new output of the same kind as the argument `like`."""
    if isinstance(like, NDArray):
        return NDArray(aligned_empty(shape, dtypes.to_numpy(dtype)))
    if pytorch.is_tensor(like):
        return pytorch.empty(shape, dtype)
    return numpy_allocator(shape, dtype)()


def numpy_allocator(shape: tuple[int, ...], dtype: str) -> Callable[[], Array]:
    make = aligned_empty if math.prod(shape) >= _WORTH_ALIGNING else np.empty
    return functools.partial(make, shape, dtypes.to_numpy(dtype))
