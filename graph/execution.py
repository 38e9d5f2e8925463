"""Calls a compiled graph, with room for the sizes that depend on its data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import te
from te.graph.ir import Graph
from te.graph.kernels import FusedGroup

SHAPES = "te.shapes"  # the output with the sizes of those that depend on data
SCRATCH_BYTES = 4  # for each element of the capacity


@dataclass
class CompiledGraph:
    graph: Graph  # after the passes
    groups: Sequence[FusedGroup]
    # A composition of one step for each group. It takes the inputs, a capacity if it has one,
    # and the outputs. A tensor whose shape depends on data is a vector of so many elements.
    kernel: Any
    has_capacity: bool
    is_flat: Sequence[bool]  # for each output
    capacity: int = 1 << 16  # that was enough so far

    def apply(self, work: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        """Calls the kernel or a method of it, again and again if the capacity is too small."""
        if not self.has_capacity:
            return work(*arrays)
        capacity = self.capacity
        while True:
            try:
                result = work(*arrays, capacity)
            except te.CapacityError as error:
                capacity = max(2 * capacity, error.needed)
            else:  # only now, or a call that needs too much memory would fail all later ones
                self.capacity = max(self.capacity, capacity)
                return result

    def run(self, arrays: Sequence[Any]) -> dict[str, Any]:
        found = self.apply(self.kernel, arrays)
        listed = found if isinstance(found, tuple) else [found]
        results = dict(zip(self.graph.outputs, listed, strict=True))
        if any(self.is_flat):
            sizes = results.pop(SHAPES)
            sizes = iter(sizes.tolist() if hasattr(sizes, "tolist") else sizes.numpy().tolist())
            for (name, value), is_flat in zip(
                self.graph.outputs.items(), self.is_flat, strict=True
            ):
                if is_flat:
                    results[name] = _cut(results[name], [next(sizes) for _ in value.shape])
        return results


def _cut(vector: Any, shape: Sequence[int]) -> Any:
    """Its first elements in this shape. A few are copied, so that they do not hold on to it all."""
    count = math.prod(shape)
    if not hasattr(vector, "reshape"):
        return te.nd.array(vector.numpy()[:count].reshape(shape), vector.device)
    part = vector[:count].reshape(shape)
    if 2 * count >= len(vector):
        return part
    return part.clone() if hasattr(part, "clone") else part.copy()
