"""CUDA source, compiled for the host's CPU."""

import ctypes
import math
import struct
import sys
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from te import dtypes
from te.errors import DeviceError
from te.runtime.emulator import compiler, faults, library, wrapper
from te.runtime.gpu import functions as program
from te.targets import gpus

# How many shared arrays a kernel may declare beyond those that its `Function` lists.
_UNLISTED_DECLARATIONS = 32


class Pointer(NamedTuple):
    """Host memory, and how much of it the kernel may touch."""

    address: int
    bytes: int


Value = Pointer | int | float | bytes  # the last as it is in memory


class Module:
    """The kernels of one source. With `checked`, a launch raises at their first mistake."""

    def __init__(self, source: str, functions: Sequence[program.Function], checked: bool) -> None:
        host = compiler.find()
        self._source = source
        self._checked = checked
        self._declarations = wrapper.declarations(source)
        self._launch_bounds = wrapper.launch_bounds(source)
        self._library = library.get(host)
        files: dict[str, str | bytes] = {
            "main.cpp": wrapper.wrap(self._declarations, functions),
            wrapper.SOURCE_NAME: source,
            self._library.name: self._library.content,
        }
        flags = compiler.kernel_flags(host, checked)
        arguments = [*flags, "main.cpp", self._library.name, "-lm", "-lgcc"]
        binary = compiler.build(host, arguments, files, "the CUDA source for the emulator")
        self._frame_bytes = binary.frame_bytes
        native = library.load(binary.content)
        # At exit, another thread may still be running it.
        weakref.finalize(self, library.unload, native._handle).atexit = False
        self._image = (ctypes.c_void_p * 2).in_dll(native, "te_emulator_image")
        self._entries = {
            function.symbol: ctypes.cast(native[wrapper.entry_name(i)], ctypes.c_void_p).value
            for i, function in enumerate(functions)
        }

    def launch(
        self,
        function: program.Function,
        grid: tuple[int, int, int],
        block: tuple[int, int, int],
        dynamic_shared_bytes: int,
        arguments: Sequence[Value],
        shared: Sequence[tuple[int | None, int]],
    ) -> None:
        """Runs a kernel to its end. `shared` has the offset and bytes of `function.shared`."""
        if min(*grid, *block) <= 0:
            return
        gpus.check_extents(function.stage, grid, block)
        most_threads = self._launch_bounds.get(function.symbol, gpus.MOST_THREADS)
        if math.prod(block) > most_threads:
            raise DeviceError(
                f"A block of {function.stage} has {math.prod(block)} threads, but its kernel was "
                f"compiled for at most {most_threads}."
            )
        groups = _group_pointers(function, arguments)
        arrays = (library.Array * len(groups))(*map(_describe, groups))
        dynamic = [
            faults.Buffer(buffer.name, buffer.dtype, offset, size)
            for buffer, (offset, size) in zip(function.shared, shared, strict=True)
            if offset is not None
        ]
        spans = [library.Span(buffer.offset, buffer.bytes) for buffer in dynamic]
        words = ctypes.create_string_buffer(8 * len(arguments) + 8)
        launch = library.Launch(
            entry=self._entries[function.symbol],
            arguments=ctypes.addressof(words),
            arrays=arrays,
            array_count=len(arrays),
            dynamic_buffers=(library.Span * len(spans))(*spans),
            dynamic_buffer_count=len(dynamic),
            dynamic_bytes=dynamic_shared_bytes,
            dynamic_element_bytes=min((dtypes.itemsize(b.dtype) for b in dynamic), default=4),
            most_declarations=min(len(self._declarations), len(shared) + _UNLISTED_DECLARATIONS),
            frame_bytes=self._frame_bytes,
            checked=self._checked,
            image=self._image,
            grid=tuple(grid),
            block=tuple(block),
        )

        def pack() -> None:
            moves = {
                member.position: (array.address or 0) - (array.host or 0)
                for group, array in zip(groups, arrays, strict=True)
                for member in group
            }
            words.raw = b"".join(
                _encode(value, argument.dtype, moves.get(position, 0)).ljust(8, b"\0")
                for position, (argument, value) in enumerate(
                    zip(function.arguments, arguments, strict=True)
                )
            )

        fault = self._library.run(launch, pack)
        if fault.kind:
            symbols = [declaration.symbol for declaration in self._declarations]
            buffers = [_buffers(group) for group in groups]
            scene = faults.Scene(self._source, function, grid, block, buffers, dynamic, symbols)
            raise faults.explain(fault, scene)


class _Member(NamedTuple):
    position: int
    argument: program.Argument
    pointer: Pointer


def _group_pointers(function: program.Function, values: Sequence[Value]) -> list[list[_Member]]:
    """The pointer arguments by address, each alone unless a write through one can reach another."""
    members = [
        _Member(position, argument, value)
        for position, (argument, value) in enumerate(zip(function.arguments, values, strict=True))
        if isinstance(value, Pointer)
    ]
    overlapping: list[list[_Member]] = []
    end = 0
    for member in sorted(members, key=lambda member: member.pointer):
        if member.pointer.address >= end:
            overlapping.append([])
        overlapping[-1].append(member)
        end = max(end, member.pointer.address + member.pointer.bytes)
    groups = []
    for group in overlapping:
        is_written = any(member.argument.written for member in group)
        groups += [group] if is_written else [[member] for member in group]
    return groups


def _buffers(group: Sequence[_Member]) -> list[faults.Buffer]:
    start = group[0].pointer.address
    return [
        faults.Buffer(argument.name, argument.dtype, pointer.address - start, pointer.bytes)
        for _, argument, pointer in group
    ]


def _describe(group: Sequence[_Member]) -> library.Array:
    start = group[0].pointer.address
    is_status = any(member.argument.kind == "status" for member in group)
    return library.Array(
        host=start,
        bytes=max(member.pointer.address + member.pointer.bytes for member in group) - start,
        element_bytes=min(dtypes.itemsize(member.argument.dtype) for member in group),
        written=is_status or any(member.argument.written for member in group),
        exempt_from_races=is_status,
    )


def _encode(value: Value, dtype: str, move: int) -> bytes:
    """The bytes of an argument. `move` is how far a pointer's array has been moved."""
    if isinstance(value, Pointer):
        return struct.pack("P", value.address + move)
    if isinstance(value, bytes):
        return value
    if dtype == "bool":
        return struct.pack("?", bool(value))
    if not dtypes.is_float(dtype):
        size = dtypes.itemsize(dtype)
        return (int(value) % (1 << 8 * size)).to_bytes(size, sys.byteorder)
    rounded = dtypes.round_float(float(value), dtype)
    if dtype == "bfloat16":
        return struct.pack("H", int(np.float32(rounded).view(np.uint32)) >> 16)
    return np.array(rounded, dtype).tobytes()
