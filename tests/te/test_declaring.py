"""Placeholders, computes, constants, and the attributes of what they return."""

import functools

import numpy as np
import pytest
import torch

import te
from tests.te.running import check, run, schedule_of, signed


def test_placeholder_defaults_and_shape_forms():
    A = te.placeholder((2, 3))
    assert (A.name, A.dtype, A.ndim, A.value_index) == ("placeholder", "float32", 2, 0)
    assert isinstance(A.op, te.PlaceholderOp)
    assert (A.op.input_tensors, A.op.num_outputs, A.op.output(0)) == ([], 1, A)
    for shape in ([2, 3], np.array([2, 3]), (np.int64(2), 3), (64 / 32, 3.9), A.shape):
        assert te.placeholder(shape).shape == (2, 3)
    assert te.placeholder(5).shape == (5,)
    assert te.placeholder(()).shape == ()
    n = te.var("n")
    assert te.placeholder(n).shape[0].same_as(n)


@pytest.mark.parametrize("given", ["int16", np.int16, np.dtype("int16")])
def test_dtype_is_always_a_string(given):
    dtype = te.placeholder((1,), given).dtype
    assert type(dtype) is str and dtype == "int16"


def test_fixed_sizes_act_as_python_integers():
    size = te.placeholder((4,)).shape[0]
    assert size.value == int(size) == 4
    assert size == 4 and size != 5 and size > 3 and size
    assert (size * 2 + 1).value == 9
    assert {4: "found"}[size] == "found" and len({size, 4}) == 1
    assert list(range(size)) == [0, 1, 2, 3]
    assert np.zeros(te.placeholder((4, 2)).shape).shape == (4, 2)
    assert np.prod(te.placeholder((4, 2)).shape) == 8


def test_axes_take_the_names_of_parameters():
    def names(body, **keywords):
        return [axis.var.name for axis in te.compute((2, 3), body, **keywords).op.axis]

    assert names(lambda row, col: 0) == ["row", "col"]
    assert names(lambda *idx: 0) == ["i0", "i1"]
    assert names(lambda b, *rest: 0, varargs_names=["y"]) == ["b", "y"]
    assert names(lambda i, j, scale=2: scale) == ["i", "j"]
    assert names(functools.partial(lambda scale, i, j: scale, 2)) == ["i", "j"]


def test_attributes_of_a_compute():
    A, B = te.placeholder((3, 5), name="A"), te.placeholder((5,), name="B")
    k = te.reduce_axis([1, 5], "k")
    C = te.compute(
        (3,), lambda i: te.sum(B[k] * A[i, k] + B[0], k), "C", tag="dot", attrs={"hint": 1}
    )
    assert isinstance(C.op, te.ComputeOp) and isinstance(C.op, te.tensor.ComputeOp)
    assert (C.name, C.op.name, C.op.tag, C.op.attrs["hint"]) == ("C", "C", "dot", 1)
    assert C.op.input_tensors == [B, A]
    assert C.op.reduce_axis == [k] and len(C.op.body) == 1
    (i,) = C.op.axis
    assert (i.dom.min, i.dom.extent, i.iter_type, i.thread_tag) == (0, 3, 0, "")
    assert (k.dom.min, k.dom.extent, k.iter_type, k.var.name) == (1, 4, 2, "k")
    assert te.compute((1,), lambda i: 0).op.reduce_axis == []
    assert te.reduce_axis((0, 1)).var.name == "rv"


def test_attributes_of_a_schedule():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] + 1, "B")
    C = te.compute((8,), lambda i: B[i] * 2, "C")
    s = te.create_schedule(C.op)
    assert [stage.op for stage in s.stages] == [A.op, B.op, C.op]
    assert list(s.outputs) == [C.op] and s[C] is s[C.op] is s.stage_map[C.op]
    assert s[C].is_output and not s[B].is_output
    outer, inner = s[B].split(B.op.axis[0], 2)
    assert list(s[B].leaf_iter_vars) == [outer, inner] and outer.dom is None
    assert list(s[B].all_iter_vars) == [B.op.axis[0], outer, inner]
    original = C.op
    cache = s.cache_write(C, "local")
    assert C.op is original is s[C].origin_op and s[C].op is not original
    assert s[cache].scope == "local"
    with pytest.raises(ValueError):
        s[te.placeholder((1,))]


def test_a_number_is_a_valid_body(target):
    outputs = [te.compute((3,), lambda i, x=x: x) for x in (7, 2**40, 0.5, True)]
    assert [t.dtype for t in outputs] == ["int32", "int64", "float32", "bool"]
    assert [x.tolist() for x in run(outputs, target)] == [[x] * 3 for x in (7, 2**40, 0.5, True)]


