"""The Python side of entry.ll: describes a kernel to it, and makes builtins that call it."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from ctypes import c_char, c_char_p, c_int, c_int32, c_int64, c_void_p, py_object
from typing import Any

from te import dtypes
from te.runtime.arrays import dlpack, pytorch
from te.runtime.native import packing, support, trampoline
from te.runtime.native.linkage import Linkage
from te.runtime.pool import threads
from te.runtime.signature import Parameter

_INPUT, _OUTPUT, _INTEGER, _FLOAT32, _FLOAT64, _HALF = range(6)
_METH_FASTCALL_KEYWORDS = 0x80 | 0x02
_ONE_THREAD = c_int64(1)
_main_thread = ctypes.c_uint64(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=lambda: setattr(_main_thread, "value", threading.get_ident()))


class _Parameter(ctypes.Structure):
    _fields_ = (
        ("kind", c_int64),
        ("rank", c_int64),
        ("itemsize", c_int64),
        ("least", c_int64),
        ("greatest", c_int64),
        ("formats", c_char * 2),
        ("dlpack_type", c_int32),
        ("alignment", c_int64),
        ("layout_place", c_int64),
        ("alias", c_int64),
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
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("layout_words", c_int64),
    )


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


_new_builtin = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@functools.cache
def _method_definition(symbol: str) -> _MethodDefinition:
    address = support.address_of(symbol)
    definition = _MethodDefinition(b"kernel", address, _METH_FASTCALL_KEYWORDS, None)
    # A builtin reads its definition even while it is being freed, perhaps after this module is.
    ctypes.pythonapi.Py_IncRef(py_object(definition))
    return definition


def _describe(parameter: Parameter, layout_place: int) -> _Parameter:
    dtype = parameter.dtype
    kind = _OUTPUT if parameter.role == "output" else _INPUT
    least = greatest = 0
    if parameter.role == "scalar" and dtypes.is_float(dtype):
        kind = {"float32": _FLOAT32, "float64": _FLOAT64}.get(dtype, _HALF)
    elif parameter.role == "scalar":
        kind = _INTEGER
        least, greatest = dtypes.integer_range(dtype)
    stored = dtypes.storage_dtype(dtype)
    # long and long long are both 64 bits. No buffer holds the dtypes that NumPy lacks.
    formats = {"l": "lq", "L": "LQ"}.get(stored.char, stored.char * 2).encode()
    if dtype in ("bfloat16", *dtypes.NIBBLES):
        formats = b"\xff\xff"
    return _Parameter(
        kind=kind,
        rank=len(parameter.shape),
        itemsize=stored.itemsize,
        least=least,
        greatest=min(greatest, sys.maxsize),
        formats=formats,
        dlpack_type=dlpack.type_word(dtype),
        alignment=max(parameter.alignment, stored.itemsize),
        layout_place=layout_place if parameter.is_strided else -1,
        alias=-1 if parameter.alias is None else parameter.alias,
    )


def _capsule_for(value: object, kind: int) -> object:
    """What the entry point asks about an argument that has no buffer: a capsule, or None."""
    return pytorch.capsule(value, kind == _OUTPUT) if kind <= _OUTPUT else None


def _report(linkage: Linkage, status: int, *words: int) -> object:
    *details, ticket = words
    return linkage.on_failure(
        status, details, trampoline.take_exception(ticket) if ticket else None
    )


class NativeEntry:
    """Owns a kernel's descriptor, all that it points to, and the workspaces that it collects."""

    def __init__(self, linkage: Linkage) -> None:
        signature, arrays = linkage.signature, linkage.arrays
        described, words = [], 0
        for each in signature.parameters:
            if each.role != "constant":
                described.append(_describe(each, words))
                words += 2 * len(each.shape) * each.is_strided
        parameters = (_Parameter * len(described))(*described)
        constants = packing.pack(linkage.constants)
        callback = trampoline.make(signature.callbacks) if signature.callbacks else None
        thread_count = threads.count if signature.parallel else _ONE_THREAD
        self._kept = (callback, parameters, constants, thread_count)
        self._on_failure = functools.partial(_report, linkage)
        self._descriptor = _Descriptor(
            kernel=linkage.kernel,
            count=len(parameters),
            parameters=ctypes.addressof(parameters),
            constant_count=len(linkage.constants),
            constants=ctypes.addressof(constants),
            parallel_for=support.address_of("te_parallel_for") if signature.parallel else None,
            threads=ctypes.addressof(thread_count),
            callback=c_void_p.from_buffer(callback).value if callback else None,
            ndarray_type=arrays.own_type,
            ndarray_attribute=arrays.attribute,
            capsule_for=_capsule_for,
            pool=linkage.pool,
            main_thread=ctypes.addressof(_main_thread),
            device_type=arrays.device_type,
            device_id=arrays.device_id,
            layout_words=words,
        )
        self._free_frames = ctypes.PYFUNCTYPE(None, c_void_p)(support.address_of("te_free_frames"))
        self._address = ctypes.addressof(self._descriptor)

    def builtin(self, on_refusal: Callable[..., Any] | None) -> Callable[..., Any]:
        return self._builtin("te_call", on_refusal)

    @property
    def call_packed(self) -> Callable[[int, int, int], object]:
        return self._builtin("te_call_packed", None)

    def _builtin(self, symbol: str, on_refusal: Callable[..., Any] | None) -> Callable[..., Any]:
        """It keeps this object alive. See `te_call` in entry.ll."""
        state = (self._address, on_refusal, self._on_failure, self)
        definition = ctypes.addressof(_method_definition(symbol))
        builtin: Callable[..., Any] = _new_builtin(definition, state, None)
        return builtin

    def __del__(self) -> None:
        if hasattr(self, "_address"):
            self._free_frames(self._address)
