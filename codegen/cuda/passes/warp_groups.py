"""Finishes the uses of `wgmma`, once shared memory has its rings."""

from te import dtypes
from te.codegen.cuda.calls import calls_in, instruction
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Address, Expr, address
from te.ir.layouts import CHUNK_BYTES


def finish_groups(body: ir.Body) -> ir.Body:
    descriptors = calls_in(body, "te_descriptor")
    if not descriptors:
        return body
    if not calls_in(body, "te_load_tile"):
        body = _fenced(body, {each.args[0].payload for each in descriptors})
    moved = {each.serial: _from_start(each) for each in descriptors}
    return ir.transform_expressions(body, lambda expr: walk.replace(expr, moved))


def _from_start(descriptor: Expr) -> Expr:
    """As that of its buffer plus an offset, so that the loop only adds."""
    corner, *fields = descriptor.args
    assert isinstance(corner, Address)
    buffer = corner.buffer
    chunks = make.floordiv(buffer.offset(corner.args), CHUNK_BYTES // dtypes.itemsize(buffer.dtype))
    return make.rebuild(descriptor, [address(buffer, [ZERO]), *fields[:-1], chunks])


def _fenced(body: ir.Body, read: set[ir.Buffer]) -> ir.Body:
    """wgmma reads by another path than threads write. So each fences before the next barrier."""
    result: list[ir.Stmt] = []
    fence = instruction("te_fence_proxy")
    for stmt in body:
        result.append(ir.map_bodies(stmt, lambda inner: _fenced(inner, read)))
        is_wait = isinstance(stmt, ir.Evaluate) and calls_in((stmt,), "te_copy_wait")
        is_fill = isinstance(stmt, ir.Produce) and not read.isdisjoint(stmt.role.outputs)
        if is_wait or (is_fill and not _only_starts(stmt)):
            earlier = [x for x in result[:-1] if not isinstance(x, ir.Allocate)]
            if is_fill and earlier[-1:] == [fence]:  # one serves a run of fills
                result.remove(fence)
            result.append(fence := instruction("te_fence_proxy"))
    return tuple(result)


def _only_starts(fill: ir.Stmt) -> bool:
    """Whether it belongs to a pipeline that waits, and fences then."""
    return bool(calls_in((fill,), "te_copy_async"))
