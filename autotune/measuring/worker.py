"""The program of a worker process. It takes jobs from a pipe, until that closes.

Before each step it sends the step's name, which starts the clock of the time-out. It sends None
while it waits for the machine, and last the outcome.
"""

import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from te import runtime
from te.autotune.measuring import quiet, transport
from te.autotune.measuring.jobs import Job, Outcome
from te.autotune.measuring.samples import Sample
from te.codegen.driver import build
from te.errors import DeviceError, ScheduleError
from te.runtime import timing, worker_process
from te.runtime.callbacks import UnregisteredError
from te.runtime.kernel import Kernel
from te.schedule import Schedule
from te.schedule.auto import auto_schedule
from te.targets.target import Target
from te.tensor import ComputeOp, Tensor

_SAMPLE_SECONDS = 2e-3
_TURN_SECONDS = 0.012
_NOISE = 0.12  # of one turn
_IMPORTS = ("import_llvm", "import_c")


class _Reference(NamedTuple):
    key: tuple[object, ...]
    kernel: Kernel
    sample: Sample


class Worker:
    def __init__(self, announce: Callable[[str | None], object]) -> None:
        self.announce = announce
        self.reference: _Reference | None = None

    def serve(self, job: Job) -> Outcome:
        try:
            return self.measure(job)
        except ScheduleError as error:
            return Outcome("refused", str(error))
        except UnregisteredError:
            return Outcome(
                "error",
                "It calls a function from te.register_func, and those do not reach the processes "
                "that measure. Tune the stages before and after the call as separate tasks.",
            )
        except Exception as error:
            return Outcome("error", f"{type(error).__name__}: {error}")

    def measure(self, job: Job) -> Outcome:
        target, kernels = Target(job.target), []
        runtime.set_num_threads(target.num_cores)
        with quiet.machine(alone=False):
            reference = self.reference_of(job, target)
            for packed in job.candidates:
                self.announce("its build")
                schedule, args, _ = transport.unpack(packed)
                kernels.append(build(schedule, args, target))
                kernels[-1].prepare()  # nvcc must not run while all other workers wait
            self.announce(None)
        with quiet.machine(alone=True):
            for kernel in kernels:
                self.announce("its first run")
                if complaint := reference.sample.complaint(kernel):
                    return Outcome("wrong", complaint)
            return Outcome("ok", times=self.race([reference.kernel, *kernels], job))

    def reference_of(self, job: Job, target: Target) -> _Reference:
        key = job.target, job.reschedules, job.reference
        if self.reference is None or self.reference.key != key:
            self.reference = None  # two samples may not fit in memory
            self.announce("the build of the reference")
            schedule, args, values = transport.unpack(job.reference)
            if job.reschedules:
                schedule = _rescheduled(schedule, args, target)
            kernel = build(schedule, args, target)
            self.announce("the run of the reference")
            self.reference = _Reference(key, kernel, Sample(kernel, schedule, args, values))
        return self.reference

    def race(self, kernels: Sequence[Kernel], job: Job) -> tuple[tuple[float, ...], ...]:
        """Turns cancel the drift of a machine's speed, which exceeds what is to be found."""
        times: list[list[float]] = [[] for _ in kernels]
        for turn in range(job.turns):
            for n in range(len(kernels))[:: -1 if turn % 2 else 1]:
                self.announce("a timed run")
                times[n].append(self.time(kernels[n]))
            ratio = min(a / b for own in times[1:] for a, b in zip(own, times[0], strict=True))
            if ratio > job.to_beat * (1 + _NOISE * (turn == 0)):
                break
        return tuple(map(tuple, times))

    def time(self, kernel: Kernel) -> float:
        def measure(stopwatch: timing.Stopwatch) -> tuple[float, ...]:
            (first,) = timing.repeat_runs(stopwatch, 1, 1, _SAMPLE_SECONDS)
            number = int(_SAMPLE_SECONDS / first) + 1
            more = int(_TURN_SECONDS / (first * number))
            return first, *timing.repeat_runs(stopwatch, number, more, 0)

        assert self.reference is not None
        found = kernel.measure(measure, self.reference.sample.arguments, {})
        if found.emulated:
            raise DeviceError("The emulator's times say nothing about a GPU.")
        return statistics.median(found.results)


def _rescheduled(original: Schedule, args: Sequence[Any], target: Target) -> Schedule:
    """The automatic schedule of its computation, with the code that the computation may call."""
    computed = [x.op for x in args if isinstance(x, Tensor) and x.op.input_tensors]
    schedule = auto_schedule([*original.outputs, *computed], target)
    marks = (each for stage in original.stages for each in stage.pragmas.values())
    imports = [item for each in marks for item in each.items() if item[0] in _IMPORTS]
    stages = (
        x for x in reversed(schedule.stages) if isinstance(x.op, ComputeOp) and not x.is_inlined
    )
    loops = [(stage, axis) for stage in stages for axis in stage.leaf_iter_vars]
    for key in _IMPORTS:  # a loop holds one value of each key
        texts = dict.fromkeys(text for name, text in imports if name == key)
        for (stage, axis), text in zip(loops, texts, strict=False):
            stage.pragma(axis, key, text)
    return schedule


def main() -> None:
    warnings.simplefilter("ignore")
    worker_process.serve(lambda pipe: Worker(pipe.send).serve)
