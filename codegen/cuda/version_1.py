"""Migrates a CUDA kernel of format version 1, which lists its launches as JSON."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from te import dtypes
from te.codegen.llvm.program import host_program
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Var, address, const, integer
from te.runtime import signature as abi
from te.runtime.export.metadata import Reader
from te.runtime.gpu.code import Code
from te.runtime.gpu.functions import Argument, Function, SharedBuffer
from te.runtime.program import Program
from te.targets.target import Target

_KINDS: dict[str, Any] = {"array": "pointer", "temporary": "pointer", "status": "status"}


def migrate(reader: Reader) -> Program:
    signature, stored = reader.signature(), reader.metadata["program"]
    translator = _Translator(reader, signature, stored)
    body: list[ir.Stmt] = []
    counts = [0]  # of the functions, after each step at the top
    for step in stored["steps"]:
        stmt = translator.statement(step)
        for buffer in ir.used_buffers((stmt,)):
            body += [translator.allocations.pop(buffer)] if buffer in translator.allocations else []
        body.append(stmt)
        counts.append(len(translator.functions))
    parameters = tuple(translator.parameters)
    scalars = [
        ir.Let(size := abi.scalar(n, each.target.dtype), make.cast(each.target, size.type))
        for n, each in enumerate(parameters)
        if isinstance(each.target, Var)
    ]
    function = ir.Function(signature.name, parameters, tuple(scalars), tuple(body), ZERO)
    program = host_program(function, signature.failures, (), None)
    alignments = stored["alignments"] or [1] * len(parameters)
    signature = replace(
        signature,
        parameters=tuple(
            replace(x, alignment=n) for x, n in zip(signature.parameters, alignments, strict=True)
        ),
        workspace=program.signature.workspace,
    )
    code = Code(
        signature.name,
        str(reader.part(stored["source"]), "utf-8"),
        tuple(translator.functions),
        target := Target(reader.metadata["target"]),
        target.emulation,
        least_arch=stored["least_arch"],
        step_ends=tuple(counts[end] for end in stored.get("ends", ())),
    )
    return Program(signature, program.host, reader.constants(), code)


class _Translator:
    def __init__(self, reader: Reader, signature: abi.Signature, stored: dict[str, Any]) -> None:
        self._read, self._failures = reader.expression, signature.failures
        self._listed = {each["symbol"]: each for each in stored["functions"]}
        self.functions: list[Function] = []
        self.parameters = [_parameter(*pair) for pair in enumerate(signature.parameters)]
        self._temporaries = [
            ir.Buffer(x["name"], x["dtype"], (self._read(x["size"]),))
            for x in stored["temporaries"]
        ]
        self.allocations = {
            buffer: ir.Allocate(buffer, None if x.get("offset") is None else const(x["offset"]))
            for buffer, x in zip(self._temporaries, stored["temporaries"], strict=True)
        }

    def statement(self, words: Sequence[Any]) -> ir.Stmt:
        read = self._read
        match words:
            case ["launch", symbol, grid, block, shared, *own]:
                stored = own[0] if own else self._listed[symbol]
                return self._launch(stored, tuple(map(read, grid + block)), read(shared))
            case ["refuse", failure, values]:
                return ir.Abort(self._failures[failure], tuple(map(read, values)))
            case ["repeat", counter, begin, end, inner]:
                var, body = abi.scalar(counter, "int64"), tuple(map(self.statement, inner))
                return ir.For(var, read(begin), read(end), ir.LoopKind.SERIAL, body)
            case ["when", condition, inner]:
                return ir.If(read(condition, "bool"), tuple(map(self.statement, inner)))
        raise ValueError(f"unknown step {words!r}")

    def _launch(self, stored: Any, extents: tuple[Expr, ...], shared_bytes: Expr) -> ir.Launch:
        arguments, shared = stored["arguments"], stored["shared"]
        function = Function(
            stored["symbol"],
            stored["stage"],
            tuple(
                Argument(x["name"], _KINDS.get(x["kind"], "value"), x["dtype"], x["written"])
                for x in arguments
            ),
            tuple(
                SharedBuffer(
                    x["name"], x["symbol"], x["dtype"], x["bytes"] if x["offset"] is None else None
                )
                for x in shared
            ),
            dynamic_shared_bytes=integer(shared_bytes) or 0,
            first_failure=next((x["source"] for x in arguments if x["kind"] == "status"), 0),
        )
        self.functions.append(function)
        values = (self._value(x["kind"], x["source"]) for x in arguments if x["kind"] != "status")
        parts = (x[key] for x in shared if x["offset"] is not None for key in ("offset", "bytes"))
        number = len(self.functions) - 1
        return ir.Launch(
            function.symbol, number, extents, shared_bytes, (*values,), (*map(self._read, parts),)
        )

    def _value(self, kind: str, source: Any) -> Expr:
        if kind == "size":
            return self._read(source)
        thing = self._temporaries[source] if kind == "temporary" else self.parameters[source].target
        return thing if isinstance(thing, Var) else address(thing, [ZERO])


def _parameter(position: int, described: abi.Parameter) -> ir.Parameter:
    name, dtype = described.name, described.dtype
    if described.role == "scalar":
        return ir.Parameter(name, "scalar", Var(name, dtypes.normalize(dtype)))
    extents = tuple(abi.dimension(position, axis) for axis in range(len(described.shape)))
    return ir.Parameter(name, described.role, ir.Buffer(name, dtype, described.shape), extents)
