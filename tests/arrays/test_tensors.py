"""Tensors as arrays, outside te.jit."""

import numpy as np
import pytest
from scipy import special  # noqa: F401

import te

rng = np.random.default_rng(0)
a, b = rng.standard_normal((2, 5, 4), "float32")
v, ids = rng.standard_normal(4, "float32"), np.int32([4, -1, 0, 2, 2])


def tensors():
    n, m = te.var("n"), te.var("m")
    shapes = (n, m), (n, m), (m,)
    return *map(te.placeholder, shapes), te.placeholder((n,), "int32")


def run(output, inputs, *arrays):
    return te.build(te.create_schedule(output.op), [*inputs, output], "interpret")(*arrays)


CASES = """
a ** 2 + 2 ** b
abs(a) ** 0.5 + a ** -1 + abs(a) ** b
ids ** 3 + 2 ** abs(ids)
a @ b.T
v @ a.T + a @ v
a[None] @ b.T[None, None]
a[1:, ::-2] - b[:-1, None, -1]
a[..., None][-2]
a - a[:1] + b[:, -1:]
a[ids]
a[ids, ids % 4]
a[[0, 2], 1:]
a[None, ids[:, None], None, [1, 3]]
(a > b) & (a <= 0) | ~(a != b) ^ (ids == 2)[:, None]
a // b + a % 0.5
np.float32([1, 2, 3, 4]) * a
a.sum(0) + a.mean() + a.max(axis=(0, 1)) + b.std(0, ddof=1) + b.var() + a.prod(0)
a.argmax(-1) + ids.sum() + (a > 0).cumsum(1)[:, -1]
a.reshape(-1, 2).ravel().clip(-1, None).round(1)
a.swapaxes(0, 1).flatten().repeat(2) * a.size
np.exp(a) + np.expm1(a * 1e-6) * 1e6 + np.logaddexp(a, b) + np.arctan2(a, b) + np.cbrt(a)
special.erf(a) + special.expit(b)
np.linalg.norm(a, axis=1) + np.linalg.norm(v, 1) + np.average(a, 1, abs(v)) + np.ptp(a, 1)
np.einsum("ij,kj->ik", a, b) + np.trace(a) + np.inner(a, b) + np.outer(ids, ids) + np.vdot(a, b)
np.add.reduce(a) + np.maximum.reduce(b, axis=0) + np.subtract.outer(v, v)
np.vstack([a, v]) + np.hstack([v[2:], v[:2]]) + np.diag(np.diag(v, 1), 1)
np.moveaxis(np.expand_dims(a, (0, 2)), 1, -1)
np.lib.stride_tricks.sliding_window_view(a, (2, 3)).sum((2, 3))
np.nan_to_num(a / (b > 0), posinf=7) * np.isclose(a, b, atol=1)
np.searchsorted(np.sort(v), a) + np.argsort(b) + np.count_nonzero(a > 0)
np.nanmean(np.sqrt(a), 0) + np.cumprod(b, 0) + np.diff(a, axis=0, prepend=0)
np.meshgrid(v, ids)[1] + np.triu(a, 1) + np.full_like(a, 3) + np.tile(v, (5, 1))
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", CASES)
def test_an_expression_at_symbolic_sizes_gives_what_numpy_does(text):
    inputs, names = tensors(), ["a", "b", "v", "ids"]
    found = run(eval(text, globals(), dict(zip(names, inputs, strict=True))), inputs, a, b, v, ids)
    expected = eval(text)
    assert found.shape == expected.shape and found.dtype.kind == expected.dtype.kind
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-6)


def test_tes_own_functions_take_tensors():
    A, B, *_ = inputs = tensors()
    Y = te.if_then_else(te.any(A > 0, te.isnan(B)), te.rsqrt(te.max(A, 0.25)), te.sum(B, axis=0))
    expected = np.where(a > 0, np.maximum(a, 0.25) ** -0.5, b.sum(0))
    np.testing.assert_allclose(run(Y, inputs, a, b, v, ids), expected, rtol=1e-6)
    assert te.power(A.astype("float16"), 2.0).dtype == "float16"


def test_the_namespace_has_the_names_of_the_array_api():
    A, *_ = inputs = tensors()
    xp = A.__array_namespace__()
    Y = xp.concat([xp.permute_dims(A, (1, 0)), xp.pow(A.mT, 2)]) + xp.arange(
        A.shape[0], dtype=xp.float32
    )
    expected = np.concatenate([a.T, a.T**2]) + np.arange(5, dtype="float32")
    assert (run(Y, inputs, a, b, v, ids) == expected).all()


def test_a_body_has_powers_negative_indices_and_numpys_functions():
    A, *_ = inputs = tensors()
    Y = te.compute(A.shape[:1], lambda i: A[i, -1] ** 2 + np.exp(A[-2][0]) + 2**i + (i + 1) ** 0.5)
    count = np.arange(5)
    expected = a[:, -1] ** 2 + np.exp(a[-2, 0]) + 2**count + (count + 1) ** 0.5
    np.testing.assert_allclose(run(Y, inputs, a, b, v, ids), expected, rtol=1e-6)


def test_tensors_are_still_found_in_lists_and_rows_add_no_stage():
    A, B, V, _ = tensors()
    assert [V, A].index(A) == 1 and B not in [V, A, None] and A != V
    assert A[0][1].same_as(A[0, 1]) and A[0].shape == V.shape


def test_the_released_operators_keep_their_promotion():
    Half, Small = te.placeholder((2,), "float16"), te.placeholder((2,), "int8")
    assert ((Half * 2.0).dtype, (Small + 1).dtype) == ("float32", "int32")
    assert (np.sqrt(2) * te.placeholder((2,))).dtype == "float32"
    assert (np.multiply(Half, 2.0).dtype, np.add(Small, 1).dtype) == ("float16", "int8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A[A > 0]", "shape that depends on data"),
        ("A[0, 0, :]", "has 2 dimensions"),
        ("A[A]", "must hold integers"),
        ("A[: I[0:1].sum()]", "cannot be bounded by a tensor"),
        ("te.placeholder((2, 3))[-3]", "Index -3 is out of range"),
        ("A.__setitem__(0, 1)", "cannot be assigned"),
        ("1 if (A > 0).any() else 0", "cannot branch"),
        ("np.asarray(A)", "has no values"),
        ("np.median(A)", "numpy.median does not take tensors"),
        ("np.exp(A, out=A)", "cannot be written to"),
        ("te.placeholder((2, 3)) @ te.placeholder((1, 3))", r"cannot multiply shapes \(2, 3\)"),
        ("I ** -1", "has no power -1"),
        ("A & A", "does not take float32"),
        ("A.sum(2)", "out of range for rank 2"),
    ],
)
def test_a_mistake_is_named(text, message):
    A, _, _, I = tensors()
    with pytest.raises(te.Error, match=message):
        eval(text, globals(), {"A": A, "I": I})


def test_a_gradient_refuses_the_sizes_that_its_output_does():
    A, B = (te.placeholder((te.var("n"), te.var("m"))) for _ in "AB")
    head = te.placeholder(A.shape)
    (G,) = te.gradient(A + B, [A], head)
    assert (run(G, [A, B, head], a, b, a) == a).all()
    with pytest.raises(te.ArgumentError, match="must agree"):
        run(G, [A, B, head], a, b[:3], a)
