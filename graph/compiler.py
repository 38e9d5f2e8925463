"""From a graph to one kernel: the passes in their order, the builds, and the link."""

import itertools
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import te
from te.graph import operators as ops
from te.graph.control import is_control, subgraphs
from te.graph.emitter import CAPACITY, Emitter, Track, storage_of
from te.graph.execution import SCRATCH_BYTES, SHAPES, CompiledGraph
from te.graph.ir import Graph, Node, Value, call
from te.graph.kernels import FusedGroup
from te.graph.passes.block_layouts import block_layouts
from te.graph.passes.cancel_views import cancel_views
from te.graph.passes.common_subexpressions import common_subexpressions
from te.graph.passes.concatenate_in_place import concatenate_in_place
from te.graph.passes.dead_code import dead_code
from te.graph.passes.fold_batch_norm import fold_batch_norm
from te.graph.passes.fold_constants import fold_constants
from te.graph.passes.fold_scales import fold_scales
from te.graph.passes.fuse_operators import fuse_operators
from te.graph.passes.integer_products import integer_products
from te.graph.passes.match_signs import match_signs
from te.graph.passes.narrow_moves import narrow_moves
from te.graph.passes.narrow_products import narrow_products
from te.graph.passes.narrow_weights import narrow_weights
from te.graph.passes.pack_weights import weights_in_kernel
from te.graph.passes.share_kernels import share_kernels
from te.graph.passes.simplify_algebra import simplify_algebra
from te.graph.rewriting import Rewriter
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Size, dimensions_in, is_symbolic
from te.graph.user_passes import run_user_passes

# Folding comes early, since those after it look for constants, but it would widen narrow weights
# that no product has taken yet. Batch norms must be gone before layouts are chosen, or they would
# force the plain one. Layouts leave views, which then cancel.
_REWRITES: tuple[Callable[..., Graph], ...] = (
    dead_code, narrow_moves, integer_products, narrow_weights, match_signs, fold_constants,
    narrow_products, simplify_algebra, cancel_views, common_subexpressions, fold_batch_norm,
    fold_scales, block_layouts, cancel_views, common_subexpressions,
)  # fmt: skip
_BEFORE_USERS = dead_code, narrow_moves, integer_products, narrow_weights, fold_constants
_FOR_CPUS, _FOR_GPUS = (match_signs, block_layouts), (narrow_products,)
PASSES = (
    *dict.fromkeys(rewrite.__name__ for rewrite in _REWRITES),
    "winograd", "concatenate_in_place", "fuse_operators", "pack_weights", "share_kernels",
    "plan_memory",
)  # fmt: skip


@dataclass(frozen=True)
class Options:
    target: te.Target
    disabled: Collection[str] = ()
    log: str | os.PathLike[str] | None = None  # of tuning records
    passes: te.loops.Passes = field(default_factory=te.loops.Passes)  # the user's, over graphs
    loop_passes: te.loops.Passes = field(default_factory=te.loops.Passes)

    @property
    def is_gpu(self) -> bool:
        return str(self.target).startswith("cuda")


def optimize(graph: Graph, options: Options) -> Graph:
    if options.passes:  # they see the model's own nodes, with its weights as constants
        for early in _BEFORE_USERS:
            graph = graph if early.__name__ in options.disabled else early(graph)
        graph = run_user_passes(graph, options.passes)
    for_other_devices = _FOR_CPUS if options.is_gpu else _FOR_GPUS
    for rewrite in _REWRITES:
        if rewrite.__name__ in options.disabled or rewrite in for_other_devices:
            continue
        if rewrite is block_layouts:
            graph = block_layouts(graph, options.target, "winograd" not in options.disabled)
        elif rewrite is match_signs:
            graph = match_signs(graph, options.target)
        else:
            graph = rewrite(graph)

    def inside(node: Node) -> Sequence[Value] | None:
        if not is_control(node):
            return None
        changed = {key: optimize(each, options) for key, each in subgraphs(node)}
        node = replace(node, attributes={**node.attributes, **changed})
        node.outputs = tuple(replace(value, node=node) for value in node.outputs)
        return node.outputs

    return _with_distinct_outputs(Rewriter(graph).run(inside))


def partition(graph: Graph, options: Options) -> list[FusedGroup]:
    """The kernels. A view, such as a reshape, is none: its output is another name for memory."""
    is_on = not options.is_gpu and "concatenate_in_place" not in options.disabled
    places, views = concatenate_in_place(graph) if is_on else ({}, set[Node]())
    views.update(x for x in graph.nodes if x.operator is ops.reshape)
    parts = (
        [[x] for x in graph.nodes]
        if "fuse_operators" in options.disabled
        else fuse_operators(graph, views)
    )
    packs = "pack_weights" not in options.disabled
    groups = [
        FusedGroup(nodes, frozenset(weights_in_kernel(nodes, packs)), places)
        for nodes in parts
        if nodes[-1] not in views
    ]
    # A tuning record is for fixed sizes.
    return groups if options.log or "share_kernels" in options.disabled else share_kernels(groups)


def compile_graph(
    graph: Graph,
    options: Options,
    name: str = "model",
    track: Track = iter,
    scalars: Sequence[Size] = (),
) -> CompiledGraph:
    """`scalars` are the dimensions that the kernel takes as numbers, after the inputs."""
    known = dimensions_in([*scalars, *(x.shape for x in graph.inputs)])
    emitter = Emitter(
        options.target, options.log, known, lambda x: partition(x, options), options.loop_passes
    )
    late = [x.shape for x in graph.outputs.values() if emitter.is_late(x.shape)]
    if late:
        sizes = value_with([size for shape in late for size in shape], "int64", SHAPES)
        graph = graph.with_outputs({**graph.outputs, SHAPES: sizes})
    graph = optimize(graph, options)
    groups = partition(graph, options)
    named = [*((x.name, x) for x in graph.inputs), *graph.outputs.items()]
    args: list[Any] = [emitter.placeholder(x, label) for label, x in named]
    tensors = {storage_of(x): arg for (_, x), arg in zip(named, args, strict=True)}
    steps = emitter.steps(graph, groups, tensors, known, track)
    offsets, has_capacity = None, emitter.uses_capacity
    is_straight = not any(x.defines or is_control(x) for x in graph.nodes)
    if "plan_memory" in options.disabled and is_straight:  # each gets a place of its own
        own = (x for x, tensor in tensors.items() if x.node and not any(tensor is y for y in args))
        placed = [x for x in own if not is_symbolic(x.shape)]
        starts = itertools.accumulate((-(-x.bytes // 64) * 64 for x in placed), initial=0)
        offsets = dict(zip(map(tensors.__getitem__, placed), starts, strict=False))
    args[len(graph.inputs) : len(graph.inputs)] = [*scalars, *[CAPACITY] * has_capacity]
    scratch = CAPACITY * SCRATCH_BYTES if has_capacity else 0
    kernel = te.compose(steps, args, offsets=offsets, scratch=scratch, name=name)
    return CompiledGraph(
        graph,
        groups,
        kernel,
        has_capacity,
        [emitter.is_late(x.shape) for x in graph.outputs.values()],
    )


def _with_distinct_outputs(graph: Graph) -> Graph:
    """Copies each output that is an input, a constant or another output."""
    outputs, taken = dict(graph.outputs), set[Value]()
    for name, value in graph.outputs.items():
        if storage_of(value).node is None or storage_of(value) in taken:
            outputs[name] = call(ops.identity, value, name=name)
        taken.add(storage_of(outputs[name]))
    return graph.with_outputs(outputs, (node.output for node in graph.nodes))
