"""The operators that index and rearrange tensors. All are also in `topi` itself."""

from topi._operators.broadcasting import where
from topi._operators.cumulative import cumprod
from topi._operators.elementwise import arange, reinterpret
from topi._operators.gathering import adv_index, gather, take
from topi._operators.indexing.masking import (
    matrix_set_diag,
    one_hot,
    reverse_sequence,
    sequence_mask,
    trilu,
)
from topi._operators.indexing.searching import searchsorted
from topi._operators.indexing.selection import argwhere, unique
from topi._operators.indexing.tuples import gather_nd, scatter_nd, sparse_to_dense, unravel_index
from topi._operators.joining import concatenate, stack
from topi._operators.layouts import layout_transform
from topi._operators.products import matmul, tensordot
from topi._operators.reshaping import expand_dims, flip, repeat, reshape, squeeze, tile, transpose
from topi._operators.shapes import collapse_sum, expand_like, meshgrid, ndarray_size, shape
from topi._operators.slicing import dynamic_strided_slice, split, strided_set, strided_slice

__all__ = [
    "adv_index", "arange", "argwhere", "collapse_sum", "concatenate", "cumprod",
    "dynamic_strided_slice", "expand_dims", "expand_like", "flip", "gather", "gather_nd",
    "layout_transform", "matmul", "matrix_set_diag", "meshgrid", "ndarray_size", "one_hot",
    "reinterpret", "repeat", "reshape", "reverse_sequence", "scatter_nd", "searchsorted",
    "sequence_mask", "shape", "sparse_to_dense", "split", "squeeze", "stack", "strided_set",
    "strided_slice", "take", "tensordot", "tile", "transpose", "trilu", "unique", "unravel_index",
    "where",
]  # fmt: skip
