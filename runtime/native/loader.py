"""Loads object code into this process."""

import ctypes
import functools
import weakref
from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm

from te.errors import Error
from te.forks import await_at_fork
from te.runtime.native.compiler import ObjectCode

# The reentrant lock that llvmlite takes around each call into LLVM. It also guards the runtime's
# one-time setup, as a second lock could be taken in the opposite order by a finalizer.
lock = await_at_fork(llvm.ffi.lib._lock._lock)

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
    """Object code in executable memory, which is released with this object.

    Each has a JIT of its own, because a shared one keeps some kilobytes for every library it ever
    held. JITLink puts all sections in one block, within reach of relative addresses, and reports
    errors where LLVM's older linker aborts.
    """

    def __init__(
        self,
        name: str,
        data: bytes,
        imports: Sequence[str],
        exports: Sequence[str],
        parts: Mapping[str, "Library"] | None = None,
    ) -> None:
        """`parts` defines some of the imports, each as the only export of a library."""
        host_target()
        self._parts = parts or {}
        builder = llvm.JITLibraryBuilder().add_object_img(data).add_current_process()
        missing = []
        for symbol in imports:
            if symbol in self._parts:
                builder.import_symbol(symbol, *self._parts[symbol].addresses.values())
            elif address := llvm.address_of_symbol(symbol):  # knows those of llvmlite's add_symbol
                builder.import_symbol(symbol, address)
            elif symbol != _DEFINED_BY_LINKER and not _process_defines(symbol):
                missing.append(symbol)
        if missing:
            raise Error(
                f"{name} calls {', '.join(missing)}, which this process does not define. Check the "
                "spelling, or load the library first: ctypes.CDLL(path, ctypes.RTLD_GLOBAL)."
            )
        for symbol in exports:
            builder.export_symbol(symbol)
        jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        try:
            tracker = builder.link(jit, "library")
        except RuntimeError as error:
            raise Error(f"{name} cannot be loaded: {error}") from None
        self.addresses: dict[str, int] = {symbol: tracker[symbol] for symbol in exports}
        # Not at exit, when a daemon thread may still be inside the code.
        weakref.finalize(self, _unload, tracker, jit).atexit = False

    def keep_forever(self) -> None:
        """Leaves the code in place even while the interpreter takes its modules apart."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


def load(name: str, code: ObjectCode) -> Library:
    parts = {symbol: load(name, part) for symbol, part in code.parts}
    return Library(name, code.data, code.imports, [code.symbol], parts)


def _process_defines(symbol: str) -> bool:
    try:
        ctypes.pythonapi[symbol]  # this handle is the whole process's
    except AttributeError:
        return False
    return True


def _unload(tracker: llvm.ResourceTracker, jit: llvm.LLJIT) -> None:
    tracker.close()  # first, since it refers to the JIT
    jit.close()
