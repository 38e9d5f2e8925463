"""Automatic products and convolutions stay on tensor cores at any size, and are right."""

import re

import numpy as np
import pytest

import te
import topi
from te.ir import walk
from te.schedule.auto import construct
from te.schedule.auto.decisions import Decisions
from tests.auto.gpu_checks import build, launches, rebuilt, small
from tests.support import guarded
from topi import nn

M, N, K = map(te.var, "mnk")
TARGETS = {"sm_80": "cuda", "sm_90a": "cuda -emulate -arch=sm_90a"}


def X(*shape, dtype="float16"):
    return te.placeholder(shape, dtype, "X")


def products_in(kernel):
    """How many of its GPU functions use tensor cores."""
    functions = kernel.get_source().split("__global__")[1:]
    return sum(bool(re.search(r"te_mma\(|te_wgmma", x)) for x in functions)


def check(outputs, target, sizes=((70, 35, 50),), schedule=None):
    """Against the CPU, also with a NaN and an infinity at the ends of each input."""
    outputs = outputs if isinstance(outputs, list) else [outputs]
    plain = te.create_schedule(outputs)
    inputs = [x.op.output(0) for x in plain.stages if isinstance(x.op, te.PlaceholderOp)]
    args = [*inputs, *outputs]
    kernel = te.build(schedule, args, target=target) if schedule else build(outputs, target, args)
    reference = te.build(plain, args, target="llvm")
    for values in sizes:
        shapes = [walk.evaluate(x.shape, dict(zip((M, N, K), values, strict=True))) for x in inputs]
        arrays = [small(*shapes[n], dtype=x.dtype, seed=n) for n, x in enumerate(inputs)]
        for poisoned in None, *(n for n, x in enumerate(inputs[:2]) if "float" in x.dtype):
            given = [x.copy() for x in arrays]
            if poisoned is not None and given[poisoned].size:
                given[poisoned].flat[[0, -1]] = np.nan, np.inf
            results = kernel(*map(guarded, given)), reference(*given)
            pairs = zip(*results, strict=True) if len(outputs) > 1 else [results]
            for pair in pairs:
                np.testing.assert_array_equal(*(x.astype("float64") for x in pair))
    return kernel


def padded_and_cropped():
    C = topi.matmul(nn.pad(X(50, 64), [0, 0], [14, 0]), X(64, 64))
    return te.compute((50, 60), lambda i, j: C[i + 1, j + 2])


def gradients(convolve, *shapes):
    inputs = [X(*shape) for shape in shapes]
    Y = convolve(*inputs)
    return te.gradient(Y, inputs, X(*Y.shape))


OPERATORS = {
    "odd": lambda: topi.matmul(X(131, 67), X(67, 133)),
    "transposed": lambda: topi.matmul(X(72, 136), X(40, 72), True, True),
    "batch": lambda: nn.batch_matmul(X(3, 70, 64), X(3, 48, 64)),
    "gram": lambda: topi.matmul(A := X(70, 64), topi.transpose(A)),
    "padded and cropped": padded_and_cropped,
    "heads": lambda: topi.transpose(
        topi.reshape(nn.dense(X(2 * M, 64), X(64, 64)), (2, M, 4, 16)), (0, 2, 1, 3)
    ),
    "mixed bytes": lambda: nn.dense(
        X(70, 96, dtype="uint8"), X(48, 96, dtype="int8"), out_dtype="int32"
    ),
    "nchw": lambda: nn.conv2d_nchw(X(2, 32, 9, 9), X(48, 32, 3, 3), 1, 1, 1),
    "strided nhwc": lambda: nn.conv2d_nhwc(X(2, 13, 11, 32), X(3, 3, 32, 48), 2, 1, 1),
    "dilated, of any size": lambda: nn.conv2d_nhwc(X(1, 5, N, 16), X(3, 3, 16, 32), 1, 2, 2),
    "stem": lambda: nn.conv2d_nchw(X(1, 3, 20, 20), X(32, 3, 7, 7), 2, 3, 1),
    "groups that no tile divides": lambda: nn.group_conv2d_nchw(
        X(2, 32, 6, 6), X(40, 16, 3, 3), 1, 1, 1, 2
    ),
    "small groups": lambda: nn.conv_transpose(X(2, 32, 37), X(32, 8, 2), 1, 1, groups=2),
    "transposed convolution": lambda: nn.conv2d_transpose_nchw(
        X(2, 32, 5, 5), X(32, 16, 4, 4), 2, 1
    ),
    "1-D": lambda: nn.conv1d(X(2, 16, 50), X(32, 16, 5), 1, 2),
    "3-D": lambda: nn.conv3d_ndhwc(X(1, 4, 5, 5, 16), X(2, 3, 3, 16, 32), 1, 1, 1),
    "3-D of any size": lambda: nn.conv3d_ncdhw(X(2, 16, K, N, 5), X(32, 16, 2, 1, 2), 2, 2, 1),
    "dense gradients": lambda: gradients(nn.dense, (70, 48), (40, 48)),
    "nchw gradients": lambda: gradients(
        lambda *x: nn.conv2d_nchw(*x, 1, 1, 1), (2, 16, 6, 6), (32, 16, 3, 3)
    ),
    "strided nhwc gradients": lambda: gradients(
        lambda *x: nn.conv2d_nhwc(*x, 2, 1, 1), (2, 9, 9, 16), (3, 3, 16, 32)
    ),
    "gradients of any size": lambda: gradients(
        lambda *x: nn.conv1d(*x, 1, 1), (K, 16, N), (32, 16, 3)
    ),
}


