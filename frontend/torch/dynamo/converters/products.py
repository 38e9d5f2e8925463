"""Products of matrices, and attention."""

import math
from typing import Any

import te
from te.frontend.torch.dynamo.converters.elementwise import scaled
from te.frontend.torch.dynamo.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.sizes import Shape


def declared(x: Value) -> dict[str, str]:
    """The attribute that lets a product of 16-bit floats use tensor cores."""
    return {"declared": x.dtype} if x.dtype in ("float16", "bfloat16") else {}


def _unfolded(x: Value, kept: int) -> Shape:
    """The shape from which PyTorch has folded all axes but the last `kept` into one."""
    source = view.inputs[0] if (view := x.made_by(ops.reshape)) else x
    return source.shape if source.ndim > x.ndim and source.shape[-kept:] == x.shape[1:] else x.shape


def _product(op: Operation, a: Value, b: Value) -> Value:
    """With the batch axes that the model had, so that no reshape parts it from its neighbours."""
    op.require(a.dtype == b.dtype != "bool", "mixed dtypes")
    if a.ndim == 2:
        a = op.reshape(a, _unfolded(a, 1))
    else:
        batch = max(_unfolded(a, 2), _unfolded(b, 2), key=len)[:-2]
        a, b = (op.reshape(x, batch + x.shape[1:]) for x in (a, b))
        a, b = (_unbroadcast(x) for x in (a, b))
        found = op.call(ops.matmul, a, b, **declared(a))
        return op.broadcast(found, batch + found.shape[-2:])
    return op.call(ops.matmul, a, b, **declared(a))


def _unbroadcast(x: Value) -> Value:
    source = node.inputs[0] if (node := x.made_by(ops.broadcast_to)) else x
    return source if source.shape[-2:] == x.shape[-2:] else x


converter("mm bmm")(_product)


@converter("addmm")
def _add_product(op: Operation, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    found = scaled(op, _product(op, a, b), alpha)
    if beta == 0:
        return found
    found = found if bias.ndim < 2 else op.reshape(found, op.shape)
    return op.call(ops.add, found, scaled(op, op.widen(bias), beta))


@converter("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    op: Operation,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value]:
    op.require(dropout == 0 and not op.wants(1), "dropout, or its logarithms of sums")
    operands = [op.widen(x) for x in (query, key, value)]
    if mask is not None:
        operands.append(op.widen(_unbroadcast(mask)))
    if scale is None and isinstance(depth := te.tir.simplify(query.shape[-1]), int):
        scale = 1 / math.sqrt(depth)
    return [op.call(ops.attention, *operands, is_causal=is_causal, scale=scale)]
