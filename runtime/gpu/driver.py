"""The calls of the CUDA driver that pycuda lacks, through ctypes."""

import ctypes
import functools
from contextlib import AbstractContextManager
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p

from te import cuda_driver
from te.cuda_driver import check
from te.errors import DeviceError

_INVALID_CONTEXT, _INVALID_HANDLE, _STREAM_CAPTURE_IMPLICIT = 201, 400, 906
_EVENT_DISABLE_TIMING = 2
_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9


@functools.cache
def _library() -> ctypes.CDLL:
    library = cuda_driver.initialize()
    library.cuEventRecord.argtypes = c_void_p, c_void_p
    library.cuStreamWaitEvent.argtypes = c_void_p, c_void_p, c_uint
    library.cuStreamSynchronize.argtypes = (c_void_p,)
    library.cuStreamIsCapturing.argtypes = c_void_p, c_void_p
    library.cuPointerGetAttribute.argtypes = c_void_p, c_int, c_uint64
    return library


def is_capturing(stream: int) -> bool:
    """Whether work on the stream would go into a CUDA graph, or break a capture."""
    state = c_int()
    status = _library().cuStreamIsCapturing(stream, byref(state))
    # The default stream gives this status while a stream that it waits for is being captured.
    return status == _STREAM_CAPTURE_IMPLICIT or (not status and state.value != 0)


def device_of(address: int, any_gpu: AbstractContextManager[None]) -> int | None:
    """The number of the GPU that an address belongs to, or None if CUDA does not know it."""
    number, ask = c_int(), _library().cuPointerGetAttribute
    status = ask(byref(number), _POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    if status == _INVALID_CONTEXT:  # the manual allows for this, on a thread that is new to CUDA
        with any_gpu:
            status = ask(byref(number), _POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    return None if status or number.value < 0 else number.value


def synchronize(stream: int) -> None:
    """pycuda has no object for the default stream, to wait for it alone."""
    check(_library().cuStreamSynchronize(stream), "finish the queued work")


class Fence:
    """Orders any two streams of the current context.

    One event is enough, because a wait is for what the event held when the wait was queued.
    """

    def __init__(self) -> None:
        library = _library()
        self._record, self._wait = library.cuEventRecord, library.cuStreamWaitEvent
        self._event = c_void_p()
        check(library.cuEventCreate(byref(self._event), _EVENT_DISABLE_TIMING), "make an event")

    def order(self, earlier: int, later: int) -> None:
        status = self._record(self._event, earlier)
        if status == _INVALID_HANDLE:
            raise DeviceError(
                f"Stream {earlier:#x} does not belong to the primary context of the GPU that holds "
                "the arguments. With pycuda, import pycuda.autoprimaryctx and not pycuda.autoinit."
            )
        check(status or self._wait(later, self._event, 0), "make one stream wait for another")
