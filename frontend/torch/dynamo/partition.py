"""Cuts a graph into as few parts as the nodes that PyTorch must run allow.

A view belongs to no part. Whoever reads one takes it from its base, so no view is ever copied, and
results share memory as they do in PyTorch.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from te.frontend.torch.dynamo.tensors import is_dense
from te.frontend.torch.dynamo.translation import FxNode, obstacle, tensor_inputs, tensors_of, traced

_aten = torch.ops.aten
_SIZES = _aten.sym_size, _aten.sym_numel, _aten.sym_stride, _aten.sym_storage_offset
_STRIDED = _aten.as_strided, _aten.as_strided_scatter, _aten.as_strided_copy


@dataclass
class Piece:
    """The nodes of one part, with the views that they read, producers first."""

    nodes: list[FxNode]
    inputs: list[FxNode]
    outputs: list[FxNode]


def _source(node: FxNode) -> FxNode:
    return node.args[0] if node.target is operator.getitem else node


def _packet(node: FxNode) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_view(node: FxNode) -> bool:
    source = _source(node)
    return bool(getattr(source.target, "is_view", False)) or _packet(source) is _aten._unsafe_view


def _is_size(node: FxNode) -> bool:
    is_arithmetic = _packet(node) is None and not any(tensor_inputs(node))
    is_number = isinstance(
        traced(node), int | float | torch.SymInt | torch.SymFloat | torch.SymBool
    )
    return is_number and (is_arithmetic or _packet(node) in _SIZES)


def readers(node: FxNode) -> Iterator[FxNode]:
    """Also through views."""
    for user in node.users:
        yield user
        if _is_view(user):
            yield from readers(user)


def _symbols(node: FxNode) -> set[str]:
    found = [traced(node), *(size for x in tensors_of(node) for size in x.shape)]
    expressions = (x.node.expr for x in found if isinstance(x, torch.SymInt | torch.SymFloat))
    return {symbol.name for each in expressions for symbol in each.free_symbols}


def _prune(graph: Any) -> None:
    """Drops the checks that tracing has made already, and the empty parts of joins."""
    for node in list(graph.nodes):
        if _packet(node) is _aten._assert_tensor_metadata:
            graph.erase_node(node)
        elif node.target is _aten.cat.default:
            parts = [x for x in node.args[0] if not statically_known_true(traced(x).numel() == 0)]
            if {traced(x).dtype for x in parts} == {traced(node).dtype}:
                node.update_arg(0, parts)
    graph.eliminate_dead_code()


class Partition:
    def __init__(self, module: Any) -> None:
        self.module, graph = module, module.graph
        _prune(graph)
        self.nodes = [x for x in graph.nodes if x.op == "call_function"]
        devices = [x.device for node in graph.nodes for x in tensors_of(node)]
        self.device = next((x for x in devices if x.type == "cuda"), torch.device("cpu"))
        # Where a call finds each symbol: an input, and its axis if that is a tensor.
        self.symbols: dict[str, tuple[FxNode, int | None]] = {}
        for node in graph.find_nodes(op="placeholder"):
            sizes = enumerate(traced(node).shape) if tensors_of(node) else [(None, traced(node))]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self.symbols.setdefault(size.node.expr.name, (node, axis))
        self.obstacles: dict[FxNode, str] = {}  # of the nodes that PyTorch runs
        for node in (x for x in self.nodes if not _is_size(x)):
            source = _source(node)
            found = self._obstacle(node) if source is node else self.obstacles.get(source)
            if found is not None or source.op != "call_function":
                self.obstacles[node] = found or ""

    def _obstacle(self, node: FxNode) -> str | None:
        around = [node, *node.all_input_nodes]
        if (found := obstacle(node)) is not None:
            return found
        if any(x.device != self.device for each in around for x in tensors_of(each)):
            return "another device"
        if not all(_symbols(each) <= self.symbols.keys() for each in around):
            return "a size that depends on data"
        shows_strides = (x.op == "output" or _packet(x) in _STRIDED for x in readers(node))
        if not _is_view(node) and not all(map(is_dense, tensors_of(node))) and any(shows_strides):
            return "a result with gaps"
        return None

    @property
    def fallbacks(self) -> list[str]:
        """The operators that PyTorch computes, each with the reason if we have a converter."""
        idle = _aten.empty, _aten.empty_strided, _aten.empty_permuted
        return [
            f"{node.target}{f' ({reason})' * bool(reason)}"
            for node, reason in self.obstacles.items()
            if _source(node) is node and not _is_view(node) and _packet(node) not in idle
            if tensors_of(node) or any(tensor_inputs(node))
        ]

    def _stages(self) -> dict[FxNode, int]:
        """PyTorch runs the even stages, and each odd one is a part. Views and sizes have none."""
        stages, earliest, drawn = dict[FxNode, int](), defaultdict[FxNode, int](int), 0
        for node in self.nodes:
            is_ours = node not in self.obstacles
            read = tensor_inputs(node) if is_ours and not _is_size(node) else node.all_input_nodes
            stage = max((earliest[x] for x in read), default=0)
            if is_ours and (_is_view(node) or _is_size(node)):
                earliest[node] = max([stage, *(earliest[x] for x in node.all_input_nodes)])
                continue
            # Random numbers are drawn, and effects happen, in the order of the program.
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            if not is_ours and (is_random or node.is_impure()):
                stage = drawn = max(stage + stage % 2, drawn)
            earliest[node] = stages[node] = stage + (stage % 2 != is_ours)
        # A node that waits for its readers can be fused with them, and is not kept for long.
        latest: dict[FxNode, int] = {}
        for node in reversed(self.nodes):
            bound = min((latest.get(x, earliest[node]) for x in node.users), default=earliest[node])
            if node in stages and node not in self.obstacles:
                stages[node] = max(stages[node], bound - (bound % 2 == 0))
            latest[node] = stages.get(node, bound)
        for node in (x for x in stages if _source(x) in stages):
            stages[node] = stages[_source(node)]
        return stages

    def piece(self, own: list[FxNode]) -> Piece:
        members, inputs, pending = set(own), dict[FxNode, None](), own[::-1]
        while pending:
            for node in tensor_inputs(pending.pop()):
                if node not in members and _is_view(node) and node not in self.obstacles:
                    members.add(node)
                    pending.append(node)
                elif node not in members:
                    inputs[node] = None
        inside = set(own)

        def escapes(node: FxNode) -> bool:
            is_free = (x for x in node.users if x not in inside)
            return any(x in self.obstacles or not _is_view(x) or escapes(x) for x in is_free)

        outputs = [x for x in own if tensors_of(x) and escapes(x)]
        return Piece([x for x in self.nodes if x in members], list(inputs), outputs)

    def joined(self, make_part: Callable[[Piece, list[str]], Callable[..., Any]]) -> Any:
        """A module that calls each part with the values of some symbols, and then its inputs."""
        graph, new = torch.fx.Graph(), dict[FxNode, FxNode]()

        def copied(node: FxNode) -> FxNode:
            if node not in new:
                is_absent = _source(node) in stages and traced(node) is None
                is_absent = is_absent and _source(node) not in self.obstacles
                new[node] = None if is_absent else graph.node_copy(node, copied)
            return new[node]

        def symbol(name: str) -> FxNode:
            node, axis = self.symbols[name]
            return new[node] if axis is None else graph.call_method("size", (new[node], axis))

        stages, members = self._stages(), defaultdict[int, list[FxNode]](list)
        for node in self.module.graph.find_nodes(op="placeholder"):
            copied(node)
        for node, stage in stages.items():
            members[stage].append(node)
        for stage, own in sorted(members.items()):
            if stage % 2 == 0:
                for node in own:
                    copied(node)
            elif (piece := self.piece(own)).outputs:
                around = (x for node in piece.nodes for x in (node, *node.all_input_nodes))
                names = sorted({name for node in around for name in _symbols(node)})
                arguments = *map(symbol, names), *map(copied, piece.inputs)
                results = graph.call_function(make_part(piece, names), arguments)
                for n, node in enumerate(piece.outputs):
                    new[node] = graph.call_function(operator.getitem, (results, n))
        graph.node_copy(self.module.graph.find_nodes(op="output")[0], copied)
        return torch.fx.GraphModule(self.module, graph)
