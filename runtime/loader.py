"""Loads object code into this process."""

import ctypes
import functools
import os

import llvmlite.binding as llvm

from te.errors import Error, InternalError
from te.runtime.signature import ObjectCode

# The reentrant lock that llvmlite takes around each call into LLVM. It also guards the runtime's
# one-time setup, as a second lock could be taken in the opposite order by a finalizer. It is held
# across fork, or a child could inherit it from a thread that is compiling, and wait forever.
lock = llvm.ffi.lib._lock._lock
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_DEFINED_BY_LINKER = "_GLOBAL_OFFSET_TABLE_"


@functools.cache
def host_target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())


@functools.cache
def _host_features() -> dict[str, bool]:
    return dict(llvm.get_host_cpu_features())


@functools.cache
def _platform(triple: str) -> tuple[str, str]:
    parts = llvm.get_triple_parts(triple)
    system = next((name for name in ("linux", "windows") if name in triple), parts.OS)
    return parts.Arch, "darwin" if system == "macosx" else system


def why_not_runnable(code: ObjectCode) -> str | None:
    """What the code needs and this machine lacks, if anything."""
    host = host_target().triple
    if _platform(code.triple) != _platform(host):
        return f"was built for {code.triple}, and this machine is {host}"
    features = _host_features()
    # LLVM does not report on every feature. Of those it may omit, the scalable vector extensions
    # are the ones to doubt; most others only tune the code.
    missing = [
        name
        for name in code.features
        if not features.get(name, not name.startswith(("sve", "sme")))
    ]
    return f"needs CPU features that this machine lacks: {', '.join(missing)}" if missing else None


class Library:
    """Object code in executable memory, which is released with this object."""

    def __init__(self, name: str, data: bytes, imports: tuple[str, ...]) -> None:
        # An engine cannot be made without a module, but would spend time on compiling it.
        with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
            # llvmlite's memory manager keeps the sections within reach of relative addresses.
            machine = host_target().create_target_machine()
            self._engine = llvm.create_mcjit_compiler(module, machine, use_lmm=True)
            self._engine.remove_module(module)
        # LLVM aborts on an undefined symbol. It sees the process's symbols once an engine exists.
        missing = [
            symbol
            for symbol in imports
            if symbol != _DEFINED_BY_LINKER and not llvm.address_of_symbol(symbol)
        ]
        if missing:
            raise Error(
                f"{name} calls {', '.join(missing)}, which this process does not define. Check the "
                "spelling, or load the library first: ctypes.CDLL(path, ctypes.RTLD_GLOBAL)."
            )
        with llvm.ObjectFileRef.from_data(data) as object_file:
            self._engine.add_object_file(object_file)
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        if not (address := self._engine.get_function_address(symbol)):
            raise InternalError(f"The object code does not define {symbol}.")
        return int(address)

    def keep_forever(self) -> None:
        """Leaves the code in place through interpreter shutdown, for threads that are inside it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
