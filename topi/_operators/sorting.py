"""Sorting along an axis. Equal elements keep their order, and NaN is the largest value."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import te
from topi import _checks
from topi._checks import Scalar, Size
from topi._indices import checked, compute, inserted, spliced, unflattened
from topi._operators.merge_sort import KeyRows, MergeSort, tasks
from topi._operators.sieve import Sieve, is_worth_sieving

_COPIED = 32  # by one task, to the outputs


def _body(ins: list[Any], outs: dict[str, Any], axis: int, ascending: bool, is_whole: bool) -> Any:
    """Fills the outputs "values" and "indices", or one of them, with the start of each sorted row.

    A second input says how many leading elements of each row take part. The rest stay in place.
    """
    builder, (data, *counts) = te.tir.ir_builder.create(), ins
    others, wanted = spliced(data.shape, axis), next(iter(outs.values())).shape[axis]

    def place(row: Scalar, index: Scalar) -> tuple[Scalar, ...]:
        return inserted(unflattened(row, others), axis, index)

    def visit_valid(row: Scalar, start: Scalar, end: Scalar, offer: Callable[..., None]) -> None:
        sorter.visit_all(row, start, te.min(end, counts[0][row]), offer)

    rows = KeyRows(
        math.prod(others), data.shape[axis], data.dtype, lambda *at: data[place(*at)], ascending
    )
    is_sparse = False if is_whole else is_worth_sieving(rows.length, wanted)
    visit = visit_valid if counts else None
    if getattr(is_sparse, "value", is_sparse) is not False:
        visit = Sieve(builder, rows, wanted).visit
    index_dtype = outs["indices"].dtype if "indices" in outs else None
    sorter = MergeSort(builder, rows, wanted, index_dtype, is_sparse)
    sorter.run(visit)
    with tasks(builder, rows.count, te.tir.ceildiv(wanted, _COPIED)) as (row, piece):
        end = te.min((piece + 1) * _COPIED, wanted)
        with builder.for_range(piece * _COPIED, end, "index") as index:
            for name, out in outs.items():
                found = sorter.result(name, row, index)
                if counts:
                    unsorted = rows.key(row, index) if name == "values" else index.astype(out.dtype)
                    found = te.if_then_else(index < counts[0][row], found, unsorted)
                builder.buffer_ptr(out)[place(row, index)] = found
    return builder.get()


def _sorted(
    operator: str,
    results: Sequence[str],
    data: te.Tensor,
    axis: int,
    is_ascend: object,
    dtype: Any,
    k: Size = 0,
    valid_count: te.Tensor | None = None,
) -> list[te.Tensor]:
    """The "values" and "indices" of the first `k` in order, as far as `results` names them."""
    shape = _checks.shape_of(_checks.tensor(operator, "data", data))
    axis = _checks.axis(operator, "axis", axis, data.ndim)
    name, length = _checks.dtype(operator, "dtype", dtype), shape[axis]
    inputs = [data]
    if valid_count is not None:
        _checks.indices(operator, "valid_count", valid_count)
        counts = _checks.shaped(operator, "valid_count", valid_count, spliced(shape, axis))
        label = f"topi.{operator}'s valid_count"
        inputs.append(checked(counts, length + 1, label, "the possible counts", wraps=False))
    shape = spliced(shape, axis, te.if_then_else(k < 1, shape[axis], te.min(k, shape[axis])))

    def body(ins: list[Any], outs: list[Any]) -> Any:
        named = dict(zip(results, outs, strict=True))
        return _body(ins, named, axis, bool(is_ascend), _checks.fixed(k) == 0)

    dtypes = [data.dtype if result == "values" else name for result in results]
    with te.tag_scope(operator):
        found = te.extern([shape] * len(results), inputs, body, f"T_{operator}", dtypes)
    found = found if isinstance(found, list) else [found]
    if results[-1] == "indices":
        _checks.require_held(operator, found[-1], te.max(length - 1, 0), "indices")

    def unsorted(*heads: te.Tensor) -> te.Tensor | None:
        if results[0] != "values":
            return None
        (order,) = _sorted(operator, ["indices"], data, axis, is_ascend, "int64", k)
        values = compute(shape, lambda *i: data(*spliced(i, axis, order(*i))), f"T_{operator}")
        return te.gradient(values, data, heads[0])[0]

    te.set_gradient(found, data, unsorted)
    return found


def sort(data: te.Tensor, axis: int = -1, is_ascend: int = 1) -> te.Tensor:
    """The elements of each row along `axis`, in ascending or descending order."""
    return _sorted("sort", ["values"], data, axis, is_ascend, "int64")[0]


def argsort(
    data: te.Tensor,
    valid_count: te.Tensor | None = None,
    axis: int = -1,
    is_ascend: int = 1,
    dtype: Any = "float32",
) -> te.Tensor:
    """The indices that sort each row along `axis`.

    `valid_count` has an entry for each row: how many leading elements to sort. The rest stay put.
    """
    return _sorted("argsort", ["indices"], data, axis, is_ascend, dtype, 0, valid_count)[0]


def topk(
    data: te.Tensor,
    k: Size = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: Any = "int64",
) -> Any:
    """The `k` largest elements of each row along `axis`, in order, or the smallest if `is_ascend`.

    A `k` below 1 or above the length gives them all. `ret_type` asks for "values", for "indices",
    or for "both" as a list.
    """
    _checks.one_of("topk", "ret_type", ret_type, ["both", "values", "indices"])
    k = _checks.size("topk", "k", k)
    results = ["values", "indices"] if ret_type == "both" else [ret_type]
    found = _sorted("topk", results, data, axis, is_ascend, dtype, k)
    return found if ret_type == "both" else found[0]
