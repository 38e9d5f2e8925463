"""Each converter against eager PyTorch, on odd sizes, strides and dtypes."""

import math

import pytest
import torch
import torch.nn.functional as F

import te
from te.frontend.torch.dynamo import partition

aten, long = torch.ops.aten, pytest.mark.long
UNARY = (
    "abs neg sign reciprocal exp expm1 log log1p log2 log10 sqrt rsqrt erf sin cos tan asin acos "
    "atan sinh cosh tanh asinh acosh atanh floor ceil round trunc sigmoid relu"
)


# Each takes `x` and `y` of (3, 5, 7), and `i` of (3, 5, 2) with integers from 0 to 2.
def functions(x, y, i):
    return [getattr(torch, name)(x) for name in UNARY.split()]


def activations(x, y, i):
    return [
        F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.elu(x, 0.7), F.selu(x),
        F.leaky_relu(x, 0.2), F.hardtanh(x), F.hardswish(x), F.softplus(x), torch.atan2(x, y), x**2,
        x**3, x**-1, x.abs() ** 0.5, x.abs() ** y, 2**x, torch.lerp(x, y, 0.3),
    ]  # fmt: skip


def arithmetic(x, y, i):
    return [
        x + y, torch.add(x, y[0], alpha=2), x - 3, 3 - x, x * y[:, :1], x / 3, x / y,
        x * i[..., :1], x.detach() // 3, x % 3, torch.fmod(x, -3),
        torch.div(x, 3, rounding_mode="trunc"), x.clamp(1, 2), x.clamp(min=y), torch.maximum(x, y),
        torch.minimum(x, y), torch.where(x > y, x, 2), x.masked_fill(y > 1, 3), x.double(),
        x * x.shape[2],
    ]  # fmt: skip


def logic(x, y, i):
    a, b = x > 0, y <= 1
    return [
        x == y, x != 1, x < 0.5, x <= y, x >= i[..., :1], x == 1, x != y, x < y, x >= 1, a & b,
        a | b, a ^ b, ~a, a + b, a * b, a == b, ~i, i & 1, i | 4, i ^ 3, i**2,
        torch.logical_and(x, y), torch.logical_or(x, b), torch.logical_xor(x, y),
        torch.logical_not(x), x.isnan(), x.isinf(), a.any(), a.any(1), a.any((0, 2)), a.all(-1),
        x.any(0), a.sum(), x.bool(), a.to(x.dtype),
    ]  # fmt: skip


def shapes(x, y, i):
    z = x.clone()
    z[:, 1:4:2], z[-1, :, -2] = y[:, :2], 5
    views = [
        x.reshape(-1, x.shape[2]), x.permute(2, 0, -2), x[:, None], x[1], x[:, -1], x[..., -3:],
        x[:, 1:100:2], x[:1].squeeze(), x[:, :1].expand_as(x), *x.split([1, 2]), x.unbind(1)[2],
    ]  # fmt: skip
    return [
        *(each * 2 for each in views), z, x.flip(0, -1),
        torch.cat([x, y[:, :2], x.detach()[:, :0]], 1),
        torch.stack([x, y], -1), x.repeat(2, 1, 2, 1), F.pad(x, (1, -2, 0, 3), value=2), x.tril(1),
        x.roll(2, 1), torch.full_like(x, 3), torch.arange(2, 3 * x.shape[1], 3) + 1, x.new_ones(4),
    ]  # fmt: skip


def indexing(x, y, i):
    row, once = i[0, :, 0], torch.arange(2).flip(0)
    return [
        F.embedding(i, x[0].detach()), x.index_select(1, row), x.gather(2, i), x[i - 2], x[:, row],
        x[row, :, row], x[:, i[0], i[1, :1]], x.scatter(2, i[..., :1], 2),
        x.scatter_add(1, i, y[..., :2]), x.scatter(2, i[..., :1], y[..., :1]),
        x.index_put((row,), y[0], accumulate=True), x.index_put((once, once), y[0, 0]),
        x.index_add(2, row, y[..., : len(row)]),
        x.detach().scatter_reduce(0, i, y.detach(), "amax"),
    ]  # fmt: skip


