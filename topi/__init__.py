"""topi: a library of operators, written in te's public API."""

from topi import cuda, generic, gpu, image, nn, tag, testing, transform, utils, vision, x86
from topi._operators.broadcasting import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_to,
    divide,
    equal,
    floor_divide,
    floor_mod,
    greater,
    greater_equal,
    left_shift,
    less,
    less_equal,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    multiply,
    not_equal,
    power,
    right_shift,
    subtract,
    trunc_divide,
    where,
)
from topi._operators.cumulative import cumprod, cumsum
from topi._operators.einsum import einsum
from topi._operators.elementwise import (
    abs,
    acos,
    acosh,
    arange,
    asin,
    asinh,
    atan,
    atanh,
    bitwise_not,
    cast,
    ceil,
    clip,
    cos,
    cosh,
    elemwise_sum,
    erf,
    exp,
    floor,
    full,
    full_like,
    identity,
    isfinite,
    isinf,
    isnan,
    log,
    log2,
    log10,
    logical_not,
    negative,
    reinterpret,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from topi._operators.gathering import adv_index, gather, scatter, take
from topi._operators.indexing.masking import (
    matrix_set_diag,
    one_hot,
    reverse_sequence,
    sequence_mask,
    trilu,
)
from topi._operators.indexing.searching import searchsorted
from topi._operators.indexing.selection import argwhere, unique
from topi._operators.indexing.tuples import (
    gather_nd,
    ravel_index,
    scatter_nd,
    sparse_to_dense,
    unravel_index,
)
from topi._operators.joining import concatenate, stack
from topi._operators.layouts import layout_transform
from topi._operators.products import matmul, tensordot
from topi._operators.reductions import all, any, argmax, argmin, max, min, prod, sum
from topi._operators.reshaping import expand_dims, flip, repeat, reshape, squeeze, tile, transpose
from topi._operators.shapes import collapse_sum, expand_like, meshgrid, ndarray_size, shape
from topi._operators.slicing import dynamic_strided_slice, split, strided_set, strided_slice
from topi._operators.sorting import argsort, sort, topk

__all__ = [  # noqa: RUF022
    "cuda", "generic", "gpu", "image", "nn", "tag", "testing", "transform", "utils", "vision",
    "x86",
    "abs", "acos", "acosh", "add", "adv_index", "all", "any", "arange", "argmax", "argmin",
    "argsort", "argwhere", "asin", "asinh", "atan", "atanh", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "collapse_sum",
    "concatenate", "cos", "cosh", "cumprod", "cumsum", "divide", "dynamic_strided_slice", "einsum",
    "elemwise_sum", "equal", "erf", "exp", "expand_dims", "expand_like", "flip", "floor",
    "floor_divide", "floor_mod", "full", "full_like", "gather", "gather_nd", "greater",
    "greater_equal", "identity", "isfinite", "isinf", "isnan", "layout_transform", "left_shift",
    "less", "less_equal", "log", "log10", "log2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "matmul", "matrix_set_diag", "max", "maximum", "meshgrid", "min", "minimum",
    "mod", "multiply", "ndarray_size", "negative", "not_equal", "one_hot", "power", "prod",
    "ravel_index", "reinterpret", "repeat", "reshape", "reverse_sequence", "right_shift", "round",
    "rsqrt", "scatter", "scatter_nd", "searchsorted", "sequence_mask", "shape", "sigmoid", "sign",
    "sin", "sinh", "sort", "sparse_to_dense", "split", "sqrt", "squeeze", "stack", "strided_set",
    "strided_slice", "subtract", "sum", "take", "tan", "tanh", "tensordot", "tile", "topk",
    "transpose", "trilu", "trunc", "trunc_divide", "unique", "unravel_index", "where",
]  # fmt: skip
