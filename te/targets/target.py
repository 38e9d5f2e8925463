"""Targets: what a kernel is compiled for."""

from __future__ import annotations

import os
import re
import threading
from typing import TYPE_CHECKING, Literal, NamedTuple

from te import dtypes
from te.errors import DefinitionError
from te.targets import cores, gpus

if TYPE_CHECKING:
    from te.targets.hardware import Processor


class BackendInfo(NamedTuple):
    """What all layers may know of a back end. `te.codegen.backend` has its compiler."""

    name: str
    option_names: tuple[str, ...] = ()
    is_gpu: bool = False
    is_compiled: bool = True
    max_num_threads: int = 1
    thread_warp_size: int = 1


_BACKENDS = {
    backend.name: backend
    for backend in (
        BackendInfo("llvm", ("mcpu", "mattr", "mtriple", "num-cores")),
        BackendInfo(
            "cuda",
            ("arch", "emulate", "multiprocessors", "shared-kib", "tf32"),
            is_gpu=True,
            max_num_threads=gpus.MOST_THREADS,
            thread_warp_size=gpus.WARP_SIZE,
        ),
        BackendInfo("interpret", is_compiled=False),
    )
}
# The options whose values are few: a pattern, and how to say it.
_VALUES = {
    "arch": (r"sm_[1-9]\d{1,2}[af]?", "-arch=sm_80 or the like"),
    "num-cores": (r"[1-9]\d{0,3}", "-num-cores=8 or the like"),
    "multiprocessors": (r"[1-9]\d{0,3}", "-multiprocessors=132 or the like"),
    "shared-kib": (r"4[89]|[5-9]\d|[1-9]\d\d", "-shared-kib=48 or more"),
    "tf32": (r"", "-tf32"),
    "emulate": (r"|fast", "-emulate or -emulate=fast"),
}

Emulation = Literal["checked", "fast"]

_PLAIN_PRODUCT_COST = 1.25  # of a multiplication and an addition in 32 bits


def emulation_everywhere() -> Emulation | None:
    """How `TE_CUDA_EMULATE` asks for every CUDA target and device to be emulated, if it does."""
    value = os.environ.get("TE_CUDA_EMULATE", "").strip()
    if value not in ("", "0", "1", "fast"):
        raise DefinitionError(f"TE_CUDA_EMULATE is {value!r}, expected 0, 1 or fast.")
    return "fast" if value == "fast" else "checked" if value == "1" else None


def _usage(option: str) -> str:
    return _VALUES[option][1] if option in _VALUES else f"-{option}=..."


class _Entered(threading.local):
    def __init__(self) -> None:
        self.targets: list[Target] = []


_entered = _Entered()


class Target:
    """A back end and its options, such as `"llvm -mcpu=skylake-avx512"` or `"cuda -arch=sm_80"`.

    Plain `"llvm"` is the host CPU with its real features. In a `with` block, a target is the
    default of `te.build`.
    """

    def __init__(self, target: str | Target = "llvm") -> None:
        if not isinstance(target, str | Target) or not str(target).split():
            raise DefinitionError(f'A target is a string such as "llvm", got {target!r}.')
        kind, *words = str(target).split()
        if kind not in _BACKENDS:
            raise DefinitionError(
                f"There is no target {kind!r}. The targets are {', '.join(_BACKENDS)}."
            )
        self.backend = _BACKENDS[kind]
        self.options: dict[str, str] = {}
        for word in words:
            match = re.fullmatch(r"--?(\w[\w-]*)(?:=([\w.,+-]+))?", word, re.ASCII)
            if match is None or match[1] not in self.backend.option_names:
                known = ", ".join(map(_usage, self.backend.option_names)) or "no options"
                raise DefinitionError(f"Target {kind} takes {known}, got {word!r}.")
            name, value = match[1], match[2] or ""
            if not re.fullmatch(_VALUES[name][0] if name in _VALUES else ".+", value):
                raise DefinitionError(f"Target {kind} takes {_usage(name)}, got {word!r}.")
            self.options[name] = value

    @staticmethod
    def current() -> Target | None:
        """The target of the innermost `with` block."""
        return _entered.targets[-1] if _entered.targets else None

    def __enter__(self) -> Target:
        _entered.targets.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.targets.pop()

    def __str__(self) -> str:
        options = (f"-{k}={v}" if v else f"-{k}" for k, v in sorted(self.options.items()))
        return " ".join([self.backend.name, *options])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def gpu_arch(self) -> str | None:
        """The GPU architecture that was asked for, such as "sm_90a"."""
        return self.options.get("arch")

    @property
    def capability(self) -> int | None:
        """That architecture's number, such as 90."""
        return gpus.capability_of(self.gpu_arch) if self.gpu_arch else None

    @property
    def gpu(self) -> gpus.Properties:
        """The GPU to schedule for. Options come first, then the first device, then a common one."""
        from te.targets import cuda_driver

        found = None if self.emulation else cuda_driver.first_gpu()
        if self.gpu_arch and not (found and gpus.runs_on(self.gpu_arch, found.capability)):
            found = gpus.typical(gpus.capability_of(self.gpu_arch))
        elif found is None:  # the kernel may meet any GPU
            found = gpus.typical(gpus.DEFAULT_ARCH)
            found = found._replace(shared_bytes=gpus.MOST_STATIC_SHARED_BYTES)
        return gpus.Properties(
            name=found.name,
            capability=self.capability or found.capability,
            shared_bytes=int(self.options.get("shared-kib", 0)) << 10 or found.shared_bytes,
            processors=int(self.options.get("multiprocessors", found.processors)),
        )

    @property
    def emulation(self) -> Emulation | None:
        """How a kernel that is built now is emulated. `TE_CUDA_EMULATE=fast` drops all checks."""
        if not self.backend.is_gpu:
            return None
        everywhere, own = emulation_everywhere(), self.options.get("emulate")
        if own is None or everywhere == "fast":
            return everywhere
        return "fast" if own else "checked"

    @property
    def max_num_threads(self) -> int:
        """The most threads in a block. A CPU has no blocks, and answers 1."""
        return self.backend.max_num_threads

    @property
    def thread_warp_size(self) -> int:
        """The threads in a warp, or 1 for a CPU."""
        return self.backend.thread_warp_size

    @property
    def processor(self) -> Processor:
        from te.targets.hardware import describe

        return describe(*(self.options.get(name, "") for name in ("mtriple", "mcpu", "mattr")))

    @property
    def num_cores(self) -> int:
        """The threads that a schedule should plan for: `-num-cores`, or this process's."""
        return int(self.options.get("num-cores", 0)) or cores.default_count()

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return self.processor.vector_bytes

    @property
    def vector_registers(self) -> int:
        """How many vector registers there are."""
        return self.processor.vector_registers

    @property
    def cache_bytes(self) -> tuple[int, int, int]:
        """The sizes of the three data caches: the host's, or typical ones for another CPU."""
        return self.processor.cache_bytes

    def product_cost(self, a: str, b: str) -> float:
        """The time of one term in a sum of products of these integer dtypes. For floats it is 1."""
        from te.targets.dot_products import for_cpu, for_gpu

        spans = (dtypes.integer_range(_integer_dtype(x)) for x in (a, b))
        found = for_gpu(*spans) if self.backend.is_gpu else for_cpu(self.processor, *spans)
        return _PLAIN_PRODUCT_COST if found is None else found.cost / found.group


def _integer_dtype(dtype: str) -> str:
    if not dtypes.is_integer(name := dtypes.normalize(dtype)):
        raise DefinitionError(f"product_cost takes integer dtypes, not {name}.")
    return name
