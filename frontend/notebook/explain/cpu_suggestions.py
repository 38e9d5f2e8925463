"""Writes the steps that might improve the loops of one stage on a CPU."""

import contextlib
from collections.abc import Iterator

import te
from te import dtypes
from te.arith.form import form_of
from te.frontend.notebook.explain.sites import Site, extent_of, weight
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.explain.suggestions import Suggestion, Vocabulary
from te.frontend.notebook.explain.vectors import loop_of_kind
from te.frontend.notebook.explain.work import bytes_of, recomputation_factors
from te.frontend.notebook.units import byte_size
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import IterVar, Read
from te.ir.stmt import LoopKind

_TILE_ROWS = 4


class StageLoops:
    """The loops of one stage around its busiest store, and the steps that might improve them."""

    def __init__(self, subject: Subject, words: Vocabulary, stage: te.Stage) -> None:
        self.subject, self.words, self.stage = subject, words, stage
        self.site: Site = subject.busiest[stage]
        # The stage's own loops are the innermost of their names. Those of one iteration are gone.
        named = {loop.var.name: loop for loop in self.site.loops}
        self.loops = {x: named[x.name] for x in stage.leaf_iter_vars if x.name in named}
        self.spatial = [x for x in self.loops if self.loops[x].var in self.site.role.spatial]
        self.loads = [
            access
            for access, writes in self.site.accesses
            if not writes and access.buffer not in self.site.role.outputs
            if access.buffer.scope != ir.REGISTER
        ]
        sizes = [dtypes.itemsize(access.type) for access, _ in self.site.accesses]
        self.lanes = min(2 * subject.target.vector_bytes // max(sizes), ir.WIDEST_VECTOR)

    def extent(self, leaf: IterVar) -> int:
        return extent_of(self.loops[leaf], self.site, self.subject.sizes)

    def strides(self, leaf: IterVar) -> list[int | None]:
        """Of each load along a loop. None is not a constant."""
        offsets = (form_of(load.buffer.offset(load.args)) for load in self.loads)
        return [offset.slope(self.loops[leaf].var) for offset in offsets]

    def is_contiguous(self, leaf: IterVar) -> bool:
        plain = self.loops[leaf].kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
        return plain and self.extent(leaf) >= 4 and set(self.strides(leaf)) <= {-1, 0, 1, 2}

    def inlining(self, factors: dict[te.Stage, float]) -> Iterator[Suggestion]:
        stage, schedule = self.stage, self.subject.schedule
        if (
            stage.is_output
            or stage.reduction
            or stage.attachment
            or stage.source_op is not stage.op
        ):
            return
        size = sum(self.subject.number(bytes_of(buffer)) for buffer in self.site.role.outputs)
        step = Suggestion(
            f"Inline {stage.name}, to save writing and reading back its {byte_size(size)}.",
            f"{self.words.stage(stage)}.compute_inline()",
        )
        if size > self.subject.target.cache_bytes[1] and not stage.loop_kinds:
            with contextlib.suppress(te.Error):
                after = Subject(self.words.tried(step), self.subject.target)
                inlined = after.schedule.stages[schedule.stages.index(stage)]
                if 0 < recomputation_factors(after).get(inlined, 0) <= factors.get(stage, 1):
                    yield step

    def vectorizing(self) -> Iterator[Suggestion]:
        if self.stage.intrinsic or loop_of_kind(self.site, LoopKind.VECTORIZED):
            return
        terms = [leaf for leaf in self.loops if leaf.reduces]
        lane = next((x for x in reversed(self.spatial) if self.is_contiguous(x)), None)
        if self.stage.reduction and self.stage.reduction.scattered:
            # A term picks its element, so there is no tile, and that loop must stay inside.
            if lane is not None and terms:
                draft = self.words.draft(self.stage)
                others = (x for x in self.stage.leaf_iter_vars if x is not lane)
                draft.call("reorder", *(draft.loops[x] for x in (*others, lane)))
                draft.call("vectorize", draft.loops[lane])
                yield draft.step(f"Add a vector along {lane.name} to the row that a term picks.")
        elif lane is not None and not terms and lane is self.spatial[-1]:
            draft = self.words.draft(self.stage)
            draft.call("vectorize", draft.loops[lane])
            yield draft.step(
                f"Vectorize {lane.name}, along which {self.stage.name} reads in order."
            )
        elif lane is not None and terms:
            yield self.register_tile(lane)
        elif terms and self.is_contiguous(terms[-1]) and self.extent(terms[-1]) >= 2 * self.lanes:
            yield self.partial_results(terms[-1])
        elif not terms and len(self.spatial) > 1:
            draft = self.words.draft(self.stage)
            row, lane = self.spatial[-2:]
            pieces = draft.split(draft.loops[row], 8), draft.split(draft.loops[lane], 8)
            draft.call("reorder", *(piece[level] for level in (0, 1) for piece in pieces))
            draft.call("unroll", pieces[0][1])
            draft.call("vectorize", pieces[1][1])
            yield draft.step(f"Tile {self.stage.name}, so that it is transposed in registers.")

    def register_tile(self, lane: IterVar) -> Suggestion:
        draft = self.words.draft(self.stage)

        def shares_vectors(leaf: IterVar) -> bool:
            pairs = zip(self.strides(leaf), self.strides(lane), strict=True)
            return leaf is not lane and any(own == 0 and along for own, along in pairs)

        rows = [leaf for leaf in self.spatial if shares_vectors(leaf)][-1:]
        outer, inner = dict(draft.loops), {}
        for leaf, size in [*((row, _TILE_ROWS) for row in rows), (lane, self.lanes)]:
            if self.extent(leaf) <= size and not self.loops[leaf].end.variables:
                inner[leaf] = outer.pop(leaf)
            else:
                outer[leaf], inner[leaf] = draft.split(outer[leaf], size)
        order = [outer[leaf] for leaf in sorted(outer, key=lambda leaf: leaf.reduces)]
        draft.call("reorder", *order, *inner.values())
        for row in rows:
            draft.call("unroll", inner[row])
        draft.call("vectorize", inner[lane])
        return draft.step(f"Accumulate a tile of {self.stage.name} in vector registers.")

    def partial_results(self, term: IterVar) -> Suggestion:
        draft, words = self.words.draft(self.stage), self.words
        _, inner = draft.split(draft.loops[term], self.lanes)
        tensor = self.stage.origin_op.output(0)
        partial, lane = draft.fresh("partial"), draft.fresh("lane")
        first = "[0]" * (self.stage.op.num_outputs > 1)
        call = f"{words.name}.rfactor({words.tensor(tensor)}, {inner}, factor_axis=-1){first}"
        whole = draft.pinned()
        draft.receiver = f"{words.name}[{partial}]"
        draft.lines += [f"{partial} = {call}", f"{lane} = {partial}.op.axis[-1]"]
        draft.call("reorder", f"*{partial}.op.reduce_axis", lane)
        draft.call("vectorize", lane)
        if self.spatial and not (self.stage.relations or self.stage.loop_kinds):
            # Otherwise the partial results would be a whole tensor, many times the stage's size.
            draft.call("compute_at", whole, f"{whole}.op.axis[-1]")
        return draft.step(f"Run the reduction of {self.stage.name} in the lanes of a vector.")

    def parallelizing(self) -> Iterator[Suggestion]:
        if loop_of_kind(self.site, LoopKind.PARALLEL) or not self.site.loops:
            return
        outermost = self.site.loops[0]
        owner = next(x.stage for x in self.subject.sites if x.stmt is outermost)
        leaf = next(
            (x for x in getattr(owner, "leaf_iter_vars", ()) if x.name == outermost.var.name), None
        )
        if owner and leaf is not None and outermost.kind is LoopKind.SERIAL:
            draft = self.words.draft(owner)
            draft.call("parallel", draft.loops[leaf])
            cores = self.subject.target.num_cores
            yield draft.step(f"Share {leaf.name} of {owner.name} among the {cores} cores.")

    def packing(self) -> Iterator[Suggestion]:
        """A copy of an operand in which a reduction's vectors lie one after another."""
        lanes, reduction = loop_of_kind(self.site, LoopKind.VECTORIZED), self.stage.reduction
        if lanes is None or reduction is None:
            return
        width, words = min(extent_of(lanes, self.site, self.subject.sizes), 64), self.words
        reads = {
            x.tensor.name: x for x in walk.memory_nodes(reduction.sources) if isinstance(x, Read)
        }
        for load in self.loads:
            along = [n for n, index in enumerate(load.args) if lanes.var in index.variables]
            size, read = self.subject.number(bytes_of(load.buffer)), reads.get(load.buffer.name)
            if read is None or len(along) != 1 or len(load.args) < 2:
                continue
            gathered = along[0] < len(load.args) - 1
            elements = self.subject.number(load.buffer.size)
            reused = weight(self.site, self.subject.sizes) >= 32 * elements
            is_original = isinstance(read.tensor.op, te.PlaceholderOp) or gathered
            large = size > self.subject.target.cache_bytes[1]
            if reused and is_original and (gathered or large) and not read.args[along[0]].args:
                draft, indices = words.draft(self.stage), [f"x{n}" for n in range(len(read.args))]
                packed, lane = draft.fresh("packed"), indices[along[0]]
                others = ", ".join(index for index in indices if index != lane)
                layout = (
                    f"lambda {', '.join(indices)}: ({lane} // {width}, {others}, {lane} % {width})"
                )
                reader = words.tensor(self.stage.origin_op.output(0))
                copy = f'{words.name}.cache_read({words.tensor(read.tensor)}, "global", [{reader}])'
                draft.lines, draft.receiver = [f"{packed} = {copy}"], f"{words.name}[{packed}]"
                draft.call("transform_layout", layout)
                if not gathered:
                    draft.call("vectorize", f"{draft.receiver}.leaf_iter_vars[-1]")
                yield draft.step(f"Pack {read.tensor.name}, so that its vectors are read in order.")
