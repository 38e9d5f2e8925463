"""Fills a folder with what the GPU report needs on a machine with no network.

That machine has this one's processor, a C library that is no older, CUDA, NumPy and sympy.
"""

import argparse
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from te.runtime.gpu import nvcc
from tools import gpu_wheels
from tools.gpu_wheels import packing, pycuda_wheel

_ASSUMED = "numpy-", "sympy-", "mpmath-"


def find_interpreter(wanted: str) -> str:
    """The path of a Python that is given by its version, such as 3.12, or by a command."""
    is_version = re.fullmatch(r"\d+\.\d+", wanted)
    command = [
        f"python{wanted}" if is_version else wanted,
        "-c",
        "import sys; print(sys.executable)",
    ]
    # pyenv's shim runs only a version that has been selected.
    environment = os.environ | ({"PYENV_VERSION": wanted} if is_version else {})
    try:
        return subprocess.check_output(command, env=environment, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit(
            f"{command[0]} cannot be run, and pycuda has to be built with the GPU machine's "
            "version of Python. Install it, or give its path: make gpu-wheels GPU_PYTHON=PATH"
        ) from None


def collect(python: str, work: Path) -> list[Path]:
    """Downloads, builds and recompresses the wheels."""
    fetched, packed = work / "fetched", work / "packed"
    packed.mkdir()

    def fetch(*wanted: object) -> set[Path]:
        pycuda_wheel.pip(python, "download", "--only-binary=:all:", "--dest", fetched, *wanted)
        return {path for path in fetched.iterdir() if not path.name.startswith(_ASSUMED)}

    declared = gpu_wheels.requirements(with_pycuda=False)
    with ThreadPoolExecutor() as pool:
        # Optimized, since the report measures the cost of a launch.
        built = pool.submit(pycuda_wheel.build, python, work, ["-O2", "-g0"])
        first = fetch(*declared)
        jobs = [pool.submit(packing.recompress, wheel, packed) for wheel in first]
        # Resolved together with the others, so that each package has one version.
        rest = fetch(*declared, built.result()) - first
        jobs += [pool.submit(packing.recompress, wheel, packed) for wheel in rest]
        for job in jobs:
            job.result()
    return list(packed.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_wheels", description=__doc__)
    parser.add_argument("--python", default="3.12", help="that machine's version, or a path")
    parser.add_argument("--wheels", type=Path, default=gpu_wheels.FOLDER, help="the folder")
    options = parser.parse_args()
    python = find_interpreter(options.python)
    if nvcc.find() is None:
        raise SystemExit("Building pycuda needs the CUDA toolkit, and nvcc was not found.")
    print(f"Building pycuda for {python}, which takes a few minutes.", flush=True)
    with tempfile.TemporaryDirectory(prefix="te-gpu-wheels-") as work:
        print(packing.publish(collect(python, Path(work)), options.wheels))


if __name__ == "__main__":
    main()
