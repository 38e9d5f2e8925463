"""Operators that read or write at indices which a tensor holds."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import te
from topi import _checks, _mapping, tag
from topi._checks import Scalar, Size
from topi._indices import checked, compute, from_the_front, inserted, spliced, unflattened, widened
from topi._operators.elementwise import cast, identity
from topi._operators.reductions import product
from topi._operators.reshaping import flat_if_no_axis

_MODES: dict[str, Callable[[Scalar, Size], Scalar]] = {
    "raise": from_the_front,
    "clip": lambda index, size: te.min(te.max(widened(index), 0), size - 1),
    "wrap": lambda index, size: (index if index.dtype == "uint64" else widened(index)) % size,
    "fast": lambda index, size: widened(index),
}
_REDUCTIONS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "update": lambda old, new: new,
    "add": lambda old, new: old + new,
    "mul": lambda old, new: old * new,
    "max": te.max,
    "min": te.min,
}
_SHORT_SUM = 128  # so many updates of one element cannot drift in float32
_FOLDS = {"add": te.sum, "mul": product, "max": te.max, "min": te.min}


@te.tag_scope(tag.INJECTIVE)
def take(
    a: te.Tensor,
    indices: te.Tensor,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "raise",
) -> te.Tensor:
    """out[p..., i..., q...] = a[p..., indices[i...], q...]. An axis of None flattens `a` first.

    The first `batch_dims` axes of `indices` are those of `a`. A negative index counts from the
    back, and one out of range raises `te.BoundsError`. The other modes treat every index outside
    [0, size) alike: "clip" takes the nearer end, "wrap" wraps around, and "fast" raises.
    """
    a, along = flat_if_no_axis("take", _checks.tensor("take", "a", a), axis)
    _checks.indices("take", "indices", indices)
    _checks.one_of("take", "mode", mode, list(_MODES))
    batch = _checks.integer("take", "batch_dims", batch_dims, least=-indices.ndim)
    batch += indices.ndim if batch < 0 else 0
    if batch > min(along, indices.ndim):
        problem = f"batch_dims is {batch_dims}, for axis {along} and indices of rank {indices.ndim}"
        raise _checks.error("take", problem)
    own = indices.shape[batch:]
    indices = _checks.shaped("take", "indices", indices, _checks.shape_of(a)[:batch] + own)

    def element(*position: Scalar) -> Scalar:
        index = indices(*position[:batch], *position[along : along + len(own)])
        chosen = _MODES[mode](index, a.shape[along])
        return a(*position[:along], chosen, *position[along + len(own) :])

    return compute(spliced(a.shape, along, *own), element, "T_take")


@te.tag_scope(tag.INJECTIVE)
def adv_index(data: te.Tensor, indices: Sequence[te.Tensor]) -> te.Tensor:
    """`data[indices[0], indices[1], ...]`, as in NumPy: the indices broadcast together.

    A negative index counts from the back. One out of range raises `te.BoundsError`.
    """
    _checks.tensor("adv_index", "data", data)
    named = {
        f"indices[{n}]": _checks.indices("adv_index", f"indices[{n}]", x)
        for n, x in enumerate(_checks.tensors("adv_index", "indices", indices))
    }
    if len(named) > data.ndim:
        raise _checks.error("adv_index", f"{len(named)} indices are too many for rank {data.ndim}")
    shape = _mapping.common_shape("adv_index", named)
    readers = [_mapping.reader("adv_index", name, x, shape) for name, x in named.items()]

    def element(*at: Scalar) -> Scalar:
        pairs = zip(readers, data.shape, strict=False)
        chosen = (from_the_front(read(at[: len(shape)]), size) for read, size in pairs)
        return data(*chosen, *at[len(shape) :])

    return compute([*shape, *data.shape[len(named) :]], element, "T_adv_index")


def _within(operator: str, indices: te.Tensor, data: te.Tensor, axis: int) -> te.Tensor:
    """`indices`, whose other axes are no longer than those of `data`, and equal if symbolic."""
    _checks.indices(operator, "indices", indices, data.ndim)
    wanted = []
    for n, (own, limit) in enumerate(zip(indices.shape, _checks.shape_of(data), strict=True)):
        length, most = _checks.fixed(own), _checks.fixed(limit)
        fits = length is not None and most is not None and length <= most
        wanted.append(None if fits or n == axis else limit)
    return _checks.shaped(operator, "indices", indices, wanted)


@te.tag_scope(tag.INJECTIVE)
def gather(data: te.Tensor, axis: int, indices: te.Tensor) -> te.Tensor:
    """out[p..., i, q...] = data[p..., indices[p..., i, q...], q...].

    A negative index counts from the back. One out of range raises `te.BoundsError`.
    """
    axis = _checks.axis("gather", "axis", axis, _checks.tensor("gather", "data", data).ndim)
    indices = _within("gather", indices, data, axis)

    def element(*position: Scalar) -> Scalar:
        return data(*spliced(position, axis, from_the_front(indices(*position), data.shape[axis])))

    return compute(indices.shape, element, "T_gather")


@te.tag_scope("scatter")
def scatter(
    data: te.Tensor,
    indices: te.Tensor,
    updates: te.Tensor,
    axis: int = 0,
    reduction: str = "update",
) -> te.Tensor:
    """A copy of `data` with out[p..., indices[p..., i, q...], q...] = updates[p..., i, q...].

    The updates come in order of i, so the last one to an element wins. With the reduction "add",
    "mul", "max" or "min" they are combined with it. A negative index counts from the back, and
    one out of range raises `te.BoundsError`.
    """
    axis = _checks.axis("scatter", "axis", axis, _checks.tensor("scatter", "data", data).ndim)
    _checks.one_of("scatter", "reduction", reduction, list(_REDUCTIONS))
    indices = _within("scatter", indices, data, axis)
    updates = _checks.shaped("scatter", "updates", updates, _checks.shape_of(indices))
    if updates.dtype != data.dtype:
        raise _checks.error("scatter", f"updates is {updates.dtype}, but data is {data.dtype}")
    dtype = _checks.accumulator(data.dtype) if reduction in ("add", "mul") else data.dtype
    count = _checks.fixed(indices.shape[axis])
    if reduction == "add" and dtype == "float32" and (count is None or count > _SHORT_SUM):
        dtype = "float64"
    size, rows = data.shape[axis], spliced(_checks.shape_of(indices), axis)

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        (source, places, values), out = ins, builder.buffer_ptr(outs[0])
        with builder.for_range(0, math.prod(data.shape), "element", kind="parallel") as element:
            out[element] = source[element]
        # Two rows never write one element, so they need no atomics.
        with builder.for_range(0, math.prod(rows), "row", kind="parallel") as row:
            others = unflattened(row, rows)
            with builder.for_range(0, indices.shape[axis], "i") as i:
                origin = inserted(others, axis, i)
                index = builder.let("index", places[origin])
                # A GPU reports a bad index only after it has run the later stages.
                with builder.if_scope(te.all(index >= 0, index < size)):
                    place = inserted(others, axis, index)
                    out[place] = _REDUCTIONS[reduction](out[place], values[origin])
        return builder.get()

    places = checked(indices, size, "topi.scatter", f"the indexed axis of {data.name}")
    result: te.Tensor = te.extern([data.shape], [data, places, updates], body, "T_scatter", dtype)

    def rule(head: te.Tensor) -> list[te.Tensor]:
        own = [identity(data), identity(updates)]  # one may be made from the other
        return te.gradient(_scatter_as_compute(own[0], own[1], indices, axis, reduction), own, head)

    result = result if dtype == data.dtype else cast(result, data.dtype)
    te.set_gradient(result, [data, updates], rule)
    return result


def _scatter_as_compute(
    data: te.Tensor, updates: te.Tensor, indices: te.Tensor, axis: int, reduction: str
) -> te.Tensor:
    """The same values, for `te.gradient`. Each element looks for the updates that name it."""
    if reduction == "update":
        nothing = compute(data.shape, lambda *_: te.const(-1, "int64"), "T_scatter_none")
        numbers = compute(indices.shape, lambda *i: i[axis].astype("int64"), "T_scatter_number")
        winners = scatter(nothing, indices, numbers, axis)

        def last(*place: Scalar) -> Scalar:
            found = updates(*spliced(place, axis, winners(*place)))
            return te.if_then_else(winners(*place) < 0, data(*place), found)

        return compute(data.shape, last, "T_scatter")

    def combined(*place: Scalar) -> Scalar:
        i = te.reduce_axis((0, indices.shape[axis]), "i")
        origin = spliced(place, axis, i)
        inside = [index < size for index, size in zip(origin, indices.shape, strict=True)]
        names_it = from_the_front(indices(*origin), data.shape[axis]).equal(place[axis])
        where = te.all(*inside, names_it)
        return _FOLDS[reduction](updates(*origin), axis=i, where=where, init=data(*place))

    return compute(data.shape, combined, "T_scatter")
