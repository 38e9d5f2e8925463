"""The libraries and devices that arrays come from, and that results go back to."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from te import dtypes
from te.errors import ArgumentError, DefinitionError
from te.runtime import nd
from te.runtime.arrays import dlpack, pytorch
from te.runtime.calls.values import numpy_allocator
from te.targets.target import Target, emulation_everywhere


class Place(NamedTuple):
    library: Literal["numpy", "te", "cupy", "torch"]
    device: Any = None  # PyTorch's, or else te's

    @property
    def target(self) -> Target:
        if self.library == "torch":
            from te.frontend.torch.kernels import target_for

            return target_for(self.device)
        return Target("llvm") if self.device is None else self.device.target

    def allocator(self, shape: tuple[int, ...], dtype: str) -> Callable[[], Any]:
        if self.library == "numpy":
            return numpy_allocator(shape, dtype)
        if self.library == "te":
            return functools.partial(nd.empty, shape, dtype, self.device)
        module = sys.modules[self.library]
        if self.library == "torch":
            return functools.partial(
                module.empty, shape, dtype=getattr(module, dtype), device=self.device
            )

        def allocate() -> Any:
            with module.cuda.Device(self.device.device_id):
                return module.empty(shape, dtypes.to_numpy(dtype))

        return allocate


class Described(NamedTuple):
    shape: tuple[Any, ...]
    dtype: str
    place: Place


def is_array(value: object) -> bool:
    protocols = "__dlpack__", "__cuda_array_interface__"
    return isinstance(value, np.generic) or any(
        hasattr(type(value), x) or x in getattr(value, "__dict__", ()) for x in protocols
    )


def describe(array: Any, target: Target | None) -> Described:
    """`target` is the one that was asked for, if any."""
    if isinstance(array, np.ma.MaskedArray):
        raise ArgumentError("te.jit takes no masked array. Pass its data and its mask.")
    if pytorch.is_tensor(array):
        place = Place("torch", array.device)
    elif isinstance(array, nd.NDArray):
        place = Place("te", array.device)
    elif isinstance(array, np.ndarray | np.generic):
        place = Place("numpy")
    elif hasattr(array, "__cuda_array_interface__") or dlpack.is_on_cuda(array):
        from te.runtime.gpu.memory.arrays import wrap

        is_cupy = type(array).__module__.partition(".")[0] == "cupy"
        array = wrap(array, (target.emulation if target else emulation_everywhere()) is not None)
        place = Place("cupy" if is_cupy else "te", array.device)
    else:
        array, place = nd.from_dlpack(array), Place("numpy")
    try:
        name = str(array.dtype).removeprefix("torch.") if place.library == "torch" else array.dtype
        return Described(tuple(array.shape), dtypes.normalize(name), place)
    except DefinitionError as error:
        raise ArgumentError(str(error)) from None


def leading(places: Iterable[Place]) -> Place:
    """Where a call with arrays in these places runs: on a GPU, and in PyTorch, if any array is."""

    def rank(place: Place) -> tuple[bool, bool, bool]:
        is_remote = place.device is not None and not str(place.device).startswith("cpu")
        return is_remote, place.library == "torch", place.library != "numpy"

    return max(places, key=rank, default=Place("numpy"))
