"""Takes the calls of a CUDA kernel, in the same way on a real and on an emulated GPU."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from te.errors import Error
from te.runtime import signature as abi
from te.runtime import timing
from te.runtime.arrays import pytorch
from te.runtime.calls import layouts, values
from te.runtime.calls.binding import Call, as_result
from te.runtime.calls.runner import Arguments, Runner
from te.runtime.gpu import arguments as binding
from te.runtime.gpu import streams
from te.runtime.gpu.arguments import GpuBinder
from te.runtime.gpu.device import Gpu
from te.runtime.gpu.job import ALIGNMENT, Job
from te.runtime.gpu.loaded import Loaded
from te.runtime.gpu.memory.arrays import DeviceArray
from te.runtime.gpu.memory.views import DeviceView
from te.runtime.gpu.ordering import Route, cannot_capture
from te.runtime.native.compiler import LinkedCode
from te.runtime.program import DENSE, Layout, Program


class GpuRunner(Runner):
    binder: GpuBinder

    def __init__(self, program: Program, linked: LinkedCode | None) -> None:
        self.is_emulated = program.device_code.emulation is not None
        binder = GpuBinder(program.signature, self.is_emulated)
        super().__init__(binder, program.constants, program.variants)
        self._programs = {DENSE: program}
        self._linked = linked
        self._loaded: dict[tuple[Gpu, Layout], Loaded] = {}
        # For the quick path, by the GPU and by a real one's number: it, and the ways to try.
        self._ready: dict[object, tuple[Gpu, list[Callable[..., object]]]] = {}
        self._first_array = binder.arrays[0] if binder.arrays else len(binder.parameters)
        self._stream_keyword = binder.keywords["stream"]
        self._captured: list[object] = []  # the memory that graphs use

    def entry_point(self) -> Callable[..., Any]:
        return self._quick_call

    def _quick_call(self, /, *positional: Any, **keywords: object) -> Any:
        """Chooses the stream, and leaves the checks and the launches to native code.

        That serves `te.nd` arrays and PyTorch tensors which need no order with another stream.
        """
        like: Any = positional[self._first_array] if len(positional) > self._first_array else None
        if type(like) is DeviceArray:
            ready = self._ready.get(like._gpu)
        else:
            ready = self._ready.get(like.get_device()) if pytorch.is_tensor(like) else None
        if ready is None or (keywords and keywords.keys() != {self._stream_keyword}):
            return self.call(*positional, **keywords)
        gpu, attempts = ready
        has_tensors = False
        for value in positional:
            has_tensors = has_tensors or (
                type(value) is not DeviceArray and pytorch.is_tensor(value)
            )
        asked = keywords[self._stream_keyword] if keywords else None
        stream: int | None
        if has_tensors and not self.is_emulated:
            stream = streams.current_pytorch_stream(gpu.number)
            stream = stream if asked is None or streams.handle_of(asked) == stream else None
        else:
            stream = (
                streams.current_stream(gpu.number) if asked is None else streams.handle_of(asked)
            )
        if stream is None:
            return self.call(*positional, **keywords)
        given, allocated = positional, []
        if len(given) < len(self.binder.parameters):
            for position, shape in (self.binder.omitted_as_before(given) or {}).items():
                dtype = self.binder.parameters[position].dtype
                allocated.append(binding.allocate(shape, dtype, like, gpu, stream))
            given += tuple(allocated)
        with gpu.lock:
            queue = gpu.queues.get(stream)
            for value in given:
                if (
                    type(value) is DeviceArray
                    and getattr(value._view.block, "queue", 0) is not queue
                ):
                    queue = None
            if queue is not None:
                if gpu.selected is not queue:
                    gpu.select(queue)
                for attempt in attempts:
                    if attempt(*given) is None:
                        return as_result(allocated) if allocated else None
        del given, allocated  # a wrong guess may be large
        return self.call(*positional, **keywords)

    def call(self, /, *positional: object, **keywords: object) -> Any:
        return as_result(self._carry_out(Arguments(positional, keywords)).allocated)

    def time(
        self, measure: timing.Measure, arguments: Arguments, gpu: int | None
    ) -> tuple[Call, tuple[float, ...]]:
        samples: list[float] = []

        def run(job: Job) -> None:
            if self.is_emulated:
                samples.append(max(job.gpu.time(job.run, job.queue.stream), 1e-9))
            else:
                job.run()
                samples.extend(measure(job.time))

        return self._carry_out(arguments, gpu, run), tuple(samples)

    def profile(self, arguments: Arguments) -> tuple[Call, list[Sequence[float]]]:
        if not self._programs[DENSE].device_code.step_ends:
            raise Error(
                "On a GPU, steps are timed one at a time, which branches, loops and reads forbid."
            )
        runs: list[Sequence[float]] = []

        def run(job: Job) -> None:
            job.run()
            steps = list(itertools.pairwise([0, *job.loaded.code.step_ends]))

            def once() -> list[float]:
                return [job.time(1, range(*step)) if step[0] < step[1] else 0 for step in steps]

            runs.extend([once()] if self.is_emulated else timing.sample_steps(once))

        return self._carry_out(arguments, None, run), runs

    def workspace_bytes(self, sizes: Sequence[Any]) -> int:
        needed = abi.evaluate(self.binder.signature.workspace[0], self.all_sizes(sizes))
        return needed and needed + ALIGNMENT

    def load(self, gpu: Gpu, layout: Layout = DENSE) -> Loaded:
        if (gpu, layout) not in self._loaded:  # threads that race here each load it
            if layout not in self._programs:
                assert self.variants is not None
                self._programs[layout] = self.variants.compile(layout)
            loaded = Loaded(self._programs[layout], gpu, self._linked if layout == DENSE else None)
            if not loaded.code.status_firsts:  # or else the call waits for the status
                ready = self._ready.setdefault(gpu, (gpu, []))
                ready[1].append(loaded.attempt)
                if not gpu.is_emulated:
                    self._ready[gpu.number] = ready
            self._loaded[gpu, layout] = loaded
        return self._loaded[gpu, layout]

    def _carry_out(
        self, arguments: Arguments, number: int | None = None, run: Callable[[Job], None] = Job.run
    ) -> Call:
        binder = self.binder
        call, _, gpu, asked, workspace = placed = binder.place(arguments, number)
        route = Route(gpu, placed.views, asked)
        if route.is_captured and (reason := self._why_not_capturable(placed, run)):
            raise cannot_capture(reason)
        with route.mode():
            binder.allocate_outputs(placed, route.stream)
            if workspace is not None:
                try:
                    values.require_bytes(workspace.nbytes, self.workspace_bytes(call.sizes))
                except values.Refusal as refusal:
                    raise binder.option_error("workspace", str(refusal)) from None
            on_device = {
                position: view.phantom()
                for position in binder.arrays
                if type(view := call.values[position]) is DeviceView
            }
            layout, copied = layouts.arrange(binder.parameters, on_device, self.variants)
            loaded = self.load(gpu, layout)
            self.mark_outputs(call)
            with route.queue(placed.views) as queue:
                job = Job(loaded, gpu, queue, call, copied, workspace)
                run(job)
                job.finish()
            if route.is_captured:
                self._captured += job.memory
        return call

    def _why_not_capturable(self, placed: binding.Placed, run: object) -> str | None:
        name, checked = self.binder.signature.name, placed.call.values
        given = [checked[x] for x in self.binder.arrays if x not in placed.omitted]
        if not given or any(type(value) is not DeviceView for value in given):
            return f"{name} would have to wait for the copy of an array on the host"
        if self._programs[DENSE].device_code.status_firsts:
            return f"{name} checks indices as it runs, and a graph could not report a failure"
        return None if run is Job.run else f"{name} cannot be timed there"
