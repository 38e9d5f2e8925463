"""The values of what depends on constants alone."""

import weakref
from collections.abc import Sequence

import numpy as np

import te
import topi
from te.graph.ir import Array, Node, Value, apply, nodes_behind
from te.graph.sizes import Size, dimensions_in

_known: weakref.WeakKeyDictionary[Value, Array] = weakref.WeakKeyDictionary()


def inputs_behind(value: Value) -> list[Value]:
    """The graph's inputs that it depends on."""
    read = [value, *(x for node in nodes_behind([value]) for x in node.inputs)]
    return list(dict.fromkeys(x for x in read if x.node is None and x.array is None))


def dimensions_behind(value: Value) -> list[Size]:
    return dimensions_in([value.shape, *(node.dimensions for node in nodes_behind([value]))])


def value_of(value: Value) -> Array | None:
    """None if it depends on an input or its size. An importer needs this for shapes."""
    if value.array is not None or value in _known:
        return _known.get(value, value.array)
    if inputs_behind(value) or dimensions_behind(value):
        return None
    for node in nodes_behind([value]):
        if node.output not in _known:
            arrays = [_known[x] if x.array is None else x.array for x in node.inputs]
            _known.update(zip(node.outputs, evaluate(node, arrays), strict=True))
    return _known[value]


def evaluate(node: Node, arrays: Sequence[Array]) -> list[Array]:
    if node.operator.evaluate is not None:
        with np.errstate(all="ignore"):
            found = node.operator.evaluate(*arrays, **node.attributes)
        if found is not None:
            listed = found if isinstance(found, list | tuple) else [found]
            return [np.asarray(x, y.dtype) for x, y in zip(listed, node.outputs, strict=True)]
    inputs = [te.placeholder(x.shape, x.dtype, x.name) for x in node.inputs]
    outputs = list(map(topi.identity, apply(node.operator, inputs, node.attributes)))
    kernel = te.build(te.create_schedule(outputs), [*inputs, *outputs], "llvm")
    results = kernel(*arrays)
    return list(results) if isinstance(results, tuple) else [results]
