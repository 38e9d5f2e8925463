"""Writes a suggested step in the user's own variable names, and tries it on a copy."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import te
from te.ir.expr import IterVar
from te.ir.expr_printer import Names


class Suggestion(NamedTuple):
    reason: str
    source: str


class Vocabulary:
    """How source that runs where `explain` was called can refer to a schedule and its parts."""

    def __init__(self, schedule: te.Schedule, variables: Mapping[str, Any]) -> None:
        self.schedule = schedule
        self._variables = {
            name: value for name, value in variables.items() if not str(name).startswith("_")
        }
        self.is_held = self._name_of(schedule) is not None
        self.name = self._name_of(schedule) or Names(*self._variables).of(schedule, "s")

    def _name_of(self, thing: object) -> str | None:
        names = [name for name, value in self._variables.items() if value is thing]
        return min(names, key=lambda name: name != getattr(thing, "name", "s"), default=None)

    def _by_position(self, stage: te.Stage) -> str:
        return f"{self.name}.stages[{self.schedule.stages.index(stage)}]"

    def stage(self, stage: te.Stage) -> str:
        name = self._name_of(stage.origin_op.output(0))
        return f"{self.name}[{name}]" if name else self._by_position(stage)

    def tensor(self, tensor: te.Tensor) -> str:
        owner = self._by_position(self.schedule[tensor])
        return self._name_of(tensor) or f"{owner}.origin_op.output({tensor.value_index})"

    def draft(self, stage: te.Stage) -> "Draft":
        taken = (name for name, value in self._variables.items() if not isinstance(value, IterVar))
        return Draft(self, stage, Names("te", self.name, *taken))

    def tried(self, step: Suggestion) -> te.Schedule:
        """A copy of the schedule, after the step."""
        scope = {**self._variables, "te": te, self.name: copy.deepcopy(self.schedule)}
        exec(step.source, scope)
        return scope[self.name]  # type: ignore[no-any-return]


class Draft:
    """The lines of a step on one stage. Its variables replace none of the user's but axes."""

    def __init__(self, words: Vocabulary, stage: te.Stage, names: Names) -> None:
        self.words, self._names = words, names
        self.receiver = words.stage(stage)
        self.loops = {loop: self._name_loop(loop) for loop in stage.leaf_iter_vars}
        targets = ", ".join(self.loops.values())
        targets = targets if len(self.loops) > 1 else f"({targets},)"
        self.lines = [f"{targets} = {self.receiver}.leaf_iter_vars"]

    def _name_loop(self, loop: IterVar) -> str:
        name = self.words._name_of(loop)
        return self._names.of(loop, name) if name else self.fresh(loop.name)

    def fresh(self, stem: str) -> str:
        # A reduction axis of the user's may be needed again, to declare another stage.
        while isinstance(held := self.words._variables.get(name := self._new(stem)), IterVar):
            if not held.reduces or held.dom is None:
                break
        return name

    def _new(self, stem: str) -> str:
        return self._names.of(object(), stem)

    def pinned(self) -> str:
        """The stage, in a way that still finds it once other stages are inserted before it."""
        if not self.receiver.startswith(f"{self.words.name}.stages["):
            return self.receiver
        name = self.fresh("stage")
        self.lines.append(f"{name} = {self.receiver}")
        return name

    def call(self, method: str, *arguments: object) -> None:
        self.lines.append(f"{self.receiver}.{method}({', '.join(map(str, arguments))})")

    def split(self, loop: str, factor: int) -> tuple[str, str]:
        outer, inner = self.fresh(f"{loop}_outer"), self.fresh(f"{loop}_inner")
        self.lines.append(f"{outer}, {inner} = {self.receiver}.split({loop}, {factor})")
        return outer, inner

    def step(self, reason: str) -> Suggestion:
        return Suggestion(reason, "\n".join(self.lines))
