"""Operators that choose elements by their values.

How many they choose depends on data, so a result has room for the most that there can be.
"""

import math
from collections.abc import Sequence
from typing import Any

import te
from topi import _checks
from topi._checks import Scalar, Size
from topi._indices import compute, unflattened
from topi._operators.cumulative import cumsum
from topi._operators.elementwise import cast
from topi._operators.merge_sort import variable
from topi._operators.reshaping import reshape
from topi._operators.sorting import argsort


class Chosen:
    """The true elements in each row of a matrix, in order."""

    def __init__(self, mask: te.Tensor) -> None:
        rows, length = _checks.shape_of(mask)
        totals = cumsum(mask, 1, "int64")

        def body(ins: list[Any], outs: list[Any]) -> Any:
            builder = te.tir.ir_builder.create()
            (is_true, ranks), out = ins, builder.buffer_ptr(outs[0])
            with builder.for_range(0, rows * length, "n", kind="parallel") as n:
                row, i = unflattened(n, (rows, length))
                with builder.if_scope(is_true[row, i]):
                    out[row, ranks[row, i] - 1] = i
                with builder.if_scope(i >= ranks[row, length - 1]):
                    out[row, i] = -1
            return builder.get()

        def count(row: Scalar) -> Scalar:
            return te.if_then_else(length > 0, totals(row, length - 1), 0)

        self.totals = totals  # how many are true, up to and with each element
        self.counts = compute([rows], count, "T_true_counts")
        # Padded with -1.
        self.places = te.extern([mask.shape], [mask, totals], body, "T_true_places", "int64")


def _always_computed(value: Scalar, name: str) -> Scalar:
    """An integer in a stage that cannot be inlined, so it is checked even for an empty result."""

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        builder.buffer_ptr(outs[0])[0] = ins[0][0]
        return builder.get()

    given = compute([1], lambda _: value.astype("int64"), f"{name}_checked")
    return te.extern([(1,)], [given], body, name, "int64")(0)


@te.tag_scope("argwhere")
def argwhere(
    output_shape: te.Tensor | Sequence[Size], condition: te.Tensor, dtype: Any = "int32"
) -> te.Tensor:
    """The indices of the nonzero elements of `condition`, a row for each, in row-major order.

    `output_shape` is (rows, rank), or a tensor of that shape, which is not read. Rows that are left
    over hold -1. If there are too few, the kernel raises `te.BoundsError`.
    """
    shape = _checks.shape_of(_checks.tensor("argwhere", "condition", condition))
    name, size = _checks.dtype("argwhere", "dtype", dtype), math.prod(shape)
    given = output_shape.shape if isinstance(output_shape, te.Tensor) else output_shape
    wanted = _checks.sizes("argwhere", "output_shape", given, least=0)
    if len(wanted) != 2 or _checks.fixed(wanted[1]) != len(shape):
        raise _checks.error("argwhere", f"output_shape must be (rows, {len(shape)}), got {wanted}")
    if name.startswith(("u", "b")):
        raise _checks.error("argwhere", f"dtype must hold -1, got {name}")
    chosen = Chosen(reshape(cast(condition, "bool"), (1, size)))
    count, rows = chosen.counts(0), wanted[0]
    message = "topi.argwhere found {} elements, but output_shape has {} rows."
    count = te.tir.check_index(count, count <= rows, message, count, rows)
    count = _always_computed(count, "T_argwhere_count")

    def element(row: Scalar, axis: Scalar) -> Scalar:
        found = te.const(-1, "int64")
        for n, index in enumerate(unflattened(chosen.places(0, row), shape)):
            found = te.if_then_else(axis.equal(n), index, found)
        return te.if_then_else(te.all(row < count, row < size), found, -1).astype(name)

    result = compute(wanted, element, "T_argwhere")
    return _checks.require_held(
        "argwhere", result, te.max(0, 0, *(n - 1 for n in shape)), "indices"
    )


def _differ(a: Scalar, b: Scalar) -> Scalar:
    """Here NaN equals itself."""
    return te.all(a != b, te.any(a == a, b == b)) if _checks.is_float(a.dtype) else a != b


