"""Vector values, such as `float32x4`, in extern bodies and tensor intrinsics.

A vector is a formula of its lane, and storing one is a vectorized loop over the lanes.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import te
from te import operators
from te.errors import DefinitionError
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, IterVar, const, load
from te.tir import Buffer
from te.tir.statement import Stmt

_scalar_load, _scalar_store = Buffer.vload, Buffer.vstore


def split_dtype(dtype: Any) -> tuple[Any, int]:
    """The type of an element, and the number of lanes."""
    match = re.fullmatch(r"(\w+)x(\d+)", dtype) if isinstance(dtype, str) else None
    return (match[1], int(match[2])) if match else (dtype, 1)


def _lanewise(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Vector, other: Any) -> Vector:
        other = other if isinstance(other, Vector) else Broadcast(other, self.lanes)
        if other.lanes != self.lanes:
            raise DefinitionError(f"{self.dtype} and {other.dtype} differ in their lanes.")
        a, b = (other, self) if reflected else (self, other)
        return Vector(self.lanes, lambda lane: function(a.at(lane), b.at(lane)))

    return method


class Vector:
    __array_ufunc__ = None

    def __init__(self, lanes: int, at: Callable[[Expr], Any]) -> None:
        self.lanes, self.at = int(lanes), at

    @property
    def dtype(self) -> str:
        return f"{operators.as_expr(self.at(ZERO)).dtype}x{self.lanes}"

    def astype(self, dtype: str) -> Vector:
        element, lanes = split_dtype(dtype)
        if lanes != self.lanes:
            raise DefinitionError(f"{self.dtype} cannot be converted to {dtype}.")
        return Vector(lanes, lambda lane: operators.cast(self.at(lane), element))

    def __neg__(self) -> Vector:
        return Vector(self.lanes, lambda lane: -self.at(lane))

    __add__, __radd__ = _lanewise(operator.add), _lanewise(operator.add, True)
    __sub__, __rsub__ = _lanewise(operator.sub), _lanewise(operator.sub, True)
    __mul__, __rmul__ = _lanewise(operator.mul), _lanewise(operator.mul, True)
    __truediv__, __rtruediv__ = _lanewise(operator.truediv), _lanewise(operator.truediv, True)


def Broadcast(value: Any, lanes: int) -> Vector:
    return Vector(lanes, lambda lane: value)


def constant(value: Any, dtype: Any = None, span: None = None) -> Expr | Vector:
    element, lanes = split_dtype(dtype)
    scalar = te.tir.const(value, element)
    return scalar if lanes == 1 else Broadcast(scalar, lanes)


def _following(buffer: Buffer, begin: Any, lane: Expr) -> Any:
    return load(buffer.storage, [buffer.element(begin).args[0] + lane])


def vload(buffer: Buffer, begin: Any, dtype: str | None = None) -> Expr | Vector:
    element, lanes = split_dtype(dtype)
    first = _scalar_load(buffer, begin, element)
    return first if lanes == 1 else Vector(lanes, lambda lane: _following(buffer, begin, lane))


def vstore(buffer: Buffer, begin: Any, value: Any) -> Stmt:
    if not isinstance(value, Vector):
        return _scalar_store(buffer, begin, value)
    # All lanes are read before any is written, also where the loop runs as scalar code.
    staged = te.tir.decl_buffer(value.lanes, buffer.dtype, "lanes", scope="local").storage

    def over_lanes(target: Callable[[Expr], Any], source: Callable[[Expr], Any]) -> ir.For:
        lane = IterVar("lane", None, IterVar.Opaque)
        store = ir.Store(target(lane), operators.cast(source(lane), buffer.dtype))
        return ir.For(lane, ZERO, const(value.lanes), ir.LoopKind.VECTORIZED, (store,))

    def held(lane: Expr) -> Any:
        return load(staged, [lane])

    write = over_lanes(lambda lane: _following(buffer, begin, lane), held)
    return Stmt((ir.Allocate(staged), over_lanes(held, value.at), write))
