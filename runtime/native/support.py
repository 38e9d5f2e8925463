"""Compiles and loads the runtime's own native code, at its first use."""

import ctypes
import functools
import os
import sys
import time

from te.errors import DeviceError
from te.runtime.native import llvm_files, loader
from te.runtime.native.compiler import Source
from te.targets.hardware import baseline

_EXPORTS = {
    "entry": ["te_call", "te_call_packed", "te_free_frames"],
    "pool": ["te_parallel_for", "te_forget_workers"],
    "gpu": ["te_run_on_gpu"],
}
_MADV_NORMAL, _MADV_HUGEPAGE = 0, 14


def address_of(symbol: str) -> int:
    name = next(name for name, symbols in _EXPORTS.items() if symbol in symbols)
    with loader.lock:
        return _load(name).addresses[symbol]


@functools.cache
def _load(name: str) -> loader.Library:
    code = Source(source(name, baseline().triple), _EXPORTS[name][0]).object_code
    library = loader.Library("te's runtime", code.data, code.imports, _EXPORTS[name])
    library.keep_forever()
    if name == "pool":
        forget_workers = ctypes.PYFUNCTYPE(None)(library.addresses["te_forget_workers"])
        os.register_at_fork(after_in_child=forget_workers)
    return library


def source(name: str, triple: str) -> str:
    """The LLVM IR of `name`, with what it needs to know about the processor and the system."""
    architecture = triple.partition("-")[0]
    if architecture not in ("x86_64", "aarch64"):
        raise DeviceError(f"Kernels run on x86-64 and AArch64, and this machine is {triple}.")
    entry = "abi", "entry", "entry_frames", "entry_arguments", "entry_layouts", "entry_dlpack"
    text = {
        "entry": lambda: llvm_files.read(*(f"native/{file}" for file in entry)),
        "pool": lambda: llvm_files.pool(architecture),
        "gpu": lambda: llvm_files.read("native/abi", "gpu/launch"),
    }[name]()
    constants = {
        "type_offset": object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p),
        "huge_page_advice": _MADV_HUGEPAGE if sys.platform == "linux" else _MADV_NORMAL,
        "monotonic_clock": time.CLOCK_MONOTONIC,
    }
    return "\n".join([text, *(f"@{x} = private constant i32 {n}" for x, n in constants.items())])
