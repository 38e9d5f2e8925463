"""From a graph's groups to the steps of a composition."""

import functools
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import te
import topi
from te.graph import operators as ops
from te.graph import storage
from te.graph.control import BRANCH, LOOP, is_control, sizes_output
from te.graph.ir import Graph, Node, Value
from te.graph.kernels import FusedGroup
from te.graph.sizes import Size, dimensions_in

CAPACITY = te.size_var("capacity", "int64")
Tensors = dict[Value, te.Tensor]  # the memory of each value that has its own
Track = Callable[[Sequence[FusedGroup]], Iterable[FusedGroup]]  # may show the progress of builds


def storage_of(value: Value) -> Value:
    """The value whose memory this one shares."""
    while node := value.made_by(ops.reshape):
        value = node.inputs[0]
    return value


class Emitter:
    def __init__(
        self,
        target: te.Target,
        log: str | os.PathLike[str] | None,
        early: Collection[Size],
        partition: Callable[[Graph], Sequence[FusedGroup]],
        passes: te.loops.Passes,
    ) -> None:
        """`early` are the dimensions that the shapes of the inputs give."""
        self._target, self._log, self._early, self._partition = target, log, set(early), partition
        self._passes = passes
        self._flat = set[te.Tensor]()
        self._copier = functools.cache(self._build_copier)
        self.uses_capacity = False

    def is_late(self, thing: object) -> bool:
        return not self._early.issuperset(dimensions_in(thing))

    def placeholder(self, value: Value, name: str) -> te.Tensor:
        if not self.is_late(value.shape):
            return te.placeholder(value.shape, value.dtype, name)
        self._flat.add(tensor := te.placeholder((CAPACITY,), value.dtype, name))
        self.uses_capacity = True
        return tensor

    def steps(
        self,
        graph: Graph,
        groups: Sequence[FusedGroup],
        tensors: Tensors,
        known: Collection[Size],
        track: Track = iter,
    ) -> list[Any]:
        """`known` are the dimensions that have values before the first."""
        _store_weights(graph)
        kernels = self._build([x for x in groups if not is_control(x.nodes[-1])], track)
        known, pending, steps = set(known), dict(graph.assumptions), list[Any]()

        def check() -> None:
            for condition in [x for x in pending if known.issuperset(dimensions_in(x))]:
                steps.append(te.steps.Require(condition, pending.pop(condition)))

        check()
        for group in groups:
            node = group.nodes[-1]
            if node.operator is BRANCH:
                steps.append(self._branch(node, tensors, known))
            elif node.operator is LOOP:
                steps.append(self._loop(node, tensors, known))
            else:
                steps.append(self._call(group, kernels[group], tensors))
            if node.defines:
                steps += _reads(node, self._tensor(sizes_output(node), tensors))
                known.update(node.defines)
                check()
        return steps

    def _tensor(self, value: Value, tensors: Tensors) -> te.Tensor:
        if (own := storage_of(value)) not in tensors:
            if own.array is None:
                tensors[own] = self.placeholder(own, own.name)
            else:
                copy = not storage.is_stored(own.array)
                tensors[own] = te.constant(own.array, name=own.name, copy=copy)
        return tensors[own]

    def _operand(self, value: Value, group: FusedGroup, tensors: Tensors) -> Any:
        shape = group.operand_shape(value)
        if place := group.places.get(storage_of(value)):
            return te.steps.Part(self._tensor(place.whole, tensors), shape, place.start)
        tensor = self._tensor(value, tensors)
        return te.steps.Part(tensor, shape) if tensor in self._flat else (tensor, shape)

    def _build(self, groups: Sequence[FusedGroup], track: Track) -> dict[FusedGroup, Any]:
        kernels, computations = {}, _computations(groups)
        built = te.auto_build_all(computations, self._target, log=self._log, passes=self._passes)
        with closing(built):
            for group, kernel in zip(track(groups), built, strict=True):
                kernels[group] = kernel
                storage.release(x.array for x in group.weights if x.array is not None)
        return kernels

    def _call(self, group: FusedGroup, kernel: Any, tensors: Tensors) -> Any:
        # Its stages may then need scratch memory of a size that is not known before the call.
        self.uses_capacity |= self.is_late(group.dimensions)
        operands = [self._operand(x, group, tensors) for x in (*group.inputs, *group.outputs)]
        return kernel, [*operands, *group.scalars.values()]

    def _subgraph(
        self, graph: Graph, inputs: Iterable[te.Tensor], tensors: Tensors, known: Collection[Size]
    ) -> list[Any]:
        tensors.update(zip(graph.inputs, inputs, strict=True))
        return self.steps(graph, self._partition(graph), tensors, known)

    def _branch(self, node: Node, tensors: Tensors, known: Collection[Size]) -> Any:
        inputs, outputs = (
            [self._tensor(x, tensors) for x in y] for y in (node.inputs, node.outputs)
        )
        branches = []
        for graph in node.attributes["then"], node.attributes["otherwise"]:
            own = dict(zip(map(storage_of, graph.outputs.values()), outputs, strict=True))
            branches.append(self._subgraph(graph, inputs, own, known))
        return te.steps.If(node.attributes["condition"], *branches)

    def _loop(self, node: Node, tensors: Tensors, known: Collection[Size]) -> Any:
        """The node's outputs hold the states between iterations."""
        body, count, index = (node.attributes[key] for key in ("body", "states", "index"))
        inputs, outputs = (
            [self._tensor(x, tensors) for x in y] for y in (node.inputs, node.outputs)
        )
        first = [self._copy(inputs[n], outputs[n], node.inputs[n]) for n in range(count)]
        own: Tensors = {}
        steps = _reads(node, outputs[count - 1]) if node.defines else []
        given = [*outputs[:count], *inputs[count:]]
        steps += self._subgraph(body, given, own, {*known, *node.defines, index})
        for n, value in enumerate(body.outputs.values()):
            start = index * value.size if n >= count else 0
            steps.append(self._copy(self._tensor(value, own), outputs[n], value, start))
        flag = None if (n := node.attributes["flag"]) is None else outputs[n]
        repeat = te.steps.Loop(index, node.attributes["count"], steps, flag)
        return te.steps.If(True, [*first, repeat])  # to make one step of them

    def _copy(self, source: te.Tensor, result: te.Tensor, value: Value, start: Size = 0) -> Any:
        parts = te.steps.Part(source, (value.size,)), te.steps.Part(result, (value.size,), start)
        return self._copier(value.dtype), parts

    def _build_copier(self, dtype: str) -> Any:
        source = te.placeholder((te.size_var("count", "int64"),), dtype, "source")
        result = topi.identity(source)
        if not str(self._target).startswith("cuda"):
            return te.auto_build(result, [source, result], self._target, name="copy")
        # With no wide accesses, a row may start anywhere.
        return te.build(te.create_schedule(result.op), [source, result], self._target, name="copy")


def _computations(groups: Iterable[FusedGroup]) -> Iterator[te.Computation]:
    """Groups of one structure share the definition of the first."""
    first: dict[Hashable, tuple[te.Computation, Iterable[te.Tensor]]] = {}
    for group in groups:
        constants = group.constants()
        if (structure := group.structure) not in first:
            inputs, outputs = group.define(constants)
            args = [*inputs, *outputs, *group.scalars]
            first[structure] = te.Computation(outputs, args, group.name), constants.values()
        computation, replaced = first[structure]
        yield replace(computation, constants=dict(zip(replaced, constants.values(), strict=True)))


def _reads(node: Node, tensor: te.Tensor) -> list[Any]:
    return [te.steps.Read(size, tensor, n) for n, size in enumerate(node.defines)]


def _store_weights(graph: Graph) -> None:
    """Moves the large constants that the passes have made to a file."""
    read = dict.fromkeys(x for node in graph.nodes for x in node.inputs)
    large = {x: x.array for x in read if x.array is not None and x.bytes >= storage.SMALLEST_BYTES}
    made = [x for x, array in large.items() if not storage.is_stored(array)]
    for value, array in zip(made, storage.stored(large[x] for x in made), strict=True):
        value.array = array
