"""From an ONNX model and the shapes of its inputs to a graph."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import onnx

import te
from te.frontend.onnx import own_operators, structure
from te.frontend.onnx.containers import (
    as_outputs,
    mapped,
    nothing,
    packed,
    packed_names,
    sequence,
    tensors_in,
)
from te.frontend.onnx.converters import CONVERTERS
from te.frontend.onnx.dimensions import Dimensions
from te.frontend.onnx.errors import (
    LARGEST_FIXED_INPUT,
    NeedsSizes,
    NeedsValues,
    Refusals,
    Unsupported,
    to_fix,
)
from te.frontend.onnx.operation import Operation
from te.frontend.onnx.precision import widest
from te.frontend.onnx.scope import Operators, Scope, operator_of
from te.frontend.onnx.support import check_nodes, check_supported, element_type
from te.frontend.onnx.tensors import DTYPES, array_of, dtype_of
from te.graph.control import is_control
from te.graph.evaluation import inputs_behind
from te.graph.ir import Array, Graph, Value, constant, nodes_behind
from te.graph.sizes import Shape, dimensions_in, is_known

# None is an optional input that was left out. What could not be imported has no entry.
_Values = MutableMapping[str, Value | None]


class Input(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None  # a str is a named dimension, and None is unknown
    has_default: bool
    is_sequence: bool = False  # the dtype and the shape are then those of its tensors
    is_optional: bool = False

    @property
    def is_open(self) -> bool:
        sizes = [None] if self.shape is None or self.is_sequence else self.shape
        return not all(isinstance(size, int) for size in sizes)

    @property
    def tensors(self) -> list["Input"]:
        """What the kernel takes for it. A sequence is packed."""
        if not self.is_sequence:
            return [self]
        elements, shapes = packed_names(self.name)
        return [
            Input(elements, self.dtype, (None,), False),
            Input(shapes, "int64", (None, None if self.shape is None else len(self.shape)), False),
        ]


def declared_inputs(proto: onnx.ModelProto) -> list[Input]:
    defaults, inputs = structure.stored(proto.graph), []
    for value in proto.graph.input:
        declared = element_type(value.type).tensor_type
        if declared.elem_type not in DTYPES:
            check_supported(proto)
        shape = tuple(map(_dimension, declared.shape.dim)) if declared.HasField("shape") else None
        kinds = (
            value.name in defaults,
            *map(value.type.HasField, ("sequence_type", "optional_type")),
        )
        inputs.append(Input(value.name, dtype_of(declared.elem_type), shape, *kinds))
    return inputs


def _dimension(size: onnx.TensorShapeProto.Dimension) -> int | str | None:
    # Some exporters write -1 or "?" for a size that they do not know.
    if size.HasField("dim_value") and size.dim_value >= 0:
        return size.dim_value
    return None if size.dim_param in ("", "?") else str(size.dim_param)


def import_graph(
    proto: onnx.ModelProto,
    shapes: Mapping[str, Shape],
    fixed: Mapping[str, Array],
    weights: Mapping[str, Array] | None = None,
    unrolls: bool = False,
    operators: Operators | None = None,
) -> Graph:
    """The graph of a loaded model. Its inputs are the keys of `shapes`, in that order.

    Inputs in `fixed`, and those left to their defaults, become constants. `NeedsValues` names the
    inputs that must move to `fixed`, and `NeedsSizes` the dimensions that cannot stay symbolic.
    `weights` has the initializers whose data is not in `proto`. If it `unrolls`, no loop stays one.
    """
    check_supported(proto, operators)
    graph, whole = proto.graph, declared_inputs(proto)
    declared = {x.name: x for each in whole for x in each.tensors}
    for name in (*shapes, *fixed):
        if name not in declared:
            raise te.ArgumentError(f"The model has no input {name!r}, only {list(declared)}.")
    inputs = [Value(name, tuple(shape), declared[name].dtype) for name, shape in shapes.items()]
    values: _Values = {name: constant(array, name) for name, array in fixed.items()}
    values.update((x.name, x) for x in inputs)
    for name, tensor in structure.stored(graph).items():
        if name not in values:
            array = (weights or {}).get(name)
            values[name] = constant(array_of(tensor) if array is None else array, name)
    for each in whole:
        parts = [x for part in each.tensors if (x := values.get(part.name))]
        if each.is_sequence and len(parts) == len(each.tensors):
            values[each.name] = _given_sequence(each, *parts)
        elif each.is_optional and not parts:
            values[each.name] = nothing()
    if missing := [x.name for x in whole if x.name not in values]:
        raise te.ArgumentError(f"The inputs {missing} have no shape and no value.")

    given = values
    for is_unrolled in unrolls, True:
        walk, values = _Walk(Dimensions(is_unrolled)), dict(given)
        walk.nodes(graph.node, values, Scope.of(proto, operators))
        if all(walk.dimensions.sources.get(name, ()) is not None for name in walk.needed_sizes):
            break
    walk.finish()
    outputs: dict[str, Value] = {}
    names = [x.name for x in graph.output]
    for result in graph.output:
        outputs |= as_outputs(result.name, _output(result, values), names)
    read = {name for node in graph.node for name in structure.reads(node)}
    unread = (values.get(name) for node in graph.node for name in node.output if name not in read)
    sources = (x for each in walk.dimensions.sources.values() for x in each or ())
    small = (x for x in sources if x in inputs and is_known(x.size <= LARGEST_FIXED_INPUT))
    found = walk.graph(inputs, outputs, tensors_in(unread))
    return replace(found, decisive=frozenset(x.name for x in small))


def _given_sequence(declared: Input, elements: Value, shapes: Value) -> Value:
    count, rank = shapes.shape
    if count == 0:
        return sequence([])
    if dimensions := dimensions_in(rank):
        raise NeedsSizes(x.name for x in dimensions)
    sizes = declared.shape or [None] * rank
    return packed(elements, shapes, item=tuple(x if isinstance(x, int) else None for x in sizes))


def _output(declared: onnx.ValueInfoProto, values: _Values) -> Value:
    value, subject = (
        values.get(declared.name),
        f"The model is damaged: the output {declared.name!r}",
    )
    if value is None:
        raise te.Error(f"{subject} gets no value.")
    dtype = DTYPES.get(declared.type.tensor_type.elem_type, value.dtype)
    if dtype != value.dtype:
        raise te.Error(f"{subject} is declared as {dtype}, but is {value.dtype}.")
    return value


class _Blocked(Exception):
    """A node needs a value that could not be imported, for a reason that is noted."""


class _Walk:
    """Goes on past a node that it cannot import, to find what else is in the way."""

    def __init__(self, dimensions: Dimensions, is_inner: bool = False) -> None:
        self.dimensions, self._is_inner = dimensions, is_inner
        self.refusals = Refusals()
        self.needed: list[str] = []
        self.needed_sizes: dict[str, str] = {}  # each with a node that needs it
        self._outer = set(dimensions.assumptions)
        self._failure: te.Error | None = None  # it names its node, so the nodes around pass it on

    def finish(self) -> None:
        """Raises what stands in the way, if anything does."""
        self.refusals.raise_if_any()
        sources = self.dimensions.sources
        if self.needed_sizes and self._is_inner:
            raise NeedsSizes(self.needed_sizes)
        early = [name for name in self.needed_sizes if name not in sources]
        for name, node in self.needed_sizes.items():
            if name in sources:
                subject = f"A size at {node}"
                error = to_fix(sources[name] or [], subject)
                if not sources[name]:
                    error = Unsupported(f"{subject} depends on data, but is needed to compile it")
                if not early or not isinstance(error, Unsupported):
                    raise error
        if early:
            raise NeedsSizes(early)
        if self.needed:
            raise NeedsValues(self.needed)

    def graph(
        self, inputs: Sequence[Value], outputs: Mapping[str, Value], also: Iterable[Value] = ()
    ) -> Graph:
        defining = (node.output for node in self.dimensions.defining)
        own = {x: y for x, y in self.dimensions.assumptions.items() if x not in self._outer}
        return replace(Graph.of(inputs, outputs, [*defining, *also]), assumptions=own)

    def nodes(self, nodes: Iterable[onnx.NodeProto], values: _Values, scope: Scope) -> None:
        for node in structure.in_order(nodes):
            if not all(name in values for name in node.input if name):
                continue
            inputs = [values[name] if name else None for name in node.input]
            try:
                results = self._node(node, inputs, values, scope)
                values.update((x, y) for x, y in zip(node.output, results, strict=False) if x)
            except _Blocked:
                pass
            except NeedsValues as error:
                self.needed += error.names
            except NeedsSizes as error:
                self.needed_sizes |= dict.fromkeys(error.names, f"node {scope.name(node)!r}")
            except Unsupported as error:
                self.refusals.add(str(error), f"node {scope.name(node)!r}")
            except (
                te.Error,
                TypeError,
                ValueError,
                LookupError,
                ArithmeticError,
                MemoryError,
            ) as error:
                if error is self._failure or isinstance(error, te.InternalError):
                    raise
                # With fixed sizes it may be valid. If not, the message will be about numbers.
                if dimensions := self.dimensions.of(tensors_in(inputs)):
                    place = f"node {scope.name(node)!r} ({node.op_type})"
                    self.needed_sizes |= {x.name: place for x in dimensions}
                    continue
                if type(error) is TypeError:  # a fault of te's own
                    raise
                # Python's own errors come from attributes of the wrong length, sizes of 0, ...
                given = ", ".join(x.type if x else "None" for x in inputs)
                subject = f"Node {scope.name(node)!r}, {node.op_type}({given}), is not valid"
                self._failure = te.DefinitionError(f"{subject}: {error}")
                raise self._failure from error

    def _node(
        self, node: onnx.NodeProto, inputs: Sequence[Value | None], values: _Values, scope: Scope
    ) -> Sequence[Value | None]:
        if (own := scope.operators.get(operator_of(node))) is not None:
            return own_operators.convert(own, node, inputs, scope, self.dimensions)
        if (body := scope.function(node)) is not None:
            return self._call(node, body, inputs, scope.inside(node, body, {}))
        schema = scope.schema(node)
        assert schema is not None
        # Some of ONNX's bodies mix dtypes that their operators allow, and those are promoted.
        if not scope.is_standard:
            schema.check_dtypes(inputs)
        if operator_of(node) not in CONVERTERS:
            body, refusals = schema.body(node, scope.attributes(node), inputs), Refusals()
            # Some bodies work out their constants in float32, whatever the operands are.
            precision = widest(scope.precision, *(x.dtype for x in inputs if x and x.is_float))
            inner = scope.inside(node, body, schema.defaults)
            check_nodes(body.node, inner, refusals)
            if refusals:
                self.refusals.extend(refusals)
                raise _Blocked
            return self._call(
                node, body, inputs, replace(inner, is_standard=True, precision=precision)
            )

        subgraphs = _Subgraphs(self, values, scope)
        operation = Operation(node, scope, schema, inputs, subgraphs, self.dimensions)
        found = CONVERTERS[operator_of(node)].convert(operation)
        results = [found] if isinstance(found, Value) else found
        for problem in operation.unread(results):
            self.refusals.add(problem, f"node {operation.name!r}")
        return results

    def _call(
        self,
        node: onnx.NodeProto,
        body: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        scope: Scope,
    ) -> list[Value | None]:
        values: _Values = dict.fromkeys(body.input)
        values.update(zip(body.input, inputs, strict=False))
        self.nodes(body.node, values, scope)
        wanted = [formal for formal, x in zip(body.output, node.output, strict=False) if x]
        if not all(name in values for name in wanted):
            raise _Blocked
        return [values.get(name) for name in body.output]

    def subgraph(
        self, graph: onnx.GraphProto, arguments: Sequence[Value], outer: _Values, scope: Scope
    ) -> list[Value]:
        if len(arguments) != len(graph.input):
            problem = f"takes {len(graph.input)} inputs, and gets {len(arguments)}"
            raise te.DefinitionError(f"its subgraph {problem}.")
        own: _Values = {x: constant(array_of(y), x) for x, y in structure.stored(graph).items()}
        own.update(zip((x.name for x in graph.input), arguments, strict=True))
        values = ChainMap(own, outer)
        self.nodes(graph.node, values, scope)
        results = [value for x in graph.output if (value := values.get(x.name))]
        if len(results) < len(graph.output):
            raise _Blocked
        return results


@dataclass(frozen=True)
class _Subgraphs:
    walk: _Walk
    values: _Values
    scope: Scope

    def inlined(self, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        return self.walk.subgraph(graph, arguments, self.values, self.scope)

    def apart(
        self, graph: onnx.GraphProto, arguments: Sequence[Value], captured: dict[Value, Value]
    ) -> tuple[Graph, list[Value]]:
        def stand_in(name: str, value: Value) -> Value:
            # What depends on no input is computed anew, so that constants stay constants.
            if inputs_behind(value) or _is_behind_control(value):
                return captured.setdefault(value, Value(name, value.shape, value.dtype))
            return value

        outer: _Values = {}
        for name in structure.free_names(graph):
            if name not in self.values:
                raise _Blocked
            value = self.values[name]
            outer[name] = value and mapped(value, partial(stand_in, name))
        walk = _Walk(self.walk.dimensions.inner(), is_inner=True)
        try:
            results = walk.subgraph(graph, arguments, outer, self.scope)
        except _Blocked:
            walk.finish()
            raise
        walk.finish()
        return walk.graph([], {str(n): x for n, x in enumerate(tensors_in(results))}), results


def _is_behind_control(value: Value) -> bool:
    return any(node.defines or is_control(node) for node in nodes_behind([value]))
