"""Loads an 8-bit tile that may start at an odd multiple of 16 bytes by way of an aligned copy.

    load(fragment, &A[16 * k], stride)     ->     copy a row of A to aligned[warp], in each lane
                                                  __syncwarp()
                                                  load(fragment, &aligned[warp], 16)
                                                  __syncwarp()

WMMA asks for addresses that are multiples of 32 bytes, but a row of such a tile is only 16 bytes
long, and the next tile starts where it ends.
"""

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simple_form
from te.arith.simplify_body import transform_with_facts
from te.codegen.cuda.geometry import BLOCK, Geometry
from te.codegen.cuda.passes.fragments import ALIGNMENT, ROW_ALIGNMENT, divisor
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Address, Call, Callee, address, load, node
from te.targets.gpus import WARP_SIZE
from te.tir.wmma import operation_of

_LARGEST_TILE = 32 * 16


def align_tiles(body: ir.Body, geometry: Geometry, facts: Facts) -> ir.Body:
    warp = make.floordiv(geometry.position(BLOCK), WARP_SIZE)
    lane = make.floormod(geometry.position(BLOCK), WARP_SIZE)
    size = make.mul(make.ceildiv(geometry.count(BLOCK), WARP_SIZE), _LARGEST_TILE)
    copies: dict[str, ir.Buffer] = {}

    def change(stmt: ir.Stmt, known: Facts) -> ir.Body:
        call = stmt.value if isinstance(stmt, ir.Evaluate) else None
        if not (isinstance(call, Call) and call.callee.name == "wmma.load_matrix_sync"):
            return (stmt,)
        fragment, index, memory, stride = call.args
        operation = operation_of(call)
        assert isinstance(memory, Address) and operation is not None and operation.shape
        source, start = memory.buffer, memory.buffer.offset(memory.args)
        if (
            dtypes.itemsize(source.dtype) != 1
            or source.scope not in ("global", *ir.SHARED)
            or divisor(simple_form(start, known)) % ALIGNMENT != ROW_ALIGNMENT
            or divisor(simple_form(stride, known)) % ROW_ALIGNMENT
        ):
            return (stmt,)  # it is fine, or `make_fragments` says what is wrong
        m, n, k = operation.shape
        rows, columns = (m, k) if fragment.payload.scope == "wmma.matrix_a" else (k, n)
        if operation.layouts[0] == "col_major":
            rows, columns = columns, rows
        # Each lane copies 16 bytes. A row of 8 is padded in the copy.
        pieces = -(-columns // ROW_ALIGNMENT)
        width = min(columns, ROW_ALIGNMENT)
        copy = copies.setdefault(
            source.dtype, ir.Buffer("aligned", source.dtype, (size,), ir.WARP_SHARED)
        )
        own = make.mul(warp, _LARGEST_TILE)
        row = make.add(start, make.mul(make.floordiv(lane, pieces), stride))
        move = ir.Copy(
            load(copy, [make.add(own, make.mul(lane, ROW_ALIGNMENT))]),
            load(source, [make.add(row, make.mul(make.floormod(lane, pieces), ROW_ALIGNMENT))]),
            width,
        )
        operands = [fragment, index, address(copy, [own]), make.index(pieces * ROW_ALIGNMENT)]
        return (
            ir.If(make.lt(lane, rows * pieces), (move,)),
            _warp_barrier(),
            ir.Evaluate(call.with_args(operands)),
            _warp_barrier(),
        )

    body = transform_with_facts(body, facts, change)
    return (*map(ir.Allocate, copies.values()), *body)


def _warp_barrier() -> ir.Stmt:
    return ir.Evaluate(node(Call, "call", "int32", (), Callee("__syncwarp", False, object())))
