"""How much of a producer is stored and computed."""

import itertools
import re

import numpy as np
import pytest

import te


def pipeline(shape, taps):
    """C reads B at each tap. Returns A, B, C and a NumPy version of C."""
    reach = np.max(taps, axis=0)
    outer = tuple(int(n + r) for n, r in zip(shape, reach, strict=True))
    A = te.placeholder(outer, "int32", "A")
    B = te.compute(outer, lambda *i: A(*i) * 3, "B")
    C = te.compute(shape, lambda *i: sum(B(*np.add(np.array(i, object), tap)) for tap in taps), "C")

    def reference(a):
        windows = ([slice(t, t + n) for t, n in zip(tap, shape, strict=True)] for tap in taps)
        return sum(a[tuple(window)] * 3 for window in windows)

    return A, B, C, reference


def run(s, A, reference):
    """Checks both targets, and returns the interpreter's counts of stores."""
    a = np.random.default_rng(0).integers(-99, 99, [int(n) for n in A.shape], dtype="int32")
    np.testing.assert_array_equal(te.build(s)(a), reference(a))
    kernel = te.build(s, target="interpret")
    np.testing.assert_array_equal(kernel(a), reference(a))
    return kernel.stores


def allocated(s, name):
    sizes = re.search(rf"{name} = allocate\(\w+\[(.*?)\]", str(te.lower(s)))[1]
    return tuple(map(int, sizes.split(", ")))


def distinct_reads(points, tile, taps):
    """The elements that each tile of `points` reads, summed over the tiles."""
    tiles = (points[start : start + tile] for start in range(0, len(points), tile))
    return sum(len({tuple(np.add(p, tap)) for p in part for tap in taps}) for part in tiles)


@pytest.mark.parametrize("factor, scratch", [(3, (1, 3)), (9, (2, 6)), (10, (3, 6)), (12, (2, 6))])
def test_scratch_under_a_fused_and_split_loop(factor, scratch):
    A, B, C, reference = pipeline((12, 6), [(0, 0)])
    s = te.create_schedule(C.op)
    outer, _ = s[C].split(s[C].fuse(*C.op.axis), factor)
    s[B].compute_at(s[C], outer)
    assert allocated(s, "B") == scratch
    assert run(s, A, reference)["B"] == 72


BOX = list(itertools.product(range(3), repeat=2))
CROSS = [(0, 1), (1, 0), (1, 1), (1, 2), (2, 1)]


@pytest.mark.sweep(cases=10)
@pytest.mark.parametrize("factor", [1, 2, 5, 16, 37, 50, 200])
@pytest.mark.parametrize(
    "shape, taps",
    [
        ((9, 37), [(0, 0)]),
        ((9, 37), BOX),
        ((9, 37), CROSS),
        ((9, 37), [(0, 0), (6, 20)]),
        ((4, 5, 13), [(0, 0, 0)]),
        ((4, 5, 13), [(0, 0, 0), (1, 0, 1), (0, 1, 0)]),
    ],
)
def test_a_producer_computes_at_most_twice_what_is_read(shape, taps, factor):
    A, B, C, reference = pipeline(shape, taps)
    s = te.create_schedule(C.op)
    outer, _ = s[C].split(s[C].fuse(*C.op.axis), factor)
    s[B].compute_at(s[C], outer)
    needed = distinct_reads(list(np.ndindex(shape)), factor, taps)
    assert needed <= run(s, A, reference)["B"] <= 2 * needed


@pytest.mark.parametrize("factor", [3, 4, 7])
def test_tiles_that_are_fused_and_split_stay_tight(factor):
    A, B, C, reference = pipeline((12, 40), BOX)
    s = te.create_schedule(C.op)
    y, x, _, _ = s[C].tile(*C.op.axis, 2, 4)
    outer, _ = s[C].split(s[C].fuse(y, x), factor)
    s[B].compute_at(s[C], outer)
    points = [(2 * y + r, 4 * x + c) for y, x, r, c in np.ndindex(6, 10, 2, 4)]
    assert run(s, A, reference)["B"] <= 2 * distinct_reads(points, 8 * factor, BOX)


