"""Checks of indices that a library words itself."""

from typing import Any

from te import dtypes, operators
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import Expr, Failure, fail

_MOST_VALUES = 2  # that a kernel reports with an error


def check_index(index: Any, condition: Any, message: str, *values: Any) -> Expr:
    """`index`, where `condition` holds. Elsewhere the kernel raises `te.BoundsError`.

    The integers `values` fill the `{}` of `message`. An index that is never used is not checked.
    """
    integers = [operators.as_expr(x) for x in (index, *values)]
    if len(values) > _MOST_VALUES or any(dtypes.is_float(x.type) for x in integers):
        raise DefinitionError(f"check_index takes an index and up to {_MOST_VALUES} integers.")
    try:
        message.format(*[0] * len(values))
    except (AttributeError, LookupError, ValueError):
        raise DefinitionError(f"{message!r} is no format for {len(values)} values.") from None
    checked, *shown = (make.cast(x, dtypes.INDEX) for x in integers)
    holds = operators.as_condition(condition, "The condition of check_index")
    error = fail(dtypes.INDEX, Failure("bounds", message), shown)
    return make.apply("select", holds, checked, error, dtype="int64")
