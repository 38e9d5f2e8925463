"""te.lower and its text. Set TE_UPDATE_GOLDEN=1 to rewrite the files in golden/."""

import ast
import os
from pathlib import Path

import numpy as np
import pytest

import te
from te.frontend.cli import matmul
from tests.schedule.checks import chain, integers, row_sum, text, verify
from tests.schedule.recipes import RECIPES, pipeline


def symbolic_tail():
    s, _, B, C = chain(te.var("n"), dtype="float32")
    outer, inner = s[C].split(C.op.axis[0], 8)
    s[C].parallel(outer)
    s[C].vectorize(inner)
    s[B].compute_at(s[C], outer)
    return s


def register_tile():
    return matmul.register_tiled(matmul.declare(12, 32, 67), te.Target("llvm -mcpu=core-avx2"))


def partial_sums():
    s, _, B, k = row_sum(5, 13)
    s.rfactor(B, s[B].split(k, 4)[1])
    return s


def padded_panels():
    s, *tensors = pipeline()
    RECIPES["transform_layout"](s, *tensors)
    return s


@pytest.mark.parametrize("make", [symbolic_tail, register_tile, partial_sums, padded_panels])
def test_printed_nest_matches_its_file(make):
    s = make()
    printed = f"{s.as_python()}\n{text(s)}\n"
    path = Path(__file__).parent / "golden" / f"{make.__name__}.txt"
    if os.environ.get("TE_UPDATE_GOLDEN"):
        path.write_text(printed)
    assert printed == path.read_text()


def test_lower_completes_the_arguments():
    s, A, B, C = chain(te.var("n"))
    for args in (None, [], [A], (A, C)):
        assert text(s, args).startswith("def main(A: int32[n], C: int32[n]):")
    assert text(s, [C]).startswith("def main(C: int32[n], A: int32[n]):")
    assert text(s, [A, B]).startswith("def main(A: int32[n], B: int32[n], C: int32[n]):")


def test_lowered_function_is_a_snapshot_that_builds():
    s, A, B, C = chain(7)
    function = te.lower(s, [A, C], name="double")
    before = str(function)
    s[B].compute_inline()
    assert str(function) == before != str(te.lower(s, [A, C], name="double"))
    kernel = te.build(function, "llvm")
    assert kernel.entry_name == "double"
    verify(kernel, [integers(7)], (integers(7) + 1) * 2)


def run_printed(s, *arrays):
    """Runs the lowered text itself, which shows that it means what it seems to."""
    shapes = type("Shapes", (), {"__getitem__": lambda self, shape: shape, "__call__": int})
    scope = dict.fromkeys(["parallel", "vectorized", "unrolled"], range)
    scope["int32"] = type("Int32", (shapes,), {"__call__": lambda self, x: int(x)})()
    scope["allocate"] = lambda shape, **_: np.full(shape, 99999)
    scope["prefetch"] = scope["address"] = id
    exec(text(s), scope)
    scope["main"](*arrays)


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "prefetch"])
def test_printed_nest_computes_the_result_as_python(name):
    s, *tensors = pipeline()
    RECIPES[name](s, *tensors)
    a, w, d = integers(7, 11), integers(11, 13), np.zeros((7, 13), "int32")
    run_printed(s, a, w, d)
    np.testing.assert_array_equal(d, te.build(s)(a, w))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x - (y - 3) * (x + y),
        lambda x, y: -(x * y) // (y * y + 1) % 5,
        lambda x, y: x * (y // 2) - x * y // 2,
        lambda x, y: (x | y) & (x ^ ~y) | (x + 9) >> 1,
        lambda x, y: te.if_then_else((x < y).equal(y < 0), x, y) * 2,
        lambda x, y: te.if_then_else(te.all(te.any(x < 0, y < 0), te.tir.Not(x < y)), x, -y),
        lambda x, y: te.if_then_else(x < 0, te.if_then_else(y < 0, 1, 2), te.max(x, y)),
    ],
)
def test_parentheses_keep_the_meaning(formula):
    A = te.placeholder((2, 61), "int32", name="A")
    B = te.compute((61,), lambda i: formula(A[0, i], A[1, i]), name="B")
    s, a, b = te.create_schedule(B.op), integers(2, 61), np.zeros(61, "int32")
    run_printed(s, a, b)
    np.testing.assert_array_equal(b, te.build(s, target="interpret")(a))


@pytest.mark.parametrize(
    "labels",
    [
        ["T"] * 6,
        ["range", "min", "allocate", "int32", "i", "j"],
        ["ﬁ", "fi", "__debug__", "None", "", "0 x\n"],
    ],
)
def test_no_name_changes_what_the_text_means(labels):
    s, *tensors = pipeline(labels=labels)
    RECIPES["compute_at"](s, *tensors)
    a, w, d = integers(7, 11), integers(11, 13), np.zeros((7, 13), "int32")
    run_printed(s, a, w, d)
    np.testing.assert_array_equal(d, te.build(s)(a, w))


@pytest.mark.parametrize("value", ["a\0b", "a\rb\x0cc", "\ud800", "x" * 500])
def test_any_pragma_prints_as_a_comment(value):
    s, _, _, C = chain(7)
    s[C].pragma(C.op.axis[0], value, value)
    assert len(text(s).splitlines()) == 6


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (te.var("n"), 0)])
def test_empty_stages_print_as_python(shape):
    s, _, B, C = chain(*shape)
    text(s)
    s[B].compute_at(s[C], C.op.axis[0])
    text(s)


def test_heavily_shared_expression_prints_briefly():
    x = y = te.placeholder((3,), "int32", name="A")
    for _ in range(80):
        x, y = y, te.compute((3,), lambda i: x[i] ^ y[i] * 3)  # noqa: B023
    s = te.create_schedule(y.op)
    for stage in s.stages[1:-1]:
        stage.compute_inline()
    assert len(text(s)) < 20_000


def test_stage_computed_at_build_prints_as_its_own_function():
    W = te.constant(integers(7), name="W")
    A = te.placeholder((7,), "int32", name="A")
    B = te.compute((7,), lambda i: A[i] * W[i], name="B")
    s = te.create_schedule(B.op)
    s.cache_read(W, "global", B)
    assert [node.name for node in ast.parse(text(s)).body] == ["main_constants", "main"]
