"""A stand-in for the NVIDIA driver, under the real pycuda. It needs a process of its own."""

import ctypes
import re
import sys
from pathlib import Path

from te.runtime.gpu import driver as bindings
from te.runtime.gpu.code import Code
from te.runtime.native import llvm_files
from te.targets import cuda_driver
from tests.gpu_runtime import toolkit
from tests.gpu_runtime.stand_in.driver import Driver

_Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))

DRIVER = Driver()


def build(folder, pycuda):
    """Compiles the library, with every function that pycuda or te asks for."""
    extension = next(pycuda.glob("pycuda/_driver*.so"))
    wanted = toolkit.run("nm", "-D", "--undefined-only", extension)
    wanted += "".join(Path(module.__file__).read_text() for module in (cuda_driver, bindings))
    wanted += llvm_files.read("export/standalone_cuda")
    names = set(re.findall(r"\bcu[A-Z]\w+", wanted))
    exports = "-DFUNCTIONS=" + " ".join(f"EXPORT({name})" for name in sorted(names))
    library, source = folder / "libcuda.so.1", Path(__file__).with_name("libcuda.c")
    toolkit.run(
        "gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", exports, source, "-o", library
    )
    return library


def install(library, pycuda=None):
    """From now on, this is the libcuda.so.1 of the process."""
    handler = _Handler(DRIVER.handle)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(handler))
    DRIVER.library = ctypes.CDLL(library)
    DRIVER.library.stand_in_connect(handler)
    if pycuda:
        sys.path.append(pycuda)
    compiled = Code.compiled

    # Machine code cannot be run here, so the driver is told which source each cubin came from.
    def compiled_and_noted(code, arch, form="cubin"):
        result = compiled(code, arch, form)
        DRIVER.sources[result.data] = code.source, code.distinct_functions
        return result

    Code.compiled = compiled_and_noted
    return DRIVER
