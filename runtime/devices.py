"""Devices: where an array lives and a kernel runs."""

import operator
from dataclasses import dataclass

from te.errors import DeviceError

# The numbers are DLPack's.
_TYPES = {
    "cpu": 1,
    "cuda": 2,
    "opencl": 4,
    "vulkan": 7,
    "metal": 8,
    "vpi": 9,
    "rocm": 10,
    "ext_dev": 12,
    "webgpu": 15,
    "hexagon": 16,
}
_KINDS = {number: kind for kind, number in _TYPES.items()}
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

    @property
    def exist(self) -> bool:
        return self.device_type == _TYPES["cpu"]

    def sync(self) -> None:
        """Waits for the work on this device. A CPU kernel has finished when its call returns."""
        require(self)

    def __repr__(self) -> str:
        return f"{_KINDS.get(self.device_type, f'device{self.device_type}')}({self.device_id})"


def require(wanted: object) -> Device:
    """`wanted` as a device that is there."""
    found = device(wanted)
    if not found.exist:
        raise DeviceError(
            f"Device {found} is not available: te runs on the CPU only. Use te.cpu()."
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
        kind = _KINDS.get(dev_type, "")
    else:
        kind = next(iter(str(dev_type).split()), "")
    kind = _TARGETS.get(kind, kind)
    if kind not in _TYPES:
        raise DeviceError(
            f"{dev_type!r} names no device. Use a target string or one of {', '.join(_TYPES)}."
        )
    return Device(_TYPES[kind], operator.index(dev_id))
