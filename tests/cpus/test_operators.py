"""Automatic schedules for other CPUs, against unscheduled loops on the host.

The sizes are odd, and large enough for whole register tiles and their tails.
"""

import numpy as np
import pytest

import te
import topi
from tests.topi.running import normal, signed
from topi import nn

pytestmark = pytest.mark.long

FLOATS = ["float32", "float64", "float16", "bfloat16"]
TOLERANCES = dict(zip(FLOATS, [2e-5, 1e-12, 4e-3, 3e-2], strict=True))


class Operands:
    """Makes the tensors of one case, and keeps their arrays."""

    def __init__(self, dtype, is_symbolic, is_exact):
        self.dtype, self.arrays = dtype, {}
        self._is_symbolic, self._draw, self._sizes = is_symbolic, signed if is_exact else normal, {}

    def _array(self, shape):
        return self._draw(*shape, dtype=self.dtype, seed=len(self.arrays))

    def input(self, *shape):
        """A size that is given as a string is a variable in the symbolic cases."""
        return self.fed(self._array([*map(int, shape)]), shape)

    def indices(self, limit, *shape):
        return self.fed(np.random.default_rng(0).integers(0, limit, [*map(int, shape)]), shape)

    def fed(self, array, shape):
        sizes = [
            self._sizes.setdefault(x, te.var(f"n{x}"))
            if self._is_symbolic and isinstance(x, str)
            else int(x)
            for x in shape
        ]
        self.arrays[tensor := te.placeholder(sizes, array.dtype.name)] = array
        return tensor

    def weights(self, *shape):
        return te.constant(self._array(shape))


def recurrence(x):
    state = te.placeholder(x.shape, x.dtype)
    first = te.compute((1, x.shape[1]), lambda _, i: x[0, i])
    update = te.compute(x.shape, lambda t, i: te.max(state[t - 1, i] - 1, x[t, i]))
    return te.scan(first, update, state, inputs=[x])


# Whole numbers go in, so that the order of a sum does not matter.
EXACT = {
    "matmul": lambda o: nn.matmul(o.input("37", "45"), o.input("45", "83")),
    "dense": lambda o: nn.relu(nn.dense(o.input("29", 67), o.weights(75, 67), o.weights(75))),
    "matrix_vector": lambda o: nn.dense(o.input(1, "131"), o.input("43", "131")),
    "batch_matmul": lambda o: nn.batch_matmul(o.input(3, "19", 21), o.input(3, "35", 21)),
    "conv2d": lambda o: nn.conv2d_nchw(o.input(1, 7, "13", "19"), o.weights(37, 7, 3, 3), 1, 1, 1),
    "strided": lambda o: nn.conv2d_nchw(o.input(1, 3, "15", "71"), o.input(9, 3, 5, 3), 2, 2, 1),
    "nhwc": lambda o: nn.conv2d_nhwc(o.input("2", 7, 9, 11), o.weights(3, 3, 11, 35), 1, 2, 2),
    "depthwise": lambda o: nn.depthwise_conv2d_nchw(
        o.input(1, 19, "11", "37"), o.weights(19, 1, 3, 3), 1, 1, 1
    ),
    "transposed": lambda o: nn.conv_transpose(o.input(1, 5, "37"), o.weights(5, 19, 4), 2, 1),
    "max_pool": lambda o: nn.pool2d(o.input(1, 5, "13", "75"), 3, 2, 1, 1, "max"),
    "transpose": lambda o: topi.transpose(o.input("37", "53")),
    "permute": lambda o: topi.transpose(o.input(19, 3, "35"), (2, 1, 0)),
    "flip_and_join": lambda o: topi.concatenate(
        [topi.flip(o.input("5", 37), 1), o.input("5", 18)], 1
    ),
    "gather": lambda o: topi.take(o.input("7", 53), o.indices(53, "41"), axis=1),
    "reductions": lambda o: [
        f(x, axis=axis)
        for x in [o.input("23", "149")]
        for f, axis in [(topi.sum, 0), (topi.sum, 1), (topi.max, 1), (topi.min, None)]
    ],
    "argmax": lambda o: [topi.argmax(o.input("23", "149"), axis=axis) for axis in (0, 1)],
    "top_k": lambda o: topi.topk(o.input("5", 149), 7),
    "scans": lambda o: [
        *(topi.cumsum(o.input("21", "37"), axis) for axis in (0, 1)),
        recurrence(o.input(9, "37")),
    ],
}
ROUNDED = {
    "average_pool": lambda o: nn.pool2d(o.input(1, 5, "13", "37"), 3, 1, 1, 1, "avg"),
    "softmax": lambda o: [nn.softmax(o.input("19", "83"), axis) for axis in (0, 1)],
    "layer_norm": lambda o: nn.gelu(
        nn.layer_norm(o.input("11", 83), o.weights(83), o.weights(83), [1])
    ),
    "group_norm": lambda o: nn.group_norm(o.input("2", 6, 5, "19"), o.weights(6), o.weights(6), 3),
    "attention": lambda o: nn.scaled_dot_product_attention(
        *(o.input(1, 2, "67", 24) for _ in "qkv"), is_causal=True
    ),
    "resize": lambda o: nn.resize(o.input(1, "3", 7, 19), (11, 45)),
    "winograd": lambda o: nn.conv2d_winograd_nchw(
        o.input("1", 19, 11, 14), o.weights(35, 19, 3, 3), 1
    ),
}


def cases():
    """Each operator in float32, with fixed and with symbolic sizes, and in two other dtypes."""
    for table, others in (EXACT, [*FLOATS[1:], "int8", "int32", "int64"]), (ROUNDED, FLOATS[1:]):
        for number, name in enumerate(table):
            yield from ((name, "float32", is_symbolic) for is_symbolic in (False, True))
            if name != "winograd":
                yield name, others[number % len(others)], False
                yield name, others[(number + len(others) // 2) % len(others)], True


@pytest.mark.parametrize("name, dtype, is_symbolic", list(cases()))
def test_an_operator(guest, name, dtype, is_symbolic, monkeypatch):
    operands = Operands(dtype, is_symbolic, name in EXACT)
    outputs = (EXACT | ROUNDED)[name](operands)
    outputs = [outputs] if isinstance(outputs, te.Tensor) else list(outputs)
    args = [*operands.arrays, *outputs]
    expected = te.build(te.create_schedule(outputs), args)(*operands.arrays.values())
    expected = expected if isinstance(expected, tuple) else [expected]
    kernel = te.build(te.auto_schedule(outputs, guest.target), args, guest.target)
    for at_start in False, True:
        monkeypatch.setattr(guest, "at_start", at_start)
        found = [np.full_like(x, 99) for x in expected]
        kernel(*operands.arrays.values(), *found)
        for actual, wanted in zip(found, expected, strict=True):
            actual, wanted = actual.astype("float64"), wanted.astype("float64")
            error = 0 if name in EXACT else TOLERANCES[dtype] * np.abs(wanted).max()
            np.testing.assert_allclose(actual, wanted, 0, error)
