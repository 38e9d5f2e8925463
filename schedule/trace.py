"""The record of the primitives applied to a schedule, and its Python source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from te.external import TensorIntrin
from te.ir.expr import Const, Expr, IterVar, Var
from te.ir.expr_printer import Names, as_source, literal
from te.schedule.layout import Layout
from te.tensor import Operation, Tensor
from te.tensor_cores import TileIntrin

if TYPE_CHECKING:
    from te.schedule.stage import Stage


class Reference(NamedTuple):
    """A tensor, a stage, a variable or an intrinsic in a step."""

    # "tensor", "stage", "axis", "index" (of a layout's map), "given" (a size or an intrinsic),
    # or "module"
    kind: str
    number: int
    name: str


_MODULE = Reference("module", -1, "te")


class Step(NamedTuple):
    """`results = receiver.method(*arguments, **keywords)`, in plain data."""

    receiver: Reference | None  # None is the schedule
    method: str
    arguments: tuple[Any, ...] | None  # None reads an attribute
    keywords: dict[str, Any]
    results: Any


class Source(NamedTuple):
    """An expression or a layout's map, as a format string for the names of its variables."""

    template: str
    variables: tuple[Reference, ...]
    meaning: Expr | Layout | TensorIntrin | TileIntrin


def _given(value: Any) -> Iterator[Reference]:
    """The sizes and intrinsics that a step, or a part of one, mentions."""
    if isinstance(value, Reference) and value.kind == "given":
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _given(item)


class Trace:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.steps: list[Step] = []
        self.first_stages = tuple(stages)
        self.numbers: dict[object, int] = {}

    def _reference(self, kind: str, thing: Tensor | Var | TensorIntrin | TileIntrin) -> Reference:
        return Reference(kind, self.numbers.setdefault(thing, len(self.numbers)), thing.name)

    def _source(self, meaning: Expr | Layout) -> Source:
        exprs = meaning.forward if isinstance(meaning, Layout) else [meaning]
        indices = meaning.logical if isinstance(meaning, Layout) else None
        slots: dict[Var, str] = {var: f"{{{n}}}" for n, var in enumerate(indices or ())}
        parameters = ", ".join(slots.values())
        listed = ", ".join(
            as_source(expr, lambda var: slots.setdefault(var, f"{{{len(slots)}}}"))
            for expr in exprs
        )
        kind = "axis" if indices is None else "index"
        return Source(
            listed if indices is None else f"lambda {parameters}: [{listed}]",
            tuple(self._reference(kind if isinstance(v, IterVar) else "given", v) for v in slots),
            meaning,
        )

    def _refer(self, value: Any) -> Any:
        from te.schedule.stage import Stage

        if isinstance(value, Stage):
            return self._refer(value.origin_op.output(0))._replace(kind="stage")
        if isinstance(value, Tensor | IterVar):
            return self._reference("tensor" if isinstance(value, Tensor) else "axis", value)
        if isinstance(value, TensorIntrin | TileIntrin):
            return (
                Source(value.source, (), value) if value.source else self._reference("given", value)
            )
        if isinstance(value, Layout):
            return self._source(value)
        if isinstance(value, Expr):
            return value.value if isinstance(value, Const) else self._source(value)
        if isinstance(value, list | tuple):
            return [self._refer(item) for item in value]
        return value

    def introduce(self, stage: Stage, axes: Sequence[IterVar], op: Operation | None = None) -> None:
        """Gives names to `axes`, if they are thread axes or the op's, and have none yet."""
        unnamed = {axis for axis in axes if axis not in self.numbers}
        for axis in axes:
            if axis in unnamed and axis.iter_type == IterVar.ThreadIndex:
                named = {} if axis.name == axis.thread_tag else {"name": axis.name}
                tag = (axis.thread_tag,)
                self.steps.append(Step(_MODULE, "thread_axis", tag, named, self._refer(axis)))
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
        names = Names("s", "te", "float")
        # What the reader supplies is named first, so that it keeps its own name.
        ops = [f"{names.of(self._refer(t).number, t.op.name)}.op" for t in outputs]
        given = {names.of(item.number, item.name) for item in _given(self.steps)}

        def text(value: Any, indices: Names | None = None) -> str:
            if isinstance(value, list):
                return f"[{', '.join(map(text, value))}]"
            if isinstance(value, Source):
                indices = Names("te", "float", *given)
                return value.template.format(*(text(var, indices) for var in value.variables))
            if not isinstance(value, Reference):
                return literal(value)
            if value is _MODULE:
                return value.name
            scope = indices if indices and value.kind == "index" else names
            name = scope.of(value.number, value.name)
            return f"s[{name}]" if value.kind == "stage" else name

        lines = [
            f"s = te.create_schedule({ops[0] if len(ops) == 1 else '[' + ', '.join(ops) + ']'})"
        ]
        for position, stage in enumerate(self.first_stages):
            for tensor in stage.origin_op.output_tensors:
                if tensor in self.numbers and not (stage.is_output and tensor.value_index == 0):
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
