"""The types and statuses of launch.ll."""

import ctypes
from ctypes import POINTER, c_int64, c_uint64

DRIVER_ERROR, LAUNCH_TOO_LARGE, CANNOT_CAPTURE = -4, -5, -6
# The fields of a %Gpu that hold functions of the driver, in order.
DRIVER_CALLS = {
    "push": "cuCtxPushCurrent_v2",
    "pop": "cuCtxPopCurrent_v2",
    "is_capturing": "cuStreamIsCapturing",
    "launch": "cuLaunchKernel",
    "record_event": "cuEventRecord",
    "download": "cuMemcpyDtoHAsync_v2",
    "wait": "cuStreamSynchronize",
}

Hook = ctypes.CFUNCTYPE(None, c_int64, POINTER(c_int64), c_int64, POINTER(c_int64))


def _words(*names: str) -> tuple[tuple[str, type[c_uint64]], ...]:
    return tuple((name, c_uint64) for name in names)


class GpuRecord(ctypes.Structure):
    _fields_ = _words(
        "context", *DRIVER_CALLS, "stream", "event", "workspace", "workspace_bytes", "statuses",
        "outlives_graphs", "first", "end",
    )  # fmt: skip


class FunctionRecord(ctypes.Structure):
    _fields_ = _words("handle", "count", "static_shared_bytes", "status_offset")


class ProgramRecord(ctypes.Structure):
    _fields_ = (*_words("host", "gpu", "functions", "shared_limit"), ("hook", Hook))
