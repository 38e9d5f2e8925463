"""The arguments of a CUDA kernel: checked as on the CPU, but an array may be on a GPU too."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from te.errors import ArgumentError
from te.runtime import memory, pytorch, values
from te.runtime.binding import Binder, Call
from te.runtime.gpu import arrays, discovery, foreign, streams
from te.runtime.gpu.arrays import DeviceArray
from te.runtime.gpu.device import Gpu
from te.runtime.gpu.ordering import refuse_capture
from te.runtime.gpu.views import DeviceView
from te.runtime.nd import NDArray
from te.runtime.signature import Parameter, Signature


class Placed(NamedTuple):
    """A checked call, whose values are NumPy arrays, device views and numbers."""

    call: Call
    gpu: Gpu
    stream: int | None  # that was asked for
    workspace: DeviceView | None  # that a composition was given


class GpuBinder(Binder):
    def __init__(self, signature: Signature, is_emulated: bool) -> None:
        super().__init__(signature)
        self._is_emulated = is_emulated
        self._stream_keyword = self.free_keyword("stream")
        self._workspace_keyword = self.free_keyword("workspace")

    def place(
        self,
        positional: Sequence[object],
        keywords: Mapping[str, object],
        number: int | None = None,
    ) -> Placed:
        """Checks a call, and allocates its outputs. `number` is the GPU, if no argument says."""
        handle = None
        if self._stream_keyword in keywords:
            keywords = dict(keywords)
            if (stream := keywords.pop(self._stream_keyword)) is not None:
                handle = self._handle(stream)
                number = streams.device_number(stream) if number is None else number
        lent = None
        if self.signature.steps and self._workspace_keyword in keywords:
            keywords = dict(keywords)
            lent = keywords.pop(self._workspace_keyword)
        call, omitted = self.check(positional, keywords)
        gpu = self._common_gpu(call.values)
        workspace = None if lent is None else self._workspace(lent, call, gpu)
        gpu = gpu or (workspace and workspace.gpu) or discovery.find(number or 0, self._is_emulated)
        refuse_capture(gpu, [x for x in (*call.values, workspace) if type(x) is DeviceView], handle)
        if omitted:
            first = next((i for i in self._arrays if i not in omitted), None)
            like, view = (None, None) if first is None else (call.given[first], call.values[first])
            for position, shape in omitted.items():
                made = _allocate(shape, self.parameters[position].dtype, like, view, gpu, handle)
                self.add_output(call, position, made)
        return Placed(call, gpu, handle, workspace)

    def _workspace(self, lent: object, call: Call, gpu: Gpu | None) -> DeviceView:
        try:
            view = self._device_view(lent, True)
            if view is None:
                raise values.Refusal("is not in GPU memory. Make one with te.nd.empty")
            if view.is_readonly or view.strides is not None:
                raise values.unfit_workspace()
            if gpu is not None and view.gpu is not None and view.gpu is not gpu:
                raise values.Refusal(f"is on {view.gpu.device}, but the arguments on {gpu.device}")
        except values.Refusal as refusal:
            raise self.keyword_error(self._workspace_keyword, str(refusal)) from None
        for position, value in enumerate(call.values):
            if self._overlaps(view, value):
                raise self.error(position, "overlaps the workspace in memory")
        return view

    def require_bytes(self, workspace: DeviceView, needed: int) -> None:
        try:
            values.require_bytes(workspace.nbytes, needed)
        except values.Refusal as refusal:
            raise self.keyword_error(self._workspace_keyword, str(refusal)) from None

    def _handle(self, stream: object) -> int:
        handle = streams.handle_of(stream)
        if handle is None:
            shown = stream if isinstance(stream, int) else f"of type {type(stream).__name__}"
            raise ArgumentError(
                f"{self.signature.name}: {self._stream_keyword} is {shown}, expected a CUDA "
                "stream of pycuda, PyTorch or CuPy, an object with __cuda_stream__, or a handle."
            )
        return handle

    def _common_gpu(self, checked: Sequence[Any]) -> Gpu | None:
        gpu, first = None, 0
        for position in self._arrays:
            view = checked[position]
            if type(view) is DeviceView and view.gpu is not gpu and view.gpu is not None:
                if gpu is not None:
                    raise self.error(
                        position,
                        f"is on {view.gpu.device}, but {self._label(first)} is on {gpu.device}. "
                        "A kernel runs on one GPU: copy one of them",
                    )
                gpu, first = view.gpu, position
        return gpu

    def _device_view(self, value: object, written: bool) -> DeviceView | None:
        view: DeviceView | None = None
        if type(value) is DeviceArray:
            view = value._view
            if value._gpu.is_emulated != self._is_emulated:
                kernel = "is emulated" if self._is_emulated else "was built for a real GPU"
                raise values.Refusal(f"is on {value._gpu.device}, but the kernel {kernel}")
        elif not isinstance(value, np.ndarray | NDArray):
            try:
                view = foreign.read(value, written, self._is_emulated)
            except BufferError as error:
                raise values.Refusal(f"cannot be used: {error}") from None
        return view

    def _read_array(self, parameter: Parameter, value: object) -> Any:
        written = parameter.role == "output"
        view = self._device_view(value, written)
        if view is None:
            return values.read_array(parameter, value)
        if view.dtype != parameter.dtype:
            raise values.wrong_dtype(view.dtype, parameter)
        if written and view.is_readonly:
            raise values.read_only()
        if written and (view.strides is not None or view.is_swapped):
            swapped = values.storage_dtype(view.dtype).newbyteorder()
            raise values.not_dense(view.shape, view.strides, swapped)
        return view

    def _dense(self, array: Any) -> Any:
        return array if type(array) is DeviceView else memory.dense(array)

    def _overlaps(self, output: Any, other: Any) -> bool:
        if type(output) is not DeviceView or type(other) is not DeviceView:
            # Host arrays are copied, but what the CPU refuses is refused here too.
            return type(output) is type(other) and super()._overlaps(output, other)
        begin, end = other.span()
        if max(output.address, begin) >= min(output.address + output.nbytes, end):
            return False
        return other.strides is None or super()._overlaps(output.phantom(), other.phantom())


def _allocate(
    shape: tuple[int, ...], dtype: str, like: Any, view: object, gpu: Gpu, stream: int | None
) -> object:
    """A new output of the same kind as the argument `like`, and where that is."""
    if type(view) is not DeviceView:
        return values.allocate(shape, dtype, like)
    if pytorch.is_tensor(like):
        return pytorch.empty(shape, dtype, like.device)
    device = like.device if type(like) is DeviceArray else gpu.device
    return arrays.empty(shape, dtype, gpu, device, view.stream if stream is None else stream)
