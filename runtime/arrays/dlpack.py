"""DLPack in and out, without copies.

NumPy does the work, but does not know bfloat16. Such a tensor crosses NumPy as uint16, with the
type code in its capsule rewritten on the way.
"""

import contextlib
import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from te import dtypes
from te.runtime.arrays.memory import Array, address_of, view_at
from te.runtime.device_types import device_name

_UNSIGNED, _BFLOAT = 1, 4
_HOST_MEMORY = (1, 3, 11)  # plain, and pinned by CUDA or ROCm
CPU, CUDA, EXTERNAL = 1, 2, 12
_CUDA_MEMORY = (CUDA, 13)  # plain, and managed
_FLAGS_OFFSET, _VERSIONED_HEADER_BYTES = 24, 32
_READ_ONLY, _IS_COPIED = 1, 2


class _Tensor(ctypes.Structure):
    """The start of DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
    )


_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported:
    """A DLPack object for a capsule that has been made already."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self.capsule


def _tensor_in(capsule: object) -> _Tensor:
    for name, offset in (b"dltensor_versioned", _VERSIONED_HEADER_BYTES), (b"dltensor", 0):
        if _is_capsule(capsule, name):
            return _Tensor.from_address(_capsule_pointer(capsule, name) + offset)
    raise BufferError("it is neither a DLPack object nor an unused DLPack capsule")


def _has_flag(capsule: object, flag: int) -> bool:
    """An unversioned capsule has no flags."""
    if not _is_capsule(capsule, b"dltensor_versioned"):
        return False
    flags = _capsule_pointer(capsule, b"dltensor_versioned") + _FLAGS_OFFSET
    return bool(ctypes.c_uint64.from_address(flags).value & flag)


def _require_host(device_type: int, device_id: int) -> None:
    if device_type not in _HOST_MEMORY:
        raise BufferError(f"it is on {device_name(int(device_type), device_id)}, expected the CPU")


def _capsule_of(source: Any, shared: bool, **options: Any) -> object:
    """If it must be `shared`, the capsule has the producer's own memory, and no copy of it."""
    capsule = _ask(source, shared, options) if hasattr(source, "__dlpack__") else source
    if shared and _has_flag(capsule, _IS_COPIED):
        raise BufferError("its DLPack export is a copy, so writes would not reach it")
    return capsule


def _ask(source: Any, shared: bool, options: dict[str, Any]) -> object:
    """A producer raises TypeError for a keyword that it does not know."""
    if shared:
        try:
            with contextlib.suppress(TypeError):
                return source.__dlpack__(**options, max_version=(1, 0), copy=False)
        except BufferError as error:
            raise BufferError(f"it cannot share its memory by DLPack ({error})") from error
    with contextlib.suppress(TypeError):
        return source.__dlpack__(**options, max_version=(1, 0))
    return source.__dlpack__(**options)  # from before DLPack 1.0, when no export was a copy


def consume(source: Any, shared: bool) -> tuple[Array, str]:
    """A view of a DLPack object or capsule, and its dtype. Raises BufferError with the reason.

    Unless it must be `shared`, it may be a view of a copy.
    """
    try:
        if hasattr(source, "__dlpack_device__"):
            _require_host(*source.__dlpack_device__())
        capsule = _capsule_of(source, shared)
        tensor = _tensor_in(capsule)
        _require_host(tensor.device_type, tensor.device_id)
        is_bfloat16 = (tensor.code, tensor.bits) == (_BFLOAT, 16)
        if is_bfloat16:
            tensor.code = _UNSIGNED
        is_readonly = _has_flag(capsule, _READ_ONLY)
        array = np.from_dlpack(Exported(capsule))  # type: ignore[arg-type]
    except (RuntimeError, TypeError, ValueError) as error:
        raise BufferError(f"its DLPack export failed: {error}") from error
    if not (is_readonly or array.flags.writeable):
        # NumPy takes an unversioned capsule to be read-only, and before 2.2.5 every capsule.
        array = view_at(address_of(array), array.shape, array.dtype, array.strides, array)
    return array, "bfloat16" if is_bfloat16 else array.dtype.name


class OnCuda(NamedTuple):
    device_id: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: str
    is_readonly: bool
    owner: object


def is_on_cuda(source: Any) -> bool:
    """Whether this is a DLPack object or capsule in the memory of a GPU."""
    try:
        if hasattr(source, "__dlpack_device__"):
            return source.__dlpack_device__()[0] in _CUDA_MEMORY
        return _tensor_in(source).device_type in _CUDA_MEMORY
    except (BufferError, RuntimeError, TypeError, ValueError):
        return False  # `consume` finds the reason


def consume_on_cuda(source: Any, stream: int, shared: bool) -> OnCuda:
    """Takes an array that is ready for work on `stream`. Raises BufferError with the reason."""
    try:
        capsule = _capsule_of(source, shared, stream=stream)
    except (RuntimeError, TypeError, ValueError) as error:
        raise BufferError(f"its DLPack export failed: {error}") from error
    tensor = _tensor_in(capsule)
    device_type, device_id, code = tensor.device_type, tensor.device_id, tensor.code
    if device_type not in _CUDA_MEMORY:
        raise BufferError(
            f"its capsule is on {device_name(device_type, device_id)}, expected a GPU"
        )
    is_readonly = _has_flag(capsule, _READ_ONLY)
    is_bfloat16 = (code, tensor.bits) == (_BFLOAT, 16)
    # NumPy takes only host memory, but does not read it. The producer gets its fields back.
    tensor.device_type, tensor.code = CPU, _UNSIGNED if is_bfloat16 else code
    try:
        array = np.from_dlpack(Exported(capsule))  # type: ignore[arg-type]
    except (RuntimeError, TypeError, ValueError) as error:
        raise BufferError(f"its DLPack export failed: {error}") from error
    finally:
        tensor.device_type, tensor.code = device_type, code
    dtype = "bfloat16" if is_bfloat16 else array.dtype.name
    # The array's base calls the deleter. Unlike the array, it is safe to print.
    return OnCuda(
        device_id, address_of(array), array.shape, array.strides, dtype, is_readonly, array.base
    )


def export_on_cuda(phantom: Array, address: int, dtype: str, number: int, **options: Any) -> Any:
    """A capsule for memory on a GPU, given a NumPy array of its layout that keeps it alive."""
    capsule = phantom.__dlpack__(**options)
    tensor = _tensor_in(capsule)
    tensor.data, tensor.device_type, tensor.device_id = address, CUDA, number
    if dtype == "bfloat16":
        tensor.code = _BFLOAT
    return capsule


def export(array: Array, **options: Any) -> Any:
    """A capsule for `array`. The options are those of `__dlpack__`."""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _tensor_in(capsule).code = _BFLOAT
    return capsule


@functools.cache
def type_word(dtype: str) -> int:
    """DLDataType as one little-endian word: the code, the bits, and one lane."""
    codes = {"int": 0, "index": 0, "uint": _UNSIGNED, "float": 2, "bfloat": _BFLOAT, "bool": 6}
    code = codes.get(dtype.rstrip("0123456789"), _UNSIGNED)
    # DLPack packs 4-bit elements in pairs, and ours take a byte each: no lanes match no array.
    return code | 8 * dtypes.itemsize(dtype) << 8 | (dtype not in dtypes.NIBBLES) << 16
