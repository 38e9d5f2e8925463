"""The LLVM IR that makes a kernel stand alone: its record, the thread pool and the C functions."""

import re
from collections.abc import Sequence
from importlib import resources

import numpy as np

from te.errors import Error
from te.runtime.export import features, metadata, records
from te.runtime.kernel import Standalone
from te.runtime.memory import Array
from te.runtime.signature import ObjectCode, Signature

_KERNEL_SYMBOL = "te.kernel"  # as standalone.ll declares it
_LINUX_MONOTONIC_CLOCK = 1
_ESCAPES = np.array([b"\\%02X" % byte for byte in range(256)], "S3")


def prefix(signature: Signature) -> str:
    """What the names of a library's symbols start with."""
    return "te_" + re.sub(r"\W", "_", signature.name, flags=re.ASCII)


def require_linux(name: str, triple: str) -> None:
    if not re.match(r"(x86_64|aarch64)-.*linux", triple):
        raise Error(
            f"{name} is built for {triple}, and kernels can be stored for Linux only. "
            "Use a triple such as -mtriple=aarch64-linux-gnu."
        )


def record_source(record: bytes, form: str) -> str:
    """An object gets only room for the record, as LLVM is slow to take large constants as text."""
    value = f"[{len(record)} x i8] zeroinitializer" if form == "o" else _array(record)
    placement = f'section "{records.SECTION}", align {records.ALIGNMENT}'
    return f"@record = internal constant {value}, {placement}"


def emit(
    signature: Signature, constants: Sequence[Array], code: ObjectCode, link: Standalone, form: str
) -> bytes:
    """The kernel and all that it needs, as "o", "ll" or "s"."""
    require_linux(signature.name, code.triple)
    if signature.callbacks:
        names = ", ".join(dict.fromkeys(repr(each.name) for each in signature.callbacks))
        raise Error(
            f"{signature.name} calls the Python function {names}, and a library runs without "
            "Python. Call a C function with te.tir.call_extern instead, or pickle the kernel."
        )
    name, architecture = prefix(signature), code.triple.partition("-")[0]
    writer = metadata.Writer()
    described = writer.kernel(signature, constants)
    described |= {"kind": "cpu", "prefix": name, "triple": code.triple, "features": code.features}
    record = records.pack(described, writer.payload)
    start = len(record) - len(writer.payload.data)
    offsets = [start + each["data"][0] for each in described["constants"]]

    files = ["abi", "pool", "pool_workers", "pool_openmp", "poll", f"pool_{architecture}"]
    files += ["standalone", f"standalone_{architecture}"]
    folder = resources.files("te.runtime")
    fixed = "\n".join(folder.joinpath(f"{file}.ll").read_text("utf-8") for file in files)
    count = len(signature.parameters) - len(constants)
    text = "\n".join(
        [
            fixed.replace("define void @te_", "define internal void @te_"),  # a private pool
            f"@monotonic_clock = private constant i32 {_LINUX_MONOTONIC_CLOCK}",
            f"@parameter_count = private constant i64 {count}",
            features.check(architecture, code.features),
            *_constants(constants, offsets),
            *_messages(signature, code.features),
            _public(name),
            record_source(record, form),
        ]
    )
    emitted = link(text, _KERNEL_SYMBOL, form)
    return records.fill(emitted, record) if form == "o" else emitted


def _public(name: str) -> str:
    return f"""
define i32 @{name}_run(ptr %arguments, ptr %options) #0 {{
  %status = tail call i32 @run(ptr %arguments, ptr %options)
  ret i32 %status
}}
define ptr @{name}_error(i32 %status) #0 {{
  %message = tail call ptr @describe(i32 %status)
  ret ptr %message
}}
@{name}_table = constant [4 x ptr]
    [ptr @prepare, ptr @{_KERNEL_SYMBOL}, ptr @te_parallel_for, ptr @record]
"""


def _constants(constants: Sequence[Array], offsets: Sequence[int]) -> list[str]:
    lines = [f"@constant_count = private constant i64 {len(constants)}"]
    for number, constant in enumerate(constants):
        sizes = _list("i64", [str(size) for size in constant.shape])
        lines.append(f"@shape.{number} = private constant {sizes}")
    arguments = [
        f"{{ptr getelementptr (i8, ptr @record, i64 {offset}), ptr @shape.{number}}}"
        for number, offset in enumerate(offsets)
    ]
    return [*lines, f"@constants = private constant {_list('%Argument', arguments)}"]


def _messages(signature: Signature, needed: Sequence[str]) -> list[str]:
    unknown = "The status is unknown."
    texts = [
        "The arguments are null, the thread count is not from 0 to 1024, or the workspace has "
        "a negative size or is not aligned to 64 bytes.",
        "Cannot allocate {0} bytes of workspace.",
        f"The CPU lacks one of these features: {', '.join(needed)}.",
        "No error.",
        "The workspace must have {0} bytes.",
        "Argument {0} has the wrong size on axis {1}, expected {2}.",
        unknown,  # a callback's failure
        *(each.message.format("{0}", "{1}", "{2}", "{3}") for each in signature.failures),
        unknown,
    ]
    encoded = [text.encode(errors="replace") + b"\0" for text in texts]
    names = [f"@message.{number}" for number in range(len(texts))]
    return [
        *(f"{x} = private constant {_array(text)}" for x, text in zip(names, encoded, strict=True)),
        f"@messages = private constant {_list('ptr', names)}",
        f"@last_message = private constant i64 {len(texts) - 1}",
    ]


def _list(element: str, values: Sequence[str]) -> str:
    return f"[{len(values)} x {element}] [{', '.join(f'{element} {each}' for each in values)}]"


def _array(data: bytes) -> str:
    escaped = _ESCAPES[np.frombuffer(data, np.uint8)].tobytes().decode()
    return f'[{len(data)} x i8] c"{escaped}"'
