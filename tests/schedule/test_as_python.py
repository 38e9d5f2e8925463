"""The source from as_python rebuilds the schedule."""

import numpy as np
import pytest

import te
from te.frontend.cli import matmul
from tests.schedule.checks import chain, row_sum, text
from tests.schedule.recipes import RECIPES, SIZES, pipeline


def assert_rebuilds(s, /, **scope):
    scope["te"] = te
    exec(s.as_python(), scope)
    rebuilt = scope["s"]
    assert rebuilt is not s
    assert text(rebuilt) == text(s)
    assert rebuilt.as_python() == s.as_python()


@pytest.mark.parametrize("sizes", [SIZES, tuple(map(te.var, "mnl"))], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", RECIPES)
def test_every_primitive_is_rebuilt(name, sizes):
    s, B, C, D = pipeline(sizes)
    RECIPES[name](s, B, C, D)
    assert_rebuilds(s, D=D)


@pytest.mark.parametrize(
    "labels",
    [
        ["D"] * 6,
        ["s", "te", "i", "j", "D", "i_outer"],
        ["", "1", "for", "a b\n'\"", "D", "None"],
        ["ß", "²", "ﬁ", "fi", "D", "__debug__"],
    ],
    ids=["duplicate", "taken", "odd", "unicode"],
)
@pytest.mark.parametrize("name", ["compute_at", "cache_read", "cache_write", "rfactor", "prefetch"])
def test_names_make_no_difference(name, labels):
    s, B, C, D = pipeline(labels=labels)
    RECIPES[name](s, B, C, D)
    assert_rebuilds(s, D=D)


def test_source_reads_like_a_schedule_written_by_hand():
    s, _, B, k = row_sum(5, 7)
    s[B].unroll(s[B].split(k, 4)[1])
    assert s.as_python().splitlines() == [
        "s = te.create_schedule(B.op)",
        "(k,) = s[B].op.reduce_axis",
        "k_outer, k_inner = s[B].split(k, factor=4)",
        "s[B].unroll(k_inner)",
    ]


def test_source_applies_to_the_same_definition_at_other_sizes():
    target = te.Target("llvm -mcpu=core-avx2")
    scope = {"te": te, "C": matmul.declare(7, 37, 5)}
    exec(matmul.register_tiled(matmul.declare(60, 64, 64), target).as_python(), scope)
    assert text(scope["s"]) == text(matmul.register_tiled(scope["C"], target))


def test_packed_product_is_rebuilt():
    C = matmul.declare(37, 131, 541)
    assert_rebuilds(matmul.packed(C, te.Target("llvm"), 2), C=C)


def test_several_outputs_of_one_name_are_numbered():
    first, second = chain(7)[3], chain(5)[3]
    s = te.create_schedule([first.op, second.op])
    s[second].split(second.op.axis[0], 2)
    assert_rebuilds(s, C=first, C_1=second)


@pytest.mark.parametrize("shape", [(), (7,)])
def test_outputs_of_one_operation_are_told_apart(shape):
    A = te.placeholder(shape, "int32", name="A")
    B, C = te.compute(shape, lambda *i: (A[i] + 1, A[i] * 2), name="Both")
    D = te.compute(shape, lambda *i: B[i] - C[i], name="D")
    s = te.create_schedule(D.op)
    s.cache_read(C, "local", [D])
    s.cache_read(s.cache_write([B, C], "local")[1], "shared", [B])
    s[D].split(s[D].fuse(), 2)
    assert_rebuilds(s, D=D)


def test_reduction_axis_shared_by_two_stages_is_rebuilt():
    _, A, B, k = row_sum(5, 7)
    C = te.compute((5,), lambda i: te.max(A[i, k] - B[i], axis=k), name="C")
    s = te.create_schedule(C.op)
    s[B].split(k, 2)
    s[C].split(k, 3)
    assert_rebuilds(s, C=C)


def test_rewrites_in_any_order_are_rebuilt():
    s, A, B, k = row_sum(6, 13)
    s[B].split(B.op.axis[0], 2, disable_predication=True)
    local = s.cache_write(B, "local")
    partial = s.rfactor(local, s[local].split(k, 4)[1])
    copy = s.cache_read(A, "local", [partial])
    s[copy].compute_at(s[partial], s[partial].op.reduce_axis[0])
    s[copy].rolling_buffer()
    s[local].storage_align(s[local].op.axis[0], 4, 1)
    s[B].split(B.op.axis[0], 3, disable_predication=True)
    assert_rebuilds(s, B=B)


@pytest.mark.parametrize("name", ["f", "i", "j_outer", "B"])
def test_symbolic_factor_keeps_its_own_name(name):
    s, _, B, C = chain(7, 11)
    factor = te.var(name)
    s[B].split(B.op.axis[1], 2)
    s[C].split(C.op.axis[1], factor)
    assert_rebuilds(s, C=C, **{name: factor})


@pytest.mark.parametrize(
    "amount",
    [
        lambda n: (n + 3) // 4,
        lambda n: te.max(te.min(n, 8), 2),
        lambda n: te.if_then_else(te.all(n > 4, n < 99), 4, n),
        lambda n: te.truncdiv(n, 2),
    ],
)
def test_factor_that_is_an_expression_is_rebuilt(amount):
    n = te.var("n")
    s, _, _, C = chain(n)
    s[C].split(C.op.axis[0], amount(n))
    assert_rebuilds(s, C=C, n=n)


def test_two_factors_of_one_name_are_numbered():
    s, _, _, C = chain(7, 11)
    first, second = te.var("f"), te.var("f")
    s[C].tile(*C.op.axis, first, second)
    assert_rebuilds(s, C=C, f=first, f_1=second)


@pytest.mark.parametrize("name", ["n", "i"])
def test_layout_that_uses_a_size_is_rebuilt(name):
    n = te.var(name)
    s, _, B, C = chain(7, 11)
    s[B].transform_layout(lambda i, j: (i + te.max(n, 0), j))
    assert_rebuilds(s, C=C, **{name: n})


@pytest.mark.parametrize(
    "value", [None, True, 0.5, float("inf"), np.float64(2), np.int8(3), 'a"\\\n', "é", np.str_("é")]
)
def test_pragma_values_are_rebuilt(value):
    s, _, _, C = chain(7)
    s[C].pragma(C.op.axis[0], "note", value)
    assert_rebuilds(s, C=C)


def test_intrinsic_keeps_its_own_name():
    _, _, pattern, _ = chain(4)

    def body(inputs, outputs):
        return te.tir.call_extern("int32", "step", inputs[0], outputs[0])

    intrinsic = te.decl_tensor_intrin(pattern.op, body, name="i")
    s, _, B, C = chain(8)
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], intrinsic)
    assert_rebuilds(s, C=C, i=intrinsic)
