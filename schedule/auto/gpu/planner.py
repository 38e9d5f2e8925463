"""Tracks which stages are assigned to a kernel, and which can still join one."""

import heapq
from collections.abc import Callable, Set
from functools import cached_property

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.ir import make
from te.ir.expr import ZERO, integer
from te.schedule.auto.gpu.footprints import Footprint, Spans, footprint, window_spans
from te.schedule.auto.pipeline import Access, Pipeline, StageInfo
from te.schedule.lowering.demand import Demand, analyse_demand
from te.schedule.stage import Stage
from te.targets.target import Target
from te.tensor import Operation, Tensor

# More stages than this in one kernel would use too many registers.
_MOST_MEMBERS = 12


class Planner:
    def __init__(
        self, pipeline: Pipeline, target: Target, placed: Set[Stage] = frozenset()
    ) -> None:
        self.pipeline, self.schedule = pipeline, pipeline.schedule
        self.target, self.gpu = target, target.gpu
        self.taken = placed  # by kernels that were made before the pipeline was analysed
        # Constant and empty stages stay unscheduled.
        self.placed = {
            info
            for info in pipeline.stages
            if info.is_constant
            or (info.scattered and info.in_scan)
            or _is_empty(info)
            or info.stage in placed
        }
        self._order = {info: position for position, info in enumerate(pipeline.stages)}
        self._reads: dict[StageInfo, dict[StageInfo, list[Access]]] = {
            info: {} for info in pipeline.stages
        }
        for info in pipeline.stages:
            for read in info.reads:
                if producer := pipeline.producer(read):
                    self._reads[info].setdefault(producer, []).append(read)

    def stage_of(self, made: Tensor | list[Tensor]) -> Stage:
        """The stage that `cache_write` or `rfactor` made."""
        return self.schedule[made[0] if isinstance(made, list) else made]

    def producers(self, info: StageInfo) -> list[StageInfo]:
        return list(self._reads[info])

    def reads_of(self, producer: StageInfo, consumer: StageInfo) -> list[Access]:
        return self._reads[consumer][producer]

    def is_used_once(self, inlined: Stage) -> bool:
        """Whether a stage is inlined at one site only, so that `cache_read` affects no other."""
        sites = (
            self.pipeline._sites.get(tensor, ()) for tensor in inlined.origin_op.output_tensors
        )
        return sum(map(len, sites)) == 1

    def inline(self, info: StageInfo) -> None:
        info.stage.compute_inline()
        self.placed.add(info)

    def drop_unread(self, consumer: StageInfo) -> None:
        """Inlines the producers that a rewrite has left with no reader, so they are no kernels."""
        read = {self.schedule[x] for y in self.schedule.stages for x in y.op.input_tensors}
        for info in self.producers(consumer):
            if info.stage not in read and not info.pinned and info not in self.placed:
                self.inline(info)

    def can_join(self, producer: StageInfo, root: StageInfo) -> bool:
        free = not (producer.pinned or producer.fallback_axes or producer in self.placed)
        free = free and not producer.scattered
        return free and producer.in_scan == root.in_scan

    def gather(
        self, root: StageInfo, spans: Spans, admits: Callable[[StageInfo, Footprint], bool]
    ) -> dict[StageInfo, Footprint]:
        """The stages that serve only `root` and each other, consumers first, as far as admitted.

        `spans` are those of the axes of `root`.
        """
        members: dict[StageInfo, Footprint] = {}
        known, seen = {root: spans | window_spans(root)}, {root}
        pending: list[int] = []

        def enqueue(consumer: StageInfo) -> None:
            for producer in set(self.producers(consumer)) - seen:
                seen.add(producer)
                heapq.heappush(pending, -self._order[producer])

        enqueue(root)
        while pending and len(members) < _MOST_MEMBERS:
            info = self.pipeline.stages[-heapq.heappop(pending)]
            if not self.can_join(info, root) or not all(x in known for x in info.consumers):
                continue
            reads = [
                (read, known[consumer])
                for consumer in info.consumers
                for read in self.reads_of(info, consumer)
            ]
            if (covered := footprint(reads)) is not None and admits(info, covered):
                members[info] = covered
                known[info] = dict(zip(info.axes, covered, strict=True)) | window_spans(info)
                enqueue(info)
        return members

    @cached_property
    def _demand(self) -> Demand:
        tensors = [stage.source_op.output(0) for stage in self.schedule.stages]
        sizes = (size for x in tensors if not x.op.input_tensors for size in x.shape)
        return analyse_demand(self.schedule, [], Facts().adding(map(form_of, sizes)))

    def is_whole(self, stage: Stage) -> bool:
        """Whether all of a stage is computed. If only a part is, tiles start at its origin."""
        box = self._demand.box_of(stage)
        return all(
            bounds.min is ZERO and simplify(make.sub(bounds.extent, size), Facts()) is ZERO
            for bounds, size in zip(box, stage.source_op.output(0).shape, strict=True)
        )

    @cached_property
    def _checking(self) -> set[Operation]:
        return {reader for (reader, _, _), needed in self._demand.checks.items() if needed}

    def is_checked(self, stage: Stage) -> bool:
        """Whether one of its reads might be out of range, and so needs a bounds check."""
        return stage.source_op in self._checking

    def has_checks(self, info: StageInfo) -> bool:
        """The same for the reduction, with all that is inlined into it."""
        readers = {info.stage, *(read.reader for read in info.operands)}
        return any(map(self.is_checked, readers))


def _is_empty(info: StageInfo) -> bool:
    extents = (integer(axis.bounds.extent) for axis in (*info.axes, *info.reduce_axes))
    return any(extent is not None and extent <= 0 for extent in extents)
