"""Chooses the candidates of one task to measure next."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from te.autotune.evolution import PARENTS, Evolution
from te.autotune.measuring import hardware
from te.autotune.model import CostModel, Description, Example
from te.autotune.records import Log, Record, Verdict
from te.autotune.standings import Standings
from te.autotune.tasks import Candidate, Tunable, try_making
from te.errors import ScheduleError
from te.schedule.auto.decisions import Decisions, Picker, Value
from te.targets.target import Target

_SCOUTS = 7
# The hardware model rules out what it takes to be this much slower than the best so far.
_HOPELESS = 1.8
_GOOD = 1.4  # times the least time
_SEEDS = 4  # from records of other sizes
_RELATIVES, _RELATIVE_WEIGHT = 400, 0.3
_TRIES = 40  # for one candidate that is new
_WIDE = 6  # the search looks for at least so many before it gives up
_MOST_REFUSALS = 2000


class Search:
    def __init__(self, task: Tunable, target: Target, log: Log, seed: int | None) -> None:
        self.task, self.target, self.weight = task, target, task._weight
        self.default = self._start()
        self.standings = Standings(log, *task._keys(self.default), hardware.record_key(target))
        self._drop_outdated()
        self.rng = random.Random(None if seed is None else f"{seed} {len(self.standings.trials)}")
        self.is_exhausted = False
        self._made = {self.default.id: self.default}  # those that were proposed or restored
        self._evolution = Evolution(self.make, self.describe, self.rng)
        self._in_order = self.in_order()
        self._seeds = self._best_relatives()

    def _start(self) -> Candidate:
        """The default, or if a template refuses its own, the first candidate that it accepts."""
        try:
            return self.task._make(Decisions({}), self.target)
        except ScheduleError:
            found = next(filter(None, itertools.islice(self.in_order(), _MOST_REFUSALS)), None)
            if found is None:
                raise
            return found

    def _drop_outdated(self) -> None:
        """A log may be long, so all are checked only once one that would be used is outdated."""
        standings = self.standings
        used = {x.id for x in standings.entries if isinstance(x, Verdict)}
        used |= {x.reference for x in standings.trials}
        used |= {x.id for x in standings.ranking()[: 2 * PARENTS]}
        if any(self.task._is_outdated(x, self.target) for x in standings.trials if x.id in used):
            standings.outdated.update(
                [x.id for x in standings.trials if self.task._is_outdated(x, self.target)]
            )

    def candidate(self, record: Record) -> Candidate:
        if record.id not in self._made:
            self._made[record.id] = self.task._restore(record, self.target)
        return self._made[record.id]

    def describe(self, candidate: Candidate) -> Description:
        decisions = candidate.decisions
        estimate = decisions.estimate / self.default.decisions.estimate
        return Description(candidate.taken, decisions.figures, estimate if estimate > 0 else 1.0)

    def propose(self, count: int) -> list[Candidate]:
        """At most `count` that have had no trial. None are left if there are none."""
        known = {trial.id for trial in self.standings.trials}
        found = [self.default] if self.default.id not in known else self.choose(count, known)
        self._made |= {candidate.id: candidate for candidate in found}
        self.is_exhausted = not found
        return found

    def choose(self, count: int, known: set[str]) -> list[Candidate]:
        """`known` has the ids to avoid, and gains others."""
        found: list[Candidate] = []
        while self._seeds and len(found) < count:
            found += self.fresh([self.make(self._seeds.pop(0))], known)
        if len(found) < count and self.standings.ranking():
            found += self._evolve(count - len(found), known)
            if not found and count < _WIDE:  # a small brood may have nothing new by chance
                found = self._evolve(_WIDE, known)[:count]
        return found or self.at_random(count, known) or self.next_in_order(count, known)

    def make(self, given: dict[str, Value], otherwise: Picker | None = None) -> Candidate | None:
        return try_making(self.task, Decisions(given, otherwise), self.target)

    def fresh(self, made: Sequence[Candidate | None], known: set[str]) -> list[Candidate]:
        """Those that are new, and that the hardware model does not rule out."""
        leaders = [self.default, *map(self.candidate, self.standings.ranking()[:1])]
        most = _HOPELESS * max(leader.decisions.estimate for leader in leaders)
        found = []
        for candidate in made:
            if candidate and candidate.decisions.estimate <= most and candidate.id not in known:
                known.add(candidate.id)
                found.append(candidate)
        return found

    def at_random(self, count: int, known: set[str]) -> list[Candidate]:
        found: list[Candidate] = []
        for _ in range(_TRIES * max(count, _WIDE)):
            found += self.fresh([self.make({}, self.rng.choice)], known)
            if len(found) == count:
                break
        return found

    def next_in_order(self, count: int, known: set[str]) -> list[Candidate]:
        """This finds the last few of a small space."""
        found: list[Candidate] = []
        for made in itertools.islice(self._in_order, _TRIES * max(count, _WIDE) + len(known)):
            found += self.fresh([made], known)
            if len(found) == count:
                break
        return found

    def in_order(self) -> Iterator[Candidate | None]:
        """The whole space, like an odometer. None stands for decisions that give no schedule."""
        given: dict[str, Value] = {}
        while True:
            decisions = Decisions(given, lambda options: options[0])
            yield try_making(self.task, decisions, self.target)
            offers = list(decisions.offers.items())
            while offers and offers[-1][1].taken == offers[-1][1].options[-1]:
                offers.pop()
            if not offers:
                return
            name, last = offers[-1]
            given = {name: offer.taken for name, offer in offers}
            given[name] = last.options[last.options.index(last.taken) + 1]

    def _best_relatives(self) -> list[dict[str, Value]]:
        """The changes that helped most at other sizes: each size's best, then its second best."""
        by_task: dict[str, list[Record]] = {}
        for record in sorted(self.standings.relatives, key=_cost):
            by_task.setdefault(record.task, []).append(record)
        ranked = [
            (rank, _cost(x), n, x)
            for n, xs in enumerate(by_task.values())
            for rank, x in enumerate(xs)
        ]
        return [record.changes for *_, record in sorted(ranked)[:_SEEDS]]

    def _evolve(self, count: int, known: set[str]) -> list[Candidate]:
        # Nothing says that a template starts well, so its first trials look far and wide.
        is_early = len(self.standings.trials) < _SCOUTS and not self.standings.relatives
        if is_early and not self.task._has_estimates:
            return self.at_random(count, known)
        model = CostModel(self._examples(), self.rng.getrandbits(30))
        ranking, times = self.standings.ranking(), self.standings.times()
        leaders = list(map(self.candidate, ranking[:PARENTS]))
        brood = self.fresh(self._evolution.breed(leaders, model, count), set(known))
        good = [x for x in ranking if times[x.id] <= _GOOD * times[ranking[0].id]]
        picked = self._evolution.pick(brood, model, count, good)
        known.update(candidate.id for candidate in picked)
        return picked

    def _examples(self) -> list[Example]:
        times, trials = self.standings.times(), self.standings.trials
        unit = next(trial.reference_seconds for trial in trials if trial.reference_seconds)
        costs = {key: math.log(seconds / unit) for key, seconds in times.items()}
        # How slow a slow one is does not matter, and a failure counts as slow.
        worst = min(max(costs.values()) + 0.3, min(costs.values()) + 2)
        own = [Example(_described(x), min(costs.get(x.id, worst), worst), 1) for x in trials]
        others = self.standings.relatives[-_RELATIVES:]
        return own + [Example(_described(x), _cost(x), _RELATIVE_WEIGHT) for x in others]


def _described(record: Record) -> Description:
    return Description(record.taken, record.figures, record.estimate)


def _cost(record: Record) -> float:
    return math.log((record.seconds or 1) / (record.reference_seconds or 1))
