"""Prefetches what a later iteration of a loop will use, one cache line at a time."""

import math

from te import dtypes
from te.arith.simplify import simplify
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Var, address, integer
from te.schedule.calls import Call
from te.schedule.lowering.graph import Node
from te.schedule.lowering.placement import is_inside
from te.schedule.lowering.regions import read_intervals
from te.schedule.lowering.storage import Storage
from te.tensor import Tensor

_CACHE_LINE = 64
_MOST_UNROLLED = 32
# A longer span, as that of a loaded index, is cut to the tensor.
_MOST_LINES = 4096


def prefetches(node: Node, storage: Storage) -> dict[int, list[ir.Stmt]]:
    """The prefetches of a stage, by the position of their loop."""
    found: dict[int, list[ir.Stmt]] = {}
    for tensor, axis, offset, call in node.stage._prefetches:
        position = node.stage.position_of(axis)
        if position is None:
            call.refuse_late(f"{axis.name} is no longer a loop of {node.name}.")
        found.setdefault(position, []).extend(
            _prefetch(node, position, tensor, offset, call, storage)
        )
    return found


def _prefetch(
    node: Node, position: int, tensor: Tensor, offset: int, call: Call, storage: Storage
) -> ir.Body:
    graph, level = storage.graph, node.loops.levels[position]
    producer = graph.by_stage.get(graph.schedule[tensor])
    users = [] if producer is None else [producer] if producer is node else producer.consumers
    users = [user for user in users if user.formula and is_inside(user, node, position)]
    if (
        producer is None
        or not users
        or (producer is not node and is_inside(producer, node, position))
    ):
        call.warn(
            f"inside {level.leaf.name}, nothing uses a buffer of {tensor.name} that was made "
            "outside that loop, so there is nothing to prefetch."
        )
        return ()
    facts = node.loops.facts[position + 1]
    later: dict[Var, Expr] = {level.var: make.add(level.var, offset)}
    line = _CACHE_LINE // dtypes.itemsize(tensor.dtype) * (1 + (tensor.dtype in dtypes.NIBBLES))
    if users == [node] and (starts := _wrapping_lines(node, position, producer, line)):
        elements = (
            storage.element(producer, tensor.value_index, [walk.substitute(x, later) for x in each])
            for each in starts
        )
        return tuple(ir.Prefetch(address(x.buffer, x.args)) for x in elements)
    intervals = read_intervals(producer, users, node, position, facts)
    indices, loops = list[Expr](), list[tuple[Var, Expr]]()
    for number, (interval, box) in reversed(
        [*enumerate(zip(intervals, producer.box, strict=True))]
    ):
        begin, count = (walk.substitute(bound, node.loops.steps) for bound in box)
        if interval.low is not None and interval.high is not None:
            begin = walk.substitute(interval.low.expr(), later)
            span = ((interval.width or interval.high - interval.low) + 1).expr()
            count = (
                span if (integer(span) or math.inf) <= _MOST_LINES else make.minimum(count, span)
            )
        loops.insert(0, (Var(f"line{number}"), simplify(make.ceildiv(count, line), facts)))
        indices.insert(0, make.add(begin, make.mul(loops[0][0], line)))
        # Several short rows share a line.
        line = max(line // (integer(box[1]) or line), 1)
    element = storage.element(producer, tensor.value_index, indices)
    body: ir.Body = (ir.Prefetch(address(element.buffer, element.args)),)
    small = math.prod(integer(count) or math.inf for _, count in loops) <= _MOST_UNROLLED
    for var, count in reversed(loops):
        body = (
            ir.For(var, ZERO, count, ir.LoopKind.UNROLLED if small else ir.LoopKind.SERIAL, body),
        )
    return body


def _wrapping_lines(node: Node, position: int, producer: Node, line: int) -> list[list[Expr]]:
    """An element in each line, if the one loop inside runs on from a row's end into the next row.

    The bounding box of such a run has whole rows, however short the run is.
    """
    inside, facts = node.loops.levels[position + 1 :], node.loops.facts[-1]
    length = integer(inside[0].extent) if len(inside) == 1 else None
    if length is None or length > line * _MOST_UNROLLED or inside[0].lets:
        return []
    var, found = inside[0].var, []
    for access in [node.axes] if producer is node else [x.args for x in node.loads_of(producer)]:
        indices = [simplify(node.loops.at(index), facts) for index in access]
        if any(index.reads_memory for index in indices):  # a later iteration's may not exist
            return []
        flat: Expr = ZERO
        for index, (_, extent) in zip(indices, producer.box, strict=True):
            flat = make.add(make.mul(flat, extent), index)
        wraps = sum(var in index.variables for index in indices) > 1
        if not wraps or var in simplify(make.sub(flat, var), facts).variables:
            return []
        lanes: list[dict[Var, Expr]] = [{var: make.add(ZERO, n)} for n in range(0, length, line)]
        found += [[walk.substitute(index, lane) for index in indices] for lane in lanes]
    return found
