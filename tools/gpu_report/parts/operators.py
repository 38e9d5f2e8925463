"""topi's main operators, and gradients. Each entry is a definition, its NumPy twin and shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

import te
import topi
from tools.gpu_report.accuracy import require_close
from tools.gpu_report.findings import Check, is_emulated
from topi import nn, testing

Formula = Callable[..., Any]
# Sizes that fill many blocks on a GPU. M is a multiple of 16, and N is of nothing.
M, N, SIDE = (32, 37, 9) if is_emulated() else (512, 1003, 57)


def _inputs(shapes: tuple[tuple[int, ...], ...], dtype: str) -> tuple[list[te.Tensor], list[Any]]:
    random = np.random.default_rng(0)
    scale = 30 if dtype == "int8" else 1
    arrays = [(scale * random.normal(size=shape)).astype(dtype) for shape in shapes]
    return [te.placeholder(shape, dtype) for shape in shapes], arrays


def _run(outputs: list[te.Tensor], inputs: list[te.Tensor], arrays: list[Any]) -> list[Any]:
    kernel = te.build(te.auto_schedule(outputs, "cuda"), [*inputs, *outputs], target="cuda")
    found = kernel(*arrays)
    return list(found) if len(outputs) > 1 else [found]


def forward(
    ours: Formula, twin: Formula, *shapes: tuple[int, ...], dtype: str = "float32"
) -> Check:
    def check() -> str:
        inputs, arrays = _inputs(shapes, dtype)
        (found,) = _run([ours(*inputs)], inputs, arrays)
        return require_close(found, twin(*(x.astype("float64") for x in arrays)))

    return check


def backward(ours: Formula, twin: Formula, *shapes: tuple[int, ...]) -> Check:
    """Compares each gradient with the twin's central differences, at some of its elements."""

    def check() -> str:
        inputs, arrays = _inputs(shapes, "float32")
        output = ours(*inputs)
        head = te.placeholder(output.shape)
        weights = np.random.default_rng(1).normal(size=[int(n) for n in head.shape]).astype("f4")
        found = _run(te.gradient(output, inputs, head), [*inputs, head], [*arrays, weights])
        exact = [x.astype("float64") for x in arrays]

        def slope(array: Any, at: int) -> float:
            middle, ends = array.flat[at], []
            for step in 1e-6, -1e-6:
                array.flat[at] = middle + step
                ends.append(twin(*exact))
            array.flat[at] = middle
            return float(((ends[0] - ends[1]) * weights).sum() / 2e-6)

        remarks = []
        for array, gradient in zip(exact, found, strict=True):
            places = np.linspace(0, array.size - 1, 23).astype(int)
            expected = np.array([slope(array, at) for at in places])
            remarks.append(require_close(gradient.flat[places], expected))
        return ", ".join(remarks)

    return check


def _layer_norm(x: Any, gamma: Any, beta: Any) -> Any:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gamma + beta


def _causal_attention(q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    hidden = np.triu(np.full(scores.shape[-2:], -np.inf), 1)
    return testing.softmax_python(scores + hidden, -1) @ v


_CONVOLUTION = (
    lambda x, w: nn.conv2d_nchw(x, w, 2, 1, 1),
    lambda x, w: testing.conv2d_nchw_python(x, w, 2, 1),
)
_DENSE = lambda *x: topi.tanh(nn.dense(*x)), lambda x, w, b: np.tanh(x @ w.T + b)
_LAYER_NORM = partial(nn.layer_norm, axis=1), _layer_norm
_SOFTMAX = nn.softmax, testing.softmax_python
_IMAGE = 2, 8, SIDE, SIDE

CHECKS: dict[str, Check] = {
    "broadcast": forward(lambda x, y: nn.relu(x + y), lambda x, y: (x + y).clip(0), (M, N), (N,)),
    "transpose": forward(topi.transpose, np.transpose, (M, N)),
    "sum of columns": forward(partial(topi.sum, axis=0), partial(np.sum, axis=0), (N, M)),
    "largest of all": forward(topi.max, np.max, (4 * M, N)),
    "argmax": forward(partial(topi.argmax, axis=1), partial(np.argmax, axis=1), (M, N)),
    "cumsum": forward(partial(topi.cumsum, axis=1), partial(np.cumsum, axis=1), (M, N)),
    "sort": forward(topi.sort, np.sort, (5, N)),
    "matmul": forward(topi.matmul, np.matmul, (N, M), (M, N)),
    "float16 matmul": forward(topi.matmul, np.matmul, (M, M), (M, M), dtype="float16"),
    "bfloat16 matmul": forward(topi.matmul, np.matmul, (M, M), (M, M), dtype="bfloat16"),
    "int8 dense": forward(
        partial(nn.dense, out_dtype="int32"), lambda x, w: x @ w.T, (M, N), (M, N), dtype="int8"
    ),
    "convolution": forward(*_CONVOLUTION, _IMAGE, (16, 8, 3, 3)),
    "depthwise convolution": forward(
        lambda x, w: nn.depthwise_conv2d_nchw(x, w, 1, 1, 1),
        lambda x, w: testing.conv2d_nchw_python(x, w, 1, 1, groups=8),
        _IMAGE,
        (8, 1, 3, 3),
    ),
    "max pool": forward(
        lambda x: nn.pool2d(x, 3, 2, 1, 1, "max"),
        lambda x: testing.poolnd_python(x, (3, 3), (2, 2), (1, 1), (1, 1), (1, 1), "max"),
        _IMAGE,
    ),
    "softmax": forward(*_SOFTMAX, (M, N)),
    "layer norm": forward(*_LAYER_NORM, (M, N), (N,), (N,)),
    "attention": forward(
        partial(nn.scaled_dot_product_attention, is_causal=True),
        _causal_attention,
        *[(1, 2, M, 16)] * 3,
    ),
    "gradients of a dense layer": backward(*_DENSE, (M, 5), (N, 5), (N,)),
    "gradients of a convolution": backward(*_CONVOLUTION, _IMAGE, (4, 8, 3, 3)),
    "gradient of softmax": backward(*_SOFTMAX, (SIDE, N)),
    "gradients of layer norm": backward(*_LAYER_NORM, (SIDE, N), (N,), (N,)),
}
