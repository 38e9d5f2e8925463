"""The dtypes in which operators do their arithmetic."""

from typing import Any

import te
from topi import _checks as checks
from topi._checks import scalar_as as scalar_as


def widened(value: Any) -> Any:
    """`value`, in float32 if it is a 16-bit float."""
    return value.astype(checks.accumulator(value.dtype))


def product_dtype(operator: str, out_dtype: Any, a: te.Tensor, b: te.Tensor) -> str:
    """The dtype of a product or a convolution of `a` and `b`."""
    operands = f"{a.name} is {a.dtype} and {b.name} is {b.dtype}"
    if out_dtype is None or (isinstance(out_dtype, str) and not out_dtype):
        if a.dtype != b.dtype:
            raise checks.error(operator, f"{operands}, so out_dtype must be given")
        return a.dtype
    dtype = checks.dtype(operator, "out_dtype", out_dtype)
    if not checks.is_float(dtype) and (checks.is_float(a.dtype) or checks.is_float(b.dtype)):
        raise checks.error(operator, f"{operands}, so out_dtype must be a float, not {dtype}")
    return dtype


def sum_of_products(a: Any, b: Any, axis: Any, dtype: str) -> Any:
    """The operands are converted before they are multiplied, so narrow products do not wrap."""
    working = checks.accumulator(dtype)
    return te.sum(a.astype(working) * b.astype(working), axis=axis).astype(dtype)
