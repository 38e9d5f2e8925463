"""A pipeline on its way to kernels: which stages have a place, and which can join a kernel."""

import heapq
from collections.abc import Callable
from functools import cached_property

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.gpus import Properties
from te.ir import make
from te.ir.expr import ZERO, integer
from te.schedule.auto.gpu.footprints import Footprint, Spans, footprint, window_spans
from te.schedule.auto.pipeline import Access, Pipeline, Work
from te.schedule.lowering.demand import Demand, analyse_demand
from te.schedule.stage import Stage
from te.tensor import Operation, Tensor

# More stages than this in one kernel would crowd its registers.
_MOST_MEMBERS = 12


class Planner:
    def __init__(self, pipeline: Pipeline, gpu: Properties) -> None:
        self.pipeline, self.schedule, self.gpu = pipeline, pipeline.schedule, gpu
        # What is computed at build, or has nothing to compute, is best left as it is.
        self.placed = {work for work in pipeline.works if work.is_constant or _is_empty(work)}
        self._order = {work: position for position, work in enumerate(pipeline.works)}
        self._reads: dict[Work, dict[Work, list[Access]]] = {work: {} for work in pipeline.works}
        for work in pipeline.works:
            for read in work.reads:
                if producer := pipeline.producer(read):
                    self._reads[work].setdefault(producer, []).append(read)

    def stage_of(self, made: Tensor | list[Tensor]) -> Stage:
        """The stage that `cache_write` or `rfactor` made."""
        return self.schedule[made[0] if isinstance(made, list) else made]

    def producers(self, work: Work) -> list[Work]:
        return list(self._reads[work])

    def reads_of(self, producer: Work, consumer: Work) -> list[Access]:
        return self._reads[consumer][producer]

    def is_used_once(self, inlined: Stage) -> bool:
        """Whether a stage is inlined in one place, which alone a `cache_read` for it concerns."""
        sites = (self.pipeline._sites.get(tensor, ()) for tensor in inlined.origin_op._outputs)
        return sum(map(len, sites)) == 1

    def inline(self, work: Work) -> None:
        work.stage.compute_inline()
        self.placed.add(work)

    def can_join(self, producer: Work, root: Work) -> bool:
        free = not (producer.pinned or producer.fallback_axes or producer in self.placed)
        return free and producer.in_scan == root.in_scan

    def gather(
        self, root: Work, spans: Spans, admits: Callable[[Work, Footprint], bool]
    ) -> dict[Work, Footprint]:
        """The stages that serve only `root` and each other, consumers first, as far as admitted.

        `spans` are those of the axes of `root`.
        """
        members: dict[Work, Footprint] = {}
        known, seen = {root: spans | window_spans(root)}, {root}
        pending: list[int] = []

        def enqueue(consumer: Work) -> None:
            for producer in set(self.producers(consumer)) - seen:
                seen.add(producer)
                heapq.heappush(pending, -self._order[producer])

        enqueue(root)
        while pending and len(members) < _MOST_MEMBERS:
            work = self.pipeline.works[-heapq.heappop(pending)]
            if not self.can_join(work, root) or not all(x in known for x in work.consumers):
                continue
            reads = [
                (read, known[consumer])
                for consumer in work.consumers
                for read in self.reads_of(work, consumer)
            ]
            if (covered := footprint(reads)) is not None and admits(work, covered):
                members[work] = covered
                known[work] = dict(zip(work.axes, covered, strict=True)) | window_spans(work)
                enqueue(work)
        return members

    @cached_property
    def _demand(self) -> Demand:
        tensors = [stage._source.output(0) for stage in self.schedule.stages]
        sizes = (size for x in tensors if not x.op.input_tensors for size in x.shape)
        return analyse_demand(self.schedule, [], Facts().adding(map(form_of, sizes)))

    def is_whole(self, work: Work) -> bool:
        """Whether all of a stage is computed. The tiles of a part start where that does."""
        box = self._demand.box_of(work.stage)
        return all(
            bounds.min is ZERO and simplify(make.sub(bounds.extent, size), Facts()) is ZERO
            for bounds, size in zip(box, work.stage._source.output(0).shape, strict=True)
        )

    @cached_property
    def _checking(self) -> set[Operation]:
        return {reader for (reader, _, _), needed in self._demand.checks.items() if needed}

    def has_checks(self, work: Work) -> bool:
        """Whether a read in the terms might be out of range, so that the kernel must test it."""
        readers = {work.stage, *(read.reader for read in work.operands)}
        return any(reader._source in self._checking for reader in readers)


def _is_empty(work: Work) -> bool:
    extents = (integer(axis.bounds.extent) for axis in (*work.axes, *work.reduce_axes))
    return any(extent is not None and extent <= 0 for extent in extents)
