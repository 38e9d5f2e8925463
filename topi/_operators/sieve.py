"""Finds the few elements of a row that may be among its first k, in two vectorized passes.

The row is dealt out into at least 2 k groups. The k-th of the groups' best elements is a limit:
k elements are no worse than it, so none that is worse is wanted. About 1.4 k pass in a row of
distinct values. A group takes elements from all along the row, so a sorted one does as well.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import te
from topi._checks import Scalar, Size
from topi._operators.merge_sort import LONG_PIECE, KeyRows, MergeSort, tasks, variable

# In a shorter row, or one with fewer times k elements, the passes cost as much as they save.
_SHORTEST_ROW, _LEAST_RATIO = 256, 8
_GROUPS_PER_TASK, _LARGEST_GROUP = 32, 512
_CHUNKS = 32  # of a piece: one for each bit of a word
_LANES = LONG_PIECE // _CHUNKS


def is_worth_sieving(length: Size, wanted: Size) -> Scalar:
    return te.all(length >= _SHORTEST_ROW, wanted * _LEAST_RATIO <= length)


class Sieve:
    """Emits the search for each row's limit. Where the sizes do not suit, all elements pass."""

    def __init__(self, builder: Any, rows: KeyRows, wanted: Size) -> None:
        self.builder, self.rows, self.wanted = builder, rows, wanted
        self.applies = is_worth_sieving(rows.length, wanted)
        least = te.max(2 * wanted, rows.length // _LARGEST_GROUP)
        blocks = te.if_then_else(self.applies, te.tir.ceildiv(least, _GROUPS_PER_TASK), 0)
        groups = blocks * _GROUPS_PER_TASK
        bests = builder.allocate(rows.dtype, (rows.count, groups), "bests")
        with tasks(builder, rows.count, blocks) as (row, block):
            self._find_bests(bests, row, block * _GROUPS_PER_TASK, groups)
        of_bests = replace(rows, length=groups, key=lambda row, group: bests[row, group])
        self.bests = MergeSort(builder, of_bests, wanted)
        self.bests.run()

    def _find_bests(self, bests: Any, row: Scalar, first: Scalar, groups: Size) -> None:
        """Leaves out the end of a row that does not fill the groups. The limit stays valid."""
        builder, rows = self.builder, self.rows
        best = builder.allocate(rows.dtype, (_GROUPS_PER_TASK,), "best", "local")
        lanes = functools.partial(builder.for_range, 0, _GROUPS_PER_TASK, "lane", kind="vectorize")
        with lanes() as lane:
            best[lane] = rows.key(row, first + lane)
        with builder.for_range(1, rows.length // groups, "step") as step, lanes() as lane:
            key = builder.let("key", rows.key(row, step * groups + first + lane))
            best[lane] = te.if_then_else(rows.precedes(key, best[lane]), key, best[lane])
        with lanes() as lane:
            bests[row, first + lane] = best[lane]

    def visit(
        self, row: Scalar, start: Scalar, end: Scalar, offer: Callable[[Scalar], None]
    ) -> None:
        """Offers the elements of a long piece that pass, and those after its last whole chunk."""
        builder, rows = self.builder, self.rows
        chunks = builder.let("chunks", te.if_then_else(self.applies, (end - start) // _LANES, 0))
        with builder.if_scope(chunks > 0):
            limit = builder.let("limit", self.bests.result("values", row, self.wanted - 1))

            def passes(index: Scalar) -> Scalar:
                return ~rows.precedes(limit, rows.key(row, index))

            # Each lane has a bit for each chunk, from the top one down.
            hits = builder.allocate("uint32", (_LANES,), "hits", "local")
            top = te.const(1 << _CHUNKS - 1, "uint32")
            lanes = functools.partial(builder.for_range, 0, _LANES, "lane", kind="vectorize")
            with lanes() as lane:
                hits[lane] = 0
            with builder.for_range(0, chunks, "chunk") as chunk, lanes() as lane:
                bit = top >> chunk.astype("uint32")
                hits[lane] |= te.if_then_else(passes(start + chunk * _LANES + lane), bit, 0)
            found = functools.reduce(operator.or_, (hits[n] for n in range(_LANES)))
            pending = variable(builder, "pending", found, "uint32")
            with builder.while_loop(pending[0] != 0):
                number = builder.let("number", te.tir.clz(pending[0]).astype("uint32"))
                pending[0] ^= top >> number
                first = builder.let("first", start + number.astype("int64") * _LANES)
                with (
                    builder.for_range(first, first + _LANES, "index") as index,
                    builder.if_scope(passes(index)),
                ):
                    offer(index)
        with builder.for_range(start + chunks * _LANES, end, "index") as index:
            offer(index)
