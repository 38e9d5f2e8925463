"""Describes the fill of a shared tile to Hopper's copy engine, which also zero-fills its edges."""

from collections.abc import Set
from dataclasses import dataclass

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import Form, form_of, margin
from te.arith.simplify import minimum, simple_form
from te.codegen.cuda.calls import instruction
from te.codegen.cuda.passes.fragments import divisor
from te.codegen.cuda.tiles.fills import Fill
from te.ir import layouts, make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Const, Expr, Load, Var, address

MAP_BYTES = 128
_MOST_DIMENSIONS, _LARGEST_BOX = 5, 256


@dataclass
class _Dimension:
    start: Form  # of the box
    extent: Form  # beyond which elements are zeros
    stride: Form
    box: int = 1
    var: Var | None = None


@dataclass(frozen=True)
class TensorMap:
    source: ir.Buffer
    target: ir.Buffer
    dimensions: list[_Dimension]  # the contiguous one first
    width: int  # of the swizzle, in bytes

    @property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.source.dtype)

    def describe(self, staging: Expr) -> ir.Body:
        name = f"te_map_start<{self.itemsize}, {len(self.dimensions)}, {self.width}>"
        body = [instruction(name, staging, address(self.source, [ZERO]), aligned=(MAP_BYTES, 16))]
        for n, each in enumerate(self.dimensions):
            box = each.box if n else self.width // self.itemsize
            stride = make.cast((each.stride * self.itemsize).expr(), "int64")
            extent = make.maximum(each.extent.expr(), 1)
            body.append(instruction(f"te_map_dimension<{n}>", staging, extent, box, stride))
        return tuple(body)

    def load(self, ring: ir.Buffer, slot: Expr, described: Expr, barrier: Expr) -> ir.Body:
        """One copy for each block of columns."""
        first, *others = self.dimensions
        columns, body = self.width // self.itemsize, []
        for column in range(0, first.box, columns):
            target = address(ring, [slot, make.index(column * int(self.target.size) // first.box)])
            starts = (x.expr() for x in (first.start + column, *(each.start for each in others)))
            name = f"te_load_tile<{len(self.dimensions)}>"
            body.append(instruction(name, target, described, barrier, *starts, aligned=(1024,)))
        return tuple(body)


def as_tensor_map(fill: Fill, sizes: Set[Var], facts: Facts) -> TensorMap | None:
    """`sizes` are the variables that are the same all through a launch."""
    target, value, tests = fill.store.target.buffer, fill.store.value, []
    while (
        value.op == "select"
        and isinstance(value.args[2], Const)
        and str(value.args[2].value) in ("0", "0.0")
    ):
        tests += make.conjuncts(value.args[0])
        value = value.args[1]
    boxes = {loop.var: int(loop.end) for loop in fill.loops}
    is_matrix = len(boxes) == 2 and target.layout is not None and int(fill.loops[0].end) % 8 == 0
    if (
        not is_matrix
        or not isinstance(value, Load)
        or any(x.reads_memory for x in (*value.args, *tests))
    ):
        return None
    source = value.buffer
    if source.scope != "global" or source.view or len(value.args) != len(source.shape):
        return None
    for loop in fill.loops:
        facts = facts.bind(loop.var, loop.begin, loop.end)
    dimensions = _dimensions(value, boxes, facts)
    moving = [x.var for x in dimensions or () if x.var is not None]
    if not dimensions or dimensions[0].var is not fill.loops[-1].var or len(moving) != len(boxes):
        return None
    for test in tests:
        if not _limits_a_dimension(test, dimensions, sizes, facts):
            return None
    itemsize = dtypes.itemsize(source.dtype)
    width = layouts.swizzle_bytes(dimensions[0].box * itemsize)
    fits = all(x.extent.constant < 2**31 for x in dimensions)
    if (
        width is None
        or not fits
        or len(dimensions) > _MOST_DIMENSIONS
        or any(x.box > _LARGEST_BOX or divisor(x.stride) * itemsize % 16 for x in dimensions[1:])
        or divisor(dimensions[0].start) * itemsize % 16
    ):
        return None
    return TensorMap(source, target, dimensions, width)


def _dimensions(value: Load, boxes: dict[Var, int], facts: Facts) -> list[_Dimension] | None:
    """Those that hold the digits of one loop, as a batch and its rows may, count as one."""
    found: list[_Dimension] = []
    index, extent, stride, buffer = Form(), Form(None, 1), Form(), value.buffer
    for given, size, step in reversed(
        list(zip(value.args, buffer.shape, buffer.strides, strict=True))
    ):
        stride = stride if index.terms else simple_form(step, facts)
        if (simple_form(step, facts) - stride * extent).value != 0:
            return None
        index = simple_form((form_of(given) * extent + index).expr(), facts)
        extent *= form_of(size)
        own = [var for var in boxes if var in index.variables]
        if len(own) > 1:
            return None
        if not own or index.slope(own[0]) == 1:
            start = index.without(own[0]) if own else index
            if own or extent.value != 1:
                found.append(
                    _Dimension(start, extent, stride, *((boxes[own[0]], own[0]) if own else ()))
                )
            index, extent = Form(), Form(None, 1)
    return None if index.terms else found


def _limits_a_dimension(
    test: Expr, dimensions: list[_Dimension], sizes: Set[Var], facts: Facts
) -> bool:
    """Shortens the dimension of which `test` says where it ends, if there is one."""
    room = margin(test)
    for each in dimensions if room is not None else ():
        index = each.start + (form_of(each.var) if each.var is not None else 0)
        assert room is not None
        if (room - index).value == 0:  # the engine knows where it begins
            return True
        limit = room + index + 1
        if not limit.variables <= sizes and len(room.terms) <= 2:
            limit = _undivided(room, index, facts) or limit
        if limit.variables <= sizes and index.terms:
            each.extent = minimum(each.extent, limit, facts)
            return True
    return False


def _undivided(room: Form, index: Form, facts: Facts) -> Form | None:
    """`index // d < n` ends where `index < d * n` does."""
    for atom, weight in room.terms.items():
        if (
            atom.op == "floordiv"
            and weight == -1
            and (simple_form(atom.args[0], facts) - index).value == 0
        ):
            return (room.without(atom) + 1) * form_of(atom.args[1])
    return None
