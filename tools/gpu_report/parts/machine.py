"""The versions and the card that the findings are about."""

import os
import platform
import shutil
import subprocess
from importlib import metadata

import te
from te.runtime.gpu import nvcc
from tools.gpu_report.findings import Check, Skipped, is_emulated, need_gpu

_PACKAGES = "numpy", "llvmlite", "pycuda", "ml_dtypes", "onnx", "torch", "triton"


def software() -> str:
    found = [f"Python {platform.python_version()} on {len(os.sched_getaffinity(0))} cores"]
    for name in _PACKAGES:
        first = next(iter(metadata.distributions(name=name)), None)
        found.append(f"{name} {first.version}" if first else f"no {name}")
    return ", ".join(found)


def device() -> str:
    gpu = te.cuda()
    gpu.sync()  # raises, with what is missing
    if is_emulated():
        return gpu.device_name
    return (
        f"{gpu.device_name}, compute capability {gpu.compute_version}, "
        f"{gpu.multi_processor_count} multiprocessors"
    )


def compiler() -> str:
    need_gpu()
    path = nvcc.find()
    assert path, "nvcc is not on the PATH, nor under CUDA_HOME"
    lines = subprocess.check_output([path, "--version"], text=True).splitlines()
    return next((line for line in lines if "release" in line), path)


def driver() -> str:
    need_gpu()
    if shutil.which("nvidia-smi") is None:
        raise Skipped("nvidia-smi is not installed")
    fields = "driver_version,memory.total,memory.used,utilization.gpu,clocks.max.sm,power.limit"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv"]
    try:
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=15)
    except subprocess.SubprocessError as error:
        raise Skipped(str(error)) from None


CHECKS: dict[str, Check] = {
    "software": software,
    "device": device,
    "nvcc": compiler,
    "driver": driver,
}
