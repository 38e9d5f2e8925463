"""Schedules in the manner of the classic tutorials."""

import pytest

import te
from te.frontend.cli import matmul
from tests.schedule.checks import check, integers, names, row_sum, text, verify

BLOCK = 32
STEPS = ["blocking", "vectorization", "permutation", "packing", "write cache", "parallel"]


def gemm(step, rows, columns, depth):
    """The product after this many of the steps of the CPU matrix multiplication tutorial."""
    C = matmul.declare(rows, columns, depth)
    (A, B), (k,) = C.op.input_tensors, C.op.reduce_axis
    if step >= 3:
        packedB = te.compute(
            (columns / BLOCK, depth, BLOCK),
            lambda panel, row, lane: B[row, panel * BLOCK + lane],
            name="packedB",
        )
        C = te.compute(
            (rows, columns),
            lambda m, n: te.sum(A[m, k] * packedB[n // BLOCK, k, te.indexmod(n, BLOCK)], axis=k),
            name="C",
        )
    s = te.create_schedule(C.op)
    CC = s.cache_write(C, "global") if step >= 4 else None
    mo, no, mi, ni = s[C].tile(C.op.axis[0], C.op.axis[1], BLOCK, BLOCK)
    if CC is None:
        ko, ki = s[C].split(k, factor=4)
        s[C].reorder(mo, no, ko, *((mi, ki) if step >= 2 else (ki, mi)), ni)
    else:
        s[CC].compute_at(s[C], no)
        mc, nc = s[CC].op.axis
        ko, ki = s[CC].split(s[CC].op.reduce_axis[0], factor=4)
        s[CC].reorder(ko, mc, ki, nc)
        s[CC].vectorize(nc)
        s[CC].unroll(ki)
    if step >= 1:
        s[C].vectorize(ni)
    if step >= 3:
        panel, _, lane = s[packedB].op.axis
        s[packedB].vectorize(lane)
        s[packedB].parallel(panel)
    if step >= 5:
        s[C].parallel(mo)
    return s, [A, B, C]


def operands(rows, columns, depth):
    a, b = integers(rows, depth, dtype="float32"), integers(depth, columns, dtype="float32")
    return [a, b], a @ b


@pytest.mark.parametrize("sizes", [(64, 96, 128), (67, 96, 37)])
@pytest.mark.parametrize("step", range(6), ids=STEPS)
def test_each_step_of_the_gemm_tutorial_is_right(step, sizes):
    s, args = gemm(step, *sizes)
    verify(te.build(s, args, target="llvm", name="mmult"), *operands(*sizes))


def test_gemm_tutorial_has_no_guards_when_its_blocks_divide():
    texts = [text(*gemm(step, 1024, 1024, 1024)) for step in range(6)]
    assert len(set(texts)) == 6
    assert not any(word in each for each in texts for word in ("min(", "max(", " < ", "//", "%"))
    assert "C_global = allocate(float32[32, 32])" in texts[-1]


@pytest.mark.sweep
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_packed_product_is_right_at_every_edge(symbolic, threads):
    sizes = 37, 131, 541
    C = matmul.declare(*(map(te.var, "mnl") if symbolic else sizes))
    verify(te.build(matmul.packed(C, te.Target("llvm"), threads)), *operands(*sizes))


def test_primitives_tutorial_tiles_and_fuses_symbolic_axes():
    m, n = te.var("m"), te.var("n")
    A = te.placeholder((m, n), name="A")
    B = te.compute((m, n), lambda i, j: A[i, j], name="B")
    s = te.create_schedule([B.op])
    xo, yo, xi, yi = s[B].tile(B.op.axis[0], B.op.axis[1], x_factor=10, y_factor=5)
    s[B].reorder(xi, yo, xo, yi)
    s[B].fuse(xo, yi)
    assert names(s[B].leaf_iter_vars) == ["i.inner", "j.outer", "i.outer.j.inner.fused"]
    assert "for i_inner in " in str(te.lower(s, [A, B], simple_mode=True))
    a = integers(23, 13, dtype="float32")
    check(s, [a], a)


def test_reduction_tutorial_factors_and_attaches_the_partial_sums():
    s, A, B, _ = row_sum(te.var("n"), te.var("m"), dtype="float32")
    _, ki = s[B].split(B.op.reduce_axis[0], factor=16)
    BF = s.rfactor(B, ki)
    assert "B.rf" in str(s[B].op.body)
    xo, _ = s[B].split(s[B].op.axis[0], factor=32)
    s[B].parallel(xo)
    s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
    a = integers(37, 41, dtype="float32")
    check(s, [a], a.sum(1), args=[A, B])


def test_reduction_tutorial_convolves_over_two_axes():
    n = te.var("n")
    Input, Filter = te.placeholder((n, n), name="Input"), te.placeholder((3, 3), name="Filter")
    di, dj = te.reduce_axis((0, 3), name="di"), te.reduce_axis((0, 3), name="dj")
    Output = te.compute(
        (n - 2, n - 2),
        lambda i, j: te.sum(Input[i + di, j + dj] * Filter[di, dj], axis=[di, dj]),
        name="Output",
    )
    s = te.create_schedule(Output.op)
    _, lane = s[Output].split(Output.op.axis[1], 8)
    s[Output].reorder(di, dj, lane)
    s[Output].unroll(s[Output].fuse(di, dj))
    s[Output].vectorize(lane)
    a, f = integers(13, 13, dtype="float32"), integers(3, 3, dtype="float32")
    wanted = sum(a[i : i + 11, j : j + 11] * f[i, j] for i in range(3) for j in range(3))
    check(s, [a, f], wanted, args=[Input, Filter, Output])
