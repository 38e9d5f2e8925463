"""Each mistake in a composition, or in its workspace, is named."""

import numpy as np
import pytest

import te
from tests.compose.parts import add, dense, lookup, vector

a, b, c, d = map(vector, "abcd")
ONES = np.ones(4, "float32")
MATRIX, ROWS = te.placeholder((1, 4)), vector("rows", 1, "int32")


@pytest.mark.parametrize(
    ("operands", "args", "message"),
    [
        ([], [a], "at least one step"),
        ([[a]], [a], r"Step 0 \(add\) has 1 operands, and .* takes 2"),
        ([[a, vector("x", 5)]], [a], r"Step 0 \(add\): argument B has shape \(5,\), expected \(4,"),
        ([[MATRIX, b]], [MATRIX], "argument A has rank 2"),
        ([[a, vector("x", 4, "int32")]], [a], "B is x, which has dtype int32, expected float32"),
        ([[ONES, b]], [b], "argument A has type ndarray, expected a tensor"),
        ([[(vector("x", 8), (4,)), b]], [b], r"views x \(8,\) as \(4,\)"),
        ([[(a, (-2, -2)), b]], [a], "views a"),
        ([[(a, (4.0,)), b]], [a], "views a"),
        ([[a, vector("x", te.var("n"))]], [a], "No argument's shape determines n"),
        ([[b, c], [a, b]], [a, c], "Step 0 .* reads b before any step has written it"),
        ([[a, b], [b, b]], [a], "Step 1 .* has b as an output and as another operand"),
        ([[a, b], [b, (b, [4])]], [a], "would overlap"),
        ([[a, b], [b, a]], [a], "Step 1 .* writes the argument a, which step 0 has read"),
        ([[a, te.constant(ONES, name="w")]], [a], "writes w, which is a constant"),
        ([[a, b]], [a, a], "a is in args twice"),
        ([[a, b]], [a, te.constant(ONES)], "leave it out of args"),
        ([[a, b]], [a, 3], "3 is not one"),
        ([[a, b]], a, "a list of tensors"),
    ],
)
def test_wrong_steps(operands, args, message):
    with pytest.raises(te.ArgumentError, match=message):
        te.compose([(add(1), each) for each in operands], args)


def test_what_is_no_step_and_wrong_sizes_and_scalars():
    for steps in None, a, add(1), [add(1)], [(add(1), a)], (add(1), [a, b]), [(print, [a, b])]:
        with pytest.raises(te.ArgumentError, match=r"\(kernel, \[tensors\]\)"):
            te.compose(steps, [a, b])
    with pytest.raises(te.ArgumentError, match=r"argument W has shape \(1, 4\), expected \(4, 4\)"):
        te.compose([(dense(), [MATRIX, MATRIX, (b, (1, 4))])], [MATRIX, b])
    with pytest.raises(te.ArgumentError, match="bias has type Tensor, expected a float32 number"):
        te.compose([(lookup(), [MATRIX, ROWS, a, (b, (1, 4))])], [MATRIX, ROWS, a, b])


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ({b: 32}, "offset of b is 32, expected 0 or a positive multiple of 64"),
        ({b: -64}, "offset of b is -64"),
        ({b: 0.0}, "offset of b is 0.0"),
        ({b: 64, c: 64}, r"b \(16 bytes at 64\) and c \(16 bytes at 64\) overlap.* in step 1"),
        ({a: 0}, "no intermediate"),
        ({"b": 0}, "no intermediate"),
        ({b: 1 << 70}, "too many"),
        ([0, 64], "maps tensors to byte offsets"),
    ],
)
def test_wrong_offsets(offsets, message):
    with pytest.raises(te.ArgumentError, match=message):
        te.compose([(add(1), x) for x in ([a, b], [b, c], [c, d])], [a, d], offsets=offsets)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("llvm", "interpret", r"Step 1 \(add\) is interpreted"),
        ("llvm", "cuda -emulate", "Step 0 .* built for the CPU, but step 1 for CUDA"),
        ("llvm", "llvm -mcpu=x86-64 -mtriple=x86_64-linux-gnu", "x86-64 .* step 0 for the host"),
        ("cuda -arch=sm_80", "cuda -arch=sm_90", "built for sm_90.*, but step 0 for sm_80"),
        ("cuda -emulate", "cuda -emulate=fast", r"emulated \(fast\), but step 0"),
    ],
)
def test_mixed_targets(first, second, message):
    with pytest.raises(te.ArgumentError, match=message):
        te.compose([(add(1, first), [a, b]), (add(1, second), [b, c])], [a, c])


def test_a_composition_for_another_cpu_is_not_run():
    other = add(1, "llvm -mcpu=skylake-avx512 -mattr=+xop -mtriple=x86_64-linux-gnu")
    composition = te.compose([(other, [a, b])], [a, b])
    for options in {}, {"workspace": bytearray()}:
        with pytest.raises(te.DeviceError):
            composition(ONES, **options)


def test_wrong_workspaces():
    chain = te.compose([(add(1), [a, b]), (add(1), [b, c])], [a, c])
    room = np.zeros(256, "float32")
    for workspace, message in [
        (bytearray(127), "workspace has 127 bytes, expected at least 128"),
        (bytes(256), "workspace must be writable and contiguous"),
        (room[::2], "workspace must be writable and contiguous"),
        (np.zeros(64, object), "plain bytes or numbers"),
        (256, "workspace has type int, expected an array"),
        (room, "argument c overlaps the workspace"),
    ]:
        with pytest.raises(te.ArgumentError, match=message):
            chain(ONES, room[200:204], workspace=workspace)
    assert not room.any()
