"""python -m te info: what te finds on this machine."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import textwrap
from collections.abc import Callable

import te
from te.frontend.notebook.units import byte_size
from te.runtime import cache
from te.runtime.emulator import compiler
from te.runtime.gpu import discovery, nvcc
from te.targets import hardware

_LABEL_WIDTH = 12


def run() -> int:
    rows: dict[str, Callable[[], str]] = {
        "te": lambda: f"{te.__version__}, in {os.path.dirname(te.__file__)}",
        "Python": lambda: f"{platform.python_version()} on {platform.platform()}",
        "Libraries": lambda: ", ".join(map(_package, ["numpy", "sympy", "ml_dtypes", "torch"])),
        "LLVM": _llvm,
        "CPU": _processor,
        "Features": lambda: " ".join(sorted(te.Target().processor.features)),
        "CPU caches": _caches,
        "Threads": lambda: str(te.runtime.num_threads()),
        "nvcc": _nvcc,
        "pycuda": lambda: _version("pycuda"),
        "Emulator": _emulator,
        "GPUs": _gpus,
        "Disk cache": _disk_cache,
        "Settings": _settings,
    }
    for label, describe in rows.items():
        try:
            text = describe()
        except (te.Error, OSError, ImportError) as error:  # a broken setup is what this is for
            text = f"unavailable: {error}"
        lines = [
            piece
            for line in text.splitlines()
            for piece in textwrap.wrap(line, 88, break_long_words=False, break_on_hyphens=False)
        ]
        print(label.ljust(_LABEL_WIDTH) + ("\n" + " " * _LABEL_WIDTH).join(lines))
    return 0


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _package(name: str) -> str:
    return f"{name} {_version(name)}"


def _llvm() -> str:
    return (
        f"{'.'.join(map(str, hardware.binding().llvm_version_info))}, from {_package('llvmlite')}"
    )


def _processor() -> str:
    found = te.Target().processor
    vectors = f"{found.vector_registers} vector registers of {found.vector_bytes * 8} bits"
    return f"{found.cpu} ({found.triple}), {vectors}"


def _caches() -> str:
    sizes = te.Target().cache_bytes
    return ", ".join(f"L{level} {byte_size(size)}" for level, size in enumerate(sizes, 1))


def _tool(path: str) -> str:
    said = subprocess.run([path, "--version"], capture_output=True, text=True, errors="replace")
    version = re.search(r"\d+\.\d+\.\d+", said.stdout)
    return f"{version[0] if version else 'unknown version'}, at {shutil.which(path)}"


def _nvcc() -> str:
    path = nvcc.find()
    return _tool(path) if path else "not found on the PATH or under CUDA_HOME"


def _emulator() -> str:
    return f"ready, with the C++ compiler {_tool(compiler.find().command[0])}"


def _gpus() -> str:
    lines: list[str] = []
    while True:
        try:
            gpu = discovery.find(len(lines), False).properties(None)
        except te.DeviceError as error:
            return "\n".join(lines) or f"none: {error.reason}."
        lines.append(
            f"cuda({len(lines)}): {gpu.name}, sm_{gpu.capability}, {gpu.processors} multiprocessors"
        )


def _disk_cache() -> str:
    folder = cache.directory()
    sizes = [entry.stat().st_size for entry in folder.glob("*/*.entry")]
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    entries = "1 entry" if len(sizes) == 1 else f"{len(sizes)} entries"
    used = f"{entries}, {byte_size(sum(sizes))} of {byte_size(cache.SIZE_LIMIT)}"
    return f"{folder}: {used}{'' if writable else ', not writable'}"


def _settings() -> str:
    names = sorted(name for name in os.environ if name.startswith("TE_"))
    return "\n".join(f"{name}={os.environ[name]}" for name in names) or "no TE_ variable is set"
