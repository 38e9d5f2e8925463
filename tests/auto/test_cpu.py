"""Automatic CPU schedules of operators that users write themselves: results, and their shape."""

import random
import re

import numpy as np
import pytest

import te
import topi
from tests.fuzz.automatic import run_automatic
from tests.support import guarded

# A fixed machine, so that what is asserted of a schedule holds on any host.
AVX2 = "llvm -mcpu=core-avx2 -mtriple=x86_64-linux-gnu -num-cores=4"
AVX512 = "llvm -mcpu=skylake-avx512 -mtriple=x86_64-linux-gnu -num-cores=4"
NEON = "llvm -mtriple=aarch64-linux-gnu -num-cores=4"


def signed(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def run(outputs, *inputs, target="llvm -num-cores=3"):
    return te.build(te.auto_schedule(outputs, target))(*map(guarded, inputs))


def loops(outputs, target=AVX2):
    return str(te.lower(te.auto_schedule(outputs, target)))


def buffers(text):
    """The element counts of the allocations of fixed size, by name."""
    found = re.findall(r"(\w+) = allocate\(\w+\[([\d, ]+)\]", text)
    return {name: int(np.prod([int(n) for n in shape.split(",")])) for name, shape in found}


def product(
    m, n, k, flip_a=False, flip_b=False, weights=None, fold=te.sum, join=lambda a, b: a * b
):
    A = te.placeholder((k, m) if flip_a else (m, k), name="A")
    shape = (n, k) if flip_b else (k, n)
    B = te.placeholder(shape, name="B") if weights is None else te.constant(weights, name="B")
    r = te.reduce_axis((0, k), "k")

    def element(i, j):
        return fold(join(A[r, i] if flip_a else A[i, r], B[j, r] if flip_b else B[r, j]), axis=r)

    return te.compute((m, n), element, "C")


@pytest.mark.sweep(cases=12)
@pytest.mark.parametrize(
    "flip_a, flip_b", [(False, False), (False, True), (True, False), (True, True)]
)
@pytest.mark.parametrize(
    "m, n, k",
    [(67, 53, 701), (1, 301, 257), (257, 1, 99), (3, 2, 4099), (256, 256, 1), (0, 5, 7), (5, 7, 0)],
)
def test_a_product_of_any_shape_and_layout(m, n, k, flip_a, flip_b):
    a, b = signed(m, k), signed(k, n)
    given = a.T.copy() if flip_a else a, b.T.copy() if flip_b else b
    np.testing.assert_array_equal(run(product(m, n, k, flip_a, flip_b), *given), a @ b)


def test_one_symbolic_product_serves_every_size():
    C = product(*map(te.var, "mnk"))
    assert "vectorized" in loops(C) and "parallel" in loops(C)
    kernel = te.build(te.auto_schedule(C))
    for m, n, k in (1, 1, 1), (97, 530, 600), (0, 3, 2), (4, 16, 0):
        a, b = signed(m, k), signed(k, n)
        np.testing.assert_array_equal(kernel(guarded(a), guarded(b)), a @ b)


def test_a_min_plus_product_gets_the_tiles_and_packing_of_a_matmul():
    def min_plus(*sizes):
        return product(*sizes, fold=te.min, join=lambda a, b: a + b)

    text = loops(min_plus(512, 512, 512))
    assert (
        "B_global = allocate" in text
        and max(n for name, n in buffers(text).items() if "tile" in name) >= 64
    )
    a, b = signed(45, 70), signed(70, 50)
    np.testing.assert_array_equal(run(min_plus(45, 50, 70), a, b), (a[:, :, None] + b).min(axis=1))


@pytest.mark.parametrize(
    "target, instruction, least",
    [(AVX2, r"vfmadd\w+ps.*%ymm", 12), (AVX512, r"vfmadd\w+ps.*%zmm", 24), (NEON, r"fmla\s+v", 20)],
)
def test_the_tile_fills_the_registers_of_each_cpu_and_does_not_spill(target, instruction, least):
    kernel = te.build(te.auto_schedule(product(768, 768, 768), target), target=target)
    blocks = re.split(r"^\.LBB.*$", kernel.get_source("asm"), flags=re.M)
    hottest = max(blocks, key=lambda block: len(re.findall(instruction, block)))
    loop = re.split(r"\n\s+(?:j\w+|b\.\w+)\s", hottest)[0]
    assert len(re.findall(instruction, loop)) >= least
    assert not re.search(r"[yz]mm\d+, .*\(%rsp\)|st[rp]\s+q\d+.*\[sp", loop)


def test_constant_weights_are_packed_at_build_and_the_epilogue_is_fused():
    w = signed(96, 200)
    C = product(150, 96, 200, flip_b=True, weights=w)
    D = te.compute(C.shape, lambda i, j: te.max(C[i, j] + 1, 0), "D")
    at_build, _, at_call = loops(D).partition("def main(")
    assert "B_global[" in at_build and "B_global = allocate" not in at_call
    assert at_call.count("parallel(") == 1
    a = signed(150, 200)
    np.testing.assert_array_equal(run(D, a), np.maximum(a @ w.T + 1, 0))


def normalization(rows, columns):
    X = te.placeholder((rows, columns), name="X")
    k, r = te.reduce_axis((0, columns), "k"), te.reduce_axis((0, columns), "r")
    peak = te.compute((rows,), lambda i: te.max(te.abs(X[i, k]), axis=k), "peak")
    bent = te.compute(X.shape, lambda i, j: te.tanh(X[i, j] / peak[i]), "bent")
    total = te.compute((rows,), lambda i: te.sum(bent[i, r] * bent[i, r], axis=r), "total")
    return te.compute(X.shape, lambda i, j: bent[i, j] / total[i], "Y")


def test_reductions_run_row_by_row_with_their_consumers_in_vectors():
    text = loops(normalization(4096, 1000))
    assert text.count("parallel(") == 1 and buffers(text)["bent"] <= 16 * 1000
    assert re.search(r"vectorized\(\d+\):\n.*\n? *total_rf\w* *\[", text)
    x = signed(33, 1001)
    bent = np.tanh(x / abs(x).max(axis=1, keepdims=True))
    expected = bent / (bent * bent).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(run(normalization(33, 1001), x), expected, rtol=1e-4)


def stencil_chain(rows, columns, count):
    last = te.placeholder((rows + 2 * count, columns + 2 * count), name="X")
    for number in range(count):

        def body(y, x, s=last):
            return (
                s[y, x + 1] + s[y + 2, x + 1] + s[y + 1, x] + s[y + 1, x + 2] - s[y + 1, x + 1] * 3
            )

        last = te.compute([n - 2 for n in last.shape], lambda y, x, f=body: f(y, x), f"S{number}")
    return last


def test_a_stencil_chain_runs_in_overlapped_tiles():
    text = loops(stencil_chain(2048, 2048, 4))
    assert text.count("parallel(") == 1
    assert sorted(buffers(text)) == ["S0", "S1", "S2"]
    assert max(buffers(text).values()) < 2048 * 2048 / 16
    expected = x = signed(308, 409)
    for _ in range(4):
        s = expected
        expected = s[:-2, 1:-1] + s[2:, 1:-1] + s[1:-1, :-2] + s[1:-1, 2:] - s[1:-1, 1:-1] * 3
    np.testing.assert_array_equal(run(stencil_chain(300, 401, 4), x), expected)


def test_what_is_cheap_is_inlined_and_what_is_costly_and_reused_is_not():
    A = te.placeholder((512,), name="A")
    cheap = te.compute((512,), lambda i: A[i] + 1, "cheap")
    costly = te.compute((512,), lambda i: te.exp(cheap[i]), "costly")
    outer = te.compute((512, 512), lambda i, j: costly[i] * costly[j], "outer")
    assert list(buffers(loops(outer))) == ["costly"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "float16"])
