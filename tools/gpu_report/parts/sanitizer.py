"""The feature kernels under compute-sanitizer. Run as a script, this is the program it watches."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from te.runtime.gpu import nvcc
from tests.cuda.kernels import FEATURES
from tools.gpu_report.findings import Check, Skipped, need_gpu
from tools.gpu_wheels.pycuda_wheel import run, toolkit_root

# What each tool says about its fault in faults.cu, and what it says if it finds none.
_TOOLS = {
    "memcheck": (r"Invalid __global__ write", r"ERROR SUMMARY: 0 errors"),
    "racecheck": (r"RACECHECK SUMMARY: [1-9]", r"RACECHECK SUMMARY: 0 hazards"),
}
_DONE = "All the kernels are right."


def _watch(sanitizer: str, tool: str, *program: str) -> tuple[int, str]:
    # te asks the driver questions that may fail, such as whose an address is.
    options = ["--report-api-errors", "no", "--error-exitcode", "9", "--print-limit", "10"]
    done = subprocess.run(
        [sanitizer, "--tool", tool, *options, "--show-backtrace", "device", *program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return done.returncode, done.stdout


def check(tool: str) -> str:
    need_gpu()
    places = os.pathsep.join([os.environ.get("PATH", ""), str(toolkit_root() / "bin")])
    sanitizer = shutil.which("compute-sanitizer", path=places)
    if sanitizer is None:
        raise Skipped("compute-sanitizer is not installed")
    fault, all_clear = _TOOLS[tool]
    with tempfile.TemporaryDirectory() as folder:
        faulty = os.path.join(folder, "faults")
        run(nvcc.find(), "-arch=native", Path(__file__).with_name("faults.cu"), "-o", faulty)
        _, output = _watch(sanitizer, tool, faulty, tool)
    if not re.search(fault, output):
        raise Skipped(f"it does not work here, since it misses a planted fault:\n{output[:1000]}")
    status, output = _watch(sanitizer, tool, sys.executable, "-u", "-m", __name__)
    assert status == 0 and _DONE in output and re.search(all_clear, output), output[-12000:]
    return f"it finds a planted fault, and none in {len(FEATURES)} kernels"


CHECKS: dict[str, Check] = {tool: partial(check, tool) for tool in _TOOLS}

if __name__ == "__main__":
    for name, case in FEATURES.items():
        print(name)
        case().check()
    print(_DONE)
