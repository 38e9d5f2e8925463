"""Builds pycuda on a machine that has the CUDA toolkit, and need not have a driver."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from te.runtime.gpu import nvcc

VERSION = os.environ.get("TE_PYCUDA_VERSION", "2026.1")


def run(*command: object, **options: Any) -> str:
    """What a command prints. It must succeed."""
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
    return done.stdout + done.stderr


def pip(python: str, *arguments: object) -> str:
    return run(python, "-m", "pip", "--disable-pip-version-check", *arguments)


def toolkit_root() -> Path:
    """The CUDA toolkit's folder. The nvcc on the PATH may be a wrapper, so it is asked."""
    plan = run(nvcc.find(), "--dryrun", "-cubin", "-x", "cu", os.devnull)
    return Path(re.findall(r"^#\$ TOP=(.*)", plan, re.M)[0]).resolve()


def build(python: str, work: Path, flags: Sequence[str]) -> Path:
    """A wheel for that interpreter, made in the folder `work` with these compiler flags."""
    wanted = f"pycuda=={VERSION}"
    pip(python, "download", "--no-deps", "--no-binary", "pycuda", "--dest", work, wanted)
    shutil.unpack_archive(next(work.glob("pycuda-*.tar.gz")), work)
    source = work / f"pycuda-{VERSION}"
    # The linker wants a library of the driver's name, whatever is in it.
    link = "gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o"
    run(*link, work / "libcuda.so", input="int cuInit() { return 100; }")
    settings = {
        "CUDA_ROOT": str(toolkit_root()),
        "CUDA_ENABLE_CURAND": False,
        "CUDADRV_LIB_DIR": [str(work)],
        "CXXFLAGS": list(flags),
    }
    (source / "siteconf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    pip(python, "wheel", "--no-deps", "--wheel-dir", work, source)
    return next(work.glob("pycuda-*.whl"))
