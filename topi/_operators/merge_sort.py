"""A stable merge sort of rows, as the body of an extern stage.

A row is cut into pieces. A task sorts each by insertion. Then every round merges pairs of sorted
runs, again with one task for each piece of the result, which finds its inputs by bisection. So
one long row is as parallel as many short ones. A run keeps only as many elements as are wanted,
which makes the first k of n cost O(n log k).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import te
from topi._checks import Scalar, Size, fixed
from topi._indices import inserted, spliced, unflattened

_PIECE = 32
# Where at most so many are wanted, insertion drops most elements at once, so pieces are longer.
_FEW, _PIECE_FOR_FEW = 64, 512
_MOST_ROUNDS = 40  # for rows longer than any memory


class MergeSort:
    """Fills the outputs "values" and "indices", or one of them, with the start of each sorted row.

    A second input says how many leading elements of each row take part. The rest stay in place.
    """

    def __init__(self, ins: list[Any], outs: dict[str, Any], axis: int, ascending: bool) -> None:
        self.builder = te.tir.ir_builder.create()
        self.data, self.counts = ins[0], ins[1] if len(ins) > 1 else None
        self.outs = {name: self.builder.buffer_ptr(out) for name, out in outs.items()}
        self.axis, self.ascending = axis, ascending
        self.others = spliced(self.data.shape, axis)
        self.length, self.wanted = self.data.shape[axis], next(iter(outs.values())).shape[axis]
        few = (fixed(self.wanted) or math.inf) <= _FEW < (fixed(self.length) or math.inf)
        self.piece = _PIECE_FOR_FEW if few else _PIECE
        # Each round reads one side and writes the other.
        shape = (2, math.prod(self.others), self.length)
        self.keys = self.builder.allocate(self.data.dtype, shape, "keys")
        self.arrays = {"values": self.keys}
        if "indices" in outs:
            self.arrays["indices"] = self.builder.allocate(outs["indices"].dtype, shape, "origins")

    def body(self) -> Any:
        # A logarithm, written in the operations that the host of a GPU can evaluate.
        widths = (self.piece << number for number in range(_MOST_ROUNDS))
        rounds = sum(te.if_then_else(self.length > width, 1, 0) for width in widths)
        with self._tasks(self.length) as (row, start):
            self._insert(row, start)
        with (
            self.builder.for_range(0, rounds, "round") as number,
            self._tasks(self.length) as (row, start),
        ):
            width = self.builder.let("width", te.const(self.piece, "int64") << number)
            self._merge(row, start, width, number % 2)
        with self._tasks(self.wanted) as (row, start):
            self._store(row, start, self.builder.let("side", rounds % 2))
        return self.builder.get()

    @contextmanager
    def _tasks(self, length: Size) -> Iterator[tuple[Scalar, Scalar]]:
        """A parallel loop over the row and the start of each piece."""
        pieces = te.tir.ceildiv(length, self.piece)
        count = math.prod(self.others) * pieces
        with self.builder.for_range(0, count, "task", kind="parallel") as task:
            yield (
                self.builder.let("row", task // pieces),
                self.builder.let("start", task % pieces * self.piece),
            )

    def _variable(self, name: str, value: Scalar) -> Any:
        cell = self.builder.allocate("int64", (1,), name, "local")
        cell[0] = value
        return cell

    def _count(self, row: Scalar) -> Scalar:
        if self.counts is None:
            return self.length
        return self.builder.let("count", te.max(te.min(self.counts[row], self.length), 0))

    def _place(self, row: Scalar, index: Scalar) -> tuple[Scalar, ...]:
        return inserted(unflattened(row, self.others), self.axis, index)

    def _precedes(self, a: Scalar, b: Scalar) -> Scalar:
        """Whether `a` is strictly before `b`, with NaN as the largest value."""
        small, large = (a, b) if self.ascending else (b, a)
        return te.all(~(small >= large), ~te.isnan(small))

    def _insert(self, row: Scalar, start: Scalar) -> None:
        builder, keys = self.builder, self.keys
        with builder.for_range(
            start, te.min(start + self.piece, self._count(row)), "index"
        ) as index:
            key = builder.let("key", self.data[self._place(row, index)])
            # The place after the wanted ones takes whatever drops out.
            gap = self._variable("gap", te.min(index, start + self.wanted))
            before = (0, row, gap[0] - 1)
            with builder.while_loop(te.all(gap[0] > start, self._precedes(key, keys[before]))):
                for array in self.arrays.values():
                    array[0, row, gap[0]] = array[before]
                gap[0] -= 1
            for name, array in self.arrays.items():
                array[0, row, gap[0]] = key if name == "values" else index

    def _merge(self, row: Scalar, start: Scalar, width: Scalar, side: Scalar) -> None:
        builder, count = self.builder, self._count(row)
        left = builder.let("left", start & -(2 * width))
        right = builder.let("right", left + width)
        left_end, right_end = (
            builder.let("end", te.max(te.min(run + te.min(width, self.wanted), count), run))
            for run in (left, right)
        )
        stop = te.min(start + self.piece, left_end + (right_end - right), left + self.wanted)

        def right_first(i: Scalar, j: Scalar) -> Scalar:
            return self._precedes(self.keys[side, row, j], self.keys[side, row, i])

        with builder.if_scope(start < stop):
            # The next elements of the two runs, i and j, have i + j = right + the place to fill.
            i = self._variable("i", te.max(left, start - (right_end - right)))
            high = self._variable("high", te.min(start, left_end))
            with builder.while_loop(i[0] < high[0]):
                middle = builder.let("middle", (i[0] + high[0]) >> 1)
                too_far = builder.let("too_far", right_first(middle, right + start - middle - 1))
                high[0] = te.if_then_else(too_far, middle, high[0])
                i[0] = te.if_then_else(too_far, i[0], middle + 1)
            with builder.for_range(start, stop, "place") as place:
                j = builder.let("j", right + place - i[0])
                goes_first = te.any(i[0] >= left_end, right_first(i[0], j))
                from_right = builder.let("from_right", te.all(j < right_end, goes_first))
                source = builder.let("source", te.if_then_else(from_right, j, i[0]))
                for array in self.arrays.values():
                    array[1 - side, row, place] = array[side, row, source]
                i[0] += (~from_right).astype("int64")

    def _store(self, row: Scalar, start: Scalar, side: Scalar) -> None:
        count = self._count(row)
        with self.builder.for_range(
            start, te.min(start + self.piece, self.wanted), "index"
        ) as index:
            place = self._place(row, index)
            for name, out in self.outs.items():
                unsorted = self.data[place] if name == "values" else index.astype(out.dtype)
                out[place] = te.if_then_else(
                    index < count, self.arrays[name][side, row, index], unsorted
                )
