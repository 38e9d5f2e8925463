"""The part of the states that one run of a scan's cell computes."""

from collections.abc import Mapping
from dataclasses import replace

from te.arith.conditions import somewhere
from te.arith.form import Form, form_of
from te.arith.interval import Interval, Relaxer
from te.arith.simplify import maximum, minimum
from te.ir import make, walk
from te.ir.expr import TRUE, ZERO, Expr, IterVar, Range, Var
from te.ir.stmt import LoopKind
from te.schedule.lowering.graph import Dimension, Node, Region, tile_size
from te.schedule.relations import Skew, Split, descendants
from te.schedule.scans.reach import around, offsets_in
from te.tensor import ScanOp


def covered(scan: Node) -> list[Dimension]:
    """Along each axis of the scan, while its loops down to the cell's are fixed."""
    loops, stage = scan.loops, scan.stage
    extents, facts = loops.unfolding.extents, loops.plain_facts
    inside = stage._leaves[scan.step_position + 1 :]
    whole = loops.unfolding.covered(inside)

    def moved(part: Dimension, shift: Expr, limits: Dimension) -> Dimension:
        low = maximum(part.low + form_of(shift), limits.low, facts)
        high = minimum(part.high + form_of(shift), limits.high, facts)
        return Dimension(make.add(part.base, shift), part.size, low, high)

    def of(axis: IterVar) -> Dimension:
        everything = Dimension.of(Range(ZERO, extents[axis]))
        if axis in whole:
            return everything
        if not descendants(stage.relations, [axis]).isdisjoint(inside):
            for r in stage.relations:
                if isinstance(r, Split) and r.parent is axis:
                    if not descendants(stage.relations, [r.outer]).isdisjoint(inside):
                        return moved(_scaled(of(r.outer), extents[r.inner]), ZERO, everything)
                    start = make.mul(loops.offsets[r.outer], extents[r.inner])
                    return moved(of(r.inner), start, everything)
                if isinstance(r, Skew) and r.axis is axis:
                    shift = make.mul(loops.offsets[r.along], -r.factor)
                    return moved(of(r.skewed), shift, everything)
        return Dimension.of(Range(loops.offsets[axis], make.index(1)))

    pairs = zip(scan.axes, scan.region.dimensions, strict=True)
    return [moved(of(axis), dimension.base, dimension) for axis, dimension in pairs]


def _scaled(tiles: Dimension, width: Expr) -> Dimension:
    """The elements of these whole tiles."""
    low, end = (form_of(make.mul(x.expr(), width)) for x in (tiles.low, tiles.high + 1))
    return Dimension(make.mul(tiles.base, width), make.mul(tiles.size, width), low, end - 1)


def written_by(writer: Node, steps: Mapping[Var, Expr]) -> Region:
    """The region of a scan's init or update."""
    assert writer.scan is not None
    box = (Range(*(walk.substitute(bound, steps) for bound in bounds)) for bounds in writer.box)
    dimensions = list(map(Dimension.of, box))
    space = writer.scan.region.dimensions if writer.cell is None else covered(writer.scan)
    dimensions[1 : len(space) + 1] = space
    for n in range(len(space) + 1, len(dimensions)) if writer.is_tile else ():
        dimensions[n] = replace(dimensions[n], size=tile_size(dimensions[n].size))
    pairs = zip(writer.axes[1:], dimensions[1:] if writer.is_tile else space, strict=False)
    inside = [make.within(x, d.low.expr(), (d.high + 1).expr()) for x, d in pairs]
    return Region(dimensions, inside)


def limits_of(node: Node) -> list[Expr]:
    """Keeps a stage of the cell from the states of other tiles, which a partial tile may reach."""
    scan = node.cell
    assert scan is not None and isinstance(scan.op, ScanOp)
    offsets, conditions = offsets_in(scan.op).get(node.source), []
    reaches = around(offsets)[1:] if offsets else ()
    for axis, part, reach in zip(scan.axes, covered(scan), reaches, strict=False):
        if reach is not None and not make.same([part.base, part.size], axis.bounds):
            ends = (part.low + reach.low).expr(), (part.high + reach.high + 1).expr()
            conditions.append(make.within(node.coordinates[reach.dimension], *ends))
    return conditions


def resume_if_it_can(scan: Node, region: Region, last: Form) -> None:
    """Where only time moves with the attach loop, each iteration goes on from the one before.

    for i in range(n):                        S = allocate([1]); S[0] = ...
        S = allocate([1]); S[0] = ...   ->    for i in range(n):
        for t in range(i + 1): ...                t = i; ...
        O[i] = S[0]                               O[i] = S[0]
    """
    parent = scan.parent
    assert parent is not None and isinstance(scan.op, ScanOp)
    level, levels = parent.loops.levels[scan.position], parent.loops.levels[: scan.position + 1]
    slope = last.slope(level.var)
    ends = (x for d in region.dimensions for x in (d.low, d.high, form_of(d.base)))
    needed_first = (x for init in scan.inputs if init.cell is None for x in init.inputs)
    # No guard of the parent may leave out the first iteration.
    is_whole = parent.formula is not None and not parent.region.conditions and not scan.spans
    if (
        slope
        and slope > 0
        and is_whole
        and level.kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
        and not any(x.leaf.reduces for x in levels)
        and not any(level.var in x.variables for x in ends)
        and not scan.tiled_axes
        and not any(x.parent is parent and x.position == scan.position for x in needed_first)
    ):
        is_first, before = make.eq(level.var, 0), last - slope
        opening = (before.without(level.var) + 1 - form_of(scan.op.scan_axis.bounds.min)).value
        is_seamless = opening is not None and opening <= 0
        begin = (
            (before + 1).expr() if is_seamless else make.select(is_first, 0, (before + 1).expr())
        )
        region.conditions.append(make.le(begin, scan.op.scan_axis))
        scan.resumes = True


def may_change(scan: Node) -> Expr:
    """Holds unless the step leaves its part of the states as it is, and can be skipped."""
    assert isinstance(scan.op, ScanOp)
    if scan.stage.active is TRUE or set(scan.windows) != {1}:
        return TRUE
    time = scan.op.scan_axis
    active = walk.substitute(scan.stage.active, {time: scan.loops.indices[time]})
    ranges: dict[Var, Interval] = {
        axis: Interval.counting(*axis.bounds)
        for axis in active.variables
        if isinstance(axis, IterVar)
    }
    for axis, part in zip(scan.axes, covered(scan), strict=True):
        ranges[axis] = Interval.counting(part.base, part.size)
    return somewhere(active, Relaxer(ranges, scan.loops.plain_facts))
