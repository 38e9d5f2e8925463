"""Operators of index tuples, masks, loaded slices, shapes and selections."""

import itertools

import numpy as np
import pytest

import te
import topi
from tests.topi.running import TARGETS, Batch, normal, run, signed
from topi import testing

on_each_target = pytest.mark.parametrize("target", TARGETS)
n, m = te.var("n"), te.var("m")


def scattered(data, indices, updates, mode):
    out, places = data.copy(), tuple(indices)
    if mode == "update":
        out[places] = updates
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[mode].at(
            out, places, updates
        )
    return out


@on_each_target
def test_gather_nd(target):
    batch, x = Batch(target), normal(2, 3, 4)
    X, pairs = batch.input(x, (n, 3, 4)), np.int8([[[1, -2, 0]], [[2, 0, -1]]])
    Picked = topi.gather_nd(X, batch.input(pairs, (2, 1, m)))
    batch.expect(Picked, x[pairs[0], pairs[1]])
    batch.expect(topi.gather_nd(X, batch.input(np.float32([1.8, 2, 3]))), x[1, 2, 3])
    each = np.uint8([[[2, 0], [1, 1]]])
    batch.expect(topi.gather_nd(X, batch.input(each), 1), x[[[0], [1]], each[0]])
    batch.expect_gradients(Picked, [X], lambda x: testing.gather_nd_python(x, pairs))
    batch.check()


@on_each_target
@pytest.mark.parametrize("mode", ["update", "add", "mul", "max", "min"])
def test_scatter_nd_with_repeated_indices(target, mode):
    batch, x, updates = Batch(target), normal(2, 3, 2), normal(2, 2, 2)
    pairs = np.int32([[[1, 0], [-1, 1]], [[2, 0], [2, -3]]])
    X, Updates = batch.input(x, (n, 3, 2)), batch.input(updates, (m, 2, 2))
    Out = topi.scatter_nd(X, batch.input(pairs, (2, m, 2)), Updates, mode)
    batch.expect(Out, scattered(x, pairs, updates, mode), 1e-6)
    batch.expect_gradients(Out, [X, Updates], lambda x, u: scattered(x, pairs, u, mode))
    counts, one, more = signed(3, dtype="int8"), np.int64([2]), np.int8(100)
    batch.expect(
        topi.scatter_nd(*map(batch.input, (counts, one, more)), mode),
        scattered(counts, one, more, mode),
    )
    batch.expect(topi.scatter_nd(X, batch.input(pairs[:, :0]), batch.input(updates[:0]), mode), x)
    batch.check()


@on_each_target
def test_sparse_to_dense_and_unravel_index(target):
    batch, values = Batch(target), np.float32([5, 6, 7])
    Values, rows = batch.input(values, (n,)), np.int64([[0, 1], [1, 2], [0, 1]])
    Dense = topi.sparse_to_dense(
        batch.input(rows, (n, 2)), (2, 3), Values, batch.input(np.float32(9))
    )
    batch.expect(Dense, np.float32([[9, 7, 9], [9, 9, 6]]))
    Three = batch.input(np.int32(3))
    batch.expect(
        topi.sparse_to_dense(batch.input(np.int32([2, 0])), [3], Three), np.int32([3, 0, 3])
    )
    batch.expect(topi.sparse_to_dense(Three, [4], Three, -1), np.int32([-1, -1, -1, 3]))
    positions, shape = np.uint8([0, 144, 249]), np.int32([5, 5, 5, 2])
    for sizes in batch.input(shape), (5, 5, 5, 2):
        batch.expect(
            topi.unravel_index(batch.input(positions), sizes),
            np.uint8(np.unravel_index(positions, shape)),
        )
    batch.expect(
        topi.ravel_index(batch.input(np.int8([[1, -1], [0, 2]])), (n, 4)), np.int64([4, 10])
    )
    batch.expect(topi.unravel_index(Three, (n, 2)), np.int32([1, 1]))
    batch.check()


