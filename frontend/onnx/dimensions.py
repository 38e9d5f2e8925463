"""What an import knows of its symbolic dimensions, and makes new ones from data."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

import te
from te.graph import operators as ops
from te.graph import shape_arithmetic
from te.graph.evaluation import dimensions_behind, inputs_behind
from te.graph.ir import Array, Node, Value, call
from te.graph.sizes import Condition, Size, dimensions_in, is_symbolic


@dataclass
class Dimensions:
    """Of one graph. A dimension is *late* if its value is only known as the model runs."""

    unrolls: bool = False  # whether loops are unrolled, so that they define none
    assumptions: dict[Condition, str] = field(default_factory=dict)  # with the outer graphs'
    defining: list[Node] = field(default_factory=list)
    # For each late one, by name: the inputs that it depends on, or None if a loop defines it.
    sources: dict[str, list[Value] | None] = field(default_factory=dict)
    _measured: dict[Value, Array] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def inner(self) -> "Dimensions":
        """Those of a subgraph."""
        return replace(
            self, assumptions=dict(self.assumptions), defining=[], _measured=dict(self._measured)
        )

    @contextlib.contextmanager
    def given(self, condition: Condition) -> Iterator[None]:
        """Inside, subgraphs take the condition for granted, and do not check it."""
        added = [condition] if is_symbolic(condition) else []
        self.assumptions |= dict.fromkeys(added, "")
        try:
            yield
        finally:
            for each in added:
                del self.assumptions[each]

    def is_late(self, *things: object) -> bool:
        return any(x.name in self.sources for x in dimensions_in(things))

    def fresh(self, sources: list[Value] | None, is_signed: bool = False) -> Iterator[Size]:
        while True:
            self.sources[name := f"size#{next(self._numbers)}"] = sources
            yield (te.var if is_signed else te.size_var)(name, "int64")

    def sources_of(self, value: Value | None, dimensions: Iterable[Size]) -> list[Value] | None:
        behind = [self.sources.get(x.name, []) for x in dimensions]
        if any(each is None for each in behind):
            return None
        direct = inputs_behind(value) if value else []
        return list(dict.fromkeys([*direct, *(x for each in behind for x in each or ())]))

    def of(self, values: Iterable[Value]) -> list[Size]:
        """Those in the shapes of these values, and in their elements as far as those are known."""
        found: list[object] = []
        for value in values:
            node, elements = value.made_by(ops.sizes), self._measured.get(value)
            found += value.shape, node and node.attributes, elements is None or elements.tolist()
        return dimensions_in(found)

    def simplified(self, size: Size) -> Size:
        conditions = self.assumptions if is_symbolic(size) else ()
        return te.tir.simplify(size, *conditions)

    def elements(self, value: Value) -> Array:
        """Of a small tensor of integers. Those that depend on data become dimensions."""
        found = self._measured.get(value)
        found = shape_arithmetic.expressions_of(value) if found is None else found
        if found is None and value.made_by(ops.concatenate, ops.reshape) and value.node:
            found = shape_arithmetic.applied(value.node, self.elements)  # some may be constants
        if found is None:
            found = np.empty(value.size, object)
            found[:] = self.measure(value, is_signed=value.dtype != "bool")
        self._measured[value] = found = found.reshape(value.shape)
        return found

    def measure(self, value: Value, is_signed: bool = False) -> Sequence[Size]:
        """New dimensions with the values of these elements."""
        if value.size == 0:
            return ()
        fresh = self.fresh(self.sources_of(value, dimensions_behind(value)), is_signed)
        node = call(ops.measure, value, name=value.name).node
        assert node is not None
        node.defines = tuple(itertools.islice(fresh, value.size))
        self.defining.append(node)
        return node.defines