@pytest.mark.parametrize(
    "shape, axes", [((67, 45), (1, 0)), ((3, 19, 5, 16), (0, 3, 1, 2)), ((3, 40), (1, 0))]
)
def test_a_transpose(shape, axes, dtype):
    A = te.placeholder(shape, dtype)
    B = te.compute(
        [shape[n] for n in axes], lambda *i: A(*(i[axes.index(n)] for n in range(len(i))))
    )
    a = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    np.testing.assert_array_equal(run(B, a), a.transpose(axes))


def test_a_transpose_shuffles_and_does_not_gather():
    A = te.placeholder((1000, 1001))
    s = te.auto_schedule(te.compute((1001, 1000), lambda i, j: A[j, i]), AVX2)
    code = te.build(s, target=AVX2).get_source("ll")
    assert "shufflevector" in code and "gather" not in code


def test_threads_only_where_the_work_pays_for_them():
    def doubled(n):
        A = te.placeholder((n,))
        return A + A

    assert "parallel" not in loops(doubled(1000))
    assert "parallel" in loops(doubled(1 << 22))
    assert "parallel" not in loops(doubled(1 << 22), "llvm -num-cores=1")


@pytest.mark.parametrize("n", [300_007, te.var("n")])
def test_a_long_sum_is_shared_among_threads_and_lanes(n):
    A, k = te.placeholder((n,)), te.reduce_axis((0, n))
    total = te.compute((), lambda: te.sum(A[k], axis=k))
    assert "parallel" in loops(total) and "vectorized" in loops(total)
    a = signed(300_007)
    assert run(total, a) == a.sum()


