"""NumPy's indexing: slices, integers, `None`, `...` and arrays of indices."""

from typing import Any

import numpy as np

import te
import topi
from te import dtypes, operators
from te.frontend.arrays.operands import axis_of, operand, tensor, view_of
from te.ir import arrays, make, walk
from te.ir.expr import Const, Expr
from te.tensor import Tensor, TensorSlice


def getitem(x: Tensor, key: Any) -> Tensor:
    x, given = tensor(x), key if isinstance(key, tuple) else (key,)
    items = list(map(_item, given))
    ellipses = [n for n, item in enumerate(items) if item is ...]
    rest = x.ndim - sum(item is not None and item is not ... for item in items)
    if rest < 0 or len(ellipses) > 1:
        raise te.DefinitionError(f"{x.name} has {x.ndim} dimensions, and cannot take [{key!r}].")
    # As in NumPy, integers count among the arrays, and any other item between two separates them.
    picks = [n for n, item in enumerate(items) if isinstance(item, Tensor | Expr)]
    are_adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * rest
    if any(isinstance(item, Tensor) for item in items):
        return _gathered(x, items, are_adjacent)
    result = view_of(x, _basic(x, items))
    if result.ndim and not arrays.active.trace and all(map(operators.is_scalar, given)):
        result.row_of = TensorSlice(x, given)
    return result


def _item(item: Any) -> Any:
    """None, `...`, a slice, an expression or a tensor of integers."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple) and not item:
        item = np.zeros(0, "int64")
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operators.as_index(item, "An index")
    found = operand(item)
    if isinstance(found, Expr | int) and not isinstance(found, bool):
        return operators.as_index(found, "An index")
    found = tensor(found)
    if dtypes.is_integer(found.dtype):
        return found
    if found.dtype != "bool":
        raise te.DefinitionError(f"An index must hold integers, not {found.dtype}.")
    raise te.DefinitionError(
        "Indexing by a mask gives a shape that depends on data. Keep the shape with "
        "np.where(mask, x, 0), or index by np.nonzero(mask) if the mask is a NumPy array."
    )


def _basic(x: Tensor, items: list[Any]) -> Tensor:
    cuts = [item if isinstance(item, slice) else slice(None) for item in items if item is not None]
    bounds = [[_bound(getattr(cut, part)) for cut in cuts] for part in ("start", "stop", "step")]
    if any(bound is not None for part in bounds for bound in part):
        x = topi.strided_slice(x, bounds[0], bounds[1], [1 if n is None else n for n in bounds[2]])
    shape: list[Any] = []
    places: list[Any] = []  # for each axis of `x`, its index or the number of the result's axis
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            shape.append(_settled(x.shape[len(places)]))
            places.append(len(shape) - 1)
        else:
            places.append(_position(item, x, len(places)))
    result: Tensor = te.compute(
        shape, lambda *at: x(*(at[n] if isinstance(n, int) else n for n in places)), "T_index"
    )
    return result


def _bound(value: Any) -> Any:
    if isinstance(value, Tensor):
        raise te.DefinitionError(
            "A slice cannot be bounded by a tensor, since its shape would depend on data. "
            "For a window of fixed size, index by start + np.arange(size)."
        )
    return value


def _position(index: Expr, x: Tensor, axis: int) -> Expr:
    size = x.shape[axis]
    if (
        isinstance(index, Const)
        and isinstance(size, Const)
        and not -size.value <= index.value < size.value
    ):
        raise te.BoundsError(
            f"Index {index} is out of range for axis {axis} of {x.name}, of size {size}."
        )
    return operators.as_index(te.if_then_else(index < 0, index + size, index), "An index")


def _settled(size: Expr) -> Any:
    """Under `te.jit`, a slice's size without the cases that this call does not take."""
    if (trace := arrays.active.trace) is None or not trace.knows(size):
        return size

    def choose(expr: Expr) -> Expr:
        if expr.op == "select":
            return expr.args[1 if trace.decide(expr.args[0]) else 2]
        if expr.op in ("min", "max"):
            a, b = expr.args
            return a if trace.decide(make.le(a, b) if expr.op == "min" else make.le(b, a)) else b
        return expr

    return walk.rewrite(size, choose)


def _gathered(x: Tensor, items: list[Any], are_adjacent: bool) -> Tensor:
    picks = [n for n, item in enumerate(items) if isinstance(item, Tensor | Expr)]
    rest = [n for n in range(len(items)) if n not in picks]
    x = _basic(x, [slice(None) if n in picks else item for n, item in enumerate(items)])
    result = topi.adv_index(topi.transpose(x, picks + rest), [tensor(items[n]) for n in picks])
    if not are_adjacent or not picks[0]:
        return result
    rank, axes = result.ndim - len(rest), list(range(result.ndim))
    return topi.transpose(
        result, axes[rank : rank + picks[0]] + axes[:rank] + axes[rank + picks[0] :]
    )


def along_axis(x: Tensor, axis: int, item: Any) -> Tensor:
    return getitem(x, (slice(None),) * axis_of(axis, x.ndim) + (item,))


def take(x: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    return topi.take(tensor(x), tensor(indices), axis, mode=mode)


def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tensor:
    x, indices = topi.reshape(tensor(x), [-1]) if axis is None else tensor(x), tensor(indices)
    if x.ndim != indices.ndim:
        raise te.DefinitionError(
            f"take_along_axis needs indices of rank {x.ndim}, not {indices.ndim}."
        )
    along = axis_of(axis or 0, x.ndim)

    def counting(n: int) -> Tensor:
        shape = [size if d == n else 1 for d, size in enumerate(x.shape)]
        result: Tensor = te.compute(shape, lambda *at: at[n].astype("int64"), "T_position")
        return result

    return topi.adv_index(x, [indices if n == along else counting(n) for n in range(x.ndim)])
