"""The calls of the CUDA driver that pycuda lacks, through ctypes.

pycuda takes no stream that it did not make, and gives no handle of a function.
"""

import ctypes
import functools
from contextlib import AbstractContextManager
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from typing import Any

from te.errors import DeviceError
from te.targets import cuda_driver

_INVALID_CONTEXT, _INVALID_HANDLE, _NOT_READY, _STREAM_CAPTURE_IMPLICIT = 201, 400, 600, 906
_EVENT_DISABLE_TIMING = 2
_STREAM_NON_BLOCKING = 1
_STREAM_CAPTURE_MODE_RELAXED = 2
_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

_P = c_void_p
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "cuCtxGetCurrent": (_P,),
    "cuCtxPopCurrent_v2": (_P,),
    "cuCtxPushCurrent_v2": (_P,),
    "cuEventCreate": (_P, c_uint),
    "cuEventElapsedTime": (_P, _P, _P),
    "cuEventQuery": (_P,),
    "cuEventRecord": (_P, _P),
    "cuEventSynchronize": (_P,),
    "cuFuncGetAttribute": (_P, c_int, _P),
    "cuFuncSetAttribute": (_P, c_int, c_int),
    "cuLaunchKernel": (_P, *[c_uint] * 7, _P, _P, _P),
    "cuMemcpyDtoDAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemcpyDtoHAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemcpyHtoDAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemsetD8Async": (_P, c_ubyte, c_size_t, _P),
    "cuModuleGetFunction": (_P, _P, c_char_p),
    "cuModuleLoadData": (_P, c_char_p),
    "cuModuleUnload": (_P,),
    "cuPointerGetAttribute": (_P, c_int, _P),
    "cuStreamCreate": (_P, c_uint),
    "cuStreamIsCapturing": (_P, _P),
    "cuStreamSynchronize": (_P,),
    "cuStreamWaitEvent": (_P, _P, c_uint),
    "cuThreadExchangeStreamCaptureMode": (_P,),
}


@functools.cache
def _function(name: str) -> Any:
    function = cuda_driver.initialize()[name]
    function.argtypes = _PARAMETERS[name]
    return function


def address_of(name: str) -> int:
    return ctypes.cast(_function(name), c_void_p).value or 0


def error(result: int, action: str) -> DeviceError:
    if result == _INVALID_HANDLE:
        return DeviceError(
            "The stream does not belong to the primary context of the GPU that holds the "
            "arguments. With pycuda, import pycuda.autoprimaryctx and not pycuda.autoinit."
        )
    return cuda_driver.error(result, action)


def call(name: str, *arguments: object, action: str = "queue work") -> None:
    if result := _function(name)(*arguments):
        raise error(result, action)


def make(name: str, *arguments: object, action: str) -> int:
    """The handle that a function writes to its first argument."""
    handle = c_void_p()
    call(name, byref(handle), *arguments, action=action)
    return handle.value or 0


def new_event(is_timed: bool = False) -> int:
    return make("cuEventCreate", 0 if is_timed else _EVENT_DISABLE_TIMING, action="make an event")


def new_stream() -> int:
    return make("cuStreamCreate", _STREAM_NON_BLOCKING, action="make a stream")


def is_done(event: int) -> bool:
    if (result := _function("cuEventQuery")(event)) not in (0, _NOT_READY):
        raise error(result, "finish the queued work")
    return not result


def allow_shared(function: int, limit: int) -> None:
    """Lets a function have as much dynamic shared memory as its static arrays leave."""
    static, action = c_int(), "give a function its shared memory"
    key = _FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
    call("cuFuncGetAttribute", byref(static), key, function, action=action)
    key = _FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    call("cuFuncSetAttribute", function, key, limit - static.value, action=action)


def is_capturing(stream: int) -> bool:
    state = c_int()
    result = _function("cuStreamIsCapturing")(stream, byref(state))
    # The default stream gives this result while a stream that it waits for is being captured.
    return result == _STREAM_CAPTURE_IMPLICIT or (not result and state.value != 0)


def exchange_capture_mode(mode: int = _STREAM_CAPTURE_MODE_RELAXED) -> int:
    """Returns this thread's last mode. The relaxed one lets it allocate during a capture."""
    exchanged = c_int(mode)
    call("cuThreadExchangeStreamCaptureMode", byref(exchanged), action="join a capture")
    return exchanged.value


def device_of(address: int, any_gpu: AbstractContextManager[None]) -> int | None:
    """The number of the GPU that an address belongs to, or None if CUDA does not know it."""
    number, ask = c_int(), _function("cuPointerGetAttribute")
    result = ask(byref(number), _POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    if result == _INVALID_CONTEXT:  # the manual allows for this, on a thread that is new to CUDA
        with any_gpu:
            result = ask(byref(number), _POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    return None if result or number.value < 0 else number.value
