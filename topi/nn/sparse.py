"""Products with a sparse matrix, in SciPy's CSR and BSR formats."""

from typing import Any

import te
from topi import _checks as checks
from topi._indices import compute, widened
from topi._operators.reshaping import transpose
from topi.nn._precision import sum_of_products


def sparse_dense(
    dense_data: te.Tensor,
    sparse_data: te.Tensor,
    sparse_indices: te.Tensor,
    sparse_indptr: te.Tensor,
    sparse_lhs: bool = False,
) -> te.Tensor:
    """`dense @ sparse.T`, or `sparse @ dense.T` if `sparse_lhs`.

    `sparse_data` is a vector for CSR, and (blocks, rows, columns) for BSR. The work is proportional
    to its size. An index or a pointer out of range raises `te.BoundsError`.
    """
    operator = "nn.sparse_dense"
    batch, depth = checks.shape_of(checks.tensor(operator, "dense_data", dense_data, 2))
    stored = checks.shape_of(checks.tensor(operator, "sparse_data", sparse_data))
    if len(stored) not in (1, 3):
        raise checks.error(operator, f"sparse_data must have rank 1 or 3, but has shape {stored}")
    checks.same_dtype(operator, "sparse_data", sparse_data, dense_data)
    checks.indices(operator, "sparse_indices", sparse_indices)
    indices = checks.shaped(operator, "sparse_indices", sparse_indices, stored[:1])
    (pointers,) = checks.shape_of(checks.indices(operator, "sparse_indptr", sparse_indptr, 1))
    height, width = stored[1:] or (1, 1)
    if checks.fixed(pointers) == 0:
        raise checks.error(operator, "sparse_indptr must have an entry for each row, and one more")
    if checks.fixed(width) == 0 or checks.fixed(depth % width):
        raise checks.error(operator, f"dense_data has {depth} columns, for blocks of {width}")
    # With the batch last, each stored element meets a contiguous run of the dense matrix.
    columns = transpose(dense_data)

    def row_length(row: Any) -> Any:
        first, end = (widened(sparse_indptr(row + n)) for n in (0, 1))
        message = f"topi.{operator}: a row from {{}} to {{}} does not lie in sparse_data."
        fits = te.all(first >= 0, first <= end, end <= stored[0])
        return te.tir.check_index(end - first, fits, message, first, end).astype("int64")

    lengths = compute([pointers - 1], row_length, "T_sparse_row_lengths")

    def block_row(row: Any, i: Any, b: Any) -> Any:
        first = widened(sparse_indptr(row))
        entry, j = te.reduce_axis((0, lengths(row)), "entry"), te.reduce_axis((0, width), "j")
        weight = sparse_data(*(first + entry, i, j)[: len(stored)])
        # An index so large that the product would wrap stays out of range.
        block = te.max(te.min(widened(indices(first + entry)), depth), -1)
        return sum_of_products(weight, columns(block * width + j, b), [entry, j], dense_data.dtype)

    with te.tag_scope("sparse_dense"):
        blocks = compute((pointers - 1, height, batch), block_row, "T_sparse_dense_blocks")

    def element(*at: Any) -> Any:
        row, b = at if sparse_lhs else at[::-1]
        return blocks(row // height, row % height, b)

    shape = (pointers - 1) * height, batch
    with te.tag_scope("injective"):
        return compute(shape if sparse_lhs else shape[::-1], element, "T_sparse_dense")
