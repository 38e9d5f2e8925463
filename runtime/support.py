"""Compiles and loads the runtime's own native code: the .ll files in this folder."""

import ctypes
import functools
import os
import sys
import time
from importlib import resources

import llvmlite.binding as llvm

from te.errors import DeviceError
from te.runtime import cache, loader

_EXPORTS = {
    "entry": ["te_call", "te_free_frames"],
    "pool": ["te_parallel_for", "te_forget_workers"],
}
_MADV_NORMAL, _MADV_HUGEPAGE = 0, 14


def entry_point() -> int:
    """The address of the CPython function through which kernels are called."""
    return _library("entry").addresses["te_call"]


def free_frames() -> int:
    """The address of the function that frees the memory which a kernel keeps between calls."""
    return _library("entry").addresses["te_free_frames"]


def parallel_for() -> int:
    """The address of the pool's `parallel_for`."""
    return _library("pool").addresses["te_parallel_for"]


def _library(name: str) -> loader.Library:
    with loader.lock:
        return _load(name)


@functools.cache
def _load(name: str) -> loader.Library:
    triple = loader.host_target().triple
    text = source(name, triple)
    key = cache.make_key("runtime", text, triple, str(llvm.llvm_version_info))
    if (entry := cache.load(key)) is None:
        entry = compile_source(text, triple)
        cache.store(key, *entry)
    metadata, data = entry
    library = loader.Library("te's runtime", data, metadata["imports"], _EXPORTS[name])
    library.keep_forever()
    if name == "pool":
        forget_workers = ctypes.PYFUNCTYPE(None)(library.addresses["te_forget_workers"])
        os.register_at_fork(after_in_child=forget_workers)
    return library


def source(name: str, triple: str) -> str:
    """The LLVM IR of `name`, with what it needs to know about the processor and the system."""
    architecture = llvm.get_triple_parts(triple).Arch
    if architecture not in ("x86_64", "aarch64"):
        raise DeviceError(f"Kernels run on x86-64 and AArch64, and this machine is {triple}.")
    files = {
        "entry": ["entry", "entry_frames", "entry_arguments", "entry_dlpack"],
        "pool": ["pool", "pool_workers", "pool_openmp", "poll", f"pool_{architecture}"],
    }[name]
    constants = {
        "type_offset": object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p),
        "huge_page_advice": _MADV_HUGEPAGE if sys.platform == "linux" else _MADV_NORMAL,
        "monotonic_clock": time.CLOCK_MONOTONIC,
    }
    folder = resources.files("te.runtime")
    parts = [folder.joinpath(f"{file}.ll").read_text("utf-8") for file in ["abi", *files]]
    parts += [f"@{each} = private constant i32 {value}" for each, value in constants.items()]
    return "\n".join(parts)


def compile_source(text: str, triple: str) -> tuple[dict[str, list[str]], bytes]:
    """The cache entry for `text`: the symbols that it imports, and its object code.

    The code is for the baseline processor, so machines can share a cache. It is written in SSA
    form and gains nothing from LLVM's optimizer, which would only delay the first call.
    """
    target = llvm.Target.from_triple(triple)
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        target.create_target_machine(opt=1, reloc="pic", codemodel="small") as machine,
    ):
        module.triple = triple
        module.data_layout = str(machine.target_data)
        module.verify()
        imports = [
            each.name
            for each in (*module.functions, *module.global_variables)
            if each.is_declaration and not each.name.startswith("llvm.")
        ]
        return {"imports": imports}, machine.emit_object(module)
