"""The streams of other libraries, as the driver's handles."""

import operator
import sys
from typing import Any

from te.runtime.gpu.device import DEFAULT_STREAM

# What `__cuda_array_interface__` and DLPack call the legacy default stream. The driver takes both.
LEGACY_STREAM = 1


def handle_of(stream: Any) -> int | None:
    """The handle, or None if this is no stream."""
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__  # an attribute, in the protocol's first draft
        stream = (described() if callable(described) else described)[1]
    elif hasattr(stream, "cuda_stream"):  # PyTorch
        stream = stream.cuda_stream
    elif hasattr(stream, "synchronize") and hasattr(stream, "ptr"):  # CuPy
        stream = stream.ptr
    elif hasattr(stream, "wait_for_event") and hasattr(stream, "handle"):  # pycuda
        stream = stream.handle
    # The driver crashes on a wrong handle, so an array with `__index__` must not pass for one.
    if isinstance(stream, bool) or hasattr(stream, "__dlpack__"):
        return None
    try:
        handle = operator.index(stream)
    except TypeError:
        return None
    # Apart from the default streams, a handle is an address, and none is in the first page.
    if not (0 <= handle <= 2 or 4096 <= handle < 1 << 64):
        return None
    return DEFAULT_STREAM if handle == LEGACY_STREAM else handle


def device_number(stream: object) -> int | None:
    """The GPU that a stream of PyTorch or CuPy says it is on."""
    number = getattr(stream, "device_index", getattr(stream, "device_id", None))
    return number if isinstance(number, int) and number >= 0 else None


def current_pytorch_stream(number: int) -> int:
    torch = sys.modules["torch"]
    # The public way makes a Stream object, which takes longer than a launch.
    if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return int(raw(number))
    return int(torch.cuda.current_stream(number).cuda_stream)


def current_stream(number: int) -> int:
    """The stream that the caller has chosen in PyTorch or else in CuPy, or the default one."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized() and (stream := current_pytorch_stream(number)):
        return stream
    return (handle_of(cupy.cuda.get_current_stream(number).ptr) or 0) if cupy else DEFAULT_STREAM
