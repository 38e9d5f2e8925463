"""Random products and convolutions for a GPU, scheduled by hand and automatically.

Inputs are small whole numbers, with now and then one that is not finite. So sums are exact in any
order, and the plain schedule on the CPU gives the answer.
"""

import warnings
from unittest import mock

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

import te
import topi
from te.ir import walk
from te.schedule.auto import construct
from te.schedule.auto.decisions import Decisions
from te.schedule.loop_caches import padded_read, through_casts
from te.tensor_cores import MMA_TYPES
from tests.support import guarded

TYPES = ["float16"] * 4 + ["bfloat16", "int8", "uint8", "tfloat32"]
ARCHES = ["sm_80"] * 3 + ["sm_90a"] * 4 + ["sm_75"]
SIDES = [1, 7, 16, 24, 33, 40, 64, 64, 72, 100, 128, 136]


class Definition:
    def __init__(self, rng):
        self.rng, self.sizes, self.inputs = rng, {}, []
        self.operands = rng.choice(TYPES)
        self.dtype, self.wide, capability = MMA_TYPES[self.operands]
        arch = rng.choice(ARCHES if capability < 80 else ARCHES[:-1])
        self.target = f"cuda -emulate -arch={arch}" + " -tf32" * (self.operands == "tfloat32")

    def size(self, values, fewest=0):
        value = self.rng.choice(values)
        if self.rng.random() < 0.8:
            return value
        self.sizes[size := te.var("n")] = fewest if self.rng.random() < 0.08 else value
        return size

    def input(self, *shape, dtype=None):
        self.inputs.append(te.placeholder(shape, dtype or self.dtype, f"X{len(self.inputs)}"))
        return self.inputs[-1]

    def operand(self, batch, rows, columns):
        """A function of the batch, the row and the column."""
        rng, kind = (
            self.rng,
            self.rng.choice(["plain"] * 6 + ["pad", "crop", "step", "map", "cast"]),
        )
        lead = batch if rng.random() < 0.7 else ()
        order = rng.choice([1, -1])
        shape = [*lead, *(rows, columns)[::order]]
        place, margin = rng.randrange(len(lead), len(shape)), rng.choice([1, 3, 8, 16])

        def resized(size):
            return [*shape[:place], size, *shape[place + 1 :]]

        def view(X, index):
            return te.compute(shape, lambda *i: X(*i[:place], index(i[place]), *i[place + 1 :]))

        if not isinstance(shape[place], int) and kind in ("pad", "crop", "step"):
            kind = "plain"
        if kind == "pad" and shape[place] > margin:
            before, after = [0] * len(shape), [0] * len(shape)
            rng.choice([before, after])[place] = margin
            X = self.input(*resized(shape[place] - margin))
            X = topi.nn.pad(X, before, after, rng.choice([0, 0, 0, 1]))
        elif kind == "crop":
            start = rng.choice([0, margin])
            X = view(self.input(*resized(shape[place] + margin)), lambda i: i + start)
        elif kind == "step":
            X = view(self.input(*resized(shape[place] * 2)), lambda i: i * 2)
        else:
            X = self.input(*shape)
            X = topi.cast(X + 1, self.dtype) if kind == "map" else X
            X = topi.cast(X, self.wide) if kind == "cast" else X
        return lambda b, i, j: X(*b[: len(lead)], *(i, j)[::order]).astype(self.wide)

    def product(self, sides=SIDES, depths=(*SIDES, 200)):
        batch = [self.size([1, 2, 3]) for _ in range(self.rng.choice([0, 0, 0, 1, 2]))]
        sides = [x for x in sides if x < 100 or not batch]
        m, n, k = self.size(sides), self.size(sides), self.size(depths)
        first, second = self.operand(batch, m, k), self.operand(batch, k, n)
        r = te.reduce_axis((0, k), "k")
        return te.compute(
            (*batch, m, n),
            lambda *i: te.sum(first(i, i[-2], r) * second(i, r, i[-1]), axis=r),
            "C",
        )

    def convolution(self):
        rng, rank = self.rng, self.rng.choice([1, 2, 2, 2, 3])
        groups, is_last = rng.choice([1, 1, 1, 2]), rng.random() < 0.5
        depth, filters = rng.choice([3, 8, 16, 16, 20, 32]), groups * rng.choice([8, 16, 20, 32])
        window = [rng.choice([1, 2, 3] if rank < 3 else [1, 2]) for _ in range(rank)]
        stride, dilation, padding = (rng.choice(x) for x in ([1, 1, 2], [1, 1, 2], [0, 1, 2]))
        image = [self.size([[20, 37, 64], [5, 8, 9], [5]][rank - 1], 5) for _ in range(rank)]
        batch, options = self.size([1, 2, 3]), {"groups": groups, "out_dtype": self.wide}
        if rng.random() < 0.2:
            X = self.input(batch, groups * depth, *image)
            W = self.input(groups * depth, filters // groups, *window)
            return topi.nn.conv_transpose(X, W, stride, min(padding, 1), 0, dilation, **options)
        if is_last:
            X, W = self.input(batch, *image, groups * depth), self.input(*window, depth, filters)
        else:
            X, W = self.input(batch, groups * depth, *image), self.input(filters, depth, *window)
        letters = "DHW"[-rank:]
        layout = f"N{letters}C" if is_last else f"NC{letters}"
        if rank == 2 and groups > 1 and not is_last:
            return topi.nn.group_conv2d_nchw(X, W, stride, padding, dilation, **options)
        if rank == 2:
            if groups > 1:
                self.inputs[-2] = X = te.placeholder((batch, *image, depth), self.dtype, X.name)
            return topi.nn.conv2d(X, W, stride, padding, dilation, layout, out_dtype=self.wide)
        convolve = topi.nn.conv1d if rank == 1 else topi.nn.conv3d
        return convolve(X, W, stride, padding, dilation, data_layout=layout, **options)

    def epilogue(self, C, moves=True):
        """With `moves`, it may also crop and transpose."""
        rng, kinds = self.rng, ["bias", "relu", "residual", "mask", "narrow"]
        for kind in rng.sample(kinds + ["crop", "transpose"] * moves, rng.choice([0, 1, 1, 2, 3])):
            place = rng.randrange(C.ndim)
            if kind == "bias":
                C = _mapped(C, lambda x, i, B, n: x + B[i[n]], self.like(C, place), place)
            elif kind == "residual":
                C = C + self.like(C, *range(C.ndim))
            elif kind == "relu":
                C = topi.nn.relu(C)
            elif kind == "mask":
                C = _mapped(C, lambda x, i: te.if_then_else(i[-1] <= i[-2] + 3, x, 7))
            elif kind == "narrow":
                C = topi.cast(C, self.dtype)
            elif kind == "transpose":
                C = topi.transpose(C, rng.sample(range(C.ndim), C.ndim))
            elif not C.shape[place].variables and int(C.shape[place]) > 3:
                C = _cropped(C, place, rng.choice([0, 1, 3]))
        return C

    def like(self, C, *dimensions):
        return self.input(*(C.shape[n] for n in dimensions), dtype=C.dtype)

    def array(self, tensor):
        numbers = np.random.default_rng(self.rng.getrandbits(32))
        shape = walk.evaluate(tensor.shape, self.sizes)
        array = numbers.integers(-2, 3, shape).astype(tensor.dtype)
        if array.size and "float" in tensor.dtype and self.rng.random() < 0.3:
            place = self.rng.choice([0, -1, self.rng.randrange(array.size)])
            array.flat[place] = self.rng.choice([np.nan, np.inf])
        return array

    def check(self, schedule, outputs, show):
        args = [*self.inputs, *outputs]
        if show:
            for stage in te.create_schedule(outputs).stages:
                print(stage.name, stage.op.output(0).shape, getattr(stage.op, "body", ""))
            print(self.target, self.sizes, schedule.as_python(), te.lower(schedule, args), sep="\n")
        kernel = te.build(schedule, args, target=self.target)
        inputs, at_start = [self.array(x) for x in self.inputs], self.rng.random() < 0.3
        expected, results = (
            [np.full(walk.evaluate(x.shape, self.sizes), 99, x.dtype) for x in outputs]
            for _ in "ab"
        )
        te.build(te.create_schedule(outputs), args, target="llvm")(*inputs, *expected)
        kernel(*(guarded(x, at_start) for x in inputs), *results)
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result.astype("float64"), value.astype("float64"))
        return kernel


