"""Finds the OpenMP runtime that PyTorch has loaded, so that pool_openmp.ll can use its threads."""

import ctypes
import os
import sys

# As %OpenMP in pool_openmp.ll. GNU's, LLVM's and Intel's runtimes all have these.
_FUNCTIONS = "GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num", "omp_get_level"
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a Linux process
_SOFT_PAUSE = 1

table = (ctypes.c_void_p * len(_FUNCTIONS))()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # a daemon thread may read it during exit
is_settled = False


def look_for_pytorch() -> None:
    """Fills the table, if PyTorch has been imported by now."""
    global is_settled
    if is_settled or "torch._C" not in sys.modules:
        return
    is_settled = True
    process = ctypes.CDLL(None)  # PyTorch loads its runtime into the global scope
    if _may_be_forked() or not all(hasattr(process, name) for name in _FUNCTIONS):
        return
    if not hasattr(process, "__kmpc_fork_call"):
        # A child hangs in libgomp if its parent had threads there. Those that te starts must not
        # do that to a program that used to work. The other runtimes see to it themselves.
        if not hasattr(process, "omp_pause_resource_all"):  # before GCC 9, they cannot be ended
            return
        os.register_at_fork(before=lambda: process.omp_pause_resource_all(_SOFT_PAUSE))
    os.register_at_fork(after_in_child=lambda: table.__setitem__(0, None))
    for place, name in reversed(list(enumerate(_FUNCTIONS))):  # the first says that all are there
        table[place] = ctypes.cast(process[name], ctypes.c_void_p).value


def _may_be_forked() -> bool:
    """The fork may have come before te was imported, so only the system can tell."""
    try:
        with open("/proc/self/stat", "rb") as file:
            flags = int(file.read().rpartition(b")")[2].split()[6])
    except (OSError, IndexError, ValueError):
        return True
    return bool(flags & _FORKED_WITHOUT_EXEC)
