"""A piece of a traced graph as one kernel, which is compiled at its first call."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

import te
from te.frontend.torch.dynamo import weights
from te.frontend.torch.dynamo.partition import Piece
from te.frontend.torch.dynamo.tensors import memory_order, shape_of
from te.frontend.torch.dynamo.translation import FxNode, stand_in, traced, translate
from te.graph import storage
from te.graph.compiler import Options, compile_graph
from te.graph.execution import CompiledGraph
from te.graph.ir import Graph, Value, constant
from te.graph.passes.cancel_views import transposed
from te.graph.sizes import Size, substituted

_KEPT_LAYOUTS = 1024
# Packing again is worth it for weights that last so many calls. Others become arguments.
_CALLS_PER_PACKING = 100
_Order = tuple[int, ...] | None  # of the axes in memory, unless it is the usual one


class _Program(NamedTuple):
    compiled: CompiledGraph
    packed: dict[int, weights.Weight]  # by the position among the inputs
    passed: list[tuple[int, _Order]]


def _order(node: FxNode) -> _Order:
    order = memory_order(traced(node))
    return None if list(order) == sorted(order) else order


class Part:
    """A kernel sees each tensor with its axes in the order of memory, so none is copied."""

    def __init__(
        self,
        piece: Piece,
        symbols: Sequence[Size],
        frozen: Collection[FxNode],
        device: Any,
        options: Options,
    ) -> None:
        self._piece, self._symbols, self._device, self._options = piece, symbols, device, options
        self._frozen = {n for n, node in enumerate(piece.inputs) if node in frozen}
        self._orders = list(map(_order, piece.outputs))
        self._layouts = functools.lru_cache(_KEPT_LAYOUTS)(self._layout)
        self._calls = self._packings = 0
        self._lock = te.runtime.fork_safe_lock()
        self.program: _Program | None = None

    def run(self, *arguments: Any) -> list[Any]:
        sizes, tensors = arguments[: len(self._symbols)], arguments[len(self._symbols) :]
        program = self.program
        if program is None or not all(x.holds(tensors[n]) for n, x in program.packed.items()):
            with self._lock:
                program = self.program = self._compile(tensors)
        self._calls += 1
        inputs = [
            (tensors[n].permute(order) if order else tensors[n]).contiguous()
            for n, order in program.passed
        ]
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=self._device)
            for shape, strides, dtype in self._layouts(sizes)
        ]
        pairs = zip(results, self._orders, strict=True)
        program.compiled.kernel(*inputs, *sizes, *[x.permute(y) if y else x for x, y in pairs])
        return results

    def _layout(self, sizes: tuple[int, ...]) -> list[tuple[Any, Any, Any]]:
        values, found = dict(zip(self._symbols, sizes, strict=True)), []
        for tensor in map(traced, self._piece.outputs):
            shape = substituted(shape_of(tensor), values)
            like = torch.empty_permuted(shape, memory_order(tensor), device="meta")
            found.append((shape, like.stride(), tensor.dtype))
        return found

    def _compile(self, tensors: Sequence[Any]) -> _Program:
        if self.program is not None:
            changed = {n for n, x in self.program.packed.items() if not x.holds(tensors[n])}
            if not changed:  # another thread was first
                return self.program
            self._frozen -= {n for n in changed if self.program.packed[n].is_costly}
            if self._calls < _CALLS_PER_PACKING * (self._packings - 1):
                self._frozen -= changed
        self._packings += 1
        # A matrix that can take no mark would be costly from the start.
        frozen = [
            n for n in sorted(self._frozen) if weights.mark(tensors[n]) or tensors[n].ndim != 2
        ]
        arrays = weights.copies([tensors[n] for n in frozen])
        packed = {n: weights.Weight(tensors[n], x) for n, x in zip(frozen, arrays, strict=True)}
        values: dict[FxNode, Any] = {}
        inputs: dict[Value, tuple[int, _Order]] = {}
        for n, node in enumerate(self._piece.inputs):
            if n in packed:
                values[node] = constant(packed[n].array, node.name)
                continue
            value, order = stand_in(node), memory_order(traced(node))
            value.shape = tuple(value.shape[axis] for axis in order)
            inputs[value] = n, _order(node)
            values[node] = transposed(value, tuple(map(order.index, range(value.ndim))))
        for node in self._piece.nodes:
            values[node] = translate(node, values)
        outputs = {
            x.name: transposed(values[x], memory_order(traced(x))) for x in self._piece.outputs
        }
        graph = Graph.of([], outputs)
        uses = graph.use_counts()
        graph.inputs = [x for x in inputs if uses[x]]
        compiled = compile_graph(graph, self._options, scalars=self._symbols)
        storage.release(arrays)
        return _Program(compiled, packed, [inputs[x] for x in graph.inputs])
