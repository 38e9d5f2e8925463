"""A schedule for each GPU feature, with inputs and the NumPy result."""

from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

import te
import topi
from benchmarks import gpu_schedules
from te.tensor_cores import MMA_TYPES


class Case(NamedTuple):
    schedule: te.Schedule
    inputs: list
    expected: object
    target: str = "cuda"

    def build(self, target=None):
        return te.build(self.schedule, target=target or self.target)

    def check(self, kernel=None):
        kernel = kernel or self.build()
        np.testing.assert_array_equal(kernel(*self.inputs), self.expected, strict=True)
        return kernel


def small(*shape, dtype="float32", seed=0):
    """Whole numbers on which even 16-bit floats are exact."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def bind(stage, **loops):
    """`bind(s[C], bx=outer, tx=inner)`. A name that starts with v is a virtual thread."""
    for name, loop in loops.items():
        tag = {"b": "blockIdx.", "t": "threadIdx."}.get(name[0])
        stage.bind(loop, te.thread_axis(tag + name[1] if tag else "vthread"))


def spread(stage, axis, threads):
    block, thread = stage.split(axis, threads)
    bind(stage, bx=block, tx=thread)
    return block, thread


def sizes(symbolic, *numbers):
    return [te.var(name) for name in "mnk"[: len(numbers)]] if symbolic else numbers


def product(m, n, k, dtype="float32"):
    A, B = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    return A, B, te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), "C")


def tiled_matmul(m, n, k, symbolic=False, tile=16, depth=16, scope="shared", prepare=None):
    """A thread for each element, and both operands through shared memory."""
    A, B, C = product(*sizes(symbolic, m, n, k))
    s = te.create_schedule(C.op)
    caches = [s.cache_read(operand, scope, [C]) for operand in (A, B)]
    by, bx, ty, tx = s[C].tile(*C.op.axis, tile, tile)
    bind(s[C], by=by, bx=bx, ty=ty, tx=tx)
    outer, _ = s[C].split(C.op.reduce_axis[0], depth)
    for cache in caches:
        s[cache].compute_at(s[C], outer)
        _, _, ty, tx = s[cache].tile(*cache.op.axis, tile, tile)
        bind(s[cache], ty=ty, tx=tx)
        if prepare:
            prepare(s[cache])
    a, b = small(m, k), small(k, n)
    return Case(s, [a, b], a @ b)


def double_buffered(m, n, k, symbolic=False):
    return tiled_matmul(m, n, k, symbolic, prepare=te.Stage.double_buffer)


def pipelined(m, n, k, stages=3, symbolic=False):
    return tiled_matmul(m, n, k, symbolic, prepare=lambda stage: stage.pipeline(stages))


def sgemm(m, n, k, symbolic=False):
    a, b = small(m, k), small(k, n)
    return Case(gpu_schedules.sgemm(*sizes(symbolic, m, n, k))[0], [a, b], a @ b)


def tensor_core_gemm(m, n, k, dtype="float16", **options):
    a, b = small(m, k, dtype=dtype), small(k, n, dtype=dtype)
    s, _ = gpu_schedules.tensor_core_gemm(m, n, k, dtype, **options)
    return Case(s, [a, b], a.astype("float32") @ b.astype("float32"))


def halo(n=100, scope="shared"):
    """16 threads compute, and 18 load."""
    A = te.placeholder((n + 2,), name="A")
    B = te.compute((n,), lambda i: A[i] + A[i + 1] * 2 + A[i + 2] * 3, "B")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, scope, [B])
    s[cache].compute_at(s[B], spread(s[B], B.op.axis[0], 16)[1])
    bind(s[cache], tx=cache.op.axis[0])
    a = small(n + 2)
    return Case(s, [a], a[:-2] + a[1:-1] * 2 + a[2:] * 3)


def row_sum(rows, columns, width, per_block=1, along="x", dtype="float32", symbolic=False):
    """`width` threads share a row, and a block has `per_block` rows."""
    m, n = sizes(symbolic, rows, columns)
    A, k = te.placeholder((m, n), dtype, "A"), te.reduce_axis((0, n), "k")
    B = te.compute((m,), lambda i: te.sum(A[i, k], axis=k), "B")
    s = te.create_schedule(B.op)
    block, row = s[B].split(B.op.axis[0], per_block)
    thread = k if width is None else s[B].split(k, width)[1]
    bind(s[B], bx=block, **{f"t{along}": thread, "ty" if along == "x" else "tx": row})
    a = small(rows, columns, dtype=dtype)
    return Case(s, [a], a.sum(axis=1, dtype="float64").astype(dtype))


def vector_add(rows, columns, dtype="float32", lanes=4, symbolic=False):
    shape = sizes(symbolic, rows, columns)
    A, B = (te.placeholder(shape, dtype, name) for name in "AB")
    C = te.compute(shape, lambda i, j: A[i, j] + B[i, j], "C")
    s = te.create_schedule(C.op)
    thread, lane = s[C].split(C.op.axis[1], lanes)
    bind(s[C], bx=C.op.axis[0], tx=thread)
    s[C].vectorize(lane)
    a, b = (small(rows, columns, dtype=dtype, seed=seed) for seed in (0, 1))
    return Case(s, [a, b], a + b)


def large_shared(kib=60, scope="shared"):
    """Reverses a vector through one shared array."""
    n = kib * 256
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[n - 1 - i], "B")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, scope, [B])
    thread, _ = s[B].split(B.op.axis[0], nparts=64)
    bind(s[B], tx=thread)
    s[cache].compute_at(s[B], thread)
    bind(s[cache], tx=s[cache].split(cache.op.axis[0], 64)[1])
    a = np.arange(n, dtype="float32")
    return Case(s, [a], a[::-1])


def chained_shared(n=4096):
    """Three shared stages, of which the last can take the place of the first."""
    tensors = [te.placeholder((n,), name="A")]
    for name in "BCDE":
        last = tensors[-1]
        tensors.append(te.compute((n,), lambda i, last=last: last[n - 1 - i] + i % 3, name))
    out = tensors[-1]
    s = te.create_schedule(out.op)
    for tensor in tensors[:0:-1]:
        outer, thread = s[tensor].split(tensor.op.axis[0], 32)
        s[tensor].reorder(thread, outer)
        bind(s[tensor], tx=thread)
        if tensor is not out:
            s[tensor].set_scope("shared")
            s[tensor].compute_at(s[out], s[out].leaf_iter_vars[0])
    expected = a = small(n)
    for _ in "BCDE":
        expected = expected[::-1] + (np.arange(n) % 3).astype("float32")
    return Case(s, [a], expected)


def running_sum(steps, width, shift=0, scheduled=True):
    """With a `shift`, each step reads a neighbour's state."""
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n), name="state")
    init = te.compute((1, n), lambda _, i: X[0, i], "init")
    update = te.compute(
        (m, n), lambda t, i: state[t - 1, (i + shift) % n if shift else i] + X[t, i], "update"
    )
    S = te.scan(init, update, state, name="S")
    s = te.create_schedule(S.op)
    for stage in (init, update) if scheduled else ():
        spread(s[stage], stage.op.axis[1], 32)
    expected = (x := small(steps, width)).copy()
    for t in range(1, steps):
        expected[t] += np.roll(expected[t - 1], -shift)
    return Case(s, [x], expected)


