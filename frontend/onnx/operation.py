"""One ONNX node, as its converter sees it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import onnx

import te
from te.frontend.onnx.dimensions import Dimensions
from te.frontend.onnx.errors import NeedsSizes, to_fix
from te.frontend.onnx.precision import unrounded, widest
from te.frontend.onnx.schemas import Schema
from te.frontend.onnx.scope import Scope
from te.frontend.onnx.tensors import array_of
from te.graph import ir, operators, shape_arithmetic
from te.graph.evaluation import dimensions_behind, inputs_behind, value_of
from te.graph.ir import Array, Graph, Kind, Operator, Shape, Value
from te.graph.operators import narrow
from te.graph.operators.common import working_dtype
from te.graph.sizes import Condition, Size, dimensions_in, is_symbolic, simplified


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return array_of(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(onnx.helper.get_attribute_value(attribute))


class Subgraphs(Protocol):
    """Imports the graphs that a node holds."""

    def inlined(self, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """Its outputs, as values of the graph around it."""

    def apart(
        self, graph: onnx.GraphProto, arguments: Sequence[Value], captured: dict[Value, Value]
    ) -> tuple[Graph, list[Value]]:
        """As a graph with no inputs yet, and its results, whose tensors are that graph's outputs.

        `captured` gains a stand-in for each outer value.
        """


class Operation:
    """It notes what the converter reads. Whatever else the node has is refused, not ignored."""

    def __init__(
        self,
        node: onnx.NodeProto,
        scope: Scope,
        schema: Schema,
        inputs: Sequence[Value | None],
        subgraphs: Subgraphs,
        dimensions: Dimensions,
    ) -> None:
        self.name, self.type, self.version = scope.name(node), schema.name, schema.version
        self.scope, self.output_count = scope, len(node.output)
        self.subgraphs, self.dimensions = subgraphs, dimensions
        self._schema, self._attributes = schema, scope.attributes(node)
        self._inputs, self._outputs = inputs, node.output
        self._read: set[str | int] = set()

    def __getitem__(self, name: str) -> Any:
        """An attribute, or its default in this opset, or None."""
        return self.get(name, None)

    def get(self, name: str, default: Any) -> Any:
        """An attribute. `default` is for where this opset gives none."""
        self._read.add(name)
        found = self._attributes.get(name, self._schema.defaults.get(name))
        return default if found is None else attribute_value(found)

    def has_no_effect(self, *names: str | int) -> None:
        """Says that these attributes and inputs cannot change the result."""
        self._read.update(names)

    def optional(self, position: int) -> Value | None:
        self._read.add(position)
        return self._inputs[position] if position < len(self._inputs) else None

    def input(self, position: int = 0) -> Value:
        value = self.optional(position)
        self.require(value is not None, f"its input {position} is missing")
        assert value is not None
        return value

    def inputs(self, first: int = 0) -> list[Value]:
        return [self.input(n) for n in range(first, len(self._inputs))]

    def wants(self, position: int) -> bool:
        return position < len(self._outputs) and bool(self._outputs[position])

    def fixed(self, value: Value) -> Array:
        """The array of an operand that decides a shape or an attribute."""
        array = value_of(unrounded(value))
        if array is not None:
            return array
        sources = inputs_behind(value)
        late = [x for x in dimensions_behind(value) if self.dimensions.is_late(x)]
        if dimensions := late or ([] if sources else dimensions_behind(value)):
            raise NeedsSizes(x.name for x in dimensions)
        raise to_fix(sources, f"{self.type} with an operand that")

    def numbers(self, position: int, attribute: str = "") -> tuple[Any, ...] | None:
        """A fixed optional input, which older opsets have as `attribute`."""
        if attribute in self._schema.attribute_types:
            found = self[attribute]
            return found if found is None or isinstance(found, tuple) else (found,)
        value = self.optional(position)
        return None if value is None else tuple(self.fixed(value).reshape(-1).tolist())

    def sizes(self, position: int, attribute: str = "") -> Shape | None:
        """As `numbers`, but they may be symbolic."""
        value = None if attribute in self._schema.attribute_types else self.optional(position)
        if value is None or not shape_arithmetic.is_small(value):
            return self.numbers(position, attribute)
        return tuple(self.dimensions.elements(value).reshape(-1).tolist())

    def size(self, position: int, attribute: str = "") -> Size:
        found = self.sizes(position, attribute) or ()
        self.require(len(found) == 1, f"input {position} is no scalar")
        return found[0]

    def size_in(self, value: Value) -> Size:
        """The one integer in `value`, as a size of either sign."""
        self.require(value.size == 1, f"{value.type} is no scalar")
        return self.dimensions.elements(value).item()

    def count(self, value: Value) -> Size:
        """The one element of `value`, which is not negative, as a size."""
        known = shape_arithmetic.expressions_of(value)
        return self.dimensions.measure(value)[0] if known is None else known.item()

    def named(self, sizes: Sequence[Size]) -> list[Size]:
        """With a new dimension for each late expression, which spares kernels its arithmetic."""
        sizes = list(map(self.simplified, sizes))
        own = [n for n, x in enumerate(sizes) if self.is_late(x) and not hasattr(x, "name")]
        value = shape_arithmetic.value_with([sizes[n] for n in own], "int64", self.name)
        for n, size in zip(own, self.dimensions.measure(value), strict=True):
            sizes[n] = size
        return sizes

    def is_late(self, *things: object) -> bool:
        """Whether they depend on data. No compile for other sizes could then undo an assumption."""
        return self.dimensions.is_late(*things)

    def number(self, position: int, attribute: str = "", default: Any = None) -> Any:
        found = self.numbers(position, attribute)
        found = (default,) if found is None else found
        self.require(len(found) == 1 and found[0] is not None, f"input {position} is no scalar")
        return found[0]

    def axis(self, axis: int, rank: int) -> int:
        self.require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> Shape:
        found = tuple(self.axis(axis, rank) for axis in axes)
        self.require(len(set(found)) == len(found), f"the axes {list(axes)} repeat")
        return found

    def require(self, condition: object, problem: str) -> None:
        """A condition on symbolic sizes is checked at each call."""
        condition = self.simplified(condition)
        if is_symbolic(condition):
            # The names of dimensions that come from data tell the user nothing.
            reason = f" Otherwise {problem}." * self.is_late(condition)
            message = f"Node {self.name!r} needs {condition}.{reason}"
            self.dimensions.assumptions[condition] = message
        elif not condition:
            raise te.DefinitionError(f"{problem}.")

    def require_same(self, a: Sequence[Size], b: Sequence[Size], problem: str) -> None:
        """Of two shapes."""
        self.require(len(a) == len(b), problem)
        for pair in zip(a, b, strict=True):
            self.require(pair[0] == pair[1], problem)

    def require_fixed(self, *sizes: object) -> None:
        """Has the model compiled for each value of the dimensions in these."""
        if dimensions := dimensions_in(sizes):
            raise NeedsSizes(x.name for x in dimensions)

    def assume(self, condition: Condition) -> None:
        """Compiles for the sizes that meet it. A call with others gets a compile of its own."""
        self.require(condition, "its sizes are unusual")

    def simplified(self, size: Size) -> Size:
        return self.dimensions.simplified(size)

    def constant(self, array: Any, dtype: str | None = None) -> Value:
        with np.errstate(over="ignore"):
            return ir.constant(np.asarray(array, dtype), self.name)

    def call(self, operator: Operator, *operands: Value | float, **attributes: Any) -> Value:
        """It computes on widened operands, and a number takes the dtype of the last of those.

        A float result is declared with the dtype of the first float operand. See `precision.py`.
        """
        return self.call_many(operator, *operands, **attributes)[0]

    def call_many(
        self, operator: Operator, *operands: Value | float, **attributes: Any
    ) -> tuple[Value, ...]:
        tensors = [x for x in operands if isinstance(x, Value)]
        declared = next((x.dtype for x in tensors if x.is_float), None)
        # Moving elements rounds none, so weights and tables stay small.
        if operator.kind is not Kind.INJECTIVE or any(x.made_by(narrow) for x in tensors):
            operands = tuple(self.widen(x) if isinstance(x, Value) else x for x in operands)
        dtype = [x.dtype for x in operands if isinstance(x, Value)][-1]
        inputs = (x if isinstance(x, Value) else self.constant(x, dtype) for x in operands)
        results = self._node(operator, *inputs, **attributes)
        return tuple(self.cast(x, declared) if declared and x.is_float else x for x in results)

    def _node(self, operator: Operator, *inputs: Value, **attributes: Any) -> tuple[Value, ...]:
        if operator.kind is Kind.ELEMENTWISE and self.is_late([x.shape for x in inputs]):
            inputs = self._broadcast(inputs)
        results = ir.call_many(operator, *inputs, name=self.name, **attributes)
        node = results[0].node
        assert node is not None
        for condition in node.conditions:  # also if the node turns out to be dead
            self.assume(condition)
        folded = shape_arithmetic.folded(node)
        if folded and folded.dtype == "int32":  # expressions do not wrap
            exact = shape_arithmetic.applied(node, shape_arithmetic.expressions_of)
            for size in () if exact is None else exact.flat:
                self.assume(te.all(size >= -(2**31), size < 2**31))
        return (folded,) if folded else results

    def _broadcast(self, operands: Sequence[Value]) -> tuple[Value, ...]:
        """Spells out the broadcast of sizes that come from data, any of which may be 1."""
        shapes = [list(x.shape) for x in operands]
        for axis in range(-max(map(len, shapes)), 0):
            long = [shape for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
            sizes = list(dict.fromkeys(shape[axis] for shape in long))
            if len(sizes) < 2 or not self.is_late(sizes):
                continue
            whole = next((size for size in sizes if not is_symbolic(size)), None)
            if whole is None:
                (whole,) = self.named([reduce(lambda a, b: te.if_then_else(a == 1, b, a), sizes)])
            for shape in long:
                fits = te.any(shape[axis] == 1, shape[axis] == whole)
                self.require(fits, "its operands cannot be broadcast together")
                shape[axis] = whole
        return tuple(
            x
            if x.shape == tuple(shape)
            else ir.call(operators.stretch, x, name=self.name, shape=shape)
            for x, shape in zip(operands, shapes, strict=True)
        )

    def declared(self, a: Value, b: Value) -> dict[str, str]:
        """The attribute of a product that lets a pass round its operands to 16 bits, if any."""
        is_narrow = working_dtype(a.dtype) != a.dtype == b.dtype
        return {"declared": a.dtype} if is_narrow and self.scope.precision == "float32" else {}

    def matmul(self, a: Value, b: Value) -> Value:
        """Its operands are not widened, since reading the weights may be what takes the time."""
        if not self.declared(a, b):
            return self.call(operators.matmul, a, b)
        operands = unrounded(a), unrounded(b)
        found = self._node(operators.matmul, *operands, declared=a.dtype)[0]
        return self.cast(found, a.dtype)

    def round(self, x: Value, dtype: str) -> Value:
        """`x` converted to `dtype`, also for the operators that read it."""
        x = unrounded(x)
        return x if x.dtype == dtype else self._node(operators.cast, x, dtype=dtype)[0]

    def cast(self, x: Value, dtype: str) -> Value:
        """`x` declared as `dtype`. The operators that read it keep the digits of a wider float."""
        if x.dtype == dtype:
            return x
        wide = self._working_dtype(dtype)
        x = self.round(x, wide)
        return x if wide == dtype else ir.call(narrow, x, name=self.name, dtype=dtype)

    def widen(self, x: Value) -> Value:
        """`x` in the dtype that it is computed with."""
        return self.round(x, self._working_dtype(x.dtype))

    def widen_alike(self, *operands: Value) -> list[Value]:
        """The operands, in the one float dtype that holds all the floats among them."""
        dtype = widest(self.scope.precision, *(x.dtype for x in operands if x.is_float))
        return [self.round(x, dtype) for x in operands]

    def _working_dtype(self, dtype: str) -> str:
        return widest(self.scope.precision, dtype) if "float" in dtype else dtype

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        shape = simplified(shape)
        return x if x.shape == shape else self.call(operators.reshape, x, shape=shape)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        is_same = tuple(axes) == tuple(range(x.ndim))
        return x if is_same else self.call(operators.transpose, x, axes=tuple(axes))

    def along(self, vector: Value, axis: int, x: Value) -> Value:
        """A vector with an entry for each index of `x` on `axis`, shaped to broadcast."""
        self.require_same(vector.shape, (x.shape[axis],), f"{vector.type} does not fit {x.type}")
        return self.reshape(vector, (vector.size, *[1] * (x.ndim - axis - 1)))

    def unread(self, results: Sequence[Value | None]) -> Iterator[str]:
        for name in self._attributes:
            if name not in self._read:
                yield f"the attribute {name} of {self.type}"
        for n, value in enumerate(self._inputs):
            if value is not None and n not in self._read:
                yield f"input {n} of {self.type}"
        for n in range(self.output_count):
            if self.wants(n) and (n >= len(results) or results[n] is None):
                yield f"output {n} of {self.type}"


Convert = Callable[[Operation], Value | Sequence[Value | None]]
_Convert = TypeVar("_Convert", bound=Convert)


class Converter(NamedTuple):
    convert: Convert
    choices: Mapping[str, Collection[Any]]  # the supported values of some attributes


CONVERTERS: dict[str, Converter] = {}


def converter(*names: str, **choices: Collection[Any]) -> Callable[[_Convert], _Convert]:
    """Registers the function that turns these operators into nodes of the graph."""

    def register(convert: _Convert) -> _Convert:
        assert not CONVERTERS.keys() & names, names
        CONVERTERS.update(dict.fromkeys(names, Converter(convert, choices)))
        return convert

    return register
