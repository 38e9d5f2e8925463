"""Random sequences of every primitive."""

import re

import te
from tests.fuzz.intrinsics import COPY, GEMV

FACTORS = [1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 16, 100]
LAYOUTS = {
    1: [lambda i: (i // 4, i % 4), lambda i: (i % 3, i // 3), lambda i: (i + 2,)],
    2: [
        lambda i, j: (j, i),
        lambda i, j: (j // 4, i, j % 4),
        lambda i, j: (i // 2, j // 3, i % 2, j % 3),
        lambda i, j: (i, i + j),
        lambda i, j: (j // 4, i * 4 + j % 4),
    ],
    3: [lambda i, j, k: (k, i, j), lambda i, j, k: (i, j // 2, k, j % 2)],
}


class Scheduler:
    def __init__(self, rng, outputs):
        self.rng = rng
        self.s = te.create_schedule([tensor.op for tensor in outputs])
        self.factor = te.var("factor")
        self.refusals = []
        self.parents = {}
        self.inlined = set()
        self.begin()
        for step in self.steps():
            stages = [s for s in self.s.stages if isinstance(s.op, te.ComputeOp | te.ScanOp)]
            stages = [s for s in stages if step not in UNSEEN or not self.feeds_extern(s)]
            if not stages:
                continue
            stage = rng.choice(stages + stages[-1:])
            if isinstance(stage.op, te.ComputeOp) or step in (Scheduler.split, Scheduler.attach):
                self.attempt(step, stage)

    def begin(self):
        """What must come before any other primitive."""

    def steps(self):
        """The primitives to try, each on some stage."""
        rng = self.rng
        # Mostly in the order that people use, and sometimes in any order.
        phases = [REWRITES, [Scheduler.tensorize], LOOPS, PLACES, LOOPS, MARKS]
        counts = [
            rng.randint(0, 2),
            rng.random() < 0.2,
            rng.randint(1, 6),
            rng.randint(1, 6),
            rng.randint(0, 3),
            rng.randint(0, 5),
        ]
        steps = [
            rng.choice(phase) for phase, n in zip(phases, counts, strict=True) for _ in range(n)
        ]
        if rng.random() < 0.15:
            rng.shuffle(steps)
        return steps

    def attempt(self, step, stage):
        try:
            step(self, stage)
        except te.ScheduleError as error:
            self.refusals.append(str(error))

    def leaf(self, stage, kinds=(0, 2, 3)):
        leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type in kinds]
        return self.rng.choice(leaves) if leaves else None

    def consumers(self, stage):
        found = []
        for other in self.s.stages:
            if any(self.s[tensor] is stage for tensor in other.op.input_tensors):
                found += self.consumers(other) if other in self.inlined else [other]
        return list(dict.fromkeys(found))

    def feeds_extern(self, stage):
        return any(isinstance(consumer.op, te.ExternOp) for consumer in self.consumers(stage))

    def split(self, stage):
        if (leaf := self.leaf(stage)) is not None:
            keyword = "nparts" if self.rng.random() < 0.25 else "factor"
            symbolic = self.rng.random() < 0.05
            stage.split(leaf, **{keyword: self.factor if symbolic else self.rng.choice(FACTORS)})

    def tile(self, stage):
        if len(stage.leaf_iter_vars) > 1:
            stage.tile(*self.rng.sample(stage.leaf_iter_vars, 2), *self.rng.choices(FACTORS, k=2))

    def fuse(self, stage):
        leaves = stage.leaf_iter_vars
        start = self.rng.randrange(max(len(leaves) - 1, 1))
        fused = stage.fuse(*leaves[start : start + self.rng.choice([0, 2, 2, 2, 2, 3])])
        if self.rng.random() < 0.5:
            stage.split(fused, self.rng.choice(FACTORS))

    def reorder(self, stage):
        leaves = stage.leaf_iter_vars
        stage.reorder(*self.rng.sample(leaves, self.rng.randint(min(2, len(leaves)), len(leaves))))

    def mark(self, stage):
        kind = self.rng.choice(["vectorize", "vectorize", "parallel", "unroll"])
        leaf = self.leaf(stage, (0, 2) if kind == "unroll" else (0,))
        if leaf is not None:
            if kind == "unroll" or self.rng.random() < 0.3:
                leaf = stage.split(leaf, self.rng.choice([2, 3, 4]))[kind != "parallel"]
            getattr(stage, kind)(leaf)

    def register_tile(self, stage):
        """The usual inner loops of a fast kernel."""
        spatial = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == 0][-2:]
        inner = [stage.split(leaf, self.rng.choice([2, 3, 4, 8]))[1] for leaf in spatial]
        outer = [leaf for leaf in stage.leaf_iter_vars if leaf not in set(inner)]
        stage.reorder(*outer, *inner)
        for leaf, method in zip(inner[::-1], [stage.vectorize, stage.unroll], strict=False):
            method(leaf)

    def tensorize(self, _):
        """Uses an intrinsic on some untouched copy or plain product."""
        for stage in self.s.stages:
            leaves, text = stage.leaf_iter_vars, str(getattr(stage.op, "body", ""))
            if not leaves or len(stage.all_iter_vars) > len(leaves) or stage in self.inlined:
                continue
            if re.fullmatch(r"\[[IW][\w.]+\[ax[^\]]*\]\]", text):
                stage.tensorize(stage.split(leaves[-1], 4)[1], COPY)
                return
            product = r"\[sum\(\w+\[[^\]]*\] \* \w+\[k0, [\w.]+\], axis=\[k0\]\)\]"
            if re.fullmatch(product, text) and [x.iter_type for x in leaves[-2:]] == [0, 2]:
                stage.tensorize(stage.tile(*leaves[-2:], 4, 3)[2], GEMV)
                return

    def scope(self, stage):
        stage.set_scope(self.rng.choice(["local", "shared"]))

    def pragma(self, stage):
        if (leaf := self.leaf(stage)) is not None:
            stage.pragma(leaf, "auto_unroll_max_step", self.rng.choice([0, 4, 16]))

    def prefetch(self, stage):
        inputs = [t for t in stage.op.input_tensors if t.name.startswith("I") and "." not in t.name]
        if inputs and stage not in self.inlined and (leaf := self.leaf(stage)) is not None:
            stage.prefetch(self.rng.choice(inputs), leaf, self.rng.randint(0, 3))

    def attach(self, stage):
        consumers = self.consumers(stage)
        if stage.is_output or not consumers:
            return
        parent = consumers[-1]
        # A loop of a consumer, or of a stage that the consumer is attached in.
        limit = None
        while parent in self.parents and (len(consumers) > 1 or self.rng.random() < 0.4):
            parent, limit = self.parents[parent]
        if len(consumers) > 1 and limit is None and self.rng.random() < 0.9:
            return
        leaves = parent.leaf_iter_vars
        if limit is not None and limit in set(leaves):
            leaves = leaves[: [leaf is limit for leaf in leaves].index(True) + 1]
        if leaves:
            leaf = self.rng.choice(leaves)
            stage.compute_at(parent, leaf)
            self.parents[stage] = parent, leaf
            self.inlined.discard(stage)
            self.rolling(stage)

    def rolling(self, stage):
        if isinstance(stage.op, te.ComputeOp) and self.rng.random() < 0.15:
            stage.rolling_buffer()

    def inline(self, stage):
        holds_others = any(parent is stage for parent, _ in self.parents.values())
        if not (stage.is_output or stage.op.reduce_axis or holds_others or stage in self.parents):
            stage.compute_inline()
            self.inlined.add(stage)

    def root(self, stage):
        if stage in self.inlined:
            stage.compute_root()
            self.inlined.discard(stage)

    def cache_read(self, stage):
        if stage.op.input_tensors:
            tensor = self.rng.choice(stage.op.input_tensors)
            self.s.cache_read(tensor, self.rng.choice(["global", "local"]), [stage.op])

    def cache_write(self, stage):
        if self.rng.random() < 0.3:
            self.rng.choice(LOOPS)(self, stage)
        self.s.cache_write(stage.origin_op.output(0), self.rng.choice(["global", "local"]))

    def rfactor(self, _):
        stages = [s for s in self.s.stages if getattr(s.op, "reduce_axis", None)]
        if stages and (leaf := self.leaf(stage := self.rng.choice(stages), (2,))) is not None:
            if self.rng.random() < 0.7:
                leaf = self.rng.choice(stage.split(leaf, self.rng.choice(FACTORS)))
            self.s.rfactor(stage.origin_op.output(0), leaf, self.rng.choice([0, -1]))

    def layout(self, stage):
        leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == 0]
        untouched = len(stage.all_iter_vars) == len(stage.leaf_iter_vars)
        if not stage.is_output and untouched and len(leaves) in LAYOUTS:
            stage.transform_layout(self.rng.choice(LAYOUTS[len(leaves)]))

    def align(self, stage):
        axes = [axis for axis in stage.all_iter_vars if axis.dom and axis.iter_type == 0]
        if not stage.is_output and axes:
            stage.storage_align(
                self.rng.choice(axes), self.rng.randint(1, 8), self.rng.randint(0, 3)
            )


REWRITES = [Scheduler.cache_read, Scheduler.cache_write, Scheduler.rfactor, Scheduler.layout]
UNSEEN = [Scheduler.inline, Scheduler.layout, Scheduler.align]  # what an extern stage cannot read
LOOPS = [Scheduler.split, Scheduler.split, Scheduler.tile, Scheduler.fuse, Scheduler.reorder]
PLACES = [*[Scheduler.attach] * 6, Scheduler.inline, Scheduler.inline, Scheduler.root]
MARKS = [
    *[Scheduler.mark] * 5,
    Scheduler.register_tile,
    Scheduler.pragma,
    Scheduler.prefetch,
    Scheduler.align,
    Scheduler.scope,
]
