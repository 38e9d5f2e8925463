"""Describes a CPU: its features as LLVM sees them, its vector registers and its caches."""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from te.errors import DefinitionError
from te.forks import await_at_fork

_TYPICAL_CACHES = (32 << 10, 512 << 10, 8 << 20)
_X86_FEATURES = """sse2 sse3 ssse3 sse4.1 sse4.2 sse4a popcnt lzcnt bmi bmi2 movbe avx avx2 fma
    fma4 xop tbm f16c gfni avxvnni avxifma avxneconvert avxvnniint8 avx512f avx512vl avx512bw
    avx512dq avx512cd avx512vbmi avx512vbmi2 avx512vnni avx512ifma avx512bitalg avx512vpopcntdq
    avx512bf16 avx512fp16 avx10.2 egpr""".split()  # noqa: SIM905
_ARM_FEATURES = ["neon", "fullfp16", "dotprod", "i8mm", "bf16", "sve", "sve2"]


@dataclass(frozen=True)
class Processor:
    triple: str
    cpu: str
    flags: str  # as LLVM takes them: "+avx2,-avx512f"
    features: frozenset[str]  # those that generated code may use
    is_host: bool

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def converts_half(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def cache_bytes(self) -> tuple[int, int, int]:
        return _host_caches() if self.is_host else _TYPICAL_CACHES

    def machine(self) -> Any:
        """A new LLVM target machine."""
        target = binding().Target.from_triple(self.triple)
        # SSE4a has no VEX form, and one such instruction among AVX code can cost 400 cycles.
        flags = f"{self.flags},-sse4a" if {"sse4a", "avx"} <= self.features else self.flags
        return target.create_target_machine(self.cpu, flags.lstrip(","), 2, "pic", "small")


@functools.cache
def binding() -> Any:
    """llvmlite's binding, initialized."""
    import llvmlite
    import llvmlite.binding as llvm

    if llvm.llvm_version_info[0] < 20:
        raise DefinitionError(f"te needs llvmlite 0.45 or later, found {llvmlite.__version__}.")
    await_at_fork(llvm.ffi.lib._lock._lock)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def baseline() -> Processor:
    """The least CPU of this machine's architecture, for code that gains nothing from more."""
    triple = re.sub("^arm64", "aarch64", binding().get_process_triple())
    cpu = "x86-64" if triple.startswith("x86_64") else "generic"
    return Processor(triple, cpu, "", frozenset(), False)


def run_passes(builder: Any, module: Any) -> None:
    """Runs a pass builder's default pipeline."""
    manager = builder.getModulePassManager()
    manager.run(module, builder)
    # In llvmlite a base class hides the method that would free this, and 80 KB would leak.
    binding().ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
    manager.detach()


@functools.cache
def _host_caches() -> tuple[int, int, int]:
    sizes = list(_TYPICAL_CACHES)
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((folder / n).read_text() for n in ("type", "level", "size"))
            if not kind.startswith("Instruction"):
                sizes[int(level) - 1] = int(size.strip().removesuffix("K")) << 10
        except (OSError, ValueError, IndexError):
            continue
    return sizes[0], sizes[1], sizes[2]


@functools.cache
def describe(triple: str, cpu: str, attributes: str) -> Processor:
    """The CPU that a target's -mtriple, -mcpu and -mattr select. Empty strings mean the host."""
    llvm = binding()
    host = llvm.get_process_triple()
    triple = re.sub("^arm64", "aarch64", triple or host)
    if not triple.startswith(("x86_64", "aarch64")):
        raise DefinitionError(f"te generates code for x86_64 and aarch64, not for {triple}.")
    known = _X86_FEATURES if triple.startswith("x86_64") else _ARM_FEATURES
    flags = [flag if flag[0] in "+-" else f"+{flag}" for flag in attributes.split(",") if flag]
    native = cpu in ("", "native") and triple[:3] == re.sub("^arm64", "aarch64", host)[:3]
    if native:
        # A hypervisor may turn off what the CPU's name implies, so list every flag.
        present = llvm.get_host_cpu_features()
        cpu, flags = llvm.get_host_cpu_name(), [*present.flatten().split(","), *flags]
    elif not cpu:
        cpu = "x86-64" if known is _X86_FEATURES else "generic"
    listed = ",".join(filter(None, flags))
    if native and not attributes:
        return Processor(triple, cpu, listed, frozenset(f for f in known if present.get(f)), True)
    return Processor(triple, cpu, listed, _probe(triple, cpu, listed, known), native)


@contextmanager
def _captured_errors() -> Iterator[list[str]]:
    """LLVM reports an unknown CPU or feature only by printing to the standard error."""
    lines: list[str] = []
    sys.stderr.flush()
    with binding().ffi.lib._lock, tempfile.TemporaryFile("w+") as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        file.seek(0)
        lines += file


def _probe(triple: str, cpu: str, flags: str, known: list[str]) -> frozenset[str]:
    """The features of a CPU. LLVM inlines a function only if the caller has its features."""
    llvm = binding()
    with _captured_errors() as complaints:
        machine = Processor(triple, cpu, flags, frozenset(), False).machine()
    for line in complaints:
        if "not a recognized" in line:
            raise DefinitionError(f"For {triple}, {line.split(' for this target')[0]}.")
    text = [f'target triple = "{triple}"', "declare void @mark(i32)"]
    for number, feature in enumerate(known):
        text.append(
            f'define void @needs{number}() "target-features"="{flags},+{feature}"'
            f" {{ call void @mark(i32 {number}) ret void }}"
        )
    calls = " ".join(f"call void @needs{number}()" for number in range(len(known)))
    text.append(f"define void @caller() {{ {calls} ret void }}")
    with llvm.create_context() as context, llvm.parse_assembly("\n".join(text), context) as module:
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        with _captured_errors() as complaints:
            run_passes(builder, module)
        inlined = re.findall(r"@mark\(i32 (\d+)\)", str(module.get_function("caller")))
    # A feature that this release of LLVM has no name for is ignored, and so it seems to be there.
    unnamed = re.findall(r"'\+(\S+)' is not a recognized", "".join(complaints))
    features = frozenset(known[int(number)] for number in inlined).difference(unnamed)
    if known is _X86_FEATURES and "sse2" not in features:
        raise DefinitionError(f"te needs a 64-bit CPU with SSE2, which {cpu} {flags} is not.")
    return features
