"""What `torch.compile` calls with each graph that it captures."""

import contextvars
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

import te
from te.frontend.torch.dynamo.decompositions import decompositions
from te.frontend.torch.dynamo.partition import Partition, Piece, readers
from te.frontend.torch.dynamo.parts import Part
from te.frontend.torch.dynamo.tensors import shape_of, size_of
from te.frontend.torch.dynamo.translation import FxNode, tensors_of, traced
from te.frontend.torch.kernels import target_for
from te.graph.compiler import Options
from te.graph.sizes import is_symbolic

_DEFAULTS = {"target": None, "freeze": True}
_listed = contextvars.ContextVar[set[str]]("fallbacks")


def compile_module(module: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if unknown := options.keys() - _DEFAULTS.keys():
        raise te.ArgumentError(
            f"te has no option {min(unknown)!r}. The options are {' and '.join(_DEFAULTS)}."
        )
    chosen = {**_DEFAULTS, **options}

    def compile_pass(graph: Any, _: Any, *, is_forward: bool, is_training: bool) -> Any:
        frozen = _frozen(graph, is_training) if is_forward and chosen["freeze"] else set()
        return _compiled(Partition(graph), frozen, chosen["target"])

    return _through_autograd(module, inputs, compile_pass)


def list_fallbacks(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    token = _listed.set(found := set[str]())
    try:
        torch.compile(function, backend=_listing_backend)(*args, **kwargs)
    finally:
        _listed.reset(token)
    return sorted(found)


def _listing_backend(module: Any, inputs: Sequence[Any]) -> Any:
    """A graph reports when it runs, since PyTorch may take it from its cache."""
    found: list[str] = []

    def note(graph: Any, _: Any, **kind: bool) -> Any:
        found.extend(Partition(graph).fallbacks)
        return make_boxed_func(graph.forward)

    def partition(joint: Any, *given: Any, **options: Any) -> Any:
        passes = min_cut_rematerialization_partition(joint, *given, **options)
        note(passes[1], ())  # which is otherwise compiled only when it runs
        return passes

    compiled = _through_autograd(module, inputs, note, partition)

    def run(*arguments: Any) -> Any:
        _listed.get().update(found)
        return compiled(*arguments)

    return run


def _through_autograd(
    module: Any,
    inputs: Sequence[Any],
    compile_pass: Callable[..., Any],
    partition: Callable[..., Any] = min_cut_rematerialization_partition,
) -> Any:
    return aot_autograd(
        inference_compiler=functools.partial(compile_pass, is_forward=True, is_training=False),
        fw_compiler=functools.partial(compile_pass, is_forward=True, is_training=True),
        bw_compiler=functools.partial(compile_pass, is_forward=False, is_training=True),
        decompositions=decompositions(),
        partition_fn=partition,
    )(module, inputs)


def _frozen(module: Any, is_training: bool) -> set[FxNode]:
    """The parameters and buffers that the graph neither changes nor finds a gradient for."""
    facts = getattr(TracingContext.try_get(), "fw_metadata", None)
    inputs = module.graph.find_nodes(op="placeholder")
    if facts is None or len(facts.input_info) != len(inputs):  # as with subclasses of Tensor
        return set()
    return {
        inputs[n]
        for n in facts.static_input_indices
        if not (facts.input_info[n].mutates_data or facts.input_info[n].mutates_metadata)
        if not (is_training and facts.input_info[n].requires_grad)
        if _is_worth_packing(inputs[n])
    }


def _is_worth_packing(node: FxNode) -> bool:
    """Not a table that is only looked up, nor what is passed on to the backward pass."""
    is_table = all(user.target is torch.ops.aten.embedding.default for user in node.users)
    is_saved = any(reader.op == "output" for reader in readers(node))
    is_fixed = tensors_of(node) and not is_symbolic(shape_of(traced(node)))
    return bool(is_fixed and not is_table and not is_saved)


def _compiled(partition: Partition, frozen: set[FxNode], target: Any) -> Any:
    device = partition.device
    options = Options(target_for(device) if target is None else te.Target(target))

    def make_part(piece: Piece, names: list[str]) -> Callable[..., Any]:
        sources = (partition.symbols[name] for name in names)
        sizes = (traced(x) if axis is None else traced(x).shape[axis] for x, axis in sources)
        # On a GPU, a replayed CUDA graph can write to a weight behind PyTorch's back.
        packed = frozen if device.type == "cpu" else set()
        part = Part(piece, list(map(size_of, sizes)), packed, device, options)

        def run_part(*arguments: Any) -> Any:
            return part.run(*arguments)

        return run_part

    return make_boxed_func(partition.joined(make_part).forward)