def test_every_form_of_indexing(target):
    A, S = te.placeholder((3, 4), name="A"), te.placeholder((), name="S")

    def body(*idx):
        i, j = idx
        return [A[i, j], A[i][j], A(i, j), A(*idx), A[idx], A[i][np.int64(0) + j], S(), S[()], S]

    a = signed(3, 4)
    results = run(te.compute((3, 4), body), target, a, np.array(5, "float32"))
    check(results, [a] * 6 + [np.full((3, 4), 5)] * 3)


def test_a_rank_0_tensor_is_a_scalar_in_a_body(target):
    A, S, T = te.placeholder((5,)), te.placeholder(()), te.placeholder(())

    def body(i):
        tests = [S == 2, S != 2, S > 1, S <= 1, A[i] == S, A[i] < S, S == T, S < T]
        return [A[i] * S - S / 2, *tests]

    a = np.arange(5, dtype="float32")
    two = np.array(2, "float32")
    scaled, *tests = run(te.compute((5,), body), target, a, two, two)
    check(scaled, a * 2 - 1)
    expected = [True, False, True, False, a == 2, a < 2, True, False]
    check(tests, [np.broadcast_to(x, 5) for x in expected])


def test_rank_0_output(target):
    A = te.placeholder((3,))
    check(run(te.compute((), lambda: A[0] - A[2]), target, np.float32([1, 2, 5])), np.float32(-4))


def test_several_outputs_share_one_operation(target):
    A = te.placeholder((7,), name="A")
    low, sign = te.compute((7,), lambda i: (A[i] - 1, A[i] < 0), "B")
    assert low.op is sign.op and low.op.num_outputs == 2 and low.op.output(1) == sign
    assert (low.name, sign.name, sign.value_index, sign.dtype) == ("B.v0", "B.v1", 1, "bool")
    assert low != sign and len({low, sign, low}) == 2
    a = signed(7)
    check(run(low, target, a), (a - 1, a < 0))
    check(te.build(schedule_of(low), [A, sign], target)(a), a < 0)


@pytest.mark.parametrize("placing", ["root", "inline", "at", "cache"])
def test_a_stage_with_several_outputs_can_be_placed(target, placing):
    A = te.placeholder((11,), name="A")
    P, Q = te.compute((11,), lambda i: (A[i] * 2, A[i].astype("int8")), "B")
    C = te.compute((10,), lambda i: P[i] - Q[i + 1], "C")
    s = schedule_of(C)
    if placing == "inline":
        s[P].compute_inline()
    elif placing == "at":
        s[Q].compute_at(s[C], s[C].split(C.op.axis[0], 3)[0])
    elif placing == "cache":
        assert len(s.cache_write([P, Q], "local")) == 2
    a = signed(11)
    check(run(s, target, a), a[:-1] * 2 - a[1:])


def test_tag_scope_tags_what_is_declared_inside():
    A = te.placeholder((2,))

    @te.tag_scope("decorated")
    def declare():
        return te.compute((2,), lambda i: A[i])

    with te.tag_scope("outer"):
        assert te.compute((2,), lambda i: A[i]).op.tag == "outer"
        assert (A + A).op.tag == "outer"
    assert declare().op.tag == declare().op.tag == "decorated"
    assert te.compute((2,), lambda i: A[i]).op.tag == ""


def test_whole_tensor_operators_broadcast(target):
    A, B, S = te.placeholder((3, 1, 4)), te.placeholder((5, 1)), te.placeholder(())
    a, b, scalar = signed(3, 1, 4), signed(5, 1) + 0.5, np.array(4, "float32")

    def formulas(A, B, S):
        mixed = [A + B, A - B, B * A, A / B, A * S, S - B, S * S]
        return [*mixed, 2 - A, A / 2, 1 / B, np.float32(3) * A, -A, B.astype("int8")]

    for actual, expected in zip(
        run(formulas(A, B, S), target, a, b, scalar), formulas(a, b, scalar), strict=True
    ):
        check(actual, expected)
        assert actual.dtype == expected.dtype


