"""The graph: values with shapes and dtypes, and the nodes that compute them."""

from __future__ import annotations

import enum
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt

import te
import topi
from te.graph import sizes
from te.graph.sizes import Condition, Size
from te.graph.sizes import Shape as Shape

Array = npt.NDArray[Any]
_SHOWN_ELEMENTS = 4


class Kind(enum.Enum):
    """How an operator reads its inputs, which is all that fusion needs to know."""

    # An element needs the same one of each input, broadcast as in NumPy. No attribute is an axis.
    ELEMENTWISE = enum.auto()
    INJECTIVE = enum.auto()  # an element needs a few, from anywhere: slices, pads, gathers
    REDUCTION = enum.auto()  # also softmax and the norms
    CONTRACTION = enum.auto()  # products, convolutions and pools
    OPAQUE = enum.auto()  # it is a kernel of its own


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    kind: Kind
    # `define(*tensors, **attributes)` gives a tensor or a list of them. It is also the type rule.
    define: Callable[..., Any]
    # The same on arrays. It spares folding a build, so it is for what shapes are computed with.
    evaluate: Callable[..., Any] | None = None


def operator(
    kind: Kind, evaluate: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Operator]:
    """Makes an operator of its definition."""
    return lambda define: Operator(define.__name__.rstrip("_"), kind, define, evaluate)