def gather():
    A, J = te.placeholder((9,), name="A"), te.placeholder((70,), "int32", "J")
    B = te.compute((70,), lambda i: A[J[i]], "B")
    a, j = small(9), small(70, dtype="int32") + 3
    return Case(te.create_schedule(B.op), [a, j], a[j])


def vector_sum(n):
    a = small(n)
    return Case(gpu_schedules.reduction(n, threads=64, terms=8)[0], [a], np.array(a.sum()))


def widened_product(shape, dtype="float16", result="float32", transpose_a=False, transpose_b=False):
    m, n, k = shape
    A = te.placeholder((k, m) if transpose_a else (m, k), dtype, "A")
    B = te.placeholder((n, k) if transpose_b else (k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")

    def element(i, j):
        a, b = A[r, i] if transpose_a else A[i, r], B[j, r] if transpose_b else B[r, j]
        return te.sum(a.astype(result) * b.astype(result), axis=r)

    return A, B, te.compute((m, n), element, "C")


def warp_per_tile(A, B, C, wmma, tile=(16, 16, 16), out=None, warps="ty"):
    """Straight from global memory. With `out`, the product goes through shared memory to that."""
    s = te.create_schedule((out or C).op)
    AF, BF = s.cache_read(A, "wmma.matrix_a", [C]), s.cache_read(B, "wmma.matrix_b", [C])
    CF = s.cache_write(C, "wmma.accumulator")
    i, j, row, _ = s[C].tile(*s[C].op.axis, *tile[:2])
    bind(s[C], **({warps: j} if out else {"bx": i, warps: j}))
    s[C].tensorize(row, wmma.store)
    s[CF].compute_at(s[C], j)
    outer, inner = s[CF].split(s[CF].op.reduce_axis[0], tile[2])
    s[CF].reorder(outer, *s[CF].op.axis, inner)
    s[CF].tensorize(s[CF].op.axis[0], wmma.mma)
    for fragment, load in (AF, wmma.load_a), (BF, wmma.load_b):
        s[fragment].compute_at(s[CF], outer)
        s[fragment].tensorize(fragment.op.axis[0], load)
    if out:
        block, row = s[out].split(out.op.axis[0], tile[0])
        bind(s[out], bx=block, ty=row, tx=out.op.axis[1])
        s[C].set_scope("shared")
        s[C].compute_at(s[out], block)
    return s


def byte_tiles():
    """Every other tile starts at an odd multiple of 16 bytes."""
    wmma = te.wmma_intrinsics("int8", transpose_b=True)
    s = warp_per_tile(*widened_product((32, 32, 48), "int8", "int32", transpose_b=True), wmma)
    a = small(32, 48, dtype="int8")
    return Case(s, [a, a], a.astype("int32") @ a.T)


def on_fragments(s, C, root, dtype="float16", tile=(32, 32, 32), warps=(1, 1), stages=3, blocks=0):
    """Puts the product C on tensor cores, in tiles of `root`. Returns its stage and their copies.

    So many `blocks` take all the tiles between them.
    """
    operands, (terms,) = C.op.input_tensors, C.op.reduce_axis
    sums = s[s.cache_write(C, "fragment")]
    if root is not C:
        s[C].compute_inline()
    block = place = s[root].fuse(*s[root].tile(*root.op.axis, *tile[:2])[:2])
    if blocks:
        block, place = s[root].split(block, nparts=blocks)
    bind(s[root], bx=block)
    sums.compute_at(s[root], place)
    step, inner = sums.split(terms, tile[2])
    sums.reorder(step, *sums.op.axis, inner)
    sums.tensorize(sums.op.axis[0], te.mma_intrinsics(dtype, warps).mma)
    copies = [s[s.cache_read(operand, "shared", [sums.origin_op])] for operand in operands]
    for copy in copies:
        copy.compute_at(sums, step)
        copy.swizzle()
        copy.pipeline(stages)
    return sums, copies


def fragment_gemm(m, n, k, dtype="float16", target="cuda", **options):
    stored, summed, _ = MMA_TYPES[dtype]
    _, _, C = widened_product((m, n, k), stored, summed)
    s = te.create_schedule(C.op)
    on_fragments(s, C, C, dtype, **options)
    a, b = small(m, k, dtype=stored), small(k, n, dtype=stored)
    return Case(s, [a, b], a.astype(summed) @ b.astype(summed), target)


def automatic_convolution(target="cuda"):
    x, w = small(2, 7, 9, 32, dtype="float16"), small(3, 3, 32, 40, dtype="float16")
    X, W = (te.placeholder(array.shape, "float16") for array in (x, w))
    s = te.auto_schedule(topi.nn.conv2d_nhwc(X, W, 1, 1, 1, "float32"), target)
    padded = np.pad(x.astype("float32"), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return Case(s, [x, w], np.einsum("nyxcuv,uvcf->nyxf", windows, w.astype("float32")), target)


def on_hopper(k=160, n=64, **options):
    """A block of two warp groups takes two tiles."""
    options = {"tile": (128, 32, 32), "warps": (8, 1), "blocks": 2} | options
    return fragment_gemm(200, n, k, target="cuda -arch=sm_90a", **options)


# One of each feature, for the tests that go through all of them.
FEATURES = {
    "shared tiles": lambda: tiled_matmul(32, 32, 48),
    "tails": lambda: tiled_matmul(20, 25, 40),
    "symbolic sizes": lambda: tiled_matmul(20, 25, 40, symbolic=True),
    "double buffer": lambda: double_buffered(32, 32, 64),
    "pipeline": lambda: pipelined(20, 25, 90),
    "register tiles": lambda: sgemm(128, 128, 24),
    "halo": halo,
    "whole warps": lambda: row_sum(4, 200, 96, per_block=2),
    "partial warps": lambda: row_sum(7, 90, 21, per_block=5, dtype="int8"),
    "spaced threads": lambda: row_sum(7, 90, 12, per_block=5, along="y", dtype="float16"),
    "wide float16": lambda: vector_add(3, 64, "float16", 8),
    "wide bfloat16": lambda: vector_add(3, 64, "bfloat16", 8, symbolic=True),
    "dynamic shared": large_shared,
    "reused shared": chained_shared,
    "tensor cores": lambda: tensor_core_gemm(64, 64, 96, warps=(2, 2), tiles=(2, 2)),
    "8-bit tensor cores": byte_tiles,
    "fragments": lambda: fragment_gemm(40, 72, 136, warps=(2, 2), blocks=2),
    "8-bit fragments": lambda: fragment_gemm(40, 48, 144, "int8", stages=2),
    "tfloat32 fragments": lambda: fragment_gemm(33, 35, 70, "tfloat32"),
    "implicit product": automatic_convolution,
    "scan": lambda: running_sum(5, 40, shift=1),
    "checked reads": gather,
    "two kernels": lambda: vector_sum(3000),
}
# These run on an H100 or H200 alone.
HOPPER_FEATURES = {
    "producer warp": on_hopper,
    "producer warp for mma.sync": lambda: on_hopper(warps=(2, 1)),
    "wgmma after asynchronous copies": lambda: on_hopper(k=130),
    "wgmma after plain copies": lambda: on_hopper(k=95, n=63, stages=2),
    "wgmma with no pipeline": lambda: on_hopper(stages=1),
}
