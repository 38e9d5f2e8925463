"""The decisions that make up an automatic schedule. They are the space that the tuner searches.

A scheduler asks at each one, and offers its own answer beside the others. Answers are values, such
as a tile's height, and not positions in a list. So they still mean something when an earlier
decision changes the options, and for a computation of other sizes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from te.ir.expr import Var
from te.schedule.stage import Stage
from te.tensor import Operation

Value: TypeAlias = "bool | int | float | str | tuple[Value, ...] | None"
Picker: TypeAlias = Callable[[Sequence[Value]], Value]
_Value = TypeVar("_Value", bound=Value)
_Choice = TypeVar("_Choice")
_Found = TypeVar("_Found")
_REMEMBERED = 256


class Offer(NamedTuple):
    options: tuple[Value, ...]
    usual: Value  # what the scheduler would take
    taken: Value


class Decisions:
    def __init__(
        self, given: Mapping[str, Value] | None = None, otherwise: Picker | None = None
    ) -> None:
        """What is not `given` gets the usual answer, or the one that `otherwise` picks.

        With nothing given, nothing is recorded.
        """
        self.given, self._otherwise = given, otherwise
        self.offers: dict[str, Offer] = {}
        self.figures: dict[str, float] = {}  # what the hardware model makes of the result
        self.estimate = 1.0  # of the time, in any unit. It is infinite if the model rules it out.
        self.answers: list[tuple[str, Value]] = []  # in the order of asking
        # Schedules of one computation and target may share this. See `recall`.
        self.memory: dict[Hashable, Any] | None = None
        self.sizes: Mapping[Var, int] = {}  # to plan for, in place of the usual guess
        self.rows: dict[Stage, tuple[int, ...]] = {}  # the block of each fused reduction's task
        # Sums that are computed twice. They take their terms in order, so both round alike.
        self.in_order: set[Stage] = set()
        # Tensorized beforehand. No stage is fused with these, or moved across them.
        self.settled: set[Stage] = set()
        self.needs_large: dict[Var, None] = {}  # the schedule is slow if one of these is small
        self._labels: dict[Stage, str] = {}
        self._positions: dict[Operation, int] = {}
        self._added: Counter[Operation] = Counter()

    def choose(self, name: str, options: Iterable[_Value], usual: _Value) -> _Value:
        if self.given is None:
            return usual
        listed = list(dict.fromkeys(options))
        if usual not in listed:
            listed.append(usual)
        taken = usual
        if name in self.given:
            taken = _nearest(self.given[name], listed, usual)
        elif self._otherwise is not None:
            earlier = self.offers[name].taken if name in self.offers else self._otherwise(listed)
            taken = _nearest(earlier, listed, usual)
        if len(listed) > 1:
            self.offers[name] = Offer(tuple(listed), usual, taken)
            self.answers.append((name, taken))
        return taken

    def recall(self, key: Hashable, find: Callable[[], _Found]) -> _Found:
        """What `find` gave for an earlier schedule, if that is remembered.

        `key` must hold the answers that it depends on, and the result no part of a schedule.
        """
        if (memory := self.memory) is None:
            return find()
        found: _Found = memory.pop(key) if key in memory else find()
        memory[key] = found
        if len(memory) > _REMEMBERED:
            del memory[next(iter(memory))]
        return found

    def about(self, stage: Stage) -> Decider:
        """Its decisions are named by its position, since names are no part of a computation."""
        if self.given is not None and stage not in self._labels:
            if not self._positions:
                first = stage._schedule.trace.first_stages
                self._positions = {each.origin_op: n for n, each in enumerate(first)}
            # What `rolling_update` adds comes after the user's own.
            label = str(self._positions.setdefault(stage.source_op, len(self._positions)))
            if stage.origin_op is not stage.source_op:
                self._added[stage.source_op] += 1
                label += f"+{self._added[stage.source_op]}"
            self._labels[stage] = label
        return Decider(self, self._labels.get(stage, ""))


@dataclass(frozen=True)
class Decider:
    """The decisions about one stage."""

    decisions: Decisions
    label: str

    @property
    def is_searching(self) -> bool:
        return self.decisions.given is not None

    def __call__(self, name: str, options: Iterable[_Value], usual: _Value) -> _Value:
        return self.decisions.choose(f"{self.label}.{name}", options, usual)

    def whether(self, name: str, usual: bool) -> bool:
        return self(name, (False, True), usual)

    def among(
        self,
        choices: Sequence[_Choice],
        cost: Callable[[_Choice], float],
        **traits: Callable[[_Choice], Value],
    ) -> _Choice:
        """The cheapest choice with the traits that are decided, one after another."""
        best = min(choices, key=cost)
        if not self.is_searching:
            return best
        least = cost(best)
        choices = [x for x in choices if cost(x) < math.inf] or [best]
        for name, trait in traits.items():
            value = self(name, map(trait, choices), trait(best))
            choices = [x for x in choices if trait(x) == value]
            best = min(choices, key=cost)
        if 0 < least < math.inf:
            self.decisions.estimate *= cost(best) / least
        return best

    def note(self, **figures: float) -> None:
        if self.is_searching:
            self.decisions.figures |= {f"{self.label}.{name}": x for name, x in figures.items()}


def distance(a: Any, b: Any) -> float:
    """How unlike two answers are. Sizes differ by their ratio."""
    if a == b:
        return 0
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return sum(map(distance, a, b))
    if type(a) in (int, float) and type(b) in (int, float):
        return abs(math.asinh(a) - math.asinh(b))
    return math.inf


def _nearest(wanted: Value, options: Sequence[_Value], usual: _Value) -> _Value:
    found = min(options, key=lambda option: distance(wanted, option))
    return found if distance(wanted, found) < math.inf else usual
