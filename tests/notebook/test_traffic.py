"""The bank conflicts and sectors that `te.explain` counts."""

import numpy as np
import pytest

import te
import topi
from benchmarks import gpu_schedules
from te.frontend.notebook.explain import traffic
from te.frontend.notebook.explain.subject import Subject
from te.runtime.gpu import nvcc
from tests.notebook.test_explain import follow, said

LANES = np.arange(32)


@pytest.fixture(autouse=True)
def no_nvcc(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)


def counts(s, target="cuda", kernels=slice(None)):
    subject = Subject(s, te.Target(target))
    return traffic.traffic_of(subject, traffic.kernels_of(subject)[kernels])


@pytest.mark.parametrize(
    ("starts", "width", "taken", "least"),
    [
        (4 * LANES, 4, 1, 1),
        (0 * LANES, 4, 1, 1),  # a broadcast
        (2 * LANES, 2, 1, 1),  # two lanes to a word
        (8 * LANES, 4, 2, 1),
        (128 * LANES, 4, 32, 1),
        (132 * LANES, 4, 1, 1),
        (128 * (LANES // 8), 4, 4, 1),
        (np.where(LANES < 3, 128 * LANES, -1), 4, 3, 1),
        (8 * LANES, 8, 2, 2),
        (16 * LANES, 8, 4, 2),
        (16 * LANES, 16, 4, 4),
        (128 * LANES, 16, 32, 4),
        (144 * LANES, 16, 4, 4),
        (128 * (LANES % 8) + 16 * (LANES // 8), 16, 32, 4),  # all banks, but not in one phase
        (np.where(LANES < 8, 64 * LANES, -1), 16, 4, 1),
    ],
)
def test_wavefronts(starts, width, taken, least):
    assert traffic.wavefronts(starts[None], width)[:2, 0].tolist() == [taken, least]


@pytest.mark.parametrize(
    ("starts", "width", "taken", "least"),
    [
        (4 * LANES, 4, 4, 4),
        (4 * LANES[::-1] + 4, 4, 5, 4),
        (0 * LANES, 4, 1, 1),
        (8 * LANES, 4, 8, 4),
        (16 * LANES, 16, 16, 16),
        (np.where(LANES < 5, 1024 * LANES, -1), 2, 5, 1),
    ],
)
def test_sectors(starts, width, taken, least):
    assert traffic.sectors(starts[None], width)[:2, 0].tolist() == [taken, least]


def by_hand(depth, rows=128):
    """A product on tensor cores, whose pipelined tiles are neither swizzled nor padded."""
    A, B = (te.placeholder((n, 256), "float16", x) for n, x in ((rows, "A"), (128, "B")))
    k = te.reduce_axis((0, 256), "k")
    C = te.compute(
        (rows, 128), lambda i, j: te.sum(A[i, k].astype("float32") * B[j, k].astype("float32"), k)
    )
    s = te.create_schedule(C)
    sums = s[s.cache_write(C, "fragment")]
    block = s[C].fuse(*s[C].tile(*C.op.axis, 64, 64)[:2])
    s[C].bind(block, te.thread_axis("blockIdx.x"))
    sums.compute_at(s[C], block)
    step, inner = sums.split(k, depth)
    sums.reorder(step, *sums.op.axis, inner)
    sums.tensorize(sums.op.axis[0], te.mma_intrinsics("float16", (2, 2)).mma)
    for operand in A, B:
        tile = s[s.cache_read(operand, "shared", [sums.op])]
        tile.compute_at(sums, step)
        tile.pipeline(3)
    return s


@pytest.mark.parametrize(("depth", "ways", "rows"), [(16, 2, 128), (32, 4, te.var("m"))])
def test_the_rows_of_an_ldmatrix_conflict_as_their_length_says(depth, ways, rows):
    found = [x for x in counts(by_hand(depth, rows)) if x.access.is_shared]
    assert {(x.access.instruction, x.taken, x.least, x.ways) for x in found} == {
        ("ldmatrix", 4 * ways, 4, ways),
        ("cp.async", 4, 4, 1),
    }


def test_conflicting_tiles_are_swizzled():
    s = by_hand(64)
    text = said(s, "cuda")
    assert "8-way bank conflict: 32 wavefronts, where 4 would do" in text
    assert "Try swizzle on A.shared" in text and "3 times over for its pipeline" in text
    assert "4 128 ? 48 KiB 19%, limited by shared memory" in text
    steps = [follow(s, "cuda") for _ in "AB"]
    assert all(step.endswith(".swizzle()") for step, _ in steps)
    assert "-way" not in steps[-1][1]


def test_the_padding_of_wmma_operands_counts():
    s, _ = gpu_schedules.tensor_core_gemm(128, 128, 64)
    assert [x.ways for x in counts(s) if x.access.instruction == "WMMA"] == [1, 1]
    for stage in (x for x in s.stages if x.scope == "shared"):
        stage.storage_align(stage.op.axis[0], 1, 0)
    assert sorted(x.ways for x in counts(s) if x.access.instruction == "WMMA") == [4, 8]


def test_it_names_the_loop_for_the_threads():
    A = te.placeholder((64, 64), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    s = te.create_schedule(B)
    s[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    text = said(s, "cuda")
    assert (
        "In B, A is contiguous along j. Bind that loop, or its inner part, to threadIdx.x" in text
    )


def test_a_load_counts_only_the_lanes_that_reach_it():
    A = te.placeholder((64, 64), name="A")
    B = te.compute((32,), lambda i: te.if_then_else(i < 4, A[i, 0], 0), name="B")
    assert [(x.taken, x.least) for x in counts(te.create_schedule(B))] == [(4, 1), (4, 4)]


def test_addresses_from_data_are_unknown():
    A, Ids = te.placeholder((64,), name="A"), te.placeholder((64,), "int32", "Ids")
    text = said(te.create_schedule(te.compute((64,), lambda i: A[Ids[i]])), "cuda")
    assert "reads A global 4 B unknown" in text and "reads Ids global 4 B coalesced: 4" in text


def test_hopper_has_a_producer_warp_and_whole_tiles():
    target = "cuda -arch=sm_90a"
    text = said(te.auto_schedule(topi.matmul(*halves((4096, 4096), (4096, 4096))), target), target)
    assert "by wgmma shared whole tiles no bank conflict" in text and "by TMA global" in text
    assert "132 288 ? 192 KiB 14%, limited by shared memory" in text


def halves(*shapes):
    return [te.placeholder(shape, "float16") for shape in shapes]


def causal_attention(depth):
    return topi.nn.scaled_dot_product_attention(
        *halves(*[(4, 16, 4096, depth)] * 3), is_causal=True
    )


AUTOMATIC = {
    "product": lambda: topi.matmul(*halves((4096, 4096), (4096, 4096))),
    "symbolic rows": lambda: topi.nn.dense(*halves((te.var("m"), 1024), (1024, 1024))),
    "int8": lambda: topi.nn.dense(
        *(te.placeholder((2048, 2048), "int8") for _ in "AB"), out_dtype="int32"
    ),
    "NHWC": lambda: topi.nn.conv2d_nhwc(*halves((32, 28, 28, 128), (3, 3, 128, 128)), 1, 1, 1),
    "NCHW": lambda: topi.nn.conv2d_nchw(*halves((32, 128, 28, 28), (128, 128, 3, 3)), 1, 1, 1),
    "attention of depth 64": lambda: causal_attention(64),
    "attention of depth 128": lambda: causal_attention(128),
}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", AUTOMATIC)
def test_automatic_kernels_on_tensor_cores_have_no_bank_conflicts(name, arch):
    target = f"cuda -arch={arch}"
    found = counts(te.auto_schedule(AUTOMATIC[name](), target), target, kernels=slice(-1, None))
    assert any(x.access.instruction in ("ldmatrix", "wgmma") for x in found)
    assert all(x.access.is_known for x in found)
    # Not the results and the queries, which a thread moves in the pairs that its registers hold.
    assert not [x for x in found if x.is_wasteful and (x.access.is_shared or x.access.instruction)]
