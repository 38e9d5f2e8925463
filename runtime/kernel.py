"""Built kernels, as the user sees them."""

import functools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from te.displayed import ShownAsHtml
from te.errors import ArgumentError, Error
from te.runtime import devices, timing
from te.runtime import signature as abi
from te.runtime.calls.runner import Arguments, Runner
from te.runtime.devices import Device
from te.runtime.export import header, writing
from te.runtime.program import Program
from te.runtime.timing import Measure, Stopwatch, Timing

_SHOWN_PARAMETERS = 8


class Kernel(ShownAsHtml):
    """A built kernel. Call it with one array or number for each of `args`.

    Trailing outputs that are left out are allocated and returned. Unique names work as keywords.
    """

    # With `__call__` as a slot, each kernel has its own, and it can be a builtin. A method would
    # put a Python frame into every call, which costs as much as all the rest.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    # The names of the formats that `save` takes, and what `_emit` calls each.
    _FORMS: ClassVar = {"o": "o", "obj": "o", "ll": "ll", "s": "s", "asm": "s"}
    # For the rest of te. It follows the kernel's name in a message.
    why_no_program = 'is interpreted, so it has no code. Build it for "llvm" or "cuda"'

    def __init__(self, runner: Runner, args: Sequence[object], program: Program | None) -> None:
        self.runner, self.signature, self.program = runner, runner.binder.signature, program
        self.neighbours: Mapping[str, Kernel] = {}  # by name, if its library has several
        self._args = tuple(args)
        reference = weakref.ref(self)

        # The entry point may have to be compiled, and a kernel that is never called needs none.
        def first_call(*positional: object, **keywords: object) -> Any:
            entry_point = runner.entry_point()
            if (kernel := reference()) is not None:
                kernel.__call__ = entry_point
            return entry_point(*positional, **keywords)

        self.__call__ = first_call

    @property
    def args(self) -> tuple[Any, ...]:
        """The tensors and variables that a call's arguments stand for, in order."""
        return self._args

    @property
    def entry_name(self) -> str:
        return self.signature.name

    def get_source(self, fmt: str = "") -> str:
        """The generated code: "ll" (LLVM IR) or "asm" for the CPU, "cuda" or "ptx" for a GPU.

        "host" is the program that calls a composition's steps or launches a GPU's functions.
        """
        if self.program is None:
            raise self._no_program()
        return self.program.host.show(fmt)

    def get_function(self, name: str) -> "Kernel":
        """The kernel itself, or another of the library that it was loaded from."""
        if name == self.entry_name:
            return self
        if not isinstance(name, str) or name not in self.neighbours:
            known = ", ".join(map(repr, self.neighbours or [self.entry_name]))
            raise ArgumentError(f"There is no function {name!r} here, only {known}.")
        return self.neighbours[name]

    __getitem__ = get_function
    __iter__ = None  # or else `in` and `for` would ask `__getitem__` for the function 0

    def stripped(self) -> "Kernel":
        """The same code and constants without the definition, which holds the unpacked weights.

        As with a loaded kernel, its `args` are new placeholders, and it copies views.
        """
        return self  # a loaded kernel has no definition, and an interpreted one nothing else

    def export_library(
        self,
        path: str | os.PathLike[str],
        fcompile: Callable[..., object] | None = None,
        **options: Any,
    ) -> None:
        """Writes a shared library for `te.load_module`, and a C header beside it.

        The system's C compiler links it: `cc=` names another, and `options=` lists more flags.
        Or else `fcompile(output, objects, **options)` does. A `.tar` holds the unlinked object.
        """
        writing.export_library(path, self._exported_code(), self._header(), fcompile, options)

    def save(self, path: str | os.PathLike[str], fmt: str = "") -> None:
        """Writes what `export_library` links, as "o", "ll" or "s": by default, the suffix."""
        writing.save(path, fmt, self._FORMS, self._emit)

    def _emit(self, form: str) -> bytes:
        raise self._no_program()

    def _exported_code(self) -> bytes:
        return self._emit("o")

    def _header(self) -> str:
        return header.for_cpu(self.signature)

    def _no_program(self) -> Error:
        return Error(f"{self.entry_name} {self.why_no_program}.")

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[..., Timing]:
        """A function that takes the kernel's arguments and times `repeat` runs of `number` calls.

        `number` grows until a run lasts `min_repeat_ms`.
        """
        kernel = self.get_function(func_name)
        gpu = kernel._timed_gpu(dev)
        for name, value in ("number", number), ("repeat", repeat):
            if not hasattr(value, "__index__") or value < 1:
                raise ArgumentError(f"time_evaluator: {name} is {value!r}, expected 1 or more.")

        def measure(stopwatch: Stopwatch) -> tuple[float, ...]:
            return timing.repeat_runs(stopwatch, number, repeat, min_repeat_ms / 1000)

        return lambda *given, **keywords: kernel.measure(measure, given, keywords, gpu)

    def benchmark(self, /, *positional: object, **keywords: object) -> Timing:
        """Times calls on these arguments for a quarter of a second, and five calls at least."""
        measure = functools.partial(timing.run_for, seconds=timing.BENCHMARK_SECONDS)
        return self.measure(measure, positional, keywords)

    def prepare(self) -> None:
        """For the rest of te: compiles now whatever the first call would."""

    def _timed_gpu(self, dev: object) -> int | None:
        """Checks the device of a `time_evaluator`, and returns its number if that matters."""
        devices.require(dev)
        return None

    def measure(
        self,
        measure: Measure,
        positional: Sequence[object],
        keywords: Mapping[str, object],
        gpu: int | None = None,
    ) -> Timing:
        """For the rest of te: the timing of the samples that `measure` takes."""
        call, samples = self.runner.time(measure, Arguments(positional, keywords), gpu)
        arrays = [*call.values, *self.runner.constants]
        return Timing(
            samples,
            flops=abi.evaluate(self.signature.flops, self.runner.all_sizes(call.sizes)),
            bytes=sum(getattr(array, "nbytes", 0) for array in arrays),
            emulated=self.runner.is_emulated,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        raise self._no_program()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and machine code cannot be copied

    def __repr__(self) -> str:
        shown = [_describe(each) for each in self.runner.binder.parameters]
        if len(shown) > _SHOWN_PARAMETERS:
            shown[_SHOWN_PARAMETERS - 2 : -1] = [f"... {len(shown) - _SHOWN_PARAMETERS + 1} more"]
        return f"<Kernel {self.entry_name}({', '.join(shown)})>"


def _describe(parameter: abi.Parameter) -> str:
    if parameter.role == "scalar":
        return f"{parameter.name}: {parameter.dtype}"
    sizes = ", ".join(parameter.shape_text or map(str, parameter.shape))
    return f"{parameter.name}: {'out ' * (parameter.role == 'output')}{parameter.dtype}[{sizes}]"
