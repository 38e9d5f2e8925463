"""The record of the primitives applied to a schedule, and its Python source."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from te.ir.expr import Const, Expr, IterVar
from te.ir.expr_printer import Names, identifier, show
from te.tensor import Operation, Tensor

if TYPE_CHECKING:
    from te.schedule.stage import Stage


class Reference(NamedTuple):
    """A tensor, a stage or an axis in a step, or source text for something else."""

    kind: str  # "tensor", "stage", "axis" or "source"
    number: int
    name: str


class Step(NamedTuple):
    """`results = receiver.method(*arguments, **keywords)`, in plain data."""

    receiver: Reference | None  # None is the schedule
    method: str
    arguments: tuple[Any, ...] | None  # None reads an attribute
    keywords: dict[str, Any]
    results: Any


def source(text: str) -> Reference:
    return Reference("source", 0, text)


class Trace:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.steps: list[Step] = []
        self._first_stages = tuple(stages)
        self._numbers: dict[Tensor | IterVar, int] = {}

    def _refer(self, value: Any) -> Any:
        from te.schedule.stage import Stage

        if isinstance(value, Stage):
            return self._refer(value.origin_op.output(0))._replace(kind="stage")
        if isinstance(value, Tensor | IterVar):
            number = self._numbers.setdefault(value, len(self._numbers))
            return Reference("tensor" if isinstance(value, Tensor) else "axis", number, value.name)
        if isinstance(value, Expr):
            return value.value if isinstance(value, Const) else source(show(value, Names()))
        if isinstance(value, list | tuple) and not isinstance(value, Reference):
            return [self._refer(item) for item in value]
        return value

    def introduce(self, stage: Stage, axes: Sequence[IterVar], op: Operation | None = None) -> None:
        """Gives names to `axes`, if they are axes of the stage's op that have none yet."""
        unnamed = {axis for axis in axes if axis not in self._numbers}
        for attribute in ("axis", "reduce_axis", "scan_axis"):
            found = getattr(op or stage.op, attribute, [])
            if not unnamed.isdisjoint(found if isinstance(found, list) else [found]):
                step = Step(self._refer(stage), f"op.{attribute}", None, {}, self._refer(found))
                self.steps.append(step)

    def record(
        self,
        stage: Stage | None,
        method: str,
        arguments: Sequence[Any] = (),
        results: Any = None,
        **keywords: Any,
    ) -> None:
        keywords = {name: self._refer(value) for name, value in keywords.items()}
        listed = tuple(self._refer(list(arguments)))
        self.steps.append(Step(self._refer(stage), method, listed, keywords, self._refer(results)))

    def as_python(self, outputs: Sequence[Tensor]) -> str:
        names = Names("s", "te")

        def text(value: Any) -> str:
            if isinstance(value, list):
                return f"[{', '.join(map(text, value))}]"
            if not isinstance(value, Reference):
                return (
                    json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)
                )
            if value.kind == "source":
                return value.name
            name = names.of(value.number, value.name)
            return f"s[{name}]" if value.kind == "stage" else name

        # The outputs are named first, so that they keep their own names.
        ops = [f"{names.of(self._refer(t).number, identifier(t.op.name))}.op" for t in outputs]
        lines = [
            f"s = te.create_schedule({ops[0] if len(ops) == 1 else '[' + ', '.join(ops) + ']'})"
        ]
        for position, stage in enumerate(self._first_stages):
            for tensor in stage.origin_op._outputs:
                if tensor in self._numbers and tensor not in outputs:
                    found = f"s.stages[{position}].op.output({tensor.value_index})"
                    lines.append(f"{text(self._refer(tensor))} = {found}")
        for step in self.steps:
            line = f"{'s' if step.receiver is None else text(step.receiver)}.{step.method}"
            if step.arguments is not None:
                keywords = (f"{name}={text(value)}" for name, value in step.keywords.items())
                line += f"({', '.join([*map(text, step.arguments), *keywords])})"
            if isinstance(step.results, list) and step.results:
                targets = ", ".join(map(text, step.results))
                line = f"{targets if len(step.results) > 1 else f'({targets},)'} = {line}"
            elif step.results:
                line = f"{text(step.results)} = {line}"
            lines.append(line)
        return "\n".join(lines) + "\n"
