"""Automatic GPU schedules of products and convolutions, with and without tensor cores."""

import itertools

import numpy as np
import pytest

import te
from tests.auto import gpu_operators as operators
from tests.auto.gpu_checks import Cases, build, launches, small
from tests.auto.gpu_operators import convolution, permuted, placeholder, product, rectified
from tests.fuzz.programs import ARGMAX

TRANSPOSITIONS = list(itertools.product([False, True], repeat=2))


def expect_product(cases, shape, transposed=(False, False), batch=(), dtype="float32", scale=0):
    """With a `scale`, the sizes are symbolic multiples of it. Returns the tensor and its value."""
    m, n, k = shape
    a, b = small(*batch, m, k, dtype=dtype), small(k, n, dtype=dtype, seed=1)
    m, n, k = (scale * te.var(name) for name in "mnk") if scale else shape
    operands = [
        cases.input(x.swapaxes(-1, -2).copy(), (*lead, *sizes[::-1]))
        if flag
        else cases.input(x, (*lead, *sizes))
        for x, lead, sizes, flag in zip(
            (a, b), (batch, ()), ((m, k), (k, n)), transposed, strict=True
        )
    ]
    wide = "int32" if dtype == "int8" else "float64" if dtype == "float64" else "float32"
    return product(*operands, *transposed, wide), a.astype("float64") @ b.astype("float64")


def test_products_in_every_transposition(cuda_target):
    cases = Cases(cuda_target)
    for transposed, scale in zip(TRANSPOSITIONS, [1, 0, 0, 1], strict=True):
        cases.expect(*expect_product(cases, (131, 70, 21), transposed, scale=scale))
    cases.check()


def test_skinny_deep_batched_and_empty_products(cuda_target):
    cases = Cases(cuda_target)
    for shape, options in [
        ((1, 70, 100), {}), ((1, 70, 100), {"transposed": (False, True)}), ((3, 130, 64), {}),
        ((8, 6, 3001), {}), ((2, 2, 5), {}), ((20, 24, 16), {"batch": (3,), "dtype": "int8"}),
        ((5, 4, 0), {}), ((0, 4, 9), {}), ((33, 17, 9), {"dtype": "float64"}),
    ]:  # fmt: skip
        cases.expect(*expect_product(cases, shape, **options))
    cases.check()


def test_semirings_views_and_epilogues(cuda_target):
    cases, a, b, bias = Cases(cuda_target), small(45, 45), small(45, 50), small(50)
    A, B = cases.input(a), cases.input(b)
    cases.expect(operators.min_plus(A, B), (a[:, :, None] + b).min(1))
    cases.expect(operators.min_plus(A, A), (a[:, :, None] + a).min(1))
    Y = rectified(product(permuted(A, (1, 0)), B * 2), cases.input(bias))
    cases.expect(Y, np.maximum(a.T @ b * 2 + bias, 0))
    assert len(launches(cases.check())) == 3


def test_products_with_conditions_gathers_and_several_results(cuda_target):
    cases, a, b = Cases(cuda_target), small(70, 40), small(40, 33)
    picks = np.abs(small(70, dtype="int32")) * 9
    A, B, Picks, k = cases.input(a), cases.input(b), cases.input(picks), te.reduce_axis((0, 40))

    def table(element):
        return te.compute((70, 33), element)

    masked = table(lambda i, j: te.sum(A[i, k] * B[k, j], axis=k, where=k <= i, init=A[i, 0]))
    cases.expect(masked, np.tril(a) @ b + a[:, :1])
    cases.expect(table(lambda i, j: te.sum(A[Picks[i], k] * B[k, j], axis=k)), a[picks] @ b)
    _, places = table(lambda i, j: ARGMAX((A[i, k] + B[k, j], k), axis=k))
    cases.expect(places + 0, (a[:, :, None] + b).argmax(1))
    assert [len(launch.function.shared) for launch in launches(cases.check())] == [1, 1, 2]


def test_convolutions(cuda_target):
    cases = Cases(cuda_target)
    for shape, weights, options in [
        ((2, 6, 14, 14), (20, 6, 3, 3), {"padding": 1}),
        ((1, 3, 23, 21), (8, 3, 7, 5), {"padding": 3, "stride": 2}),
        ((1, 16, 9, 11), (12, 16, 1, 1), {"stride": 2}),
        ((1, 8, 12, 12), (16, 4, 3, 3), {"padding": 2, "dilation": 2, "groups": 2}),
    ]:
        x, w = small(*shape), small(*weights)
        sizes = (te.var("n"), shape[1], te.var("h"), te.var("w")) if shape[0] > 1 else shape
        C = convolution(cases.input(x, sizes), cases.input(w), **options)
        cases.expect(C + 1, operators.convolution_of(x, w, **options) + 1)
    kernels = launches(cases.check())
    assert [len(launch.function.shared) for launch in kernels] == [2] * 4


@pytest.mark.parametrize("size, tile", [(4096, 128), (1024, 64), (256, 32)])
def test_tiles_shrink_until_there_are_blocks_for_the_whole_gpu(size, tile):
    (launch,) = launches(build(product(placeholder(size, 256), placeholder(256, size))))
    assert launch.grid[0] == (size // tile) ** 2


def test_a_deep_product_with_few_results_is_split_over_blocks():
    pieces, _ = launches(build(product(placeholder(64, 1 << 16), placeholder(1 << 16, 64))))
    assert pieces.grid[0] >= 128 and len(pieces.function.shared) == 2


def test_a_huge_window_is_taken_in_steps_that_fit_shared_memory():
    C = convolution(placeholder(1, 4, 2000, 2000), placeholder(64, 4, 31, 31), stride=8, dilation=9)
    assert all(launch.function.shared for launch in launches(build(C)))


def test_tensor_cores_in_every_transposition(cuda_target):
    cases = Cases(cuda_target)
    for transposed, dtype in zip(TRANSPOSITIONS, ["float16", "bfloat16"] * 2, strict=True):
        cases.expect(*expect_product(cases, (48, 80, 48), transposed, dtype=dtype))
    source = cases.check().get_source()
    assert all("te_mma(" in function for function in source.split("__global__")[1:])


def test_tensor_cores_with_batches_epilogues_views_and_symbolic_sizes(cuda_target):
    cases, bias = Cases(cuda_target), small(80)
    for options in {"batch": (2,)}, {"scale": 16}:
        C, c = expect_product(cases, (144, 80, 48), dtype="float16", **options)
        Y = rectified(C, cases.input(bias, C.shape[-1:]), "float16")
        cases.expect(Y, np.maximum(c + bias, 0))
    a = small(32, 64, dtype="float16")
    A = cases.input(a)
    gram = product(A.astype("float32"), permuted(A, (1, 0)).astype("float32"))
    cases.expect(gram, a.astype("float32") @ a.T.astype("float32"))
    functions = cases.check().get_source().split("__global__")[1:]
    assert ["te_mma(" in function for function in functions] == [True] * 3


def half_product(m, n, k, dtype="float16", result="float32"):
    return product(placeholder(m, k, dtype=dtype), placeholder(k, n, dtype=dtype), dtype=result)


@pytest.mark.parametrize(
    "output, target",
    [
        (half_product(64, 64, 64, result="float16"), "cuda"),
        (half_product(64, 64, 64, "bfloat16"), "cuda -arch=sm_75"),
        (half_product(64, 64, 64, "float32"), "cuda"),
    ],
)
def test_what_does_not_suit_tensor_cores_gets_ordinary_tiles(output, target):
    source = build(output, target).get_source()
    assert "te_mma(" not in source and "__shared__" in source
