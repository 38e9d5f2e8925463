"""Random GPU schedules: bindings, scopes and cooperative fetches, among the other primitives."""

import te
from tests.fuzz.schedules import LOOPS, Scheduler

THREADS = ["threadIdx.x", "threadIdx.y", "threadIdx.z"]
BLOCKS = ["blockIdx.x", "blockIdx.y", "blockIdx.z"]
# Their product fits a block, and it has whole warps, partial warps and groups astride of two.
WIDTHS = [[1, 2, 3, 4, 4, 5, 7, 8, 16, 32, 33, 64], [1, 2, 2, 3, 4, 5], [1, 2, 3]]
SCOPES = ["shared", "shared", "shared", "local", "local", "global", "shared.dyn", "warp"]


class GpuScheduler(Scheduler):
    def __init__(self, rng, outputs):
        self.rng = rng
        self.s = te.create_schedule([tensor.op for tensor in outputs])
        self.factor = te.var("factor")
        self.refusals, self.parents, self.inlined, self.bound = [], {}, set(), set()
        self.begin()
        rewrites = [Scheduler.cache_read] * 4 + [Scheduler.cache_write] * 2
        for _ in range(rng.randint(0, 4)):
            if stages := [stage for stage in self.computes() if not self.feeds_extern(stage)]:
                step = rng.choice([*rewrites, Scheduler.rfactor, Scheduler.layout])
                self.attempt(step, rng.choice(stages + stages[-1:]))
        for stage in reversed(self.computes()):
            self.attempt(GpuScheduler.place, stage)

    def computes(self):
        return [stage for stage in self.s.stages if isinstance(stage.op, te.ComputeOp)]

    def place(self, stage):
        rng = self.rng
        choice = rng.random()
        if choice < 0.12 and not self.feeds_extern(stage):
            self.inline(stage)
        elif choice < 0.9 and all(map(self.in_kernel, self.consumers(stage))):
            self.attach(stage)
        if stage in self.inlined:
            return
        attached = stage in self.parents
        stage.set_scope(rng.choice(SCOPES) if attached else "global")
        if not attached and rng.random() < 0.12:
            return  # left to the automatic mapping
        self.bound.add(stage)
        for _ in range(rng.choice([0, 0, 0, 1, 2])):
            self.attempt(rng.choice([*LOOPS[:3], GpuScheduler.fuse, GpuScheduler.shuffle]), stage)
        if attached and rng.random() < 0.4:
            stage.pipeline(rng.choice([1, 2, 2, 3, 3, 4]))
        if attached and rng.random() < 0.15:
            self.attempt(Scheduler.align, stage)
        self.bind(stage, attached)

    def rolling(self, stage):
        """A GPU has no use for it."""

    def in_kernel(self, stage):
        return stage in self.bound

    def fuse(self, stage):
        kinds = {leaf.iter_type for leaf in stage.leaf_iter_vars[:2]}
        if len(kinds) == 1:
            stage.fuse(*stage.leaf_iter_vars[:2])

    def shuffle(self, stage):
        if stage.leaf_iter_vars:
            self.reorder(stage)

    def bind(self, stage, attached):
        rng = self.rng
        spatial = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == 0]
        reducing = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == 2]
        axes = [0, *rng.sample([1, 2], rng.choice([0, 0, 1, 1, 2]))]
        axes = axes if rng.random() < 0.9 else [rng.choice([1, 2])]
        rng.shuffle(axes)
        if reducing and rng.random() < 0.45:
            stage.reorder(*spatial, *reducing)
            for _ in range(min(rng.choice([1, 1, 1, 2]), len(axes))):
                self.bind_piece(stage, reducing, axes.pop())
        elif len(spatial) > 1 and rng.random() < 0.4:
            stage.reorder(*spatial, *reducing)
            spatial = [stage.fuse(*spatial)]
        if spatial and rng.random() < 0.4:
            spatial[-1], lane = stage.split(spatial[-1], rng.choice([2, 3, 4, 4, 8]))
            rng.choice([stage.vectorize, stage.vectorize, stage.unroll])(lane)
        if not (spatial or attached):
            spatial = [stage.fuse()]
        if spatial and stage.scope != "local" and (not attached or rng.random() < 0.8):
            for axis in axes:
                self.bind_piece(stage, spatial, axis)
        for _ in range(rng.choice([0, 0, 0, 1, 2]) if spatial and not attached else 0):
            number = rng.randrange(len(spatial))
            spatial[number], piece = stage.split(spatial[number], rng.choice([1, 2, 3]))
            stage.bind(piece, te.thread_axis("vthread"))
        if not attached:
            count = rng.randint(0 if axes else 1, min(len(spatial), 3))
            for leaf, tag in zip(rng.sample(spatial, count), rng.sample(BLOCKS, 3), strict=False):
                stage.bind(leaf, te.thread_axis(tag))

    def bind_piece(self, stage, leaves, axis):
        rng = self.rng
        number = rng.randrange(len(leaves))
        width = rng.choice(WIDTHS[axis])
        if axis == 0 and rng.random() < 0.08:
            width = self.factor
        if rng.random() < 0.3:
            piece, leaves[number] = stage.split(leaves[number], nparts=width)
        else:
            leaves[number], piece = stage.split(leaves[number], width)
        stage.bind(piece, te.thread_axis(THREADS[axis]))
