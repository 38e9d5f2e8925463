"""What `tvm.build` and `load_module` return: one or more kernels, called in the classic way."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import te
from te.errors import ArgumentError
from te.frontend.classic import devices, threads
from te.frontend.classic.missing import NotProvidedError
from te.runtime import Kernel
from te.runtime.nd import NDArray
from te.runtime.timing import Timing


class PackedFunc:
    """A kernel that takes all of its arguments, and returns nothing."""

    def __init__(
        self,
        kernel: Kernel,
        count: int | None = None,
        broadcast: Sequence[int] = (),
        for_host: Callable[[], Kernel] | None = None,
    ) -> None:
        """Outputs beyond `count` are temporaries. The inputs at `broadcast` may have sizes of 1.

        `for_host` builds what runs in the kernel's place, if this CPU lacks its instructions.
        """
        self.kernel = self._runnable = kernel
        self._parameters = kernel.runner.binder.parameters[:count]
        self._broadcast = broadcast
        self._for_host = for_host

    def __call__(self, *args: Any) -> None:
        self._run(lambda kernel: kernel, args)

    def time(self, dev: Any, options: Sequence[Any], *args: Any) -> Timing:
        timing: Timing = self._run(lambda x: x.time_evaluator(x.entry_name, dev, *options), args)
        # The emulator runs once, and scripts expect a result for each repeat.
        return replace(timing, results=timing.results * options[1]) if timing.emulated else timing

    def _run(self, method: Callable[[Kernel], Callable[..., Any]], args: Sequence[Any]) -> Any:
        if len(args) != len(self._parameters):
            names = ", ".join(parameter.name for parameter in self._parameters)
            raise ArgumentError(
                f"{self.kernel.entry_name} takes {len(self._parameters)} arguments ({names}), "
                f"got {len(args)}."
            )
        threads.follow_environment()
        if self._broadcast:
            args = self._stretched(args)
        if self._for_host is not None:
            self._runnable, self._for_host = self._for_host(), None
        return method(self._runnable)(*args)

    def _outputs(self, args: Sequence[Any]) -> list[Any]:
        return [x for x, p in zip(args, self._parameters, strict=True) if p.role == "output"]

    def _stretched(self, args: Sequence[Any]) -> list[Any]:
        """The arguments, where a size of 1 has become that of the first output."""
        stretched, full = list(args), self._outputs(args)[0].shape
        for position in self._broadcast:
            given = args[position]
            sizes = ((1,) * len(given.shape) + tuple(full))[-len(given.shape) :]
            shape = tuple(b if a == 1 else a for a, b in zip(given.shape, sizes, strict=False))
            if shape != tuple(given.shape):
                values = given.numpy() if isinstance(given, NDArray) else given
                stretched[position] = np.broadcast_to(values, shape)
        return stretched


class Module:
    """Built functions. Calling the module calls the first."""

    def __init__(self, functions: Sequence[PackedFunc]) -> None:
        self._functions = {function.kernel.entry_name: function for function in functions}
        self.entry_func = functions[0]
        self.entry_name = self.entry_func.kernel.entry_name

    def __call__(self, *args: Any) -> None:
        self.entry_func(*args)

    def __repr__(self) -> str:
        return f"Module({', '.join(repr(x.kernel) for x in self._functions.values())})"

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self._functions or name == "__tvm_main__"

    def get_function(self, name: str, query_imports: bool = False) -> PackedFunc:
        if not self.implements_function(name):
            raise ArgumentError(f"There is no function {name!r}, only {list(self._functions)}.")
        return self._functions.get(name, self.entry_func)

    __getitem__ = get_function

    @property
    def imported_modules(self) -> list[Any]:
        kernels = (function.kernel for function in self._functions.values())
        return [module for kernel in kernels for module in getattr(kernel, "imported_modules", ())]

    @property
    def type_key(self) -> str:
        return "llvm"

    def get_source(self, fmt: str = "") -> str:
        form = {"s": "asm", "llvm": "ll"}.get(fmt, fmt)
        return "\n".join(x.kernel.get_source(form) for x in self._functions.values())

    def time_evaluator(
        self,
        func_name: str,
        dev: Any = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
        *,
        ctx: Any = None,
    ) -> Callable[..., Timing]:
        """As that of a kernel. The options for cooling down and flushing caches have no effect."""
        function, device = self.get_function(func_name), devices.chosen(dev, ctx)
        return lambda *args: function.time(device, (number, repeat, min_repeat_ms), *args)

    def _only_kernel(self, method: str) -> Any:
        if len(self._functions) > 1:
            raise NotProvidedError(
                f"{method} takes one function, and this module has {list(self._functions)}. "
                "Build each on its own."
            )
        return self.entry_func.kernel

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        self._only_kernel("save").save(file_name, fmt)

    def export_library(
        self, file_name: str | os.PathLike[str], fcompile: Any = None, **options: Any
    ) -> None:
        self._only_kernel("export_library").export_library(file_name, fcompile, **options)

    def import_module(self, module: Any) -> None:
        self._only_kernel("import_module").import_module(module)


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Any:
    """A saved module, or saved device code for `import_module`."""
    loaded = te.load_module(path)
    return Module([PackedFunc(loaded)]) if isinstance(loaded, Kernel) else loaded
