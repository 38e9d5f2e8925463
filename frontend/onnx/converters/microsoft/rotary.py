"""Rotary position embedding."""

from te.frontend.onnx.converters.microsoft.operands import join_heads, require_shape, split_heads
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value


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
