"""Runs machine code: the calls that the native entry point hands back, and their failures."""

import functools
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from te.errors import ArgumentError, BoundsError, DeviceError, InternalError
from te.runtime import loader, pytorch, threads, trampoline, values
from te.runtime.binding import Binder, Call
from te.runtime.entry import Entry, RawArray, raw_array
from te.runtime.memory import Array
from te.runtime.runner import Runner
from te.runtime.signature import (
    FIRST_FAILURE,
    NEEDS_WORKSPACE,
    WRONG_SHAPE,
    ObjectCode,
    Parameter,
    Signature,
)


class NativeRunner(Runner):
    def __init__(self, signature: Signature, constants: Sequence[Array], code: ObjectCode) -> None:
        super().__init__(signature, constants)
        self._symbol = code.symbol
        self._obstacle = loader.why_not_runnable(code)
        self._library = None
        if not self._obstacle:
            self._library = loader.Library(signature.name, code.data, code.imports)
        self._entry: Entry | None = None
        self._tensor_layouts: list[tuple[object, Callable[..., bytes], bool]] = []
        self._on_failure = functools.partial(_on_failure, self.binder)
        parameters = self.binder.parameters
        self._scalars = [i for i, each in enumerate(parameters) if each.role == "scalar"]
        self._bfloat16 = [i for i, each in enumerate(parameters) if each.dtype == "bfloat16"]

    def _load(self) -> Entry:
        """Connects the code to the runtime's own, at the first call."""
        signature = self.binder.signature
        if self._library is None:
            raise DeviceError(f'{signature.name} {self._obstacle}. Build it with target="llvm".')
        if self._entry is None:  # threads that race here each make one, and any of them serves
            if signature.parallel:
                threads.num_threads()  # settles the count that native code reads
            callback = trampoline.make(signature.callbacks) if signature.callbacks else None
            entry = Entry(signature, self._library, self._symbol, self.constants, callback)
            # Runs the kernel and returns None, or writes nothing and returns something else.
            self._attempt = entry.builtin(None, self._on_failure)
            self._entry = entry
        return self._entry

    def entry_point(self) -> Callable[..., Any]:
        """The builtin that takes the user's calls."""
        return self._load().builtin(self._second_path, self._on_failure)

    def _second_path(self, /, *positional: object, **keywords: object) -> Any:
        if not keywords and len(positional) == len(self.binder.parameters):
            described = self._describe_tensors(positional)
            if described is not None and self._attempt(*described) is None:
                return None
        return self.call(*positional, **keywords)

    def _describe_tensors(self, arguments: Sequence[Any]) -> list[object] | None:
        """The arguments with PyTorch tensors as raw arrays, if there are some and all are plain."""
        torch = sys.modules.get("torch")
        if torch is None:
            return None
        if not self._tensor_layouts:
            self._tensor_layouts = [_tensor_layout(torch, each) for each in self.binder.parameters]
        plain_types = (torch.Tensor, torch.nn.Parameter)
        described = None
        for position, value in enumerate(arguments):
            if type(value) not in plain_types:
                continue
            dtype, pack, is_output = self._tensor_layouts[position]
            try:
                if value.dtype is not dtype or not value.is_cpu or value.is_neg():
                    return None
                if not value.is_contiguous() or (is_output and value.requires_grad):
                    return None
                described = described or list(arguments)
                described[position] = RawArray(pack(value.data_ptr(), value.nbytes, *value.shape))
            except (RuntimeError, struct.error):  # no memory of its own, or another rank
                return None
            if is_output:
                pytorch.mark_written(value)
        return described

    def prepare(self, call: Call) -> Callable[[], object]:
        self._load()
        attempt = self._attempt
        arguments = call.values.copy()
        for position in self._scalars:
            arguments[position] = _stored(self.binder.parameters[position], arguments[position])
        stored = arguments.copy()
        for position in self._bfloat16:
            arguments[position] = raw_array(stored[position])

        def run(kept_alive: object = stored) -> None:
            if (refusal := attempt(*arguments)) is NotImplemented:
                raise InternalError("The native entry point refused arguments that were checked.")
            if refusal is not None:
                raise refusal

        return run


def _tensor_layout(torch: Any, parameter: Parameter) -> tuple[object, Callable[..., bytes], bool]:
    """The dtype of a tensor for this parameter, what packs its words, and whether it is written."""
    dtype = None if parameter.role == "scalar" else getattr(torch, parameter.dtype)
    return dtype, struct.Struct(f"{2 + len(parameter.shape)}Q").pack, parameter.role == "output"


def _stored(parameter: Parameter, number: int | float) -> Array:
    """A scalar as an array of rank 0."""
    if parameter.dtype == "bfloat16":  # the upper half of a float32, and already rounded
        return np.array(np.float32(number).view(np.uint32) >> 16, np.uint16)
    return np.array(number, values.storage_dtype(parameter.dtype))


def _on_failure(binder: Binder, status: int, *words: int) -> ArgumentError:
    """Raises the error for a kernel's status, but returns that for a wrong shape."""
    signature = binder.signature
    *details, ticket = words
    if ticket:
        raise trampoline.take_exception(ticket)
    if status == WRONG_SHAPE:
        position, axis, expected, _ = details
        return binder.error(position, f"has the wrong size on axis {axis}, expected {expected}")
    if status == NEEDS_WORKSPACE:
        size = details[0] if details[0] > 0 else f"more than {sys.maxsize}"
        raise MemoryError(f"{signature.name}: cannot allocate {size} bytes of workspace.")
    if not 0 <= status - FIRST_FAILURE < len(signature.failures):
        raise InternalError(f"{signature.name} returned the unknown status {status}.")
    failure = signature.failures[status - FIRST_FAILURE]
    error = BoundsError if failure.kind == "bounds" else ArgumentError
    raise error(failure.message.format(*details))
