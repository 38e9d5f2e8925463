"""Lets kernels write the parts of a concatenation where they belong, and read a slice where it is.

    a = conv(x); b = pool(x); c = concatenate(a, b)    ->    conv(x, c[:n]); pool(x, c[n:])

That needs each part to be one run of memory, as the channels of a single image are. It is done for
the results of contractions, which are stored in any case. Other nodes do better by fusion.
"""

import itertools
import math
from collections.abc import Sequence

from te.graph import operators as ops
from te.graph.control import is_control
from te.graph.emitter import storage_of
from te.graph.ir import Graph, Kind, Node, Value
from te.graph.kernels import Place
from te.graph.operators.common import flattened

_ALIGNMENT = 32  # in bytes. No vector of a part is then split between more cache lines.


def concatenate_in_place(graph: Graph) -> tuple[dict[Value, Place], set[Node]]:
    """The values that lie within others, and the nodes that therefore need no kernel."""
    # These are passed whole.
    fixed = {*graph.inputs, *map(storage_of, graph.outputs.values())}
    for node in graph.nodes:
        if is_control(node) or node.defines:
            fixed.update(map(storage_of, (*node.inputs, *node.outputs)))
    stored, places, views = _stored(graph), dict[Value, Place](), set[Node]()

    def place(value: Value) -> Place:
        whole, start = storage_of(value), 0
        while whole in places:
            whole, start = places[whole].whole, start + places[whole].start
        return Place(whole, start)

    def is_free(value: Value) -> bool:
        return value.node is not None and value not in fixed and value not in places

    candidates = [x for x in graph.nodes if x.operator in (ops.slice_, ops.concatenate)]
    candidates = [x for x in candidates if x.output in stored and not x.dimensions]
    for node in (x for x in candidates if x.operator is ops.slice_ and is_free(x.output)):
        if (start := _start_of_run(node)) is not None and _is_aligned(node.output, [start]):
            places[node.output] = Place(storage_of(node.inputs[0]), start)
            views.add(node)
    for node in (x for x in candidates if x.operator is ops.concatenate):
        whole, parts = node.output, [storage_of(x) for x in node.inputs]
        *starts, _ = itertools.accumulate((x.size for x in parts), initial=0)
        are_runs = math.prod(whole.shape[: node.attributes["axis"]]) == 1
        are_free = all(map(is_free, parts)) and len(set(parts)) == len(parts)
        if are_runs and are_free and _is_aligned(whole, starts):
            places |= {x: Place(whole, start) for x, start in zip(parts, starts, strict=True)}
            views.add(node)
    return {value: place(value) for value in places}, views


def _stored(graph: Graph) -> set[Value]:
    """The results of contractions, and what elementwise nodes, slices and joins make of those."""
    found, passing = set[Value](), (ops.reshape, ops.slice_, ops.concatenate, ops.gather_channels)
    for node in graph.nodes:
        kind = node.operator.kind
        passes = kind is Kind.ELEMENTWISE or node.operator in passing
        if kind is Kind.CONTRACTION or (passes and not found.isdisjoint(node.inputs)):
            found.update(x for x in node.outputs if x.size != 0)
    return found


def _start_of_run(node: Node) -> int | None:
    """Where a slice starts, if it skips no element."""
    shape, counts = node.inputs[0].shape, node.output.shape
    axis = next((n for n, count in enumerate(counts) if count != 1), len(counts))
    if counts[axis + 1 :] != shape[axis + 1 :] or any(n != 1 for n in node.attributes["steps"]):
        return None
    return int(flattened(node.attributes["starts"], shape))


def _is_aligned(value: Value, starts: Sequence[int]) -> bool:
    return all(start * (value.bytes // value.size) % _ALIGNMENT == 0 for start in starts)
