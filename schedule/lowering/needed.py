"""Narrows a region that is not a box.

A tile of a fused loop may wrap from the end of one row to the start of the next, and far-apart
reads leave a gap between them. The bounding box is then much more than is read. This builds a
condition for "some consumer reads this element", by following the element back through each
read to the loops of the stage that the producer is attached to. Wherever it is unsure it says
yes, and it says yes for an element whenever it does for one that reads it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.interval import Interval, Relaxer
from te.arith.simplify import simple_form
from te.ir import make, walk
from te.ir.expr import TRUE, Expr, IterVar, integer
from te.schedule.lowering.graph import Node
from te.schedule.relations import Fuse, Split

_MOST_ALTERNATIVES = 12
_LONGEST_CHAIN = 16
_SYMBOLIC_WIDTH = 64  # a guess, for comparing volumes


class _Span(NamedTuple):
    low: Expr
    high: Expr  # inclusive


class _Reach(NamedTuple):
    """One index of a read: `scale * axis` plus something between `low` and `high`."""

    axis: IterVar
    scale: int
    low: Form
    high: Form


_Read = list[_Reach | None]
_Box = dict[IterVar, _Span]


def needed_condition(node: Node, sizes: Sequence[Expr], facts: Facts) -> Expr:
    assert node.parent is not None
    boxes: list[_Box] = []
    for box in _boxes(node, {axis: _Span(axis, axis) for axis in node.axes}, node.parent, facts, 0):
        if box is None or len(boxes) == _MOST_ALTERNATIVES:
            return TRUE
        boxes.append(box)
    if not _wraps(node.parent, node.position) and (
        len(boxes) == 1 or _is_dense(node, sizes, boxes)
    ):
        return TRUE
    return make.any_of(_is_visited(node.parent, node.position, box) for box in boxes)


def _is_dense(node: Node, sizes: Sequence[Expr], boxes: list[_Box]) -> bool:
    """Whether the reads are so close together that one of them fills half of the region."""
    share = 1.0
    for axis, size in zip(node.axes, sizes, strict=True):
        lows = [form_of(s.low) for box in boxes for s in box.values() if axis in s.low.variables]
        shifts = [(low - lows[0]).value for low in lows]
        if None in shifts:
            return False
        spread = max(s or 0 for s in [*shifts, 0]) - min(s or 0 for s in [*shifts, 0])
        share *= 1 - spread / max(integer(size) or math.inf, 1)
    return share >= 0.5


def _boxes(node: Node, box: _Box, scope: Node, facts: Facts, depth: int) -> Iterator[_Box | None]:
    """Boxes that hold every element of `scope` that needs an element of `node` in `box`."""
    if node is scope:
        yield box
    elif (
        node.formula is None
        or node.scan
        or (depth and node.stage._rolling)
        or depth > _LONGEST_CHAIN
    ):
        yield None
    else:
        for consumer in node.consumers:
            # Loaded bounds are read before the guards of the consumer's inner loops.
            if consumer.formula is None or any(level.lets for level in consumer.loops.levels):
                yield None
            for read in _clusters(node, consumer, facts):
                yield from _boxes(consumer, _readers(node, box, read), scope, facts, depth + 1)


def _clusters(node: Node, consumer: Node, facts: Facts) -> list[_Read]:
    """The reads of `node`, in groups that fill at least half of their box."""
    relaxer = Relaxer({}, facts)
    for axis, bounds in zip(consumer.axes, consumer.box, strict=False):
        relaxer.relax(axis, *(walk.substitute(x, consumer.loops.outer) for x in bounds))
    if consumer.formula is not None and (reduction := consumer.formula.reduction) is not None:
        for axis, bounds in zip(reduction.axes, reduction.ranges, strict=True):
            relaxer.relax(axis, *bounds)
    loads = consumer.loads_of(node)
    reads = [
        [_reach(simple_form(x, facts), consumer, relaxer) for x in item.args] for item in loads
    ]
    if (everything := _joined(reads)) is not None:
        return [everything]
    groups: list[list[_Read]] = []
    for read in reads:
        group = next((group for group in groups if _joined([*group, read]) is not None), None)
        if group is None:
            groups.append(group := [])
        group.append(read)
        if len(groups) > _MOST_ALTERNATIVES:
            return [[None] * len(read)]
    return [box for box in map(_joined, groups) if box is not None]


def _reach(index: Form, consumer: Node, relaxer: Relaxer) -> _Reach | None:
    for axis in consumer.axes:
        if scale := index.slope(axis):
            rest: Interval = relaxer.of(index.without(axis))
            if rest.low is not None and rest.high is not None:
                # In a scan, a bound may depend on a step that ranges inside the attach point.
                fixed = not consumer.cell or not (rest.low.terms or rest.high.terms)
                return _Reach(axis, scale, rest.low, rest.high) if fixed else None
    return None


def _joined(reads: Sequence[_Read]) -> _Read | None:
    """The box around `reads`, if they fill half of it."""
    box: _Read = []
    for column in zip(*reads, strict=True):
        first = column[0]
        alike = [
            x for x in column if x and first and x.axis is first.axis and x.scale == first.scale
        ]
        if first is None or len(alike) < len(column):
            box.append(None)
            if any(column):
                return None
            continue
        lows, highs = [x.low - first.low for x in alike], [x.high - first.high for x in alike]
        if any(shift.terms for shift in lows + highs):
            return None
        least, most = min(x.constant for x in lows), max(x.constant for x in highs)
        box.append(first._replace(low=first.low + least, high=first.high + most))
    return box if _volume(box) <= 2 * sum(map(_volume, reads)) else None


def _volume(read: _Read) -> int:
    widths = (x.high - x.low + 1 for x in read if x is not None)
    return math.prod(width.value or _SYMBOLIC_WIDTH for width in widths)


def _readers(node: Node, box: _Box, read: _Read) -> _Box:
    readers: _Box = {}
    for axis, reach in zip(node.axes, read, strict=True):
        if reach is not None and axis in box:
            low = make.sub(box[axis].low, reach.high.expr())
            high = make.sub(box[axis].high, reach.low.expr())
            if reach.scale < 0:
                low, high = make.sub(0, high), make.sub(0, low)
            span = _Span(make.ceildiv(low, abs(reach.scale)), make.floordiv(high, abs(reach.scale)))
            readers[reach.axis] = _meet(readers.get(reach.axis, span), span)
    return readers


def _meet(a: _Span, b: _Span) -> _Span:
    return a if a is b else _Span(make.maximum(a.low, b.low), make.minimum(a.high, b.high))


def _wraps(scope: Node, position: int) -> bool:
    """Whether the attach point lies in the middle of a fused loop."""
    unfolding, leaves = scope.loops.unfolding, scope.stage._leaves
    decided = unfolding.covered(leaves[: position + 1]) | unfolding.covered(leaves[position + 1 :])
    return any(isinstance(r, Fuse) and r.fused not in decided for r in unfolding.relations)


def _is_visited(scope: Node, position: int, box: _Box) -> Expr:
    """Whether the loops inside `position` can reach an element in `box`."""
    loops = scope.loops
    extents, relations = loops.unfolding.extents, loops.unfolding.relations
    if any(isinstance(var, IterVar) for x in extents.values() for var in x.variables):
        return TRUE
    if any(level.lets for level in loops.levels):
        return TRUE
    fixed = loops.unfolding.covered(level.leaf for level in loops.levels[: position + 1])
    free = loops.unfolding.covered(level.leaf for level in loops.levels[position + 1 :])
    full = {axis: _Span(make.index(0), make.sub(extent, 1)) for axis, extent in extents.items()}

    # From the roots to the leaves: the values that each axis has in the box.
    wanted = dict(full)
    for axis, span in box.items():
        base = loops.ranges[axis].min
        wanted[axis] = _meet(_Span(make.sub(span.low, base), make.sub(span.high, base)), full[axis])
    for r in relations:
        if isinstance(r, Split):
            (low, high), width = wanted[r.parent], extents[r.inner]
            wanted[r.outer] = _Span(make.floordiv(low, width), make.floordiv(high, width))
            if r.outer in fixed:
                start = make.mul(loops.offsets[r.outer], width)
                wanted[r.inner] = _meet(
                    _Span(make.sub(low, start), make.sub(high, start)), full[r.inner]
                )
        elif isinstance(r, Fuse):
            wanted[r.fused] = _combined(wanted[r.outer], wanted[r.inner], extents[r.inner])

    # And back: the values that the loops give each axis, while the later ones are wanted.
    visited = full | {axis: _Span(loops.offsets[axis], loops.offsets[axis]) for axis in fixed}
    tests, is_point = [], all(_is_point(box.get(axis)) for axis in scope.axes)
    for r in reversed(relations):
        if isinstance(r, Split) and r.parent not in fixed | free:
            visited[r.parent] = _combined(visited[r.outer], visited[r.inner], extents[r.inner])
        elif isinstance(r, Fuse) and r.fused not in fixed | free:
            # This test is linear, so it becomes loop bounds. For one element it is also exact.
            tests += _overlap(visited[r.fused], wanted[r.fused])
            if not is_point:
                (low, high), inner, width = visited[r.fused], wanted[r.inner], extents[r.inner]
                first = make.ceildiv(make.sub(low, inner.high), width)
                visited[r.outer] = _Span(first, make.floordiv(make.sub(high, inner.low), width))
                tests.append(make.le(*visited[r.outer]))
    for axis in scope.axes:
        tests += _overlap(visited[axis], wanted[axis])
    return make.all_of(tests)


def _is_point(span: _Span | None) -> bool:
    return span is not None and (form_of(span.high) - form_of(span.low)).value == 0


def _overlap(a: _Span, b: _Span) -> list[Expr]:
    return [make.le(a.low, b.high), make.le(b.low, a.high)]


def _combined(outer: _Span, inner: _Span, width: Expr) -> _Span:
    return _Span(*(make.add(make.mul(a, width), b) for a, b in zip(outer, inner, strict=True)))