def _mapped(C, function, *more):
    return te.compute(C.shape, lambda *i: function(C(*i), i, *more), "Y")


def _cropped(C, place, start):
    shape = [size - 3 * (n == place) for n, size in enumerate(C.shape)]
    return te.compute(shape, lambda *i: C(*i[:place], i[place] + start, *i[place + 1 :]), "Y")


def run_automatic_product(rng, show=False, at_random=False):
    """`at_random` takes any answer to each decision, as the tuner may. Returns the kernel."""
    made = Definition(rng)
    C = made.convolution() if rng.random() < 0.4 else made.product(depths=(*SIDES, 200, 1100))
    if "float" in made.dtype and rng.random() < 0.2:
        C, wanted = topi.cast(C, made.dtype), list(made.inputs)
        outputs = te.gradient(C, wanted, made.like(C, *range(C.ndim)))
    else:
        outputs = [made.epilogue(C)]

    def pick(options):  # mostly yes, or few would stay on tensor cores
        return (
            options[-1] if options == [False, True] and rng.random() < 0.4 else rng.choice(options)
        )

    # With few multiprocessors, small products get large tiles, waves and persistent blocks.
    gpu = te.Target(made.target).gpu
    gpu = gpu._replace(processors=rng.choice([1, 2, 3, gpu.processors]))
    with warnings.catch_warnings(), mock.patch.object(te.Target, "gpu", gpu):
        warnings.simplefilter("ignore" if at_random else "error", te.ScheduleWarning)
        decisions = Decisions({}, pick) if at_random else Decisions()
        s = construct(te.create_schedule(outputs), te.Target(made.target), decisions)
        return made.check(s, outputs, show)