@on_each_target
def test_masks(target):
    batch, x, lengths = Batch(target), normal(4, 3, 2), np.int32([-1, 2, 1, 5])
    X, Lengths = batch.input(x, (n, m, 2)), batch.input(lengths, (n,))
    Masked = topi.sequence_mask(X, Lengths, 7, 1)
    batch.expect(Masked, testing.sequence_mask(x, lengths, 7, 1))
    batch.expect_gradients(Masked, [X], lambda x: testing.sequence_mask(x, lengths, 7, 1))
    batch.expect(
        topi.sequence_mask(X, batch.input(np.float32([4, 0, 1]))),
        x * np.float32([[1, 0, 1], *[[1, 0, 0]] * 3])[..., None],
    )

    def reverse(x):
        return np.stack([x[0], x[1, [1, 0, 2]], x[2], x[3, ::-1]])

    Reversed = topi.reverse_sequence(X, Lengths)
    batch.expect(Reversed, reverse(x))
    batch.expect_gradients(Reversed, [X], reverse)
    batch.expect(
        topi.one_hot(Lengths, 2, -0.5, m, -1, "float16"),
        np.float16([[-0.5] * 3, [-0.5, -0.5, 2], [-0.5, 2, -0.5], [-0.5] * 3]),
    )
    batch.expect(
        topi.one_hot(Lengths, 1, 0, 6, 0, "int8"), testing.one_hot(lengths, 1, 0, 6, 0, "int8")
    )
    batch.check()


@on_each_target
def test_matrix_set_diag(target):
    batch, x, band = Batch(target), np.zeros((3, 4), "float32"), normal(4, 3)
    X, Band = batch.input(x, (n, m)), batch.input(band)
    (_, a, b), (c, d, e), (f, g, h), (i, j, _) = band
    expected = np.float32([[f, c, a, 0], [i, g, d, b], [0, j, h, e]])
    assert (testing.matrix_set_diag(x, band, (-1, 2)) == expected).all()
    for align in "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT":
        Out = topi.matrix_set_diag(X, Band, (-1, 2), align)
        batch.expect(Out, testing.matrix_set_diag(x, band, (-1, 2), align))
    batch.expect_gradients(Out, [X, Band], lambda *xs: testing.matrix_set_diag(*xs, (-1, 2), align))
    y, lines = normal(2, 3, 4), normal(2, 2)
    for k in -1, 2:
        batch.expect(
            topi.matrix_set_diag(batch.input(y), batch.input(lines), k),
            testing.matrix_set_diag(y, lines, k),
        )
    batch.check()


@on_each_target
def test_slices_with_loaded_bounds_follow_python(target):
    X, V = te.placeholder((n, 2)), te.placeholder((m, 1))
    bounds = [te.placeholder((1,), "int64") for _ in range(3)]
    outputs = [
        topi.strided_slice(X, *bounds),
        topi.dynamic_strided_slice(X, *bounds, (m, 2)),
        topi.strided_set(X, V, *bounds),
    ]
    kernel = te.build(te.auto_schedule(outputs, target), [X, V, *bounds, *outputs], target)
    x, ends = normal(5, 2), [-(2**63), -6, -2, 0, 3, 5, 2**63 - 1]
    for cut in itertools.product(ends, ends, [-(2**63), -2, -1, 1, 3]):
        expected, after = x[slice(*cut)], x.copy()
        after[slice(*cut)] = v = normal(len(expected), 1)
        found = [np.empty_like(y) for y in (expected, expected, x)]
        kernel(x, v, *np.int64(cut)[:, None], *found)
        assert all(map(np.array_equal, found, (expected, expected, after))), cut
    found = np.empty((2, 2), "float32"), np.empty((2, 2), "float32"), x.copy()
    for cut, message in ((0, 3, 1), "has 3 elements on axis 0, but .* has 2"), ((0, 2, 0), "of 0"):
        with pytest.raises(te.BoundsError, match=message):
            kernel(x, normal(2, 1), *np.int64(cut)[:, None], *found)


@on_each_target
def test_slices_by_size_and_their_gradients(target):
    batch, x, v = Batch(target), normal(3, 4), normal(2, 2)
    X, V, cut = batch.input(x), batch.input(v), ([0, -1], [3, 0], [2, -2])
    for begin, size in ([1, -3], [-1, 2]), ([-1], [5]):
        batch.expect(
            topi.strided_slice(X, begin, size, slice_mode="size"),
            testing.strided_slice_python(x, begin, size, None, "size"),
        )
    for bounds in cut, [batch.input(np.int32(each)) for each in cut]:
        Out = topi.strided_set(X, V, *bounds)
        batch.expect(Out, testing.strided_set_python(x, v, *cut))
        batch.expect_gradients(Out, [X, V], lambda *xs: testing.strided_set_python(*xs, *cut))
        Cut = topi.dynamic_strided_slice(X, *bounds, (2, 2))
        batch.expect_gradients(Cut, [X], lambda x: x[::2, :0:-2])
    batch.check()


