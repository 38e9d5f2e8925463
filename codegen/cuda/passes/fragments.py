"""Turns each buffer in a `wmma.*` scope into an array of fragments, one for each of its tiles.

    A = allocate(float16[32, 16])            A = allocate(fragment[2])
    load(A[i * 16, 0], ...)           ->     load(A[i], ...)

The lanes of a warp hold a fragment in a way that only the tensor cores know. So every use must be
a whole tile, and all uses must agree on where the tiles are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import Form
from te.arith.simplify import simple_form
from te.arith.simplify_body import transform_with_facts
from te.errors import ScheduleError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, Address, Call, Expr, address, integer
from te.tir.wmma import ACCUMULATORS, operation_of

# Of the memory that a fragment is loaded from or stored to, and of its rows, in bytes.
ALIGNMENT, ROW_ALIGNMENT = 32, 16
_MATRIX_A, _MATRIX_B, _ACCUMULATOR = ir.FRAGMENTS
_SCOPES: dict[str, list[tuple[str, ...]]] = {
    "wmma.fill_fragment": [ir.FRAGMENTS],
    "wmma.load_matrix_sync": [ir.FRAGMENTS],
    "wmma.store_matrix_sync": [(_ACCUMULATOR,)],
    "wmma.mma_sync": [(_ACCUMULATOR,), (_MATRIX_A,), (_MATRIX_B,), (_ACCUMULATOR,)],
}


@dataclass
class Fragment:
    """The type of a buffer's fragments."""

    shape: tuple[int, ...] | None = None
    layout: str | None = None  # an accumulator has none
    # For each dimension of the buffer, what divides the start of every tile.
    steps: list[int] = field(default_factory=list)