def run_product_by_hand(rng, show=False):
    """Every schedule that this writes is valid. Returns the kernel."""
    made = Definition(rng)
    C = made.product(SIDES[1:])  # a side that is known to be 1 has no loop
    out = made.epilogue(C, moves=False)
    s, itemsize = te.create_schedule(out), te.dtypes.itemsize(made.dtype)
    warps = rng.choice([(1, 1), (2, 1), (1, 2), (2, 2), (3, 1), (1, 3), (4, 1), (4, 1), (8, 1)])
    tile = [16 * n * rng.choice([1, 1, 2, 3] if n < 4 else [1, 1, 2]) for n in warps]
    depth, intrinsics = 32 // itemsize * rng.randint(1, 4), te.mma_intrinsics(made.operands, warps)

    sums = s[s.cache_write(C, "fragment")]
    *batch, rows, columns = sums.op.axis
    (terms,) = sums.op.reduce_axis
    copies, fragments = [], []
    for read, own, extent in zip(_factors(s, sums), (rows, columns), tile, strict=True):
        order = rng.choice([1, -1])
        loops = [*(x for x in batch if x in read.variables), *(own, terms)[::order]]
        copy = s[s.cache_read(read.tensor, "shared", [sums.origin_op], loops)]
        copies.append((copy, (extent, depth)[::order][1]))
    for copy, _ in copies:
        if rng.random() < 0.25 and (depth % 16 == 0 or copy is not copies[0][0]):
            fragments.append(s[s.cache_read(copy.op.output(0), "fragment", [sums.origin_op])])
    _inline_the_rest(s, out)

    root = s[out]
    down, across, *_ = root.tile(*root.op.axis[-2:], *tile)
    block = root.fuse(*root.op.axis[:-2], down, across)
    place = block
    if rng.random() < 0.4:  # a block takes several tiles
        block, place = root.split(block, nparts=rng.choice([1, 2, 3]))
    root.bind(block, te.thread_axis("blockIdx.x"))
    sums.compute_at(root, place)
    step, inner = sums.split(terms, depth)
    steps = list(sums.split(step, rng.choice([2, 3]))) if rng.random() < 0.2 else [step]
    sums.reorder(*steps, rows, columns, inner)
    sums.tensorize(rows, intrinsics.mma)
    stages = rng.randint(1, 4)
    for copy, width in copies:
        copy.compute_at(sums, steps[-1] if rng.random() < 0.9 else steps[0])
        copy.pipeline(stages if rng.random() < 0.8 else rng.randint(1, 4))
        if (choice := rng.random()) < 0.7 and width * itemsize % 32 == 0:
            copy.swizzle()
        elif choice < 0.85:
            copy.storage_align(copy.op.axis[-2], 32, rng.choice([1, 2, 8, 16]))
    for fragment in fragments:
        fragment.compute_at(sums, steps[-1])
    return made.check(s, [out], show)