@on_each_target
def test_shapes_and_layouts(target):
    batch, x, line = Batch(target), signed(2, 6, 3), signed(3)
    X, Line = batch.input(x, (n, m, 3)), batch.input(line)
    batch.expect(topi.shape(X), np.int32([2, 6, 3]))
    batch.expect(topi.ndarray_size(X, "int64"), np.int64(36))
    batch.expect(topi.expand_like(Line, X, [0, -2]), np.broadcast_to(line, x.shape))
    batch.expect(topi.collapse_sum(X, (m, 1)), x.sum((0, 2))[:, None])
    batch.expect(topi.collapse_sum(X, (1, n, m, 3)), x[None])
    parts = line, np.float32(4), signed(2)
    for indexing in "ij", "xy":
        grids = topi.meshgrid([batch.input(part) for part in parts], indexing)
        for pair in zip(grids, np.meshgrid(*parts, indexing=indexing), strict=True):
            batch.expect(*pair)
    padded = np.pad(x, [(0, 0), (0, 2), (0, 0)])
    Blocked = topi.layout_transform(X, "NCW", "NCW4c")
    batch.expect(Blocked, padded.reshape(2, 2, 4, 3).swapaxes(2, 3))
    batch.expect(
        topi.layout_transform(Blocked, "NCW4c", "W2cNC"),
        padded.reshape(2, 4, 2, 3).transpose(3, 2, 0, 1),
    )
    batch.check()


@on_each_target
def test_reinterpret_keeps_the_bits(target):
    batch = Batch(target)
    for dtype in "float16", "bfloat16", "float32", "float64":
        x = np.array([-0.0, 1.5, -np.inf, 1e-7, -3e4, 1e-40] * 3, dtype)
        X, width = batch.input(x), 8 * x.itemsize
        for whole in f"int{width}", f"uint{width}":
            batch.expect(topi.reinterpret(X, whole), x.view(whole))
            batch.expect(topi.reinterpret(batch.input(x.view(whole)), dtype), x)
    half = np.float16([1, -2.5])
    batch.expect(topi.reinterpret(batch.input(half), "bfloat16"), half.view("bfloat16"))
    batch.expect(topi.reinterpret(batch.input(np.int8([-1, 5])), "uint8"), np.uint8([255, 5]))
    batch.check()


def test_cast_and_reinterpret_take_expressions():
    assert topi.cast(n, "float32").dtype == "float32" and topi.cast(2.5, "int8").value == 2
    assert topi.reinterpret(te.const(1, "float32"), "uint32").value == 0x3F800000


@on_each_target
def test_argwhere_pads_with_minus_one(target):
    batch, x = Batch(target), np.float32([[[0, np.nan], [-0.0, 2]], [[3, 0], [0, 0]]])
    X, rows = batch.input(x, (n, 2, m)), np.argwhere(x)
    batch.expect(topi.argwhere(te.placeholder((3, 3)), X), np.int32(rows))
    batch.expect(topi.argwhere((9, 3), X, "int64"), np.vstack([rows, np.full((6, 3), -1)]))
    batch.expect(topi.argwhere((1, 1), batch.input(np.int8([]))), np.int32([[-1]]))
    batch.check()


@on_each_target
@pytest.mark.parametrize("is_sorted", [True, False])
def test_unique_agrees_with_numpy(target, is_sorted):
    Vector, Rows = te.placeholder((n,)), te.placeholder((m, 2), "int8")
    outputs = [*topi.unique(Vector, is_sorted, True), *topi.unique(Rows, is_sorted, True)]
    kernel = te.build(te.auto_schedule(outputs, target), [Vector, Rows, *outputs], target)
    for size in 0, 1, 40:
        vector, rows = signed(size), signed(size, 2, dtype="int8") // 6
        vector[5::7] = np.nan
        results = kernel(vector, rows)
        for x, (values, firsts, places, number, counts) in (
            (vector, results[:5]),
            (rows, results[5:]),
        ):
            expected = list(np.unique(x, True, True, True, axis=0 if x.ndim > 1 else None))
            inverse = expected.pop(2).ravel()
            order = np.arange(len(expected[1])) if is_sorted else np.argsort(expected[1])
            assert number.tolist() == [len(order)] and (order[places] == inverse).all()
            for found, wanted in zip((values, firsts, counts), expected, strict=True):
                np.testing.assert_array_equal(found[: len(order)], wanted[order])
                assert not found[len(order) :].any()


