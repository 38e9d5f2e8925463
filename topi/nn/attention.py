"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from typing import Any

import te
from topi import _checks as checks
from topi.nn._batches import batch_index, check_matrices, common_batch
from topi.nn._fallback import differentiate_as
from topi.nn._precision import scalar_as, sum_of_products, widened

_OPERATOR = "nn.scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    mask: te.Tensor | None = None,
    is_causal: bool = False,
    scale: Any = None,
) -> te.Tensor:
    """`softmax(query @ transpose(key) * scale + mask) @ value`.

    The shapes are (..., L, E), (..., S, E) and (..., S, V), and the result is (..., L, V). The
    leading axes broadcast. `key` and `value` may have fewer heads (axis -3) than `query`, and
    then each serves a run of neighbouring query heads.

    `mask` broadcasts to (..., L, S). It is added if it is a float, and a bool lets a query see
    the keys where it is true. With `is_causal`, query `i` also sees no key after `i`. A query
    that sees no key gives zeros. `scale` defaults to `1 / sqrt(E)`.
    """
    operands = {"query": query, "key": key, "value": value}
    for name, operand in operands.items():
        check_matrices(_OPERATOR, name, operand)
        checks.floats(_OPERATOR, name, operand)
        if operand.dtype != query.dtype:
            raise checks.error(_OPERATOR, f"{name} is {operand.dtype}, but query is {query.dtype}")
    (queries, depth), keys = query.shape[-2:], key.shape[-2]
    operands["key"] = checks.shaped(_OPERATOR, "key", key, [*key.shape[:-1], depth])
    operands["value"] = checks.shaped(_OPERATOR, "value", value, [*value.shape[:-2], keys, None])
    shares = {name: _heads_served(name, operand, query) for name, operand in operands.items()}
    batch = common_batch(
        _OPERATOR,
        {
            name: (*x.shape[:-3], query.shape[-3]) if shares[name] > 1 else x.shape[:-2]
            for name, x in operands.items()
        },
    )
    if mask is not None:
        mask = _checked_mask(mask, (*batch, queries, keys))
    working = checks.accumulator(query.dtype)
    factor = _scale(scale, depth, working)

    def read(name: str, outer: Sequence[Any], row: Any, column: Any) -> Any:
        leading = batch_index(operands[name].shape[:-2], outer)
        if shares[name] > 1:
            leading[-1] = leading[-1] // shares[name]
        return operands[name](*leading, row, column)

    def stage(name: str, axes: dict[str, Any], body: Any, tag: str = "") -> te.Tensor:
        """The tensor of `body(batch_indices, *axes)`."""
        result: te.Tensor = te.compute(
            (*batch, *axes.values()),
            lambda *indices: body(indices[: len(batch)], *indices[len(batch) :]),
            name,
            tag=tag,
            varargs_names=[*(f"b{n}" for n in range(len(batch))), *axes],
        )
        return result

    def hidden_unless(visible: Any) -> Any:
        return te.if_then_else(visible, te.const(0, working), te.const(-math.inf, working))

    def score(b: Any, i: Any, j: Any) -> Any:
        d = te.reduce_axis((0, depth), "d")
        total = sum_of_products(read("query", b, i, d), read("key", b, j, d), d, working) * factor
        # Masks are added: a choice around the sum would become a condition on each of its terms.
        if mask is not None:
            entry = mask(*batch_index(mask.shape, (*b, i, j)))
            total += hidden_unless(entry) if mask.dtype == "bool" else entry.astype(working)
        return total + hidden_unless(j <= i) if is_causal else total

    # In a row that is all -inf, a finite maximum makes each exponential 0, and a positive sum
    # makes the result 0. Any other row has a sum of about 1 or more.
    def row_maximum(b: Any, i: Any) -> Any:
        j = te.reduce_axis((0, keys), "j")
        return te.max(te.max(scores(*b, i, j), axis=j), te.min_value(working))

    def attend(dtype: str) -> te.Tensor:
        """With the exponentials held in `dtype`."""

        def weight(b: Any, i: Any, j: Any) -> Any:
            return te.exp(scores(*b, i, j) - largest(*b, i)).astype(dtype)

        def row_sum(b: Any, i: Any) -> Any:
            j = te.reduce_axis((0, keys), "j")
            return te.max(te.sum(widened(exp(*b, i, j)), axis=j), te.const(0.5, working))

        def output(b: Any, i: Any, d: Any) -> Any:
            j = te.reduce_axis((0, keys), "j")
            total = sum_of_products(exp(*b, i, j), read("value", b, j, d), j, working)
            return (total / totals(*b, i)).astype(query.dtype)

        exp = stage("T_attention_exp", {"i": queries, "j": keys}, weight)
        totals = stage("T_attention_sum", {"i": queries}, row_sum)
        return stage("T_attention", {"i": queries, "d": value.shape[-1]}, output, tag="attention")

    scores = stage("T_attention_scores", {"i": queries, "j": keys}, score)
    largest = stage("T_attention_max", {"i": queries}, row_maximum)
    te.set_gradient(largest, scores, lambda _: None)  # the result is the same for any shift
    definition = attend(working)
    if working == query.dtype:
        return definition
    # Tensor cores need 16-bit exponentials for the second product. Their adjoints might overflow.
    result = attend(query.dtype)
    differentiate_as(result, definition, [scores, operands["value"]])
    return result


def _heads_served(name: str, operand: te.Tensor, query: te.Tensor) -> int:
    """How many query heads share a head of `operand`, or 1 where broadcasting decides."""
    if min(operand.ndim, query.ndim) < 3:
        return 1
    heads, query_heads = checks.fixed(operand.shape[-3]), checks.fixed(query.shape[-3])
    if not heads or not query_heads or 1 in (heads, query_heads):
        return 1
    if query_heads % heads:
        raise checks.error(
            _OPERATOR, f"the {heads} heads of {name} must divide the {query_heads} of query"
        )
    return query_heads // heads


def _checked_mask(mask: te.Tensor, shape: Sequence[Any]) -> te.Tensor:
    checks.tensor(_OPERATOR, "mask", mask)
    if mask.dtype != "bool" and not checks.is_float(mask.dtype):
        raise checks.error(_OPERATOR, f"mask must hold bools or floats, not {mask.dtype}")
    if mask.ndim > len(shape):
        problem = f"mask of shape {mask.shape} does not broadcast to {tuple(shape)}"
        raise checks.error(_OPERATOR, problem)
    pairs = zip(mask.shape, shape[len(shape) - mask.ndim :], strict=True)
    wanted = [1 if checks.fixed(own) == 1 else size for own, size in pairs]
    return checks.shaped(_OPERATOR, "mask", mask, wanted)


def _scale(scale: Any, depth: Any, dtype: str) -> Any:
    if scale is not None:
        return scalar_as(_OPERATOR, "scale", scale, dtype)
    size = checks.fixed(depth)
    if size is None:
        return te.rsqrt(te.max(depth, 1).astype(dtype))
    return te.const(1 / math.sqrt(max(size, 1)), dtype)
