"""Starts the CUDA driver through ctypes, and asks it which GPUs there are."""

import ctypes
import functools
import os
from ctypes import byref, c_char_p, c_int

from te.errors import DeviceError
from te.targets.gpus import Properties

_NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE = 3, 34, 100
_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
_USE_SPAWN = (
    "CUDA was initialized before this process was forked, and cannot be used in the child. Start "
    'processes with the "spawn" method: multiprocessing.get_context("spawn")'
)

_library: ctypes.CDLL | None = None
is_forked = False


class Unavailable(Exception):
    """What is missing for a real GPU."""


def _note_fork() -> None:
    global is_forked
    is_forked = _library is not None


os.register_at_fork(after_in_child=_note_fork)


def refuse_if_forked() -> None:
    if is_forked:
        raise DeviceError(f"{_USE_SPAWN}.")


def initialize() -> ctypes.CDLL:
    """The driver, initialized. This comes before pycuda, which crashes on NVIDIA's stub library."""
    global _library
    refuse_if_forked()
    if _library is None:
        try:
            library = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise Unavailable("there is no NVIDIA driver (libcuda.so.1 was not found)") from None
        if status := library.cuInit(0):
            raise Unavailable(_why_not_initialized(library, status))
        _library = library
    return _library


def _why_not_initialized(library: ctypes.CDLL, status: int) -> str:
    if status == _STUB_LIBRARY:
        return "libcuda.so.1 is the toolkit's stub, and not the NVIDIA driver"
    if status == _NO_DEVICE:
        return f"the NVIDIA driver finds no GPU{_visibility()}"
    failure = f"the NVIDIA driver failed to start ({_describe(library, status)})"
    # Another library may have been the one to initialize it in the parent.
    return f"{failure}. Perhaps {_USE_SPAWN}" if status == _NOT_INITIALIZED else failure


def _visibility() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"


def _describe(library: ctypes.CDLL, status: int) -> str:
    text = c_char_p()
    library.cuGetErrorString(status, byref(text))
    return f"error {status}: {text.value.decode()}" if text.value else f"error {status}"


def error(status: int, action: str) -> DeviceError:
    return DeviceError(f"The CUDA driver cannot {action}: {_describe(initialize(), status)}.")


def check(status: int, action: str) -> None:
    if status:
        raise error(status, action)


@functools.cache
def device_count() -> int:
    count = c_int()
    check(initialize().cuDeviceGetCount(byref(count)), "count the GPUs")
    return count.value


@functools.cache
def properties(number: int) -> Properties:
    """Raises `Unavailable` if there is no such GPU. It creates no context."""
    if number >= (count := device_count()):
        raise Unavailable(f"the NVIDIA driver finds {count} GPU{'s' * (count != 1)}{_visibility()}")
    library, device, name = initialize(), c_int(), ctypes.create_string_buffer(256)
    check(library.cuDeviceGet(byref(device), number), "find the GPU")
    check(library.cuDeviceGetName(name, len(name), device), "name the GPU")

    def attribute(key: int) -> int:
        value = c_int()
        check(library.cuDeviceGetAttribute(byref(value), key, device), "describe the GPU")
        return value.value

    major = attribute(_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    return Properties(
        name=name.value.decode(errors="replace"),
        capability=10 * major + attribute(_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        shared_bytes=attribute(_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        processors=attribute(_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
    )


def first_gpu() -> Properties | None:
    try:
        return properties(0)
    except (Unavailable, DeviceError):
        return None
