"""Runs hand-written CUDA in the emulator, with the `Function` read off the source."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from te.codegen.cuda.support import preamble
from te.runtime.emulator.module import Module, Pointer
from te.runtime.gpu import functions as program

FOLDER = Path(__file__).parent / "kernels"
DTYPES = {
    "bool": "bool",
    "signed char": "int8",
    "short": "int16",
    "int": "int32",
    "long long": "int64",
    "unsigned char": "uint8",
    "unsigned short": "uint16",
    "unsigned": "uint32",
    "unsigned long long": "uint64",
    "half": "float16",
    "__nv_bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}
KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\(\d+\)\s+)?(\w+)\(([^)]*)\)")


class SharedBuffer(NamedTuple):
    name: str
    symbol: str
    dtype: str
    bytes: int
    offset: int | None = None  # in dynamic shared memory


def parse_argument(text):
    parts = re.fullmatch(r"(const )?([\w ]+?)(\*)? (?:__restrict__ )?(\w+)", text.strip())
    const, element, star, name = parts.groups()
    kind = "value" if not star else "status" if name == "status" else "pointer"
    return program.Argument(name, kind, DTYPES[element], written=kind == "pointer" and not const)


def parse_functions(source):
    functions = {}
    for symbol, parameters in KERNEL.findall(source):
        arguments = tuple(parse_argument(text) for text in parameters.split(",") if text)
        functions[symbol] = program.Function(symbol, f"stage_{symbol}", arguments)
    return functions


def triple(extents):
    return (*np.atleast_1d(extents).tolist(), 1, 1)[:3]


def aligned(values, offset=0):
    """A copy whose address is `offset` bytes past a multiple of 256."""
    values = np.asarray(values)
    space = np.empty(values.nbytes + 256 + offset, np.uint8)
    start = -space.ctypes.data % 256 + offset
    copy = space[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def zeros(shape, dtype="float32"):
    return aligned(np.zeros(shape, dtype))


class Kernels:
    """`kernels.name(grid, block, *arguments)` launches a kernel of the source."""

    def __init__(self, source, checked=True):
        self.functions = parse_functions(source)
        self.module = Module(source, list(self.functions.values()), checked)

    def __getattr__(self, symbol):
        function = self.functions[symbol]

        def launch(grid, block, *values, dynamic=0, shared=()):
            arguments = [
                Pointer(value.ctypes.data, value.nbytes) if isinstance(value, np.ndarray) else value
                for value in values
            ]
            listed = program.Function(symbol, function.stage, function.arguments, tuple(shared))
            places = [(buffer.offset, buffer.bytes) for buffer in shared]
            self.module.launch(listed, triple(grid), triple(block), dynamic, arguments, places)

        return launch


def source_of(name):
    """A file's source, after the functions of generated code if it calls any."""
    code = (FOLDER / f"{name}.cu").read_text()
    return preamble(code) + code if re.search(r"\bte_\w+[(<]", code) else code


@functools.cache
def compiled(name, checked=True):
    """The kernels of one file. They are shared, so each test also shows that they last."""
    return Kernels(source_of(name), checked)


def raises(error, text):
    return pytest.raises(error, match=re.escape(text))
