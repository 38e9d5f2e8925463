"""The gradient of each of topi's operators, against PyTorch's autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import te
import topi
from tests.autodiff.checks import against_pytorch, evaluate, normal
from topi import nn

ROWS = np.int64([[2, 0, 2], [1, 1, 3]])
PLACES = np.int64([[0, 3, 0], [2, 1, 4]])
IMAGE = (2, 4, 7, 6)


def batch_norm(x, gamma, beta):
    return nn.batch_norm(x, gamma, beta, topi.full_like(gamma, 0), gamma, training=True)[0]


def scattering(reduction, name):
    return (
        lambda x, i, u: topi.scatter(x, i, u, 1, reduction),
        lambda x, i, u: x.scatter_reduce(1, i, u, name),
        (3, 5),
        PLACES,
        (2, 3),
    )


def resizing(method, mode, size):
    return (
        lambda x: nn.resize(x, size, method=method),
        lambda x: F.interpolate(x, size, mode=mode),
        (1, 2, 4, 5),
    )


CASES = {
    "broadcast": (lambda a, b: a * b / (b * b + 1) - a, None, (3, 1, 4), (2, 1)),
    "extremes": (lambda a, b: topi.maximum(a, b) * topi.minimum(a, b) + topi.clip(a, -0.5, 0.5),
                 lambda a, b: a.maximum(b) * a.minimum(b) + a.clamp(-0.5, 0.5), (9,), (9,)),
    "where": (lambda a, b: topi.where(topi.greater(a, 0), topi.sqrt(topi.abs(a)), b),
              lambda a, b: torch.where(a > 0, a.abs().sqrt(), b), (9,), (9,)),
    "remainders": (lambda a, b: topi.mod(a, b) + topi.floor_mod(a, b) + topi.sign(a),
                   lambda a, b: a.fmod(b) + a % b + a.sign(), (9,), (9,)),
    "activations": (lambda x: nn.gelu(x) + nn.gelu(x, "tanh") * nn.silu(x) + nn.leaky_relu(x, 0.25),
                    lambda x: F.gelu(x) + F.gelu(x, approximate="tanh") * F.silu(x)
                    + F.leaky_relu(x, 0.25), (11,)),
    "prelu": (nn.prelu, F.prelu, (2, 3, 4), (3,)),
    "sum": (lambda x: topi.sum(x, (0, 2), True), lambda x: x.sum((0, 2), True), (2, 3, 4)),
    "max": (lambda x: topi.max(x, 1) * topi.min(x), lambda x: x.amax(1) * x.amin(),
            normal((3, 8)).round()),
    "prod": (lambda x: topi.prod(x, 1), lambda x: x.prod(1),
             np.float64([[1, 2, 3], [0, 2, 3], [0, 5, 0]])),
    "cumsum": (lambda x: topi.cumsum(x, 0) * topi.cumsum(x, 1, exclusive=True),
               lambda x: x.cumsum(0) * (x.cumsum(1) - x), (4, 5)),
    "reshape": (lambda x: topi.reshape(topi.transpose(x, (2, 0, 1)), (3, 2, 4)),
                lambda x: x.permute(2, 0, 1).reshape(3, 2, 4), (2, 3, 4)),
    "flatten": (nn.flatten, lambda x: x.flatten(1), (2, 3, 4, 2)),
    "repeat": (lambda x: topi.tile(topi.repeat(topi.flip(x, 1), 3, 0), (2, 2)),
               lambda x: x.flip(1).repeat_interleave(3, 0).repeat(2, 2), (2, 3)),
    "join": (lambda a, b: topi.stack([topi.concatenate([a, b, a], 1)] * 2, 1),
             lambda a, b: torch.stack([torch.cat([a, b, a], 1)] * 2, 1), (2, 3), (2, 1)),
    "slice": (lambda x: topi.strided_slice(topi.split(x, 2, 1)[1], [6, 0], [0, 3], [-2, 2]),
              lambda x: x[2::2, 3::2].flip(0), (7, 6)),
    "pad": (lambda x: nn.dilate(nn.pad(x, (1, -1), (2, 1)), (1, 2)),
            lambda x: torch.stack([y := F.pad(x, (-1, 1, 1, 2)), 0 * y], 2).flatten(1)[:, :-1],
            (3, 4)),
    "take": (lambda x, i: topi.take(x, i, 0), lambda x, i: x[i], (4, 70), ROWS),
    "take flat": (topi.take, torch.take, (2, 3), ROWS),
    "gather": (lambda x, i: topi.gather(x, 1, i), lambda x, i: x.gather(1, i), (2, 4), ROWS),
    "scatter": (lambda x, i, u: topi.scatter(x, i, u, 1), lambda x, i, u: x.scatter(1, i, u),
                (3, 5), np.int64([[0, 3, 1], [2, 1, 4]]), (2, 3)),
    "scatter add": scattering("add", "sum"),
    "scatter mul": scattering("mul", "prod"),
    "scatter max": scattering("max", "amax"),
    "sort": (lambda x: topi.sort(x, 0), lambda x: x.sort(0).values, (5, 3)),
    "topk": (lambda x: topi.topk(x, 2)[0], lambda x: x.topk(2).values, (3, 6)),
    "dense": (nn.dense, F.linear, (3, 4), (5, 4), (5,)),
    "batch_matmul": (nn.batch_matmul, lambda a, b: a @ b.mT, (2, 3, 4), (1, 5, 4)),
    "square": (lambda a: topi.matmul(a, a), lambda a: a @ a, (3, 3)),
    "einsum": (lambda a, b: topi.einsum("iij,jk->ki", a, b),
               lambda a, b: torch.einsum("iij,jk->ki", a, b), (3, 3, 2), (2, 4)),
    "conv1d": (lambda x, w: nn.conv1d(x, w, 3, 2, 2), lambda x, w: F.conv1d(x, w, None, 3, 2, 2),
               (2, 3, 14), (2, 3, 4)),
    "conv2d": (lambda x, w: nn.relu(nn.conv2d_nchw(x, w, 1, 1, 1)),
               lambda x, w: F.conv2d(x, w, None, 1, 1).relu(), IMAGE, (3, 4, 3, 3)),
    "strided": (lambda x, w: nn.conv2d_nchw(x, w, (2, 3), (1, 2), (2, 1)),
                lambda x, w: F.conv2d(x, w, None, (2, 3), (1, 2), (2, 1)), IMAGE, (3, 4, 3, 4)),
    "pointwise": (lambda x, w: nn.conv2d_nchw(x, w, 2, 0, 1), lambda x, w: F.conv2d(x, w, None, 2),
                  IMAGE, (3, 4, 1, 1)),
    "grouped": (lambda x, w: nn.group_conv2d_nchw(x, w, 2, 1, 1, 2),
                lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2), IMAGE, (6, 2, 3, 3)),
    "depthwise": (lambda x, w: nn.depthwise_conv2d_nchw(x, w, 1, 1, 1),
                  lambda x, w: F.conv2d(x, w.reshape(8, 1, 3, 3), None, 1, 1, 1, 4),
                  IMAGE, (4, 2, 3, 3)),
    "conv3d": (lambda x, w: nn.conv3d_ncdhw(x, w, 2, 1, 1, 1),
               lambda x, w: F.conv3d(x, w, None, 2, 1),
               (1, 2, 4, 5, 3), (2, 2, 2, 3, 2)),
    "transposed": (lambda x, w: nn.conv2d_transpose_nchw(x, w, 2, 1, "float64", 1),
                   lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), IMAGE, (4, 2, 3, 3)),
    "winograd": (lambda x, w: nn.conv2d_winograd_nchw(x, w, 1),
                 lambda x, w: F.conv2d(x, w, None, 1, 1), (1, 2, 5, 6), (2, 2, 3, 3)),
    "max pool": (lambda x: nn.pool2d(x, 3, 2, 1, 1, "max"),
                 lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE),
    "average pool": (lambda x: nn.pool2d(x, 3, 2, 1, 1, "avg", True, count_include_pad=False),
                     lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "adaptive": (lambda x: nn.adaptive_pool(x, (3, 4), "avg") * nn.adaptive_pool(x, (3, 4), "max"),
                 lambda x: F.adaptive_avg_pool2d(x, (3, 4)) * F.adaptive_max_pool2d(x, (3, 4)),
                 IMAGE),
    "linear": resizing("linear", "bilinear", (7, 3)),
    "cubic": resizing("cubic", "bicubic", (6, 8)),
    "upsampling": (lambda x: nn.upsampling(x, 2, 3),
                   lambda x: F.interpolate(x, None, (2, 3)), IMAGE),
    "softmax": (lambda x: nn.softmax(x, 0) * nn.log_softmax(x),
                lambda x: x.softmax(0) * x.log_softmax(1), (3, 5)),
    "layer norm": (lambda x, g, b: nn.layer_norm(x, g, b, -1),
                   lambda x, g, b: F.layer_norm(x, (5,), g, b), (3, 5), (5,), (5,)),
    "rms norm": (lambda x, g: nn.rms_norm(x, g, -1), lambda x, g: F.rms_norm(x, (5,), g, 1e-5),
                 (3, 5), (5,)),
    "norms in blocks": (
        lambda x, g, b: nn.layer_norm(nn.rms_norm(x, g, 2), None, b, 2),
        lambda x, g, b: F.layer_norm(F.rms_norm(x.mT, (3,), g, 1e-5), (3,), None, b).mT,
        (2, 37, 3, 2), (3,), (3,)),
    "group norm": (lambda x, g, b: nn.instance_norm(nn.group_norm(x, g, b, 2) * x, g, b),
                   lambda x, g, b: F.instance_norm(F.group_norm(x, 2, g, b) * x, weight=g, bias=b),
                   IMAGE, (4,), (4,)),
    "batch norm": (batch_norm, lambda x, g, b: F.batch_norm(x, None, None, g, b, True),
                   IMAGE, (4,), (4,)),
    "attention": (lambda *x: nn.scaled_dot_product_attention(*x, is_causal=True),
                  lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True),
                  (1, 4, 5, 3), (1, 2, 5, 3), (1, 2, 5, 2)),
}  # fmt: skip


def check(name, **options):
    ours, theirs, *given = CASES[name]
    against_pytorch(ours, theirs or ours, *given, **options)


@pytest.mark.parametrize("name", CASES)
def test_an_operator(name):
    check(name)


@pytest.mark.sweep(cases=3)
@pytest.mark.parametrize("name", ["strided", "conv2d", "layer norm", "softmax", "take", "max pool"])
def test_under_automatic_schedules(name):
    check(name, automatic=True)


@pytest.mark.parametrize("name", ["strided", "layer norm", "take", "gather", "cumsum"])
def test_on_a_gpu(name, cuda_target):
    check(name, automatic=True, target=cuda_target)


@pytest.mark.parametrize(
    "name", ["strided", "softmax", "layer norm", "activations", "prod", "cumsum", "square"]
)
def test_the_second_order(name):
    check(name, order=2, tolerance=1e-8)


def test_the_jacobian_of_a_norm_with_any_number_of_rows():
    X, Gamma = te.placeholder((te.var("n"), 4, 3), "float64"), te.placeholder((4,), "float64")
    Y = nn.group_norm(X, Gamma, Gamma, 2)
    x, gamma = normal((23, 4, 3)), normal((4,))
    expected = torch.autograd.functional.jacobian(
        lambda x, gamma: F.group_norm(x, 2, gamma, gamma), (torch.tensor(x), torch.tensor(gamma))
    )
    found = evaluate(te.gradient(Y, [X, Gamma]), [X, Gamma], [x, gamma])
    for result, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, reference, atol=1e-10)


def test_a_norm_whose_epsilon_depends_on_its_data():
    against_pytorch(
        lambda x: nn.rms_norm(x, None, -1, x[0, 0] * x[0, 0]),
        lambda x: x * (x.square().mean(-1, True) + x[0, 0].square()).rsqrt(),
        (3, 5),
    )


def test_a_large_layer_norm_goes_back_in_one_pass():
    X, Gamma, Head = (te.placeholder(shape) for shape in [(4100, 768), (768,), (4100, 768)])
    outputs = te.gradient(nn.layer_norm(X, Gamma, Gamma, -1), [X, Gamma], Head)
    assert "compute_with" in te.auto_schedule(outputs, "llvm").as_python()
    against_pytorch(
        lambda x, g, b: nn.layer_norm(x, g, b, -1),
        lambda x, g, b: F.layer_norm(x, (768,), g, b),
        *[(1030, 768), (768,), (768,)],
        automatic=True,
    )


def test_the_second_order_through_a_scatter_add():
    against_pytorch(
        lambda x, i: topi.sin(topi.take(x, i, 0)), lambda x, i: x[i].sin(), (4, 3), ROWS, order=2
    )


def test_halves_are_summed_in_float32():
    X, W = te.placeholder((4096, 2), "float16"), te.placeholder((3, 2), "float16")
    Head = te.placeholder((4096, 3), "float16")
    (dW,) = te.gradient(nn.dense(X, W), W, Head)
    ones = np.ones((4096, 5), "float16")
    found = te.build(te.create_schedule(dW), [X, Head, dW])(ones[:, :2], ones[:, 2:])
    assert found.dtype == "float16"
    assert (found == 4096).all()
