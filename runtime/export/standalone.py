"""The LLVM IR that makes a kernel stand alone: its record, its runtime and the C functions."""

import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from te import dtypes
from te.errors import Error
from te.runtime.export import cuda, features, metadata, records
from te.runtime.export.header import prefix
from te.runtime.gpu.functions import STATUS_BYTES
from te.runtime.gpu.records import DRIVER_CALLS
from te.runtime.native import llvm_files
from te.runtime.program import Program
from te.targets.hardware import baseline

_KERNEL_SYMBOL = "te.kernel"  # as the .ll files declare it
_LINUX_MONOTONIC_CLOCK = 1
_ESCAPES = np.array([b"\\%02X" % byte for byte in range(256)], "S3")
_UNKNOWN = "The status is unknown."


def for_cpu(program: Program, form: str) -> bytes:
    """The kernel and all that it needs, as "o", "ll" or "s"."""
    signature, code = program.signature, program.host.object_code
    _require_linux(signature.name, code.triple)
    if signature.callbacks:
        names = ", ".join(dict.fromkeys(repr(each.name) for each in signature.callbacks))
        raise Error(
            f"{signature.name} calls the Python function {names}, and a library runs without "
            "Python. Call a C function with te.tir.call_extern instead, or pickle the kernel."
        )
    architecture, writer = code.triple.partition("-")[0], metadata.Writer()
    described = writer.kernel(signature, program.constants)
    described |= {"kind": "cpu", "triple": code.triple, "features": code.features}
    lines = [
        llvm_files.pool(architecture),
        llvm_files.read("export/standalone", f"export/standalone_{architecture}"),
        f"@monotonic_clock = private constant i32 {_LINUX_MONOTONIC_CLOCK}",
        features.check(architecture, code.features),
    ]
    errors = {
        -3: "The arguments are null, the thread count is not from 0 to 1024, or the workspace has "
        "a negative size or is not aligned to 64 bytes.",
        -1: f"The CPU lacks one of these features: {', '.join(code.features)}.",
    }
    table = ["@prepare", f"@{_KERNEL_SYMBOL}", "@te_parallel_for", "@record"]
    return _Library(program, described, writer).emit(lines, errors, table, form)


def for_gpu(program: Program, form: str) -> bytes:
    """The host program, the device code that has been compiled, and what loads that."""
    _require_linux(program.signature.name, baseline().triple)
    code, writer = program.device_code, metadata.Writer()
    library = _Library(program, cuda.write(writer, program), writer)
    stored = sorted(library.described["device_code"], key=lambda x: x["form"])  # PTX comes last
    firsts, functions, names = code.status_firsts, [], []
    for number, each in enumerate(code.functions):
        count, static_bytes, status = each.native_fields(firsts)
        functions.append(f"{{ptr @symbol.{number}, i64 {count}, i64 {static_bytes}, i64 {status}}}")
        names.append(f"@symbol.{number} = private constant {_text(each.symbol)}")
    alignments = [
        1 if each.role == "scalar" else max(each.alignment, dtypes.itemsize(each.dtype))
        for each in program.signature.parameters
    ]
    tables: dict[str, tuple[str, Sequence[object]]] = {
        "images": ("ptr", [library.pointer(each["data"]) for each in stored]),
        "functions": ("%Function", functions),
        "alignments": ("i64", alignments),
        "constant_bytes": ("i64", [constant.nbytes for constant in program.constants]),
        "first_failures": ("i64", firsts),
    }
    lines = [
        llvm_files.read("native/abi", "gpu/launch"),
        _with_driver(llvm_files.read("export/standalone_cuda")),
        *names,
        *(f"@{name} = private constant {_list(*rows)}" for name, rows in tables.items()),
        f"@image_count = private constant i64 {len(stored)}",
        f"@function_count = private constant i64 {len(functions)}",
        f"@status_bytes = private constant i64 {len(firsts) * STATUS_BYTES}",
    ]
    errors = {
        -6: "The stream is being captured into a CUDA graph, and the call would have to load the "
        "kernel, use the library's workspace or wait for a check.",
        -5: "A launch exceeds the GPU's limits on threads, blocks or shared memory.",
        -4: "The CUDA driver is missing, or reports error {0}.",
        -3: "The arguments are null or misaligned, or the workspace has a negative size or is not "
        "aligned to 256 bytes.",
    }
    return library.emit(lines, errors, [f"@{_KERNEL_SYMBOL}", "@te_run_on_gpu"], form)


