"""The arguments of a CUDA kernel: checked as on the CPU, but an array may be on a GPU too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from te.runtime.arrays import pytorch
from te.runtime.arrays.memory import Array
from te.runtime.calls import layouts, values
from te.runtime.calls.binding import Binder, Call
from te.runtime.calls.runner import Arguments
from te.runtime.gpu import discovery, streams
from te.runtime.gpu.device import Gpu
from te.runtime.gpu.memory import arrays, foreign
from te.runtime.gpu.memory.arrays import DeviceArray
from te.runtime.gpu.memory.views import DeviceView
from te.runtime.nd import NDArray
from te.runtime.signature import Parameter, Signature


class Placed(NamedTuple):
    """A checked call, whose values are NumPy arrays, device views and numbers."""

    call: Call
    omitted: dict[int, tuple[int, ...]]  # the shapes of the outputs that are still to be made
    gpu: Gpu
    stream: int | None  # that was asked for
    workspace: DeviceView | None  # that a composition was given

    @property
    def views(self) -> list[DeviceView]:
        return [x for x in (*self.call.values, self.workspace) if type(x) is DeviceView]


class GpuBinder(Binder):
    def __init__(self, signature: Signature, is_emulated: bool) -> None:
        super().__init__(signature, ["stream"])
        self._is_emulated = is_emulated

    def place(self, arguments: Arguments, number: int | None = None) -> Placed:
        """Checks a call. `number` is the GPU, if no argument says."""
        call, omitted = self.check(*arguments)
        handle = None
        if (stream := call.options.get("stream")) is not None:
            handle = self._handle(stream)
            number = streams.device_number(stream) if number is None else number
        gpu, lent = self._common_gpu(call.values), call.options.get("workspace")
        workspace = None if lent is None else self._workspace(lent, call, gpu)
        gpu = gpu or (workspace and workspace.gpu) or discovery.find(number or 0, self._is_emulated)
        return Placed(call, omitted, gpu, handle, workspace)

    def allocate_outputs(self, placed: Placed, stream: int) -> None:
        call, omitted = placed.call, placed.omitted
        first = next((i for i in self.arrays if i not in omitted), None)
        like, view = (None, None) if first is None else (call.given[first], call.values[first])
        for position, shape in omitted.items():
            dtype = self.parameters[position].dtype
            if type(view) is DeviceView:
                made = allocate(shape, dtype, like, placed.gpu, stream)
            else:
                made = values.allocate(shape, dtype, like)
            self.add_output(call, position, made)

    def _workspace(self, lent: object, call: Call, gpu: Gpu | None) -> DeviceView:
        try:
            view = self._device_view(lent, True)
            if view is None:
                raise values.Refusal("is not in GPU memory. Make one with te.nd.empty")
            if view.is_readonly or view.strides is not None:
                raise values.unfit_workspace()
            if gpu is not None and view.gpu is not None and view.gpu is not gpu:
                raise values.Refusal(f"is on {view.gpu.label}, but the arguments on {gpu.label}")
        except values.Refusal as refusal:
            raise self.option_error("workspace", str(refusal)) from None
        for position, value in enumerate(call.values):
            if type(value) is DeviceView and layouts.overlaps(view.phantom(), value.phantom()):
                raise self.error(position, "overlaps the workspace in memory")
        return view

    def _handle(self, stream: object) -> int:
        handle = streams.handle_of(stream)
        if handle is None:
            shown = stream if isinstance(stream, int) else f"of type {type(stream).__name__}"
            raise self.option_error(
                "stream",
                f"is {shown}, expected a CUDA stream of pycuda, PyTorch or CuPy, an object with "
                "__cuda_stream__, or a handle",
            )
        return handle

    def _common_gpu(self, checked: Sequence[Any]) -> Gpu | None:
        gpu, first = None, 0
        for position in self.arrays:
            view = checked[position]
            if type(view) is DeviceView and view.gpu is not gpu and view.gpu is not None:
                if gpu is not None:
                    raise self.error(
                        position,
                        f"is on {view.gpu.label}, but {self._label(first)} is on {gpu.label}. "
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
                raise values.Refusal(f"is on {value._gpu.label}, but the kernel {kernel}")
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
        return view

    def _addresses(self, value: Any) -> Array:
        return value.phantom() if type(value) is DeviceView else super()._addresses(value)


def allocate(shape: tuple[int, ...], dtype: str, like: Any, gpu: Gpu, stream: int) -> object:
    """A new output on the GPU, of the same kind as the argument `like` if that is PyTorch's."""
    if pytorch.is_tensor(like):
        return pytorch.empty(shape, dtype, like.device)
    device = like.device if type(like) is DeviceArray else arrays.device_of(gpu)
    return arrays.empty(shape, dtype, gpu, device, stream)
