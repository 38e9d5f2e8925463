"""A kernel's signature and constants as JSON and payload, and back.

Each key is spelled out, so that renaming a field of ours cannot change the format.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from te import dtypes
from te.declare import placeholder
from te.dtypes import INDEX
from te.errors import Error
from te.functions import var
from te.ir import make, walk
from te.ir.expr import Const, Expr, Failure, const, integer
from te.runtime import signature as abi
from te.runtime.arrays import memory
from te.runtime.arrays.memory import Array
from te.runtime.export import records
from te.runtime.export.elf import Unreadable


class Writer:
    """Expressions share terms and can be very deep, so they go into one flat table."""

    def __init__(self) -> None:
        self.payload = records.Payload()
        self._terms: list[list[Any]] = []
        self._stored: dict[int, Any] = {}

    def expression(self, root: Expr) -> Any:
        """An integer as it is, and a term as [its number in the table]."""
        stored = self._stored
        for expr in walk.postorder([root], lambda x: () if x.serial in stored else x.args):
            if expr.serial in stored:
                continue
            if isinstance(expr, Const) and not dtypes.is_float(expr.type):
                stored[expr.serial] = int(expr.value)
                continue
            if isinstance(expr, Const):
                term: list[Any] = [f"{expr.value.hex()}:"]
            elif isinstance(expr, abi.Size):
                is_scalar = expr.axis is None
                term = ["scalar", expr.position] if is_scalar else ["dim", expr.position, expr.axis]
            else:
                term = [f"{expr.op}:{expr.type}", *(stored[arg.serial] for arg in expr.args)]
            stored[expr.serial] = [len(self._terms)]
            self._terms.append(term)
        return stored[root.serial]

    def expressions(self, several: Sequence[Expr]) -> list[Any]:
        return list(map(self.expression, several))

    def kernel(self, signature: abi.Signature, constants: Sequence[Array]) -> dict[str, Any]:
        return {
            "name": signature.name,
            "parameters": [
                {
                    "name": each.name,
                    "role": each.role,
                    "dtype": each.dtype,
                    "shape": self.expressions(each.shape),
                    "shape_text": each.shape_text,
                    "alignment": each.alignment,
                }
                for each in signature.parameters
            ],
            "failures": [
                {"kind": x.kind, "message": x.message, "step": x.step} for x in signature.failures
            ],
            "callbacks": [{"name": x.name, "arguments": x.arguments} for x in signature.callbacks],
            "flops": self.expression(signature.flops),
            "parallel": signature.parallel,
            "workspace": self.expressions(signature.workspace),
            "steps": [
                {"flops": self.expression(x.flops), "bytes": self.expression(x.bytes)}
                for x in signature.steps
            ],
            "arena_bytes": self.expression(signature.arena_bytes),
            "clock": signature.clock,
            "constants": [
                {"shape": each.shape, "data": self.payload.add(each.tobytes())}
                for each in constants
            ],
            "terms": self._terms,
        }


class Reader:
    def __init__(self, metadata: dict[str, Any], payload: memoryview) -> None:
        self.metadata = metadata
        self._payload = payload
        self._terms: list[Expr] = []
        for name, *operands in metadata["terms"]:
            self._terms.append(self._term(name, operands))

    @staticmethod
    def of_pickle(record: bytes) -> Reader:
        try:
            found = records.unpack(record)
        except Unreadable as complaint:
            raise Error(f"A pickled kernel {complaint}.") from None
        return Reader(found.metadata, found.payload)

    def expression(self, stored: Any, type_: str = INDEX) -> Expr:
        if isinstance(stored, int):
            return const(stored, type_)
        return make.cast(self._terms[int(stored[0])], type_)

    def expressions(self, stored: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(self.expression, stored))

    def _term(self, name: str, operands: Sequence[Any]) -> Expr:
        """Constants have the type of where they stand, and an operator with none is on indices."""
        if name == "dim":
            return abi.dimension(*operands)
        if name == "scalar":  # or else the counter of a loop, in version 1
            (position,), parameters = operands, self.metadata["parameters"]
            is_parameter = position < len(parameters)
            return abi.scalar(position, parameters[position]["dtype"] if is_parameter else INDEX)
        if name == "isqrt":
            real = make.cast(make.maximum(self.expression(operands[0]), 0), "float64")
            return make.cast(make.apply("sqrt", real), INDEX)
        op, _, type_ = name.partition(":")
        if not operands:
            return const(float.fromhex(op), "float64")
        terms = [self._terms[int(x[0])] for x in operands if not isinstance(x, int)]
        if op == "cast":
            return self.expression(operands[0], type_)
        if op in make.COMPARISONS:
            types = {term.type for term in terms if not isinstance(term, Const)}
            type_ = types.pop() if len(types) == 1 else INDEX
        wanted = ["bool" if op in ("and", "or", "not") else type_ or INDEX] * len(operands)
        wanted[0] = "bool" if op == "select" else wanted[0]
        return make.apply(op, *map(self.expression, operands, wanted))

    def part(self, place: Sequence[int]) -> memoryview:
        offset, size = place
        return self._payload[offset : offset + size]

    def signature(self) -> abi.Signature:
        stored = self.metadata
        parameters = tuple(
            abi.Parameter(
                x["name"],
                x["role"],
                x["dtype"],
                self.expressions(x["shape"]),
                tuple(x["shape_text"]),
                x.get("alignment", 1),
            )
            for x in stored["parameters"]
        )
        steps = stored.get("steps", ())
        # In version 1, the clock is the second constant of a composition for the CPU.
        clock = len(parameters) - len(stored["constants"]) + 1
        return abi.Signature(
            stored["name"],
            parameters,
            tuple(Failure(x["kind"], x["message"], x.get("step")) for x in stored["failures"]),
            tuple(
                abi.Callback(x["name"], tuple(map(tuple, x["arguments"])))
                for x in stored["callbacks"]
            ),
            flops=self.expression(stored["flops"]),
            parallel=stored["parallel"],
            workspace=self.expressions(stored.get("workspace", (0, 0))),
            steps=tuple(abi.Cost(*self.expressions([x["flops"], x["bytes"]])) for x in steps),
            arena_bytes=self.expression(stored.get("arena_bytes", 0)),
            clock=stored.get("clock", clock if steps and stored.get("kind") == "cpu" else None),
        )

    def constants(self, copy: bool = True) -> list[Array]:
        """Copies that start on a cache line, or else views of the payload."""
        kinds = [x["dtype"] for x in self.metadata["parameters"] if x["role"] == "constant"]
        arrays = []
        for dtype, stored in zip(kinds, self.metadata["constants"], strict=True):
            flat = np.frombuffer(self.part(stored["data"]), dtypes.storage_dtype(dtype))
            array = view = flat.reshape(stored["shape"])
            if copy:
                array = memory.aligned_empty(view.shape, view.dtype)
                array[...] = view
            arrays.append(array)
        return arrays


def stand_ins(signature: abi.Signature) -> list[object]:
    """Placeholders and variables for `Kernel.args`, since the definitions are not stored."""
    variables: dict[str, Any] = {}

    def size(expr: Expr, text: str) -> Any:
        return variables.setdefault(text, var(text)) if integer(expr) is None else int(expr)

    def stand_in(each: abi.Parameter) -> object:
        if each.role == "scalar":
            return var(each.name, each.dtype)
        texts = each.shape_text or [f"{each.name}.shape[{i}]" for i in range(len(each.shape))]
        shape = tuple(map(size, each.shape, texts))
        return placeholder(shape, dtype=each.dtype, name=each.name)

    return [stand_in(each) for each in signature.parameters if each.role != "constant"]
