"""A program of `torch.export` as one kernel that holds its weights."""

import os
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

import te
from te.frontend.torch.dynamo import weights
from te.frontend.torch.dynamo.decompositions import decompositions
from te.frontend.torch.dynamo.partition import Partition
from te.frontend.torch.dynamo.tensors import size_of
from te.frontend.torch.dynamo.translation import FxNode, stand_in, tensors_of, traced, translate
from te.graph.compiler import Options, compile_graph
from te.graph.execution import CompiledGraph
from te.graph.ir import Graph, constant


class Program:
    """See `compile_exported`."""

    def __init__(self, exported: Any, target: str | te.Target | None, name: str | None) -> None:
        if not isinstance(exported, torch.export.ExportedProgram):
            raise te.ArgumentError(
                f"Expected the result of torch.export.export, got a {type(exported).__name__}."
            )
        self._options = Options(
            te.Target((te.Target.current() or "llvm") if target is None else target)
        )
        self._name, self._calls = name, exported.call_spec
        self._graph, self._fixed = _translated(exported.run_decompositions(_table()))
        self._compiled = self._compile(name or "model")

    def _compile(self, name: str) -> CompiledGraph:
        return compile_graph(self._graph, self._options, name)

    @property
    def graph(self) -> Graph:
        """After the passes, for printing."""
        return self._compiled.graph

    @property
    def kernel(self) -> Any:
        """It takes the input tensors in a flat list, and then the outputs."""
        return self._compiled.kernel

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As the module that was exported."""
        trees, names = torch.utils._pytree, self._calls.in_spec.child(1).context
        kwargs = {name: kwargs[name] for name in names if name in kwargs} | kwargs
        given, structure = trees.tree_flatten((args, kwargs))
        if structure != self._calls.in_spec:
            raise te.ArgumentError("The arguments are not arranged like those that were exported.")
        for n, value in self._fixed.items():
            if given[n] != value:
                raise te.ArgumentError(f"The program was exported for {value!r}, not {given[n]!r}.")
        results = self._compiled.run([x for n, x in enumerate(given) if n not in self._fixed])
        return trees.tree_unflatten(list(results.values()), self._calls.out_spec)

    def export_library(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Writes `kernel` for `te.load_module` or for C. Without a name, it takes the library's."""
        compiled = self._compiled if self._name else self._compile(Path(path).stem)
        compiled.kernel.export_library(path, **options)


def _table() -> dict[Any, Any]:
    """Export also keeps the operators that are defined by others, unless it is told not to."""
    composites = torch.export.default_decompositions().materialize().items()
    core = torch._decomp.core_aten_decompositions()
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    implicit = {
        op: rule for op, rule in composites if op not in core or op.has_kernel_for_dispatch_key(key)
    }
    return implicit | decompositions()


def _translated(exported: Any) -> tuple[Graph, dict[int, Any]]:
    """With the values of the inputs that are no tensors, by position."""
    signature, partition = exported.graph_signature, Partition(exported.graph_module)
    if changed := [x.target for x in signature.output_specs if x.kind != OutputKind.USER_OUTPUT]:
        raise te.DefinitionError(
            f"The program changes {', '.join(changed)} in place, and a kernel keeps no state. "
            "Export the module after eval(), and return new values as results."
        )
    computed = [x for x in partition.nodes if tensors_of(x)]
    if missing := sorted({str(x.target) for x in computed if x in partition.obstacles}):
        listed = ", ".join(sorted(set(partition.fallbacks)) or missing)
        raise te.DefinitionError(f"The program has operators that te cannot compile: {listed}.")
    pairs = list(
        zip(exported.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True)
    )
    state = exported.state_dict | exported.constants
    held = {node: state[x.target] for node, x in pairs if x.kind != InputKind.USER_INPUT}
    arrays = zip(held, weights.copies(list(held.values())), strict=True)
    values: dict[FxNode, Any] = {node: constant(array, node.name) for node, array in arrays}
    given = [node for node, _ in pairs if node not in held]
    results = exported.graph.find_nodes(op="output")[0].args[0]
    if any(isinstance(traced(x), torch.SymInt) for x in given) or not all(
        isinstance(x, torch.fx.Node) and tensors_of(x) for x in results
    ):
        raise te.DefinitionError("Only tensors can be a program's results and variable inputs.")
    inputs = {node: stand_in(node) for node in given if tensors_of(node)}
    values |= inputs
    for node in computed:
        values[node] = translate(node, values)
    graph = Graph.of(
        list(inputs.values()), {f"output{n}": values[x] for n, x in enumerate(results)}
    )
    graph.assumptions = _ranges(exported, list(inputs))
    return graph, {n: traced(x) for n, x in enumerate(given) if x not in inputs}


def _ranges(exported: Any, inputs: list[FxNode]) -> dict[Any, str]:
    """What the export has assumed of each dynamic size."""
    found = {}
    for node in inputs:
        for axis, size in enumerate(traced(node).shape):
            if isinstance(size, int) or size.node.expr not in exported.range_constraints:
                continue
            bounds, place = (
                exported.range_constraints[size.node.expr],
                f"Axis {axis} of {node.name}",
            )
            if bounds.lower > 2:  # PyTorch traces for at least 2, and takes 0 and 1 all the same
                found[size_of(size) >= int(bounds.lower)] = f"{place} is under {bounds.lower}."
            if bounds.upper < 2**62:
                found[size_of(size) <= int(bounds.upper)] = f"{place} is over {bounds.upper}."
    return found
