"""Groups of nodes as kernels."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import te
import topi
from te.graph import operators as ops
from te.graph.ir import Kind, Node, Value, apply
from te.graph.operators.common import compute, shape_of, spliced
from te.graph.sizes import Shape, Size, dimensions_in, is_symbolic, substituted
from te.graph.storage import is_stored

_QUANTIZED = (
    ops.quantize, ops.dequantize, ops.requantize, ops.quantized_conv, ops.quantized_matmul,
    ops.dequantized_matmul, ops.quantized_winograd_conv,
)  # fmt: skip
_ROWS, _CHANNELS = te.size_var("rows", "int64"), te.size_var("channels", "int64")


class Place(NamedTuple):
    """Of a value whose elements are a run of another's."""

    whole: Value
    start: int


@dataclass(eq=False)
class FusedGroup:
    """Nodes that are one kernel, producers first. Only the last has outputs that others read."""

    nodes: Sequence[Node]
    weights: frozenset[Value]  # the constants that are inside it, and none of its inputs
    places: Mapping[Value, Place]  # of the graph's values that have no memory of their own
    # The values whose number of blocks the kernel takes at each call, a convolution's image first.
    with_open_channels: Sequence[Value] = ()

    @cached_property
    def inputs(self) -> list[Value]:
        own = set(self.nodes)
        read = (x for node in self.nodes for x in node.inputs)
        return list(dict.fromkeys(x for x in read if x.node not in own and x not in self.weights))

    @property
    def outputs(self) -> Sequence[Value]:
        return self.nodes[-1].outputs

    @property
    def name(self) -> str:
        return "_".join(dict.fromkeys(node.operator.name for node in self.nodes))

    @property
    def origins(self) -> tuple[str, ...]:
        """The model's names for what it computes."""
        return tuple(dict.fromkeys(node.name for node in self.nodes))

    @cached_property
    def dimensions(self) -> list[Size]:
        """The symbolic ones."""
        return dimensions_in([node.dimensions for node in self.nodes])

    @cached_property
    def merged(self) -> dict[Size, Size]:
        """If all rows are computed alike, such as a batch of sequences: values for the dimensions
        that make them one axis, so that tiles are full even where each sequence is short."""
        shape, values = self.outputs[0].shape, {x for node in self.nodes for x in node.inputs}
        count = len(self.dimensions)
        if count < 2 or len(shape) <= count or set(shape[:count]) != set(self.dimensions):
            return {}
        values.update(x for node in self.nodes for x in node.outputs)
        for own in (value.shape for value in values):
            has_rows = len(own) == len(shape) and own[:count] == shape[:count]
            if is_symbolic(own[count:] if has_rows else own):
                return {}
        if not all(_keeps_rows_apart(node, count) for node in self.nodes):
            return {}
        return {**dict.fromkeys(shape[: count - 1], 1), shape[count - 1]: _ROWS}

    def operand_shape(self, value: Value) -> Shape:
        """Under which the kernel takes one of its inputs or outputs."""
        rows = math.prod(self.merged)
        shape: Shape = substituted(substituted(value.shape, self.merged), {_ROWS: rows})
        return shape

    @property
    def scalars(self) -> dict[Size, Size]:
        """What the kernel takes after its outputs, each with its value."""
        found = {} if self.merged else {x: x for x in self.dimensions}
        if self.with_open_channels:
            found[_CHANNELS] = math.prod(self.with_open_channels[0].shape[1::3])
        return found

    def _declared_shape(self, value: Value) -> Shape:
        if value not in self.with_open_channels:
            return value.shape
        return spliced(value.shape, 1, _CHANNELS // self.with_open_channels[0].shape[4])

    @cached_property
    def _held(self) -> list[Value]:
        """The weights, in the order of their use."""
        read = (x for node in self.nodes for x in node.inputs)
        return list(dict.fromkeys(x for x in read if x in self.weights))

    @cached_property
    def _literals(self) -> list[Value]:
        """The numbers that are part of its code. Scales and zero points differ between layers."""
        varying = set[Value]()
        if any(node.operator in _QUANTIZED for node in self.nodes):
            scaling = *_QUANTIZED, ops.multiply, ops.minimum
            varying.update(
                x for node in self.nodes if node.operator in scaling for x in node.inputs
            )
        numbers = (x for x in self._held if x.size == 1)
        return [x for x in numbers if x not in varying or np.asarray(x.array).item() in (0, 1)]

    @property
    def structure(self) -> Hashable:
        """It is equal for groups that differ only in the values of their weights."""
        given = [*self.inputs, *self._held]
        made = (x for node in self.nodes for x in node.outputs)
        numbers = {value: n for n, value in enumerate([*given, *made])}
        scalars = ((numbers[x], np.asarray(x.array).tobytes()) for x in self._literals)
        nodes = (
            # The text tells 1 from 1.0 and True.
            (x.operator, *map(numbers.get, x.inputs), *x.attributes.items(), repr(x.attributes))
            for x in self.nodes
        )
        types = ((self._declared_shape(x), x.dtype) for x in numbers)
        return len(self.inputs), *types, *scalars, *nodes

    @property
    def _ends_in_epilogue_of(self) -> Value | None:
        """The result of a convolution on blocks, if only elementwise nodes come after it."""
        direct = ops.blocked_conv, ops.lanewise_conv
        found = next((x.output for x in self.nodes if x.operator in direct), None)
        after = {found}
        for node in (x for x in self.nodes if not after.isdisjoint(x.inputs)):
            if node.operator.kind is not Kind.ELEMENTWISE or len(node.outputs) > 1:
                return None
            after.add(node.output)
        return found if found and len(after) > 1 and found.shape == self.outputs[0].shape else None

    def constants(self) -> dict[Value, te.Tensor]:
        """A new tensor for each weight that is not part of its code."""
        return {x: _constant(x) for x in self._held if x not in self._literals}

    def define(
        self, constants: Mapping[Value, te.Tensor] | None = None
    ) -> tuple[list[te.Tensor], list[te.Tensor]]:
        """Its inputs and outputs. Equal groups use equal names, so that they share a kernel."""
        inputs = [
            te.placeholder(substituted(self._declared_shape(x), self.merged), x.dtype, f"input{n}")
            for n, x in enumerate(self.inputs)
        ]
        tensors = dict(zip(self.inputs, inputs, strict=True)) | dict(constants or {})
        for node in self.nodes:
            for value in node.inputs:
                if value not in tensors:
                    tensors[value] = (_literal if value in self._literals else _constant)(value)
            results = apply(node.operator, [tensors[x] for x in node.inputs], node.attributes)
            tensors |= zip(node.outputs, results, strict=True)
        if (conv := self._ends_in_epilogue_of) is not None:
            tensors[self.outputs[0]] = _with_epilogue(tensors[conv], tensors[self.outputs[0]])
        outputs: list[te.Tensor] = []
        for tensor in (tensors[value] for value in self.outputs):
            is_own = (
                tensor.op.input_tensors and tensor.op.num_outputs == 1 and tensor not in outputs
            )
            outputs.append(tensor if is_own else topi.identity(tensor))
        return inputs, outputs


def _with_epilogue(product: te.Tensor, result: te.Tensor) -> te.Tensor:
    """`result` as one stage. A short sum takes little longer than a second pass over it would."""
    between: dict[te.Tensor, bool] = {product: True}

    def follows(tensor: te.Tensor) -> bool:
        if tensor not in between:
            between[tensor] = True in list(map(follows, tensor.op.input_tensors))
        return between[tensor]

    follows(result)
    stages = [tensor for tensor, is_after in between.items() if is_after]
    return compute(shape_of(result), lambda *at: te.tir.inline(result(*at), stages), "conv")


def _keeps_rows_apart(node: Node, count: int) -> bool:
    """Whether an index on the first `count` axes only leads to the same one of the operands."""
    if node.operator in (ops.matmul, ops.quantized_matmul, ops.dequantized_matmul, ops.block_dense):
        return node.inputs[1].ndim == 2 and node.inputs[0].ndim > count
    if node.operator.kind is Kind.REDUCTION:
        axes = node.attributes.get("axes", (node.attributes.get("axis", 0),))
        return all(axis >= count for axis in axes)
    return node.operator.kind is Kind.ELEMENTWISE


def _constant(value: Value) -> te.Tensor:
    assert value.array is not None
    return te.constant(value.array, name="weight", copy=not is_stored(value.array))


def _literal(value: Value) -> te.Tensor:
    assert value.array is not None
    number: Any = te.const(
        float(value.array.item()) if value.is_float else value.array.item(), value.dtype
    )
    scalar: te.Tensor = te.compute(value.shape, lambda *_: number, "number")
    return scalar
