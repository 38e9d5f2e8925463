"""The work of one call on a GPU: the copies that it needs, its launches and its status."""

import ctypes
import itertools
from collections.abc import Collection

import numpy as np

from te.errors import InternalError
from te.runtime.arrays import memory
from te.runtime.calls.binding import Call
from te.runtime.gpu import records
from te.runtime.gpu.device import Gpu
from te.runtime.gpu.functions import STATUS_BYTES, STATUS_WORDS
from te.runtime.gpu.loaded import Loaded
from te.runtime.gpu.memory import strided_copy
from te.runtime.gpu.memory.pool import Memory, Queue
from te.runtime.gpu.memory.views import DeviceView
from te.runtime.gpu.ordering import cannot_capture
from te.runtime.native import packing

ALIGNMENT = 256  # of a workspace


class Job:
    """All its methods are called inside `Route.queue`."""

    def __init__(
        self,
        loaded: Loaded,
        gpu: Gpu,
        queue: Queue,
        call: Call,
        copied: Collection[int],
        workspace: DeviceView | None,
    ) -> None:
        """Arrays on the host are copied, and so are the device arrays at the positions `copied`."""
        self.loaded, self.gpu, self.queue = loaded, gpu, queue
        self.memory: list[Memory] = []  # that the work uses
        self._call, self._lent = call, workspace
        self._copies: dict[int, int] = {}  # their addresses, by position
        self._uploaded: list[object] = []
        self._packed = packing.pack(
            [self._operand(n, n in copied) for n in range(len(call.values))]
        )
        self._workspace = None if gpu.in_capture else queue.workspace
        self._firsts = loaded.code.status_firsts
        self._statuses = self._take(len(self._firsts) * STATUS_BYTES) if self._firsts else 0
        gpu.fill(self._statuses, 0, len(self._firsts) * STATUS_BYTES, queue.stream)

    def _take(self, size: int, poison: bool = False) -> int:
        self.memory.append(self.gpu.pool.take(size, self.queue, poison))
        return self.memory[-1].address

    def _operand(self, position: int, is_copied: bool) -> packing.Operand:
        parameter, value = self.loaded.parameters[position], self._call.values[position]
        if parameter.role == "scalar":
            return packing.of_scalar(parameter, value)
        if type(value) is DeviceView and not is_copied:
            if parameter.is_strided:
                return packing.of_array(value.phantom(), is_strided=True)
            return packing.Operand(value.address, value.shape)
        is_output, is_checked = parameter.role == "output", self.loaded.code.emulation == "checked"
        self._copies[position] = address = self._take(value.nbytes, is_output and is_checked)
        if type(value) is DeviceView:  # an output too, since the kernel may leave some as it is
            strided_copy.gather(self.gpu, address, value, self.queue.stream)
        elif not is_output:
            self._uploaded.append(dense := memory.dense(value))
            self.gpu.upload(address, dense, self.queue.stream)
        return packing.Operand(address, value.shape)

    def run(self) -> None:
        """Queues the launches, and raises if one of their checks fails."""
        self._select()
        while (needed := self._launch()) is not None:
            if needed == records.CANNOT_CAPTURE:
                raise cannot_capture(
                    "the kernel reads its own results, or that began during the call"
                )
            assert isinstance(needed, int) and self._lent is None
            self._take(needed)
            self._workspace = self.memory[-1]
            if not self.gpu.in_capture:  # a graph may run at any time, so it gets its own
                self.queue.workspace = self._workspace
            self._select()
        if self._firsts:
            self._check_statuses()

    def time(self, count: int, functions: range = range(0)) -> float:
        """The seconds for `count` more runs, of all the functions or of some."""
        self._select()
        self.gpu.record.first, self.gpu.record.end = functions.start, functions.stop

        def work() -> None:
            for _ in itertools.repeat(None, count):
                self._launch()

        return self.gpu.time(work, self.queue.stream)

    def _select(self) -> None:
        gpu, record = self.gpu, self.gpu.record
        gpu.select(self.queue)
        gpu.selected = None
        record.event, record.statuses, record.outlives_graphs = 0, self._statuses, gpu.in_capture
        if self._lent is not None:
            skipped = -self._lent.address % ALIGNMENT
            place = self._lent.address + skipped, max(self._lent.nbytes - skipped, 0)
        else:
            place = (
                (self._workspace.address, self._workspace.block.size) if self._workspace else (0, 0)
            )
        record.workspace, record.workspace_bytes = place

    def _launch(self) -> object:
        return self.loaded.call_packed(ctypes.addressof(self._packed), 0, 0)

    def _check_statuses(self) -> None:
        gpu, stream, failures = self.gpu, self.queue.stream, self.loaded.failures
        statuses = np.zeros((len(self._firsts), STATUS_WORDS), np.int64)
        gpu.wait(stream)  # rather than in the download, where other threads would wait too
        gpu.download(statuses, self._statuses, stream)
        gpu.wait(stream)
        for first, (code, *details) in zip(self._firsts, statuses.tolist(), strict=True):
            if not 0 <= code <= len(failures) - first:
                raise InternalError(f"{self.loaded.code.name} returned the unknown status {code}.")
            if code:
                raise failures[first + code - 1].error(*details)

    def finish(self) -> None:
        """Copies the outputs that the kernel did not write where they lie."""
        gpu, stream, values = self.gpu, self.queue.stream, self._call.values
        # The caller may change a host input as soon as the call returns, so that is waited for too.
        has_host_arrays = any(type(values[position]) is not DeviceView for position in self._copies)
        if has_host_arrays:
            gpu.wait(stream)
        downloads = []
        for position, address in self._copies.items():
            if self.loaded.parameters[position].role != "output":
                continue
            if type(array := values[position]) is DeviceView:
                strided_copy.scatter(gpu, array, address, stream)
            else:
                downloads.append((array, dense := memory.dense(array)))
                gpu.download(dense, address, stream)
        if has_host_arrays:
            gpu.wait(stream)
        for array, dense in downloads:
            if dense is not array:
                np.copyto(array, dense)
