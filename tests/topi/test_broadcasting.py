import numpy as np
import pytest

import te
import topi
from tests.topi.running import normal, run, signed

ANY_TYPE = [
    "add", "subtract", "multiply", "maximum", "minimum", "greater", "less", "equal", "not_equal",
    "greater_equal", "less_equal", "logical_and", "logical_or", "logical_xor", "floor_divide",
]  # fmt: skip
RENAMED = {"mod": np.fmod, "floor_mod": np.mod}


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_each_operator_broadcasts_both_operands(batch, dtype):
    a, b = signed(3, 1, 7, dtype=dtype), signed(5, 1, dtype=dtype)
    b[0] = 0
    A, B = batch.input(a), batch.input(b)
    bitwise = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
    with np.errstate(all="ignore"):
        for name in [*ANY_TYPE, *RENAMED, *(bitwise if dtype == "int16" else ["divide"])]:
            reference = RENAMED.get(name) or getattr(np, name)
            batch.expect(getattr(topi, name)(A, B), reference(a, b))
    batch.check()


def test_quotients_of_integers_truncate_and_those_of_floats_floor_exactly(batch):
    batch.expect(topi.trunc_divide(batch.input(np.int32([-7, 7])), 2), np.int32([-3, 3]))
    a = np.float32([1, -1, 1e-30, 5, -5, np.inf, 0.9, 7])
    b = np.float32([0.1, 0.1, -3, np.inf, np.inf, 2, 0.3, np.nan])
    for dtype in ("float32", "float16"):
        x, y = a.astype(dtype), b.astype(dtype)
        with np.errstate(all="ignore"):
            batch.expect(topi.floor_divide(batch.input(x), batch.input(y)), x // y)
            batch.expect(topi.floor_mod(batch.input(x), batch.input(y)), x % y)
    batch.check()


def test_scalars_on_either_side(batch):
    a, scale = np.abs(normal(2, 3, dtype="float64")), te.var("scale", "float32")
    A, batch.values[scale] = batch.input(a), 0.5
    batch.expect(topi.subtract(0.1, A), 0.1 - a)
    batch.expect(topi.multiply(A, scale), a * 0.5)
    batch.expect(topi.power(2, A), 2**a, 1e-14)
    batch.expect(topi.less(A, batch.input(np.float32(1))), a < 1)
    batch.expect(topi.add(batch.input(np.int8([127])), np.int8(1)), np.int32([128]))
    batch.expect(topi.maximum(A, np.nan), np.full((2, 3), np.nan))
    batch.expect(topi.add(batch.input(signed(0, 1)), batch.input(signed(3))), signed(0, 3))
    batch.check()
    assert topi.floor_mod(-7, 2).value == 1 and topi.trunc_divide(-7, 2).value == -3


def test_where_and_broadcast_to(batch):
    mask, a, b = signed(4, 1, dtype="int8") % 2, signed(3), signed(2, 4, 3)
    Mask, A, B = map(batch.input, (mask, a, b))
    batch.expect(topi.where(Mask, A, B), np.where(mask, a, b))
    batch.expect(topi.where(topi.greater(B, 0), B, -np.inf), np.where(b > 0, b, -np.inf))
    batch.expect(topi.broadcast_to(Mask, (2, 4, 5)), np.broadcast_to(mask, (2, 4, 5)))
    batch.expect(topi.broadcast_to(A, (0, 3)), np.broadcast_to(a, (0, 3)))
    batch.check()


def test_a_symbolic_size_must_equal_the_size_that_it_meets(target):
    A, B = te.placeholder((te.var("n"), 4)), te.placeholder((2, 4))
    out, b = topi.minimum(A, B), signed(2, 4)
    assert (run(out, target, {A: -b, B: b}) == -abs(b)).all()
    for rows in (1, 3):
        with pytest.raises(te.ArgumentError, match="must agree"):
            run(out, target, {A: signed(rows, 4), B: b})


def test_symbolic_sizes_that_agree_add_no_stage():
    n, m = te.var("n"), te.var("m")
    A, B = te.placeholder((n + 1, 1)), te.placeholder((1 + n, m))
    out = topi.add(A, B)
    assert out.op.input_tensors == [A, B] and out.shape == B.shape


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_zeros_of_floor_division_and_powers_have_the_signs_of_numpy(batch):
    x, y = np.float32([-0.0, 0, 4, -4, -1, -0.0]), np.float32([2, -2, -2, 2, -3, 0.5])
    a, b = batch.input(x), batch.input(y)
    for ours, theirs in (topi.floor_mod, np.mod), (topi.floor_divide, np.floor_divide):
        batch.expect(topi.reinterpret(ours(a, b), "int32"), theirs(x, y).view("int32"))
    roots = topi.power(batch.input(np.float32([-np.inf, -0.0])), batch.input(np.float32([0.5])))
    batch.expect(topi.reinterpret(roots, "int32"), np.float32([np.inf, 0]).view("int32"))
    batch.check()
