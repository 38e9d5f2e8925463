"""Groups of nodes as kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import te
import topi
from te.graph.ir import Node, Value, apply


@dataclass(eq=False)
class FusedGroup:
    """Nodes that are one kernel, producers first. Only the last has outputs that others read."""

    nodes: Sequence[Node]
    weights: frozenset[Value]  # the constants that are inside it, and none of its inputs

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

    def define(self) -> tuple[list[te.Tensor], list[te.Tensor]]:
        """Its inputs and outputs. Equal groups use equal names, so that they share a kernel."""
        inputs = [te.placeholder(x.shape, x.dtype, f"input{n}") for n, x in enumerate(self.inputs)]
        tensors = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            for value in node.inputs:
                if value not in tensors:
                    tensors[value] = _constant(value)
            results = apply(node.operator, [tensors[x] for x in node.inputs], node.attributes)
            tensors |= zip(node.outputs, results, strict=True)
        outputs: list[te.Tensor] = []
        for tensor in (tensors[value] for value in self.outputs):
            is_own = (
                tensor.op.input_tensors and tensor.op.num_outputs == 1 and tensor not in outputs
            )
            outputs.append(tensor if is_own else topi.identity(tensor))
        return inputs, outputs


def _constant(value: Value) -> te.Tensor:
    assert value.array is not None
    if value.size != 1:
        return te.constant(value.array, name="weight")
    number: Any = te.const(
        float(value.array.item()) if value.is_float else value.array.item(), value.dtype
    )
    scalar: te.Tensor = te.compute(value.shape, lambda *_: number, "number")
    return scalar
