"""Built kernels, as the user sees them."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

from te.displayed import ShownAsHtml
from te.errors import ArgumentError, Error
from te.runtime import devices, formulas, timing
from te.runtime.binding import Call
from te.runtime.devices import Device
from te.runtime.memory import Array
from te.runtime.runner import HostRunner, PythonRunner, Runner
from te.runtime.signature import ObjectCode, Parameter, Signature
from te.runtime.timing import Measure, Stopwatch, Timing

_SHOWN_PARAMETERS = 8

# Compiles a kernel, under a given symbol, into other LLVM IR: (IR, symbol, "o" or "ll" or "s").
Standalone: TypeAlias = Callable[[str, str, str], bytes]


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

    def __init__(
        self, runner: Runner, args: Sequence[object], source: Callable[[str], str]
    ) -> None:
        self.__call__ = runner.call
        self._runner = runner
        self._signature = runner.binder.signature
        self._args = tuple(args)
        self._source = source
        self._neighbours: Mapping[str, Kernel] = {}  # by name, if its library has several

    @property
    def args(self) -> tuple[Any, ...]:
        """The tensors and variables that a call's arguments stand for, in order."""
        return self._args

    @property
    def entry_name(self) -> str:
        return self._signature.name

    def get_source(self, fmt: str = "") -> str:
        """The generated code: "ll" (LLVM IR) or "asm" for the CPU, "cuda" or "ptx" for a GPU."""
        return self._source(fmt)

    def get_function(self, name: str) -> "Kernel":
        """The kernel itself, or another of the library that it was loaded from."""
        if name == self.entry_name:
            return self
        if not isinstance(name, str) or name not in self._neighbours:
            known = ", ".join(map(repr, self._neighbours or [self.entry_name]))
            raise ArgumentError(f"There is no function {name!r} here, only {known}.")
        return self._neighbours[name]

    __getitem__ = get_function
    __iter__ = None  # or else `in` and `for` would ask `__getitem__` for the function 0

    def export_library(
        self,
        path: str | os.PathLike[str],
        fcompile: Callable[..., object] | None = None,
        **options: Any,
    ) -> None:
        """Writes a shared library for `te.load_module`, and for a CPU kernel a C header beside it.

        The system's C compiler links it: `cc=` names another, and `options=` lists more flags.
        Or else `fcompile(output, objects, **options)` does. A `.tar` holds the unlinked object.
        """
        from te.runtime.export import writing

        writing.export_library(path, self._exported_code(), self._header(), fcompile, options)

    def save(self, path: str | os.PathLike[str], fmt: str = "") -> None:
        """Writes what `export_library` links, as "o", "ll" or "s": by default, the suffix."""
        from te.runtime.export import writing

        writing.save(path, fmt, self._FORMS, self._emit)

    def _emit(self, form: str) -> bytes:
        raise self._no_code("stored")

    def _exported_code(self) -> bytes:
        return self._emit("o")

    def _header(self) -> str | None:
        from te.runtime.export import header

        return header.text(self._signature)

    def _no_code(self, what: str) -> Error:
        return Error(
            f"{self.entry_name} is interpreted, so it has no code that could be {what}. "
            'Build it for "llvm" or "cuda".'
        )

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
        device = kernel._timed_device(dev)
        for name, value in ("number", number), ("repeat", repeat):
            if not hasattr(value, "__index__") or value < 1:
                raise ArgumentError(f"time_evaluator: {name} is {value!r}, expected 1 or more.")

        def measure(stopwatch: Stopwatch) -> tuple[float, ...]:
            return timing.repeat_runs(stopwatch, number, repeat, min_repeat_ms / 1000)

        return lambda *positional, **keywords: kernel._time(measure, positional, keywords, device)

    def benchmark(self, /, *positional: object, **keywords: object) -> Timing:
        """Times calls on these arguments for a quarter of a second, and five calls at least."""
        return self._time(lambda stopwatch: timing.run_for(stopwatch, 0.25), positional, keywords)

    def _prepare(self) -> None:
        """Compiles now whatever the first call would."""

    def _timed_device(self, dev: object) -> Device:
        return devices.require(dev)

    def _time(
        self,
        measure: Measure,
        positional: Sequence[object],
        keywords: Mapping[str, object],
        device: Device | None = None,
    ) -> Timing:
        # Arguments are converted, copied and allocated once, outside the measurement.
        # The first run is not measured either, and warms up.
        assert isinstance(self._runner, HostRunner)
        call = self._runner.binder.bind(positional, keywords)
        return self._timing(call, measure(timing.on_host(self._runner.run(call))))

    def _timing(self, call: Call, samples: tuple[float, ...], emulated: bool = False) -> Timing:
        arrays = [*call.values, *self._runner.constants]
        return Timing(
            samples,
            flops=formulas.evaluate(self._signature.flops, call.sizes),
            bytes=sum(getattr(array, "nbytes", 0) for array in arrays),
            emulated=emulated,
        )

    def _call_through(self, make_entry_point: Callable[[], Callable[..., Any]]) -> None:
        reference = weakref.ref(self)

        # The entry point may have to be compiled, and a kernel that is never called needs none.
        def first_call(*positional: object, **keywords: object) -> Any:
            entry_point = make_entry_point()
            if (kernel := reference()) is not None:
                kernel.__call__ = entry_point
            return entry_point(*positional, **keywords)

        self.__call__ = first_call

    def __reduce__(self) -> tuple[Any, ...]:
        raise self._no_code("pickled")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and machine code cannot be copied

    def __repr__(self) -> str:
        shown = [_describe(each) for each in self._runner.binder.parameters]
        if len(shown) > _SHOWN_PARAMETERS:
            shown[_SHOWN_PARAMETERS - 2 : -1] = [f"... {len(shown) - _SHOWN_PARAMETERS + 1} more"]
        return f"<Kernel {self.entry_name}({', '.join(shown)})>"


def _describe(parameter: Parameter) -> str:
    if parameter.role == "scalar":
        return f"{parameter.name}: {parameter.dtype}"
    sizes = ", ".join(parameter.shape_text or map(str, parameter.shape))
    return f"{parameter.name}: {'out ' * (parameter.role == 'output')}{parameter.dtype}[{sizes}]"


class NativeKernel(Kernel):
    """A kernel in machine code for a CPU."""

    def __init__(
        self,
        signature: Signature,
        code: ObjectCode,
        constants: Sequence[Array],
        args: Sequence[object],
        source: Callable[[str], str],
        standalone: Standalone | None = None,
    ) -> None:
        from te.runtime.native import NativeRunner  # imports llvmlite

        runner = NativeRunner(signature, constants, code)
        super().__init__(runner, args, source)
        self._code = code
        self._standalone = standalone
        self._call_through(runner.entry_point)

    def _emit(self, form: str) -> bytes:
        from te.runtime.export import standalone

        if self._standalone is None:
            raise Error(f"{self.entry_name} was made of object code, which cannot be stored.")
        constants = self._runner.constants
        return standalone.emit(self._signature, constants, self._code, self._standalone, form)

    def __reduce__(self) -> tuple[Any, ...]:
        from te.runtime.export import pickles

        return pickles.reduce_native(self)


class PythonKernel(Kernel):
    """A kernel that calls `run` with a list of dense arrays and numbers, the constants last."""

    def __init__(
        self,
        signature: Signature,
        run: Callable[[list[Any]], object],
        constants: Sequence[Array],
        args: Sequence[object],
        source: Callable[[str], str],
    ) -> None:
        super().__init__(PythonRunner(signature, constants, run), args, source)
