"""Running sums, in linear work. Floats are added in float64, where they neither stall nor drift."""

import math
from typing import Any

import te
from topi import _checks
from topi._checks import Scalar, Size
from topi._indices import compute, spliced, unflattened
from topi._operators.reductions import total_dtype
from topi._operators.reshaping import flat_if_no_axis, flip

# A task takes so many steps along an outer axis, for so many neighbouring columns.
_STEPS, _COLUMNS = 32, 16


def _working(dtype: str) -> str:
    return "float64" if _checks.is_float(dtype) else dtype


def _along_rows(data: te.Tensor, dtype: str, exclusive: bool, axis: int) -> te.Tensor:
    """The sums along an axis whose elements are neighbours in memory."""
    length = data.shape[axis]

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        out = builder.buffer_ptr(outs[0])
        with builder.for_range(0, math.prod(data.shape[:axis]), "row", kind="parallel") as row:
            total = builder.allocate(_working(dtype), (1,), "total", "local")
            total[0] = 0
            with builder.for_range(0, length, "i") as i:
                before = builder.let("before", total[0])
                total[0] = before + ins[0][row * length + i].astype(total.dtype)
                out[row * length + i] = before if exclusive else total[0]
        return builder.get()

    result: te.Tensor = te.extern([data.shape], [data], body, "T_cumsum", dtype)
    return result


def _block_totals(data: te.Tensor, dtype: str, axis: int) -> te.Tensor:
    """The sum of each whole block of `_STEPS` steps."""
    step = te.reduce_axis((0, _STEPS), "step")

    def element(*at: Scalar) -> Scalar:
        return te.sum(data(*spliced(at, axis, at[axis] * _STEPS + step)).astype(dtype), step)

    shape = spliced(data.shape, axis, data.shape[axis] // _STEPS)
    return compute(shape, element, "T_cumsum_blocks")


def _across_rows(
    data: te.Tensor, dtype: str, exclusive: bool, axis: int, in_blocks: bool = True
) -> te.Tensor:
    """The sums along an outer axis. Each block starts from the total of those before it.

    So blocks are independent, and few enough rows are read at a time for the cache to follow.
    """
    shape, working, inputs = _checks.shape_of(data), _working(dtype), [data]
    outer, length, width = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    steps, blocks = length, 1
    if in_blocks and (_checks.fixed(length) is None or length > _STEPS):
        steps, blocks = _STEPS, (length + _STEPS - 1) // _STEPS
        totals = _block_totals(data, working, axis)
        inputs.append(_across_rows(totals, working, False, axis, in_blocks=False))
    strips, rest = width // _COLUMNS, width % _COLUMNS
    tasks = outer, blocks, (width + _COLUMNS - 1) // _COLUMNS

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        out = builder.buffer_ptr(outs[0])

        def add_up(plane: Scalar, block: Scalar, first: Scalar, count: Size, kind: str) -> None:
            total = builder.allocate(working, (_checks.fixed(count) or _COLUMNS,), "total", "local")
            with builder.for_range(0, count, "j", kind=kind) as j:
                total[j] = 0
            if len(ins) > 1:
                with builder.if_scope(block > 0), builder.for_range(0, count, "j", kind=kind) as j:
                    total[j] = ins[1][(plane * (length // steps) + block - 1) * width + first + j]
            rows = builder.for_range(block * steps, te.min((block + 1) * steps, length), "i")
            with rows as i, builder.for_range(0, count, "j", kind=kind) as j:
                place = (plane * length + i) * width + first + j
                before = builder.let("before", total[j])
                total[j] = before + ins[0][place].astype(working)
                out[place] = before if exclusive else total[j]

        with builder.for_range(0, math.prod(tasks), "task", kind="parallel") as task:
            names = "plane", "block", "strip"
            plane, block, strip = map(builder.let, names, unflattened(task, tasks))
            if _checks.fixed(strips) != 0:
                with builder.if_scope(strip < strips):
                    add_up(plane, block, strip * _COLUMNS, _COLUMNS, "vectorize")
            if _checks.fixed(rest) != 0:  # a masked vector would be slower than scalars
                with builder.if_scope(strip >= strips):
                    kind = "serial" if _checks.fixed(rest) is None else "unroll"
                    add_up(plane, block, strip * _COLUMNS, rest, kind)
        return builder.get()

    result: te.Tensor = te.extern([shape], inputs, body, "T_cumsum", dtype)
    return result


@te.tag_scope("cumsum")
def cumsum(
    data: te.Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None
) -> te.Tensor:
    """out[..., i, ...] = sum of data[..., k, ...] for k <= i, or for k < i if `exclusive`.

    An axis of None flattens `data` first. `dtype` is that of the result, by default as in `sum`.
    """
    data, along = flat_if_no_axis("cumsum", _checks.tensor("cumsum", "data", data), axis)
    name = total_dtype("cumsum", data, dtype, data.shape[along])
    is_innermost = all(_checks.fixed(size) == 1 for size in data.shape[along + 1 :])
    result = (_along_rows if is_innermost else _across_rows)(data, name, bool(exclusive), along)
    back = along - data.ndim  # a head may have more dimensions in front

    def from_the_end(head: te.Tensor) -> te.Tensor:
        return flip(cumsum(flip(head, back), back, exclusive=exclusive), back)

    te.set_gradient(result, data, from_the_end)
    if data.dtype == "bool" and dtype is None:
        _checks.require_held("cumsum", result, data.shape[along], "counts")
    return result