def test_whole_tensor_with_a_symbolic_scalar(target):
    n = te.var("n")
    A = te.placeholder((n,), "int32")
    a = signed(5, dtype="int32")
    check(run([A * n, n - A, A // 2, A % n], target, a), [a * 5, 5 - a, a // 2, a % 5])


def test_a_symbolic_size_that_meets_a_fixed_one_must_match(target):
    A, B = te.placeholder((te.var("n"), 4), name="A"), te.placeholder((2, 4), name="B")
    kernel = te.build(schedule_of(A - B), target=target)
    check(kernel(signed(2, 4, seed=1), signed(2, 4)), signed(2, 4, seed=1) - signed(2, 4))
    for rows in (1, 3):
        with pytest.raises(te.ArgumentError, match=f"A .* B .* have (2 and {rows}|{rows} and 2)"):
            kernel(signed(rows, 4), signed(2, 4))


def test_a_constant_is_copied_and_hidden(target):
    weights = signed(3, 5)
    original = weights.copy()
    W, X = te.constant(weights.T, name="W"), te.placeholder((5, 3), name="X")
    weights[...] = 0
    assert (W.shape, W.dtype) == ((5, 3), "float32")
    Y = W * X
    kernel = te.build(schedule_of(Y), target=target)
    assert list(kernel.args) == [X, Y]
    check(kernel(signed(5, 3)), original.T * signed(5, 3))


def test_constants_come_from_anything_like_an_array(target):
    values = [
        te.constant([1, -2], "int8"),
        te.constant(np.array([1, -2], ">i4")),
        te.constant(torch.tensor([1.0, -2.0], requires_grad=True)),
        te.constant(torch.tensor([1.0, -2.0], dtype=torch.bfloat16)),
        te.constant([1.0, -2.0], "bfloat16"),
    ]
    assert [c.dtype for c in values] == ["int8", "int32", "float32", "bfloat16", "bfloat16"]
    scale, empty = te.constant(np.float32(3)), te.constant(np.zeros((0, 2), "float32"))
    *results, nothing = run([*(c * scale for c in values), empty + 1], target)
    check(results, [[3, -6]] * 5)
    assert nothing.shape == (0, 2)


def test_the_value_of_a_constant_is_no_part_of_the_code():
    def build(value):
        return te.build(schedule_of(te.placeholder((3,)) + te.constant(np.float32(value))))

    first, second = build([1, 2, 3]), build([4, 5, 6])
    assert first.get_source("ll") == second.get_source("ll")
    zeros = np.zeros(3, "float32")
    check([first(zeros), second(zeros)], [[1, 2, 3], [4, 5, 6]])


def test_stages_of_constants_are_computed_at_build(target):
    w, k = signed(4, 6), te.reduce_axis((0, 6), "k")
    W, X = te.constant(w, name="W"), te.placeholder((4,), name="X")
    Square = te.compute((4, 6), lambda i, j: W[i, j] * W[i, j], "Square")
    Norm = te.compute((4,), lambda i: te.sum(Square[i, k], k), "Norm")
    Y = te.compute((4,), lambda i: X[i] * Norm[i] + W[i, 0], "Y")
    kernel = te.build(schedule_of(Y), target=target)
    for seed in range(2):
        check(kernel(signed(4, seed=seed)), signed(4, seed=seed) * (w * w).sum(1) + w[:, 0])
    if target == "interpret":
        assert set(kernel.stores) == {"Y"}


def test_a_stage_of_constants_may_use_the_sizes_and_scalars_of_the_call(target):
    n, scale = te.var("n"), te.var("scale", "float32")
    W, X = te.constant(np.float32([1, -2, 3])), te.placeholder((n,))
    Tiled = te.compute((n,), lambda i: W[i % 3])
    Scaled = te.compute((3,), lambda i: W[i] * scale)
    Y = te.compute((n,), lambda i: X[i] + Tiled[i] + Scaled[2])
    check(run(Y, target, signed(7), 2.0), signed(7) + np.resize([1, -2, 3], 7) + 6)


ODD_NAMES = [
    "",
    "same",
    "a b\n\"'\\",
    "{0}{}{x",
    "%0 %s",
    "温度é😀",
    "for",
    "expf",
    "0",
    "\0",
    "x" * 999,
]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_names_are_only_labels(target, name):
    n, scale = te.var(name), te.var(name, "float32")
    A, I = te.placeholder((n, 3), name=name), te.placeholder((n,), "int32", name)
    W = te.constant(np.float32([1, 2, 3]), name=name)
    k = te.reduce_axis((0, 3), name)
    B = te.compute((n,), lambda *i: te.sum(A[I[i], k] * W[k], k), name, varargs_names=[name])
    C = te.compute((n,), lambda i: B[i] * scale, name)
    s = schedule_of(C)
    s[C].parallel(s[C].split(C.op.axis[0], 2)[0])
    assert str(te.lower(s))
    kernel = te.build(s, target=target, name=name)
    a, index = signed(5, 3), np.int32([4, 0, 0, 2, 1])
    check(kernel(a, index, 2.0), a[index] @ [2, 4, 6])
    with pytest.raises(te.BoundsError) as error:
        kernel(a, index + 1, 2.0)
    assert f"{name} reads {name}[5" in str(error.value)
    with pytest.raises(te.ArgumentError):
        kernel(a, index[:2], 2.0)