def test_a_chain_under_a_fused_loop_of_symbolic_size_stays_tight():
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n, m), "int32", "A")
    B = te.compute((n, m), lambda i, j: A[i, j] + 1, "B")
    C = te.compute((n, m), lambda i, j: B[i, j] * 2, "C")
    D = te.compute((n, m), lambda i, j: C[i, j] - 3, "D")
    s = te.create_schedule(D.op)
    outer, _ = s[D].split(s[D].fuse(*D.op.axis), 5)
    s[B].compute_at(s[D], outer)
    s[C].compute_at(s[D], outer)
    kernel = te.build(s, target="interpret")
    a = np.arange(7 * 33, dtype="int32").reshape(7, 33)
    np.testing.assert_array_equal(kernel(a), (a + 1) * 2 - 3)
    assert kernel.stores == {"B": a.size, "C": a.size, "D": a.size}


def test_a_nested_split_adds_no_overhang_to_the_region():
    A, B, C, reference = pipeline((100,), [(0,)])
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], 48)
    s[C].split(inner, 32)
    s[B].compute_at(s[C], outer)
    assert allocated(s, "B") == (48,)
    assert run(s, A, reference)["B"] == 100


def test_a_root_stage_computes_only_the_box_that_is_read():
    A = te.placeholder((20,), "int32", "A")
    B = te.compute((20,), lambda i: A[i + 1], "B")  # its last element is never needed
    C = te.compute((5,), lambda i: B[i + 7], "C")
    assert run(te.create_schedule(C.op), A, lambda a: a[8:13])["B"] == 5


def blur(height, width):
    A = te.placeholder((height + 2, width + 2), "int32", "A")
    X = te.compute((height + 2, width), lambda y, x: A[y, x] + A[y, x + 1] + A[y, x + 2], "X")
    Y = te.compute((height, width), lambda y, x: X[y, x] + X[y + 1, x] + X[y + 2, x], "Y")
    return A, X, Y, lambda a: sum(a[r : r + height, c : c + width] for r, c in BOX)


@pytest.mark.parametrize("rows", [1, 4, 5])
def test_a_rolling_buffer_keeps_a_few_rows_and_computes_each_once(rows):
    A, X, Y, reference = blur(23, 17)
    s = te.create_schedule(Y.op)
    outer, _ = s[Y].split(Y.op.axis[0], rows)
    s[X].compute_at(s[Y], outer)
    s[X].vectorize(X.op.axis[1])
    assert run(s, A, reference)["X"] > 25 * 17 * (1 + 1.5 / rows) * 0.9
    s[X].rolling_buffer()
    assert allocated(s, "X") == (rows + 2, 17)
    assert run(s, A, reference)["X"] == 25 * 17


def test_a_window_rolls_on_across_the_pieces_of_a_split():
    A, X, Y, reference = blur(23, 17)
    s = te.create_schedule(Y.op)
    _, inner = s[Y].split(Y.op.axis[0], 4)
    s[X].compute_at(s[Y], inner)
    s[X].rolling_buffer()
    assert allocated(s, "X") == (3, 17)
    assert run(s, A, reference)["X"] == 25 * 17


def test_each_parallel_strip_has_a_window_of_its_own():
    A, X, Y, reference = blur(24, 17)
    s = te.create_schedule(Y.op)
    strip, row = s[Y].split(Y.op.axis[0], 8)
    s[Y].parallel(strip)
    s[X].compute_at(s[Y], row)
    s[X].rolling_buffer()
    assert run(s, A, reference)["X"] == 3 * 10 * 17


def test_a_chain_of_rolling_buffers_computes_each_row_once():
    A, X, Y, first = blur(23, 17)
    Z = te.compute((21, 17), lambda y, x: Y[y, x] - Y[y + 2, x], "Z")
    s = te.create_schedule(Z.op)
    for stage in s[X], s[Y]:
        stage.compute_at(s[Z], Z.op.axis[0])
        stage.rolling_buffer()
    stores = run(s, A, lambda a: first(a)[:-2] - first(a)[2:])
    assert (stores["X"], stores["Y"]) == (25 * 17, 23 * 17)
