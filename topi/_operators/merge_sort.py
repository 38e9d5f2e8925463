"""A stable merge sort of rows, as statements of an extern stage.

A row is cut into pieces. A task sorts each by insertion. Then every round merges pairs of sorted
runs, again with one task for each piece of the result, which finds its inputs by bisection. So
one long row is as parallel as many short ones. A run keeps only as many elements as are wanted,
which makes the first k of n cost O(n log k).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import te
from topi._checks import Scalar, Size

# Where few elements are kept, insertion drops most at once, so pieces are longer.
_PIECE, LONG_PIECE, _FEW = 32, 512, 64
_MOST_ROUNDS = 40  # for rows longer than any memory


def is_below(a: Scalar, b: Scalar) -> Scalar:
    """`a < b`, with NaN as the largest value."""
    return te.all(~(a >= b), ~te.isnan(a))


@dataclass(frozen=True)
class KeyRows:
    """What is sorted, and in which direction."""

    count: Size
    length: Size
    dtype: str
    key: Callable[[Scalar, Scalar], Scalar]  # of a row and an index
    ascending: bool

    def precedes(self, a: Scalar, b: Scalar) -> Scalar:
        """Whether `a` is strictly before `b`."""
        return is_below(a, b) if self.ascending else is_below(b, a)


# Given a row and the ends of a piece, calls the function on each index that takes part, in order.
Visit = Callable[[Scalar, Scalar, Scalar, Callable[[Scalar], None]], None]


@contextmanager
def tasks(builder: Any, rows: Size, pieces: Size) -> Iterator[tuple[Scalar, Scalar]]:
    """A parallel loop over the rows and the pieces of each."""
    with builder.for_range(0, rows * pieces, "task", kind="parallel") as task:
        yield builder.let("row", task // pieces), builder.let("piece", task % pieces)


def variable(builder: Any, name: str, value: Scalar, dtype: str = "int64") -> Any:
    cell = builder.allocate(dtype, (1,), name, "local")
    cell[0] = value
    return cell


class MergeSort:
    """Sorts the first `wanted` of each row: their "values", and "indices" if those have a dtype.

    `is_sparse` says that few elements of a piece will take part.
    """

    def __init__(
        self,
        builder: Any,
        rows: KeyRows,
        wanted: Size,
        index_dtype: str | None = None,
        is_sparse: Scalar = False,
    ) -> None:
        self.builder, self.rows, self.wanted = builder, rows, wanted
        is_long = te.any(is_sparse, te.all(wanted <= _FEW, wanted < rows.length))
        self.piece = te.if_then_else(is_long, LONG_PIECE, _PIECE)
        self.pieces = te.tir.ceildiv(rows.length, self.piece)
        self.room = te.min(self.piece, wanted)  # that a run has for each of its pieces
        # A logarithm, written in the operations that the host of a GPU can evaluate.
        steps = (te.if_then_else(self.pieces > 1 << n, 1, 0) for n in range(_MOST_ROUNDS))
        self.rounds = builder.let("rounds", sum(steps))
        # Each round reads one side and writes the other.
        shape = (2, rows.count, self.pieces * self.room)
        self.keys = builder.allocate(rows.dtype, shape, "keys")
        self.arrays = {"values": self.keys}
        if index_dtype is not None:
            self.arrays["indices"] = builder.allocate(index_dtype, shape, "origins")
        # Of each run, at its first piece.
        self.sizes = builder.allocate("int64", (2, rows.count, self.pieces), "sizes")

    def run(self, visit: Visit | None = None) -> None:
        builder, count = self.builder, self.rows.count
        with tasks(builder, count, self.pieces) as (row, piece):
            self._insert(row, piece, visit or self.visit_all)
        with builder.for_range(0, self.rounds, "round") as number:
            width = builder.let("width", te.const(1, "int64") << number)  # of a run, in pieces
            pairs = builder.let("pairs", (self.pieces + 2 * width - 1) >> (number + 1))
            parts = builder.let("parts", te.min(2 * width, te.tir.ceildiv(self.wanted, self.piece)))
            with tasks(builder, count, pairs * parts) as (row, task):
                first = builder.let("first", task // parts * 2 * width)
                self._merge(row, first, width, task % parts * self.piece, number % 2)

    def result(self, name: str, row: Scalar, index: Scalar) -> Scalar:
        return self.arrays[name][self.rounds % 2, row, index]

    def visit_all(
        self, row: Scalar, start: Scalar, end: Scalar, offer: Callable[[Scalar], None]
    ) -> None:
        with self.builder.for_range(start, end, "index") as index:
            offer(index)

    def _insert(self, row: Scalar, piece: Scalar, visit: Visit) -> None:
        builder, keys, precedes = self.builder, self.keys, self.rows.precedes
        base = builder.let("base", piece * self.room)
        end = variable(builder, "end", base)

        def offer(index: Scalar) -> None:
            key, last = builder.let("key", self.rows.key(row, index)), base + self.room - 1
            with builder.if_scope(te.any(end[0] <= last, precedes(key, keys[0, row, last]))):
                gap = variable(builder, "gap", te.min(end[0], last))
                end[0] = gap[0] + 1
                before = (0, row, gap[0] - 1)
                with builder.while_loop(te.all(gap[0] > base, precedes(key, keys[before]))):
                    for array in self.arrays.values():
                        array[0, row, gap[0]] = array[before]
                    gap[0] -= 1
                for name, array in self.arrays.items():
                    array[0, row, gap[0]] = key if name == "values" else index

        start = builder.let("start", piece * self.piece)
        visit(row, start, te.min(start + self.piece, self.rows.length), offer)
        self.sizes[0, row, piece] = end[0] - base

    def _merge(self, row: Scalar, first: Scalar, width: Scalar, done: Scalar, side: Scalar) -> None:
        """One piece, after `done` elements, of the merge of the two runs from piece `first`."""
        builder, second = self.builder, first + width
        left, right = (builder.let("run", piece * self.room) for piece in (first, second))
        left_size = builder.let("left_size", self.sizes[side, row, first])
        right_size = builder.let(
            "right_size", te.if_then_else(second < self.pieces, self.sizes[side, row, second], 0)
        )
        size = builder.let("size", te.min(left_size + right_size, self.wanted))
        left_end, right_end = left + left_size, right + right_size
        start = builder.let("start", left + done)
        stop = te.min(start + self.piece, left + size)
        with builder.if_scope(start == left):
            self.sizes[1 - side, row, first] = size

        def right_first(i: Scalar, j: Scalar) -> Scalar:
            return self.rows.precedes(self.keys[side, row, j], self.keys[side, row, i])

        with builder.if_scope(start < stop):
            # The next elements of the two runs, i and j, have i + j = right + the place to fill.
            i = variable(builder, "i", te.max(left, start - right_size))
            high = variable(builder, "high", te.min(start, left_end))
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
