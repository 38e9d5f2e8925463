"""Rotary position embedding, and the split of a token's vector into heads."""

from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value


def split_heads(op: Operation, x: Value, heads: int) -> Value:
    """From (batch, token, head * depth) to (batch, head, token, depth)."""
    op.require(x.ndim == 3, f"{x.type} is not a batch of sequences of vectors")
    batch, tokens, width = x.shape
    op.require(heads > 0 and width % heads == 0, f"{x.type} does not have {heads} heads")
    return op.transpose(op.reshape(x, (batch, tokens, heads, width // heads)), (0, 2, 1, 3))


def join_heads(op: Operation, x: Value) -> Value:
    batch, heads, tokens, depth = x.shape
    return op.reshape(op.transpose(x, (0, 2, 1, 3)), (batch, tokens, heads * depth))


def require_shape(
    op: Operation, x: Value, shape: tuple[int, ...], broadcasts: bool = False
) -> None:
    problem = f"{x.type} does not fit the shape [{', '.join(map(str, shape))}]"
    op.require(x.ndim == len(shape), problem)
    for size, wanted in zip(x.shape, shape, strict=True):
        if not (broadcasts and size == 1):
            op.require(size == wanted, problem)


def rotate(
    op: Operation, x: Value, cos: Value, sin: Value, positions: Value, is_interleaved: bool
) -> Value:
    op.require(cos.ndim == 2 and 0 < 2 * cos.shape[1] <= x.shape[3], f"{cos.type} does not fit")
    require_shape(op, sin, cos.shape)
    operands = op.widen(x), cos, sin, positions
    return op.cast(op.call(ops.rotate_pairs, *operands, is_interleaved=is_interleaved), x.dtype)


@converter("com.microsoft.RotaryEmbedding", is_packed_batching=(0,), scale=(1.0,))
def _rotary_embedding(op: Operation) -> Value:
    x, positions, cos, sin = op.inputs()
    op.has_no_effect("is_packed_batching", "scale")
    op.require(x.ndim in (3, 4) and cos.ndim == 2, "it takes 3 or 4 axes, and tables of 2")
    count, rotated = op["num_heads"], op["rotary_embedding_dim"]
    op.require(count or x.ndim == 4 or not rotated, "rotary_embedding_dim needs num_heads")
    heads = x if x.ndim == 4 else split_heads(op, x, count or x.shape[2] // (2 * cos.shape[1]))
    op.require(count in (0, heads.shape[1]), f"{x.type} does not have {count} heads")
    rotated = rotated or heads.shape[3]
    op.require(2 * cos.shape[1] == rotated, f"{cos.type} does not rotate {rotated} elements")
    if positions.ndim < 2:
        op.require(positions.size == 1, "position_ids is neither one offset nor a matrix")
        positions = broadcast(op, op.reshape(positions, (1,)), heads.shape[:1])
    else:
        require_shape(op, positions, (heads.shape[0], heads.shape[2]), broadcasts=True)
        positions = broadcast(op, positions, (heads.shape[0], heads.shape[2]))
    found = rotate(op, heads, cos, sin, positions, bool(op["interleaved"]))
    return found if x.ndim == 4 else join_heads(op, found)
