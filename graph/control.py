"""Nodes that hold graphs: branches and loops. They become steps of the host program.

A subgraph takes what it needs from outside as inputs. A size that differs between branches, or
between iterations, is a dimension of its own, whose value is in an output of the node.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import te
from te.graph.ir import Graph, Kind, Node, Operator, Value
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Condition, Shape, Size, simplified


def _no_definition(*_: Any, **__: Any) -> NoReturn:
    raise te.InternalError("A branch or a loop is not a kernel.")


# Attributes: condition, then, otherwise. Both graphs take all the inputs.
BRANCH = Operator("branch", Kind.OPAQUE, _no_definition)
# Attributes: index, count, body, states, and flag, the position of a state that must stay true.
# The first `states` inputs and outputs are carried, in the node and in its body. The body's other
# outputs are stacked. If the node defines dimensions, their values are its last state.
LOOP = Operator("loop", Kind.OPAQUE, _no_definition)


def is_control(node: Node) -> bool:
    return node.operator in (BRANCH, LOOP)


def subgraphs(node: Node) -> Iterator[tuple[str, Graph]]:
    return ((key, x) for key, x in node.attributes.items() if isinstance(x, Graph))


def sizes_output(node: Node) -> Value:
    """The output that has the values of the dimensions which the node defines."""
    return node.outputs[node.attributes["states"] - 1 if node.operator is LOOP else -1]


def _node(
    operator: Operator,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    types: Sequence[tuple[Shape, str]],
    defines: Sequence[Size],
    name: str,
) -> Node:
    node = Node(operator, tuple(inputs), attributes, name, defines=tuple(defines))
    node.outputs = tuple(Value(name, shape, dtype, None, node) for shape, dtype in types)
    return node


def _with_sizes(graph: Graph, position: int, sizes: Sequence[Size], name: str) -> Graph:
    outputs = list(graph.outputs.values())
    outputs.insert(position, value_with(sizes, "int64", name))
    return graph.with_outputs({str(n): x for n, x in enumerate(outputs)})


def branch(
    condition: Condition,
    branches: Sequence[Graph],
    inputs: Sequence[Value],
    fresh: Iterator[Size],
    name: str,
) -> Node:
    """`fresh` supplies new dimensions. Sizes that differ in the same way get the same one."""
    varying: dict[tuple[Size, Size], Size] = {}

    def merged(a: Size, b: Size) -> Size:
        if a != b and (a, b) not in varying:
            varying[a, b] = next(fresh)
        return a if a == b else varying[a, b]

    types = []
    for a, b in zip(*(graph.outputs.values() for graph in branches), strict=True):
        if (a.ndim, a.dtype) != (b.ndim, b.dtype):
            raise te.DefinitionError(f"one branch gives {a.type}, and the other {b.type}.")
        types.append((tuple(map(merged, a.shape, b.shape)), a.dtype))
    if varying:
        sides = zip(branches, zip(*varying, strict=True), strict=True)
        branches = [_with_sizes(graph, len(types), sizes, name) for graph, sizes in sides]
        types.append(((len(varying),), "int64"))
    attributes = {"condition": condition, "then": branches[0], "otherwise": branches[1]}
    return _node(BRANCH, inputs, attributes, types, list(varying.values()), name)


def loop(
    index: Size,
    count: Size,
    body: Graph,
    inputs: Sequence[Value],
    states: int,
    flag: int | None,
    carried: Mapping[Size, tuple[Size, Size]],
    length: Size,
    name: str,
) -> Node:
    """`carried` has each changing dimension's first value and next one. `length` is of the stacks.

    The node's outputs are the states, the carried sizes if there are any, and the stacks.
    """
    if carried:
        firsts, nexts = zip(*carried.values(), strict=True)
        own = Value("sizes", (len(carried),), "int64")
        body = _with_sizes(body, states, nexts, name)
        body = replace(body, inputs=[*body.inputs[:states], own, *body.inputs[states:]])
        inputs = [*inputs[:states], value_with(firsts, "int64", name), *inputs[states:]]
        states += 1
    rows = list(body.outputs.values())[states:]
    types = [(x.shape, x.dtype) for x in body.inputs[:states]]
    types += [(simplified((length, *x.shape)), x.dtype) for x in rows]
    attributes = {"index": index, "count": count, "states": states, "flag": flag, "body": body}
    return _node(LOOP, inputs, attributes, types, list(carried), name)
