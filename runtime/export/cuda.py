"""The program of a CUDA kernel as JSON and payload, and back."""

from typing import Any

from te.runtime.export.metadata import Reader, Writer
from te.runtime.gpu import nvcc
from te.runtime.gpu.code import Code
from te.runtime.gpu.functions import Argument, Function, SharedBuffer
from te.runtime.native.compiler import Source
from te.runtime.program import Program
from te.targets.target import Emulation, Target


def write(writer: Writer, program: Program) -> dict[str, Any]:
    """With the device code that has been compiled so far."""
    code, add = program.device_code, writer.payload.add

    def host(source: Source) -> dict[str, Any]:
        return {
            "text": add(source.text.encode()),
            "symbol": source.symbol,
            "listing": add(source.listing.encode()),
            "parts": list(map(host, source.parts)),
        }

    return writer.kernel(program.signature, program.constants) | {
        "kind": "cuda",
        "target": str(code.target),
        "host": host(program.host),
        "source": add(code.source.encode()),
        "functions": list(map(_write_function, code.functions)),
        "least_arch": code.least_arch,
        "step_ends": code.step_ends,
        "device_code": [
            # The driver takes PTX as a C string, so a zero follows.
            {
                "arch": arch,
                "form": form,
                "data": [add(data + b"\0")[0], len(data)],
                "report": report,
            }
            for (arch, form), (data, report) in sorted(code.compiled_forms.items())
        ],
    }


def _write_function(function: Function) -> dict[str, Any]:
    return {
        "symbol": function.symbol,
        "stage": function.stage,
        "arguments": [
            {"name": x.name, "kind": x.kind, "dtype": x.dtype, "written": x.written}
            for x in function.arguments
        ],
        "shared": [
            {"name": x.name, "symbol": x.symbol, "dtype": x.dtype, "bytes": x.static_bytes}
            for x in function.shared
        ],
        "dynamic_shared_bytes": function.dynamic_shared_bytes,
        "first_failure": function.first_failure,
    }


def read(reader: Reader, emulation: Emulation | None = None) -> Program:
    stored, signature = reader.metadata, reader.signature()

    def text(place: list[int]) -> str:
        return str(reader.part(place), "utf-8")

    def host(x: dict[str, Any]) -> Source:
        parts = tuple(map(host, x["parts"]))
        return Source(text(x["text"]), x["symbol"], parts=parts, listing=text(x["listing"]))

    target = Target(stored["target"])
    code = Code(
        signature.name,
        text(stored["source"]),
        tuple(map(_read_function, stored["functions"])),
        target,
        emulation or target.emulation,
        least_arch=stored["least_arch"],
        step_ends=tuple(stored["step_ends"]),
    )
    read_device_code(reader, code)
    return Program(signature, host(stored["host"]), reader.constants(), code)


def read_device_code(reader: Reader, code: Code) -> None:
    for each in reader.metadata["device_code"]:
        compiled = nvcc.Compiled(bytes(reader.part(each["data"])), each["report"])
        code.compiled_forms[each["arch"], each["form"]] = compiled


def _read_function(stored: dict[str, Any]) -> Function:
    return Function(
        stored["symbol"],
        stored["stage"],
        tuple(
            Argument(x["name"], x["kind"], x["dtype"], x["written"]) for x in stored["arguments"]
        ),
        tuple(
            SharedBuffer(x["name"], x["symbol"], x["dtype"], x["bytes"]) for x in stored["shared"]
        ),
        dynamic_shared_bytes=stored["dynamic_shared_bytes"],
        first_failure=stored["first_failure"],
    )
