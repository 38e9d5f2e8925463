"""What a user's pass over a graph is written with, and the check of what it returns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import te
from te.graph import ir
from te.graph.control import is_control
from te.graph.custom import call_function
from te.graph.ir import Graph, Node, Operator, Value
from te.graph.rewriting import Rewriter
from te.graph.sizes import Size, dimensions_in


def call(operator: Any, *operands: Value, name: str = "", **attributes: Any) -> Any:
    """The output of a new node, or a tuple of several.

    `operator` is one of `te.graph.operators`, or a function from tensors to tensors.
    """
    for operand in operands:
        if not isinstance(operand, Value):
            raise te.DefinitionError(
                f"An operand must be a value of the graph or a te.graph.constant, got {operand!r}."
            )
    if isinstance(operator, Operator):
        results = ir.call_many(operator, *operands, name=name, **attributes)
    elif callable(operator):
        title = getattr(operator, "__name__", "")
        title = title if title.isidentifier() else "function"
        results = call_function(operator, operands, attributes, title, name)
    else:
        raise te.DefinitionError(f"call takes an operator or a function, got {operator!r}.")
    return results[0] if len(results) == 1 else results


def rewrite(graph: Graph, rule: Callable[[Node], Any]) -> Graph:
    """A new graph, with what `rule` returns in place of each node's outputs. None keeps them.

    The rule gets producers first, and each node on the new versions of its inputs.
    """
    if not isinstance(graph, Graph) or not callable(rule):
        raise te.DefinitionError("rewrite takes a graph, and a function of a node.")

    def checked(node: Node) -> Sequence[Value] | None:
        if (found := rule(node)) is None:
            return None
        results = list(found) if isinstance(found, list | tuple) else [found]
        given = [x.type if isinstance(x, Value) else f"a {type(x).__name__}" for x in results]
        if given != (wanted := [x.type for x in node.outputs]):
            raise te.DefinitionError(
                f"The node {node.name!r} gives {', '.join(wanted)}, and the rule returned "
                f"{', '.join(given) or 'no value'}."
            )
        return results

    return Rewriter(graph).run(checked)


def run_user_passes(graph: Graph, passes: te.loops.Passes) -> Graph:
    # Noted beforehand, since a pass may change the graph in place.
    original = replace(graph, inputs=list(graph.inputs), assumptions=dict(graph.assumptions))
    types = [x.type for x in graph.inputs]
    outputs = {name: x.type for name, x in graph.outputs.items()}
    defining = {x for node in graph.nodes for x in node.defines}
    mentioned = [[x.shape for x in graph.inputs], [node.dimensions for node in graph.nodes]]
    known = set(dimensions_in(mentioned))

    def check(result: object, before: Graph) -> Graph:
        if not isinstance(result, Graph):
            kind = "None" if result is None else f"a {type(result).__name__}"
            raise te.DefinitionError(
                f"It returned {kind}. Return the graph that it is given, or te.graph.rewrite(...)."
            )
        if list(result.inputs) != original.inputs or [x.type for x in result.inputs] != types:
            raise te.DefinitionError("It changed the graph's inputs.")
        found = {name: getattr(x, "type", None) for name, x in result.outputs.items()}
        if found != outputs:
            raise te.DefinitionError(f"It changed the outputs from {outputs} to {found}.")
        ordered = {name: result.outputs[name] for name in outputs}
        nodes = result.with_outputs(ordered).nodes
        _check_nodes(nodes, ordered.values(), original.inputs, known - defining)
        return replace(original, inputs=list(original.inputs), outputs=ordered, nodes=nodes)

    return passes.run(graph, check)


def _check_nodes(
    nodes: Sequence[Node],
    outputs: Collection[Value],
    inputs: Collection[Value],
    dimensions: set[Size],
) -> None:
    """`dimensions` are those that have values before the first node."""
    ready = set(inputs)

    def check_source(value: Value, reader: str) -> None:
        if value.array is not None:
            array = np.asarray(value.array)
            if (array.shape, array.dtype.name) != (value.shape, value.dtype):
                problem = f"the constant {value.type}, whose array is {ir.constant(array).type}"
                raise te.DefinitionError(f"{reader} reads {problem}.")
        elif value not in ready:
            problem = "is no input or constant" if value.node is None else "is not computed before"
            raise te.DefinitionError(f"{reader} reads {value.name!r}, which {problem}.")

    for node in nodes:
        title = f"The node {node.name!r}"
        for value in node.inputs:
            check_source(value, title)
        dimensions.update(node.defines)
        if unknown := [x.name for x in node.dimensions if x not in dimensions]:
            raise te.DefinitionError(f"{title} uses the size {unknown[0]}, which has no value.")
        if not is_control(node):
            derived = ir.call_many(node.operator, *node.inputs, **node.attributes)
            actual, declared = (", ".join(x.type for x in y) for y in (derived, node.outputs))
            if actual != declared:
                raise te.DefinitionError(f"{title} gives {actual}, but is typed {declared}.")
        ready.update(node.outputs)
    for value in outputs:
        check_source(value, "An output")
