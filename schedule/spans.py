"""The range of values that a tensor of integers can hold, from its definition."""

from te import dtypes
from te.arith.value_ranges import Span, bounds_of, span_of
from te.ir.expr import Expr
from te.tensor import ComputeOp, ConstantOp, Tensor

_REACH = 6  # stages


def span_of_tensor(tensor: Tensor) -> Span:
    return _known(tensor, _REACH) or dtypes.integer_range(tensor.dtype)


def span(expr: Expr) -> Span:
    return span_of(expr, lambda read: _known(read.payload, _REACH))


def _known(tensor: Tensor, reach: int) -> Span | None:
    op = tensor.op
    if isinstance(op, ConstantOp):
        return op.span
    if not isinstance(op, ComputeOp) or op.formula.reduction is not None or not reach:
        return None
    return bounds_of(op.formula.values[tensor.value_index], lambda x: _known(x.payload, reach - 1))
