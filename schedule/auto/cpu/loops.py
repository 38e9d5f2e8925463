"""The loops of a stage inside one task, and helpers for arranging them."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from te.ir.expr import IterVar
from te.schedule.auto.cpu.machine import Machine
from te.schedule.stage import Stage


@dataclass
class Block:
    """The part of a stage that a task computes."""

    stage: Stage
    loops: list[IterVar | None]  # for each spatial axis. None if the task has one index of it.
    extents: Sequence[int]
    far: Container[object] = ()  # the operations whose panels do not fit the inner caches

    def take(self, positions: Iterable[int]) -> list[IterVar]:
        return [loop for n in positions if (loop := self.loops[n]) is not None]

    def rest(self, *taken: Iterable[int]) -> list[int]:
        used = {n for positions in taken for n in positions}
        return [n for n in range(len(self.loops)) if n not in used]

    def fused(self, positions: Iterable[int]) -> IterVar | None:
        """One loop for these axes."""
        return fuse(self.stage, self.take(positions))

    def split(self, loop: IterVar | None, factor: int) -> tuple[IterVar | None, IterVar | None]:
        if loop is None or factor == 1:
            return loop, None
        return self.stage.split(loop, factor)

    def arrange(self, *loops: IterVar | None) -> None:
        """Makes these the innermost loops, in this order."""
        arrange(self.stage, [loop for loop in loops if loop is not None])

    def unroll(self, *loops: IterVar | None) -> None:
        for loop in loops:
            if loop is not None:
                self.stage.unroll(loop)

    def vectorize(self, loop: IterVar | None) -> None:
        if loop is not None:
            self.stage.vectorize(loop)


def arrange(stage: Stage, inner: Sequence[IterVar]) -> None:
    leaves = stage.leaf_iter_vars
    order = [*(leaf for leaf in leaves if leaf not in set(inner)), *inner]
    moved = [new for old, new in zip(leaves, order, strict=True) if old is not new]
    if moved:
        stage.reorder(*moved)


def fuse(stage: Stage, loops: Sequence[IterVar]) -> IterVar | None:
    if len(loops) < 2:
        return loops[0] if loops else None
    places = {leaf: n for n, leaf in enumerate(stage.leaf_iter_vars)}
    if any(places[loop] != places[loops[0]] + n for n, loop in enumerate(loops)):
        arrange(stage, loops)
    return stage.fuse(*loops)


def pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """The sizes that a split gives, each with how many there are."""
    whole, rest = divmod(extent, size)
    return [(n, count) for n, count in ((size, whole), (rest, 1)) if n and count]


def even_size(extent: int, most: int, step: int = 1) -> int:
    """A multiple of `step`, up to about `most`, that cuts `extent` into nearly equal pieces."""
    count = -(-extent // max(most, 1))
    for pieces_ in range(count, 2 * count):
        if extent % (pieces_ * step) == 0:
            return extent // pieces_
    return -(-extent // (count * step)) * step


def avoid_conflicts(
    stage: Stage, rows: IterVar, length: int | None, itemsize: int, machine: Machine
) -> None:
    """Pads rows to an odd count of cache lines, if every other one might share its cache sets."""
    if length is None or machine.conflicts(2 * length * itemsize):
        line = max(machine.line_bytes // itemsize, 1)
        stage.storage_align(rows, 2 * line, line)
