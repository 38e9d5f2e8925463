"""The shapes that the operands of a transformer's operators have."""

import math

from te.frontend.onnx.operation import Operation
from te.graph.ir import Value


def split_heads(op: Operation, x: Value, heads: int) -> Value:
    """From (batch, token, head * depth) to (batch, head, token, depth)."""
    op.require(x.ndim == 3, f"{x.type} is not a batch of sequences of vectors")
    batch, tokens, width = x.shape
    op.require(heads > 0 and width % heads == 0, f"{x.type} does not have {heads} heads")
    return op.transpose(op.reshape(x, (batch, tokens, heads, width // heads)), (0, 2, 1, 3))


def join_heads(op: Operation, x: Value) -> Value:
    """The heads may be several axes."""
    batch, *heads, tokens, depth = x.shape
    moved = op.transpose(x, (0, x.ndim - 2, *range(1, x.ndim - 2), x.ndim - 1))
    return op.reshape(moved, (batch, tokens, math.prod(heads) * depth))


def require_shape(
    op: Operation, x: Value, shape: tuple[int, ...], broadcasts: bool = False
) -> None:
    problem = f"{x.type} does not fit the shape [{', '.join(map(str, shape))}]"
    if broadcasts and x.ndim == len(shape):
        shape = tuple(1 if n == 1 else wanted for n, wanted in zip(x.shape, shape, strict=True))
    op.require_same(x.shape, shape, problem)