def run_plain_product(rng, show=False):
    """A thread for each element, with random fetches into swizzled rings. Returns the kernel."""
    made = Definition(rng)
    C = made.product(SIDES[1:9])
    s, (terms,) = te.create_schedule(C.op), C.op.reduce_axis
    *batch, rows, columns = C.op.axis
    tile, depth = [rng.choice([4, 8, 16]) for _ in "ij"], rng.choice([3, 8, 16, 32])
    copies = []
    for read, own, extent in zip(_factors(s, s[C]), (rows, columns), tile, strict=True):
        order = rng.choice([1, -1])
        loops = [*(x for x in batch if x in read.variables), *(own, terms)[::order]]
        copy = s[s.cache_read(read.tensor, "shared", [C], loops)]
        width, whole = (extent, depth)[::order][1], copy.op.axis[-1].bounds.extent
        is_regular = not any(x.bounds.extent.variables for x in copy.op.axis)
        if is_regular and min(width, int(whole)) * te.dtypes.itemsize(made.dtype) % 32 == 0:
            copy.swizzle()
        copies.append(copy)
    down, across, *inside = s[C].tile(rows, columns, *tile)
    s[C].bind(s[C].fuse(*batch, down, across), te.thread_axis("blockIdx.x"))
    s[C].bind(s[C].fuse(*inside), te.thread_axis("threadIdx.x"))
    step, _ = s[C].split(terms, depth)
    step = s[C].split(step, 3)[1] if rng.random() < 0.2 else step
    for copy in copies:
        copy.compute_at(s[C], step)
        copy.pipeline(rng.randint(1, 4))
        rest, lane = copy.split(copy.op.axis[-1], rng.choice([1, 2, 4, 8]))
        thread = copy.split(copy.fuse(*copy.op.axis[:-1], rest), tile[0] * tile[1])[1]
        copy.bind(thread, te.thread_axis("threadIdx.x"))
        copy.vectorize(lane)
    _inline_the_rest(s, C)
    return made.check(s, [C], show)


def _inline_the_rest(s, out):
    needed = {x.op for stage in s.stages for x in stage.op.input_tensors}
    for stage in s.stages:
        is_own = stage.scope in ("shared", "fragment") or stage is s[out]
        if isinstance(stage.op, te.ComputeOp) and not is_own and stage.origin_op in needed:
            stage.compute_inline()


def _factors(s, sums):
    (source,) = sums.op.formula.reduction.sources
    return [padded_read(x) for x in through_casts(s, source).args]
