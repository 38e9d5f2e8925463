"""Sorting along an axis. Equal elements keep their order, and NaN is the largest value."""

from collections.abc import Sequence
from typing import Any

import te
from topi import _checks
from topi._checks import Size
from topi._indices import checked, compute, spliced
from topi._operators.merge_sort import MergeSort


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
        return MergeSort(ins, dict(zip(results, outs, strict=True)), axis, bool(is_ascend)).body()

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
