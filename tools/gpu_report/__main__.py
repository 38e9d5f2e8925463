"""Checks and measures the CUDA path on the first GPU, or with TE_CUDA_EMULATE in the emulator."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from tools import gpu_wheels
from tools.gpu_report import runner
from tools.gpu_report.findings import is_emulated
from tools.gpu_report.parts import PARTS, SECONDS
from tools.gpu_report.report import Report
from tools.gpu_wheels import unpacking


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_report", description=__doc__)
    add, names = parser.add_argument, [part.name for part in PARTS]
    add("--report", type=Path, default=Path("gpu-report.txt"), help="the file to write")
    add("--wheels", type=Path, default=gpu_wheels.FOLDER, help="what `make gpu-wheels` filled")
    add("--parts", nargs="+", choices=names, default=names, help="run only these")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")
    add("--seconds", type=float, default=SECONDS, help="the time limit of the whole run")
    options = parser.parse_args()
    if options.jobs < 1 or not options.seconds > 0:
        parser.error("--jobs and --seconds must be positive")
    return options


def _prepare_environment(wheels: Path, scratch: Path, report: Report) -> None:
    """For the workers, which inherit it."""
    site = scratch / "site"
    needed = gpu_wheels.requirements(with_pycuda=not is_emulated())
    for line in unpacking.supply(needed, wheels, site):
        report.write(line)
    path = [str(gpu_wheels.ROOT), str(site), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    os.environ["TMPDIR"] = str(scratch)  # a worker that is killed cannot tidy up
    os.environ.setdefault("TE_CACHE_DIR", str(scratch / "cache"))
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # there is a worker for each core


def main() -> int:
    start, options = time.monotonic(), _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scale = options.seconds / SECONDS
    parts = [part.scaled(max(scale, 1)) for part in PARTS if part.name in options.parts]
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with (
        options.report.open("w", encoding="utf-8") as file,
        tempfile.TemporaryDirectory(prefix="te-gpu-report-", ignore_cleanup_errors=True) as scratch,
    ):
        report = Report(file, is_emulated())
        report.write(f"te's GPU report, {time.strftime('%Y-%m-%d %H:%M %Z')}, {sys.executable}")
        try:
            _prepare_environment(options.wheels, Path(scratch), report)
            runner.run(parts, report, options.jobs, start + options.seconds)
        except KeyboardInterrupt:
            report.write("\nInterrupted.")
            return 130
        report.conclude(time.monotonic() - start)
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
