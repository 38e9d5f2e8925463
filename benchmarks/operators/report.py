"""The results as Markdown."""

import os
import platform
import re
import shutil
import statistics
from importlib import metadata
from pathlib import Path

from benchmarks.operators.race import PEERS, Outcome
from benchmarks.operators.workloads import Convolution

PACKAGES = {
    "NumPy": "numpy",
    "PyTorch": "torch",
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
    "Halide": "halide",
    "llvmlite": "llvmlite",
}


def version(name: str) -> str | None:
    try:
        return metadata.version(PACKAGES[name])
    except metadata.PackageNotFoundError:
        return None


def absence(name: str) -> str | None:
    """Why a contestant cannot run here."""
    if name == "Inductor":
        compiler = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
        return None if shutil.which(compiler) else f"the C++ compiler `{compiler}` is not installed"
    if name in PACKAGES and version(name) is None:
        return f"the package `{PACKAGES[name]}` is not installed"
    return None


def heading(threads: int, turns: int) -> str:
    versions = ", ".join(f"{name} {version(name) or 'not installed'}" for name in PACKAGES)
    return (
        f"{_processor()}. Threads: {threads}. Turns: {turns}.\n{versions}.\n\n"
        "Times are medians, in ms. The ratio is the time of the fastest peer over te's, with\n"
        "Halide left out. Build is scheduling plus an uncached build. * marks constant weights.\n"
        "A dense product has its weight transposed, and a convolution has a bias."
    )


def _processor() -> str:
    information = Path("/proc/cpuinfo")
    text = information.read_text() if information.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    details = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    details += [flag for flag in ("avx2", "avx512f") if flag in fields.get("flags", "").split()]
    name = fields.get("model name") or platform.processor() or "CPU"
    return f"{name} ({', '.join([platform.machine(), *details])})"


def table_head(names: list[str]) -> str:
    columns = ["Workload", *names, "ratio", "build, s"]
    return f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}"


def table_row(outcome: Outcome, names: list[str]) -> str:
    cells = {name: _milliseconds(seconds) for name, seconds in outcome.seconds.items()}
    cells |= dict.fromkeys(outcome.failed, "failed")
    label = outcome.workload.label + (" (not in the mean)" if _is_extra(outcome) else "")
    figures = ["" if x is None else f"{x:.2f}" for x in (_ratio(outcome), outcome.build_seconds)]
    return f"| {' | '.join([label, *(cells.get(name, '') for name in names), *figures])} |"


def summary(outcomes: list[Outcome]) -> str:
    lines = []
    ratios = [(_ratio(x), x.workload.label) for x in outcomes if _ratio(x) and not _is_extra(x)]
    if ratios:
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        lines.append(f"Geometric mean of {len(ratios)}: {mean:.2f}.")
        lines.append("Lowest ratio: {:.2f} ({}).".format(*min(ratios)))
    if builds := [(x.build_seconds, x.workload.label) for x in outcomes if x.build_seconds]:
        lines.append("Longest build: {:.2f} s ({}).".format(*max(builds)))
    if failures := sum(bool(outcome.failed) for outcome in outcomes):
        lines.append(f"**Rows with a failure: {failures}.**")
    # A pool that spins for a descheduled thread can be a hundred times slower than usual.
    if (load := os.getloadavg()[0]) > (os.cpu_count() or 1):
        lines.append(f"**The machine is busy (load {load:.1f}), so do not trust these figures.**")
    return "\n".join(lines + [outcome.note for outcome in outcomes if outcome.note])


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:#.3g}" if seconds < 0.0999 else f"{seconds * 1e3:.0f}"


def _ratio(outcome: Outcome) -> float | None:
    """None if a peer failed, since it might have been the fastest."""
    if {"te", *PEERS} & set(outcome.failed):
        return None
    return min(outcome.seconds[x] for x in PEERS if x in outcome.seconds) / outcome.seconds["te"]


def _is_extra(outcome: Outcome) -> bool:
    return isinstance(outcome.workload, Convolution) and outcome.workload.is_winograd
