"""Devices: where an array lives and a kernel runs."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from te.errors import DeviceError, Error
from te.ir.dialect import Hook
from te.runtime.device_types import KINDS, TYPES, device_name
from te.targets import gpus
from te.targets.target import Emulation, Target, emulation_everywhere

if TYPE_CHECKING:
    from te.runtime.gpu.device import Gpu
    from te.targets.gpus import Properties

_TARGETS = {
    "llvm": "cpu",
    "c": "cpu",
    "stackvm": "cpu",
    "interpret": "cpu",
    "gpu": "cuda",
    "nvptx": "cuda",
    "cl": "opencl",
}


@dataclass(frozen=True, repr=False)
class Device:
    """A device, which may be absent: see `exist`. Made by `cpu`, `cuda` and `device`."""

    device_type: int
    device_id: int = 0
    _is_emulated: bool = False  # whatever TE_CUDA_EMULATE says
    _target: Target | None = field(default=None, compare=False)  # that named a GPU
    max_thread_dimensions = Hook()

    @property
    def exist(self) -> bool:
        try:
            require(self)
        except Error:
            return False
        return True

    def sync(self) -> None:
        """Waits for the work on this device. A CPU kernel has finished when its call returns."""
        if require(self)._is_cuda:
            gpu = self._gpu()
            with gpu:
                gpu.synchronize()
                gpu.pool.trim()

    # As in the classic API, a CPU answers None to what only a GPU has.

    @property
    def max_threads_per_block(self) -> int | None:
        return gpus.MOST_THREADS if self._properties() else None

    @property
    def warp_size(self) -> int | None:
        return gpus.WARP_SIZE if self._properties() else None

    @property
    def compute_version(self) -> str | None:
        """The compute capability, such as "8.0"."""
        found = self._properties()
        return f"{found.capability // 10}.{found.capability % 10}" if found else None

    @property
    def device_name(self) -> str | None:
        return found.name if (found := self._properties()) else None

    @property
    def max_shared_memory_per_block(self) -> int | None:
        """In bytes, with what a kernel gets by opting in, as te's do."""
        return found.shared_bytes if (found := self._properties()) else None

    @property
    def multi_processor_count(self) -> int | None:
        return found.processors if (found := self._properties()) else None

    @property
    def target(self) -> Target:
        """For the rest of te: what to build for, to run here."""
        if not self._is_cuda:
            return Target("llvm")
        if self._target or emulation_everywhere():
            return self._target or Target("cuda")
        return Target(f"cuda -arch=sm_{self._gpu().properties(None).capability}")

    @property
    def _is_cuda(self) -> bool:
        return self.device_type == TYPES["cuda"]

    @property
    def _emulated_as(self) -> Emulation | None:
        return self._target.emulation if self._target else emulation_everywhere()

    def _gpu(self) -> Gpu:
        from te.runtime.gpu import discovery

        return discovery.find(self.device_id, self._emulated_as is not None)

    def _properties(self) -> Properties | None:
        if not require(self)._is_cuda:
            return None
        return self._gpu().properties(self._target.capability if self._target else None)

    def __repr__(self) -> str:
        return "emulated " * self._is_emulated + device_name(self.device_type, self.device_id)


def require(wanted: object) -> Device:
    """`wanted` as a device that is there."""
    found = device(wanted)
    if found._is_cuda:
        found._gpu()  # which says what is missing
    elif found.device_type != TYPES["cpu"]:
        raise DeviceError(
            f"Device {found} is not available: te runs on the CPU and on CUDA GPUs only. "
            "Use te.cpu() or te.cuda()."
        )
    return found


def cpu(dev_id: int = 0) -> Device:
    """The host."""
    return device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    """An NVIDIA GPU."""
    return device("cuda", dev_id)


def device(dev_type: object, dev_id: int = 0) -> Device:
    """The device for a kind such as "cpu", a target or its string, or a DLPack device number."""
    if isinstance(dev_type, Device):
        return dev_type
    if not hasattr(dev_id, "__index__") or dev_id < 0:
        raise DeviceError(f"A device's number is an integer from 0 up, not {dev_id!r}.")
    if isinstance(dev_type, int):
        kind = KINDS.get(dev_type, "")
    else:
        kind = next(iter(str(dev_type).split()), "")
    kind = _TARGETS.get(kind, kind)
    if kind not in TYPES:
        raise DeviceError(
            f"{dev_type!r} names no device. Use a target string or one of {', '.join(TYPES)}."
        )
    # Other options are passed over, as scripts for the classic API give ones that te lacks.
    words = str(dev_type).split()[1:] if kind == "cuda" else []
    own = [word for word in words if word.lstrip("-").partition("=")[0] in ("arch", "emulate")]
    if any("emulate" in word for word in own):
        return Device(TYPES[kind], operator.index(dev_id), True, Target(" ".join(["cuda", *own])))
    return Device(TYPES[kind], operator.index(dev_id))