def _row_order(x: te.Tensor) -> te.Tensor:
    """The indices that sort a matrix's rows as words are sorted. It is stable, and NaN is last."""
    count, width = _checks.shape_of(x)
    if _checks.fixed(width) == 1:
        return argsort(reshape(x, (count,)), dtype="int64")

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        order, merged = map(builder.buffer_ptr, outs)
        names = "run", "left", "right", "column", "takes_right"
        run, left, right, column, takes_right = (variable(builder, name, 1) for name in names)

        def compare() -> None:
            column[0] = 0
            with builder.while_loop(column[0] < width):
                a = builder.let("a", ins[0][order[left[0]], column[0]])
                b = builder.let("b", ins[0][order[right[0]], column[0]])
                takes_right[0] = te.all(_differ(a, b), te.any(b < a, a != a)).astype("int64")
                column[0] = te.if_then_else(_differ(a, b), width, column[0] + 1)

        with builder.for_range(0, count, "i") as i:
            order[i] = i
        with builder.while_loop(run[0] < count):  # merges neighbouring sorted runs
            with builder.for_range(0, count, "i") as i:
                start = builder.let("start", i - i % (2 * run[0]))
                middle, end = (te.min(start + n * run[0], count) for n in (1, 2))
                with builder.if_scope(i == start):
                    left[0], right[0] = start, middle
                takes_right[0] = (left[0] >= middle).astype("int64")
                with builder.if_scope(te.all(left[0] < middle, right[0] < end)):
                    compare()
                merged[i] = order[te.if_then_else(takes_right[0] > 0, right[0], left[0])]
                left[0] += 1 - takes_right[0]
                right[0] += takes_right[0]
            with builder.for_range(0, count, "i") as i:
                order[i] = merged[i]
            run[0] *= 2
        return builder.get()

    found: te.Tensor = te.extern([(count,)] * 2, [x], body, "T_row_order", ["int64"] * 2)[0]
    return found


def _inverse(order: te.Tensor) -> te.Tensor:
    """Of a permutation, so no two iterations write one element."""

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        with builder.for_range(0, order.shape[0], "i", kind="parallel") as i:
            builder.buffer_ptr(outs[0])[ins[0][i]] = i
        return builder.get()

    found: te.Tensor = te.extern([order.shape], [order], body, "T_ranks", "int64")
    return found


@te.tag_scope("unique")
def unique(
    data: te.Tensor, is_sorted: bool = True, return_counts: bool = False, dtype: Any = "int32"
) -> list[te.Tensor]:
    """The distinct elements of a vector, or the distinct slices along a tensor's first axis.

    It returns those, ascending or else in order of appearance; the index of each one's first
    appearance; the place of each element of `data` among them; their number, as a vector of one;
    and with `return_counts` how often each appears. Beyond their number there are zeros. NaN
    equals itself, and is the largest value. All but the first result are of `dtype`.
    """
    if _checks.tensor("unique", "data", data).ndim == 0:
        raise _checks.error("unique", "data must have at least one axis")
    name, (length, *inner) = _checks.dtype("unique", "dtype", dtype), _checks.shape_of(data)
    rows = reshape(
        cast(data, "uint8") if data.dtype == "bool" else data, (length, math.prod(inner))
    )
    order = _row_order(rows)
    ranks, column = _inverse(order), te.reduce_axis((0, rows.shape[1]), "column")

    def starts_a_run(_: Scalar, i: Scalar) -> Scalar:
        pair = (rows(order(n), column) for n in (i, te.max(i - 1, 0)))
        return te.max(_differ(*pair), column, init=i.equal(0))

    is_new = compute((1, length), starts_a_run, "T_unique_is_new")
    runs = Chosen(is_new)
    count = runs.counts(0)

    def run_of(i: Scalar) -> Scalar:
        return runs.totals(0, ranks(i)) - 1

    def first_of(run: Scalar) -> Scalar:  # the sort is stable
        return order(runs.places(0, run))

    if not is_sorted:
        firsts = Chosen(compute((1, length), lambda _, i: is_new(0, ranks(i)), "T_unique_is_first"))

    def run_at(n: Scalar) -> Scalar:
        return n if is_sorted else run_of(firsts.places(0, n))

    def place(i: Scalar) -> Scalar:
        return run_of(i) if is_sorted else firsts.totals(0, first_of(run_of(i))) - 1

    def size(run: Scalar) -> Scalar:
        end = te.if_then_else(run + 1 < count, runs.places(0, run + 1), length)
        return end - runs.places(0, run)

    def value(n: Scalar, *at: Scalar) -> Scalar:
        return te.if_then_else(n < count, data(first_of(run_at(n)), *at), te.const(0, data.dtype))

    def of_each_run(function: Any, label: str) -> te.Tensor:
        def element(n: Scalar) -> Scalar:
            return te.if_then_else(n < count, function(run_at(n)), 0).astype(name)

        return compute([length], element, f"T_unique_{label}")

    integers = [
        of_each_run(first_of, "indices"),
        compute([length], lambda i: place(i).astype(name), "T_unique_inverse"),
        compute([1], lambda _: count.astype(name), "T_unique_number"),
        *([of_each_run(size, "counts")] if return_counts else []),
    ]
    held = (_checks.require_held("unique", x, length, "counts") for x in integers)
    return [compute(data.shape, value, "T_unique"), *held]