def reductions(x, y, i):
    fixed = x.detach()
    return [
        x.sum(), x.sum((0, -1), keepdim=True), fixed[:, :3].prod(1), fixed[0, 0, :2].prod(),
        x.amax(1), x.amin((1, 2)), x.max(), x.min(), *x.max(1), *x.min(-1, keepdim=True),
        x.argmax(), x.argmin(0), x.cumsum(1), x[0, 0, 0].sum(), x[0, 0, 0].argmax(),
    ]  # fmt: skip


def norms(x, y, i):
    gain, shift, mean, variance = (
        y[0, :, 0],
        y[1, :, 0],
        y[2, :, 0].detach(),
        y[2, :, 1].detach() ** 2,
    )
    moving = mean.clone(), variance.clone()
    return [
        x.mean(), x.mean((0, 2)), x.var(1), *torch.var_mean(x, -1, correction=0), x.std(),
        x.softmax(1), x.log_softmax(-1), x.logsumexp(0), F.layer_norm(x, x.shape[1:], y[0], y[1]),
        F.layer_norm(x, x.shape[2:]), F.rms_norm(x, x.shape[2:], y[0, 0], 1e-5),
        F.group_norm(x, 1, gain, shift), F.instance_norm(x),
        F.batch_norm(x, mean, variance + 1, gain),
        F.batch_norm(x, *moving, gain, shift, training=True), *moving,
        F.cross_entropy(x.mT, i[:, :1, 0].expand(-1, x.shape[1]), ignore_index=1),
    ]  # fmt: skip


