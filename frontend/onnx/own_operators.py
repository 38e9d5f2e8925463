"""The operators that a user gives to `compile`, as functions on tensors."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx

import te
from te.frontend.onnx.containers import Container
from te.frontend.onnx.dimensions import Dimensions
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import attribute_value
from te.frontend.onnx.schemas import qualified
from te.frontend.onnx.scope import Operators, Scope
from te.graph.custom import call_function
from te.graph.ir import Value


def checked_operators(given: object) -> Operators:
    """By the names that `operator_of` gives."""
    if not isinstance(given, Mapping | None):
        raise te.ArgumentError(f"operators must be a dict, got {given!r}.")
    found = {}
    for key, function in (given or {}).items():
        is_named = isinstance(key, tuple) and [isinstance(x, str) for x in key] == [True, True]
        if not is_named or not callable(function):
            raise te.ArgumentError(
                f"operators maps each (domain, name) to a function, got {key!r}: {function!r}."
            )
        found[qualified("" if key[0] == "ai.onnx" else key[0], key[1])] = function
    return found


def problems(function: Callable[..., Any], node: onnx.NodeProto, scope: Scope) -> Iterator[str]:
    attributes = scope.attributes(node)
    for name, attribute in attributes.items():
        if attribute.type in (attribute.GRAPH, attribute.GRAPHS):
            yield f"your own {node.op_type} with a graph as its attribute {name}"
    try:
        inspect.signature(function).bind(*node.input, **attributes)
    except TypeError as error:
        yield f"{node.op_type} with what its function does not take ({error})"
    except ValueError:  # some built-in functions have no signature
        pass


def convert(
    function: Callable[..., Any],
    node: onnx.NodeProto,
    inputs: Sequence[Value | None],
    scope: Scope,
    dimensions: Dimensions,
) -> Sequence[Value]:
    if any(isinstance(x, Container) for x in inputs):
        raise Unsupported(f"your own {node.op_type} of a sequence or an empty optional")
    attributes = {name: attribute_value(x) for name, x in scope.attributes(node).items()}
    results = call_function(function, inputs, attributes, node.op_type, scope.name(node))
    if any(node.output[len(results) :]):
        counts = f"{len(node.output)} outputs, and its function returns {len(results)}"
        raise te.DefinitionError(f"it has {counts}.")
    assert results[0].node is not None
    for condition in results[0].node.conditions:
        dimensions.assumptions[condition] = f"Node {scope.name(node)!r} needs {condition}."
    return results