@pytest.mark.sweep(cases=8)
@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name, arch, cuda_target):
    outputs = OPERATORS[name]()
    kernel = check(outputs, TARGETS[arch], [(35, 19, 2)])
    assert products_in(kernel) >= (2 if "gradients" in name else 1)


@pytest.mark.parametrize("arch", TARGETS)
def test_bias_activation_and_residual_are_in_the_kernel_at_any_size(arch, cuda_target):
    A, B, bias, R = (X(*x, dtype="bfloat16") for x in [(M, K), (N, K), (N,), (M, N)])
    sizes = (70, 35, 50), (130, 16, 64), (1, 1, 1), (0, 8, 8), (8, 0, 8), (9, 8, 0)
    kernel = check(nn.relu(nn.dense(A, B, bias)) + R, TARGETS[arch], sizes)
    assert len(launches(kernel)) == products_in(kernel) == 1


def test_sizes_that_are_known_to_be_zero(cuda_target):
    shapes = (0, 32, 32), (32, 0, 32), (32, 32, 0)
    check([topi.matmul(X(m, k), X(k, n)) for m, n, k in shapes], cuda_target)


def test_a_skinny_product_splits_its_reduction(cuda_target):
    kernel = check(nn.dense(X(8, 2104), X(64, 2104)), cuda_target)
    assert products_in(kernel) == 1 and len(launches(kernel)) == 2


def test_float32_is_rounded_only_on_request(cuda_target):
    C = topi.matmul(X(70, 40, dtype="float32"), X(40, 48, dtype="float32"))
    assert products_in(check(C, f"{cuda_target} -tf32")) == 1
    for target in TARGETS.values():
        assert products_in(build(C, target)) == 0


@pytest.mark.no_gpu
def test_the_maps_of_the_copy_engine_are_aligned_after_other_buffers():
    target, bias = TARGETS["sm_90a"], topi.sum(X(16, 300, dtype="float32"), axis=1)
    C = topi.matmul(X(64, 64), X(64, 16))
    assert "te_load_tile" in check(C + bias * bias + topi.flip(bias, 0), target).get_source()


@pytest.mark.no_gpu
@pytest.mark.parametrize("arch", TARGETS)
def test_each_answer_to_each_decision_is_right(arch, sweep_size, cuda_target):
    C, target = topi.matmul(X(150, 260), X(260, 72)), te.Target(TARGETS[arch])
    construct(te.create_schedule(C.op), target, usual := Decisions({}))
    names = {name.rpartition(".")[2] for name in usual.offers}
    assert names >= {"tile", "depth", "stages", "pieces", "relay_0"}
    assert ("persistent" in names) == (arch == "sm_90a")
    others = [
        (name, x) for name, offer in usual.offers.items() for x in offer.options if x != offer.usual
    ]
    for name, answer in others[:: sweep_size(len(others) // 2, 1)]:
        s = construct(te.create_schedule(C.op), target, Decisions({name: answer}))
        check(C, target, schedule=rebuilt(s, [C]))