@dataclass(eq=False)
class Value:
    """An input, a constant with its `array`, or an output of `node`."""

    name: str
    shape: Shape
    dtype: str
    array: Array | None = None
    node: Node | None = field(default=None, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return te.tir.simplify(math.prod(self.shape))

    @property
    def bytes(self) -> Size:
        return self.size * (2 if self.dtype == "bfloat16" else np.dtype(self.dtype).itemsize)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @functools.cached_property
    def type(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    def made_by(self, *operators: Operator) -> Node | None:
        """The node that computes it, if that has one of these operators."""
        return self.node if self.node and self.node.operator in operators else None


@dataclass(eq=False)
class Node:
    """One use of an operator, with its inputs, attributes and outputs."""

    operator: Operator
    inputs: tuple[Value, ...]
    attributes: Mapping[str, Any]  # numbers, sizes, strings, None and tuples of those
    name: str  # of what it came from, for messages and profiles
    outputs: tuple[Value, ...] = ()
    conditions: tuple[Condition, ...] = ()  # on symbolic sizes, without which it is not valid
    # Dimensions that get their values from one of its outputs. It comes before all that use them.
    defines: tuple[Size, ...] = ()

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def dimensions(self) -> list[Size]:
        """The symbolic ones that it mentions."""
        values = (*self.inputs, *self.outputs)
        return sizes.dimensions_in([self.attributes, *(value.shape for value in values)])


def constant(array: Any, name: str = "constant") -> Value:
    """A value that holds this array."""
    array = np.asarray(array)
    return Value(name, array.shape, array.dtype.name, array)


def call(operator: Operator, *inputs: Value, name: str = "", **attributes: Any) -> Value:
    """The output of a new node. A `te.Error` says what is wrong with the operands."""
    return call_many(operator, *inputs, name=name, **attributes)[0]


def call_many(
    operator: Operator, *inputs: Value, name: str = "", **attributes: Any
) -> tuple[Value, ...]:
    attributes = {key: _frozen(value) for key, value in sorted(attributes.items())}
    given = tuple((value.shape, value.dtype) for value in inputs)
    types, conditions = _result_types(operator, given, tuple(attributes.items()), repr(attributes))
    node = Node(operator, inputs, attributes, name or operator.name, (), conditions)
    node.outputs = tuple(Value(node.name, shape, dtype, None, node) for shape, dtype in types)
    return node.outputs


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else te.tir.simplify(value)


def apply(
    operator: Operator, tensors: Sequence[te.Tensor], attributes: Mapping[str, Any]
) -> list[te.Tensor]:
    found = operator.define(*tensors, **attributes)
    results = list(found) if isinstance(found, list | tuple) else [found]
    own = tensors[0].dtype if tensors and operator.kind is Kind.INJECTIVE else ""
    if own in ("int4", "uint4") and results[0].dtype == own.replace("4", "8"):
        return [topi.cast(results[0], own)]  # to choose between two elements widens them
    return results


@functools.lru_cache(maxsize=4096)
def _result_types(
    operator: Operator,
    inputs: tuple[tuple[Shape, str], ...],
    attributes: tuple[tuple[str, Any], ...],
    spelling: str,  # tells 1 from 1.0 and True
) -> tuple[list[tuple[Shape, str]], tuple[Condition, ...]]:
    tensors = [
        te.placeholder(shape, dtype, f"input {n}") for n, (shape, dtype) in enumerate(inputs)
    ]
    results = apply(operator, tensors, dict(attributes))
    conditions, seen, pending = [], set(), [tensor.op for tensor in results]
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            conditions += op.conditions
            pending += (tensor.op for tensor in op.input_tensors)
    return [(sizes.simplified(x.shape), x.dtype) for x in results], tuple(conditions)


def nodes_behind(values: Iterable[Value]) -> list[Node]:
    """All that these depend on, producers first."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(value.node, False) for value in values][::-1]
    while pending:
        node, is_finished = pending.pop()
        if node is not None and is_finished:
            order.append(node)
        elif node is not None and node not in seen:
            seen.add(node)
            pending += [(node, True), *((value.node, False) for value in reversed(node.inputs))]
    return order


@dataclass(eq=False)
class Graph:
    """A whole program: its `inputs`, its `outputs` by name, and its `nodes`."""

    inputs: list[Value]
    outputs: dict[str, Value]
    nodes: list[Node]  # producers first
    # What was assumed of the symbolic dimensions, each with the message for a call that breaks it.
    assumptions: Mapping[Condition, str] = field(default_factory=dict)
    decisive: frozenset[str] = frozenset()  # the small inputs whose values give sizes

    @staticmethod
    def of(
        inputs: Sequence[Value], outputs: Mapping[str, Value], also: Iterable[Value] = ()
    ) -> Graph:
        """With the nodes behind the outputs, and behind `also`, which may be of no use."""
        return Graph(list(inputs), dict(outputs), nodes_behind([*also, *outputs.values()]))

    def with_outputs(self, outputs: Mapping[str, Value], also: Iterable[Value] = ()) -> Graph:
        defining = (node.output for node in self.nodes if node.defines)
        nodes = nodes_behind([*defining, *also, *outputs.values()])
        return replace(self, outputs=dict(outputs), nodes=nodes)

    def use_counts(self) -> Counter[Value]:
        """Being an output counts as a use."""
        return Counter([*(x for node in self.nodes for x in node.inputs), *self.outputs.values()])

    def __str__(self) -> str:
        """One typed line for each node."""
        names = {value: f"%{value.name}" for value in self.inputs}

        def text(value: Value) -> str:
            if value.array is None:
                return names.setdefault(value, f"%{len(names) - len(self.inputs)}")
            return (
                f"{value.type}({value.array.tolist() if value.size <= _SHOWN_ELEMENTS else '...'})"
            )

        def line(node: Node) -> str:
            operands = [
                *map(text, node.inputs),
                *(f"{k}={v!r}" for k, v in node.attributes.items()),
            ]
            results = ", ".join(f"{text(value)}: {value.type}" for value in node.outputs)
            origin = f"  # {node.name}" * (node.name != node.operator.name)
            origin += f", defines {', '.join(map(str, node.defines))}" * bool(node.defines)
            listed = ", ".join(operands).replace("\n", "\n    ")  # a subgraph has several lines
            return f"    {results} = {node.operator.name}({listed}){origin}"

        parameters = ", ".join(f"{text(value)}: {value.type}" for value in self.inputs)
        lines = [f"graph({parameters}):", *map(line, self.nodes)]
        results = ", ".join(f"{name}={text(value)}" for name, value in self.outputs.items())
        return "\n".join([*lines, f"    return {results}"])

    __repr__ = __str__
