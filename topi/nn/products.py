"""Matrix products: dense, matmul and batch_matmul."""

from collections.abc import Sequence
from typing import Any

import te
from topi import _checks as checks
from topi.nn._batches import batch_index, check_matrices, common_batch
from topi.nn._precision import product_dtype, sum_of_products


def dense(
    data: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None, out_dtype: Any = None
) -> te.Tensor:
    """`out[..., j] = sum(data[..., k] * weight[j, k]) + bias[j]`.

    The operands are converted to `out_dtype` before they are multiplied, so "int32" gives the
    exact result for 8-bit integers. The bias is added in a stage of its own.
    """
    check_matrices("nn.dense", "data", data)
    checks.tensor("nn.dense", "weight", weight, 2)
    operands = {"data": data, "weight": weight}
    product = _product("nn.dense", operands, False, True, out_dtype, "T_matmul", "dense")
    return _biased("nn.dense", product, bias)


def matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    bias: te.Tensor | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> te.Tensor:
    """`out[..., i, j] = sum(a[..., i, k] * b[..., k, j]) + bias[j]`.

    A transposed operand has its last two axes exchanged. The leading axes broadcast.
    """
    operands = {"tensor_a": tensor_a, "tensor_b": tensor_b}
    for name, operand in operands.items():
        check_matrices("nn.matmul", name, operand)
    tag = "dense" if transpose_b and not transpose_a else "matmul"
    product = _product("nn.matmul", operands, transpose_a, transpose_b, out_dtype, "T_matmul", tag)
    return _biased("nn.matmul", product, bias)


def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Sequence[Any] | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> te.Tensor:
    """`out[b, i, j] = sum(a[b, i, k] * b[b, j, k])`: by default `tensor_b` is transposed.

    A batch of 1 broadcasts. `oshape`, if given, must be the shape of the result.
    """
    operator = "nn.batch_matmul"
    operands = {"tensor_a": tensor_a, "tensor_b": tensor_b}
    for name, operand in operands.items():
        checks.tensor(operator, name, operand, 3)
    result = _product(
        operator, operands, transpose_a, transpose_b, out_dtype, "T_batch_matmul", "batch_matmul"
    )
    if oshape is not None:
        given = checks.sizes(operator, "oshape", oshape)
        if len(given) != 3 or not all(map(checks.is_same, given, result.shape)):
            problem = f"oshape is {oshape!r}, but the result has shape {result.shape}"
            raise checks.error(operator, problem)
    return result


def _product(
    operator: str,
    operands: dict[str, te.Tensor],
    transpose_a: bool,
    transpose_b: bool,
    out_dtype: Any,
    name: str,
    tag: str,
) -> te.Tensor:
    (a_name, a), (b_name, b) = operands.items()
    dtype = product_dtype(operator, out_dtype, a, b)

    def ordered(pair: Sequence[Any], transposed: bool) -> Sequence[Any]:
        return pair[::-1] if transposed else pair

    def with_depth(name: str, x: te.Tensor, transposed: bool, depth: Any) -> te.Tensor:
        last = ordered((None, depth), transposed)
        return checks.shaped(operator, name, x, [*[None] * (x.ndim - 2), *last])

    rows, depth = ordered(a.shape[-2:], transpose_a)
    b_depth, columns = ordered(b.shape[-2:], transpose_b)
    if checks.fixed(depth) is None:  # then b, often a constant weight, is left as it is
        a, depth = with_depth(a_name, a, transpose_a, b_depth), b_depth
    b = with_depth(b_name, b, not transpose_b, depth)
    batch = common_batch(operator, {a_name: a.shape[:-2], b_name: b.shape[:-2]})
    k = te.reduce_axis((0, depth), "k")

    def element(*indices: Any) -> Any:
        *outer, i, j = indices
        return sum_of_products(
            a(*batch_index(a.shape[:-2], outer), *ordered((i, k), transpose_a)),
            b(*batch_index(b.shape[:-2], outer), *ordered((k, j), transpose_b)),
            k,
            dtype,
        )

    batch_names = ["b"] if len(batch) == 1 else [f"b{n}" for n in range(len(batch))]
    result: te.Tensor = te.compute(
        (*batch, rows, columns),
        element,
        f"{name}_{'T' if transpose_a else 'N'}{'T' if transpose_b else 'N'}",
        tag=tag,
        varargs_names=[*batch_names, "i", "j"],
    )
    return result


def _biased(operator: str, product: te.Tensor, bias: te.Tensor | None) -> te.Tensor:
    if bias is None:
        return product
    added = checks.shaped(operator, "bias", bias, product.shape[-1:])
    if not checks.is_float(product.dtype) and not checks.holds(product.dtype, added.dtype):
        problem = f"bias is {added.dtype}, which does not fit the product's {product.dtype}"
        raise checks.error(operator, f"{problem}. Give an out_dtype that holds it")
    assert isinstance(product.op, te.ComputeOp)
    result: te.Tensor = te.compute(
        product.shape,
        lambda *indices: product(*indices) + added(indices[-1]).astype(product.dtype),
        "T_bias_add",
        tag="broadcast",
        varargs_names=[axis.var.name for axis in product.op.axis],
    )
    return result
