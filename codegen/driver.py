"""Builds a kernel: lowers the schedule, computes what is constant, and calls a back end."""

import contextlib
import gc
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from te import dtypes
from te.codegen import backend
from te.codegen.constants import shared
from te.codegen.passes.place_in_memories import place_in_memories
from te.errors import ArgumentError
from te.ir import stmt as ir
from te.runtime.kernel import Kernel
from te.schedule import Schedule
from te.schedule.lowering import lower_for_build
from te.schedule.lowering.user_passes import Pass, run_user_passes
from te.targets.target import Target
from te.tensor import Tensor


def build(
    inputs: Schedule | ir.Function,
    args: Sequence[Any] | str | Target | None = None,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    *,
    name: str = "default_function",
    binds: Mapping[Tensor, Any] | None = None,
    passes: Iterable[Pass] = (),
) -> Kernel:
    """Compiles a schedule, or the result of `te.lower`, to a kernel.

    `args` lists tensors and scalar variables in the order of a call. Left out, it is the
    placeholders as created, the scalars that no shape determines, and the outputs. `target`
    defaults to that of the enclosing `with te.Target(...)`, or else to the host CPU.
    `target_host` is accepted for the classic API; the host is the CPU that runs Python.
    `passes` rewrite the lowered function, in order, before the back end's own.
    """
    if isinstance(args, str | Target) and target is None:
        args, target = None, args
    chosen = Target((Target.current() or "llvm") if target is None else target)
    if isinstance(inputs, ir.Function) and args is not None:
        raise ArgumentError("A lowered function has its arguments already. Give args to te.lower.")
    with collector_paused():
        if not isinstance(inputs, ir.Function):
            inputs = lower_for_build(inputs, args, str(name), binds)  # type: ignore[arg-type]
        return _build(run_user_passes(inputs, passes), chosen)


_pausing: set[int] = set()  # the threads that owe the collector its restart


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A build makes many objects and few cycles, and each full collection walks the process."""
    if not gc.isenabled():
        yield
        return
    try:
        _pausing.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.discard(threading.get_ident())


def _resume_collector() -> None:
    """A thread that paused it is not there in the child of a fork."""
    if _pausing:
        _pausing.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_collector)


def _build(function: ir.Function, target: Target) -> Kernel:
    chosen, function = backend.named(target.backend.name), place_in_memories(function)
    return chosen.build(function, constants_of(function, chosen.constant_folder), target)


def constants_of(function: ir.Function, target: Target) -> list[Any]:
    """The arrays of its constant parameters. A kernel for `target` computes the prelude's."""
    values = dict(function.constants)
    if function.prelude is not None:
        results = [p.target for p in function.prelude.parameters if p.role == "output"]
        for buffer in results:
            assert isinstance(buffer, ir.Buffer)
            values[buffer] = aligned_zeros(stored_shape(buffer), buffer.dtype)
        _build(_in_turn(function.prelude), target)(*(values[buffer] for buffer in results))  # type: ignore[index]
    return [shared(values[p.target]) for p in function.parameters if p.role == "constant"]  # type: ignore[index]


def _in_turn(function: ir.Function) -> ir.Function:
    """What is computed at build runs on the CPU, so its threads run one after another."""

    def change(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.For) and stmt.kind in {*ir.BOUND, ir.LoopKind.SPREAD}:
            return (replace(stmt, kind=ir.LoopKind.SERIAL),)
        return () if isinstance(stmt, ir.AllReduce) else (stmt,)

    return replace(function, body=ir.transform(function.body, change))


def stored_shape(buffer: ir.Buffer) -> list[int]:
    """That of a stage which is computed at build. With padding, it is flat."""
    return [int(buffer.size)] if buffer.alignments else [int(extent) for extent in buffer.shape]


def aligned_zeros(shape: Sequence[int], dtype: str) -> Any:
    """Packed weights are read as whole vectors."""
    size = math.prod(shape) * dtypes.itemsize(dtype)
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtypes.to_numpy(dtype)).reshape(shape)
