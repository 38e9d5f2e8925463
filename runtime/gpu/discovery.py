"""Finds the GPU behind a `Device`, or says what is missing. There is one object for each GPU."""

import importlib
from typing import Any

from te.errors import DeviceError
from te.forks import fork_safe_lock
from te.runtime.gpu import driver
from te.runtime.gpu.device import Gpu
from te.runtime.gpu.emulated import EmulatedGpu
from te.runtime.gpu.physical import PhysicalGpu
from te.targets import cuda_driver

EMULATED_COUNT = 8
HOW_TO_EMULATE = (
    'To run on the CPU in the emulator, use target="cuda -emulate" and '
    'te.device("cuda -emulate"), or set TE_CUDA_EMULATE=1.'
)

_lock = fork_safe_lock()
_physical: dict[int, Gpu] = {}
_emulated: dict[int, EmulatedGpu] = {}


def find(number: int, is_emulated: bool) -> Gpu:
    if is_emulated:
        return _emulated.get(number) or _make_emulated(number)
    cuda_driver.refuse_if_forked()
    return _physical.get(number) or _make_physical(number)


def holding(begin: int, end: int, is_emulated: bool) -> Gpu | None:
    """The GPU whose memory these addresses are in."""
    if is_emulated:
        return next((gpu for gpu in list(_emulated.values()) if gpu.owns(begin, end)), None)
    number = driver.device_of(begin, find(0, False))
    return None if number is None else find(number, False)


def _make_emulated(number: int) -> Gpu:
    if number >= EMULATED_COUNT:
        raise DeviceError(
            f"Device cuda({number}) is not available: the emulator has {EMULATED_COUNT} GPUs."
        )
    return _emulated.setdefault(number, EmulatedGpu(number))


def _make_physical(number: int) -> Gpu:
    failure = f"Device cuda({number}) is not available"
    try:
        properties = cuda_driver.properties(number)
        cuda = _import_pycuda()
    except cuda_driver.Unavailable as reason:
        raise DeviceError(f"{failure}: {reason}. {HOW_TO_EMULATE}", str(reason)) from None
    with _lock:
        if number not in _physical:
            try:
                cuda.init()
                _physical[number] = PhysicalGpu(number, properties, cuda)
            except cuda.Error as error:
                raise DeviceError(f"{failure}: {error}.", str(error)) from error
    return _physical[number]


def _import_pycuda() -> Any:
    try:
        return importlib.import_module("pycuda.driver")
    except ImportError as error:
        if error.name == "pycuda":
            raise cuda_driver.Unavailable(
                'pycuda is not installed (pip install "te-compiler[cuda]")'
            ) from None
        raise cuda_driver.Unavailable(f"pycuda fails to load ({error})") from None