def make_fragments(body: ir.Body, facts: Facts) -> tuple[ir.Body, dict[ir.Buffer, Fragment]]:
    allocated = (stmt.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Allocate))
    fragments = {buffer: _blank(buffer) for buffer in allocated if buffer.scope in ir.FRAGMENTS}
    products: list[Call] = []

    def survey(stmt: ir.Stmt, known: Facts) -> ir.Body:
        if (
            isinstance(stmt, ir.Evaluate)
            and isinstance(call := stmt.value, Call)
            and operation_of(call)
        ):
            _survey(call, fragments, known)
            products.extend([call] if call.callee.name == "wmma.mma_sync" else [])
            return ()
        for expr in walk.memory_nodes(ir.expressions(stmt)):
            if isinstance(expr, Access) and expr.buffer in fragments:
                _refuse_elements(expr.buffer)
        return ()

    transform_with_facts(body, facts, survey)
    for call in products:
        _check_product(call, fragments)
    arrays = {buffer: _array(buffer, fragment) for buffer, fragment in fragments.items()}

    def change(stmt: ir.Stmt, known: Facts) -> ir.Body:
        if isinstance(stmt, ir.Allocate) and stmt.buffer in arrays:
            return (ir.Allocate(arrays[stmt.buffer]),)
        if not isinstance(stmt, ir.Evaluate) or operation_of(stmt.value) is None:
            return (stmt,)
        operands = list(stmt.value.args)
        for position, tile in _tiles(stmt.value):
            number: Expr = ZERO
            starts = zip(_origin(tile, known), fragments[tile.buffer].steps, strict=True)
            for (start, step), extent in zip(starts, tile.buffer.shape, strict=True):
                place = make.floordiv(start.expr(), step)
                number = make.add(make.mul(number, int(extent) // step), place)
            number = make.add(number, operands[position + 1])
            operands[position : position + 2] = address(arrays[tile.buffer], [number]), ZERO
        return (ir.Evaluate(stmt.value.with_args(operands)),)

    changed = transform_with_facts(body, facts, change) if fragments else body
    return changed, {arrays[buffer]: fragment for buffer, fragment in fragments.items()}


def _refuse_elements(buffer: ir.Buffer) -> NoReturn:
    raise ScheduleError(
        f"{buffer.name} is in the scope {buffer.scope}, which holds whole tiles, but it is used "
        "element by element. Tensorize the stages that write and read it, and make sure that each "
        "extent is a multiple of the tile's: pad the operands, or declare a size as 16 * n."
    )


def _blank(buffer: ir.Buffer) -> Fragment:
    if integer(buffer.size) is None or buffer.alignments:
        raise ScheduleError(
            f"{buffer.name} is in the scope {buffer.scope}, so it needs a constant size and no "
            "padding. Attach it at a loop further in."
        )
    return Fragment(steps=[int(extent) for extent in buffer.shape])


def _tiles(call: Expr) -> Iterator[tuple[int, Address]]:
    """The fragment operands of a call, with their positions."""
    for number in range(len(_SCOPES[call.payload.name])):
        tile = call.args[2 * number]
        assert isinstance(tile, Address)
        yield 2 * number, tile


def _origin(tile: Address, facts: Facts) -> list[Form]:
    offset, buffer = tile.buffer.offset(tile.args), tile.buffer
    if len(tile.args) == len(buffer.shape):
        return [simple_form(index, facts) for index in tile.args]
    return [
        simple_form(make.floormod(make.floordiv(offset, stride), extent), facts)
        for stride, extent in zip(buffer.strides, buffer.shape, strict=True)
    ]


def divisor(form: Form) -> int:
    return math.gcd(form.constant, *form.terms.values())


def _survey(call: Call, fragments: dict[ir.Buffer, Fragment], facts: Facts) -> None:
    operation, name = operation_of(call), call.callee.name
    assert operation is not None
    for (_, tile), scopes in zip(_tiles(call), _SCOPES[name], strict=True):
        buffer = tile.buffer
        if buffer not in fragments or buffer.scope not in scopes:
            raise ScheduleError(
                f"{name} needs {buffer.name} attached in the scope {' or '.join(scopes)}, but it "
                f"is in {buffer.scope}. Use s.cache_read or s.cache_write with that scope."
            )
        fragment = fragments[buffer]
        starts = map(divisor, _origin(tile, facts))
        fragment.steps = list(map(math.gcd, fragment.steps, starts))
        loads = name == "wmma.load_matrix_sync" and buffer.scope != _ACCUMULATOR
        _agree(buffer, fragment, operation.shape, operation.layouts[0] if loads else None)
    if name.endswith("matrix_sync"):
        _check_memory(call, facts)


def _agree(
    buffer: ir.Buffer, fragment: Fragment, shape: tuple[int, ...] | None, layout: str | None
) -> None:
    for ours, theirs in (fragment.shape, shape), (fragment.layout, layout):
        if ours is not None and theirs is not None and ours != theirs:
            raise ScheduleError(
                f"The intrinsics that use {buffer.name} disagree: one has {ours}, and one "
                f"{theirs}. Take them all from one call of te.wmma_intrinsics."
            )
    fragment.shape, fragment.layout = fragment.shape or shape, fragment.layout or layout


def _check_memory(call: Call, facts: Facts) -> None:
    fragment, _, memory, stride = call.args
    assert isinstance(memory, Address)
    buffer, size = memory.buffer, dtypes.itemsize(memory.buffer.dtype)
    if buffer.scope in ("local", ir.REGISTER, *ir.FRAGMENTS):
        raise ScheduleError(
            f"Tensor cores load from and store to shared or global memory, but {buffer.name} is "
            f'{buffer.scope}. Give it the scope "shared".'
        )
    if buffer.dtype != fragment.payload.dtype:
        raise ScheduleError(f"{fragment.payload.name} and {buffer.name} differ in their dtypes.")
    start = simple_form(buffer.offset(memory.args), facts)
    step = simple_form(stride, facts)
    if divisor(start) * size % ALIGNMENT or divisor(step) * size % ROW_ALIGNMENT:
        least = ROW_ALIGNMENT if size == 1 else ALIGNMENT  # see `align_tiles`
        raise ScheduleError(
            f"Tensor cores need tiles that start at multiples of {least // size} elements and "
            f"rows that are multiples of {ROW_ALIGNMENT // size} apart. In {buffer.name} they "
            f"start at {start} and are {step} apart. Use a shared copy, and storage_align."
        )


def _check_product(call: Call, fragments: dict[ir.Buffer, Fragment]) -> None:
    operation = operation_of(call)
    assert operation is not None
    d, a, b, c = buffers = [tile.buffer for _, tile in _tiles(call)]
    shape = next(filter(None, (fragments[buffer].shape for buffer in buffers)), None)
    layouts = dict(zip((a, b), operation.layouts, strict=False))
    for buffer in buffers:
        _agree(buffer, fragments[buffer], shape, layouts.get(buffer))
    if a.dtype != b.dtype or not {c.dtype, d.dtype} <= set(ACCUMULATORS.get(a.dtype, ())):
        raise ScheduleError(
            f"Tensor cores cannot sum {a.dtype} times {b.dtype} in {d.dtype}, as {d.name} does."
        )


def _array(buffer: ir.Buffer, fragment: Fragment) -> ir.Buffer:
    if fragment.shape is None or (fragment.layout is None) != (buffer.scope == _ACCUMULATOR):
        _refuse_elements(buffer)
    m, n, k = fragment.shape
    tile = {_MATRIX_A: m * k, _MATRIX_B: k * n, _ACCUMULATOR: m * n}[buffer.scope]
    # Calls that all name the start of the buffer pick their fragments by index.
    by_index = math.prod(fragment.steps) == int(buffer.size)
    if math.prod(fragment.steps) != tile and not by_index:
        raise ScheduleError(
            f"The tiles of {buffer.name} that are written and those that are read do not line up. "
            "Attach it at a loop further in, so that each tile is loaded where it is used."
        )
    count = make.index(-(-int(buffer.size) // tile))
    return ir.Buffer(buffer.name, buffer.dtype, (count,), buffer.scope)