def test_a_reducer_that_cannot_be_regrouped_keeps_its_order():
    horner = te.comm_reducer(lambda a, b: a * 3 + b, lambda dtype: te.const(0, dtype))
    A, k = te.placeholder((40, 900), "int32"), te.reduce_axis((0, 900))
    a, expected = signed(40, 900, dtype="int32"), np.zeros(40, "int32")
    for column in a.T:
        expected = expected * 3 + column
    np.testing.assert_array_equal(
        run(te.compute((40,), lambda i: horner(A[i, k], axis=k)), a), expected
    )


def test_attention_holds_a_block_of_scores_at_a_time():
    q, k, v = (te.placeholder((1, 12, 1024, 64)) for _ in range(3))
    text = loops(topi.nn.scaled_dot_product_attention(q, k, v))
    inside = buffers(text.rpartition("parallel(")[2])
    assert max(inside.values()) >= 4 * 1024 and 4 * sum(inside.values()) <= 512 << 10


def test_the_schedule_prints_as_python_and_can_be_edited():
    C = product(200, 300, 700, flip_b=True)
    D = te.compute(C.shape, lambda i, j: C[i, j] * 2, "D")
    s = te.auto_schedule(D)
    scope = {"te": te, "D": D}
    exec(s.as_python(), scope)
    assert str(te.lower(scope["s"])) == str(te.lower(s))
    for stage in s.stages:
        stage.compute_root()
    a, b = signed(200, 700), signed(300, 700)
    np.testing.assert_array_equal(te.build(s)(a, b), a @ b.T * 2)


def test_a_thousand_stages(sweep_size):
    def mixed(x):
        return te.compute(x.shape, lambda i, j: (x[i, j] + x[j, i] - x[i, 63 - j]) % 1009)

    last, expected = te.placeholder((64, 64), "int32"), (a := signed(64, 64, dtype="int32"))
    for number in range(1000):
        if number % sweep_size(250, 50):
            last, expected = last + 1, expected + 1
        else:
            last, expected = mixed(last), (expected + expected.T - expected[:, ::-1]) % 1009
    np.testing.assert_array_equal(run(last, a), expected)


def test_random_pipelines(sweep_size):
    seeds = range(sweep_size(20, 100))
    sources = [run_automatic(random.Random(seed)).as_python() for seed in seeds]
    for primitive in "compute_at", "compute_inline", "rfactor", "cache_read", "parallel":
        assert any(primitive in source for source in sources), primitive


@pytest.mark.parametrize("outputs, target", [([], "llvm"), (3, "llvm"), (None, "metal")])
def test_bad_arguments(outputs, target):
    with pytest.raises(te.Error, match=r"needs operations|no target"):
        te.auto_schedule(product(2, 2, 2) if outputs is None else outputs, target)
