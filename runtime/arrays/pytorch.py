"""PyTorch tensors as arguments. torch is never imported: whoever holds a tensor has done that.

Two obvious ways in are avoided. `Tensor.numpy()` forbids resizing the storage from then on, and
`Tensor.__dlpack__` costs several microseconds and refuses tensors that require grad.
"""

import math
import sys
from typing import Any

import numpy as np

from te import dtypes
from te.errors import DeviceError
from te.runtime.arrays.memory import Array, view_at
from te.runtime.pool import openmp


def is_tensor(value: object) -> bool:
    if type(value) is np.ndarray:
        return False
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def view(tensor: Any, written: bool) -> tuple[Array, str]:
    """A view of the tensor, with bfloat16 as uint16, and its dtype.

    Raises BufferError with the reason.
    """
    if not tensor.is_cpu:
        raise BufferError(f"it is on {tensor.device}, expected the CPU")
    openmp.look_for_pytorch()
    tensor, address, dtype = describe(tensor, written)
    stored = np.dtype("uint16" if dtype == "bfloat16" else dtype)
    strides = tuple([stride * stored.itemsize for stride in tensor.stride()])
    return view_at(address, tuple(tensor.shape), stored, strides, tensor), dtype


def describe(tensor: Any, written: bool) -> tuple[Any, int, str]:
    """A tensor whose memory holds the values of this one, its address and its dtype."""
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise BufferError("it is a sparse, nested or opaque tensor, expected a dense one")
    if written and tensor.requires_grad and torch.is_grad_enabled():
        raise BufferError(
            "it requires grad, and autograd cannot follow a kernel's writes. "
            "Pass its detach(), or call the kernel under torch.no_grad()"
        )
    if tensor.is_neg():
        if written:
            raise BufferError("its negative bit is set, so its memory does not hold its values")
        tensor = tensor.resolve_neg()
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in dtypes.ALL:
        raise BufferError(f"it has dtype {dtype}, which te does not support")
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        raise BufferError("it has no memory of its own")
    return tensor, address, dtype


def empty(shape: tuple[int, ...], dtype: str, device: object = "cpu") -> Any:
    torch = sys.modules["torch"]
    try:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    except RuntimeError as error:
        size = math.prod(shape) * dtypes.itemsize(dtype)
        if device != "cpu":
            raise DeviceError(f"Cannot allocate {size} bytes on {device}: {error}") from error
        raise MemoryError(f"Cannot allocate {size} bytes for a {dtype} tensor {shape}.") from error


def mark_written(tensor: Any) -> None:
    """Lets autograd notice that a tensor which it saved for the backward pass has changed."""
    try:
        sys.modules["torch"].autograd.graph.increment_version(tensor)
    except RuntimeError:  # older versions refuse inference tensors, which autograd never saves
        if not tensor.is_inference():
            raise


def capsule(value: Any, written: bool) -> object:
    """A DLPack capsule if `value` is a tensor whose memory can be used as it is, or else None."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
            return None
        if not openmp.is_settled:
            openmp.look_for_pytorch()
        if value.is_neg() or (written and value.requires_grad):
            return None
        exported = torch.to_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, ValueError):
        return None  # `view` finds the reason
    if written:
        mark_written(value)
    return exported
