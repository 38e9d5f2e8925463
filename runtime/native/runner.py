"""Runs machine code for a CPU: the calls that the native entry point hands back."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from te.errors import DeviceError
from te.runtime import signature as abi
from te.runtime import timing
from te.runtime.arrays import dlpack, memory
from te.runtime.arrays.memory import ALIGNMENT, Array
from te.runtime.calls import values
from te.runtime.calls.binding import Binder, Call, as_result
from te.runtime.calls.runner import Arguments, HostRunner
from te.runtime.native import packing
from te.runtime.native.compiler import LinkedCode, ObjectCode
from te.runtime.native.linkage import Arrays, Entry, Linkage, entry_for
from te.runtime.nd import NDArray
from te.runtime.pool import openmp, threads
from te.runtime.program import DENSE, Layout, Variants

_HOST_ARRAYS = Arrays(dlpack.CPU, 0, NDArray, "_array")


class NativeRunner(HostRunner):
    def __init__(
        self,
        signature: abi.Signature,
        constants: Sequence[Array],
        code: ObjectCode | LinkedCode,
        variants: Variants | None = None,
    ) -> None:
        super().__init__(Binder(signature), constants, variants)
        self.obstacle = self._library = None  # what this machine lacks; what keeps the code loaded
        if isinstance(code, ObjectCode):
            from te.runtime.native import loader  # imports llvmlite

            if not (obstacle := loader.why_not_runnable(code)):
                self._library = loader.load(signature.name, code)
                self._code = LinkedCode(self._library.addresses[code.symbol], 0)
            self.obstacle = obstacle
        else:
            self._code = code
        self._entry: Entry | None = None
        self._others: dict[Layout, NativeRunner] = {}
        # Each runs the kernel and returns None, or writes nothing. The first is for dense arrays.
        self._attempts: list[Callable[..., object]] = []

    def entry_point(self) -> Callable[..., Any]:
        return self._connect().builtin(self._second_path)

    def _connect(self) -> Entry:
        """Joins the code to the runtime's own, at the first call."""
        if self._entry is None:  # threads that race here each make one, and any of them serves
            entry = self._entry_with(self.constants)
            self._attempts[:1] = [entry.builtin(None)]
            self._entry = entry
        return self._entry

    def _entry_with(self, constants: Sequence[Array]) -> Entry:
        signature = self.binder.signature
        if self.obstacle:
            raise DeviceError(
                f'{signature.name} {self.obstacle}. Build it here with target="llvm", or with an '
                "-mtriple and -mcpu that this machine supports."
            )
        if signature.parallel:
            threads.num_threads()  # settles the count that native code reads
            openmp.look_for_pytorch()
        linkage = Linkage(
            signature,
            self._code.kernel,
            list(map(packing.of_array, constants)),
            _HOST_ARRAYS,
            pool=ctypes.addressof(openmp.table),
            on_failure=functools.partial(_raise, self.binder),
            owner=(self._library, constants),
            parallel_for=self._code.driver,
        )
        return entry_for(linkage)

    def _second_path(self, /, *positional: object, **keywords: object) -> Any:
        """Most calls that come here name arguments, leave outputs out, or have been seen before."""
        given = self.binder.in_order(positional, keywords) if keywords else positional
        if given is not None:
            omitted = self.binder.omitted_as_before(given)
            allocated = self.binder.allocate(given, omitted) if omitted else []
            is_new = keywords or allocated  # to the entry point
            for attempt in self._attempts if is_new else self._attempts[1:]:
                if attempt(*given, *allocated) is None:
                    return as_result(allocated)
            del allocated  # a wrong guess may be large
        return self.call(*positional, **keywords)

    def _variant(self, layout: Layout) -> "NativeRunner":
        self._connect()
        if layout == DENSE:
            return self
        if layout not in self._others:
            assert self.variants is not None
            program = self.variants.compile(layout)
            other = NativeRunner(program.signature, program.constants, program.host.object_code)
            self._attempts.append(other._connect().builtin(None))
            self._others[layout] = other
        return self._others[layout]

    def _prepare(
        self, call: Call, layout: Layout, clock: Array | None = None
    ) -> Callable[[], object]:
        runner = self._variant(layout)
        entry, signature = runner._connect(), runner.binder.signature
        if clock is not None and signature.clock is not None:
            constants = runner.constants.copy()
            constants[signature.clock - len(call.values)] = clock
            entry = runner._entry_with(constants)
        packed = packing.pack(
            [
                packing.of_scalar(each, value)
                if each.role == "scalar"
                else packing.of_array(value, each.is_strided)
                for each, value in zip(runner.binder.parameters, call.values, strict=True)
            ]
        )
        lent = runner._workspace(call)
        workspace = (0, 0) if lent is None else (memory.address_of(lent), lent.nbytes)
        run = functools.partial(entry.call_packed, ctypes.addressof(packed), *workspace)
        run.kept_alive = packed, call, lent  # type: ignore[attr-defined]
        return run

    def _workspace(self, call: Call) -> Array | None:
        if "workspace" not in call.options:
            return None
        try:
            array = values.read_bytes(call.options["workspace"])
            values.require_bytes(array.nbytes, self.workspace_bytes(call.sizes))
        except values.Refusal as refusal:
            raise self.binder.option_error("workspace", str(refusal)) from None
        for position in self.binder.arrays:
            given = values.read_array(self.binder.parameters[position], call.given[position])
            if np.may_share_memory(given, array):
                raise self.binder.error(position, "overlaps the workspace in memory")
        return array[-memory.address_of(array) % ALIGNMENT :]

    def workspace_bytes(self, sizes: Sequence[Any]) -> int:
        signature = self.binder.signature
        fixed, each = (abi.evaluate(size, self.all_sizes(sizes)) for size in signature.workspace)
        needed = fixed + each * (threads.num_threads() if signature.parallel else 1)
        return needed and needed + ALIGNMENT

    def profile(self, arguments: Arguments) -> tuple[Call, list[Sequence[float]]]:
        clock = np.zeros((len(self.binder.signature.steps) + 1, 2), np.int64)
        call = self.binder.bind(*arguments)
        again = self.run(call, functools.partial(self._prepare, clock=clock))

        def run() -> Any:
            again()
            return np.diff(clock, axis=0) @ (1, 1e-9)

        return call, timing.sample_steps(run)


def _raise(
    binder: Binder, status: int, details: Sequence[int], raised: BaseException | None
) -> None:
    raise raised or binder.status_error(status, details)
