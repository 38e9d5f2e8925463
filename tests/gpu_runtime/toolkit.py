"""Builds the real pycuda without a driver, once, and keeps it in the user's cache directory."""

import fcntl
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import platformdirs

from te.runtime.gpu import nvcc
from tools.gpu_wheels import pycuda_wheel
from tools.gpu_wheels.pycuda_wheel import run
from tools.gpu_wheels.pycuda_wheel import toolkit_root as root

__all__ = ["pycuda", "root", "run"]


def pycuda():
    """A folder for `sys.path` that holds pycuda and what it needs. The first call takes minutes."""
    release = re.search(r"release ([\d.]+)", run(nvcc.find(), "--version"))[1]
    name = f"pycuda-{pycuda_wheel.VERSION}-cuda-{release}-{sysconfig.get_config_var('SOABI')}"
    kept = Path(platformdirs.user_cache_dir("te-tests", appauthor=False, ensure_exists=True), name)
    with open(kept.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            for interrupted in kept.parent.glob("building-*"):
                shutil.rmtree(interrupted, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix="building-", dir=kept.parent) as work:
                _build(Path(work)).rename(kept)  # only a whole build ever has this name
    return kept


def _build(work):
    wheel = pycuda_wheel.build(sys.executable, work, ["-O0", "-g0"])  # -O0 halves the build
    pycuda_wheel.pip(sys.executable, "install", "--target", work / "installed", wheel)
    return work / "installed"
