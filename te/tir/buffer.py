"""Buffers as extern stages and tensor intrinsics see them."""

from collections.abc import Sequence
from typing import Any

from te import dtypes, operators
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.declare import as_shape
from te.errors import DefinitionError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.dialect import overridable
from te.ir.expr import ZERO, Expr, Load, Var, address, load
from te.tensor import Shape
from te.tir.statement import Stmt


class Buffer:
    """A strided view of memory. Index it with one index a dimension, or with one flat index."""

    def __init__(
        self, name: str, dtype: str, shape: Shape, strides: Shape, elem_offset: Expr, scope: str
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.strides = strides  # empty for a dense buffer
        self.elem_offset = elem_offset
        self.storage = ir.Buffer(
            name, dtype, shape, scope if scope not in ("", ir.REGISTER) else "global"
        )

    def __repr__(self) -> str:
        return f"Buffer({self.name}, shape={self.shape}, dtype={self.dtype})"

    @property
    def data(self) -> Expr:
        """The address that `elem_offset` counts from."""
        return address(self.storage, [ZERO])

    def scope(self) -> str:
        return self.storage.scope

    def match(
        self, shape: Sequence[Expr], strides: Sequence[Expr | None], values: dict[Var, Expr]
    ) -> list[tuple[str, Expr, Expr]]:
        """Binds this buffer's variables in `values` to an operand's sizes and strides.

        Returns what must be equal besides: its name, the declared value and the actual one.
        A stride of None is that of a dimension along which the operand does not move.
        """
        pairs = [("size", a, b) for a, b in zip(self.shape, shape, strict=True)]
        for declared, actual in zip(self.strides or self.storage.strides, strides, strict=True):
            if actual is not None or (self.strides and isinstance(declared, Var)):
                pairs.append(("stride", declared, ZERO if actual is None else actual))
        pairs.append(("offset", self.elem_offset, ZERO))
        remaining = []
        for what, declared, actual in pairs:
            if isinstance(declared, Var) and declared not in values:
                values[declared] = actual
            else:
                expected = simplify(walk.substitute(declared, values), Facts())
                remaining.append((what, expected, simplify(actual, Facts())))
        return remaining

    def element(self, indices: Any) -> Load:
        given = indices if isinstance(indices, tuple | list) else [indices]
        exprs = [operators.as_index(index, f"An index of {self.name}") for index in given]
        if len(exprs) == len(self.shape):
            exprs = list(map(make.mul, exprs, self.strides or self.storage.strides))
        elif len(exprs) != 1:
            raise DefinitionError(
                f"{self.name} has {len(self.shape)} dimensions, but got {len(exprs)} indices."
            )
        return load(self.storage, [make.total([self.elem_offset, *exprs])])

    def __getitem__(self, indices: Any) -> Expr:
        return self.element(indices)

    def __setitem__(self, indices: Any, value: Any) -> None:
        raise DefinitionError(
            f"{self.name} cannot be assigned to directly. Use builder.buffer_ptr, or vstore."
        )

    @overridable
    def vload(self, begin: Any, dtype: str | None = None) -> Expr:
        """The element at `begin`."""
        if dtype not in (None, self.dtype):
            raise DefinitionError(
                f"{self.name} holds {self.dtype} and cannot be loaded as {dtype}. "
                'For vector code, use for_range(..., kind="vectorize").'
            )
        return self.element(begin)

    @overridable
    def vstore(self, begin: Any, value: Any) -> Stmt:
        """The statement that stores `value` at `begin`."""
        return Stmt((ir.Store(self.element(begin), operators.cast(value, self.dtype)),))

    def access_ptr(
        self,
        access_mask: Any,
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Any = 0,
        extent: Any = None,
    ) -> Expr:
        """The address of the element `offset` places after the first, for an external call."""
        position = operators.as_index(offset, f"The offset into {self.name}")
        return address(self.storage, [make.add(self.elem_offset, position)])


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: None = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
) -> Buffer:
    """Describes the memory of an operand.

    Without `strides` it must be dense. A size, a stride or an `elem_offset` that is a variable
    takes the value that the operand has.
    """
    if data is not None or buffer_type:
        raise DefinitionError(f"decl_buffer {name}: data= and buffer_type= are not supported.")
    extents = as_shape(shape, name)
    steps = tuple(operators.as_index(x, f"A stride of {name}") for x in strides or ())
    if steps and len(steps) != len(extents):
        raise DefinitionError(f"{name} has {len(extents)} dimensions but {len(steps)} strides.")
    if elem_offset is None:
        elem_offset = Var(f"{name}_elem_offset") if offset_factor else 0
    offset = operators.as_index(elem_offset, f"The elem_offset of {name}")
    dtype = dtypes.normalize("float32" if dtype is None else dtype)
    return Buffer(str(name), dtype, extents, steps, offset, scope)
