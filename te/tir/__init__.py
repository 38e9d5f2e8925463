"""Low-level names of the classic API: more scalar functions, buffers and statements."""

from te.functions import (
    abs,
    acos,
    acosh,
    all,
    any,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    ceildiv,
    clz,
    copysign,
    cos,
    cosh,
    div,
    erf,
    exp,
    exp2,
    exp10,
    floor,
    floordiv,
    floormod,
    fma,
    fmod,
    hypot,
    if_then_else,
    indexdiv,
    indexmod,
    isfinite,
    isinf,
    isnan,
    ldexp,
    log,
    log1p,
    log2,
    log10,
    max_value,
    min_value,
    nearbyint,
    nextafter,
    popcount,
    power,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from te.reduction import comm_reducer, max, min, sum
from te.tir import ir_builder
from te.tir.bits import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    reinterpret,
    shift_left,
    shift_right,
)
from te.tir.buffer import Buffer, decl_buffer
from te.tir.calls import call_extern, call_packed, call_pure_extern
from te.tir.checks import check_index
from te.tir.constructors import And, Cast, FloatImm, IntImm, Not, Or, Select, const
from te.tir.inlining import inline
from te.tir.sizes import simplify, substitute
from te.tir.wmma import (
    tvm_fill_fragment,
    tvm_load_matrix_sync,
    tvm_mma_sync,
    tvm_store_matrix_sync,
)

__all__ = [  # noqa: RUF022
    "abs", "acos", "acosh", "all", "any", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh",
    "div", "erf", "exp", "floor", "floordiv", "floormod", "fmod", "if_then_else", "indexdiv",
    "indexmod", "isfinite", "isinf", "isnan", "log", "log2", "log10", "max_value", "min_value",
    "nearbyint", "popcount", "power", "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan",
    "tanh", "trunc", "truncdiv", "truncmod", "atan2", "ceildiv", "clz", "copysign", "exp2", "exp10",
    "hypot", "ldexp", "log1p", "nextafter", "comm_reducer", "max", "min", "sum", "ir_builder",
    "Buffer", "decl_buffer", "call_extern", "call_packed", "call_pure_extern", "And", "Cast",
    "FloatImm", "IntImm", "Not", "Or", "Select", "const", "tvm_fill_fragment",
    "tvm_load_matrix_sync", "tvm_mma_sync", "tvm_store_matrix_sync", "fma", "simplify",
    "substitute",
    "inline", "check_index", "reinterpret",
    "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "shift_left", "shift_right",
]  # fmt: skip
