"""Schedules for the small sizes at which the general one is slow, such as a product's N of 1."""

from collections.abc import Iterator, Mapping, Sequence

from te.ir import make
from te.ir.expr import Expr, Var
from te.schedule.auto import construct
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.decisions import Decisions
from te.schedule.schedule import Schedule, create_schedule
from te.targets.target import Target
from te.tensor import Operation

_SMALL, _LARGEST_SMALL = 2, 8  # the size to plan for, and the last that such a plan serves
_MOST_SMALL_SIZES = 2


def versions(
    outputs: Sequence[Operation], target: Target, small: Mapping[Var, int] | None = None
) -> Iterator[tuple[Expr, Schedule]]:
    """Schedules, each with the condition on sizes under which it suits. The last suits any."""
    decisions = Decisions()
    decisions.sizes = small = small or {}
    schedule = construct(create_schedule(outputs), target, decisions)
    if small and decisions.estimate < Machine.of(target).wake_cycles:  # any is quick
        return
    others = [size for size in decisions.needs_large if size not in small]
    for size in others[: _MOST_SMALL_SIZES - len(small)]:
        # Each set of sizes is reached in one order only.
        if all(size.serial > other.serial for other in small):
            yield from versions(outputs, target, {**small, size: _SMALL})
    yield make.all_of(make.le(size, _LARGEST_SMALL) for size in small), schedule
