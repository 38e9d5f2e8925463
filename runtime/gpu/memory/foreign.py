"""Reads the device arrays of other libraries. Raises BufferError with what is wrong."""

import operator
from typing import Any

import numpy as np

from te import dtypes
from te.runtime.arrays import dlpack, pytorch
from te.runtime.gpu import discovery, streams
from te.runtime.gpu.device import DEFAULT_STREAM
from te.runtime.gpu.memory.views import DeviceView

_NOT_EMULATED = "it is not in the memory of an emulated GPU. Pass a copy on the CPU"


def read(value: Any, written: bool, is_emulated: bool) -> DeviceView | None:
    """None if `value` is not on a CUDA device."""
    if pytorch.is_tensor(value):
        return _read_tensor(value, written, is_emulated) if value.is_cuda else None
    try:
        interface = getattr(value, "__cuda_array_interface__", None)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        if not dlpack.is_on_cuda(value):  # which knows more dtypes
            raise BufferError(f"its __cuda_array_interface__ failed: {error}") from error
        interface = None
    # bfloat16 has no type string, and shows as two opaque bytes.
    is_opaque = isinstance(interface, dict) and "V" in str(interface.get("typestr"))
    if interface is None or is_opaque:
        if dlpack.is_on_cuda(value):
            return read_dlpack(value, is_emulated, shared=written)
        if interface is None:
            return None
    try:
        view = _read_interface(interface, value)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BufferError(f"its __cuda_array_interface__ is malformed: {error!r}") from None
    return _located(view, is_emulated)


def _read_tensor(tensor: Any, written: bool, is_emulated: bool) -> DeviceView:
    if is_emulated:
        raise BufferError(_NOT_EMULATED)
    tensor, address, dtype = pytorch.describe(tensor, written)
    number, strides = tensor.get_device(), None
    if not tensor.is_contiguous():
        strides = [stride * tensor.element_size() for stride in tensor.stride()]
    gpu, stream = discovery.find(number, False), streams.current_pytorch_stream(number)
    return DeviceView(
        gpu, address, tuple(tensor.shape), dtype, tensor, strides=strides, stream=stream
    )


def _read_interface(interface: Any, owner: object) -> DeviceView:
    dtype = np.dtype(interface["typestr"])
    if dtype.name not in dtypes.ALL:
        raise BufferError(f"it has dtype {dtype}, which te does not support")
    if interface.get("mask") is not None:
        raise BufferError("it is a masked array, expected a plain one")
    address, is_readonly = interface["data"]
    shape, strides = tuple(map(operator.index, interface["shape"])), interface.get("strides")
    if strides is not None:
        strides = tuple(map(operator.index, strides))
    if min(shape, default=0) < 0 or (strides is not None and len(strides) != len(shape)):
        raise ValueError(f"shape {shape} with strides {strides}")
    stream = interface.get("stream")
    if stream is not None and (stream := streams.handle_of(stream)) is None:
        raise ValueError(f"stream {interface['stream']}")
    address = int(address or 0)
    view = DeviceView(None, address, shape, dtype.name, owner, strides=strides, stream=stream)
    view.is_swapped, view.is_readonly = not dtype.isnative, bool(is_readonly)
    view.must_be_held = stream is None
    return view


def _located(view: DeviceView, is_emulated: bool) -> DeviceView:
    if view.nbytes:
        begin, end = view.span()
        if 0 < begin < end <= 1 << 64:
            view.gpu = discovery.holding(begin, end, is_emulated)
        if view.gpu is None:
            raise BufferError(
                _NOT_EMULATED if is_emulated else f"its address {begin:#x} is not on any GPU"
            )
    return view


def read_dlpack(source: object, is_emulated: bool, shared: bool) -> DeviceView:
    """The producer makes the default stream wait for the array."""
    found = dlpack.consume_on_cuda(source, streams.LEGACY_STREAM, shared)
    if found.dtype not in dtypes.ALL:
        raise BufferError(f"it has dtype {found.dtype}, which te does not support")
    view = DeviceView(
        None if is_emulated else discovery.find(found.device_id, False),
        found.address,
        found.shape,
        found.dtype,
        found.owner,
        strides=found.strides,
        stream=DEFAULT_STREAM,
    )
    view.is_readonly, view.must_be_held = found.is_readonly, True
    return _located(view, True) if is_emulated else view
