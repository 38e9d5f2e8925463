"""Layer norms that are fused with the sum before them."""

from collections.abc import Callable

from te.frontend.onnx.converters.microsoft.operands import require_shape
from te.frontend.onnx.converters.normalization import normalize
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value


@converter("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_layer_norm(op: Operation) -> list[Value | None]:
    x, skip, is_centred = op.input(0), op.input(1), op.type == "SkipLayerNormalization"
    shift, bias = (op.optional(3), op.optional(4)) if is_centred else (None, op.optional(3))
    op.require(x.ndim >= max(skip.ndim, 1), "the skip has more axes than the input")
    require_shape(op, skip, x.shape[x.ndim - skip.ndim :], broadcasts=True)
    total = x if bias is None else op.call(ops.add, x, op.along(bias, x.ndim - 1, x))
    total = op.call(ops.add, total, skip)
    found = normalize(op, op.widen(total), x.ndim - 1, op.input(2), shift, is_centred, "float32")
    return [*found, total]


@converter("com.microsoft.EmbedLayerNormalization", mask_index_type=(0, 1))
def _embed_layer_norm(op: Operation) -> list[Value]:
    op.has_no_effect("mask_index_type")
    return embed_layer_norm(op, op.input, op.optional(8))


def embed_layer_norm(
    op: Operation, real: Callable[[int], Value], positions: Value | None
) -> list[Value]:
    """`real` gives one of the inputs 2 to 6 as floats."""
    ids, words, mask = op.input(0), real(2), op.optional(7)
    op.require(ids.ndim == words.ndim == 2, "the ids and the embeddings are no matrices")

    def table(position: int) -> Value:
        require_shape(op, op.input(position), (*op.input(position).shape[:1], words.shape[1]))
        return real(position)

    def plus_rows(x: Value, rows: Value, indices: Value) -> Value:
        require_shape(op, indices, ids.shape, broadcasts=True)
        return op.call(ops.add, x, op.call(ops.take, rows, indices, axis=0))

    total = op.call(ops.take, words, ids, axis=0)
    if positions is None:
        total = op.cast(op.call(ops.add_position_embedding, op.widen(total), table(3)), words.dtype)
    else:
        total = plus_rows(total, table(3), positions)
    if op.optional(1) or op.optional(4):
        total = plus_rows(total, table(4), op.input(1))
    if mask is None:
        lengths = broadcast(op, op.constant(0, "int32"), ids.shape[:1])
    else:
        require_shape(op, mask, ids.shape)
        flags = op.cast(op.call(ops.equal, mask, 1), "int32")
        lengths = op.reshape(op.call(ops.reduce_sum, flags, axes=(1,)), ids.shape[:1])
    found, *_ = normalize(op, op.widen(total), 2, real(5), real(6), True, "float32")
    assert found is not None
    return [found, lengths, total]