def products(x, y, i):
    q, k = x[None].contiguous(), y[None].contiguous()
    return [
        x @ y.mT, F.linear(x, y[0], y[1, :, 0]), x[0] @ y[0, 0], x[0].T @ y, x[0, 0] @ y[0, 0],
        torch.addmm(y[0, :, :1], x[0], y[1].T, beta=2, alpha=0.5),
        torch.einsum("abc,adc->bd", x, y),
        F.scaled_dot_product_attention(q, k[:, :, :4], k[:, :, 1:5]),
        F.scaled_dot_product_attention(q, k[:, :1], k[:, 1:2], is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(q, k, k, i[0, :, :1] + i[1, :, 0] > 2, scale=0.3),
        aten._safe_softmax(x.masked_fill(i[..., :1] > 0, -math.inf), -1),
    ]  # fmt: skip


def convolutions(x, y, i):
    image, filters = torch.stack([x, y]), y[:, :3, :6].reshape(3, 3, 3, 2)
    return [
        F.conv2d(image, filters, y[:, 0, 0], (2, 1), 1), F.conv2d(image, filters[:, :1], groups=3),
        F.conv2d(x, filters, padding=(2, 0), dilation=2), F.conv1d(x, y[:2, :, :3], stride=2),
        F.conv_transpose2d(image, filters, y[:, 0, 0], 2, 1, output_padding=1),
        F.conv3d(image[None], y[:2, :2, :4].reshape(2, 2, 2, 1, 2), padding=1),
    ]  # fmt: skip


def pools(x, y, i):
    image = torch.stack([x, y])
    return [
        *F.max_pool2d(image, 3, 2, 1, return_indices=True), F.max_pool2d(x, 2, ceil_mode=True),
        F.max_pool2d(image, (2, 3), 1, dilation=2), F.max_pool1d(x, 2), F.max_pool3d(image, 2),
        F.avg_pool2d(image, 3, 2, 1, True, False), F.avg_pool2d(x, 2),
        F.avg_pool3d(image[None].double(), 2, 1), F.adaptive_avg_pool2d(image.detach(), (2, 3)),
        F.interpolate(image, (7, 9)), F.interpolate(image, (7, 4), mode="bilinear"),
        F.pad(x.detach(), (2, 1), "reflect"), F.pad(image.detach(), (1, 2, 0, 1), "replicate"),
    ]  # fmt: skip


EXACT = arithmetic, logic, shapes, indexing, reductions
GROUPS = *EXACT, functions, activations, norms, products, convolutions, pools


def operands(dtype, layout, shape=(3, 5, 7)):
    def tensor():
        values = torch.randn(shape) * 2
        values = (values.abs() + 1 if dtype == torch.uint8 else values).to(dtype)
        if layout == "permuted":
            return values.permute(2, 0, 1).contiguous().permute(1, 2, 0)
        return values.repeat_interleave(2, 2)[..., 1::2] if layout == "gaps" else values

    return tensor(), tensor(), torch.randint(3, (*shape[:2], 2))


def assert_alike(found, expected, tolerance):
    assert len(found) == len(expected)
    for n, (a, b) in enumerate(zip(found, expected, strict=True)):
        limits = {"rtol": tolerance, "atol": tolerance} if b.is_floating_point() else {}
        torch.testing.assert_close(a, b, equal_nan=True, msg=f"Result {n}: {{}}".format, **limits)


@pytest.fixture(autouse=True)
def nothing_falls_back(monkeypatch):
    joined = partition.Partition.joined

    def checked(self, make_part):
        assert not self.fallbacks
        return joined(self, make_part)

    monkeypatch.setattr(partition.Partition, "joined", checked)


def compiled(group, **options):
    return torch.compile(group, backend=te.frontend.torch.backend, fullgraph=True, **options)


def cases():
    for group in GROUPS:
        is_quick = group in (shapes, indexing)
        yield pytest.param(group, torch.float32, "permuted", marks=() if is_quick else long)
        yield pytest.param(group, torch.float64, "gaps", marks=long)
        yield pytest.param(group, torch.bfloat16, "plain", marks=long)
    for group in EXACT:
        yield pytest.param(group, torch.int64, "gaps", marks=long)
        yield pytest.param(group, torch.uint8, "plain", marks=long)


@pytest.mark.parametrize(("group", "dtype", "layout"), list(cases()))
def test_results(group, dtype, layout):
    given = operands(dtype, layout)
    tolerance = {torch.float64: 1e-11, torch.bfloat16: 0.07}.get(dtype, 3e-5)
    assert_alike(compiled(group)(*given), group(*given), tolerance)


def test_functions_of_one_element_on_special_values():
    def stacked(x, y):
        return torch.stack(functions(x, y, None)), torch.stack(activations(x, y, None)[2:])

    x = torch.tensor([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, 1e-20, 30, -30, math.inf, math.nan])
    assert_alike(compiled(stacked)(x, x.roll(3)), stacked(x, x.roll(3)), 1e-5)


@long
@pytest.mark.parametrize("group", [x for x in GROUPS if x not in (logic, functions)])
def test_gradients(group):
    x, y, i = operands(torch.float64, "plain")
    x, y, found = x.requires_grad_(), y.requires_grad_(), []
    for function in compiled(group), group:
        results = [each for each in function(x, y, i) if each.requires_grad]
        torch.manual_seed(1)
        heads = [torch.randn(each.shape, dtype=each.dtype) for each in results]
        found.append(
            [*results, *torch.autograd.grad(results, [x, y], heads, materialize_grads=True)]
        )
    assert_alike(*found, 1e-9)


@long
@pytest.mark.parametrize("group", [x for x in GROUPS if x not in (functions, activations)])
def test_symbolic_sizes(group):
    function = compiled(group, dynamic=True)
    for shape in (3, 5, 7), (3, 6, 9):
        given = operands(torch.float32, "plain", shape)
        assert_alike(function(*given), group(*given), 1e-4)


@long
@pytest.mark.parametrize("group", [indexing, norms, products, pools])
def test_on_the_emulated_gpu(group):
    given = operands(torch.float32, "permuted")
    assert_alike(compiled(group, options={"target": "cuda -emulate"})(*given), group(*given), 1e-4)


@long
@torch.no_grad()
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_torch_nn(norm_first):
    options = {"activation": "gelu" if norm_first else "relu", "norm_first": norm_first}
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **options).eval()
    for each in layer.parameters():
        each.normal_()
    future, padding = torch.ones(5, 5).triu(1) > 0, torch.arange(5) > torch.tensor([[2], [4]])

    def calls(x):
        attended, _ = layer.self_attn(x, x, x, key_padding_mask=padding, need_weights=False)
        return [layer(x), layer(x, future), layer(x, None, padding), attended]

    x = torch.randn(2, 5, 8)
    assert_alike(compiled(calls)(x), calls(x), 1e-4)


@long
def test_a_float_that_changes_is_an_argument():
    function, x = compiled(lambda x, scale: x * scale + 1), torch.randn(3)
    for scale in 1.5, 2.5, -3.5:
        assert_alike([function(x, scale)], [x * scale + 1], 1e-6)
