"""What te's classes and topi's modules gain while the layer is installed.

Scripts get these objects from te and topi directly, so a subclass would not reach them all.
"""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import te
import topi
from te import dtypes, operators
from te.frontend.classic import schedules
from te.frontend.classic.tir import intrinsics, statements, vectors
from te.ir import dialect
from te.ir.expr import Expr, Read
from te.ir.operand import Operand
from te.runtime.nd import NDArray
from te.targets import gpus
from te.tensor import tensor_operator
from te.tir import Buffer
from te.tir.ir_builder import IRBuilder

_for_range = IRBuilder.for_range
_replaced: list[tuple[ModuleType, str, Any]] = []


def _for_range_of_type(*positional: Any, for_type: str | None = None, **named: Any) -> Any:
    if for_type is not None:  # the keyword before 0.8
        named["kind"] = for_type
    return _for_range(*positional, **named)


def _operand(position: int) -> property:
    def get(expr: Expr) -> Expr:
        if len(expr.args) != 2 or isinstance(expr, Read):
            raise AttributeError(f"{expr} is not a binary operator.")
        return expr.args[position]

    return property(get)


def _divide(a: Any, b: Any) -> Any:
    """Classic `/` truncates integers, unless both are signed."""
    if not (operators.is_scalar(a) and operators.is_scalar(b)):
        return NotImplemented
    are_signed = all(dtypes.is_signed(operators.as_expr(x).type) for x in (a, b))
    return operators.apply("true_divide" if are_signed else "div", a, b)


def _thread_dimensions(device: te.runtime.Device) -> list[int] | None:
    return [gpus.LARGEST_EXTENTS[tag] for tag in gpus.BLOCK_TAGS] if device.warp_size else None


def _classic_names(module: ModuleType) -> Callable[[str], Any]:
    """Before 0.7, scripts imported `topi` itself, and found there all that `tvm.topi` has."""

    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"tvm.{module.__name__}"), name)

    return find


def _topi_names() -> list[tuple[ModuleType, str, Any]]:
    classic = importlib.import_module("tvm.topi")
    parts = topi.nn, topi.generic, topi.x86, topi.cuda, topi.testing, topi.image, topi.vision
    return [
        *((topi, name, getattr(classic, name)) for name in ("util", "divide", "clip")),
        (topi.nn, "util", importlib.import_module("tvm.topi.nn.util")),
        *((module, "__getattr__", _classic_names(module)) for module in parts),
    ]


_MEMBERS: dict[tuple[type, str], Any] = {
    (NDArray, "ctx"): property(lambda array: array.device),
    (NDArray, "context"): property(lambda array: array.device),
    (NDArray, "same_as"): lambda array, other: array is other,
    (NDArray, "to_dlpack"): lambda array: array.__dlpack__(),
    (te.runtime.Device, "max_thread_dimensions"): property(_thread_dimensions),
    (te.Tensor, "axis"): property(lambda tensor: tensor.op.axis),
    (te.Schedule, "normalize"): lambda schedule: schedule,  # lowering needs no such step
    (te.Schedule, "create_group"): lambda *given, **named: schedules.Group(*given, **named),
    (te.Stage, "same_as"): lambda stage, other: stage is other,
    (Operand, "__truediv__"): _divide,
    (Operand, "__rtruediv__"): lambda b, a: _divide(a, b),
    (te.Tensor, "__truediv__"): tensor_operator("div"),
    (te.Tensor, "__rtruediv__"): tensor_operator("div", reflected=True),
    (Expr, "a"): _operand(0),
    (Expr, "b"): _operand(1),
    (Expr, "classic_op"): property(intrinsics.named_op),
    (Read, "producer"): property(lambda read: read.tensor),
    (Read, "indices"): property(lambda read: list(read.args)),
    (Buffer, "vload"): vectors.vload,
    (Buffer, "vstore"): vectors.vstore,
    (IRBuilder, "for_range"): _for_range_of_type,
    **statements.MEMBERS,
}


def add() -> None:
    dialect.members.update(_MEMBERS)
    for module, name, value in _topi_names():
        _replaced.append((module, name, vars(module).get(name)))
        setattr(module, name, value)


def remove() -> None:
    dialect.members.clear()
    while _replaced:
        module, name, value = _replaced.pop()
        if value is None:
            delattr(module, name)
        else:
            setattr(module, name, value)
