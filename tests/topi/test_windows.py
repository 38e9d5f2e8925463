"""An outlier, an infinity or a NaN reaches only the results that have it among their terms."""

import itertools

import numpy as np
import pytest

import te
from tests.support import guarded
from tests.topi.running import normal, signed
from topi import nn

NOT_FINITE = np.inf, -np.inf, np.nan
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def scattered(x, w, strides, padding, dilations, groups=1):
    """The transposed convolution, one tap at a time. A negative padding extends the result."""
    rank, (batch, channels, *lengths) = x.ndim - 2, x.shape
    margin = max(0, -min(padding))
    parts = zip(lengths, strides, w.shape[2:], dilations, strict=True)
    sizes = [(n - 1) * s + (k - 1) * d + 1 + 2 * margin for n, s, k, d in parts]
    whole = np.zeros((batch, groups, w.shape[1], *sizes))
    for c, tap in itertools.product(range(channels), np.ndindex(w.shape[2:])):
        parts = zip(lengths, strides, tap, dilations, strict=True)
        places = [
            slice(margin + r * d, margin + r * d + (n - 1) * s + 1, s) for n, s, r, d in parts
        ]
        weights = w[c, :, *tap].astype("float64").reshape(-1, *[1] * rank)
        whole[:, c * groups // channels, :, *places] += x[:, c, None] * weights
    parts = zip(sizes, padding[:rank], padding[rank:], strict=True)
    kept = whole[..., *(slice(margin + a, n - margin - b) for n, a, b in parts)]
    return kept.reshape(batch, -1, *kept.shape[3:])


def spoiled(arrays, values, count):
    """Copies of the arrays with one element changed: the first, the last, and then any."""
    random = np.random.default_rng(0)
    for n, value in itertools.product(range(len(arrays)), values):
        for place in [0, -1, *random.integers(arrays[n].size, size=count)]:
            copies = [array.copy() for array in arrays]
            copies[n].flat[place] = value
            yield copies


def check_transposed(target, lengths, taps, strides, padding, dilations, groups, dtype="float32"):
    x, w = signed(2, 4, *lengths, dtype=dtype), signed(4, 3, *taps, dtype=dtype) // 3
    X, W = te.placeholder(x.shape, dtype), te.placeholder(w.shape, dtype)
    outputs = [nn.conv_transpose(X, W, strides, padding, 0, dilations, groups)]
    if min(padding) >= 0:
        Image = te.placeholder(outputs[0].shape, dtype)
        convolve = (
            nn.conv1d if len(taps) == 1 else nn.conv3d if len(taps) == 3 else nn.group_conv2d_nchw
        )
        outputs += te.gradient(convolve(Image, W, strides, padding, dilations, groups), Image, X)
    kernel = te.build(te.auto_schedule(outputs, target), [X, W, *outputs], target)
    for arrays in [(x, w), *spoiled((x, w), NOT_FINITE, 1)]:
        found = kernel(*map(guarded, arrays))
        expected = scattered(*arrays, strides, padding, dilations, groups)
        for result in found if isinstance(found, tuple) else [found]:
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    "geometry",
    [((5, 9), (3, 3), (2, 2), (1, 0, 0, 1), (1, 1), 1),
     ((11,), (4,), (6,), (2, 1), (4,), 2)],
)  # fmt: skip
def test_a_transposed_convolution_and_a_gradient(target, geometry):
    check_transposed(target, *geometry)


def test_three_dimensions_and_a_negative_padding():
    check_transposed("llvm", (2, 3, 4), (2, 1, 3), (1, 3, 2), (0, -2, 1, 1, 0, -3), (2, 1, 3), 4)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(40))
def test_random_transposed_convolutions(seed):
    random = np.random.default_rng(seed)
    rank = seed % 3 + 1
    taps, strides, dilations = random.integers(1, 5, (3, rank)).tolist()
    lengths = random.integers(5, [40, 14, 7][rank - 1], rank).tolist()
    padding = random.integers(-2 * (seed % 4 == 0), 3, 2 * rank).tolist()
    groups, dtype = int(random.choice([1, 2, 4])), random.choice(["float16", "float32", "float64"])
    check_transposed("llvm", lengths, taps, strides, padding, dilations, groups, str(dtype))


def convolved(x, w):
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxrs,fcrs->nfyx", windows, w.astype("float64"))


def check_close(found, x, w, reference=convolved):
    """Each result's error is small beside its own terms."""
    exact = reference(x, w)
    bound, is_finite = 2e-5 * reference(abs(x), abs(w)), abs(exact) < np.finfo("float32").max
    np.testing.assert_array_equal(found[~is_finite], exact[~is_finite].astype("float32"))
    assert (abs(found - exact) <= bound)[is_finite].all()


def test_winograd(target):
    channels, count = (32, 4) if target == "llvm" else (8, 0)
    x, w = normal(1, channels, 9, 10).clip(0), normal(channels // 2, channels, 3, 3) / 17
    X, W = te.placeholder(x.shape), te.placeholder(w.shape)
    Y = nn.conv2d_winograd_nchw(X, W, 1)
    kernel = te.build(te.auto_schedule(Y, target), [X, W, Y], target)
    for arrays in spoiled((x, w), (300, 1e4, -1e8, 3e37, *NOT_FINITE), count):
        check_close(kernel(*arrays), *arrays)
    # Nothing stands out here, but the transforms overflow.
    check_close(kernel(x * 1e37, w / 100), x * 1e37, w / 100)
    # A blank region stays blank.
    blank = x * (np.arange(10) > 5)
    check_close(kernel(blank, w), blank, w)
    # A channel in other units hides no outlier in the rest.
    x[:, 0], w[:, 0], x[0, 1, 5, 5] = x[:, 0] * 1e7, w[:, 0] / 1e7, 1e6
    check_close(kernel(x, w), x, w)


def test_winograd_keeps_sparse_activations_on_the_fast_path():
    x, w = (normal(1, 64, 14, 14) - 1).clip(0), normal(16, 64, 3, 3)
    X = te.placeholder(x.shape)
    stages = te.create_schedule(nn.conv2d_winograd_nchw(X, te.constant(w), 1)).stages
    marks = [stage.op.output(0) for stage in stages if stage.op.name.endswith("_marks")]
    assert len(marks) == 2
    assert not any(found.any() for found in te.build(te.create_schedule(marks), [X, *marks])(x))


def test_gradients_of_the_fast_forms_are_those_of_the_definitions():
    head, w = signed(1, 2, 7, 7), signed(2, 2, 3, 3)
    Head, W = te.placeholder(head.shape), te.placeholder(w.shape)
    Small, Large = te.placeholder((1, 2, 3, 3)), te.placeholder(head.shape)
    outputs = [
        *te.gradient(nn.conv2d_winograd_nchw(Large, W, 1), Large, Head),
        *te.gradient(nn.conv2d_transpose_nchw(Small, W, 2, 0), Small, Head),
    ]
    kernel = te.build(te.create_schedule(outputs), [Head, W, *outputs])
    for head_, w_ in spoiled((head, w), NOT_FINITE, 2):
        of_large, of_small = kernel(head_, w_)
        np.testing.assert_array_equal(of_large, scattered(head_, w_, (1, 1), (1,) * 4, (1, 1)))
        np.testing.assert_array_equal(of_small, convolved(head_, w_)[..., 1::2, 1::2])
