"""Merges the definitions of computes, for libraries that fuse operators."""

from collections.abc import Collection
from typing import Any

from te import operators
from te.errors import DefinitionError
from te.ir import walk
from te.ir.expr import ZERO, Expr, Read, Var, integer
from te.tensor import ComputeOp, Tensor


def inline(expression: Any, tensors: Collection[Tensor]) -> Any:
    """With the bodies of these computes in place of their elements, which must exist.

    Unlike `compute_inline`, it gives a new definition, so a sum can get an epilogue.
    """
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or not isinstance(tensor.op, ComputeOp):
            raise DefinitionError(f"inline takes results of te.compute, and not {tensor!r}.")
    chosen = set(tensors)

    def expand(expr: Expr) -> Expr | walk.Again:
        if not isinstance(expr, Read) or expr.tensor not in chosen:
            return expr
        op = expr.tensor.op
        assert isinstance(op, ComputeOp)
        # Reads of one element then give one expression, however they spell an index of 0.
        values: dict[Var, Expr] = {
            axis: ZERO if integer(axis.bounds.extent) == 1 else index
            for axis, index in zip(op.axis, expr.args, strict=True)
        }
        return walk.Again(walk.substitute(op.body[expr.tensor.value_index], values))

    return walk.rewrite(operators.as_expr(expression), expand)
