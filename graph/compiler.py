"""From a graph to one kernel: the passes in their order, the builds, and the link."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import te
from te.graph import operators as ops
from te.graph import storage
from te.graph.ir import Graph, Value, call
from te.graph.kernels import FusedGroup
from te.graph.passes.block_layouts import block_layouts
from te.graph.passes.cancel_views import cancel_views
from te.graph.passes.common_subexpressions import common_subexpressions
from te.graph.passes.dead_code import dead_code
from te.graph.passes.fold_batch_norm import fold_batch_norm
from te.graph.passes.fold_constants import fold_constants
from te.graph.passes.fuse_operators import fuse_operators
from te.graph.passes.narrow_products import narrow_products
from te.graph.passes.pack_weights import weights_in_kernel
from te.graph.passes.simplify_algebra import simplify_algebra
from te.graph.passes.widen_products import widen_products
from te.graph.sizes import Shape, is_symbolic

# Folding comes early, since those after it look for constants. Batch norms must be gone before
# layouts are chosen, or they would force the plain one. Layouts leave views, which then cancel.
_REWRITES: tuple[Callable[..., Graph], ...] = (
    dead_code, widen_products, narrow_products, fold_constants, simplify_algebra, cancel_views,
    common_subexpressions, fold_batch_norm, block_layouts, cancel_views, common_subexpressions,
)  # fmt: skip
_FOR_CPUS, _FOR_GPUS = (widen_products, block_layouts), (narrow_products,)
PASSES = (
    *dict.fromkeys(rewrite.__name__ for rewrite in _REWRITES),
    "winograd", "fuse_operators", "pack_weights", "plan_memory",
)  # fmt: skip


@dataclass(frozen=True)
class Options:
    target: te.Target
    disabled: Collection[str] = ()
    log: str | os.PathLike[str] | None = None  # of tuning records

    @property
    def is_gpu(self) -> bool:
        return str(self.target).startswith("cuda")


@dataclass(frozen=True)
class CompiledGraph:
    graph: Graph  # after the passes
    groups: Sequence[FusedGroup]
    kernel: Any  # a composition of one step for each group, on the graph's inputs and outputs


def optimize(graph: Graph, options: Options) -> Graph:
    for_other_devices = _FOR_CPUS if options.is_gpu else _FOR_GPUS
    for rewrite in _REWRITES:
        if rewrite.__name__ in options.disabled or rewrite in for_other_devices:
            continue
        if rewrite is not block_layouts:
            graph = rewrite(graph)
        else:
            lanes = options.target.vector_bytes // 4
            graph = block_layouts(graph, lanes, "winograd" not in options.disabled)
    return _with_distinct_outputs(graph)


def partition(graph: Graph, options: Options) -> list[FusedGroup]:
    """The kernels. A reshape is none: its output is another name for its input's memory."""
    parts = (
        [[x] for x in graph.nodes]
        if "fuse_operators" in options.disabled
        else fuse_operators(graph)
    )
    packs = "pack_weights" not in options.disabled
    return [
        FusedGroup(nodes, frozenset(weights_in_kernel(nodes, packs)))
        for nodes in parts
        if nodes[-1].operator is not ops.reshape
    ]


def compile_graph(
    graph: Graph,
    options: Options,
    name: str = "model",
    track: Callable[[Sequence[FusedGroup]], Iterable[FusedGroup]] = iter,
) -> CompiledGraph:
    """`track` may show the progress of the builds."""
    graph = optimize(graph, options)
    weights = _stored_weights(graph)
    groups = partition(graph, options)
    named = [*((x.name, x) for x in graph.inputs), *graph.outputs.items()]
    args = [te.placeholder(x.shape, x.dtype, label) for label, x in named]
    for condition, message in graph.assumptions.items():
        te.require(args[-1], condition, message)
    tensors = {storage_of(x): arg for (_, x), arg in zip(named, args, strict=True)}
    operands = [[*group.inputs, *group.outputs] for group in groups]
    used = (storage_of(x) for own in operands for x in own)
    intermediates = dict.fromkeys(x for x in used if x not in tensors and x.array is None)
    tensors |= {x: te.placeholder(x.shape, x.dtype, x.name) for x in intermediates}

    def operand(value: Value, group: FusedGroup) -> tuple[te.Tensor, Shape]:
        if (own := storage_of(value)) not in tensors:
            tensors[own] = te.constant(own.array, name=own.name, copy=own not in weights)
        return tensors[own], group.operand_shape(value)

    steps = []
    for group, own in zip(track(groups), operands, strict=True):
        steps.append((_build(group, options), [*(operand(x, group) for x in own), *group.scalars]))
        storage.release(x.array for x in group.weights if x.array is not None)
    offsets = None
    if "plan_memory" in options.disabled:  # each gets a place of its own
        placed = [x for x in intermediates if not is_symbolic(x.shape)]
        starts = itertools.accumulate((-(-x.bytes // 64) * 64 for x in placed), initial=0)
        offsets = dict(zip(map(tensors.__getitem__, placed), starts, strict=False))
    kernel = te.compose(steps, args, offsets=offsets, name=name)
    return CompiledGraph(graph, groups, kernel)


def _stored_weights(graph: Graph) -> set[Value]:
    """Moves the large constants that the passes have made to a file, and returns all large ones."""
    read = dict.fromkeys(x for node in graph.nodes for x in node.inputs)
    large = {x: x.array for x in read if x.array is not None and x.bytes >= storage.SMALLEST_BYTES}
    made = [x for x, array in large.items() if not storage.is_stored(array)]
    for value, array in zip(made, storage.stored(large[x] for x in made), strict=True):
        value.array = array
    return set(large)


def _build(group: FusedGroup, options: Options) -> Any:
    inputs, outputs = group.define()
    return te.auto_build(
        outputs,
        [*inputs, *outputs, *group.scalars],
        options.target,
        name=group.name,
        log=options.log,
    )


def storage_of(value: Value) -> Value:
    """The value whose memory this one shares."""
    while node := value.made_by(ops.reshape):
        value = node.inputs[0]
    return value


def _with_distinct_outputs(graph: Graph) -> Graph:
    """Copies each output that is an input, a constant or another output."""
    outputs, taken = dict(graph.outputs), set[Value]()
    for name, value in graph.outputs.items():
        if storage_of(value).node is None or storage_of(value) in taken:
            outputs[name] = call(ops.identity, value, name=name)
        taken.add(storage_of(outputs[name]))
    return graph.with_outputs(outputs, (node.output for node in graph.nodes))