@on_each_target
@pytest.mark.parametrize(
    ("define", "bad", "message"),
    [
        (lambda X, Ids: topi.gather_nd(X, Ids), [[0], [-4]], "has size 3"),
        (
            lambda X, Ids: topi.scatter_nd(X, Ids, topi.full([1], X.dtype, 1)),
            [[0], [3]],
            "index 3, but the indexed axis 1",
        ),
        (
            lambda X, Ids: topi.scatter_nd(X, Ids, topi.full([1], X.dtype, 1), "add"),
            [[-3], [0]],
            "index -3",
        ),
        (
            lambda X, Ids: topi.sparse_to_dense(Ids, (2, 3), topi.sum(X)),
            [[2**62, 0]],
            "axis 0 has size 2",
        ),
        (lambda X, Ids: topi.unravel_index(Ids, X.shape), [6], "position 6, but the shape has 6"),
        (lambda X, Ids: topi.argwhere((1, 1), Ids), [1, 0, 1], "found 2 elements"),
        (lambda X, Ids: topi.argwhere((0, 1), Ids), [1, 0, 1], "has 0 rows"),
    ],
)
def test_a_bad_index_is_a_bounds_error(target, define, bad, message):
    X, Indices = te.placeholder((2, 3)), te.placeholder(np.shape(bad), "int64")
    with pytest.raises(te.BoundsError, match=message):
        run(define(X, Indices), target, {X: normal(2, 3), Indices: np.int64(bad)})


def test_bad_arguments_are_named():
    X, Line, Pairs = te.placeholder((2, 3)), te.placeholder((3,)), te.placeholder((2, 3), "int32")
    for define, message in [
        (lambda: topi.gather_nd(Line, Pairs), "tuples of 2, for 1 axes"),
        (lambda: topi.gather_nd(X, Pairs, 2), "batch_dims is 2"),
        (lambda: topi.scatter_nd(X, Pairs, X), "updates must have rank 1"),
        (lambda: topi.scatter_nd(X, Pairs, Line, "mean"), "mode must be one of"),
        (lambda: topi.scatter_nd(Pairs, Pairs, Line), "updates is float32"),
        (lambda: topi.sparse_to_dense(Pairs, (4, 4), Line), "no indices into"),
        (lambda: topi.ravel_index(Pairs, (2**40, 2**40)), "than int64 can count"),
        (lambda: topi.unravel_index(Pairs, (2**32, 2**32)), "than int64 can count"),
        (lambda: topi.one_hot(X, 1, 0, 3, 0, "int8"), "indices must hold integers"),
        (lambda: topi.one_hot(Pairs, 300, 0, 3, 0, "int8"), "on_value is 300"),
        (lambda: topi.sequence_mask(X, Line, axis=2), "axis must be one of"),
        (lambda: topi.reverse_sequence(X, Line), "seq_lengths must have shape"),
        (lambda: topi.matrix_set_diag(X, Line), "diagonal must have shape"),
        (lambda: topi.matrix_set_diag(X, Line, (1, 0)), "lowest and highest"),
        (lambda: topi.trilu(Line), "must hold matrices"),
        (lambda: topi.strided_set(X, X, [0], [1]), "has 1 elements on axis 0, but v has 2"),
        (lambda: topi.strided_slice(X, Line, [1]), "begin must hold integers"),
        (lambda: topi.layout_transform(X, "NC", "NC4w"), "dst_layout must name"),
        (lambda: topi.layout_transform(X, "NC", "NW"), "different axes"),
        (lambda: topi.reinterpret(X, "int16"), "one width"),
        (lambda: topi.collapse_sum(X, (2,)), "data must have shape"),
        (lambda: topi.expand_like(Line, X, [1]), "a must have shape"),
        (lambda: topi.meshgrid([X]), "vectors or scalars"),
        (lambda: topi.argwhere((4, 1), X), r"\(rows, 2\)"),
        (lambda: topi.searchsorted(X, Line), "values must have rank 2"),
        (lambda: topi.ndarray_size(te.placeholder((300,)), "int8"), "int8 cannot hold"),
        (lambda: te.tir.check_index(n, n > 0, "{} and {}", n), "no format for 1"),
    ]:
        with pytest.raises(te.DefinitionError, match=message):
            define()
