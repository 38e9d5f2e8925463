"""Infers the part of each stage that is computed at its place, and sizes its buffer.

Consumers are visited first. Loops at or outside the attach point are fixed and those inside
range, so a read's index has a base, which moves with the fixed loops, and a size, which does
not. On a GPU, the threads that a stage spans range too. The buffer has that size. Guards then
narrow what is computed in it.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Interval, Relaxer
from te.arith.simplify import maximum, minimum, simple_form, simplify
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ONE, ZERO, Expr, Range, Var, integer
from te.ir.layouts import Layout, swizzle_bytes, swizzled
from te.schedule.lowering.graph import Dimension, Graph, Node, Region, tile_size
from te.schedule.lowering.loops import Loops
from te.schedule.lowering.needed import needed_condition
from te.schedule.lowering.scans import steps as scan_steps
from te.schedule.lowering.scans.folding import choose_windows
from te.schedule.scans.reach import columns_of
from te.tensor import ScanOp

# A constant size up to this is kept, though a tensor of symbolic size may turn out smaller.
_MODEST_SIZE = 1 << 16


def infer_regions(graph: Graph, facts: Facts) -> None:
    for node in reversed(graph.nodes):
        inside, steps = facts, dict[Var, Expr]()
        if node.parent is not None:
            inside, steps = (
                node.parent.loops.facts[node.position + 1],
                dict(node.parent.loops.steps),
            )
        if isinstance(node.op, ScanOp):
            node.region = _scan_region(node, inside, facts)
        elif node.scan is not None:
            node.region = scan_steps.written_by(node, steps)
        else:
            node.region = _region(node, inside, steps, facts)
            node.region.conditions += scan_steps.limits_of(node) if node.cell else []
        node.loops = Loops(node, inside, steps)
        node.buffers = _buffers(node, facts)


def _region(node: Node, facts: Facts, steps: Mapping[Var, Expr], outermost: Facts) -> Region:
    box = [Range(*(walk.substitute(bound, steps) for bound in bounds)) for bounds in node.box]
    opaque = node.formula is None or any(c.formula is None for c in node.consumers)
    if (
        opaque
        or node.is_argument
        or node.stage.is_output
        or (node.parent is None and not node.conditions)
    ):
        return Region([Dimension.of(bounds) for bounds in box], list(node.conditions))

    needed = read_intervals(node, node.consumers, node.parent, node.position, facts)
    close = needed
    if node.parent is not None and not node.stage._rolling:
        close = read_intervals(node, node.consumers, node.parent, node.position, facts, tight=True)
    anywhere, region = _anywhere(node, facts), Region([])
    for axis, bounds, interval, tight in zip(node.axes, box, needed, close, strict=True):
        base, size = _extent(
            interval, bounds, axis.bounds.extent, anywhere, outermost, node.is_tile
        )
        dimension = Dimension.of(Range(base, size))
        if not node.stage._rolling:
            dimension = replace(
                dimension, low=tight.low or dimension.low, high=tight.high or dimension.high
            )
            region.conditions.append(
                make.within(axis, dimension.low.expr(), (dimension.high + 1).expr())
            )
        region.dimensions.append(dimension)
        region.conditions.append(make.within(axis, bounds.min, make.add(*bounds)))
    region.conditions += node.conditions
    if node.parent is not None and not node.stage._rolling and not node.spans:
        region.conditions.append(needed_condition(node, [d.size for d in region.dimensions], facts))
    return region


def _scan_region(node: Node, facts: Facts, outermost: Facts) -> Region:
    """Covers the columns that are read, up to the last step that is. Also sets the windows."""
    assert isinstance(node.op, ScanOp)
    region = Region([Dimension.of(axis.bounds) for axis in node.axes])
    if any(consumer.formula is None for consumer in node.consumers):
        node.windows = [None] * len(node.tensors)
        return region

    def read(consumers: list[Node], **options: Any) -> list[Interval]:
        return read_intervals(node, consumers, node.parent, node.position, facts, **options)

    times: dict[int, Interval] = {}
    for slot, tensor in enumerate(node.tensors):
        if slot in node.passed:
            times[slot] = Interval.counting(ZERO, tensor.shape[0])
        elif readers := [x for x in node.consumers if tensor in x.loads]:
            times[slot] = read(readers, only=tensor)[0]
    last = functools.reduce(Relaxer({}, facts).union, times.values()).high
    last = last or form_of(node.tensors[0].shape[0]) - 1
    region.conditions.append(make.le(node.op.scan_axis, last.expr()))
    node.windows = choose_windows(node, {slot: x.low for slot, x in times.items()}, last, facts)
    if node.parent is None or node.is_argument:
        return region
    needed, close = read(node.consumers), read(node.consumers, tight=True)
    for n in columns_of(node.op):
        bounds, tight = node.axes[n].bounds, close[n + 1]
        place = _extent(
            needed[n + 1], bounds, bounds.extent, _anywhere(node, facts), outermost, node.is_tile
        )
        own, whole = Dimension.of(place), region.dimensions[n]
        low = maximum(tight.low or own.low, whole.low, facts)
        high = minimum(tight.high or own.high, whole.high, facts)
        region.dimensions[n] = replace(own, low=low, high=high)
        region.conditions.append(make.within(node.axes[n], low.expr(), (high + 1).expr()))
    scan_steps.resume_if_it_can(node, region, last)
    return region


def _anywhere(node: Node, facts: Facts) -> Relaxer:
    """With all the loops around `node` ranging."""
    relaxer = Relaxer({}, facts)
    for outer, position in reversed(list(_path(node, None))):
        outer.loops.relax(relaxer, 0, position + 1)
    return relaxer


def _extent(
    needed: Interval, box: Range, declared: Expr, anywhere: Relaxer, facts: Facts, is_tile: bool
) -> Range:
    """A base and a size that hold the part of `needed` that lies in `box`, or a tile all of it."""
    if not box.extent.variables.isdisjoint(anywhere.ranges):
        box = Range(ZERO, declared)
    whole = form_of(box.extent)
    if needed.low is None or needed.high is None:
        return box
    widths = [needed.high - needed.low] + ([needed.width] if needed.width else [])
    sizes = [most + 1 for width in widths if (most := anywhere.of(width).high) is not None]
    if not sizes:
        return box
    size = simple_form(sizes[-1].expr(), facts)
    if facts.nonnegative(size - sizes[0]):
        size = simple_form(sizes[0].expr(), facts)
    if is_tile and size.value is not None:
        return Range(needed.low.expr(), tile_size(size.expr()))
    if facts.nonnegative(size - whole):
        return box
    if size.value is not None and size.value <= _MODEST_SIZE:
        return Range(needed.low.expr(), make.maximum(size.value, 0))
    if facts.nonnegative(whole - size):
        return Range(needed.low.expr(), size.expr())
    base = maximum(needed.low, form_of(box.min), anywhere.facts)
    return Range(base.expr(), minimum(size, whole, facts).expr())


def _path(node: Node, stop: Node | None) -> Iterator[tuple[Node, int]]:
    """The stages around `node` from the inside out, each with the loop that encloses it."""
    while node.parent is not None and node is not stop:
        yield node.parent, node.position
        node = node.parent


def read_intervals(
    producer: Node,
    consumers: list[Node],
    scope: Node | None,
    position: int,
    facts: Facts,
    tight: bool = False,
    only: ir.Buffer | None = None,
) -> list[Interval]:
    """What `consumers` read of `producer` during one iteration of a loop of `scope`.

    For the producer itself, it is what it writes.
    """
    found: list[Interval] | None = None
    outer = Relaxer({}, facts)
    for consumer in consumers:
        relaxer = Relaxer({}, consumer.loops.element_facts[-1], tight)
        for node, last in reversed(list(_path(producer, None))) if producer.spans else ():
            node.loops.relax_bound(relaxer, last + 1, producer.spans)
        for node, last in reversed(list(_path(consumer, scope))):
            node.loops.relax(relaxer, position + 1 if node is scope else 0, last + 1)
        indices = consumer.loops.relaxed_indices(relaxer, position + 1 if consumer is scope else 0)
        reads = (
            [producer.axes]
            if consumer is producer
            else [x.args for x in consumer.loads_of(producer) if only in (None, x.buffer)]
        )
        for read in reads:
            forms = (simple_form(walk.substitute(index, indices), relaxer.facts) for index in read)
            intervals = [relaxer.of(form) for form in forms]
            found = intervals if found is None else list(map(outer.union, found, intervals))
    assert found is not None
    return found


def _swizzled(node: Node, shape: Sequence[Expr]) -> Layout | None:
    call = node.stage.calls.get("swizzle")
    if call is None or not node.on_gpu or node.scope not in ir.SHARED:
        return None
    sizes = [integer(simplify(size, Facts())) or 0 for size in shape]
    is_matrix = len(sizes) > 1 and all(sizes) and not node.stage._alignments
    if not is_matrix or not swizzle_bytes(sizes[-1] * dtypes.itemsize(node.tensors[0].dtype)):
        call.refuse_late(
            f"the buffer must have a constant shape, no padding, and rows of a multiple of 32 "
            f"bytes. That of {node.name} is {list(shape)}."
        )
    return swizzled(sizes, dtypes.itemsize(node.tensors[0].dtype))


def _buffers(node: Node, facts: Facts) -> list[ir.Buffer]:
    if node.scan is not None:
        return [node.scan.buffers[node.state]]
    if (node.is_argument and not node.windows) or not node.is_computed:
        return node.tensors
    shapes = [tensor.shape for tensor in node.tensors]
    sizes = tuple(dimension.size for dimension in node.region.dimensions)
    if node.formula is not None:
        shapes = [sizes] * len(shapes)
    for slot, window in enumerate(node.windows):
        steps = shapes[slot][0] if window is None else make.index(window)
        rest = shapes[slot][len(sizes) + 1 :]
        shapes[slot] = steps, *sizes, *(map(tile_size, rest) if node.is_tile else rest)
    alignments = tuple((dimension, *rule) for dimension, rule in node.stage._alignments.items())
    # A lone index is a position, so a padded vector needs a second dimension.
    extra = (ONE,) if alignments and len(shapes[0]) == 1 else ()
    return [
        tensor
        if slot in node.passed
        else replace(
            tensor,
            shape=tuple(simplify(make.maximum(x, 0), facts) for x in shape) + extra,
            alignments=alignments,
            scope=node.scope,
            layout=_swizzled(node, shape),
        )
        for slot, (tensor, shape) in enumerate(zip(node.tensors, shapes, strict=True))
    ]
