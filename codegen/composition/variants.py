"""Links a composition again, of the variants of its steps that take other layouts."""

from collections.abc import Sequence
from dataclasses import replace

from te.codegen.composition.control import entries, tensor_read_by
from te.codegen.composition.linker import Linker
from te.codegen.composition.steps import Step
from te.ir import make
from te.runtime.program import DENSE, Layout, Program
from te.steps import Require


class CompositionVariants:
    def __init__(self, linker: Linker, steps: Sequence[Step]) -> None:
        self._linker = linker
        positions = {each: position for position, each in enumerate(linker.arguments)}
        # For each step: the positions of its operands that are arguments, and the arguments'.
        self._passed = [
            {own: positions[tensor] for own, _, tensor in step.uses() if tensor in positions}
            for step in steps
        ]
        read = map(tensor_read_by, entries(linker.block))
        self._read = {positions[x] for x in read if x in positions}
        self._is_straight = all(isinstance(x, int | Require) for x in linker.block)
        # The others are never compiled again, and would keep their unpacked weights alive.
        self._steps = [
            step if passed else replace(step, program=replace(step.program, variants=None))
            for step, passed in zip(steps, self._passed, strict=True)
        ]
        self._uses: list[list[tuple[Step, int]]] = [[] for _ in positions]
        for step, passed in zip(self._steps, self._passed, strict=True):
            for own, position in passed.items():
                self._uses[position].append((step, own))
        # Each call with views asks again.
        self._takes_strides: dict[int, bool] = {}
        self._runs_in_place: dict[tuple[int, int], bool] = {}

    def takes_strides(self, position: int) -> bool:
        if position not in self._takes_strides:
            self._takes_strides[position] = position not in self._read and all(
                _is_whole(step, own)
                and step.program.variants
                and step.program.variants.takes_strides(own)
                for step, own in self._uses[position]
            )
        return self._takes_strides[position]

    def runs_in_place(self, source: int, result: int) -> bool:
        if (source, result) not in self._runs_in_place:
            writer, output = self._uses[result][0]
            variants = writer.program.variants
            self._runs_in_place[source, result] = self._is_straight and all(
                step.number < writer.number
                or (
                    step is writer
                    and _is_whole(step, own)
                    and _is_whole(step, output)
                    and variants
                    and variants.runs_in_place(own, output)
                )
                for step, own in self._uses[source]
            )
        return self._runs_in_place[source, result]

    def compile(self, layout: Layout) -> Program:
        steps = []
        for step, passed in zip(self._steps, self._passed, strict=True):
            own = Layout(
                frozenset(x for x in passed if passed[x] in layout.strided),
                frozenset(
                    (x, y)
                    for x in passed
                    for y in passed
                    if (passed[x], passed[y]) in layout.in_place
                ),
            )
            if own != DENSE:
                assert step.program.variants is not None
                step = replace(step, program=step.program.variants.compile(own))
            steps.append(step)
        return self._linker.link(steps, layout)


def _is_whole(step: Step, position: int) -> bool:
    """Whether an operand is passed under its own shape."""
    value, shape, start = step.operands[position]
    return start is None and make.same(shape, getattr(value, "shape", ()))
