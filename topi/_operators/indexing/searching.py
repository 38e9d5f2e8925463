"""Binary search in sorted rows."""

import math
from typing import Any

import te
from topi import _checks
from topi._operators.merge_sort import is_below, variable


@te.tag_scope("searchsorted")
def searchsorted(
    sorted_sequence: te.Tensor, values: te.Tensor, right: bool = False, out_dtype: Any = "int64"
) -> te.Tensor:
    """For each value, how many elements of the sequence are below it, or not above it if `right`.

    A sequence of rank 1 serves values of any shape. Otherwise each row of `values` is searched for
    in its own row of the sequence. NaN is the largest value, as in `sort`.
    """
    name = "searchsorted"
    shape = _checks.shape_of(_checks.tensor(name, "sorted_sequence", sorted_sequence))
    _checks.tensor(name, "values", values)
    dtype = _checks.dtype(name, "out_dtype", out_dtype)
    if not shape:
        raise _checks.error(name, "sorted_sequence must have at least one axis")
    *rows, length = shape
    if rows:
        values = _checks.shaped(name, "values", values, (*rows, None))

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        sequence, wanted, out = map(builder.buffer_ptr, (*ins, *outs))
        with builder.for_range(0, math.prod(values.shape), "i", kind="parallel") as i:
            first = builder.let("first", i // values.shape[-1] * length if rows else 0)
            value = builder.let("value", wanted[i])
            # The count halves whatever the comparison says, so there is no branch to mispredict.
            low, count = variable(builder, "low", 0), variable(builder, "count", length)
            with builder.while_loop(count[0] > 0):
                half = builder.let("half", count[0] >> 1)
                middle = builder.let("middle", sequence[first + low[0] + half])
                is_before = ~is_below(value, middle) if right else is_below(middle, value)
                low[0] += is_before.astype("int64") * (count[0] - half)
                count[0] = half
            out[i] = low[0].astype(dtype)
        return builder.get()

    result = te.extern([values.shape], [sorted_sequence, values], body, "T_searchsorted", dtype)
    return _checks.require_held(name, result, length, "indices")
