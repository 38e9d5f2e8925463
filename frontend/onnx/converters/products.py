"""Products of matrices and tensors."""

import math

from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value


def matrix_product(op: Operation, a: Value, b: Value, *zeros: Value) -> Value:
    """As NumPy's, where a vector is a row on the left and a column on the right.

    Quantized operands come with the `zeros` of both.
    """
    left = op.reshape(a, (1, a.size)) if a.ndim == 1 else a
    right = op.reshape(b, (b.size, 1)) if b.ndim == 1 else b
    found = op.call(ops.quantized_matmul, left, right, *zeros) if zeros else op.matmul(left, right)
    *batch, rows, columns = found.shape
    return op.reshape(found, batch + [rows] * (a.ndim > 1) + [columns] * (b.ndim > 1))


@converter("MatMul")
def _matmul(op: Operation) -> Value:
    return matrix_product(op, *op.inputs())


@converter("Gemm")
def _gemm(op: Operation) -> Value:
    def operand(x: Value, is_transposed: int) -> Value:
        swapped = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
        return op.transpose(x, swapped) if is_transposed and x.ndim > 1 else x

    def scaled(x: Value, factor: float) -> Value:
        if factor == 1:
            return x
        is_exact = x.is_float or factor.is_integer()
        return op.call(ops.multiply, x if is_exact else op.cast(x, "float64"), factor)

    a, b, bias, beta = op.input(0), op.input(1), op.optional(2), op["beta"]
    op.require(b.ndim == 2 and (a.ndim == 2 or op.version >= 29), "it takes matrices")
    product = matrix_product(op, operand(a, op["transA"]), operand(b, op["transB"]))
    found = scaled(product, op["alpha"])
    if bias is not None and beta != 0:
        term = scaled(bias, beta)
        dtype = found.dtype if found.is_float else term.dtype
        found = op.call(ops.add, op.cast(found, dtype), op.cast(term, dtype))
        op.require_same(found.shape, product.shape, "C is larger than the product")
    return op.cast(found, a.dtype)


@converter("Einsum")
def _einsum(op: Operation) -> Value:
    return op.call(ops.einsum, *op.inputs(), equation=op["equation"].replace(" ", ""))


@converter("Det")
def _determinant(op: Operation) -> Value:
    x = op.input()
    op.require(x.ndim >= 2, "it takes matrices")
    *batch, rows, columns = x.shape
    op.require(rows == columns, "its matrices are not square")
    matrices = op.cast(op.reshape(x, (math.prod(batch), rows, rows)), "float64")
    return op.cast(op.reshape(op.call(ops.determinant, matrices), batch), x.dtype)