def _with_driver(text: str) -> str:
    """`text`, with the table of the driver's functions that it names."""
    template = string.Template(text)
    names = list(dict.fromkeys([*DRIVER_CALLS.values(), *template.get_identifiers()]))
    return "\n".join(
        [
            template.substitute({name: place for place, name in enumerate(names)}),
            f"@driver = internal global [{len(names)} x ptr] zeroinitializer",
            f"@driver_count = private constant i64 {len(names)}",
            f"@driver_names = private constant {_text(chr(0).join(names))}",
        ]
    )


def _require_linux(name: str, triple: str) -> None:
    if not re.match(r"(x86_64|aarch64)-.*linux", triple):
        raise Error(
            f"{name} is built for {triple}, and kernels can be stored for Linux only. "
            "Use a triple such as -mtriple=aarch64-linux-gnu."
        )


class _Library:
    """What a library has for any device."""

    def __init__(
        self, program: Program, described: dict[str, Any], writer: metadata.Writer
    ) -> None:
        self._program = program
        self.described: dict[str, Any] = described | {"prefix": prefix(program.signature)}
        self._record = records.pack(self.described, writer.payload)
        self._payload_start = len(self._record) - len(writer.payload.data)

    def pointer(self, place: Sequence[int]) -> str:
        return f"getelementptr (i8, ptr @record, i64 {self._payload_start + place[0]})"

    def emit(self, lines: list[str], errors: dict[int, str], table: list[str], form: str) -> bytes:
        """`errors` has the messages of the negative statuses."""
        name, record = self.described["prefix"], self._record
        own = re.sub(r"^define (?=\w+ @te_)", "define internal ", "\n".join(lines), flags=re.M)
        # An object gets only room for the record, as LLVM is slow to take large constants as text.
        content = f"[{len(record)} x i8] zeroinitializer" if form == "o" else _array(record)
        placement = f'section "{records.SECTION}", align {records.ALIGNMENT}'
        text = [
            own,
            llvm_files.read("export/public").replace("@NAME", f"@{name}"),
            f"@{name}_table = constant {_list('ptr', table)}",
            f"@record = internal constant {content}, {placement}",
            *self._constants(),
            *self._messages(errors),
        ]
        emitted = self._program.host.link_into("\n".join(text), _KERNEL_SYMBOL, form)
        return records.fill(emitted, record) if form == "o" else emitted

    def _constants(self) -> list[str]:
        stored = self.described["constants"]
        arguments = [
            f"{{ptr {self.pointer(each['data'])}, ptr @shape.{number}}}"
            for number, each in enumerate(stored)
        ]
        count = len(self._program.signature.parameters) - len(stored)
        return [
            f"@parameter_count = private constant i64 {count}",
            f"@constant_count = private constant i64 {len(stored)}",
            f"@constants = private constant {_list('%Argument', arguments)}",
            *(
                f"@shape.{number} = private constant {_list('i64', each['shape'])}"
                for number, each in enumerate(stored)
            ),
        ]

    def _messages(self, errors: dict[int, str]) -> list[str]:
        errors = errors | {-2: "Cannot allocate {0} bytes of workspace."}
        failures = self._program.signature.failures
        texts = [
            *(errors.get(status, _UNKNOWN) for status in range(min(errors), 0)),
            "No error.",
            "The workspace must have {0} bytes.",
            "Argument {0} has the wrong size on axis {1}, expected {2}.",
            _UNKNOWN,  # a callback's failure
            *(each.message.format("{0}", "{1}", "{2}", "{3}") for each in failures),
            _UNKNOWN,
        ]
        names = [f"@message.{number}" for number in range(len(texts))]
        return [
            *(
                f"{x} = private constant {_text(text)}"
                for x, text in zip(names, texts, strict=True)
            ),
            f"@messages = private constant {_list('ptr', names)}",
            f"@first_status = private constant i64 {min(errors)}",
            f"@last_message = private constant i64 {len(texts) - 1}",
        ]


def _list(element: str, values: Sequence[object]) -> str:
    return f"[{len(values)} x {element}] [{', '.join(f'{element} {each}' for each in values)}]"


def _text(text: str) -> str:
    return _array(text.encode(errors="replace") + b"\0")


def _array(data: bytes) -> str:
    escaped = _ESCAPES[np.frombuffer(data, np.uint8)].tobytes().decode()
    return f'[{len(data)} x i8] c"{escaped}"'
