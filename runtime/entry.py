"""The Python side of entry.ll: describes a kernel to it, and makes builtins that call it."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from ctypes import c_char, c_char_p, c_int, c_int64, c_void_p, py_object
from typing import Any

from te import dtypes
from te.runtime import dlpack, openmp, pytorch, support, threads, values
from te.runtime.memory import Array, address_of
from te.runtime.nd import NDArray
from te.runtime.signature import Parameter, Signature

_INPUT, _OUTPUT, _INTEGER, _FLOAT32, _FLOAT64, _HALF = range(6)
_METH_FASTCALL_KEYWORDS = 0x80 | 0x02
_ONE_THREAD = c_int64(1)
_main_thread = ctypes.c_uint64(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=lambda: setattr(_main_thread, "value", threading.get_ident()))


class Argument(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("shape", ctypes.POINTER(c_int64)))


class FrameStart(ctypes.Structure):
    _fields_ = (("context", c_int64 * 11), ("ticket", c_int64))


class _Parameter(ctypes.Structure):
    _fields_ = (
        ("kind", c_int64),
        ("rank", c_int64),
        ("itemsize", c_int64),
        ("least", c_int64),
        ("greatest", c_int64),
        ("formats", c_char * 2),
        ("dlpack_type", ctypes.c_int32),
    )


class _Descriptor(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("count", c_int64),
        ("parameters", c_void_p),
        ("constant_count", c_int64),
        ("constants", c_void_p),
        ("parallel_for", c_void_p),
        ("threads", c_void_p),
        ("callback", c_void_p),
        ("ndarray_type", py_object),
        ("ndarray_attribute", py_object),
        ("capsule_for", py_object),
        ("frames", c_void_p * 16),
        ("pool", c_void_p),
        ("main_thread", c_void_p),
    )


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


_new_builtin = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@functools.cache
def _method_definition() -> _MethodDefinition:
    definition = _MethodDefinition(b"kernel", support.entry_point(), _METH_FASTCALL_KEYWORDS, None)
    # A builtin reads its definition even while it is being freed, perhaps after this module is.
    ctypes.pythonapi.Py_IncRef(py_object(definition))
    return definition


def _describe(parameter: Parameter) -> _Parameter:
    dtype = parameter.dtype
    kind = _OUTPUT if parameter.role == "output" else _INPUT
    least = greatest = 0
    if parameter.role == "scalar" and dtypes.is_float(dtype):
        kind = {"float32": _FLOAT32, "float64": _FLOAT64}.get(dtype, _HALF)
    elif parameter.role == "scalar":
        kind = _INTEGER
        least, greatest = dtypes.integer_range(dtype)
    stored = values.storage_dtype(dtype)
    # long and long long are both 64 bits. No buffer holds bfloat16.
    formats = {"l": "lq", "L": "LQ"}.get(stored.char, stored.char * 2).encode()
    if dtype == "bfloat16":
        formats = b"\xff\xff"
    return _Parameter(
        kind=kind,
        rank=len(parameter.shape),
        itemsize=stored.itemsize,
        least=least,
        greatest=min(greatest, sys.maxsize),
        formats=formats,
        dlpack_type=dlpack.type_word(dtype),
    )


def _capsule_for(value: object, kind: int) -> object:
    """What the entry point asks about an argument that has no buffer: a capsule, or None."""
    if type(value) is dlpack.Exported:
        return value.capsule
    return pytorch.capsule(value, kind == _OUTPUT) if kind <= _OUTPUT else None


class Entry:
    """Owns a kernel's descriptor, all that it points to, and the workspaces that it collects."""

    def __init__(
        self,
        signature: Signature,
        owner: object,
        address: int,
        constants: Sequence[Array],
        callback: Any,
    ) -> None:
        described = [_describe(each) for each in signature.parameters if each.role != "constant"]
        parameters = (_Parameter * len(described))(*described)
        shapes = [(c_int64 * constant.ndim)(*constant.shape) for constant in constants]
        arguments = (Argument * len(constants))(*map(Argument, map(address_of, constants), shapes))
        thread_count = threads.count if signature.parallel else _ONE_THREAD
        self._kept = (owner, constants, callback, parameters, shapes, arguments, thread_count)
        descriptor = _Descriptor(
            kernel=address,
            count=len(parameters),
            parameters=ctypes.addressof(parameters),
            constant_count=len(arguments),
            constants=ctypes.addressof(arguments),
            parallel_for=support.parallel_for() if signature.parallel else None,
            threads=ctypes.addressof(thread_count),
            callback=c_void_p.from_buffer(callback).value if callback else None,
            ndarray_type=NDArray,
            ndarray_attribute="_array",
            capsule_for=_capsule_for,
            pool=ctypes.addressof(openmp.table),
            main_thread=ctypes.addressof(_main_thread),
        )
        self._free_frames = ctypes.PYFUNCTYPE(None, c_void_p)(support.free_frames())
        self._descriptor = descriptor
        self._address = ctypes.addressof(descriptor)

    def builtin(
        self, on_refusal: Callable[..., Any] | None, on_failure: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A builtin that calls the kernel and keeps it alive. See `te_call` in entry.ll."""
        state = (self._address, on_refusal, on_failure, self)
        builtin: Callable[..., Any] = _new_builtin(
            ctypes.addressof(_method_definition()), state, None
        )
        return builtin

    def __del__(self) -> None:
        if hasattr(self, "_address"):
            self._free_frames(self._address)
