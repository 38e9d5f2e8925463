"""Runs the object code of kernels that were built for another CPU, in an emulator of it.

    with emulating(Cpu("llvm -mcpu=cascadelake", Bochs, "tigerlake"), folder) as guest:
        result = te.build(s, target=guest.target)(a, b)

Each array and the workspace lie between unmapped pages, and touch one of them. The rest of their
pages is a canary, and inputs are read-only.
"""

import contextlib
import mmap
import re
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import te
from te.runtime import cpu_kernel
from te.runtime import signature as abi
from te.runtime.arrays.memory import ALIGNMENT
from te.runtime.calls.binding import Binder
from te.runtime.calls.runner import HostRunner
from te.runtime.native import packing
from te.runtime.native.runner import NativeRunner
from tests.cpus.emulators import PAGE, Bochs, Qemu

THREADS = 3
_CANARY = 0xFF  # in every float dtype it makes a NaN
_HEADER_WORDS = 10  # of `job` in driver.c


class Cpu(NamedTuple):
    target: str
    emulator: type[Bochs | Qemu]
    model: str  # one of `bochs --help cpu`, or of `qemu-aarch64 -cpu help`


_X86, _ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
# Each model has as little as can be beyond what its target allows.
CPUS = {
    "avx512": Cpu(f"{_X86} -mcpu=skylake-avx512", Bochs, "corei7_skylake_x"),
    "neon": Cpu(_ARM, Qemu, "cortex-a53"),
    "vnni": Cpu(f"{_X86} -mcpu=tigerlake", Bochs, "tigerlake"),
    "dotprod": Cpu(f"{_ARM} -mcpu=neoverse-n1", Qemu, "neoverse-n1"),
    "i8mm": Cpu(f"{_ARM} -mattr=+v8.6a,+dotprod,+i8mm,+fullfp16,+bf16", Qemu, "max"),
    "sve": Cpu(f"{_ARM} -mcpu=neoverse-n2", Qemu, "max,sve128=on"),
}


class Fault(AssertionError):
    """The kernel has crashed, or has written outside its arrays."""


def require(emulator):
    if not emulator.is_installed():
        pytest.skip(f"This needs an emulator: apt-get install {emulator.packages}")


@contextlib.contextmanager
def emulating(cpu, folder):
    """Meanwhile, a kernel that is built for the target of `cpu` runs there. It may skip a test."""
    require(cpu.emulator)
    with contextlib.closing(cpu.emulator(cpu.model, folder)) as emulator:
        guest = Guest(cpu.target, emulator, folder)
        with mock.patch.object(cpu_kernel, "NativeRunner", guest.runner):
            yield guest


