"""Sequences of any length, with tensors of any sizes, from one compile."""

import numpy as np
import pytest

import te
from tests.onnx.test_any_size import compare, compiles, floats, on_both_targets, parse  # noqa: F401

READING = """(float[2] x, int64 n) => (seq(float[2]) y) <int64 last = {-1}> {
    begun = SequenceConstruct(x, x)
    y = Loop(n, , begun) <body = b (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) {
        d = Identity(c)
        old = SequenceAt(s, i)
        newest = SequenceAt(s, last)
        sum = Add(old, newest)
        new = Sin(sum)
        t = SequenceInsert(s, new)
    }>
}"""

DOUBLING = """(float[2] x, int64 n) => (seq(float[?]) y) {
    begun = SequenceConstruct(x)
    y = Loop(n, , begun) <body = b (int64 i, bool c, seq(float[?]) s) => (bool d, seq(float[?]) t) {
        d = Identity(c)
        all = ConcatFromSequence<axis = 0>(s)
        t = SequenceInsert(s, all)
    }>
}"""

PREFIXES = """(float[2, n] x, int64 count) => (float[2, ?] y)
<int64[1] zero = {0}, int64[1] one = {1}> {
    none = SequenceEmpty()
    all = Loop(count, , none) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
        d = Identity(c)
        end = Unsqueeze(i, zero)
        front = Slice(x, zero, end, one)
        t = SequenceInsert(s, front)
    }>
    y = ConcatFromSequence<axis = 1>(all)
}"""  # noqa: E501

FILTERING = """(float[n] x, int64 count) => (seq(float) y) <float zero = {0}> {
    none = SequenceEmpty()
    y = Loop(count, , none) <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {
        d = Identity(c)
        value = Gather(x, i)
        is_kept = Greater(value, zero)
        t = If(is_kept) <
            then_branch = p () => (seq(float) u) { u = SequenceInsert(s, value) },
            else_branch = q () => (seq(float) v) { v = Identity(s) }>
    }>
}"""

MAPPED = """(seq(float[?, 3]) xs, float[3] bias) => (seq(float[?, 3]) ys, seq(float[3]) sums)
<int64[1] zero = {0}> {
    ys, sums = SequenceMap(xs, bias) <body = b (float[?, 3] x, float[3] c) => (float[?, 3] y, float[3] s) {
        y = Add(x, c)
        s = ReduceSum<keepdims = 0>(y, zero)
    }>
}"""  # noqa: E501

REPLACED = """(float[2, n, 3] x, int64 part, int64 place) => (seq(float[2, ?, 3]) y) {
    parts = SplitToSequence<axis = 1>(x, part)
    old = SequenceAt(parts, place)
    new = Neg(old)
    rest = SequenceErase(parts, place)
    y = SequenceInsert(rest, new, place)
}"""

STACKED = """(seq(float[?, ?]) xs) => (float[?, ?, ?] y) {
    y = ConcatFromSequence<axis = 1, new_axis = 1>(xs)
}"""

CASES = {
    "a loop reads its sequence": (READING, [(floats(2), n) for n in (0, 1, 1500)]),
    "its tensors grow": (DOUBLING, [(floats(2), n) for n in (3, 0, 6)]),
    "a loop appends prefixes": (
        PREFIXES,
        [(floats(2, n), k) for n, k in [(5, 4), (3, 1), (9, 30)]],
    ),
    "a loop appends some": (FILTERING, [(floats(n), n) for n in (9, 0, 40)]),
    "a map over an input": (
        MAPPED,
        [([floats(n, 3) for n in sizes], floats(3)) for sizes in [(2, 0, 5), (1,), range(40)]],
    ),
    "a part is replaced": (
        REPLACED,
        [(floats(2, n, 3), *rest) for n, *rest in [(7, 3, 2), (8, 2, -2), (2, 5, 0)]],
    ),
    "an input is stacked": (STACKED, [[[floats(2, 3), -floats(2, 3)]], [[floats(4, 1)]]]),
}


@on_both_targets(CASES, CASES)
def test_one_compile_serves_every_call(name, target, compiles, cuda_target):  # noqa: F811
    text, calls = CASES[name]
    compare(parse(text), te.frontend.onnx.compile(parse(text), target), calls)
    assert len(compiles) == 1


@pytest.mark.long
def test_a_sequence_stays_on_the_device_of_the_inputs(cuda_target):
    x, model = floats(2), te.frontend.onnx.compile(parse(DOUBLING), "cuda")
    (found,) = model.run([te.nd.array(y, te.cuda()) for y in (x, np.array(2))])
    assert [y.numpy().tolist() for y in found] == [x.tolist() * n for n in (1, 1, 2)]


def test_an_optional_may_be_left_out():
    text = "(optional(float[n]) x) => (bool has, optional(float[n]) y)"
    model = te.frontend.onnx.compile(
        parse(text + "{ has = OptionalHasElement(x) y = Identity(x) }")
    )
    has, y = model.run([floats(3)])
    assert has
    assert y.tolist() == floats(3).tolist()
    assert model.run([None]) == model.run({}) == [False, None]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (floats(2, 3), "xs is a sequence, and takes a list"),
        ([floats(3)], r"xs has the shape \(3,\), expected \(\?, \?\)"),
        ([np.zeros((2, 3))], "xs has the dtype float64"),
        ([floats(2, 3), floats(3, 2)], "its tensors differ in shape"),
        ([], "its sequence is empty"),
    ],
)
def test_a_sequence_that_does_not_fit_is_an_error(given, message):
    with pytest.raises(te.ArgumentError, match=message):
        te.frontend.onnx.compile(parse(STACKED)).run({"xs": given})
