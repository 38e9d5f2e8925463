"""Arrays that are strided views or that overlap, on the CPU and on a GPU."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import te
import topi
from te.runtime.calls import layouts
from tests.gpu_runtime.foreigners import Interface

n, m = te.var("n"), te.var("m")


class Device:
    """Calls kernels on views of NumPy arrays, or on the same views of their copies on a GPU."""

    def __init__(self, target, monkeypatch):
        self.target, self.copied = target, None
        arrange = layouts.arrange

        def noting(*given):
            layout, self.copied = arrange(*given)
            return layout, self.copied

        monkeypatch.setattr(layouts, "arrange", noting)

    def build(self, outputs, args):
        return te.build(te.auto_schedule(outputs, self.target), args, self.target)

    def call(self, kernel, *values):
        """Returns the positions that were copied."""
        self.copied = set()
        if self.target == "llvm":
            kernel(*values)
            return self.copied
        bases = {id(_base(x)): _base(x) for x in values if isinstance(x, np.ndarray)}
        owners = {key: te.nd.array(base, te.cuda()) for key, base in bases.items()}

        def moved(x):
            owner, offset = owners[id(_base(x))], x.ctypes.data - _base(x).ctypes.data
            return owner if x.base is None else Interface(owner, owner._view.address + offset, x)

        kernel(*(moved(x) if isinstance(x, np.ndarray) else x for x in values))
        for key, base in bases.items():
            base[...] = owners[key].numpy()
        return self.copied


def _base(array):
    return array if array.base is None else array.base


@pytest.fixture(params=["llvm", "cuda"])
def device(request, cuda_target, monkeypatch):
    return Device(request.param, monkeypatch)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, 9, shape).astype("float32")


@pytest.mark.parametrize("together", [True, False])
def test_an_optimizer_step_runs_in_place(device, together):
    P, G, V = (te.placeholder((n, m), name=name) for name in "PGV")
    if together:
        new_v, new_p = te.compute(
            (n, m), lambda i, j: (v := V[i, j] * 0.5 + G[i, j], P[i, j] - v * 0.25)
        )
    else:
        new_v = V * 0.5 + G
        new_p = P - new_v * 0.25
    step = device.build([new_v, new_p], [P, G, V, new_p, new_v])
    p, g, v = (numbers(5, 37, seed=seed) for seed in range(3))
    for _ in range(3):
        expected_v = v * 0.5 + g
        expected_p = p - expected_v * 0.25
        assert not device.call(step, p, g, v, p, v)
        assert_array_equal([p, v], [expected_p, expected_v])


def test_a_cache_is_updated_and_read_where_it_lies(device):
    New = te.placeholder((2, n, 12), name="New")
    Stored, Total = New * 2, topi.sum(New, axis=1)
    store, total = device.build(Stored, [New, Stored]), device.build(Total, [New, Total])
    cache, expected, out = numbers(2, 9, 12), numbers(2, 9, 12), np.zeros((2, 12), "float32")
    for start, end in (0, 3), (3, 4), (4, 4), (4, 8):
        new = numbers(2, end - start, 12, seed=end)
        expected[:, start:end] = 2 * new
        assert not device.call(store, new, cache[:, start:end])
        assert not device.call(total, cache[:, :end], out)
        assert_array_equal(cache, expected)
        assert_array_equal(out, expected[:, :end].sum(1))
    expected[:, 2:5] *= 2
    assert not device.call(store, cache[:, 2:5], cache[:, 2:5])
    assert_array_equal(cache, expected)


VIEWS = {
    "inside": (np.s_[2:8, 3:22], np.s_[10:16, 1:20], set()),
    "upside down": (np.s_[7:1:-1, 3:22], np.s_[15:9:-1, 1:20], set()),
    "interleaved": (np.s_[0:12:2, :19], np.s_[1:12:2, :19], set()),
    "every other column": (np.s_[:6, :38:2], np.s_[10:16, 37::-2], {0, 1}),
    "the same": (np.s_[2:8, 3:22], np.s_[2:8, 3:22], {0}),
    "shifted": (np.s_[2:8, 3:22], np.s_[3:9, 4:23], {0}),
}


def test_a_stencil_on_parts_of_one_array(device):
    X = te.placeholder((n, m), name="X")
    padded = topi.nn.pad(X, (1, 1))
    Y = te.compute((n, m), lambda i, j: padded[i, j + 1] + padded[i + 1, j + 2] * 2 - X[i, j])
    stencil = device.build(Y, [X, Y])
    for name, (source, result, copied) in [*VIEWS.items()] * 2:
        grid, expected = numbers(17, 40), numbers(17, 40)
        x = np.pad(expected[source], 1)
        expected[result] = x[:-2, 1:-1] + x[1:-1, 2:] * 2 - x[1:-1, 1:-1]
        assert device.call(stencil, grid[source], grid[result]) == copied, name
        assert_array_equal(grid, expected, name)
    row, out = numbers(19), np.zeros((6, 19), "float32")
    assert not device.call(stencil, np.broadcast_to(row, (6, 19)), out)
    assert_array_equal(out[1:, :-1], np.broadcast_to(2 * row[1:], (5, 18)))


@pytest.mark.parametrize("shape", [(4096,), (64, 64)])
def test_vector_accesses_on_views_that_start_anywhere(device, shape):
    X = te.placeholder(shape, name="X")
    Y = X * 2
    kernel = device.build(Y, [X, Y])
    for start, padding in (0, 8), (1, 8), (4, 7), (3, 5):
        source, result = (numbers(*shape[:-1], shape[-1] + padding) for _ in range(2))
        part, expected = np.s_[..., start : start + shape[-1]], result.copy()
        expected[part] = 2 * source[part][::-1] if shape[1:] else 2 * source[part]
        assert not device.call(kernel, source[part][:: -1 if shape[1:] else 1], result[part])
        assert_array_equal(result, expected)


def test_rows_and_products_are_in_place_only_where_that_is_safe(device):
    X, W, C = (te.placeholder((32, 32), name=name) for name in "XWC")
    Soft, Sum = topi.nn.softmax(X), topi.matmul(X, W) + C
    x, w, c = (numbers(32, 32, seed=seed) for seed in range(3))
    product, expected = device.build(Sum, [X, W, C, Sum]), x @ w + c
    assert not device.call(product, x, w, c, c)
    assert_array_equal(c, expected)
    expected = x @ x + x
    device.call(product, x, x, x, x)
    assert_array_equal(x, expected)
    expected = np.exp(w) / np.exp(w).sum(1, keepdims=True)
    assert not device.call(device.build(Soft, [X, Soft]), w, w) or device.target == "cuda"
    assert_allclose(w, expected, rtol=1e-5)


def test_a_small_output_is_copied_rather_than_a_large_input(device):
    X = te.placeholder((n, 8), name="X")
    Last = te.compute((8,), lambda j: X[n - 1, 7 - j] + X[0, j])
    x, expected = numbers(50, 8), numbers(50, 8)
    expected[49] = expected[49, ::-1] + expected[0]
    assert device.call(device.build(Last, [X, Last]), x, x[49]) == {1}
    assert_array_equal(x, expected)


def test_a_composition_takes_views_and_runs_in_place(device):
    X = te.placeholder((n, m), name="X")
    Twice, Flipped = X * 2, te.compute((n, m), lambda i, j: X[n - 1 - i, j])
    twice, flip = device.build(Twice, [X, Twice]), device.build(Flipped, [X, Flipped])
    a, b, c = (te.placeholder((n, 6), name=name) for name in "abc")
    cases = [
        ([(flip, [a, b]), (twice, [b, c])], lambda x: 2 * x[::-1], set()),
        ([(twice, [a, c])], lambda x: 2 * x, set()),
        ([(flip, [a, c])], lambda x: x[::-1], {0}),
        ([(twice, [(a, (2 * n, 3)), (c, (2 * n, 3))])], lambda x: 2 * x, {0, 1}),
    ]
    for steps, reference, copied in cases:
        grid, expected = numbers(5, 9), numbers(5, 9)
        expected[:, 1:7] = reference(expected[:, 1:7]).copy()
        assert device.call(te.compose(steps, [a, c]), grid[:, 1:7], grid[:, 1:7]) == copied
        assert_array_equal(grid, expected)


def test_the_steps_of_a_composition_are_asked_about_a_layout_once(monkeypatch):
    past, new = te.placeholder((2, n, 8)), te.placeholder((2, 1, 8))
    present = topi.concatenate([past, new], 1)
    append = te.build(te.create_schedule(present.op), [past, new, present])
    kernel = te.compose([(append, [past, new, present])], [past, new, present])
    cache, expected = numbers(2, 9, 8), numbers(2, 9, 8)
    for done in range(2, 8):
        expected[:, done : done + 1] = row = numbers(2, 1, 8, seed=done)
        kernel(cache[:, :done], row, cache[:, : done + 1])
        for question in "takes_strides", "runs_in_place":
            monkeypatch.setattr(append.program.variants, question, None)
    assert_array_equal(cache, expected)


def test_a_repeated_call_on_views_copies_nothing_and_skips_the_checks_in_python(monkeypatch):
    X = te.placeholder((n, m), name="X")
    kernel, grid = te.auto_build(X + 1), np.zeros((300, 1000), "float32")
    kernel(grid[:, :900], grid[:, :900])
    monkeypatch.delattr(layouts, "arrange")
    tracemalloc.start()
    kernel(grid[::-1, :800], grid[::-1, :800])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000
    assert_array_equal(grid[7, [0, 799, 800, 900]], [2, 2, 1, 0])


@pytest.mark.parametrize("how", ["interpret", "pickled", "extern"])
def test_a_kernel_that_cannot_be_compiled_again_copies(how):
    X = te.placeholder((4, 6), name="X")
    Y = te.compute(X.shape, lambda i, j: X[3 - i, j] + 1)
    if how == "extern":
        te.register_func(
            "layouts.flip", lambda x, y: y.copyfrom(x.numpy()[::-1] + 1), override=True
        )
        Y = te.extern(X.shape, [X], lambda xs, ys: te.tir.call_packed("layouts.flip", *xs, *ys))
    kernel = te.build(
        te.create_schedule(Y.op), [X, Y], "interpret" if how == "interpret" else "llvm"
    )
    kernel = pickle.loads(pickle.dumps(kernel)) if how == "pickled" else kernel
    grid, expected = numbers(4, 9), numbers(4, 9)
    expected[:, 2:8] = expected[::-1, 1:7] + 1
    kernel(grid[:, 1:7], grid[:, 2:8])
    assert_array_equal(grid, expected)


def test_outputs_may_not_share_memory():
    X = te.placeholder((2, 3), name="X")
    A, B = te.compute(X.shape, lambda i, j: (X[i, j], -X[i, j]), name="Y")
    kernel, x = te.build(te.create_schedule(A.op), [X, A, B]), numbers(2, 3)
    room = np.zeros((2, 6), "float32")
    kernel(x, room[:, :3], room[:, 3:])
    assert_array_equal(room, np.hstack([x, -x]))
    with pytest.raises(te.ArgumentError, match=r"Y.v0 overlaps argument Y.v1"):
        kernel(-x, room[:, :3], room[:, 2:5])
    sliding = np.lib.stride_tricks.as_strided(room, (2, 3), (4, 4))
    with pytest.raises(te.ArgumentError, match=r"Y.v0 has elements that may share memory"):
        kernel(-x, sliding, room[:, 3:])
    assert_array_equal(room, np.hstack([x, -x]))


def test_appending_to_a_cache_leaves_the_past_where_it_is(device):
    past, new = te.placeholder((2, n, 8)), te.placeholder((2, m, 8))
    present = topi.concatenate([past, new], 1)
    kernel, cache = device.build(present, [past, new, present]), numbers(2, 9, 8)
    expected = cache.copy()
    expected[:, 5:7] = rows = numbers(2, 2, 8, seed=1)
    assert not device.call(kernel, cache[:, :5], rows, cache[:, :7])
    assert_array_equal(cache, expected)


@pytest.mark.parametrize("rows", [1, 2], ids=["dense", "strided"])
def test_only_a_past_that_is_a_corner_of_the_present_skips_python(rows, monkeypatch):
    past, new = te.placeholder((rows, n, 8)), te.placeholder((rows, m, 8))
    present = topi.concatenate([past, new], 1)
    kernel = te.build(te.create_schedule(present.op), [past, new, present])
    arrange, arranged = layouts.arrange, []
    monkeypatch.setattr(layouts, "arrange", lambda *x: arranged.append(1) or arrange(*x))
    # The first compiles the variant. The last two start elsewhere, and have another stride.
    pasts = np.s_[:, :2], np.s_[:, :1], np.s_[:, :5], np.s_[:, 1:4], np.s_[:, :6:2]
    for part, calls in zip(pasts, (1, 1, 1, 2, 3), strict=True):
        cache, expected, row = numbers(rows, 9, 8), numbers(rows, 9, 8), -numbers(rows, 1, 8)
        total = cache[part].shape[1] + 1
        expected[:, :total] = np.concatenate([cache[part], row], 1)
        kernel(cache[part], row, cache[:, :total])
        assert_array_equal(cache, expected)
        assert len(arranged) == calls