class Guest:
    def __init__(self, target, emulator, folder):
        self.target = f"{target} -num-cores={THREADS}"
        self.at_start = False  # whether arrays start at an unmapped page, or else end at one
        self.called = []  # the program of each call
        self.emulator, self._folder = emulator, folder
        self._tool(
            "gcc", "-O1", "-c", Path(__file__).with_name("driver.c"), "-o", folder / "main.o"
        )

    def runner(self, signature, constants, code, variants):
        """What is computed at build, such as packed weights, stays on the host."""
        own = te.Target(self.target).processor
        if (code.triple, set(code.features)) != (own.triple, own.features):
            return NativeRunner(signature, constants, code, variants)
        return _Runner(self, signature, constants, code)

    def _tool(self, name, *arguments):
        command = f"{self.emulator.architecture}-linux-gnu-{name}", *arguments
        return subprocess.check_output(command, text=True)

    def errata_in(self, program):
        """What the emulator is known to get wrong among the instructions of the kernel."""
        listing = self._tool("objdump", "-d", *program.parent.glob("*.o"))
        return [x.mistake for x in self.emulator.errata if re.search(x.pattern, listing)]

    def link(self, code):
        """A program of the driver, the kernel and the C library."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))

        def write(name, code):
            if not (path := folder / f"{name}.o").exists():
                path.write_bytes(code.data)
                self._tool("objcopy", f"--redefine-sym={code.symbol}={name}", "-G", name, path)
                for part in code.parts:
                    write(*part)

        write("kernel", code)
        objects = self._folder / "main.o", *folder.iterdir()
        self._tool("gcc", "-static", "-s", *objects, "-lm", "-o", folder / "program")
        return folder / "program"

    def call(self, program, parameters, values, workspace_bytes):
        """Fills in the outputs among `values`, and returns the kernel's status and its details."""
        self.called.append(program)
        words = [
            packing.of_scalar(each, value).words if each.role == "scalar" else value.shape
            for each, value in zip(parameters, values, strict=True)
        ]
        # The header, the arguments, two regions for each array and three more, and the words.
        first_word = _HEADER_WORDS + 8 * len(values) + 9
        job = _Job(8 * (first_word + sum(map(len, words))), self.at_start)
        arguments, outputs, place = [], [], 8 * first_word
        for each, value, own in zip(parameters, values, words, strict=True):
            data = place
            if each.role != "scalar":
                data = job.add(value.tobytes(), each.alignment, each.role == "output")
            outputs += [(data, value)] * (each.role == "output")
            arguments += data, place
            place += 8 * len(own)
        workspace = job.add(bytes([_CANARY]) * workspace_bytes, ALIGNMENT, True)
        header = [-1, 0, 0, 0, 0, THREADS, workspace, workspace_bytes]
        header += len(values), len(job.regions), *arguments, *np.ravel(job.regions).tolist()
        header += [0] * (first_word - len(header)) + [word for own in words for word in own]
        job.data[: 8 * len(header)] = np.uint64([word % 2**64 for word in header]).tobytes()

        status, result = self.emulator.run(program, bytes(job.data))
        if status:
            how = signal.Signals(-status).name if status < 0 else f"status {status}"
            raise Fault(f"{program} ended with {how}")
        if any(result[canary].strip(bytes([_CANARY])) for canary in job.canaries):
            raise Fault(f"{program} wrote over a canary")
        for data, value in outputs:
            value[...] = np.frombuffer(result, value.dtype, value.size, data).reshape(value.shape)
        status, *details = np.frombuffer(result, np.int64, 5).tolist()
        return status, details


class _Job:
    """The memory of one call."""

    def __init__(self, header_bytes, at_start):
        self.data, self._at_start = bytearray(header_bytes + -header_bytes % PAGE), at_start
        self.regions, self.canaries = [], []
        self._add_region(bytes(PAGE), 0)

    def add(self, content, alignment, is_writable):
        """Returns its offset."""
        first, spare = len(self.data), -len(content) % PAGE
        before = 0 if self._at_start else spare - spare % alignment
        pages = (bytes([_CANARY]) * before + content).ljust(len(content) + spare, bytes([_CANARY]))
        self._add_region(pages, mmap.PROT_READ | mmap.PROT_WRITE * is_writable)
        start = first + before
        self.canaries += slice(first, start), slice(start + len(content), len(self.data))
        self._add_region(bytes(PAGE), 0)
        return start

    def _add_region(self, pages, protection):
        if pages:
            self.regions.append((len(self.data), len(pages), protection))
            self.data += pages


class _Runner(HostRunner):
    def __init__(self, guest, signature, constants, code):
        super().__init__(Binder(signature), constants)
        self._guest, self._code, self._program = guest, code, None

    def _prepare(self, call, layout):
        signature, sizes = self.binder.signature, self.all_sizes(call.sizes)
        self._program = self._program or self._guest.link(self._code)
        shared, each = (abi.evaluate(size, sizes) for size in signature.workspace)

        def run():
            values = [*call.values, *self.constants]
            status, details = self._guest.call(
                self._program, signature.parameters, values, shared + each * THREADS
            )
            if status != abi.OK:
                raise self.binder.status_error(status, details)

        return run
