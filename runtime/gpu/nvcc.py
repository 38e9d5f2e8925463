"""Compiles CUDA source with nvcc, and keeps the result with what ptxas said about it."""

import functools
import importlib
import os
import shutil
import subprocess
import warnings
from typing import Literal, NamedTuple

from te.errors import DeviceError
from te.forks import fork_safe_lock
from te.runtime import cache, files

Form = Literal["cubin", "ptx"]

# nvcc reads these itself.
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
_PYCUDA_REPORT = "The CUDA compiler succeeded"
_catching_warnings = fork_safe_lock()


class Compiled(NamedTuple):
    data: bytes
    report: str


def find() -> str | None:
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    places = ["nvcc", *(os.path.join(root, "bin", "nvcc") for root in roots if root)]
    return next(filter(None, map(shutil.which, places)), None)


def compile_source(name: str, source: str, arch: str, form: Form) -> Compiled:
    """`name` is the kernel's, for messages."""
    nvcc = find()
    if nvcc is None:
        reason = "nvcc is not on the PATH, nor under CUDA_HOME"
        raise DeviceError(
            f"{name} cannot be compiled for a GPU: {reason}. "
            "Install the CUDA toolkit. To run on the CPU in the emulator, which needs no nvcc, "
            'use target="cuda -emulate" or set TE_CUDA_EMULATE=1.',
            reason,
        )
    options = ["-std=c++17", f"-arch={arch}", "-Xptxas=-v"]
    flags = [os.environ.get(variable, "") for variable in _FLAG_VARIABLES]
    key = cache.make_key("nvcc", _version(nvcc), form, *options, *flags, source)
    if found := cache.load(key):
        return Compiled(found[1], found[0]["report"])
    compiled = _through_pycuda(nvcc, source, options, form)
    if compiled is None:
        compiled = _directly(nvcc, source, options, form, f"compile {name} for {arch}")
    cache.store(key, {"report": compiled.report}, compiled.data)
    return compiled


@functools.cache
def _version(nvcc: str) -> str:
    return _run([nvcc, "--version"], None, "tell its version")


def _through_pycuda(nvcc: str, source: str, options: list[str], form: Form) -> Compiled | None:
    """None if pycuda is absent or nvcc fails, which pycuda cannot report without a driver."""
    try:
        compiler = importlib.import_module("pycuda.compiler")
    except ImportError:
        return None
    # pycuda passes the report on as a warning, and its own cache would lose it.
    with _catching_warnings, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            data = compiler.compile_plain(source, options, False, nvcc, False, form)
        except Exception:
            return None
    said = [str(each.message) for each in caught if str(each.message).startswith(_PYCUDA_REPORT)]
    if form == "cubin" and not said:  # another thread changed the warning filters meanwhile
        return None
    return Compiled(data, "".join(said))


def _directly(nvcc: str, source: str, options: list[str], form: Form, task: str) -> Compiled:
    with files.scratch_folder() as folder:
        (folder / "kernel.cu").write_text(source, encoding="utf-8")
        report = _run([nvcc, f"--{form}", *options, "kernel.cu"], str(folder), task)
        return Compiled((folder / f"kernel.{form}").read_bytes(), report)


def _run(command: list[str], folder: str | None, task: str) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise DeviceError(f"nvcc failed to {task}: {error}", str(error)) from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip()
        raise DeviceError(f"nvcc failed to {task}:\n{said}", said.partition("\n")[0])
    return done.stdout + done.stderr
