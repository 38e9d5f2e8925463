"""Finds the small operation of an instruction in a stage's formula, in any order of axes.

Users' intrinsics, tensor cores and dot-product instructions are all found this way. First the
operands are bound. Then each of the pattern's axes is known by the operands that it moves:

    c[i, j] = sum(a[i, k] * b[k, j])    in    Y[n, x, o] = sum(X[n, x + r, c] * W[r, c, o])
        i: n or x    j: o    k: r or c
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from te import declare, reduction
from te.ir import walk
from te.ir.expr import Expr, IterVar, Read
from te.schedule.lowering.tensorize import COMMUTATIVE
from te.tensor import ComputeOp

Operands: TypeAlias = dict[Read, Expr]  # by the pattern's reads


def term_of(op: ComputeOp) -> Expr:
    return (op.formula.reduction.sources if op.formula.reduction else op.formula.values)[0]


def reads_of(op: ComputeOp) -> list[Read]:
    reads = (x for x in walk.memory_nodes([term_of(op)]) if isinstance(x, Read))
    return sorted(reads, key=lambda x: x.serial)


def bind_operands(
    pattern: Expr, expr: Expr, operand: Callable[[Read, Expr], Expr | None]
) -> Iterator[Operands]:
    """Each way in which `expr` is `pattern`. `operand` tells what a read may stand for."""
    if isinstance(pattern, Read):
        if (found := operand(pattern, expr)) is not None:
            yield {pattern: found}
    elif not pattern.reads_memory:
        yield from [{}] * (pattern is expr)
    elif (pattern.op, pattern.payload, len(pattern.args)) == (
        expr.op,
        expr.payload,
        len(expr.args),
    ):
        if pattern.op == "cast" and pattern.type != expr.type:
            return
        for args in (expr.args, expr.args[::-1])[: 1 + (expr.op in COMMUTATIVE)]:
            parts = [list(bind_operands(*x, operand)) for x in zip(pattern.args, args, strict=True)]
            for each in itertools.product(*parts):
                merged = {read: value for part in each for read, value in part.items()}
                if all(merged[read] is value for part in each for read, value in part.items()):
                    yield merged


def axes_for(
    pattern: ComputeOp,
    operands: Mapping[Read, Expr],
    axes: Sequence[IterVar],
    moves: Callable[[Expr, IterVar], bool] = lambda expr, axis: axis in expr.variables,
) -> dict[IterVar, list[IterVar]]:
    """For each axis of the pattern, those among `axes` that could take its part."""
    return {
        own: [
            axis
            for axis in axes
            if axis.reduces == own.reduces
            and all((own in read.variables) == moves(x, axis) for read, x in operands.items())
        ]
        for own in (*pattern.axis, *pattern.reduce_axis)
    }


def _product(rows: bool) -> ComputeOp:
    a, b = (declare.placeholder((1, 1), name=name) for name in "ab")
    k = reduction.reduce_axis((0, 1), "k")
    op = declare.compute((1, 1), lambda i, j: reduction.sum(a[i * rows, k] * b[k, j * rows], k)).op
    assert isinstance(op, ComputeOp)
    return op


# The patterns of our own instructions, which take many dtypes and sizes.
MATRIX_PRODUCT, DOT_PRODUCT = _product(rows=True), _product(rows=False)
